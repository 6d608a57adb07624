"""How large the target's errors are: the source's spread, refitted to held-out labels."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._numerics.algebra import distances
from .._runtime.types import Floats, Longs
from .contest import Contest
from .mixture import Surroundings, widening
from .policies import probes
from .response import Residuals, fit_spread
from .source import Source, least_error

FEW_LABELS = 12  # with fewer, the spread still leans on the source's


class Calibration(NamedTuple):
    surroundings: Surroundings
    spread: Floats
    residuals: Residuals | None = None
    reach: float = 1.0  # errors on the whole target, over those held out among its labels


def doubt(source: Source, predicted: Floats, weights: Floats, strangeness: float) -> float:
    """The log of the factor by which unverified errors are taken to exceed the source's.

    It grows as the candidates' predictions disagree, and as the target looks unlike the source.
    """
    shares = 0.9 * weights + 0.1 / len(weights)
    apart = np.median(shares @ np.abs(predicted - weights @ predicted))
    usual = np.average(np.abs(source.errors), weights=source.weights) + least_error(source.knots)
    return float(np.log(np.hypot(1, min(apart / usual, 1e6))) + 0.7 * np.clip(strangeness, 0, 2))


def calibrate(
    source: Source, start: Calibration, contest: Contest, errors: Floats, X: Floats, knots: Floats
) -> Calibration:
    """Refit the spread to held-out `errors`. `X` holds typical target rows."""
    sample, view, around = contest.sample, source.learned[0].views[0], start.surroundings
    Z, n = around.inputs(view, sample.X), len(errors)
    points = Z * view.expansion.relevance
    folds: Longs = np.arange(n) if contest.folds.of_row is None else contest.folds.of_row
    apart = np.where(folds[:, None] == folds, np.inf, distances(points, points)).min(1)
    novelty = np.minimum(around.novelty(view, Z), apart / around.usual)
    mean, errors = sample.y - errors, errors / widening(novelty)
    cues = around.cues(mean, around.roughness(Z))
    sizes = np.hypot(errors, least_error(sample.y))
    # Dependent rows say less about the shape of the errors than their number suggests.
    weights = sample.weights * (len(np.unique(folds)) / n) ** 0.7
    spread = fit_spread(sizes, weights, cues, 0.8 * start.spread[1:], 8)
    standard = errors / np.exp(spread[0] + cues @ spread[1:])

    own, borrowed = (np.mean(b[0] + cues @ b[1:]) for b in (spread, start.spread))
    spread[0] += np.log1p(1.5 / len(np.unique(folds)))  # the spread is itself uncertain
    if n < FEW_LABELS:
        # A handful of errors can all be small by luck.
        share = 0.8 * (1 - n / FEW_LABELS) ** 2
        spread[0] += np.logaddexp(np.log(1 - share), borrowed - own + np.log(share))
    reach = 1.0
    if contest.folds.of_row is not None:
        # One stretch of rows may be a calm one, and may show only a corner of the target.
        others = distances(around.inputs(view, X) * view.expansion.relevance, points).min(1)
        floor = 0.05 * around.usual
        farther = (np.median(others) + floor) / (np.median(apart) + floor)
        calm = 1.5 / len(np.unique(folds)) * np.clip(borrowed - own, 0, 1.5)
        reach = float(np.clip(farther, 1, 6) ** 0.75 * np.exp(calm))
        spread[0] += np.log(reach)
    around = around.replace(labelled=probes(points, 500).copy())
    return Calibration(around, spread, Residuals.of(standard, mean, weights, knots), reach)
