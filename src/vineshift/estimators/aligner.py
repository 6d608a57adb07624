"""The transformer that makes target rows look like source rows."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from .._data import frames
from .._data.domains import Domains, read_domain, read_domains, read_target
from .._data.index import in_row_order
from .._data.schema import Schema
from .._recipe import recipe_for
from .._runtime.blas import thread_limits
from .._runtime.checks import check_fraction
from .._runtime.threads import threads
from .._runtime.types import Name, Seed
from ..adaptation.alignment import Alignment, fit_alignment
from ..adaptation.sources import SourceRows
from ..adaptation.standards import fit_transfer, read_standards
from ..adaptation.tracking import Track, read_batch, recent_margins
from ..shift.detect import shift_report
from ..shift.report import ShiftReport
from ._base import VineEstimator


class VineAligner(OneToOneFeatureMixin, TransformerMixin, VineEstimator):
    """Map target rows onto the source's distribution, for a model that was trained on the source.

    Each column goes through the increasing map that carries the target's margin to the source's.
    That undoes a sensor which reads differently. It also undoes a real change in who was sampled,
    which a model should see: use `columns` to leave such columns alone. No labels are needed.
    Unchanged columns, text and category columns, gaps and codes for them pass through.

    Parameters
    ----------
    method : {"auto", "paper", "gaussian"}
        "paper" maps only columns whose change is significant, by their target rows alone.
    max_trees : int or None
        0 aligns the margins. With more, if any pair copula changed, rows are also given the
        source's dependence, through so many trees; None chooses how many.
    alpha : float
        Bounds the chance of any false alarm in `shift_`.
    n_threads : int, optional
    random_state : ignored
        Nothing here is random.
    columns : list of names or positions, optional
        The columns that may be changed; by default all that hold numbers.

    Attributes
    ----------
    shift_ : ShiftReport or None
        What changed among those columns, if there was a target.
    aligned_columns_ : list
        The columns that `transform` changes. With no target there are none.

    Examples
    --------
    >>> source = np.random.default_rng(1).normal(size=(2000, 3))
    >>> target = source[1000:] * [1, 10, 1]
    >>> VineAligner().fit(source[:1000], X_target=target).aligned_columns_
    [1]
    """

    _model_type = Alignment
    __metadata_request__transform: ClassVar[dict[str, bool]] = {"sample_domain": True}

    def __init__(
        self,
        method: str = "auto",
        max_trees: int | None = 0,
        alpha: float = 0.05,
        n_threads: int | None = None,
        random_state: Seed = None,
        *,
        columns: Any = None,
    ) -> None:
        super().__init__(method, max_trees, alpha, n_threads, random_state)
        self.columns = columns

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_domain: Any = None,
        *,
        X_target: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        standards: Any = None,
    ) -> Self:
        """Learn the map. The arguments are those of `VineDensity.fit`; `y` is ignored.

        With `standards`, as for `VineRegressor.fit`, the map comes from those alone.
        """
        domains = read_domains(
            X, None, sample_domain, X_target=X_target, sample_weight=sample_weight, groups=groups
        )
        source = SourceRows.of(domains.schema, domains.source)
        return self._commit(self._fit(domains, standards), source, Track.start(domains))

    def adapt(
        self, X_target: Any = None, sample_weight: Any = None, *, standards: Any = None
    ) -> Self:
        """A new aligner from this target to the same source, of whose rows a sample was kept."""
        check_is_fitted(self)
        source = SourceRows.required(self._source)
        domains = source.alone
        if X_target is not None or standards is None:
            domains = read_target(domains, X_target, None, sample_weight)
        return clone(self)._commit(self._fit(domains, standards), source, Track.start(domains))

    def update(self, X: Any, y: Any = None, *, sample_weight: Any = None) -> Self:
        """A new aligner that has also seen this later batch of its target. `y` is ignored.

        Older batches are dropped if the latest few have clearly foretold the next margins better.
        A map from standards stays as it is, and only `shift_` is renewed.
        """
        model, source, track = self._fitted, SourceRows.required(self._source), self._track
        domains = read_batch(track, model.report is not None, source.alone, X, None, sample_weight)
        assert domains.target is not None
        track = track.adding(domains.schema, domains.target) if track else Track.start(domains)
        assert track is not None
        domains = replace(domains, target=recent_margins(track.target()))
        if model.transfer is None:
            return clone(self)._commit(self._fit(domains, None), source, track)
        with thread_limits(self.n_threads):
            report = shift_report(domains, check_fraction(self.alpha, "alpha"))
        return clone(self)._commit(model.replace(report=report), source, track)

    def transform(self, X: Any, sample_domain: Any = None) -> Any:
        """Target rows as the source would have recorded them.

        Parameters
        ----------
        X : array or data frame of shape (n, d)
        sample_domain : array of shape (n,), optional
            Rows marked 0 and up are the source's, and pass through. By default all are target rows.

        Returns
        -------
        A new float64 array, or for a data frame a new frame with the columns in their fitted order.
        """
        model: Alignment = self._fitted
        schema, table, owner = model.schema, frames.in_memory(X, "X"), type(self).__name__
        given = schema.encode_cells(schema.cells(table, "X", owner))
        values = schema.mask_sentinels(given)
        rows = np.arange(len(values))
        if sample_domain is not None:
            rows = rows[
                read_domain(in_row_order(sample_domain, "sample_domain", X), len(values)) < 0
            ]
        aligned = values[:, model.columns]
        if aligned[rows].size:
            with threads(self.n_threads):
                aligned[rows] = Schema.of_array(len(model.columns)).map_blocks(
                    model.apply, aligned[rows]
                )
        aligned = np.where(np.isnan(aligned), given[:, model.columns], aligned)
        if isinstance(table, np.ndarray) and table.dtype != object:
            table = table.astype(np.float64)
        positions = schema.locate(table, "X", owner) or range(len(schema.names))
        new = {positions[j]: aligned[:, k] for k, j in enumerate(model.columns.tolist())}
        return frames.with_columns(table, new, schema.fitted_order(table))

    def fit_transform(
        self, X: Any, y: Any = None, sample_domain: Any = None, **options: Any
    ) -> Any:
        """Fit, and return `X` with its target rows aligned and its source rows as they are."""
        self.fit(X, y, sample_domain, **options)
        n_rows = len(self._schema.encode(X))
        return self.transform(X, np.zeros(n_rows) if sample_domain is None else sample_domain)

    @property
    def shift_(self) -> ShiftReport | None:
        return self._fitted.report

    @property
    def aligned_columns_(self) -> list[Name]:
        return [self._schema.names[j] for j in self._fitted.columns]

    def _fit(self, domains: Domains, standards: Any) -> Alignment:
        recipe, alpha = recipe_for(self.method, self.max_trees), check_fraction(self.alpha, "alpha")
        with thread_limits(self.n_threads):
            schema, source = domains.schema, domains.source
            if standards is None:
                return fit_alignment(domains, self._chosen(schema), recipe, alpha)
            old, new = read_standards(schema, standards)
            transfer = fit_transfer(schema, source.X, old, new, self._chosen(schema))
            report = domains.target and shift_report(domains, alpha)
            return Alignment(schema, report or None, transfer.columns, transfer=transfer)

    def _chosen(self, schema: Schema) -> list[int]:
        if self.columns is None:
            return [j for j in range(len(schema.names)) if j not in schema.category_of]
        if isinstance(self.columns, str) or not np.iterable(self.columns):
            raise ValueError(f"columns must be a list of names or positions; got {self.columns!r}")
        chosen = sorted({schema.position(column, "columns") for column in self.columns})
        if text := set(chosen) & set(schema.category_of):
            raise ValueError(f"columns names {schema.names[min(text)]!r}, which holds categories")
        return chosen
