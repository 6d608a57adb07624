"""The monitor."""

from typing import Any, NamedTuple, Self

import numpy as np

from .. import _kernels
from .._data import frames
from .._data.domains import read_domains
from .._data.index import in_row_order
from .._data.labels import class_codes, holds_text, measured
from .._data.levels import with_ordered_levels
from .._data.schema import UNSEEN, Category, Schema
from .._io.records import Record, expect
from .._rows.recent import RecentRows
from .._runtime.blas import thread_limits
from .._runtime.checks import check_count, check_effect, check_fraction, check_vector, listing
from .._runtime.limits import MAX_SEASONS
from .._runtime.threads import thread_count
from .._runtime.types import Floats, Name
from ..monitoring.errors import FEWEST_LABELS
from ..monitoring.reference import Reference, fit_reference
from ..monitoring.reporting import stream_report
from ..monitoring.stream import Stream, advance
from ..shift.report import ShiftReport
from ._base import VineEstimator

_FEWEST_ROWS = 20


class Batch(NamedTuple):
    """One row of a monitor's `history_`.

    Attributes
    ----------
    batch : int
        Counted from 0, over all references.
    label : str or None
        As given to `update`.
    start, rows : int
        The number of its first row since the present reference was set, and how many it brought.
    alarm : bool
        Whether anything had changed by then.
    pvalue : float
        The least adjusted p-value so far.
    new : tuple of str
        The factors whose change this batch showed.
    """

    batch: int
    label: str | None
    start: int
    rows: int
    alarm: bool
    pvalue: float
    new: tuple[str, ...]


class Monitored(Record, tag="monitor"):
    schema: Schema
    columns: Schema  # with the response
    alpha: float
    min_effect: float
    reference: Reference
    stream: Stream
    history: tuple[tuple[int, str | None, int, int, bool, float, tuple[str, ...]], ...] = ()

    def check(self) -> None:
        statistics, categories = self.reference.statistics, self.columns.category_of
        self.stream.check_against(self.reference)
        expect(len(self.schema.names) == statistics.n_inputs, "columns")
        expect(len(self.columns.names) == len(statistics.counts), "columns")
        for j, places in zip(statistics.nominal.tolist(), statistics.places, strict=True):
            expect(j in categories and len(categories[j].levels) == len(places), "levels")
        expect(0 < self.alpha < 1 and self.min_effect >= 0, "levels of significance")


class Monitor(VineEstimator):
    """Follow a stream of batches, and report what has changed since a reference.

    Parameters
    ----------
    alpha : float
        Bounds the chance of any false alarm over the whole stream, however long it runs.
    season : column, optional
        A column such as the month. Each row is compared with the reference's rows that have the
        same value there. The column itself is not tested.
    min_effect : float
        Smaller changes raise no alarm, however certain.
    block_length : int, optional
        Blocks of this many consecutive rows are taken to be nearly independent; 1 says that rows
        are. By default it is measured on the reference.
    n_threads : int, optional

    Attributes
    ----------
    history_ : list of Batch
        A row for each batch. ``pandas.DataFrame(monitor.history_)`` makes a table of it.
    shift_ : ShiftReport or None
        What the last `update` returned.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> monitor = Monitor().fit(rng.normal(size=(2000, 3)))
    >>> monitor.update(rng.normal(size=(100, 3))).changed_margins
    []
    >>> monitor.update(rng.normal(size=(100, 3)) + [0, 1, 0]).changed_margins
    [1]
    """

    _model_type = Monitored

    def __init__(
        self,
        alpha: float = 0.05,
        *,
        season: Name | None = None,
        min_effect: float = 0.0,
        block_length: int | None = None,
        n_threads: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.season = season
        self.min_effect = min_effect
        self.block_length = block_length
        self.n_threads = n_threads

    def fit(self, X: Any, y: Any = None) -> Self:
        """Take these rows as the reference, and start a new stream.

        Parameters
        ----------
        X : array or data frame
            Text, ties and gaps are allowed. Keep the rows in the order in which they were recorded.
        y : array, optional
            A response, of numbers or of text classes, with NaN for an unlabelled row.
        """
        return self._commit(self._started(X, y), _history=[])

    def accept(self, X: Any, y: Any = None) -> Self:
        """Accept what has changed: these rows become the reference, and `history_` goes on.

        The stream that follows has a chance `alpha` of a false alarm of its own.
        """
        if y is None and self._fitted.reference.statistics.errors is not None:
            raise ValueError("accept needs y, as fit had one; call fit to monitor the inputs alone")
        return self._commit(self._started(X, y))

    def update(self, X: Any, y: Any = None, *, label: Any = None) -> ShiftReport:
        """Take the next batch, of one row or more, and report all that has changed so far.

        A change stays in the report until `accept`. Its `stretch` counts the stream's rows. When
        labels come late, pass their rows again with them: only the labels are then counted.
        `label` names the batch in `history_` and in pictures.
        """
        return self._update(X, y, label)

    def _update(self, X: Any, y: Any, label: Any, repeated: bool = False) -> ShiftReport:
        old: Monitored = self._fitted
        columns, levels = self._read(X, y), (old.alpha, old.min_effect)
        with thread_limits(self.n_threads):
            stream = advance(old.reference, old.stream, columns, *levels, y is not None, repeated)
            report = stream_report(old.reference, stream, old.columns, old.alpha, old.min_effect)
        found = (stream.findings.statistics >= 0) & (old.stream.findings.statistics < 0)
        least = min(report.adjusted_pvalues.min(), getattr(report.response, "pvalue", 1))
        start = old.stream.total.rows
        batch = Batch(
            batch=len(self._history), label=None if label is None else str(label), start=start,
            rows=stream.total.rows - start, alarm=report.any_change, pvalue=float(least),
            new=tuple(map(self._factor_name, np.flatnonzero(found).tolist())),
        )  # fmt: skip
        self._history.append(batch)
        self._model = old.replace(stream=stream)
        return report

    @property
    def history_(self) -> list[Batch]:
        return self._fitted and list(self._history)

    @property
    def shift_(self) -> ShiftReport | None:
        model: Monitored = self._fitted
        if not model.stream.batches:
            return None
        parts = model.reference, model.stream, model.columns, model.alpha, model.min_effect
        return stream_report(*parts)

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        twin.__dict__.update(self.__dict__, _history=list(getattr(self, "_history", ())))
        return twin

    def _factor_name(self, factor: int) -> str:
        names, pairs = self._fitted.columns.names, self._fitted.reference.statistics.pairs
        if factor < len(names):
            return str(names[factor])
        if factor < len(names) + len(pairs):
            return " ~ ".join(str(names[j]) for j in pairs[factor - len(names)])
        return f"{names[-1]} at equal inputs"

    def _started(self, X: Any, y: Any) -> Monitored:
        alpha, min_effect = check_fraction(self.alpha, "alpha"), check_effect(self.min_effect)
        length = (
            None if (given := self.block_length) is None else check_count(given, "block_length", 1)
        )
        X, y = frames.in_memory(X, "X"), frames.computed(y)
        domains = with_ordered_levels(read_domains(X, y, classes=y is not None and holds_text(y)))
        schema, rows, season = domains.schema, domains.source, None
        if len(rows) < _FEWEST_ROWS:
            raise ValueError(f"X has {len(rows)} rows, and a reference needs {_FEWEST_ROWS}")
        if rows.y is not None and (count := np.sum(rows.y == rows.y)) < FEWEST_LABELS:
            raise ValueError(f"y has {count} labels, and a reference needs {FEWEST_LABELS}")
        if self.season is not None:
            season = schema.position(self.season, "season")
            values = np.unique(rows.X[:, season])
            if np.isnan(values).any() or len(values) > min(MAX_SEASONS, len(rows) / 10):
                raise ValueError(
                    f"season names {self.season!r}, which must have no gaps, at most "
                    f"{MAX_SEASONS} values, and ten rows for each on average"
                )
        columns = domains.schema_with_response
        if len(columns.names) == 1 and season is not None:
            raise ValueError("X has no column to monitor besides season")
        with thread_limits(self.n_threads):
            reference = fit_reference(domains, season, length)
            recent = None if y is None else RecentRows.after(rows.X)
        return Monitored(
            schema=schema, columns=columns, alpha=alpha, min_effect=min_effect,
            reference=reference, stream=Stream.start(reference, recent),
        )  # fmt: skip

    def _read(self, X: Any, y: Any) -> Floats:
        """A batch as d x n values, with any response last."""
        model: Monitored = self._fitted
        X, reference = frames.in_memory(X, "X"), model.reference
        values = model.schema.encode(X, "X", "Monitor", UNSEEN)
        if (j := reference.season) is not None and not np.isin(
            values[:, j], reference.seasons
        ).all():
            unknown = np.flatnonzero(~np.isin(values[:, j], reference.seasons))[:1].tolist()
            raise ValueError(
                f"column {self.season!r} has a season that the reference lacks, or none, "
                f"in row {listing(unknown)}"
            )
        if reference.statistics.errors is not None:
            values = np.column_stack([values, self._labels(in_row_order(y, "y", X), len(values))])
        elif y is not None:
            raise ValueError("y is given, but the reference had none; pass y to fit as well")
        return _kernels.transposed(values, thread_count())

    def _labels(self, y: Any, count: int) -> Floats:
        columns = self._fitted.columns
        if y is None:
            return np.full(count, np.nan)
        classes: Category | None = columns.category_of.get(len(columns.names) - 1)
        if classes is not None:
            return check_vector(class_codes(y, classes), "y", count)
        return measured(check_vector(y, "y", count), str(columns.names[-1]))

    def _export(self, keep_source: bool) -> dict[str, Any]:
        state = super()._export(keep_source)
        return state | {"model": self._fitted.replace(history=tuple(self._history))}

    def _commit(self, model: Any, source: Any = None, track: Any = None, **more: Any) -> Self:
        if model.history or not hasattr(self, "_history"):
            more = {"_history": [Batch(*row) for row in model.history]} | more
        return super()._commit(model.replace(history=()), **more)
