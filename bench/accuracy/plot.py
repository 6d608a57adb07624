"""Error against the number of target labels, a panel for each suite."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import gmean

from bench.methods import METHODS

from .suites import SUITES

NAMED = ["catboost_pooled", "lightgbm_pooled", "linear_daume"]


def _panel(panel: Axes, errors: pd.DataFrame) -> None:
    """`errors` has a row for each number of labels and task, and a column for each method."""
    rivals = errors[[name for name in errors if not METHODS[name].ours]]
    named = list(rivals) if rivals.shape[1] <= len(NAMED) else NAMED
    errors = errors[errors.index.get_level_values("labels") >= rivals.stack().dropna().index[0][0]]
    best = errors[rivals.columns].min(axis=1)
    unit = best.xs(best.index[0][0], level="labels")
    best = np.fmin(best, unit.reindex(best.index, level="task"))
    counts = list(errors.index.unique("labels"))

    def draw(values: pd.Series, **style: object) -> None:
        curve = values.div(unit, level="task").groupby("labels").agg(gmean)
        panel.plot(range(len(counts)), curve.to_numpy(), marker="o", **style)

    for name in errors:
        if name in named:
            draw(errors[name], label=METHODS[name].title, color=f"C{named.index(name)}", ms=3, lw=1)
        elif name in rivals:
            draw(errors[name], label="other rivals", color="0.8", ms=2, lw=0.7, zorder=0)
    draw(best, label="each task's best rival, with hindsight", color="k", ls="--", ms=3)
    ours = errors.reindex(columns=["default", "default_unlabelled"]).min(axis=1)
    draw(ours, label="vineshift", color="C4", lw=2.5)
    panel.set_xticks(range(len(counts)), counts)
    panel.set(xlabel="labelled target rows", ylim=(0, 1.8))
    panel.grid(alpha=0.3)


def save(cells: pd.DataFrame, path: Path) -> None:
    """Geometric means over tasks. Suites with one number of labels appear only if all are such."""
    compared = {cell.suite for cell in cells.itertuples() if not METHODS[cell.method].ours}
    names = [name for name, suite in SUITES.items() if name in compared and not suite.density]
    names = [name for name in names if len(SUITES[name].labels) > 1] or names
    lines = max(1, -(-len(names) // 2))
    figure = Figure(figsize=(9.5, 0.7 + 3.1 * lines), layout="constrained")
    legend = {}
    for position, name in enumerate(names):
        panel = figure.add_subplot(lines, 2, position + 1, title=SUITES[name].title)
        _panel(
            panel, cells[cells["suite"] == name].pivot_table("score", ["labels", "task"], "method")
        )
        handles, labels = panel.get_legend_handles_labels()
        legend |= dict(zip(labels, handles, strict=True))
    figure.supylabel("error, over the best rival's with the fewest labels", fontsize=10)
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=4, fontsize=9)
    figure.savefig(path, dpi=90)
