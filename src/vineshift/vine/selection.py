"""Choosing a tree: maximum spanning trees on |tau| or on likelihood gain."""

import numpy as np

from .._numerics.tau import estimated_tau, exact_tau, pairs_within
from .._recipe import Recipe
from .._runtime.batching import systematic_sample
from .._runtime.threads import take_rows
from .._runtime.types import Flags, Floats, Ints
from ..pairs.fit import Edges, rough_gains
from .structure import Links, maximum_spanning_trees

_FEWEST_LISTED = 3  # a shorter list leaves no real choice
_TRIAL_ROWS = 1024, 8192


def select_tree(
    scores: Floats,
    weights: Floats | None,
    members: Ints,
    sizes: Ints,
    recipe: Recipe,
    favoured: Flags | None = None,
    screened: bool = False,
) -> Links:
    """The best tree over groups of slots. `favoured` slots are joined to each other first."""
    if sizes.max() == 2:
        return members[::2].copy(), members[1::2].copy()
    even = scores if weights is None else take_rows(scores, _resample(weights))
    strength = (exact_tau if recipe.exact_tau else estimated_tau)(even, members, sizes)
    np.abs(strength, out=strength)
    listed = max(recipe.least_listed, recipe.trial_fits // len(members))
    if listed >= _FEWEST_LISTED:
        strength = _gains(scores, weights, members, sizes, strength, listed, screened)
    if favoured is not None:
        first, second, upper, lower = pairs_within(sizes)
        both = favoured[members[first]] & favoured[members[second]]
        strength[np.r_[upper[both], lower[both]]] += 1e3
    return maximum_spanning_trees(strength, members, sizes)


def _resample(weights: Floats) -> np.ndarray:
    """Rows in proportion to their weights, without randomness."""
    cumulative = np.cumsum(weights)
    count = min(
        2 * int(np.count_nonzero(weights)), max(round(cumulative[-1] / weights.max()), 4096)
    )
    return np.searchsorted(cumulative, (np.arange(count) + 0.5) * cumulative[-1] / count)


def _gains(
    scores: Floats,
    weights: Floats | None,
    members: Ints,
    sizes: Ints,
    strength: Floats,
    listed: int,
    screened: bool,
) -> Floats:
    """Each candidate's held-out gain, from a trial fit if |tau| puts it among a member's best
    `listed`, and otherwise as for a Gaussian copula of that tau."""
    first, second, upper, lower = pairs_within(sizes)
    tried = np.repeat(sizes > 2, sizes)[first]
    if sizes.max() > listed + 1:
        shortlist = _shortlist(strength, sizes, listed)
        tried &= shortlist[upper] | shortlist[lower]
    n = scores.shape[1]
    most = int(np.clip(n // 8, *_TRIAL_ROWS))
    if n > most and weights is None:
        scores = take_rows(scores, systematic_sample(n, most))
    elif n > most and weights is not None:
        # Heavy rows stay single: leave-one-out would find a repeated row's twin.
        drawn = _resample(weights)
        rows, counts = np.unique(drawn[systematic_sample(len(drawn), most)], return_counts=True)
        scores, weights = take_rows(scores, rows), counts.astype(float)
    gains = -np.log(np.cos(strength * (np.pi / 2 - 1e-3)))
    pairs = members[first[tried]], members[second[tried]]
    gain = rough_gains(Edges(scores, *pairs, weights, screened=screened))
    gains[upper[tried]] = gains[lower[tried]] = gain + 1e-3 * strength[upper[tried]]
    return gains


def _shortlist(strength: Floats, sizes: Ints, listed: int) -> Flags:
    chosen = np.ones(len(strength), bool)
    for size, stop in zip(sizes.tolist(), np.cumsum(sizes.astype(int) ** 2), strict=True):
        if size > listed + 1:
            square = strength[stop - size * size : stop].reshape(size, size)
            best_left_out = np.partition(square, -listed - 2)[:, -listed - 2]
            chosen[stop - size * size : stop] = (square > best_left_out[:, None]).ravel()
    return chosen
