"""Changes that hold for only a stretch of the target's rows: a scan statistic, and their onsets.

Each target row gets three normal scores among the source's rows: for its place, its distance from
the middle, and being missing. The mean of L of them has a variance of at most min(1, T / L), where
T is the source's integrated autocorrelation time, so a large enough move stands out however slowly
the series drifts.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from .. import _kernels
from .._rows.serial import STEADY
from .._runtime.batching import batches
from .._runtime.tasks import thread_map
from .._runtime.threads import thread_count
from .._runtime.types import Floats, Longs
from .blocks import long_run_spread
from .evidence import Evidence
from .features import BINS
from .ranks import Ranks

_LEVEL_SHARE = 0.2  # of a margin's significance level
WHOLE = (0, -1)  # the onset of a change that covers all rows
_SHORTEST = 4
_COLUMNS_PER_TASK = 160
_TAIL_INDEX = 20  # beyond the source's range, scores follow a Pareto tail this heavy
_CLEAR = 1e-3  # the adjusted p-value at which a stretch stands out from the other rows
# By a stretch's share of the rows, the log prior odds of a sort against a change. A long change
# also shows in the whole table, so little is lost by doubting it.
_SORT_PRIOR = (0, 0.25), (-2.5, 1.5)
_SURELY_SORTED = 8  # log odds in one column, whatever the others show
_SHARED_KEY = 2.0  # log odds, at most, from the columns that follow a key of both tables


class Scan(NamedTuple):
    pvalue: Floats
    effect: Floats  # the move within the stretch, in the source's standard deviations
    stretches: Longs  # d x 2: the first row of the change and the one after its last, or `WHOLE`
    is_sorted: bool

    def joined_with(self, whole: Evidence) -> Evidence:
        """The margins' tests on whole tables, sharing their level with the scan."""
        pvalue = np.minimum(whole.pvalue / (1 - _LEVEL_SHARE), self.pvalue / _LEVEL_SHARE)
        partial = (self.stretches != WHOLE).any(1)
        return whole.replace(
            pvalue=np.where(whole.tested, pvalue.clip(max=1), 1),
            effect=np.where(partial, np.maximum(whole.effect, self.effect), whole.effect),
        )


def scan_margins(ranks: Ranks) -> Scan:
    (n, m), d = ranks.sizes, len(ranks.counts)
    times = _autocorrelation_times(ranks)
    parts = list(batches(d, _COLUMNS_PER_TASK))
    scores = np.concatenate(
        list(
            thread_map(lambda p: _source_scores(ranks, np.arange(d)[p], times[p, 0]), parts, "scan")
        )
    )
    scales = max(1, (m // _SHORTEST).bit_length()) if ranks.dependence.in_order else 1
    sums, counts = _kernels.scan_stretches(ranks.bins, n, scores, scales, thread_count())
    rows, lengths = counts[:, :, None], counts[:, :, None] >> np.arange(scales)
    source_rows = ranks.counts[:, 0, :BINS].sum(1).clip(1)
    source_variance = np.minimum(times[:, 0] / source_rows, 1)[:, None, None]
    time = times[:, 1, None, None]

    def variance(length: np.ndarray) -> Floats:
        return np.minimum(time / np.maximum(length, 1), 1)

    means, rest = sums / lengths.clip(1), (sums[:, :, :1] - sums) / (rows - lengths).clip(1)
    # Half of the level goes to the whole table. The shorter stretches share the rest.
    tries = np.where(lengths < rows, 2 * (scales - 1) / variance(rows) * variance(lengths), 1)
    tries = 2 * scores.shape[1] * tries
    pvalues = tries * _two_sided(means / np.sqrt(variance(lengths) + source_variance))
    pvalues[lengths < np.minimum(rows, _SHORTEST).clip(2)] = np.inf
    contrast = (means - rest) / np.sqrt(variance(lengths) + variance(rows - lengths))
    apart = (tries * _two_sided(contrast) < _CLEAR) & (lengths < rows) & (lengths >= _SHORTEST)
    # After a change the other rows are as the source's. After a sort they make up for the stretch.
    offset = -sums / (rows - lengths).clip(1)
    odds = (rest**2 - (rest - offset) ** 2) / 2 / (variance(rows - lengths) + source_variance)
    odds += np.interp(lengths / rows.clip(1), *_SORT_PRIOR)
    clearest = np.arange(d), *np.divmod(np.abs(contrast).reshape(d, -1).argmax(1), scales)
    odds = (odds * (apart | (pvalues * d < _LEVEL_SHARE / 10)).any(2, keepdims=True))[clearest]
    # A trend that the source shares, as of a date, is no change, and says little of other columns.
    if ranks.dependence.follow_key:
        shared = np.union1d(ranks.dependence.follow_key, _trending_in_source(ranks))
        odds[shared] = odds[shared].clip(0, _SHARED_KEY / len(shared))
        pvalues[shared, :, 1:], apart[shared] = np.inf, False
    is_sorted = bool(odds.sum() > 0 or odds.max() > _SURELY_SORTED)
    if is_sorted:
        pvalues[:, :, 1:], apart[:] = np.inf, False
    best = np.arange(d), *np.divmod(pvalues.reshape(d, -1).argmin(1), scales)
    stretches = np.tile(WHOLE, (d, 1))
    for j in np.flatnonzero(apart.any((1, 2))):
        contrasts = np.where(apart[j], contrast[j], 0)
        series = abs(contrasts).max(1).argmax()
        stretches[j] = find_stretch(scores[j, series, ranks.bins[j, n:]], times[j, 1])
    return Scan(np.minimum(pvalues[best], 1), np.abs(means[best]), stretches, is_sorted)


def locate_pair(ranks: Ranks, first: int, second: int) -> tuple[int, int]:
    """The stretch of the target in which two columns' correlation is not the source's."""
    products = []
    for pair in np.split(ranks.ranks[[first, second]], ranks.sizes[:1], axis=1):
        places = np.where(
            pair >= 0, (pair + 0.5) / (pair.max(1, keepdims=True) + 1).clip(1), np.nan
        )
        products.append(np.prod(places - 0.5, axis=0))
    source, target = products
    time = int(ranks.dependence.block_lengths[[first, second]].max())
    return find_stretch((target - np.nanmean(source)) / (np.nanstd(target) + 1e-12), time)


def find_stretch(scores: Floats, time: float = 1.0) -> tuple[int, int]:
    """Where a step, an excursion or a ramp starts and stops, or `WHOLE` if none stands out.

    Without a change the scores have mean 0, variance 1 and that autocorrelation `time`.
    NaN is skipped.
    """
    rows = np.flatnonzero(scores == scores)
    x, m = scores[rows], len(rows)
    if m < 2 * _SHORTEST:
        return WHOLE
    running = np.zeros(m + 1)
    np.cumsum(x, out=running[1:])
    start, stop = _kernels.best_interval(running)
    length, inside = stop - start, running[stop] - running[start]
    if m - length < max(_SHORTEST, time, m / 20):
        return WHOLE
    contrast = inside / length - (running[-1] - inside) / (m - length)
    error = np.sqrt(min(time / length, 1) + min(time / (m - length), 1))
    if _two_sided(contrast / error) * m / max(length, time) > _CLEAR:
        return WHOLE
    # A ramp that runs to the last row: the inner product with 1, 2, 3... from each possible start.
    steps = np.arange(m, 0, -1.0)
    ramps = np.cumsum((running[-1] - running[:-1])[::-1])[::-1] ** 2
    ramps /= steps * (steps + 1) * (2 * steps + 1) / 6
    if ramps.max() > inside**2 / length:
        start, stop = int(ramps.argmax()), m
    return int(rows[start]), len(scores) if stop == m else int(rows[stop])


def _trending_in_source(ranks: Ranks) -> Longs:
    """The columns that rise or fall along the source, which a serial score shows less readily."""
    n = ranks.sizes[0]
    places = np.arange(n) - (n - 1) / 2
    scores = [places @ (x - x.mean()) / (x.std() + 1e-12) for x in ranks.bins[:, :n]]
    return np.flatnonzero(np.abs(scores) > STEADY * np.linalg.norm(places))


def _two_sided(z: Floats | np.float64) -> Floats:
    return np.maximum(2 * _kernels.ndtr(-np.abs(z)), 1e-300)


def _autocorrelation_times(ranks: Ranks) -> Floats:
    """How many rows of each column and table are worth one: an upper bound, d x 2."""
    dependence = ranks.dependence
    lengths = dependence.block_lengths
    if dependence.groups is not None:
        return np.tile(dependence.groups.cluster_sizes, (len(lengths), 1))
    times = np.ones(len(lengths))
    for length in np.unique(lengths[lengths > 1]).tolist():
        columns, blocks = np.flatnonzero(lengths == length), dependence.blocks(length)
        assert blocks is not None
        scores = np.nan_to_num(_source_scores(ranks, columns, np.ones(len(columns))))
        squares = scores**2 @ (ranks.counts[columns, 0, :, None] / ranks.sizes[0])
        scores /= np.sqrt(np.maximum(squares, 1e-3))
        sums = ranks.block_sums(columns, scores.transpose(0, 2, 1), blocks)
        source = long_run_spread(sums[:, : blocks.counts[0]], consecutive=True)
        freedom = source.freedom.clip(0.5)
        times[columns] = (
            np.einsum("fkk->fk", source.covariance).max(1) * freedom / chdtri(freedom, 0.9)
        )
        if blocks.unordered[0] or blocks.counts[0] < _SHORTEST:  # it cannot show its own
            times[columns] = _SHORTEST * length
    return np.maximum(times[:, None], dependence.design_effects)


def _source_scores(ranks: Ranks, columns: Longs, times: Floats) -> Floats:
    """Each bin's scores among the source's rows: columns x 3 x bins + 1. NaN skips a gap."""
    counts = ranks.counts[columns, 0]
    present = counts[:, :BINS].sum(1, keepdims=True)
    shares, independent = counts[:, :BINS] / present.clip(1), present / np.sqrt(times[:, None])
    below = shares.cumsum(1) - shares / 2
    tail = (np.minimum(below, 1 - below).clip(0) * independent + 0.5) / (independent + 1)

    def scores_of(tail: Floats) -> Floats:
        both = np.stack([tail, np.minimum(2 * tail, 1 - shares / 2 - 1 / (2 * BINS))], axis=1)
        scores = -_kernels.ndtri(both.clip(1e-15), thread_count())
        scores[:, 0] *= np.sign(below - 0.5)
        return scores

    own = scores_of(tail)
    mean = own @ shares[:, :, None]
    spread = np.sqrt(np.maximum((own - mean) ** 2 @ shares[:, :, None], 1))
    # Ranks cannot tell just beyond the source's range from far beyond it.
    lowest, low, _, high, highest = ranks.quartiles[columns, 0].T[:, :, None]
    values = ranks.bin_medians[columns, 1]
    excess = np.fmax(np.fmax(values - highest, lowest - values), 0)
    scale = np.where(values > highest, highest - high, low - lowest) / np.log(2 + independent / 4)
    scale = np.fmax(scale, (highest - lowest) / BINS)
    scale = np.fmax(scale, np.fmax(excess * 1e-6, 1e-300))
    tail /= (1 + excess / scale / _TAIL_INDEX) ** _TAIL_INDEX
    table = np.full((len(columns), 3, BINS + 1), np.nan)
    table[:, :2, :BINS] = np.where(present[:, :, None] > 0, (scores_of(tail) - mean) / spread, 0)

    rows = ranks.sizes[0] / times
    missing = (counts[:, BINS] / times + 0.5) / (rows + 1)
    density = np.exp(-(_kernels.ndtri(missing) ** 2) / 2) / np.sqrt(2 * np.pi)
    # The mean normal score of the top share, and of the rest.
    table[:, 2, :BINS], table[:, 2, BINS] = -(density / (1 - missing))[:, None], density / missing
    table[ranks.optional[columns], 2] = np.nan
    return table
