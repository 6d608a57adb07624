"""A changed margin as a mixture of the target's own estimate and moved copies of the source's.

The source knows the shape; a few target rows know the place and the spread. The copies are the
source as it is, shifted or stretched in x (another sensor), and shifted or stretched in its normal
scores (another population within the same limits). Held-out target rows choose the shares.
"""

from __future__ import annotations

import numpy as np

from .. import _kernels
from .._numerics.mixing import stack_shares
from .._recipe import Recipe
from .._runtime.batching import systematic_sample
from .._runtime.types import Floats, Longs
from ..margins.bank import FAR, STEP, MarginBank
from ..margins.fit import fit_margins
from ..margins.margin import Margin
from ..margins.training import Training
from .margins import weighted_rows

FOLDS = 5
_JUDGED_ROWS = 2000
# Rows' worth of belief in each copy (as it is, two moves in x, two in scores) and in the target's.
_PRIOR = np.array([0.6, 0.3, 0.3, 0.3, 0.3, 0.3])
_SCORE_GRID = np.linspace(-5, 5, 41)


def blended_margin(
    training: Training, recipe: Recipe, column: int, source: MarginBank, folds: Longs, trust: float
) -> MarginBank:
    """The target's margin. `source` is the source's, and `folds` numbers the target rows.

    `trust` adds so many rows' worth of belief that the source's margin holds as it is.
    """
    n = training.n_source
    x, weights = training.spread(column), weighted_rows(training, 1.0, 1.0)
    present = ~np.isnan(x)
    support = training.supports.get(column)
    movable = np.ptp(x[:n][present[:n]]) > 0 and len(np.unique(x[n:][present[n:]][:99])) > 3
    if support is not None and support.reshaped:
        low, first, third, high = np.quantile(x[present], [0, 0.25, 0.75, 1])
        room = min(low - support.span[0], support.span[1] - high)
        movable &= not len(support.atoms) and room > 0.1 * (third - first)
    if not movable:
        return _reweighted(training, recipe, column, source, folds)
    ends = source.ends.copy()
    ends[:, STEP] = 0
    copies = _Copies(source.replace(ends=ends, widest=np.zeros(1)), x[:n], weights[:n])
    rows = n + np.argsort(x[n:])[: present[n:].sum()]
    prior = np.r_[_PRIOR[0] + trust, _PRIOR[1:]]
    smooth = _mixture(copies, x[rows], weights[rows], folds[rows - n], prior, recipe)
    return fit_margins(training, lambda *_: smooth, None, [column])


def _reweighted(
    training: Training, recipe: Recipe, column: int, source: MarginBank, folds: Longs
) -> MarginBank:
    """For atoms and hard limits, which do not move: both domains' rows, in the best proportion."""
    n, x = training.n_source, training.columns[column]
    present = ~np.isnan(x)
    own = weighted_rows(training, 0.0, 1.0) * present
    other = weighted_rows(training, 1.0, 0.0) * present
    used = np.unique(folds[present[n:]])
    share = other.sum() / (other.sum() + own.sum())
    if len(used) > 1:
        fold_of = np.concatenate([np.full(n, -1), folds])
        without = fit_margins(
            training, recipe.smoother, own * (fold_of != used[:, None]), [column] * len(used)
        )
        rows = n + np.flatnonzero(present[n:])
        rows = rows[systematic_sample(len(rows), _JUDGED_ROWS)]
        scores = np.array([Margin(source).logpdf(x[rows])] * 2)
        for i, fold in enumerate(used):
            held = fold_of[rows] == fold
            scores[1, held] = Margin(without.single(i)).logpdf(x[rows[held]])
        share = min(share, stack_shares(scores, own[rows], np.array([1.0, 0.3]))[0])
    weights = share * other / other.sum() + (1 - share) * own / own.sum()
    return fit_margins(training, recipe.smoother, weights / weights.max(), [column])


class _Copies:
    """Moves of the source's margin. A move is (x shift, x scale, score shift, score scale)."""

    def __init__(self, margin: MarginBank, x: Floats, weights: Floats) -> None:
        present = np.argsort(x)[: np.count_nonzero(x == x)]
        self.margin = margin
        self.centre, self.spread = _place(x[present], weights[present])

    def moves(self, x: Floats, weights: Floats) -> Floats:
        """The five that match these sorted values: 4 x 5."""
        centre, spread = _place(x, weights)
        scale = np.clip(spread / self.spread, 1e-9, 1e9) if spread else 1.0
        scores = self.margin.cells(x[:, None])[0][0].clip(-5, 5)
        mean = np.average(scores, weights=weights)
        width = np.sqrt(np.average((scores - mean) ** 2, weights=weights) + 1 / len(x))
        return np.array(
            [
                [self.centre, centre, centre, self.centre, self.centre],
                [1, 1, scale, 1, 1],
                [0, 0, 0, mean, mean],
                [1, 1, 1, 1, min(width, 2)],
            ]
        )

    def evaluate(self, moves: Floats, x: Floats) -> tuple[Floats, Floats]:
        """Each copy's normal scores and log-densities at x."""
        centre, scale, mean, width = moves[:, :, None]
        origins = ((x - centre) / scale + self.centre).clip(-1e150, 1e150)
        lower, _, log_density = self.margin.cells(origins.reshape(-1, 1))
        before = lower.reshape(origins.shape)
        scores = (before - mean) / width
        log_density = log_density.reshape(origins.shape) - np.log(scale * width)
        log_density += (before * before - scores * scores) / 2
        return scores, np.where(np.abs(before) < FAR - 1, log_density, -1e4)

    def knots(self, moves: Floats) -> Floats:
        own = self.margin.knots[np.abs(self.margin.knots[:, 1]) < 7, 0]
        in_x = moves[0, 1:3, None] + moves[1, 1:3, None] * (own - self.centre)
        in_scores = self.margin.values((moves[2, 4] + moves[3, 4] * _SCORE_GRID).clip(-6, 6)[None])
        return np.concatenate([own, in_x.ravel(), in_scores.ravel()])


def _place(x: Floats, weights: Floats) -> tuple[float, float]:
    """A centre and a spread of sorted values, which their most extreme tenth does not sway."""
    weights = weights / weights.sum()
    low, high = x[np.searchsorted(np.cumsum(weights), [0.05, 0.95])]
    held = x.clip(low, high) if low < high else x
    centre = float(held @ weights)
    return centre, float(np.abs(held - centre) @ weights) or float(np.ptp(x))


def _mixture(
    copies: _Copies, x: Floats, weights: Floats, folds: Longs, prior: Floats, recipe: Recipe
) -> MarginBank:
    """The blend for the target's values `x`, which are sorted."""
    used = [k for k in range(FOLDS) if 0 < np.sum(folds == k) < len(x) and np.ptp(x[folds != k])]
    ordered, masses = np.full((len(used) + 1, len(x)), np.nan), np.zeros((len(used) + 1, len(x)))
    for i, kept in enumerate(folds != k for k in [*used, -1]):
        ordered[i, : kept.sum()], masses[i, : kept.sum()] = x[kept], weights[kept]
    own = recipe.smoother(ordered, masses if np.ptp(weights) else None)
    shares = prior / prior.sum()
    if used:
        scores, judged = [], []
        for i, k in enumerate(used):
            rest, held = folds != k, np.flatnonzero(folds == k)
            held = held[systematic_sample(len(held), _JUDGED_ROWS // FOLDS)]
            moved = copies.evaluate(copies.moves(x[rest], weights[rest]), x[held])[1]
            scores.append(np.vstack([moved, own.single(i).cells(x[held, None])[2]]))
            judged.append(weights[held])
        shares = stack_shares(np.hstack(scores), np.concatenate(judged), prior)
    return _tabulated(copies, copies.moves(x, weights), own.single(len(used)), shares)


def _tabulated(copies: _Copies, moves: Floats, own: MarginBank, shares: Floats) -> MarginBank:
    x = np.unique(np.concatenate([copies.knots(moves), own.knots[:, 0]]))
    scale = copies.spread * moves[1, 2]
    closest = 1e-6 * min(scale, copies.spread) + 1e-13 * np.abs(x)
    x = x[np.diff(x, prepend=-np.inf) > closest]
    if len(x) < 2:
        return own
    scores, log_density = copies.evaluate(moves, x)
    own_scores, _, own_log_density = own.cells(x[:, None])
    scores = np.vstack([scores, own_scores])
    density = np.exp((np.vstack([log_density, own_log_density]) + np.log(scale)).clip(-690, 690))
    curve = np.array(
        [x, *(shares @ f for f in (_kernels.ndtr(scores), _kernels.ndtr(-scores), density))]
    )
    curve[1:] = curve[1:].clip(1e-290)
    ends = own.ends[0].copy()
    knots = _kernels.margin_table(curve, scale, ends)
    return MarginBank(knots, np.array([0, len(knots)], np.int64), ends[None], np.zeros(1))
