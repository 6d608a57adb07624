"""The classifier."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from .._data.domains import Domains
from .._data.index import in_row_order
from .._data.labels import Classes
from .._data.schema import Schema
from .._io.records import Record, expect
from .._runtime.checks import check_fraction, check_option
from .._runtime.types import Flags, Floats
from ..supervised.class_sets import class_sets
from ..supervised.predictive import Predictor
from ._supervised import SupervisedEstimator


class Classification(Record, tag="classification"):
    schema: Schema
    response_name: str
    classes: tuple[str | bool | int | float, ...]
    dtype: str
    model: Predictor

    def check(self) -> None:
        expect(self.dtype in ("object", "str") or np.dtype(self.dtype).kind in "biuf", "classes")
        expect(np.array(self.classes, self.dtype).size > 0, "classes")
        model, d = self.model, len(self.schema.names)
        expect(model.n_inputs == d, "columns")
        expect(model.function.width(model.encoder.width(d)) == len(self.classes), "classes")


class VineClassifier(ClassifierMixin, SupervisedEstimator):
    """Class probabilities, adapted from a source to a target.

    It weighs the same hypotheses as `VineRegressor`, and takes the same parameters. Its only
    `method` is "auto", and `max_trees` has no effect.

    Attributes
    ----------
    classes_ : array
    shift_ : ShiftReport or None
        What changed, if there was a target. The class is its last column.
    validation_ : Validation
        Whether adapting helped, and the weights of hypotheses, sources and features.
    response_name_ : str

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> y = np.where(X[:, 0] > 0, "high", "low")
    >>> VineClassifier().fit(X[200:], y[200:], X_target=X[:200] + 9).predict([[8, 9], [10, 9]])
    array(['low', 'high'], dtype='<U4')
    """

    _model_type = Classification

    def fit(
        self,
        X: Any,
        y: Any,
        sample_domain: Any = None,
        *,
        X_target: Any = None,
        y_target: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> Self:
        """Learn from the source, and adapt to the target if there is one.

        The arguments are those of `VineRegressor.fit`. Classes are numbers or text. NaN or None
        marks an unlabelled row, and so does -1 on a target row.
        """
        check_option(self.method, "method", ["auto"])
        return self._fit(
            X, y, sample_domain, y_target, X_target=X_target, sample_weight=sample_weight,
            groups=groups, classes=True,
        )  # fmt: skip

    def adapt(
        self, X_target: Any, y_target: Any = None, *, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """A new estimator for this target, with nothing learned from the source again.

        This one is left as it is, for other targets. Labels must be among `classes_`.
        """
        classes = Classes(self._fitted.classes, self._fitted.dtype)
        return self._adapt(classes, X_target, y_target, sample_weight, groups)

    def _record(self, domains: Domains, model: Any) -> Record:
        assert domains.classes is not None
        return Classification(
            schema=domains.schema, response_name=domains.response_name,
            classes=domains.classes.levels, dtype=domains.classes.dtype, model=model,
        )  # fmt: skip

    @property
    def classes_(self) -> np.ndarray:
        return np.array(self._fitted.classes, self._fitted.dtype)

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class in `classes_`, n x classes."""
        return self._by_blocks(self._fitted.model.outputs, X)

    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`. It is always finite."""
        return np.log(self.predict_proba(X))

    def predict_set(self, X: Any, coverage: float = 0.9) -> Flags:
        """Which classes each row may have, as booleans, n x classes in the order of `classes_`.

        Over many rows, a share of at least `coverage` has its true class marked. The likeliest
        class is always marked, and doubtful rows have more.
        """
        coverage = check_fraction(coverage, "coverage")
        return class_sets(self.predict_proba(X), coverage, self._fitted.model.thresholds)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict`."""
        return super().score(
            X, in_row_order(y, "y", X), in_row_order(sample_weight, "sample_weight", X)
        )
