"""What the regressor and the classifier share."""

import warnings
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import DataConversionWarning

from .._data.domains import Domains, read_domains, read_target
from .._data.labels import Classes, name_of
from .._io.records import Record
from .._recipe import recipe_for
from .._runtime.blas import working
from .._runtime.checks import check_fraction, check_option, generator
from .._runtime.types import Floats, Seed
from ..adaptation.sources import SourceRows
from ..shift.report import ShiftReport
from ..supervised.fit import Learned, Settings, fit_predictor, kept_rows, learn_source
from ..supervised.target import ASSUMPTIONS
from ..supervised.validation import Validation
from ._base import VineEstimator


class SupervisedEstimator(VineEstimator):
    """Its `_model` has a `response_name`, and a `model` with `shift` and `validation`.

    `_source` holds the source's rows, and `_learned` what was fitted to them, which is not saved.
    """

    _learned: Learned | None = None

    def __init__(
        self,
        method: str = "auto",
        max_trees: int | None = None,
        alpha: float = 0.05,
        n_threads: int | None = None,
        random_state: Seed = None,
        *,
        assume: str = "auto",
    ) -> None:
        super().__init__(method, max_trees, alpha, n_threads, random_state)
        self.assume = assume

    @property
    def shift_(self) -> ShiftReport | None:
        return self._fitted.model.shift

    @property
    def validation_(self) -> Validation:
        return self._fitted.model.validation

    @property
    def response_name_(self) -> str:
        return self._fitted.response_name

    def _settings(self) -> Settings:
        if check_option(self.assume, "assume", ASSUMPTIONS) != "auto" and self.method != "auto":
            raise ValueError(f"assume needs method='auto'; {self.method!r} follows its shift tests")
        rng = generator(0 if self.random_state is None else self.random_state)
        return Settings(
            alpha=check_fraction(self.alpha, "alpha"),
            assume=self.assume,
            seed=int(rng.integers(2**32)),
            linked=recipe_for(self.method, self.max_trees).max_trees != 0,
        )

    def _record(self, domains: Domains, model: Any) -> Record:
        """What is saved of this fitted model."""
        raise NotImplementedError

    def _model_of(
        self, domains: Domains, settings: Settings, learned: Learned | None
    ) -> tuple[Any, Learned | None]:
        learned = learned or learn_source(domains, settings)
        return fit_predictor(domains, settings, learned), learned

    def _fit(self, X: Any, y: Any, sample_domain: Any, y_target: Any, **arguments: Any) -> Self:
        settings = self._settings()
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        domains = read_domains(
            X, one_column(y), sample_domain, y_target=one_column(y_target), **arguments
        )
        domains = replace(domains, response_name=name_of(y))
        if np.isnan(np.asarray(domains.source.y)).all():
            gaps = "NaN" if domains.classes is None else "NaN or None"
            raise ValueError(f"y is {gaps} on every source row; at least one needs a label")
        with working(self.n_threads):
            model, learned = self._model_of(domains, settings, None)
        rows = kept_rows(domains) if learned else SourceRows.of(domains.schema, domains.source)
        return self._commit(self._record(domains, model), rows, _learned=learned)

    def _adapt(self, classes: Classes | None, X: Any, y: Any, *arguments: Any) -> Self:
        if self._fitted and self._source is None:
            raise ValueError("adapt needs the fitted source: save the model with keep_source=True")
        settings, rows = self._settings(), SourceRows.required(self._source)
        known = replace(rows.alone, response_name=self.response_name_, classes=classes)
        domains = read_target(known, X, one_column(y), *arguments)
        with working(self.n_threads):
            if self._learned is None and self.method == "auto":  # a file holds only the rows
                self._learned = learn_source(known, settings)
            learned = self._learned if domains.schema.has_levels_of(rows.schema) else None
            model = self._model_of(domains, settings, learned)[0]
        return copy(self)._commit(self._record(domains, model), rows)

    def _by_blocks(self, function: Any, X: Any) -> Floats:
        with working(self.n_threads):
            return self._schema.map_blocks(function, X, type(self).__name__)


def one_column(y: Any) -> Any:
    """A one-column table as a vector, with scikit-learn's warning. Anything else as it is."""
    shape = y.shape if hasattr(y, "shape") else np.asarray(y, dtype=object).shape
    if len(shape) != 2 or shape[1] != 1:
        return y
    warnings.warn(
        "A column-vector y was passed when a 1d array was expected. Pass shape (n,) instead.",
        DataConversionWarning,
        stacklevel=4,
    )
    return y.iloc[:, 0] if hasattr(y, "iloc") else np.asarray(y)[:, 0]
