"""The contest between hypotheses about how the source carries over to a target."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._numerics.algebra import normalised, stacking_weights
from .._runtime.types import Floats
from .candidate import Candidate, Entry, Formula
from .correction import Corrected, Inherited, Labels, correct, pool
from .folds import Folds
from .hypotheses import Hypotheses, Hypothesis, mapped
from .policies import (
    NO_CHANGE,
    TARGET_ONLY,
    ColumnMap,
)
from .source import Source
from .summary import Sample, Summary
from .validation import FEWEST_LABELS
from .workers import side_by_side

_TARGET_ONLY_PRIOR = 0.15
# No hypothesis is quite true, so a plain posterior would settle on one too soon.
_EVIDENCE_ROWS = 5  # the likelihood counts for this many rows at most
_ERROR_TEMPER = 0.15  # and the held-out squared error for this share of its rows
_STACKING_ROWS = 120  # at which stacking has half the say
CLEAR_LEAD = 0.5  # in the log of held-out squared error


def unverified_entries(source: Source, found: Hypotheses) -> list[Entry]:
    """The source's summaries under each policy.

    With no labels to say which member extrapolates best, all that are any good get a say, and the
    more so the stranger the target looks.
    """
    entries, hedge = [], np.clip(0.2 + 2.5 * found.strangeness, 0.2, 1)
    for h in found.shifted:
        summary = source.learned[h.source].summaries[h.scale]
        errors = summary.member_errors + 1e-12
        shares = normalised(-np.log(errors) - errors / errors.min() / 8)
        formula = Formula.of(
            summary, summary.blend + hedge * (summary.members @ shares - summary.blend)
        )
        candidate = Candidate(h.column_map, formula, summary.error**0.5, summary.ceiling)
        entries.append(Entry(summary.view, candidate, h.policy, h.source, h.prior))
    return entries


@dataclass(frozen=True)
class Contest:
    """The labelled rows that judge the candidates."""

    sample: Sample
    folds: Folds
    noise_shape: Floats

    def labels(self, summary: Summary) -> Labels:
        output, sample = summary.view.output, self.sample
        shape = np.ones(len(sample.y)) if len(output.bent) else self.noise_shape
        return Labels(output(sample.y[:, None])[:, 0], sample.weights, *self.folds[1:], shape)

    def entries(self, source: Source, found: Hypotheses) -> list[Entry]:
        """Each hypothesis corrected by the labels, and on each scale one with no source."""
        alone = [
            h._replace(policy=TARGET_ONLY, prior=_TARGET_ONLY_PRIOR / len(found.unchanged))
            for h in found.unchanged * (len(self.sample.y) >= FEWEST_LABELS)
        ]
        alike: dict[tuple[int, int, ColumnMap | None], list[Hypothesis]] = {}
        for h in [*found.with_labels(), *found.unchanged, *alone]:
            alike.setdefault((h.source, h.scale, h.column_map), []).append(h)

        def enter(group: list[Hypothesis]) -> list[Entry]:
            first = group[0]
            summary = source.learned[first.source].summaries[first.scale]
            Z = mapped(summary.view, first.column_map, summary.view.inputs(self.sample.X))
            inherited, labels = Inherited.at(summary, Z), self.labels(summary)
            outline, entries = first.outline.under(first.column_map), []
            for h in group:
                if h.policy == NO_CHANGE:
                    fit = pool(summary, Z, inherited, labels)
                else:
                    start = None if h.policy == TARGET_ONLY else inherited
                    fit = correct(summary, Z, start, outline, labels)
                entries.append(self._entry(summary, h, fit, labels))
            return entries

        groups = side_by_side(enter, list(alike.values()), "hypotheses", len(self.sample.y) > 30)
        return [entry for group in groups for entry in group]

    def _entry(self, summary: Summary, h: Hypothesis, fit: Corrected, labels: Labels) -> Entry:
        view, ceiling = summary.view, max(summary.ceiling, float(labels.y.max()))
        noise = float(np.sqrt(np.average((labels.y - fit.held_out) ** 2, weights=labels.weights)))
        noise = min(noise, 1.0)
        # Likelihoods on different scales compare once they are densities of the response itself.
        slopes, folds = view.output.log_slope(self.sample.y), self.folds.of_row
        left_out = slopes if folds is None else np.bincount(folds, slopes)[folds]
        evidence = fit.evidence + slopes.sum() - np.r_[left_out, 0]
        candidate = Candidate(h.column_map, fit.formula, noise, ceiling)
        held_out = view.output.restore(fit.held_out, noise, ceiling)
        return Entry(
            view,
            candidate,
            h.policy,
            -1 if h.policy == TARGET_ONLY else h.source,
            h.prior,
            held_out,
            evidence,
        )

    def lead(self, entries: list[Entry], others: list[Entry]) -> float:
        """The log of the least held-out squared error among `others`, over that among `entries`."""
        errors = self.sample.y - np.array([e.held_out for e in [*entries, *others]])
        losses = _relative(errors, errors) ** 2 @ self.sample.weights + 1e-9
        return float(np.log(losses[len(entries) :].min() / losses[: len(entries)].min()))

    def weigh(self, entries: list[Entry], elsewhere: Floats | None = None) -> tuple[Floats, Floats]:
        """The entries' weights, and the errors of the blend when it is weighted without each fold.

        Few labels weigh by a tempered posterior. Many can afford stacking, which also finds
        candidates that complement each other. `elsewhere` has each entry's predictions of typical
        target rows.
        """
        n, errors = len(self.sample.y), self.sample.y - np.array([e.held_out for e in entries])
        relative = _relative(errors, errors)
        scored = [k for k, e in enumerate(entries) if e.evidence is not None]
        priors = np.log([[entries[k].prior + 1e-100] for k in scored])
        support = self._support([entries[k] for k in scored], relative[scored])
        if elsewhere is not None and n >= FEWEST_LABELS:
            # Labels say little about rows on which the entries differ far more than on them.
            rivals = normalised(priors[:, 0] + 0.3 * support[:, n])
            here, there = (
                np.mean(rivals @ (values - rivals @ values) ** 2) + 1e-100
                for values in (relative[scored], _relative(elsewhere[scored], errors))
            )
            support *= np.clip(here / there, 0.2, 1)
        shares = np.zeros((len(entries), n + 1))
        shares[scored] = normalised(priors + support)
        stacked = n**2 / (n**2 + _STACKING_ROWS**2)
        if own := [e for e in entries if e.evidence is None]:
            # The target's own summaries have no likelihood, so only stacking gives them a say.
            lead = self.lead(own, [entries[k] for k in scored])
            if lead > CLEAR_LEAD:
                stacked = max(stacked, -np.expm1(-_ERROR_TEMPER * n / 2 * lead))
        if own or stacked > 0.2:
            best = stacking_weights(relative.T, self.sample.weights, 1 / n)
            shares += stacked * (best[:, None] - shares)
        return shares[:, n], (shares[:, :n] * errors).sum(0)

    def _support(self, entries: list[Entry], errors: Floats) -> Floats:
        """The log of the labels' support for each entry: without each row's fold, then with all."""
        n, folds, squares = errors.shape[1], self.folds.of_row, self.sample.weights * errors**2
        totals = squares.sum(1, keepdims=True)
        left_out = squares if folds is None else squares @ (folds[:, None] == folds)
        losses = np.log(np.c_[np.maximum(totals - left_out, 0), totals] + 1e-9)
        evidence = min(1, _EVIDENCE_ROWS / n) * np.array([e.evidence for e in entries])
        # Across scales, likelihood mostly judges the noise's shape, which the mean does not need.
        bent = np.array([len(e.view.output.bent) > 0 for e in entries])
        for side in (side for side in (bent, ~bent) if side.any()):
            evidence[side] -= 0.8 * evidence[side].max(0)
        return evidence - _ERROR_TEMPER * max(n - 3, 0) / 2 * losses


def _relative(values: Floats, errors: Floats) -> Floats:
    """Values in a unit of the entries' `errors`, in which their squares stay finite."""
    return np.clip(values / (np.abs(errors).max(1).min() or 1.0), -1e50, 1e50)
