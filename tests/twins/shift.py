"""Plain NumPy for the MMD and shift kernels."""

import numpy as np
from scipy.stats import rankdata

BINS = 128


def gaussian_kernel(x, y, bandwidth):
    squares = sum((a[:, None] - b) ** 2 for a, b in zip(x.T, y.T, strict=True))
    return np.exp(-squares / (2 * bandwidth**2))


def mmd2(x, y, bandwidth):
    n, m = len(x), len(y)
    within_x = (gaussian_kernel(x, x, bandwidth).sum() - n) / (n * (n - 1))
    within_y = (gaussian_kernel(y, y, bandwidth).sum() - m) / (m * (m - 1))
    return within_x + within_y - 2 * gaussian_kernel(x, y, bandwidth).mean()


def rank_bins(values):
    """Bins of the mid-ranks, and the bin after the last for a gap."""
    places = (rankdata(values, nan_policy="omit") - 0.5 + 1e-7) / max(1, np.sum(values == values))
    return np.where(np.isnan(values), BINS, places * BINS).astype(int)


def bin_medians(values, bins):
    inside = (np.sort(values[bins == b]) for b in range(BINS))
    return [x[len(x) // 2] if len(x) else np.nan for x in inside]


def largest_stretches(series, scales):
    series, found = series[~np.isnan(series)], []
    for length in len(series) >> np.arange(scales):
        stops = range(len(series), length - 1, -(1 + length // 8))
        found.append(max((series[stop - length : stop].sum() for stop in stops), key=abs))
    return found


def serial_scores(series, scales):
    series, scores = series - series.mean(), np.zeros(scales)
    for scale in range(scales):
        n = len(series)
        if n >= 8:
            scores[scale] = (series[1:] @ series[:-1] / (series @ series) + 1 / n) * np.sqrt(n)
        series = series[: n // 2 * 2].reshape(-1, 2).sum(1)
    return scores


def pair_influences(u, v, tables):
    """One domain's mean features, and each row's influence on them."""
    (value, slope), a, b = tables.astype(float), rank_bins(u), rank_bins(v)

    def products(left, right):
        return (left[:, :, None] * right[:, None, :]).reshape(len(u), -1)

    def raises(bins):
        return 0.5 + 0.5 * np.sign(bins - bins[:, None]) - (bins + 0.5) / BINS

    own = products(value[a], value[b])
    through_ranks = raises(a) @ products(slope[a], value[b])
    through_ranks += raises(b) @ products(value[a], slope[b])
    return own.mean(0), own - own.mean(0) + through_ranks * BINS / len(u)


def bin_columns(values, edges):
    below = (edges[:, :, None] < values[:, None]).sum(1)
    return np.where(np.isnan(values), BINS, below)


def block_correlations(x, y, fewest, table):
    """Of one block."""
    complete = ~np.isnan(x + y)
    if complete.sum() < fewest:
        return np.full(4, np.nan)
    first, second = (table[:, rank_bins(values[complete])] for values in (x, y))
    varies = np.outer(np.ptp(first, axis=1), np.ptp(second, axis=1)) > 1e-9
    with np.errstate(all="ignore"):
        return np.where(varies, np.corrcoef(first, second)[:2, 2:], np.nan).ravel()
