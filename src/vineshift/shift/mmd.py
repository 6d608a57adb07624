"""The maximum mean discrepancy between two samples, and a test built on it."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from .. import _kernels
from .._data import frames
from .._data.tables import read_tables
from .._runtime.batching import batches
from .._runtime.checks import check_count, generator
from .._runtime.threads import thread_count
from .._runtime.types import Floats, Floats32, Seed

_TERMS_PER_CALL = 2**30
_CELLS_PER_BLOCK = 2**21
_N_BANDWIDTHS = 4  # bandwidths, from the median distance down by halves
_NARROW_PENALTY = 0.25  # standard deviations for each halving


class MMDResult(NamedTuple):
    """The outcome of `mmd_test`.

    Attributes
    ----------
    statistic : float
        The estimate of MMD^2 at `bandwidth`, which averages zero between equal distributions.
    pvalue : float
        At least ``1 / (permutations + 1)``. It allows for the choice among bandwidths.
    bandwidth : float
        The bandwidth that told the samples apart best, in units of each column's spread.
    """

    statistic: float
    pvalue: float
    bandwidth: float


def mmd2(x: Any, y: Any, bandwidth: float) -> float:
    """The unbiased estimate of the squared maximum mean discrepancy, summed exactly.

    Parameters
    ----------
    x, y : array or data frame, shape (n, d) and (m, d), or (n,) and (m,)
        At least two rows each, with no gaps. The cost is O((n + m)^2 d).
    bandwidth : float
        The kernel is ``exp(-r**2 / (2 * bandwidth**2))`` at distance r, on the data's own scale.

    Returns
    -------
    float
        It can be negative when the distributions are close.
    """
    width = _check_bandwidth(bandwidth)
    a, b = (np.ascontiguousarray(sample.T) for sample in _read_samples(x, y))

    def mean_kernel(p: Floats, q: Floats, within: bool) -> float:
        n, m = p.shape[1], q.shape[1]
        size = max(1, _TERMS_PER_CALL // (m * (len(p) + 4)))
        sums = (
            _kernels.gaussian_row_sums(p, q, width, s.start, s.stop, within, thread_count())
            for s in batches(n, size)
        )
        return sum(float(part.sum()) for part in sums) / (n * (n - 1) / 2 if within else n * m)

    return mean_kernel(a, a, True) + mean_kernel(b, b, True) - 2 * mean_kernel(a, b, False)


def mmd_test(x: Any, y: Any, *, permutations: int = 199, random_state: Seed = 0) -> MMDResult:
    """Test whether two samples of independent rows come from one distribution.

    Columns are scaled by their pooled spread, so units do not matter. The statistic is the largest
    standardised MMD over four Gaussian bandwidths. Each kernel is projected on landmark rows, so
    the cost is linear in rows. The p-value is a permutation p-value, valid at any sample size.

    Parameters
    ----------
    x, y : array or data frame, shape (n, d) and (m, d), or (n,) and (m,)
        At least two rows each, with no gaps. Data frames are matched by column name.
    permutations : int
        Raise it to resolve p-values below 0.005.
    random_state : int, generator or None
        Chooses the landmarks and permutations. The default makes the call repeatable.

    Returns
    -------
    MMDResult

    See Also
    --------
    detect_shift : says which columns differ, and takes gaps, text and rows in time order.
    """
    permutations = check_count(permutations, "permutations", 19, 100_000)
    rng = generator(random_state)
    first, second = _read_samples(x, y)
    points = _standardised(first, second)
    d, total = points.shape
    count = min(total, 512, 20 + 4 * d + total // 4096)
    # Chosen by value, not by position, so that no seed favours either sample.
    order = np.argsort(rng.standard_normal((d,), np.float32) @ points)
    landmarks = points[:, order[(2 * np.arange(count) + 1) * total // (2 * count)]]
    between = _squared_distances(landmarks, landmarks)
    apart = between[between > 1e-5 * d]
    if not apart.size:
        apart = np.array([2.0 * d])
    widest = float(np.sqrt(np.partition(apart, len(apart) // 2)[len(apart) // 2]))

    differences = _split_differences(points, len(first), landmarks, widest, permutations, rng)
    gram = _kernels.multiscale_gaussian(between, widest, _N_BANDWIDTHS, 1).astype(float)
    # The ridge covers repeated landmarks and single-precision rounding.
    whiten = np.linalg.inv(np.linalg.cholesky(gram + 1e-4 * count * np.eye(count)))
    projected = np.asarray(whiten, np.float32) @ differences
    squares = np.square(projected, dtype=float).sum(1)
    # The observed split counts as one of the permutations, which keeps the test exact.
    excess = squares - squares.mean(1, keepdims=True)
    # Logarithms give the bandwidths' null distributions like tails. Wide ones get a head start.
    logs = np.log(squares + 1e-9)
    scores = (logs - logs.mean(1, keepdims=True)) / (logs.std(1, keepdims=True) + 1e-3)
    scores -= _NARROW_PENALTY * np.arange(_N_BANDWIDTHS)[:, None]
    best, largest = int(scores[:, 0].argmax()), scores.max(0)
    pvalue = float(np.mean(largest >= largest[0] - 1e-3))
    return MMDResult(float(excess[best, 0]), pvalue, widest / 2**best)


def _check_bandwidth(value: Any) -> float:
    if not isinstance(value, Real) or not 1e-150 <= float(value) <= 1e150:
        raise ValueError(f"bandwidth must be a number from 1e-150 to 1e150; got {value!r}")
    return float(value)


def _read_samples(x: Any, y: Any) -> tuple[Floats, Floats]:
    inputs = {"x": x, "y": y}
    for name, sample in inputs.items():
        table = frames.in_memory(sample, name)
        inputs[name] = table[:, None] if len(table.shape) == 1 else table
    first, second = read_tables(inputs)
    for category in first.schema.categories:
        column = first.schema.names[category.column]
        raise ValueError(f"column {column!r} is not numeric; detect_shift takes such columns")
    for name, table in zip(inputs, (first, second), strict=True):
        if len(table.values) < 2:
            raise ValueError(f"{name} needs at least 2 rows")
        if np.isnan(table.values).any():
            raise ValueError(f"{name} contains NaN; detect_shift takes tables with gaps")
    return first.values, second.values


def _standardised(first: Floats, second: Floats) -> Floats32:
    """Both samples as d x N, scaled by a spread that a few wild values do not inflate."""
    points = np.empty((first.shape[1], len(first) + len(second)), np.float32)
    size = max(1, _CELLS_PER_BLOCK // points.shape[1])
    for part in batches(len(points), size):
        points[part] = _scaled(np.concatenate([first[:, part], second[:, part]]).T.copy())
    return points


def _scaled(points: Floats) -> Floats:
    total = points.shape[1]
    places = [total // 10, total // 2, total - 1 - total // 10]
    low, middle, high = np.sort(points, axis=1)[:, places].T
    points -= middle[:, None]
    spread = (high - low) / 2.563  # the standard deviation, for a normal column
    for j in np.flatnonzero(spread == 0):
        spread[j] = np.abs(points[j]).max() / 4 or 1.0
    # Far points are all equally far to the kernel; holding them in saves single precision.
    limit = 20 * spread[:, None]
    return np.clip(points, -limit, limit, out=points) / spread[:, None]


def _squared_distances(landmarks: Floats32, points: Floats32) -> Floats32:
    squares = (-2 * landmarks.T) @ points
    squares += np.einsum("ji,ji->i", points, points)
    squares += np.einsum("ji,ji->i", landmarks, landmarks)[:, None]
    return squares


def _split_differences(
    points: Floats32,
    n: int,
    landmarks: Floats32,
    widest: float,
    permutations: int,
    rng: np.random.Generator,
) -> Floats32:
    """Differences of mean kernel values: bandwidths x landmarks x splits, the true split first."""
    total, count = points.shape[1], landmarks.shape[1]
    wanted = np.full(permutations + 1, n, np.int32)
    seed = int(rng.integers(2**63))
    sums, overall = (
        np.zeros((_N_BANDWIDTHS * count, len(wanted))),
        np.zeros((_N_BANDWIDTHS * count, 1)),
    )
    size = max(64, min(4096, _CELLS_PER_BLOCK // max(len(wanted), _N_BANDWIDTHS * count)))
    for part in batches(total, size):
        squares = _squared_distances(landmarks, points[:, part])
        rows = squares.shape[1]
        features = _kernels.multiscale_gaussian(squares, widest, _N_BANDWIDTHS, thread_count())
        features = features.reshape(-1, rows)
        splits = _kernels.random_splits(wanted, rows, total - part.start, seed)
        splits[:, 0] = np.arange(part.start, part.stop) < n
        sums += features @ splits
        overall += features.sum(1, keepdims=True)
    differences = sums / n - (overall - sums) / (total - n)
    return differences.astype(np.float32).reshape(_N_BANDWIDTHS, count, -1)
