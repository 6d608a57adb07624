"""What the regressor and the classifier share."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from .._recipe import recipe_for
from .._runtime.blas import working
from .._runtime.checks import check_fraction, check_option, generator
from .._runtime.types import Floats, Seed
from ..regression.policies import ASSUMPTIONS
from ..regression.regressor import Settings
from ..regression.validation import Validation
from ..shift.report import ShiftReport
from ._base import VineEstimator


class SupervisedEstimator(VineEstimator):
    """Its `_model` has a `response_name`, and a `model` with `shift` and `validation`."""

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

    def _settings(self, response_name: str) -> Settings:
        recipe = recipe_for(self.method, self.max_trees)
        if check_option(self.assume, "assume", ASSUMPTIONS) != "auto" and self.method != "auto":
            raise ValueError(f"assume needs method='auto'; {self.method!r} follows its shift tests")
        rng = generator(0 if self.random_state is None else self.random_state)
        alpha = check_fraction(self.alpha, "alpha")
        return Settings(recipe, alpha, self.assume, int(rng.integers(2**32)), response_name)

    def _by_blocks(self, function: Any, X: Any) -> Floats:
        with working(self.n_threads):
            return self._schema.map_blocks(function, X, type(self).__name__)

    def _kept_source(self) -> Any:
        if self._fitted and self._source is None:
            raise ValueError("adapt needs the fitted source: save the model with keep_source=True")
        return self._source

    def _required(self, y: Any) -> Any:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        return one_column(y)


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
