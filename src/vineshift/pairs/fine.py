"""Finer tables, for the sharply curved pairs whose many rows outrun the usual grid."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .. import _kernels
from .._numerics.mixing import log_mixture, stack_shares
from .._runtime.batching import systematic_sample
from .._runtime.types import Floats, Floats32
from .bank import FINE_GRID, FINE_STEP, LOG_PDF, PairBank

_NODES = (np.arange(FINE_GRID) - (FINE_GRID - 1) / 2) * FINE_STEP
_WIDTHS = 0.7, 1.3, 2.5  # of the kernels, in cells
_HELD_OUT = 5  # one row in so many judges them,
_MOST_JUDGES = 4000
_LEAST_GAIN = 0.01  # and must gain so many nats
_SCALINGS = 30


class FineFit(NamedTuple):
    tables: Floats32
    lead: float  # held-out nats a row over the usual table


def fit_fine(a: Floats, b: Floats, weights: Floats, usual: PairBank) -> FineFit | None:
    """From complete rows' normal scores. Narrow kernels are stacked with the `usual` table."""
    held = np.zeros(len(a), bool)
    held[systematic_sample(len(a), min(len(a) // _HELD_OUT, _MOST_JUDGES))] = True
    grid = np.stack(np.meshgrid(_NODES, _NODES, indexing="ij"), axis=2).reshape(-1, 2)
    bell = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()
    coarse = np.exp(usual.evaluate(0, 0, LOG_PDF, grid, True)).reshape(FINE_GRID, -1)
    coarse *= np.outer(bell, bell)
    counts = _binned(a[~held], b[~held], weights[~held])
    points = np.column_stack([a[held], b[held]])
    corners, shares = _corners(*points.T)
    near = [(masses.ravel()[corners] * shares).sum(0) for masses in _smoothed(counts)]
    logs = np.log(np.array(near) + 1e-300) - np.log(FINE_STEP**2 / (2 * np.pi))
    before = usual.evaluate(0, 0, LOG_PDF, points, True)
    logs = np.vstack([logs + (points**2).sum(1) / 2, before])
    mix = stack_shares(logs, weights[held], np.ones(len(logs)) / 4)
    counts += _binned(a[held], b[held], weights[held])
    lead = np.average(log_mixture(logs, mix) - before, weights=weights[held])
    if lead < _LEAST_GAIN:
        return None
    masses = np.tensordot(mix, [*_smoothed(counts), coarse / coarse.sum()], 1) + 1e-30
    for _ in range(_SCALINGS):  # to uniform margins, by Sinkhorn's method
        masses *= bell / masses.sum(0)
        masses *= (bell / masses.sum(1))[:, None]
    return FineFit(np.array([_table(masses), _table(masses.T)]), float(lead))


def _corners(a: Floats, b: Floats) -> tuple[np.ndarray, Floats]:
    """The four nodes around each point, and its share in each."""
    places = ((np.array([a, b]) - _NODES[0]) / FINE_STEP).clip(0, FINE_GRID - 1 - 1e-9)
    (row, column), (down, along) = places.astype(np.int64), places % 1
    first = row * FINE_GRID + column
    shares = [(1 - down) * (1 - along), (1 - down) * along, down * (1 - along), down * along]
    return first + np.array([[0], [1], [FINE_GRID], [FINE_GRID + 1]]), np.array(shares)


def _binned(a: Floats, b: Floats, weights: Floats) -> Floats:
    corners, shares = _corners(a, b)
    counts = np.bincount(corners.ravel(), (shares * weights).ravel(), FINE_GRID**2)
    return counts.reshape(FINE_GRID, FINE_GRID).astype(float)


def _smoothed(counts: Floats) -> list[Floats]:
    from scipy.ndimage import gaussian_filter

    return [gaussian_filter(counts / counts.sum(), width) for width in _WIDTHS]


def _table(masses: Floats) -> Floats32:
    """Each row's conditional normal score at the inner nodes, and the two pads."""
    below, above = masses.cumsum(1) - masses / 2, masses[:, ::-1].cumsum(1)[:, ::-1] - masses / 2
    scores = _kernels.ndtri(np.minimum(below, above) / masses.sum(1, keepdims=True))
    scores = np.where(below < above, scores, -scores)[:, 1:-1]
    least = 4e-6 * np.arange(FINE_GRID - 2)  # steps that single precision can hold
    scores = np.maximum.accumulate(scores - least, axis=1) + least
    return np.pad(scores, ((0, 0), (0, 2)), constant_values=1e9).astype(np.float32)
