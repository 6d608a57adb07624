"""What differs between pandas and Polars. Neither is imported unless the caller passed one."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._runtime.types import Floats, Name

_LABEL_TYPES = (str, bool, int, float)


@dataclass(frozen=True)
class Labels:
    """A text or category column: a code per row (-1 where missing) into `levels`."""

    codes: np.ndarray
    levels: list[Any]
    ordered: bool


def library_of(X: Any) -> str:
    """The library that `X` is a data frame of, or "numpy" for anything else."""
    for library in ("pandas", "polars"):
        if library in sys.modules and isinstance(X, sys.modules[library].DataFrame):
            return library
    return "numpy"


def plain(label: Any) -> Any:
    """A column name or level as a value that JSON can hold."""
    label = label.item() if isinstance(label, np.generic) else label
    return label if isinstance(label, _LABEL_TYPES) and label == label else str(label)


def column_names(frame: Any) -> tuple[Name, ...]:
    labels = frame.columns if isinstance(frame.columns, list) else frame.columns.tolist()
    return tuple(label if type(label) is str else plain(label) for label in labels)


def all_numbers(frame: Any, library: str) -> Floats | None:
    """The whole frame in one call, if no column needs more than a cast."""
    if library == "polars":
        simple = all(dtype.is_integer() or dtype.is_float() for dtype in set(frame.dtypes))
    else:
        simple = all(isinstance(t, np.dtype) and t.kind in "biuf" for t in set(frame.dtypes.values))
    return frame.to_numpy().astype(np.float64, copy=False) if simple else None


def raw_column(X: Any, library: str, position: int) -> np.ndarray:
    if library == "numpy":
        return np.asarray(X)[:, position]
    return (X.to_series(position) if library == "polars" else X.iloc[:, position]).to_numpy()


def read_column(frame: Any, library: str, position: int, label: str) -> Floats | Labels:
    if library == "polars":
        cells = _read_polars(frame.to_series(position))
    else:
        cells = _read_pandas(frame.iloc[:, position])
    if cells is None:
        raise ValueError(
            f"{label} has type {list(frame.dtypes)[position]}, which is not numbers, booleans, "
            "text or categories; convert it to one of these, or drop it"
        )
    return cells


def _read_pandas(column: Any) -> Floats | Labels | None:
    import pandas as pd

    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = [plain(level) for level in column.cat.categories]
        return Labels(column.cat.codes.to_numpy(), levels, bool(column.cat.ordered))
    holds = pd.api.types.infer_dtype(column, skipna=True)
    numbers = ("floating", "integer", "integer-na", "mixed-integer-float", "decimal", "boolean")
    if holds in numbers or column.isna().all():
        return column.to_numpy(np.float64, na_value=np.nan)
    if holds == "string":
        codes, levels = pd.factorize(column)
        return Labels(codes, list(levels), ordered=False)
    return None


def _read_polars(column: Any) -> Floats | Labels | None:
    import polars as pl

    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        return column.cast(pl.Float64).to_numpy()
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return None
    ordered = column.dtype == pl.Enum
    if not ordered:
        column = column.cast(pl.String)
        column = column.cast(pl.Enum(column.drop_nulls().unique()))
    codes = column.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
    return Labels(codes, column.dtype.categories.to_list(), ordered)


def build_frame(
    library: str,
    names: tuple[Name, ...],
    dtypes: tuple[str, ...],
    values: Floats,
    labels: dict[int, Labels],
) -> Any:
    """A frame of `values` in the given types; `labels` replaces the text and category columns."""
    if library == "polars":
        import polars as pl

        if set(dtypes) == {"Float64"}:
            return pl.DataFrame(values, schema=[str(name) for name in names], orient="row")
        series = (_polars_column(values[:, j], t, labels.get(j)) for j, t in enumerate(dtypes))
        return pl.DataFrame(dict(zip(map(str, names), series, strict=True)))
    import pandas as pd

    if set(dtypes) == {"float64"}:
        return pd.DataFrame(values, columns=list(names), copy=False)
    arrays = (_pandas_column(values[:, j], t, labels.get(j)) for j, t in enumerate(dtypes))
    return pd.DataFrame(dict(zip(names, arrays, strict=True)))


def fill_gaps(frame: Any, library: str, replacements: dict[int, Floats | Labels]) -> Any:
    """A copy of the frame whose gaps, in the columns at those positions, take the new values."""
    frame = frame.clone() if library == "polars" else frame.copy()
    for position, new in replacements.items():
        cells = np.array(new.levels, object)[new.codes] if isinstance(new, Labels) else new
        if library == "polars":
            frame.replace_column(position, _fill_polars(frame.to_series(position), cells))
        else:
            frame.isetitem(position, _fill_pandas(frame.iloc[:, position], cells))
    return frame


def _fill_pandas(column: Any, cells: np.ndarray) -> Any:
    import pandas as pd

    gaps, kept = column.isna().to_numpy(), column.astype(object).to_numpy(copy=True)
    dtype, new = column.dtype, cells[column.isna().to_numpy()].tolist()
    if isinstance(dtype, pd.CategoricalDtype):
        known = {plain(level): level for level in dtype.categories}
        known |= {level: level for level in new if level not in known}
        dtype, new = pd.CategoricalDtype(list(known.values()), dtype.ordered), map(known.get, new)
    elif pd.api.types.infer_dtype(column) == "boolean":
        new = map(bool, new)
    elif gaps.all() or (dtype.kind in "iu" and (cells[gaps] % 1).any()):
        dtype = None  # it says nothing of the values, or cannot hold them
    kept[gaps] = list(new)
    return pd.Series(kept.tolist(), column.index, dtype)


def _fill_polars(column: Any, cells: np.ndarray) -> Any:
    import polars as pl

    column = column.fill_nan(None) if column.dtype.is_float() else column
    new = pl.Series(column.name, cells.tolist())
    if column.null_count() == len(column):
        return new
    fits = not column.dtype.is_integer() or not (cells % 1).any()
    return column.fill_null(new.cast(column.dtype)) if fits else column.cast(float).fill_null(new)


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


def _pandas_column(values: Floats, dtype: str, labels: Labels | None) -> Any:
    import pandas as pd

    if labels is not None:
        categories = pd.Categorical.from_codes(labels.codes, labels.levels, labels.ordered)
        return categories if dtype == "category" else pd.Series(categories).astype(dtype)
    numbers = cast_numbers(values, dtype)
    nullable = dtype[0].isupper() or dtype == "boolean" or dtype.endswith("[pyarrow]")
    fits = numbers is not values or dtype.lower().startswith(("float", "double"))
    return pd.array(numbers, dtype=dtype) if nullable and fits else numbers


def _polars_column(values: Floats, dtype: str, labels: Labels | None) -> Any:
    import polars as pl

    if labels is None:
        return pl.Series(cast_numbers(values, dtype))
    levels = pl.Series([*labels.levels, None], dtype=pl.String)
    text = levels.gather(labels.codes % len(levels))
    if labels.ordered:
        return text.cast(pl.Enum(labels.levels))
    return text.cast(pl.Categorical) if dtype.startswith("Categorical") else text
