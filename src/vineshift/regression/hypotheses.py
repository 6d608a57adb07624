"""The hypotheses about how a source carries over, with priors from the target's inputs alone."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from .._io.records import Record, expect
from .._runtime.types import Flags, Floats, Longs
from ..shift.report import ShiftReport
from .features import Encoder
from .policies import (
    NO_CHANGE,
    POPULATION,
    SENSORS,
    ColumnMap,
    Outline,
    neighbour_distances,
    probes,
    read_inputs,
    sensor_map,
    strangeness,
)
from .summary import View

_MOST_SOURCES = 8  # that get a fit of their own, beside the pooled one
_FEWEST_ROWS = 20


class Ground(Record, tag="regression.ground"):
    """Where the rows behind one set of summaries lie, on each of their scales."""

    outlines: tuple[Outline, ...]
    shares: Floats  # of the scales, in the best blend for those rows
    usual: Floats  # the median and 95% quantile of distances between neighbours, on the first
    domain_shares: Floats  # of the rows, by source domain

    @classmethod
    def of(cls, views: Sequence[View], X: Floats, shares: Floats, domain_shares: Floats) -> Ground:
        ordered = np.sort(X, axis=0)
        usual = np.quantile(neighbour_distances(views[0].expansion.centres), [0.5, 0.95])
        return cls(
            tuple(Outline.of(ordered, v.inputs) for v in views), shares, usual, domain_shares
        )

    def check_against(self, views: Sequence[View]) -> None:
        expect(self.shares.shape == (len(views),) == (len(self.outlines),), "summaries")
        expect(len(views) > 0 and self.usual.shape == (2,), "summaries")
        for view, outline in zip(views, self.outlines, strict=True):
            expect(outline.mean.shape == view.inputs.centre.shape, "outline")


def source_sets(domain: Longs | None, rows: Longs) -> tuple[Longs, list[tuple[Flags, Floats]]]:
    """The source domains of `rows`, and the sets to fit: all rows, then the largest domains.

    Each set comes with the domains' shares in it.
    """
    labels = np.zeros(len(rows), np.int64) if domain is None else domain[rows]
    domains, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    sets = [(np.ones(len(rows), bool), counts / counts.sum())]
    for k in np.argsort(-counts, kind="stable")[: _MOST_SOURCES * (len(domains) > 1)]:
        if counts[k] >= _FEWEST_ROWS:
            sets.append((codes == k, 1.0 * (np.arange(len(domains)) == k)))
    return domains, sets


class Hypothesis(NamedTuple):
    """One source summary under one policy for the inputs."""

    source: int
    scale: int
    policy: str
    column_map: ColumnMap | None
    prior: float
    outline: Outline  # of the target's rows, before the map


class Hypotheses(NamedTuple):
    shifted: list[Hypothesis]
    unchanged: list[Hypothesis]  # one for each scale of the pooled source
    assumed: str
    strangeness: float  # of the target, to the pooled source

    def with_labels(self) -> list[Hypothesis]:
        """Inputs alone can be misread, so every hypothesis keeps a prior that labels can raise."""
        even = 1 / len(self.shifted)
        return [h._replace(prior=0.35 * h.prior + 0.65 * even) for h in self.shifted]


def hypotheses(
    sources: Sequence[tuple[Ground, Sequence[View]]],
    encoder: Encoder,
    X: Floats,
    report: ShiftReport,
    assume: str,
) -> Hypotheses:
    """`sources` starts with the pooled one, and `X` holds the target's encoded rows."""
    ordered, shifted, unchanged = np.sort(X, axis=0), [], []
    mappable = ~encoder.is_flag & ~np.isnan(ordered[0])
    changed = report.changed[encoder.origins] & mappable
    for index, (ground, views) in enumerate(sources):
        outlines = [Outline.of(ordered, view.inputs) for view in views]
        n_rows = min(len(X), len(views[0].expansion.centres))
        measure = partial(_strangeness, views[0], views[0].inputs(probes(X)), ground.usual[0])
        step = (outlines[0].mean - ground.outlines[0].mean) * mappable
        drift = _drift_odds(report, views[0], step)
        chance, columns, bend, distance = read_inputs(
            ground.outlines[0], outlines[0], changed, mappable, n_rows, measure, drift, assume
        )
        # A source counts for more the nearer it lies, and the pooled one for as much as the rest.
        nearness = np.exp(-3 * max(distance, 0)) * (1 if index else max(len(sources) - 1, 1))
        for scale, (own, other) in enumerate(zip(ground.outlines, outlines, strict=True)):
            share = 0.4 * ground.shares[scale] + 0.6 / len(views)
            one = Hypothesis(index, scale, POPULATION, None, nearness * share, other)
            if assume != SENSORS or not columns.any():
                shifted.append(one._replace(prior=one.prior * (1 - chance)))
            if assume != POPULATION and columns.any():
                column_map = sensor_map(own, other, columns, n_rows, bend)
                shifted.append(
                    one._replace(policy=SENSORS, column_map=column_map, prior=one.prior * chance)
                )
            if index == 0:
                odds = 0.3 if report.changed.any() else 4.0
                odds *= not (assume == SENSORS and columns.any())
                unchanged.append(one._replace(policy=NO_CHANGE, prior=odds * share))
        if index == 0:
            assumed = SENSORS if chance > 0.5 else POPULATION if changed.any() else NO_CHANGE
            left = distance
    total = sum(h.prior for h in shifted)
    shifted = [h._replace(prior=h.prior / total) for h in shifted]
    return Hypotheses(shifted, unchanged, assumed if assume == "auto" else assume, left)


def mapped(view: View, column_map: ColumnMap | None, Z: Floats) -> Floats:
    """Gaps are filled last, when the row is in the source's terms."""
    return view.filler(Z if column_map is None else column_map(Z))


def _drift_odds(report: ShiftReport, view: View, step: Floats) -> float:
    """Log prior odds on sensors, from the report and the `step` between the inputs' means.

    Sensors leave the inputs' copulas alone, and can move an input while one tied to it stays.
    Selecting rows on one column drags the others along: the step is then no longer, by
    Mahalanobis distance, than that column's own.
    """
    d = len(report.columns)
    inputs = (report.pairs < d - 1).all(1)
    pairs, ties = report.pairs[inputs], np.abs(report.tau[inputs, 0])
    broken = report.changed[d:][inputs]
    length = view.filler.length(step) / (np.abs(step).max() or 1)
    if broken.any():
        return float(-1 - 0.5 * broken.mean() - 6 * np.clip((1.6 - length) / 0.5, 0, 1))
    effects = np.sort(report.evidence.effect[pairs], axis=1)
    alone = (report.changed[pairs].sum(1) == 1) & (ties > 0.25)
    alone &= effects[:, 0] < 0.5 * ties * effects[:, 1]
    return 1.5 if alone.any() and length > 1.1 else -1.0


def _strangeness(view: View, Z: Floats, usual: float, column_map: ColumnMap | None) -> float:
    around = view.expansion
    return strangeness(mapped(view, column_map, Z) * around.relevance, around.centres, usual)
