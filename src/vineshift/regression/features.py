"""From a table's columns to the complete, standardised matrix that the summaries read."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from .. import _kernels
from .._data.schema import Schema
from .._io.records import Record, expect
from .._numerics.algebra import row_blocks, squared_norms
from .._numerics.robust import moments_given_order, order_statistics
from .._runtime.batching import systematic_sample
from .._runtime.types import Flags, Floats, Longs

FAR = 1e9  # standard deviations; inputs are held within it so that no square overflows
_REACH = 1e4  # and summaries see them within this, so that distances keep their digits
_MOST_LEVELS = 256
_KNEES = 4.0 ** np.arange(1, -6, -1)
_PROBES = (np.arange(64) + 0.5) / 64
_LEAST_GAIN = 0.003  # in correlation with the normal quantiles, for a column to be bent
_MOST_FACTORS = 16
_GAP_DRAWS = 12


class Encoder(Record, tag="regression.encoder"):
    """Numeric columns, then flags for the levels of categories, then flags for gaps."""

    numeric: Longs
    level_columns: Longs
    levels: Floats
    gappy: Longs

    @classmethod
    def fit(cls, schema: Schema, X: Floats) -> Encoder:
        flags: list[tuple[int, float]] = []
        for j in schema.nominal:
            levels, counts = np.unique(X[~np.isnan(X[:, j]), j], return_counts=True)
            common = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
            flags += [(j, levels[k]) for k in np.sort(common) if counts[k] > 1] or [(j, 0.0)]
        columns, codes = np.array(flags).reshape(-1, 2).T
        numeric = np.setdiff1d(np.arange(X.shape[1]), schema.nominal).astype(np.int64)
        gaps = np.isnan(X).sum(0)[numeric]
        gappy = numeric[(gaps >= 10) & (gaps <= len(X) - 10)]
        # In a wide table, flags would outnumber whatever the gaps have to tell.
        gappy = gappy if len(gappy) <= 32 else gappy[:0]
        return cls(numeric, columns.astype(np.int64), np.ascontiguousarray(codes), gappy)

    def check(self) -> None:
        expect([a.ndim == 1 for a in self.__getstate__().values()], "features")
        expect(self.levels.shape == self.level_columns.shape, "levels")
        expect(len(self.origins) > 0 and self.origins >= 0, "features")

    @cached_property
    def origins(self) -> Longs:
        """The table column behind each feature."""
        return np.r_[self.numeric, self.level_columns, self.gappy]

    @cached_property
    def is_flag(self) -> Flags:
        return np.arange(len(self.origins)) >= len(self.numeric)

    def __call__(self, X: Floats) -> Floats:
        if len(self.origins) == len(self.numeric) == X.shape[1]:
            return X
        cells = X[:, self.level_columns]
        flags = np.where(np.isnan(cells), np.nan, cells == self.levels)
        return np.concatenate([X[:, self.numeric], flags, np.isnan(X[:, self.gappy])], axis=1)


def leverage_weights(Z: Floats, limit: float = 8.0) -> Floats:
    """Weights that bound the pull of a row with a standardised value beyond `limit`."""
    return (limit / np.maximum(np.abs(Z).max(1, initial=0), limit)) ** 2


def wild_response_weights(y: Floats, errors: Floats) -> Floats:
    """Weights that bound the pull of a response far from both its prediction and the others.

    Far is six times what nine rows in ten stay within. If more than the odd row is that far, it
    is a heavy tail, which belongs to the mean.
    """
    if len(y) < 12:
        return np.ones(len(y))
    apart = np.abs([y - np.median(y), errors - np.median(errors)])
    usual = np.quantile(apart, 0.9, axis=1, keepdims=True)
    if usual[0] <= 1e-6 * apart[0].max():  # nearly all rows are alike
        return np.ones(len(y))
    usual = np.maximum(usual, 1e-6 * usual[0])
    weights = leverage_weights((apart / usual).min(0)[:, None], 6) ** 2 + 1e-12
    return weights if np.sum(weights < 1) <= 1 + len(y) / 400 else np.ones(len(y))


class Scale(Record, tag="regression.scale"):
    """Standardises columns, after a logarithm for those in `bent`.

    The logarithm is log(1 + (x - lowest) / knee), mirrored below the lowest training value.
    """

    centre: Floats
    spread: Floats
    bent: Longs
    log_centre: Floats
    log_spread: Floats

    @classmethod
    def unit(cls) -> Scale:
        """Leaves one column as it is."""
        return cls(np.zeros(1), np.ones(1), np.empty(0, np.int64), np.empty(0), np.empty(0))

    @classmethod
    def fit_both(cls, X: Floats, others: Floats | None = None) -> tuple[Scale, Scale]:
        """The plain scale, and one that also bends the columns which a logarithm makes more normal.

        A column that is constant in `X` takes its unit from the rows of `others`.
        """
        ordered = np.sort(X, axis=0)
        centre, spread = moments_given_order(X, ordered)
        flat = spread == 0
        spread[flat] = 0 if others is None else _reach(others[:, flat] - centre[flat])
        spread[spread == 0] = 1
        nothing = np.empty(0)
        plain = cls(centre, spread, np.empty(0, np.int64), nothing, nothing)

        lowest = order_statistics(ordered, np.zeros(1))[0]
        heights = np.minimum(order_statistics(ordered, _PROBES) - lowest, FAR * spread) / spread
        fits = [_normality(heights) + _LEAST_GAIN]
        # A heap of rows at the lowest value would be thrown far from the rest by a small knee.
        heaped = heights[len(heights) // 5] == 0
        fits += [_normality(np.log1p(heights / k)) - (heaped & (k < 1)) for k in _KNEES]
        choice = np.where(flat, 0, np.argmax(fits, axis=0))
        bent = np.flatnonzero(choice)
        centre, spread = centre.copy(), spread.copy()
        centre[bent], spread[bent] = lowest[bent], spread[bent] * _KNEES[choice[bent] - 1]
        logs = np.log1p(heights[:, bent] / _KNEES[choice[bent] - 1])
        return plain, cls(centre, spread, bent, logs.mean(0), logs.std(0))

    def check(self) -> None:
        expect(self.centre.ndim == 1 and self.centre.shape == self.spread.shape, "scale")
        expect(self.bent.shape == self.log_centre.shape == self.log_spread.shape, "scale")
        expect(self.bent.ndim == 1 and (self.bent >= 0) & (self.bent < len(self.centre)), "scale")
        expect(np.r_[self.spread, self.log_spread] > 0, "scale")

    def __call__(self, X: Floats) -> Floats:
        Z = np.subtract(X, self.centre, order="C")
        np.clip(Z, *self._limits, out=Z)
        Z /= self.spread
        if len(self.bent):
            part = Z[:, self.bent]
            logs = np.copysign(np.log1p(np.abs(part)), part)
            Z[:, self.bent] = (logs - self.log_centre) / self.log_spread
        return Z

    @cached_property
    def _limits(self) -> tuple[Floats, Floats]:
        return -FAR * self.spread, FAR * self.spread

    def restore(self, z: Floats, noise: float, ceiling: float) -> Floats:
        """The mean, in the one column's own units, of values that scatter by `noise` about `z`.

        A logarithm is undone only up to `ceiling`, the largest z seen, and along a line from there,
        so that an extrapolation cannot explode.
        """
        if len(self.bent):
            logs = (z + np.array([[-noise], [noise]])) * self.log_spread + self.log_centre
            held = np.clip(logs, 0, np.clip(self.log_centre + ceiling * self.log_spread, 0, 30))
            z = (np.exp(held) * (1 + logs - held)).sum(0) / 2 - 1
        return self.centre + self.spread * z

    def log_slope(self, values: Floats) -> Floats:
        """The logarithm of the derivative at `values` of the one column."""
        slope = np.full(len(values), -np.log(self.spread[0]))
        if len(self.bent):
            heights = np.minimum(np.abs(values - self.centre), FAR * self.spread) / self.spread
            slope -= np.log1p(heights) + np.log(self.log_spread)
        return slope


def _reach(values: Floats) -> Floats:
    return np.abs(np.nan_to_num(values)).max(0, initial=0)


def _normality(probes: Floats) -> Floats:
    centred = probes - probes.mean(0)
    scores = _kernels.ndtri(_PROBES)
    return scores @ centred / np.sqrt(squared_norms(centred.T) * (scores @ scores) + 1e-200)


class Filler(Record, tag="regression.filler"):
    """Fills a gap with its mean given the rest of the row, under a few Gaussian factors.

    It also draws in the wildest values.
    """

    loadings: Floats  # d x factors, in units of the noise that the factors leave

    @classmethod
    def fit(cls, Z: Floats, rng: np.random.Generator) -> Filler:
        Z = np.clip(Z[systematic_sample(len(Z), 2000)], -8, 8)
        filled, rounds = np.nan_to_num(Z), 4 if np.isnan(Z).any() else 1
        varying = max(int(filled.any(0).sum()), 1)
        rank = max(min(_MOST_FACTORS, varying - 1, len(Z) // 4), 0)
        sketch = rng.standard_normal((len(Z), min(rank + 8, Z.shape[1])))
        for remaining in reversed(range(rounds)):
            basis = np.linalg.qr(filled.T @ (filled @ (filled.T @ sketch)))[0]
            projected = filled @ basis
            variances, directions = np.linalg.eigh(projected.T @ projected / len(Z))
            kept = slice(len(variances) - rank, None)
            left = squared_norms(filled).mean() - variances[kept].sum()
            noise = max(left / (varying - rank), 1e-3)
            strengths = np.sqrt(np.maximum(variances[kept] / noise - 1, 0))
            filler = cls(basis @ directions[:, kept] * strengths)
            if remaining:
                filled = filler(Z)
        return filler

    def check(self) -> None:
        expect(self.loadings.ndim == 2 and self.loadings.shape[1] <= _MOST_FACTORS, "factors")

    def length(self, step: Floats) -> float:
        """The Mahalanobis length of a step in the standardised columns."""
        along, rank = step @ self.loadings, self.loadings.shape[1]
        shared = along @ np.linalg.solve(np.eye(rank) + self.loadings.T @ self.loadings, along)
        precision = 1 + squared_norms(self.loadings).mean()
        return float(np.sqrt(max(step @ step - shared, 0) * precision))

    def completions(self, Z: Floats) -> Floats:
        """n x draws x d: each row with its gaps drawn, rather than set to their means."""
        shifted = (Z[:, None] - self._draws).reshape(-1, Z.shape[1])
        return self(shifted).reshape(len(Z), *self._draws.shape) + self._draws

    @cached_property
    def _draws(self) -> Floats:
        """A few fixed, evenly spread rows from the factor model."""
        d, rank = self.loadings.shape
        scores = _kernels.ndtri((np.arange(_GAP_DRAWS) + 0.5) / _GAP_DRAWS)
        noise = np.random.default_rng(0).permuted(np.tile(scores, (d + rank, 1)), axis=1)
        draws = (noise[:d] + self.loadings @ noise[d:]).T
        return draws / draws.std(axis=0)

    def __call__(self, Z: Floats) -> Floats:
        if Z.min() >= -_REACH and Z.max() <= _REACH:  # so there is no NaN either
            return Z
        gaps, (d, rank) = np.isnan(Z), self.loadings.shape
        Z = np.where(gaps, 0, Z.clip(-_REACH, _REACH))
        products = np.einsum("ja,jb->jab", self.loadings, self.loadings).reshape(d, rank**2)
        gappy = np.flatnonzero(gaps.any(1))
        for block in row_blocks(len(gappy), d + rank**2):
            rows = gappy[block]
            precision = (~gaps[rows] @ products).reshape(len(rows), rank, rank) + np.eye(rank)
            factors = np.linalg.solve(precision, (Z[rows] @ self.loadings)[:, :, None])[:, :, 0]
            Z[rows] += gaps[rows] * (factors @ self.loadings.T)
        return Z
