"""Scores for coarse columns that carry their dependence on the other columns.

A coarse value is an interval of a normal score. The covariance of two columns' interval means is a
power series in the scores' correlation (Mehler's formula), which is solved for that correlation.
Each score is then drawn inside its interval, given the column's strongest partners.
"""

from functools import cache

import numpy as np

from .. import _kernels
from .._runtime.batching import systematic_sample
from .._runtime.threads import thread_count
from .._runtime.types import Floats
from .bank import MarginBank

COARSE_SHARE = 0.08  # narrower cells hide too little to matter
_MAX_PARTNERS = 8
_MOMENT_CELLS = 2**22
_TERMS = 30
_GRID = np.linspace(-6, 6, 1201)


def place_in_cells(
    scores: Floats,
    columns: list[int],
    lower: Floats,
    upper: Floats,
    bank: MarginBank,
    weights: Floats | None,
    keys: np.ndarray,
) -> None:
    """Redraw the `columns` of d x n `scores`, in place, between their `lower` and `upper` rows."""
    d, n = scores.shape
    if d < 2 or n < 20:
        return
    rows = systematic_sample(n, max(_MOMENT_CELLS // d, 2048))
    means = scores.take(rows, 1)
    means[columns] = _cell_means(lower.take(rows, 1), upper.take(rows, 1))
    shares = np.ones(len(rows)) if weights is None else weights[rows] / weights[rows].max()
    observed, counts = _correlations(means, shares, columns)
    # A chance partner would invent dependence. Ties go by key, not by column number.
    evidence = counts * observed**2 - (4 + 2 * np.log(d))
    evidence[np.arange(len(columns)), columns] = -1
    by_key = np.argsort(keys, kind="stable")
    best = by_key[np.argsort(-evidence[:, by_key], axis=1, kind="stable")]
    best = best[:, : min(_MAX_PARTNERS, n // 20)]
    real = np.take_along_axis(evidence, best, 1) > 0
    linked = [k for k in np.argsort(keys[columns], kind="stable") if real[k, 0]]
    if not linked:
        return
    series = np.zeros((d, _TERMS))
    series[:, 0], series[columns] = 1, _hermite_series(bank.take(columns))
    partners = np.full((len(linked), _MAX_PARTNERS), -1, np.int32)
    partners[:, : best.shape[1]] = np.where(real, best, -1)[linked]
    coarse = np.array(columns, np.int32)[linked]
    coefficients = _regressions(np.column_stack([partners, coarse]), means, shares, series)
    drawn = np.where(np.isnan(scores), 0, scores)
    sweeps = 16 if np.isin(partners, coarse).any() else 1
    model = coarse, partners.ravel(), keys[coarse], coefficients
    _kernels.place_latents(drawn, lower[linked], upper[linked], *model, sweeps, thread_count())
    scores[coarse] = np.where(np.isnan(lower[linked]), np.nan, drawn[coarse])


def _cell_means(lower: Floats, upper: Floats) -> Floats:
    drop = (np.exp(-(lower**2) / 2) - np.exp(-(upper**2) / 2)) / np.sqrt(2 * np.pi)
    mass = _kernels.ndtr(upper) - _kernels.ndtr(lower)
    return np.where(mass > 1e-9, drop / mass.clip(1e-9), np.where(lower < 0, upper, lower))


def _correlations(means: Floats, shares: Floats, chosen: list[int]) -> tuple[Floats, Floats]:
    """(correlation, effective rows) of the chosen columns with all, where both are present.

    Factors are rounded to whole numbers, so the sums are exact however BLAS orders them.
    """
    present = ~np.isnan(means)
    root = np.rint(64 * np.sqrt(shares))
    values = np.rint(64 * np.where(present, means, 0).clip(-8, 8)) * root
    if present.all():
        spread = (values * values).sum(axis=1)
        scale, complete = np.outer(spread[chosen], spread), np.ones((1, 1))
    else:
        squares, seen = values * values, present.astype(float)
        scale = (squares[chosen] @ seen.T) * (seen[chosen] @ squares.T)
        complete = seen[chosen] @ seen.T / len(shares)
    effective = shares.sum() ** 2 / (shares * shares).sum()
    return values[chosen] @ values.T / np.sqrt(scale.clip(1)), effective * complete


@cache
def _hermite_weights() -> Floats:
    """Quadrature weights for the orthonormal Hermite coefficients, from degree 0."""
    values = np.polynomial.hermite_e.hermevander(_GRID, _TERMS)
    bell = np.exp(-(_GRID**2) / 2)
    return (
        values / np.sqrt(np.cumprod(np.arange(_TERMS + 1.0).clip(1))) * (bell / bell.sum())[:, None]
    )


def _hermite_series(bank: MarginBank) -> Floats:
    """Each margin's interval mean as a function of its score, scaled to unit variance."""
    lower, upper, _ = bank.cells(bank.values(np.tile(_GRID, (len(bank), 1))))
    means, weights = _cell_means(lower, upper), _hermite_weights()
    deviation = np.sqrt((means**2 * weights[:, 0]).sum(axis=1, keepdims=True).clip(1e-12))
    return np.einsum("jg,gk->jk", means, weights[:, 1:]) / deviation


def _regressions(groups: np.ndarray, means: Floats, shares: Floats, series: Floats) -> Floats:
    """For rows of (partners padded with -1, column): the slopes, then the residual deviation."""
    used = np.unique(groups[groups >= 0])
    place = np.searchsorted(used, groups)
    observed = _correlations(means[used], shares, list(range(len(used))))[0]
    observed = observed[place[:, :, None], place[:, None]]
    terms = np.moveaxis(series[groups][:, :, None] * series[groups][:, None], -1, 0)
    rho, step = np.zeros(observed.shape), 0.495
    for _ in range(12):  # bisection, within 0.99 either way
        reached = rho * np.polynomial.polynomial.polyval(rho, terms, tensor=False)
        rho, step = rho + np.where(reached < observed, step, -step), step / 2
    identity = np.eye(groups.shape[1], dtype=bool)
    present = groups >= 0
    rho = rho * present[:, :, None] * present[:, None]
    rho = np.where(identity, 1, rho)
    # Pairwise estimates need not fit together; this is a near matrix that is positive definite.
    values, vectors = np.linalg.eigh(rho)
    precision = np.einsum("mk,mk,mjk->mj", vectors[:, -1], 1 / values.clip(0.02), vectors)
    return np.column_stack([-precision[:, :-1] / precision[:, -1:], precision[:, -1] ** -0.5])
