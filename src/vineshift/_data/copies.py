"""Repeated rows and row weights, brought to one form.

A copied row must count as one heavier row: leave-one-out would otherwise find its twin and shrink
every bandwidth to nothing. Rows of coarse values also coincide by chance, and those are separate
observations. The same test decides whether a weight of 3 is one heavy row or three rows, so
weights and repeats give the same fit.
"""

import numpy as np

from .. import _kernels
from .._runtime.sorting import sorted_rows
from .._runtime.threads import thread_count
from .._runtime.types import Flags, Floats, Longs

_RARE = 0.05  # a value more common than this says little about which row holds it
_CHANCE = 0.3  # expected number of accidental twins, below which a twin is a copy
_MOST_EXPANDED = 200_000
_PROBABILITY_ROWS = 10_000  # that a table of probabilities stands for
_FEWEST_ROWS = 300


def merge_duplicates(columns: Floats, weights: Floats | None) -> tuple[Longs, Floats]:
    """(rows, weights) of the canonical table, given its d x n columns."""
    n = columns.shape[1]
    keys = _kernels.row_keys(columns, thread_count())
    ordered = np.sort(keys)
    if (ordered[1:] != ordered[:-1]).all():
        rows, totals = np.arange(n), np.ones(n) if weights is None else weights
    else:
        _, rows, groups = np.unique(keys, return_index=True, return_inverse=True)
        order = np.argsort(rows)
        rows, totals = rows[order], np.bincount(groups, weights)[order].astype(np.float64)
    if weights is not None and (weights % 1).any():  # not counts, so their scale means nothing
        probabilities = len(rows) == n and abs(totals.sum() - 1) < 1e-6
        totals = totals / totals.sum() * (_PROBABILITY_ROWS if probabilities else n)
    if totals.min() >= 1.5 and _sparse(columns.take(rows, 1)):
        # Chance would leave some rows single, so all were copied, or weighted up to a population.
        totals = totals / max(1, min(np.median(totals), totals.sum() / _FEWEST_ROWS))
    heavy = np.flatnonzero(totals >= 1.5)
    if len(heavy):
        heavy = heavy[recur_by_chance(columns.take(rows, 1), heavy)]
    if not len(heavy):
        return rows, totals
    copies = np.ones(len(rows), np.int64)
    shrink = min(1.0, max(n, _MOST_EXPANDED) / totals[heavy].sum())
    copies[heavy] = (totals[heavy] * shrink).round().clip(1)
    return np.repeat(rows, copies), np.repeat(totals / copies, copies)


def _sparse(columns: Floats) -> bool:
    """Whether distinct rows fill little of the grid of their columns' values."""
    distinct = _kernels.profile_columns(sorted_rows(columns), thread_count())[:, 1]
    return bool(np.log(distinct.clip(1)).sum() > np.log(5 * columns.shape[1]))


def recur_by_chance(columns: Floats, rows: Longs) -> Flags:
    """Whether these rows, of a table of distinct rows, could well recur by chance."""
    n = columns.shape[1]
    twins = np.full(len(rows), float(n))
    for column in columns:
        open_rows = np.flatnonzero(twins >= _CHANCE)
        if not len(open_rows):
            break
        ordered, values = sorted_rows(column[None])[0], column[rows[open_rows]]
        count = np.searchsorted(ordered, values, "right") - np.searchsorted(ordered, values)
        twins[open_rows] *= np.where((count == 1) | (count < _RARE * n), count / n, 1.0)
    return twins >= _CHANCE
