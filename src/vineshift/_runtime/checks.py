"""Checks of single arguments. Each error names the argument."""

from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from .. import _kernels
from .batching import batches
from .limits import MAX_MAGNITUDE
from .threads import thread_count
from .types import Floats, Seed

_CELLS_PER_COPY = 2**17


def listing(names: Iterable[Any], most: int = 8) -> str:
    shown = [repr(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if shown[most:] else "")


def check_option(value: Any, name: str, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}")
    return value


def check_count(value: Any, name: str, low: int = 0, high: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ValueError(f"{name} must be a whole number from {low} to {high}; got {value!r}")
    return int(value)


def check_fraction(value: Any, name: str) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must be a number strictly between 0 and 1; got {value!r}")
    return float(value)


def check_effect(value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < np.inf:
        raise ValueError(f"min_effect must be a non-negative number; got {value!r}")
    return float(value)


def as_floats(values: Any, name: str) -> Floats:
    """`values` as float64 of any shape, without a copy if it already is. Never write to it."""
    if type(values) is np.ndarray and values.dtype == np.float64 and values.flags.aligned:
        return values
    if hasattr(values, "tocsr"):
        raise TypeError(f"{name} is sparse; pass a dense array, such as {name}.toarray()")
    try:
        array = np.asarray(values)
        if array.dtype.kind == "c":
            raise ValueError("Complex data not supported")
        if array.dtype.kind in "mM":
            raise ValueError("convert dates and durations to numbers first")
        if array.dtype == object and hasattr(values, "isna"):
            array = np.where(values.isna(), np.nan, array)
        array = array.astype(np.float64, copy=not array.flags.aligned)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{name} must hold real numbers: {error}") from None
    except TypeError as error:
        raise TypeError(f"{name} must hold real numbers: {error}") from None
    return np.where(values.mask, np.nan, array) if isinstance(values, np.ma.MaskedArray) else array


def within_range(values: Floats, limit: float = MAX_MAGNITUDE) -> bool:
    """Whether no value is beyond the limit, by default where squares overflow. NaN passes."""
    if values.flags.forc:
        return not _kernels.survey(values.ravel("K"), limit, thread_count())[0]
    parts = batches(len(values), _CELLS_PER_COPY * len(values) // values.size)
    return all(within_range(np.ascontiguousarray(values[part]), limit) for part in parts)


def check_range(values: Floats, name: str) -> Floats:
    if not within_range(values):
        raise ValueError(
            f"{name} contains infinity or a value beyond {MAX_MAGNITUDE:g}; "
            "rescale it, or use NaN for a missing value"
        )
    return values


def check_vector(values: Any, name: str, length: int | None = None) -> Floats:
    """A float64 vector with no infinity. NaN passes."""
    vector = as_floats(values, name)
    if vector.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional; got shape {vector.shape}")
    if length is not None and len(vector) != length:
        raise ValueError(f"{name} has {len(vector)} entries for {length} rows")
    return check_range(vector, name)


def check_probabilities(values: Any, name: str) -> Floats:
    array = as_floats(values, name)
    if array.size and not (array.min() >= 0 and array.max() <= 1):
        raise ValueError(f"{name} must lie in [0, 1], with no NaN")
    return array


def check_weights(values: Any, n_rows: int, name: str = "sample_weight") -> Floats | None:
    if values is None:
        return None
    weights = check_vector(values, name, n_rows)
    if not (weights >= 0).all():
        raise ValueError(f"{name} must be non-negative, with no NaN")
    if not weights.any():
        raise ValueError(f"{name} is all zero: at least one weight must be non-zero")
    return weights


def generator(random_state: Seed) -> np.random.Generator:
    """A generator for `random_state`; None means fresh entropy, never NumPy's global state."""
    try:
        return np.random.default_rng(random_state)
    except TypeError, ValueError:
        raise ValueError(
            "random_state must be None, a non-negative integer or a NumPy generator; "
            f"got {random_state!r}"
        ) from None
