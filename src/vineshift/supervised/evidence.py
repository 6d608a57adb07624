"""What the target's inputs alone say about a shift, and the map that would undo one of sensors."""

import numpy as np

from .._numerics.algebra import nearest_distances, squared_norms
from .._rows.folds import lag_one
from .._runtime.batching import systematic_sample
from .._runtime.types import Floats, Longs
from ..adaptation.margin_map import match_quantiles
from ..shift.report import ShiftReport
from .model import Mapped
from .preprocessing import OUTLYING
from .source import Source

_DISTANCE_ROWS, _MEAN_ROWS = 128, 300  # for distances, and for means
_SERIAL_COLUMNS = 32
_RESOLUTION = 0.02  # of the rows' spread: a distance too small to matter
_NOTABLE = 0.3  # the effect from which an undecided margin may have moved
_MOST_GAIN = 3  # in a log ratio
_SLIGHT = 0.05  # the size from which evidence is taken on a log scale


def sensor_map(
    source: Source, features: Floats, report: ShiftReport, assumed: bool
) -> Mapped | None:
    """Takes the target's changed margins to the source's. If `assumed`, even if none changed."""
    columns, d = source.encoder.numeric, source.sample.X.shape[1]
    numeric = np.arange(len(columns))
    known = [~np.isnan(rows[:, numeric]).all(0) for rows in (source.features, features)]
    numeric, tests = numeric[known[0] & known[1]], report.evidence
    moved = report.changed[:d] | (tests.effect[:d] > np.maximum(_NOTABLE, tests.noise[:d]))
    moved = moved[columns[numeric]]
    if not len(numeric) or not (moved.any() or assumed):
        return None

    def mapping(chosen: Longs) -> Mapped:
        rows = min(len(source.features), len(features))
        old, new = source.features[:, chosen], features[:, chosen]
        return Mapped(chosen, match_quantiles(old, new, rows))

    if moved.all() or not moved.any():
        return mapping(numeric)
    # The wavelengths of a spectrum must move together, though only some pass the test.
    probes = features[systematic_sample(len(features), _DISTANCE_ROWS)]
    return min(map(mapping, (numeric[moved], numeric)), key=lambda m: _distance(source, m(probes)))


def read_evidence(
    source: Source,
    features: Floats,
    predictions: Floats,
    report: ShiftReport,
    sensors: Mapped | None,
    shares: Floats | None,
) -> dict[str, float]:
    """Each piece but the constant is about 0 with no shift.

    `predictions` are each learner's, of some of the rows. `shares` are the target's classes'.
    """
    tests, d = report.evidence, source.sample.X.shape[1]
    first = len(report.columns)
    pairs = first + np.flatnonzero((report.pairs < d).all(1) & tests.tested[first:])
    few, probes = (
        features[systematic_sample(len(features), count)] for count in (_DISTANCE_ROWS, _MEAN_ROWS)
    )
    distance, disagreement = _distance(source, few), source.disagreement(predictions)
    mended = agreement = 0.0
    if sensors is not None:
        before, after = _inconsistency(source, probes, sensors(probes))
        mended = float(np.log(before / after).clip(-_MOST_GAIN, _MOST_GAIN))
        agreement = disagreement - source.disagreement(source.ensemble.each(sensors(probes)))
    return {
        "constant": 1.0,
        "margins": _compressed(tests.effect[:d].mean()),
        "copulas": _compressed(tests.effect[pairs].sum() / max(len(pairs), 1)),
        "copulas rejected": report.changed[pairs].sum() / max(len(pairs), 1),
        "distance": _compressed(distance),
        "disagreement": disagreement,
        "consistency gained": mended,
        "agreement gained": agreement,
        "serial": max(lag_one(features[:_MEAN_ROWS, :_SERIAL_COLUMNS]), 0),
        "class shares": 0.0 if shares is None else _explained_by(shares, source, probes),
    }


def _compressed(size: float) -> float:
    return float(np.log1p(max(size, 0) / _SLIGHT))


def _distance(source: Source, features: Floats) -> float:
    """The log of how much farther from the source's rows these lie than its own do."""
    known, usual = source.neighbours
    floor = _RESOLUTION * float(np.sqrt(known.var(0).sum())) or 1.0
    apart = np.median(nearest_distances(source.points(features), known))
    return float(np.clip(np.log((apart + floor) / (usual + floor)), 0, 3))


def _inconsistency(source: Source, *tables: Floats) -> list[float]:
    """For each table, how badly the source's correlations predict a numeric cell from its row.

    Another population keeps them, and drifted sensors break them.
    """
    scale, numeric = source.ensemble.scales[0], slice(len(source.encoder.numeric))
    loadings, centre = scale.imputer.loadings, scale.task.Z.clip(-OUTLYING, OUTLYING).mean(0)
    shrunk = loadings @ np.linalg.inv(np.eye(loadings.shape[1]) + loadings.T @ loadings)
    precisions = (1 - (shrunk * loadings).sum(1))[numeric]
    explained = 1 - 1 / (precisions * (1 + squared_norms(loadings)[numeric])) + 1e-3
    sizes = []
    for Z in (scale.inputs(table) - centre for table in tables):
        errors = (Z - Z @ shrunk @ loadings.T)[:, numeric] ** 2 / precisions
        relative = errors @ explained / (1 + (Z[:, numeric] ** 2).mean(1))
        sizes.append(float(np.sqrt(relative).mean() ** 2) + 1e-9)
    return sizes


def _explained_by(shares: Floats, source: Source, features: Floats) -> float:
    """The log of how much smaller the move of the inputs' means is, given these class shares."""
    scale, Y = source.ensemble.scales[-1], source.sample.Y
    Z, weights = scale.task.Z, source.ensemble.basis.kernel.inverse_lengths
    centre = scale.inputs(features).clip(-OUTLYING, OUTLYING).mean(0)
    expected = shares @ (Y.T @ Z / (Y.sum(0)[:, None] + 1e-9))
    chance = weights.sum() * (1 / len(Z) + 1 / len(features)) + 1e-12
    before, after = (weights @ (centre - mean) ** 2 + chance for mean in (Z.mean(0), expected))
    return float(np.log(before / after).clip(-_MOST_GAIN, _MOST_GAIN))
