"""A model's errors on labelled rows."""

from typing import Any

import numpy as np

from .console import table

Scores = dict[str, float | None]
Sums = dict[str, float]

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


def log_density(model: Any, X: Any) -> np.ndarray:
    return model.logpdf(X) if hasattr(model, "logpdf") else model.score_samples(X)


def scores_of(model: Any, X: Any, y: Any, coverage: float = 0.9) -> dict[str, Scores]:
    """By response if there are several, and else under an empty name."""
    return merged([sums_of(model, X, y, coverage)])


def sums_of(model: Any, X: Any, y: Any, coverage: float) -> dict[str, Sums]:
    if y is None:
        return {"": _sums(log_density=log_density(model, X))}
    if hasattr(model, "classes_"):
        # A class that the model never saw counts as an error, at a probability of 1e-15.
        chances = np.asarray(model.predict_proba(X))
        truth = np.asarray(y, object)[:, None] == model.classes_.astype(object)
        losses = -np.log((chances * truth).sum(1).clip(1e-15))
        return {"": _sums(accuracy=truth[range(len(truth)), chances.argmax(1)], log_loss=losses)}
    summaries = model._summaries(X, coverage, [])
    means, ends = summaries[..., 0], summaries[..., 1:]
    if np.ndim(y) == 1:
        return {"": _errors(y, means, ends)}
    return {
        name: _errors(y[name][known], means[known, j], ends[known, j])
        for j, name in enumerate(model.response_name_)
        if (known := y[name].notna().to_numpy()).any()
    }


def _sums(**by_row: np.ndarray) -> Sums:
    count = len(next(iter(by_row.values())))
    return {"rows": count} | {name: float(values.sum()) for name, values in by_row.items()}


def _errors(y: Any, mean: Any, ends: Any) -> Sums:
    y = np.asarray(y, float)
    errors, (low, high) = mean - y, np.asarray(ends).T
    return _sums(
        rmse=errors**2, mae=np.abs(errors), r2=(y - y.mean()) ** 2 * bool(np.ptp(y)),
        coverage=(low <= y) & (y <= high), width=high - low,
    ) | {"mean": float(y.mean() if np.ptp(y) else y[0])}  # fmt: skip


def merged(pieces: list[dict[str, Sums]]) -> dict[str, Scores]:
    """The scores of all rows, from the sums of each piece."""
    found = {}
    for name in dict.fromkeys(name for piece in pieces for name in piece):
        own = [piece[name] for piece in pieces if name in piece]
        sums = {key: np.array([part[key] for part in own]) for key in own[0]}
        rows, means = sums.pop("rows"), sums.pop("mean", None)
        scores: dict[str, Any] = {key: float(part.sum() / rows.sum()) for key, part in sums.items()}
        if means is not None:
            means = means - means[0]
            between = np.average((means - np.average(means, weights=rows)) ** 2, weights=rows)
            variance, error = scores["r2"] + float(between), scores["rmse"]
            scores |= {"rmse": error**0.5, "r2": 1 - error / variance if variance else None}
        found[name] = scores
    return found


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
