"""Margins of two domains that share one training table."""

from collections.abc import Callable, Mapping

import numpy as np

from .._recipe import Recipe
from .._runtime.types import Flags, Floats, Longs
from ..margins.bank import MarginBank
from ..margins.fit import fit_margins
from ..margins.training import Training


def weighted_rows(training: Training, source: float, target: float) -> Floats:
    """The rows' weights, times a factor for each domain."""
    n, total = training.n_source, training.columns.shape[1]
    factors = np.repeat([float(source), float(target)], [n, total - n])
    return factors if training.weights is None else factors * training.weights


def fit_both(
    training: Training,
    recipe: Recipe,
    changed: Flags,
    fit_changed: Callable[[list[int], MarginBank], MarginBank],
    known: Mapping[int, MarginBank],
) -> tuple[MarginBank, MarginBank, Floats]:
    """The source's margins, the target's, and every row's scores under its own domain's.

    Unchanged margins are fitted on all rows. `fit_changed` gets the other columns and the source's
    margins, and returns the target's for those columns. `known` source margins are not refitted.
    """
    n, present = training.n_source, ~np.isnan(training.columns)
    changed = changed & present[:, :n].any(1) & present[:, n:].any(1)
    moved, kept = np.flatnonzero(changed).tolist(), np.flatnonzero(~changed).tolist()

    def fit(columns: list[int], weights: Floats | None) -> dict[int, MarginBank]:
        if not columns:
            return {}
        return _singles(columns, fit_margins(training, recipe.smoother, weights, columns))

    pooled = fit(kept, None)
    own = fit([j for j in moved if j not in known], weighted_rows(training, 1, 0))
    source = target = _joined({**known, **own, **pooled})
    if moved:
        target = _joined(pooled | _singles(moved, fit_changed(moved, source)))
    scores = training.scores(source, slice(n)), training.scores(target, slice(n, None))
    return source, target, np.hstack(scores)


def _singles(columns: list[int], bank: MarginBank) -> dict[int, MarginBank]:
    return {j: bank.single(i) for i, j in enumerate(columns)}


def _joined(singles: dict[int, MarginBank]) -> MarginBank:
    return MarginBank.join([singles[j] for j in range(len(singles))])


def moved_margins(old: MarginBank, new: MarginBank) -> Longs:
    same = [np.array_equal(old.single(j).knots, new.single(j).knots) for j in range(len(old))]
    return np.flatnonzero(np.logical_not(same))
