"""The fitting loop on two domains: what every such policy shares, and the one that tests trees."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from .. import _kernels
from .._recipe import Recipe
from .._runtime.sorting import row_orders
from .._runtime.threads import thread_count
from .._runtime.types import Flags, Floats, Ints
from ..margins.training import Training
from ..pairs.fit import Edges, FittedPairs
from ..vine.fitting import Policy, fit_trees
from ..vine.structure import Links


class TwoDomains(Policy):
    """Fits the target's copulas, with some weight on source rows, which come first.

    Where a copula is not shared, source rows reach the next tree through the source's own copula.
    Both domains' scores are then uniform, so a deeper factor can be shared again.
    """

    def __init__(self, n_source: int, source_structure: bool = False) -> None:
        self.n_source, self._source_structure = n_source, source_structure

    def weigh_source(
        self, edges: Edges, trees: Sequence[Links], recipe: Recipe
    ) -> tuple[Floats, Flags]:
        """For each edge, a factor on the source rows' weights, and whether its copula is shared."""
        raise NotImplementedError

    def selection_rows(self, training: Training) -> slice:
        return slice(self.n_source if self._source_structure else None)

    def fit_tree(self, edges: Edges, trees: Sequence[Links], recipe: Recipe) -> FittedPairs:
        edges = replace(edges, n_source=self.n_source)
        weight, self._shared = self.weigh_source(edges, trees, recipe)
        self._edges = replace(edges, source_weight=weight)
        return self.fit_weighted(self._edges, recipe)

    def fit_weighted(self, edges: Edges, recipe: Recipe) -> FittedPairs:
        return recipe.fit_pairs(edges)

    def next_scores(
        self, fitted: FittedPairs, edges: Edges, wanted: Ints, recipe: Recipe
    ) -> Floats:
        scores = fitted.next_scores(self._edges, wanted, recipe.clip)
        if (slots := wanted[~self._shared[wanted // 2]]).size:
            apart, position = np.unique(slots // 2, return_inverse=True)
            source = Edges(
                np.ascontiguousarray(edges.scores[:, : self.n_source]),
                edges.first[apart],
                edges.second[apart],
                None if edges.weights is None else edges.weights[: self.n_source],
                screened=edges.screened,
            )
            own = (2 * position + slots % 2).astype(np.int32)
            own_scores = recipe.fit_pairs(source).next_scores(source, own, recipe.clip)
            scores[slots, : self.n_source] = own_scores[own]
        return scores


# Given the trees so far and the last one's arguments (2E x rows), says which edges are shared.
TreeTest = Callable[[Sequence[Links], Floats], Flags]


class _Testing(TwoDomains):
    def __init__(self, n_source: int, source_structure: bool, test: TreeTest) -> None:
        super().__init__(n_source, source_structure)
        self._test = test

    def weigh_source(
        self, edges: Edges, trees: Sequence[Links], recipe: Recipe
    ) -> tuple[Floats, Flags]:
        shared = self._test(trees, edges.scores[np.column_stack(trees[-1]).ravel()])
        return shared.astype(float), shared


def walk_trees(
    values: Sequence[Floats],
    shared_margins: Flags,
    test: TreeTest,
    recipe: Recipe,
    source_structure: bool,
    structure: Sequence[Links] | None,
) -> list[Links]:
    """Fit a vine on the source's and target's `values`, calling `test` on each tree.

    Shared factors transform both domains alike, so that with no shift their rows stay exchangeable
    in every tree.
    """
    n = len(values[0])
    columns = _kernels.transposed(np.concatenate(values), thread_count())
    keys = _kernels.column_keys(columns, thread_count())
    noise = _kernels.uniforms(keys, columns.shape[1], thread_count())
    scores = np.empty_like(columns)
    for chosen, rows in (
        (shared_margins, slice(None)),
        (~shared_margins, slice(n)),
        (~shared_margins, slice(n, None)),
    ):
        scores[chosen, rows] = _normal_scores(columns[chosen, rows], noise[chosen, rows])
    # No margin is fitted, so `ordered` is never read.
    all_rows = np.arange(columns.shape[1])
    training = Training(
        columns, None, n_source=n, rows=all_rows, supports={}, keys=keys, ordered=columns
    )
    policy = _Testing(n, source_structure, test)
    return [tree.links for tree in fit_trees(scores, training, recipe, policy, structure)]


def _normal_scores(columns: Floats, noise: Floats) -> Floats:
    """Of each row's ranks, with ties broken by `noise`. Gaps and constant columns are NaN."""
    shuffle = row_orders(noise)
    order = np.argsort(np.take_along_axis(columns, shuffle, 1), kind="stable")
    ranks = np.empty_like(columns)
    np.put_along_axis(ranks, np.take_along_axis(shuffle, order, 1), np.arange(ranks.shape[1]), 1)
    varies = np.fmin.reduce(columns, axis=1) < np.fmax.reduce(columns, axis=1)
    usable = ~np.isnan(columns) & varies[:, None]
    places = (ranks + 0.5) / np.maximum(usable.sum(1, keepdims=True), 1)
    return _kernels.ndtri(np.where(usable, places, np.nan), thread_count())
