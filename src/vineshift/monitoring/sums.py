"""What a batch adds to a stream: sums that merge by addition."""

import numpy as np

from .._data.schema import UNSEEN
from .._io.records import Record, expect
from .._runtime.batching import batches
from .._runtime.types import Flags, Floats, Floats32, Longs
from ..shift.binning import count_bins
from ..shift.features import BINS
from .reference import Reference, is_sorted, smoothness
from .statistics import BLOCK

# The rows of `Sums.values`: sums of each statistic's departure from the reference, of 1, of the
# rows that its values are scattered among, of its mean in the reference, and of squared departures.
DEPARTURE, COUNT, SPAN, EXPECTED, SQUARES = range(5)
_CELLS_PER_PART = 2**17
_SCATTER = 16  # rows around a value that count toward its span
_SORTED = 0.6  # the correlation between neighbours from which a batch may be sorted


class Sums(Record, tag="monitor-sums"):
    rows: int
    values: Floats  # 5 x statistics
    counts: Floats  # d x (BINS + 3): by bin, and then the sums of values below and above all bins
    seasons: Floats  # rows in each
    response: Floats  # 2 x outputs: sums of the response and of its prediction

    @classmethod
    def zero(cls, reference: Reference) -> Sums:
        return cls(
            rows=0, values=np.zeros((5, len(reference.null.counts))),
            counts=np.zeros((len(reference.statistics.counts), BINS + 3)),
            seasons=0 * reference.season_rows, response=0 * reference.response,
        )  # fmt: skip

    def check_like(self, other: Sums) -> None:
        for name in ("values", "counts", "seasons", "response"):
            own = getattr(self, name)
            expect(own.shape == getattr(other, name).shape and np.isfinite(own), "sums")

    def plus(self, other: Sums, sign: int = 1) -> Sums:
        own, others = self.__getstate__(), other.__getstate__()
        return Sums(**{name: own[name] + sign * others[name] for name in own})


def sum_batch(
    reference: Reference, columns: Floats, late: Flags, pending: Floats
) -> tuple[Sums, Floats, Floats]:
    """Of d x n values, where only the labels of the `late` rows are new.

    Pairs wait for whole blocks, so the `pending` rows come first. Also gives the rows that are then
    left over, and the `smoothness` of the blocks.
    """
    statistics, null, total = reference.statistics, reference.null, Sums.zero(reference)
    clocks, of_rows = _clocks(reference, columns), ~statistics.by_block
    factors = statistics.layout.factors[of_rows]
    for part in batches(len(late), max(_CELLS_PER_PART // len(columns), 8 * _SCATTER)):
        own, old = columns[:, part], late[part]
        bins, seasons = statistics.binned(own), reference.seasons_of(own)
        errors, response = _errors(reference, own)
        series = statistics.of_rows(own, bins, statistics.scores(own, bins), errors)
        counts = _counts(own[:, ~old], bins[:, ~old])
        if len(clocks):
            series[np.isin(factors, clocks)] = np.nan
        if old.any():
            series[np.ix_(factors < statistics.n_inputs, old)] = np.nan
            counts[-1] = _counts(own[-1:], bins[-1:])
        values = np.zeros_like(total.values)
        values[:, of_rows] = _sums(series, null.means[of_rows], null.scales[of_rows], seasons)
        rows = np.bincount(seasons, minlength=len(reference.seasons))
        total = total.plus(Sums(int(np.sum(~old)), values, counts, rows.astype(float), response))

    new = _unseen_as_gaps(reference, columns)[:, ~late]
    new[clocks] = np.nan
    joined, smooth = np.concatenate([pending, new], axis=1), np.zeros((2, len(statistics.numeric)))
    whole = joined.shape[1] // BLOCK * BLOCK
    blocks = joined[:, :whole]
    if whole and reference.smoothness is not None:
        smooth = smoothness(statistics.scores(blocks, statistics.bins(blocks)))
        alike = statistics.numeric[smooth[0] > _SORTED * smooth[1]]
        if reference.independent and len(alike) and is_sorted(new, statistics.nominal, alike):
            smooth *= 0
    if whole and reference.independent and reference.season is None:
        joined = joined[:, np.random.default_rng(joined.shape[1]).permutation(joined.shape[1])]
    if whole:
        chosen, blocks = statistics.by_block, joined[:, :whole]
        seasons, series = reference.seasons_of(blocks)[::BLOCK], statistics.of_blocks(blocks)
        total.values[:, chosen] = _sums(series, null.means[chosen], null.scales[chosen], seasons)
    return total, joined[:, whole:].copy(), smooth


def _unseen_as_gaps(reference: Reference, columns: Floats) -> Floats:
    """A new level has no rank, so for a pair it is a gap."""
    values = np.full((len(reference.statistics.counts), 1), UNSEEN)
    values[reference.statistics.nominal] = np.nan
    return np.where(columns == UNSEEN, values, columns)


def _clocks(reference: Reference, columns: Floats) -> Longs:
    """Dates and row numbers that run on past the reference, which is no change."""
    clocks, edges = reference.statistics.clocks, reference.statistics.bins.edges
    values = columns[clocks]
    steps, earlier = np.diff(values), values < edges[clocks, -2, None]
    return clocks[
        ~((steps > 0).any(1) & (steps < 0).any(1)) & ~earlier.any(1) & (values == values).any(1)
    ]


def _errors(reference: Reference, columns: Floats) -> tuple[Floats | None, Floats]:
    model = reference.statistics.errors
    if model is None:
        return None, reference.response
    errors, known = np.full((model.outputs + 2, columns.shape[1]), np.nan), ~np.isnan(columns[-1])
    if not known.any():
        return errors, 0 * reference.response
    X = _unseen_as_gaps(reference, columns)[:-1, known].T
    errors[:, known], raw = model.compare(columns[-1, known], model.predict(X))
    return errors, raw.sum(2)


def _counts(columns: Floats, bins: np.ndarray) -> Floats:
    beyond = [np.sum(columns, axis=1, where=bins == end) for end in (0, BINS - 1)]
    return np.column_stack([count_bins(bins), *beyond])


def _sums(series: Floats32, means: Floats, scales: Floats, seasons: Longs) -> Floats:
    if means.shape[1] > 1:
        means, scales = means[:, seasons], scales[:, seasons]
    departures = (series - means) / scales
    present = departures == departures
    counts = spans = present.sum(1)
    if not present.all():
        departures[~present] = 0
        starts = np.arange(0, len(seasons), _SCATTER)
        spans = np.logical_or.reduceat(present, starts, axis=1) @ np.diff(
            starts, append=len(seasons)
        )
    expected = np.sum(np.broadcast_to(means, present.shape), axis=1, where=present)
    squares = np.einsum("ij,ij->i", departures, departures)
    return np.array([departures.sum(1), counts, spans, expected, squares])
