"""Labelled rows as the learners take them: copies merged, and folds that respect dependence."""

from dataclasses import dataclass

import numpy as np

from .. import _kernels
from .._data.copies import merge_duplicates
from .._data.domains import Rows
from .._data.levels import indicators
from .._numerics.robust import winsorised_moments
from .._rows.copies import copy_groups
from .._rows.folds import make_folds
from .._runtime.threads import thread_count
from .._runtime.types import Floats, Longs

FOLDS = 4
_MOST_ROWS = 100_000
_MOST_CELLS = 2**25
_WIDE = 1500  # with more columns than this, no more rows than this
_MOST_COPIES = 600
_FAR = 50  # standard deviations, at which a cell is capped in the shuffling key
_HASH_MULTIPLIER = 97  # the key is the fractional part of this times a row's size


@dataclass(frozen=True)
class Sample:
    X: Floats
    Y: Floats  # n x 1, or the indicators of classes
    weights: Floats  # they average 1
    rows: Longs  # where each stood among the rows given
    groups: Longs | None  # the user's, or else rows that are near copies

    @classmethod
    def of(cls, given: Rows, n_classes: int) -> Sample:
        """The labelled ones among these rows."""
        assert given.y is not None
        known = np.flatnonzero(given.y == given.y)
        labelled = given if len(known) == len(given) else given[known]
        rows, weights = distinct_rows(labelled.with_response(), labelled.weights)
        X, y = labelled.X[rows], given.y[known[rows]]
        Y = indicators(y, np.arange(n_classes, dtype=float)) if n_classes else y[:, None]
        groups = copy_groups(X) if labelled.groups is None else labelled.groups[rows]
        if groups is not None and not 1 < len(np.unique(groups)) < len(groups):
            groups = None
        return cls(X, Y, weights, known[rows], groups)

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, chosen: np.ndarray) -> Sample:
        weights, groups = self.weights[chosen], self.groups
        groups = None if groups is None or not np.ptp(groups[chosen]) else groups[chosen]
        X, Y, rows = self.X[chosen], self.Y[chosen], self.rows[chosen]
        return Sample(X=X, Y=Y, weights=weights / weights.mean(), rows=rows, groups=groups)

    def shuffled(self) -> Sample:
        """In an order that looks random, and follows from the values but not from their units."""
        values = np.c_[self.X, self.Y]
        centre, spread = winsorised_moments(values)
        sizes = np.fmin(np.abs(values - centre), _FAR * spread) / np.where(spread > 0, spread, 1)
        return self[np.lexsort((*self.Y.T, (sizes.sum(1) * _HASH_MULTIPLIER).round(6) % 1))]

    def joined(self, other: Sample, weight: float) -> Sample:
        """These rows and then the others, whose weights are multiplied."""
        weights, groups = np.r_[self.weights, weight * other.weights], None
        if self.groups is not None or other.groups is not None:
            first, second = (
                np.arange(len(s)) if s.groups is None else s.groups for s in (self, other)
            )
            groups = np.r_[first, first.max() + 1 + second]
        X, Y = np.r_[self.X, other.X], np.r_[self.Y, other.Y]
        return Sample(X, Y, weights / weights.mean(), np.arange(len(X)), groups)

    def folds(self, seed: int) -> Longs:
        if self.groups is not None:
            return make_folds(len(self), FOLDS, self.groups)
        # Folds share the responses out evenly, whatever the order of the rows.
        luck = np.argsort(np.random.default_rng(seed).random(len(self)))
        response, folds = self.Y @ np.arange(1, self.Y.shape[1] + 1), np.empty(len(self), np.int64)
        folds[luck[np.argsort(response[luck], kind="stable")]] = make_folds(len(self), FOLDS)
        return folds


def distinct_rows(X: Floats, weights: Floats | None) -> tuple[Longs, Floats]:
    """The rows to use and their weights, such that weights and repeated rows give the same fit."""
    rows, totals = merge_duplicates(_kernels.transposed(X, thread_count()), weights)
    # Coarse rows with large weights come back as many copies, of which a few say as much.
    rows, places, copies = np.unique(rows, return_inverse=True, return_counts=True)
    copies = np.ceil(copies * min(1, max(len(X), _MOST_COPIES) / len(places))).astype(np.int64)
    totals = np.repeat(np.bincount(places, totals) / copies, copies)
    totals = np.maximum(totals / totals.max(), 1e-12)
    return np.repeat(rows, copies), totals / totals.mean()


def most_rows(d: int) -> int:
    """How many rows of `d` columns the learners use."""
    return min(_MOST_ROWS, _WIDE if d > _WIDE else _MOST_CELLS // d)
