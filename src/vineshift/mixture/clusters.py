"""Soft clusters of rows: a mixture of multivariate t distributions, fitted by EM."""

from typing import NamedTuple

import numpy as np

from .._numerics.algebra import principal_axes, row_blocks, softmax, squared_norms
from .._runtime.batching import systematic_sample
from .._runtime.types import Floats

MOST_COLUMNS = 24  # more are reduced to so many principal components
_MOST_ROWS = 8000
_STEPS = 15
_FREEDOM = 8
_PRIOR_ROWS = 8  # of the clusters' typical covariance, in each one's own


class Clusters(NamedTuple):
    shares: Floats
    means: Floats
    covariances: Floats
    memberships: Floats  # k x n
    fit: float  # the mean log-likelihood, up to a constant


def reduced(Z: Floats) -> Floats:
    if Z.shape[1] <= MOST_COLUMNS:
        return Z
    axes = principal_axes(Z[systematic_sample(len(Z), _MOST_ROWS)] - Z.mean(0))[1]
    return Z @ axes[:, -MOST_COLUMNS:] / np.sqrt(Z.shape[1] / MOST_COLUMNS)


def find_clusters(Z: Floats, weights: Floats, k: int, rng: np.random.Generator) -> Clusters:
    """Of complete, standardised rows, starting from k of them."""
    rows, d = systematic_sample(len(Z), _MOST_ROWS), Z.shape[1]
    points, terms, (i, j) = Z[rows], _quadratic(Z[rows]), np.triu_indices(d)
    weights = weights[rows] * weights[rows].sum() / (weights[rows] @ weights[rows])
    centres = points[rng.choice(len(rows), k, replace=False, p=weights / weights.sum())]
    nearest = (squared_norms(centres)[:, None] - 2 * centres @ points.T).argmin(0)
    memberships = pulls = (nearest == np.arange(k)[:, None]) + 1e-3 / k
    for step in range(_STEPS):
        sums, sizes = (pulls * weights) @ terms, memberships @ weights
        means, scatter = sums[:, -d - 1 : -1] / (sums[:, -1:] + 1e-9), np.empty((k, d, d))
        scatter[:, i, j] = scatter[:, j, i] = sums[:, : len(i)]
        scatter -= sums[:, -1, None, None] * means[:, :, None] * means[:, None]
        if not step:
            covariances = _shrunk(scatter, sizes, scatter.sum(0) / sizes.sum(), 1 / 2)
        # The harmonic mean keeps the tight relations that most clusters have.
        typical = np.linalg.inv(np.tensordot(sizes / sizes.sum(), np.linalg.inv(covariances), 1))
        covariances = _shrunk(scatter, sizes, typical, _PRIOR_ROWS)
        shares = (sizes + 1) / (sizes + 1).sum()
        logs, squares = _log_joint(terms, shares, means, covariances)
        memberships = softmax(logs, least=-40)
        pulls = memberships * (_FREEDOM + d) / (_FREEDOM + squares)
    fit = np.average(logs.max(0) - np.log(memberships.max(0)), weights=weights)
    if len(rows) < len(Z):
        parts = (_quadratic(Z[block]) for block in row_blocks(len(Z), d * d))
        memberships = softmax(
            np.hstack([_log_joint(p, shares, means, covariances)[0] for p in parts])
        )
    return Clusters(shares, means, covariances * _FREEDOM / (_FREEDOM - 1), memberships, float(fit))


def _quadratic(Z: Floats) -> Floats:
    """Products, values and 1, so that all clusters' sums and distances are one matrix product."""
    i, j = np.triu_indices(Z.shape[1])
    return np.column_stack([Z[:, i] * Z[:, j], Z, np.ones(len(Z))])


def _shrunk(scatter: Floats, sizes: Floats, prior: Floats, rows: float) -> Floats:
    return (scatter + rows * prior) / (sizes + rows)[:, None, None] + 1e-9 * np.eye(len(prior))


def _log_joint(
    terms: Floats, shares: Floats, means: Floats, covariances: Floats
) -> tuple[Floats, Floats]:
    """And the squared Mahalanobis distances: both k x n."""
    d, precisions = means.shape[1], np.linalg.inv(covariances)
    (i, j), pulled = np.triu_indices(d), (precisions @ means[:, :, None])[:, :, 0]
    slopes = [precisions[:, i, j] * np.where(i == j, 1, 2), -2 * pulled, (pulled * means).sum(1)]
    squares = np.maximum(np.column_stack(slopes) @ terms.T, 0)
    constants = np.log(shares) - np.linalg.slogdet(covariances)[1] / 2
    return constants[:, None] - (_FREEDOM + d) / 2 * np.log1p(squares / _FREEDOM), squares
