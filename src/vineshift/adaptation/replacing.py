"""The paper's rule: a changed factor is fitted on target rows, an unchanged one on all rows."""

from collections.abc import Sequence

from .._recipe import Recipe
from .._runtime.types import Flags, Floats
from ..margins.bank import MarginBank
from ..margins.fit import fit_margins
from ..margins.training import Training
from ..pairs.fit import Edges
from ..shift.policy import TwoDomains
from ..vine.structure import Links
from .margins import fit_both, weighted_rows


class Replacing(TwoDomains):
    """`changed` has a flag for each margin, and then for each edge in the order of the trees.

    A row serves every factor whose columns it has, so unlabelled rows serve those without the
    response. A factor with no target rows was not tested, and stays the source's.
    """

    def __init__(self, n_source: int, changed: Flags) -> None:
        super().__init__(n_source, source_structure=True)
        self._changed = changed

    def fit_margins(self, training: Training, recipe: Recipe) -> tuple[MarginBank, Floats]:
        def refit(columns: list[int], source: MarginBank) -> MarginBank:
            return fit_margins(training, recipe.smoother, weighted_rows(training, 0, 1), columns)

        changed = self._changed[: len(training.columns)]
        self.source_bank, bank, scores = fit_both(training, recipe, changed, refit, {})
        return bank, scores

    def weigh_source(
        self, edges: Edges, trees: Sequence[Links], recipe: Recipe
    ) -> tuple[Floats, Flags]:
        start = len(trees[0][0]) + 1 + sum(len(first) for first, _ in trees[:-1])
        shared = ~self._changed[start : start + len(edges.first)]
        return shared.astype(float), shared
