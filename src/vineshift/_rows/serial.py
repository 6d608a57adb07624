"""Measures of how a table's rows depend on their neighbours."""

import numpy as np

from .. import _kernels
from .._runtime.threads import thread_count
from .._runtime.types import Floats, Longs

# In standard errors. Chance alone passes the first in about 1 column of 100, which then loses
# some power.
SERIAL, STEADY = 3.6, 3.0
LIKELY = 2.3  # enough where other evidence points the same way
_FEWEST_BLOCKS = 40  # in all rows together
_FEWEST_ROWS = 20
_MEMORY_ROWS = 50_000
_FINEST_MEMORY = 0.15  # in standard deviations; the steps between sorted values are finer


def serial_scores(bins: np.ndarray, rows: slice, features: Floats, scales: int) -> Floats:
    """Correlation of neighbouring blocks of 1, 2, 4... rows, in standard errors: d x scales.

    It is the largest over `features`, which are functions of a byte in `bins` (d x N).
    """
    by_byte = np.zeros((features.shape[1], 256))
    by_byte[:, : len(features)] = features.T
    return _kernels.serial_scores(bins, rows.start, rows.stop, by_byte, scales, thread_count()).max(
        1
    )


def block_lengths(scores: Floats, n_rows: int) -> Longs:
    """For each column, a length of blocks that are nearly independent; 1 if its rows are."""
    serial = scores.max(1) > SERIAL
    longest_scale = ((scores > LIKELY) * 2 ** np.arange(scores.shape[1])).max(1)
    return np.where(serial, np.minimum(4 * longest_scale, max(2, n_rows // _FEWEST_BLOCKS)), 1)


def has_memory(columns: list[Floats]) -> bool:
    """Whether rows resemble their close neighbours more than rows a little further on.

    That tells a series from a sort or a step. Sums of a few rows vary more than independent rows
    would, by a Hadamard variance, which is blind to a trend and, being winsorised, to a few jumps.
    """
    scores = []
    for x in (x[:_MEMORY_ROWS] for x in columns if len(x) >= _FEWEST_ROWS):
        # Ties are broken at random: by position, they would make a trend of their own.
        z = np.empty(len(x))
        order = np.lexsort((np.random.default_rng(0).random(len(x)), x))
        z[order] = _kernels.ndtri((np.arange(len(x)) + 0.5) / len(x))
        width = max(2, round(np.sqrt(len(x)) / 4))
        ratio = _hadamard_deviation(z, width) / np.hypot(_hadamard_deviation(z, 1), _FINEST_MEMORY)
        scores.append(np.log(max(ratio, 1e-9)) / np.sqrt(0.6 * width / len(x)))
    return bool(scores) and bool(max(scores) > SERIAL or np.median(scores) > LIKELY)


def looks_shuffled(columns: list[Floats], serial_columns: list[Floats]) -> bool:
    """Whether rows differ from the next as any two of a serial table's do, not as its neighbours.

    A short stretch of a slow series shows no dependence either, but its rows stay close.
    """
    seen, expected = [], []
    for own, other in zip(columns, serial_columns, strict=True):
        if min(len(own), len(other)) >= _FEWEST_ROWS and (step := _mean_step(other)) > 0:
            seen.append(_mean_step(own) / step)
            expected.append(_mean_step(np.random.default_rng(0).permutation(other)) / step)
    full = np.log(np.maximum(expected, 1))
    if not full.any():
        return False
    # The bounds keep one column whose spread changed from deciding for the rest.
    excess = np.log(np.clip(seen, 1 / np.exp(full), np.exp(1.5 * full)))
    chance = 1.5 / np.sqrt(max(map(len, columns)))
    return bool(excess @ full > max(full @ full / 2, chance * full.sum()))


def is_sort_key(x: Floats, nominal: bool = False) -> bool:
    """Whether a column never turns back or, if it holds categories, has each in a single run."""
    steps = np.sign(np.diff(x))
    steps = steps[steps != 0]
    if nominal:
        return 0 < len(steps) == len(np.unique(x)) - 1
    return bool(steps.size and (steps == steps[0]).all())


def _hadamard_deviation(z: Floats, width: int) -> float:
    sums = np.r_[0, np.cumsum(z)]
    sums = sums[width:] - sums[:-width]
    curvature = sums[2 * width :] - 2 * sums[width:-width] + sums[: -2 * width]
    sizes = np.abs(curvature) / np.sqrt(6 * width)
    return float(1.4 * np.minimum(sizes, 2 * np.median(sizes)).mean())


def _mean_step(x: Floats) -> float:
    return float(np.abs(np.diff(x)).mean())
