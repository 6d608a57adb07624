"""The table behind a pair copula's cdf. kernels/pair_cdf.pxi describes and reads it."""

from typing import NamedTuple

import numpy as np

from .. import _kernels
from .._runtime.threads import thread_count
from .._runtime.types import Floats
from .bank import FINE, HFUNC, TABULATED, PairBank

_MAX_SCORE = 8.5  # past the normal score of any probability that 1 - u can hold
_NODES, _FINE_NODES = 161, 513
_GAUSS_POINTS = 1 / 2 + np.array([-1, 1]) / np.sqrt(12)


class CdfTable(NamedTuple):
    logs: Floats
    rho: float
    sigma: float
    row_step: float
    column_step: float

    def __call__(self, points: Floats) -> Floats:
        return _kernels.pair_cdf(*self, points, thread_count())


def cdf_table(bank: PairBank) -> CdfTable:
    """Of the bank's one copula, by integrating its h-function along each row."""
    size = _FINE_NODES if bank.kinds[0] == FINE else _NODES
    rho = float(bank.parameters[0, int(bank.kinds[0] == TABULATED)])
    sigma = float(np.sqrt(1 - rho**2))
    second, row_step = np.linspace(-_MAX_SCORE, _MAX_SCORE, size, retstep=True)
    farthest = np.arcsinh(_MAX_SCORE * (1 + abs(rho)) / sigma)
    steps, column_step = np.linspace(-farthest, farthest, size, retstep=True)
    first = rho * second[:, None] + sigma * np.sinh(steps)
    widths = np.diff(first, prepend=first[:, :1])
    points = np.empty((2, 2, size, size))
    points[0], points[1] = first - _GAUSS_POINTS[:, None, None] * widths, second[:, None]
    scores = bank.evaluate(0, 0, HFUNC, points.reshape(2, -1).T, scores=True)
    h = _kernels.ndtr(scores, thread_count()).reshape(2, size, size)
    # Each step has its exact mass, so that independence is exact.
    nearer = 1 / (1 + np.exp(((points[0, 0] ** 2 - points[0, 1] ** 2) / 2).clip(max=50)))
    below = _kernels.ndtr(first, thread_count())
    masses = np.diff(below, prepend=0).clip(0)
    conditional = np.cumsum(masses * (h[1] + nearer * (h[0] - h[1])), axis=1) / below
    logs = np.log(conditional + 1e-300) - np.log(_kernels.ndtr(second))[:, None]
    return CdfTable(logs, rho, sigma, float(row_step), float(column_step))
