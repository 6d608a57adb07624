"""Fitting class probabilities on a source, and adapting them to a target."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._data.domains import Domains, Rows
from .._data.schema import Schema
from .._numerics.algebra import matern, normalised, squared_norms
from .._runtime.batching import systematic_sample
from .._runtime.types import Floats
from ..adaptation.sources import SourceRows
from ..shift.detect import shift_report
from ..shift.report import ShiftReport
from .averaging import average, draws_from
from .classes import ClassMixture, ClassSource, ClassSummary, Link, Scorer
from .discriminant import fit_discriminant
from .features import Encoder, Filler, Scale, leverage_weights
from .folds import Folds, find_folds
from .hypotheses import Ground, Hypotheses, Hypothesis, hypotheses, mapped, source_sets
from .policies import NO_CHANGE, POPULATION, SENSORS, TARGET_ONLY
from .process import EXACT_ROWS, learn_process
from .regressor import Settings, thinned_source, thinned_target
from .summary import FOLDS, Expansion, Sample, View
from .validation import ADAPTED, FEWEST_LABELS, SOURCE_ONLY, Validation, compare_losses
from .workers import side_by_side

_JUDGING_ROWS = 1500
_LINEAR_SHARES = (0.05, 0.2, 0.5, 0.9)
_LINK_ROWS = 8  # what the source's rows count for in fitting the target's link
_DRAWS = draws_from(
    {
        "posterior": (0.2, -0.5, 0.7),
        "own": (0.2, -1.5, 1.5),
        "offset": (0.4, -2, 0),
        "noise": (0, -2, 0),
    },
    48,
)


class _Entry(NamedTuple):
    hypothesis: Hypothesis
    scorer: Scorer
    held_out: Floats | None = None  # probabilities of the labelled rows


def fit_classes(
    domains: Domains, n_classes: int, settings: Settings, source: ClassSource | None = None
) -> tuple[ClassMixture, ClassSource]:
    """The model and its fitted source, which is reused if given. The response holds class codes."""
    schema, target = domains.schema, domains.target
    if target is not None:
        target, labelled = thinned_target(target, settings.seed)
    if source is None:
        rows = thinned_source(domains.source, settings.seed)
        source = _fit_source(schema, rows, target, n_classes, settings.seed)
    if target is None:
        entries = [
            _Entry(
                Hypothesis(0, k, NO_CHANGE, None, share, outline),
                source.summaries[0][k].scorer(None),
            )
            for k, (share, outline) in enumerate(
                zip(source.grounds[0].shares, source.grounds[0].outlines, strict=True)
            )
        ]
        scores = compare_losses({SOURCE_ONLY: source.mistakes}, source.weights, None)[1:]
        findings = ("no target", *scores, len(source.weights), "rows", NO_CHANGE)
        return _mixture(source, entries, source.grounds[0].shares, findings, None), source
    report = shift_report(domains, settings.alpha)
    X = source.encoder(target.X)
    found = hypotheses(source.places, source.encoder, X, report, settings.assume)
    if len(labelled):
        entries, weights, measured = _hold_contest(source, found, labelled, n_classes)
    else:
        entries = [
            _Entry(h, source.summaries[h.source][h.scale].scorer(h.column_map))
            for h in found.shifted
        ]
        weights = np.array([h.prior for h in found.shifted])
        measured = ("unverified", {}, {}, 0, "rows")
    return _mixture(source, entries, weights, (*measured, found.assumed), report), source


def _fit_source(
    schema: Schema, rows: Rows, target: Rows | None, n_classes: int, seed: int
) -> ClassSource:
    assert rows.y is not None
    encoder = Encoder.fit(schema, rows.X if target is None else np.r_[rows.X, target.X])
    sample = Sample.of(encoder(rows.X), rows.y, rows.weights)
    others = sample.X if target is None else encoder(target.X)
    domains, sets = source_sets(rows.domain, sample.rows)
    fits = [_learn(sample[chosen], others, n_classes, shares, seed) for chosen, shares in sets]
    summaries, grounds, held_out = zip(*fits, strict=True)
    mistakes = 1.0 * (held_out[0].argmax(1) != sample.y)
    kept = SourceRows.of(schema, rows, len(rows))
    return ClassSource(kept, encoder, domains, summaries, grounds, mistakes, sample.weights)


def _learn(
    sample: Sample, others: Floats, n_classes: int, domain_shares: Floats, seed: int
) -> tuple[tuple[ClassSummary, ...], Ground, Floats]:
    flags = 1.0 * (sample.y[:, None] == np.arange(n_classes))
    frequencies = sample.weights @ flags / sample.weights.sum()

    def summarise(inputs: Scale) -> tuple[ClassSummary, Floats]:
        rng, Z = np.random.default_rng(seed), inputs(sample.X)
        filler = Filler.fit(Z, np.random.default_rng(seed))
        Z, y = filler(Z), flags - frequencies
        weights = sample.weights * leverage_weights(Z)
        process, scores = learn_process(Z, y, weights, rng)
        view = View(
            inputs, Scale.unit(), filler, Expansion(process.relevance, process.centres), None
        )
        # Folds share each class out evenly, whatever the order of the rows.
        folds = np.argsort(np.lexsort((squared_norms(Z).round(6), sample.y))) % FOLDS
        discriminant, linear = fit_discriminant(Z, flags, weights, folds)
        blends = [(1 - share) * (scores + frequencies) + share * linear for share in _LINEAR_SHARES]
        losses = [Link.losses(blend, sample) for blend in blends]
        best = int(np.argmin(np.min(losses, axis=1)))
        summary = ClassSummary(
            view, process, frequencies, losses[best], discriminant, _LINEAR_SHARES[best]
        )
        return summary, Link.best(losses[best])(blends[best])

    plain, bent = Scale.fit_both(sample.X, others)
    scales, quick = [plain, bent][: 1 + bool(len(bent.bent))], 200 < len(flags) <= EXACT_ROWS
    summaries, held_out = zip(*side_by_side(summarise, scales, "summaries", quick), strict=True)
    shares = normalised(-30 * np.array([summary.link_losses.min() for summary in summaries]))
    ground = Ground.of([summary.view for summary in summaries], sample.X, shares, domain_shares)
    return summaries, ground, np.tensordot(shares, held_out, 1)


def _hold_contest(
    source: ClassSource, found: Hypotheses, labelled: Rows, n_classes: int
) -> tuple[list[_Entry], Floats, tuple[Any, ...]]:
    """The entries, their weights, and the held-out findings for `Validation`."""
    assert labelled.y is not None
    sample = Sample.of(source.encoder(labelled.X), labelled.y, labelled.weights)
    sample = sample[systematic_sample(len(sample.y), _JUDGING_ROWS)]
    n, codes = len(sample.y), sample.y.astype(int)
    unadapted = sum(
        share * (scorer := s.scorer(None)).link(scorer.scores(s.view, s.view.inputs(sample.X)))
        for s, share in zip(source.summaries[0], source.grounds[0].shares, strict=True)
    )
    groups = None if labelled.groups is None else labelled.groups[sample.rows]
    folds = find_folds(groups, sample.X, sample.y, np.zeros(n))
    alone = [h._replace(policy=TARGET_ONLY, prior=0.05) for h in found.unchanged]
    everyone = [*found.with_labels(), *found.unchanged, *alone * (n >= FEWEST_LABELS)]
    entries = list(
        side_by_side(
            lambda h: _correct(source.summaries[h.source][h.scale], h, sample, folds),
            everyone, "hypotheses", n > 30,
        )
    )  # fmt: skip

    def weigh(policy: str | None) -> tuple[Floats, Floats]:
        """Weights by a tempered posterior, and the mistakes made without each row's fold."""
        chosen = [e for e in entries if policy in (None, e.hypothesis.policy)]
        held_out = np.array([e.held_out for e in chosen])
        logs = np.log(held_out[:, np.arange(n), codes]) * sample.weights * min(1, 3 / np.sqrt(n))
        totals = logs.sum(1) + np.log([e.hypothesis.prior + 1e-100 for e in chosen])
        own = logs if folds.of_row is None else logs @ (folds.of_row[:, None] == folds.of_row)
        mixed = (normalised(totals[:, None] - own)[:, :, None] * held_out).sum(0)
        return normalised(totals), 1.0 * (mixed.argmax(1) != codes)

    weights, mistakes = weigh(None)
    losses = {}
    if n >= FEWEST_LABELS:
        losses = {
            SOURCE_ONLY: 1.0 * (np.argmax(unadapted, 1) != codes),
            TARGET_ONLY: weigh(TARGET_ONLY)[1],
            "pooled": weigh(NO_CHANGE)[1],
            ADAPTED: mistakes,
        }
    scores = compare_losses(losses, sample.weights, folds.of_row)
    return entries, weights, (*scores, n, folds.kind)


def _correct(summary: ClassSummary, h: Hypothesis, sample: Sample, folds: Folds) -> _Entry:
    """The summary plus a process on the labelled rows, as in `correction`."""
    view, process, base = summary.view, summary.process, summary.scorer(h.column_map)
    standard = view.inputs(sample.X)
    Z, keeps = mapped(view, h.column_map, standard), float(h.policy != TARGET_ONLY)
    flags = 1.0 * (sample.y[:, None] == np.arange(len(summary.frequencies)))
    points = Z * process.relevance
    residuals = flags - (base.scores(view, standard) if keeps else 1 / flags.shape[1])
    covariance, explained = process.covariance(points)
    own = matern(points, points, process.trend)
    contrast = max(np.median(own.diagonal() - own.mean(1)), 0.05)
    size = (np.minimum(residuals**2, 1).sum() + 0.25) / (residuals.size + flags.shape[1])
    sizes = np.column_stack(
        [_DRAWS["posterior"] * keeps, _DRAWS["own"] * size / contrast, _DRAWS["offset"] * size]
    )
    noises = _DRAWS["noise"] * size
    if h.policy == NO_CHANGE:
        sizes, noises = (
            np.array([[1.0, 0, 0]]),
            np.array([process.amplitude * process.noise + 1e-6]),
        )
    grams = np.array([covariance, own, np.ones_like(own)])
    fit = average(grams, sizes, noises[:, None] / sample.weights, residuals, folds.of_row)

    revised = process.amplitude * fit.coefficients[0]
    shared = keeps * base.coefficients - process.root.T @ (explained.T @ revised)
    local = revised + fit.coefficients[1]
    (first, first_slopes), (second, second_slopes) = (
        process.linear_part(shared), process.linear_part(local, points)
    )  # fmt: skip
    level = (1 - base.discriminant_share) * summary.frequencies if keeps else 1 / flags.shape[1]
    held_out = flags - fit.errors
    link = Link.best(_LINK_ROWS * summary.link_losses + len(Z) * Link.losses(held_out, sample))
    scorer = Scorer(
        h.column_map, level + first + second + fit.coefficients[2].sum(0),
        first_slopes + second_slopes, shared if keeps else shared[:0],
        Expansion(process.relevance, points), local, link, base.discriminant,
        keeps * base.discriminant_share,
    )  # fmt: skip
    return _Entry(h, scorer, link(held_out))


def _mixture(
    source: ClassSource,
    entries: list[_Entry],
    weights: Floats,
    findings: tuple[Any, ...],
    report: ShiftReport | None,
) -> ClassMixture:
    weights = np.where(weights >= min(0.01, weights.max()), weights, 0)
    policies = dict.fromkeys((NO_CHANGE, POPULATION, SENSORS, TARGET_ONLY), 0.0)
    by_domain, by_feature = np.zeros(len(source.domains)), np.zeros(len(source.encoder.origins))
    by_view: dict[View, list[tuple[Scorer, float]]] = {}
    for (h, scorer, _), weight in zip(entries, (weights / weights.sum()).tolist(), strict=True):
        if weight:
            view = source.summaries[h.source][h.scale].view
            by_view.setdefault(view, []).append((scorer, weight))
            policies[h.policy] += weight
            by_domain += weight * (h.policy != TARGET_ONLY) * source.grounds[h.source].domain_shares
            by_feature += weight * view.expansion.relevance / (view.expansion.relevance.sum() or 1)
    names = source.kept.schema.names
    by_column = np.bincount(source.encoder.origins, by_feature, len(names)).astype(float)
    verdict, errors, standard_errors, n_labelled, held_out, assumed = findings
    validation = Validation(
        verdict, errors, standard_errors, "error rate", n_labelled, held_out, assumed, policies,
        source.domains, by_domain / (by_domain.sum() or 1), names, by_column,
    )  # fmt: skip
    return ClassMixture(
        source.encoder,
        tuple(by_view),
        tuple(tuple(scorer for scorer, _ in group) for group in by_view.values()),
        tuple(np.array([weight for _, weight in group]) for group in by_view.values()),
        validation,
        report,
    )
