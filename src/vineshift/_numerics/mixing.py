"""Mixtures of densities that are given as logarithms."""

import numpy as np

from .._runtime.types import Floats


def stack_shares(log_densities: Floats, weights: Floats, prior: Floats) -> Floats:
    """The mixture of k held-out densities (k x rows) that predicts best, by EM under a prior."""
    densities = np.exp(log_densities - log_densities.max(0)) + 1e-12
    weights = weights * weights.sum() / (weights @ weights)
    shares = prior / prior.sum()
    for _ in range(40):
        shares = shares * (densities @ (weights / (shares @ densities))) + prior
        shares /= shares.sum()
    return shares


def log_mixture(log_densities: Floats, shares: Floats) -> Floats:
    """From k x rows. It is minus infinity only where all of them are."""
    top = log_densities.max(0)
    held = np.where(np.isfinite(top), top, 0)
    return top + np.log(shares @ np.exp((log_densities - held).clip(-700)))
