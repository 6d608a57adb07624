"""Which rows to hold out together."""

import numpy as np

from .._runtime.types import Longs


def make_folds(n_rows: int, count: int, groups: Longs | None = None, run: int = 1) -> Longs:
    """Up to `count` folds, numbered from 0, that keep groups whole, or else runs of rows."""
    if groups is not None and np.ptp(groups):
        return np.unique(groups, return_inverse=True)[1] % count
    return np.arange(n_rows) // max(1, min(run, -(-n_rows // count))) % count
