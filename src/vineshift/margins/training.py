"""A table made ready for fitting, and its normal scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _kernels
from .._data.copies import merge_duplicates
from .._data.schema import Schema
from .._runtime.sorting import sorted_rows
from .._runtime.threads import thread_count
from .._runtime.types import Floats, Longs
from .bank import STEP, MarginBank, inside
from .latent import COARSE_SHARE, place_in_cells
from .support import Support, find_supports


@dataclass(frozen=True)
class Training:
    """The rows of both domains, source first, with copies merged within each domain."""

    columns: Floats  # d x n
    weights: Floats | None  # positive, at most 1
    n_source: int  # 0 when there is one domain
    rows: Longs  # where each row stood in the input
    supports: dict[int, Support]
    keys: np.ndarray  # a fingerprint a column: it seeds the noise and breaks ties between columns
    ordered: Floats  # `columns`, each sorted

    def noise(self, j: int) -> Floats:
        """Column j's place within each cell, uniform on (0, 1)."""
        return _kernels.uniforms(self.keys[j : j + 1], self.columns.shape[1], thread_count())[0]

    def spread(self, j: int) -> Floats:
        """Column j with its rounding undone by noise. Atoms stay where they are."""
        x, support = self.columns[j], self.supports.get(j)
        if support is None or not support.resolution:
            return x
        low = np.maximum(x - support.resolution / 2, support.span[0])
        high = np.minimum(x + support.resolution / 2, support.span[1])
        return np.where(np.isin(x, support.atoms), x, low + self.noise(j) * (high - low))

    def scores(self, bank: MarginBank, rows: slice = slice(None)) -> Floats:
        """Continuous normal scores, d x n: a tied value gets a random place within its cell.

        Gaps are NaN, and so is a constant column, which can depend on nothing.
        """
        values = self.columns[:, rows]
        if rounded := [j for j, support in self.supports.items() if support.resolution]:
            values, ends = values.copy(), bank.ends.copy()
            for j in rounded:
                values[j] = self.spread(j)[rows]
            ends[:, STEP] = 0
            bank = bank.replace(ends=ends)
        lower, upper, _ = bank.cells(values.T)
        coarse = [
            j for j, s in self.supports.items() if len(s.atoms) and COARSE_SHARE < s.widest < 1
        ]
        cells = lower[coarse], upper[coarse]
        for j, support in self.supports.items():
            if support.widest == 1:
                lower[j] = np.nan
            elif len(support.atoms):
                lower[j] = inside(lower[j], upper[j], self.noise(j)[rows])
        if coarse:
            weights = None if self.weights is None else self.weights[rows]
            place_in_cells(lower, coarse, *cells, bank, weights, self.keys)
        return lower


def prepare(
    values: Floats,
    schema: Schema,
    weights: Floats | None = None,
    *,
    n_source: int = 0,
    kinds: Any = None,
    bounds: Any = None,
    detect: bool = True,
) -> Training:
    """From n x d values. Without `detect`, rows and ties are taken as they come."""
    columns = _kernels.transposed(values, thread_count())
    rows = np.arange(len(values))
    if weights is not None and not weights.all():
        rows = np.flatnonzero(weights)
        columns, weights = columns.take(rows, 1), weights[rows]
        n_source = int(np.searchsorted(rows, n_source))
    ordered = sorted_rows(columns)
    profile = _kernels.profile_columns(ordered, thread_count())
    untied = np.count_nonzero(profile[:, 1] == len(rows))
    if detect and untied < (1 if weights is None else 2):
        kept, weights, n_source = _settle_each_domain(columns, weights, n_source)
        if len(kept) != len(rows) or (kept[1:] <= kept[:-1]).any():
            rows, columns = rows[kept], columns.take(kept, 1)
            ordered = sorted_rows(columns)
            profile = _kernels.profile_columns(ordered, thread_count())
    if weights is not None:
        top = weights.max()
        weights = None if weights.min() == top else np.maximum(weights / top, 1e-100)
    supports = find_supports(ordered, profile, schema, kinds, bounds, detect)
    keys = _column_keys(columns, ordered, profile[:, 0])
    return Training(columns, weights, n_source, rows, supports, keys, ordered)


def _column_keys(columns: Floats, ordered: Floats, present: Longs) -> np.ndarray:
    keys = _kernels.column_keys(columns, thread_count())
    if len(set(keys.tolist())) == len(keys):
        return keys
    # Near-copies rise and fall together, so the shapes of their margins must tell them apart.
    ends = np.column_stack([0 * present, present // 2, present - 1])
    low, middle, high = np.take_along_axis(ordered, ends, 1).T
    return keys + np.rint(1e6 * (middle - low) / (high - low).clip(1e-300)).astype(np.uint64)


def _settle_each_domain(
    columns: Floats, weights: Floats | None, n_source: int
) -> tuple[Longs, Floats, int]:
    if not 0 < n_source < columns.shape[1]:
        kept, totals = merge_duplicates(columns, weights)
        return kept, totals, len(kept) if n_source else 0
    source, target = (
        merge_duplicates(columns[:, part].copy(), None if weights is None else weights[part])
        for part in (slice(n_source), slice(n_source, None))
    )
    return np.r_[source[0], n_source + target[0]], np.r_[source[1], target[1]], len(source[0])
