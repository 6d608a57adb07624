"""The error of a difference of means when only blocks of rows are independent."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from .._rows.blocks import Blocks
from .._runtime.types import Floats
from .evidence import difference_skewness, sample_skewness, tail_probability, variance_along

# Drift too slow for this correlation between blocks cannot be told from a shift, and counts as one.
_MOST_AUTOCORRELATION = 0.5
_BOUNDING_FREEDOM = 8
_F_TEST_LEVEL, _MOST_LOG_DENSITY_RATIO = 0.05, 0.7  # past either, variances are not pooled
_PAIRED_VARIANCE_RATIO, _FILLED_BLOCKS = 0.5, 0.9  # what pairing the blocks requires
# Of the first two features alone. With all features' 2, the shares of the level add up to 1.05.
_BONFERRONI_FACTORS = 2, 20


def block_test(
    difference: Floats,
    block_sums: Callable[[Blocks], Floats],
    blocks: Blocks,
    source_bounds: bool = False,
) -> tuple[Floats, Floats, Floats]:
    """When only blocks are independent: p-values, and variances of the difference and of each mean.

    `block_sums` gives F x blocks x (k + 1): each block's summed features, then its count of rows.
    Blocks are centred within their domain, so that a shift is not mistaken for slow drift. With
    `source_bounds`, a long source alone says how much the target's blocks may vary.
    """
    sums = block_sums(blocks)
    sides = [
        long_run_spread(part, blocks.consecutive) for part in np.split(sums, blocks.counts[:1], 1)
    ]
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
        apart = fdtrc(own.freedom + 1e-9, other.freedom + 1e-9, ratio) < _F_TEST_LEVEL
        apart |= (np.abs(np.log(denser)) > _MOST_LOG_DENSITY_RATIO) & (own.freedom > 2.5)
        share = np.where(apart, 1.0, own.freedom / (own.freedom + other.freedom + 1e-30))
        if source_bounds and not any(blocks.unordered):
            share = np.where(sides[0].freedom > _BOUNDING_FREEDOM, 1 - side, share)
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
    error = sum(u**2 / (s.freedom + 1e-30) for u, s in zip(uncertainty, sides, strict=True))
    freedom = np.maximum(sum(variances) ** 2 / (error + 1e-200), 0.5)
    counts = np.column_stack([side.freedom + 1 for side in sides])
    residuals = np.concatenate([side.residuals for side in sides], axis=1)
    skewness = difference_skewness(sample_skewness(residuals, difference, counts.sum(1)), counts)
    pvalue = _combined_pvalue(difference, covariance, skewness, freedom)
    spread = np.array(variances).T
    variance = spread.sum(1)
    if (pairs := blocks.paired()) is not None:
        # Two years share their seasons, and two tables sorted alike share their trend. What they
        # share cancels in the difference, which paired blocks show.
        sums = sums if pairs.counts == blocks.counts else block_sums(pairs)
        paired = long_run_spread(_paired_differences(sums), True)
        gain = paired.variance / paired.rows / (variance + 1e-30)
        shared = (gain < _PAIRED_VARIANCE_RATIO) & (
            np.mean(sums[:, :, -1] > 0, axis=1) > _FILLED_BLOCKS
        )
        covariance = paired.covariance / paired.rows[:, None, None]
        sharper = _combined_pvalue(difference, covariance, 0 * skewness, paired.freedom.clip(0.5))
        pvalue = np.where(shared, sharper, pvalue)
        variance *= np.where(shared, gain, 1)
    known = counts.sum(1) > 2.5
    pvalue[~known], variance[~known], spread[~known] = 1, np.inf, np.inf
    return pvalue, variance, spread


def _combined_pvalue(
    difference: Floats, covariance: Floats, skewness: Floats, freedom: Floats
) -> Floats:
    """The best of all features, the first alone (place) and the second (spread).

    Drift in one can swamp the others. The second is the most skewed, and is charged most.
    """
    # Where no block varies, as in a gap feature without gaps, the skewness is rounding noise.
    size = np.einsum("fk,fk->f", difference, difference) * np.einsum("fkk->f", covariance)
    skewness = skewness * (variance_along(difference, covariance) > 1e-3 * size)
    pvalue = 2 * tail_probability(difference, covariance, skewness, freedom)
    for k, charge in enumerate(_BONFERRONI_FACTORS[: difference.shape[1]]):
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


class LongRunSpread(NamedTuple):
    """One domain's long-run covariance per row, for each factor."""

    covariance: Floats
    variance: Floats
    freedom: Floats
    rows: Floats
    residuals: Floats


def long_run_spread(sums: Floats, consecutive: bool) -> LongRunSpread:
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
        autocorrelation = np.einsum("fbk,fbk->f", residuals[:, 1:], residuals[:, :-1]) / (
            variance + 1e-30
        )
        autocorrelation = np.clip(
            autocorrelation + (1 + 2 * autocorrelation) * concentration * (freedom > 2),
            0,
            _MOST_AUTOCORRELATION,
        )
        weight *= (1 + autocorrelation) / (1 - autocorrelation)
        freedom *= (1 - autocorrelation**2) / (1 + autocorrelation**2)
    return LongRunSpread(
        covariance * weight[:, None, None], variance * weight, freedom, rows, residuals
    )
