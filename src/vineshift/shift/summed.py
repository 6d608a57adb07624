"""The shift tests on tables that are never in memory whole.

A sample of each fixes the bins and the pairs. Every row then adds to counts by bin, and to each
pair's influence function, whose mean corrects the sample's embedding to the whole table's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .. import _kernels
from .._data.schema import UNSEEN
from .._rows.blocks import Blocks
from .._runtime.batching import systematic_sample
from .._runtime.threads import thread_count
from .._runtime.types import Floats, Floats32, Ints, Longs
from . import features
from .binning import Bins, count_bins, level_places, mid_ranks
from .comparison import IndependentTests, allow_for_blocks, compare_margins
from .detect import ShiftTests
from .evidence import Evidence, tail_probability
from .features import BINS, LEVELS
from .report import ShiftReport
from .stretches import WHOLE

RUNS = 128  # of consecutive rows of a table, which are summed apart to show slow drift
_JUDGED_ROWS = 4096  # for the variance of one row's influence
_DEPENDENT = 2  # rows that are worth one
_RESOLUTION = 2e-4  # of an embedding, given the bins


class RunSums(NamedTuple):
    """By run."""

    counts: Floats  # runs x d x (BINS + 1)
    pairs: Floats  # runs x pairs x 17: sums of influences, and then of complete rows


class _Influence(NamedTuple):
    """A row in bins u and v has the influence first[u] (x) second[v] + by_u[u] + by_v[v]."""

    first: Floats32
    second: Floats32
    by_u: Floats32
    by_v: Floats32

    @classmethod
    def of(cls, table: Floats) -> _Influence:
        """From a sample's counts. A bin's rows are spread evenly over the ranks that it covers."""
        values, slopes = features.pair_tables().astype(float)
        table = table / max(table.sum(), 1)
        covers = [_rank_shares(table.sum(1)), _rank_shares(table.sum(0))]
        on_ranks, corrections = covers[0].T @ table @ covers[1], []
        for side, joint in enumerate((on_ranks, on_ranks.T)):
            steps = BINS * slopes[:, :, None] * (joint @ values)[:, None]
            steps = (steps.transpose(0, 2, 1) if side else steps).reshape(BINS, 16)
            above = steps[::-1].cumsum(0)[::-1] - steps / 2
            corrections.append(covers[side] @ (above - above.mean(0)))
        parts = covers[0] @ values, covers[1] @ values, *corrections
        return cls(*(part.astype(np.float32) for part in parts))

    def total(self, table: Floats) -> Floats:
        products = (self.first.T @ table @ self.second).ravel()
        return np.r_[products + table.sum(1) @ self.by_u + table.sum(0) @ self.by_v, table.sum()]

    def covariance(self, u: np.ndarray, v: np.ndarray) -> Floats:
        rows = np.flatnonzero((u < BINS) & (v < BINS))
        u, v = (bins[rows[systematic_sample(len(rows), _JUDGED_ROWS)]] for bins in (u, v))
        products = (self.first[u, :, None] * self.second[v, None]).reshape(len(u), 16)
        return (
            np.cov(products + self.by_u[u] + self.by_v[v], rowvar=False)
            if len(u) > 1
            else 0 * np.eye(16)
        )


def _rank_shares(shares: Floats) -> Floats:
    """How each bin divides among equal bins of ranks."""
    grid, high = np.arange(BINS + 1) / BINS, (shares.cumsum() * (1 - 2e-9) + 2e-9)[:, None]
    low = high - shares[:, None] * (1 - 2e-9) - 1e-9
    overlaps = np.diff(grid.clip(low, high)).clip(0)
    return overlaps / overlaps.sum(1, keepdims=True).clip(1e-300)


def _table(u: np.ndarray, v: np.ndarray) -> Floats:
    counts = np.bincount(u.astype(np.intp) * (BINS + 1) + v, minlength=(BINS + 1) ** 2)
    return counts.reshape(BINS + 1, -1)[:BINS, :BINS].astype(float)


@dataclass(frozen=True)
class Summing:
    """What a worker needs to sum one table's rows."""

    pooled: Bins
    places: dict[int, Longs]  # of each nominal column's levels, and last of a new one
    own: Bins
    pairs: Ints
    influences: list[_Influence]
    rows: int

    def __call__(self, values: Floats, start: int) -> tuple[Longs, RunSums]:
        """The runs that these n x d rows, from row `start` on, fall in, and their sums."""
        columns = _kernels.transposed(values, thread_count())
        pooled, own = self.pooled(columns), self.own(columns)
        for j, places in self.places.items():
            known = ~np.isnan(columns[j])
            pooled[j, known] = places[columns[j, known].astype(np.int64)]
            own[j, columns[j] == UNSEEN] = BINS
        ends = (np.arange(RUNS + 1) * self.rows // RUNS - start).clip(0, len(values))
        runs = np.flatnonzero(np.diff(ends))
        counts, sums = (
            np.empty((len(runs), len(own), BINS + 1)),
            np.empty((len(runs), len(self.pairs), 17)),
        )
        for k, rows in enumerate(slice(ends[run], ends[run + 1]) for run in runs):
            counts[k] = count_bins(pooled[:, rows])
            for e, (pair, influence) in enumerate(zip(self.pairs, self.influences, strict=True)):
                sums[k, e] = influence.total(_table(*own[pair, rows]))
        return runs, RunSums(counts, sums)


class SummedTests(ShiftTests):
    """The tests of two samples, redone from sums over the tables that they were drawn from."""

    def tasks(self, sizes: Sequence[int]) -> list[Summing]:
        """For the source and the target, which have so many rows."""
        self._chosen = self.strongest_pairs()
        sides = [_kernels.transposed(values, thread_count()) for values in self._values]
        both, tasks, self._per_row = np.concatenate(sides, axis=1), [], []
        places = {
            j: np.r_[level_places(both[j], len(self.schema.category_of[j].levels)), LEVELS - 1]
            for j in self.schema.nominal
        }
        pooled = Bins.of(both)
        for columns, size in zip(sides, sizes, strict=True):
            bins = (own := Bins.of(columns))(columns)
            influences = [_Influence.of(_table(*bins[pair])) for pair in self._chosen]
            pairs = zip(influences, self._chosen, strict=True)
            self._per_row.append([influence.covariance(*bins[pair]) for influence, pair in pairs])
            tasks.append(Summing(pooled, places, own, self._chosen, influences, size))
        return tasks

    def summed_report(self, sums: Sequence[RunSums], target_rows: Longs) -> ShiftReport:
        """`target_rows` says where the sample's rows stood in the target."""
        self.add_tree(self._chosen)
        whole = _Whole(self._columns, sums, self._block_length != 1 and not self._is_sorted)
        self._evidence[0] = self._scan.joined_with(compare_margins(whole))  # type: ignore[arg-type]
        if len(self._chosen):
            self._evidence[1] = self._copulas(whole, sums)
        report = self.report()
        places = np.r_[target_rows, whole.sizes[1]]
        if (response := report.response) is not None and response.stretch is not None:
            response = response.replace(stretch=tuple(places[list(response.stretch)].tolist()))
        missing = whole.counts[:, :, BINS] / whole.sizes * ~whole.optional[:, None]
        located = (report.stretches != WHOLE).any(1, keepdims=True)
        evidence = report.evidence
        # Runs measure dependence only roughly, and a little of it is more likely their noise.
        times = (evidence.rows / evidence.effective_rows.clip(1)).max(1)
        effective = np.where(times[:, None] < _DEPENDENT, evidence.rows, evidence.effective_rows)
        lengths = np.where(times < _DEPENDENT, 1, max(whole.sizes) // (RUNS // 2))
        return report.replace(
            sizes=whole.sizes, missing=missing, response=response,
            stretches=np.where(located, places[report.stretches], WHOLE),
            block_lengths=lengths[: len(missing)],
            evidence=evidence.replace(effective_rows=effective),
        )  # fmt: skip

    def _copulas(self, whole: _Whole, sums: Sequence[RunSums]) -> Evidence:
        totals = np.stack([side.pairs.sum(0) for side in sums], axis=1)
        rows, unit = totals[:, :, -1], np.diag(features.pair_weights())
        means = totals[:, :, :-1] / rows.clip(1)[:, :, None]
        inverse = np.array(whole.dependence.design_effects) / rows.clip(1)
        covariance = np.einsum("es,sejk->ejk", inverse, np.array(self._per_row))
        units = np.sqrt(np.einsum("ekk->e", covariance) / inverse.sum(1) / unit.sum()) + 1e-9
        sampled = self._evidence[1]
        # What a sample's ranks get wrong is corrected only to first order.
        covariance += (_RESOLUTION**2 + sampled.rows.min(1).clip(1) ** -2.0)[:, None, None] * unit
        difference = means[:, 1] - means[:, 0]
        pvalue = tail_probability(difference, covariance, np.zeros(len(rows)))
        tests = IndependentTests(difference, covariance, pvalue, rows, sampled.tested, units)
        runs = np.concatenate([side.pairs for side in sums])

        def block_sums(chosen: Longs, blocks: Blocks) -> Floats:
            return whole.by_block(runs[:, chosen], blocks)

        lengths = whole.dependence.block_lengths[self._chosen].max(1)
        return allow_for_blocks(tests, whole.dependence, lengths, block_sums)


class _Whole:
    """Stands in for the `Ranks` of the whole tables, as far as `compare_margins` reads them."""

    def __init__(self, sample: Any, sums: Sequence[RunSums], may_depend: bool) -> None:
        self.nominal, self.optional = sample.nominal, sample.optional
        self.bin_medians, self.dependence = sample.bin_medians, sample.dependence
        if may_depend:  # a sample does not show dependence between close neighbours
            lengths = np.maximum(self.dependence.block_lengths, 2)
            self.dependence = replace(self.dependence, block_lengths=lengths)
        self._runs = np.concatenate([side.counts for side in sums])
        places = (mid_ranks(self._runs.sum(0)[:, :BINS]) * BINS).astype(np.int64).clip(max=BINS - 1)
        for j in np.flatnonzero(~self.nominal):
            self._runs[:, j, :BINS] = self._runs[:, j, :BINS] @ np.eye(BINS)[places[j]]
        self.counts = np.stack([side.sum(0) for side in np.split(self._runs, 2)], axis=1)
        self.sizes = int(self.counts[0, 0].sum()), int(self.counts[0, 1].sum())

    def by_block(self, runs: Floats, blocks: Blocks) -> Floats:
        """From runs x factors x k to factors x blocks x k. `blocks` divide the samples' rows."""
        (n, m), middles = self.dependence.sizes, 2 * np.arange(RUNS) + 1
        owners = blocks.of_row[np.r_[middles * n // (2 * RUNS), n + middles * m // (2 * RUNS)]]
        return (owners == np.arange(sum(blocks.counts))[:, None]) @ runs.transpose(1, 0, 2)

    def block_sums(self, columns: Longs, table: Floats, blocks: Blocks) -> Floats:
        counts = self.by_block(self._runs[:, columns], blocks)
        counts[self.optional[columns], :, BINS] = 0
        return np.concatenate([counts @ table, counts.sum(2, keepdims=True)], axis=2)
