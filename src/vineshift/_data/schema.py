"""What a table's columns mean, and so how later tables become float64 matrices and back."""

from collections.abc import Callable, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from .._io.records import Record, expect
from .._runtime.batching import batches
from .._runtime.checks import listing
from .._runtime.types import Floats, Name
from . import frames
from .cells import Cells, names_of
from .columns import Labels, Level, cast_numbers, new_column, plain, with_cells
from .sentinels import mask_sentinels
from .text import as_number

UNSEEN = -1.0  # the code of a level that the schema does not know
_CELLS_PER_BLOCK = 2**21


class Category(Record, tag="category"):
    """The levels of a text or category column. A cell holds its level's position."""

    column: int
    levels: tuple[Level, ...]
    ordered: bool

    def position(self, level: Any) -> int | None:
        """Of this level, or else of one that spells the same number: 2, 2.0 and "2" are one."""
        if level in self._positions:
            return self._positions[level]
        return self._by_number.get(_number_key(level))

    def encode(self, cells: Labels, unseen: float) -> Floats:
        positions = (self.position(level) for level in cells.levels)
        return cells.take([unseen if position is None else position for position in positions])

    def decode(self, values: Floats) -> Labels:
        codes = np.nan_to_num(values, nan=-1).astype(np.int64)
        return Labels(codes, list(self.levels), self.ordered)

    @property
    def has_numbers(self) -> bool:
        return bool(self._by_number)

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {level: position for position, level in enumerate(self.levels)}

    @cached_property
    def _by_number(self) -> dict[Any, int]:
        keys = [(_number_key(level), position) for position, level in enumerate(self.levels)]
        return {key: position for key, position in reversed(keys) if key is not None}


def _number_key(level: Any) -> Any:
    if isinstance(level, str) and level.isascii() and level.isdecimal():
        return int(level)
    number = as_number(level)
    if number is None or not abs(number) < 1e30:
        return None
    return level if isinstance(level, int) else number if number % 1 == 0 else np.float32(number)


class Schema(Record, tag="schema"):
    """Names and types of a table's columns. An array's columns are named 0, 1, 2 and so on."""

    library: str
    names: tuple[Name, ...]
    dtypes: tuple[str, ...]
    categories: tuple[Category, ...] = ()
    ignored: tuple[tuple[int, Name], ...] = ()  # identifiers: where each stood, and its name
    empty: tuple[int, ...] = ()  # columns that had no value, and so no type
    ordinary: Floats | None = None  # 2 x d: outside this range, a code like -999 is a gap

    def check(self) -> None:
        d = len(self.names)
        expect(self.library in ("numpy", *frames.LIBRARIES), "kind of table")
        expect(0 < len(set(self.names)) == d == len(self.dtypes), "column names")
        expect([0 <= j < d for j in (*self.category_of, *self.empty)], "category columns")
        expect(self.ordinary is None or self.ordinary.shape == (2, d), "ranges")

    @classmethod
    def of_array(cls, n_columns: int, dtype: str = "float64") -> Schema:
        return cls("numpy", tuple(range(n_columns)), (dtype,) * n_columns)

    def with_response(self, name: Name) -> Schema:
        """With one more column of numbers."""
        names, dtypes = (*self.names, name), (*self.dtypes, "float64")
        return self.replace(names=names, dtypes=dtypes, ignored=(), ordinary=None)

    def unused_name(self, name: str) -> str:
        return self.unused_name(name + "_") if name in self.all_names else name

    @cached_property
    def all_names(self) -> tuple[Name, ...]:
        """The columns as they were given, with the ignored ones."""
        names = list(self.names)
        for position, name in self.ignored:
            names.insert(position, name)
        return tuple(names)

    @cached_property
    def category_of(self) -> dict[int, Category]:
        return {category.column: category for category in self.categories}

    @cached_property
    def nominal(self) -> list[int]:
        """The columns whose levels have no order."""
        return [category.column for category in self.categories if not category.ordered]

    def has_levels_of(self, other: Schema) -> bool:
        """Whether each of the other's codes means the same level here, so that its fit serves."""
        return self.category_of.keys() == other.category_of.keys() and all(
            self.category_of[j].levels[: len(known.levels)] == known.levels
            for j, known in other.category_of.items()
        )

    def recoded(self, values: Floats, other: Schema) -> Floats:
        """Rows that `other` encoded, which has the same columns but may have fewer levels."""
        if self.has_levels_of(other):
            return values
        values = values.copy()
        for j, known in other.category_of.items():
            values[:, j] = self.category_of[j].encode(known.decode(values[:, j]), np.nan)
        return values

    @cached_property
    def _positions(self) -> dict[Name, int]:
        return {name: position for position, name in enumerate(self.names)}

    def position(self, column: Any, argument: str) -> int:
        """The position of a column that the user gave by name, or failing that by position."""
        name = plain(column)
        if name not in self._positions and isinstance(column, Integral):
            name = self.all_names[int(column)] if 0 <= int(column) < len(self.all_names) else name
        if name in self._positions:
            return self._positions[name]
        raise ValueError(f"{argument} names {column!r}, not one of {listing(self.names)}")

    def locate(self, table: Any, argument: str, owner: str) -> Sequence[int] | None:
        """Where each column stands in `table`: by name if both have names, else by position.

        None if they stand as here. The table may have the ignored columns, or lack them.
        """
        names = names_of(table, argument)
        if "numpy" in (self.library, frames.library_of(table)):
            if len(names) == len(self.names):
                return None
            if len(names) == len(self.all_names):
                return [j for j, name in enumerate(self.all_names) if name in self._positions]
            raise ValueError(
                f"{argument} has {len(names)} features, but {owner} is expecting "
                f"{len(self.all_names)} features as input"
            )
        if names == self.names:
            return None
        # Polars and Arrow make text of names that pandas holds as numbers.
        found = {str(name): j for j, name in enumerate(names)} | {n: j for j, n in enumerate(names)}
        known = {*self.all_names, *map(str, self.all_names)}
        if absent := [name for name in self.names if not {name, str(name)} & found.keys()]:
            raise ValueError(f"{argument} lacks columns that {owner} has: {listing(absent)}")
        if extra := [name for name in names if not {name, str(name)} & known]:
            raise ValueError(f"{argument} has columns that {owner} lacks: {listing(extra)}")
        return [found[name if name in found else str(name)] for name in self.names]

    def fitted_order(self, table: Any) -> list[int] | None:
        """The positions in `table` that put its columns as they were given, if names decide."""
        if "numpy" in (self.library, frames.library_of(table)):
            return None
        place = {str(name): k for k, name in enumerate(self.all_names)}
        names = frames.column_names(table)
        return sorted(range(len(names)), key=lambda j: place[str(names[j])])

    def cells(self, X: Any, argument: str, owner: str) -> Cells:
        table = frames.in_memory(X, argument)
        return Cells.read(table, argument, self.locate(table, argument, owner))

    def encode(
        self, X: Any, name: str = "X", owner: str = "the model", unseen: float = np.nan
    ) -> Floats:
        """`X` as n x d float64 in this schema's order, in any memory layout. Never write to it.

        A level that the schema does not know becomes `unseen`.
        """
        return self.mask_sentinels(self.encode_cells(self.cells(X, name, owner), unseen))

    def encode_cells(self, cells: Cells, unseen: float = np.nan) -> Floats:
        if not (self.categories or cells.labels):
            return cells.numbers
        values = np.array(cells.numbers, order="F")
        for j in cells.labels.keys() - self.category_of.keys() - set(self.empty):
            values[:, j] = cells.as_numbers(j)
        for j, category in self.category_of.items():
            if j not in cells.labels and not category.has_numbers and cells.has_values(j):
                raise ValueError(
                    f"column {self.names[j]!r} holds numbers in {cells.argument} but text elsewhere"
                )
            values[:, j] = category.encode(cells.as_labels(j), unseen)
        return values

    def mask_sentinels(self, values: Floats) -> Floats:
        return (
            values if self.ordinary is None else mask_sentinels(values, self.ordinary, self.names)
        )

    def map_blocks(
        self,
        function: Callable[[Floats], np.ndarray],
        X: Any,
        owner: str = "the model",
        unseen: float = np.nan,
    ) -> np.ndarray:
        """`function` of the encoded rows, in blocks, so memory stays flat and Ctrl-C is heard."""
        table = frames.in_memory(X, "X")
        return self.map_parts(
            lambda part, _: function(self.encode(part, "X", owner, unseen)), table
        )

    def map_parts(self, function: Callable[[Any, slice], np.ndarray], table: Any) -> np.ndarray:
        """`function` of each block of a table in memory, and of where that block stands."""
        size = max(256, _CELLS_PER_BLOCK // len(self.names))
        if len(table.shape) != 2 or len(table) <= size:
            return function(table, slice(None))
        for rows in batches(len(table), size):
            block = function(frames.take_rows(table, rows), rows)
            if not rows.start:
                result = np.empty((len(table), *block.shape[1:]), block.dtype)
            result[rows] = block
        return result

    def decode(self, values: Floats) -> Any:
        """Encoded rows in the container, names and types that the user's table had."""
        if self.library == "numpy" and not self.categories:
            return cast_numbers(values, self.dtypes[0])
        if self.library == "numpy":
            return np.column_stack([self._objects(values, j) for j in range(len(self.names))])
        if not self.categories and {dtype.lower() for dtype in self.dtypes} == {"float64"}:
            return frames.new_frame(self.library, self.names, values)
        columns = [
            new_column(self.library, self._decoded(values, j), dtype)
            for j, dtype in enumerate(self.dtypes)
        ]
        return frames.new_frame(self.library, self.names, columns)

    def fill(self, X: Any, incomplete: Floats, filled: Floats) -> Any:
        """A copy of `X`, which encodes as `incomplete`, with only its gaps taken from `filled`."""
        table = frames.in_memory(X, "X")
        positions = self.locate(table, "X", "the model") or range(len(self.names))
        is_array, gaps, new = isinstance(table, np.ndarray), np.isnan(incomplete), {}
        for j in np.flatnonzero(gaps.any(axis=0)).tolist():
            column, cells = frames.column(table, positions[j]), self._objects(filled, j)
            if is_array:
                new[positions[j]] = np.where(gaps[:, j], cells, column)
            else:
                new[positions[j]] = with_cells(column, gaps[:, j], cells[gaps[:, j]])
        return frames.with_columns(table, new)

    def _decoded(self, values: Floats, j: int) -> Floats | Labels:
        return self.category_of[j].decode(values[:, j]) if j in self.category_of else values[:, j]

    def _objects(self, values: Floats, j: int) -> np.ndarray:
        cells = self._decoded(values, j)
        return cells.take(cells.levels, None) if isinstance(cells, Labels) else cells
