"""From clusters of the rows to a vine for each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._data.schema import Schema
from .._numerics.mixing import log_mixture
from .._recipe import Recipe
from .._runtime.sorting import sorted_rows
from .._runtime.tasks import thread_map
from .._runtime.types import Floats, Longs
from ..margins.bank import MarginBank
from ..margins.fit import fit_margins
from ..margins.training import Training
from ..vine.fitting import Policy, fit_vine
from ..vine.model import Vine
from .clusters import Clusters, find_clusters, reduced
from .lognormal import Warp, gaussian_trees

_LEAST_MEMBERSHIP = 0.03
_FEWEST_ROWS = 8  # that a component needs
_BORROWED_ROWS = 0.2  # of the whole table, in a component's margin with atoms


class Mixed(NamedTuple):
    vines: tuple[Vine, ...]
    weights: Floats

    @classmethod
    def joined(cls, parts: Sequence[Mixed], shares: Sequence[float] | Floats) -> Mixed:
        weights = np.concatenate(
            [share * p.weights for p, share in zip(parts, shares, strict=True)]
        )
        return cls(sum((part.vines for part in parts), ()), weights / weights.sum())

    def each(self, values: Floats) -> Floats:
        """Each vine's log-density of encoded rows."""
        return np.array([vine.log_density(values) for vine in self.vines])

    def log_density(self, values: Floats) -> Floats:
        return log_mixture(self.each(values), self.weights)


@dataclass(frozen=True)
class Sample:
    """Rows to fit components on. `whole` has all rows of the table, which settle its supports."""

    whole: Training
    rows: Longs
    schema: Schema
    recipe: Recipe
    filled: Training  # `whole` with its gaps drawn
    scores: Floats  # n x d, of `filled`

    @classmethod
    def of(
        cls, training: Training, plain: Vine, recipe: Recipe, rng: np.random.Generator
    ) -> Sample:
        """`plain` is one vine of all the rows."""
        filled = training
        if np.isnan(training.ordered[:, -1]).any():
            columns = np.ascontiguousarray(plain.sampler.completed(training.columns.T, rng).T)
            filled = replace(training, columns=columns, ordered=sorted_rows(columns))
        scores = np.nan_to_num(filled.scores(plain.bank).T).clip(-6, 6)
        return cls(training, np.arange(len(scores)), plain.schema, recipe, filled, scores)

    def __getitem__(self, chosen: np.ndarray) -> Sample:
        return replace(self, rows=self.rows[chosen])

    @property
    def values(self) -> Floats:
        return self.whole.columns.T[self.rows]

    @cached_property
    def weights(self) -> Floats:
        return (
            np.ones(len(self.rows)) if self.whole.weights is None else self.whole.weights[self.rows]
        )

    @property
    def effective_rows(self) -> float:
        return float(self.weights.sum() ** 2 / (self.weights @ self.weights))

    @cached_property
    def points(self) -> Floats:
        return reduced(self.scores[self.rows])

    @cached_property
    def warped(self) -> Floats:
        """Unlike normal scores, these keep the gaps between a column's modes."""
        points = self.scores[self.rows]
        for j, warp in self._warps.items():
            points[:, j] = warp(self.filled.spread(j)[self.rows]).clip(-30, 30)
        return points

    def clusters(self, k: int, rng: np.random.Generator) -> Clusters:
        return find_clusters(self.points, self.weights, k, rng)

    def vines(self, memberships: Floats) -> Mixed:
        """One for each cluster that has enough rows, by the usual fitting loop."""

        def fit(own: Floats) -> Vine:
            local = _Local(self, own)
            return self._vine(*fit_vine(local.training, self.recipe, local))

        kept = self._large(memberships)
        masses = memberships[kept] @ self.weights
        vines = thread_map(fit, list(memberships[kept]), "components", len(self.rows) < 50_000)
        return Mixed(tuple(vines), masses / masses.sum())

    def lognormals(self, k: int, rng: np.random.Generator) -> Mixed:
        """Gaussian vines, with lognormal margins for the columns that have no atom."""
        clusters, vines = find_clusters(self.warped, self.weights, k, rng), []
        for c in (kept := self._large(clusters.memberships)):
            deviations = np.sqrt(clusters.covariances[c].diagonal())
            margins = {
                j: w.margin(clusters.means[c, j], deviations[j]) for j, w in self._warps.items()
            }
            if self.whole.supports or len(margins) < len(deviations):
                bank = _Local(self, clusters.memberships[c]).margins(margins)
            else:
                bank = MarginBank.join(list(margins.values()))
            vines.append(self._vine(bank, gaussian_trees(clusters.covariances[c])))
        return Mixed(tuple(vines), clusters.shares[kept] / clusters.shares[kept].sum())

    @cached_property
    def _warps(self) -> dict[int, Warp]:
        supports = self.whole.supports
        plain = [
            j
            for j in range(len(self.schema.names))
            if j not in supports or not len(supports[j].atoms)
        ]
        values = {j: self.filled.spread(j)[self.rows] for j in plain}
        return {j: Warp.fit(x) for j, x in values.items() if np.ptp(x) > 1e-9 * np.abs(x).max()}

    def _large(self, memberships: Floats) -> Longs:
        sizes = (memberships > _LEAST_MEMBERSHIP).sum(1) * memberships.max(1) ** 2
        return np.flatnonzero(sizes >= min(_FEWEST_ROWS, sizes.max()))

    def _vine(self, bank: MarginBank, trees: tuple) -> Vine:
        return Vine(self.schema, bank, trees, self.recipe.method, self.recipe.clip)


class _Local(Policy):
    """Fits on one cluster's rows. Values that they lack keep a small share of the whole table's."""

    def __init__(self, sample: Sample, memberships: Floats) -> None:
        whole, chosen = sample.whole, memberships > min(_LEAST_MEMBERSHIP, memberships.max() / 2)
        self._sample, rows = sample, sample.rows[chosen]
        weights = (memberships * sample.weights)[chosen]
        weights /= weights.max()
        self._everywhere = np.full(len(sample.scores), _BORROWED_ROWS / len(sample.scores))
        self._everywhere *= weights @ weights / weights.sum()
        self._everywhere[rows] += weights
        columns, supports = whole.columns.take(rows, 1), dict(whole.supports)
        # Too few values of a column would leave it no margin, so its gaps take their draws.
        thin = np.count_nonzero(columns == columns, axis=1) < _FEWEST_ROWS
        columns[thin] = sample.filled.columns[np.ix_(thin, rows)]
        for j, support in supports.items():
            if support.widest:
                x = columns[j]
                counted = (x == x) if support.whole else np.isin(x, support.atoms)
                masses = np.bincount(
                    np.unique(x[counted], return_inverse=True)[1], weights[counted]
                )
                widest = np.max(masses, initial=0) / (weights @ (x == x))
                if support.widest < 1:
                    supports[j] = replace(support, widest=float(np.clip(widest, 1e-6, 1 - 1e-6)))
        self.training = replace(
            whole, columns=columns, ordered=sorted_rows(columns), rows=whole.rows[rows],
            weights=None if weights.min() == 1 else weights, supports=supports, n_source=0,
        )  # fmt: skip

    def fit_margins(self, training: Training, recipe: Recipe) -> tuple[MarginBank, Floats]:
        bank = self.margins({})
        return bank, training.scores(bank)

    def margins(self, smooth: dict[int, MarginBank]) -> MarginBank:
        """`smooth` has some columns' shapes, before their supports are worked in."""
        training, smoother = self.training, self._sample.recipe.smoother
        ends = np.fmax.reduce(training.ordered, axis=1) == training.ordered[:, 0]
        margins: dict[int, MarginBank] = {}
        shared = [j for j, s in training.supports.items() if len(s.atoms)]
        shared = sorted({*shared, *np.flatnonzero(ends).tolist()} - smooth.keys())
        own = [j for j in range(len(ends)) if j not in shared and j not in smooth]
        if len(own) == len(ends):
            return fit_margins(training, smoother)
        whole = replace(self._sample.whole, supports=training.supports)
        for columns, table, weights, fit in (
            (own, training, None, smoother),
            (shared, whole, self._everywhere, smoother),
            (list(smooth), training, None, lambda *_: MarginBank.join(list(smooth.values()))),
        ):
            if columns:
                bank = fit_margins(table, fit, weights, columns)
                margins |= {j: bank.single(i) for i, j in enumerate(columns)}
        return MarginBank.join([margins[j] for j in range(len(ends))])
