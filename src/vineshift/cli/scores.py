"""A model's errors on labelled rows."""

from typing import Any

import numpy as np

from .console import table

Scores = dict[str, float | None]

_TITLES = {
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R^2",
    "coverage": "{:g}% interval covers",
    "width": "mean width",
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "log_density": "mean log-density",
}


def regression_scores(model: Any, X: Any, y: Any, coverage: float = 0.9) -> Scores:
    return _errors(y, model.predict(X), model.predict_interval(X, coverage))


def _errors(y: Any, mean: Any, ends: Any) -> Scores:
    y = np.asarray(y, float)
    errors, (low, high) = mean - y, np.asarray(ends).T
    return {
        "rmse": float(np.sqrt(np.mean(errors**2))),
        "mae": float(np.mean(np.abs(errors))),
        "r2": float(1 - np.mean(errors**2) / y.var()) if np.ptp(y) else None,
        "coverage": float(np.mean((low <= y) & (y <= high))),
        "width": float(np.mean(high - low)),
    }


def class_scores(model: Any, X: Any, y: Any) -> Scores:
    """A class that the model never saw counts as an error, at a probability of 1e-15."""
    chances = np.asarray(model.predict_proba(X))
    truth = np.asarray(y, object)[:, None] == model.classes_.astype(object)
    return {
        "accuracy": float(truth[np.arange(len(truth)), chances.argmax(1)].mean()),
        "log_loss": float(-np.log((chances * truth).sum(1).clip(1e-15)).mean()),
    }


def log_density(model: Any, X: Any) -> np.ndarray:
    return model.logpdf(X) if hasattr(model, "logpdf") else model.score_samples(X)


def scores_of(model: Any, X: Any, y: Any, coverage: float = 0.9) -> dict[str, Scores]:
    """By response if there are several, and else under an empty name."""
    if y is None:
        return {"": {"log_density": float(log_density(model, X).mean())}}
    if hasattr(model, "classes_"):
        return {"": class_scores(model, X, y)}
    if y.ndim == 1:
        return {"": regression_scores(model, X, y, coverage)}
    means, ends = model.predict(X), model.predict_interval(X, coverage)
    return {
        name: _errors(y[name][known], means[known, j], ends[known, j])
        for j, name in enumerate(model.response_name_)
        if (known := y[name].notna().to_numpy()).any()
    }


def as_json(scores: dict[str, Scores]) -> dict[str, Any]:
    return scores.get("") or {"responses": scores}


def score_table(heading: str, scores: dict[str, Scores], coverage: float = 0.9) -> str:
    """A row for each model."""
    keys = list(next(iter(scores.values())))
    rows = [["", *(_TITLES[key].format(100 * coverage) for key in keys)]]
    rows += [[name, *(_shown(key, own[key]) for key in keys)] for name, own in scores.items()]
    return table(heading, rows)


def _shown(key: str, value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.1%}" if key in ("coverage", "accuracy") else f"{value:.4g}"
