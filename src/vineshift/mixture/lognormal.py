"""Margins that are normal after a shifted logarithm, under a Gaussian copula.

Products and ratios of columns are straight lines there. Estimated margins would blur them.
"""

from typing import NamedTuple

import numpy as np

from .. import _kernels
from .._runtime.batching import systematic_sample
from .._runtime.types import Floats
from ..margins.bank import MarginBank
from ..pairs.bank import PairBank
from ..vine.fitting import Tree

_OFFSETS = 4.0 ** np.r_[8, np.arange(1, -7, -1)]  # in standard deviations; the first is no bend
_SCORES = np.linspace(-6, 6, 49)
_ENDS = np.array([1, 1, 4, 0, 0, -np.inf, np.inf])
_MOST_RHO = 0.9999999


class Warp(NamedTuple):
    """Standardised log(1 + sign (x - end) / offset), which goes on straight beyond the end."""

    sign: float
    end: float
    offset: float
    centre: float = 0.0
    spread: float = 1.0

    @classmethod
    def fit(cls, x: Floats) -> Warp:
        """The one under which these values are likeliest as a normal sample."""
        x = np.sort(x[systematic_sample(len(x), 2000)])
        size, best = np.ptp(x) * np.std(x / np.ptp(x)), (-np.inf, cls(1, 0, 1))
        for sign, end, near in ((1, x[0], x[len(x) // 50]), (-1, x[-1], x[-1 - len(x) // 50])):
            # An offset much finer than the gaps between the last values would make a spike of one.
            offsets = size * _OFFSETS[size * _OFFSETS >= min(abs(near - end), size)]
            logs = np.log1p(sign * (x - end) / offsets[:, None])
            scores = -np.log(logs.std(1) * offsets) - logs.mean(1)
            k = scores.argmax()
            best = max(best, (scores[k], cls(sign, end, offsets[k], logs[k].mean(), logs[k].std())))
        return best[1]

    def __call__(self, x: Floats) -> Floats:
        u = self.sign * (x - self.end) / self.offset
        return self.sign * (np.where(u > 0, np.log1p(u.clip(0)), u) - self.centre) / self.spread

    def margin(self, mean: float, deviation: float) -> MarginBank:
        """Of the x whose warp is normal with that mean and standard deviation."""
        logs = (self.centre + self.sign * self.spread * (mean + deviation * _SCORES)).clip(max=100)
        x = self.end + self.sign * self.offset * np.where(logs > 0, np.expm1(logs), logs)
        slopes, middle = np.exp(logs.clip(0)), len(x) // 2
        scale = self.offset * self.spread * deviation * slopes[middle]
        density = np.exp(-(_SCORES**2) / 2) / np.sqrt(2 * np.pi) * slopes[middle] / slopes
        curve = np.array([x, _kernels.ndtr(_SCORES), _kernels.ndtr(-_SCORES), density])
        curve, ends = curve.compress(np.diff(x, prepend=-np.inf) > 0, axis=1), _ENDS.copy()
        knots = _kernels.margin_table(curve, scale, ends)
        return MarginBank(knots, np.array([0, len(knots)], np.int64), ends[None], np.zeros(1))


def gaussian_trees(covariance: Floats) -> tuple[Tree, ...]:
    """The canonical vine of that Gaussian copula: tree t joins column t to all later ones."""
    root, trees = np.linalg.cholesky(covariance), []
    left = np.sqrt((root[:, ::-1] ** 2).cumsum(1)[:, ::-1])
    for t in range(len(root) - 1):
        second = np.arange(1, len(root) - t, dtype=np.int32)
        links = (0 * second + 1, 2 * second + 1) if t else (0 * second, second)
        rho = (root[t + 1 :, t] / left[t + 1 :, t]).clip(-_MOST_RHO, _MOST_RHO)
        trees.append(Tree(*links, PairBank.gaussian(rho)))
    return tuple(trees)
