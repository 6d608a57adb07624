"""The kernel that the factor tests use, as a few features of a binned rank."""

from functools import cache, lru_cache

import numpy as np

from .. import _kernels
from .._runtime.types import Floats, Floats32

BINS = _kernels.rank_bins
LEVELS = 32  # categories beyond these share features
_BANDWIDTH = 1.5
# Each eigenfunction's weight over the one before. The Gaussian kernel's own ratio, 0.25, would
# leave little power for a change of spread or of tail dependence.
_MARGIN_DECAY = 0.55
_PAIR_DECAY = 0.4
# Scores are held within this, or the order of a domain's few most extreme rows would weigh heavily.
_PAIR_MAX_SCORE = 1.8


@cache
def eigenfunctions(max_score: float = np.inf) -> Floats:
    """The first six of a centred Gaussian kernel on normal scores, with unit variance: bins x 6."""
    scores = _kernels.ndtri((np.arange(BINS) + 0.5) / BINS).clip(-max_score, max_score)
    kernel = np.exp(-0.5 * ((scores[:, None] - scores) / _BANDWIDTH) ** 2)
    centring = np.eye(BINS) - 1 / BINS
    vectors = np.linalg.eigh(centring @ kernel @ centring)[1][:, :-7:-1]
    return vectors * np.sign(vectors[-1]) * np.sqrt(BINS)


def margin_features(count: int) -> Floats:
    """Features of `count` numeric columns by bin. The last bin and feature stand for a gap."""
    features = np.zeros((count, BINS + 1, 7))
    features[:, :BINS, :6] = eigenfunctions() * np.sqrt(_MARGIN_DECAY) ** np.arange(6)
    return features


def level_features(shares: Floats) -> Floats:
    """Likewise for category columns, whose bins are levels with these shares (d x bins + 1)."""
    features = np.zeros((len(shares), BINS + 1, LEVELS + 1))
    levels = np.arange(LEVELS)
    # The offset keeps a rare level from outweighing the common ones.
    features[:, levels, levels] = 1 / np.sqrt(shares[:, :LEVELS] + 0.02)
    return features


@cache
def pair_weights() -> Floats:
    """The variance of each of a pair's 16 features between independent columns."""
    weights = _PAIR_DECAY ** np.arange(4)
    return np.outer(weights, weights).ravel()


@cache
def pair_tables() -> Floats32:
    """The four features whose products embed a pair copula, and their slopes: 2 x bins x 4."""
    values = eigenfunctions(_PAIR_MAX_SCORE)[:, :4] * np.sqrt(pair_weights()[:4])
    return np.ascontiguousarray([values, np.gradient(values, axis=0)], np.float32)


def as_correlations(means: np.ndarray, rows: np.ndarray) -> Floats:
    """Mean pair features (... x any x 16) of so many rows (...), freed of the grid of their ranks.

    On the ranks of n rows the features are only nearly centred and orthogonal. Making them exactly
    so gives two copies of a column the same embedding at every n.
    """
    sizes, index = np.unique(rows, return_inverse=True)
    maps = np.array([_orthogonalising(int(size)) for size in sizes]).reshape(-1, 17, 16)
    maps = maps[index.reshape(rows.shape)]
    return (means - maps[..., 16:, :]) @ maps[..., :16, :]


@lru_cache(4096)
def _orthogonalising(rows: int) -> Floats:
    """The linear map for `as_correlations`, above the offset to subtract first: 17 x 16."""
    rows = max(rows, 8)
    shares = np.diff(np.ceil(np.arange(BINS + 1) * rows / BINS - 0.5)) / rows
    values = pair_tables()[0].astype(float)
    mean = shares @ values
    covariance = (values.T * shares) @ values - np.outer(mean, mean)
    one_side = np.linalg.inv(np.linalg.cholesky(covariance)).T * np.sqrt(pair_weights()[:4])
    return np.vstack([np.kron(one_side, one_side), np.outer(mean, mean).ravel()])
