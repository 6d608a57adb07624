"""The two ways to say which rows are source and which are target, reduced to one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._runtime.checks import check_vector, check_weights
from .._runtime.types import Floats, Longs
from .index import in_row_order
from .labels import Classes, masked_by_minus_one, measured, name_of, read_classes, response_columns
from .partitions import is_dask, sampled
from .schema import Category, Schema
from .tables import Table, read_beside, read_tables, report_sentinels, with_sentinels_masked
from .ties import rounding_error, with_shared_ties


@dataclass(frozen=True)
class Rows:
    """One side's rows, in the user's order, less those of zero weight. Never write to them."""

    X: Floats
    y: Floats | None = None  # NaN where a row is unlabelled; n x r if there are several responses
    weights: Floats | None = None
    groups: Longs | None = None  # codes, shared by both sides
    domain: Longs | None = None  # the user's sample_domain, which tells several sources apart
    own: Floats | None = None  # predictions by the user's own model
    places: Longs | None = None  # where each stood in its table
    ages: Floats | None = None  # of a target that comes in batches: how many since each row
    forecasts: Floats | None = None  # made before the row's batch had labels; NaN if there was none

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, chosen: Any) -> Rows:
        parts: list[Any] = [None if part is None else part[chosen] for part in vars(self).values()]
        return Rows(*parts)

    def with_response(self) -> Floats:
        """The inputs, and then the response if there is one."""
        return self.X if self.y is None else np.column_stack([self.X, self.y])

    def weighted(self) -> Rows:
        """The rows that have some weight."""
        return self if self.weights is None or self.weights.all() else self[self.weights > 0]


@dataclass(frozen=True)
class Domains:
    schema: Schema
    source: Rows
    target: Rows | None
    response_name: str = "y"
    classes: Classes | None = None  # if the response holds their codes
    further: tuple[str, ...] = ()  # the names of any responses after the first

    @property
    def width(self) -> int:
        """Of a prediction: the number of classes, or of responses."""
        return len(self.classes.levels) if self.classes else 1 + len(self.further)

    @property
    def schema_with_response(self) -> Schema:
        """With a single response, if there is one, as the last column."""
        if self.source.y is None:
            return self.schema
        schema = self.schema.with_response(self.schema.unused_name(self.response_name))
        if self.classes is None:
            return schema
        classes = Category(len(self.schema.names), self.classes.levels, ordered=False)
        return schema.replace(categories=(*schema.categories, classes))

    def by_response(self) -> list[Domains]:
        if not self.further:
            return [self]

        def part(rows: Any, j: int) -> Any:
            own = None if rows.own is None else rows.own[:, j : j + 1]
            forecasts = None if rows.forecasts is None else rows.forecasts[:, j : j + 1]
            return replace(rows, y=rows.y[:, j].copy(), own=own, forecasts=forecasts)

        return [
            Domains(self.schema, part(self.source, j), self.target and part(self.target, j), name)
            for j, name in enumerate([self.response_name, *self.further])
        ]

    def inputs_alone(self) -> Domains:
        target = self.target and replace(self.target, y=None)
        return Domains(self.schema, replace(self.source, y=None), target)


def read_domains(
    X: Any,
    y: Any = None,
    sample_domain: Any = None,
    *,
    X_target: Any = None,
    y_target: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    classes: bool = False,
    more_classes: Sequence[Any] = (),
    several: bool = False,
    as_target: bool = False,
    keep_sentinels: bool = False,
    names: tuple[str, str] = ("X", "y"),
) -> Domains:
    """Split by `sample_domain` (negative is target), or take `X_target` as the target.

    With `X_target`, `sample_weight` and `groups` cover the rows of X and then those of `X_target`;
    `sample_weight` may also cover X alone. `y` is numeric unless it holds `classes`, which include
    any `more_classes`. It may be a table of `several` responses. With `as_target`, a class of -1
    is a missing label on every row. Codes like
    -999 become gaps unless `keep_sentinels`. `names` are what the caller calls `X` and `y`.
    """
    if y_target is not None and (X_target is None or y is None):
        raise ValueError("y_target needs X_target and y")
    if is_dask(X) or is_dask(X_target):
        by_row = {"sample_domain": sample_domain, "sample_weight": sample_weight, "groups": groups}
        X, y, X_target, y_target, by_row = sampled(X, y, X_target, y_target, **by_row)
        sample_domain, sample_weight, groups = by_row.values()
    given = {names[0]: X} | ({} if X_target is None else {"X_target": X_target})
    tables = _handle_sentinels(read_tables(given), keep_sentinels)
    n, total = len(tables[0].values), sum(len(table.values) for table in tables)
    domain = np.zeros(n, np.int64)
    if sample_domain is not None:
        domain = read_domain(in_row_order(sample_domain, "sample_domain", X), n)
    if X_target is not None and (domain < 0).any():
        raise ValueError("give target rows by X_target or by sample_domain, not by both")
    domain = np.r_[domain, np.full(total - n, -1)]
    response, found, titles = None, None, [name_of(y)]

    def labels(y: Any, y_target: Any) -> dict[str, Any]:
        parts = {names[1]: in_row_order(y, names[1], X)}
        if X_target is not None:
            parts["y_target"] = _labels_of(X_target, y_target, total - n)
        for (name, part), table in zip(parts.items(), tables, strict=True):
            _check_length(part, name, len(table.values))
        return parts

    def numbers(y: Any, y_target: Any, title: str) -> Floats:
        values = np.concatenate([check_vector(v, k) for k, v in labels(y, y_target).items()])
        if X_target is None:
            values[masked_by_minus_one(values, domain < 0)] = np.nan
        return measured(values, title)

    if y is not None and classes:
        more = {"classes_": list(more_classes)} if len(more_classes) else {}
        on_target = np.r_[(domain < 0) | as_target, np.zeros(len(more_classes), bool)]
        found, response = read_classes(labels(y, y_target) | more, on_target)
        response = response[:total]
    elif several:
        old = response_columns(y, names[1])
        titles, new = list(old), response_columns(y_target, "y_target", list(old))
        response = np.column_stack([numbers(old[name], new[name], name) for name in titles])
    elif y is not None:
        response = numbers(y, y_target, titles[0])
    sample_weight = in_row_order(sample_weight, "sample_weight", *given.values())
    if total > n and np.shape(sample_weight) == (n,):
        sample_weight = np.r_[check_vector(sample_weight, "sample_weight"), np.ones(total - n)]
    weights = check_weights(sample_weight, total)
    codes = read_groups(in_row_order(groups, "groups", *given.values()), total)
    places = np.r_[np.arange(n), np.arange(total - n)]
    everything = Rows(np.empty((total, 0)), response, weights, codes, domain, places=places)
    if X_target is not None:
        source = replace(everything[:n], X=tables[0].values).weighted()
        target = replace(everything[n:], X=tables[1].values).weighted()
    else:
        source = replace(everything, X=tables[0].values)
        target = source[domain < 0].weighted()
        source = (source[domain >= 0] if (domain < 0).any() else source).weighted()
    if not len(source):
        raise ValueError("sample_domain and sample_weight leave no source row (domain 0 and up)")
    if not len(target):
        return Domains(tables[0].schema, source, None, titles[0], found, tuple(titles[1:]))
    if X_target is None:  # the stacked rows may have had different precisions
        target = replace(target, X=with_shared_ties(target.X, source.X, rounding_error("float32")))
    target = _with_tied_labels(target, source)
    return Domains(tables[0].schema, source, target, titles[0], found, tuple(titles[1:]))


def read_target(
    known: Domains,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    names: tuple[str, str] = ("X_target", "y_target"),
) -> Domains:
    """A source that was read before, beside a new target, which may bring levels of its own."""
    X, y, _, _, by_row = sampled(X, y, None, None, sample_weight=sample_weight, groups=groups)
    source, (sample_weight, groups) = known.source, by_row.values()
    tables = read_beside(Table(source.X, known.schema), X, names[0])
    tables = _handle_sentinels(tables, keep_sentinels=known.schema.ordinary is None)
    n, response = len(tables[1].values), None

    def read(y: Any, part: Domains) -> Floats:
        _check_length(labels := _labels_of(X, y, n, names[1]), names[1], n)
        if known.classes is not None:
            return read_classes({names[1]: labels}, np.ones(n, bool), known.classes)[1]
        both = np.r_[np.asarray(part.source.y), check_vector(labels, names[1])]
        return measured(both, part.response_name)[len(source) :]

    if known.further:
        columns = response_columns(y, names[1], [known.response_name, *known.further])
        response = np.column_stack([read(columns[p.response_name], p) for p in known.by_response()])
    elif source.y is not None:
        response = read(y, known)
    weights = check_weights(in_row_order(sample_weight, "sample_weight", X), n)
    codes = read_groups(in_row_order(groups, "groups", X), n)
    if codes is not None and source.groups is not None:
        codes = codes + source.groups.max() + 1
    target = Rows(tables[1].values, response, weights, codes, np.full(n, -1))
    target = _with_tied_labels(replace(target, places=np.arange(n)).weighted(), source)
    return replace(
        known, schema=tables[0].schema, source=replace(source, X=tables[0].values), target=target
    )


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


def _handle_sentinels(tables: list[Table], keep_sentinels: bool) -> list[Table]:
    if not keep_sentinels:
        return with_sentinels_masked(tables)
    report_sentinels(tables)
    return tables


def _with_tied_labels(target: Rows, source: Rows) -> Rows:
    if target.y is None or source.y is None:
        return target
    if target.y.ndim == 2:
        pairs = (
            (Rows(target.X, a), Rows(source.X, b))
            for a, b in zip(target.y.T, source.y.T, strict=True)
        )
        return replace(target, y=np.array([_with_tied_labels(*pair).y for pair in pairs]).T)
    y, labelled = target.y.copy(), target.y == target.y
    known = source.y[source.y == source.y, None]
    if len(known) and labelled.any():
        y[labelled] = with_shared_ties(y[labelled, None], known, rounding_error("float32"))[:, 0]
    return replace(target, y=y)


def _labels_of(X_target: Any, y_target: Any, n: int, name: str = "y_target") -> Any:
    return np.full(n, np.nan) if y_target is None else in_row_order(y_target, name, X_target)


def _check_length(labels: Any, name: str, n: int) -> None:
    shape = labels.shape if hasattr(labels, "shape") else np.asarray(labels, object).shape
    if shape and shape[0] != n:
        raise ValueError(f"{name} has {shape[0]} entries for {n} rows")


def stacked_weights(*sides: Rows) -> Floats | None:
    if all(rows.weights is None for rows in sides):
        return None
    return np.concatenate([np.ones(len(r)) if r.weights is None else r.weights for r in sides])
