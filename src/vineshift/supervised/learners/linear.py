"""Ridge regression, and for classes the linear discriminant that its scores imply."""

import numpy as np

from ..._numerics.ridge import Ridge
from ..model import Linear, chain
from .links import best_link
from .task import Fit, Task

_SPARE_ROWS = 10  # in each class beyond the discriminant's parameters, which are not held out
_SHRINKAGE = 1e-3  # of the scores' covariance within classes, toward its mean variance


def fit_linear(task: Task) -> Fit:
    line = Ridge(task.Z, task.weights).fit(task.Y, task.folds if task.grouped else None)
    if not task.classes:
        return Fit(Linear(line.slopes, line.intercept), line.held_out)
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
