"""Deciding what the columns of one or more tables mean, whatever their containers and types."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import numpy as np

from .._runtime.checks import listing
from .._runtime.limits import MAX_LEVELS
from .._runtime.types import Floats, Name
from . import frames
from .cells import Cells
from .columns import Labels
from .schema import Category, Schema
from .sentinels import TableWarning, find_sentinels, ordinary_range, warn_of_sentinels
from .text import is_measurement, seldom_repeats, word_among_numbers
from .ties import rounding_error, with_shared_ties

# A key of a pandas frame's `attrs`: columns that are categories, whatever they hold.
DECLARED_TEXT = "vineshift.text"


@dataclass(frozen=True)
class Table:
    """`values` is n x d float64 in any layout, with NaN for a gap. Never write to it."""

    values: Floats
    schema: Schema


def read_table(X: Any, name: str = "X") -> Table:
    return read_tables({name: X})[0]


def read_tables(inputs: Mapping[str, Any]) -> list[Table]:
    """Tables under one schema: the first one's columns, with the levels seen in any of them."""
    tables = {name: frames.in_memory(X, name) for name, X in inputs.items()}
    (owner, first), *others = tables.items()
    cells = Cells.read(first, owner)
    schema = Schema(cells.library, cells.names, frames.column_types(first))
    declared = getattr(first, "attrs", {}).get(DECLARED_TEXT, ())
    ignored = [j for j in cells.labels if cells.names[j] not in declared and _identifies(cells, j)]
    schema, cells = _ignoring(schema, ignored), cells.without(ignored)
    categories = [
        Category(j, (), False)
        for j in cells.labels
        if cells.has_values(j) and (cells.names[j] in declared or _is_category(cells, j))
    ]
    schema = schema.replace(categories=tuple(categories))
    return _under_one_schema(schema, cells, dict(others), owner)


def read_beside(known: Table, X: Any, name: str) -> list[Table]:
    """A table that was read before and a later one, under its schema with any new levels added."""
    schema, values = known.schema, known.values
    labels = {j: category.decode(values[:, j]) for j, category in schema.category_of.items()}
    cells = Cells("the source", schema.library, schema.names, values, labels)
    return _under_one_schema(schema, cells, {name: frames.in_memory(X, name)}, "the source")


def with_sentinels_masked(tables: Sequence[Table]) -> list[Table]:
    """For a model that reads values as quantities, which a code like -999 would mislead."""
    schema = tables[0].schema.replace(ordinary=_ordinary(tables))
    return [Table(schema.mask_sentinels(table.values), schema) for table in tables]


def report_sentinels(tables: Sequence[Table]) -> None:
    """For a density, which describes a code as the value that it is."""
    ordinary = _ordinary(tables)
    for table in tables:
        if (found := find_sentinels(table.values, ordinary)) is not None:
            outcome = "and is modelled as a value; if it means missing, make it NaN"
            warn_of_sentinels(table.values, found, table.schema.names, outcome)


def _ordinary(tables: Sequence[Table]) -> Floats:
    ordinary = ordinary_range([table.values for table in tables])
    ordinary[:, list(tables[0].schema.category_of)] = [[-np.inf], [np.inf]]
    return ordinary


def _under_one_schema(
    schema: Schema, first: Cells, others: Mapping[str, Any], owner: str
) -> list[Table]:
    every = [first, *(schema.cells(table, name, owner) for name, table in others.items())]
    # Where the first table has no value, the next that has one says what the column is.
    blank = np.flatnonzero(np.isnan(first.numbers[0])).tolist()
    blank = [j for j in blank if j not in schema.category_of and not first.has_values(j)]
    judges = {j: next((cells for cells in every if cells.has_values(j)), None) for j in blank}
    textual = {j: cells for j, cells in judges.items() if cells is not None and j in cells.labels}
    private = [j for j, cells in textual.items() if _identifies(cells, j)]
    starts = dict(schema.category_of) | {
        j: Category(j, (), False)
        for j, cells in textual.items()
        if j not in private and _is_category(cells, j)
    }
    schema = schema.replace(
        categories=tuple(_with_levels(starts[j], schema.names[j], every) for j in sorted(starts)),
        empty=tuple(j for j, cells in judges.items() if cells is None or j in private),
    )
    values = [schema.encode_cells(cells) for cells in every]
    for k, (name, table) in enumerate(others.items(), 1):
        positions = schema.locate(table, name, owner) or range(len(schema.names))
        own = frames.column_types(table)
        errors = {dtype: rounding_error(dtype) for dtype in {*schema.dtypes, *own}}
        pairs = zip(schema.dtypes, positions, strict=True)
        tolerance = np.array([max(errors[dtype], errors[own[j]]) for dtype, j in pairs])
        values[k] = with_shared_ties(values[k], values[0], tolerance)
    return [Table(part, schema) for part in values]


def _measures(labels: Labels) -> bool:
    return not labels.ordered and is_measurement(labels.used(), int((labels.codes >= 0).sum()))


def _is_category(cells: Cells, j: int) -> bool:
    labels = cells.labels[j]
    if _measures(labels):
        return False
    if not labels.ordered and (word := word_among_numbers(labels.used())) is not None:
        message = (
            f"column {cells.names[j]!r} is taken as categories because of {word[:40]!r}; "
            "if it holds numbers, mend such cells, or make them NaN"
        )
        warnings.warn(message, TableWarning, stacklevel=2)
    return True


def _is_rare(labels: Labels) -> bool:
    return seldom_repeats(len(labels.used()), int((labels.codes >= 0).sum()))


def _identifies(cells: Cells, j: int) -> bool:
    labels = cells.labels[j]
    if not _is_rare(labels) or labels.ordered or _measures(labels):
        return False
    message = f"column {cells.names[j]!r} is left out: text that seldom repeats is an identifier"
    warnings.warn(message, TableWarning, stacklevel=2)
    return True


def _ignoring(schema: Schema, columns: list[int]) -> Schema:
    kept = [j for j in range(len(schema.names)) if j not in columns]
    if not kept:
        raise ValueError(
            f"no column is left to use: each of {listing(schema.names)} is an identifier"
        )
    return schema.replace(
        names=tuple(schema.names[j] for j in kept),
        dtypes=tuple(schema.dtypes[j] for j in kept),
        ignored=tuple((j, schema.names[j]) for j in columns),
    )


def _with_levels(start: Category, name: Name, tables: list[Cells]) -> Category:
    """`start` with the other levels of these tables: sorted, unless the tables order them."""
    j, category, orders = start.column, start, []
    for cells in tables:
        if j not in cells.labels and category.levels and not category.has_numbers:
            continue  # empty, or to be refused when it is encoded
        labels = _without_identifiers(cells, j, category, tables[0])
        new = [_tidy(level) for level in labels.levels if category.position(level) is None]
        category = category.replace(levels=(*category.levels, *new))
        if len(category.levels) > MAX_LEVELS:
            raise ValueError(
                f"column {name!r} has {len(category.levels)} levels, more than the limit of "
                f"{MAX_LEVELS}; drop it if it is an identifier, or merge rare levels"
            )
        if labels.ordered:
            orders.append([category.position(level) for level in labels.levels])
    if orders:
        levels = [category.levels[k] for k in _merged(orders, len(category.levels), name)]
        return Category(j, tuple(levels), True)
    new = sorted(category.levels[len(start.levels) :], key=lambda x: (isinstance(x, str), x))
    return start.replace(levels=(*start.levels, *new))


def _without_identifiers(cells: Cells, j: int, known: Category, first: Cells) -> Labels:
    """A category column, less the levels that name individuals."""
    labels = cells.as_labels(j)
    n_cells = int((labels.codes >= 0).sum())
    if labels.ordered or j not in cells.labels or not seldom_repeats(len(labels.levels), n_cells):
        return labels
    # A slice of a categorical column still lists the levels of the whole.
    labels = labels.keeping(labels.counts() > 0)
    is_known = np.array([known.position(level) is not None for level in labels.levels], bool)
    # If the first table's levels are as rare, the user declared them to be categories.
    if not seldom_repeats(int((~is_known).sum()), n_cells) or _is_rare(first.as_labels(j)):
        return labels
    message = (
        f"the new levels of column {cells.names[j]!r} in {cells.argument} are taken as missing: "
        "text that seldom repeats is an identifier"
    )
    warnings.warn(message, TableWarning, stacklevel=2)
    return labels.keeping(is_known)


def _tidy(level: Any) -> Any:
    return (
        int(level) if isinstance(level, float) and abs(level) < 2**53 and not level % 1 else level
    )


def _merged(orders: list[list[Any]], count: int, name: Name) -> list[int]:
    """One order that agrees with each of these. Levels that none of them has come last."""
    sorter: TopologicalSorter[int] = TopologicalSorter()
    for order in orders:
        for position in order:
            sorter.add(position)
        for lower, higher in pairwise(order):
            sorter.add(higher, lower)
    try:
        merged = list(sorter.static_order())
    except CycleError:
        raise ValueError(f"the tables put the levels of {name!r} in different orders") from None
    return [*merged, *sorted(set(range(count)) - set(merged))]
