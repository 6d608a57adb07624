"""Which rows to hold out together."""

from typing import NamedTuple

import numpy as np

from .._runtime.types import Floats, Longs
from .serial import has_memory, is_sort_key

_BLOCKS = 5
_MOST_GROUPS = 20
_MOST_ROWS = 2000  # that are searched for dependence
_LEAST_CORRELATION = 0.2


class Folds(NamedTuple):
    kind: str = "rows"
    of_row: Longs | None = None
    groups: Longs | None = None  # of rows that are not independent of each other


def make_folds(n_rows: int, count: int, groups: Longs | None = None, run: int = 1) -> Longs:
    """Up to `count` folds, numbered from 0, that keep groups whole, or else runs of rows."""
    if groups is not None and np.ptp(groups):
        return np.unique(groups, return_inverse=True)[1] % count
    return np.arange(n_rows) // max(1, min(run, -(-n_rows // count))) % count


def dependent_folds(groups: Longs | None, X: Floats, errors: Floats) -> Folds:
    """For labelled rows in their recorded order, with the errors of a model that never saw them.

    Without groups, rows go in blocks if neighbours resemble each other in their inputs or errors,
    unless that is only because the table was sorted.
    """
    n = len(errors)
    if groups is not None:
        return Folds("groups", make_folds(n, _MOST_GROUPS, groups), groups)
    X, errors = X[:_MOST_ROWS], errors[:_MOST_ROWS]
    if n < 2 * _BLOCKS or max(map(_lag_one, (X, errors))) < max(3 / np.sqrt(n), _LEAST_CORRELATION):
        return Folds()
    if any(map(is_sort_key, X.T)) and not has_memory([x[x == x] for x in np.c_[errors, X].T[:16]]):
        return Folds()
    return Folds("blocks", np.arange(n) * _BLOCKS // n, np.arange(n) * _BLOCKS // n)


def _lag_one(columns: Floats) -> float:
    """The correlation of each row's coarse ranks with the next row's, over all columns."""
    cuts = np.sort(columns, axis=0)[len(columns) // 8 :: len(columns) // 4]
    ranks = (columns[:, None] > cuts).sum(1)
    ranks = ranks - ranks.mean(0)
    return float(np.sum(ranks[1:] * ranks[:-1]) / (np.sum(ranks**2) + 1e-12))
