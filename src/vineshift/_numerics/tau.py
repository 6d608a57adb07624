"""Kendall's tau-b between columns."""

from typing import Any

import numpy as np

from .. import _kernels
from .._data.tables import read_table
from .._runtime.batching import batches, systematic_sample
from .._runtime.checks import listing
from .._runtime.sorting import row_orders
from .._runtime.threads import take_rows, thread_count
from .._runtime.types import Floats, Ints

_ESTIMATE_ROWS = 8192
_ESTIMATE_PARTNERS = 64
# Rough nanoseconds, by which the faster of the two exact algorithms is chosen.
_PLANE_FILL_COST, _PLANE_PAIR_COST, _COUNTING_COST, _COUNTING_OVERHEAD = 0.04, 0.0012, 12, 1e5


def kendall_tau(X: Any) -> Floats:
    """Kendall's tau-b for every pair of columns.

    Parameters
    ----------
    X : array or data frame of shape (n, d)
        Ties are allowed for. With missing cells, each pair uses the rows where both are present.

    Returns
    -------
    array of shape (d, d)
        Ones on the diagonal. A constant column has tau 0 with every other.

    Examples
    --------
    >>> kendall_tau([[1, 1], [2, 3], [3, 2], [4, 4]]).round(3).tolist()
    [[1.0, 0.667], [0.667, 1.0]]
    """
    table = read_table(X)
    if names := [name for _, name in table.schema.ignored]:
        # The result has no labels, so leaving a column out would shift the others unseen.
        raise ValueError(f"drop {listing(names)} from X: an identifier has no rank correlation")
    columns = _kernels.transposed(table.values, thread_count())
    d = len(columns)
    return exact_tau(columns, np.arange(d, dtype=np.int32), np.array([d], np.int32)).reshape(d, d)


def exact_tau(columns: Floats, members: Ints, sizes: Ints) -> Floats:
    """Tau-b within each group of rows of `columns`, as flattened square matrices.

    `members` lists the groups one after another, and `sizes` says how long each is.
    """
    n, n_pairs = columns.shape[1], float(sizes @ (sizes - 1.0)) / 2
    planes_cost = n * n * (_PLANE_FILL_COST * len(members) + _PLANE_PAIR_COST * n_pairs)
    counting_cost = _COUNTING_COST * n * n_pairs + _COUNTING_OVERHEAD
    if planes_cost < counting_cost and not np.isnan(columns.sum(axis=1)[members]).any():
        shifts = np.arange(1, n // 2 + 1, dtype=np.int32)
        ranks = _ranks(columns).astype(float)
        return _kernels.tau_by_planes(ranks, members, sizes, shifts, thread_count())
    first, second, upper, lower = pairs_within(sizes)
    tau = np.ones(int(sizes @ sizes.astype(np.int64)))
    tau[upper] = tau[lower] = tau_of_pairs(columns[members], first, second)
    return tau


def tau_of_pairs(columns: Floats, first: Ints, second: Ints) -> Floats:
    """Tau-b between the listed rows of `columns`, where both are present. O(n log n) a pair."""
    ranks, n = _ranks(columns), columns.shape[1]
    tau = np.empty(len(first))
    step = thread_count() * max(1, 2**23 // n)  # so that Ctrl-C is heard
    for part in batches(len(first), step):
        tau[part] = _kernels.tau_by_counting(ranks, n, first[part], second[part], thread_count())
    return tau


def estimated_tau(columns: Floats, members: Ints, sizes: Ints) -> Floats:
    """As `exact_tau` in O(1) of n, from an even spread of the pairs of rows. Gaps count as ties.

    The columns must be on a scale that single precision resolves, as normal scores are.
    Comparing each row with 128 others adds under 4% to tau's sampling variance.
    """
    if columns.shape[1] > _ESTIMATE_ROWS:
        columns = take_rows(columns, systematic_sample(columns.shape[1], _ESTIMATE_ROWS))
    half = columns.shape[1] // 2
    count = min(half, _ESTIMATE_PARTNERS)
    shifts = (np.arange(1, count + 1, dtype=np.int32) * half) // max(count, 1)
    return _kernels.tau_by_planes(columns, members, sizes, shifts, thread_count())


def pairs_within(sizes: Ints) -> tuple[Ints, Ints, np.ndarray, np.ndarray]:
    """Every pair inside a group: its two positions among the members, and its two matrix cells."""
    size = np.repeat(sizes.astype(np.int64), sizes)
    members = np.arange(len(size))
    place = members - np.repeat(np.cumsum(sizes) - sizes, sizes)
    row_start = np.cumsum(size) - size
    later = size - place - 1
    first = np.repeat(members, later)
    second = first + 1 + np.arange(len(first)) - np.repeat(np.cumsum(later) - later, later)
    cells = row_start[first] + place[second], row_start[second] + place[first]
    return first.astype(np.int32), second.astype(np.int32), *cells


def _ranks(columns: Floats) -> Ints:
    """Each column's dense ranks, with -1 for a gap."""
    columns = np.ascontiguousarray(columns)
    return _kernels.dense_ranks(columns, row_orders(columns), thread_count())
