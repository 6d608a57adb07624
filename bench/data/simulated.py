"""Simulated tables for timing: three factors, bent, so that deep trees have work to do."""

import numpy as np

KINDS = ("continuous", "tied", "discrete", "gappy")


def simulated(n: int, d: int, kind: str = "continuous", seed: int = 0) -> np.ndarray:
    rng = np.random.default_rng(seed)
    loadings = np.random.default_rng(d).normal(size=(4, d))
    factors = rng.normal(size=(n, 3))
    X = np.c_[factors, factors[:, 0] ** 2 / 2] @ loadings
    for column in X.T:
        column += rng.normal(size=n)
    if kind == "tied":
        X = X.round(1)
    elif kind == "discrete":
        X[:, ::2] = X[:, ::2].round().clip(-2, 2)
    elif kind == "gappy":
        X[rng.random(X.shape) < 0.05] = np.nan
    return X
