"""How the source's model may carry over to the target, before any correction.

A hypothesis says which factors of p(x, y) changed, and gives the predictor that would then be
right. docs/architecture.md has the steps for adding one.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._rows.folds import make_folds
from .._runtime.batching import systematic_sample
from .._runtime.types import Floats
from .learners.linear import fit_lines
from .learners.task import Task
from .model import Columns, Function, Linear, Mapped, Softmax, Stack, Sum, chain, constant
from .sample import FOLDS, Sample
from .source import learn
from .target import Target

# What a user is told.
NO_CHANGE, POPULATION, SENSORS, TARGET_ONLY = "no change", "population", "sensors", "target only"
KINDS = NO_CHANGE, POPULATION, SENSORS, TARGET_ONLY
FEWEST_LABELS = 3
# For a number, and for classes.
_POOLED_LABELS = {False: 16, True: 8}  # by whether the response has classes
_POOLED_ROWS = {False: 600, True: 1500}  # of the source, unless the target has more
_TARGET_WEIGHT = 3


class Hypothesis(NamedTuple):
    name: str  # its row in the table of priors
    kind: str
    function: Function  # of the target's inputs
    held_out: Floats | None = None  # at the labelled rows, if it was fitted on them
    domain: int | None = None  # the one source domain that it draws on


def _kind(target: Target, sensors: Mapped | None = None) -> str:
    d = target.source.sample.X.shape[1]
    moved = target.report.changed[:d].any() or target.assume == POPULATION
    return SENSORS if sensors else POPULATION if moved else NO_CHANGE


def same_relation(target: Target) -> Iterator[Hypothesis]:
    """At most the inputs' distribution changed: covariate shift.

    Beyond the source's rows the linear learners alone may hold up better than the blend.
    """
    ensemble = target.source.ensemble
    if target.assume != SENSORS or target.sensors is None:
        yield Hypothesis("source", _kind(target), target.blend(target.shares))
        yield Hypothesis("lines", _kind(target), target.blend(ensemble.shares_among("linear")))


def drifted_sensors(target: Target) -> Iterator[Hypothesis]:
    """The inputs' margins changed and every copula held: measurement shift."""
    if target.sensors is not None:
        own, ours = np.roll(target.shares, 1), target.learners(target.sensors)
        yield Hypothesis("sensors", SENSORS, target.blend(own) if target.own else ours)


def new_class_shares(target: Target) -> Iterator[Hypothesis]:
    """The classes' margin changed and the inputs given a class held: label shift."""
    source = target.source
    if source.classes and target.assume != SENSORS:
        ratios = target.class_shares / source.class_shares
        # With so little softness, the link only makes its inputs add up to 1.
        reweighted = Linear(np.diag(ratios), 0 * ratios), Softmax(softness=1e-9)
        function = chain(target.blend(target.shares), *reweighted)
        yield Hypothesis("class shares", _kind(target), function)


def built_in(target: Target, labelled: Sample, sensors: Mapped | None) -> Iterator[Hypothesis]:
    """Our learners' fit of the source carries over better than the user's model does."""
    if target.own is not None:
        yield Hypothesis("built in", _kind(target, sensors), target.learners(sensors))


def one_source(target: Target, labelled: Sample, sensors: Mapped | None) -> Iterator[Hypothesis]:
    """The target has the relation of one of several sources."""
    kind = _kind(target, sensors)
    for domain, ensemble in target.source.singles.items():
        yield Hypothesis("one source", kind, target.through(ensemble, sensors), domain=domain)


def pooled(target: Target, labelled: Sample, sensors: Mapped | None) -> Iterator[Hypothesis]:
    """The response's copula changed in places, which learners find in both domains' rows."""
    if len(labelled) < _POOLED_LABELS[target.source.classes]:
        return
    source, d = target.source, target.width
    rows = systematic_sample(len(source.sample), max(_POOLED_ROWS[source.classes], len(labelled)))
    # A further feature marks the target's rows. It and new indicators are 0 in the source.
    parts = [chain(Columns(0, d), sensors), constant(np.ones(1))]
    old = np.pad(source.features[rows], ((0, 0), (0, d + 1 - source.features.shape[1])))
    if not source.classes:  # the source's prediction brings what its other rows knew
        parts.append(target.learners(sensors))
        old = np.c_[old, source.ensemble.blended[rows]]
    marked = Stack(tuple(parts))
    both = replace(source.sample[rows], X=old).joined(
        replace(labelled, X=marked(labelled.X)), _TARGET_WEIGHT
    )
    ensemble = learn(both.X, both, source.classes, source.seed)
    function, held_out = chain(marked, ensemble.blend), ensemble.blended[len(rows) :]
    yield (found := Hypothesis("pooled", _kind(target, sensors), function, held_out))
    if source.classes:
        yield _self_trained(target, labelled, found)


def _self_trained(target: Target, labelled: Sample, teacher: Hypothesis) -> Hypothesis:
    """Classes are also clusters of the unlabelled rows, which the `teacher` labels for a line."""
    chances, n = teacher.function(target.inputs), len(labelled)
    Z = target.standardised(np.r_[labelled.X, target.inputs])
    guesses = np.eye(chances.shape[1])[chances.argmax(1)]
    weights = np.r_[_TARGET_WEIGHT * labelled.weights, chances.max(1) ** 2]
    Y, folds = np.r_[labelled.Y, guesses], make_folds(len(Z), FOLDS)
    line = fit_lines(Task(Z=Z, Y=Y, weights=weights, folds=folds, classes=True))[-1]
    function = Sum((teacher.function, chain(target.standardised, line.function)), np.full(2, 1 / 2))
    assert teacher.held_out is not None
    held_out = (teacher.held_out + line.held_out[:n]) / 2
    return Hypothesis("self-trained", teacher.kind, function, held_out)


def target_alone(target: Target, labelled: Sample, sensors: Mapped | None) -> Iterator[Hypothesis]:
    """Everything changed."""
    if len(labelled) >= FEWEST_LABELS:
        source = target.source
        ensemble = learn(labelled.X[:, : target.width], labelled, source.classes, source.seed)
        function = chain(Columns(0, target.width), ensemble.blend)
        yield Hypothesis("target", TARGET_ONLY, function, ensemble.blended)


# Those that need no labels, and those that do. The second get the labelled rows, with the
# target's inputs as their X, and the inputs' map if it is likely.
CARRIED = same_relation, drifted_sensors, new_class_shares
REFITTED = built_in, one_source, pooled, target_alone
