"""Regression by conditioning a vine of the inputs and the response, which is its last column."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from .. import _kernels
from .._data.domains import Domains
from .._io.records import Record, expect
from .._numerics.algebra import row_blocks, softmax
from .._recipe import Recipe
from .._runtime.batching import batches
from .._runtime.types import Floats
from ..adaptation.adapt import adapt_vine
from ..margins.bank import MarginBank
from ..margins.fit import adaptive_kde
from ..margins.training import prepare
from ..pairs.bank import EXACT_KDE, GAUSSIAN, HFUNC, INDEPENDENT, LOG_PDF, PairBank
from ..shift.report import ShiftReport
from ..vine.model import Vine
from .validation import Validation

_EDGES = np.r_[-np.inf, np.linspace(-4.4, 4.4, 127), np.inf]  # of cells of the response's score
_MIDDLES = np.clip((_EDGES[1:] + _EDGES[:-1]) / 2, -4.5, 4.5)
_BELOW = np.r_[0, _kernels.ndtr(_EDGES[1:-1]), 1]
_NODES = np.linspace(-5, 5, 101)


class _OnCells:
    """The response's score given each row: normal, times a factor that is constant on each cell."""

    def __init__(self, log_factors: Floats, margin: MarginBank) -> None:
        self.margin = margin
        self.masses = softmax(log_factors.T + np.log(np.diff(_BELOW))[:, None]).T

    def mean(self) -> Floats:
        within = _BELOW[:-1, None] + np.diff(_BELOW)[:, None] * (np.arange(8) + 0.5) / 8
        values = self.margin.values(_kernels.ndtri(within).reshape(1, -1))
        return self.masses @ values.reshape(-1, 8).mean(1)

    def scores(self, levels: Floats) -> Floats:
        wanted = np.broadcast_to(_kernels.ndtr(levels), (len(self.masses), levels.shape[1]))
        below = np.c_[np.zeros(len(self.masses)), self.masses.cumsum(1)]
        found = [np.interp(u, cdf, _BELOW) for u, cdf in zip(wanted, below, strict=True)]
        return _kernels.ndtri(np.clip(found, 1e-300, 1 - 1e-16))

    def log_factor(self, scores: Floats) -> Floats:
        cells = np.clip(np.searchsorted(_EDGES, scores) - 1, 0, len(_MIDDLES) - 1)
        return np.log(self.masses[np.arange(len(cells)), cells] / np.diff(_BELOW)[cells])


class _Normal:
    """The response's score given each row, when every copula is Gaussian."""

    def __init__(self, centre: Floats, spread: Floats, margin: MarginBank) -> None:
        self.centre, self.spread, self.margin = centre, spread, margin

    def mean(self) -> Floats:
        scores = self.scores(_NODES[None])
        values = self.margin.values(scores.reshape(1, -1)).reshape(scores.shape)
        return values @ softmax(-(_NODES**2) / 2)

    def scores(self, levels: Floats) -> Floats:
        return self.centre[:, None] + self.spread[:, None] * levels

    def log_factor(self, scores: Floats) -> Floats:
        return (scores**2 - ((scores - self.centre) / self.spread) ** 2) / 2 - np.log(self.spread)


class VineRegression(Record, tag="vine-regression"):
    vine: Vine
    shift: ShiftReport | None

    @classmethod
    def fit(
        cls, domains: Domains, recipe: Recipe, alpha: float, bounds: Any = None
    ) -> VineRegression:
        if recipe.smoother is adaptive_kde:  # a mean needs tails lighter than the default's
            light = partial(adaptive_kde, heavy_tails=False)
            recipe = replace(recipe, smoother=light, heavy_tails=False)
        schema, rows = domains.schema, domains.source
        name = schema.unused_name(domains.response_name)
        options: dict[str, Any] = {
            "kinds": {name: "continuous"},
            "bounds": bounds and {name: bounds},
        }
        if domains.target is not None:
            vine, report, *_ = adapt_vine(domains, recipe, alpha, **options)
            return cls(vine, report)
        assert rows.y is not None
        schema = schema.with_response(name)
        training = prepare(
            rows.with_response(), schema, rows.weights, detect=recipe.detect, **options
        )
        return cls(Vine.fit(training, schema, recipe), None)

    def check(self) -> None:
        expect(len(self.vine.bank) > 1, "columns")

    @property
    def n_inputs(self) -> int:
        return len(self.vine.bank) - 1

    @cached_property
    def validation(self) -> Validation:
        """No held-out errors, which would take a refit a fold; features by the first tree."""
        d, weights = self.n_inputs, np.zeros(self.n_inputs + 1)
        for tree in self.vine.layers[:1]:
            joined = (tree.first == d) | (tree.second == d)
            partners = np.minimum(tree.first, tree.second)[joined]
            weights[partners] = np.abs(tree.pairs.parameters[joined, 0])
        return Validation(
            verdict="not measured", errors={}, standard_errors={}, metric="RMSE", n_labelled=0,
            held_out="rows", assumed="", hypotheses={}, source_labels=np.empty(0, np.int64),
            source_weights=np.empty(0), columns=self.vine.columns[:d],
            column_weights=weights[:d] / (weights.sum() or 1),
        )  # fmt: skip

    def mean(self, X: Floats) -> Floats:
        return np.concatenate([given.mean() for _, given in self._conditionals(X)])

    def quantiles(self, X: Floats, levels: Floats) -> Floats:
        """The responses at normal scores `levels`, which is n x k or 1 x k."""
        levels = np.broadcast_to(levels, (len(X), levels.shape[1]))
        scores = np.concatenate([c.scores(levels[rows]) for rows, c in self._conditionals(X)])
        return self._margin.values(scores.reshape(1, -1)).reshape(scores.shape)

    def mean_and_quantiles(self, X: Floats, levels: Floats) -> Floats:
        return np.c_[self.mean(X), self.quantiles(X, levels)]

    def log_density(self, X: Floats, y: Floats) -> Floats:
        (scores,), _, result = self._margin.cells(y[:, None])
        for rows, given in self._conditionals(X):
            result[rows] += given.log_factor(scores[rows])
        return result

    def novelty(self, X: Floats) -> Floats:
        """The most extreme normal score among the inputs used, over its 95% quantile."""
        used = self.validation.column_weights > 0
        if len(self.vine.layers) > 1 or not used.any():
            used = np.ones(self.n_inputs, bool)
        usual = _kernels.ndtri((1 + 0.95 ** (1 / used.sum())) / 2)
        return np.abs(np.nan_to_num(self._scores(X)[:-1][used])).max(0) / usual

    def _scores(self, X: Floats) -> Floats:
        return self.vine.bank.scores(np.column_stack([X, np.full(len(X), np.nan)]))

    @cached_property
    def _margin(self) -> MarginBank:
        return self.vine.bank.single(self.n_inputs)

    def _conditionals(self, X: Floats) -> Iterator[tuple[slice, _OnCells | _Normal]]:
        scores = self._scores(X)
        np.clip(scores, *np.clip(self.vine.clip, -6, 6), out=scores)
        if all((tree.pairs.kinds <= GAUSSIAN).all() for tree in self.vine.layers):
            for rows in row_blocks(len(X), len(_NODES)):
                yield rows, _Normal(*self._normal(scores[:, rows].T), self._margin)
            return
        # An exact kernel sum costs a pass over the training rows for each cell of each row.
        points = max(int(np.diff(tree.pairs.starts).max()) for tree in self.vine.layers)
        size = int(np.clip(2**21 // max(points, 1), 1, 1024))
        for rows in batches(len(X), size):
            yield rows, _OnCells(self._log_factors(scores[:, rows]), self._margin)

    @cached_property
    def _precision(self) -> Floats:
        from scipy.sparse import csr_array

        (starts, columns, values), d = self.vine.program.whitening, self.n_inputs + 1
        root = csr_array((values, columns, starts), shape=(d, d))
        places = np.argsort(self.vine.program.order)
        return (root.T @ root).toarray()[np.ix_(places, places)]

    def _normal(self, scores: Floats) -> tuple[Floats, Floats]:
        """The mean and standard deviation of the last column, with the gaps integrated out."""
        gaps = np.isnan(scores)
        known, counts = np.where(gaps, 0, scores), gaps.sum(1)
        if counts.max() == 1:
            own = self._precision[-1]
            return -(known @ own) / own[-1], np.full(len(scores), own[-1] ** -0.5)
        pull = -(known @ self._precision)
        centre, spread = np.empty((2, len(scores)))
        for count in np.unique(counts):
            alike = np.flatnonzero(counts == count)
            for rows in np.array_split(alike, min(len(alike), 1 + len(alike) * count**2 // 2**20)):
                unknown = np.nonzero(gaps[rows])[1].reshape(len(rows), count)
                last = np.linalg.inv(self._precision[unknown[:, :, None], unknown[:, None]])[:, -1]
                centre[rows] = (last * np.take_along_axis(pull[rows], unknown, 1)).sum(1)
                spread[rows] = np.sqrt(np.maximum(last[:, -1], 1e-20))
        return centre, spread

    @cached_property
    def _plan(self) -> list[tuple[set[int], set[int]]]:
        """For each tree, the edges that involve the response and the scores that are read later."""
        layers = self.vine.layers
        involved = []
        reached = np.arange(self.n_inputs + 1) == self.n_inputs
        for tree in layers:
            involved.append(reached[tree.first] | reached[tree.second])
            reached = np.repeat(involved[-1], 2)
        plan: list[tuple[set[int], set[int]]] = []
        wanted: set[int] = set()
        for tree, flags in zip(layers[::-1], involved[::-1], strict=True):
            edges = set(np.flatnonzero(flags & (tree.pairs.kinds != INDEPENDENT)).tolist())
            plan.append((edges, wanted))
            used = list(edges | {slot // 2 for slot in wanted})
            wanted = set(np.r_[tree.first[used], tree.second[used]].tolist())
        return plan[::-1]

    def _log_factors(self, scores: Floats) -> Floats:
        """The log of the product of the copulas that involve the response: rows x cells.

        An edge with a gap on one side counts as independent.
        """
        slots = dict(enumerate(scores[:-1, :, None])) | {
            self.n_inputs: np.clip(_MIDDLES, *self.vine.clip)[None]
        }
        total = np.zeros((scores.shape[1], len(_MIDDLES)))
        for tree, (edges, wanted) in zip(self.vine.layers, self._plan, strict=True):
            following = {}
            for e in sorted(edges | {slot // 2 for slot in wanted}):
                first, second = slots[tree.first[e]], slots[tree.second[e]]
                if tree is self.vine.layers[0] and e in edges and _factorises(tree.pairs, e):
                    total += _kde_on_cells(tree.pairs, e, first, second)
                    edges = edges - {e}
                    if not wanted & {2 * e, 2 * e + 1}:
                        continue
                pair = np.stack(np.broadcast_arrays(first, second), 2)
                gaps, points = np.isnan(pair).any(2), np.nan_to_num(pair).reshape(-1, 2)
                if e in edges:
                    logs = tree.pairs.evaluate(e, 0, LOG_PDF, points, True).reshape(gaps.shape)
                    total += np.where(gaps, 0, logs)
                for end in (end for end in (0, 1) if 2 * e + end in wanted):
                    given = tree.pairs.evaluate(e, 1 - end, HFUNC, points, True).reshape(gaps.shape)
                    given = np.where(gaps, pair[:, :, end], given)
                    following[2 * e + end] = np.clip(given, *self.vine.clip)
            slots = following
        return total


def _factorises(pairs: PairBank, e: int) -> bool:
    return bool(pairs.kinds[e] == EXACT_KDE and pairs.parameters[e, 2] == 0)


def _kde_on_cells(pairs: PairBank, e: int, first: Floats, second: Floats) -> Floats:
    """A diagonal kernel's log-density, up to a constant a row, as one matrix product.

    One argument is a column of rows, and the other a row of cells.
    """
    points = pairs.points[:, pairs.starts[e] : pairs.starts[e + 1]]
    own = int(second.shape[1] > 1)  # the response's side
    cells, rows = (second[0], first) if own else (first[0], second)
    precisions = 0.5 / pairs.parameters[e, [1, 3]]
    near_rows = (np.nan_to_num(rows) - points[1 - own]) ** 2 * -precisions[1 - own]
    near_rows -= near_rows.max(1, keepdims=True)
    near_cells = (cells - points[own, :, None]) ** 2 * -precisions[own]
    peaks = near_cells.max(0)
    # The floors keep every product of the two a normal number.
    sums = (np.exp(near_rows.clip(-300)) * points[2]) @ np.exp((near_cells - peaks).clip(-300))
    return np.where(np.isnan(rows), 0, np.log(sums + 1e-300) + peaks + cells**2 / 2)
