"""The strongest rivals for densities. They borrow our margins, so only the dependence differs."""

from collections.abc import Callable
from itertools import product

import numpy as np
from scipy import special, stats
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture

import vineshift as vs
from bench.accuracy.protocols import LOG_DENSITY_FLOOR, DensityProblem

from .registry import method


def _on_white_scores(problem: DensityProblem, log_density: Callable) -> np.ndarray:
    """`log_density(train, test)` sees normal scores with the identity as covariance."""
    margins = [vs.Margin.from_data(column) for column in problem.train.T]
    train, test = (
        special.ndtri(
            np.clip([m.cdf(x) for m, x in zip(margins, X.T, strict=True)], 1e-12, 1 - 1e-12)
        ).T
        for X in (problem.train, problem.test)
    )
    white = PCA(whiten=True).fit(train)
    jacobian = sum(m.logpdf(x) for m, x in zip(margins, problem.test.T, strict=True))
    jacobian -= stats.norm.logpdf(test).sum(axis=1) + np.log(white.explained_variance_).sum() / 2
    return jacobian + log_density(white.transform(train), white.transform(test))


def _averaged(
    train: np.ndarray, test: np.ndarray, size: int, ridge: float, starts: int
) -> np.ndarray:
    fits = (
        GaussianMixture(
            size, reg_covar=ridge, max_iter=25, init_params="random_from_data", random_state=seed
        )
        for seed in range(starts)
    )
    return special.logsumexp([fit.fit(train).score_samples(test) for fit in fits], 0, b=1 / starts)


@method("density", "Averaged mixtures", repetitions=3)
def averaged_mixtures(problem: DensityProblem) -> np.ndarray:
    """Gaussian mixtures from 16 starts, with size and ridge chosen on a held-out quarter."""

    def log_density(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        held, rest = np.split(train, [len(train) // 4])
        sizes = {1, *(max(1, round(share * len(train) ** 0.5)) for share in (0.12, 0.25, 0.5))}
        best = max(
            product(sorted(sizes), (0.003, 0.02, 0.1)),
            key=lambda setting: _averaged(rest, held, *setting, 4).clip(LOG_DENSITY_FLOOR).mean(),
        )
        return _averaged(train, test, *best, 16)

    return _on_white_scores(problem, log_density)


@method("density", "Autoregressive flow", repetitions=2, needs="torch")
def flow(problem: DensityProblem) -> np.ndarray:
    from bench.flow import log_density

    return _on_white_scores(problem, log_density)
