"""The terms of the regression model by which a shift report explains a response."""

from collections.abc import Collection

import numpy as np

from .._data.levels import commonest, indicators
from .._numerics.robust import winsorised_moments
from .._runtime.batching import batches
from .._runtime.types import Flags, Floats

_CELLS = 2**22  # of the design matrix at a time
_TERMS = 160  # columns bend, and levels count, while the model stays about this small
_INTERACTING = 7  # columns
_FAR = 8  # standard deviations


class Terms:
    """Standardised columns, hinges at their quantiles, products of two, and indicators."""

    def __init__(self, X: Floats, Y: Floats, new_X: Floats, nominal: Collection[int]) -> None:
        """From the source's inputs and outputs, and the target's inputs."""
        n, d = X.shape
        self._centre, spread = winsorised_moments(X)
        self._scale = np.where((spread > 0) & ~_clocks(X, new_X), spread, np.inf)
        self._scale[list(nominal)] = np.inf
        scores, count = self._scores(X), min(4, min(_TERMS, n // 8) // d)
        self._knots = [np.quantile(scores, (k + 1) / (count + 1), axis=0) for k in range(count)]
        # An interaction biases the model only if its columns matter or have moved.
        correlation = np.abs(scores.T @ (Y - Y.mean(0))).max(1) / (n * Y.std(0).max() + 1e-300)
        interest = (correlation + np.abs(self._scores(new_X).mean(0))) * np.isfinite(self._scale)
        count = min(_INTERACTING, int(np.count_nonzero(interest)), int(np.sqrt(n / 8)))
        chosen = np.sort(np.argsort(-interest, kind="stable")[:count])
        self._first, self._second = chosen[np.array(np.triu_indices(count))]
        self._incomplete = np.flatnonzero(np.isnan(X).any(0))
        self._levels = {j: commonest(X[:, j], max(4, _TERMS // len(nominal))) for j in nominal}
        flagged = [j for j, levels in self._levels.items() for _ in levels]
        single = np.r_[np.tile(np.arange(d), len(self._knots) + 1), self._incomplete, flagged]
        self._owners = np.array([np.r_[single, self._first], np.r_[single, self._second]], np.int64)

    def __call__(self, X: Floats) -> Floats:
        scores = self._scores(X)
        hinges = (np.abs(scores - knot) / 2 for knot in self._knots)
        levels = (indicators(X[:, j], levels) for j, levels in self._levels.items())
        products = scores[:, self._first] * scores[:, self._second] / 2
        return np.column_stack(
            [scores, *hinges, np.isnan(X[:, self._incomplete]), *levels, products]
        )

    def mean(self, X: Floats) -> Floats:
        parts = batches(len(X), _CELLS // self._owners.shape[1])
        return np.sum([self(X[rows]).sum(0) for rows in parts], axis=0) / len(X)

    def by_column(self, amounts: Floats) -> Floats:
        """An amount for each term, added up by input. A product's is split evenly."""
        return np.bincount(self._owners.ravel(), np.tile(amounts / 2, 2), len(self._centre)).astype(
            float
        )

    def _scores(self, X: Floats) -> Floats:
        return np.nan_to_num((X - self._centre) / self._scale, copy=False).clip(-_FAR, _FAR)


def _clocks(source: Floats, target: Floats) -> Flags:
    """Dates and row numbers that run on in the target. Carried forward, they explain anything."""
    steps = np.diff(source, axis=0)
    rising = (steps >= 0).all(0) & (target >= source[-1]).all(0)
    return rising | ((steps <= 0).all(0) & (target <= source[-1]).all(0))
