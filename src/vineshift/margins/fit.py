"""Fitting a bank of margins: a smooth estimate, then atoms and bounds worked into its table."""

from collections.abc import Callable, Sequence

import numpy as np

from .. import _kernels
from .._numerics.bandwidth import rule_of_thumb
from .._runtime.batching import batches
from .._runtime.sorting import row_orders, sorted_rows
from .._runtime.threads import thread_count
from .._runtime.types import Floats
from .bank import (
    HIGH_BOUND,
    HIGH_SCALE,
    LOG_UNSEEN,
    LOW_BOUND,
    LOW_SCALE,
    STEP,
    TAIL_INDEX,
    MarginBank,
)
from .support import Support
from .training import Training

# From sorted columns (NaN last) and their weights in that order, to plain continuous margins.
Smoother = Callable[[Floats, Floats | None], MarginBank]

_APPROACH = 3.0 ** -np.arange(1, 21)  # knots near a closed end, where the score runs to infinity
_EDGE_MASS = 1e-13
_COST_PER_BATCH = 1e8  # rough nanoseconds between looks for Ctrl-C


def adaptive_kde(ordered: Floats, weights: Floats | None, heavy_tails: bool = True) -> MarginBank:
    """The default smoother. Without `heavy_tails` the variance is always finite."""
    return _fit_in_batches(ordered, weights, None, heavy_tails, cost=1.5e5 + 5 * ordered.shape[1])


def fixed_kde(ordered: Floats, weights: Floats | None) -> MarginBank:
    """The paper's smoother: one Gaussian kernel width a column."""
    bandwidths = np.empty(len(ordered))
    for j, x in enumerate(ordered):
        used = (x == x) if weights is None else (x == x) & (weights[j] > 0)
        bandwidths[j] = rule_of_thumb(x[used], None if weights is None else weights[j, used], 1)
    return _fit_in_batches(ordered, weights, bandwidths, heavy=False, cost=500 * ordered.shape[1])


def _fit_in_batches(
    ordered: Floats, weights: Floats | None, bandwidths: Floats | None, heavy: bool, cost: float
) -> MarginBank:
    size, banks = thread_count() * max(1, int(_COST_PER_BATCH / cost)), []
    for part in batches(len(ordered), size):
        knots, starts, ends = _kernels.fit_margins(
            ordered[part],
            None if weights is None else weights[part],
            None if bandwidths is None else bandwidths[part],
            heavy,
            thread_count(),
        )
        banks.append(MarginBank(knots, starts, ends, np.zeros(len(ends))))
    return banks[0] if len(banks) == 1 else MarginBank.join(banks)


def fit_margins(
    training: Training,
    smoother: Smoother = adaptive_kde,
    weights: Floats | None = None,
    columns: Sequence[int] | None = None,
) -> MarginBank:
    """Margins for `columns` (default: all).

    `weights` replaces the table's own: one for each row, or a row of them for each of `columns`.
    Every column needs some weight on a cell that is present.
    """
    weights = training.weights if weights is None else weights
    if columns is None and weights is None and not training.supports:
        return smoother(training.ordered, None)
    columns = range(len(training.columns)) if columns is None else columns
    if weights is not None:
        weights = np.broadcast_to(weights, (len(columns), training.columns.shape[1]))
    supports = [training.supports.get(j, Support()) for j in columns]
    parts = [
        _smooth_part(training, j, support, None if weights is None else weights[i])
        for i, (j, support) in enumerate(zip(columns, supports, strict=True))
        if support.smooth
    ]
    bank = smoother(*_sorted_together(parts)) if parts else None
    smooth = (bank.single(i) for i in range(len(parts))) if bank else iter(())
    return MarginBank.join(
        [
            _on_support(
                next(smooth) if support.smooth else None,
                support,
                training.columns[j],
                None if weights is None else weights[i],
            )
            for i, (j, support) in enumerate(zip(columns, supports, strict=True))
        ]
    )


def on_support(training: Training, j: int, smooth: MarginBank) -> MarginBank:
    """A smooth margin of column j, with that column's steps and bounds."""
    support = training.supports.get(j, Support())
    return _on_support(smooth, support, training.columns[j], training.weights)


def _smooth_part(
    training: Training, j: int, support: Support, weights: Floats | None
) -> tuple[Floats, Floats | None]:
    """The values that are not atoms, with those near a closed end mirrored in it."""
    x = training.spread(j) if support.whole else training.columns[j]
    if not support.reshaped:
        return (x, weights) if weights is None else (x[weights > 0], weights[weights > 0])
    kept = ~(np.isnan(x) | np.isin(x, support.atoms))
    if weights is not None and weights[kept].any():
        kept &= weights > 0
    else:  # with no weight on it, the smooth part still needs a shape
        weights = None
    x, weights = x[kept], None if weights is None else weights[kept]
    values, rows = [x], [np.arange(len(x))]
    for end in support.span:
        if np.isfinite(end):
            distance = np.abs(x - end)
            near = distance <= np.partition(distance, len(x) // 2)[len(x) // 2]
            rows.append(np.flatnonzero(near & (distance < x.max() - x.min())))
            values.append(2 * end - x[rows[-1]])
    return np.concatenate(values), None if weights is None else weights[np.concatenate(rows)]


def _sorted_together(parts: list[tuple[Floats, Floats | None]]) -> tuple[Floats, Floats | None]:
    values = np.full((len(parts), max(len(x) for x, _ in parts)), np.nan)
    for row, (x, _) in zip(values, parts, strict=True):
        row[: len(x)] = x
    if all(w is None or (w == 1).all() for _, w in parts):
        return sorted_rows(values), None
    weights, order = np.zeros(values.shape), row_orders(values)
    for row, (x, w) in zip(weights, parts, strict=True):
        row[: len(x)] = 1 if w is None else w
    return np.take_along_axis(values, order, 1), np.take_along_axis(weights, order, 1)


def _on_support(
    smooth: MarginBank | None, support: Support, x: Floats, weights: Floats | None
) -> MarginBank:
    if smooth is not None and not (support.reshaped or support.whole):
        return smooth
    ends = np.zeros(7) if smooth is None else smooth.ends[0].copy()
    ends[[STEP, LOW_BOUND, HIGH_BOUND]] = support.whole, *support.bounds
    if smooth is not None and not support.reshaped:
        return smooth.replace(ends=ends[None], widest=np.array([support.widest]))
    masses, effective = _masses(support, x, weights)
    # Unseen values share half a row: for whole numbers, those in the gaps and in both tails.
    lattice = not support.smooth and (support.atoms % 1 == 0).all()
    unseen = 1 + 3 * (min(np.ptp(support.atoms), 1e6) if lattice else len(support.atoms))
    ends[TAIL_INDEX], ends[LOG_UNSEEN] = max(ends[TAIL_INDEX], 1), np.log(0.5 / effective / unseen)
    curve = np.zeros((4, 0)) if smooth is None else _truncated(smooth, support)
    curve[1:] *= masses[-1]
    curve = _with_atoms(curve, support.atoms, masses[:-1])
    scale = _scale_of(smooth) if smooth else np.ptp(support.atoms) or abs(support.atoms[0]) or 1.0
    knots = _kernels.margin_table(curve, scale, ends)
    ends[[LOW_SCALE, HIGH_SCALE]] = np.where(np.isfinite(support.span), -scale, ends[:2])
    starts = np.array([0, len(knots)], np.int64)
    return MarginBank(knots, starts, ends[None], np.array([support.widest]))


def _masses(support: Support, x: Floats, weights: Floats | None) -> tuple[Floats, float]:
    """The probabilities of the atoms and then of the rest, and the effective number of rows."""
    weights = (x == x) * (1.0 if weights is None else weights)
    effective = max(weights.sum() ** 2 / max((weights * weights).sum(), 1e-300), 1.0)
    place = np.searchsorted(support.atoms, x)
    place[np.append(support.atoms, np.nan)[place] != x] = len(support.atoms)
    masses = np.bincount(place, weights, len(support.atoms) + 1)
    # A level that only weightless rows have is rare, not impossible.
    masses = np.where(masses > 0, masses / max(masses.sum(), 1e-300), 0.5 / effective).clip(1e-12)
    masses[-1] *= support.smooth
    return masses / masses.sum(), effective


def _scale_of(smooth: MarginBank) -> float:
    low, high = smooth.values(np.array([[-0.5, 0.5]]))[:, 0]
    return float(high - low) or float(smooth.knots[-1, 0] - smooth.knots[0, 0])


def _truncated(smooth: MarginBank, support: Support) -> Floats:
    """Rows (x, cdf, 1 - cdf, scale * pdf) of the smooth margin, held within the support's span."""
    low, high = support.span
    x = np.concatenate([smooth.knots[:, 0], support.atoms])
    x = x[(low < x) & (x < high)]
    extra = []
    for end, nearest in ((low, x.min(initial=high)), (high, x.max(initial=low))):
        if np.isfinite(end):
            depth = 4 if end in support.atoms else len(_APPROACH)
            steps = np.concatenate([[0], _APPROACH[:depth], 1 - _APPROACH[:3]])
            extra.append(end + (nearest - end if np.isfinite(nearest) else 0) * steps)
    x = np.unique(np.concatenate([x, *extra]))
    scores, _, log_pdf = smooth.cells(x[:, None])
    below, above = _kernels.ndtr(scores[0]), _kernels.ndtr(-scores[0])
    lost = below[0] * np.isfinite(low), above[-1] * np.isfinite(high)
    curve = np.array(
        [x, below - lost[0], above - lost[1], np.exp(log_pdf + np.log(_scale_of(smooth)))]
    )
    curve[1:] /= max(1 - sum(lost), 1e-12)
    curve[1:3] += _EDGE_MASS * np.isfinite(support.span)[:, None]
    return curve.clip([[-np.inf], [1e-300], [1e-300], [1e-300]])


def _with_atoms(curve: Floats, atoms: Floats, masses: Floats) -> Floats:
    """The curve with a jump, which is a repeated x, at each atom."""
    if not len(atoms):
        return curve
    if not curve.size:
        curve = np.concatenate([atoms[None], np.zeros((3, len(atoms)))])
    place = np.searchsorted(curve[0], atoms)
    curve = np.insert(curve, place, curve[:, place], axis=1)
    jumps = np.zeros(curve.shape[1] + 1)
    jumps[place + np.arange(1, len(atoms) + 1)] = masses
    curve[1] += np.cumsum(jumps[:-1])
    curve[2] += np.cumsum(jumps[:0:-1])[::-1]
    if jumps[1]:
        curve[1, 0] = 0
    if jumps[-2]:
        curve[2, -1] = 0
    return np.ascontiguousarray(curve)
