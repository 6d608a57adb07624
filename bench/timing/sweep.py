"""Time and memory of every public call, as one property of a simulated table changes at a time."""

import tracemalloc
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import vineshift as vs
from bench.data.simulated import simulated

from .clock import Row, Work, best_seconds, chosen, duration

BASE = {"rows": 2000, "columns": 12, "levels": 0, "gaps": 0, "rounding step": 0}
AXES = {
    "rows": (200, 600, 2000, 6000, 20_000),
    "columns": (4, 12, 36, 120),
    "levels": (0, 5, 30, 200),
    "gaps": (0, 0.01, 0.1),
    "rounding step": (0, 0.1, 1),
}
LABELS = 40


def table(shape: dict[str, float], seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """With `levels`, two of the columns are text."""
    values = simulated(shape["rows"], shape["columns"] + 1, seed=seed)
    X = pd.DataFrame(values[:, 1:] + 0.3 * seed).add_prefix("x")
    if step := shape["rounding step"]:
        X = (X / step).round()
    if shape["levels"]:
        for name in ("x1", "x2"):
            X[name] = pd.qcut(X[name], shape["levels"], labels=False).map("level {}".format)
    return X.mask(np.random.default_rng(seed).random(X.shape) < shape["gaps"]), values[:, 0]


def calls(shape: dict[str, float]) -> dict[str, dict[str, Work]]:
    """By family. A model is fitted when a call first needs it, and then kept."""
    (X, y), (Z, z) = table(shape, 0), table(shape, 1)
    few = np.where(np.arange(len(z)) < LABELS, z, np.nan)
    fits = {
        "Vine.from_data": lambda: vs.Vine.from_data(X),
        "VineMixture.from_data": lambda: vs.VineMixture.from_data(X, 4),
        "VineAligner.fit": lambda: vs.VineAligner().fit(X, X_target=Z),
        "Monitor.fit": lambda: vs.Monitor().fit(X),
        "VineRegressor.fit": lambda: vs.VineRegressor().fit(X, y),
        "VineRegressor.adapt": lambda: source().adapt(Z, few),
        "VineClassifier.fit": lambda: vs.VineClassifier().fit(X, np.digitize(y, [-1, 1])),
    }
    vine, mixture, aligner, monitor, source, adapted, classifier = map(cache, fits.values())

    def named(*names: str) -> dict[str, Work]:
        return {name: fits[name] for name in names}

    return {
        "densities": {
            **named("Vine.from_data", "VineMixture.from_data"),
            "Vine.logpdf": lambda: vine().logpdf(Z),
            "Vine.sample": lambda: vine().sample(len(Z), 0),
            "Vine.sample, given two": lambda: vine().sample(len(Z), 0, {"x0": 0, "x3": 1}),
            "Vine.impute": lambda: vine().impute(Z),
            "VineMixture.logpdf": lambda: mixture().logpdf(Z),
        },
        "shifts": {
            "detect_shift": partial(vs.detect_shift, X, Z, y_source=y, y_target=z),
            "VineDensity.fit, adapted": lambda: vs.VineDensity().fit(X, X_target=Z[:200]),
            **named("VineAligner.fit", "Monitor.fit"),
            "VineAligner.transform": lambda: aligner().transform(Z),
            "Monitor.update, 200 rows": lambda: monitor().update(Z[:200]),
        },
        "prediction": {
            **named("VineRegressor.fit", "VineRegressor.adapt", "VineClassifier.fit"),
            "VineRegressor.update": lambda: adapted().update(Z, few),
            "rows_to_label": lambda: source().rows_to_label(Z, 20),
            "predict": lambda: adapted().predict(Z),
            "predict_interval": lambda: adapted().predict_interval(Z),
            "predict_proba": lambda: classifier().predict_proba(Z),
        },
    }


def measure(work: Work) -> tuple[float, float]:
    """Seconds, and peak megabytes. Kernels take their memory from NumPy, so it is all traced."""
    work()  # which may have to fit its model
    seconds = best_seconds(work, 0.06)
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 1e6


def plot(results: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(14, 14), layout="constrained")
    families = results.groupby("family", sort=False)
    grid = figure.subplots(2 * len(families), len(AXES), sharey="row", sharex="col", squeeze=False)
    for (family, group), pair in zip(families, grid.reshape(-1, 2, len(AXES)), strict=True):
        for unit, panels in zip(("seconds", "MB"), pair, strict=True):
            for panel, (axis, values) in zip(panels, AXES.items(), strict=True):
                for call, curve in group[group["axis"] == axis].groupby("call", sort=False):
                    panel.semilogy(list(map(str, values)), curve[unit], ".-", label=call)
                panel.grid(alpha=0.3)
            panels[0].set_ylabel(f"{family}: {unit}")
        pair[0, -1].legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    for panel, axis in zip(grid[-1], AXES, strict=True):
        panel.set_xlabel(axis)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=70)


def rows(words: Sequence[str], folder: Path) -> Iterator[Row]:
    @cache
    def measured(*shape: float) -> list[tuple[str, str, float, float]]:
        return [
            (family, call, *measure(work))
            for family, group in calls(dict(zip(BASE, shape, strict=True))).items()
            for call, work in group.items()
            if chosen(call, words)
        ]

    results = pd.DataFrame(
        [
            (axis, value, *figures)
            for axis, values in AXES.items()
            for value in values
            for figures in measured(*(BASE | {axis: value}).values())
        ],
        columns=["axis", "value", "family", "call", "seconds", "MB"],
    )
    plot(results, folder / "sweep.png")
    seconds = results.set_index(["call", "axis", "value"])["seconds"]
    yield "call", "time", *(f"{axis} {values[-1]:,}" for axis, values in AXES.items())
    for call in results["call"].unique():
        base = seconds[call, "rows", BASE["rows"]]
        ratios = (seconds[call, axis, values[-1]] / base for axis, values in AXES.items())
        yield f"`{call}`", duration(base), *(f"{r:.2g}" if r < 99 else f"{r:.0f}" for r in ratios)
