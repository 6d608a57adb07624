"""One tree's pair copulas in flat arrays, so that one kernel call serves the tree."""

from collections.abc import Iterable, Sequence
from dataclasses import field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .. import _kernels
from .._io.records import Record, expect
from .._runtime.threads import thread_count
from .._runtime.types import Floats, Floats32, Longs

INDEPENDENT, GAUSSIAN, TABULATED, EXACT_KDE, FINE = range(5)
FAMILIES = ("independence", "gaussian", "nonparametric", "kde", "nonparametric")
FINE_GRID = 256
LOG_PDF, PDF, HFUNC, HINV = range(4)
NO_TABLES = np.empty((0, 2, 64, 64), np.float32)
NO_FINE_TABLES = np.empty((0, 2, FINE_GRID, FINE_GRID), np.float32)
NO_POINTS = np.empty((3, 0))


class PairBank(Record, tag="pair_bank"):
    """An independent copula stores nothing, and a Gaussian one only its correlation."""

    kinds: NDArray[np.int8]
    parameters: Floats  # the correlation, then a table's frame or a KDE's kernel covariance
    tables: Floats32  # two for each tabulated copula, in order
    points: Floats  # 3 x total: the KDEs' centres and weights
    starts: Longs  # copula e has the points starts[e]:starts[e + 1]
    fine: Floats32 = field(default_factory=lambda: NO_FINE_TABLES)  # as `tables`, for the kind FINE

    def check(self) -> None:
        expect(
            self.kernel and np.count_nonzero(self.kinds == TABULATED) == len(self.tables), "pairs"
        )
        expect(np.abs(self.parameters[:, 0]) < 1, "correlations")
        rho, spacing, widening = self.parameters[self.kinds == TABULATED, 1:].T
        expect((np.abs(rho) < 1) & (spacing > 1e-3) & (spacing < 1), "table frames")
        expect((widening >= 0) & (widening < 1), "table frames")
        expect(np.count_nonzero(self.kinds == FINE) == len(self.fine), "pairs")
        for table in (*self.tables, *self.fine):
            expect(np.abs(table[..., :-2]).max() < 50 and (table[..., -2:] == 1e9).all(), "tables")
            expect(np.diff(table[..., :-1]) > 0, "tables")
        first, cross, second = self.parameters[self.kinds == EXACT_KDE, 1:].T
        expect(np.abs(self.parameters) < 1e12, "kernels")
        expect((first > 1e-30) & (first * second - cross**2 > 1e-60), "kernels")
        expect((np.abs(self.points) <= 1e6).all() and (self.points[2] > 0).all(), "KDE points")

    def __len__(self) -> int:
        return len(self.kinds)

    @classmethod
    def gaussian(cls, rho: Floats) -> PairBank:
        parameters = np.zeros((len(rho), 4))
        parameters[:, 0] = rho
        kinds = np.where(rho == 0, INDEPENDENT, GAUSSIAN).astype(np.int8)
        return cls(kinds, parameters, NO_TABLES, NO_POINTS, np.zeros(len(rho) + 1, np.int64))

    @classmethod
    def join(cls, banks: Sequence[PairBank]) -> PairBank:
        sizes = np.concatenate([[0], *(bank.starts[1:] - bank.starts[:-1] for bank in banks)])
        return cls(
            np.concatenate([bank.kinds for bank in banks]),
            np.concatenate([bank.parameters for bank in banks]),
            np.concatenate([bank.tables for bank in banks]),
            np.concatenate([bank.points for bank in banks], axis=1),
            np.cumsum(sizes),
            np.concatenate([bank.fine for bank in banks]),
        )

    def single(self, e: int) -> PairBank:
        points = np.ascontiguousarray(self.points[:, self.starts[e] : self.starts[e + 1]])
        usual, fine = (slice(*starts[e : e + 2]) for starts in self._table_starts)
        starts = np.array([0, points.shape[1]], np.int64)
        kinds, parameters = self.kinds[e : e + 1], self.parameters[e : e + 1]
        return PairBank(kinds, parameters, self.tables[usual], points, starts, self.fine[fine])

    def take(self, edges: Iterable[int]) -> PairBank:
        chosen = np.fromiter(edges, np.int64)
        kinds, sizes = self.kinds[chosen], np.diff(self.starts)[chosen]
        usual, fine = (
            starts[chosen[kinds == kind]]
            for starts, kind in zip(self._table_starts, (TABULATED, FINE), strict=True)
        )
        starts = np.concatenate([[0], np.cumsum(sizes)])
        points = np.arange(starts[-1]) + np.repeat(self.starts[chosen] - starts[:-1], sizes)
        arrays = self.tables[usual], self.points.take(points, 1), starts, self.fine[fine]
        return PairBank(kinds, self.parameters[chosen], *arrays)

    @cached_property
    def _table_starts(self) -> list[Longs]:
        return [np.concatenate([[0], np.cumsum(self.kinds == kind)]) for kind in (TABULATED, FINE)]

    @cached_property
    def kernel(self) -> _kernels.Pairs:
        return _kernels.Pairs(
            self.kinds, self.parameters, self.tables, self.points, self.starts, self.fine
        )

    def evaluate(self, e: int, side: int, quantity: int, points: Floats, scores: bool) -> Floats:
        """Copula e at n x 2 points: uniforms, or with `scores` normal scores (h values too).

        Side 0 conditions the second argument on the first, and side 1 the first on the second.
        """
        return self.kernel.evaluate(e, side, quantity, points, scores, thread_count())
