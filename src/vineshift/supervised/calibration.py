"""Fitting the distribution of a response's errors: to the source's, and then to the target's."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .. import _kernels
from .._numerics.algebra import distances, softmax
from .._numerics.robust import NORMAL_MAD
from .._runtime.batching import systematic_sample
from .._runtime.types import Floats
from ..margins.fit import adaptive_kde
from ..pairs.bank import PairBank
from ..pairs.fit import Edges, fit_stacked
from .learners.boosting import fit_boosting
from .learners.process import basis_points
from .model import Clip, Columns, Function, Log, NearestDistance, chain
from .predictive import Conditional, GapDraws, Noise, Residuals, ScaleModel, knot_scores
from .source import Source
from .support import ResponseSupport

_KNOT_SCORES = np.linspace(-2.5, 2.5, 41)
_GRID, _NODES = np.linspace(-2.5, 2.5, 41), np.linspace(-6, 6, 193)
_MOST_ROWS = 3000
# What the source's residuals count for, and how many stand for them.
_BORROWED_WEIGHT, _BORROWED_COUNT = 30, 600
_FEWEST_LINKED = 30
_LABELLED_POINTS = 128  # that novelty is measured from
_GAP_DRAWS = 12
_USUAL = 0.95  # the share of training rows with a novelty below 1
_GROWTH = 0.25
_SMOOTHEST = 0.2  # of the size that a row's level alone would give its error
_LARGEST_RATIO = 6  # of an error to its expected size, in fitting that size
# The precisions of slopes about 0 in the source, and about those in the target.
_SOURCE_PRECISION, _TARGET_PRECISION = 1, 8
_JITTER = 0.12  # so that coarse data do not give a distribution that falls beside the values
_GUARD_ROWS = 3
_NORMAL_SIZE = np.sqrt(2 / np.pi)  # the mean absolute value of a standard normal
# Of the log error: with no shift, and for each unit expected of it.
_PRIOR_SD, _PRIOR_SD_SLOPE = 0.15, 0.6
_CARRIED_SLOPES = 0.85
_UNCOVERED = 0.6  # the log of how much larger errors are, at least, where there is no label
_UNCOVERED_POWER = 4  # so that this matters only if little of the target is near a label
_PRIOR_FREEDOM = 3  # of the t prior on the log error
_SCORING_STEPS, _SLOPE_RANGE = 12, (-1, 2)  # in fitting the scale model
_NOVELTY_PROBES, _GUARD_POINTS = 600, 16
_MARGIN_DIVISOR = 8  # a mean stays this fraction of a nearby error inside a bound
_HEAVY = 3  # the root mean square of residuals over their median size, from which tails are heavy
_IRREDUCIBLE_LOG_SD = (
    0.25  # by which the log error on new rows differs from that on any number of labels
)


class HeldOut(NamedTuple):
    """Rows, and their predictions by models that never saw them."""

    y: Floats
    mean: Floats
    weights: Floats
    covariates: Floats
    widening: Floats


class ResidualSample(NamedTuple):
    values: Floats
    scores: Floats  # of the means
    weights: Floats


class EffectiveSample(NamedTuple):
    """What held-out errors on labelled rows are worth."""

    independent: float = 0.0  # as many independent rows would tell as much
    covered: float = 1.0  # the share of the target that they span
    optimism: float = 0.0  # the log of how much larger errors on new rows tend to be


class Calibration(NamedTuple):
    noise: Noise
    sample: ResidualSample
    sizes: Floats  # of the errors as they were observed, over their spreads
    covariates: Floats


def within(support: ResponseSupport, y: Floats, mean: Floats) -> Function | None:
    """Keeps a mean off the support's ends, by a share of the errors that were made near them."""
    if not support.bounded:
        return None
    order, errors = np.argsort(mean), np.abs(y - mean.clip(support.low, support.high))
    count, ends = 1 + len(y) // 10, np.isfinite([support.low, support.high])
    near = np.array([errors[order[:count]].mean(), errors[order[-count:]].mean()])[ends].min()
    margin = float(min(near, support.high - support.low) / _MARGIN_DIVISOR)
    return Clip(support.low + margin, support.high - margin, margin)


def calibrate_source(source: Source, support: ResponseSupport, linked: bool) -> Calibration:
    """Without `linked`, the residual is independent of the mean."""
    ensemble, rows = source.ensemble, systematic_sample(len(source.sample), _MOST_ROWS)
    y, mean, weights = source.sample.Y[rows, 0], source.held_out[rows], source.sample.weights[rows]
    mean = chain(within(support, y, mean[:, 0]))(mean)
    (level, power), first, last = source.level, ensemble.scales[0], ensemble.scales[-1]
    sizes = np.abs(y - mean[:, 0] - np.median(y - mean[:, 0])) / source.noise
    sizes *= np.exp(-power * level(mean)[:, 0])
    sizes /= np.minimum(sizes, _LARGEST_RATIO * np.median(sizes)).mean() or 1
    excess = np.minimum(sizes, _LARGEST_RATIO)[:, None] - 1
    Z, folds = last.task.Z[rows], last.task.folds[rows]
    task = replace(last.task, Z=Z, Y=excess, weights=weights, folds=folds)
    kernel, centres = ensemble.basis.kernel, ensemble.basis.centres
    rough = fit_boosting(task, kernel.inverse_lengths, depth=3, leaf=20)
    log = Log(_SMOOTHEST - 1, _SMOOTHEST)
    # A basis point lies beside the rows that it was made from, so those look to the next one.
    probes = Z[systematic_sample(len(y), _NOVELTY_PROBES)]
    apart = np.sort(distances(probes * kernel.inverse_lengths, centres))
    neighbour = 1 if len(centres) > max(1, len(y) / 2) else 0  # a probe may be a centre itself
    usual = float(np.quantile(apart[:, neighbour], _USUAL)) or 1.0
    drawn = np.flatnonzero(~np.isin(source.encoder.origins, source.encoder.incomplete))
    scale = ScaleModel(
        inputs=chain(Columns(0, task.Z.shape[1]), last.inputs),
        level=level,
        roughness=chain(rough.function, log),
        novelty=NearestDistance(kernel.inverse_lengths, centres, usual),
        coefficients=np.zeros(3),
        growth=_GROWTH,
        gaps=GapDraws(first.standardiser, first.imputer, first.imputer.draws(_GAP_DRAWS), drawn),
    )
    covariates = np.column_stack([np.ones(len(y)), level(mean), log(rough.held_out)])
    held = HeldOut(y, mean[:, 0], weights, covariates, np.ones(len(y)))

    def rescaled(errors: Floats) -> ScaleModel:
        found, standard_errors = _log_linear(held, errors, np.zeros(2), _SOURCE_PRECISION)
        # A slope within twice its standard error would only unsettle a skewed error's quantiles.
        kept = np.sqrt(np.maximum(1 - (2 * standard_errors / (np.abs(found) + 1e-50)) ** 2, 0))
        return _with_slopes(scale.replace(coefficients=found), found * kept, covariates.mean(0))

    noise, sample = _fit_noise(held, rescaled, _knots(held.mean), support, None, linked)
    sizes = np.abs(y - held.mean) / noise.scale.spread(covariates, held.widening)
    return Calibration(noise=noise, sample=sample, sizes=sizes, covariates=covariates)


def beside_labels(
    scale: ScaleModel, labelled: Floats, unlabelled: Floats
) -> tuple[ScaleModel, Floats]:
    """With novelty measured from the labelled rows too, and their own widening when held out."""
    known, seeds = scale.novelty, systematic_sample(len(labelled), _LABELLED_POINTS)
    assert isinstance(known, NearestDistance)
    Z = scale.inputs(np.r_[labelled, unlabelled[:_LABELLED_POINTS]])
    points, own = basis_points(Z * known.inverse_lengths, seeds), Z[: len(labelled)]
    apart = distances(own * known.inverse_lengths, points) / known.usual
    apart[seeds, range(len(seeds))] = np.inf
    widening = scale.widening(np.minimum(known(own)[:, 0], apart.min(1)))
    return scale.replace(novelty=known.replace(centres=np.r_[known.centres, points])), widening


def calibrate_target(
    start: Calibration, scale: ScaleModel, means: Floats, held: HeldOut | None, *,
    expected: float, effective: EffectiveSample, support: ResponseSupport, linked: bool,
) -> tuple[Noise, float]:  # fmt: skip
    """From the log factor by which errors are `expected` to grow, and `held`, if there are labels.

    `means` are predictions of the whole target. Also gives how many times larger errors on all of
    it are taken to be than those on the labelled part.
    """
    log_factor, log_sd, log_inflation = expected, _PRIOR_SD + _PRIOR_SD_SLOPE * expected, 0.0
    # New errors do not follow the source's pattern.
    centre = start.covariates.mean(0)
    scale = _with_slopes(
        scale, scale.coefficients * _CARRIED_SLOPES * np.exp(-expected / 2), centre
    )
    if held is not None:
        held = held._replace(weights=held.weights * effective.independent / len(held.y))
        errors = held.y - held.mean
        centre = np.average(held.covariates, axis=0, weights=held.weights)
        slopes = _log_linear(held, errors, scale.coefficients[1:], _TARGET_PRECISION)[0]
        scale = _with_slopes(scale, slopes, centre)
        spreads = scale.spread(held.covariates, held.widening)
        sizes = np.abs(errors) / np.maximum(spreads, 1e-250 * np.abs(errors))
        own = np.average(sizes, weights=held.weights)
        seen = np.log(max(own, 1e-100) / (start.sizes.mean() or 1))
        variation = np.clip(start.sizes.std() / (start.sizes.mean() or 1), _NORMAL_SIZE, 2)
        log_factor, log_sd = _posterior_moments(
            expected, log_sd, seen, variation / np.sqrt(effective.independent)
        )
        log_inflation = (1 - effective.covered) * max(_UNCOVERED, expected - log_factor)
        # However exact the labelled part is, the rest keeps a share of the expected error.
        log_inflation = max(
            log_inflation,
            expected - log_factor + _UNCOVERED_POWER * np.log(1 - effective.covered + 1e-300),
        )
        log_sd = np.hypot(log_sd, _IRREDUCIBLE_LOG_SD + min(log_inflation, 2) / 4)
    scale = scale.widened(log_factor)

    # Error that the source did not have is taken to be normal, and its size to be uncertain.
    count = _BORROWED_COUNT
    rows = np.resize(systematic_sample(len(start.sample.values), count), count)
    values, scores, weights = (part[rows] for part in start.sample)
    kept, (extra, factors) = np.exp(-max(log_factor, 0)), _normal_noise((2, len(rows)), seed=1)
    values = (kept * values + np.sqrt(1 - kept**2) * extra / _NORMAL_SIZE) * np.exp(
        log_sd * factors
    )
    total = start.sample.weights.sum() if held is None else _BORROWED_WEIGHT
    borrowed = ResidualSample(values, scores, weights * min(total, len(rows)) / weights.sum())
    if held is None:
        return Noise(scale, _fit_residuals(borrowed, _knots(means), linked), support), 1.0
    noise = _fit_noise(held, lambda _: scale, _knots(means), support, borrowed, linked)[0]
    return noise.replace(scale=scale.widened(log_inflation + effective.optimism)), float(
        np.exp(log_inflation)
    )


def _with_slopes(scale: ScaleModel, coefficients: Floats, centre: Floats) -> ScaleModel:
    """With the slopes among these coefficients, and the same spread as before at `centre`."""
    level = coefficients[0] + centre @ (scale.coefficients - coefficients)
    return scale.replace(coefficients=np.r_[level, coefficients[1:]])


def _posterior_moments(
    expected: float, log_sd: float, seen: float, error: float
) -> tuple[float, float]:
    """The posterior mean and deviation under a t prior, which gives way to a far observation."""
    grid = seen + error * _NODES
    squares = ((grid - expected) / log_sd) ** 2 / _PRIOR_FREEDOM
    weights = softmax(-(_PRIOR_FREEDOM + 1) / 2 * np.log1p(squares) - _NODES**2 / 2)
    mean = float(weights @ grid)
    return mean, float(np.sqrt(weights @ (grid - mean) ** 2))


def _fit_noise(
    held: HeldOut, rescaled: Callable[[Floats], ScaleModel], knots: Floats,
    support: ResponseSupport, borrowed: ResidualSample | None, linked: bool,
) -> tuple[Noise, ResidualSample]:  # fmt: skip
    """By stochastic EM, where an end or a whole number hides the latent response."""
    errors, scores = held.y - held.mean, knot_scores(held.mean, knots, _KNOT_SCORES)
    shares = _kernels.ndtr(_normal_noise(len(errors), seed=2))
    rounds = 2 if support.softness else 3 if support.bounded or support.whole else 1
    for step in range(rounds):
        scale = rescaled(errors)
        spread = scale.spread(held.covariates, held.widening)
        sample = both = ResidualSample((errors / spread).clip(-1e6, 1e6), scores, held.weights)
        if step == 0 and not support.softness:
            # EM would take many steps to move a heap of rows clear of the end that holds them.
            sides = np.select([held.y == support.high, held.y == support.low], [1, -1])
            sample = both = sample._replace(values=sample.values + sides * -np.log(shares) * 2)
        if borrowed is not None:
            both = ResidualSample(*map(np.concatenate, zip(sample, borrowed, strict=True)))
        residuals = _fit_residuals(both, knots, linked)
        if step + 1 < rounds:
            given = Conditional(held.mean, spread, residuals, support)
            errors = given.latent_errors(held.y, shares)
    return Noise(scale, residuals, support), sample


def _log_linear(
    held: HeldOut, errors: Floats, prior: Floats, precision: float
) -> tuple[Floats, Floats]:
    """Coefficients of the log of the errors' size, and their standard errors, by Fisher scoring.

    `precision` is the precision with which the slopes are held to `prior`.
    """
    weights, middle = held.weights, np.median(errors) if len(errors) > _FEWEST_LINKED else 0
    errors = (errors - middle) / held.widening
    logs = np.log(np.abs(errors) + 1e-12 * np.abs(held.y).max() + 1e-290)
    centre = np.r_[0, np.average(held.covariates[:, 1:], axis=0, weights=weights)]
    design, precisions = held.covariates - centre, np.r_[0, precision, precision]
    inverse = np.linalg.inv(design.T @ (design * weights[:, None]) + np.diag(precisions))
    start = np.r_[np.quantile(logs - design[:, 1:] @ prior, 3 / 4), prior]
    found = start.copy()
    for _ in range(_SCORING_STEPS):
        excess = np.exp(np.minimum(logs - design @ found, np.log(_LARGEST_RATIO))) - 1
        found += inverse @ (design.T @ (weights * excess) - precisions * (found - start))
        found[1:] = found[1:].clip(*_SLOPE_RANGE)
    found[0] -= centre @ found
    return found, np.sqrt(np.average(excess**2, weights=weights) * inverse.diagonal())


def _knots(means: Floats) -> Floats:
    return np.quantile(means, _kernels.ndtr(_KNOT_SCORES))


def _fit_residuals(sample: ResidualSample, knots: Floats, linked: bool) -> Residuals:
    values, scores, weights = sample
    values = values + _JITTER * _normal_noise(len(values), seed=0)
    # A few normal pseudo-rows keep the margin proper when residuals are scarce or all equal.
    guard = _kernels.ndtri((np.arange(_GUARD_POINTS) + 1 / 2) / _GUARD_POINTS) / _NORMAL_SIZE
    padded = np.r_[values, guard]
    masses = np.r_[weights, np.full(_GUARD_POINTS, _GUARD_ROWS / _GUARD_POINTS)]
    order = np.argsort(padded, kind="stable")[None]
    margin = adaptive_kde(padded[order], masses[order] / masses.max(), heavy_tails=False)
    # Under heavy tails, the least noise in a copula would move each conditional mean a long way.
    apart = np.abs(values - np.median(values))
    linked &= bool(np.sqrt(np.mean(apart**2)) < _HEAVY * np.median(apart) / NORMAL_MAD)
    copula = PairBank.gaussian(np.zeros(1))
    if linked and weights.sum() >= _FEWEST_LINKED:
        both = np.array([scores, margin.scores(values[:, None])[0].clip(-5, 5)])
        first = np.zeros(1, np.int32)
        copula = fit_stacked(Edges(both, first, first + 1, weights / weights.max())).bank
    grids = {"knot_scores": _KNOT_SCORES, "grid": _GRID, "nodes": _NODES}
    return Residuals(knots=knots, margin=margin, copula=copula, **grids)


def _normal_noise(shape: int | tuple[int, int], seed: int) -> Floats:
    return np.random.default_rng(seed).standard_normal(shape)
