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


def leaves(tree, X):
    """The node at which each row stops."""
    columns, children, thresholds = tree[:, 0], tree[:, 1], tree.view(np.float32)[:, 2]
    at = np.zeros(len(X), int)
    while (children[at] != at).any():
        at = children[at] + (X[np.arange(len(X)), columns[at]] > thresholds[at])
    return at


def sum_trees(nodes, values, shapes, X):
    trees, own = (np.split(part, np.cumsum(shapes[:-1, 0])) for part in (nodes, values))
    return sum(v[leaves(tree, X)].astype(float) for tree, v in zip(trees, own, strict=True))


def refitted_without(covariance, y, folds):
    """A Gaussian process's prediction of each fold from the others."""
    predicted = np.empty_like(y)
    for fold in np.unique(folds):
        out, rest = folds == fold, folds != fold
        solved = np.linalg.solve(covariance[np.ix_(rest, rest)], y[rest])
        predicted[out] = covariance[np.ix_(out, rest)] @ solved
    return predicted
