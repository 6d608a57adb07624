"""A Gaussian process whose kernel learns how much each column matters.

The kernel is matern(a, b) + trend * a.b + 1 on columns multiplied by their relevance.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .. import _kernels
from .._io.records import Record, expect
from .._numerics.algebra import cholesky, matern, row_blocks, squared_norms
from .._runtime.types import Floats
from .workers import side_by_side

EXACT_ROWS = 1500
_INDUCING_ROWS = 1024
_BATCH_ROWS = 128
_STEPS = 14
_LEAST_NOISE = 1e-5
_KERNEL_FOLDS = 4
_ROWS_PER_COLUMN = 8
_MOST_FLATTERED_ROWS = 600


class Kernel(NamedTuple):
    relevance: Floats
    trend: float
    noise: float


class Process(Record, tag="regression.process"):
    """A fitted process. Its covariance is amplitude * (k(a, b) - (root k(C, a))'(root k(C, b)))."""

    relevance: Floats
    trend: float
    noise: float
    amplitude: float
    centres: Floats  # C, already multiplied by the relevance
    coefficients: Floats
    root: Floats

    def check(self) -> None:
        m = len(self.centres)
        expect(self.centres.ndim == 2 and self.centres.shape[1:] == self.relevance.shape, "process")
        expect(self.coefficients.shape[:1] == (m,) and self.root.shape == (m, m), "process")

    def linear_part(
        self, coefficients: Floats, centres: Floats | None = None
    ) -> tuple[Any, Floats]:
        """The intercept and slopes that the kernel's last two terms add up to."""
        centres = self.centres if centres is None else centres
        return coefficients.sum(0), (self.trend * self.relevance * (coefficients.T @ centres)).T

    def covariance(self, points: Floats) -> tuple[Floats, Floats]:
        """The covariance of the function at `points`, and root k(C, a) for each point a."""
        explained = matern(points, self.centres, self.trend) @ self.root.T
        prior = matern(points, points, self.trend)
        prior.flat[:: len(points) + 1] *= 1 + 1e-7  # rounding must not leave it indefinite
        return self.amplitude * (prior - explained @ explained.T), explained


def learn_process(
    Z: Floats, y: Floats, weights: Floats, rng: np.random.Generator
) -> tuple[Process, Floats]:
    """The process with a learned kernel, and its held-out predictions.

    With few rows a column, the relevances fit the noise and flatter leave-one-out. Each row is then
    predicted under a kernel that was learned without it.
    """
    process, held_out = fit_process(Z, y, weights, learn_kernel(Z, y, weights, rng), rng)
    n, d = Z.shape
    if 2 * _KERNEL_FOLDS <= n <= min(_ROWS_PER_COLUMN * d, _MOST_FLATTERED_ROWS):
        own = rng.spawn(1)[0]
        ranks = np.argsort(np.argsort(squared_norms(Z).round(6)))  # whatever the order of the rows
        for out in ranks % _KERNEL_FOLDS == np.arange(_KERNEL_FOLDS)[:, None]:
            kernel = learn_kernel(Z[~out], y[~out], weights[~out], own)
            held_out[out] = fit_process(Z, y, weights, kernel, own)[1][out]
    return process, held_out


def learn_kernel(Z: Floats, y: Floats, weights: Floats, rng: np.random.Generator) -> Kernel:
    """Climb the marginal likelihood by Adam steps, each on a fresh batch of rows.

    `y` is one column or several, which then share the kernel.
    """
    n, d = Z.shape
    varies = np.ptp(Z, axis=0) > 0
    logs = np.r_[np.full(d, -np.log(max(varies.sum(), 1))), np.log(0.1), np.log(0.1)]
    n_steps, size = (_STEPS, _BATCH_ROWS) if n <= EXACT_ROWS else (3 * _STEPS, 2 * _BATCH_ROWS)
    drift, power = np.zeros(d + 3), np.zeros(d + 3)
    for step in range(1, 1 + n_steps * (n > 4 and varies.any())):
        rows = rng.choice(n, min(n, size), replace=False)
        points = Z[rows] * (varies * np.exp(logs[:d] / 2))
        slope = _likelihood_slope(points, y[rows], weights[rows], *np.exp(logs[d:]))
        # The last entry moves all columns at once, which their own noisy slopes do too slowly.
        slope = np.r_[slope, slope[:d].sum()]
        slope[:d] -= 0.1 * len(rows) / n * (logs[:d] - logs[:d][varies].mean())
        drift += 0.4 * (slope - drift)
        power += 0.2 * (slope**2 - power)
        move = drift / (1 - 0.6**step) / (np.sqrt(power / (1 - 0.8**step)) + 0.1)
        move *= 0.6 * np.sqrt(_STEPS / n_steps) * (1.5 - (step - 1) / n_steps)
        logs += move[:-1]
        logs[:d] += move[-1] / 2
    trend, noise = np.exp(logs[d:])
    return Kernel(varies * np.exp(logs[:d] / 2), float(trend), float(noise) + _LEAST_NOISE)


def _likelihood_slope(
    points: Floats, y: Floats, weights: Floats, trend: float, noise: float
) -> Floats:
    """Derivatives by the logs of each squared relevance, the trend and the noise."""
    products = points @ points.T
    norms = products.diagonal()
    r = np.sqrt(np.clip(norms[:, None] + norms - 2 * products, 0, 1e4))
    decay = np.exp(-r)
    covariance = (1 + r) * decay + trend * products + 1
    covariance.flat[:: len(y) + 1] += (noise + _LEAST_NOISE) / weights
    root = cholesky(covariance, invert=True)
    precision = root.T @ root
    solved = precision @ y.reshape(len(y), -1)
    # The amplitude is profiled out.
    surprise = solved @ solved.T * (len(y) / (np.vdot(solved, y) + 1e-200)) - precision
    local = surprise * decay
    by_column = ((local + trend * surprise) @ points - local.sum(1)[:, None] * points) * points
    by_rest = trend * np.vdot(surprise, products), noise * surprise.diagonal() @ (1 / weights)
    return np.r_[by_column.sum(0), by_rest] / 2


def fit_process(
    Z: Floats, y: Floats, weights: Floats, kernel: Kernel, rng: np.random.Generator
) -> tuple[Process, Floats]:
    """The process given all rows, and its leave-one-out predictions.

    Beyond `EXACT_ROWS` rows the function is a sum over a random subset of them (Nystroem).
    """
    points, noises = Z * kernel.relevance, kernel.noise / weights
    if len(Z) <= EXACT_ROWS:
        centres = points
        covariance = matern(points, points, kernel.trend)
        covariance.flat[:: len(y) + 1] += noises
        root = cholesky(covariance, invert=True)
        coefficients = root.T @ (root @ y)
        errors = (coefficients.T / squared_norms(root.T)).T
        amplitude = np.vdot(coefficients, y) / y.size
    else:
        centres = points[rng.choice(len(Z), _INDUCING_ROWS, replace=False)]
        coefficients, root, errors, amplitude = _fit_sparse(points, centres, y, noises, kernel)
    amplitude = max(float(amplitude), 1e-12)
    return Process(*kernel, amplitude, centres, coefficients, root), y - errors


def _fit_sparse(
    points: Floats, centres: Floats, y: Floats, noises: Floats, kernel: Kernel
) -> tuple[Floats, Floats, Floats, float]:
    (n, m), roots = (len(points), len(centres)), noises**-0.5
    prior = matern(centres, centres, kernel.trend)
    prior.flat[:: m + 1] *= 1 + 1e-7
    whiten = cholesky(prior, invert=True)
    response = (y.T * roots).T
    blocks = list(row_blocks(n, m // 8))

    def features(rows: slice, triangle: Floats) -> Floats:
        values = matern(points[rows], centres, kernel.trend)
        values *= roots[rows, None]
        _kernels.apply_triangle(triangle, values)
        return values

    def moments(rows: slice) -> tuple[Floats, Floats]:
        part = features(rows, whiten)
        return part.T @ part, part.T @ response[rows]

    def held_out_errors(rows: slice) -> Floats:
        part = features(rows, both)
        freedom = np.maximum(1 - squared_norms(part), 1e-9)
        return ((response[rows] - part @ solved).T / (freedom * roots[rows])).T

    gram, pull = np.eye(m), np.zeros((m, *y.shape[1:]))
    for squares, products in side_by_side(moments, blocks, "Gaussian process"):
        gram += squares
        pull += products
    damping = cholesky(gram, invert=True)
    both, solved = damping @ whiten, damping @ pull
    errors = np.concatenate(list(side_by_side(held_out_errors, blocks, "held-out predictions")))
    learned = np.eye(m) * (1 + 1e-9) - damping.T @ damping
    amplitude = (np.vdot(response, response) - np.vdot(solved, solved)) / y.size
    return both.T @ solved, cholesky(learned).T @ whiten, errors, amplitude
