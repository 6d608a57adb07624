"""Sets of classes that hold the true one with a given probability (Sadinle et al. 2019).

A set has every class whose probability reaches a threshold. Thresholds are quantiles of the
probability that the model gives to the true class.
"""

import numpy as np

from .._runtime.types import Flags, Floats

_LEVELS = np.linspace(0, 1, 401)
# What the model's own probabilities count for, with labels and without.
_IMPLIED_WITH_LABELS, _IMPLIED_WITHOUT_LABELS = 10, 400
LEAST_IMPURITY = 0.01


def impurity(chances: Floats) -> float:
    """The probability that a model expects to give to wrong classes."""
    return float(1 - (chances**2).sum(1).mean())


def thresholds(
    held_out: Floats, Y: Floats, weights: Floats, unlabelled: Floats, log_error: float = 0
) -> Floats:
    """From held-out probabilities of labelled rows, and those of a target's `unlabelled` rows.

    On those the model is taken to err exp(`log_error`) times as much as it expects.
    """
    # One more row, which every set misses, is conformal prediction's finite-sample correction.
    values, masses = [np.zeros(1), held_out[Y > 0]], [np.ones(1), (Y * weights[:, None])[Y > 0]]
    if len(unlabelled):
        own, k = impurity(unlabelled), unlabelled.shape[1]
        excess = (own + LEAST_IMPURITY) * np.expm1(log_error)
        random = np.clip(excess / max(1 - 1 / k - own, LEAST_IMPURITY), 0, 1)
        rows = _IMPLIED_WITH_LABELS if len(Y) else _IMPLIED_WITHOUT_LABELS
        values.append(unlabelled.ravel())
        masses.append(((1 - random) * unlabelled + random / k).ravel() * rows / len(unlabelled))
    return np.quantile(
        np.concatenate(values), _LEVELS, weights=np.concatenate(masses), method="inverted_cdf"
    )


def class_sets(chances: Floats, coverage: float, thresholds: Floats | None) -> Flags:
    """Never empty. Without `thresholds`, each row's likeliest classes that add up to `coverage`."""
    if thresholds is None:
        ordered = np.sort(chances, axis=1)[:, ::-1]
        count = (ordered.cumsum(1)[:, :-1] < coverage).sum(1, keepdims=True)
        return chances >= np.take_along_axis(ordered, count, 1)
    threshold = thresholds[int((1 - coverage) * (len(thresholds) - 1) + 1e-9)]
    return chances >= np.minimum(threshold, chances.max(1, keepdims=True))
