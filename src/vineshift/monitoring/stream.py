"""All that is kept of a stream. Its size does not grow with the rows."""

import numpy as np

from .._io.records import Record, expect
from .._rows.recent import RecentRows
from .._runtime.types import Flags, Floats, Floats32, Longs
from ..shift.evidence import adjusted
from ..shift.features import BINS
from ..shift.response import LEVEL_SHARE
from .reference import Reference
from .scan import Context, Windows, effective_tests, look
from .statistics import BLOCK
from .sums import COUNT, DEPARTURE, Sums, sum_batch

_MOST_MARKS = 32
_MOST_PERIODS = 96
# Half of alpha is spent by when a stream has had both so many batches and so many rows.
_HALF_BATCHES, _HALF_ROWS = 40, 4000
_FADED = 0.85  # of its peak score, below which a change is taken to have ended


class Findings(Record, tag="monitor-findings"):
    """By factor: the least p-value so far, and for a change, its clearest window."""

    pvalues: Floats
    statistics: Longs  # that showed the change; -1 if there is none
    alarms: Longs  # the rows seen when it was found
    scores: Floats
    effects: Floats
    stretches: Longs
    ended: Flags
    means: Floats  # of the factor's first statistic
    counts: Floats  # by column, as in `Sums`

    @classmethod
    def none(cls, count: int, d: int) -> Findings:
        zeros = np.zeros(count)
        return cls(
            pvalues=zeros + 1, statistics=np.full(count, -1), alarms=np.zeros(count, np.int64),
            scores=zeros, effects=zeros, stretches=np.zeros((count, 2), np.int64), ended=zeros > 0,
            means=zeros, counts=np.zeros((d, BINS + 3)),
        )  # fmt: skip


class Stream(Record, tag="monitor-stream"):
    total: Sums
    marks: tuple[Sums, ...]  # the totals before some batches; the older, the fewer
    pending: Floats  # d x fewer than BLOCK rows
    smoothness: Floats
    clock: float  # a share clock / (1 + clock) of alpha has been spent
    findings: Findings
    recent: RecentRows | None  # if there is a response,
    labels: Floats32  # which those rows had
    batches: int
    # For a picture: sums of each statistic and of 1, over periods of `stride` batches.
    periods: tuple[Floats32, ...]
    stride: int

    @classmethod
    def start(cls, reference: Reference, recent: RecentRows | None) -> Stream:
        statistics, zero = reference.statistics, Sums.zero(reference)
        return cls(
            total=zero, marks=(), pending=np.empty((len(zero.counts), 0)), clock=0.0, batches=0,
            smoothness=np.zeros((2, len(statistics.numeric))), recent=recent,
            labels=np.empty(0, np.float32),
            findings=Findings.none(statistics.n_factors, len(zero.counts)), periods=(),
            stride=1,
        )  # fmt: skip

    def check_against(self, reference: Reference) -> None:
        new = Stream.start(reference, None)
        for sums in (self.total, *self.marks):
            sums.check_like(new.total)
        for name, part in new.findings.__getstate__().items():
            expect(getattr(self.findings, name).shape == part.shape, "findings")
        found, count = self.findings.statistics, new.total.values.shape[1]
        expect((found >= -1) & (found < count), "findings")
        expect(self.pending.shape[0] == len(new.pending) and self.pending.shape[1] < BLOCK, "rows")
        expect(self.smoothness.shape == new.smoothness.shape and 0 <= self.clock < 1e18, "stream")
        expect(self.labels.shape == (self.recent.keys.shape if self.recent else (0,)), "labels")
        expect([period.shape == (2, count) for period in self.periods], "periods")
        expect(self.stride > 0 and len(self.periods) == -(-self.batches // self.stride), "periods")

    def windows(self, marks: tuple[Sums, ...]) -> Windows:
        return Windows(*(
            getattr(self.total, name) - np.array([getattr(mark, name) for mark in marks], float)
            for name in Windows._fields
        ))  # fmt: skip

    @property
    def context(self) -> Context:
        return Context(self.findings.statistics, self.findings.effects, self.smoothness)


def advance(
    reference: Reference, stream: Stream, columns: Floats, alpha: float, min_effect: float,
    with_labels: bool, repeated: bool = False,
) -> Stream:  # fmt: skip
    """After one more batch of d x n values, whose rows may be known to be `repeated`."""
    late, recent, labels = np.full(columns.shape[1], repeated), stream.recent, stream.labels
    if recent is not None:
        X, y = columns[:-1].T, columns[-1].clip(-1e38, 1e38).astype(np.float32)
        if with_labels:  # rows that come again bring only the labels that they lacked
            again = np.flatnonzero((places := recent.places_of(X, y == y)) >= 0)
            before, labels = labels[places[again]], labels.copy()
            again = again[~((before != y[again]) & ~np.isnan(before + y[again]))]
            earlier = places[again]
            counted = again[~np.isnan(labels[earlier])]
            late[again], columns[-1, counted] = True, np.nan
            known = labels[earlier], y[again]
            labels[earlier] = np.fmin(*known)
        recent = recent.adding(X[~late])
        labels = np.concatenate([labels, y[~late]])[-len(recent.keys) :]
    sums, pending, smoothness = sum_batch(reference, columns, late, stream.pending)
    size = columns.shape[1]
    clock = stream.clock + min(size / _HALF_ROWS, 1 / _HALF_BATCHES)
    spent = 1 / (1 + stream.clock) - 1 / (1 + clock)
    marks = _thinned((*stream.marks, stream.total), stream.findings, stream.total.rows + size)
    stream = _with_period(stream, sums).replace(
        total=stream.total.plus(sums), marks=marks, pending=pending, clock=clock, recent=recent,
        labels=labels,
        smoothness=stream.smoothness + smoothness, batches=stream.batches + 1,
    )  # fmt: skip
    windows = stream.windows(marks)
    threshold = np.sqrt(-2 * np.log(alpha * spent / reference.statistics.n_factors))
    multiplicity = effective_tests(windows, size, reference.rows, threshold) / spent
    seen, old = look(reference, windows, stream.context, multiplicity, min_effect), stream.findings
    pvalues = np.minimum(old.pvalues, seen.pvalues)
    changed = significant(reference, pvalues, alpha)
    if not changed.any():
        return stream.replace(findings=old.replace(pvalues=pvalues))

    found = Findings(**{name: part.copy() for name, part in old.__getstate__().items()})
    found.pvalues[:], rows, leads = pvalues, stream.total.rows, reference.statistics.layout.leads
    found.alarms[changed & (old.statistics < 0)] = rows
    starts = np.array([mark.rows for mark in marks])
    for f in np.flatnonzero(changed & (seen.scores >= old.scores)).tolist():
        w, s = seen.windows[f], seen.statistics[f]
        if not seen.scores[f]:  # Holm's rule has now let an earlier p-value through
            w, s = 0, int(np.argmax(reference.statistics.layout.factors == f))
        # Once its own mark is gone, the start that was found is the best. None follows the alarm.
        if old.statistics[f] < 0 or (old.stretches[f, 0] in starts and starts[w] < old.alarms[f]):
            found.stretches[f, 0] = starts[w]
        found.statistics[f], found.scores[f], found.stretches[f, 1] = s, seen.scores[f], rows
        found.effects[f] = max(seen.effects[f], min_effect)
        departure, count = windows.values[w, [DEPARTURE, COUNT], leads[s]]
        found.means[f] = departure / max(count, 1)
        if f < len(found.counts):
            found.counts[f] = stream.total.counts[f] - marks[w].counts[f]
    found.ended[:] = changed & (seen.scores < _FADED * found.scores)
    return stream.replace(findings=found)


def significant(reference: Reference, pvalues: Floats, alpha: float) -> Flags:
    """By Holm's rule, with a share of `alpha` for the response's relation if there is one."""
    statistics = reference.statistics
    tested, changed = np.unique(statistics.layout.factors), np.zeros(len(pvalues), bool)
    if statistics.errors is not None:
        changed[-1] = pvalues[-1] / LEVEL_SHARE <= alpha
        tested, alpha = tested[:-1], alpha * (1 - LEVEL_SHARE)
    changed[tested] = adjusted(pvalues[tested]) <= alpha
    return changed


def _thinned(marks: tuple[Sums, ...], findings: Findings, now: int) -> tuple[Sums, ...]:
    """Less the mark whose loss matters least for its age. The starts of changes go last."""
    if len(marks) <= _MOST_MARKS:
        return marks
    rows = np.array([mark.rows for mark in marks])
    losses = (rows[2:] - rows[:-2]) / (now - rows[1:-1] + 1)
    losses += np.isin(rows[1:-1], findings.stretches[:, 0]) / 2
    k = 1 + int(losses.argmin())
    return marks[:k] + marks[k + 1 :]


def _with_period(stream: Stream, sums: Sums) -> Stream:
    periods, stride = list(stream.periods), stream.stride
    if len(periods) == _MOST_PERIODS and not stream.batches % stride:
        periods, stride = (
            [a + b for a, b in zip(periods[::2], periods[1::2], strict=True)],
            2 * stride,
        )
    new = sums.values[[DEPARTURE, COUNT]].astype(np.float32)
    if stream.batches % stride:
        new += periods.pop()
    return stream.replace(periods=(*periods, new), stride=stride)
