"""Naive versions of the learners' kernels."""

import numpy as np
from scipy.spatial.distance import cdist


def matern(points, centres, trend=0, constant=0):
    r = cdist(points, centres)
    return (1 + r) * np.exp(-r) + trend * points @ centres.T + constant


def broken_lines(X, knots, values, slopes):
    beyond = X - np.clip(X, knots[:, 0], knots[:, -1])
    inside = [np.interp(x, k, v) for x, k, v in zip(X.T, knots, values, strict=True)]
    return np.column_stack(inside) + slopes * beyond


def leaves(words, columns, X):
    """The node at which each row stops."""
    children, bits = words >> 32, words.astype(np.uint32)
    thresholds = np.where(bits < 2**31, ~bits - 2**31, bits).astype(np.uint32).view(np.float32)
    at = np.zeros(len(X), int)
    while (moving := children[at] != at).any():
        at = children[at] + moving * (X[np.arange(len(X)), columns[at]] > thresholds[at])
    return at


def sum_trees(trees, X):
    cuts, X = np.cumsum(trees.shapes[:-1, 0]), X[:, trees.columns].astype(np.float32)
    parts = zip(
        *(np.split(p, cuts) for p in (trees.words, trees.splits, trees.values)), strict=True
    )
    return sum(values[leaves(words, columns, X)].astype(float) for words, columns, values in parts)


def standardise(X, scale):
    Z = np.clip((X - scale.centre) / scale.spread, -scale.limit, scale.limit)
    logs = np.sign(Z[:, scale.logged]) * np.log1p(np.abs(Z[:, scale.logged]))
    Z[:, scale.logged] = (logs - scale.log_centre) / scale.log_spread
    return Z


def soft_clip(x, low, high, softness):
    lift, drop = (softness * np.logaddexp(0, -np.abs(x - end) / softness) for end in (low, high))
    return np.clip(np.clip(x, low, high) + lift - drop, low, high)


def refitted_without(covariance, y, folds):
    """A Gaussian process's prediction of each fold from the others."""
    predicted = np.empty_like(y)
    for fold in np.unique(folds):
        out, rest = folds == fold, folds != fold
        solved = np.linalg.solve(covariance[np.ix_(rest, rest)], y[rest])
        predicted[out] = covariance[np.ix_(out, rest)] @ solved
    return predicted
