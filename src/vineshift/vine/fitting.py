"""The one fitting loop. For each tree: select, fit as the policy says, transform."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from .._io.records import Record, expect
from .._recipe import Recipe
from .._runtime.limits import MAX_KDE_BYTES, MAX_TABLE_BYTES
from .._runtime.progress import steps
from .._runtime.types import Floats, Ints
from ..margins.bank import MarginBank
from ..margins.fit import fit_margins
from ..margins.training import Training
from ..pairs.bank import NO_TABLES, PairBank
from ..pairs.fit import Edges, FittedPairs, fit_exact_kde, fit_gaussian, fit_stacked
from .selection import select_tree
from .structure import Links, neighbourhoods

_PATIENCE = 2  # trees in a row that do not pay
_CHEAP_REST = 1.5e6  # rows times edges left that are tried anyway: some 70 edges of a small table
_EDGE_OVERHEAD_ROWS = 20_000  # cost as much as the fixed part of one fit
_CHANCE_GAIN = 0.7  # nats an edge that selection alone yields, summed over rows
_LEAST_GAIN = 0.001  # nats an edge and row that are worth evaluating
_TABLE_BYTES = NO_TABLES.itemsize * int(np.prod(NO_TABLES.shape[1:]))


class Tree(Record, tag="tree"):
    first: Ints
    second: Ints
    pairs: PairBank

    def check(self) -> None:
        expect(self.first.shape == self.second.shape == (len(self.pairs),), "tree")

    @property
    def links(self) -> Links:
        return self.first, self.second


class Policy:
    """Decides which rows each factor is fitted on. This one gives every factor all of them."""

    def fit_margins(self, training: Training, recipe: Recipe) -> tuple[MarginBank, Floats]:
        """The model's margins, and every training row's scores."""
        bank = fit_margins(training, recipe.smoother)
        return bank, training.scores(bank)

    def selection_rows(self, training: Training) -> slice:
        """The rows that choose the structure."""
        return slice(None)

    def fit_tree(self, edges: Edges, trees: Sequence[Links], recipe: Recipe) -> FittedPairs:
        """The copulas of `edges`, which form the last of `trees`."""
        return recipe.fit_pairs(edges)

    def next_scores(
        self, fitted: FittedPairs, edges: Edges, wanted: Ints, recipe: Recipe
    ) -> Floats:
        return fitted.next_scores(edges, wanted, recipe.clip)


def fit_vine(
    training: Training,
    recipe: Recipe,
    policy: Policy | None = None,
    structure: Sequence[Links] | None = None,
    first: Collection[int] = (),
) -> tuple[MarginBank, tuple[Tree, ...]]:
    """Margins and trees. Columns in `first` are made to start a sampling order."""
    policy = policy or Policy()
    margins, scores = policy.fit_margins(training, recipe)
    return margins, fit_trees(scores, training, recipe, policy, structure, first)


def fit_trees(
    scores: Floats,
    training: Training,
    recipe: Recipe,
    policy: Policy,
    structure: Sequence[Links] | None = None,
    first: Collection[int] = (),
) -> tuple[Tree, ...]:
    d, n = scores.shape
    n_trees = d - 1 if structure is None else len(structure)
    if recipe.max_trees is not None:
        n_trees = min(n_trees, recipe.max_trees)
    if recipe.fit_pairs is fit_exact_kde:
        _check_kde_size(n, d, n_trees)
    stops_early = recipe.max_trees is None and structure is None
    weights, rows = training.weights, policy.selection_rows(training)
    effective = n if weights is None else weights.sum() ** 2 / (weights * weights).sum()
    least_gain = max(_CHANCE_GAIN / effective, _LEAST_GAIN)
    np.clip(scores, *recipe.clip, out=scores)
    members, sizes = (
        np.argsort(training.keys, kind="stable").astype(np.int32),
        np.array([d], np.int32),
    )
    favoured = np.isin(np.arange(d), list(first)) if first else None
    trees: list[Tree] = []
    paying, surplus, room = 0, 0.0, MAX_TABLE_BYTES
    # An iterator has no length, so a bar promises no trees that may never be fitted.
    for depth in steps(iter(range(n_trees)) if stops_early else range(n_trees), "trees"):
        if structure is None:
            chosen = (
                np.ascontiguousarray(scores[:, rows]),
                None if weights is None else weights[rows],
            )
            links = select_tree(*chosen, members, sizes, recipe, favoured, depth > 0)
        else:
            links = structure[depth]
        if recipe.fit_pairs is fit_stacked and room < (d - 1 - depth) * _TABLE_BYTES and depth:
            recipe = replace(recipe, fit_pairs=fit_gaussian)
        edges = Edges(scores, *links, weights, screened=depth > 0)
        fitted = policy.fit_tree(edges, [*(tree.links for tree in trees), links], recipe)
        trees.append(Tree(*links, fitted.bank))
        room -= fitted.bank.tables.nbytes + fitted.bank.fine.nbytes
        surplus += np.sum(fitted.gains - least_gain)  # of the trees since the last that paid
        if not depth or surplus > 0:
            paying, surplus = depth + 1, 0.0
        idle = depth + 1 - paying >= _PATIENCE
        costly = (d - depth - 1) * (d - depth - 2) / 2 * (n + _EDGE_OVERHEAD_ROWS) > _CHEAP_REST
        if depth + 1 == n_trees or (stops_early and idle and costly):
            break
        members, sizes = neighbourhoods(links, depth)
        scores = policy.next_scores(fitted, edges, members, recipe)
        if favoured is not None:
            favoured = np.repeat(favoured[links[0]] & favoured[links[1]], 2)
    return tuple(trees[:paying] if stops_early else trees)


def _check_kde_size(n: int, d: int, n_trees: int) -> None:
    size = 24 * n * sum(range(d - n_trees, d))  # every edge keeps two scores and a weight a row
    if size > MAX_KDE_BYTES:
        raise ValueError(
            f'method="paper" would keep {size / 2**30:.1f} GiB of training scores, more than the '
            f"limit of {MAX_KDE_BYTES / 2**30:g}; lower max_trees, use fewer rows, or use the "
            "default method, whose size does not grow with the rows"
        )
