"""The Gaussian process behind the paper's comparators.

scikit-learn's gives the same predictions (see the tests), but has no leave-one-out tuning
and cannot scale its kernel by domain.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.linalg.lapack import dtrtri
from scipy.optimize import minimize
from sklearn.metrics.pairwise import euclidean_distances

Criterion = Callable[[np.ndarray, np.ndarray], float]  # of a Cholesky factor and a response
TINY = np.finfo(float).tiny  # a constant response leaves no error to take the logarithm of


def factor(gram: np.ndarray, noise: float | np.ndarray) -> np.ndarray:
    """Lower Cholesky factor of ``gram + diag(noise)``."""
    covariance = gram.T.copy(order="F")
    covariance[np.diag_indices_from(covariance)] += noise
    return cholesky(covariance, lower=True, overwrite_a=True, check_finite=False)


def solve(lower: np.ndarray, y: np.ndarray) -> np.ndarray:
    return cho_solve((lower, True), y, check_finite=False)


def deviance(lower: np.ndarray, y: np.ndarray) -> float:
    """-2 log marginal likelihood at the best amplitude, up to a constant."""
    white = solve_triangular(lower, y, lower=True, check_finite=False)
    return len(y) * np.log(white @ white + TINY) + 2 * np.log(np.diag(lower)).sum()


def loo_residuals(lower: np.ndarray, y: np.ndarray, last: int) -> np.ndarray:
    """Leave-one-out residuals of the `last` rows, which need only that corner of the factor."""
    corner, _ = dtrtri(lower[-last:, -last:], lower=True)
    return solve(lower, y)[-last:] / np.einsum("ij,ij->j", corner, corner)


def loo_error(lower: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Logarithm of the mean squared leave-one-out error."""
    return np.log(np.average(loo_residuals(lower, y, len(y)) ** 2, weights=weights) + TINY)


@dataclass(frozen=True)
class Kernel:
    """exp(-gamma r^2), with a noise variance relative to it."""

    gamma: float
    noise: float

    def __call__(self, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        return _decay(euclidean_distances(A, B, squared=True), self.gamma)

    @classmethod
    def tuned(
        cls,
        X: np.ndarray,
        y: np.ndarray,
        coupling: np.ndarray | float = 1.0,
        criterion: Criterion = loo_error,
    ) -> Kernel:
        """Minimise a `criterion` for a centred `y` under ``coupling * kernel``.

        The default cross-validates, as the paper does. The likelihood picks far worse kernels
        where the noise grows with the signal, as in Hill-Valleys.
        """
        distances = euclidean_distances(X, squared=True)

        def at(logs: np.ndarray) -> Kernel:
            return cls(np.exp(logs[0]) / typical, np.exp(logs[1]))

        def loss(logs: np.ndarray) -> float:
            kernel = at(logs)
            gram = _decay(distances, kernel.gamma)
            gram *= coupling
            return criterion(factor(gram, kernel.noise), y)

        typical = distances.mean()
        # The error often has a nearly linear minimum and a wiggly one.
        start = min([(-6, -11), (-3, -7), (-3, -2), (0, -7), (0, -2), (2, -2)], key=loss)
        options = {"maxfev": 20, "initial_tr_radius": 1.5, "final_tr_radius": 0.1}
        best = minimize(loss, start, method="COBYQA", bounds=[(-9, 6), (-18, 5)], options=options)
        return at(best.x)


def _decay(distances: np.ndarray, gamma: float) -> np.ndarray:
    exponent = distances * -gamma
    # Subnormal products would slow the factorisation many times over.
    return np.exp(np.maximum(exponent, -50, out=exponent), out=exponent)
