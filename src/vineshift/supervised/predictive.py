"""The fitted predictor: a mean, and for a number the distribution of the response around it.

The latent response is location(x) + spread(x) e. The residual e has a margin, and a pair copula
with the mean. The location is whatever gives the response that mean once it is in its support.
"""

from functools import cached_property

import numpy as np

from .. import _kernels
from .._io.records import Record, expect, expect_finite
from .._numerics.algebra import row_blocks, softmax
from .._runtime.tasks import by_blocks
from .._runtime.types import Floats, Longs
from ..margins.bank import FAR, MarginBank
from ..pairs.bank import HFUNC, HINV, LOG_PDF, PairBank
from ..shift.report import ShiftReport
from .model import Function, Mapped
from .preprocessing import Imputer, Standardiser
from .support import ResponseSupport
from .validation import Validation

_BISECTIONS = 9
_FARTHEST_SHIFT = 5  # of a location from its mean, as the inverse sinh of a number of spreads
_NODE_STRIDE = 6
_LOG_SPREAD_RANGE = -690, 400  # which keeps a spread, and its products, finite


class GapDraws(Record, tag="gap-draws"):
    """Completions of a row's missing features, over which its mean varies."""

    standardiser: Standardiser
    imputer: Imputer
    draws: Floats  # from the imputer's model, count x d
    columns: Longs  # of the features that are drawn

    def check(self) -> None:
        d = self.imputer.width(self.standardiser.width(self.draws.shape[1]))
        expect(len(self.draws) > 0 and self.columns.ndim == 1, "draws")
        expect((self.columns >= 0) & (self.columns < d), "drawn columns")
        expect_finite(self)

    def spread(self, mean: Function, features: Floats) -> Floats:
        """Every row takes every draw: a few trial draws would miss an effect in a tail."""
        (count, d), scale = self.draws.shape, self.standardiser
        spread, gaps = np.zeros(len(features)), np.isnan(features[:, self.columns])
        incomplete = np.flatnonzero(gaps.any(1))
        for block in row_blocks(len(incomplete), count * d):
            rows = incomplete[block]
            shifted = scale(features[rows, :d])[:, None] - self.draws
            drawn = self.imputer(shifted.reshape(-1, d)).reshape(shifted.shape)
            # Gaps are few, so only they are written.
            row, position = np.nonzero(gaps[rows])
            j = self.columns[position]
            values = drawn[row, :, j] + self.draws.T[j]
            whole = features[rows, None].repeat(count, 1)
            whole[row, :, j] = scale.centre[j, None] + scale.spread[j, None] * values
            means = mean(whole.reshape(-1, features.shape[1])).reshape(len(rows), count)
            spread[rows] = np.abs(means - means.mean(1, keepdims=True)).mean(1)
        return spread


class ScaleModel(Record, tag="scale-model"):
    """The size of a row's error: log-linear in two covariates, and larger for a novel row."""

    inputs: Function  # from features to what `roughness` and `novelty` read
    level: Function  # of the mean
    roughness: Function
    novelty: Function
    coefficients: Floats  # of 1, the level and the roughness
    growth: float  # of the variance, for each unit of novelty above 1
    gaps: GapDraws

    def check_width(self, d: int) -> None:
        width = self.inputs.width(d)
        expect(self.roughness.width(width) == self.novelty.width(width) == 1, "scale model")
        expect(self.level.width(1) == 1 and self.gaps.draws.shape[1] <= d, "scale model")
        expect(self.coefficients.shape == (3,) and 0 <= self.growth < 1e3, "spread")
        expect(np.abs(self.coefficients) < [1000, 3, 3], "spread")

    def covariates(self, features: Floats, mean: Floats) -> tuple[Floats, Floats]:
        """Those of the log spread, n x 3, and each row's factor for its novelty."""
        Z = self.inputs(features)
        covariates = np.c_[np.ones(len(Z)), self.level(mean[:, None]), self.roughness(Z)]
        return covariates, self.widening(self.novelty(Z)[:, 0])

    def widened(self, log_factor: float) -> ScaleModel:
        level = np.clip(self.coefficients[0] + log_factor, *_LOG_SPREAD_RANGE)
        return self.replace(coefficients=np.r_[level, self.coefficients[1:]])

    def widening(self, novelty: Floats) -> Floats:
        return np.sqrt(1 + self.growth * np.maximum(novelty - 1, 0))

    def spread(self, covariates: Floats, widening: Floats) -> Floats:
        return np.exp((covariates @ self.coefficients).clip(*_LOG_SPREAD_RANGE)) * widening


class Residuals(Record, tag="residuals"):
    """The residual's distribution given the mean, less its own conditional mean."""

    knots: Floats  # the mean's quantiles,
    knot_scores: Floats  # at these evenly spaced normal scores
    margin: MarginBank
    copula: PairBank  # of the mean and the residual
    grid: Floats  # the mean's scores at which conditional means are taken,
    nodes: Floats  # over these evenly spaced normal scores

    def check(self) -> None:
        expect(self.knots.shape == self.knot_scores.shape and np.diff(self.knots) >= 0, "knots")
        for axis in (self.knot_scores, self.grid, self.nodes):
            expect(axis.ndim == 1 and 1 < len(axis) < 1000 and (np.abs(axis) < FAR).all(), "scores")
        expect(len(self.margin) == len(self.copula) == 1, "residuals")
        expect_finite(self)

    def scores(self, mean: Floats) -> Floats:
        return knot_scores(mean, self.knots, self.knot_scores)

    def quantiles(self, scores: Floats, levels: Floats) -> Floats:
        """At normal scores `levels`, which is n x k or 1 x k."""
        return self._uncentred(scores, levels) - self._bias(scores)[:, None]

    def levels(self, scores: Floats, residuals: Floats) -> Floats:
        """The inverse of `quantiles`, for one residual a row, which may be infinite."""
        own = self._cells(scores, residuals)[0]
        levels = self.copula.evaluate(0, 0, HFUNC, np.column_stack([scores, own]), True)
        return np.where(np.isinf(residuals), np.copysign(FAR, residuals), levels)

    def log_density(self, scores: Floats, residuals: Floats) -> Floats:
        own, logs = self._cells(scores, residuals)
        return logs + self.copula.evaluate(0, 0, LOG_PDF, np.column_stack([scores, own]), True)

    def quadrature(self, scores: Floats) -> tuple[Floats, Floats]:
        """A few residuals for each row, and the masses that make them stand for all."""
        table = self._table[:, ::_NODE_STRIDE]
        masses = softmax(-(self.nodes[::_NODE_STRIDE] ** 2) / 2)
        rows = np.rint(np.interp(scores, self.grid, np.arange(len(self.grid)))).astype(int)
        return (table - (table @ masses)[:, None])[rows], masses

    def _cells(self, scores: Floats, residuals: Floats) -> tuple[Floats, Floats]:
        uncentred = residuals.clip(-1e100, 1e100) + self._bias(scores)
        own, _, logs = self.margin.cells(uncentred[:, None])
        return own[0], logs

    def _uncentred(self, scores: Floats, levels: Floats) -> Floats:
        points = np.stack(np.broadcast_arrays(scores[:, None], levels), axis=2)
        own = self.copula.evaluate(0, 0, HINV, points.reshape(-1, 2), True)
        return self.margin.values(own[None]).reshape(points.shape[:2])

    def _bias(self, scores: Floats) -> Floats:
        return np.interp(scores, self.grid, self._table @ softmax(-(self.nodes**2) / 2))

    @cached_property
    def _table(self) -> Floats:
        return self._uncentred(self.grid, self.nodes[None])


def knot_scores(mean: Floats, knots: Floats, scores: Floats) -> Floats:
    # A run of equal knots stands for the middle of its scores.
    middles = np.searchsorted(knots, knots) + np.searchsorted(knots, knots, "right") - 1
    return np.interp(mean, knots, scores[0] + middles * (scores[1] - scores[0]) / 2)


class Conditional:
    """The distributions of some rows' responses."""

    def __init__(
        self, mean: Floats, spread: Floats, residuals: Residuals, support: ResponseSupport
    ) -> None:
        self.mean, self.spread, self.residuals, self.support = mean, spread, residuals, support
        self.scores = residuals.scores(mean)
        self.location = self._located(mean) if support.bounded else mean

    def quantiles(self, levels: Floats) -> Floats:
        spread = self.spread[:, None]
        latent = self.location[:, None] + spread * self.residuals.quantiles(self.scores, levels)
        return self.support.values(latent, spread)

    def log_density(self, y: Floats) -> Floats:
        lower, upper, logs = self._cells(y)
        result = self.residuals.log_density(self.scores, lower) - np.log(self.spread)
        if len(wide := np.flatnonzero(lower < upper)):
            low, high = (self.residuals.levels(self.scores[wide], e[wide]) for e in (lower, upper))
            masses = _kernels.split_normal_intervals(low, high, np.zeros(len(wide)))[0]
            # Far in a tail both ends share a level, and the density is the better guide.
            capped = result[wide].clip(max=0)
            result[wide] = np.where(low < high, masses, capped)
        return result + logs

    def latent_errors(self, y: Floats, shares: Floats) -> Floats:
        """Each response's latent value less its location; within a cell, the given share along."""
        lower, upper, _ = self._cells(y)
        if len(wide := np.flatnonzero(lower < upper)):
            low, high = (self.residuals.levels(self.scores[wide], e[wide]) for e in (lower, upper))
            levels = _kernels.split_normal_intervals(low, high, shares[wide])[1].clip(-5, 5)
            drawn = self.residuals.quantiles(self.scores[wide], levels[:, None])[:, 0]
            lower[wide] = drawn.clip(lower[wide], upper[wide])
        return lower * self.spread

    def _cells(self, y: Floats) -> tuple[Floats, Floats, Floats]:
        *ends, logs = self.support.cells(y, self.spread)
        with np.errstate(over="ignore"):
            lower, upper = ((end - self.location) / self.spread for end in ends)
        return lower, upper, logs

    def _located(self, mean: Floats) -> Floats:
        residuals, masses = self.residuals.quadrature(self.scores)
        spread, support, location = self.spread[:, None], self.support, mean.copy()
        latent = mean[:, None] + spread * residuals
        moved = (latent.clip(support.low, support.high) - latent) @ masses
        near = np.flatnonzero(np.abs(moved) > 1e-4 * self.spread)
        latent, spread, wanted = latent[near], spread[near], mean[near, None]

        def excess(shift: Floats) -> Floats:
            values = support.values(latent + spread * np.sinh(shift), spread)
            return (values - wanted) @ masses[:, None]

        shift, step = np.zeros((len(near), 1)), _FARTHEST_SHIFT / 2
        for _ in range(_BISECTIONS):
            shift -= step * np.sign(excess(shift))
            step /= 2
        location[near] += (spread * np.sinh(shift))[:, 0]
        return location


class Noise(Record, tag="noise"):
    scale: ScaleModel
    residuals: Residuals
    support: ResponseSupport


class Predictor(Record, tag="predictor"):
    encoder: Function  # from a table's columns to features
    function: Function  # from features to the mean, or to the classes' probabilities
    noise: Noise | None  # None for classes
    validation: Validation
    shift: ShiftReport | None
    thresholds: Floats | None = None  # of sets of classes, for evenly spaced shares of misses
    given: int = 0  # further columns, with predictions by the user's own model
    sensors: Mapped | None = None  # of the table, if that model also predicts the mapped rows

    def check(self) -> None:
        d = self.encoder.width(self.n_inputs + self.given)
        expect(self.given >= 0 and (not self.sensors or self.sensors.width(self.n_inputs)), "map")
        expect(self.function.width(d) == 1 or self.noise is None, "outputs")
        if self.thresholds is not None:
            expect(self.thresholds.ndim == 1 and len(self.thresholds) > 1, "thresholds")
        if self.noise is not None:
            self.noise.scale.check_width(d)

    @property
    def n_inputs(self) -> int:
        return len(self.validation.columns)

    def outputs(self, X: Floats) -> Floats:
        return by_blocks(self.function, self.encoder(X))

    def mean(self, X: Floats) -> Floats:
        return self.outputs(X)[:, 0]

    def novelty(self, X: Floats) -> Floats:
        assert self.noise is not None
        scale = self.noise.scale
        return by_blocks(lambda part: scale.novelty(scale.inputs(part))[:, 0], self.encoder(X))

    def quantiles(self, X: Floats, levels: Floats) -> Floats:
        """The responses at normal scores `levels`, which is n x k or 1 x k."""
        return self._conditional(X).quantiles(levels)

    def mean_and_quantiles(self, X: Floats, levels: Floats) -> Floats:
        given = self._conditional(X)
        return np.c_[given.mean, given.quantiles(levels)]

    def log_density(self, X: Floats, y: Floats) -> Floats:
        return self._conditional(X).log_density(y)

    def _conditional(self, X: Floats) -> Conditional:
        assert self.noise is not None
        scale = self.noise.scale

        def moments(features: Floats) -> Floats:
            mean = self.function(features)[:, 0]
            spread = scale.spread(*scale.covariates(features, mean))
            return np.c_[mean, np.hypot(spread, scale.gaps.spread(self.function, features))]

        mean, spread = by_blocks(moments, self.encoder(X)).T
        return Conditional(mean, spread, self.noise.residuals, self.noise.support)
