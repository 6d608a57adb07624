"""Many margins in flat arrays, so that one kernel call serves a whole table."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from .. import _kernels
from .._io.records import Record, expect
from .._runtime.threads import thread_count
from .._runtime.types import Flags, Floats, Longs

# The columns of `MarginBank.ends`; kernels/margin_table.pxi explains them.
LOW_SCALE, HIGH_SCALE, TAIL_INDEX, LOG_UNSEEN, STEP, LOW_BOUND, HIGH_BOUND = range(7)
FAR = 40.0  # the normal score that stands for infinity


class MarginBank(Record, tag="margin_bank"):
    """Margin j has the knots ``starts[j]:starts[j + 1]``. Scores are laid out d x n."""

    knots: Floats
    starts: Longs
    ends: Floats
    widest: Floats  # the largest probability of a single value; 0 for a continuous margin

    def check(self) -> None:
        expect(len(self.ends) and self.widest.shape == (len(self.ends),), "margins")
        expect(self.kernel and self.starts[-1] == len(self.knots), "margins")
        expect(np.isfinite(self.knots), "margin knots")
        expect(np.abs(self.knots[:, :2]) <= [1e200, FAR + 1], "margin knots")
        rises = np.diff(self.knots[:, :2], axis=0) >= 0
        rises[self.starts[1:-1] - 1] = True
        expect(rises.all() and (np.abs(np.log10(self.knots[:, 2:].clip(1e-9))) < 7).all(), "knots")
        expect(np.isfinite(self.ends[:, :LOW_BOUND]).all() and self.ends[:, :2].all(), "tails")
        expect((self.ends[:, TAIL_INDEX] >= 1) & np.isin(self.ends[:, STEP], (0, 1)), "tails")

    def __len__(self) -> int:
        return len(self.ends)

    @classmethod
    def join(cls, banks: Sequence[MarginBank]) -> MarginBank:
        sizes = np.concatenate([[0], *(bank.starts[1:] - bank.starts[:-1] for bank in banks)])
        return cls(
            np.concatenate([bank.knots for bank in banks]),
            np.cumsum(sizes),
            np.concatenate([bank.ends for bank in banks]),
            np.concatenate([bank.widest for bank in banks]),
        )

    def single(self, j: int) -> MarginBank:
        knots = self.knots[self.starts[j] : self.starts[j + 1]]
        starts = np.array([0, len(knots)], np.int64)
        return MarginBank(knots, starts, self.ends[j : j + 1], self.widest[j : j + 1])

    def take(self, columns: Iterable[int]) -> MarginBank:
        chosen = list(columns)
        if chosen == list(range(len(self))):
            return self
        return MarginBank.join([self.single(j) for j in chosen])

    @cached_property
    def kernel(self) -> _kernels.Margins:
        return _kernels.Margins(self.knots, self.starts, self.ends)

    @cached_property
    def has_intervals(self) -> bool:
        return bool(self.widest.any())

    @cached_property
    def extremes(self) -> Floats:
        """Each margin's first and last knot: 2 x d."""
        return self.knots[[self.starts[:-1], self.starts[1:] - 1], 0]

    @cached_property
    def is_discrete(self) -> Flags:
        """Whether each margin has atoms and nothing else."""
        x, z = self.knots[:, :2].T
        smooth = np.r_[(x[1:] > x[:-1]) & (z[1:] > z[:-1]), False]
        smooth[self.starts[1:] - 1] = False
        return ~np.logical_or.reduceat(smooth, self.starts[:-1])

    def atoms(self, j: int) -> Floats:
        """The values that have a probability of their own."""
        x, z = self.knots[self.starts[j] : self.starts[j + 1], :2].T
        return np.unique(x[1:][(np.diff(x) == 0) & (np.diff(z) > 0)])

    def cells(self, X: Floats) -> tuple[Floats, Floats, Floats]:
        """(lower, upper, log-density) for n x d values.

        An atom or whole number covers an interval of scores, any other value a point, and a gap
        is NaN. The log-density is each row's sum over its point cells. `upper` may be `lower`.
        """
        return self.kernel.scores(X, self.has_intervals, thread_count())

    def scores(self, X: Floats) -> Floats:
        """One normal score a cell, d x n: an interval gives its median. Gaps stay NaN."""
        lower, upper, _ = self.cells(X)
        for j in np.flatnonzero(self.widest):
            lower[j] = inside(lower[j], upper[j], np.full(len(X), 0.5))
        return lower

    def cdf_scores(self, X: Floats) -> Floats:
        """The normal scores of P(column <= value), d x n."""
        X = np.where(self.ends[:, STEP] > 0, np.floor(X), X)
        upper = self.cells(X)[1]
        first, last = self.extremes
        upper[((first > X) & (self.ends[:, LOW_SCALE] < 0)).T] = -FAR
        upper[((last < X) & (self.ends[:, HIGH_SCALE] < 0)).T] = FAR
        return upper

    def values(self, scores: Floats) -> Floats:
        """The n x d values at d x n normal scores."""
        return self.kernel.values(scores, thread_count())


def piecewise_linear(values: Floats, scores: Floats) -> MarginBank:
    """Margins whose normal scores are broken lines through these values (d x k, rising)."""
    d, k = values.shape
    knots = np.ones((d, k, 4))
    knots[:, :, 0], knots[:, :, 1] = values, scores
    ends = np.tile([1, 1, 1, 0, 0, -np.inf, np.inf], (d, 1))
    return MarginBank(knots.reshape(-1, 4), k * np.arange(d + 1), ends, np.zeros(d))


def inside(lower: Floats, upper: Floats, share: Floats) -> Floats:
    """The score a given share of the way, in probability, through each interval."""
    return np.where(lower < upper, _kernels.split_normal_intervals(lower, upper, share)[1], lower)
