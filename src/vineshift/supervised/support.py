"""Which values a response can take. It is a latent number, held between two ends and rounded."""

from typing import Any

import numpy as np

from .._data.schema import Schema
from .._io.records import Record, expect
from .._runtime.types import Floats
from ..margins.support import least_atom
from ..margins.training import prepare
from .model import soft_clip

_CROWDED = 0.03  # the share of rows that shows a quantity pressing against a bound
_LOWER_TAIL = 0.1
_FEWEST_ROWS = 30
_SOFTNESS = 0.25
_FINE = 20  # cells in one spread, from which rounding leaves the density as it is


class ResponseSupport(Record, tag="response-support"):
    low: float = -np.inf
    high: float = np.inf
    softness: float = 0.0  # in spreads. With none, the ends have probabilities of their own.
    whole: bool = False
    levels: Floats | None = None  # the only values, if the user said that there are no others
    bounds: tuple[float, float] = (-np.inf, np.inf)  # the user's: the density is zero outside
    log_unseen: float = -7.0  # charged for a value past an end that was only detected

    @classmethod
    def find(cls, y: Floats, name: str, kind: str | None, bounds: Any) -> ResponseSupport:
        column = Schema("numpy", (name,), ("float64",))
        training = prepare(y[:, None], column, kinds=kind, bounds=bounds)
        margin, y = training.supports.get(0), training.ordered[0]
        bounds = (-np.inf, np.inf) if margin is None else margin.bounds
        if kind == "discrete":
            return cls(y[0], y[-1], levels=np.unique(y), bounds=bounds)
        values, counts = np.unique(y, return_counts=True)
        whole = kind != "continuous" and bool(
            kind == "integer" or (len(y) >= _FEWEST_ROWS and len(values) > 1 and not (y % 1).any())
        )
        heaped = np.zeros(2, bool)
        if kind != "continuous" and len(values) > 1:
            ends = counts[[0, -1]]
            heaped = (ends >= least_atom(len(y))) & (2 * ends >= counts[[1, -2]])
        if kind == "inflated":
            if counts[[0, -1]].max() < counts.max():
                raise ValueError(
                    f"kind='inflated' needs the commonest value of {name!r} to be its lowest or "
                    f"highest, and it is {values[counts.argmax()]:g}"
                )
            heaped |= counts[[0, -1]] == counts.max()
        low = y[0] if heaped[0] else 0 if _crowds_zero(y) else -np.inf
        tops = (
            top for top in (1, 100) if y[0] >= 0 and not whole and _crowds_zero(top - y, edge=True)
        )
        high = y[-1] if heaped[1] else next(tops, np.inf)
        # The user's bound replaces a guessed one, but not an end where the values heap.
        low = bounds[0] if np.isfinite(bounds[0]) and not heaped[0] else low
        high = bounds[1] if np.isfinite(bounds[1]) and not heaped[1] else high
        low, high = (np.ceil(low), np.floor(high)) if whole else (low, high)
        sharp = whole or low == y[0] or high == y[-1] or np.isinf([low, high]).all()
        return cls(float(low), float(high), 0.0 if sharp else _SOFTNESS, whole, None, bounds)

    def check(self) -> None:
        expect(self.low <= self.high and 0 <= self.softness < 1 and self.log_unseen < 0, "support")
        if self.levels is not None:
            expect(self.levels.ndim == 1 and len(self.levels) > 0, "levels")
            expect(np.diff(self.levels) > 0, "levels")

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite([self.low, self.high]).any())

    def values(self, latent: Floats, spread: Floats) -> Floats:
        held = soft_clip(latent, self.low, self.high, self.softness * spread)
        if self.levels is not None:
            return self.levels[np.searchsorted((self.levels[1:] + self.levels[:-1]) / 2, held)]
        return np.rint(held) + 0.0 if self.whole else held

    def cells(self, y: Floats, spread: Floats) -> tuple[Floats, Floats, Floats]:
        """The latent values behind each response, from and to, and the log of a Jacobian.

        They are one point unless the response has a probability of its own.
        """
        outside = (y < self.low) | (y > self.high)
        logs = np.where((y < self.bounds[0]) | (y > self.bounds[1]), -np.inf, self.log_unseen)
        logs = np.where(outside, logs, 0)
        if self.softness:
            unit = self.softness * spread
            below, above = (
                -np.expm1(-np.clip(gap / unit, 1e-12, 700)) for gap in (y - self.low, self.high - y)
            )
            latent = np.where(outside, y, y + unit * np.log(below / above))
            return latent, latent, np.where(outside, logs, np.log(1 / below + 1 / above - 1))
        lower = upper = y
        if self.levels is not None:
            edges = np.r_[-np.inf, (self.levels[1:] + self.levels[:-1]) / 2, np.inf]
            places = np.searchsorted(edges[1:], y)
            lower, upper = edges[places], edges[places + 1]
        elif self.whole:
            half = np.where((spread < _FINE) | (y <= self.low) | (y >= self.high), 1 / 2, 0)
            lower, upper = np.rint(y) - half, np.rint(y) + half
        lower = np.where(y == self.low, -np.inf, lower)
        return lower, np.where(y == self.high, np.inf, upper), logs


def _crowds_zero(y: Floats, edge: bool = False) -> bool:
    """Whether values keep above zero although they come close to it, or spread too far for chance.

    With `edge`, only the first counts. A quantity that is merely positive so far does neither.
    """
    if len(y) < _FEWEST_ROWS or y.min() < 0:
        return False
    tail, median = np.quantile(y, [_LOWER_TAIL, 1 / 2])
    close, far = np.mean(y < tail / 2), 0 if edge else np.mean(y > 2 * median)
    return bool(max(close, far) >= max(_CROWDED, 3 / len(y)))
