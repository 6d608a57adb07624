"""Bins that are fixed beforehand, so that counts add up over batches and workers."""

import numpy as np

from .. import _kernels
from .._io.records import Record, expect
from .._runtime.sorting import sorted_rows
from .._runtime.threads import thread_count
from .._runtime.types import Floats, Longs
from .features import BINS, LEVELS

_ROUNDING = 2e-7  # of a value that has been through single precision


class Bins(Record, tag="bins"):
    """The first and last bins lie beyond a column's range, and a gap gets the one after them.

    Edges lie midway between values, so that rounding never splits a tie.
    """

    edges: Floats  # d x (BINS - 1)

    def check(self) -> None:
        expect(self.edges.ndim == 2 and self.edges.shape[1] == BINS - 1, "bins")
        expect(np.isfinite(self.edges).all() and np.diff(self.edges) >= 0, "bins")

    @classmethod
    def of(cls, columns: Floats) -> Bins:
        """With about equal shares of these d x n values."""
        return cls(np.array([_edges(x[x == x]) for x in sorted_rows(columns)]))

    def __call__(self, columns: Floats) -> np.ndarray:
        return _kernels.bin_columns(np.ascontiguousarray(columns), self.edges, thread_count())


def _edges(ordered: Floats) -> Floats:
    if not len(ordered):
        return np.zeros(BINS - 1)
    first = np.r_[True, ordered[1:] > ordered[:-1]]
    values = ordered[first]
    slack = _ROUNDING * np.abs(values[[0, -1]]) + 1e-300
    between = np.r_[values[0] - slack[0], (values[1:] + values[:-1]) / 2, values[-1] + slack[1]]
    places = first.cumsum()[np.arange(1, BINS - 2) * len(ordered) // (BINS - 2)]
    # A value that fills several bins gets an edge on each side.
    heaped = np.r_[places[:-1] == places[1:], False] & np.r_[True, places[1:] > places[:-1]]
    return between[np.r_[0, places - heaped, len(values)]]


def count_bins(bins: np.ndarray) -> Floats:
    """From d x n bins to their counts, d x (BINS + 1)."""
    return np.array([np.bincount(row, minlength=BINS + 1) for row in bins], float)


def mid_ranks(counts: Floats) -> Floats:
    """The share of values below the middle of each bin, from counts (... x bins) without gaps."""
    return (counts.cumsum(-1) - counts / 2) / counts.sum(-1, keepdims=True).clip(1)


def level_places(codes: Floats, count: int = 0) -> Longs:
    """The bin of each of at least `count` levels: the commonest first, and rare ones sharing."""
    counts = np.bincount(codes[codes == codes].astype(np.int64), minlength=count)
    return np.argsort(np.argsort(-counts, kind="stable")) % LEVELS
