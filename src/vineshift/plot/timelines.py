"""A monitor's factors against time, as a picture and as a page."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from .._io.markup import Section, as_html
from .._runtime.checks import check_count
from ..monitoring.reporting import period_moves
from ._html import aside, heading, lead, page, svg
from ._style import CHANGED, INK, SOURCE, canvas, label, legend, plain

_COLOURS = LinearSegmentedColormap.from_list("moves", [SOURCE, "#fafafa", CHANGED])
_MOST_ALARMS = 200


def timeline(monitor: Any, top: int = 20, *, figure: Figure | None = None) -> Figure:
    """Factors against time since the reference: how far each has moved, and when it changed.

    Parameters
    ----------
    monitor : Monitor that has had a batch
    top : int
        The most factors to draw. Changed ones come first, the earliest at the top.
    figure : Figure, optional
    """
    if getattr(monitor, "shift_", None) is None or not hasattr(monitor, "history_"):
        raise ValueError("monitor must be a Monitor that has had a batch")
    reference, stream = monitor._fitted.reference, monitor._fitted.stream
    history, found = monitor.history_[-stream.batches :], stream.findings
    factors, moves = period_moves(reference, stream)
    changed = found.statistics[factors] >= 0
    sizes = np.nansum(moves**2, axis=1)
    order = np.lexsort((-sizes, found.alarms[factors], ~changed))[: check_count(top, "top", 1)]
    figure = canvas(figure, 9, 1.5 + 0.27 * len(order))
    axes = plain(figure.add_subplot())
    sizes = np.nan_to_num(abs(moves[order]))
    limit = float(np.quantile(sizes, 0.98).clip(0.5, 3))
    edges = np.minimum(np.arange(moves.shape[1] + 1) * stream.stride, stream.batches) - 1 / 2
    mesh = axes.pcolormesh(
        edges, np.arange(len(order) + 1) - 1 / 2, moves[order], cmap=_COLOURS, vmin=-limit,
        vmax=limit, edgecolors="face", linewidth=0.2,
    )  # fmt: skip
    starts = [batch.start for batch in history]
    line: dict[str, Any] = {"color": INK, "linewidth": 1.3}
    alarm: dict[str, Any] = {"color": INK, "marker": "v", "linestyle": "", "markersize": 6}
    for row, f in enumerate(factors[order][changed[order]]):
        start, stop, seen = np.searchsorted(starts, [*found.stretches[f], found.alarms[f]]) - 1 / 2
        axes.plot([start, stop if found.ended[f] else edges[-1]], [row, row], **line)
        axes.plot(seen - 1 / 2, row, **alarm)
    axes.set_yticks(range(len(order)), [label(monitor._factor_name(f), 36) for f in factors[order]])
    axes.invert_yaxis()
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    names = {k: label(batch.label or batch.batch, 16) for k, batch in enumerate(history)}
    axes.xaxis.set_major_formatter(FuncFormatter(lambda k, _: names.get(k, "")))
    axes.set_xlabel("batch", fontsize=9)
    bar = figure.colorbar(mesh, aspect=6 + len(order), pad=0.015)
    bar.set_label("move, in sd", fontsize=9)
    bar.ax.tick_params(labelsize=8)
    legend(figure, {"changed": line, "alarm": alarm})
    return figure


def monitor_report(
    monitor: Any,
    *,
    path: str | os.PathLike[str] | None = None,
    title: str = "What has changed so far",
    notes: Iterable[str] = (),
) -> str:
    """A monitor's findings, its `timeline` and its alarms as one page.

    The arguments and the result are as for `html_report`.
    """
    picture = svg(timeline(monitor, 40, figure=Figure()))
    headline, *findings = monitor.shift_.sections(10)
    alarms = [
        (str(batch.batch), batch.label or "", f"{batch.start:,}", "; ".join(batch.new))
        for batch in monitor.history_
        if batch.new
    ][-_MOST_ALARMS:]
    table = Section("", (("batch", "label", "first row", "found to have changed"), *alarms))
    parts = [
        lead(headline.text),
        *map(aside, notes),
        heading("Factors against time"),
        aside(
            "Colour is a factor's move from the reference in that period, in standard deviations "
            "of its rows, or for a pair about its change in correlation. Single periods also move "
            "by chance. A line marks a change that is beyond chance, from where it began."
        ),
        picture,
        heading("Findings"),
        as_html(findings),
        heading("Alarms"),
        as_html([table]) if alarms else aside("There has been none."),
    ]
    return page(title, parts, path)
