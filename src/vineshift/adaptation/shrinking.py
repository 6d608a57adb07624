"""The default rule: each factor keeps as much of the source as held-out target rows reward."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from .._recipe import Recipe
from .._runtime.types import Flags, Floats, Longs
from ..margins.bank import MarginBank
from ..margins.training import Training
from ..pairs.bank import PairBank
from ..pairs.fit import Edges, FittedPairs, fit_gaussian, fit_stacked, rough_gains
from ..shift.evidence import Evidence
from ..shift.policy import TwoDomains
from ..shift.report import ShiftReport
from ..vine.structure import Links
from .blending import blended_margins
from .margins import fit_both

# The source's total weight over the target's. Pooling is always a candidate as well.
_WEIGHT_GRID = (4.0, 0.6, 0.05)
_CHANCE_EFFECT = 2.4  # a factor's squared effect under no change, in units of 1/n + 1/m
# Thresholds on the mean excess of the effects over that.
_MARGINS_MOVED, _COPULAS_ALIKE, _SPILLOVER_FROM, _MARGIN_SPILLOVER = 0.4, 0.65, 0.5, 0.3
_GAUSSIAN_PENALTY, _MOST_LEAD = 4, 3  # nats
_SELECTION_ROWS = 45  # a source with other copulas counts as so many target rows in choosing trees
_STANDING_OUT = 9.0  # a margin's squared effect, in units of 1/n + 1/m
_PRIOR_COUNT = 5.0  # rows' worth of belief in a source margin, less as it or the others look moved
_OPTIMISM_PENALTY = 2.0  # nats an edge, over all target rows
_FEWEST_VALIDATION_ROWS = 4  # complete target rows; an edge with fewer is judged by all rows
_TRIAL_EDGES = 60  # in larger trees after the first, correlations alone choose the weight
_TREE_PRIOR_EDGES = 8.0  # how many edges' worth the whole tree's preference counts for each edge
# Nats over all target rows by which pooling must be beaten, by whether the copulas look alike.
_POOLING_LOG_PRIOR = {False: 0.0, True: 2.5}


class Shrinking(TwoDomains):
    """Margins that may have moved are blended, the others pooled; every copula is shrunk.

    `folds` numbers the target's rows for cross-validation. `known` holds source margins that are
    fitted already, and only `movable` margins may move. For a Gaussian copula, the source's weight
    pulls the target's correlation toward the source's.
    """

    def __init__(
        self,
        training: Training,
        report: ShiftReport,
        folds: Longs,
        known: Mapping[int, MarginBank],
        movable: Flags | bool = True,
    ) -> None:
        super().__init__(training.n_source)
        self._pooled, self._folds, self._known = training, folds, known
        d = len(training.columns)
        margins, pairs = report.evidence[:d], report.evidence[d:]
        # Margins move together or, if just a few changed, only those: a margin that moved by
        # chance would throw its column out of line with close neighbours.
        standing = margins.effect**2 / (_STANDING_OUT * (1 / margins.rows.clip(1)).sum(1))
        self._prior_counts = (
            _PRIOR_COUNT / (1 + _mean_excess(margins) ** 2) / (1 + (standing / 2) ** 2)
        )
        self._moved = ((standing > 1) | (_mean_excess(margins) > _MARGINS_MOVED)) & movable
        # Few rows say little about copulas, which seldom stay put when most margins move.
        spillover = _MARGIN_SPILLOVER * max(_mean_excess(margins) - _SPILLOVER_FROM, 0)
        self._alike = _mean_excess(pairs) + spillover < _COPULAS_ALIKE
        n, total = training.n_source, training.columns.shape[1]
        weights = np.ones(total) if training.weights is None else training.weights.copy()
        target = _SELECTION_ROWS * weights[n:].mean()
        self._discount = 1.0 if self._alike else min(1.0, target / weights[:n].sum())
        weights[:n] *= self._discount
        # What the loop sees: a large source does not outvote the target on the structure.
        self.training = replace(training, weights=weights) if self._discount < 1 else training

    def fit_margins(self, training: Training, recipe: Recipe) -> tuple[MarginBank, Floats]:
        training = self._pooled

        def blend(columns: list[int], source: MarginBank) -> MarginBank:
            return blended_margins(
                training, recipe, columns, source, self._folds, self._prior_counts
            )

        self.source_bank, bank, scores = fit_both(training, recipe, self._moved, blend, self._known)
        return bank, scores

    def weigh_source(
        self, edges: Edges, trees: Sequence[Links], recipe: Recipe
    ) -> tuple[Floats, Flags]:
        n, pooling = self.n_source, 1 / self._discount
        source, target = (_totals(edges, rows) for rows in (slice(n), slice(n, None)))
        self._rows = rows = np.maximum(target[0] ** 2 / np.maximum(target[1], 1e-300), 1)
        grid = np.array([np.inf, *_WEIGHT_GRID])[:, None] * np.maximum(target[0], 1e-300)
        weights = np.minimum(grid / np.maximum(source[0], 1e-300), pooling)
        weights[:, rows < _FEWEST_VALIDATION_ROWS] = pooling
        # The fit charges a correlation for all the rows that fitted it. Only the target's judge
        # it, and their score is optimistic by their own share.
        total = weights * source[0] + target[0] + 1e-120
        refund = (weights**2 * source[1] + target[1]) / total**2 - target[0] / total / rows

        def leads(measure: Callable[[Edges], Floats]) -> Floats:
            """Each weight's held-out nats over pooling: weights x E."""
            gains = np.tile(measure(replace(edges, source_weight=weights[0])), (len(weights), 1))
            for step in range(1, len(weights)):
                if (new := np.flatnonzero(weights[step] < weights[step - 1])).size:
                    gains[step:, new] = measure(_some(edges, new, weights[step]))
            return (gains + refund - gains[0] - refund[0]) * rows

        lead = leads(lambda trial: fit_gaussian(trial).gains)
        affordable = len(trees) == 1 or len(edges.first) <= _TRIAL_EDGES
        if recipe.fit_pairs is fit_stacked and affordable:
            # Tuned on target rows, a pooled table can hide a change of correlation that the
            # table of `fit_weighted`, tuned on all rows, would not.
            lead = np.maximum(
                leads(rough_gains), lead - _GAUSSIAN_PENALTY if self._alike else -np.inf
            )
        # A few rows judge one edge poorly, and edges of a tree tend to transfer alike.
        lead += _TREE_PRIOR_EDGES * lead.clip(-_MOST_LEAD, _MOST_LEAD).mean(1, keepdims=True)
        lead[0] += _POOLING_LOG_PRIOR[self._alike]
        chosen = weights[lead.argmax(0), np.arange(len(edges.first))]
        return chosen, chosen == pooling

    def fit_weighted(self, edges: Edges, recipe: Recipe) -> FittedPairs:
        """Target rows choose the smoothing, unless the source's are as good a guide and more."""
        pooled = self._shared & (self._alike | (self._rows < _FEWEST_VALIDATION_ROWS))
        pairs = edges.first[pooled], edges.second[pooled]
        whole = Edges(edges.scores, *pairs, self._pooled.weights, screened=edges.screened)
        parts = (
            recipe.fit_pairs(whole),
            recipe.fit_pairs(_some(edges, ~pooled, edges.source_weights)),
        )
        order = np.argsort(np.argsort(~pooled, kind="stable"))
        gains = np.concatenate([part.gains for part in parts])[order]
        influence = np.concatenate([np.asarray(part.influence) for part in parts])[order]
        # Rows that chose the weight and the smoothing overstate it. An edge must pay beyond
        # that, or it is left independent; the loop then stops when whole trees are.
        gains -= _OPTIMISM_PENALTY / self._rows * ~pooled
        useful = gains > 0
        banks = PairBank.join([*(part.bank for part in parts), PairBank.gaussian(np.zeros(1))])
        bank = banks.take(np.where(useful, order, len(order)))
        self._shared &= useful
        return FittedPairs(bank, gains * useful, influence * useful[:, None])


def _totals(edges: Edges, rows: slice) -> Floats:
    """The sum of the weights of each edge's complete rows, and of their squares: 2 x E."""
    gaps = np.isnan(edges.scores[:, rows])
    weights = np.ones(gaps.shape[1]) if edges.weights is None else edges.weights[rows]
    complete = ~(gaps[edges.first] | gaps[edges.second])
    return np.einsum("ki,ei->ke", np.array([weights, weights * weights]), complete)


def _some(edges: Edges, chosen: np.ndarray, source_weight: Floats) -> Edges:
    first, second = edges.first[chosen], edges.second[chosen]
    return replace(edges, first=first, second=second, source_weight=source_weight[chosen])


def _mean_excess(evidence: Evidence) -> float:
    """Squared effects over what independent rows give by chance; about 0.35 with no shift.

    Each is capped, so that a few changed factors do not speak for the rest.
    """
    evidence = evidence[evidence.tested]
    ratios = evidence.effect**2 / (_CHANCE_EFFECT * (1 / evidence.rows).sum(1))
    return float(np.minimum(ratios, 3).mean()) if ratios.size else 0.0
