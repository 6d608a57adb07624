"""Class probabilities, adapted by the regressor's hypotheses.

The summary blends a Gaussian process for the flags of all classes with a linear discriminant. A
link fitted to its held-out scores turns them into probabilities.
"""

from __future__ import annotations

import numpy as np

from .._data.schema import Schema
from .._io.records import Record, expect
from .._numerics.algebra import normalised
from .._runtime.batching import systematic_sample
from .._runtime.types import Floats, Longs
from ..adaptation.sources import SourceRows
from ..shift.report import ShiftReport
from .discriminant import Discriminant
from .features import Encoder
from .hypotheses import Ground, mapped
from .policies import ColumnMap
from .process import Process
from .soundness import expect_finite
from .summary import Expansion, Sample, View
from .validation import Validation
from .workers import by_blocks

_SOFTNESSES = (0.003, 0.02, 0.1, 0.5)
_POWERS = 2.0 ** np.arange(-1.5, 5, 0.5)


class Link(Record, tag="classes.link"):
    """Probabilities in proportion to softplus(score / softness) ** power."""

    softness: float
    power: float

    @staticmethod
    def losses(scores: Floats, sample: Sample) -> Floats:
        """The mean log loss of each link on a grid."""
        rows = systematic_sample(len(scores), 1 + 50_000 // scores.shape[1])
        scores, codes, weights = scores[rows], sample.y[rows].astype(int), sample.weights[rows]
        chosen = [
            Link(softness, power)(scores)[np.arange(len(codes)), codes]
            for softness in _SOFTNESSES
            for power in _POWERS
        ]
        return -np.log(chosen) @ weights / weights.sum()

    @classmethod
    def best(cls, losses: Floats) -> Link:
        softness, power = divmod(int(np.argmin(losses)), len(_POWERS))
        return cls(_SOFTNESSES[softness], float(_POWERS[power]))

    def check(self) -> None:
        expect(1e-6 < self.softness < 1e6 and 0 < self.power < 1e6, "link")

    def __call__(self, scores: Floats) -> Floats:
        logs = np.log(np.logaddexp(0, np.maximum(scores / self.softness, -30)))
        # No class is ever quite impossible.
        return normalised(self.power * logs.T).T * (1 - 1e-5) + 1e-5 / scores.shape[1]


class Scorer(Record, tag="classes.scorer"):
    """One candidate: a policy for the inputs, a score for each class and their link."""

    column_map: ColumnMap | None
    intercepts: Floats
    slopes: Floats
    coefficients: Floats  # of the view's kernels; no rows if it uses none
    local: Expansion | None  # around labelled target rows
    local_coefficients: Floats
    link: Link
    discriminant: Discriminant
    discriminant_share: float

    def check_against(self, view: View, n_classes: int) -> None:
        m, d = view.expansion.centres.shape
        expect(
            self.intercepts.shape == (n_classes,) and self.slopes.shape == (d, n_classes), "line"
        )
        expect(self.coefficients.shape in ((0, n_classes), (m, n_classes)), "coefficients")
        expect(self.column_map is None or len(self.column_map.slopes) == d, "column map")
        expect(self.discriminant.slopes.shape == self.slopes.shape, "discriminant")
        if self.local is not None:
            expect(self.local.relevance.shape == (d,), "local kernels")
            expect(self.local_coefficients.shape == (len(self.local.centres), n_classes), "kernels")

    def scores(self, view: View, Z: Floats) -> Floats:
        Z = mapped(view, self.column_map, Z)
        scores = Z @ self.slopes + self.intercepts
        if self.discriminant_share:
            scores += self.discriminant_share * self.discriminant(Z)
        if len(self.coefficients):
            scores += view.expansion(Z, self.coefficients)
        return scores if self.local is None else scores + self.local(Z, self.local_coefficients)


class ClassSummary(Record, tag="classes.summary"):
    view: View
    process: Process
    frequencies: Floats
    link_losses: Floats
    discriminant: Discriminant
    discriminant_share: float  # the process has the rest

    def check(self) -> None:
        expect(self.process.centres.shape == self.view.expansion.centres.shape, "summary")
        expect(self.process.coefficients.shape[1:] == self.frequencies.shape, "classes")
        expect(self.link_losses.shape == (len(_SOFTNESSES) * len(_POWERS),), "link")

    def scorer(self, column_map: ColumnMap | None) -> Scorer:
        share = 1 - self.discriminant_share
        coefficients = share * self.process.coefficients
        intercepts, slopes = self.process.linear_part(coefficients)
        return Scorer(
            column_map, intercepts + share * self.frequencies, slopes, coefficients, None,
            coefficients[:0], Link.best(self.link_losses), self.discriminant,
            self.discriminant_share,
        )  # fmt: skip


class ClassSource(Record, tag="classes.source"):
    """What is learned from the source alone: for all its rows, and then for single domains."""

    kept: SourceRows
    encoder: Encoder
    domains: Longs
    summaries: tuple[tuple[ClassSummary, ...], ...]
    grounds: tuple[Ground, ...]
    mistakes: Floats  # 1 where a held-out row was misclassified
    weights: Floats

    def check(self) -> None:
        expect(0 < len(self.summaries) == len(self.grounds), "sources")
        expect(self.encoder.origins < len(self.kept.schema.names), "features")
        expect_finite(self.replace(kept=None))
        for ground, views in self.places:
            ground.check_against(views)
            expect(ground.domain_shares.shape == self.domains.shape, "source domains")
            expect([v.inputs.centre.shape == self.encoder.origins.shape for v in views], "features")

    @property
    def places(self) -> list[tuple[Ground, list[View]]]:
        pairs = zip(self.grounds, self.summaries, strict=True)
        return [(ground, [summary.view for summary in group]) for ground, group in pairs]


class ClassMixture(Record, tag="classes.mixture"):
    encoder: Encoder
    views: tuple[View, ...]
    scorers: tuple[tuple[Scorer, ...], ...]
    weights: tuple[Floats, ...]
    validation: Validation
    shift: ShiftReport | None

    def check_against(self, schema: Schema, n_classes: int) -> None:
        expect(0 < len(self.views) == len(self.scorers) == len(self.weights), "candidates")
        expect(self.encoder.origins < len(schema.names), "features")
        expect_finite(self)
        for view, scorers, weights in zip(self.views, self.scorers, self.weights, strict=True):
            expect(len(scorers) > 0 and weights.shape == (len(scorers),), "weights of candidates")
            expect(view.inputs.centre.shape == self.encoder.origins.shape, "features")
            for scorer in scorers:
                scorer.check_against(view, n_classes)

    def probabilities(self, X: Floats) -> Floats:
        return by_blocks(self._probabilities, self.encoder(X))

    def _probabilities(self, X: Floats) -> Floats:
        parts = []
        for view, scorers, weights in zip(self.views, self.scorers, self.weights, strict=True):
            Z = view.inputs(X)
            parts += [w * s.link(s.scores(view, Z)) for s, w in zip(scorers, weights, strict=True)]
        return np.sum(parts, axis=0)
