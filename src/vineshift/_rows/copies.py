"""Rows that record one case more than once, exactly or nearly, wherever they stand."""

import numpy as np

from .. import _kernels
from .._data.copies import recur_by_chance
from .._numerics.robust import order_statistics
from .._runtime.batching import systematic_sample
from .._runtime.threads import thread_count
from .._runtime.types import Floats, Longs

_PROBES = 48
_MOST_COLUMNS = 12
_MOST_ROWS = 50_000  # that are searched for near copies
_MOST_COPIES = 10
_CONTINUOUS = 0.75  # the share of distinct values
_GAP = 3.0  # how much farther than its copies a row's next neighbour is
_ATOM = 8  # a row repeated so many times the usual is a value that the table often takes


def copy_groups(X: Floats, others: Floats | None = None) -> Longs | None:
    """A code for each row that its copies share, or None if there are none.

    Coarse rows also coincide by chance, and so does a row that the `others` have too.
    """
    # A row number or a time stamp makes no copy another case.
    probe = X[systematic_sample(len(X), _PROBES)]
    steps = np.diff(probe, axis=0)
    counting = (steps > 0).all(0) | (steps < 0).all(0)
    columns = np.flatnonzero(~counting | counting.all() | (len(probe) < _PROBES / 2))
    variety = (np.diff(np.sort(probe[:, columns], axis=0), axis=0) > 0).sum(0) / len(probe)
    # Copies agree in every column, so one with no tie rules them out at little cost.
    finest = np.sort(X[:, columns[variety.argmax()]])
    groups = None if (np.diff(finest) > 0).all() else _exact_copies(X, columns, others)
    return _near_copies(X, columns[variety > _CONTINUOUS]) if groups is None else groups


def design_effect(groups: Longs | None) -> float:
    """Kish's factor by which copies raise the variance of a mean."""
    return 1.0 if groups is None else float(np.bincount(groups)[groups].mean())


def _exact_copies(X: Floats, columns: Longs, others: Floats | None) -> Longs | None:
    keys = _row_keys(X, columns)
    distinct, first, groups, counts = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    if (
        len(counts) >= _PROBES / 2 and (times := np.gcd.reduce(counts)) > 1
    ):  # the whole table was copied
        return np.argsort(np.argsort(groups, kind="stable")) // times
    repeated = np.flatnonzero((counts > 1) & (counts <= _ATOM * counts.mean() + len(X) / 100))
    if len(repeated) and others is not None:
        repeated = repeated[~np.isin(distinct[repeated], _row_keys(others, columns))]
    if len(repeated):
        repeated = repeated[~recur_by_chance(np.ascontiguousarray(X[first].T[columns]), repeated)]
    if not len(repeated):
        return None
    return np.where(np.isin(groups, repeated), first[groups], np.arange(len(X)))


def _row_keys(X: Floats, columns: Longs) -> np.ndarray:
    table = _kernels.transposed(X if len(columns) == X.shape[1] else X[:, columns], thread_count())
    return _kernels.row_keys(table, thread_count())


def _near_copies(X: Floats, columns: Longs) -> Longs | None:
    """Clusters in these continuous columns, if most rows have a few very close neighbours."""
    # On a line, such gaps are common by chance.
    if len(columns) < 2 or not _PROBES <= len(X) <= _MOST_ROWS:
        return None
    probes = systematic_sample(len(X), _PROBES)
    columns = columns[systematic_sample(len(columns), _MOST_COLUMNS)]
    low, middle, high = order_statistics(
        np.sort(X[probes][:, columns], axis=0), np.array([0.1, 0.5, 0.9])
    )
    points = np.nan_to_num((X[:, columns] - middle).clip(-1e3 * (high - low), 1e3 * (high - low)))
    points /= high - low
    squares = np.einsum("ij,ij->i", points, points) - 2 * points[probes] @ points.T
    nearest = np.sort(np.partition(squares, _MOST_COPIES + 1)[:, : _MOST_COPIES + 2])
    distances = np.sqrt(np.maximum(nearest[:, 1:] - nearest[:, :1], 1e-12))
    gaps = distances[:, 1:] / distances[:, :-1]
    clustered = np.flatnonzero(gaps.max(1) > _GAP)
    if len(clustered) < _PROBES / 2:
        return None
    from scipy.sparse import coo_array, csgraph
    from scipy.spatial import KDTree

    last = gaps[clustered].argmax(1)
    radius = np.sqrt(
        np.median(distances[clustered, last]) * np.median(distances[clustered, last + 1])
    )
    neighbours = KDTree(points).query(points, _MOST_COPIES + 1, distance_upper_bound=radius)[1]
    rows, places = np.nonzero(neighbours < len(X))
    links = coo_array((np.ones(len(rows)), (rows, neighbours[rows, places])), (len(X), len(X)))
    groups = csgraph.connected_components(links, directed=False)[1].astype(np.int64)
    return np.where(
        np.bincount(groups)[groups] > 4 * _MOST_COPIES, groups.max() + 1 + np.arange(len(X)), groups
    )
