"""One tree of a vine, with the factors that changed marked."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from .._runtime.checks import check_count
from .._runtime.types import Flags, Floats
from ..shift.report import ShiftReport
from ..vine.model import Vine
from ._layout import separate, tree_layout
from ._style import CHANGED, INK, MUTED, canvas, label, legend

_MOST_NAMED = 40
_WIDTH = 10.0  # inches, which are also the units of the drawing


class _Graph(NamedTuple):
    names: list[str]
    ends: np.ndarray
    tau: Floats  # for each edge, one value or the source's and the target's
    changed_nodes: Flags
    changed_edges: Flags
    importance: Floats  # which nodes to name when not all can be


def tree(model: Any, depth: int = 0, *, figure: Figure | None = None) -> Figure:
    """A tree of dependence. Thick edges are strong; changed margins and pairs are coloured.

    Parameters
    ----------
    model : ShiftReport, Vine or fitted estimator
        An adapted estimator shows the tree that its `shift_` tested.
    depth : int
        Which tree, from 0. The nodes of a later tree are the edges of the one before.
    figure : Figure, optional
    """
    shown = getattr(model, "shift_", None) or getattr(model, "vine_", model)
    if not isinstance(shown, ShiftReport | Vine):
        raise TypeError(
            "model must be a ShiftReport, a Vine, or a fitted estimator that has either; "
            f"got {type(model).__name__}"
        )
    graph = _read_graph(shown, check_count(depth, "depth"))
    points = tree_layout(graph.ends)
    named = len(points) <= _MOST_NAMED
    if named:
        lines = [name.split("\n") for name in graph.names]
        boxes = np.array([(0.075 * max(map(len, x)) + 0.4, 0.16 * len(x) + 0.35) for x in lines])
        step = min(boxes[:, 0].mean() + 0.9, (_WIDTH - 1) / max(np.ptp(points[:, 0]), 1))
        points = separate(points * (step, 0.95), boxes)
    else:
        boxes = np.full(points.shape, 0.8)
        points *= np.array([_WIDTH - 1, 6]) / np.maximum(np.ptp(points, axis=0), 1)
    low, high = (points - boxes / 2).min(0), (points + boxes / 2).max(0)
    figure = canvas(figure, max(high[0] - low[0], 6), high[1] - low[1] + 0.5)
    axes = figure.add_subplot()
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    axes.axis("off")
    widths = (0.6 + 3.4 * np.abs(graph.tau).mean(1)) * (1 if named else 0.5)
    colours = np.where(graph.changed_edges, CHANGED, MUTED).tolist()
    axes.add_collection(LineCollection(list(points[graph.ends]), colors=colours, linewidths=widths))
    (_draw_named if named else _draw_dots)(axes, graph, points)
    if isinstance(shown, ShiftReport):
        entries: dict[str, dict[str, Any]] = {
            "changed column": {"color": CHANGED, "marker": "s" if named else "o", "linestyle": ""},
            "changed pair": {"color": CHANGED, "linewidth": 2.5},
            "no change found": {"color": MUTED, "linewidth": 2.5},
        }
        if depth:
            del entries["changed column"]
        legend(figure, entries)
    return figure


def _read_graph(shown: ShiftReport | Vine, depth: int) -> _Graph:
    d = len(shown.columns)
    labels: list[Any]
    if isinstance(shown, Vine):
        edges = [edge for edges in shown.trees[depth : depth + 1] for edge in edges]
        labels = [(*edge.pair, edge.given) for edge in edges]
        tau = np.array([[edge.copula.tau] for edge in edges])
        changed, sizes = np.zeros(d + len(edges), bool), np.zeros(d)
    else:
        chosen = np.flatnonzero([len(given) == depth for given in shown.given])
        labels = [(*shown.pairs[e].tolist(), shown.given[e]) for e in chosen]
        tau = shown.tau[chosen]
        changed = np.r_[shown.changed[:d], shown.changed[d + chosen]]
        sizes = shown.evidence.effect[:d] * shown.changed[:d]
    if not labels:
        raise ValueError(f"depth is {depth}, but there is no such tree")
    # A node is known by the columns that it involves.
    nodes: dict[frozenset[int], int] = {}
    keys = [frozenset((end, *given)) for a, b, given in labels for end in (a, b)]
    ends = np.array([nodes.setdefault(key, len(nodes)) for key in keys]).reshape(-1, 2)
    if len(nodes) != len(ends) + 1:
        raise ValueError(f"the pairs at depth {depth} do not form a tree")
    room = (22, 1) if depth else (14, 2)  # characters and lines for a column
    names = ["\n".join(label(shown.columns[j], *room) for j in sorted(n)) for n in nodes]
    columns = [min(node) for node in nodes]
    hubs = np.bincount(ends.ravel()) / len(keys)
    importance = hubs if depth or not sizes.any() else sizes[columns]
    return _Graph(names, ends, tau, changed[columns] & (not depth), changed[d:], importance)


def _draw_named(axes: Axes, graph: _Graph, points: Floats) -> None:
    centred: dict[str, Any] = {"ha": "center", "va": "center"}
    middles = points[graph.ends].mean(1)
    for (x, y), tau, changed in zip(middles, graph.tau, graph.changed_edges, strict=True):
        values = tau if changed or np.ptp(tau) >= 0.1 else tau[:1]
        text = " \N{RIGHTWARDS ARROW} ".join(f"{value:z.2f}" for value in values)
        box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": "none"}
        axes.text(x, y, text, size=7, color=CHANGED if changed else "#5f6368", bbox=box, **centred)
    for (x, y), name, changed in zip(points, graph.names, graph.changed_nodes, strict=True):
        fill, edge, ink = (CHANGED, CHANGED, "white") if changed else ("#f1f3f4", MUTED, INK)
        box = {"boxstyle": "round,pad=0.35", "facecolor": fill, "edgecolor": edge}
        axes.text(x, y, name, size=8.5, color=ink, bbox=box, **centred)


def _draw_dots(axes: Axes, graph: _Graph, points: Floats) -> None:
    """Every node as a dot, and the most important named where there is room."""
    colours = np.where(graph.changed_nodes, CHANGED, MUTED).tolist()
    size = np.clip(5000 / len(points), 1, 25) * np.where(graph.changed_nodes, 2, 1)
    axes.scatter(points[:, 0], points[:, 1], s=size, c=colours, linewidths=0, zorder=3)
    placed: list[int] = []
    for node in np.argsort(-graph.importance, kind="stable")[:60]:
        clear = (np.abs(points[placed] - points[node]) > (1.0, 0.35)).any(1).all()
        if clear and graph.importance[node] > 0 and len(placed) < 12:
            placed.append(node)
            axes.annotate(
                graph.names[node],
                points[node],
                (10, 12),
                textcoords="offset points",
                size=8,
                color=INK,
                bbox={"boxstyle": "round,pad=0.15", "fc": "white", "ec": "none", "alpha": 0.85},
                arrowprops={"arrowstyle": "-", "color": INK, "linewidth": 0.6, "shrinkA": 0},
            )
