"""Columns whose values crowd on favourite steps, such as round ages, which a margin smooths over.

Draws are thinned to those frequencies by rejection, which keeps each column's relation to the rest.
"""

from collections.abc import Sequence

import numpy as np

from .._io.records import Record, expect, expect_finite
from .._runtime.types import Floats, Longs

PILOT_ROWS = 2**15
_MOST_CELLS = 2048
_MOST_HEAPS = 8
_LEAST_ROUGHNESS = 0.1  # the squared relative departure of a count from its neighbours'
_STANDARD_ERRORS = 5
_TRIES = 4  # draws for each that is kept
_RAKINGS = 4


class Heap(Record, tag="heap"):
    """A column's histogram on its own steps."""

    column: int
    first: float
    step: float
    counts: Floats

    def check(self) -> None:
        expect(self.counts.ndim == 1 and self.step > 0 and self.counts >= 0, "histogram")
        expect(self.counts.sum() > 0, "histogram")
        expect_finite(self)

    @classmethod
    def of(cls, column: int, x: Floats, weights: Floats | None, step: float) -> Heap:
        own = (np.ones(len(x)) if weights is None else weights)[x == x]
        cells = np.rint((x[x == x] - (first := float(np.nanmin(x)))) / step).astype(np.int64)
        counts = np.bincount(cells, own * own.sum() / (own @ own))
        return cls(column, first, step, counts.astype(float))

    def cells(self, X: Floats) -> Longs:
        """Of each row. The first and the last lie outside the histogram."""
        places = np.rint((X[:, self.column] - self.first) / self.step)
        return places.clip(-1, len(self.counts)).astype(np.int64) + 1


def find_heaps(
    columns: Floats, weights: Floats | None, ends: Floats, steps: Floats
) -> tuple[Heap, ...]:
    """The columns whose counts are rougher than a smooth density's would be, roughest first."""
    found, spans = [], ends[1] - ends[0]
    for j in np.flatnonzero(spans < np.minimum(columns.shape[1], _MOST_CELLS) * steps).tolist():
        counts = (heap := Heap.of(j, columns[j], weights, float(steps[j]))).counts
        # A floor or a cap is the margin's business.
        inner, beside = counts[2:-2], (counts[1:-3] + counts[3:-1]) / 2
        excess, size = np.sum((inner - beside) ** 2 - inner - beside / 2), beside @ beside
        if excess > max(
            _LEAST_ROUGHNESS * size, _STANDARD_ERRORS * 3 * np.sqrt(size + inner.sum())
        ):
            found.append((-excess / (size + 1), j, heap))
    return tuple(heap for *_, heap in sorted(found)[:_MOST_HEAPS])


def heap_factors(heaps: Sequence[Heap], pilot: Floats) -> list[Floats]:
    """Weights by cell that give the `pilot` draws the data's histograms, by raking.

    A count is shrunk toward the draws' as in a gamma-Poisson model, so chance is not copied.
    """
    cells, wanted = [heap.cells(pilot) for heap in heaps], []
    for heap, own in zip(heaps, cells, strict=True):
        counts, rate = np.pad(heap.counts, 1), heap.counts.sum() / len(pilot)
        expected = rate * np.bincount(own, minlength=len(counts))
        excess = np.sum((counts - expected) ** 2 - counts - rate * expected)
        prior = min(float(expected @ expected) / max(excess, 1e-9), 1 / _LEAST_ROUGHNESS)
        wanted.append(expected / rate * (counts + prior) / (expected + prior))
    factors, weights = [np.ones(len(own)) for own in wanted], np.ones(len(pilot))
    for _ in range(_RAKINGS):
        for factor, own, target in zip(factors, cells, wanted, strict=True):
            ratio = (target + 1) / (np.bincount(own, weights, len(target)) + 1)
            factor *= ratio
            weights *= ratio[own]
    return factors


def kept_chance(
    heaps: Sequence[Heap], factors: Sequence[Floats], X: Floats, drawn: np.ndarray
) -> Floats:
    """Of each row, through the columns that were `drawn`."""
    parts = [f[heap.cells(X)] for heap, f in zip(heaps, factors, strict=True) if drawn[heap.column]]
    return np.prod(parts, axis=0) / _TRIES if parts else np.ones(len(X))
