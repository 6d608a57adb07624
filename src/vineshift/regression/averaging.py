"""Gaussian processes on a few rows, averaged over the sizes of their covariance terms.

Few rows cannot pin those sizes down, so draws from a prior are weighted by marginal likelihood.
Every held-out prediction weights the draws anew, without the rows that it predicts.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .._numerics.algebra import cholesky, normalised
from .._runtime.types import Floats, Longs

_KEPT_DRAWS = 16  # the likeliest; four times as many for a dozen rows or fewer
_BATCH_ROWS = 80  # with more rows, draws are scored on batches and merged into one
_TEMPER = 0.5  # no draw is quite the true model, so likelihoods count for less


def draws_from(priors: Mapping[str, tuple[float, float, float]], count: int) -> dict[str, Floats]:
    """A Latin hypercube of sizes. A prior is the chance of 0, and the decades of the rest.

    The draws are part of the model, so their seed is fixed.
    """
    strata = np.tile((np.arange(count) + 0.5) / count, (len(priors), 1))
    uniforms, draws = np.random.default_rng(0).permuted(strata, axis=1), {}
    for (name, (absent, low, high)), u in zip(priors.items(), uniforms, strict=True):
        place = (u - absent) / (1 - absent)
        draws[name] = np.where(place < 0, 0, 10 ** (low + (high - low) * place))
    return draws


class Average(NamedTuple):
    coefficients: Floats  # terms x rows x outputs
    errors: Floats  # held out: rows x outputs
    evidence: Floats  # the log-likelihood without each row's fold, and then of all rows


def average(
    grams: Floats, sizes: Floats, noises: Floats, residuals: Floats, folds: Longs | None
) -> Average:
    """Fit `residuals` (rows x outputs). Draw k's covariance is sizes[k] . grams + diag(noises[k]).

    Without `folds`, each row is held out alone.
    """
    (n, outputs), count = residuals.shape, len(sizes)
    if n > _BATCH_ROWS:
        batches = [np.arange(first, n, -(-n // _BATCH_ROWS)) for first in range(2 + (n > 240))]
        scores = sum(
            _log_likelihoods(grams[:, b[:, None], b], sizes, noises[:, b], residuals[b])
            for b in batches
        )
        shares = normalised(_TEMPER * np.asarray(scores))
        sizes, noises = (shares @ sizes)[None], (shares @ noises)[None]
    elif count > _KEPT_DRAWS:
        best = np.argsort(-_log_likelihoods(grams, sizes, noises, residuals), kind="stable")
        best = best[: _KEPT_DRAWS if n > 12 else 4 * _KEPT_DRAWS]
        sizes, noises = sizes[best], noises[best]
    roots = cholesky(_covariances(grams, sizes, noises), invert=True)
    whitened = roots @ residuals
    scores = outputs * np.log(np.einsum("dii->di", roots)).sum(1) - (whitened**2).sum((1, 2)) / 2
    solved = roots.transpose(0, 2, 1) @ whitened
    errors, surprises = _held_out(roots, solved, folds)
    without = scores[:, None] - surprises
    return Average(
        np.tensordot((sizes * normalised(_TEMPER * scores)[:, None]).T, solved, 1),
        (normalised(_TEMPER * without)[:, :, None] * errors).sum(0),
        np.logaddexp.reduce(np.column_stack([without, scores]), axis=0) - np.log(count),
    )


def _covariances(grams: Floats, sizes: Floats, noises: Floats) -> Floats:
    n = grams.shape[1]
    flat = sizes @ grams.reshape(len(grams), n * n)
    flat[:, :: n + 1] += noises + 1e-9 * flat[:, :: n + 1]
    return flat.reshape(-1, n, n)


def _log_likelihoods(grams: Floats, sizes: Floats, noises: Floats, residuals: Floats) -> Floats:
    """Bordering each covariance by the residuals makes one factorisation solve for them too."""
    n, outputs = residuals.shape
    bordered = np.empty((len(sizes), n + outputs, n + outputs))
    bordered[:, :n, :n] = _covariances(grams, sizes, noises)
    bordered[:, n:, :n], bordered[:, n:, n:] = residuals.T, 1e200 * np.eye(outputs)
    bordered[:, :n, n:] = 0
    factors = cholesky(bordered)
    pivots = np.einsum("dii->di", factors)[:, :n]
    return -outputs * np.log(pivots).sum(1) - (factors[:, n:, :n] ** 2).sum((1, 2)) / 2


def _held_out(roots: Floats, solved: Floats, folds: Longs | None) -> tuple[Floats, Floats]:
    """By draw and row: the errors without the row's fold, and that fold's log-density."""
    outputs = solved.shape[2]
    if folds is None:
        precisions = np.einsum("dij,dij->dj", roots, roots)
        errors = solved / precisions[:, :, None]
        return errors, (outputs * np.log(precisions) - (solved * errors).sum(2)) / 2
    errors, surprises = np.empty_like(solved), np.empty(solved.shape[:2])
    for fold in np.unique(folds):
        rows = folds == fold
        inverse = cholesky(roots[:, :, rows].transpose(0, 2, 1) @ roots[:, :, rows], invert=True)
        whitened = inverse @ solved[:, rows]
        errors[:, rows] = inverse.transpose(0, 2, 1) @ whitened
        volume = outputs * np.log(np.einsum("dii->di", inverse)).sum(1)
        surprises[:, rows] = -(volume + (whitened**2).sum((1, 2)) / 2)[:, None]
    return errors, surprises
