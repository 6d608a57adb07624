"""The dense algebra that the learners share."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.optimize import nnls

from .. import _learners
from .._runtime.batching import batches
from .._runtime.tasks import thread_map
from .._runtime.threads import thread_count
from .._runtime.types import Floats

_CELLS_PER_BLOCK = 2**18
_ROWS_PER_TASK = 750
_THREADED_WORK = 3e7  # rows times squared columns


def row_blocks(n_rows: int, width: int) -> Iterator[slice]:
    """Slices of rows, each few enough that a matrix of `width` columns stays in cache."""
    return batches(n_rows, max(128, _CELLS_PER_BLOCK // max(width, 1)))


def over_rows[Result](function: Callable[[slice], Result], n: int, d: int) -> Iterator[Result]:
    """`function` of each block of an n x d matrix's rows, on all threads if it is large."""
    count = 2 * round(n / 2 / _ROWS_PER_TASK) if n * d * d > _THREADED_WORK else 1
    return thread_map(function, list(batches(n, -(-n // max(count, 1)))), "regressing")


def squared_norms(points: Floats) -> Floats:
    return np.einsum("ij,ij->i", points, points)


def matern(
    points: Floats,
    centres: Floats,
    trend: float = 0.0,
    constant: float = 0.0,
    norms: Floats | None = None,
) -> Floats:
    """The Matern 3/2 kernel (1 + r) exp(-r) between two sets of rows.

    Plus `trend` times the inner product, plus `constant`. `norms` are the centres' squared.
    """
    values = points @ centres.T
    norms = squared_norms(centres) if norms is None else norms
    _learners.matern(values, squared_norms(points), norms, trend, constant, thread_count())
    return values


def distances(points: Floats, centres: Floats) -> Floats:
    values = points @ centres.T
    _learners.distances(values, squared_norms(points), squared_norms(centres))
    return values


def nearest_distances(points: Floats, centres: Floats) -> Floats:
    return _learners.nearest(points @ centres.T, squared_norms(points), squared_norms(centres))


def cholesky(matrices: Floats, invert: bool = False) -> Floats:
    """Lower Cholesky factors of one matrix or a stack, or their inverses R (R'R inverts a matrix).

    A diagonal that rounding has left too small is raised.
    """
    n = matrices.shape[-1]
    for jitter in (0, 1e-10, 1e-7, 1e-4, 1e-1):
        factors = np.array(matrices, order="C")
        factors.reshape(-1, n * n)[:, :: n + 1] *= 1 + jitter
        if _learners.factorise(factors.reshape(-1, n, n), invert):
            return factors
    raise ValueError("the rows are too extreme to fit; look for wild values or weights")


def principal_axes(design: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues and eigenvectors of design'design, leaving out null ones if rows are fewer."""
    n, d = design.shape
    if d <= n:
        gram = sum(over_rows(lambda rows: design[rows].T @ design[rows], n, d))
        spectrum, directions = np.linalg.eigh(gram)
        return np.maximum(spectrum, 0), directions
    spectrum, vectors = np.linalg.eigh(design @ design.T)
    kept = spectrum > 1e-12 * spectrum.max(initial=0) + 1e-280
    return spectrum[kept], design.T @ (vectors[:, kept] / np.sqrt(spectrum[kept]))


def stacking_weights(errors: Floats, weights: Floats, penalty: float) -> Floats:
    """Shares of the columns of `errors`, adding up to 1, whose mix has the least squared error.

    `penalty` treats that part of each column's error as independent, which evens out the shares.
    """
    moments = errors.T @ (errors * weights[:, None])
    sizes = np.sqrt(moments.diagonal() + 1e-24 * moments.trace() + 1e-280)
    overlap = moments / np.outer(sizes, sizes)
    np.fill_diagonal(overlap, 1 + penalty)
    root = cholesky(overlap)
    shares = nnls(root.T, np.linalg.solve(root, sizes.min() / sizes))[0] / sizes
    return shares / shares.sum()


def softmax(logs: Floats, axis: int = 0, least: float = -200) -> Floats:
    """Weights with these logarithms that add up to 1. None is subnormal, which would be slow."""
    weights = np.exp(np.maximum(logs - logs.max(axis, keepdims=True), least))
    return weights / weights.sum(axis, keepdims=True)
