"""The place and spread of columns that may have gaps and wild values."""

import numpy as np

from .._runtime.batching import systematic_sample
from .._runtime.types import Floats
from .algebra import squared_norms

FEWEST_WAVELENGTHS = 25
SMOOTH = 0.1  # the variance of a step between neighbouring columns, over a column's own
NORMAL_MAD = 0.6745  # the median absolute deviation of a standard normal
_JUDGED_ROWS = 4096
_BULK = np.array([0.02, 0.5, 0.98])
_FENCE_WIDTHS = 3  # widths of the bulk, beyond which a value is drawn in


def order_statistics(ordered: Floats, levels: Floats) -> Floats:
    """Of columns sorted with their gaps last: levels x d, 0 where all are gaps."""
    counts = np.count_nonzero(~np.isnan(ordered), axis=0)
    rows = np.clip((levels[:, None] * counts).astype(np.int64), 0, np.maximum(counts - 1, 0))
    return np.nan_to_num(np.take_along_axis(ordered, rows, axis=0))


def winsorised_moments(X: Floats) -> tuple[Floats, Floats]:
    """Each column's mean and standard deviation, with wild values drawn in. 0 for a constant."""
    X = X[systematic_sample(len(X), _JUDGED_ROWS)]
    low, middle, high = order_statistics(np.sort(X, axis=0), _BULK)
    fence = np.where(high > low, _FENCE_WIDTHS * (high - low), np.inf)
    held = np.clip(X - middle, low - middle - fence, high - middle + fence)
    gaps = np.isnan(held)
    held[gaps] = 0
    counts = np.maximum(len(X) - gaps.sum(0), 1)
    size = np.maximum(np.abs(held).max(0), 1e-300)
    held /= size
    mean = held.sum(0) / counts
    spread = size * np.sqrt(np.maximum(squared_norms(held.T) / counts - mean**2, 0))
    # A spread within rounding of the values themselves is no spread.
    return middle + size * mean, np.where(spread > 2e-15 * np.abs(middle) + 1e-290, spread, 0)


def is_spectrum(rows: Floats) -> bool:
    """Whether there are many columns, on one scale, and most follow the one before them."""
    if rows.shape[1] < FEWEST_WAVELENGTHS or len(rows) < 2:
        return False
    steps = np.diff(rows, axis=1).var(0)
    return bool(np.mean(steps < SMOOTH * rows.var(0)[1:]) > 1 / 2)
