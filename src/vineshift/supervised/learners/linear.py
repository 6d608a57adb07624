"""Ridge regression, and for classes a linear discriminant and logistic regression."""

import numpy as np

from ..._numerics.algebra import softmax
from ..._numerics.ridge import Line, Ridge
from ..._runtime.batching import systematic_sample
from ..model import Linear, chain
from .links import best_link
from .task import Fit, Task

_SPARE_ROWS = 10  # in each class beyond the discriminant's parameters, which are not held out
_SHRINKAGE = 1e-3  # of the scores' covariance within classes, toward its mean variance
_STEPS = 20
_CURVATURE = 0.1  # of a usual row's log loss, which turns ridge's penalty into the logistic one
_PENALTY_RANGE = 0.3, 50
_LEVEL_PENALTY = 0.1
_MOST_ROWS = 6000


def fit_lines(task: Task) -> list[Fit]:
    ridge = Ridge(task.Z, task.weights)
    line = ridge.fit(task.Y, task.folds if task.grouped else None)
    if not task.classes:
        return [Fit(Linear(line.slopes, line.intercept), line.held_out)]
    penalty = np.clip(_CURVATURE * line.penalty, *_PENALTY_RANGE)
    return [_fit_discriminant(task, line), _fit_logistic(task, ridge, penalty)]


def _fit_discriminant(task: Task, line: Line) -> Fit:
    scores, Y, weights = line.held_out, task.Y, task.weights
    if len(Y) < Y.shape[1] * (Y.shape[1] + _SPARE_ROWS):
        link = best_link(scores, Y, weights)
        return Fit(chain(Linear(line.slopes, line.intercept), link), link(scores))
    # Least squares alone would let classes on either side mask the one between them.
    masses = weights @ Y + 1e-9
    means = (Y * weights[:, None]).T @ scores / masses[:, None]
    # Held-out scores are a little lower on a row's own class, which must not pass for signal.
    signal = np.trace(means) > 1
    within = (scores - Y @ means) * np.sqrt(weights / weights.sum())[:, None]
    covariance = within.T @ within
    covariance += (_SHRINKAGE * covariance.trace() / len(means) + 1e-12) * np.eye(len(means))
    slopes = np.linalg.solve(covariance, means.T) if signal else np.zeros_like(covariance)
    intercept = np.log(masses) - np.einsum("kj,jk->k", means, slopes) / 2
    link = best_link(scores @ slopes + intercept, Y, weights, softnesses=(0.0,))
    function = Linear(line.slopes @ slopes, line.intercept @ slopes + intercept)
    return Fit(chain(function, link), link(scores @ slopes + intercept))


def _fit_logistic(task: Task, ridge: Ridge, penalty: float) -> Fit:
    """Accelerated steps under Boehning's bound on the Hessian, without each fold and with all.

    The steps stop early, and the link makes up for the confidence that they lack.
    """
    (n, k), rows = task.Y.shape, systematic_sample(len(task.Y), _MOST_ROWS)
    scores = np.c_[(task.Z - ridge.centre) @ ridge.axes, np.ones(n)].astype(np.float32)
    penalties = np.r_[np.full(len(ridge.spectrum), penalty), _LEVEL_PENALTY].astype(np.float32)
    bound = (np.r_[ridge.spectrum, task.weights.sum()] / 2 + penalties).astype(np.float32)
    in_bag = task.folds[rows] != np.arange(task.folds.max() + 2)[:, None]
    weights = (in_bag * task.weights[rows] * n / len(rows)).astype(np.float32)
    design, Y = scores[rows], task.Y[rows].T[:, None].astype(np.float32)
    slopes = ahead = np.zeros((k * len(in_bag), len(bound)), np.float32)
    for step in range(_STEPS):
        errors = (Y - softmax((ahead @ design.T).reshape(k, *in_bag.shape), least=-40)) * weights
        new = ahead + (errors.reshape(len(ahead), -1) @ design - penalties * ahead) / bound
        slopes, ahead = new, new + step / (step + 3) * (new - slopes)
    held_out = (slopes @ scores.T).reshape(k, -1, n)[:, task.folds, np.arange(n)].T.astype(float)
    whole = slopes.reshape(k, -1, len(bound))[:, -1].T.astype(float)
    by_column = ridge.axes @ whole[:-1]
    link = best_link(held_out, task.Y, task.weights, softnesses=(0.0,))
    return Fit(chain(Linear(by_column, whole[-1] - ridge.centre @ by_column), link), link(held_out))
