"""What may have happened to the inputs, and how much the unlabelled rows favour each story.

If the population changed, p(y | x) holds and the margins stay pooled. If sensors changed, each
changed column is mapped from its target margin onto its source margin.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from .. import _kernels
from .._io.records import Record, expect
from .._numerics.algebra import distances
from .._numerics.robust import moments_given_order, order_statistics
from .._runtime.batching import systematic_sample
from .._runtime.threads import thread_count
from .._runtime.types import Flags, Floats
from .features import FAR, Scale

NO_CHANGE, POPULATION, SENSORS, TARGET_ONLY = "no change", "population", "sensors", "target only"
ASSUMPTIONS = ("auto", POPULATION, SENSORS)
_LEVELS = _kernels.ndtr(np.linspace(-2.4, 2.4, 17))
_PROBE_ROWS = 160


class ColumnMap(Record, tag="regression.column-map"):
    """An increasing broken line for each column. With one knot it is affine."""

    knots: Floats
    values: Floats
    slopes: Floats

    def check(self) -> None:
        expect(self.knots.ndim == 2 and self.knots.shape == self.values.shape, "column map")
        expect(self.knots.size and self.slopes.shape == self.knots.shape[:1], "column map")

    def __call__(self, Z: Floats) -> Floats:
        mapped = _kernels.broken_lines(Z, self.knots, self.values, self.slopes, thread_count())
        return np.clip(mapped, -FAR, FAR, out=mapped)


class Outline(Record, tag="regression.outline"):
    """One domain's margins on one scale: a mean, a standard deviation and quantiles a column."""

    mean: Floats
    spread: Floats
    quantiles: Floats

    @classmethod
    def of(cls, ordered: Floats, scale: Scale) -> Outline:
        ordered = scale(ordered)
        return cls(
            *moments_given_order(ordered, ordered), order_statistics(ordered, _LEVELS).T.copy()
        )

    def check(self) -> None:
        expect(self.mean.ndim == 1 and self.mean.shape == self.spread.shape, "outline")
        expect(self.quantiles.shape == (len(self.mean), len(_LEVELS)), "outline")

    def under(self, column_map: ColumnMap | None) -> Outline:
        """Roughly, the outline of the mapped rows."""
        if column_map is None:
            return self
        mean, quantiles = column_map(self.mean[None])[0], column_map(self.quantiles.T).T
        return Outline(mean, self.spread * column_map.slopes, quantiles)


def affine_map(source: Outline, target: Outline, columns: Flags) -> ColumnMap:
    """Gives the chosen columns the source's mean and standard deviation."""
    both_vary = columns & (source.spread > 0) & (target.spread > 0)
    slopes = np.divide(source.spread, target.spread, out=np.ones(len(columns)), where=both_vary)
    return ColumnMap((target.mean * columns)[:, None], (source.mean * columns)[:, None], slopes)


def sensor_map(
    source: Outline, target: Outline, columns: Flags, n_rows: int, bend: bool
) -> ColumnMap:
    """The affine map, or with `bend` a quantile map of the columns whose shapes clearly differ.

    `n_rows` counts the smaller domain.
    """
    affine = affine_map(source, target, columns)
    if not bend:
        return affine
    # Where a value repeats, it goes to the middle of the source's matching quantiles.
    tied = target.quantiles[:, :, None] == target.quantiles[:, None]
    values = (tied * source.quantiles[:, None]).sum(2) / tied.sum(2)
    straight = affine(target.quantiles.T).T
    misfit = np.sqrt(np.mean((values - straight)[:, 2:-2] ** 2, axis=1))
    bent = columns & (source.spread > 0) & (target.spread > 0)
    bent &= misfit > source.spread * max(0.1, 4 / np.sqrt(n_rows))
    if not bent.any():
        return affine
    return ColumnMap(target.quantiles, np.where(bent[:, None], values, straight), affine.slopes)


def probes(Z: Floats, most: int = _PROBE_ROWS) -> Floats:
    """As many rows as a rough average needs."""
    return Z[systematic_sample(len(Z), most)]


def neighbour_distances(centres: Floats) -> Floats:
    """From some of the centres to the nearest other centre."""
    if len(centres) < 2:
        return np.ones(1)
    return np.partition(distances(probes(centres, 2 * _PROBE_ROWS), centres), 1, axis=1)[:, 1]


def resolution(centres: Floats) -> float:
    """A distance too small to matter. It keeps tied rows from looking infinitely close."""
    return 0.02 * float(np.sqrt(probes(centres).var(0).sum())) or 1.0


def strangeness(points: Floats, centres: Floats, usual: float) -> float:
    """The log of how much farther from the centres `points` lie than the source's own rows."""
    floor = resolution(centres)
    return float(np.log((np.median(distances(points, centres).min(1)) + floor) / (usual + floor)))


class Reading(NamedTuple):
    """What the inputs alone say about a shift."""

    chance: float  # that sensors, rather than the population, changed
    columns: Flags  # to map, if they did
    bend: bool
    strangeness: float  # that is left, averaged over the two stories


def read_inputs(
    source: Outline,
    target: Outline,
    changed: Flags,
    mappable: Flags,
    n_rows: int,
    strangeness_under: Callable[[ColumnMap | None], float],
    odds: float,
    assume: str,
) -> Reading:
    """Choose the map for changed sensors, and weigh that story against a change of population.

    Drifted sensors put rows where the source has none, and mapping brings them back. Another
    population either stays among the source's rows, or is not brought back by any map. `odds`
    is the log of the prior odds on sensors.
    """
    unmapped = strangeness_under(None)
    columns = mappable if assume == SENSORS and not changed.any() else changed
    if not columns.any():
        return Reading(0.0, columns, False, unmapped)
    left = strangeness_under(affine_map(source, target, columns))
    if (columns != mappable).any():
        # The wavelengths of a spectrum must move together, though only some pass the test.
        whole = strangeness_under(affine_map(source, target, mappable))
        if whole < left + (0.03 if 2 * columns.sum() > mappable.sum() else -0.03):
            columns, left = mappable, whole
    curved = sensor_map(source, target, columns, n_rows, bend=True)
    # A quantile map can force any margins to agree, so only a full success speaks for it.
    bend = curved.knots.shape[1] > 1 and (rest := strangeness_under(curved)) < 0.1
    left = min(left, rest) if bend else left
    odds += 4 * (unmapped - 3 * max(left, 0))
    chance = expit(odds) if assume == "auto" else assume == SENSORS
    return Reading(float(chance), columns, bend, unmapped + chance * (left - unmapped))
