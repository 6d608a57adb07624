"""From hypotheses to one prediction: their weights without labels, and with them the correction."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._data.domains import Rows
from .._numerics.algebra import softmax
from .._rows.folds import dependent_folds, variance_shares
from .._runtime.batching import systematic_sample
from .._runtime.types import Floats, Longs
from .correction import Correction
from .hypotheses import CARRIED, FEWEST_LABELS, KINDS, REFITTED, SENSORS, TARGET_ONLY, Hypothesis
from .labels import atypicality, outlier_weights
from .model import Chain, Function, Mapped, Softmax, Stack, Sum, chain, constant, total
from .priors import Priors
from .sample import Sample
from .target import Target
from .weighting import RESCALED, Posterior, Problem, log_priors, weigh

_MOST_LABELS = 320  # that the correction reads
_LEAST_WEIGHT = 0.003
_LEAST_UNVERIFIED = 0.1  # the least weight of a hypothesis without labels
CLASS_SOFTNESS = 0.02  # with which corrected probabilities are kept above 0


@dataclass(frozen=True)
class Average:
    """Weighted hypotheses. The weights add up to less than 1 if the response is in other units."""

    target: Target
    hypotheses: list[Hypothesis]
    weights: Floats

    @classmethod
    def without_labels(cls, target: Target, priors: Priors) -> Average:
        hypotheses = [hypothesis for make in CARRIED for hypothesis in make(target)]
        logs = log_priors([h.name for h in hypotheses], target.evidence, priors)
        weights = softmax(logs)
        # Even a small weight on a wrong map spoils a precise source.
        weights[weights < min(_LEAST_UNVERIFIED, weights.max())] = 0
        return cls(target, hypotheses, weights / weights.sum())

    @property
    def evaluated(self) -> Longs:
        """The hypotheses but those with next to no weight."""
        return np.flatnonzero(self.weights >= min(_LEAST_WEIGHT, self.weights.max()))

    @cached_property
    def function(self) -> Function:
        """Of the target's inputs."""
        kept = self.evaluated
        shares = self.weights[kept] * (self.weights.sum() / self.weights[kept].sum())
        return Sum(tuple(self.hypotheses[k].function for k in kept), shares)

    @property
    def kinds(self) -> dict[str, float]:
        named = np.array([hypothesis.kind for hypothesis in self.hypotheses])
        return {kind: float(self.weights[named == kind].sum()) for kind in KINDS}

    @property
    def sensors(self) -> Mapped | None:
        """The map of the inputs, if it is more likely than not."""
        kinds = self.kinds
        likely = 2 * kinds[SENSORS] > sum(kinds.values()) - kinds[TARGET_ONLY]
        return self.target.sensors if likely else None

    @cached_property
    def evidence(self) -> dict[str, float]:
        """The target's, less the part of the shift that the map of the inputs undoes."""
        evidence, mapped = self.target.evidence, self.kinds[SENSORS]
        return evidence | {
            "margins": evidence["margins"] * (1 - mapped),
            "distance": evidence["distance"] * (1 - mapped),
            "disagreement": evidence["disagreement"] - mapped * evidence["agreement gained"],
        }

    def mapped(self, function: Function) -> Function:
        """A function of the source's features, as one of the target's."""
        return chain(self.sensors, function)


class Labelled:
    """The target's labelled rows, screened, with every hypothesis's prediction of them."""

    def __init__(self, prior: Average, rows: Rows, priors: Priors, tail: float) -> None:
        """`tail` is how far the source's errors reach, in units of their usual size."""
        target, source = prior.target, prior.target.source
        self.prior, self.priors = prior, priors
        self.anchored = Stack((Chain(()), prior.function))
        sample = Sample.of(rows, source.sample.Y.shape[1] if source.classes else 0)
        self.used, self.tail = systematic_sample(len(sample), _MOST_LABELS), tail
        self.ages = self.forecasts = None
        if rows.ages is not None and rows.forecasts is not None and np.ptp(rows.ages // 1):
            sample = sample[np.argsort(-rows.ages[sample.rows], kind="stable")]
            self.ages, self.forecasts = rows.ages[sample.rows], rows.forecasts[sample.rows]
            sample = replace(sample, groups=self.ages.astype(np.int64))
            older = max(len(sample) - (half := _MOST_LABELS // 2), 0)
            self.used = np.r_[systematic_sample(older, half), older : len(sample)]
        self.inputs = self.anchored(inputs := target.inputs_of(rows[sample.rows]))
        self.correction = Correction(target, self.anchored(target.inputs), self.inputs[self.used])
        anchor = self.inputs[:, -sample.Y.shape[1] :]
        self.noise_sizes = self.correction.noise_size(self.inputs)[:, 0]
        response = sample.Y @ np.arange(1, anchor.shape[1] + 1)
        self.folds = dependent_folds(sample.groups, sample.X, response, sample.Y - anchor)
        self.given_weights = sample.weights
        if not source.classes:
            noise = source.noise * self.noise_sizes
            trust = outlier_weights(sample.Y[:, 0], anchor[:, 0], noise, tail)
            sample = replace(sample, weights=sample.weights * trust)
        self.sample = sample = replace(sample, X=inputs, groups=self.folds.groups)
        refitted = [h for make in REFITTED for h in make(target, sample, prior.sensors)]
        self.hypotheses = prior.hypotheses + refitted
        self.predictions = np.array(
            [h.function(self.inputs) if h.held_out is None else h.held_out for h in self.hypotheses]
        )

    @cached_property
    def atypical(self) -> float:
        terms = self.correction.terms
        features = [terms["gain"].features, terms["linear"].features]
        return atypicality(features, self.given_weights[self.used])

    def problem(self, weights: Floats) -> Problem:
        used, target = self.used, self.prior.target
        Y, predictions = self.sample.Y[used], self.predictions[:, used]
        names = [h.name for h in self.hypotheses]
        logs = log_priors(names, target.evidence, self.priors)
        if len(Y) >= FEWEST_LABELS and not target.source.classes:
            level = np.average(Y, axis=0, weights=weights[used])
            names, logs = [*names, RESCALED], np.r_[logs, 0]
            predictions = np.r_[predictions, [level + 0 * Y]]
        folds, shared = self.folds.of_row, np.zeros(())
        residuals = ((Y - predictions) / target.source.noise).clip(-1e100, 1e100)
        if self.folds.kind == "groups" and self.folds.groups is not None:
            groups = self.folds.groups[used]
            between = min(variance_shares(groups, own)[0] for own in residuals)
            shared = np.where(groups[:, None] == groups, between, 0)
        return Problem(
            names=names,
            log_priors=logs,
            evidence=self.prior.evidence,
            residuals=residuals,
            grams={name: t.features @ t.features.T for name, t in self.correction.terms.items()},
            noise_sizes=self.noise_sizes[used],
            weights=weights[used],
            signal=self.correction.signal,
            atypical=self.atypical,
            folds=None if folds is None else folds[used],
            shared_noise=shared,
        )


class Corrected:
    """The posterior mean, and its held-out predictions of the labelled rows."""

    def __init__(self, labelled: Labelled) -> None:
        self.labelled, self.weights = labelled, labelled.sample.weights.copy()
        self.recency = np.ones(len(self.weights))  # how much each error says of new rows
        posterior = weigh(labelled.problem(self.weights), labelled.priors)
        if np.count_nonzero(doubted := self.weights < labelled.given_weights / 2) > 1:
            # Far labels that predict each other are a part of the target that changed.
            trusting = weigh(labelled.problem(labelled.given_weights), labelled.priors)
            used = labelled.used
            nearer = 3 * np.abs(trusting.errors) < np.abs(posterior.errors)
            explained = used[doubted[used] & nearer[:, 0]]
            if len(explained):
                self.weights[explained] = labelled.given_weights[explained]
                posterior = weigh(labelled.problem(self.weights), labelled.priors)
        self.posterior: Posterior = posterior
        target, count = labelled.prior.target, len(labelled.hypotheses)
        self.average = Average(target, labelled.hypotheses, posterior.weights.sum(0)[:count])

        Y, noise, used = labelled.sample.Y, target.source.noise, labelled.used
        level = np.average(Y[used], axis=0, weights=self.weights[used])
        level *= 1 - self.average.weights.sum()
        terms = labelled.correction.terms
        duals = zip(terms, noise * posterior.duals, strict=True)
        slopes = {name: terms[name].features.T @ dual for name, dual in duals}
        change = labelled.correction.function(slopes, labelled.priors.modulation)
        change = total(change, constant(level))
        link = Softmax(CLASS_SOFTNESS) if target.source.classes else None
        self.function: Function = chain(
            labelled.anchored, total(self.average.function, change), link
        )
        held_out = np.tensordot(self.average.weights, labelled.predictions, 1)
        if len(used) < len(Y):
            held_out += change(labelled.inputs)
        held_out[used] = Y[used] - noise * posterior.errors
        self.held_out = chain(link)(held_out)

    @property
    def kinds(self) -> dict[str, float]:
        """A response in other units counts as the anchor's kind so far as it follows the anchor."""
        kinds, (weights, variances, *_) = self.average.kinds, self.posterior
        names = np.array(list(self.labelled.correction.terms))
        follows = variances[:, names == "gain"].sum(1) / variances[:, names != "offset"].sum(1)
        rescaled = weights[:, len(self.labelled.hypotheses) :].sum(1)
        kinds[TARGET_ONLY] += float(rescaled @ (1 - follows))
        prior = self.labelled.prior.kinds
        return {kind: kinds[kind] + float(rescaled @ follows) * prior[kind] for kind in kinds}
