"""A fitted model as one HTML page, for someone who must approve it."""

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import beta

from .. import _kernels
from .._data.frames import in_memory
from .._data.index import in_row_order
from .._data.labels import measured, read_classes
from .._io.markup import Section, as_html
from .._runtime.batching import systematic_sample
from .._runtime.checks import check_fraction
from .._runtime.types import Flags, Floats
from ..supervised.class_sets import class_sets
from ..supervised.validation import Validation
from ._html import aside, heading, lead, page, svg
from ._style import CHANGED, INK, MUTED, SOURCE, TARGET, canvas, label, legend, plain
from .shifts import overview

_MOST_DRAWN = 400
_BINS = 8
_MEANINGS = {
    "no change": "No input was shown to have changed.",
    "population": "Other cases are sampled, and the same inputs mean the same as before.",
    "sensors": "Sensors read differently, so the inputs are mapped back onto the source's.",
    "target only": "The source is of no use, so only the target's labels count.",
}


class _Outcome(NamedTuple):
    """Labelled rows, and what the model said of them."""

    Y: Floats  # n x 1, or the indicators of classes
    predicted: Floats
    ends: Floats | None  # of intervals
    covered: Flags


def model_report(
    model: Any,
    X: Any = None,
    y: Any = None,
    coverage: float = 0.9,
    *,
    path: str | os.PathLike[str] | None = None,
    title: str = "Model report",
    notes: Iterable[str] = (),
) -> str:
    """One page: whether adapting helped, what was assumed, error, coverage, and what changed.

    Parameters
    ----------
    model : fitted VineRegressor or VineClassifier
    X, y : optional
        Labelled target rows that the model has not seen. Without them, the page shows held-out
        predictions of the labels that it was adapted with, which a loaded model no longer has.
    coverage : float
        Of the intervals, or of the sets of classes.
    path, title, notes
        As for `html_report`.

    Returns
    -------
    str
        The page.
    """
    if not hasattr(model, "rows_to_label"):
        raise TypeError(
            f"model must be a VineRegressor or VineClassifier; got {type(model).__name__}"
        )
    if (X is None) != (y is None):
        raise ValueError("give both X and y, or neither")
    coverage, models = check_fraction(coverage, "coverage"), model._fitted.models
    outcomes = _held_out(model, coverage) if X is None else _on_rows(model, X, y, coverage)
    parts = list(map(aside, notes))
    for (name, fitted), outcome in zip(models.items(), outcomes, strict=True):
        found: Validation = fitted.validation
        prefix = f"{name}: " if len(models) > 1 else ""
        parts += [heading(f"{prefix}Did adapting help?"), lead(found.headline)]
        parts += [as_html([Section(text) for text in found.warnings]), *_comparison(found)]
        parts += [heading(f"{prefix}Predictions against labels")]
        parts += _accuracy(outcome, name, coverage, fresh=X is not None)
        parts += [heading(f"{prefix}What was assumed"), as_html(_assumptions(found))]
    if (report := model.shift_) is not None:
        headline, *findings = report.sections(10)
        parts += [heading("What changed"), lead(headline.text)]
        parts += [svg(overview(report, figure=Figure())), as_html(findings)]
    return page(title, parts, path)


def _held_out(model: Any, coverage: float) -> list[_Outcome | None]:
    outcomes: list[_Outcome | None] = []
    for checked in model._checked or [None] * len(model._fitted.models):
        if checked is None:
            outcomes.append(None)
        elif checked.conditional is None:
            sets = class_sets(checked.predicted, coverage, model._fitted.model.thresholds)
            outcomes.append(_of_classes(checked.Y, checked.predicted, sets))
        else:
            levels = _kernels.ndtri([[(1 - coverage) / 2, (1 + coverage) / 2]])
            ends = checked.conditional.quantiles(levels)
            outcomes.append(_of_numbers(checked.Y[:, 0], checked.predicted[:, 0], ends))
    return outcomes


def _on_rows(model: Any, X: Any, y: Any, coverage: float) -> list[_Outcome | None]:
    X = in_memory(X, "X")
    if hasattr(model, "classes_"):
        codes = read_classes({"y": in_row_order(y, "y", X)}, np.ones(len(X), bool), model._classes)[
            1
        ]
        if len(codes) != len(X):
            raise ValueError(f"y has {len(codes)} values, and X has {len(X)} rows")
        Y = np.where(codes[:, None] == np.arange(len(model.classes_)), 1.0, 0.0)
        return [_of_classes(Y, model.predict_proba(X), model.predict_set(X, coverage))]
    responses = model._responses(X, y)
    means = model.predict(X).reshape(len(X), -1)
    ends = model.predict_interval(X, coverage).reshape(len(X), -1, 2)
    return [
        _of_numbers(measured(values, name), means[:, j], ends[:, j])
        for j, (name, values) in enumerate(responses.items())
    ]


def _of_numbers(y: Floats, mean: Floats, ends: Floats) -> _Outcome | None:
    known, inside = y == y, (ends[:, 0] <= y) & (y <= ends[:, 1])
    found = _Outcome(y[known, None], mean[known, None], ends[known], inside[known])
    return found if known.any() else None


def _of_classes(Y: Floats, chances: Floats, sets: Flags) -> _Outcome | None:
    known = Y.any(1)
    found = _Outcome(Y[known], chances[known], None, (sets & (Y > 0))[known].sum(1) > 0)
    return found if known.any() else None


def _comparison(found: Validation) -> list[str]:
    if not found.errors:
        return []
    figure = canvas(Figure(), 7, 0.7 + 0.35 * len(found.errors))
    axes, names = plain(figure.add_subplot()), list(found.errors)[::-1]
    for place, name in enumerate(names):
        error, half_width = found.errors[name], 2 * found.standard_errors[name]
        axes.barh(place, error, 0.6, xerr=half_width, color=SOURCE if name == "adapted" else MUTED)
    axes.set_yticks(range(len(names)), [f"{name}: {found.errors[name]:.3g}" for name in names])
    axes.tick_params(labelsize=9)
    axes.set_xlim(left=0)
    axes.set_xlabel(found.metric, size=9)
    return [
        svg(figure),
        aside(
            f"Held-out {found.metric} on {found.n_labelled:,} labelled rows, leaving out "
            f"{found.held_out} in turn. The lines reach two standard errors to each side."
        ),
    ]


def _accuracy(outcome: _Outcome | None, name: str, coverage: float, fresh: bool) -> list[str]:
    if outcome is None:
        return [
            as_html([Section("There is no labelled target row to show. Pass some as X and y.")])
        ]
    Y, predicted, ends, covered = outcome
    rows = [("", "estimate", "95% confidence")]
    if ends is None:
        rows.append(("accuracy", *_share(Y[range(len(Y)), predicted.argmax(1)] > 0)))
    else:
        squares = (Y - predicted)[:, 0] ** 2
        draws = np.random.default_rng(0).choice(squares, (400, min(len(squares), 5000)))
        spread = (draws.mean(1) - squares.mean()) * np.sqrt(draws.shape[1] / len(squares))
        low, high = np.sqrt(squares.mean() + np.quantile(spread, [0.025, 0.975]))
        rows.append(("RMSE", f"{np.sqrt(squares.mean()):.3g}", f"{low:.3g} to {high:.3g}"))
    what = "sets of classes" if ends is None else "intervals"
    rows.append((f"{100 * coverage:g}% {what} cover", *_share(covered)))
    text = f"On {len(Y):,} labelled rows that were given for this report."
    if not fresh:
        text = (
            f"On the {len(Y):,} labelled target rows, each predicted without its own label. The "
            f"{what} were set on these rows, so only fresh rows can confirm their coverage."
        )
    figure = _reliability(Y, predicted) if ends is None else _scatter(outcome, name)
    note = aside("The confidence ranges take the rows to be independent.")
    return [as_html([Section(text, tuple(rows))]), note, svg(figure)]


def _share(flags: Flags) -> tuple[str, str]:
    """With Clopper and Pearson's interval."""
    hits, n = int(flags.sum()), len(flags)
    low = beta.ppf(0.025, hits, n - hits + 1) if hits else 0
    high = beta.ppf(0.975, hits + 1, n - hits) if hits < n else 1
    return f"{hits / n:.0%}", f"{low:.0%} to {high:.0%}"


def _scatter(outcome: _Outcome, name: str) -> Figure:
    rows = systematic_sample(len(outcome.Y), _MOST_DRAWN)
    assert outcome.ends is not None
    y, mean, inside = outcome.Y[rows, 0], outcome.predicted[rows, 0], outcome.covered[rows]
    figure = canvas(Figure(), 6, 4.4)
    axes = plain(figure.add_subplot())
    low, high = outcome.ends[rows].T
    axes.vlines(mean, low, high, SOURCE, alpha=0.2, linewidth=2)
    axes.plot(*[[mean.min(), mean.max()]] * 2, color=SOURCE, linewidth=1)
    entries: dict[str, dict[str, Any]] = {
        "interval": {"color": SOURCE, "alpha": 0.2, "linewidth": 6},
        "label inside": {"color": INK, "marker": ".", "linestyle": "", "markersize": 5},
        "label outside": {"color": CHANGED, "marker": "x", "linestyle": "", "markersize": 5},
    }
    for chosen, key in ((inside, "label inside"), (~inside, "label outside")):
        axes.plot(mean[chosen], y[chosen], **entries[key])
    axes.set_xlabel(f"predicted {label(name)}", size=9)
    axes.set_ylabel(f"observed {label(name)}", size=9)
    legend(figure, entries)
    return figure


def _reliability(Y: Floats, chances: Floats) -> Figure:
    bins = np.minimum(chances.ravel() * _BINS, _BINS - 1).astype(int)
    counts = np.bincount(bins)
    said, seen = (
        np.bincount(bins, v.ravel())[counts > 0] / counts[counts > 0] for v in (chances, Y)
    )
    figure = canvas(Figure(), 5, 4)
    axes = plain(figure.add_subplot())
    axes.plot([0, 1], [0, 1], color=MUTED, linewidth=1)
    half_width = 2 * np.sqrt(said * (1 - said) / counts[counts > 0])
    axes.vlines(
        said,
        (said - half_width).clip(0),
        (said + half_width).clip(0, 1),
        SOURCE,
        alpha=0.2,
        linewidth=6,
    )
    entries: dict[str, dict[str, Any]] = {
        "range of chance": {"color": SOURCE, "alpha": 0.2, "linewidth": 6},
        "observed": {"color": TARGET, "marker": "o", "linestyle": ""},
    }
    axes.plot(said, seen, **entries["observed"])
    axes.set_xlabel("predicted probability of a class", size=9)
    axes.set_ylabel("share of rows with that class", size=9)
    legend(figure, entries)
    return figure


def _assumptions(found: Validation) -> list[Section]:
    parts = []
    if found.hypotheses and found.verdict != "no target":
        weights = sorted(found.hypotheses.items(), key=lambda item: -item[1])
        rows = [(name, f"{weight:.0%}", _MEANINGS.get(name, "")) for name, weight in weights]
        text = "The model averages these hypotheses. Labels also correct the response under each."
        parts.append(Section(text, (("hypothesis", "weight", "meaning"), *rows)))
    shares = [(str(name), f"{share:.0%}") for name, share in list(found.features.items())[:8]]
    return [*parts, Section("The predictions depend most on:", (("column", "share"), *shares))]
