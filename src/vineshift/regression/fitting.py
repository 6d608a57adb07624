"""From a fitted source and a target's rows to the fitted default regressor."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from .._data.domains import Rows
from .._runtime.batching import systematic_sample
from .._runtime.types import Floats
from ..shift.report import ShiftReport
from .calibration import FEW_LABELS, Calibration, calibrate, doubt
from .candidate import Candidate, Entry, Formula
from .contest import CLEAR_LEAD, Contest, unverified_entries
from .features import wild_response_weights
from .folds import find_folds
from .hypotheses import Hypotheses, hypotheses, mapped
from .mixture import Blend, Mixture
from .policies import NO_CHANGE, POPULATION, SENSORS, TARGET_ONLY, ColumnMap, probes
from .response import ResponseVine, summary_knots
from .source import Source, learn
from .summary import FOLDS, Sample, View
from .validation import ADAPTED, SOURCE_ONLY, Validation, compare_errors
from .workers import side_by_side

_JUDGING_ROWS = 1000  # labelled rows that correct and weigh the candidates
_OWN_SUMMARY_ROWS = 80  # labelled rows from which the target gets summaries of its own
# With fewer they are tried if the source is of little use, and kept if they clearly lead.
_FEWEST_OWN_ROWS = 20
_SLIGHT_LEAD = 0.2
_LEAST_WEIGHT = 0.01
_FEW_ROWS = 48


def plain(source: Source, linked: bool) -> Mixture:
    """The model of the source itself. Without `linked` the response vine has no copula."""
    entries = source.learned[0].entries(POPULATION, 0)
    entries, weights = _pruned(entries, np.array([e.prior for e in entries]))
    scores = compare_errors({SOURCE_ONLY: source.errors}, source.weights, source.folds)[1:]
    X, kind = (
        source.encoder(probes(source.kept.X, _FEW_ROWS)),
        "rows" if source.folds is None else "groups",
    )
    validation = _validation(
        source, entries, weights, X, ("no target", *scores), len(source.errors), kind, NO_CHANGE
    )
    response = ResponseVine.fit(source.knots, source.residuals, None, linked)
    return Mixture(
        source.encoder, _blend(source, entries, weights), source.surroundings,
        source.spread, response, validation, None,
    )  # fmt: skip


def adapted(
    source: Source, target: Rows, labelled: Rows, report: ShiftReport, assume: str, linked: bool
) -> Mixture:
    """The model of the target. `labelled` holds those of its rows that have a response."""
    encoder = source.encoder
    X = Sample.of(encoder(target.X), np.zeros(len(target)), target.weights).X
    found = hypotheses([(s.ground, s.views) for s in source.learned], encoder, X, report, assume)
    scores: tuple[Any, ...] = ("unverified", {}, {})
    contest, errors, typical = None, np.empty(0), probes(X)
    if len(labelled):
        contest, everyone, source_errors = _hold_contest(source, labelled, found)
        entries = [entry for entry in everyone if entry.prior > 0 or entry.policy != NO_CHANGE]
    else:
        entries = unverified_entries(source, found)
    predicted = _predictions(entries, typical)
    if contest:
        weights, errors = contest.weigh(entries, predicted)
        scores = _scores(contest, everyone, source_errors, errors)
    else:
        weights = np.array([entry.prior for entry in entries])
    kept, kept_weights = _pruned(entries, weights)
    blend, knots = _blend(source, kept, kept_weights), summary_knots(weights @ predicted)

    sizes = Calibration(source.surroundings, source.spread.copy())
    if weights @ [entry.policy == SENSORS for entry in entries] > 0.5:
        column_map = next(h.column_map for h in found.shifted if h.policy == SENSORS)
        sizes = sizes._replace(surroundings=source.surroundings.replace(column_map=column_map))
    if len(errors) < FEW_LABELS:
        sizes.spread[0] += doubt(source, predicted, weights, found.strangeness)
    if contest:
        sizes = calibrate(source, sizes, contest, errors, typical, knots)
    response = ResponseVine.fit(knots, source.residuals, sizes.residuals, linked)
    held_out = contest.folds.kind if contest else "rows"
    validation = _validation(
        source,
        kept,
        kept_weights,
        probes(X, _FEW_ROWS),
        scores,
        len(errors),
        held_out,
        found.assumed,
    ).replace(reach=sizes.reach)
    return Mixture(encoder, blend, sizes.surroundings, sizes.spread, response, validation, report)


def _hold_contest(
    source: Source, labelled: Rows, found: Hypotheses
) -> tuple[Contest, list[Entry], Floats]:
    """The contest, its entries, and the errors of the source's model as it stands."""
    assert labelled.y is not None
    everything = Sample.of(source.encoder(labelled.X), labelled.y, labelled.weights)
    n = len(everything.y)
    judged = systematic_sample(n, _JUDGING_ROWS)
    sample, pooled = everything[judged], source.learned[0]
    predicted = pooled.predict(sample.X)
    groups = None if labelled.groups is None else labelled.groups[sample.rows]
    folds = find_folds(groups, everything.X, everything.y, sample.y - predicted)
    heights = source.surroundings.level(predicted)
    shape = np.exp(2 * np.clip(source.spread[1], 0, 1) * (heights - heights.mean()))
    tame = wild_response_weights(sample.y, (sample.y - predicted) / np.sqrt(shape))
    contest = Contest(replace(sample, weights=sample.weights * tame), folds, shape)
    entries = contest.entries(source, found)
    alone = [e for e in entries if e.policy == TARGET_ONLY]
    borrowing = [e for e in entries if e.policy != TARGET_ONLY]
    # A lead on dependent rows, or on fewer rows than features, is too often luck.
    enough = folds.of_row is None and n >= max(_FEWEST_OWN_ROWS, sample.X.shape[1])
    if n >= _OWN_SUMMARY_ROWS or (enough and contest.lead(borrowing, alone) < _SLIGHT_LEAD):
        if folds.kind == "groups":
            everything = everything.grouped(labelled.groups)
        elif folds.kind == "blocks":
            everything = everything.grouped(np.arange(len(labelled)) * FOLDS // len(labelled))
        learned, held_out = learn(everything, source.seed)
        own = zip(learned.entries(TARGET_ONLY, -1), held_out[judged].T, strict=True)
        fresh = [entry._replace(held_out=predicted) for entry, predicted in own]
        if n >= _OWN_SUMMARY_ROWS or contest.lead(fresh, entries) > CLEAR_LEAD:
            entries += fresh
    return contest, entries, sample.y - predicted


def _scores(
    contest: Contest, entries: list[Entry], source_errors: Floats, errors: Floats
) -> tuple[Any, ...]:
    alone = [e for e in entries if e.policy == TARGET_ONLY]
    if not alone:
        return "unverified", {}, {}
    table = {
        SOURCE_ONLY: source_errors,
        TARGET_ONLY: contest.weigh(alone)[1],
        "pooled": contest.weigh([e for e in entries if e.policy == NO_CHANGE])[1],
        ADAPTED: errors,
    }
    return compare_errors(table, contest.sample.weights, contest.folds.of_row)


def _predictions(entries: list[Entry], X: Floats) -> Floats:
    def predict(entry: Entry) -> Floats:
        return entry.candidate.predict(entry.view, entry.view.inputs(X))

    return np.array(list(side_by_side(predict, entries, "candidates", X.size > 1000)))


def _pruned(entries: list[Entry], weights: Floats) -> tuple[list[Entry], Floats]:
    kept = np.flatnonzero(weights >= min(_LEAST_WEIGHT, weights.max()))
    return [entries[k] for k in kept], weights[kept] / weights[kept].sum()


def _blend(source: Source, entries: list[Entry], weights: Floats) -> Blend:
    """Entries that read the same inputs are averaged into one candidate, on their view's scale.

    The source's plain view comes first, used or not, since the spread is read on it.
    """
    first = source.learned[0].summaries[0].view
    alike: dict[View, dict[ColumnMap | None, list[int]]] = {first: {}}
    for k, entry in enumerate(entries):
        alike.setdefault(entry.view, {}).setdefault(entry.candidate.column_map, []).append(k)

    def merged(group: list[int]) -> Candidate:
        members, shares = (
            [entries[k].candidate for k in group],
            weights[group] / weights[group].sum(),
        )
        formula = Formula.mean([member.formula for member in members], shares)
        noise = float(shares @ [member.noise for member in members])
        return members[0].replace(formula=formula, noise=noise)

    return Blend(
        tuple(alike),
        tuple(tuple(map(merged, groups.values())) for groups in alike.values()),
        tuple(np.array([weights[g].sum() for g in groups.values()]) for groups in alike.values()),
    )


def _validation(
    source: Source,
    entries: list[Entry],
    weights: Floats,
    X: Floats,
    scores: tuple[Any, ...],
    n_labelled: int,
    held_out: str,
    assumed: str,
) -> Validation:
    policies = dict.fromkeys((NO_CHANGE, POPULATION, SENSORS, TARGET_ONLY), 0.0)
    by_domain, sensitivity = np.zeros(len(source.domains)), np.zeros(X.shape[1])
    for entry, weight in zip(entries, weights.tolist(), strict=True):
        view, candidate = entry.view, entry.candidate
        policies[entry.policy] += weight
        if entry.source >= 0:
            by_domain += weight * source.learned[entry.source].ground.domain_shares
        Z = mapped(view, candidate.column_map, view.inputs(X))
        effects = np.abs(candidate.formula.gradient(view, Z)).mean(0) * Z.std(0)
        sensitivity += weight * effects / (effects.sum() or 1)
    names = source.kept.schema.names
    by_column = np.bincount(source.encoder.origins, sensitivity, len(names))
    verdict, errors, standard_errors = scores
    return Validation(
        verdict, errors, standard_errors, "RMSE", n_labelled, held_out, assumed, policies,
        source.domains, by_domain / (by_domain.sum() or 1), names,
        by_column / (by_column.sum() or 1),
    )  # fmt: skip
