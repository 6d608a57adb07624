"""The two ways to say which rows are source and which are target, reduced to one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._runtime.checks import check_vector, check_weights
from .._runtime.types import Floats, Longs
from .schema import Schema, read_tables


@dataclass(frozen=True)
class Rows:
    """One side's rows, in the user's order, less those of zero weight. Never write to them."""

    X: Floats
    y: Floats | None = None  # NaN where a row is unlabelled
    weights: Floats | None = None
    groups: Longs | None = None  # codes, shared by both sides
    domain: Longs | None = None  # the user's sample_domain, which tells several sources apart

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, chosen: Any) -> Rows:
        parts: list[Any] = [None if part is None else part[chosen] for part in vars(self).values()]
        return Rows(*parts)


@dataclass(frozen=True)
class Domains:
    schema: Schema
    source: Rows
    target: Rows | None


def read_domains(
    X: Any,
    y: Any = None,
    sample_domain: Any = None,
    *,
    X_target: Any = None,
    y_target: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
) -> Domains:
    """Split by `sample_domain` (negative is target), or take `X_target` as the target.

    `y` is numeric. With `X_target`, `sample_weight` and `groups` cover the rows of X and then
    those of `X_target`; `sample_weight` may also cover X alone.
    """
    if y_target is not None and (X_target is None or y is None):
        raise ValueError("y_target needs X_target and y")
    tables = read_tables({"X": X} | ({} if X_target is None else {"X_target": X_target}))
    values = tables[0].values
    n = len(values)
    response = None if y is None else check_vector(y, "y", n)
    domain = None if sample_domain is None else read_domain(sample_domain, n)
    if X_target is not None:
        if domain is not None and (domain < 0).any():
            raise ValueError("give target rows by X_target or by sample_domain, not by both")
        m = len(tables[1].values)
        values = np.concatenate([values, tables[1].values])
        domain = np.r_[np.zeros(n, np.int64) if domain is None else domain, np.full(m, -1)]
        if response is not None:
            labels = np.full(m, np.nan) if y_target is None else y_target
            response = np.r_[response, check_vector(labels, "y_target", m)]
        if np.shape(sample_weight) == (n,):
            sample_weight = np.r_[check_vector(sample_weight, "sample_weight"), np.ones(m)]
    weights = check_weights(sample_weight, len(values))
    rows = Rows(values, response, weights, read_groups(groups, len(values)), domain)
    if weights is not None and not weights.all():
        rows = rows[weights > 0]
    if rows.domain is None or (rows.domain >= 0).all():
        return Domains(tables[0].schema, rows, None)
    if (rows.domain < 0).all():
        raise ValueError("sample_domain and sample_weight leave no source row (domain 0 and up)")
    return Domains(tables[0].schema, rows[rows.domain >= 0], rows[rows.domain < 0])


def read_groups(groups: Any, n_rows: int, name: str = "groups") -> Longs | None:
    """Group labels of any sortable type as codes from 0."""
    if groups is None:
        return None
    labels = np.asarray(groups)
    if labels.shape != (n_rows,):
        raise ValueError(f"{name} must have one label for each of {n_rows} rows")
    try:
        if not (labels == labels).all():
            raise TypeError
        return np.unique(labels, return_inverse=True)[1].astype(np.int64)
    except TypeError:
        raise ValueError(f"{name} must be labels of one type, with none missing") from None


def read_domain(sample_domain: Any, n_rows: int) -> Longs:
    domain = check_vector(sample_domain, "sample_domain", n_rows)
    if np.asarray(sample_domain).dtype == bool or (domain != np.rint(domain)).any():
        raise ValueError("sample_domain must be whole numbers: 0 and up source, negative target")
    return np.clip(domain, -(2**53), 2**53).astype(np.int64)
