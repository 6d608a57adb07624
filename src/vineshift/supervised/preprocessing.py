"""From a table's columns to the complete, standardised features that the learners read."""

from functools import cached_property

import numpy as np

from .. import _kernels, _learners
from .._data.levels import commonest
from .._data.schema import Schema
from .._io.records import expect
from .._numerics.algebra import squared_norms
from .._numerics.robust import order_statistics, winsorised_moments
from .._runtime.batching import systematic_sample
from .._runtime.threads import thread_count
from .._runtime.types import Floats, Longs
from .model import Function

_MOST_FLAGS = 32  # for the levels of one column, and for gaps
_FEWEST_OF_LEVEL, _FEWEST_GAPS = 3, 10  # rows, for a level and for a column's gaps
_ENCODED_LEVELS = 5  # from which a column is also target-encoded
_OFFSETS = 4.0 ** np.arange(1, -6, -1)  # of a logarithm, in standard deviations
_PROBES = (np.arange(64) + 0.5) / 64
_LEAST_GAIN = 0.003  # in correlation with the normal quantiles, for a column to take a logarithm
_MOST_FACTORS = 16
_LEAST_NOISE = 1e-3  # of the variance, that the imputer's factors leave
OUTLYING = 8.0  # standard deviations


class Encoder(Function, tag="encoder"):
    """Numeric columns, then indicators of levels, then of gaps, then numbers looked up by level.

    In a column whose gaps have no indicator, a gap leaves the indicators of its levels missing.
    """

    numeric: Longs
    level_columns: Longs
    levels: Floats
    incomplete: Longs
    looked_up: Longs
    tables: Floats  # for each of those, a number by level; the last is for a gap or a new level

    @classmethod
    def fit(cls, schema: Schema, X: Floats, known: Encoder | None = None) -> Encoder:
        """With `known`, only the indicators that it lacks."""
        flags = [
            (j, level)
            for j in schema.nominal
            for level in np.sort(commonest(X[:, j], _MOST_FLAGS))
            if np.count_nonzero(X[:, j] == level) >= min(_FEWEST_OF_LEVEL, len(X) / _MOST_FLAGS)
        ]
        numeric = np.setdiff1d(np.arange(X.shape[1]), schema.nominal).astype(np.int64)
        gaps = np.isnan(X).sum(0)
        incomplete = np.flatnonzero(np.minimum(gaps, len(X) - gaps) >= _FEWEST_GAPS)
        # In a wide table, indicators would outnumber whatever the gaps have to tell.
        incomplete = incomplete if len(incomplete) <= _MOST_FLAGS else incomplete[:0]
        if known is not None:
            had = set(zip(known.level_columns, known.levels, strict=True))
            flags, numeric = [flag for flag in flags if flag not in had], numeric[:0]
            incomplete = np.setdiff1d(incomplete, known.incomplete)
        elif not len(numeric) + len(flags):
            flags = [(0, 0.0)]
        columns, levels = np.array(flags).reshape(-1, 2).T
        nothing = np.empty(0, np.int64)
        return cls(
            numeric, columns.astype(np.int64), levels.copy(), incomplete, nothing, np.empty((0, 1))
        )

    def with_target_means(
        self, schema: Schema, X: Floats, Y: Floats, weights: Floats, folds: Longs
    ) -> tuple[Encoder, Floats]:
        """With each level's mean of `Y` as well, and the training rows' features.

        A row's own fold is left out of the means that it sees, or learners would overtrust them.
        """
        columns = [
            j for j in schema.nominal if len(commonest(X[:, j], _ENCODED_LEVELS)) == _ENCODED_LEVELS
        ]
        size = max((len(schema.category_of[j].levels) for j in columns), default=0) + 1
        tables, unseen = [], []
        for j in columns:
            codes = np.nan_to_num(X[:, j], nan=size - 1).astype(np.int64)
            for y in Y.T:
                means = _shrunk_means(codes, y, weights, folds, size)
                tables.append(means[-1])
                unseen.append(means[folds, codes])
        looked_up = np.repeat(columns, Y.shape[1]).astype(np.int64)
        encoder = self.replace(looked_up=looked_up, tables=np.reshape(tables, (-1, size)))
        return encoder, np.column_stack([self(X), *unseen]) if unseen else self(X)

    def __call__(self, X: Floats) -> Floats:
        if len(self.origins) == len(self.numeric) == X.shape[1]:
            return X
        cells = X[:, self.level_columns]
        flags = np.where(np.isnan(cells) & self._unflagged, np.nan, cells == self.levels)
        last = self.tables.shape[1] - 1
        codes = np.fmin(X[:, self.looked_up], last).astype(np.int64)
        numbers = self.tables[np.arange(len(self.tables)), codes]
        return np.hstack([X[:, self.numeric], flags, np.isnan(X[:, self.incomplete]), numbers])

    def width(self, d: int) -> int:
        expect(self.levels.shape == self.level_columns.shape and self.origins.ndim == 1, "features")
        expect(self.tables.ndim == 2 and self.tables.shape[:1] == self.looked_up.shape, "features")
        expect(self.tables.shape[1] > 0 and (self.origins >= 0) & (self.origins < d), "features")
        return len(self.origins)

    @cached_property
    def origins(self) -> Longs:
        """The table's column behind each feature."""
        return np.concatenate([self.numeric, self.level_columns, self.incomplete, self.looked_up])

    @cached_property
    def _unflagged(self) -> np.ndarray:
        return ~np.isin(self.level_columns, self.incomplete)


def _shrunk_means(codes: Longs, y: Floats, weights: Floats, folds: Longs, size: int) -> Floats:
    """Empirical Bayes means of scaled `y` by level: without each fold, and then with all."""
    y = y - weights @ y / weights.sum()
    y /= np.abs(y).max() or 1
    count = folds.max() + 1
    sums, masses = (
        np.bincount(folds * size + codes, values, (count + 1) * size).reshape(-1, size)
        for values in (weights * y, weights)
    )
    total, mass = sums.sum(0), masses.sum(0)
    variance, levels = weights @ y**2 / weights.sum(), np.count_nonzero(mass)
    between = (total**2 / (mass + 1e-12)).sum() - (levels - 1) * variance
    prior_rows = np.clip(variance * weights.sum() / max(float(between), 1e-100), 1, 100)
    return (total - sums) / (mass - masses + prior_rows)


class Standardiser(Function, tag="standardiser"):
    """Standardises columns, those in `logged` after a logarithm.

    The logarithm is log(1 + (x - centre) / spread), mirrored below the centre.
    """

    centre: Floats
    spread: Floats
    logged: Longs
    log_centre: Floats
    log_spread: Floats
    limit: float = 1e9  # values are held within so many spreads, so that no square overflows

    @classmethod
    def fit(cls, X: Floats) -> Standardiser:
        centre, spread = winsorised_moments(X)
        nothing = np.empty(0)
        return cls(centre, np.where(spread > 0, spread, 1), np.empty(0, np.int64), nothing, nothing)

    def with_logarithms(self, X: Floats) -> Standardiser:
        """With a logarithm for each column that it makes more normal."""
        lowest = np.nan_to_num(np.fmin.reduce(X))
        probes = order_statistics(np.sort(X[systematic_sample(len(X), 2000)], axis=0), _PROBES)
        heights = np.clip(probes - lowest, 0, self.limit * self.spread) / self.spread
        # A heap of rows at the lowest value would be thrown far from the rest by a small offset.
        heaped = heights[len(heights) // 5] == 0
        fits = [_normality(heights) + _LEAST_GAIN]
        for k in _OFFSETS:
            fits.append(np.where(heaped & (k < 1), -1, _normality(np.log1p(heights / k))))
        choice = np.argmax(fits, axis=0)
        logged = np.flatnonzero(choice)
        centre, spread = self.centre.copy(), self.spread.copy()
        offsets = _OFFSETS[choice[logged] - 1]
        centre[logged], spread[logged] = lowest[logged], spread[logged] * offsets
        logs = np.log1p(heights[:, logged] / offsets)
        return Standardiser(centre, spread, logged, logs.mean(0), logs.std(0))

    def __call__(self, X: Floats) -> Floats:
        return _learners.standardise(
            X, self.centre, self.spread, self.limit, self.logged, self.log_centre, self.log_spread,
            thread_count(),
        )  # fmt: skip

    def width(self, d: int) -> int:
        expect(self.centre.shape == self.spread.shape == (d,) and self.limit > 0, "scale")
        expect(self.logged.shape == self.log_centre.shape == self.log_spread.shape, "scale")
        expect(self.logged.ndim == 1 and (self.logged >= 0) & (self.logged < d), "scale")
        expect(np.r_[self.spread, self.log_spread] > 0, "scale")
        return d


def _normality(probes: Floats) -> Floats:
    centred = probes - probes.mean(0)
    scores = _kernels.ndtri(_PROBES)
    return scores @ centred / np.sqrt(squared_norms(centred.T) * (scores @ scores) + 1e-200)


class Imputer(Function, tag="imputer"):
    """Fills a gap with its mean given the rest of the row, under a few Gaussian factors."""

    loadings: Floats  # d x factors, in units of the noise that the factors leave
    limit: float = 1e4  # values are held within it, so that distances keep their digits

    @classmethod
    def fit(cls, Z: Floats) -> Imputer:
        Z = np.clip(Z[systematic_sample(len(Z), 2000)], -OUTLYING, OUTLYING)
        filled, rounds = np.nan_to_num(Z), 4 if np.isnan(Z).any() else 1
        varying = max(int(filled.any(0).sum()), 1)
        rank = max(min(_MOST_FACTORS, varying - 1, len(Z) // 4), 0)
        sketch = np.random.default_rng(0).standard_normal((len(Z), min(rank + 8, Z.shape[1])))
        for remaining in reversed(range(rounds)):
            basis = np.linalg.qr(filled.T @ (filled @ (filled.T @ sketch)))[0]
            projected = filled @ basis
            variances, directions = np.linalg.eigh(projected.T @ projected / len(Z))
            kept = slice(len(variances) - rank, None)
            left = squared_norms(filled).mean() - variances[kept].sum()
            noise = max(left / (varying - rank), _LEAST_NOISE)
            strengths = np.sqrt(np.maximum(variances[kept] / noise - 1, 0))
            imputer = cls(basis @ directions[:, kept] * strengths)
            if remaining:
                filled = imputer(Z)
        return imputer

    def draws(self, count: int) -> Floats:
        """A few evenly spread rows from the factor model."""
        d, rank = self.loadings.shape
        scores = _kernels.ndtri((np.arange(count) + 0.5) / count)
        noise = np.random.default_rng(0).permuted(np.tile(scores, (d + rank, 1)), axis=1)
        draws = (noise[:d] + self.loadings @ noise[d:]).T
        return draws / draws.std(axis=0)

    def __call__(self, X: Floats) -> Floats:
        if X.min() >= -self.limit and X.max() <= self.limit:  # so there is no NaN either
            return X
        loadings = np.ascontiguousarray(self.loadings)
        return _learners.impute(np.ascontiguousarray(X), loadings, self._precision, self.limit)

    def width(self, d: int) -> int:
        expect(self.loadings.ndim == 2 and len(self.loadings) == d and self.limit > 0, "factors")
        expect(self.loadings.shape[1] <= _MOST_FACTORS, "factors")
        return d

    @cached_property
    def _precision(self) -> Floats:
        """Of the factors, given a whole row."""
        return np.eye(self.loadings.shape[1]) + self.loadings.T @ self.loadings


def leverage_weights(Z: Floats) -> Floats:
    """Weights that bound the pull of a row with an outlying standardised value."""
    return (OUTLYING / np.maximum(np.abs(Z).max(1, initial=0), OUTLYING)) ** 2
