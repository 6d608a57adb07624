"""Which rows to label: greedy A-optimal design under the correction's Gaussian process.

Each row is the one whose label most lowers the posterior variance over the whole target.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dger

from ._data.domains import Domains, Rows
from ._numerics.algebra import softmax
from ._runtime.batching import systematic_sample
from ._runtime.progress import steps
from ._runtime.types import Flags, Floats, Longs
from .supervised.averaging import Average, Corrected
from .supervised.correction import Correction
from .supervised.model import Chain, Stack
from .supervised.priors import linear_in, priors_for
from .supervised.weighting import term_variances

_CANDIDATES = 700
_MOST_CHOSEN = 350  # further rows are drawn at random
_MOST_KNOWN = 320
# Shares of the error that rows are chosen to explain; the rest is noise. They favour the smooth
# terms, which spread rows over the target, more than the posterior would.
_SHARES = {"offset": 0.1, "gain": 0.05, "smooth": 0.15, "local": 0.15}
_OTHER_SHARE = 0.04


class Choice(NamedTuple):
    places: Longs
    gains: Floats  # the share of the squared error that the first 1, 2, ... of them remove


def choose_rows(
    responses: list[Domains], weighed: list[tuple[Average, Corrected | None]], n: int
) -> Choice:
    """Among the target's rows that lack the label of some response."""
    targets = [part.target for part in responses if part.target is not None]
    labels = np.array([target.y for target in targets])
    open_rows = np.flatnonzero(np.isnan(labels).any(0))
    if n > len(open_rows):
        raise ValueError(f"n is {n}, but X_target has only {len(open_rows)} unlabelled rows")
    order = np.random.default_rng(0).permutation(open_rows)
    pool = order[:_CANDIDATES]
    pairs = [_processes(t[pool], *both) for t, both in zip(targets, weighed, strict=True)]
    designs, forecasts = zip(*pairs, strict=True)
    chosen: list[int] = []
    for _ in steps(range(min(n, _MOST_CHOSEN)), "choosing rows"):
        scores = np.sum([design.scores() for design in designs], axis=0)
        scores[chosen] = -np.inf
        chosen.append(int(scores.argmax()))
        for process in (*designs, *forecasts):
            process.label(chosen[-1])
    rows = np.r_[pool[chosen], order[~np.isin(order, pool[chosen])]][:n]
    gains = np.mean([forecast.gains(n) for forecast in forecasts], axis=0)
    return Choice(np.asarray(targets[0].places)[rows], gains)


def _processes(
    pool: Rows, prior: Average, corrected: Corrected | None
) -> tuple[_Process, _Process]:
    """One response's correction: as rows are chosen for it, and as it is expected to be."""
    target, priors = prior.target, priors_for(prior.target.source.classes)
    anchored = Stack((Chain(()), prior.function))
    inputs = anchored(target.inputs_of(pool))
    slopes = linear_in(prior.evidence, priors.setting_slopes)
    chances = softmax(priors.setting_log_weights[0] + slopes)
    if corrected is not None:
        known = corrected.labelled.inputs
        inputs = np.r_[inputs, known[systematic_sample(len(known), _MOST_KNOWN)]]
        chances = corrected.posterior.weights.sum(1)
    correction = Correction(target, anchored(target.inputs), inputs)
    grams = np.array([term.features @ term.features.T for term in correction.terms.values()])
    variances = term_variances(correction.terms, correction.signal, priors)
    expected = chances @ (variances / (1 + variances.sum(1, keepdims=True)))
    fixed = np.array([_SHARES.get(name, _OTHER_SHARE) for name in correction.terms])
    open_rows = np.isnan(np.asarray(pool.y))
    return _Process(grams, fixed, open_rows), _Process(grams, expected, open_rows)


class _Process:
    """The posterior covariance among the candidates. Rows after those are already labelled."""

    def __init__(self, grams: Floats, shares: Floats, open_rows: Flags) -> None:
        self._covariance, self._noise = np.tensordot(shares, grams, 1), 1 + 1e-6 - shares.sum()
        self._open, count = open_rows, len(open_rows)
        for row in range(count, len(self._covariance)):
            self._condition(row)
        self._covariance = self._covariance[:count, :count].copy()
        self._errors = [self._error()]

    def scores(self) -> Floats:
        removed = np.einsum("ij,ij->i", self._covariance, self._covariance)
        variances = self._covariance.diagonal() + self._noise
        return np.where(self._open, removed / variances / self._errors[0], 0)

    def label(self, row: int) -> None:
        if self._open[row]:
            self._condition(row)
        self._errors.append(self._error())

    def gains(self, n: int) -> Floats:
        errors = np.array(self._errors)
        return np.interp(np.arange(1, n + 1), np.arange(len(errors)), 1 - errors / errors[0])

    def _error(self) -> float:
        return float(self._covariance.diagonal().mean() + self._noise)

    def _condition(self, row: int) -> None:
        along = self._covariance[row] / np.sqrt(self._covariance[row, row] + self._noise)
        dger(-1.0, along, along, a=self._covariance.T, overwrite_a=True)
