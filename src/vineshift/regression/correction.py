"""Correcting a source summary with a few labelled target rows.

The labels are the summary plus a Gaussian process whose covariance is a sum of terms, one for
each way in which the target may differ. Their sizes are averaged over (see `averaging`).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .._numerics.algebra import matern, weighted_variance
from .._runtime.types import Floats, Longs
from .averaging import average, draws_from
from .candidate import Formula
from .features import leverage_weights
from .policies import Outline
from .summary import Expansion, Summary

# For each term: the chance that it is absent, and the decades that its size is drawn from. Sizes
# are relative, mostly to the variance that the summary leaves unexplained.
_DRAWS = draws_from(
    {
        "noise": (0.0, -1.8, 0.15),
        "offset": (0.25, -2.0, 1.0),
        "slope": (0.0, -2.5, 0.0),  # the summary's gain
        "members": (0.35, -2.0, 0.0),  # another mix of line, process and trees
        "posterior": (0.35, -1.0, 0.7),
        "relevant": (0.35, -2.0, 1.0),  # a smooth change in the columns that mattered
        "linear": (0.45, -1.5, 2.0),  # a linear change in any column
        "smooth": (0.5, -2.0, 1.0),
        "aligned": (0.5, -1.5, 1.5),  # a linear change in the columns that mattered
        "drift": (0.2, -1.0, 0.5),  # errors shared by neighbouring rows, or by a group
        "own noise": (0.0, -2.5, 0.15),  # these three are for a fit that ignores the summary
        "own linear": (0.0, -1.5, 3.5),
        "own smooth": (0.5, -2.0, 1.0),
        "shape": (0.15, -0.7, 0.1),  # the power to which the source's noise shape applies
    },
    128,
)


class Labels(NamedTuple):
    """The labelled rows of the target, on one view's scale."""

    y: Floats
    weights: Floats
    folds: Longs | None  # None: every row is held out alone
    linked: Floats | None  # the correlation of their errors, if they are not independent
    noise_shape: Floats  # relative variances that the source's errors suggest


class Inherited(NamedTuple):
    """What a source summary says at the labelled rows."""

    parts: Floats
    covariance: Floats  # of its process
    explained: Floats

    @classmethod
    def at(cls, summary: Summary, Z: Floats) -> Inherited:
        return cls(summary.parts(Z), *summary.process.covariance(Z * summary.process.relevance))


class Corrected(NamedTuple):
    formula: Formula
    held_out: Floats
    evidence: Floats  # log-likelihood of the other rows, for each row, and then of all rows


@dataclass
class _Builder:
    """Collects the terms of the corrected function."""

    shares: Floats
    slopes: Floats
    intercept: float = 0.0
    coefficients: Floats | float = 0.0
    local: list[tuple[Expansion, Floats]] = field(default_factory=list)


class _Term(NamedTuple):
    gram: Floats
    sizes: Floats  # one for each draw
    add: Callable[[_Builder, Floats], None]  # puts sum_i c_i k(., x_i) into the function


def correct(
    summary: Summary, Z: Floats, inherited: Inherited | None, target: Outline, labels: Labels
) -> Corrected:
    """Fit the labels at rows `Z`, starting from what is `inherited` there, or from nothing.

    `target` outlines all target rows, labelled or not, on the scale of `Z`.
    """
    y, weights = labels.y, labels.weights
    variance = _steadied(weighted_variance(y, weights), 1.0, len(y) - 1)
    built = _Builder(np.zeros(len(summary.blend)), np.zeros(Z.shape[1]))
    if inherited is None:
        start, unexplained, own = np.zeros(len(y)), variance, "own "
        terms: list[_Term] = []
    else:
        gain, unexplained, terms = _summary_terms(summary, Z, inherited, labels, variance)
        built.shares += gain * summary.blend
        start, own = inherited.parts @ built.shares, ""

    # An offset of many standard deviations is taken out first, or it would swamp the algebra.
    offset = float(weights @ (y - start) / weights.sum())
    kept = float(np.clip(offset, *(10 * np.sqrt(variance) * np.array([-1, 1]))))
    built.intercept += offset - kept
    residuals = y - start - (offset - kept)
    ones = np.ones((len(y), len(y)))
    offsets = np.maximum(_DRAWS["offset"], bool(own)) * (variance + kept**2)
    terms.append(_Term(ones, offsets, _add_offset))
    varies = target.spread > 1e-5 * (1 + np.abs(target.mean))
    units = np.divide(1, target.spread, out=np.zeros(len(varies)), where=varies)
    even = units / np.sqrt(max(varies.sum(), 1))
    aligned = varies * np.sqrt(summary.process.relevance)
    aligned /= np.linalg.norm(aligned * target.spread) or 1
    terms += [
        _line_term(Z, target.mean, even, _DRAWS[own + "linear"] * unexplained),
        _line_term(Z, target.mean, aligned, _DRAWS["aligned"] * unexplained),
        _kernel_term(Z, 1.5 * even, _DRAWS[own + "smooth"] * unexplained),
    ]
    if labels.linked is not None:
        terms.append(_Term(labels.linked, _DRAWS["drift"] * unexplained, lambda *_: None))

    shapes = labels.noise_shape ** _DRAWS["shape"][:, None]
    shapes /= shapes.mean(1, keepdims=True) ** 0.7
    noises = (_DRAWS[own + "noise"] * unexplained)[:, None] * shapes
    noises /= weights * leverage_weights((Z - target.mean) * units)
    sizes = np.column_stack([term.sizes for term in terms])
    fit = average(
        np.array([term.gram for term in terms]), sizes, noises, residuals[:, None], labels.folds
    )
    for term, coefficients in zip(terms, fit.coefficients[:, :, 0], strict=True):
        term.add(built, coefficients)
    return Corrected(
        _finish(summary, built, inherited is not None), y - fit.errors[:, 0], fit.evidence
    )


def pool(summary: Summary, Z: Floats, inherited: Inherited, labels: Labels) -> Corrected:
    """The labelled rows merely join the source's: no shift is allowed, but for the noise's size."""
    levels = np.array([0.5, 1, 2])
    term = _posterior_term(summary, Z, inherited, np.ones(len(levels)))
    shape = labels.noise_shape / labels.noise_shape.mean() ** 0.7
    noises = levels[:, None] * (summary.error + 1e-12) * shape / labels.weights
    residuals = labels.y - inherited.parts @ summary.blend
    fit = average(term.gram[None], term.sizes[:, None], noises, residuals[:, None], labels.folds)
    built = _Builder(summary.blend, np.zeros(Z.shape[1]))
    term.add(built, fit.coefficients[0, :, 0])
    return Corrected(_finish(summary, built, True), labels.y - fit.errors[:, 0], fit.evidence)


def _steadied(variance: float, guess: float, freedom: int) -> float:
    """A variance from very few rows, drawn toward a guess on the log scale."""
    if freedom < 1 or variance < 1e-24:
        return max(guess, 1e-12) if freedom < 8 else 1e-24
    share = 1 / (1 + freedom**2 / 4)
    return float(variance ** (1 - share) * max(guess, 1e-12) ** share)


def _summary_terms(
    summary: Summary, Z: Floats, inherited: Inherited, labels: Labels, variance: float
) -> tuple[float, float, list[_Term]]:
    """The summary's starting gain, the variance it leaves, and the terms that revise it."""
    y, shares = labels.y, labels.weights / labels.weights.sum()
    parts = inherited.parts
    means = shares @ parts
    centred = (parts - means) @ summary.blend
    spread = _steadied(float(shares @ centred**2), 1.0, len(y) - 1)
    ratio = variance / max(spread, 1e-4)
    slope = np.clip(shares @ (centred * y) / max(spread, 1e-4), *np.sqrt(ratio) * np.array([-2, 2]))
    left = weighted_variance(y - slope * centred, shares)
    unexplained = max(_steadied(left, 2 * summary.error, len(y) - 2), 1e-8 * variance)
    gain = min(1.0, 3 * np.sqrt(ratio))

    def mixes(directions: Floats, sizes: Floats) -> _Term:
        features = (parts - means) @ directions

        def add(built: _Builder, c: Floats) -> None:
            change = directions @ (c @ features)
            built.shares += change
            built.intercept -= float(means @ change)

        return _Term(features @ features.T, sizes, add)

    relevant = _kernel_term(Z, 0.6 * summary.process.relevance, _DRAWS["relevant"] * unexplained)
    contrast = max(1 - relevant.gram.mean(), 0.02) if len(y) > 4 else 0.3
    terms = [
        mixes(summary.blend[:, None], _DRAWS["slope"] * max(gain**2, ratio)),
        mixes(summary.members - summary.blend[:, None], _DRAWS["members"] * min(1, ratio)),
        _posterior_term(summary, Z, inherited, _DRAWS["posterior"] * min(1, ratio)),
        relevant._replace(sizes=relevant.sizes / contrast),
    ]
    return gain, unexplained, terms


def _posterior_term(summary: Summary, Z: Floats, inherited: Inherited, sizes: Floats) -> _Term:
    """What the source's process is still unsure of."""
    process = summary.process
    points = Z * process.relevance

    def add(built: _Builder, c: Floats) -> None:
        c = process.amplitude * c
        taken_back = -(c @ inherited.explained) @ process.root
        built.coefficients = built.coefficients + taken_back
        built.local.append((Expansion(process.relevance, points), c))
        for intercept, slopes in (process.linear_part(taken_back), process.linear_part(c, points)):
            built.intercept += float(intercept)
            built.slopes += slopes

    return _Term(inherited.covariance, sizes, add)


def _line_term(Z: Floats, centre: Floats, units: Floats, sizes: Floats) -> _Term:
    scaled = (Z - centre) * units

    def add(built: _Builder, c: Floats) -> None:
        slopes = (c @ scaled) * units
        built.slopes += slopes
        built.intercept -= float(centre @ slopes)

    return _Term(scaled @ scaled.T, sizes, add)


def _kernel_term(Z: Floats, relevance: Floats, sizes: Floats) -> _Term:
    expansion = Expansion(relevance, Z * relevance)
    gram = matern(expansion.centres, expansion.centres)
    return _Term(gram, sizes, lambda built, c: built.local.append((expansion, c)))


def _add_offset(built: _Builder, c: Floats) -> None:
    built.intercept += float(c.sum())


def _finish(summary: Summary, built: _Builder, uses_source: bool) -> Formula:
    base = Formula.of(summary, built.shares)
    return Formula(
        base.intercept + built.intercept,
        base.slopes + built.slopes,
        base.coefficients + built.coefficients if uses_source else np.empty(0),
        base.tree_share,
        tuple(expansion for expansion, _ in built.local),
        tuple(coefficients for _, coefficients in built.local),
    )
