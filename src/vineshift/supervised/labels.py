"""What is checked of the target's labels before they are believed."""

import numpy as np

from .._numerics.robust import NORMAL_MAD
from .._runtime.batching import systematic_sample
from .._runtime.types import Floats

_SLOPE_ROWS = 40
_OUTLYING = 5  # robust standard deviations, given many labels
_FEW = 10  # labels, with which that limit is doubled
_FALSE_ALARMS = 0.05
_CHANCE = 6  # times the squared distance by which a random sample's mean misses the target's


def outlier_weights(y: Floats, anchor: Floats, noise: Floats, tail: float) -> Floats:
    """Weights that fall fast for a label far from both an offset and a robust line on the anchor.

    `noise` is each row's in the source, whose own errors reach `tail` times that.
    """
    if len(y) < 3:
        return np.ones(len(y))
    rows = systematic_sample(len(y), _SLOPE_ROWS)
    rise, run = (np.subtract.outer(values[rows], values[rows]) for values in (y, anchor))
    apart = run > 1e-9 * noise.mean()
    slope = float(np.median(rise[apart] / run[apart])) if apart.any() else 1.0  # Theil and Sen's
    scores = []
    for gain in (1.0, slope):
        errors = y - gain * anchor
        errors = np.abs(errors - np.median(errors)) / noise
        scores.append(errors / max(np.median(errors) / NORMAL_MAD, min(abs(gain), 1), 1e-100))
    limit = max(_OUTLYING * (1 + _FEW / len(y)), tail)
    return np.maximum(limit / np.maximum(np.min(scores, axis=0), limit), 1e-6) ** 4


def atypicality(features: list[Floats], weights: Floats) -> float:
    """The labelled rows' largest squared MMD from the target, less what chance gives, up to 1.

    Each set of `features` has mean 0 and total variance 1 over the target.
    """
    shares = weights / weights.sum()
    largest = max(float(np.sum((shares @ part) ** 2)) for part in features)
    return float(np.clip(largest - _CHANCE * shares @ shares, 0, 1))


def coverage(labelled: Floats, features: Floats, count: float) -> float:
    """The least share of the target that the labelled rows span in any feature, up to 1.

    It is relative to the least that so many random rows could span by chance.
    """
    if count < 2:
        return 1.0
    low, high = np.fmin.reduce(labelled), np.fmax.reduce(labelled)
    spanned = 1 - ((features < low) | (features > high)).mean(0).max()
    by_chance = (_FALSE_ALARMS / (count * features.shape[1])) ** (1 / (count - 1))
    return float(min(spanned / by_chance, 1))
