"""Two matrices with the same columns, ranked once for all their tests."""

import math
from collections.abc import Callable, Collection, Iterator

import numpy as np

from .. import _kernels
from .._rows import serial
from .._rows.blocks import Blocks
from .._rows.dependence import Dependence
from .._runtime.batching import batches, systematic_sample
from .._runtime.sorting import row_orders
from .._runtime.tasks import thread_map
from .._runtime.threads import thread_count
from .._runtime.types import Flags, Floats, Ints, Longs
from . import features
from .binning import level_places
from .features import BINS
from .strengths import pair_strengths

_CELLS_PER_TASK = 2**18
_TAU_ROWS = 2**16  # a domain, which gives tau to 0.003
_TREE_ROWS = 4096  # a domain, to choose the tree


class Ranks:
    """The ranks and pooled bins of each column, and how the rows depend on each other.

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
        self.sizes = n, m = len(source), len(target)
        d = source.shape[1]
        self.nominal, self.optional = (np.isin(np.arange(d), list(c)) for c in (nominal, optional))

        def rank(columns: slice) -> tuple[np.ndarray, ...]:
            sides = [_kernels.transposed(X[:, columns], thread_count()) for X in (source, target)]
            values = np.concatenate(sides, axis=1)
            return _kernels.rank_domains(values, row_orders(values), n, thread_count())

        tables, every = list[np.ndarray](), list(factor_batches(d, n + m))
        for columns, parts in zip(every, map_factors(rank, d, n + m), strict=True):
            # Filled batch by batch: one copy of them all at the end could not be interrupted.
            tables = tables or [np.empty((d, *part.shape[1:]), part.dtype) for part in parts]
            for table, part in zip(tables, parts, strict=True):
                table[columns] = part
        self.ranks, self._tied, self.bins, self.counts, self.quartiles, self.bin_medians = tables
        for j in nominal:
            self._bin_levels(j, np.r_[source[:, j], target[:, j]])
        if groups is None and block_length is None:
            self.dependence = Dependence.measured((source, target), self._serial_scores(), nominal)
        else:
            self.dependence = Dependence.declared((source, target), groups, block_length or 1)

    @property
    def varies(self) -> Flags:
        """Whether each column takes more than one value in each domain: d x 2."""
        return self.quartiles[:, :, 0] < self.quartiles[:, :, 4]

    def block_sums(self, columns: Longs, table: Floats, blocks: Blocks) -> Floats:
        """Sums of features by bin (columns x bins + 1 x k) over each block, and then its count."""
        counted = np.ones((len(columns), BINS + 1, 1))
        counted[self.optional[columns], BINS] = 0
        table = np.ascontiguousarray(np.concatenate([table * counted, counted], axis=2))
        count = sum(blocks.counts)
        return _kernels.margin_block_sums(
            self.bins[columns], table, blocks.of_row, count, thread_count()
        )

    def taus(self, pairs: Ints) -> Floats:
        """Kendall's tau-b of each pair in each domain, E x 2. It describes; no test reads it."""
        sides = [
            self._tied.take(side * self.sizes[0] + systematic_sample(n, _TAU_ROWS), axis=1)
            for side, n in enumerate(self.sizes)
        ]

        def taus(part: slice) -> Floats:
            first, second = np.ascontiguousarray(pairs[part].T, np.int32)
            return np.column_stack(
                [
                    _kernels.tau_by_counting(ranks, n, first, second, thread_count())
                    for ranks, n in zip(sides, self.sizes, strict=True)
                ]
            )

        return np.concatenate(list(map_factors(taus, len(pairs), sum(self.sizes))))

    def strengths(self) -> Floats:
        """How much each pair of columns deserves a test: d x d."""
        present = self.counts[:, :, :BINS].sum(2)
        # One share for both domains keeps their weights in the pooled correlation.
        share = min(1, _TREE_ROWS / max(self.sizes))
        scores: list[np.ndarray] = []
        for side, count in enumerate(self.sizes):
            rows = side * self.sizes[0] + systematic_sample(count, math.ceil(share * count))
            ranks = self.ranks.take(rows, axis=1)
            size = np.maximum(present[:, side, None], 1).astype(np.float32)
            scores.append((ranks.astype(np.float32) + 0.5) / size - 0.5)
            scores[side] *= (ranks >= 0) & self.varies[:, side, None]
        used = [side.shape[1] for side in scores]
        independent = np.minimum(used, self.dependence.independent_rows())
        return pair_strengths(scores, present / self.sizes, independent)

    def _serial_scores(self) -> Floats:
        """Of each column's place and spread: 2 x d x scales."""
        n, total = self.sizes[0], sum(self.sizes)
        table, scales = features.eigenfunctions()[:, :2], max(1, total.bit_length() - 3)

        def scores(columns: slice) -> list[Floats]:
            sides = slice(0, n), slice(n, total)
            return [serial.serial_scores(self.bins[columns], rows, table, scales) for rows in sides]

        return np.concatenate(list(map_factors(scores, len(self.bins), total)), axis=1)

    def _bin_levels(self, column: int, codes: Floats) -> None:
        """Bin a category column by its levels, the commonest first."""
        present = codes == codes
        self.bins[column, present] = level_places(codes)[codes[present].astype(np.int64)]
        for side, bins in enumerate(np.split(self.bins[column], self.sizes[:1])):
            self.counts[column, side] = np.bincount(bins, minlength=BINS + 1)
        self.bin_medians[column] = np.nan


def factor_batches(count: int, cells_each: int) -> Iterator[slice]:
    """At least one slice, so that an empty job still gives arrays of the right shape."""
    return batches(max(count, 1), _CELLS_PER_TASK // cells_each)


def map_factors[Result](
    function: Callable[[slice], Result], count: int, cells_each: int
) -> Iterator[Result]:
    """`function` of each of those slices, on all threads."""
    return thread_map(function, list(factor_batches(count, cells_each)), "testing")
