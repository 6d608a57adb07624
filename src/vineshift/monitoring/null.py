"""How far the mean of a statistic strays over a window when nothing has changed."""

from collections.abc import Sequence

import numpy as np

from .._io.records import Record, expect
from .._rows.serial import LIKELY, SERIAL
from .._runtime.types import Floats, Floats32, Longs

SCALES = 28  # windows of 1, 2, 4... values are tabulated
_FEWEST_WINDOWS = 16  # that the reference must hold, for their spread to be measured
_FREEDOM = 0.65  # that each of them is worth to an extrapolated variance
_SEASON_ROWS = 30  # with which a season's spread counts as much as that of all


class Null(Record, tag="monitor-null"):
    """For each statistic. In `curves`, the last axis is the log2 of a window's length."""

    means: Floats  # statistics x seasons; NaN if a season has no value
    scales: Floats  # likewise: a season's spread over the usual one
    counts: Floats  # of values in the reference
    spans: Floats  # of values and gaps
    variances: Floats
    # The autocorrelation time, the degrees of freedom of the variance, the skewness of a mean
    # and its excess kurtosis.
    curves: Floats32

    def check(self) -> None:
        count = len(self.counts)
        expect(self.means.shape == self.scales.shape == (count, self.means.shape[1]), "seasons")
        expect(self.counts.shape == self.spans.shape == self.variances.shape == (count,), "null")
        expect(self.curves.shape == (count, 4, SCALES) and np.isfinite(self.curves), "curves")
        expect((self.curves[:, :2] > 0).all() and (self.scales > 0).all(), "curves")
        expect(np.r_[self.counts, self.spans - 1, self.variances] >= 0, "null")

    @classmethod
    def joined(cls, parts: Sequence[Null]) -> Null:
        states = [part.__getstate__() for part in parts]
        return cls(**{name: np.concatenate([s[name] for s in states]) for name in states[0]})

    def at(self, statistics: Longs, spans: Floats) -> Floats:
        """The four curves of these statistics at windows of these lengths: 4 x any."""
        place = np.log2(spans.clip(1, 2.0 ** (SCALES - 1) - 1))
        below, share = place.astype(np.int64), place[:, None] % 1
        low, high = (self.curves[statistics, :, below + step] for step in (0, 1))
        return (low + share * (high - low)).T


def fit_null(series: Floats32, seasons: Longs, n_seasons: int, length: int | None) -> Null:
    """From statistics x time, with NaN for a gap. Without a `length`, dependence is measured."""
    present = ~np.isnan(series)
    counts, n = present.sum(1), series.shape[1]
    means, residuals = _centred(np.where(present, series, 0), present, seasons, n_seasons)
    squares = _by_season(residuals**2, seasons, n_seasons)
    variances = squares.sum(1) / (counts - 1).clip(1)
    variances *= variances > 1e-12
    usual, rows = variances[:, None] + 1e-30, _by_season(present, seasons, n_seasons)
    scales = np.sqrt((squares / usual + _SEASON_ROWS) / (rows - 1 / n_seasons + _SEASON_ROWS))
    scales[variances == 0] = 1
    residuals /= (scales * np.sqrt(usual)).astype(np.float32)[:, seasons]
    residuals[variances == 0] = 0
    return Null(
        means=means, scales=scales, counts=counts.astype(float), variances=variances,
        spans=np.full(len(counts), max(n, 1.0)), curves=_curves(residuals, counts, length),
    )  # fmt: skip


def _by_season(values: np.ndarray, seasons: Longs, count: int) -> Floats:
    if count == 1:
        return values.sum(1, float, keepdims=True)
    return np.reshape([np.bincount(seasons, row, count) for row in values], (len(values), count))


def _centred(
    values: Floats32, present: np.ndarray, seasons: Longs, count: int
) -> tuple[Floats, Floats32]:
    """Each season's mean, and the values less that of the season's other turns, if it has any.

    Their own turn's mean would hide how much one year's June differs from the next's.
    """
    turns = np.zeros(len(seasons), np.int64)
    starts = np.r_[True, seasons[1:] != seasons[:-1]][: len(seasons)]
    for season in range(count):
        turns[seasons == season] = np.cumsum(starts[seasons == season]) % 2
    turns_each = min(count, 2)
    halves = turns_each * seasons + turns % turns_each
    sums, rows = (
        _by_season(part, halves, turns_each * count).reshape(len(part), count, turns_each)
        for part in (values, present)
    )
    means = sums.sum(2) / np.where(rows.any(2), rows.sum(2), np.nan)
    others = (sums / rows.clip(1))[:, :, ::-1]
    others = np.where(2 * rows[:, :, ::-1] >= rows.clip(1), others, means[:, :, None])
    centres = np.nan_to_num(others).reshape(len(values), turns_each * count).astype(np.float32)
    return means, (values - centres[:, halves]) * present


def window_moments(residuals: Floats32) -> Floats:
    """Moments 2 to 4 of the sums of 1, 2, 4... neighbours: 3 x statistics x scales."""
    n, sums, moments = residuals.shape[1], residuals, []
    for scale in range(max(n // _FEWEST_WINDOWS, 1).bit_length()):
        if scale > 2:  # long windows overlap by three quarters
            sums = sums[:, :-1:2] + sums[:, 1::2]
        windows = sums
        for step in (1, 2)[:scale]:
            windows = windows[:, step:] + windows[:, :-step]
        squares = windows * windows
        size = max(windows.shape[1], 1)
        powers = [(squares * other).sum(1, float) / size for other in (1, windows, squares)]
        moments.append([powers[0] / (1 - 2**scale / max(n, 2)), *powers[1:]])
    return np.transpose(moments, (1, 2, 0))


def dependent_scales(second: Floats, n: int) -> Longs:
    """The log2 of the window beyond which neighbours no longer correlate; 0 if they never do."""
    links = second[:, 1:] / (2 * second[:, :-1] + 1e-30) - 1
    steps = np.arange(links.shape[1])
    scores = links * np.sqrt(n / 2.0**steps * np.where(steps, 3 / 2, 1))
    last_correlated = ((scores > LIKELY) * (steps + 1)).max(1, initial=0)
    return last_correlated * (scores.max(1, initial=0) > SERIAL)


def _curves(residuals: Floats32, counts: Longs, length: int | None) -> Floats32:
    n, (second, third, fourth) = residuals.shape[1], window_moments(residuals)
    last, scales = second.shape[1] - 1, np.arange(SCALES)
    top = dependent_scales(second, n).clip(1)
    top = np.minimum(top if length is None else 0 * top + (length - 1).bit_length(), last)[:, None]
    second = second + 1e-20
    times = np.maximum.accumulate(second / second[:, :1] / 2.0 ** scales[: last + 1], axis=1)
    measured, beyond = np.minimum(scales, top), np.maximum(scales - top, 0)
    highest, before = (np.take_along_axis(times, k, 1) for k in (top, (top - 1).clip(0)))
    # The time nears its limit as 1 / length, or goes on as a power if it has not yet levelled off.
    limited = (highest - before) * (1 - 0.5**beyond)
    unlimited = highest * ((highest / before).clip(max=2) ** beyond - 1)
    growth = np.where((top == last) & (last > 1) & (length is None), unlimited, limited)
    skewness = np.take_along_axis(third / second**1.5, measured, 1)
    kurtosis = np.take_along_axis(fourth / second**2 - 3, measured, 1).clip(0)
    windows = np.minimum(n / 2.0**measured, counts[:, None])
    freedom = (windows - 1).clip(0.1) * np.where(beyond * top, _FREEDOM, 1) * 2 / (2 + kurtosis)
    curves = [np.take_along_axis(times, measured, 1) + growth, freedom]
    return np.stack(
        [*curves, skewness * 0.5 ** (beyond / 2), kurtosis * 0.5**beyond], 1, dtype="f4"
    )
