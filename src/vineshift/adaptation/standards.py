"""Calibration transfer: a map of target rows onto the source, from samples measured in both.

Each column gets the standards' mean difference, and a gain where they clearly show one. What then
still differs between the two readings is taken for noise, and a Wiener filter removes it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.fft import dct
from scipy.special import stdtrit

from .._data.index import in_row_order
from .._data.schema import Schema
from .._io.records import Record, expect, expect_finite
from .._numerics.robust import is_spectrum
from .._rows.folds import make_folds
from .._runtime.batching import systematic_sample
from .._runtime.checks import listing
from .._runtime.types import Floats, Longs

_FEWEST = 2
_FOLDS = 5
_GAIN_LEVEL = 0.995  # the t quantile from which a column's gain is believed
_MOST_FILTERED = 2000  # columns, since the filter is a full matrix
_MOST_ROWS = 2000
# Few standards span few directions, so these shares of their variance go to all the others.
_LIKE_THEM, _WHITE = 0.04, 0.001
_BANDWIDTH = 0.15  # in log frequency


class Transfer(Record, tag="transfer"):
    columns: Longs
    gains: Floats
    offsets: Floats
    centre: Floats  # of the source
    filter: Floats | None  # columns x columns

    def check(self) -> None:
        shape = self.columns.shape
        expect(len(shape) == 1 and self.columns >= 0, "transferred columns")
        expect(self.gains.shape == self.offsets.shape == self.centre.shape == shape, "transfer")
        expect(self.filter is None or self.filter.shape == 2 * shape, "filter")
        expect_finite(self)

    def __call__(self, X: Floats) -> Floats:
        """Whole encoded rows."""
        X = X.copy()
        X[:, self.columns] = self.apply(X[:, self.columns])
        return X

    def apply(self, x: Floats) -> Floats:
        """New values of `columns`. A row with a gap is not filtered."""
        moved = x * self.gains + self.offsets
        if self.filter is not None:
            complete = ~np.isnan(moved).any(1)
            moved[complete] = self.centre + (moved[complete] - self.centre) @ self.filter
        return moved


def read_standards(schema: Schema, standards: Any) -> tuple[Floats, Floats]:
    """Their rows as the source and as the target measured them."""
    if not isinstance(standards, tuple | list) or len(standards) != 2:
        raise ValueError("standards must be two tables: (X_on_source, X_on_target)")
    tables = standards[0], in_row_order(standards[1], "standards[1]", standards[0])
    old, new = (schema.encode(table, f"standards[{k}]") for k, table in enumerate(tables))
    if len(old) != len(new):
        raise ValueError(
            f"standards must match row for row; they have {len(old)} rows on the source "
            f"and {len(new)} on the target"
        )
    if len(old) < _FEWEST:
        raise ValueError(f"standards needs at least {_FEWEST} samples; got {len(old)}")
    return old, new


def fit_transfer(
    schema: Schema, source: Floats, old: Floats, new: Floats, columns: Sequence[int] | None = None
) -> Transfer:
    """For `columns`, by default all that hold numbers, less those in which the readings agree."""
    if columns is None:
        columns = [j for j in range(len(schema.names)) if j not in schema.category_of]
    chosen = np.array(columns, np.int64)
    differences = (old - new)[:, chosen]
    if len(bare := chosen[np.isnan(differences).all(0) & ~np.isnan(source[:, chosen]).all(0)]):
        names = listing([schema.names[j] for j in bare])
        raise ValueError(f"standards have no sample with both readings of {names}")
    chosen = chosen[np.nan_to_num(differences).any(0)]
    rows = source[systematic_sample(len(source), _MOST_ROWS)][:, chosen]
    rows = rows[~np.isnan(rows).any(1)]
    gains, offsets, residuals = _lines(old[:, chosen], new[:, chosen], is_spectrum(rows))
    centre, matrix = np.zeros(len(chosen)), None
    if 0 < len(chosen) <= _MOST_FILTERED and len(rows) > len(old) and residuals.any():
        centre, matrix = rows.mean(0), _wiener(rows - rows.mean(0), residuals)
    return Transfer(columns=chosen, gains=gains, offsets=offsets, centre=centre, filter=matrix)


def held_out_transfers(schema: Schema, source: Floats, old: Floats, new: Floats) -> Floats:
    """The standards' target rows, each mapped by a transfer that was fitted without it."""
    folds, moved = make_folds(len(old), _FOLDS), new.copy()
    columns = np.flatnonzero((~np.isnan(old - new)).sum(0) > np.bincount(folds).max()).tolist()
    columns = [j for j in columns if j not in schema.category_of]
    for out in (folds == fold for fold in np.unique(folds)):
        moved[out] = fit_transfer(schema, source, old[~out], new[~out], columns)(new[out])
    return moved


def _lines(old: Floats, new: Floats, spectrum: bool) -> tuple[Floats, Floats, Floats]:
    """Each column's gain and offset, and residuals whose squares add up to their variance."""
    known = ~np.isnan(old - new)
    counts, means = known.sum(0), [np.mean(side, axis=0, where=known) for side in (old - new, new)]
    apart, x = (np.where(known, a - m, 0) for a, m in zip((old - new, new), means, strict=True))
    squares = np.maximum((x**2).sum(0), 1e-300)
    slopes, freedom = (x * apart).sum(0) / squares, np.maximum(counts - 2, 1)
    critical_squares = (
        ((apart - slopes * x) ** 2).sum(0) / freedom * stdtrit(freedom, _GAIN_LEVEL) ** 2
    )
    explained = slopes**2 * squares
    believed = (explained > critical_squares) & (counts > 2)
    if spectrum and believed.mean() < 1 / 2:  # among so many, some pass by chance
        believed[:] = False
    slopes *= np.where(believed, 1 - critical_squares / np.where(believed, explained, np.inf), 0)
    residuals = (apart - slopes * x) / np.sqrt(np.maximum(counts - 1, 1))
    return 1 + slopes, means[0] - slopes * means[1], residuals


def _wiener(rows: Floats, residuals: Floats) -> Floats:
    """The matrix that takes a centred, noisy row to the expectation of the row without noise."""
    d, spectrum = rows.shape[1], is_spectrum(rows)
    scales = np.full(d, rows.std()) if spectrum else rows.std(0)
    scales = np.where(scales > 0, scales, 1)
    rows, residuals = rows / scales, residuals / scales
    variances = (residuals**2).sum(0)
    spread = np.diag(variances)
    if spectrum:  # differences are about as smooth at every wavelength
        cosines, logs = dct(np.eye(d), norm="ortho"), np.log(np.arange(d) + 2)
        near = np.exp(-(((logs[:, None] - logs) / _BANDWIDTH) ** 2) / 2)
        power = near @ ((residuals @ cosines) ** 2).sum(0) / near.sum(1)
        spread = (cosines * power) @ cosines.T
    noise = residuals.T @ residuals + _LIKE_THEM * spread + _WHITE * variances.mean() * np.eye(d)
    signal = rows.T @ rows / len(rows) + 1e-9 * np.eye(d)
    return np.linalg.solve(signal + noise, signal) * scales / scales[:, None]
