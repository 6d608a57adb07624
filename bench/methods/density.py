"""Comparators for density estimation."""

import numpy as np
import pyvinecopulib as pv
from pyvinecopulib.sklearn import VineDensity
from scipy import stats
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from sklearn.mixture import GaussianMixture

from bench.accuracy.protocols import DensityProblem

from .registry import method


@method("density", "KDE", paper=True)
def kde(problem: DensityProblem) -> np.ndarray:
    """The paper's: a product kernel with the normal reference bandwidths of R's `np`.

    Summed directly, as scikit-learn's tree-based KernelDensity loses accuracy in the far tails.
    """
    train = problem.train
    n, d = train.shape
    spreads = np.array(
        [
            train.std(axis=0, ddof=1),
            stats.iqr(train, axis=0, scale="normal"),
            stats.median_abs_deviation(train, scale="normal"),
        ]
    )
    widths = 1.059 * spreads.min(axis=0, where=spreads > 0, initial=np.inf) * n ** (-1 / (4 + d))
    distances = cdist(problem.test / widths, train / widths, "sqeuclidean")
    return logsumexp(-distances / 2, axis=1) - np.log(n) - np.log(np.sqrt(2 * np.pi) * widths).sum()


@method("density", "KDE, full covariance")
def scipy_kde(problem: DensityProblem) -> np.ndarray:
    return stats.gaussian_kde(problem.train.T).logpdf(problem.test.T)


@method("density", "Gaussian mixture", repetitions=10)
def gaussian_mixture(problem: DensityProblem) -> np.ndarray:
    """The number of components is chosen by BIC."""
    ridge = 1e-4 * problem.train.var(axis=0).mean()
    fits = [
        GaussianMixture(components, reg_covar=ridge, random_state=0).fit(problem.train)
        for components in (1, 2, 3, 4, 6, 8)
    ]
    return min(fits, key=lambda fit: fit.bic(problem.train)).score_samples(problem.test)


@method("density", "pyvinecopulib", repetitions=10)
def pyvinecopulib_density(problem: DensityProblem) -> np.ndarray:
    return VineDensity().fit(problem.train).score_samples(problem.test)


@method("density", "pyvinecopulib, all families", paper=True, repetitions=2)
def pyvinecopulib_families(problem: DensityProblem) -> np.ndarray:
    model = VineDensity(controls=pv.FitControlsVinecop())
    return model.fit(problem.train).score_samples(problem.test)
