"""The pipeline from rows to a predictor, for a number or for classes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._data.domains import Domains, Rows
from .._rows.folds import variance_shares
from .._runtime.batching import systematic_sample
from .._runtime.types import Floats
from ..shift.report import ShiftReport
from .averaging import Average, Corrected, Labelled
from .calibration import (
    Calibration,
    EffectiveSample,
    HeldOut,
    beside_labels,
    calibrate_source,
    calibrate_target,
    within,
)
from .class_sets import thresholds
from .drift import Drifting
from .hypotheses import SENSORS
from .labels import coverage
from .model import Columns, Function, Stack, chain
from .predictive import Noise, Predictor
from .priors import linear_in, priors_for
from .sample import Sample, most_rows
from .source import Source, fit_source, with_own_model
from .support import ResponseSupport
from .target import OwnPredictions, Target
from .validation import validate_source, validate_target

_TAIL = 0.995  # the quantile of the source's errors up to which a label is never doubted


@dataclass(frozen=True)
class Settings:
    alpha: float = 0.05
    assume: str = "auto"
    seed: int = 0
    linked: bool = True  # whether the residual has a copula with the mean
    kind: str | None = None
    bounds: Any = None
    frozen: bool = False  # whether the user's model may have been trained on the source's rows


class SourceFit(NamedTuple):
    """What is learned from the source, once, for any number of targets."""

    source: Source
    calibration: Calibration | None  # None for classes

    @property
    def tail(self) -> float:
        if self.calibration is None:
            return np.inf
        sizes = self.calibration.sizes
        return float(np.quantile(sizes, _TAIL) / (np.median(sizes) or 1))


def labelled_rows(rows: Rows) -> Rows:
    """Those with a response, or as many of them as the learners use."""
    assert rows.y is not None
    known = np.flatnonzero(~np.isnan(rows.y.reshape(len(rows), -1)).all(1))
    return rows[known[systematic_sample(len(known), most_rows(rows.X.shape[1]))]]


def learn_source(domains: Domains, settings: Settings) -> SourceFit:
    rows, k = labelled_rows(domains.source), domains.width if domains.classes else 0
    sample = Sample.of(rows, k).shuffled()  # so that the order of the rows changes nothing
    source = fit_source(domains.schema, sample, rows.domain, k > 0, settings.seed)
    if rows.own is not None:
        source = with_own_model(source, rows.own[source.sample.rows], settings.frozen)
    if source.classes:
        return SourceFit(source, None)
    support = _support(domains, source.sample.Y, settings)
    return SourceFit(source, calibrate_source(source, support, settings.linked))


def plain_predictor(domains: Domains, learned: SourceFit) -> Predictor:
    source, sample, own = learned.source, learned.source.sample, labelled_rows(domains.source).own
    encoder: Function = source.encoder
    function, noise = source.ensemble.blend, learned.calibration and learned.calibration.noise
    given, chances, truth = 0, source.held_out, sample.Y
    if own is not None:
        given, d, own = own.shape[1], source.features.shape[1], own[sample.rows]
        encoder, function = _with_given(encoder, domains, given), Columns(d, d + given)
        if source.classes and not np.array_equal(own, chances):
            chances, truth = own, chances  # it may have seen the labels, so ours stand for them
    elif noise is not None:
        function = chain(function, within(noise.support, sample.Y[:, 0], chances[:, 0]))
    return Predictor(
        encoder=encoder, function=function, noise=noise, given=given, shift=None,
        validation=validate_source(source, domains.schema.names),
        thresholds=None if noise else thresholds(chances, truth, sample.weights, truth[:0]),
    )  # fmt: skip


def weigh_target(
    domains: Domains, settings: Settings, learned: SourceFit, report: ShiftReport,
    own: OwnPredictions | None = None,
) -> tuple[Average, Corrected | None]:  # fmt: skip
    """The hypotheses' average without labels, and with them if there are any."""
    assert domains.target is not None
    source, priors = learned.source, priors_for(learned.source.classes)
    target = Target.of(source, domains.schema, domains.target, report, settings.assume, own)
    prior, rows = Average.without_labels(target, priors), labelled_rows(domains.target)
    if not len(rows):
        return prior, None
    labelled = Labelled(prior, rows, priors, learned.tail)
    return prior, Corrected(labelled) if labelled.ages is None else Drifting(labelled)


def adapted_predictor(
    domains: Domains, settings: Settings, learned: SourceFit, prior: Average,
    corrected: Corrected | None, least: float = 0.0,
) -> Predictor:  # fmt: skip
    """The log of the target's error over the source's is known to be at `least` so much."""
    target, start = prior.target, learned.calibration
    function, noise, reach, sets = (corrected or prior).function, None, 1.0, None
    log_error = max(linear_in(prior.evidence, priors_for(start is None).log_error), least)
    if start is None:
        sets = _class_thresholds(function(target.inputs), corrected, log_error)
    else:
        function, noise, reach = _calibrated(domains, settings, start, prior, corrected, log_error)
    function = chain(target.to_inputs(_reads_map(prior, corrected)), function)
    validation = validate_target(prior, corrected, function, domains.schema.names)
    return Predictor(
        encoder=_with_given(target.encoder, domains, target.given), function=function, noise=noise,
        validation=validation.replace(reach=reach), shift=target.report, thresholds=sets,
        given=target.given, sensors=target.sensors_in_table,
    )  # fmt: skip


def _reads_map(prior: Average, corrected: Corrected | None) -> bool:
    """Whether the prediction may depend on the learners' blend after the map of sensors."""
    if isinstance(corrected, Drifting):
        return True
    averages = [prior, corrected.average] if corrected else [prior]
    return any(a.hypotheses[k].kind == SENSORS for a in averages for k in a.evaluated)


def steady_forecaster(domains: Domains, corrected: Corrected | None) -> Function | None:
    """From a predictor's rows to the part of it that takes the target to be steady, if not all."""
    if not isinstance(corrected, Drifting):
        return None
    target = corrected.average.target
    encoder = _with_given(target.encoder, domains, target.given)
    return chain(encoder, target.to_inputs(), corrected.steady)


def _with_given(encoder: Function, domains: Domains, count: int) -> Function:
    d = len(domains.schema.names)
    return Stack((chain(Columns(0, d), encoder), Columns(d, d + count))) if count else encoder


def _class_thresholds(chances: Floats, corrected: Corrected | None, log_error: float) -> Floats:
    if corrected is None:
        return thresholds(chances[:0], chances[:0], np.empty(0), chances, log_error)
    weights = corrected.weights * corrected.recency * (1 - corrected.labelled.atypical) + 1e-9
    return thresholds(corrected.held_out, corrected.labelled.sample.Y, weights, chances, log_error)


def _support(domains: Domains, Y: Floats, settings: Settings) -> ResponseSupport:
    return ResponseSupport.find(Y[:, 0], domains.response_name, settings.kind, settings.bounds)


def _calibrated(
    domains: Domains, settings: Settings, start: Calibration, prior: Average,
    corrected: Corrected | None, log_error: float,
) -> tuple[Function, Noise, float]:  # fmt: skip
    """The mean within the response's support, the noise around it, and the labels' reach."""
    target, source, scale = prior.target, prior.target.source, start.noise.scale
    scale = scale.replace(inputs=(corrected.average if corrected else prior).mapped(scale.inputs))
    Y, means, held = source.sample.Y, source.held_out, None
    if corrected:
        sample = corrected.labelled.sample
        # A doubted label may not move the ends, but the user's bounds and kind hold for it too.
        doubted = corrected.weights < corrected.labelled.given_weights / 2
        doubted &= settings.kind is None and settings.bounds is None
        support = _support(domains, np.r_[Y, sample.Y[~doubted]], settings)
        Y, means = sample.Y[~doubted], corrected.held_out[~doubted]
    else:
        support = _support(domains, Y, settings)
    inside = chain(within(support, Y[:, 0], means[:, 0]))
    if corrected:
        features = corrected.labelled.inputs[:, : target.width]
        mean = inside(corrected.held_out)[:, 0]
        covariates = scale.covariates(features, mean)[0]
        scale, widening = beside_labels(scale, features, target.features)
        weights = corrected.weights * corrected.recency / corrected.recency.mean()
        held = HeldOut(sample.Y[:, 0], mean, weights, covariates, widening)
    function = chain((corrected or prior).function, inside)
    noise, reach = calibrate_target(
        start, scale, function(target.inputs)[:, 0], held, expected=log_error,
        effective=_effective_sample(corrected) if corrected else EffectiveSample(),
        support=support, linked=settings.linked,
    )  # fmt: skip
    return function, noise, reach


def _effective_sample(corrected: Corrected) -> EffectiveSample:
    labelled, target = corrected.labelled, corrected.average.target
    groups, n = labelled.folds.groups, len(corrected.weights)
    independent = units = float(n)
    if groups is not None:
        errors = labelled.sample.Y - corrected.held_out
        between, within_groups = variance_shares(groups, errors / (np.abs(errors).max() or 1))
        count = len(np.unique(groups))
        independent = n / (1 + (n / count - 1) * between / (between + within_groups + 1e-100))
        units = count if labelled.folds.kind == "groups" else n
        independent *= corrected.recency.mean() ** 2 / np.mean(corrected.recency**2)
    evidence = target.evidence | {"few": 1 / np.sqrt(independent)}
    return EffectiveSample(
        independent=independent,
        covered=coverage(labelled.inputs[:, : target.width], target.features, units),
        optimism=linear_in(evidence, labelled.priors.log_optimism),
    )
