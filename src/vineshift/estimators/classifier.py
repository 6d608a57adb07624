"""The classifier."""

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
from ._adapting import Setup, check_setup
from ._supervised import SupervisedEstimator


class Classification(Record, tag="classification"):
    schema: Schema
    response_name: str
    classes: tuple[str | bool | int | float, ...]
    dtype: str
    model: Predictor
    setup: Setup | None

    def check(self) -> None:
        expect(self.dtype in ("object", "str") or np.dtype(self.dtype).kind in "biuf", "classes")
        expect(np.array(self.classes, self.dtype).size > 0, "classes")
        model, d = self.model, len(self.schema.names)
        expect(model.n_inputs == d, "columns")
        features = model.encoder.width(d + model.given)
        expect(model.function.width(features) == len(self.classes), "classes")
        check_setup(self.setup, model, self.schema, len(self.classes))

    @property
    def models(self) -> dict[str, Predictor]:
        return {self.response_name: self.model}


class VineClassifier(ClassifierMixin, SupervisedEstimator):
    """Class probabilities, adapted from a source to a target.

    It weighs the same hypotheses as `VineRegressor`, and takes the same parameters but for
    `kind` and `bounds`. Its only `method` is "auto", and `max_trees` has no effect.

    Attributes
    ----------
    classes_ : array
    shift_ : ShiftReport or None
        What changed, if there was a target. The class is its last column.
    validation_ : Validation
        Whether adapting helped, and the weights of hypotheses, sources and features.
    response_name_ : str
    estimator_ : model
        Your own model as it was fitted.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(400, 2))
    >>> y = np.where(X[:, 0] > 0, "high", "low")
    >>> VineClassifier().fit(X[200:], y[200:], X_target=X[:200] + 9).predict([[8, 9], [10, 9]])
    array(['low', 'high'], dtype='<U4')
    """

    _model_type = Classification
    _has_classes = True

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
        standards: Any = None,
    ) -> Self:
        """Learn from the source, and adapt to the target if there is one.

        The arguments are those of `VineRegressor.fit`. Classes are numbers or text. NaN or None
        marks an unlabelled row, and so does -1 on a target row.
        """
        check_option(self.method, "method", ["auto"])
        options = {"sample_weight": sample_weight, "groups": groups, "standards": standards}
        return self._fit(X, y, sample_domain, X_target, y_target, **options)

    @property
    def _classes(self) -> Classes:
        return Classes(self._fitted.classes, self._fitted.dtype)

    def _record(self, domains: Domains, models: list[Any], setup: Setup | None) -> Record:
        assert domains.classes is not None
        return Classification(
            schema=domains.schema, response_name=domains.response_name,
            classes=domains.classes.levels, dtype=domains.classes.dtype, model=models[0],
            setup=setup,
        )  # fmt: skip

    @property
    def classes_(self) -> np.ndarray:
        return np.array(self._fitted.classes, self._fitted.dtype)

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class in `classes_`, n x classes."""
        return self._by_blocks(lambda model, values, *_: model.outputs(values), X)

    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`. It is always finite."""
        return np.log(np.maximum(self.predict_proba(X), 1e-15))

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
