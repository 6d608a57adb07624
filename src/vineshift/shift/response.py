"""How much of a change in a response's mean the inputs account for."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from .._data.domains import Rows
from .._io.records import Record, expect
from .._runtime.batching import systematic_sample
from .._runtime.types import Flags, Floats, Longs
from .comparison import Comparison
from .serial import block_test

_FOLDS = 6
_CELLS = 2**22  # of the design matrix at a time
_TERMS = 400  # columns bend, and levels count, while the model stays about this small


class ResponseShift(Record, tag="response-shift"):
    """The change in a response's mean, split by an additive model fitted on the source.

    Attributes
    ----------
    before, after : float
        The mean of the labelled source rows and of the labelled target rows.
    explained : float
        The change that the model predicts from the change in the inputs.
    unexplained, standard_error : float
        The rest: at equal inputs, the response is this much higher in the target.
    contributions : array of d
        Each input's part of `explained`. Correlated inputs share theirs arbitrarily.
    r2 : float
        The share of the source's variance that the model predicts, by
        cross-validation. If it is low, interactions may be hiding in `unexplained`.
    """

    before: float
    after: float
    explained: float
    standard_error: float
    contributions: Floats
    r2: float

    def check(self) -> None:
        expect(self.contributions.ndim == 1, "contributions")

    @property
    def unexplained(self) -> float:
        return self.after - self.before - self.explained


def explain_response(
    source: Rows, target: Rows, nominal: Collection[int], block_length: int | None, serial: bool
) -> ResponseShift | None:
    """The Oaxaca-Blinder decomposition, or None if labelled rows are too few for one.

    `serial` says that neighbouring rows are alike, so the model is validated on runs of rows.
    """
    assert source.y is not None and target.y is not None
    source, target = source[~np.isnan(source.y)], target[~np.isnan(target.y)]
    if len(source) < 10 or len(target) < 2:
        return None
    assert source.y is not None and target.y is not None
    before, after = float(source.y.mean()), float(target.y.mean())
    size = max(1000, _CELLS // max(_TERMS, source.X.shape[1]))
    some_source, some_target = (
        rows[systematic_sample(len(rows), size)] for rows in (source, target)
    )
    assert some_source.y is not None and some_target.y is not None
    basis = _Basis(some_source.X, nominal, _clocks(some_source.X, some_target.X))
    means = [
        sum(basis(rows.X[i : i + size]).sum(0) for i in range(0, len(rows), size)) / len(rows)
        for rows in (source, target)
    ]
    moved = np.subtract(means[1], means[0])
    design = basis(some_source.X)
    centre, level = design.mean(0), some_source.y.mean()
    unit = np.ptp(np.r_[some_source.y, some_target.y]) or 1.0
    y = (some_source.y - level) / unit
    folds = some_source.groups
    if folds is None and serial:
        folds = np.arange(len(y)) * _FOLDS // len(y)
    spread = np.abs(y).max() or 1.0
    slopes, residuals, leverage = _ridge(design - centre, y / spread, moved, folds)
    r2 = max(0, 1 - np.mean(residuals**2) / np.var(y / spread)) if np.ptp(y) else 0
    slopes, residuals = slopes * spread, residuals * spread
    # Each row's influence on the unexplained part; a source row also acts through the slopes.
    influences = (
        residuals * (1 + len(design) * leverage),
        (some_target.y - level) / unit - (basis(some_target.X) - centre) @ slopes,
    )
    variance = sum(
        _mean_variance(influence, rows.groups, block_length)
        for influence, rows in zip(influences, (some_source, some_target), strict=True)
    )
    contributions = np.bincount(basis.owners, slopes * moved * unit, source.X.shape[1])
    return ResponseShift(
        before=before,
        after=after,
        explained=float(contributions.sum()),
        standard_error=float(unit * np.sqrt(variance)),
        contributions=contributions.astype(float),
        r2=float(r2),
    )


def _clocks(source: Floats, target: Floats) -> Flags:
    """Dates and row numbers that run on in the target. Carried forward, they explain anything."""
    steps = np.diff(source, axis=0)
    rising = (steps >= 0).all(0) & (target >= source[-1]).all(0)
    return rising | ((steps <= 0).all(0) & (target <= source[-1]).all(0))


class _Basis:
    """Standardised columns, hinges at their quantiles, and indicators of levels and gaps."""

    def __init__(self, X: Floats, nominal: Collection[int], unused: Flags) -> None:
        n, d = X.shape
        gaps = np.isnan(X)
        self.centre = np.nansum(X, 0) / np.maximum(n - gaps.sum(0), 1)
        spread = np.abs(np.where(gaps, 0, X - self.centre)).mean(0)
        self.scale = np.where(spread > 1e-14 * np.abs(self.centre) + 1e-150, 1.25 * spread, np.inf)
        self.scale[list(nominal)] = self.scale[unused] = np.inf
        count = min(4, min(_TERMS, n // 8) // d)
        self.knots = np.quantile(self._scores(X), np.arange(1, count + 1) / (count + 1), axis=0)
        self.gappy = np.flatnonzero(gaps.any(0))
        self.levels = []
        for j in nominal:
            common = np.argsort(-np.bincount(X[~gaps[:, j], j].astype(np.int64)), kind="stable")
            self.levels += [(j, code) for code in common[: max(4, _TERMS // len(nominal))]]
        self.owners: Longs = np.r_[
            np.tile(np.arange(d), count + 1), self.gappy, [j for j, _ in self.levels]
        ].astype(np.int64)

    def _scores(self, X: Floats) -> Floats:
        return np.nan_to_num((X - self.centre) / self.scale).clip(-8, 8)

    def __call__(self, X: Floats) -> Floats:
        scores = self._scores(X)
        hinges = (np.abs(scores - knot) / 2 for knot in self.knots)
        levels = (X[:, j] == code for j, code in self.levels)
        return np.column_stack([scores, *hinges, np.isnan(X[:, self.gappy]), *levels])


def _ridge(
    design: Floats, y: Floats, direction: Floats, groups: Longs | None
) -> tuple[Floats, Floats, Floats]:
    """Slopes, cross-validated residuals, and each row's weight in ``direction @ slopes``."""
    n, p = design.shape
    values, vectors = np.linalg.eigh(design.T @ design if p <= n else design @ design.T)
    kept = values > 1e-10 * values[-1] + 1e-20
    values, vectors = values[kept], vectors[:, kept]
    left = design @ vectors / np.sqrt(values) if p <= n else vectors
    along = left.T @ y
    penalties = n * np.logspace(-6, 3, 28)[:, None]
    shrink = values / (values + penalties)
    free = np.maximum(1 - (1 + 1.2 * shrink.sum(1)) / n, 1e-9)
    residuals = (y - (shrink * along) @ left.T) / free[:, None]
    folds = np.zeros(n) if groups is None else np.unique(groups, return_inverse=True)[1] % _FOLDS
    if folds.any():
        scores = left * np.sqrt(values)
        for held in (folds == fold for fold in np.unique(folds)):
            centre, level = scores[~held].mean(0), y[~held].mean()
            rest = scores[~held] - centre
            sizes, axes = np.linalg.eigh(rest.T @ rest)
            fitted = (y[~held] @ rest @ axes / (sizes + penalties)) @ axes.T
            residuals[:, held] = y[held] - level - fitted @ (scores[held] - centre).T
    best = np.argmin((residuals**2).sum(1) + 1e-15 / free**2)
    inverse = 1 / (values + penalties[best])
    slopes = design.T @ (left @ (inverse * along))
    return slopes, residuals[best], left @ (inverse * (left.T @ (design @ direction)))


def _mean_variance(values: Floats, groups: Longs | None, block_length: int | None) -> float:
    """The variance of a mean, allowing for dependence between rows; infinite for one group."""
    n = len(values)
    variance = float(values.var(ddof=1) / n)
    if groups is not None:
        sums = np.bincount(np.unique(groups, return_inverse=True)[1], values - values.mean())
        return (
            max(variance, float(sums.var(ddof=1)) * len(sums) / n**2) if sums[1:].size else np.inf
        )
    # The mean varies a quarter as much as the difference between the halves.
    halves = Comparison(values[: n // 2, None], values[n // 2 :, None], block_length=block_length)
    if (blocks := halves.blocks(int(halves.block_lengths[0]))) is None:
        return variance
    table = np.array([np.bincount(blocks.of_row, values), np.bincount(blocks.of_row)], float)
    return max(variance, float(block_test(np.ones((1, 1)), table.T[None], blocks)[2].sum()) / 4)
