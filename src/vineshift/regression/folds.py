"""Which labelled rows must be held out together."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._rows.serial import has_memory, is_sort_key
from .._runtime.types import Floats, Longs

_BLOCKS = 5
_MOST_GROUPS = 20
_MOST_ROWS = 2000  # that are searched for dependence


class Folds(NamedTuple):
    kind: str = "rows"
    of_row: Longs | None = None
    linked: Floats | None = None  # the correlation that rows' errors may have


def find_folds(groups: Longs | None, X: Floats, y: Floats, errors: Floats) -> Folds:
    """Folds for labelled rows, with their `groups` and the `errors` of a model that never saw them.

    `X` and `y` hold all labelled rows in their recorded order, of which those may be an evenly
    spaced part. Without groups, rows go in blocks if neighbours resemble each other in their
    inputs or errors, unless that is only because the table was sorted.
    """
    n = len(errors)
    if groups is not None and 1 < len(distinct := np.unique(groups)) < n:
        codes = np.searchsorted(distinct, groups)
        return Folds("groups", codes % _MOST_GROUPS, (codes[:, None] == codes).astype(float))
    if n < 10:
        return Folds()
    X, y, of_errors = X[:_MOST_ROWS], y[:_MOST_ROWS], _lag_one(errors[:, None])
    if max(_lag_one(X), of_errors) < max(3 / np.sqrt(n), 0.2) or (
        any(map(is_sort_key, [*X.T, y])) and not has_memory([x[x == x] for x in X.T[:16]])
    ):
        return Folds()
    apart = np.minimum(np.abs(np.arange(n)[:, None] - np.arange(n)), 300)
    return Folds("blocks", np.arange(n) * _BLOCKS // n, np.clip(of_errors, 0.5, 0.95) ** apart)


def _lag_one(columns: Floats) -> float:
    """The correlation of each row's coarse ranks with the next row's, over all columns."""
    cuts = np.sort(columns, axis=0)[len(columns) // 8 :: len(columns) // 4]
    ranks = (columns[:, None] > cuts).sum(1)
    ranks = ranks - ranks.mean(0)
    return float(np.sum(ranks[1:] * ranks[:-1]) / (np.sum(ranks**2) + 1e-12))
