"""A regressor's predictions with their intervals."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .._data.index import in_row_order
from .._data.labels import measured, name_of
from .._runtime.batching import systematic_sample
from .._runtime.checks import check_option, check_vector
from ._style import CHANGED, INK, SOURCE, canvas, label, legend, plain

_MOST_ROWS = 300


def predictions(
    model: Any,
    X: Any,
    y: Any = None,
    coverage: float = 0.9,
    *,
    order: str = "prediction",
    figure: Figure | None = None,
) -> Figure:
    """Predictions and their intervals, with the observed values if there are any.

    Of a long table, 300 evenly spaced rows are drawn. The share inside the interval counts all.

    Parameters
    ----------
    model : fitted VineRegressor
    X : array or data frame
    y : array, optional
        NaN where a row is unlabelled.
    coverage : float
    order : {"prediction", "rows"}
        Along the horizontal axis. "rows" suits a time series.
    figure : Figure, optional
    """
    check_option(order, "order", ("prediction", "rows"))
    if not hasattr(model, "predict_interval"):
        raise ValueError("model must be a regressor; model_report draws a classifier")
    centre = model.predict(X)
    if np.ndim(centre) > 1:
        raise ValueError("model has several responses; model_report draws each of them")
    low, high = np.asarray(model.predict_interval(X, coverage)).T
    n = len(centre)
    observed = np.full(n, np.nan)
    if y is not None:
        observed = measured(check_vector(in_row_order(y, "y", X), "y", n), name_of(y))
    outside = (observed < low) | (observed > high)
    places = systematic_sample(n, _MOST_ROWS)
    rows = np.argsort(centre, kind="stable")[places] if order == "prediction" else places
    figure = canvas(figure, 8, 3.8)
    axes = plain(figure.add_subplot())
    width = min(8, 480 / len(rows))
    axes.vlines(places, low[rows], high[rows], SOURCE, alpha=0.22, linewidth=width)
    axes.plot(places, centre[rows], color=SOURCE, linewidth=1.4, marker="_" if n == 1 else "")
    entries: dict[str, dict[str, Any]] = {
        "prediction": {"color": SOURCE},
        f"{100 * coverage:g}% interval": {"color": SOURCE, "alpha": 0.22, "linewidth": 7},
    }
    if labelled := np.count_nonzero(~np.isnan(observed)):
        share = outside.sum() / labelled
        for text, chosen, style in (
            (f"inside ({1 - share:.0%})", ~outside, {"color": INK, "marker": "."}),
            (f"outside ({share:.0%})", outside, {"color": CHANGED, "marker": "x"}),
        ):
            entries[text] = {**style, "linestyle": "", "markersize": 4}
            axes.plot(places[chosen[rows]], observed[rows][chosen[rows]], **entries[text])
    axes.set_xlabel("rows, by rising prediction" if order == "prediction" else "row", size=9)
    axes.set_ylabel(
        label(getattr(y, "name", None) or getattr(model, "response_name_", "y")), size=9
    )
    axes.margins(x=0.01)
    legend(figure, entries)
    return figure
