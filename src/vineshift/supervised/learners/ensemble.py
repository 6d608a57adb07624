"""All learners on one table, stacked by their held-out errors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..._numerics.algebra import stacking_weights
from ..._runtime.types import Floats, Longs
from ..model import Exp, Function, Stack, Sum, affine, chain
from ..preprocessing import Imputer, Standardiser, leverage_weights
from .boosting import fit_boosting
from .linear import fit_linear
from .process import Basis, fit_process
from .task import Fit, Task

_STACKING_PENALTY = 0.05
_LINEAR_ENOUGH = 1.05  # the line's error over the process's, below which trees start from the line


class Scale(NamedTuple):
    """One way to standardise the features and the response, and the learners' task on it."""

    standardiser: Standardiser
    imputer: Imputer
    response: Standardiser | None  # None for classes
    task: Task

    @classmethod
    def of(cls, task: Task, standardiser: Standardiser, response: Standardiser | None) -> Scale:
        Z = standardiser(task.Z)
        imputer = Imputer.fit(Z)
        Z, Y = imputer(Z), task.Y if response is None else response(task.Y)
        weights = task.weights * leverage_weights(Z)
        return cls(standardiser, imputer, response, replace(task, Z=Z, Y=Y, weights=weights))

    @property
    def inputs(self) -> Function:
        return chain(self.standardiser, self.imputer)

    def restored(self, fit: Fit) -> Fit:
        """The fit in the response's own units."""
        if (scale := self.response) is None:
            return fit
        link: Function = affine(scale.spread[0], scale.centre[0])
        if len(scale.logged):
            centre, spread, Y = scale.log_centre[0], scale.log_spread[0], self.task.Y
            noise = spread * np.sqrt(np.average((Y - fit.held_out)[:, 0] ** 2, weights=self.task.weights))
            growth = Exp(float(min(noise, spread)), float(np.clip(centre + spread * Y.max(), 0, 30)))
            link = chain(affine(spread, centre), growth, affine(scale.spread[0], scale.centre[0] - scale.spread[0]))
        return Fit(chain(fit.function, link), link(fit.held_out))


@dataclass(frozen=True)
class Ensemble:
    scales: list[Scale]  # the plain one first
    members: list[list[Function]]  # on each scale
    held_out: Floats  # members x n x k
    shares: Floats
    basis: Basis  # of the Gaussian process, which reads the last scale

    @property
    def each(self) -> Function:
        """From features to every member's prediction, side by side."""
        pairs = zip(self.scales, self.members, strict=True)
        return Stack(tuple(chain(scale.inputs, Stack(tuple(own))) for scale, own in pairs if own))

    def blend(self, shares: Floats) -> Function:
        """From features to the members' weighted mean. One with no weight is not evaluated."""
        parts, splits = [], np.cumsum([len(own) for own in self.members])
        for scale, own, weights in zip(self.scales, self.members, np.split(shares, splits), strict=False):
            if len(used := np.flatnonzero(weights)):
                parts.append(chain(scale.inputs, Sum(tuple(own[k] for k in used), weights[used])))
        return Sum(tuple(parts), np.ones(len(parts)))

    @property
    def blended(self) -> Floats:
        """The held-out predictions of the stack."""
        return np.tensordot(self.shares, self.held_out, 1)


def _learn(scales: list[Scale]) -> tuple[list[list[Fit]], Basis]:
    """The members on each scale. To add a learner, append its `Fit` of a scale's task here."""
    fits = [[fit_linear(scale.task)] for scale in scales]
    task, line = scales[-1].task, fits[-1][0]
    process, basis = fit_process(task)
    importance = basis.kernel.inverse_lengths
    # Where a line explains nearly all, trees start from it, and so carry its trend past the data.
    errors = [task.weights @ ((fit.held_out - task.Y) ** 2).sum(1) for fit in (line, process)]
    start = line if errors[0] < _LINEAR_ENOUGH * errors[1] and not task.classes else None
    fits[-1] += [process, fit_boosting(task, importance, start)]
    if (response := scales[-1].response) is not None and len(response.logged):
        fits[0].append(fit_boosting(scales[0].task, importance))
    return fits, basis


def fit_ensemble(X: Floats, Y: Floats, weights: Floats, folds: Longs, *, grouped: bool, classes: bool, seed: int) -> Ensemble:
    task = Task(X, Y, weights, folds, grouped, classes, seed)
    standardiser, response = Standardiser.fit(X), None if classes else Standardiser.fit(Y)
    scales = [Scale.of(task, standardiser, response)]
    logs = standardiser.with_logarithms(X), response and response.with_logarithms(Y)
    if any(part is not None and len(part.logged) for part in logs):
        scales.append(Scale.of(task, *logs))

    unit = 1.0 if response is None else response.spread[0]
    fits, basis = _learn(scales)
    fits = [[scale.restored(fit) for fit in own] for scale, own in zip(scales, fits, strict=True)]
    held_out = np.array([fit.held_out for own in fits for fit in own])
    errors = ((held_out - Y) / unit).reshape(len(held_out), -1).T
    shares = stacking_weights(errors, np.repeat(weights, Y.shape[1]), _STACKING_PENALTY)
    members = [[fit.function for fit in own] for own in fits]
    return Ensemble(scales, members, held_out, shares, basis)
