"""The answer to "did adapting help?"."""

from collections.abc import Mapping
from math import sqrt
from typing import Any

import numpy as np
from scipy.special import stdtrit

from .._io.records import Record, expect
from .._runtime.batching import systematic_sample
from .._runtime.tasks import by_blocks
from .._runtime.types import Floats, Longs, Name
from .averaging import Average, Corrected
from .hypotheses import FEWEST_LABELS, KINDS, NO_CHANGE, TARGET_ONLY
from .model import Function, Stack, chain
from .source import Source

ADAPTED, SOURCE_ONLY = "adapted", "source only"
FORWARD = "later batches"
_CONFIDENCE = 0.975
_NOTABLE_REACH = 1.2
_NOTABLY_ATYPICAL = 0.2
_FAR_BEHIND = 1.5  # times the loss of the labels alone
_CHANCE_ERRORS = 2.5  # rows, by which two classifiers may differ beyond that
_PERMUTED_ROWS = 32
_PERMUTED_ALONE = 12  # columns; the others go in groups that double in size


class Validation(Record, tag="validation"):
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
        What was left out at a time: "rows", "blocks" of consecutive rows or "groups". After
        `update` it is "later batches": errors are of forecasts, and recent ones count most.
    reach : float
        Blocks or groups may show only part of the target. Errors on the whole of it are taken to
        be this many times the held-out ones, and intervals are that much wider.
    typical : bool
        Whether the labelled rows look like a random sample of the target. If not, their errors say
        little about the rest, and the verdict is never "helped".
    assumed : str
        The hypothesis with the most weight.
    hypotheses : dict
        The weights of "no change", "population", "sensors" and "target only".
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
    typical: bool = True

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

    @property
    def headline(self) -> str:
        return _HEADLINES.get(self.verdict, self.verdict)

    @property
    def warnings(self) -> list[str]:
        lines = [] if self.typical else [_ATYPICAL]
        return [*lines, _PARTIAL.format(self.reach)] if self.reach > _NOTABLE_REACH else lines

    def to_dict(self) -> dict[str, Any]:
        """Every attribute, as values that JSON can hold."""
        names = "verdict metric errors standard_errors n_labelled held_out reach typical assumed"
        names += " hypotheses sources features"
        return {name: getattr(self, name) for name in names.split()}

    def __repr__(self) -> str:
        lines = [self.headline]
        if self.errors:
            lines.append(f"Held-out {self.metric} on {self.n_labelled} rows, by {self.held_out}:")
            lines += [
                f"  {name:<12} {error:.4g} +/- {self.standard_errors[name]:.2g}"
                for name, error in self.errors.items()
            ]
        lines += self.warnings
        if self.hypotheses and self.verdict != "no target":
            lines.append(f"Assumed: {self.assumed}")
            lines.append(f"Hypotheses: {_shares(self.hypotheses)}")
        if len(self.sources) > 1:
            lines.append(f"Sources: {_shares(self.sources)}")
        return "\n".join([*lines, f"Features: {_shares(self.features, 6)}"])


_ATYPICAL = "The labelled rows are not typical of the target; label some at random."
_PARTIAL = (
    "The labels show only part of the target; expect about {:.1f} times these errors on the whole."
)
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


def validate_source(source: Source, names: tuple[Name, ...]) -> Validation:
    sample, function = source.sample, source.ensemble.blend
    folds = None if sample.groups is None else source.ensemble.scales[0].task.folds
    return Validation(
        **_comparison(
            {SOURCE_ONLY: source.held_out}, sample.Y, sample.weights, folds, source.classes
        ),
        held_out="rows" if folds is None else "groups",
        assumed=NO_CHANGE,
        hypotheses={kind: float(kind == NO_CHANGE) for kind in KINDS},
        source_labels=source.domains,
        source_weights=source.domain_shares,
        columns=names,
        column_weights=_importances(function, source.features, source.encoder.origins, len(names)),
    ).replace(verdict="no target")


def validate_target(
    prior: Average, corrected: Corrected | None, function: Function, names: tuple[Name, ...]
) -> Validation:
    target, source = prior.target, prior.target.source
    average, kinds = corrected.average if corrected else prior, (corrected or prior).kinds
    if target.given:  # our learners stand in for the user's model, which takes only whole tables
        maps = [None, target.sensors] if target.sensors else [None]
        function = chain(
            Stack((chain(), *(target.through(source.ensemble, m) for m in maps))), function
        )
    by_domain = np.zeros(len(source.domains))
    for hypothesis, weight in zip(average.hypotheses, average.weights, strict=True):
        if hypothesis.domain is not None:
            by_domain[hypothesis.domain] += weight
        elif hypothesis.kind != TARGET_ONLY:
            by_domain += weight * source.domain_shares
    comparison, typical = _comparison({}, np.empty((0, 1)), np.empty(0), None, source.classes), True
    held_out = "rows"
    if corrected:
        labelled, typical = corrected.labelled, corrected.labelled.atypical < _NOTABLY_ATYPICAL
        predictions = _rivals(corrected) | {ADAPTED: corrected.held_out}
        weights, held_out = corrected.weights * corrected.recency, labelled.folds.kind
        if labelled.ages is not None:  # the other models made no forecasts
            predictions, held_out = {k: predictions[k] for k in (SOURCE_ONLY, ADAPTED)}, FORWARD
        comparison = _comparison(
            predictions, labelled.sample.Y, weights, labelled.folds.of_row, source.classes
        )
        if comparison["verdict"] == "helped" and not typical:
            comparison["verdict"] = "unclear"
    return Validation(
        **comparison,
        typical=typical,
        held_out=held_out,
        assumed=max(kinds, key=kinds.__getitem__),
        hypotheses=kinds,
        source_labels=source.domains,
        source_weights=by_domain / (by_domain.sum() or 1),
        columns=names,
        column_weights=_importances(function, target.features, target.origins, len(names)),
    )


def _rivals(corrected: Corrected) -> dict[str, Floats]:
    """Held-out predictions of the labelled rows by the plain alternatives."""
    labelled, target = corrected.labelled, corrected.average.target
    named = dict(zip((h.name for h in labelled.hypotheses), labelled.predictions, strict=True))
    source = target.blend(target.shares)(labelled.inputs)
    # Too few labels to refit on would only move the source's mean, by their share of the rows.
    errors, rows = labelled.sample.Y - source, len(target.source.sample) + len(source) - 1
    pooled = named.get("pooled", source + (errors.sum(0) - errors) / rows)
    return {SOURCE_ONLY: source, TARGET_ONLY: named.get("target", source), "pooled": pooled}


def _comparison(
    predictions: Mapping[str, Floats],
    Y: Floats,
    weights: Floats,
    folds: Longs | None,
    classes: bool,
) -> dict[str, Any]:
    """The verdict, and each model's error with its standard error. Folds are independent."""
    folds = np.arange(len(Y)) if folds is None else np.unique(folds, return_inverse=True)[1]
    count = int(folds.max(initial=0)) + 1
    found: dict[str, Any] = {"verdict": "unverified", "errors": {}, "standard_errors": {}}
    found |= {"metric": "error rate" if classes else "RMSE", "n_labelled": len(Y)}
    if len(Y) < FEWEST_LABELS or count < 2:
        return found
    shares = weights / weights.sum()
    unit = float(max(np.abs(Y - p).max() for p in predictions.values())) or 1.0
    losses = {
        name: 1 - Y[range(len(Y)), p.argmax(1)] if classes else ((Y - p)[:, 0] / unit) ** 2
        for name, p in predictions.items()
    }

    def estimate(loss: Floats) -> tuple[float, float]:
        totals = np.bincount(folds, shares * (loss - shares @ loss))
        return float(shares @ loss), float(np.hypot.reduce(totals) * np.sqrt(count / (count - 1)))

    for name, loss in losses.items():
        mean, error = estimate(loss)
        if not classes:
            mean, error = unit * sqrt(mean), unit * error / (2 * sqrt(mean) or 1)
        found["errors"][name], found["standard_errors"][name] = mean, error
    if ADAPTED in losses:
        gain, error = estimate(losses[SOURCE_ONLY] - losses[ADAPTED])
        slack = _CHANCE_ERRORS / len(Y) if classes else 0
        alone = losses.get(TARGET_ONLY, losses[ADAPTED])
        behind = shares @ losses[ADAPTED] > _FAR_BEHIND * shares @ alone + slack
        clear = abs(gain) > error * stdtrit(count - 1, _CONFIDENCE)
        verdict = "hurt" if gain < 0 else "unclear" if behind else "helped"
        found["verdict"] = verdict if clear else "unclear"
    return found


def _importances(function: Function, features: Floats, origins: Longs, d: int) -> Floats:
    """How far predictions move when a column is permuted, as shares."""
    rows = features[systematic_sample(len(features), 4 * _PERMUTED_ROWS)]
    predicted, filled = function(rows), np.nan_to_num(rows - np.nan_to_num(rows[:1]))
    centred = [part - part.mean(0) for part in (filled, predicted)]
    centred = [part / np.maximum(np.abs(part).max(0), 1e-300) for part in centred]
    related = ((centred[0].T @ centred[1]) ** 2).sum(1) / ((centred[0] ** 2).sum(0) + 1e-100)
    scores = np.bincount(origins, related, d) + 1e-100
    ranks = np.argsort(np.argsort(-scores, kind="stable"))
    doublings = np.log2(np.maximum(ranks / _PERMUTED_ALONE, 1)).astype(int)
    groups = np.minimum(ranks, _PERMUTED_ALONE) + doublings
    own, other = rows[::4], rows[np.random.default_rng(0).permutation(len(rows))][::4]
    chosen = groups[origins] == np.arange(groups.max() + 1)[:, None]
    permuted = np.where(chosen[:, None], other, own)
    moves = by_blocks(function, permuted.reshape(-1, rows.shape[1]))
    moves = moves.reshape(len(permuted), len(own), -1) - predicted[::4]
    shares = np.abs(moves).sum((1, 2))[groups] * (scores / np.bincount(groups, scores)[groups])
    return shares / (shares.sum() or 1)
