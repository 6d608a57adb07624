"""Equal values that two tables store in different precisions."""

import numpy as np

from .._runtime.batching import systematic_sample
from .._runtime.types import Flags, Floats

_PROBE_ROWS = 48
_ISOLATION = 0.02  # of the distance to any third value


def rounding_error(dtype: str) -> float:
    """The relative error of a value that was stored in this type, or once in single precision."""
    return 2.0**-10 if dtype.lower() in ("float16", "halffloat[pyarrow]") else 2.0**-23


def with_shared_ties(values: Floats, reference: Floats, tolerance: Floats | float) -> Floats:
    """`values`, or a copy in which those that are a rounding of one in `reference` equal it.

    Ranks would otherwise put all of one table's 0.1 above all of the other's.
    """
    probes = [table[systematic_sample(len(table), _PROBE_ROWS)] for table in (values, reference)]
    ordered = np.sort(np.concatenate(probes), axis=0)
    steps = np.diff(ordered, axis=0)
    suspects = ((steps > 0) & (steps <= tolerance * np.abs(ordered[1:]))).any(0)
    # The probes miss a rare tie, but show when only one table has been through single precision.
    suspects |= _is_single(probes[0]) != _is_single(probes[1])
    if not suspects.any():
        return values
    values, tolerance = np.array(values), np.broadcast_to(tolerance, suspects.shape)
    for j in np.flatnonzero(suspects):
        known = np.unique(reference[:, j])
        values[:, j] = _snapped(values[:, j], known[known == known], tolerance[j])
    return values


def _is_single(values: Floats) -> Flags:
    """Whether single precision holds all of each column's values."""
    rounded = values.clip(-1e38, 1e38).astype(np.float32)
    return np.count_nonzero(np.abs(rounded - values) > 0, axis=0) == 0


def _snapped(x: Floats, known: Floats, tolerance: float) -> Floats:
    """`x`, with each value that rounds one of the sorted, distinct `known` replaced by it."""
    if not len(known):
        return x
    nearest = np.searchsorted((known[1:] + known[:-1]) / 2, x)
    steps = np.diff(known, prepend=-np.inf, append=np.inf)
    snap_radius = np.minimum(
        tolerance * np.abs(known), _ISOLATION * np.minimum(steps[1:], steps[:-1])
    )
    snap_radius = np.minimum(snap_radius, 0.25)  # whole numbers are exact
    return np.where(np.abs(x - known[nearest]) <= snap_radius[nearest], known[nearest], x)
