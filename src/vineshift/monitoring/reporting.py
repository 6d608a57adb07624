"""A stream's findings as a `ShiftReport`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._data.schema import Schema
from .._runtime.types import Floats, Longs
from ..shift.evidence import Evidence
from ..shift.features import BINS, LEVELS
from ..shift.report import LevelShares, ShiftReport
from ..shift.response import LEVEL_SHARE, ResponseShift
from ..shift.stretches import WHOLE
from .reference import Reference
from .scan import effective_sizes
from .statistics import BLOCK, ERROR, ERROR_SIZE, ERROR_SLOPE, PAIR, PLACE, RESIDUAL, SPREAD, TAILS
from .stream import Stream
from .sums import COUNT, DEPARTURE, Sums

_FEW_VALUES = 6
_RARE = 0.02
_QUARTILES = np.array([1, 2, 3]) / 4


def stream_report(
    reference: Reference, stream: Stream, schema: Schema, alpha: float, min_effect: float
) -> ShiftReport:
    """A changed factor is described by its clearest window, and any other by the whole stream.

    `schema` includes a response.
    """
    statistics, null, found = reference.statistics, reference.null, stream.findings
    d, (kinds, factors, _, leads) = len(statistics.counts), statistics.layout
    count, changed, leads = d + len(statistics.pairs), found.statistics >= 0, np.unique(leads)
    windows, tested = stream.windows(stream.marks[:1]), factors[leads]
    new, old, _ = effective_sizes(reference, windows, np.ones(len(kinds)), 0 * leads, leads)
    departures, values = stream.total.values[DEPARTURE], stream.total.values[COUNT]
    unit = np.where(statistics.by_block, BLOCK, 1)
    moves = departures / values.clip(1)
    squares = moves**2 / _row_variances(reference) * (null.variances > 0)
    # A column whose mean has stayed is not unchanged if its spread has moved.
    squares[kinds == PLACE] = np.maximum(squares[kinds == PLACE], squares[kinds == SPREAD])
    squares = squares[leads] - (1 / new + 1 / old) / unit[leads]

    def by_factor(values: Floats, default: float = 0.0) -> Floats:
        result = np.full((statistics.n_factors, *values.shape[1:]), default)
        result[tested] = values
        return result

    effects = np.where(changed, found.effects, by_factor(np.sqrt(squares.clip(0))))
    noise = by_factor(np.sqrt((1 / new + 1 / old) / unit[leads]), np.inf)
    rows = by_factor(np.c_[null.counts[leads], values[leads]] * unit[leads, None])
    effective = np.minimum(by_factor(np.c_[old, new] * unit[leads, None]), rows)
    noise[np.isfinite(noise) & (rows.min(1) == 0)] = 1
    stretches = np.where(changed[:, None], found.stretches, WHOLE)
    stretches[changed & ~found.ended, 1] = stream.total.rows
    counts = np.where(changed[:d, None], found.counts, stream.total.counts)
    sides = np.stack([np.pad(statistics.counts, ((0, 0), (0, 2))), counts], axis=1)
    missing = sides[:, :, BINS] / sides[:, :, : BINS + 1].sum(2).clip(1)
    missing[statistics.n_inputs :] = 0
    quartiles = _quartiles(reference.typical, sides)
    quartiles[list(schema.category_of)] = np.nan
    before = np.nan_to_num(null.means[kinds == PAIR]) @ reference.season_rows / reference.rows
    after = before + np.where(changed[d:count], found.means[d:count], moves[kinds == PAIR])
    evidence = Evidence(found.pvalues, effects, noise, rows, effective)
    lengths = by_factor(null.at(leads, null.spans[leads])[0], 1)[:d]
    report = ShiftReport(
        columns=schema.names, pairs=statistics.pairs, given=((),) * len(statistics.pairs),
        evidence=evidence[:count], alpha=alpha, control="familywise", min_effect=min_effect,
        sizes=(reference.rows, stream.total.rows), quartiles=quartiles, missing=missing,
        levels=tuple(_level_shares(reference, schema, sides)),
        tau=2 / np.pi * np.arcsin(np.tanh(np.c_[before, after])), grouped=False, was_sorted=False,
        block_lengths=np.where(reference.independent, 1, np.rint(lengths)).astype(np.int64),
        stretches=stretches[:count], factor_share=1 - LEVEL_SHARE * (statistics.errors is not None),
    )  # fmt: skip
    if statistics.errors is None or not rows[-1, 1]:
        return report
    earlier = [mark for mark in stream.marks[1:] if changed[-1] and mark.rows <= stretches[-1, 0]]
    window = stream.total.plus(max(earlier, key=lambda m: m.rows, default=stream.marks[0]), -1)
    response = _response(reference, window, schema, float(noise[-1])).replace(
        changed=bool(changed[-1]), pvalue=min(1.0, float(found.pvalues[-1]) / LEVEL_SHARE),
        effect=float(effects[-1]), stretch=tuple(stretches[-1].tolist()) if changed[-1] else None,
    )  # fmt: skip
    return report.replace(response=response)


def period_moves(reference: Reference, stream: Stream) -> tuple[Longs, Floats]:
    """The tested factors, and each one's move in each period, in standard deviations of a row.

    For a changed factor it is the move of the statistic that showed the change.
    """
    statistics, shown = reference.statistics, np.unique(reference.statistics.layout.leads)
    kinds, factors = statistics.layout.kinds, statistics.layout.factors[shown]
    found = stream.findings.statistics[factors]
    shown = np.where((found >= 0) & ~np.isin(kinds[found], (RESIDUAL, ERROR_SLOPE)), found, shown)
    departures, counts = np.array([period[:, shown] for period in stream.periods]).transpose(
        1, 2, 0
    )
    spreads = np.sqrt(_row_variances(reference)[shown])
    return factors, departures / np.where(counts > 0, counts, np.nan) / spreads[:, None]


def _row_variances(reference: Reference) -> Floats:
    """Of each statistic; never so small that a rare value's move looks vast."""
    statistics = reference.statistics
    least = np.where(statistics.layout.kinds >= TAILS, _RARE, 1e-9)
    return np.maximum(reference.null.variances, least) * np.where(statistics.by_block, BLOCK, 1)


def _quartiles(typical: Floats, counts: Floats) -> Floats:
    """From counts as in `Sums`, d x 2 x (BINS + 3), to d x 2 x 3."""
    middles = np.repeat(typical[:, None, 1:-1], 2, axis=1)
    beyond = counts[:, :, -2:] / counts[:, :, [0, BINS - 1]].clip(1)
    values = np.concatenate([beyond[:, :, :1], middles, beyond[:, :, 1:]], axis=2)
    below = counts[:, :, :BINS].cumsum(2)
    places = (below[:, :, None] < (below[:, :, -1:] * _QUARTILES)[..., None]).sum(3)
    return np.where(below[:, :, -1:] > 0, np.take_along_axis(values, places, 2), np.nan)


def _level_shares(reference: Reference, schema: Schema, counts: Floats) -> Iterator[LevelShares]:
    """Of the values that have a bin to themselves, and of all the others together."""
    statistics, used = reference.statistics, counts[:, 0, :BINS] > 0
    nominal = dict(zip(statistics.nominal.tolist(), statistics.places, strict=True))
    few = np.flatnonzero(used.sum(1) <= _FEW_VALUES).tolist()
    for j in sorted({*few, *schema.category_of} - {reference.season}):
        if (places := nominal.get(j)) is not None:
            values = np.flatnonzero((places < LEVELS) & (np.bincount(places)[places] == 1))
            found = counts[j][:, places[values]]
        else:
            values, found = reference.typical[j, used[j]], counts[j, :, :BINS][:, used[j]]
        levels: list[Any] = [int(x) if x % 1 == 0 and abs(x) < 1e15 else x for x in values.tolist()]
        if j in schema.category_of:
            known = schema.category_of[j].levels
            levels = [known[min(max(int(code), 0), len(known) - 1)] for code in levels]
        total = counts[j, :, :BINS].sum(1)
        if (rest := total - found.sum(1)).any():
            levels, found = [*levels, "(others)"], np.c_[found, rest]
        if levels:
            yield LevelShares(j, tuple(levels), found / total[:, None].clip(1))


def _response(reference: Reference, window: Sums, schema: Schema, noise: float) -> ResponseShift:
    statistics, null, model = reference.statistics, reference.null, reference.statistics.errors
    assert model is not None
    kinds, counts = statistics.layout.kinds, window.values[COUNT].clip(1)
    moves, size = window.values[DEPARTURE] / counts, np.argmax(kinds == ERROR_SIZE)
    after = window.response / counts[size]
    change, explained = after - reference.response
    k = int(np.abs(change - explained).argmax())
    parts = np.zeros(len(statistics.counts))
    parts[statistics.numeric] = reference.outer[:, k] * moves[kinds == PLACE]
    parts += (explained[k] - parts.sum()) * np.abs(parts) / (np.abs(parts).sum() or 1)
    usual = np.sqrt(null.variances[kinds == ERROR][k])
    level, typical = None, np.nanmean(null.means[size])
    if model.classes is None:
        usual *= model.size(after[1:])[0, 0]
    else:
        level = schema.category_of[len(parts) - 1].levels[model.classes[k]]
        typical = (1 - model.r2) * (1 - (reference.response[0] ** 2).sum())
    return ResponseShift(
        before=float(reference.response[0, k]), after=float(after[0, k]),
        explained=float(explained[k]), standard_error=float(noise * usual),
        contributions=parts[:-1], r2=model.r2, changed=False, pvalue=1.0, effect=0.0, stretch=None,
        error_ratio=float(max(1 + moves[size] / max(typical, 1e-9), 0)), level=level,
    )  # fmt: skip
