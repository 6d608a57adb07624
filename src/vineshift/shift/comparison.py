"""MMD tests of the margins and pair copulas of two matrices."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np

from .. import _kernels
from .._runtime.batching import systematic_sample
from .._runtime.threads import row_orders, thread_count
from .._runtime.types import Flags, Floats, Ints, Longs
from . import features, order, serial
from .evidence import (
    Evidence,
    difference_skewness,
    sample_skewness,
    tail_probability,
    variance_along,
)
from .features import BINS, LEVELS
from .serial import Blocks
from .strengths import pair_strengths

_CELLS_PER_CALL = 2**22
_FEWEST_ROWS = 2, 8  # a domain, to test a margin and a copula
_FEWEST_BLOCKS = 5  # or groups, a domain, to test a copula
# Differences in the first feature from which values are tested too: in paired blocks, and in any.
_APART, _FAR_APART = 0.25, 1.2
_WIDER = 2.5  # likewise, the ratio of interquartile ranges from which spreads are
# Up to this size a domain's ranks are too coarse for the linear theory, and the null is resampled.
_RESAMPLED_ROWS = 256
_DRAWS = 256
_ORDER_COLUMNS = 32  # the most dependent ones tell what the order of the rows means
_TAU_ROWS = 2**16  # a domain, which gives tau to 0.003
_TREE_ROWS = 4096  # a domain, to choose the tree


class Comparison:
    """Two matrices with the same columns, ranked once, and the tests of their factors.

    Parameters
    ----------
    source, target : n x d and m x d, with NaN for a gap
    nominal : columns that hold codes of unordered levels
    optional : columns whose gaps say nothing, such as a response with unlabelled rows
    groups : each domain's group codes. Rows of a group may depend on each other.
    block_length : rows in a block; 1 for independent rows. None measures it, unless there are
        groups.
    """

    def __init__(
        self,
        source: Floats,
        target: Floats,
        *,
        nominal: Collection[int] = (),
        optional: Collection[int] = (),
        groups: tuple[Longs, Longs] | None = None,
        block_length: int | None = None,
    ) -> None:
        self.n_source, self.n_target = n, m = len(source), len(target)
        d = source.shape[1]
        self._nominal, self._optional = (
            np.isin(np.arange(d), list(c)) for c in (nominal, optional)
        )
        tables: list[np.ndarray] = []
        for columns in _batches(d, n + m):
            sides = [_kernels.transposed(X[:, columns], thread_count()) for X in (source, target)]
            values = np.concatenate(sides, axis=1)
            parts = _kernels.rank_domains(values, row_orders(values), n, thread_count())
            # Filled batch by batch: one copy of them all at the end could not be interrupted.
            tables = tables or [np.empty((d, *part.shape[1:]), part.dtype) for part in parts]
            for table, part in zip(tables, parts, strict=True):
                table[columns] = part
        self.ranks, self._tied, self.bins, self.counts, self.quartiles = tables
        self._groups = None if groups is None else Blocks.of_groups(*groups)
        self._values = source, target
        self.was_sorted, self._unordered = [False, False], [False, False]
        self.block_lengths = np.full(d, block_length or 1)
        if groups is None and block_length is None:
            self._measure_dependence()
        for j in nominal:
            self._bin_levels(j, np.r_[source[:, j], target[:, j]])

    def margins(self) -> Evidence:
        """Each column's test, on pooled ranks. A change in the share of gaps counts."""
        kinds = [np.flatnonzero(kind) for kind in (~self._nominal, self._nominal) if kind.any()]
        size = max(self.n_source + self.n_target, BINS * LEVELS)
        parts = (self._margins(kind[part]) for kind in kinds for part in _batches(len(kind), size))
        return Evidence.joined(parts)[np.argsort(np.concatenate(kinds))]

    def copulas(self, pairs: Ints) -> Evidence:
        """The test of each pair of columns (E x 2), on each domain's own ranks."""
        pairs = np.ascontiguousarray(pairs, np.int32).reshape(-1, 2)
        size = max(self.n_source + self.n_target, 16 * _DRAWS)
        return Evidence.joined(self._copulas(pairs[part]) for part in _batches(len(pairs), size))

    def taus(self, pairs: Ints) -> Floats:
        """Kendall's tau-b of each pair in each domain, E x 2. It describes; no test reads it."""
        taus = np.empty((len(pairs), 2))
        for side, (start, n) in enumerate(((0, self.n_source), (self.n_source, self.n_target))):
            ranks = self._tied.take(start + systematic_sample(n, _TAU_ROWS), axis=1)
            for part in _batches(len(pairs), 2 * n):
                first, second = np.ascontiguousarray(pairs[part].T, np.int32)
                taus[part, side] = _kernels.tau_by_counting(ranks, n, first, second, thread_count())
        return taus

    def strengths(self) -> Floats:
        """How much each pair of columns deserves a test: d x d."""
        n, present = self.n_source, self.counts[:, :, :BINS].sum(2)
        # One share for both domains keeps their weights in the pooled correlation.
        share = min(1, _TREE_ROWS / max(n, self.n_target))
        scores = []
        for side, (start, count) in enumerate(((0, n), (n, self.n_target))):
            ranks = self.ranks.take(
                start + systematic_sample(count, math.ceil(share * count)), axis=1
            )
            size = np.maximum(present[:, side, None], 1).astype(np.float32)
            scores.append((ranks.astype(np.float32) + 0.5) / size - 0.5)
            scores[side] *= (ranks >= 0) & self.varies[:, side, None]
        rows = np.array([side.shape[1] for side in scores])
        independent = np.minimum(rows, [n, self.n_target] / self.block_lengths[:, None])
        if self._groups is not None:
            independent = np.minimum(independent, self._groups.counts)
        return pair_strengths(scores, present / [n, self.n_target], independent)

    @property
    def varies(self) -> Flags:
        """Whether each column takes more than one value in each domain: d x 2."""
        return self.quartiles[:, :, 0] < self.quartiles[:, :, 4]

    def blocks(self, length: int) -> Blocks | None:
        """Sets of rows that are independent of each other, or None if single rows are."""
        if self._groups is not None or length == 1:
            return self._groups
        return Blocks.of_length(length, self.n_source, self.n_target, tuple(self._unordered))

    def _measure_dependence(self) -> None:
        n, total = self.n_source, self.n_source + self.n_target
        scores = np.concatenate(
            [
                serial.serial_scores(self.bins[columns], n, features.eigenfunctions()[:, :2])
                for columns in _batches(len(self.bins), total)
            ],
            axis=1,
        )
        dependent = [np.flatnonzero(serial.block_lengths(s[None], total) > 1) for s in scores]
        for side, columns in enumerate(dependent):
            if not columns.size:
                continue
            most = np.clip(_CELLS_PER_CALL // total, 2, _ORDER_COLUMNS)
            judged = columns[np.argsort(-scores[side, columns].max(1), kind="stable")[:most]]
            own, other = (self._values[k].T[judged].T for k in (side, 1 - side))
            shuffled = order.looks_shuffled(other, own, scores[1 - side, judged])
            self._unordered[1 - side] |= shuffled
            nominal = self._nominal[judged]
            self.was_sorted[side] = not order.wanders(own[:, ~nominal]) and (
                shuffled
                or order.has_sort_key(own, np.flatnonzero(nominal).tolist())
                or order.share_a_course(own, other)
            )
        for side in np.flatnonzero(self.was_sorted).tolist():
            self._unordered[side], scores[side] = True, 0
            rows = slice(n, None) if side else slice(n)
            shuffle = np.random.default_rng(0).permutation(len(self._values[side]))
            for table in (self.ranks, self._tied, self.bins):
                table[:, rows] = table[:, rows][:, shuffle]
        if all(self._unordered) and any(columns.size for columns in dependent):
            scores[:] = 0
        self.block_lengths = serial.block_lengths(scores, total)

    def _step_pvalue(self, column: int, blocks: Blocks, spread: bool) -> float:
        """The test of a move in value, where ranks blur it.

        They cannot measure a move beyond the other domain's range, and they bend a shared season
        differently in a moved domain, so that it no longer cancels between paired blocks.
        With `spread`, the values are distances from each domain's own median.
        """
        sides = [side[~np.isnan(side[:, column]), column] for side in self._values]
        if not blocks.paired:
            # Going by rank follows the rows through the shuffle of a sorted domain.
            ranks = np.split(self.ranks[column], [self.n_source])
            sides = [np.sort(x)[rank[rank >= 0]] for x, rank in zip(sides, ranks, strict=True)]
        if spread:
            sides = [np.abs(side - np.median(side)) for side in sides]
        if blocks.paired:
            low, high = np.quantile(np.concatenate(sides), [0.01, 0.99])
            scores = [(side.clip(low, high) - low) / (high - low or 1) for side in sides]
        else:
            reference = np.sort(max(sides, key=len))
            scores = [serial.reference_scores(reference, side) for side in sides]
        block, count = blocks.of_row[self.ranks[column] >= 0], sum(blocks.counts)
        sums = [np.bincount(block, terms, count) for terms in (np.concatenate(scores), None)]
        difference = np.array([[scores[1].mean() - scores[0].mean()]])
        return float(serial.block_test(difference, np.array(sums, float).T[None], blocks)[0][0])

    def _bin_levels(self, column: int, codes: Floats) -> None:
        """Bin a category column by its levels, the commonest first."""
        present = self.ranks[column] >= 0
        levels = codes[~np.isnan(codes)].astype(np.int64)
        place = np.argsort(np.argsort(-np.bincount(levels), kind="stable")) % LEVELS
        n = self.n_source
        for side, (rows, known) in enumerate(((slice(n), codes[:n]), (slice(n, None), codes[n:]))):
            # Going by rank follows the rows through the shuffle of a sorted domain.
            by_rank = place[np.sort(known[~np.isnan(known)]).astype(np.int64)]
            bins, ranks = self.bins[column, rows], self.ranks[column, rows]
            bins[present[rows]] = by_rank[ranks[present[rows]]]
            self.counts[column, side] = np.bincount(bins, minlength=BINS + 1)

    def _margins(self, columns: Longs) -> Evidence:
        counts = self.counts[columns].astype(float)
        counts[self._optional[columns], :, BINS] = 0
        rows = counts.sum(2)
        sizes = np.maximum(rows, 1)
        total = sizes.sum(1)
        shares = counts.sum(1) / total[:, None]
        nominal = self._nominal[columns[0]]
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
        covariance = per_row * (total / (total - 1) * (1 / sizes).sum(1))[:, None, None]
        constant = np.count_nonzero(shares, axis=1) < 2
        difference[constant], covariance[constant] = 0, 0
        pvalue = tail_probability(difference, covariance, difference_skewness(skewness, sizes))

        def block_sums(chosen: Longs, blocks: Blocks) -> Floats:
            counted = np.ones((len(chosen), BINS + 1, 1))
            counted[self._optional[columns[chosen]], BINS] = 0
            return _kernels.margin_block_sums(
                self.bins[columns[chosen]],
                np.concatenate([table[chosen] * counted, counted], axis=2),
                blocks.of_row,
                sum(blocks.counts),
                thread_count(),
            )

        testable = rows.min(1) >= _FEWEST_ROWS[0]
        evidence = _Draft(
            difference, covariance, np.where(constant, 1, pvalue), rows, testable, 1.0
        )
        result = self._allow_for_blocks(evidence, self.block_lengths[columns], block_sums)
        weakened = result.tested & ~nominal & (result.pvalue > np.maximum(pvalue, 1e-6))
        moves = np.abs(difference[:, 0])
        # A short stretch of a series is narrower than the whole, so only a wider one is tested.
        low, high = self.quartiles[columns][:, :, [1, 3]].T
        longer = int(self.n_target > self.n_source)
        wider = (high - low)[1 - longer] > _WIDER * (high - low)[longer]
        for i in np.flatnonzero(weakened & ((moves > _APART) | wider)):
            blocks = self.blocks(int(self.block_lengths[columns[i]]))
            assert blocks is not None
            for spread, due in ((False, blocks.paired or moves[i] > _FAR_APART), (True, wider[i])):
                if due:
                    step = max(pvalue[i], self._step_pvalue(columns[i], blocks, spread))
                    result.pvalue[i] = min(result.pvalue[i], step)
        return result

    def _copulas(self, pairs: Ints) -> Evidence:
        n, tables = self.n_source, features.pair_tables()
        counts, means, squares, cubes = _kernels.pair_moments(
            self.ranks, n, pairs, tables, thread_count()
        )
        rows = counts.astype(float)
        sizes = np.maximum(rows, 1)
        total, smaller = sizes.sum(1), sizes.min(1)
        testable = (smaller >= _FEWEST_ROWS[1]) & self.varies[pairs].all((1, 2))
        # Ranks among a few blocks show the dependence within blocks, which is another copula.
        lengths = self.block_lengths[pairs].max(1)
        for length in np.unique(lengths).tolist():
            if (blocks := self.blocks(length)) and min(blocks.counts) < _FEWEST_BLOCKS:
                testable[lengths == length] = False
        spread = variance_along(means[:, 1] - means[:, 0], squares)
        # A correlation near 1 has over twice the skewness of its linear part.
        skewness = 2.5 * cubes * np.sqrt(total) / spread**1.5
        means = features.as_correlations(means[:, :, None], counts)[:, :, 0]
        difference = means[:, 1] - means[:, 0]
        # Ranks move in steps of 1/m and bias an embedding by as much, which is all the error there
        # is between near copies. The bias cancels between domains of equal size.
        unit, imbalance = np.diag(features.pair_weights()), 1 / sizes[:, 1] - 1 / sizes[:, 0]
        coarseness = (0.2 / smaller[:, None, None]) ** 2 * unit
        covariance = squares * ((1 / sizes).sum(1) / total)[:, None, None] + coarseness
        covariance += (0.7 * imbalance[:, None, None]) ** 2 * unit
        pvalue = tail_probability(difference, covariance, difference_skewness(skewness, sizes))

        small = np.flatnonzero(testable & (smaller <= _RESAMPLED_ROWS) & (pvalue < 0.1))
        if small.size:
            raw = _kernels.pair_resamples(
                self.ranks, n, pairs[small], tables, _DRAWS, thread_count()
            )
            draws = features.as_correlations(raw[:, 1:], smaller[small])
            centre = draws.mean(1, keepdims=True)
            bias = (centre - features.as_correlations(raw[:, :1], total[small]))[:, 0]
            difference[small] -= bias * (imbalance / (1 / smaller - 1 / total + 1e-30))[small, None]
            # A draw sets the small domain against all rows; the test sets it against the rest.
            stretch = np.where(imbalance >= 0, 1, -1) * total / (total - smaller)
            draws = (draws - centre) * stretch[small, None, None]
            covariance[small] = draws.transpose(0, 2, 1) @ draws / (_DRAWS - 1) + coarseness[small]
            pvalue[small] = tail_probability(
                difference[small],
                covariance[small],
                sample_skewness(draws, difference[small], _DRAWS),
                np.full(len(small), _DRAWS - 1.0),
            )

        def block_sums(chosen: Longs, blocks: Blocks) -> Floats:
            return _kernels.pair_block_sums(
                self.ranks, n, pairs[chosen], tables, blocks.of_row, sum(blocks.counts),
                thread_count(),
            )  # fmt: skip

        # Effects are in units of one row's influence, as on Fisher's scale: between near copies
        # a small change of correlation is a large change.
        units = np.einsum("fkk->f", covariance) / (1 / sizes).sum(1) / unit.sum()
        evidence = _Draft(difference, covariance, pvalue, rows, testable, np.sqrt(units))
        return self._allow_for_blocks(evidence, lengths, block_sums)

    def _allow_for_blocks(
        self, draft: _Draft, lengths: Longs, block_sums: Callable[[Longs, Blocks], Floats]
    ) -> Evidence:
        """Finish the tests. Dependence between rows can only weaken their evidence."""
        difference, covariance, pvalue, rows, testable, unit = draft
        variance = np.einsum("fkk->f", covariance).copy()
        per_row = variance / (1 / np.maximum(rows, 1)).sum(1)
        excess = np.maximum(np.einsum("fk,fk->f", difference, difference) - variance, 0)
        effective = rows.copy()
        for length in np.unique(lengths).tolist():
            blocks = self.blocks(length)
            chosen = np.flatnonzero((lengths == length) & testable & (variance > 0))
            if blocks is not None and chosen.size:
                weaker, wider, spread = serial.block_test(
                    difference[chosen], block_sums(chosen, blocks), blocks
                )
                pvalue[chosen] = np.maximum(pvalue[chosen], weaker)
                variance[chosen] = np.maximum(variance[chosen], wider)
                independent = per_row[chosen, None] / (spread + 1e-30)
                effective[chosen] = np.clip(independent, 1, rows[chosen])
        return Evidence(
            pvalue=np.where(testable, pvalue, 1.0),
            effect=np.sqrt(excess) / unit * testable,
            noise=np.where(testable, np.sqrt(variance) / unit, np.inf),
            rows=rows,
            effective_rows=effective,
        )


class _Draft(NamedTuple):
    """Tests that take rows to be independent."""

    difference: Floats
    covariance: Floats
    pvalue: Floats
    rows: Floats
    testable: Flags
    unit: Floats | float  # of effects


def _batches(count: int, cells_each: int) -> Iterator[slice]:
    """At least one slice, so that an empty job still gives arrays of the right shape."""
    size = max(min(thread_count(), 8), _CELLS_PER_CALL // cells_each)
    return (slice(start, start + size) for start in range(0, max(count, 1), size))
