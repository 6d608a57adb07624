"""MMD tests of the margins and pair copulas of two ranked matrices."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .. import _kernels
from .._rows.blocks import Blocks
from .._rows.dependence import Dependence
from .._runtime.tasks import thread_map
from .._runtime.threads import thread_count
from .._runtime.types import Flags, Floats, Ints, Longs
from . import features
from .blocks import block_test
from .evidence import (
    Evidence,
    difference_skewness,
    sample_skewness,
    tail_probability,
    variance_along,
)
from .features import BINS, LEVELS
from .ranks import Ranks, factor_batches, map_factors

_FEWEST_ROWS = 2, 8  # a domain, to test a margin and a copula
_RESAMPLE_BELOW = 0.1  # a p-value
_SKEWNESS_INFLATION = 2.5  # a correlation near 1 has over twice the skewness of its linear part
_RANK_STEP_ERROR, _RANK_BIAS = 0.2, 0.7  # in steps of one rank
_FEWEST_BLOCKS = 5  # or groups, a domain, to test a copula
# Up to this size a domain's ranks are too coarse for the linear theory, and the null is resampled.
_RESAMPLED_ROWS = 256
_DRAWS = 256


def compare_margins(ranks: Ranks) -> Evidence:
    """Each column's test, on pooled ranks. A change in the share of gaps counts."""
    kinds = [np.flatnonzero(kind) for kind in (~ranks.nominal, ranks.nominal) if kind.any()]
    size = max(sum(ranks.sizes), BINS * LEVELS)
    columns = [kind[part] for kind in kinds for part in factor_batches(len(kind), size)]
    parts = thread_map(partial(_margins, ranks), columns, "testing")
    return Evidence.joined(parts)[np.argsort(np.concatenate(kinds))]


def compare_copulas(ranks: Ranks, pairs: Ints) -> Evidence:
    """The test of each pair of columns (E x 2), on each domain's own ranks."""
    pairs = np.ascontiguousarray(pairs, np.int32).reshape(-1, 2)
    size = max(sum(ranks.sizes), 16 * _DRAWS)
    return Evidence.joined(map_factors(lambda part: _copulas(ranks, pairs[part]), len(pairs), size))


def _margins(ranks: Ranks, columns: Longs) -> Evidence:
    counts = ranks.counts[columns].astype(float)
    counts[ranks.optional[columns], :, BINS] = 0
    rows = counts.sum(2)
    sizes = np.maximum(rows, 1)
    total, distinct = sizes.sum(1), np.maximum(sizes / ranks.dependence.design_effects, 1)
    shares = counts.sum(1) / total[:, None]
    nominal = ranks.nominal[columns[0]]
    table = features.level_features(shares) if nominal else features.margin_features(len(rows))
    gaps = shares[:, BINS]
    # A gap takes the mean of the values' features, so that only its own feature moves.
    centre = (shares[:, None] @ table)[:, 0] / np.maximum(1 - gaps, 1e-12)[:, None]
    table[:, :BINS] -= centre[:, None]
    table[:, :, -1] = ((np.arange(BINS + 1) == BINS) - gaps[:, None]) * 2

    means = (counts / sizes[:, :, None]) @ table
    difference = means[:, 1] - means[:, 0]
    per_row = (table.transpose(0, 2, 1) * shares[:, None]) @ table
    along = (table @ difference[:, :, None])[:, :, 0]
    skewness = (shares * along * along * along).sum(1)
    skewness /= variance_along(difference, per_row) ** 1.5
    covariance = per_row * (total / (total - 1) * (1 / distinct).sum(1))[:, None, None]
    constant = np.count_nonzero(shares, axis=1) < 2
    difference[constant], covariance[constant] = 0, 0
    pvalue = tail_probability(difference, covariance, difference_skewness(skewness, distinct))
    pvalue[constant] = 1

    def block_sums(chosen: Longs, blocks: Blocks) -> Floats:
        return ranks.block_sums(columns[chosen], table[chosen], blocks)

    lengths = ranks.dependence.block_lengths[columns]
    tests = IndependentTests(difference, covariance, pvalue, rows, rows.min(1) >= _FEWEST_ROWS[0])
    evidence = allow_for_blocks(tests, ranks.dependence, lengths, block_sums)
    if not nominal:
        weakened = np.flatnonzero(evidence.tested & (evidence.pvalue > pvalue))
        by_value = _paired_values(ranks, columns[weakened], counts[weakened])
        evidence.pvalue[weakened] = np.clip(by_value, pvalue[weakened], evidence.pvalue[weakened])
    return evidence


def _paired_values(ranks: Ranks, columns: Longs, counts: Floats) -> Floats:
    """P-values of a move in the mean value, between blocks at the same places in their tables.

    Ranks bend a shared season differently in a table that has moved, so that it no longer cancels.
    """
    pvalues, lengths = np.ones(len(columns)), ranks.dependence.block_lengths[columns]
    shares = counts[:, :, :BINS] / counts[:, :, :BINS].sum(2, keepdims=True).clip(1)
    values = np.fmax.reduce(ranks.bin_medians[columns], axis=1)
    low, high = (
        np.fmin.reduce(values, axis=1, initial=np.inf),
        np.fmax.reduce(values, axis=1, initial=-np.inf),
    )
    values = np.nan_to_num((values - low[:, None]) / np.where(high > low, high - low, 1)[:, None])
    means = np.einsum("fsb,fb->fs", shares, values)
    table = np.c_[values, means.mean(1)][:, :, None]
    for length in np.unique(lengths).tolist():
        chosen, blocks = lengths == length, ranks.dependence.blocks(length)
        if blocks is not None and blocks.paired() is not None:
            sums = partial(ranks.block_sums, columns[chosen], table[chosen])
            pvalues[chosen] = 2 * block_test(np.diff(means[chosen]), sums, blocks)[0]
    return pvalues


def _copulas(ranks: Ranks, pairs: Ints) -> Evidence:
    n, tables, dependence = ranks.sizes[0], features.pair_tables(), ranks.dependence
    counts, means, squares, cubes = _kernels.pair_moments(
        ranks.ranks, n, pairs, tables, thread_count()
    )
    rows = counts.astype(float)
    sizes = np.maximum(rows, 1)
    distinct = np.maximum(sizes / dependence.design_effects, 1)
    total, smaller, inverse = sizes.sum(1), sizes.min(1), (1 / distinct).sum(1)
    testable = (distinct.min(1) >= _FEWEST_ROWS[1]) & ranks.varies[pairs].all((1, 2))
    # Ranks among a few blocks show the dependence within blocks, which is another copula.
    lengths = dependence.block_lengths[pairs].max(1)
    for length in np.unique(lengths).tolist():
        if (blocks := dependence.blocks(length)) and min(blocks.counts) < _FEWEST_BLOCKS:
            testable[lengths == length] = False
    spread = variance_along(means[:, 1] - means[:, 0], squares)
    skewness = _SKEWNESS_INFLATION * cubes * np.sqrt(total) / spread**1.5
    means = features.as_correlations(means[:, :, None], counts)[:, :, 0]
    difference = means[:, 1] - means[:, 0]
    # Ranks move in steps of 1/m and bias an embedding by as much, which is all the error there
    # is between near copies. The bias cancels between domains of equal size.
    unit, imbalance = np.diag(features.pair_weights()), 1 / sizes[:, 1] - 1 / sizes[:, 0]
    coarseness = (_RANK_STEP_ERROR / distinct.min(1)[:, None, None]) ** 2 * unit
    covariance = squares * (inverse / total)[:, None, None] + coarseness
    covariance += (_RANK_BIAS * np.diff(1 / distinct)[:, :, None]) ** 2 * unit
    pvalue = tail_probability(difference, covariance, difference_skewness(skewness, distinct))

    small = np.flatnonzero(testable & (smaller <= _RESAMPLED_ROWS) & (pvalue < _RESAMPLE_BELOW))
    if small.size:
        raw = _kernels.pair_resamples(ranks.ranks, n, pairs[small], tables, _DRAWS, thread_count())
        draws = features.as_correlations(raw[:, 1:], smaller[small])
        centre = draws.mean(1, keepdims=True)
        bias = (centre - features.as_correlations(raw[:, :1], total[small]))[:, 0]
        difference[small] -= bias * (imbalance / (1 / smaller - 1 / total + 1e-30))[small, None]
        # A draw sets the small domain against all rows; the test sets it against the rest.
        stretch = np.where(imbalance >= 0, 1, -1) * total / (total - smaller)
        stretch *= np.sqrt(inverse / (1 / sizes).sum(1))
        draws = (draws - centre) * stretch[small, None, None]
        covariance[small] = draws.transpose(0, 2, 1) @ draws / (_DRAWS - 1) + coarseness[small]
        pvalue[small] = tail_probability(
            difference[small],
            covariance[small],
            sample_skewness(draws, difference[small], _DRAWS),
            np.full(len(small), _DRAWS - 1.0),
        )

    def block_sums(chosen: Longs, blocks: Blocks) -> Floats:
        count = sum(blocks.counts)
        return _kernels.pair_block_sums(
            ranks.ranks, n, pairs[chosen], tables, blocks.of_row, count, thread_count()
        )

    # Effects are in units of one row's influence, as on Fisher's scale: between near copies
    # a small change of correlation is a large change.
    units = np.sqrt(np.einsum("fkk->f", covariance) / inverse / unit.sum())
    tests = IndependentTests(difference, covariance, pvalue, rows, testable, units)
    return allow_for_blocks(tests, dependence, lengths, block_sums)


class IndependentTests(NamedTuple):
    """Tests that take rows, but for copies, to be independent."""

    difference: Floats
    covariance: Floats
    pvalue: Floats
    rows: Floats
    testable: Flags
    unit: Floats | float = 1.0  # of effects


def allow_for_blocks(
    tests: IndependentTests,
    dependence: Dependence,
    lengths: Longs,
    block_sums: Callable[[Longs, Blocks], Floats],
    source_bounds: bool = False,
) -> Evidence:
    """Finish the tests. Dependence between rows can only weaken their evidence."""
    difference, covariance, pvalue, rows, testable, unit = tests
    variance, pvalue = np.einsum("fkk->f", covariance).copy(), pvalue.copy()
    effective = rows / dependence.design_effects
    per_row = variance / (1 / np.maximum(effective, 1)).sum(1)
    excess = np.maximum(np.einsum("fk,fk->f", difference, difference) - variance, 0)
    for length in np.unique(lengths).tolist():
        blocks = dependence.blocks(length)
        chosen = np.flatnonzero((lengths == length) & testable & (variance > 0))
        if blocks is not None and chosen.size:
            sums = partial(block_sums, chosen)
            weaker, wider, spread = block_test(difference[chosen], sums, blocks, source_bounds)
            pvalue[chosen] = np.maximum(pvalue[chosen], weaker)
            variance[chosen] = np.maximum(variance[chosen], wider)
            independent = per_row[chosen, None] / (spread + 1e-30)
            effective[chosen] = np.clip(independent, 1, effective[chosen])
    return Evidence(
        pvalue=np.where(testable, pvalue, 1.0),
        effect=np.sqrt(excess) / unit * testable,
        noise=np.where(testable, np.sqrt(variance) / unit, np.inf),
        rows=rows,
        effective_rows=effective,
    )
