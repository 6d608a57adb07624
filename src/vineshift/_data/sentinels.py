"""Sentinels: numbers such as -999 that stand for a missing value."""

import warnings
from collections.abc import Sequence

import numpy as np

from .._runtime.batching import systematic_sample
from .._runtime.checks import listing, within_range
from .._runtime.types import Flags, Floats, Name

_NINES = (99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 99999, 999999)
_SENTINELS = np.array([-99, -200, -999.25, -32768, *_NINES[2:], *np.negative(_NINES)], np.float32)
_BELOW_SENTINELS = 98  # every sentinel is larger in size
_JUDGED_CELLS = 2**17
_STANDARD_DEVIATIONS = 3


class TableWarning(UserWarning):
    """Part of a table was not taken at face value."""


def ordinary_range(tables: Sequence[Floats]) -> Floats:
    """For each column, the range outside which a usual code is no measurement: 2 x d.

    It reaches three standard deviations past the other values, but not below zero if they do not.
    """
    most = max(500, _JUDGED_CELLS // tables[0].shape[1])
    values = np.concatenate([table[systematic_sample(len(table), most)] for table in tables])
    if not within_range(values, _BELOW_SENTINELS):
        values[_is_sentinel(values)] = np.nan
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    width = np.where(high > low, high - low, np.nan)
    values = (values - low) / width
    count = np.maximum(np.count_nonzero(values == values, axis=0), 1)
    np.fmax(values, 0, out=values)
    variance = np.einsum("ij,ij->j", values, values) / count - (values.sum(0) / count) ** 2
    margin = _STANDARD_DEVIATIONS * width * np.sqrt(variance.clip(0))
    ends = np.array([np.where(low >= 0, np.maximum(low - margin, 0), low - margin), high + margin])
    return np.where(np.isnan(margin), [[-np.inf], [np.inf]], ends)


def find_sentinels(values: Floats, ordinary: Floats) -> Flags | None:
    """Which cells hold a code outside their column's ordinary range, or None if none does."""
    if within_range(values, _BELOW_SENTINELS):
        return None
    found = (values < ordinary[0]) | (values > ordinary[1])
    found[found] = _is_sentinel(values[found])
    return found if found.any() else None


def columns_by_sentinel(
    values: Floats, found: Flags, names: Sequence[Name]
) -> dict[str, list[Name]]:
    """Each code that was found, as text, with the columns that hold it."""
    codes: dict[str, list[Name]] = {}
    for j in np.flatnonzero(found.any(0)).tolist():
        for code in np.unique(values[found[:, j], j]):
            codes.setdefault(f"{code:g}", []).append(names[j])
    return codes


def warn_of_sentinels(values: Floats, found: Flags, names: Sequence[Name], outcome: str) -> None:
    for code, columns in columns_by_sentinel(values, found, names).items():
        message = f"{code} stands far from the other values of {listing(columns)}, {outcome}"
        warnings.warn(message, TableWarning, stacklevel=2)


def mask_sentinels(values: Floats, ordinary: Floats, names: Sequence[Name]) -> Floats:
    """`values`, or if it has codes a copy with gaps in their place."""
    if (found := find_sentinels(values, ordinary)) is None:
        return values
    warn_of_sentinels(values, found, names, "and is taken as a code for missing")
    return np.where(found, np.nan, values)


def _is_sentinel(values: Floats) -> Flags:
    return np.isin(values.clip(-1e30, 1e30).astype(np.float32), _SENTINELS)
