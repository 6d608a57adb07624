"""The classifier."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from .._data.domains import read_domains, read_target
from .._data.index import in_row_order
from .._data.labels import Classes, name_of
from .._data.schema import Schema
from .._io.records import Record, expect
from .._runtime.blas import working
from .._runtime.checks import check_option
from .._runtime.types import Floats
from ..regression.classes import ClassMixture
from ..regression.classifier import fit_classes
from ._supervised import SupervisedEstimator, one_column


class Classification(Record, tag="classification"):
    schema: Schema
    response_name: str
    classes: tuple[str | bool | int | float, ...]
    dtype: str
    model: ClassMixture

    def check(self) -> None:
        expect(self.dtype in ("object", "str") or np.dtype(self.dtype).kind in "biuf", "classes")
        expect(np.array(self.classes, self.dtype).size > 0, "classes")
        self.model.check_against(self.schema, len(self.classes))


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
        marks an unlabelled row, and so does -1 on a target row. `groups` bears on the shift tests
        and on the labelled target rows only.
        """
        check_option(self.method, "method", ["auto"])
        settings = self._settings(name_of(y))
        domains = read_domains(
            X, self._required(y), sample_domain, X_target=X_target, y_target=one_column(y_target),
            sample_weight=sample_weight, groups=groups, classes=True,
        )  # fmt: skip
        if np.isnan(np.asarray(domains.source.y)).all():
            raise ValueError("y is NaN or None on every source row; at least one needs a label")
        assert domains.classes is not None
        levels, dtype = domains.classes.levels, domains.classes.dtype
        with working(self.n_threads):
            model, source = fit_classes(domains, len(levels), settings)
        fitted = Classification(domains.schema, settings.response_name, levels, dtype, model)
        return self._commit(fitted, source)

    def adapt(
        self, X_target: Any, y_target: Any = None, *, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """A new estimator for this target, with nothing learned from the source again.

        This one is left as it is, for other targets. Labels must be among `classes_`.
        """
        source, fitted = self._kept_source(), self._fitted
        known = replace(
            source.kept.alone,
            response_name=fitted.response_name,
            classes=Classes(fitted.classes, fitted.dtype),
        )
        domains = read_target(known, X_target, one_column(y_target), sample_weight, groups)
        settings = self._settings(fitted.response_name)
        same = domains.schema.has_levels_of(known.schema)
        with working(self.n_threads):
            model = fit_classes(domains, len(fitted.classes), settings, source if same else None)[0]
        return copy(self)._commit(fitted.replace(model=model, schema=domains.schema), source)

    @property
    def classes_(self) -> np.ndarray:
        return np.array(self._fitted.classes, self._fitted.dtype)

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class in `classes_`, n x classes."""
        return self._by_blocks(self._fitted.model.probabilities, X)

    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`. It is always finite."""
        return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict`."""
        return super().score(
            X, in_row_order(y, "y", X), in_row_order(sample_weight, "sample_weight", X)
        )
