"""The one weighting rule: a tempered posterior over hypotheses and settings of the correction.

Under a hypothesis and a setting, the labels' residuals are multivariate t, with the covariance of
the correction plus noise. Every held-out error redoes the weights without its own rows.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._numerics.algebra import cholesky, softmax
from .._runtime.types import Floats, Longs
from .priors import Priors, linear_in

RESCALED = "rescaled"  # the labels' mean, so that the correction alone must explain them
ALONE = "target"
OWN_UNITS = (RESCALED, ALONE)  # under these the source says nothing about the size of the noise
REFERENCE_LABELS = 20
CARRIED_RANGE = -8, 4  # of a log weight without labels, as labels inherit it
SIGNAL_RANGE = 0.3, 100
LARGEST_VARIANCE = 1e6


def log_priors(names: Sequence[str], evidence: dict[str, float], priors: Priors) -> Floats:
    """Of these hypotheses, without labels. It is 0 for the source, and any that needs labels."""
    return np.array([linear_in(evidence, priors.log_weights.get(name, {})) for name in names])


def setting_rows(names: Sequence[str]) -> list[int]:
    """Each hypothesis's row of `Priors.setting_log_weights`."""
    return [1 + OWN_UNITS.index(name) if name in OWN_UNITS else 0 for name in names]


@dataclass(frozen=True)
class Problem:
    """The labelled rows as the rule sees them, in units of the source's noise."""

    names: list[str]  # of the hypotheses, and then perhaps RESCALED
    log_priors: Floats
    evidence: dict[str, float]
    residuals: Floats  # hypotheses x n x k
    grams: dict[str, Floats]  # of each term
    noise_sizes: Floats
    weights: Floats
    signal: float  # how much the anchor varies over the target
    atypical: float  # how unlike the target the labelled rows are, from 0 to 1
    folds: Longs | None = None  # if rows depend on each other,
    shared_noise: Floats | float = 0.0  # the covariance within groups; no other row shares it


class Posterior(NamedTuple):
    weights: Floats  # settings x hypotheses
    variances: Floats  # settings x terms
    duals: Floats  # terms x n x k: a term's slopes are its features' transpose times these
    errors: Floats  # held out, n x k


def term_variances(names: Iterable[str], signal: float, priors: Priors) -> Floats:
    """Settings x terms."""
    logs = np.column_stack([priors.log_variances[name] for name in names])
    logs += np.log(np.clip(signal, *SIGNAL_RANGE)) * priors.signal_powers[:, None]
    return np.minimum(np.exp(logs), LARGEST_VARIANCE)


def weigh(problem: Problem, priors: Priors) -> Posterior:
    (count, n, k), grams = problem.residuals.shape, problem.grams
    variances = term_variances(grams, problem.signal, priors)
    growth = 1 + priors.modulation * (problem.noise_sizes - 1)
    covariances = np.tensordot(variances, np.array(list(grams.values())), 1)
    covariances *= np.outer(growth, growth)
    # Labels that were chosen by their response, or by its cause, are biased in their own margin.
    covariances += priors.selection * problem.atypical * (grams["offset"] + grams["gain"])
    covariances += problem.shared_noise
    noise = problem.noise_sizes ** priors.noise_powers[:, None] / problem.weights
    covariances[:, range(n), range(n)] += noise + variances.sum(1, keepdims=True) / LARGEST_VARIANCE

    roots = cholesky(covariances, invert=True)
    residuals = problem.residuals.transpose(1, 0, 2).reshape(n, -1)
    whitened = roots @ residuals
    solved = (roots.transpose(0, 2, 1) @ whitened).reshape(-1, n, count, k)
    squares = (whitened**2).reshape(solved.shape).sum((1, 3))
    charges = np.zeros_like(squares)
    if RESCALED in problem.names:  # the held-out errors of a fit to the labels alone flatter it
        charges[:, problem.names.index(ALONE)] = priors.optimism / n * squares[:, -1]
    log_roots = np.log(roots.diagonal(axis1=1, axis2=2)).sum(1)

    log_count = np.log(n / REFERENCE_LABELS)
    lines = np.array([priors.labelled_log_weights[name] for name in problem.names])
    log_prior = lines @ [1, log_count]
    log_prior += priors.carry_over * problem.log_priors.clip(*CARRIED_RANGE)
    rescaled = np.isin(problem.names, OWN_UNITS) & (k == 1)
    log_prior -= np.where(rescaled, priors.atypical_penalty * problem.atypical, 0)
    log_prior = log_prior + priors.setting_log_weights[setting_rows(problem.names)].T
    log_prior += np.reshape(linear_in(problem.evidence, priors.setting_slopes), (-1, 1))
    own_noise = np.average((problem.residuals**2).sum(2), axis=1, weights=problem.weights) + 1e-100
    varying = variances[:, [name != "offset" for name in grams]]
    own_noise = own_noise / (1 + varying.sum(1, keepdims=True))
    scales = priors.freedom * np.where(rescaled, own_noise, np.exp(priors.log_noises)[:, None])

    def posterior(squares: Floats, log_roots: Floats, rows: Floats | int) -> Floats:
        """The last two axes are settings and hypotheses."""
        logs = log_roots + priors.freedom / 2 * np.log(scales)
        logs = logs - (rows + priors.freedom) / 2 * np.log(squares + charges + scales)
        logs = log_prior + np.exp(priors.temper @ [1, log_count, np.log(max(k - 1, 1))]) * logs
        return softmax(logs.reshape(*logs.shape[:-2], -1), axis=-1).reshape(logs.shape)

    errors, lost_squares, lost_roots, sizes = _without_folds(roots, solved, problem.folds)
    left = np.maximum(squares - lost_squares, 0)
    without = posterior(left, (log_roots - lost_roots)[..., None], n - sizes[:, None, None])
    weights = posterior(squares, log_roots[:, None], n)
    duals = np.einsum("st,snk->tnk", variances, np.einsum("sh,snhk->snk", weights, solved))
    return Posterior(
        weights=weights,
        variances=variances,
        duals=duals * growth[:, None],
        errors=np.einsum("nsh,snhk->nk", without, errors),
    )


def _without_folds(roots: Floats, solved: Floats, folds: Longs | None) -> tuple[Floats, ...]:
    """Each row's errors once its fold is left out, and what the likelihood loses with that fold.

    The losses are of the squared length (n x settings x hypotheses), of the log determinant of the
    root (n x settings), and of rows.
    """
    settings, n = solved.shape[:2]
    if folds is None:
        precisions = np.einsum("sij,sij->sj", roots, roots)
        errors = solved / precisions[:, :, None, None]
        lost = (errors * solved).sum(3).transpose(1, 0, 2)
        return errors, lost, np.log(precisions.T) / 2, np.ones(n)
    errors, logs = np.empty_like(solved), np.empty((n, settings))
    squares = np.empty((n, settings, solved.shape[2]))
    for rows in (np.flatnonzero(folds == fold) for fold in np.unique(folds)):
        part, own = roots[:, :, rows], solved[:, rows]
        inverse = cholesky(part.transpose(0, 2, 1) @ part, invert=True)
        whitened = inverse @ own.reshape(settings, len(rows), -1)
        errors[:, rows] = (inverse.transpose(0, 2, 1) @ whitened).reshape(own.shape)
        squares[rows] = (errors[:, rows] * own).sum((1, 3))
        logs[rows] = -np.log(inverse.diagonal(axis1=1, axis2=2)).sum(1)
    return errors, squares, logs, np.bincount(folds)[folds].astype(float)
