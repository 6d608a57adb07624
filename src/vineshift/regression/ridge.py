"""Ridge regression, with the penalty chosen by exact leave-one-out error."""

from typing import NamedTuple

import numpy as np

from .._numerics.algebra import principal_axes, row_blocks
from .._runtime.types import Floats

_PENALTIES = 3 * np.logspace(-7, 2, 19)  # in units of the mean eigenvalue


class Line(NamedTuple):
    intercept: float
    slopes: Floats
    held_out: Floats


def fit_ridge(Z: Floats, y: Floats, weights: Floats) -> Line:
    (n, d), shares, roots = Z.shape, weights / weights.sum(), np.sqrt(weights)
    centre, level = shares @ Z, shares @ y
    design, response = (Z - centre) * roots[:, None], (y - level) * roots
    if n < 3 or not design.any():
        return Line(level, np.zeros(d), np.full(n, level))
    spectrum, directions = principal_axes(design)
    unit = spectrum.sum() / min(n, np.count_nonzero(design.any(0)))
    damping = 1 / (spectrum[:, None] + unit * _PENALTIES)
    paths = (response @ design @ directions)[:, None] * damping
    errors = np.empty((n, len(_PENALTIES)))
    for rows in row_blocks(n, d // 16):
        scores = design[rows] @ directions
        freedom = np.maximum(1 - shares[rows, None] - scores**2 @ damping, 1e-12)
        errors[rows] = (response[rows, None] - scores @ paths) / freedom
    best = np.argmin((errors**2).sum(0))
    slopes = directions @ paths[:, best]
    return Line(level - centre @ slopes, slopes, y - errors[:, best] / roots)
