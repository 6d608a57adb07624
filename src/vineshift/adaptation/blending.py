"""A changed margin as a mixture of the target's own estimate and moved copies of the source's.

The source knows the shape; a few target rows know the place and the spread. The copies are the
source as it is, shifted or stretched in x (another sensor), and shifted or stretched in its normal
scores (another population within the same limits). Held-out target rows choose the shares.
"""

import numpy as np

from .. import _kernels
from .._numerics.mixing import stack_shares
from .._recipe import Recipe
from .._runtime.batching import batches, systematic_sample
from .._runtime.progress import steps
from .._runtime.sorting import row_orders
from .._runtime.threads import thread_count
from .._runtime.types import Flags, Floats, Longs
from ..margins.bank import STEP, MarginBank
from ..margins.fit import fit_margins, on_support
from ..margins.margin import Margin
from ..margins.training import Training
from .margins import weighted_rows

FOLDS = _kernels.BLEND_FOLDS
_JUDGED_ROWS = 2000
# Rows' worth of belief in each copy (as it is, two moves in x, two in scores) and in the target's.
_PRIOR = np.array([0.6, 0.3, 0.3, 0.3, 0.3, 0.3])
_ROWS_PER_CALL = 2**20


def blended_margins(
    training: Training, recipe: Recipe, columns: list[int], source: MarginBank, folds: Longs,
    prior_counts: Floats,
) -> MarginBank:  # fmt: skip
    """The target's margins of those columns. `folds` numbers the target's rows.

    `source` and `prior_counts` are for all columns. A prior count is the rows' worth of belief
    that the source's margin holds as it is.
    """
    n, found = training.n_source, dict[int, MarginBank]()
    ends = source.ends.copy()
    ends[:, STEP] = 0
    smooth, weights = source.replace(ends=ends), weighted_rows(training, 1.0, 1.0)
    size = thread_count() * max(1, _ROWS_PER_CALL // (len(weights) + 5000))
    for part in steps(list(batches(len(columns), size)), "margins"):
        values = np.array([training.spread(j) for j in columns[part]])
        movable = _movable(training, columns[part], values)
        if chosen := np.compress(movable, columns[part]).tolist():
            old, new = values[movable, :n].copy(), values[movable, n:].copy()
            beliefs = _PRIOR + np.outer(prior_counts[chosen], np.arange(len(_PRIOR)) == 0)
            bank = MarginBank(
                *_kernels.blend_margins(
                    smooth.take(chosen).kernel, old, row_orders(old), new, row_orders(new), weights,
                    folds.astype(np.int32), beliefs, recipe.heavy_tails, thread_count(),
                ),
                np.zeros(len(chosen)),
            )  # fmt: skip
            found |= {j: on_support(training, j, bank.single(i)) for i, j in enumerate(chosen)}
        for j in np.compress(~movable, columns[part]).tolist():
            found[j] = _reweighted(training, recipe, j, source.single(j), folds)
    return MarginBank.join([found[j] for j in columns])


def _movable(training: Training, columns: list[int], values: Floats) -> Flags:
    """Whether each column has enough distinct values, and no atom or near limit."""
    old, new = np.hsplit(values, [training.n_source])
    movable = np.fmin.reduce(old, axis=1) < np.fmax.reduce(old, axis=1)
    for i, j in enumerate(columns):
        movable[i] &= len(set(new[i, new[i] == new[i]][:99].tolist())) > 3
        if (support := training.supports.get(j)) is not None and support.reshaped:
            low, first, third, high = np.nanquantile(values[i], [0, 0.25, 0.75, 1])
            room = min(low - support.span[0], support.span[1] - high)
            movable[i] &= not len(support.atoms) and room > 0.1 * (third - first)
    return movable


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
