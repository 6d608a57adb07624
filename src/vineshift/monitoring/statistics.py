"""The numbers that each row of a stream contributes. A change moves the mean of some of them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from .. import _kernels
from .._io.records import Record, expect
from .._runtime.threads import thread_count
from .._runtime.types import Flags, Floats, Floats32, Ints, Longs
from ..shift.binning import Bins, mid_ranks
from ..shift.features import BINS, LEVELS
from .errors import ErrorModel

BLOCK = 50  # consecutive rows, among which a pair's ranks are taken
# Kinds of statistic. Those from TAILS on are indicators.
PLACE, SPREAD, RESIDUAL, ERROR, ERROR_SLOPE, ERROR_SIZE, PAIR, PAIR_SHAPE = range(8)
TAILS, OUTSIDE, GAP, LEVEL, UNSEEN_LEVEL, STUCK = range(8, 14)
# Each kind's part in its factor's significance level.
_WEIGHT_OF = {
    PLACE: 45, SPREAD: 16, RESIDUAL: 25, ERROR: 50, ERROR_SLOPE: 20, ERROR_SIZE: 30, PAIR: 80,
    PAIR_SHAPE: 20, TAILS: 4, OUTSIDE: 5, GAP: 5, LEVEL: 80, UNSEEN_LEVEL: 15, STUCK: 2,
}  # fmt: skip
_WEIGHTS = np.array([_WEIGHT_OF[kind] for kind in range(len(_WEIGHT_OF))])
NEW, SEEN_ONCE = LEVELS, LEVELS + 1  # the bins of such levels
_TAIL = 0.02
_TAIL_BINS = 4  # from which a tail is extrapolated
_LIGHTEST = 0.12  # such a tail's shape
_FARTHEST = 12.0  # a score
_SCORES = _kernels.ndtri((np.arange(BINS) + 0.5) / BINS)
_PAIR_FEATURES = np.array([_SCORES, np.abs(_SCORES)])


def _count(places: Longs) -> int:
    return int(places[places < LEVELS].max(initial=-1)) + 1


class Layout(NamedTuple):
    """Of the statistics: those of rows, and then those of blocks."""

    kinds: Longs
    factors: Longs  # a column, then a pair, and last the response's relation
    weights: Floats  # they add up to 1 for each factor
    leads: Longs  # the first statistic of the same factor


class Statistics(Record, tag="monitor-statistics"):
    """A response is the last column, and its gaps are unlabelled rows."""

    bins: Bins
    counts: Floats  # of the reference: d x (BINS + 1)
    numeric: Longs
    nominal: Longs
    places: tuple[Longs, ...]  # of each nominal column's levels, as `binned` gives them
    clocks: Longs  # columns that only rise in the reference, such as dates
    neighbours: Longs  # numeric x some, among the numeric columns,
    slopes: Floats  # whose scores predict a column's with these slopes
    pairs: Ints
    fewest: Ints  # complete rows, for a block to count for a pair
    errors: ErrorModel | None

    def check(self) -> None:
        d, count = len(self.bins.edges), len(self.numeric)
        expect(self.counts.shape == (d, BINS + 1) and self.counts >= 0, "counts")
        used = np.concatenate([self.numeric, self.nominal, self.clocks, self.pairs.ravel()])
        expect(used.ndim == 1 and (used >= 0) & (used < d), "monitored columns")
        expect(len(self.places) == len(self.nominal), "levels")
        expect(
            [p.ndim == 1 and len(p) and 0 <= p.min() <= p.max() <= SEEN_ONCE for p in self.places],
            "levels",
        )
        expect(self.neighbours.shape == self.slopes.shape == (count, self.slopes.shape[1]), "rows")
        expect((self.neighbours >= 0) & (self.neighbours < count), "neighbours")
        expect(self.pairs.shape == (len(self.fewest), 2) and self.fewest > 0, "pairs")
        expect(self.errors is None or self.errors.accepts(d - 1), "model")

    @property
    def n_inputs(self) -> int:
        return len(self.counts) - (self.errors is not None)

    @property
    def n_factors(self) -> int:
        return len(self.counts) + len(self.pairs) + (self.errors is not None)

    @cached_property
    def layout(self) -> Layout:
        d, numeric = len(self.counts), self.numeric
        parts = [(kind, numeric) for kind in (PLACE, RESIDUAL, SPREAD, TAILS, OUTSIDE)]
        for j, places in zip(self.nominal, self.places, strict=True):
            parts += [(LEVEL, np.full(_count(places), j)), (UNSEEN_LEVEL, np.full(1, j))]
        parts.append((GAP, self._gapped))
        if self.errors is not None:
            relation = np.full(self.errors.outputs, self.n_factors - 1)
            parts += [(ERROR, relation), (ERROR_SLOPE, relation[:1]), (ERROR_SIZE, relation[:1])]
        pairs = d + np.arange(len(self.pairs))
        parts += [(PAIR, pairs), (PAIR_SHAPE, np.tile(pairs, 3)), (STUCK, numeric)]
        kinds = np.concatenate([np.full(len(factors), kind) for kind, factors in parts])
        factors = np.concatenate([factors for _, factors in parts])
        groups = factors * len(_WEIGHTS) + kinds
        weights = _WEIGHTS[kinds] / np.bincount(groups)[groups]
        first, places = np.unique(factors, return_index=True, return_inverse=True)[1:]
        weights /= np.bincount(factors, weights)[factors]
        return Layout(kinds=kinds, factors=factors, weights=weights, leads=first[places])

    def binned(self, columns: Floats) -> np.ndarray:
        """A nominal column's bins are its levels' places, or NEW or SEEN_ONCE."""
        bins = self.bins(columns)
        for j, places in zip(self.nominal, self.places, strict=True):
            lookup = np.r_[places, BINS, NEW]
            bins[j] = lookup[np.nan_to_num(columns[j], nan=len(places)).astype(np.int64)]
        return bins

    def scores(self, columns: Floats, bins: np.ndarray) -> Floats32:
        """The numeric columns' normal scores in the reference, which go on beyond its range."""
        bins = bins[self.numeric]
        scores = self._table.take(bins + (BINS + 1) * np.arange(len(bins))[:, None])
        k, rows = np.nonzero((bins == 0) | (bins == BINS - 1))
        if len(k):
            j, above = self.numeric[k], bins[k, rows] > 0
            centre, threshold, index = self._tails[:, k, above * 1]
            distance = np.log(np.abs(columns[j, rows] - centre) + 1e-300) - np.log(threshold)
            far = np.sqrt(scores[k, rows] ** 2 + 2 * distance.clip(0) / index).clip(max=_FARTHEST)
            scores[k, rows] = np.where(above, far, -far)
        return scores

    def of_rows(
        self, columns: Floats, bins: np.ndarray, scores: Floats32, errors: Floats | None
    ) -> Floats32:
        """Statistics x rows, with NaN where a row says nothing."""
        known, filled = 0 * scores, np.nan_to_num(scores)
        residuals, own = scores.copy(), bins[self.numeric]
        for neighbours, slopes in zip(self.neighbours.T, self.slopes.T, strict=True):
            residuals -= filled[neighbours] * slopes[:, None]
        tails = np.abs(scores) > -_kernels.ndtri(_TAIL)
        outside = (own == 0) | (own == BINS - 1)
        parts = [scores, residuals, np.abs(scores), tails + known, outside + known]
        for j, places in zip(self.nominal, self.places, strict=True):
            levels = bins[j] == np.arange(_count(places))[:, None]
            parts.append(np.where(bins[j] < LEVELS, levels, np.nan))
            parts.append(np.where(bins[j] < BINS, bins[j] == NEW, np.nan)[None])
        parts.append(np.isnan(columns[self._gapped]))
        return np.concatenate(parts if errors is None else [*parts, errors], dtype=np.float32)

    def of_blocks(self, columns: Floats) -> Floats32:
        """Statistics x whole blocks: Fisher's z of correlations between features of the ranks.

        No increasing map of a column changes them, so a pair is judged apart from its margins.
        After them comes whether each numeric column has a single value throughout the block.
        """
        found = _kernels.block_correlations(
            np.ascontiguousarray(columns), self.pairs, self.fewest, BLOCK, _PAIR_FEATURES,
            thread_count(),
        )  # fmt: skip
        count = columns.shape[1] // BLOCK
        pairs = np.arctanh(0.99 * found).transpose(2, 0, 1).reshape(4 * len(self.pairs), count)
        blocks = columns[self.numeric, : count * BLOCK].reshape(len(self.numeric), count, BLOCK)
        stuck = np.fmin.reduce(blocks, axis=2) == np.fmax.reduce(blocks, axis=2)
        stuck = np.where(np.isnan(blocks).sum(2) > BLOCK // 2, np.nan, stuck)
        return np.concatenate([pairs, stuck], dtype=np.float32)

    @cached_property
    def by_block(self) -> Flags:
        return np.isin(self.layout.kinds, (PAIR, PAIR_SHAPE, STUCK))

    @cached_property
    def _gapped(self) -> Longs:
        tested = np.r_[self.numeric, self.nominal]
        return np.sort(tested[tested < self.n_inputs])

    @cached_property
    def _table(self) -> Floats32:
        counts = self.counts[self.numeric, :BINS]
        least = np.maximum(1 / (2 + 2 * counts.sum(1, keepdims=True)), 1 / (8 * BINS))
        scores = _kernels.ndtri(mid_ranks(counts).clip(least, 1 - least))
        return np.c_[scores, np.full(len(scores), np.nan)].astype(np.float32)

    @cached_property
    def _tails(self) -> Floats:
        """A Pareto tail for each end of each numeric column: 3 x columns x 2.

        It has a centre, the distance from there to the end, and a shape.
        """
        edges, rows = self.bins.edges[self.numeric], self.counts[self.numeric, :BINS].sum(1)
        centre, least = edges[:, [BINS // 2] * 2], (edges[:, -1:] - edges[:, :1]) / BINS + 1e-100
        threshold, inner = (
            np.abs(edges[:, [k, -1 - k]] - centre).clip(least) for k in (0, _TAIL_BINS)
        )
        shape = np.log(threshold / inner) / np.log(2 + rows[:, None] * _TAIL_BINS / BINS)
        return np.array([centre, threshold, shape.clip(_LIGHTEST)])
