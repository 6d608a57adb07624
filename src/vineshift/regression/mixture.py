"""The fitted default regressor: weighted candidates, a spread and a response vine."""

from __future__ import annotations

import numpy as np

from .._io.records import Record, expect
from .._numerics.algebra import distances, row_blocks
from .._runtime.types import Floats
from ..shift.report import ShiftReport
from .candidate import Candidate
from .features import Encoder
from .hypotheses import mapped
from .policies import ColumnMap
from .response import Level, Location, ResponseVine
from .soundness import expect_finite
from .summary import View
from .trees import Trees
from .validation import Validation
from .workers import by_blocks


class Surroundings(Record, tag="regression.surroundings"):
    """What a row's place says about its error. It reads the inputs of the first view."""

    column_map: ColumnMap | None
    labelled: Floats  # target rows, in the units of the view's kernel centres
    usual: float  # 95% of training rows have a neighbour within this distance
    level: Level
    roughness: Trees  # the size of the source's errors, relative to their level, less 1

    def check_against(self, view: View) -> None:
        d = len(view.inputs.centre)
        expect(self.labelled.shape[1:] == (d,) and self.usual > 0, "surroundings")
        expect(self.column_map is None or len(self.column_map.slopes) == d, "column map")
        expect(self.roughness.columns < d, "tree columns")

    def inputs(self, view: View, X: Floats) -> Floats:
        return mapped(view, self.column_map, view.inputs(X))

    def novelty(self, view: View, Z: Floats) -> Floats:
        points, nearest = Z * view.expansion.relevance, np.full(len(Z), np.inf)
        for known in (view.expansion.centres, self.labelled):
            for rows in row_blocks(len(Z) * bool(len(known)), 4 * len(known)):
                nearest[rows] = np.minimum(nearest[rows], distances(points[rows], known).min(1))
        return nearest / self.usual

    def cues(self, mean: Floats, roughness: Floats) -> Floats:
        """The regressors of the log spread."""
        return np.column_stack([self.level(mean), np.log(np.maximum(1 + roughness, 0.2))])


def widening(novelty: Floats) -> Floats:
    """How much larger errors are taken to be outside the training data."""
    return np.sqrt(1 + 0.25 * np.maximum(novelty - 1, 0))


class Blend(Record, tag="regression.blend"):
    """The summary: a weighted mean of candidates, grouped by the view that they share."""

    views: tuple[View, ...]
    candidates: tuple[tuple[Candidate, ...], ...]
    weights: tuple[Floats, ...]

    def check(self) -> None:
        expect(0 < len(self.views) == len(self.candidates) == len(self.weights), "candidates")
        for view, group, weights in zip(self.views, self.candidates, self.weights, strict=True):
            expect(weights.shape == (len(group),), "weights of candidates")
            expect(view.inputs.centre.shape == self.views[0].inputs.centre.shape, "views")
            for candidate in group:
                candidate.check_against(view)

    def __call__(self, X: Floats) -> Floats:
        return by_blocks(self._mean, X)

    def _mean(self, X: Floats) -> Floats:
        mean = np.zeros(len(X))
        for view, group, weights in zip(self.views, self.candidates, self.weights, strict=True):
            if group:
                Z = view.inputs(X)
                for candidate, weight in zip(group, weights, strict=True):
                    mean += weight * candidate.predict(view, Z)
        return mean


class Mixture(Record, tag="regression.mixture"):
    encoder: Encoder
    blend: Blend
    surroundings: Surroundings
    spread: Floats  # coefficients of the log spread
    response: ResponseVine
    validation: Validation
    shift: ShiftReport | None

    def check(self) -> None:
        view = self.blend.views[0]
        expect(self.encoder.origins < self.n_inputs, "features")
        expect(self.encoder.origins.shape == view.inputs.centre.shape, "features")
        expect(self.spread.shape == (3,) and np.abs(self.spread) < [1000, 3, 3], "spread")
        self.surroundings.check_against(view)
        expect_finite(self)

    @property
    def n_inputs(self) -> int:
        return len(self.validation.columns)

    def mean(self, X: Floats) -> Floats:
        return self.blend(self.encoder(X))

    def novelty(self, X: Floats) -> Floats:
        view, around = self.blend.views[0], self.surroundings
        return by_blocks(
            lambda part: around.novelty(view, around.inputs(view, part)), self.encoder(X)
        )

    def quantiles(self, X: Floats, levels: Floats) -> Floats:
        """The responses at normal scores `levels`, which is n x k or 1 x k."""
        return self.response.quantiles(self._locate(X), levels)

    def log_density(self, X: Floats, y: Floats) -> Floats:
        return self.response.log_density(self._locate(X), y)

    def _locate(self, X: Floats) -> Location:
        return Location(*by_blocks(self._mean_and_spread, self.encoder(X)).T)

    def _mean_and_spread(self, X: Floats) -> Floats:
        view, around = self.blend.views[0], self.surroundings
        mean, Z = self.blend(X), around.inputs(view, X)
        logs = self.spread[0] + around.cues(mean, around.roughness(Z)) @ self.spread[1:]
        spread = np.exp(logs.clip(-690, 400)) * widening(around.novelty(view, Z))
        return np.column_stack([mean, np.hypot(spread, self._spread_from_gaps(X))])

    def _spread_from_gaps(self, X: Floats) -> Floats:
        """How far the summary moves as a row's gaps are drawn.

        A column with a flag for its gaps is left out: the fitted spread has seen those.
        """
        spread, gaps, encoder = np.zeros(len(X)), np.isnan(X), self.encoder
        if not gaps.any():
            return spread
        gaps[:, np.isin(encoder.origins, encoder.gappy)] = False
        view, gappy = self.blend.views[0], np.flatnonzero(gaps.any(axis=1))
        for block in row_blocks(len(gappy), 64 * X.shape[1]):
            rows = gappy[block]
            drawn = view.filler.completions(view.inputs(X[rows]))
            drawn = view.inputs.centre + view.inputs.spread * drawn
            drawn = np.where(gaps[rows, None], drawn, X[rows, None])
            means = self.blend(drawn.reshape(-1, X.shape[1])).reshape(len(rows), -1)
            spread[rows] = np.abs(means - means.mean(axis=1, keepdims=True)).mean(axis=1)
        return spread
