"""The increasing map from each column's margin in the target onto its margin in the source."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from .. import _kernels
from .._io.records import Record, expect
from .._numerics.robust import order_statistics, winsorised_moments
from .._runtime.batching import systematic_sample
from .._runtime.types import Flags, Floats
from ..margins.bank import LOW_SCALE, STEP, MarginBank, piecewise_linear

_REACH = 2.4
_LEVELS = _kernels.ndtr(np.linspace(-_REACH, _REACH, 17))
_MOST_ROWS = 4096
_CHANCE_MISFIT = 2.0  # between two samples' standardised quantiles, times the root of their size


class MarginMap(Record, tag="margin-map"):
    """Each value goes to the source's with the same normal score.

    Beyond the score `reach`, up to which both domains have rows, it goes on as a straight line.
    """

    source: MarginBank
    target: MarginBank
    reach: float
    slopes: Floats  # of those lines; NaN for the chord from the median

    @classmethod
    def through(cls, knots: Floats, values: Floats, slopes: Floats) -> MarginMap:
        """Broken lines through these points, which are columns x points."""
        scores = np.linspace(-_REACH, _REACH, knots.shape[1])
        return cls(
            piecewise_linear(values, scores), piecewise_linear(knots, scores), _REACH, slopes
        )

    @classmethod
    def linear(cls, before: Floats, after: Floats, slopes: Floats) -> MarginMap:
        """Straight lines that send `before` to `after`."""
        return cls.through(np.c_[before, before], np.c_[after, after], slopes)

    def check(self) -> None:
        expect(self.slopes.shape == (len(self.source),) == (len(self.target),), "margin map")
        expect(0 < self.reach < 10 and not np.isinf(self.slopes).any(), "margin map")

    def __len__(self) -> int:
        return len(self.slopes)

    def __call__(self, X: Floats, recouple: Callable[[Floats], Floats] | None = None) -> Floats:
        """Gaps stay gaps. `recouple` may change the normal scores (d x n) of the complete rows."""
        (low, high), slopes = self._lines
        held = X.clip(low, high)
        scores = self.target.scores(held).clip(-self.reach, self.reach)
        if recouple is not None:
            complete = ~np.isnan(scores).any(0)
            scores[:, complete] = recouple(np.ascontiguousarray(scores[:, complete]))
        beyond = (X - held) * np.where(held > X, slopes[0], slopes[1])
        whole, floor = self._whole_numbers
        beyond[:, whole] = np.rint(beyond[:, whole])
        return np.maximum(self.source.values(np.nan_to_num(scores)) + beyond, floor)

    @cached_property
    def _lines(self) -> tuple[Floats, Floats]:
        """Where the straight lines start in each column, and their slopes: both 2 x columns."""
        grid = np.tile([-self.reach, 0, self.reach], (len(self), 1))
        before, after = self.target.values(grid), self.source.values(grid)
        run, rise = np.diff(before, axis=0), np.diff(after, axis=0)
        chords = (rise / np.where(run > 1e-100 * rise, run, np.inf)).clip(max=1e100)
        # The values that a discrete column has taken all map to values of the source's.
        discrete = self.target.is_discrete & np.isnan(self.slopes)
        starts = np.where(discrete, self.target.extremes, before[::2])
        return starts, np.where(np.isnan(self.slopes), chords, self.slopes)

    @cached_property
    def _whole_numbers(self) -> tuple[Flags, Floats]:
        """Which columns the source holds as whole numbers, and 0 or -inf: counts stay counts."""
        bank = self.source
        discrete = bank.is_discrete & (bank.widest > 0) & ~(bank.extremes % 1).any(0)
        whole, closed = (bank.ends[:, STEP] > 0) | discrete, bank.ends[:, LOW_SCALE] < 0
        return whole, np.where(whole & closed & (bank.extremes[0] >= -1 / 2), 0, -np.inf)


def match_quantiles(source: Floats, target: Floats, n_independent: float) -> MarginMap:
    """The map between two samples.

    It matches the mean and the standard deviation, and bends toward the quantiles by as much as
    their misfit exceeds what chance gives `n_independent` rows.
    """
    samples = [X[systematic_sample(len(X), _MOST_ROWS)] for X in (source, target)]
    (centre, spread), (new_centre, new_spread) = map(winsorised_moments, samples)
    values, knots = (order_statistics(np.sort(X, axis=0), _LEVELS).T for X in samples)
    varies = (spread > 0) & (new_spread > 0)
    slopes = np.divide(spread, new_spread, out=np.ones(len(spread)), where=varies).clip(
        1e-100, 1e100
    )
    straight = centre[:, None] + slopes[:, None] * (knots - new_centre[:, None])
    # Where a value repeats, it goes to the middle of the source's matching quantiles.
    tied = knots[:, :, None] == knots[:, None]
    bend = (tied * values[:, None]).sum(2) / tied.sum(2) - straight
    misfit = np.sqrt(
        np.mean((bend[:, 2:-2] / np.where(varies, spread, np.inf)[:, None]) ** 2, axis=1)
    )
    share = 1 - np.minimum(_CHANCE_MISFIT**2 / n_independent / (misfit**2 + 1e-12), 1)
    values = np.maximum.accumulate(straight + share[:, None] * bend, axis=1)
    return MarginMap.through(knots, values, slopes)
