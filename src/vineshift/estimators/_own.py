"""The user's own model, which is given the user's table and never sees ours."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import has_fit_parameter

from .._data import frames
from .._data.columns import Labels, plain, read_column
from .._data.domains import Domains, Rows
from .._data.labels import Classes
from .._data.levels import indicators
from .._data.schema import Category, Schema
from .._io.records import Record, expect
from .._rows.copies import copy_groups
from .._rows.folds import make_folds
from .._runtime.checks import listing, within_range
from .._runtime.types import Floats
from ..supervised.sample import FOLDS

_PROBES = 32
_ROUNDING = 1e-5  # by which the same model's answers may differ, over their range


class Fingerprint(Record, tag="fingerprint"):
    """What a file keeps of the user's model: its answers on rows made of shuffled cells."""

    rows: Floats
    answers: Floats | None  # None for columns of predictions, or if the model refused the rows

    def check(self) -> None:
        expect(self.rows.ndim == 2, "probes")
        expect(self.answers is None or len(self.answers) == len(self.rows), "probes")


@dataclass(frozen=True)
class OwnModel:
    """Fitted models, one for all responses or one for each, or else columns of predictions."""

    models: tuple[Any, ...] = ()
    columns: tuple[str, ...] = ()
    frozen: bool = True

    @classmethod
    def of(cls, estimator: Any) -> OwnModel | None:
        if estimator is None:
            return None
        parts = tuple(estimator) if isinstance(estimator, list | tuple) else (estimator,)
        if parts and all(isinstance(part, str) for part in parts):
            return cls(columns=parts)
        if not parts or not all(hasattr(part, "predict") for part in parts):
            raise TypeError(
                "estimator must have fit and predict, or name columns of predictions; "
                f"got {type(estimator).__name__}"
            )
        return cls(parts, frozen=all(isinstance(part, FrozenEstimator) for part in parts))

    @property
    def classes(self) -> list[Any]:
        known = getattr(self.models[0], "classes_", []) if self.models and self.frozen else []
        return np.asarray(known).tolist()

    def inputs(self, table: Any, name: str = "X") -> Any:
        """The table without its columns of predictions."""
        if not self.columns or table is None:
            return table
        taken = self._positions(table, name)
        return frames.with_columns(table, {}, [j for j in range(table.shape[1]) if j not in taken])

    def predict(self, table: Any, width: int, classes: Classes | None) -> Floats:
        """n x width: the mean of each response, or the probability of each class."""
        if self.columns:
            found = self._read(table, classes)
        else:
            found = np.hstack([_answers(model, table, classes) for model in self.models])
        if found.shape != (len(table), width):
            raise ValueError(
                f"estimator gave predictions of shape {found.shape} for {len(table)} rows; "
                f"expected {(len(table), width)}"
            )
        if np.isnan(found).any() or not within_range(found):
            which = f" in {listing(self.columns)}" if self.columns else ""
            raise ValueError(f"estimator's predictions{which} have a gap or an infinite value")
        if classes and (found.min() < 0 or np.abs(found.sum(1) - 1).max() > 0.02):
            raise ValueError("estimator's probabilities must be from 0 to 1, and add up to 1")
        return found

    def fitted(self, table: Any, domains: Domains) -> tuple[OwnModel, Floats]:
        """And its predictions of the source's rows: held out, unless it was fitted elsewhere."""
        if self.frozen:
            rows = frames.take_rows(table, domains.source.places)
            return self, self.predict(rows, domains.width, domains.classes)
        if len(self.models) > 1:
            raise ValueError("estimator can be a list only of FrozenEstimators")
        fits = [self._cross_fitted(table, part) for part in domains.by_response()]
        return replace(self, models=tuple(f[0] for f in fits)), np.hstack([f[1] for f in fits])

    def fingerprint(self, domains: Domains) -> Fingerprint:
        X, rng = domains.source.X, np.random.default_rng(0)
        rows = np.take_along_axis(X, rng.integers(len(X), size=(_PROBES, X.shape[1])), 0)
        if self.columns:
            return Fingerprint(rows[:0], None)
        try:
            answers = self.predict(_table_of(domains.schema, rows), domains.width, domains.classes)
        except ValueError:  # only `save` needs them, and it says so
            answers = None
        return Fingerprint(rows, answers)

    def check_same(self, known: Fingerprint, schema: Schema, classes: Classes | None) -> None:
        assert known.answers is not None
        answers = self.predict(_table_of(schema, known.rows), known.answers.shape[1], classes)
        slack = _ROUNDING * np.ptp(known.answers, axis=0) + 2.0**-22 * np.abs(known.answers)
        if (np.abs(answers - known.answers) > slack).any():
            raise ValueError("estimator is not the model that was adapted: its answers differ")

    def _cross_fitted(self, table: Any, domains: Domains) -> tuple[Any, Floats]:
        source = domains.source
        assert source.y is not None
        known, held_out = source.y == source.y, np.zeros((len(source), domains.width))
        rows = source[known]
        whole = _fit(self.models[0], table, rows, domains.classes)
        if len(rows) < 2 * FOLDS:
            raise ValueError(
                f"estimator needs {2 * FOLDS} labelled source rows, to check its errors"
            )
        groups = copy_groups(rows.X) if rows.groups is None else rows.groups
        folds = make_folds(len(rows), FOLDS, groups)
        for out in (folds == fold for fold in np.unique(folds)):
            model = OwnModel((_fit(self.models[0], table, rows[~out], domains.classes),))
            held_out[np.flatnonzero(known)[out]] = model.predict(
                frames.take_rows(table, rows[out].places), domains.width, domains.classes
            )
        return whole, held_out

    def _positions(self, table: Any, name: str) -> list[int]:
        names = [] if frames.library_of(table) == "numpy" else frames.column_names(table)
        if absent := [column for column in self.columns if column not in names]:
            raise ValueError(f"{name} lacks {listing(absent)}, which estimator names")
        return [names.index(column) for column in self.columns]

    def _read(self, table: Any, classes: Classes | None) -> Floats:
        cells = [read_column(frames.column(table, j)) for j in self._positions(table, "X")]
        if len(numbers := [c for c in cells if isinstance(c, np.ndarray)]) == len(cells):
            values = np.column_stack(numbers)
            if classes is None or len(cells) > 1:
                return values
            if classes.levels == (0, 1) or [type(level) for level in classes.levels] == [str, str]:
                return np.hstack([1 - values, values])
            return _by_class(values[:, 0].tolist(), classes)
        if classes is None or len(cells) > 1 or not isinstance(cells[0], Labels):
            raise ValueError(f"estimator names {listing(self.columns)}, which must hold numbers")
        return _by_class(cells[0].take(cells[0].levels, None).tolist(), classes)


def _fit(estimator: Any, table: Any, rows: Rows, classes: Classes | None) -> Any:
    y, options = rows.y, {}
    if classes is not None and y is not None:
        y = np.array(classes.levels, classes.dtype)[y.astype(np.int64)]
    if rows.weights is not None:
        if not has_fit_parameter(estimator, "sample_weight"):
            raise ValueError("estimator takes no sample_weight; fit it yourself, and freeze it")
        options["sample_weight"] = rows.weights
    try:
        model = clone(estimator)
    except RuntimeError:  # CatBoost copies its cat_features, which `clone` takes for a change
        model = deepcopy(estimator)
    try:
        model.fit(frames.take_rows(table, rows.places), y, **options)
    except Exception as error:
        raise ValueError(f"estimator failed to fit: {type(error).__name__}: {error}") from error
    return model


def _answers(model: Any, table: Any, classes: Classes | None) -> Floats:
    method = "predict_proba" if classes and hasattr(model, "predict_proba") else "predict"
    try:
        found = np.asarray(getattr(model, method)(table))
        if classes is None or method == "predict_proba":
            found = found.astype(float)
    except Exception as error:
        raise ValueError(f"estimator.{method} failed: {type(error).__name__}: {error}") from error
    if classes is None:
        return found if found.ndim == 2 else found.reshape(-1, 1)
    if method == "predict":
        return _by_class(found.ravel().tolist(), classes)
    own = _by_class(np.asarray(getattr(model, "classes_", classes.levels)).tolist(), classes)
    return found @ own if found.shape[1:] == own.shape[:1] else found.reshape(len(found), -1)[:, :0]


def _by_class(labels: Sequence[Any], classes: Classes) -> Floats:
    category = Category(0, classes.levels, ordered=False)
    codes = {label: category.position(plain(label)) for label in set(labels)}
    if unknown := [label for label, code in codes.items() if code is None]:
        raise ValueError(f"estimator predicts {listing(unknown)}, which y lacks")
    found = np.array([codes[label] for label in labels], float)
    return indicators(found, np.arange(len(classes.levels), dtype=float))


def _table_of(schema: Schema, rows: Floats) -> Any:
    """In the user's container, with a placeholder in each column of identifiers."""
    categories = [
        c.replace(column=schema.all_names.index(schema.names[c.column])) for c in schema.categories
    ]
    dtypes = list(schema.dtypes)
    for position, _ in schema.ignored:
        categories.append(Category(position, ("unknown",), ordered=False))
        dtypes.insert(position, "object" if schema.library in ("numpy", "pandas") else "String")
        rows = np.insert(rows, position, 0, axis=1)
    return Schema(schema.library, schema.all_names, tuple(dtypes), tuple(categories)).decode(rows)


def with_values(schema: Schema, table: Any, before: Floats, after: Floats) -> Any:
    """The user's table, which encodes as `before`, with the numbers that differ in `after`."""
    changed = np.abs(after - before) > 0
    positions = schema.locate(table, "X", "the model") or range(len(schema.names))
    columns = [j for j in np.flatnonzero(changed.any(0)).tolist() if j not in schema.category_of]
    if not columns:
        return table
    if isinstance(table, np.ndarray) and table.dtype != object:
        table = table.astype(np.float64)
    return frames.with_columns(table, {positions[j]: after[:, j] for j in columns})
