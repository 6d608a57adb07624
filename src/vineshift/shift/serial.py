"""Rows that are not independent: finding blocks that nearly are, and the error of means on them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from .. import _kernels
from .._runtime.threads import thread_count
from .._runtime.types import Floats, Ints, Longs
from . import order
from .evidence import difference_skewness, sample_skewness, tail_probability, variance_along

_MOST_BLOCKS = 64  # a domain; more would add cost and little precision
_FEWEST_BLOCKS = 40  # in both domains together
# Drift too slow for this correlation between blocks cannot be told from a shift, and counts as one.
_MOST_LINK = 0.5


class Blocks(NamedTuple):
    """A partition of the stacked rows. The source's blocks come first."""

    of_row: Ints
    counts: tuple[int, int]
    consecutive: bool
    cluster_sizes: tuple[float, float] = (1.0, 1.0)
    unordered: tuple[bool, ...] = (False, False)  # a domain whose rows are in random order

    @property
    def paired(self) -> bool:
        """Whether each source block has a target block at the same place in its table."""
        return (
            self.consecutive and self.counts[0] == self.counts[1] >= 8 and not any(self.unordered)
        )

    @classmethod
    def of_length(cls, length: int, n: int, m: int, unordered: tuple[bool, ...]) -> Blocks:
        first, second = (
            min(size if loose else max(1, size // length), _MOST_BLOCKS)
            for size, loose in zip((n, m), unordered, strict=True)
        )
        if 0.5 <= n / m <= 2 and not any(unordered):  # so that the blocks can be paired
            first = second = min((first + second) // 2, n, m)
        of_row = np.r_[np.arange(n) * first // n, first + np.arange(m) * second // m]
        return cls(of_row.astype(np.int32), (first, second), True, unordered=unordered)

    @classmethod
    def of_groups(cls, source: Longs, target: Longs) -> Blocks:
        codes, sizes = [], []
        counts: list[int] = []
        for groups in (source, target):
            _, code, members = np.unique(groups, return_inverse=True, return_counts=True)
            codes.append(code % _MOST_BLOCKS + sum(counts))
            counts.append(min(len(members), _MOST_BLOCKS))
            sizes.append(float(np.mean(members[code])))
        of_row = np.concatenate(codes).astype(np.int32)
        return cls(of_row, (counts[0], counts[1]), False, (sizes[0], sizes[1]))


def serial_scores(bins: np.ndarray, n_source: int, features: Floats) -> Floats:
    """Correlation of neighbouring blocks of 1, 2, 4... rows, in standard errors: 2 x d x scales."""
    total = bins.shape[1]
    by_byte = np.zeros((features.shape[1], 256))
    by_byte[:, : len(features)] = features.T
    scales = max(1, total.bit_length() - 3)
    return np.array(
        [
            _kernels.serial_scores(bins, start, stop, by_byte, scales, thread_count()).max(1)
            for start, stop in ((0, n_source), (n_source, total))
        ]
    )


def block_lengths(scores: Floats, total: int) -> Longs:
    """For each column, a length of blocks that are nearly independent; 1 if its rows are."""
    strongest = np.maximum(scores.max(0), scores.sum(0) / np.sqrt(2))
    # Chance alone passes the first bar in about 1 column of 100, which then loses some power.
    dependent = strongest.max(1) > 3.6
    if not dependent.any():
        return np.ones(len(dependent), np.int64)
    reach = ((strongest > 2.3) * 2 ** np.arange(strongest.shape[1])).max(1)
    return np.where(dependent, np.minimum(4 * reach, max(2, total // _FEWEST_BLOCKS)), 1)


def is_sorted(columns: Sequence[Floats]) -> bool:
    """Whether a table looks sorted, by one of these columns or by something that they follow.

    This judges a table alone. Beside a second one, a trend is weaker evidence than a shared course.
    """
    table = np.transpose(columns)
    return (order.has_sort_key(table, ()) or order.has_trend(table)) and not order.wanders(table)


def reference_scores(reference: Floats, values: Floats) -> Floats:
    """Normal scores of `values` among the sorted `reference`, whose tails go on as exponentials.

    Ranks cannot tell just beyond the reference from far beyond it, and with a few independent
    blocks that is all the evidence there is.
    """
    n = len(reference)
    below, up_to = (np.searchsorted(reference, values, side) for side in ("left", "right"))
    scores = _kernels.ndtri((below + up_to + 1) / (2 * n + 2))
    for sign, start in ((-1, reference[n // 10]), (1, reference[-1 - n // 10])):
        excess, beyond = sign * (reference - start), sign * (values - start)
        if (tail := excess[excess > 0]).size:
            decay = np.minimum(beyond[beyond > 0], 200 * tail.mean()) / tail.mean()
            scores[beyond > 0] = -sign * _kernels.ndtri(tail.size / n * np.exp(-decay))
    return scores


def block_test(difference: Floats, sums: Floats, blocks: Blocks) -> tuple[Floats, Floats, Floats]:
    """When only blocks are independent: p-values, and variances of the difference and of each mean.

    `sums` is F x blocks x (k + 1): each block's summed features, then its count of rows. Blocks
    are centred within their domain, so that a shift is not mistaken for slow drift.
    """
    sides = [_spread(part, blocks.consecutive) for part in np.split(sums, blocks.counts[:1], 1)]
    covariance, variances = np.zeros_like(sides[0].covariance), []
    uncertainty = np.zeros((2, len(difference)))
    # The share of rows that a factor has, in the blocks where it has any.
    spans = (sums[:, :, -1] > 0) * np.bincount(blocks.of_row)
    covered = [part.sum(1).clip(1) for part in np.split(spans, blocks.counts[:1], 1)]
    density = [side.rows / rows for side, rows in zip(sides, covered, strict=True)]
    for side, (own, other) in enumerate((sides, sides[::-1])):
        # A domain with few blocks borrows the other's estimate, unless its own is clearly larger.
        # Scattered rows, such as a few labels, depend on each other less than a full series does.
        denser = density[side] / density[1 - side]
        larger = (denser * blocks.cluster_sizes[side] / blocks.cluster_sizes[1 - side]).clip(1)
        ratio = own.variance / (larger * other.variance + 1e-30)
        apart = fdtrc(own.freedom + 1e-9, other.freedom + 1e-9, ratio) < 0.05
        apart |= (np.abs(np.log(denser)) > 0.7) & (own.freedom > 2.5)
        share = np.where(apart, 1.0, own.freedom / (own.freedom + other.freedom + 1e-30))
        weights = share / own.rows, (1 - share) * larger / own.rows
        if blocks.unordered[side]:
            # These rows may be a sample of a series like the other's, whose error they then
            # carry. It counts double, as one series alone measures it too low too often.
            weights = 1 / own.rows, 2 / np.maximum(own.rows, other.rows)
        for index, weight, part in zip((side, 1 - side), weights, (own, other), strict=True):
            covariance += weight[:, None, None] * part.covariance
            uncertainty[index] += weight * part.variance
        variances.append(weights[0] * own.variance + weights[1] * other.variance)
    # Satterthwaite's degrees of freedom for a sum of two estimates.
    doubt = sum(u**2 / (s.freedom + 1e-30) for u, s in zip(uncertainty, sides, strict=True))
    freedom = np.maximum(sum(variances) ** 2 / (doubt + 1e-200), 0.5)
    counts = np.column_stack([side.freedom + 1 for side in sides])
    residuals = np.concatenate([side.residuals for side in sides], axis=1)
    skewness = difference_skewness(sample_skewness(residuals, difference, counts.sum(1)), counts)
    pvalue = _either_tail(difference, covariance, skewness, freedom)
    spread = np.array(variances).T
    variance = spread.sum(1)
    if blocks.paired:
        # Two years share their seasons, and two tables sorted alike share their trend. What they
        # share cancels in the difference, which paired blocks show.
        paired = _spread(_paired_differences(sums), True)
        gain = paired.variance / paired.rows / (variance + 1e-30)
        shared = (gain < 0.5) & (np.mean(sums[:, :, -1] > 0, axis=1) > 0.9)
        covariance = paired.covariance / paired.rows[:, None, None]
        sharper = _either_tail(difference, covariance, 0 * skewness, paired.freedom.clip(0.5))
        pvalue = np.where(shared, sharper, pvalue)
        variance *= np.where(shared, gain, 1)
    known = counts.sum(1) > 2.5
    pvalue[~known], variance[~known], spread[~known] = 1, np.inf, np.inf
    return pvalue, variance, spread


def _either_tail(
    difference: Floats, covariance: Floats, skewness: Floats, freedom: Floats
) -> Floats:
    """The best of all features, the first alone (place) and the second (spread).

    Drift in one can swamp the others. The second is the most skewed, and is charged most.
    """
    # Where no block varies, as in a gap feature without gaps, the skewness is rounding noise.
    size = np.einsum("fk,fk->f", difference, difference) * np.einsum("fkk->f", covariance)
    skewness = skewness * (variance_along(difference, covariance) > 1e-3 * size)
    pvalue = 2 * tail_probability(difference, covariance, skewness, freedom)
    for k, charge in enumerate((2, 20)[: difference.shape[1]]):
        alone = tail_probability(difference[:, [k]], covariance[:, [k], k, None], skewness, freedom)
        pvalue = np.minimum(pvalue, np.where(covariance[:, k, k] > 1e-12, charge * alone, 1))
    return np.minimum(pvalue, 1)


def _paired_differences(sums: Floats) -> Floats:
    """Each target block's part in its domain's mean less the source block's, as one row each."""
    parts = []
    for side in np.split(sums, 2, axis=1):
        shares = side[:, :, -1:] / np.maximum(side[:, :, -1:].sum(1, keepdims=True), 1)
        residuals = side - shares * side.sum(1, keepdims=True)
        parts.append(residuals / np.maximum(side[:, :, -1:].mean(1, keepdims=True), 1e-9))
    differences = parts[1] - parts[0]
    differences[:, :, -1] = 1
    return differences


class _Spread(NamedTuple):
    """One domain's long-run covariance per row, for each factor."""

    covariance: Floats
    variance: Floats
    freedom: Floats
    rows: Floats
    residuals: Floats


def _spread(sums: Floats, consecutive: bool) -> _Spread:
    features, counts = sums[:, :, :-1], sums[:, :, -1]
    rows = np.maximum(counts.sum(1), 1)
    shares = counts / rows[:, None]
    residuals = features - shares[:, :, None] * features.sum(1, keepdims=True)
    concentration = np.maximum((shares**2).sum(1), 1 / rows)
    freedom = np.where(counts.any(1), 1 / concentration - 1, 0).clip(0)
    weight = np.where(freedom > 1e-6, 1 / (rows * (1 - concentration) + 1e-30), 0)
    covariance = residuals.transpose(0, 2, 1) @ residuals
    variance = np.einsum("fkk->f", covariance).copy()
    if consecutive:
        # What still links neighbouring blocks is extrapolated as an autoregression, whose
        # estimate from few blocks is too low.
        link = np.einsum("fbk,fbk->f", residuals[:, 1:], residuals[:, :-1]) / (variance + 1e-30)
        link = np.clip(link + (1 + 2 * link) * concentration * (freedom > 2), 0, _MOST_LINK)
        weight *= (1 + link) / (1 - link)
        freedom *= (1 - link**2) / (1 + link**2)
    return _Spread(covariance * weight[:, None, None], variance * weight, freedom, rows, residuals)
