"""All learners on one table, stacked by their held-out errors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..._numerics.algebra import stacking_weights
from ..._runtime.tasks import together
from ..._runtime.types import Floats
from ..model import Exp, Function, Stack, Sum, affine, chain, total
from ..preprocessing import Imputer, Standardiser, leverage_weights
from .boosting import fit_boosting
from .linear import fit_lines
from .process import Basis, Kernel, enlarged, fit_process, learn_kernel
from .task import Fit, Task

# From which learners run side by side, and the lines too.
_THREADED_TREE_CELLS, _THREADED_LINE_CELLS = 4000, 50_000
_NOISE_POWER = 2  # of a skewed response's level, to give its noise's variance
_STACKING_PENALTY = 0.05
_CHECKED = 0.99  # the quantile of a learner's predictions up to which they count as checked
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
            variance = np.average((Y - fit.held_out)[:, 0] ** 2, weights=self.task.weights)
            noise = float(spread * min(np.sqrt(variance), 1))
            # Past the predictions that were checked, growth is no longer exponential.
            highest = min(spread * np.quantile(fit.held_out, _CHECKED) + noise, spread * Y.max())
            growth = Exp(noise, float(np.clip(centre + highest, 0, 30)))
            link = chain(affine(spread, centre), growth, affine(1, -1), link)
        # A wild input can throw one held-out prediction so far that it would set the noise.
        low, high = self.task.Y.min(), self.task.Y.max()
        held_out = fit.held_out.clip(2 * low - high, 2 * high - low)
        return Fit(chain(fit.function, link), link(held_out))


class Member(NamedTuple):
    learner: str
    scale: int  # the position of the scale that it reads
    fit: Fit


@dataclass(frozen=True)
class Ensemble:
    scales: list[Scale]  # the plain one first
    members: list[Member]  # in the order of their scales
    shares: Floats
    basis: Basis  # of the Gaussian process, which reads the last scale

    @property
    def each(self) -> Function:
        """From features to every member's prediction, side by side."""
        return Stack(self._by_scale(np.ones(len(self.members)), lambda parts, _: Stack(parts)))

    @property
    def blend(self) -> Function:
        """From features to the members' weighted mean. One with no share is not evaluated."""
        return total(*self._by_scale(self.shares, Sum))

    @cached_property
    def blended(self) -> Floats:
        """The held-out predictions of that mean."""
        return np.tensordot(self.shares, [member.fit.held_out for member in self.members], 1)

    def shares_among(self, learner: str) -> Floats:
        """Equal ones: those of the stack say little about rows beyond the source's."""
        chosen = [member.learner == learner for member in self.members]
        return np.where(chosen, 1 / sum(chosen), 0)

    def _by_scale(self, shares: Floats, join: Callable[..., Function]) -> tuple[Function, ...]:
        parts = []
        for position, scale in enumerate(self.scales):
            used = [k for k in np.flatnonzero(shares) if self.members[k].scale == position]
            if used:
                functions = tuple(self.members[k].fit.function for k in used)
                parts.append(chain(scale.inputs, join(functions, shares[used])))
        return tuple(parts)


def _learn(scales: list[Scale]) -> tuple[list[Member], Basis]:
    """To add a learner, append a member with its `Fit` of a scale's task here."""
    last, task = len(scales) - 1, scales[-1].task
    lines, kernel = together(
        lambda: fit_lines(task), lambda: learn_kernel(task.Z, task.Y, task.weights, task.rng()),
        worth_it=task.Z.size > _THREADED_LINE_CELLS,
    )  # fmt: skip
    members, line = [Member("linear", last, fit) for fit in lines], lines[0]
    (process, trees), on_plain = together(
        lambda: _process_and_trees(task, kernel, line),
        lambda: _on_plain_scale(scales, kernel, line) if last else [],
        worth_it=last > 0 and task.Z.size > _THREADED_TREE_CELLS,
    )
    members += [Member("process", last, process.fit), Member("trees", last, trees)]
    return on_plain + members, process.basis


def _process_and_trees(task: Task, kernel: Kernel, line: Fit) -> list[Any]:
    first = fit_process(task, kernel)
    # Where a line explains nearly all, trees start from it, and so carry its trend past the data.
    errors = [task.weights @ ((fit.held_out - task.Y) ** 2).sum(1) for fit in (line, first.fit)]
    start = line if errors[0] < _LINEAR_ENOUGH * errors[1] and not task.classes else None
    return together(
        lambda: enlarged(task, first), lambda: fit_boosting(task, kernel.inverse_lengths, start),
        worth_it=first.saturated,
    )  # fmt: skip


def _on_plain_scale(scales: list[Scale], kernel: Kernel, line: Fit) -> list[Member]:
    """Beside the learners that read logarithms: a line, and for a skewed response trees."""
    plain, (_, _, response, task) = scales[0].task, scales[-1]
    if response is None or not len(response.logged):
        return [Member("linear", 0, fit_lines(plain)[0])]
    # A skewed response's noise tends to grow with it, so that a few rows would set the line.
    logs = line.held_out[:, 0].clip(task.Y.min(), task.Y.max()) * response.log_spread[0]
    weights = plain.weights * np.exp(-_NOISE_POWER * (logs - logs.mean()).clip(-6, 6))
    return [
        Member("linear", 0, fit_lines(replace(plain, weights=weights / weights.mean()))[0]),
        Member("trees", 0, fit_boosting(plain, kernel.inverse_lengths)),
    ]


def fit_ensemble(task: Task) -> Ensemble:
    """`task` has the features and the response as they come."""
    X, Y = task.Z, task.Y
    standardiser, response = Standardiser.fit(X), None if task.classes else Standardiser.fit(Y)
    scales = [Scale.of(task, standardiser, response)]
    logs = standardiser.with_logarithms(X), response and response.with_logarithms(Y)
    if any(part is not None and len(part.logged) for part in logs):
        scales.append(Scale.of(task, *logs))
    members, basis = _learn(scales)
    members = [member._replace(fit=scales[member.scale].restored(member.fit)) for member in members]
    unit = 1.0 if response is None else response.spread[0]
    errors = np.column_stack([((member.fit.held_out - Y) / unit).ravel() for member in members])
    weights = np.repeat(scales[-1].task.weights, Y.shape[1])
    shares = stacking_weights(errors, weights, _STACKING_PENALTY)
    return Ensemble(scales, members, shares, basis)
