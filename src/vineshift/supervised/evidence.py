"""What the target's inputs alone say about a shift, and the maps that would undo one of sensors."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._numerics.algebra import distances, softmax
from .._numerics.robust import winsorised_moments
from .._runtime.batching import systematic_sample
from .._runtime.types import Floats, Longs
from ..adaptation.margin_map import MarginMap, match_quantiles
from ..shift.report import ShiftReport
from .model import Mapped
from .preprocessing import OUTLYING
from .source import Source

_PROBE_ROWS = 128
_RESOLUTION = 0.02  # of the rows' spread: a distance too small to matter
_VARIANCES = np.r_[0, np.logspace(-5, 3, 17)]  # of a shift, in the source's variances
_NOTABLE = 0.3  # the effect from which an undecided margin may have moved


class Evidence(NamedTuple):
    """Each is about 0 with no shift, and of order 1 with a large one."""

    distance: float = 0.0  # log of how much farther from the source's rows the target's lie than its own
    distance_mapped: float = 0.0  # the same, once their margins are the source's
    margins: float = 0.0  # the mean effect of the shift tests on the inputs' margins
    copulas: float = 0.0  # and on their pair copulas
    shapes: float = 0.0  # how far the margins differ beyond place and spread
    off_manifold: float = 0.0  # support for a move that the inputs' correlations would not allow
    reliance: float = 0.0  # how far mapping moves the predictions, against their errors
    class_shares: float = 0.0  # how much of the inputs' move new shares of the classes explain


class Reading(NamedTuple):
    evidence: Evidence
    sensors: Mapped | None  # takes the changed margins to the source's
    offsets: Mapped | None  # takes off only the part of the means' move that no population explains


def read_inputs(source: Source, features: Floats, report: ShiftReport, map_anyway: bool) -> Reading:
    """`features` are the target's. With `map_anyway`, margins are mapped even if none changed."""
    encoder, d = source.encoder, len(report.columns) - 1
    numeric = np.arange(len(encoder.numeric))
    known = [~np.isnan(rows[:, numeric]).all(0) for rows in (source.features, features)]
    numeric = numeric[known[0] & known[1]]
    tests, probes = report.evidence, features[systematic_sample(len(features), _PROBE_ROWS)]
    pairs = tests.effect[d + 1 :][(report.pairs < d).all(1) & tests.tested[d + 1 :]]
    evidence = Evidence(
        distance=_distance(source, probes),
        margins=float(tests.effect[:d].mean()),
        copulas=float(pairs.mean()) if len(pairs) else 0.0,
    )
    moved = (report.changed[:d] | (tests.effect[:d] > np.maximum(_NOTABLE, tests.noise[:d])))[encoder.numeric[numeric]]
    if not len(numeric) or not (moved.any() or map_anyway):
        return Reading(evidence._replace(distance_mapped=evidence.distance), None, None)

    def mapping(columns: Longs) -> tuple[float, float, Mapped]:
        rows = min(len(source.features), len(features))
        margins, misfit = match_quantiles(source.features[:, columns], features[:, columns], rows)
        mapped = Mapped(columns, margins)
        return _distance(source, mapped(probes)), float(misfit.mean()), mapped

    # The wavelengths of a spectrum must move together, though only some pass the test.
    choices = [numeric] if moved.all() or not moved.any() else [numeric[moved], numeric]
    left, shapes, sensors = min(map(mapping, choices), key=lambda choice: choice[0])
    support, offsets = _sensor_offsets(source, features, numeric)
    evidence = evidence._replace(distance_mapped=left, shapes=shapes, off_manifold=support)
    return Reading(evidence, sensors, offsets)


def _distance(source: Source, features: Floats) -> float:
    known, usual = source.neighbours
    floor = _RESOLUTION * float(np.sqrt(known.var(0).sum())) or 1.0
    apart = np.median(distances(source.points(features), known).min(1))
    return float(np.clip(np.log((apart + floor) / (usual + floor)), 0, 3))


def _sensor_offsets(source: Source, features: Floats, numeric: Longs) -> tuple[float, Mapped]:
    """Split the move of the means in two, and give the support for the second part, and its undoing.

    Another population moves along the directions in which rows vary: its covariance is a multiple of
    the source's. Sensors move each column on its own: theirs is a multiple of the identity.
    """
    scale = source.ensemble.scales[0]
    spread = scale.standardiser.spread[numeric]
    old, new = (winsorised_moments(rows[:, numeric])[0] for rows in (source.features, features))
    move = np.clip((new - old) / spread, -1e3 * OUTLYING, 1e3 * OUTLYING)
    axes, strengths, _ = np.linalg.svd(scale.imputer.loadings[numeric], full_matrices=False)
    along = move @ axes
    rest = move - axes @ along
    # The factors' directions, and then all others as one, which has the noise's variance.
    variances = np.r_[1 + strengths**2, 1] / (1 + (strengths**2).sum() / len(numeric))
    squares, counts = np.r_[along**2, rest @ rest], np.r_[np.ones(len(along)), min(len(numeric) - len(along), 8)]
    squares[-1] *= counts[-1] / max(len(numeric) - len(along), 1)
    sampling = 1 / len(features) + 1 / len(source.features)
    totals = (_VARIANCES[:, None, None] + sampling) * variances + _VARIANCES[:, None]
    logs = -(counts * np.log(totals) + squares / totals).sum(2) / 2
    shares = np.tensordot(softmax(logs.ravel()), (_VARIANCES[:, None] / totals).reshape(-1, len(variances)), 1)
    offsets = spread * (axes @ (shares[:-1] * along) + shares[-1] * rest)
    support = float(np.log1p(max(logs.max() - logs[:, 0].max(), 0))) / 2
    return support, Mapped(numeric, MarginMap.linear(new, new - offsets, np.ones(len(numeric))))
