"""Everything that is learned from the source alone, once, for any number of targets."""

from __future__ import annotations

import numpy as np

from .._data.domains import Rows
from .._data.schema import Schema
from .._io.records import Record, expect
from .._numerics.algebra import stacking_weights
from .._runtime.types import Floats, Longs
from ..adaptation.sources import SourceRows
from .candidate import Candidate, Entry, Formula
from .features import Encoder, wild_response_weights
from .hypotheses import Ground, source_sets
from .mixture import Surroundings
from .policies import POPULATION, resolution
from .process import EXACT_ROWS
from .response import Level, Residuals, fit_spread, summary_knots
from .soundness import expect_finite
from .summary import FOLDS, Sample, Summary, View, fit_summary, scales_for
from .trees import boost, tree_columns
from .workers import side_by_side


class Learned(Record, tag="regression.learned"):
    """The summaries of one set of rows, a scale each."""

    summaries: tuple[Summary, ...]
    ground: Ground

    def check(self) -> None:
        self.ground.check_against(self.views)

    @property
    def views(self) -> list[View]:
        return [summary.view for summary in self.summaries]

    def predict(self, X: Floats) -> Floats:
        entries = self.entries(POPULATION, 0)
        return np.sum([e.prior * e.candidate.predict(e.view, e.view.inputs(X)) for e in entries], 0)

    def entries(self, policy: str, source: int) -> list[Entry]:
        """Each summary as it stands, with its share as the prior."""
        candidates = [
            Candidate(None, Formula.of(s, s.blend), s.error**0.5, s.ceiling) for s in self.summaries
        ]
        return [
            Entry(summary.view, candidate, policy, source, share)
            for summary, candidate, share in zip(
                self.summaries, candidates, self.ground.shares, strict=True
            )
        ]


def learn(
    sample: Sample, seed: int, others: Sample | None = None, domain_shares: Floats | None = None
) -> tuple[Learned, Floats]:
    """The summaries, and their held-out predictions: rows x summaries."""
    scales = scales_for(sample, others)
    # A large fit shares out its own blocks of rows instead.
    quick = 200 < len(sample.y) <= EXACT_ROWS and sample.X.size < 2**20
    fits = list(side_by_side(lambda s: fit_summary(sample, *s, seed), scales, "summaries", quick))
    summaries, held_out = tuple(fit[0] for fit in fits), np.column_stack([fit[1] for fit in fits])
    errors = (held_out - sample.y[:, None]) / scales[0][1].spread
    shares = stacking_weights(errors, sample.weights, 0.02)
    domain_shares = np.empty(0) if domain_shares is None else domain_shares
    ground = Ground.of([summary.view for summary in summaries], sample.X, shares, domain_shares)
    return Learned(summaries, ground), held_out


class Source(Record, tag="regression.source"):
    kept: SourceRows
    encoder: Encoder
    seed: int
    domains: Longs
    learned: tuple[Learned, ...]  # all source rows, and then single domains
    surroundings: Surroundings
    spread: Floats
    knots: Floats
    residuals: Residuals
    folds: Longs | None
    errors: Floats  # held out, in the response's units
    weights: Floats

    def check(self) -> None:
        expect(len(self.learned) > 0 and self.spread.shape == (3,) and self.seed >= 0, "source")
        expect(self.encoder.origins < len(self.kept.schema.names), "features")
        expect(self.errors.ndim == 1 and self.errors.shape == self.weights.shape, "source")
        expect(self.folds is None or self.folds.shape == self.errors.shape, "source")
        for learned in self.learned:
            expect(learned.ground.domain_shares.shape == self.domains.shape, "source domains")
            expect(
                [s.slopes.shape == self.encoder.origins.shape for s in learned.summaries], "size"
            )
        self.surroundings.check_against(self.learned[0].summaries[0].view)
        expect_finite(self.replace(kept=None))


def fit_source(schema: Schema, rows: Rows, target: Rows | None, seed: int) -> Source:
    """All `rows` have labels. `target` lends its categories, and units for constant columns."""
    assert rows.y is not None
    encoder = Encoder.fit(schema, rows.X if target is None else np.r_[rows.X, target.X])
    sample, others = Sample.of(encoder(rows.X), rows.y, rows.weights).grouped(rows.groups), None
    if target is not None and target.y is not None:
        others = Sample(encoder(target.X), target.y, np.ones(len(target)), np.arange(len(target)))
    domains, sets = source_sets(rows.domain, sample.rows)
    pooled, held_out = learn(sample, seed, others, sets[0][1])
    singles = [
        learn(sample[chosen].grouped(rows.groups), seed, sample, shares)[0]
        for chosen, shares in sets[1:]
    ]

    mean = held_out @ pooled.ground.shares
    # The summaries ignored a wild label. Among the residuals it would push every interval aside.
    if not (tame := wild_response_weights(sample.y, sample.y - mean) > 0.5).all():
        sample, mean = sample[tame].grouped(rows.groups), mean[tame]
    errors, knots = sample.y - mean, summary_knots(mean)
    surroundings, cues = _survey(pooled, sample, mean, seed)
    floor = least_error(sample.y)
    spread = fit_spread(np.hypot(errors, floor), sample.weights, cues, np.array([0, 0.5]), 4)
    standard = errors / np.exp(spread[0] + cues @ spread[1:])
    return Source(
        SourceRows.of(schema, rows, len(rows)), encoder, seed, domains,
        (pooled, *singles), surroundings, spread,
        knots, Residuals.of(standard, mean, sample.weights, knots), sample.folds, errors,
        sample.weights,
    )  # fmt: skip


def least_error(y: Floats) -> float:
    """No spread is smaller, so that a perfect fit still has a density."""
    return float(1e-9 * np.ptp(y) + 1e-14 * np.abs(y).max()) or 1e-9


def _survey(
    pooled: Learned, sample: Sample, mean: Floats, seed: int
) -> tuple[Surroundings, Floats]:
    """Learn where the errors are large, and give the held-out cues of the sample's rows."""
    view, level, rng = pooled.summaries[0].view, Level.fit(sample.y), np.random.default_rng(seed)
    sizes, heights = np.hypot(sample.y - mean, least_error(sample.y)), level(mean)[:, None]
    by_level = fit_spread(sizes, sample.weights, heights, np.zeros(1), 4)
    ratios = np.minimum(sizes / np.exp(by_level[0] + heights @ by_level[1:]), 5)
    Z = view.filler(view.inputs(sample.X))
    columns = tree_columns(view.expansion.relevance, rng, 64)
    folds = rng.permutation(len(Z)) % FOLDS if sample.folds is None else sample.folds
    trees, roughness = boost(Z, ratios - 1, sample.weights, columns, folds, rng, 3, 20)
    usual = max(float(pooled.ground.usual[1]), resolution(view.expansion.centres))
    surroundings = Surroundings(None, np.empty((0, Z.shape[1])), usual, level, trees)
    return surroundings, surroundings.cues(mean, roughness)
