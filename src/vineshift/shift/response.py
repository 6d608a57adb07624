"""Whether the inputs still explain a response, and how much of the change in its mean they do."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from .._data.columns import Level
from .._data.domains import Domains, Rows
from .._data.levels import commonest, indicators
from .._io.records import Record, expect
from .._numerics.ridge import Ridge
from .._numerics.robust import winsorised_moments
from .._rows.blocks import Blocks
from .._rows.copies import copy_groups
from .._rows.folds import make_folds
from .._runtime.batching import systematic_sample
from .._runtime.types import Flags, Floats, Longs
from .comparison import IndependentTests, allow_for_blocks
from .evidence import Evidence
from .ranks import Ranks
from .stretches import WHOLE, find_stretch
from .terms import Terms

LEVEL_SHARE = 0.25  # of the report's significance level
_FOLDS = 6
_MOST_ROWS = 4000  # a domain, that fit and test the model
_MOST_CLASSES = 6
_FEWEST_ROWS = 10, 2  # with labels, in the source and the target
_LEAST_VARIANCE = 0.003  # of a direction in the inputs, for weights to balance it
_WILD = 3.0  # errors are held within so many of their standard deviations


class ResponseShift(Record, tag="response-shift"):
    """How a response relates to its inputs in the target, by a regression model of the source.

    Attributes
    ----------
    changed : bool
        Whether the response differs at equal inputs: in its level, in its slope, or by scattering
        more. This test shares the report's `alpha` with the factors.
    pvalue, effect : float
        Adjusted for that share; and the size of the change, in the source's typical errors.
    stretch : (int, int) or None
        If the change holds for only part of the target, its first row and the one after its last.
    before, after : float
        The mean of the labelled source rows and of the labelled target rows.
    explained : float
        The change that the model predicts from the change in the inputs.
    unexplained, standard_error : float
        The rest: at equal inputs, the response is this much higher in the target.
    error_ratio : float
        The model's typical error on the target, over its held-out error on the source.
    contributions : array of d
        Each input's part of `explained`. Correlated inputs share theirs arbitrarily.
    r2 : float
        The share of the source's variance that the model predicts, by
        cross-validation. If it is low, what the model lacks may be hiding in `unexplained`.
    level : class or None
        For classes, the means are shares of this one, whose change is least explained.
    """

    before: float
    after: float
    explained: float
    standard_error: float
    contributions: Floats
    r2: float
    changed: bool
    pvalue: float
    effect: float
    error_ratio: float
    stretch: tuple[int, int] | None
    level: Level | None

    def check(self) -> None:
        expect(self.contributions.ndim == 1 and 0 <= self.pvalue <= 1, "response")

    @property
    def unexplained(self) -> float:
        return self.after - self.before - self.explained


def compare_response(
    domains: Domains,
    block_length: int | None,
    serial: bool,
    in_order: bool,
    alpha: float,
    min_effect: float,
) -> ResponseShift | None:
    """The Oaxaca-Blinder decomposition and its test, or None if labelled rows are too few.

    `serial` says that neighbouring rows are alike, so the model is validated on runs of rows.
    A change is located only if the target's rows may be `in_order` of recording.
    """
    assert domains.target is not None
    sides = domains.source, domains.target
    known = [np.flatnonzero(~np.isnan(np.asarray(side.y))) for side in sides]
    if len(known[0]) < _FEWEST_ROWS[0] or len(known[1]) < _FEWEST_ROWS[1]:
        return None
    used = [rows[systematic_sample(len(rows), _MOST_ROWS)] for rows in known]
    source, target = (side[rows] for side, rows in zip(sides, used, strict=True))
    outputs = _Outputs(domains, source, target)
    model = _SourceModel(source, target, outputs, domains.schema.nominal, serial)
    test = _test_errors(model, source, target, block_length)
    changed = test.pvalue <= alpha and test.effect >= min_effect
    stretch = WHOLE
    if changed and in_order:
        series = np.full(len(domains.target), np.nan)
        series[used[1]] = test.series
        stretch = find_stretch(series, test.time)

    labelled = [side[rows] for side, rows in zip(sides, known, strict=True)]
    moved = model.terms.mean(labelled[1].X) - model.terms.mean(labelled[0].X)
    before, after = (outputs(side).mean(0) for side in labelled)
    k = int(np.abs(after - before - moved @ model.line.slopes).argmax())
    contributions = outputs.unit * model.terms.by_column(model.line.slopes[:, k] * moved)
    errors, new_errors = model.errors[:, k], model.new_errors[:, k]
    # The test draws in wild errors, which do move a mean.
    plain = np.sqrt(errors.var() / len(errors) + new_errors.var() / len(new_errors))
    return ResponseShift(
        before=float(outputs.origin + outputs.unit * before[k]),
        after=float(outputs.origin + outputs.unit * after[k]),
        explained=float(contributions.sum()),
        standard_error=float(outputs.unit * max(test.noise[k] * model.usual[k], plain)),
        contributions=contributions,
        r2=float(max(0, 1 - np.mean(errors**2) / (outputs(source)[:, k].var() or 1e-300))),
        changed=bool(changed),
        pvalue=test.pvalue,
        effect=test.effect,
        error_ratio=float(np.abs(new_errors).mean() / max(np.abs(errors).mean(), 1e-9)),
        stretch=None if stretch == WHOLE else stretch,
        level=None if domains.classes is None else domains.classes.levels[int(outputs.levels[k])],
    )


class _Outputs:
    """A numeric response on a scale where squares stay finite, or indicators of common classes."""

    def __init__(self, domains: Domains, source: Rows, target: Rows) -> None:
        both = np.r_[np.asarray(source.y), np.asarray(target.y)]
        self.levels, self.origin, self.unit = np.empty(0), 0.0, 1.0
        if domains.classes is None:
            self.origin, self.unit = float(np.median(both)), float(np.ptp(both)) or 1.0
        else:
            self.levels = commonest(both, 1 if len(domains.classes.levels) == 2 else _MOST_CLASSES)

    def __call__(self, rows: Rows) -> Floats:
        assert rows.y is not None
        if len(self.levels):
            return indicators(rows.y, self.levels)
        return (rows.y[:, None] - self.origin) / self.unit


class _SourceModel:
    """A ridge regression on the source, with its held-out errors and its errors on the target."""

    def __init__(
        self, source: Rows, target: Rows, outputs: _Outputs, nominal: list[int], serial: bool
    ) -> None:
        Y = outputs(source)
        self.terms = Terms(source.X, Y, target.X, nominal)
        self.design, self.new_design = self.terms(source.X), self.terms(target.X)
        groups = copy_groups(source.X) if source.groups is None else source.groups
        folds = None
        if serial or (groups is not None and np.ptp(groups)):
            folds = make_folds(
                len(source),
                _FOLDS,
                None if serial and source.groups is None else groups,
                run=len(source),
            )
        self.ridge = Ridge(self.design)
        self.line = self.ridge.fit(Y, folds)
        self.predicted = self.new_design @ self.line.slopes + self.line.intercept
        self.errors, self.new_errors = Y - self.line.held_out, outputs(target) - self.predicted
        self.usual = np.maximum(winsorised_moments(self.errors)[1], 1e-9)

    @property
    def holdout_correlation(self) -> float:
        """How far a row's error correlates with its prediction just because it was held out.

        It is large for a model that predicts next to nothing.
        """
        spread = winsorised_moments(self.line.held_out)[1]
        ratio = np.mean(self.usual / np.where(spread > 0, spread, np.inf))
        return float(min(ratio * (self.line.freedom + 1) / len(self.errors), 1))

    def supported(self) -> Flags:
        """The target rows whose prediction does not rest on terms beyond the source's range."""
        held = self.new_design.clip(self.design.min(0), self.design.max(0))
        return (np.abs((self.new_design - held) @ self.line.slopes) < self.usual / 2).all(1)

    def residual_features(self, errors: Floats, predicted: Floats) -> Floats:
        """Each output's error, their product with the prediction, and their size."""
        errors = (errors / self.usual).clip(-_WILD, _WILD)
        centre, spread = winsorised_moments(self.line.held_out)
        place = ((predicted - centre) / np.where(spread > 0, spread, np.inf)).clip(-_WILD, _WILD)
        return np.column_stack([errors, (errors * place).mean(1), np.abs(errors).mean(1)])


class _Test(NamedTuple):
    pvalue: float
    effect: float
    noise: Floats  # the standard error of each symptom's mean
    series: Floats  # the clearest symptom on each target row, standardised; NaN if unsupported
    time: float  # its autocorrelation time


def _test_errors(
    model: _SourceModel, source: Rows, target: Rows, block_length: int | None
) -> _Test:
    """Compare the target's residual_features with the source's, weighted to the target's inputs.

    That is doubly robust: a shift of the inputs alone misleads it only if the model and the
    weights are both wrong.
    """
    ridge, n, rows = model.ridge, len(source), model.supported()
    testable = rows.sum() >= _FEWEST_ROWS[1]
    rows |= not testable
    old = model.residual_features(model.errors, model.line.held_out)
    new = model.residual_features(model.new_errors, model.predicted)[rows] - old.mean(0)
    old, new_design = old - old.mean(0), model.new_design[rows] - ridge.centre
    penalty = max(model.line.penalty / 10, n * _LEAST_VARIANCE)
    weights = ridge.weights_at(ridge.centre + new_design.mean(0), penalty)
    difference = new.mean(0) - weights @ old
    trend = ridge.slopes(old, max(model.line.penalty, n / 10))
    influences = (
        (old - (model.design - ridge.centre) @ trend) * n * weights[:, None],
        new - new_design @ trend,
    )
    groups = None
    if source.groups is not None and target.groups is not None:
        groups = source.groups, target.groups[rows]
    # The weights' correction is itself in doubt, and a few target rows can all be close by luck.
    floor = (weights @ old / 2) ** 2 + np.maximum(old.var(0) - influences[1].var(0), 0) / len(new)
    floor[-2] += model.holdout_correlation**2
    evidence = _compare_means(difference, influences, floor, groups, block_length)
    k = len(difference) - 2
    # Half the level is for the means, a quarter for the slope, and a quarter for a larger spread.
    bonferroni = np.r_[np.full(k, 2 * k), 4, 2 if difference[-1] > 0 else np.inf]
    adjusted = evidence.pvalue.clip(1e-300) * bonferroni / LEVEL_SHARE
    best, series = int(adjusted.argmin()), np.full(len(target), np.nan)
    spread = old[:, best].std() + 1e-12
    series[rows] = influences[1][:, best] / spread
    return _Test(
        pvalue=min(1.0, float(adjusted[best])) if testable else 1.0,
        effect=float(evidence.effect.max()),
        noise=evidence.noise,
        series=series,
        time=float(n / evidence.effective_rows[best, 0]),
    )


def _compare_means(
    difference: Floats,
    influences: tuple[Floats, Floats],
    floor: Floats,
    groups: tuple[Longs, Longs] | None,
    block_length: int | None,
) -> Evidence:
    """Tests of differences, from each row's influence on them and a further variance `floor`."""
    dependence = Ranks(*influences, groups=groups, block_length=block_length).dependence
    rows = np.tile(np.array(dependence.sizes, float), (len(difference), 1))
    distinct = rows[0] / dependence.design_effects
    variance = np.transpose([part.var(0) for part in influences]) @ (1 / distinct) + floor + 1e-12
    pvalue = 2 * stdtr(4 * max(distinct.min(), 2), -np.abs(difference) / np.sqrt(variance))
    stacked = np.concatenate(influences).T

    def block_sums(chosen: Longs, blocks: Blocks) -> Floats:
        counts = np.bincount(blocks.of_row)
        return np.array([np.c_[np.bincount(blocks.of_row, x), counts] for x in stacked[chosen]])

    testable = np.ones(len(rows), bool)
    tests = IndependentTests(difference[:, None], variance[:, None, None], pvalue, rows, testable)
    lengths = dependence.block_lengths
    return allow_for_blocks(tests, dependence, lengths, block_sums, source_bounds=True)
