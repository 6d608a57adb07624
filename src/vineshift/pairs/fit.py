"""Fitting a tree's pair copulas, and the scores that they hand to the next tree."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .. import _kernels
from .._numerics.bandwidth import rule_of_thumb
from .._runtime.threads import thread_count
from .._runtime.types import Floats, Ints
from .bank import EXACT_KDE, FINE, INDEPENDENT, NO_POINTS, NO_TABLES, PairBank

NO_CLIP = (-1e6, 1e6)
_FINE_ROWS = 2000
_SHARP = 7  # 0.7 over the mean bandwidth, whose least is 0.075
_MOST_FINE = 16  # in a tree
_SCREEN = 0.5  # standard deviations of the smooth test
_GAUSSIAN_ONLY, _GAIN_ONLY, _FULL_FIT = range(3)


@dataclass(frozen=True)
class Edges:
    """Edge e joins rows ``first[e]`` and ``second[e]`` of `scores`, where NaN is a gap.

    With two domains, the first `n_source` observations count ``source_weight[e]`` times their
    weight, and only the others judge the fit.
    """

    scores: Floats
    first: Ints
    second: Ints
    weights: Floats | None = None
    n_source: int = 0
    source_weight: Floats | None = None
    screened: bool = False  # whether no table is tried on a weak pair that looks Gaussian

    @property
    def source_weights(self) -> Floats:
        return np.ones(len(self.first)) if self.source_weight is None else self.source_weight


@dataclass(frozen=True)
class FittedPairs:
    bank: PairBank
    gains: Floats  # held-out nats a complete row, over independence; inf if not measured
    influence: Floats | None = None  # of a row on its own score, for leaving it out

    def next_scores(
        self, edges: Edges, wanted: Ints, clip: tuple[float, float] = NO_CLIP
    ) -> Floats:
        """Row 2e is edge e's first score given its second, and row 2e + 1 the reverse.

        Rows that are not `wanted` are 0. `edges` holds the fitted rows, with their weights.
        """
        return self.bank.kernel.transform(
            edges.scores,
            edges.first,
            edges.second,
            wanted,
            self.influence,
            edges.weights,
            edges.n_source,
            edges.source_weights,
            *clip,
            thread_count(),
        )


PairFitter = Callable[[Edges], FittedPairs]


def fit_stacked(edges: Edges) -> FittedPairs:
    """The default: a table, a Gaussian copula or independence, whichever predicts best."""
    fitted = _fit(edges, _FULL_FIT)
    return fitted if edges.scores.shape[1] < _FINE_ROWS else _refined(fitted, edges)


def _refined(fitted: FittedPairs, edges: Edges) -> FittedPairs:
    """With fine tables where many rows leaned on the narrowest kernel, and gain by them."""
    assert fitted.influence is not None
    weight = edges.scores.shape[1] if edges.weights is None else edges.weights.sum()
    influence = fitted.influence[:, 0]
    sharp = np.flatnonzero(influence * weight * np.maximum(edges.source_weights, 1) > _SHARP)
    finer: dict[int, PairBank] = {}
    while len(sharp) and (room := _MOST_FINE - len(finer)):
        chosen, sharp = sharp[:room].astype(np.int32), sharp[room:]
        tables, leads = _kernels.refine_pairs(
            fitted.bank.kernel, chosen, edges.scores, edges.first, edges.second, edges.weights,
            edges.n_source, edges.source_weights, _FINE_ROWS, _SHARP / influence[chosen],
            thread_count(),
        )  # fmt: skip
        fitted.gains[chosen] += leads
        for k in np.flatnonzero(leads).tolist():
            usual, kinds = fitted.bank.single(e := int(chosen[k])), np.array([FINE], np.int8)
            finer[e] = usual.replace(kinds=kinds, tables=NO_TABLES, fine=tables[k : k + 1])
    if not finer:
        return fitted
    banks = [finer.get(e) or fitted.bank.single(e) for e in range(len(fitted.bank))]
    return FittedPairs(PairBank.join(banks), fitted.gains, fitted.influence)


def fit_gaussian(edges: Edges) -> FittedPairs:
    return _fit(edges, _GAUSSIAN_ONLY)


def rough_gains(edges: Edges) -> Floats:
    """What `fit_stacked` would gain, without building its tables."""
    return _fit(edges, _GAIN_ONLY).gains


def _fit(edges: Edges, mode: int) -> FittedPairs:
    kinds, parameters, tables, gains, influence = _kernels.fit_pairs(
        edges.scores,
        edges.first,
        edges.second,
        edges.weights,
        edges.n_source,
        edges.source_weights,
        mode,
        _SCREEN if edges.screened else -np.inf,
        thread_count(),
    )
    bank = PairBank(kinds, parameters, tables, NO_POINTS, np.zeros(len(kinds) + 1, np.int64))
    return FittedPairs(bank, gains, influence)


def fit_exact_kde(edges: Edges, covariance: Floats | None = None) -> FittedPairs:
    """The paper's estimator, with its diagonal bandwidth unless the kernel's is given."""
    m, n = len(edges.first), edges.scores.shape[1]
    kinds, parameters, points = np.full(m, EXACT_KDE, np.int8), np.zeros((m, 4)), []
    parameters[:, 0] = fit_gaussian(edges).bank.parameters[:, 0]
    for e, source_weight in enumerate(edges.source_weights):
        weights = np.ones(n) if edges.weights is None else edges.weights.copy()
        weights[: edges.n_source] *= source_weight
        first, second = edges.scores[edges.first[e]], edges.scores[edges.second[e]]
        rows = np.array([first, second, weights])
        rows = rows.compress((weights > 0) & ~np.isnan(rows[0] + rows[1]), axis=1)
        points.append(rows)
        if not rows.size:
            kinds[e] = INDEPENDENT
            continue
        rows[2] /= rows[2].sum()
        if covariance is None:
            uneven = rows[2] if np.ptp(rows[2]) else None
            widths = [max(rule_of_thumb(z, uneven, 2), 1e-6) for z in rows[:2]]
            parameters[e, 1:] = widths[0] ** 2, 0, widths[1] ** 2
        else:
            parameters[e, 1:] = covariance[0, 0], covariance[0, 1], covariance[1, 1]
    starts = np.cumsum([0, *(rows.shape[1] for rows in points)], dtype=np.int64)
    bank = PairBank(kinds, parameters, NO_TABLES, np.concatenate(points, axis=1), starts)
    return FittedPairs(bank, np.full(m, np.inf))
