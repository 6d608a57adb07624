"""The target's density from a mixture of the source's: hypotheses, stacked on held-out rows."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from .. import _kernels
from .._data.domains import Domains
from .._numerics.mixing import stack_shares
from .._recipe import Recipe
from .._rows.folds import make_folds
from .._runtime.batching import systematic_sample
from .._runtime.progress import steps
from ..margins.bank import MarginBank
from ..mixture.components import Mixed, Sample
from ..mixture.fit import MixtureSize, fit_mixture
from ..vine.model import Vine
from .adapt import Adapted
from .margins import moved_margins

_FOLDS = 3
_MOST_JUDGED = 1500
_PRIOR_ROWS = 4  # of the source's shares, in the target's
_ROWS_PER_VINE, _MOST_VINES = 100, 7
_LEAST_SHARE = 0.03
_REACH = 4.5  # the normal score up to which a margin's map is followed


def adapt_mixture(
    domains: Domains, adapted: Adapted, adapt: Callable[[Domains], Adapted], recipe: Recipe,
    size: int | None, rng: np.random.Generator, fitted_source: Mixed | None = None,
) -> Mixed:  # fmt: skip
    """`adapted` is the single vine that `adapt` gives for these domains.

    The target may have that vine; the source's components in other shares; those after a change of
    the margins as well; or components of its own.
    """
    assert domains.target is not None
    training, n = adapted.training, len(domains.source)
    sample = Sample.of(training, adapted.vine, recipe, rng)
    old, new = sample[training.rows < n], sample[training.rows >= n]
    if fitted_source is None or training.supports:  # the target may bring values of its own
        plain = MixtureSize(False, 1).fit(old, rng).vines[0]
        old = Sample.of(training, plain, recipe, rng)[training.rows < n]
        fitted_source = fit_mixture(old, plain, size, rng)
    source = fitted_source

    def hypotheses(rows: Sample, single: Adapted) -> list[Mixed]:
        vines = (_remapped(vine, single, training.supports.keys()) for vine in source.vines)
        found = [Mixed((single.vine,), np.ones(1))]
        found += [_reweighed(own, rows) for own in (source, Mixed(tuple(vines), source.weights))]
        count = min(len(new.rows) // _ROWS_PER_VINE, size or _MOST_VINES, len(rows.rows))
        return found + ([MixtureSize(False, count).fit(rows, rng)] if count > 1 else [])

    places, groups = training.rows[new.rows] - n, domains.target.groups
    run = min(int(np.median(adapted.report.block_lengths)), len(places) // _FOLDS)
    folds = make_folds(len(places), _FOLDS, None if groups is None else groups[places], run)
    logs, weights = [], []
    for fold in steps(range(folds.max() + 1 if folds.max() else 0), "folds"):
        single = adapt(replace(domains, target=domains.target[places[folds != fold]]))
        held = new[folds == fold]
        held = held[systematic_sample(len(held.rows), _MOST_JUDGED // _FOLDS)]
        logs.append(
            [own.log_density(held.values) for own in hypotheses(new[folds != fold], single)]
        )
        weights.append(held.weights)
    whole = hypotheses(new, adapted)
    shares = np.ones(len(whole))
    if logs:
        shares = stack_shares(np.hstack(logs).clip(-1e6), np.concatenate(weights), shares / 4)
    kept = np.flatnonzero(shares >= _LEAST_SHARE)
    return Mixed.joined([whole[k] for k in kept], shares[kept])


def _reweighed(mixed: Mixed, rows: Sample) -> Mixed:
    rows = rows[systematic_sample(len(rows.rows), _MOST_JUDGED)]
    logs = mixed.each(rows.values).clip(-1e6)
    return Mixed(mixed.vines, stack_shares(logs, rows.weights, _PRIOR_ROWS * mixed.weights))


def _remapped(vine: Vine, single: Adapted, unusual: Collection[int]) -> Vine:
    """With each plain margin sent through the map from the source's margin to the target's."""
    old, new = single.source_margins, single.vine.bank
    margins = [vine.bank.single(j) for j in range(len(old))]
    for j in moved_margins(old, new):
        if j not in unusual:
            margins[j] = _composed(margins[j], old.single(j), new.single(j))
    return vine.replace(bank=MarginBank.join(margins))


def _composed(own: MarginBank, old: MarginBank, new: MarginBank) -> MarginBank:
    before = np.r_[own.knots[:, 0], old.values(np.linspace(-_REACH, _REACH, 61)[None])[:, 0]]
    scores, _, old_logs = old.cells((before := np.unique(before))[:, None])
    x = new.values(scores)[:, 0]
    own_scores, _, logs = own.cells(before[:, None])
    scale = float(np.diff(new.values(np.array([[-0.5, 0.5]]))[:, 0])[0])
    logs += new.cells(x[:, None])[2] - old_logs + np.log(scale)
    curve = np.array([x, *_kernels.ndtr(own_scores * [[1], [-1]]), np.exp(logs.clip(-600, 600))])
    kept = (np.abs(scores[0]) <= _REACH + 1e-6) & (np.diff(x, prepend=-np.inf) > 1e-9 * scale)
    curve, ends = curve.compress(kept, axis=1), own.ends[0].copy()
    if curve.shape[1] < 2:
        return new
    curve[1:] = curve[1:].clip(1e-290)
    knots = _kernels.margin_table(curve, scale, ends)
    return MarginBank(knots, np.array([0, len(knots)], np.int64), ends[None], np.zeros(1))
