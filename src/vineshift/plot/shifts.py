"""Margins and pair copulas, before and after."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from scipy.ndimage import gaussian_filter
from scipy.special import ndtr

from .._data.schema import Schema
from .._data.tables import read_tables, with_sentinels_masked
from .._numerics.robust import FEWEST_WAVELENGTHS, SMOOTH
from .._numerics.tau import kendall_tau
from .._runtime.checks import check_count
from .._runtime.types import Floats
from ..margins.margin import Margin
from ..pairs.copula import PairCopula
from ..shift.detect import detect_shift
from ..shift.factor import Factor
from ..shift.report import ShiftReport
from ._style import CHANGED, INK, MUTED, SOURCE, TARGET, canvas, label, legend, panels, plain

_SIDES: dict[str, dict[str, Any]] = {
    "source": {"color": SOURCE, "linestyle": "-"},
    "target": {"color": TARGET, "linestyle": "--"},
}
_MOST_BARS = 16
_MASSES = np.array([0.95, 0.75, 0.4])
_SCORES = np.linspace(-3.2, 3.2, 161)


def margins(
    X_source: Any,
    X_target: Any,
    report: ShiftReport | None = None,
    *,
    columns: Sequence[Any] | None = None,
    top: int = 12,
    figure: Figure | None = None,
) -> Figure:
    """Each column's distribution in the source and in the target.

    Parameters
    ----------
    X_source, X_target : array or data frame
    report : ShiftReport, optional
        Picks and captions the panels. By default ``detect_shift(X_source, X_target)``.
    columns : list, optional
        By default the `top` columns that changed most.
    top : int
    figure : Figure, optional
    """
    schema, sides, factors = _read(X_source, X_target, report, "margin")
    if columns is None:
        chosen = [key[0] for key in factors][: check_count(top, "top", 1)]
    else:
        chosen = [schema.position(column, "columns") for column in columns]
    if not chosen:
        raise ValueError("there is no column to draw")
    figure, grid = panels(figure, len(chosen), 2.6, 1.9)
    for axes, j in zip(grid, chosen, strict=True):
        values = [side[~np.isnan(side[:, j]), j] for side in sides]
        distinct = np.unique(np.concatenate(values))
        if category := schema.category_of.get(j):
            _bars(axes, values, distinct, [category.levels[int(code)] for code in distinct])
        elif len(distinct) <= 12:
            _bars(axes, values, distinct, [f"{value:g}" for value in distinct])
        else:
            _densities(axes, values, distinct)
        gaps = [1 - len(kept) / len(side) for kept, side in zip(values, sides, strict=True)]
        if max(gaps) >= 0.05 and abs(gaps[0] - gaps[1]) >= 0.01:
            axes.set_xlabel(f"missing: {gaps[0]:.0%} \N{RIGHTWARDS ARROW} {gaps[1]:.0%}", size=8)
        _caption(axes, label(schema.names[j]), factors.get((j,)))
    legend(figure, _SIDES)
    return figure


def pairs(
    X_source: Any,
    X_target: Any,
    report: ShiftReport | None = None,
    *,
    columns: Sequence[tuple[Any, Any]] | None = None,
    top: int = 8,
    figure: Figure | None = None,
) -> Figure:
    """Contours of pair copulas in the source and in the target.

    The axes are each domain's own normal scores, so a change of margins does not show. Circles mean
    independence. The contours hold 40%, 75% and 95% of the rows.

    Parameters
    ----------
    X_source, X_target, report, figure
        As for `margins`.
    columns : list of (a, b), optional
        By default the `top` pairs of the report's first tree that changed most.
    top : int
    """
    schema, sides, factors = _read(X_source, X_target, report, "copula")
    if columns is None:
        chosen = list(factors)[: check_count(top, "top", 1)]
    else:
        chosen = [
            (schema.position(a, "columns"), schema.position(b, "columns")) for a, b in columns
        ]
    if not chosen:
        raise ValueError("there is no pair of columns to draw")
    figure, grid = panels(figure, len(chosen), 2.6, 2.8)
    for axes, (a, b) in zip(grid, chosen, strict=True):
        taus = []
        for side, style in zip(sides, _SIDES.values(), strict=True):
            rows = side[:, [a, b]][~np.isnan(side[:, [a, b]]).any(axis=1)]
            if len(rows) < 3:
                taus.append("?")
                continue
            copula = PairCopula.from_data(_ranks(rows))
            _contours(axes, copula, style)
            taus.append(f"{kendall_tau(rows)[0, 1]:z.2f}")
        axes.set_xlabel(label(schema.names[a]), size=9)
        axes.set_ylabel(label(schema.names[b]), size=9)
        title = f"\N{GREEK SMALL LETTER TAU} {taus[0]} \N{RIGHTWARDS ARROW} {taus[1]}"
        _caption(axes, title, factors.get((a, b)) or factors.get((b, a)))
    legend(figure, _SIDES)
    return figure


def pair_copula(copula: PairCopula, *, figure: Figure | None = None) -> Figure:
    """Contours of one fitted copula, such as an edge's, in normal scores as in `pairs`."""
    if not isinstance(copula, PairCopula):
        raise TypeError(f"copula must be a PairCopula; got {type(copula).__name__}")
    figure, (axes,) = panels(figure, 1, 3.4, 3.2)
    _contours(axes, copula, _SIDES["source"])
    axes.set_title(f"{copula.family}, \N{GREEK SMALL LETTER TAU} {copula.tau:z.2f}", size=10)
    axes.set_xlabel("first argument (normal score)", size=9)
    axes.set_ylabel("second argument (normal score)", size=9)
    return figure


def effects(report: ShiftReport, *, figure: Figure | None = None) -> Figure:
    """The size of each column's change, in the table's order: the overview for a wide table."""
    d = len(report.columns)
    figure = canvas(figure, 10.4, 2.6)
    axes = plain(figure.add_subplot())
    changed, sizes = report.changed[:d], report.evidence.effect[:d]
    for chosen, colour in ((~changed, MUTED), (changed, CHANGED)):
        width = min(12, max(0.5, 560 / d))
        axes.vlines(np.flatnonzero(chosen), 0, sizes[chosen], colour, linewidth=width)
    ticks = np.unique(np.linspace(0, d - 1, min(d, 9)).round().astype(int))
    axes.set_xticks(ticks, [label(report.columns[j], 14) for j in ticks])
    axes.set(xlim=(-0.5 - d / 200, d - 0.5 + d / 200), ylim=(0, max(0.5, 1.05 * sizes.max())))
    axes.set_ylabel("effect", size=9)
    legend(figure, {"changed": {"color": CHANGED}, "no change found": {"color": MUTED}})
    return figure


def spectra(report: ShiftReport, *, figure: Figure | None = None) -> Figure:
    """Both domains' median spectra with their quartiles, and the change along the wavelengths."""
    columns = _wavelengths(report)
    quartiles, places = report.quartiles[columns], np.arange(len(columns))
    figure = canvas(figure, 10.4, 4.4)
    above, below = map(plain, figure.subplots(2, sharex=True, height_ratios=[3, 2]))
    for (low, middle, high), style in zip(
        quartiles.transpose(1, 2, 0), _SIDES.values(), strict=True
    ):
        above.fill_between(places, low, high, color=style["color"], alpha=0.18, linewidth=0)
        above.plot(places, middle, linewidth=1.2, **style)
    moves = quartiles[:, 1, 1] - quartiles[:, 0, 1]
    below.fill_between(places, moves, color=MUTED, linewidth=0)
    below.fill_between(places, moves, where=report.changed[columns], color=CHANGED, linewidth=0)
    ticks = np.unique(np.linspace(0, len(columns) - 1, 9).round().astype(int))
    below.set_xticks(ticks, [label(report.columns[columns[j]], 14) for j in ticks])
    below.set_xlim(0, len(columns) - 1)
    above.set_ylabel("median and quartiles", size=9)
    below.set_ylabel("target less source", size=9)
    legend(figure, _SIDES | {"changed": {"color": CHANGED}, "no change found": {"color": MUTED}})
    return figure


def shows_spectra(report: ShiftReport) -> bool:
    """Whether there are many columns, and their medians trace a smooth curve in both domains."""
    medians = report.quartiles[_wavelengths(report), :, 1]
    many = len(medians) >= max(FEWEST_WAVELENGTHS, 3 / 4 * len(report.columns))
    return many and bool((np.diff(medians, axis=0).var(0) < SMOOTH * medians.var(0)).all())


def overview(report: ShiftReport, *, figure: Figure) -> Figure:
    return (spectra if shows_spectra(report) else effects)(report, figure=figure)


def _wavelengths(report: ShiftReport) -> np.ndarray:
    """The columns of numbers, less any that jump off the scale of the others, like a response."""
    columns = np.flatnonzero(~np.isnan(report.quartiles).any((1, 2)))
    if report.response is not None:
        columns = columns[columns < len(report.columns) - 1]
    medians = report.quartiles[columns, 0, 1]
    low, high = np.quantile(medians, [0.05, 0.95]) if len(columns) else (0, 0)
    return columns[np.abs(medians - (low + high) / 2) <= 3 * (high - low)]


def _read(
    X_source: Any, X_target: Any, report: ShiftReport | None, kind: str
) -> tuple[Schema, list[Floats], dict[tuple[int, ...], Factor]]:
    """The tables, and the report's unconditional factors that they can show, by position."""
    source, target = with_sentinels_masked(
        read_tables({"X_source": X_source, "X_target": X_target})
    )
    report = detect_shift(X_source, X_target) if report is None else report
    # A report on arrays, or on a response, may name columns that these tables number.
    names = report.columns if source.schema.library == "numpy" else source.schema.names
    position = {name: j for j, name in enumerate(names[: len(source.schema.names)])}
    factors = {
        tuple(position[name] for name in factor.columns): factor
        for factor in report.factors
        if factor.kind == kind and not factor.given and set(factor.columns) <= position.keys()
    }
    return source.schema, [source.values, target.values], factors


def _caption(axes: Axes, title: str, factor: Factor | None) -> None:
    changed = factor is not None and factor.verdict == "changed"
    verdict = "" if factor is None else f"\n{factor.verdict}, effect {factor.effect:.2f}"
    axes.set_title(title + verdict, size=9, loc="left", color=CHANGED if changed else INK)


def _bars(axes: Axes, values: list[Floats], distinct: Floats, names: list[Any]) -> None:
    counts = np.array([np.bincount(np.searchsorted(distinct, v), None, len(names)) for v in values])
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    shown = np.sort(np.argsort(-shares.max(0), kind="stable")[:_MOST_BARS])
    places = np.arange(len(shown))
    for offset, heights, colour in zip((-0.2, 0.2), shares, (SOURCE, TARGET), strict=True):
        axes.bar(places + offset, heights[shown], 0.4, color=colour)
    ticks = [label(names[i], 12) for i in shown]
    crowded = len(ticks) * (1 + max(map(len, ticks), default=0)) > 32
    axes.set_xticks(places, ticks, rotation=90 if crowded else 0, size=7 if crowded else 8)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))


def _densities(axes: Axes, values: list[Floats], distinct: Floats) -> None:
    ends = np.array([np.quantile(v, [0.01, 0.99]) for v in values if len(v)])
    low, high = (ends.min(), ends.max()) if np.ptp(ends) else distinct[[0, -1]]
    edges = np.linspace(low - (high - low) / 12, high + (high - low) / 12, 121)
    # Spreading each value over the usual gap keeps rounded data from drawing a comb.
    gap = np.median(np.diff(distinct))
    for sample, style in zip(values, _SIDES.values(), strict=True):
        if not len(sample):
            continue
        spread = sample + gap * np.random.default_rng(0).uniform(-0.5, 0.5, len(sample))
        margin = Margin.from_data(spread, method="paper")  # one width: smooth to the eye
        # Each point is the mass of three bins: a narrow spike cannot fall between points.
        below = margin.cdf(edges)
        points, heights = (edges[3:] + edges[:-3]) / 2, below[3:] - below[:-3]
        axes.fill_between(points, heights, color=style["color"], alpha=0.18, linewidth=0)
        axes.plot(points, heights, linewidth=1.4, **style)
    axes.set(yticks=[], ylim=(0, None))
    axes.margins(x=0)
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(4))


def _ranks(rows: Floats) -> Floats:
    """In (0, 1), with ties broken at random."""
    luck = np.random.default_rng(0).random(rows.T.shape)
    return (np.lexsort((luck, rows.T)).argsort().T + 0.5) / len(rows)


def _contours(axes: Axes, copula: PairCopula, style: dict[str, Any]) -> None:
    # The grid follows the diagonal, so that a thin ridge stays in one piece.
    rho = np.clip(np.sin(np.pi / 2 * copula.tau), -0.9999, 0.9999)
    along, across = np.meshgrid(1.2 * _SCORES * np.sqrt(1 + rho), 1.6 * _SCORES * np.sqrt(1 - rho))
    first, second = (along + across) / np.sqrt(2), (along - across) / np.sqrt(2)
    logs = copula.logpdf(ndtr(np.column_stack([first.ravel(), second.ravel()])))
    density = np.exp(logs.reshape(first.shape) - (first**2 + second**2) / 2)
    density = gaussian_filter(density, 2.5)  # or single rows make the outer contour ragged
    falling = np.sort(density, axis=None)[::-1]
    levels = np.unique(falling[np.searchsorted(falling.cumsum(), _MASSES * falling.sum())])
    axes.contour(
        first,
        second,
        density,
        levels,
        colors=style["color"],
        linestyles=[style["linestyle"]],
        linewidths=[0.9, 1.2, 1.6],
    )
    axes.set(xlim=(-3, 3), ylim=(-3, 3), xticks=[-2, 0, 2], yticks=[-2, 0, 2])
