"""Naive versions of the kernels that blend a margin, screen a pair and refine its table."""

import numpy as np
from scipy import stats
from scipy.ndimage import gaussian_filter

from vineshift.margins.fit import adaptive_kde
from vineshift.margins.margin import Margin
from vineshift.pairs.bank import HFUNC, LOG_PDF

NODES = (np.arange(256) - 127.5) / 32


def best_shares(densities, prior):
    shares = prior / prior.sum()
    for _ in range(5000):
        shares = shares * (densities / (shares @ densities)).sum(1) + prior
        shares /= shares.sum()
    return shares


def place(x):
    held = x.clip(*np.quantile(x, [0.05, 0.95], method="inverted_cdf"))
    return held.mean(), np.abs(held - held.mean()).mean()


def competitors(source, old, new, at):
    """The cdfs and densities at `at` of the five copies that match `new`, and of its own KDE."""
    (origin, unit), (centre, spread) = place(old), place(new)
    scores = stats.norm.ppf(source.cdf(new)).clip(-5, 5)
    mean, width = scores.mean(), min(np.sqrt(scores.var() + 1 / len(new)), 2)
    moves = [(origin, 1, 0, 1), (centre, 1, 0, 1), (centre, spread / unit, 0, 1)]
    curves = []
    for shift, scale, middle, stretch in [*moves, (origin, 1, mean, 1), (origin, 1, mean, width)]:
        x = (at - shift) / scale + origin
        z, moved = stats.norm.ppf(source.cdf(x)), stats.norm(middle, stretch)
        curves.append([moved.cdf(z), source.pdf(x) / scale * moved.pdf(z) / stats.norm.pdf(z)])
    own = Margin(adaptive_kde(np.sort(new)[None], None))
    return np.array([*curves, [own.cdf(at), own.pdf(at)]]).transpose(1, 0, 2)


def blended_cdf(source, old, new, folds, prior, at):
    held = [competitors(source, old, new[folds != k], new[folds == k])[1] for k in range(5)]
    return best_shares(np.hstack(held), prior) @ competitors(source, old, new, at)[0]


def smooth_test(a, b):
    rho = 2 * (a @ b) / (a @ a + b @ b)
    grid = np.linspace(-8, 8, 4001)
    roots = np.sqrt(stats.norm.pdf(grid) * (grid[1] - grid[0]))[:, None]

    def powers(z):
        return np.vander(z / np.sqrt(4 + z * z), 5, increasing=True)

    orthonormal = np.linalg.inv(np.linalg.qr(powers(grid) * roots)[1])[:, 1:]
    first, second = (powers(z) @ orthonormal for z in (a, (b - rho * a) / np.sqrt(1 - rho**2)))
    covariances = (first - first.mean(0)).T @ second / len(a)
    weights = 0.5 ** np.add.outer(range(4), range(4))
    weights[0, 0] = 0
    return np.sum(weights * (len(a) * covariances**2 - 1)) / np.sqrt(2 * np.sum(weights**2))


def fine_conditionals(a, b, usual):
    """P(second <= node | first = node) on the fine grid, from a random fifth of held-out rows."""

    def blurred(rows):
        hats = [np.maximum(1 - 32 * np.abs(z[rows, None] - NODES), 0) for z in (a, b)]
        counts = hats[0].T @ hats[1]
        return [gaussian_filter(counts / counts.sum(), width) for width in (0.7, 1.3, 2.5)]

    grid = np.stack(np.meshgrid(NODES, NODES, indexing="ij"), axis=2).reshape(-1, 2)
    bell, held = stats.norm.pdf(NODES) / 32, np.arange(len(a)) % 5 == 0
    coarse = np.exp(usual.evaluate(0, 0, LOG_PDF, grid, True)).reshape(256, 256)
    coarse *= np.outer(bell, bell)
    cells = tuple(np.abs(z[held, None] - NODES).argmin(1) for z in (a, b))
    shares = best_shares(np.array([m[cells] for m in [*blurred(~held), coarse]]), np.ones(4) / 4)
    masses = np.tensordot(shares, [*blurred(slice(None)), coarse], 1) + 1e-30
    for _ in range(30):
        masses *= bell / masses.sum(0)
        masses *= (bell / masses.sum(1))[:, None]
    return (masses.cumsum(1) - masses / 2) / masses.sum(1, keepdims=True)


def pair_cdf(bank, points):
    """By the midpoint rule on the h-function."""
    shares = (np.arange(20_000) + 0.5) / 20_000
    nodes = (np.column_stack([u * shares, v + 0 * shares]) for u, v in points)
    return points[:, 0] * [bank.evaluate(0, 0, HFUNC, line, False).mean() for line in nodes]
