"""Users' arrays and data frames as float64 matrices, and back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from .._io.records import Record, expect
from .._runtime.checks import as_floats, check_range, within_range
from .._runtime.limits import MAX_COLUMNS, MAX_LEVELS
from .._runtime.types import Floats, Name
from . import frames
from .frames import Labels

UNSEEN = -1.0  # the code of a level that the schema does not know
_CELLS_PER_BLOCK = 2**21
_EXACT_WHOLE = 2.0**53


class Category(Record, tag="category"):
    """The levels of a text or category column. A cell holds its level's position."""

    column: int
    levels: tuple[str | bool | int | float, ...]
    ordered: bool

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {level: position for position, level in enumerate(self.levels)}

    def encode(self, cells: Floats | Labels, unseen: float) -> Floats:
        if not isinstance(cells, Labels):
            numbers, codes = np.unique(cells, return_inverse=True)
            cells = Labels(np.where(np.isnan(cells), -1, codes), numbers.tolist(), False)
        positions = [self._positions.get(level, unseen) for level in cells.levels]
        return np.array([*positions, np.nan])[cells.codes]

    def decode(self, values: Floats) -> Labels:
        codes = np.nan_to_num(values, nan=-1).astype(np.int64)
        return Labels(codes, list(self.levels), self.ordered)


class Schema(Record, tag="schema"):
    """Names and types of a table's columns. An array's columns are named 0, 1, 2 and so on."""

    library: str
    names: tuple[Name, ...]
    dtypes: tuple[str, ...]
    categories: tuple[Category, ...] = ()

    def check(self) -> None:
        expect(self.library in ("numpy", "pandas", "polars"), "kind of table")
        expect(0 < len(set(self.names)) == len(self.names) == len(self.dtypes), "column names")
        expect([0 <= c.column < len(self.names) for c in self.categories], "category columns")

    @classmethod
    def of_array(cls, n_columns: int, dtype: str = "float64") -> Schema:
        return cls("numpy", tuple(range(n_columns)), (dtype,) * n_columns)

    @cached_property
    def category_of(self) -> dict[int, Category]:
        return {category.column: category for category in self.categories}

    @cached_property
    def _positions(self) -> dict[Name, int]:
        return {name: position for position, name in enumerate(self.names)}

    def position(self, column: Any, argument: str) -> int:
        """The position of a column that the user gave by name, or failing that by position."""
        if (name := frames.plain(column)) in self._positions:
            return self._positions[name]
        if isinstance(column, Integral) and 0 <= int(column) < len(self.names):
            return int(column)
        raise ValueError(f"{argument} names {column!r}, not one of {listing(self.names)}")

    def encode(
        self, X: Any, name: str = "X", owner: str = "the model", unseen: float = np.nan
    ) -> Floats:
        """`X` as n x d float64 in this schema's order, in any memory layout. Never write to it.

        Frames are matched by name. A level that the schema does not know becomes `unseen`.
        """
        return self._encode(_Cells.read(X, name).aligned(self, owner), unseen)

    def map_blocks(
        self,
        function: Callable[[Floats], np.ndarray],
        X: Any,
        owner: str = "the model",
        unseen: float = np.nan,
    ) -> np.ndarray:
        """`function` of the encoded rows, in blocks, so memory stays flat and Ctrl-C is heard."""
        size = max(256, _CELLS_PER_BLOCK // len(self.names))
        library = frames.library_of(X)
        if library == "numpy" and not isinstance(X, np.ndarray):
            X = as_floats(X, "X")
        if len(X.shape) != 2 or len(X) <= size:
            return function(self.encode(X, "X", owner, unseen))
        rows = X.iloc if library == "pandas" else X
        for start in range(0, len(X), size):
            block = function(self.encode(rows[start : start + size], "X", owner, unseen))
            if start == 0:
                result = np.empty((len(X), *block.shape[1:]), block.dtype)
            result[start : start + size] = block
        return result

    def decode(self, values: Floats) -> Any:
        """Encoded rows in the container, names and types that the user's table had."""
        if self.library == "numpy":
            return frames.cast_numbers(values, self.dtypes[0])
        labels = {j: category.decode(values[:, j]) for j, category in self.category_of.items()}
        return frames.build_frame(self.library, self.names, self.dtypes, values, labels)

    def fill(self, X: Any, gappy: Floats, filled: Floats) -> Any:
        """A copy of `X`, which encodes as `gappy`, with only its gaps taken from `filled`."""
        library = frames.library_of(X)
        if library == "numpy":
            return filled.astype(X.dtype) if getattr(X, "dtype", None) == np.float32 else filled
        names, replacements = frames.column_names(X), {}
        for j in np.flatnonzero(np.isnan(gappy).any(axis=0)).tolist():
            position = j if self.library == "numpy" else names.index(self.names[j])
            category = self.category_of.get(j)
            replacements[position] = category.decode(filled[:, j]) if category else filled[:, j]
        return frames.fill_gaps(X, library, replacements)

    def _encode(self, cells: _Cells, unseen: float) -> Floats:
        if cells.library == "numpy" or not (self.categories or cells.labels):
            return cells.numbers
        values = np.array(cells.numbers, order="F")
        for j, labels in cells.labels.items():
            if j not in self.category_of and (labels.codes >= 0).any():
                raise ValueError(
                    f"column {self.names[j]!r} holds text in {cells.name} but numbers elsewhere"
                )
        for j, category in self.category_of.items():
            column = cells.labels.get(j, cells.numbers[:, j])
            textual = any(isinstance(level, str) for level in category.levels)
            if textual and not isinstance(column, Labels) and not np.isnan(column).all():
                raise ValueError(
                    f"column {self.names[j]!r} holds numbers in {cells.name} but text elsewhere"
                )
            values[:, j] = category.encode(column, unseen)
        return values


@dataclass(frozen=True)
class Table:
    """`values` is n x d float64 in any layout, with NaN for a gap. Never write to it."""

    values: Floats
    schema: Schema


def read_table(X: Any, name: str = "X") -> Table:
    return read_tables({name: X})[0]


def read_tables(inputs: Mapping[str, Any]) -> list[Table]:
    """Tables under one schema: the first one's columns, with the levels seen in any of them."""
    first, *others = (_Cells.read(X, name) for name, X in inputs.items())
    schema = Schema(first.library, first.names, first.dtypes())
    tables = [first, *(cells.aligned(schema, first.name) for cells in others)]
    categories = tuple(_find_levels(j, first.names[j], tables) for j in sorted(first.labels))
    schema = schema.replace(categories=categories)
    return [Table(schema._encode(cells, np.nan), schema) for cells in tables]


def listing(names: Iterable[Any], most: int = 8) -> str:
    shown = [repr(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if shown[most:] else "")


def _find_levels(column: int, name: Name, tables: list[_Cells]) -> Category:
    found = [cells.labels[column] for cells in tables if column in cells.labels]
    levels = list(dict.fromkeys(level for labels in found for level in labels.levels))
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"column {name!r} has {len(levels)} levels, more than the limit of {MAX_LEVELS}; "
            "drop it if it is an identifier, convert it if it holds numbers, or merge rare levels"
        )
    if not found[0].ordered:
        levels.sort(key=lambda level: (isinstance(level, str), level))
    return Category(column, tuple(levels), found[0].ordered)


@dataclass(frozen=True)
class _Cells:
    """One input before its text is coded: `numbers` is NaN in the columns of `labels`."""

    name: str
    original: Any
    library: str
    names: tuple[Name, ...]
    numbers: Floats
    labels: dict[int, Labels]

    @classmethod
    def read(cls, X: Any, name: str) -> _Cells:
        library = frames.library_of(X)
        labels: dict[int, Labels] = {}
        if library == "numpy":
            numbers = as_floats(X, name)
            _check_shape(numbers.shape, name)
            names: tuple[Name, ...] = ()
        else:
            _check_shape(X.shape, name)
            names = frames.column_names(X)
            if len(set(names)) < len(names):
                repeated = (label for label, count in Counter(names).items() if count > 1)
                raise ValueError(f"{name} has more than one column named {listing(repeated)}")
            numbers = _read_frame(X, library, names, name, labels)
        names = names or tuple(range(numbers.shape[1]))
        if not within_range(numbers, _EXACT_WHOLE):
            for j, column in enumerate(numbers.T):
                label = f"column {names[j]!r} of {name}"
                if not within_range(check_range(column, label), _EXACT_WHOLE):
                    _check_rounding(frames.raw_column(X, library, j), column, label)
        return cls(name, X, library, names, numbers, labels)

    def dtypes(self) -> tuple[str, ...]:
        if self.library != "numpy":
            return tuple(map(str, self.original.dtypes))
        dtype = self.original.dtype if isinstance(self.original, np.ndarray) else np.dtype(float)
        return (dtype.name if dtype.kind in "biuf" else "float64",) * len(self.names)

    def aligned(self, schema: Schema, owner: str) -> _Cells:
        """These cells in the schema's order: by name if both have names, else by position."""
        if "numpy" in (self.library, schema.library) or self.names == schema.names:
            if len(self.names) != len(schema.names):
                raise ValueError(
                    f"{self.name} has {len(self.names)} features, but {owner} is expecting "
                    f"{len(schema.names)} features as input"
                )
            return self
        found = {label: position for position, label in enumerate(self.names)}
        if absent := [label for label in schema.names if label not in found]:
            raise ValueError(f"{self.name} lacks columns that {owner} has: {listing(absent)}")
        if extra := [label for label in self.names if label not in schema._positions]:
            raise ValueError(f"{self.name} has columns that {owner} lacks: {listing(extra)}")
        order = [found[label] for label in schema.names]
        labels = {new: self.labels[old] for new, old in enumerate(order) if old in self.labels}
        numbers = self.numbers[:, order]
        return _Cells(self.name, self.original, self.library, schema.names, numbers, labels)


def _read_frame(
    X: Any, library: str, names: tuple[Name, ...], name: str, labels: dict[int, Labels]
) -> Floats:
    if (numbers := frames.all_numbers(X, library)) is not None:
        return numbers
    numbers = np.full(X.shape, np.nan, order="F")
    for j, label in enumerate(names):
        cells = frames.read_column(X, library, j, f"column {label!r} of {name}")
        if isinstance(cells, Labels):
            labels[j] = cells
        else:
            numbers[:, j] = cells
    return numbers


def _check_rounding(original: np.ndarray, column: Floats, label: str) -> None:
    if original.dtype.kind in "iu" and len(np.unique(original)) > len(np.unique(column)):
        raise ValueError(
            f"{label} has whole numbers too large for floating point to tell apart; "
            "subtract an offset, or drop it if it is an identifier"
        )


def _check_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"{name} must be a table of rows by columns; got shape {shape}. Reshape your data "
            "with .reshape(-1, 1) for one column or .reshape(1, -1) for one row"
        )
    if 0 in shape:
        unit = "feature(s)" if shape[0] else "sample(s)"
        raise ValueError(f"{name} has 0 {unit} (shape={shape}) while a minimum of 1 is required.")
    if shape[1] > MAX_COLUMNS:
        raise ValueError(
            f"{name} has {shape[1]} columns, more than the limit of {MAX_COLUMNS}; "
            "check that rows are observations, or select or compress columns first"
        )
