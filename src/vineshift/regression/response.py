"""The response vine: from a row's summary to the whole distribution of its response.

The response is the summary plus a spread times a residual. The residual has a margin, and a pair
copula joins it to the summary, so that its shape can differ between low and high predictions.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from .. import _kernels
from .._io.records import Record, expect
from .._numerics.robust import order_statistics
from .._runtime.batching import systematic_sample
from .._runtime.types import Floats
from ..margins.bank import MarginBank
from ..margins.fit import adaptive_kde
from ..pairs.bank import HINV, LOG_PDF, PairBank
from ..pairs.fit import Edges, fit_stacked

_SUMMARY_SCORES = np.linspace(-2.5, 2.5, 41)
_NODES = np.linspace(-6, 6, 193)
_BORROWED_ROWS = 30  # what the source's residuals count for, against the target's own
_MOST_RESIDUALS = 4000
_FIRST = np.zeros(1, np.int32)


class Level(Record, tag="regression.level"):
    """The log of a prediction's height above the lowest response. Noise often grows with it."""

    lowest: float
    knee: float

    @classmethod
    def fit(cls, y: Floats) -> Level:
        lowest, upper = order_statistics(np.sort(y)[:, None], np.array([0, 0.75]))[:, 0]
        return cls(float(lowest), 0.02 * float(upper - lowest or np.ptp(y)) or 1.0)

    def check(self) -> None:
        expect(self.knee > 0, "level")

    def __call__(self, mean: Floats) -> Floats:
        return np.log1p(np.clip(mean - self.lowest, 0, 1e12 * self.knee) / self.knee)


def fit_spread(
    errors: Floats, weights: Floats, cues: Floats, prior: Floats, firmness: float
) -> Floats:
    """Coefficients b with E|error| = exp(b[0] + cues b[1:]), by Fisher scoring.

    `firmness` is the precision with which the slopes are held to `prior`.
    """
    sizes, centre = np.abs(errors), weights @ cues / weights.sum()
    design = np.column_stack([np.ones(len(sizes)), cues - centre])
    held = np.r_[0, np.full(len(prior), firmness)]
    information = design.T @ (design * weights[:, None]) + np.diag(held)
    relative = sizes * np.exp(-design[:, 1:] @ prior)
    start = np.r_[np.log(weights @ relative / weights.sum() + 1e-300), prior]
    found = start.copy()
    for _ in range(12):
        ratios = np.exp(np.minimum(np.log(sizes + 1e-300) - design @ found, np.log(6)))
        found += np.linalg.solve(
            information, design.T @ (weights * (ratios - 1)) - held * (found - start)
        )
        found[1:] = np.clip(found[1:], -1, 2)
    found[0] -= centre @ found[1:]
    return found


class Residuals(Record, tag="regression.residuals"):
    """One domain's held-out residuals, divided by their spread, beside the summary's scores."""

    values: Floats
    scores: Floats
    weights: Floats

    def check(self) -> None:
        expect(self.values.ndim == 1 and len(self.values) > 0, "residuals")
        expect(self.values.shape == self.scores.shape == self.weights.shape, "residuals")

    @classmethod
    def of(cls, values: Floats, summaries: Floats, weights: Floats, knots: Floats) -> Residuals:
        rows = systematic_sample(len(values), _MOST_RESIDUALS)
        return cls(values[rows], _scores(summaries[rows], knots), weights[rows])


def summary_knots(summaries: Floats) -> Floats:
    """The summary's margin, as its quantiles at evenly spaced normal scores."""
    return np.quantile(summaries, _kernels.ndtr(_SUMMARY_SCORES))


def _scores(summaries: Floats, knots: Floats) -> Floats:
    # A run of equal knots stands for the middle of its scores.
    middles = np.searchsorted(knots, knots) + np.searchsorted(knots, knots, "right") - 1
    return np.interp(
        summaries, knots, _SUMMARY_SCORES[0] + middles * np.diff(_SUMMARY_SCORES)[0] / 2
    )


class Location(NamedTuple):
    mean: Floats
    spread: Floats


class ResponseVine(Record, tag="regression.response-vine"):
    knots: Floats  # the summary's margin
    margin: MarginBank  # the residual's
    copula: PairBank  # (summary, residual)

    @classmethod
    def fit(
        cls, knots: Floats, source: Residuals, target: Residuals | None, linked: bool
    ) -> ResponseVine:
        """The target's factors, shrunk toward the source's. Without `linked`, no copula."""
        values, scores, weights = source.values, source.scores, source.weights
        if target is not None:
            borrowed = weights * min(1, _BORROWED_ROWS / weights.sum())
            values, scores = np.r_[values, target.values], np.r_[scores, target.scores]
            weights = np.r_[borrowed, target.weights]
        values = _blurred(values, scores, weights)
        margin = _residual_margin(values, weights)
        copula = PairBank.gaussian(np.zeros(1))
        if linked and len(values) >= 30:
            both = np.array([scores, margin.scores(values[:, None])[0].clip(-5, 5)])
            copula = fit_stacked(Edges(both, _FIRST, _FIRST + 1, weights / weights.max())).bank
        return cls(knots, margin, copula)

    def check(self) -> None:
        expect(self.knots.shape == _SUMMARY_SCORES.shape and np.diff(self.knots) >= 0, "summary")
        expect(len(self.margin) == len(self.copula) == 1, "response vine")

    def quantiles(self, at: Location, levels: Floats) -> Floats:
        """The responses at normal scores `levels`, which is n x k or 1 x k."""
        scores = _scores(at.mean, self.knots)
        centred = self._residuals(scores, levels) - self._bias(scores)[:, None]
        return at.mean[:, None] + at.spread[:, None] * centred

    def log_density(self, at: Location, y: Floats) -> Floats:
        scores = _scores(at.mean, self.knots)
        reach = 1e100 * np.minimum(at.spread, 1e200)
        residuals = np.clip(y - at.mean, -reach, reach) / at.spread + self._bias(scores)
        own, _, log_margin = self.margin.cells(residuals[:, None])
        log_copula = self.copula.evaluate(0, 0, LOG_PDF, np.column_stack([scores, own[0]]), True)
        return log_margin + log_copula - np.log(at.spread)

    def _residuals(self, scores: Floats, levels: Floats) -> Floats:
        points = np.stack(np.broadcast_arrays(scores[:, None], levels), axis=2)
        own = self.copula.evaluate(0, 0, HINV, points.reshape(-1, 2), True)
        return self.margin.values(own[None]).reshape(points.shape[:2])

    def _bias(self, scores: Floats) -> Floats:
        """The residual's conditional mean. It is taken off, so that the mean is the summary."""
        return np.interp(scores, *self._biases)

    @cached_property
    def _biases(self) -> tuple[Floats, Floats]:
        grid, masses = np.linspace(-2.5, 2.5, 81), np.exp(-(_NODES**2) / 2)
        return grid, self._residuals(grid, _NODES[None]) @ (masses / masses.sum())


def _blurred(values: Floats, scores: Floats, weights: Floats) -> Floats:
    """Residuals with noise as large as their systematic part, and never none.

    That part is taken off later, but remains an error of the prediction. With coarse inputs or a
    coarse response, a sharp distribution would then fall just beside the values that occur.
    """
    bins = np.rint(2 * scores).astype(int) + 5
    totals, sums = np.bincount(bins, weights), np.bincount(bins, weights * values)
    chance = np.bincount(bins, (weights * (values - (sums / (totals + 1e-100))[bins])) ** 2)
    systematic = np.sum((sums**2 - 3 * chance) / (totals + 1e-100)) / weights.sum()
    noise = np.random.default_rng(0).standard_normal(len(values))
    return values + np.sqrt(0.02 + max(systematic, 0) * (len(values) > 200)) * noise


def _residual_margin(values: Floats, weights: Floats) -> MarginBank:
    """A few normal pseudo-rows keep it smooth and proper when residuals are scarce or all equal."""
    guard = 1.25 * _kernels.ndtri((np.arange(16) + 0.5) / 16)
    values, weights = np.r_[values, guard], np.r_[weights, np.full(16, 0.25)]
    order = np.argsort(values, kind="stable")
    return adaptive_kde(values[None, order], weights[None, order] / weights.max(), False)
