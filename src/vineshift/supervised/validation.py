"""The answer to "did adapting help?"."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import stdtrit

from .._io.records import Record, expect
from .._runtime.types import Floats, Longs, Name

ADAPTED, SOURCE_ONLY = "adapted", "source only"
FEWEST_LABELS = 3


class Validation(Record, tag="regression.validation"):
    """Held-out errors on the labelled target rows, and what the model relies on. Print it.

    Attributes
    ----------
    verdict : str
        "helped", "hurt" or "unclear": the adapted model against the source's alone, at 95%
        confidence. "unverified" with fewer than three labels, "no target" after a plain fit, and
        "not measured" for the methods "paper" and "gaussian".
    errors, standard_errors : dict
        By model: "source only", "target only", "pooled" and "adapted". The measure is `metric`.
        A plain fit has "source only", on its own rows.
    metric : str
    n_labelled : int
    held_out : str
        What was left out at a time: "rows", "blocks" of consecutive rows or "groups".
    reach : float
        Blocks or groups may show only part of the target. Errors on the whole of it are taken to
        be this many times the held-out ones, and intervals are that much wider.
    assumed : str
        What the inputs alone suggest, or `assume` said: "population", "sensors" or "no change".
    hypotheses : dict
        The weight of each hypothesis.
    sources : dict
        The share of each source domain in what was taken from the source.
    features : dict
        Each column's share in the sensitivity of the prediction.
    """

    verdict: str
    errors: dict[str, float]
    standard_errors: dict[str, float]
    metric: str
    n_labelled: int
    held_out: str
    assumed: str
    hypotheses: dict[str, float]
    source_labels: Longs
    source_weights: Floats
    columns: tuple[Name, ...]
    column_weights: Floats
    reach: float = 1.0

    def check(self) -> None:
        expect(self.errors.keys() == self.standard_errors.keys(), "validation errors")
        expect(self.source_labels.shape == self.source_weights.shape, "source weights")
        expect(self.source_labels.ndim == 1, "source weights")
        expect(self.column_weights.shape == (len(self.columns),), "feature weights")

    @property
    def sources(self) -> dict[int, float]:
        return dict(zip(self.source_labels.tolist(), self.source_weights.tolist(), strict=True))

    @property
    def features(self) -> dict[Name, float]:
        order = np.argsort(-self.column_weights, kind="stable")
        return {self.columns[j]: float(self.column_weights[j]) for j in order}

    def to_dict(self) -> dict[str, Any]:
        """Every attribute, as values that JSON can hold."""
        names = "verdict metric errors standard_errors n_labelled held_out reach assumed"
        return {
            name: getattr(self, name)
            for name in [*names.split(), "hypotheses", "sources", "features"]
        }

    def __repr__(self) -> str:
        lines = [_HEADLINES.get(self.verdict, self.verdict)]
        if self.errors:
            lines.append(f"Held-out {self.metric} on {self.n_labelled} rows, by {self.held_out}:")
            lines += [
                f"  {name:<12} {error:.4g} +/- {self.standard_errors[name]:.2g}"
                for name, error in self.errors.items()
            ]
        if self.reach > 1.2:
            lines.append(
                f"The labels show only part of the target; expect about {self.reach:.1f} times "
                "these errors on the whole."
            )
        if self.hypotheses and self.verdict != "no target":
            lines.append(f"Assumed from the inputs: {self.assumed}")
            lines.append(f"Hypotheses: {_shares(self.hypotheses)}")
        if len(self.sources) > 1:
            lines.append(f"Sources: {_shares(self.sources)}")
        return "\n".join([*lines, f"Features: {_shares(self.features, 6)}"])


_HEADLINES = {
    "helped": "Adapting helped.",
    "hurt": "Adapting hurt.",
    "unclear": "Adapting made no clear difference.",
    "unverified": "Adaptation is unverified: it takes three labelled target rows to check it.",
    "not measured": "This method does not measure its held-out error.",
    "no target": "There was no target to adapt to.",
}


def _shares(weights: Mapping[Any, float], most: int = 12) -> str:
    return ", ".join(f"{name} {weight:.0%}" for name, weight in list(weights.items())[:most])


def compare_losses(
    losses: Mapping[str, Floats], weights: Floats, folds: Longs | None
) -> tuple[str, dict[str, float], dict[str, float]]:
    """The verdict, and each model's mean loss with its standard error. Folds are independent."""
    folds = np.arange(len(weights)) if folds is None else np.unique(folds, return_inverse=True)[1]
    shares, count = weights / weights.sum(), int(folds.max(initial=0)) + 1
    if len(weights) < FEWEST_LABELS or count < 2:
        return "unverified", {}, {}

    def estimate(loss: Floats) -> tuple[float, float]:
        mean = float(shares @ loss)
        totals = np.bincount(folds, shares * (loss - mean))
        return mean, float(np.hypot.reduce(totals) * np.sqrt(count / (count - 1)))

    means, errors = zip(*map(estimate, losses.values()), strict=True)
    verdict = "no target"
    if ADAPTED in losses:
        gain, doubt = estimate(losses[SOURCE_ONLY] - losses[ADAPTED])
        clear = abs(gain) > doubt * stdtrit(count - 1, 0.975)
        verdict = "unclear" if not clear else "helped" if gain > 0 else "hurt"
    return verdict, dict(zip(losses, means, strict=True)), dict(zip(losses, errors, strict=True))


def compare_errors(
    errors: Mapping[str, Floats], weights: Floats, folds: Longs | None
) -> tuple[str, dict[str, float], dict[str, float]]:
    """As `compare_losses`, for root mean squared errors."""
    unit = max((float(np.abs(e).max(initial=0)) for e in errors.values()), default=0) or 1.0
    squares = {name: (e / unit) ** 2 for name, e in errors.items()}
    verdict, means, doubts = compare_losses(squares, weights, folds)
    roots = {name: float(np.sqrt(mean)) for name, mean in means.items()}
    return (
        verdict,
        {name: unit * root for name, root in roots.items()},
        {name: unit * doubts[name] / (2 * root or 1) for name, root in roots.items()},
    )
