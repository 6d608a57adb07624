"""Rows in batches, and a bounded share of them chosen without randomness."""

from collections.abc import Iterator

import numpy as np

from .types import Longs

_GOLDEN = 0.6180339887498949


def batches(count: int, size: int) -> Iterator[slice]:
    """Consecutive slices of `count` items, each of `size` (at least 1) but the last."""
    size = max(1, int(size))
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def systematic_sample(n: int, most: int) -> Longs:
    """One row from each of up to `most` equal runs. The place within a run varies, since a fixed
    stride could fall in step with a daily cycle or with interleaved sites."""
    if n <= most:
        return np.arange(n)
    starts = np.arange(most + 1) * n // most
    return starts[:-1] + (np.arange(most) * _GOLDEN % 1 * np.diff(starts)).astype(np.int64)


def in_runs(rows: Longs, length: int, n: int, count: int) -> Longs:
    """Where these of `length` rows stand, if those are `count` runs spread evenly over `n` rows."""
    return rows + rows * count // length * (n - length) // (count - 1)
