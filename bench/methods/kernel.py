"""The paper's seven comparators for adaptation, all built on one Gaussian process."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from scipy.spatial.distance import pdist

from bench.accuracy.protocols import AdaptationProblem

from .common import kmm_weights, scores_per_domain, standardised
from .gp import Criterion, Kernel, deviance, factor, loo_error, loo_residuals, solve
from .registry import method

comparator = partial(method, "regression", paper=True)

# Daume's copies of the features: shared, source only, target only.
SOURCE, TARGET, UNLABELLED = np.array([[1.0, 1, 0], [1, 0, 1], [0, 1, -1]])


def _plain_gp(X: np.ndarray, y: np.ndarray, X_test: np.ndarray) -> np.ndarray:
    centred = y - y.mean()
    kernel = Kernel.tuned(X, centred)
    return y.mean() + kernel(X_test, X) @ solve(factor(kernel(X, X), kernel.noise), centred)


@comparator("GP-Source", labels=False)
def gp_source(problem: AdaptationProblem) -> np.ndarray:
    problem = standardised(problem)
    return _plain_gp(problem.X_source, problem.y_source, problem.X_test)


@comparator("GP-All")
def gp_all(problem: AdaptationProblem) -> np.ndarray:
    problem = standardised(problem)
    X, y, _ = problem.stacked(unlabelled=False)
    return _plain_gp(X, y, problem.X_test)


def _augmented_gp(
    problem: AdaptationProblem, use_unlabelled: bool = False, criterion: Criterion = loo_error
) -> np.ndarray:
    problem = standardised(problem)
    X, y, domain = problem.stacked(unlabelled=False)
    offset, n_labelled = y.mean(), problem.labelled.sum()
    y, copies = y - offset, np.where(domain[:, None] > 0, SOURCE, TARGET)
    kernel = Kernel.tuned(X, y, copies @ copies.T, criterion)

    # Unlabelled rows go first, so that the labelled target rows stay last.
    extra = problem.X_target[~problem.labelled & use_unlabelled]
    X, y = np.vstack([extra, X]), np.pad(y, (len(extra), 0))
    copies = np.vstack([np.tile(UNLABELLED, (len(extra), 1)), copies])
    gram = kernel(X, X) * (copies @ copies.T)
    slacks = [1, 1e2, 1e4, 1e8] if use_unlabelled else [1]
    factors = (factor(gram, kernel.noise * np.where(copies[:, 0], 1, slack)) for slack in slacks)
    best = min(factors, key=lambda lower: np.sum(loo_residuals(lower, y, n_labelled) ** 2))
    return offset + kernel(problem.X_test, X) @ (solve(best, y) * (copies @ TARGET))


@comparator("Daume")
def daume(problem: AdaptationProblem) -> np.ndarray:
    """Feature augmentation (Daume, 2007): the kernel is doubled within a domain."""
    return _augmented_gp(problem)


@comparator("SSL-Daume")
def ssl_daume(problem: AdaptationProblem) -> np.ndarray:
    """Daume, Kumar and Saha (2010): both domains' predictors should agree on unlabelled rows.

    How closely is chosen by leave-one-out error on the labelled target rows.
    """
    return _augmented_gp(problem, use_unlabelled=True)


@comparator("ATGP")
def atgp(problem: AdaptationProblem) -> np.ndarray:
    """Adaptive transfer (Cao et al., 2010): across domains the kernel is scaled by a similarity.

    The kernel is tuned on the source. The similarity, in [-1, 1], and the target's noise then
    maximise the likelihood of the target labels given the source's.
    """
    problem = standardised(problem)
    X, y, domain = problem.stacked(unlabelled=False)
    y, mean, scale = scores_per_domain(y, domain)
    n = len(problem.y_source)
    kernel = Kernel.tuned(X[:n], y[:n])
    gram = kernel(X, X)
    transfer = solve(factor(gram[:n, :n], kernel.noise), gram[:n, n:])
    explained, borrowed = gram[n:, :n] @ transfer, y[:n] @ transfer

    def loss(choice: tuple[float, float]) -> float:
        similarity, noise = choice
        # The added constant lets the target's level differ from the mean of its few labels.
        lower = factor(gram[n:, n:] - similarity**2 * explained + 1, noise)
        return deviance(lower, y[n:] - similarity * borrowed)

    similarities = np.sin(np.linspace(-np.pi / 2, np.pi / 2, 31))  # denser near 1 and -1
    similarity, noise = min(product(similarities, kernel.noise * np.logspace(-2, 4, 13)), key=loss)
    in_target = domain < 0
    gram *= np.where(in_target[:, None] == in_target, 1, similarity)
    lower = factor(gram + np.outer(in_target, in_target), np.where(in_target, noise, kernel.noise))
    cross = kernel(problem.X_test, X) * np.where(in_target, 1, similarity) + in_target
    return mean + scale * cross @ solve(lower, y)


def _weighted_gp(problem: AdaptationProblem, weights: np.ndarray) -> np.ndarray:
    """Weights divide the noise, raised to the power with the least weighted leave-one-out error."""
    X, offset = problem.X_source, np.average(problem.y_source, weights=weights)
    y = problem.y_source - offset
    weighted_error = partial(loo_error, weights=weights)
    kernel = Kernel.tuned(X, y, criterion=weighted_error)
    gram = kernel(X, X)
    relative = np.maximum(weights / weights.mean(), 1e-6)
    factors = (factor(gram, kernel.noise / relative**power) for power in (0.25, 0.5, 1))
    best = min(factors, key=lambda lower: weighted_error(lower, y))
    return offset + kernel(problem.X_test, X) @ solve(best, y)


def kulsif_weights(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The density ratio at the source rows (Kanamori, Suzuki and Sugiyama, 2012).

    The width is the median distance, and the penalty min(n, m)^-0.9.
    """
    width = np.median(pdist(np.vstack([source[:200], target[:200]]), "sqeuclidean"))
    kernel = Kernel(1 / (2 * width), min(len(source), len(target)) ** -0.9)
    lower = factor(kernel(source, source) / len(source), kernel.noise)
    return np.maximum(solve(lower, kernel(source, target).mean(axis=1)), 0)


@comparator("KMM", labels=False)
def kmm(problem: AdaptationProblem) -> np.ndarray:
    problem = standardised(problem)
    return _weighted_gp(problem, kmm_weights(problem))


@comparator("KuLSIF", labels=False)
def kulsif(problem: AdaptationProblem) -> np.ndarray:
    problem = standardised(problem)
    return _weighted_gp(problem, kulsif_weights(problem.X_source, problem.X_target))


@method("regression", "Daume, tuned by likelihood", repetitions=10)
def daume_likelihood(problem: AdaptationProblem) -> np.ndarray:
    """Not in the paper: on noisy responses it often beats cross-validation."""
    some = slice(None, None, -(-len(problem.y_source) // 1000))  # the cost is cubic in the rows
    problem = replace(problem, X_source=problem.X_source[some], y_source=problem.y_source[some])
    return _augmented_gp(problem, criterion=deviance)
