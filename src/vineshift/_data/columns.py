"""One column of any library as numbers or labels, and back. No library is imported needlessly."""

import sys
from dataclasses import dataclass
from decimal import Decimal
from itertools import compress
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._runtime.types import Flags, Floats
from .text import MISSING_WORDS

Level = str | bool | int | float
_NUMBERS = (Real, Decimal, np.bool_)
_PANDAS_NUMBERS = ("floating", "integer", "integer-na", "mixed-integer-float", "decimal", "boolean")


@dataclass(frozen=True)
class Labels:
    """A text or category column: a code per row (-1 where missing) into `levels`."""

    codes: np.ndarray
    levels: list[Any]
    ordered: bool = False

    @classmethod
    def of(cls, cells: Any) -> Labels:
        """From Python values, in order of first appearance."""
        positions: dict[Any, int] = {}
        codes = [-1 if is_missing(c) else positions.setdefault(c, len(positions)) for c in cells]
        return cls(np.array(codes, np.int64), [plain(level) for level in positions])

    @classmethod
    def of_numbers(cls, values: np.ndarray) -> Labels:
        levels, codes = np.unique(values, return_inverse=True)
        present = levels == levels
        return cls(np.where(present[codes], codes, -1), levels[present].tolist())

    def take(self, values: Any, gap: Any = np.nan) -> np.ndarray:
        """For each row, the entry of `values` that stands for its level."""
        return np.array([*values, gap], object if gap is None else None)[self.codes]

    def counts(self) -> np.ndarray:
        """How many rows have each level."""
        return np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]

    def used(self) -> list[Any]:
        """The levels that some row has."""
        return list(compress(self.levels, self.counts()))

    def keeping(self, kept: Flags) -> Labels:
        """With gaps in place of the other levels."""
        if kept.all():
            return self
        codes = self.take(np.where(kept, kept.cumsum() - 1, -1), -1)
        return Labels(codes, list(compress(self.levels, kept)), self.ordered)


def is_missing(cell: Any) -> bool:
    # pandas' NA refuses to be true or false.
    return cell is None or ((cell == cell) is not True and (cell == cell) is not np.True_)


def plain(label: Any) -> Any:
    """A column name or level as a value that JSON can hold."""
    if isinstance(label, np.floating):
        label = float(str(label))  # float32's 0.1 is 0.1
    label = label.item() if isinstance(label, np.generic) else label
    return label if isinstance(label, Level) and label == label else str(label)


def is_instance(value: Any, library: str, *classes: str) -> bool:
    """``isinstance``, for a library that may not have been imported."""
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, c) for c in classes))


def read_column(column: Any) -> Floats | Labels | None:
    """A series or one-dimensional array; None if it is neither numbers, text nor categories."""
    if is_instance(column, "pandas", "Series"):
        return _read_pandas(column)
    if is_instance(column, "polars", "Series"):
        return _read_polars(column)
    if is_instance(column, "pyarrow", "Array", "ChunkedArray"):
        return _read_arrow(column)
    if column.dtype.kind in "biuf":
        return column.astype(np.float64)
    return _read_objects(column.tolist()) if column.dtype.kind in "OUT" else None


def python_cells(column: Any) -> list[Any]:
    """The cells with nothing rounded."""
    if hasattr(column, "to_pylist"):
        return column.to_pylist()
    return column.to_list() if hasattr(column, "to_list") else column.tolist()


def _read_objects(cells: list[Any]) -> Floats | Labels | None:
    examples = {type(cell): cell for cell in cells if not is_missing(cell)}.values()
    if all(isinstance(cell, _NUMBERS) for cell in examples):
        return np.array([np.nan if is_missing(cell) else cell for cell in cells], np.float64)
    if not all(isinstance(cell, (str, *_NUMBERS)) for cell in examples):
        return None
    # Text that only marks the gaps among numbers does not make categories of them.
    has_numbers = not all(isinstance(cell, str) for cell in examples)
    if has_numbers and all(c.strip() in MISSING_WORDS for c in cells if isinstance(c, str)):
        return _read_objects([None if isinstance(cell, str) else cell for cell in cells])
    return Labels.of(cells)


def _read_pandas(column: Any) -> Floats | Labels | None:
    import pandas as pd

    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = [plain(level) for level in column.cat.categories.array]
        return Labels(column.cat.codes.to_numpy(np.int64), levels, bool(column.cat.ordered))
    if isinstance(column.dtype, pd.ArrowDtype):
        return _read_arrow(column.array.__arrow_array__())
    holds = pd.api.types.infer_dtype(column, skipna=True)
    if holds in _PANDAS_NUMBERS:
        return column.to_numpy(np.float64, na_value=np.nan)
    if holds == "string":
        codes, found = pd.factorize(column)
        return Labels(codes, found.tolist())
    return _read_objects(column.tolist())


def _read_polars(column: Any) -> Floats | Labels | None:
    import polars as pl

    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        return column.cast(pl.Float64).to_numpy()
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return None
    ordered = column.dtype == pl.Enum
    if not ordered:
        column = column.cast(pl.String)
        column = column.cast(pl.Enum(column.drop_nulls().unique(maintain_order=True)))
    codes = column.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
    return Labels(codes, column.dtype.categories.to_list(), ordered)


def _read_arrow(column: Any) -> Floats | Labels | None:
    import pyarrow as pa

    kind, types = column.type, pa.types
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        column = column.cast(pa.large_string()).dictionary_encode()
    if types.is_dictionary(column.type):
        column = pa.chunked_array(column).unify_dictionaries().combine_chunks()
        codes = column.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        levels = Labels.of(column.dictionary.to_pylist())  # which may list a gap
        return Labels(np.append(levels.codes, -1)[codes], levels.levels, column.type.ordered)
    if types.is_decimal(kind):  # a direct cast is not correctly rounded
        column = column.cast(pa.string())
    elif not any(f(kind) for f in (types.is_integer, types.is_floating, types.is_boolean)):
        return np.full(len(column), np.nan) if types.is_null(kind) else None
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def cast_numbers(values: Floats, dtype: str) -> np.ndarray:
    """`values` in a NumPy type, held to its range; unchanged if that type cannot hold them."""
    name = dtype.lower().removesuffix("[pyarrow]").replace("boolean", "bool")
    if name in ("float32", "float16"):
        largest = float(np.finfo(name).max)
        return np.clip(values, -largest, largest).astype(name)
    if not name.startswith(("int", "uint", "bool")) or not (values == np.rint(values)).all():
        return values
    if name == "bool":
        return values.astype(bool)
    limits = np.iinfo(name)
    return np.clip(values, limits.min, min(limits.max, 2**63 - 1024)).astype(name)


def new_column(library: str, cells: Floats | Labels, dtype: str) -> Any:
    """A column of that library, in the type that `dtype` names if it can hold the cells."""
    if library == "pandas":
        return _new_pandas(cells, dtype)
    if not isinstance(cells, Labels):
        return cast_numbers(cells, dtype)
    categorical = dtype.startswith(("Categorical", "Enum"))
    if library == "pyarrow":
        import pyarrow as pa

        codes = pa.array(cells.codes, pa.int32(), mask=cells.codes < 0)
        coded = pa.DictionaryArray.from_arrays(codes, cells.levels, ordered=cells.ordered)
        return coded if categorical else coded.dictionary_decode()
    import polars as pl

    levels = [str(level) for level in cells.levels]
    text = pl.Series([*levels, None], dtype=pl.String).gather(cells.codes % (len(levels) + 1))
    return text.cast(pl.Enum(levels) if cells.ordered else pl.Categorical) if categorical else text


def _new_pandas(cells: Floats | Labels, dtype: str) -> Any:
    import pandas as pd

    if isinstance(cells, Labels):
        categories = pd.Categorical.from_codes(cells.codes, cells.levels, cells.ordered)
        if dtype in ("object", "str", "string", "string[pyarrow]", "large_string[pyarrow]"):
            return pd.Series(categories).astype(dtype)
        return categories
    numbers = cast_numbers(cells, dtype)
    nullable = dtype[0].isupper() or dtype == "boolean" or dtype.endswith("[pyarrow]")
    fits = numbers is not cells or dtype.lower().startswith(("float", "double"))
    return pd.array(numbers, dtype=dtype) if nullable and fits else numbers


def with_cells(column: Any, rows: Flags, new: np.ndarray) -> Any:
    """A copy of a column with `new` in those rows, of the same type if it can hold them."""
    cells = np.empty(len(rows), object)
    cells[:] = python_cells(column)
    if rows.all():  # the type says nothing of the values
        return _typed(column, new.tolist(), keep_type=False)
    kept = cells[~rows]
    example = kept[0]
    if isinstance(example, Decimal):
        example = Decimal(1).scaleb(min(int(Decimal(cell).as_tuple().exponent) for cell in kept))
    cells[rows] = [_like(example, value) for value in new.tolist()]
    whole = isinstance(example, Integral)
    fits = not whole or all(isinstance(cell, Integral) for cell in cells[rows])
    return _typed(column, cells.tolist(), keep_type=fits)


def _like(example: Any, value: Any) -> Any:
    """`value` in the Python type of a column's other cells."""
    if isinstance(example, str):
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)
    if not isinstance(example, _NUMBERS):
        return value
    number = float({"True": 1, "False": 0}.get(value, value))
    if isinstance(example, Decimal):
        return Decimal(number).quantize(example)
    if isinstance(example, bool | np.bool_):
        return bool(number)
    return int(number) if isinstance(example, Integral) and number.is_integer() else number


def _typed(column: Any, cells: list[Any], keep_type: bool) -> Any:
    if is_instance(column, "polars", "Series"):
        series = type(column)(column.name, cells, strict=False)
        return series.cast(column.dtype) if keep_type else series
    if not is_instance(column, "pandas", "Series"):
        import pyarrow as pa

        return pa.array(cells, column.type if keep_type else None)
    import pandas as pd

    dtype = column.dtype if keep_type else None
    if isinstance(column.dtype, pd.CategoricalDtype):
        known = {plain(level): level for level in column.dtype.categories}
        cells = [known.setdefault(plain(cell), cell) for cell in cells]
        dtype = pd.CategoricalDtype(list(known.values()), column.dtype.ordered)
    return pd.Series(cells, column.index, dtype)
