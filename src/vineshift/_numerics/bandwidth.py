"""The paper's rule-of-thumb bandwidth."""

import numpy as np

from .._runtime.types import Floats


def rule_of_thumb(x: Floats, weights: Floats | None, dimensions: int) -> float:
    """1.059 s n^(-1 / (4 + dimensions)), s the least positive of sd, IQR / 1.349 and scaled MAD.

    `x` has no gaps and `weights` no zeros. A sample with no spread gets s = 1.
    """
    if len(x) < 2:
        return 1.0
    share = np.full(len(x), 1 / len(x)) if weights is None else weights / weights.sum()
    low, median, high = _quantiles(x, weights, [0.25, 0.5, 0.75])
    distance = np.abs(x - median)
    unit = distance.max() or 1.0  # squares of tiny units would underflow
    standard = (x - median) / unit
    concentration = (share * share).sum()
    variance = (share * (standard - (share * standard).sum()) ** 2).sum()
    deviation = unit * np.sqrt(variance / max(1 - concentration, 1e-12))
    spreads = deviation, (high - low) / 1.349, 1.4826 * _quantiles(distance, weights, [0.5])[0]
    spread = min((s for s in spreads if s > 0), default=1.0)
    return float(1.059 * spread * concentration ** (1 / (4 + dimensions)))


def _quantiles(x: Floats, weights: Floats | None, levels: list[float]) -> Floats:
    if weights is None:
        return np.interp(np.multiply(levels, len(x) - 1), np.arange(len(x)), np.sort(x))
    order = np.argsort(x)
    middles = np.cumsum(weights[order]) - weights[order] / 2
    return np.interp(middles[0] + np.multiply(levels, middles[-1] - middles[0]), middles, x[order])
