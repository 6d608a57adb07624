"""Whole data frames of pandas, Polars and Arrow. narwhals brings any other kind to one of these."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from .._runtime.checks import as_floats, within_range
from .._runtime.types import Floats, Name
from .columns import is_instance, plain

LIBRARIES = {"pandas": "DataFrame", "polars": "DataFrame", "pyarrow": "Table"}
EXACT_WHOLE = 2.0**53 - 1  # float64 holds every whole number up to here


def library_of(X: Any) -> str:
    """The library that `X` is a data frame of, or "numpy" for anything else."""
    if type(X) is np.ndarray:
        return "numpy"
    return next((name for name, kind in LIBRARIES.items() if is_instance(X, name, kind)), "numpy")


def computed(values: Any) -> Any:
    """The result of a Dask collection, and anything else as it is."""
    return values.compute() if hasattr(type(values), "__dask_graph__") else values


def in_memory(X: Any, name: str) -> Any:
    """`X` as a frame of one of `LIBRARIES`, or as an array, of objects if it has text."""
    X = computed(X)
    if is_instance(X, "pyarrow", "Table", "RecordBatch"):
        import pyarrow as pa

        # Arrow stores the unnamed index of a pandas frame as a column.
        kept = [j for j, n in enumerate(X.column_names) if not n.startswith("__index_level_")]
        return pa.table(X).select(kept)
    if library_of(X) != "numpy":
        return X
    if hasattr(X, "collect_schema") or hasattr(X, "columns"):
        import narwhals as nw

        frame = nw.from_native(X, pass_through=True)
        if isinstance(frame, nw.LazyFrame):
            return frame.collect().to_native()
        if isinstance(frame, nw.DataFrame):
            return frame.to_arrow()
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf" and not np.ma.isMaskedArray(X):
        return X
    if isinstance(X, list | tuple | np.ndarray) and not np.ma.isMaskedArray(X):
        array = np.array(X, object) if isinstance(X, np.ndarray) else _from_rows(X)
        if array.ndim == 2 and array.dtype == object and np.asarray(X[:1]).dtype.kind not in "cmM":
            return array
    return as_floats(X, name)


def _from_rows(rows: Sequence[Any]) -> np.ndarray:
    try:
        array = np.asarray(rows)
    except ValueError:  # uneven rows, which `as_floats` will name
        return np.empty(0)
    # One type for all cells would make text of numbers, or round long whole numbers.
    rounded = array.dtype == np.float64 and array.size and not within_range(array, EXACT_WHOLE)
    return np.array(rows, object) if array.dtype.kind == "U" or rounded else array


def column_names(frame: Any) -> tuple[Name, ...]:
    library = library_of(frame)
    if library == "pandas":
        return tuple(name if type(name) is str else plain(name) for name in frame.columns.tolist())
    return tuple(frame.columns if library == "polars" else frame.column_names)


def column_types(table: Any) -> tuple[str, ...]:
    """Names of the columns' types, from which `new_column` restores them."""
    library = library_of(table)
    if library == "numpy":
        return (table.dtype.name,) * table.shape[1]
    if library == "pyarrow":
        import narwhals as nw

        return tuple(map(str, nw.from_native(table).schema.dtypes()))
    dtypes = list(table.dtypes)
    # Naming a type is slow, and a wide table has few.
    names = {key: str(dtype) for key, dtype in {id(dtype): dtype for dtype in dtypes}.items()}
    return tuple(names[id(dtype)] for dtype in dtypes)


def column(table: Any, position: int) -> Any:
    library = library_of(table)
    if library == "pandas":
        return table.iloc[:, position]
    return table.column(position) if library == "pyarrow" else table[:, position]


def take_rows(table: Any, rows: Any) -> Any:
    """By a slice, or by an array of positions."""
    if library_of(table) == "pyarrow" and not isinstance(rows, slice):
        return table.take(rows)
    return table.iloc[rows] if library_of(table) == "pandas" else table[rows]


def stacked(tables: Sequence[Any]) -> Any:
    """One under another. They are of one library, and columns are matched by name."""
    library = library_of(tables[0])
    if library == "numpy":
        return np.concatenate(tables)
    if library == "pyarrow":
        return import_module(library).concat_tables(tables, promote_options="permissive")
    options = {"how": "diagonal_relaxed"} if library == "polars" else {}
    return import_module(library).concat(tables, **options)


def all_numbers(table: Any) -> Floats | None:
    """The whole table in one call, if no column needs more than a cast."""
    library = library_of(table)
    if library == "numpy":
        return None if table.dtype == object else as_floats(table, "X")
    if library == "polars":
        simple = all(dtype.is_integer() or dtype.is_float() for dtype in set(table.dtypes))
    else:
        kinds = set(table.dtypes.values) if library == "pandas" else {None}
        simple = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in kinds)
    return table.to_numpy().astype(np.float64, copy=False) if simple else None


def new_frame(library: str, names: Sequence[Name], columns: Floats | Sequence[Any]) -> Any:
    """From a float64 matrix, or from what `new_column` made of each column."""
    if library == "pandas":
        import pandas as pd

        if isinstance(columns, np.ndarray):
            return pd.DataFrame(columns, columns=list(names), copy=False)
        return pd.DataFrame(dict(zip(names, columns, strict=True)))
    import narwhals as nw

    parts = columns.T if isinstance(columns, np.ndarray) else columns
    return nw.from_dict(
        dict(zip(map(str, names), parts, strict=True)), backend=import_module(library)
    ).to_native()


def with_columns(table: Any, new: Mapping[int, Any], order: Sequence[int] | None = None) -> Any:
    """A copy with new columns at those positions, and then all of them in the given order.

    A new column is a series of the table's library, or a float64 array with NaN for a gap.
    """
    library = library_of(table)
    order = range(table.shape[1]) if order is None else order
    if library == "numpy":
        table = table.copy()
        for position, cells in new.items():
            table[:, position] = cells
        return table[:, order]
    if library == "pandas":
        import pandas as pd

        kept = [j for j in order if j not in new]
        parts = [table.iloc[:, kept].set_axis(kept, axis=1), pd.DataFrame(dict(new), table.index)]
        return pd.concat(parts, axis=1)[list(order)].set_axis(table.columns[list(order)], axis=1)
    names = column_names(table)
    columns = [_with_nulls(library, new[j]) if j in new else column(table, j) for j in order]
    return new_frame(library, [names[j] for j in order], columns)


def _with_nulls(library: str, cells: Any) -> Any:
    if not isinstance(cells, np.ndarray):
        return cells
    if library == "polars":
        import polars as pl

        return pl.Series(cells, nan_to_null=True)
    import pyarrow as pa

    return pa.array(cells, from_pandas=True)
