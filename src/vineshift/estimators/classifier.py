"""The classifier."""

from __future__ import annotations

from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from .._data.domains import read_domain, read_domains
from .._data.frames import plain
from .._data.schema import Schema, listing
from .._io.records import Record, expect
from .._runtime.blas import working
from .._runtime.checks import check_option
from .._runtime.limits import MAX_CLASSES
from .._runtime.types import Flags, Floats
from ..regression.classes import ClassMixture
from ..regression.classifier import fit_classes
from ._supervised import SupervisedEstimator, name_of, one_column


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
        settings, (labels, gaps) = self._settings(name_of(y)), _read_labels(self._required(y), "y")
        n, given = len(labels), labels.dtype
        on_target = (
            np.zeros(n, bool) if sample_domain is None else read_domain(sample_domain, n) < 0
        )
        if y_target is not None:
            more, more_gaps = _read_labels(one_column(y_target), "y_target")
            same = more.dtype.kind == labels.dtype.kind
            labels = np.concatenate([labels, more], dtype=None if same else object)
            gaps, on_target = np.r_[gaps, more_gaps], np.r_[on_target, np.ones(len(more), bool)]
        if (gaps | on_target).all():
            raise ValueError("y is NaN or None on every source row; at least one needs a label")
        has_minus_one = bool(_is_minus_one(labels[~on_target & ~gaps]).any())
        gaps[on_target] = _unlabelled(labels[on_target], gaps[on_target], has_minus_one)
        classes, codes = _classes(labels[~gaps])
        # NaN for unlabelled rows makes y_target float, which should not rename whole classes.
        if classes.dtype.kind == "f" and given.kind in "biu":
            with np.errstate(invalid="ignore"):
                whole = classes.astype(given)
            classes = whole if (whole == classes).all() else classes
        response = np.full(len(labels), np.nan)
        response[~gaps] = codes
        domains = read_domains(
            X, response[:n], sample_domain, X_target=X_target,
            y_target=None if y_target is None else response[n:],
            sample_weight=sample_weight, groups=groups,
        )  # fmt: skip
        if np.isnan(np.asarray(domains.source.y)).all():
            raise ValueError("sample_weight leaves no source row with a label")
        with working(self.n_threads):
            model, source = fit_classes(domains, len(classes), settings)
        kind = labels.dtype.kind if classes.dtype.kind == "U" else classes.dtype.kind
        dtype = classes.dtype.name if kind in "biuf" else "str" if kind == "U" else "object"
        names = tuple(map(plain, classes))
        fitted = Classification(domains.schema, settings.response_name, names, dtype, model)
        return self._commit(fitted, source)

    def adapt(
        self, X_target: Any, y_target: Any = None, *, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """A new estimator for this target, with nothing learned from the source again.

        This one is left as it is, for other targets. Labels must be among `classes_`.
        """
        source, fitted, response = self._kept_source(), self._fitted, None
        if y_target is not None:
            labels, gaps = _read_labels(one_column(y_target), "y_target")
            gaps = _unlabelled(labels, gaps, -1 in fitted.classes)
            codes = {label: code for code, label in enumerate(fitted.classes)}
            if unknown := sorted(set(labels[~gaps].tolist()) - set(codes), key=str):
                raise ValueError(
                    f"y_target has classes that the source lacks: {listing(unknown)}; "
                    "pass both domains to fit instead"
                )
            response = np.full(len(labels), np.nan)
            response[~gaps] = [codes[label] for label in labels[~gaps].tolist()]
        domains = source.kept.against(X_target, response, sample_weight, groups)
        settings = self._settings(fitted.response_name)
        with working(self.n_threads):
            model = fit_classes(domains, len(fitted.classes), settings, source)[0]
        return copy(self)._commit(fitted.replace(model=model), source)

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


def _read_labels(y: Any, name: str) -> tuple[np.ndarray, Flags]:
    """The labels, and where they are missing."""
    # NumPy would turn NaN or -1 in a list of text into text.
    mixed = isinstance(y, list | tuple) and len({isinstance(label, str) for label in y}) > 1
    labels = np.asarray(y, dtype=object if mixed else None)
    if labels.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional; got shape {labels.shape}")
    if labels.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}")
    if hasattr(y, "isna"):
        return labels, np.array(y.isna())
    if labels.dtype == object:
        return labels, np.array([label is None or label != label for label in labels], bool)
    return labels, labels != labels


def _is_minus_one(labels: np.ndarray) -> Flags:
    # Stacking an array of text with -1 turns the latter into text.
    return np.array([label in (-1, "-1") for label in labels.tolist()], bool)


def _unlabelled(labels: np.ndarray, gaps: Flags, source_has_minus_one: bool) -> Flags:
    """Which target rows have no label."""
    marked = gaps.copy()
    marked[~gaps] = _is_minus_one(labels[~gaps])
    if not source_has_minus_one or (marked == gaps).all() or (marked.all() and not gaps.any()):
        return marked
    if gaps.any():
        return gaps
    raise ValueError(
        "y has -1 as a class of the source, but on a target row -1 marks a missing label; "
        "give that class another name"
    )


def _classes(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if labels.dtype == object:
        if len({isinstance(label, str) for label in labels}) > 1:
            raise ValueError("Unknown label type in y: it mixes text and numbers")
        labels = np.array(labels.tolist())
    if labels.dtype.kind not in "biufU":
        raise ValueError(f"Unknown label type in y: {labels.dtype} is neither numbers nor text")
    if labels.dtype.kind == "f" and not (np.abs(labels) < 2**53).all():
        raise ValueError("y contains infinity, or a number too large to be a class")
    check_classification_targets(labels)
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes)} classes, more than the limit of {MAX_CLASSES}; "
            "merge rare ones, or use VineRegressor for a number"
        )
    return classes, codes
