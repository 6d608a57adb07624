"""How the source's model may carry over to the target, before any label corrects it.

Each hypothesis says which factors of p(x, y) changed, and gives the predictor that would then be
right. To add one, write a function like those in `HYPOTHESES`, list it there, and refit the priors.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._numerics.ridge import Ridge
from .._runtime.batching import systematic_sample
from .._runtime.types import Floats
from .evidence import Reading
from .learners.ensemble import Ensemble
from .model import Chain, Columns, Function, Linear, Softmax, Stack, chain
from .preprocessing import Imputer, Standardiser
from .sample import Sample
from .source import Source, learn

# What a user is told, and can assume, of the inputs.
NO_CHANGE, POPULATION, SENSORS, TARGET_ONLY = "no change", "population", "sensors", "target only"
ASSUMPTIONS = ("auto", POPULATION, SENSORS)
import os
_REFIT_LABELS = int(os.environ.get("RL",64))
_POOLED_ROWS = 1500  # of the source, unless the target has more
_TARGET_WEIGHT = 3
_EM_STEPS = 50


@dataclass(frozen=True)
class Target:
    """The target as the hypotheses see it. Its features are the source's, and then some of its own."""

    source: Source
    features: Floats  # of rows that stand for all
    labelled: Sample | None
    labelled_features: Floats
    reading: Reading
    scale: Function  # standardises and completes the features by the target's own rows

    def through(self, function: Function, inputs: Function | None = None) -> Function:
        """A function of the source's features, as one of the target's."""
        return chain(Columns(0, self.source.features.shape[1]), inputs, function)


class Hypothesis(NamedTuple):
    name: str  # its row in the table of priors
    kind: str  # what the user is told
    function: Function
    held_out: Floats | None = None  # at the labelled rows, if it was fitted on them
    domain: int | None = None  # the one source domain that it draws on


def _blend(ensemble: Ensemble) -> Function:
    return ensemble.blend(ensemble.shares)


def same_relation(target: Target) -> Iterator[Hypothesis]:
    """At most the inputs' distribution changed: covariate shift."""
    yield Hypothesis("source", POPULATION, target.through(_blend(target.source.ensemble)))
    for domain, ensemble in target.source.singles.items():
        yield Hypothesis("one source", POPULATION, target.through(_blend(ensemble)), domain=domain)


def drifted_sensors(target: Target) -> Iterator[Hypothesis]:
    """The inputs' margins changed and every copula held: measurement shift."""
    for name, inputs in (("sensors", target.reading.sensors), ("offsets", target.reading.offsets)):
        if inputs is not None:
            yield Hypothesis(name, SENSORS, target.through(_blend(target.source.ensemble), inputs))


def new_class_shares(target: Target) -> Iterator[Hypothesis]:
    """The classes' margin changed and the inputs given a class held: label shift."""
    source = target.source
    if source.classes:
        function = target.through(_blend(source.ensemble))
        before = np.average(source.ensemble.blended, axis=0, weights=source.sample.weights)
        ratios = class_shares(function(target.features), before) / before
        yield Hypothesis("class shares", POPULATION, chain(function, reweighted(ratios)))


def class_shares(probabilities: Floats, before: Floats) -> Floats:
    """The shares of greatest likelihood, by EM (Saerens et al. 2002), with a row of prior."""
    shares = before
    for _ in range(_EM_STEPS):
        ratios = shares / before
        shares = (ratios * (probabilities.T @ (1 / (probabilities @ ratios))) + before) / (len(probabilities) + 1)
    return shares


def reweighted(ratios: Floats) -> Function:
    # With so little softness, the link only makes its inputs add up to 1.
    return chain(Linear(np.diag(ratios), np.zeros(len(ratios))), Softmax(softness=1e-9))


def clustered_classes(target: Target) -> Iterator[Hypothesis]:
    """The classes moved, but each is still one cluster of the target: self-training."""
    source = target.source
    if not source.classes:
        return
    from .learners.linear import fit_linear
    from .learners.task import Task
    Z = target.scale(target.features)
    k = source.sample.Y.shape[1]
    if len(Z) < 10 * k:
        return
    for name, inputs in (("clusters", None), ("mapped clusters", target.reading.sensors)):
        if name != "clusters" and inputs is None: continue
        P = target.through(_blend(source.ensemble), inputs)(target.features)
        for _ in range(3):
            Y = np.eye(k)[P.argmax(1)]
            fit = fit_linear(Task(Z, Y, np.ones(len(Z)), np.arange(len(Z)) % 4, False, True, 0))
            P = fit.held_out
        soft = Softmax(1e-9, 0.5)
        yield Hypothesis(name, POPULATION if inputs is None else SENSORS, chain(target.scale, fit.function, soft))


def refitted(target: Target) -> Iterator[Hypothesis]:
    """Much changed, and there are labels enough to learn it: on both domains, or on the target."""
    source, labelled = target.source, target.labelled
    if labelled is None or len(labelled) < _REFIT_LABELS:
        return
    own, d = target.labelled_features, target.features.shape[1]
    rows = systematic_sample(len(source.sample), max(_POOLED_ROWS, len(own)))
    # The target's own indicators are 0 in the source, and a last one marks its rows.
    old = np.pad(source.features[rows], ((0, 0), (0, d + 1 - source.features.shape[1])))
    both = source.sample[rows].joined(labelled, _TARGET_WEIGHT)
    pooled = learn(np.r_[old, np.c_[own, np.ones(len(own))]], both, source.classes, source.seed)
    marked = Stack((Chain(()), chain(Columns(0, 0), Linear(np.empty((0, 1)), np.ones(1)))))
    yield Hypothesis("pooled", POPULATION, chain(marked, _blend(pooled)), pooled.blended[len(rows) :])
    alone = learn(own, labelled, source.classes, source.seed)
    yield Hypothesis("target", TARGET_ONLY, _blend(alone), alone.blended)
    f = target.through(_blend(source.ensemble))
    st = Stack((Chain(()), f))
    stacked = learn(st(own), labelled, source.classes, source.seed)
    yield Hypothesis("stacked", POPULATION, chain(st, _blend(stacked)), stacked.blended)


def members(target):
    e = target.source.ensemble
    M = len(e.shares)
    if M == 3: lin, gp, tr = [0], [1], [2]
    elif M == 4: lin, gp, tr = [0, 1], [2], [3]
    else: lin, gp, tr = [0, 2], [3], [1, 4]
    for name, idx in (("linear", lin), ("process", gp), ("trees", tr)):
        w = np.zeros(M); w[idx] = e.shares[idx] + 1e-3; w /= w.sum()
        yield Hypothesis(name, POPULATION, target.through(e.blend(w)))


HYPOTHESES: tuple[Callable[[Target], Iterator[Hypothesis]], ...] = (
    same_relation,
    members,
    drifted_sensors,
    new_class_shares,
    clustered_classes,
    refitted,
)


def target_scale(features: Floats) -> Function:
    standardiser = Standardiser.fit(features).with_logarithms(features).replace(limit=1e3)
    return chain(standardiser, Imputer.fit(standardiser(features)).replace(limit=6.0))
