"""Which rows to hold out together."""

from typing import NamedTuple

import numpy as np

from .._runtime.types import Floats, Longs
from .serial import has_memory, is_sort_key

_BLOCKS = 5
_RUNS = 20
_MOST_GROUPS = 20
_MOST_ROWS = 2000  # that are searched for dependence
_LEAST_CORRELATION = 0.2


class Folds(NamedTuple):
    kind: str = "rows"
    of_row: Longs | None = None
    groups: Longs | None = None  # the same groups, or runs of rows shorter than the blocks


def make_folds(n_rows: int, count: int, groups: Longs | None = None, run: int = 1) -> Longs:
    """Up to `count` folds, numbered from 0, that keep groups whole, or else runs of rows."""
    if groups is not None and np.ptp(groups):
        return np.unique(groups, return_inverse=True)[1] % count
    return np.arange(n_rows) // max(1, min(run, -(-n_rows // count))) % count


def dependent_folds(groups: Longs | None, X: Floats, y: Floats, errors: Floats) -> Folds:
    """For labelled rows in their recorded order, with the errors of a model that never saw them.

    Without groups, rows go in blocks if neighbours resemble each other in their inputs or errors,
    unless that is only because the table was sorted.
    """
    n = len(errors)
    if groups is not None:
        return Folds("groups", make_folds(n, _MOST_GROUPS, groups), groups)
    X, y, errors = X[:_MOST_ROWS], y[:_MOST_ROWS], errors[:_MOST_ROWS]
    if max(map(lag_one, (X, errors))) < max(3 / np.sqrt(n), _LEAST_CORRELATION):
        return Folds()
    present = [x[x == x] for x in (*X.T, y)]
    if any(map(is_sort_key, present)) and not has_memory(present[:-1][:16]):
        return Folds()
    return Folds("blocks", np.arange(n) * _BLOCKS // n, np.arange(n) * _RUNS // n)


def lag_one(columns: Floats) -> float:
    """The correlation of each row's coarse ranks with the next row's, over all columns."""
    if len(columns) < 2 * _BLOCKS:
        return 0.0
    cuts = np.sort(columns, axis=0)[len(columns) // 8 :: len(columns) // 4]
    places = (columns[:, None] > cuts).sum(1)
    ranks = places - places.mean(0)
    return float(np.sum(ranks[1:] * ranks[:-1]) / (np.sum(ranks**2) + 1e-12))


def variance_shares(groups: Longs, values: Floats) -> tuple[float, float]:
    """The variance between groups and within them, by the analysis of variance."""
    codes, counts = np.unique(groups, return_inverse=True, return_counts=True)[1:]
    means = np.array([np.bincount(codes, column) for column in values.T]).T / counts[:, None]
    within = float(((values - means[codes]) ** 2).sum()) / max(len(values) - len(counts), 1)
    apart = float(counts @ ((means - values.mean(0)) ** 2).sum(1)) / max(len(counts) - 1, 1)
    return max(apart - within, 0) / counts.mean(), within
