"""A sparse Gaussian process whose kernel learns a length scale for each column.

The kernel is matern(a, b) + trend * a.b + 1 on columns times their inverse length scales.
"""

from typing import NamedTuple

import numpy as np

from ... import _learners
from ..._numerics.algebra import (
    cholesky,
    distances,
    matern,
    nearest_distances,
    over_rows,
    squared_norms,
)
from ..._numerics.ridge import Line, Ridge
from ..._runtime.batching import batches, systematic_sample
from ..._runtime.tasks import by_blocks
from ..._runtime.types import Floats, Longs
from ..model import Function, Kernels, Linear, chain, total
from .links import best_link
from .task import Fit, Task

_BASIS_POINTS = 256
_SATURATED = 0.6  # degrees of freedom a basis point, from which there are twice as many of them
_MOST_ROWS = 12_000
_MIXED_ROWS = 2  # in a basis point
_JITTER = 0.15  # of the distance between them
_OUTLYING = 100  # times a usual squared norm
_SEEDING_ROWS = 24
_BATCH_ROWS = 128, 224
_STEPS = 14
_LEARNING_RATE = 0.6
_BETA_1, _BETA_2 = 0.6, 0.8  # of Adam's first and second moments
_ADAM_EPSILON = 0.1
_ROWS_PER_ROUND, _BATCHES_PER_PASS = 2500, 12  # a longer table gets more steps, and larger batches
_FEWEST_CROSS_FIT = 8
_INITIAL = 0.1  # trend and noise, relative to the kernel's amplitude
_SHRINKAGE = 0.1  # the prior precision of a log length scale about their mean
_LEAST_NOISE = 1e-5
# With fewer rows a column, and fewer rows, length scales fit the noise.
_CROSS_FIT_ROWS_PER_COLUMN, _CROSS_FIT_ROWS = 8, 600


class Kernel(NamedTuple):
    inverse_lengths: Floats
    trend: float


class Basis:
    """Nystroem features of a kernel, on basis points that are not rows of the data."""

    def __init__(self, kernel: Kernel, centres: Floats, constant: float = 1.0) -> None:
        self.kernel, self.centres, self._constant = kernel, centres, constant
        prior = matern(centres, centres, kernel.trend, constant)
        prior.flat[:: len(centres) + 1] *= 1 + 1e-7
        self._whiten = cholesky(prior, invert=True)

    def features(self, Z: Floats) -> Floats:
        scales, trend = self.kernel
        values = matern(Z * scales, self.centres, trend, self._constant)
        _learners.apply_triangle(self._whiten, values)
        return values

    def function(self, slopes: Floats, intercept: Floats) -> Function:
        """``features(Z) @ slopes + intercept``."""
        (scales, trend), coefficients = self.kernel, self._whiten.T @ slopes
        slopes = trend * scales[:, None] * (self.centres.T @ coefficients)
        line = Linear(slopes, intercept + self._constant * coefficients.sum(0))
        return total(line, Kernels(scales, self.centres, coefficients))


def basis_points(points: Floats, seeds: Longs) -> Floats:
    """Near each seed, a random mix of close rows plus noise, from which no row can be read."""
    # Seeded by the rows themselves, so that a reader of the file cannot take the noise off.
    order = np.argsort(squared_norms(points[:_SEEDING_ROWS]).round(4), kind="stable")
    rng = np.random.default_rng(order)
    pool = points[np.union1d(seeds, systematic_sample(len(points), 4 * len(seeds)))]
    apart, count = distances(points[seeds], pool).round(7), min(_MIXED_ROWS, len(pool))
    nearest = np.sort(np.argpartition(apart, count - 1)[:, :count])
    shares = rng.dirichlet(np.full(count, 4.0), len(seeds))
    norms = squared_norms(pool)
    spread = pool[norms <= _OUTLYING * np.quantile(norms, 3 / 4)].std(0)
    spread /= np.linalg.norm(spread) or 1
    radius = np.take_along_axis(apart, nearest, 1).max(1, keepdims=True)
    # Columns are drawn in the order of their spreads, so that their own order changes nothing.
    noise = rng.standard_normal((len(seeds), len(spread)))[:, np.argsort(np.argsort(spread))]
    noise *= _JITTER * spread * np.maximum(radius, np.median(radius) / 2 + _JITTER**2)
    return np.einsum("mk,mkd->md", shares, pool[nearest]) + noise


def spread_seeds(points: Floats, count: int, rng: np.random.Generator) -> Longs:
    """Rows drawn in four rounds, each favouring those far from earlier ones, as in k-means++."""
    if count >= len(points):
        return np.arange(len(points))
    rows = rng.choice(len(points), min(len(points), 4 * count), replace=False)
    candidates, nearest, seeds = points[rows], np.full(len(rows), 1e9), list[int]()
    for part in batches(count, -(-count // 4)):
        chances = nearest**2 + 1e-12
        chances[seeds] = 0
        chances /= chances.sum()
        new = rng.choice(len(rows), part.stop - part.start, replace=False, p=chances)
        nearest = np.minimum(nearest, nearest_distances(candidates, candidates[new]))
        seeds += new.tolist()
    return np.sort(rows[seeds])


class Process(NamedTuple):
    fit: Fit
    basis: Basis
    saturated: bool  # whether more basis points would fit better


def fit_process(task: Task, kernel: Kernel, count: int = _BASIS_POINTS) -> Process:
    (n, d), Y = task.Z.shape, task.Y
    basis, line = _regress(task, kernel, count)
    saturated = count == _BASIS_POINTS < n and line.freedom > _SATURATED * count
    function, held_out = basis.function(line.slopes, line.intercept), line.held_out
    if _FEWEST_CROSS_FIT <= n <= min(_CROSS_FIT_ROWS_PER_COLUMN * d, _CROSS_FIT_ROWS):
        if saturated:
            return fit_process(task, kernel, 2 * count)
        # Each row is predicted under length scales that were learned without it.
        for out in (task.folds % 2 == half for half in range(2)):
            kernel = learn_kernel(task.Z[~out], Y[~out], task.weights[~out], task.rng())
            held_out[out] = _regress(task, kernel, count)[1].held_out[out]
    if not task.classes:
        return Process(Fit(function, held_out), basis, saturated)
    link = best_link(held_out, Y, task.weights)
    return Process(Fit(chain(function, link), link(held_out)), basis, saturated)


def enlarged(task: Task, process: Process) -> Process:
    """With twice the basis points, if it needs them."""
    if not process.saturated:
        return process
    return fit_process(task, process.basis.kernel, 2 * _BASIS_POINTS)


def _regress(task: Task, kernel: Kernel, count: int) -> tuple[Basis, Line]:
    points, rows = task.Z * kernel.inverse_lengths, systematic_sample(len(task.Z), _MOST_ROWS)
    basis = Basis(kernel, basis_points(points, spread_seeds(points, count, task.rng())))
    features = np.empty((len(rows), len(basis.centres)))

    def fill(part: slice) -> None:
        features[part] = basis.features(task.Z[rows[part]])

    list(over_rows(fill, *features.shape))
    folds = task.folds[rows] if task.grouped else None
    line = Ridge(features, task.weights[rows]).fit(task.Y[rows], folds)
    if len(rows) < len(points):
        held_out, rest = np.empty(task.Y.shape), np.delete(np.arange(len(points)), rows)
        held_out[rest] = by_blocks(basis.function(line.slopes, line.intercept), task.Z[rest])
        held_out[rows] = line.held_out
        line = line._replace(held_out=held_out)
    return basis, line


def learn_kernel(Z: Floats, Y: Floats, weights: Floats, rng: np.random.Generator) -> Kernel:
    """Climb the marginal likelihood by Adam steps, each on a fresh batch of rows."""
    n, d = Z.shape
    varies = np.ptp(Z, axis=0) > 0 if n else np.zeros(d, bool)
    logs = np.r_[np.full(d, -np.log(max(varies.sum(), 1))), np.log([_INITIAL, _INITIAL])]
    n_steps = _STEPS * int(np.clip(n / _ROWS_PER_ROUND, 1, 3)) if n > 4 and varies.any() else 0
    size = int(np.clip(n // _BATCHES_PER_PASS, *_BATCH_ROWS))
    first, second = np.zeros((2, d + 3))  # Adam's moments
    for step in range(1, 1 + n_steps):
        rows = rng.choice(n, min(n, size), replace=False)
        points = Z[rows] * np.where(varies, np.exp(logs[:d] / 2), 0)
        centred = Y[rows] - Y[rows].mean(0)
        gradient = _likelihood_gradient(points, centred, weights[rows], *np.exp(logs[d:]))
        # The last entry moves all columns at once, which their own noisy gradients do too slowly.
        gradient = np.r_[gradient, gradient[:d].sum()]
        gradient[:d] -= _SHRINKAGE * len(rows) / n * (logs[:d] - logs[:d][varies].mean())
        first += (1 - _BETA_1) * (gradient - first)
        second += (1 - _BETA_2) * (gradient**2 - second)
        move = first / (1 - _BETA_1**step)
        move /= np.sqrt(second / (1 - _BETA_2**step)) + _ADAM_EPSILON
        move *= _LEARNING_RATE * np.sqrt(_STEPS / n_steps) * (3 / 2 - (step - 1) / n_steps)
        logs += move[:-1]
        logs[:d] += move[-1] / 2
    return Kernel(np.where(varies, np.exp(logs[:d] / 2), 0), float(np.exp(logs[d])))


def _likelihood_gradient(
    points: Floats, Y: Floats, weights: Floats, trend: float, noise: float
) -> Floats:
    """By the logs of each squared inverse length scale, the trend and the noise."""
    products = points @ points.T
    norms, covariance, decay = products.diagonal().copy(), products.copy(), np.empty(products.shape)
    _learners.matern(covariance, norms, norms, trend, 1.0, 1, decay)
    covariance.flat[:: len(Y) + 1] += (noise + _LEAST_NOISE) / weights
    root = cholesky(covariance, invert=True)
    precision = root.T @ root
    solved = precision @ Y
    # The amplitude is profiled out.
    by_entry = solved @ solved.T * (len(Y) / (np.vdot(solved, Y) + 1e-200)) - precision
    local = by_entry * decay
    by_column = ((local + trend * by_entry) @ points - local.sum(1)[:, None] * points) * points
    by_rest = trend * np.vdot(by_entry, products), noise * by_entry.diagonal() @ (1 / weights)
    return np.r_[by_column.sum(0), by_rest] / 2
