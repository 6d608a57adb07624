"""Choosing a mixture's size by cross-validation, and fitting it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._numerics.algebra import softmax
from .._numerics.mixing import log_mixture, stack_shares
from .._rows.copies import copy_groups
from .._rows.folds import make_folds
from .._runtime.batching import systematic_sample
from .._runtime.progress import steps
from .._runtime.types import Floats
from ..vine.model import Vine
from .clusters import MOST_COLUMNS, find_clusters, reduced
from .components import Mixed, Sample

_VINES, _LOGNORMALS = (2, 4, 7, 13), (1, 3, 8, 16, 28)
_ROWS_PER_VINE, _ROWS_PER_LOGNORMAL = 30, 16
_LOGNORMAL_COST = 0.42  # to evaluate, in vines
_BUDGETS = 32, 14  # vines' worth, for few rows and for more; averaging helps most with few
_FEW_ROWS = 1500
_FOLDS = 4
_JUDGED_ROWS = 600, 8000  # that are held out before folds stop, and that all folds have together
_LEAST_SHARE = 0.1
_LEAST_GAIN = 0.01  # nats a row
_GUARD = 0.02  # the share of the plain vine beside lognormals, whose tails are light
_STARTS = 3  # on each of two scales
_SAME = 0.97  # the share of rows on which two clusterings agree


class MixtureSize(NamedTuple):
    """A family and a number of components. The plain vine is the level of one vine."""

    lognormal: bool
    size: int

    @property
    def cost(self) -> float:
        return self.size * (_LOGNORMAL_COST if self.lognormal else 1)

    def fit(self, sample: Sample, rng: np.random.Generator) -> Mixed:
        if self.lognormal:
            return sample.lognormals(self.size, rng)
        if self.size == 1:
            return sample.vines(np.ones((1, len(sample.rows))))
        return sample.vines(sample.clusters(self.size, rng).memberships)


PLAIN = MixtureSize(False, 1)


def fit_mixture(sample: Sample, plain: Vine, size: int | None, rng: np.random.Generator) -> Mixed:
    """`plain` is one vine of these rows. Without a `size`, cross-validation chooses."""
    alone = Mixed((plain,), np.ones(1))
    if size is not None:
        return alone if size == 1 else _of_size(sample, size, rng)
    shares = _level_shares(sample, rng)
    repeats = _repeats(shares, _BUDGETS[len(sample.rows) > _FEW_ROWS])
    parts = [
        alone if level == PLAIN else _averaged(sample, level, count, rng)
        for level, count in repeats.items()
    ]
    return Mixed.joined(parts, [shares[level] for level in repeats])


def _of_size(sample: Sample, size: int, rng: np.random.Generator) -> Mixed:
    """A step of EM from the best of several clusterings."""
    if len(sample.rows) < size * _ROWS_PER_LOGNORMAL:
        raise ValueError(
            f"n_components={size} needs {size * _ROWS_PER_LOGNORMAL} distinct rows, "
            f"and there are {len(sample.rows)}"
        )
    values, starts = sample.values, []
    for points in (sample.points, reduced(sample.warped)):
        tried = (find_clusters(points, sample.weights, size, rng) for _ in range(_STARTS))
        starts.append(sample.vines(max(tried, key=lambda found: found.fit).memberships))
    mixed = max(starts, key=lambda own: sample.weights @ own.log_density(values))
    return sample.vines(softmax(mixed.each(values) + np.log(mixed.weights)[:, None]))


def _level_shares(sample: Sample, rng: np.random.Generator) -> dict[MixtureSize, float]:
    """By stacking on held-out rows. Only the plain vine is left unless the others clearly pay."""
    sample = sample[systematic_sample(len(sample.rows), _JUDGED_ROWS[1])]
    sample = replace(sample, recipe=replace(sample.recipe, trial_fits=0))
    n, d = sample.scores[sample.rows].shape
    groups = copy_groups(sample.values)
    folds = make_folds(n, _FOLDS, rng.permutation(n) if groups is None else groups)
    tried = range(int(np.clip(np.ceil(_FOLDS * _JUDGED_ROWS[0] / n), 1, folds.max() + 1)))
    rows = sample.effective_rows * (1 - 1 / _FOLDS)
    if d < 2 or rows < 2 * _ROWS_PER_LOGNORMAL or not folds.max():
        return {PLAIN: 1.0}
    splits = [(sample[folds != fold], sample[folds == fold]) for fold in tried]
    weights = np.concatenate([held.weights for _, held in splits])
    scores: dict[MixtureSize, Floats] = {}

    def stacked(levels: list[MixtureSize]) -> tuple[Floats, Floats]:
        logs = np.array([scores[level] for level in levels])
        shares = stack_shares(logs, weights, np.full(len(levels), 1 / 4))
        return shares, log_mixture(logs, shares)

    def gain(level: MixtureSize) -> float:
        """Of trying this one too."""
        before = stacked(list(scores))[1] if scores else 0
        logs = [level.fit(train, rng).log_density(held.values) for train, held in splits]
        scores[level] = np.concatenate(logs).clip(-1e6)
        return float(np.average(stacked(list(scores))[1] - before, weights=weights))

    gain(PLAIN)
    size_grids = [[MixtureSize(False, k) for k in _VINES if k * _ROWS_PER_VINE <= rows]]
    if d <= MOST_COLUMNS:
        size_grids.append(
            [MixtureSize(True, k) for k in _LOGNORMALS if k * _ROWS_PER_LOGNORMAL <= rows]
        )
    for size_grid in size_grids:
        gains: list[float] = []
        for level in steps(size_grid, "mixture sizes"):
            if len(gains) < 2 or max(gains[-2:]) >= _LEAST_GAIN:
                gains.append(gain(level))
    levels = list(scores)
    while (shares := stacked(levels)[0]).min() < _LEAST_SHARE:
        levels.pop(int(shares.argmin()))
    lead, share = stacked(levels)[1] - scores[PLAIN], weights / weights.sum()
    if share @ lead < max(_LEAST_GAIN, np.linalg.norm(share * (lead - share @ lead))):
        return {PLAIN: 1.0}
    guard = {PLAIN: _GUARD} if all(level.lognormal for level in levels) else {}
    return guard | dict(zip(levels, shares.tolist(), strict=True))


def _repeats(shares: dict[MixtureSize, float], budget: float) -> dict[MixtureSize, int]:
    """How many clusterings of each level to average, within the cost of so many vines."""
    repeats = dict.fromkeys(shares, 0)
    for level in sorted(shares, key=lambda level: -shares[level]):
        if level.cost <= budget:
            repeats[level], budget = 1, budget - level.cost
    while more := [k for k in shares if repeats[k] and k.size > 1 and k.cost <= budget]:
        level = max(more, key=lambda k: shares[k] / repeats[k] ** 2)
        repeats[level], budget = repeats[level] + 1, budget - level.cost
    return {level: count for level, count in repeats.items() if count}


def _averaged(sample: Sample, level: MixtureSize, count: int, rng: np.random.Generator) -> Mixed:
    """Of so many clusterings. Those that agree are fitted once."""
    if level.lognormal:
        return Mixed.joined([level.fit(sample, rng) for _ in range(count)], np.ones(count))
    found: list[Floats] = []
    votes: list[float] = []
    for _ in range(count):
        new = sample.clusters(level.size, rng).memberships
        labels = new.argmax(0)
        tables = (np.bincount(labels * level.size + old.argmax(0)) for old in found)
        agreement = [np.sort(table)[-level.size :].sum() / len(labels) for table in tables]
        if max(agreement, default=0) > _SAME:
            votes[int(np.argmax(agreement))] += 1
        else:
            found, votes = [*found, new], [*votes, 1]
    return Mixed.joined([sample.vines(memberships) for memberships in found], votes)
