"""Which values a column can take: detection, and the user's `kinds` and `bounds`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._data.schema import Schema
from .._runtime.checks import check_option, check_range
from .._runtime.types import Floats, Longs

KINDS = ("continuous", "integer", "discrete", "inflated")
_MOST_LEVELS = 20
_MOST_WHOLE_LEVELS = 32  # hours of the day and days of the month
_ATOM_SHARE = 0.02
_ATOM_COUNT = 8
_ATOM_CONTRAST = 5  # how much commoner than its neighbours a value must be


@dataclass(frozen=True)
class Support:
    """How a column departs from a plain continuous one."""

    atoms: Floats = field(default_factory=lambda: np.empty(0))  # values with a mass of their own
    smooth: bool = True  # whether there is anything besides the atoms
    whole: bool = False
    resolution: float = 0.0  # the spacing that values were rounded to
    bounds: tuple[float, float] = (-np.inf, np.inf)  # the user's
    span: tuple[float, float] = (-np.inf, np.inf)  # of the smooth part
    widest: float = 0.0  # the largest probability of one atom or whole number

    @property
    def reshaped(self) -> bool:
        return len(self.atoms) > 0 or self.span != (-np.inf, np.inf)


def find_supports(
    ordered: Floats, profile: Longs, schema: Schema, kinds: Any, bounds: Any, detect: bool
) -> dict[int, Support]:
    """Supports of the columns that are not plain, from sorted columns and their profile."""
    present, distinct, longest, whole = profile.T
    if not present.all():
        raise ValueError(f"column {schema.names[present.argmin()]!r} has no values, only gaps")
    declared = {
        j: "discrete" for j, dtype in enumerate(schema.dtypes) if dtype.lower().startswith("bool")
    }
    for j, kind in _by_column(kinds, "kinds", schema).items():
        declared[j] = check_option(kind, f"kinds[{schema.names[j]!r}]", KINDS)
    limits = {
        j: _read_bounds(pair, ordered[j, : present[j]], schema.names[j])
        for j, pair in _by_column(bounds, "bounds", schema).items()
    }
    for j in schema.category_of:
        if declared.setdefault(j, "discrete") != "discrete" or j in limits:
            raise ValueError(
                f"column {schema.names[j]!r} holds categories: it can only be discrete"
            )
    unusual = distinct == 1
    if detect:
        unusual |= (whole > 0) | (2 * distinct <= present) | (longest >= least_atom(present))
    supports = {}
    for j in {*np.flatnonzero(unusual).tolist(), *declared, *limits}:
        if declared.get(j) == "integer" and not whole[j]:
            raise ValueError(f"column {schema.names[j]!r} has the kind integer, but is not whole")
        kind = declared.get(j, None if detect else "continuous")
        bound = limits.get(j, (-np.inf, np.inf))
        supports[j] = _support(ordered[j, : present[j]], bool(whole[j]), kind, bound)
    return supports


def least_atom(n: Any) -> Any:
    return np.maximum(_ATOM_COUNT, _ATOM_SHARE * n)


def _support(x: Floats, whole: bool, kind: str | None, bounds: tuple[float, float]) -> Support:
    edges = np.concatenate([[0], np.flatnonzero(x[1:] != x[:-1]) + 1, [len(x)]])
    values, counts = x[edges[:-1]], edges[1:] - edges[:-1]
    k, n = len(values), len(x)
    few = k <= _MOST_WHOLE_LEVELS and n >= 2 * k if whole else k <= _MOST_LEVELS and n >= 3 * k
    if kind == "discrete" or k == 1 or (kind is None and few):
        return Support(values, smooth=False, bounds=bounds, widest=counts.max() / n)
    whole = whole and kind != "continuous"
    spiked = np.zeros(k, bool)
    if kind != "continuous":
        padded = np.concatenate([[0], counts, [0]])
        neighbours = np.maximum(padded[:-2], padded[2:])
        spiked = (counts >= least_atom(n)) & (counts >= _ATOM_CONTRAST * neighbours)
        spiked[counts.argmax()] |= kind == "inflated"
    low, high = bounds
    if whole:  # counts stay counts
        low, high = np.ceil(max(low, 0) if x[0] >= 0 else low) - 0.5, np.floor(high) + 0.5
    # A spike at either end is a floor or a cap.
    span = values[0] if spiked[0] else low, values[-1] if spiked[-1] else high
    rest = values[~spiked]
    rounded = len(rest) > 1 and 2 * len(rest) <= counts[~spiked].sum()
    resolution = 1.0 if whole else float(np.median(np.diff(rest))) if rounded else 0.0
    widest = counts[spiked | whole].max(initial=0) / n
    return Support(
        values[spiked], whole=whole, resolution=resolution, bounds=bounds, span=span, widest=widest
    )


def _by_column(option: Any, name: str, schema: Schema) -> dict[int, Any]:
    """An option given per column as a dict, or as one value for every column of numbers."""
    if option is None:
        return {}
    if isinstance(option, Mapping):
        return {schema.position(column, name): value for column, value in option.items()}
    return {j: option for j in range(len(schema.names)) if j not in schema.category_of}


def _read_bounds(pair: Any, x: Floats, name: Any) -> tuple[float, float]:
    try:
        low, high = pair
        low, high = -np.inf if low is None else float(low), np.inf if high is None else float(high)
    except TypeError, ValueError:
        raise ValueError(f"bounds for column {name!r} must be (low, high); got {pair!r}") from None
    if not (low < high and low <= x[0] and x[-1] <= high):
        raise ValueError(
            f"column {name!r} runs from {x[0]:g} to {x[-1]:g}, which bounds ({low:g}, {high:g}) "
            "must contain, with low below high"
        )
    check_range(np.array([end for end in (low, high) if np.isfinite(end)]), "bounds")
    return low, high
