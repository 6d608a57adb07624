"""One look at a stream: the most surprising window of each factor, allowing for all looks."""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from .. import _kernels
from .._runtime.types import Flags, Floats, Longs
from .reference import Reference
from .statistics import BLOCK, ERROR, ERROR_SIZE, ERROR_SLOPE, GAP, RESIDUAL, STUCK, TAILS
from .sums import COUNT, DEPARTURE, EXPECTED, SPAN, SQUARES

_SCREEN = 2.5  # standard errors of independent rows, below which a window is not examined
_FEWEST_VALUES = 4
_MARGIN_MULTIPLICITY = 5  # on the p-value by which a column's own scores must bear out its residual
# Of errors: always, and for each unit by which the inputs have moved.
_LEAST_BIAS, _BIAS_PER_MOVE = 0.05, 0.25
_OTHER_ORDER = 0.25  # by which the correlation between neighbours shows another order of rows


class Windows(NamedTuple):
    """Each runs from an earlier batch to the present, the longest first."""

    values: Floats  # windows x 5 x statistics, as in `Sums`
    rows: Floats
    seasons: Floats  # windows x seasons


class Context(NamedTuple):
    """What earlier batches have shown."""

    changed: Longs  # by factor: the statistic that showed a change, or -1
    effects: Floats
    smoothness: Floats


class Look(NamedTuple):
    """By factor."""

    pvalues: Floats
    scores: Floats  # in normal standard deviations
    effects: Floats
    windows: Longs
    statistics: Longs


def effective_tests(windows: Windows, batch: int, reference_rows: int, threshold: float) -> float:
    """How many independent tests this look adds to the last (Siegmund and Venkatraman 1995).

    A long window that moves by a short batch is nearly the test that it was.
    """

    def clumps(steps: Floats) -> Floats:
        y = threshold * np.sqrt(steps / rows / (1 + rows / reference_rows)) / 2 + 1e-9
        cdf = _kernels.ndtr(y)
        return 2 * y * (cdf - 1 / 2) / (y * cdf + np.exp(-(y**2) / 2) / np.sqrt(2 * np.pi))

    rows = windows.rows.clip(1)
    starts = clumps(-np.diff(rows, append=0))
    starts[0] = 1
    return float(np.where(rows > batch, clumps(0 * rows + batch), 1) @ starts)


def look(
    reference: Reference, windows: Windows, context: Context, multiplicity: float, min_effect: float
) -> Look:
    """A p-value is multiplied by `multiplicity`, and divided by its weight in its factor."""
    statistics, null = reference.statistics, reference.null
    kinds, factors, weights, _ = statistics.layout
    sums, counts = windows.values[:, DEPARTURE], windows.values[:, COUNT]
    spread = np.where(kinds >= TAILS, null.variances + 1e-9, null.variances)
    examined = sums**2 * null.counts > _SCREEN**2 * spread * counts * (counts + null.counts)
    examined &= (spread > 0) & ((counts >= _FEWEST_VALUES) | statistics.by_block)
    examined &= (sums > 0) | (kinds != ERROR_SIZE)
    n = statistics.n_factors
    found = Look(
        pvalues=np.ones(n), scores=np.zeros(n), effects=np.zeros(n),
        windows=np.zeros(n, np.int64), statistics=np.zeros(n, np.int64),
    )  # fmt: skip
    if not examined.any():
        return found
    times, excluded = _order(reference, context)
    w, s = np.nonzero(examined & ~excluded)
    scores, effects = standard_scores(reference, windows, context, times, w, s)
    pvalues = 2 * _kernels.ndtr(-np.abs(scores)) * multiplicity / weights[s]
    if len(chosen := np.flatnonzero((kinds[s] == RESIDUAL) & (pvalues < 1))):
        count = len(statistics.numeric)
        own, effects[chosen] = standard_scores(
            reference, windows, context, times, w[chosen], s[chosen] - count
        )
        borne_out = _MARGIN_MULTIPLICITY * _kernels.ndtr(-own * np.sign(scores[chosen]))
        # A column that moves also moves its neighbours' residuals, but by less.
        sizes = np.abs(sums[:, count : 2 * count]) / np.sqrt(spread[count : 2 * count] + 1e-9)
        rivals = sizes[w[chosen, None], statistics.neighbours[s[chosen] - count]].max(1)
        borne_out[rivals > sizes[w[chosen], s[chosen] - count]] = 1
        pvalues[chosen] = np.maximum(pvalues[chosen], borne_out)
        scores[chosen] = np.minimum(np.abs(scores[chosen]), np.abs(own))
    pvalues[effects < min_effect] = 1
    order = np.lexsort((-np.abs(scores), pvalues, factors[s]))
    best = order[np.unique(factors[s][order], return_index=True)[1]]
    best = best[pvalues[best] < 1]
    for part, values in zip(found, (pvalues, np.abs(scores), effects, w, s), strict=True):
        part[factors[s[best]]] = values[best]
    return found


def _order(reference: Reference, context: Context) -> tuple[Floats, Flags]:
    """For each statistic, a least autocorrelation time, and whether it cannot be judged now.

    A shuffled reference cannot show how alike the neighbours of a stream in time order are.
    """
    statistics = reference.statistics
    kinds, factors = statistics.layout[:2]
    d, numeric, (links, blocks) = len(statistics.counts), statistics.numeric, context.smoothness
    times, doubted = np.ones(statistics.n_factors), np.zeros(d, bool)
    if reference.smoothness is not None and len(numeric):
        links = links / blocks.clip(1)
        chance = 4 / np.sqrt(BLOCK * blocks.clip(1e-9))
        doubted[numeric] = np.abs(links - reference.smoothness) > np.maximum(_OTHER_ORDER, chance)
        if reference.independent:
            alike = links > chance
            times[numeric] = np.where(alike, 2 / (1 - links.clip(0, 0.98)) ** 2, 1)
            times[statistics.nominal] = np.median(times[numeric])
            if statistics.errors is not None:
                times[-1] = times[:d].max()
    changed = context.changed >= 0
    # Other gaps leave other complete rows.
    doubted |= changed[:d] & (kinds[context.changed[:d]] == GAP)
    excluded = np.zeros(statistics.n_factors, bool)
    excluded[d : d + len(statistics.pairs)] = doubted[statistics.pairs].any(1)
    excluded = excluded[factors]
    excluded[kinds == RESIDUAL] = changed[numeric][statistics.neighbours].any(1)
    # Only a reference in time order can show that a column never stands still.
    excluded |= (kinds == STUCK) & (reference.independent | (reference.null.variances > 0))
    return times[factors], excluded


def effective_sizes(
    reference: Reference, windows: Windows, least_times: Floats, w: Longs, s: Longs
) -> tuple[Floats, Floats, Floats]:
    """How many independent values windows `w` of statistics `s` are worth, and the reference.

    Also the window's `Null.curves`.
    """
    null, counts, spans = reference.null, *windows.values[w, COUNT : SPAN + 1, s].T.clip(1)
    shares = windows.seasons / windows.seasons.sum(1, keepdims=True).clip(1)
    # A window of one season is compared with only that season's part of the reference.
    part = 1 / (shares**2 @ (reference.rows / reference.season_rows)).clip(1)[w]
    curves, whole = null.at(s, spans), null.at(s, part * null.spans[s])[0]
    density = counts / spans * null.spans[s] / null.counts[s].clip(1)
    own = np.maximum(1 + (curves[0] - 1) * density, 1 + (least_times[s] - 1) * counts / spans)
    old = part * null.counts[s] / np.maximum(whole, least_times[s])
    return (counts / own).clip(1), old.clip(1), curves


def standard_scores(
    reference: Reference, windows: Windows, context: Context, times: Floats, w: Longs, s: Longs
) -> tuple[Floats, Floats]:
    """Signed normal scores of these windows' means, and the sizes of their changes."""
    statistics, values = reference.statistics, windows.values[w, :, s].T
    kinds, counts = statistics.layout.kinds[s], values[COUNT].clip(1)
    new, old, (_, freedom, skewness, kurtosis) = effective_sizes(reference, windows, times, w, s)
    change, variance = values[DEPARTURE] / counts, reference.null.variances[s] + 1e-30
    # Where columns have come apart, a residual scatters more with no margin changing.
    scatter = np.where(kinds == RESIDUAL, values[SQUARES] / counts - change**2, 0)
    inputs = slice(statistics.n_inputs)
    moved = np.max(context.effects[inputs] * (context.changed[inputs] >= 0), initial=0)
    bias = np.hypot(_LEAST_BIAS, _BIAS_PER_MOVE * min(moved, 2))
    floor = bias**2 * np.isin(kinds, (ERROR, ERROR_SLOPE, ERROR_SIZE))
    z = change / np.sqrt(np.maximum(variance, scatter) * (1 / new + 1 / old + floor))
    # The long side of a skewed mean is discounted as a gamma tail would have it.
    own = old / (new + old)
    skewness = skewness * (own**1.5 - (1 - own) ** 1.5 * np.sqrt(np.minimum(new / old, 1e3)))
    stretch = np.maximum(z * skewness / 2, 1e-4)
    squares = z**2 * 2 * (stretch - np.log1p(stretch)) / stretch**2
    heavy = (kurtosis * own**2 - 3 / 2 * skewness**2).clip(0)
    effects = np.abs(change) / np.sqrt(variance * np.where(statistics.by_block[s], BLOCK, 1))
    if (flags := kinds >= TAILS).any():
        before = (values[EXPECTED] / counts)[flags].clip(0, 1)
        after = (before + change[flags]).clip(0, 1)
        squares[flags], heavy[flags] = _deviance(after, new[flags], before, old[flags]), 0
        effects[flags] = 2 * np.abs(np.arcsin(np.sqrt(after)) - np.arcsin(np.sqrt(before)))
    # Wallace's normal score of a t statistic, whose tails also stand for the mean's own.
    freedom = 1 / (1 / freedom + heavy / (6 + 4 * heavy))
    squares = (freedom - 1 / 2).clip(1e-3) * np.log1p(squares / freedom)
    return np.copysign(np.sqrt(squares), change), effects


def _deviance(after: Floats, new: Floats, before: Floats, old: Floats) -> Floats:
    """The likelihood ratio statistic of two shares, with a continuity correction."""
    pooled = (after * new + before * old) / (new + old)
    excess = (after - pooled) * new
    excess = np.sign(excess) * (np.abs(excess) - 1 / 2).clip(0)
    expected = np.array([new * pooled, new * (1 - pooled), old * pooled, old * (1 - pooled)])
    seen = (expected + np.outer([1, -1, -1, 1], excess)).clip(0)
    return 2 * xlogy(seen, seen / (expected + 1e-300) + 1e-300).sum(0).clip(0)
