"""One table as it was given, before its text is coded."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Integral
from typing import Any

import numpy as np

from .._runtime.checks import check_range, listing, within_range
from .._runtime.limits import MAX_COLUMNS
from .._runtime.types import Floats, Name
from . import frames
from .columns import Labels, python_cells, read_column
from .text import STRINGIFIED_GAPS, as_number


@dataclass(frozen=True)
class Cells:
    """`numbers` is NaN in the columns of `labels`."""

    argument: str
    library: str
    names: tuple[Name, ...]
    numbers: Floats
    labels: dict[int, Labels]

    @classmethod
    def read(cls, table: Any, argument: str, positions: Sequence[int] | None = None) -> Cells:
        """From what `frames.in_memory` gave: the columns at those positions, or all."""
        names = names_of(table, argument)
        numbers, labels = frames.all_numbers(table), {}
        if positions is None:
            positions = range(len(names))
        elif numbers is not None:
            numbers = numbers[:, positions]
        names = tuple(names[position] for position in positions)
        if numbers is None:
            numbers = np.full((len(table), len(names)), np.nan, order="F")
            for j, position in enumerate(positions):
                cells = _read(frames.column(table, position), names[j], argument)
                if isinstance(cells, Labels):
                    labels[j] = cells
                else:
                    numbers[:, j] = cells
        if not within_range(numbers, frames.EXACT_WHOLE):
            for j, values in enumerate(numbers.T):
                label = f"column {names[j]!r} of {argument}"
                if not within_range(check_range(values, label), frames.EXACT_WHOLE):
                    _check_rounding(frames.column(table, positions[j]), values, label)
        return cls(argument, frames.library_of(table), names, numbers, labels)

    def has_values(self, j: int) -> bool:
        if j in self.labels:
            return bool((self.labels[j].codes >= 0).any())
        return not np.isnan(self.numbers[:, j]).all()

    def as_labels(self, j: int) -> Labels:
        return self.labels[j] if j in self.labels else Labels.of_numbers(self.numbers[:, j])

    def as_numbers(self, j: int) -> Floats:
        """A column of labels that should be numbers."""
        labels = self.labels[j]
        numbers = [as_number(level) for level in labels.levels]
        words = labels.take([number is None for number in numbers], False)
        if words.any():
            row = int(words.argmax())
            raise ValueError(
                f"column {self.names[j]!r} should hold numbers, but row {row} of {self.argument} "
                f"has {str(labels.levels[labels.codes[row]])[:40]!r}; mend such cells, or make "
                "them NaN"
            )
        values = labels.take([np.nan if number is None else number for number in numbers])
        return check_range(values, f"column {self.names[j]!r} of {self.argument}")

    def without(self, columns: Collection[int]) -> Cells:
        if not columns:
            return self
        kept = [j for j in range(len(self.names)) if j not in columns]
        labels = {new: self.labels[old] for new, old in enumerate(kept) if old in self.labels}
        names = tuple(self.names[j] for j in kept)
        return replace(self, names=names, numbers=self.numbers[:, kept], labels=labels)


def names_of(table: Any, argument: str) -> tuple[Name, ...]:
    """The names of a table's columns, after checking its shape. An array's are 0, 1, 2..."""
    _check_shape(table.shape, argument)
    if isinstance(table, np.ndarray):
        return tuple(range(table.shape[1]))
    names = frames.column_names(table)
    if len(set(names)) < len(names):
        repeated = (name for name, count in Counter(names).items() if count > 1)
        raise ValueError(f"{argument} has more than one column named {listing(repeated)}")
    return names


def without_stringified_gaps(labels: Labels) -> Labels:
    return labels.keeping(np.array([x not in STRINGIFIED_GAPS for x in labels.levels], bool))


def _read(column: Any, name: Name, argument: str) -> Floats | Labels:
    cells = read_column(column)
    if cells is None:
        kind = column.dtype if hasattr(column, "dtype") else column.type
        raise ValueError(
            f"column {name!r} of {argument} has type {kind}, "
            "which is not numbers, booleans, text or categories; convert it to one of these, or "
            "drop it"
        )
    return without_stringified_gaps(cells) if isinstance(cells, Labels) else cells


def _check_rounding(column: Any, values: Floats, label: str) -> None:
    whole = {c for c in python_cells(column) if isinstance(c, Integral | Decimal) and c == c}
    if len(whole) > len(np.unique(values[values == values])):
        raise ValueError(
            f"{label} has whole numbers too large for floating point to tell apart; "
            "subtract an offset, or drop it if it is an identifier"
        )


def _check_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"{name} must be a table of rows by columns; got shape {shape}. Reshape your data "
            "with .reshape(-1, 1) for one column or .reshape(1, -1) for one row"
        )
    if 0 in shape:
        unit = "feature(s)" if shape[0] else "sample(s)"
        raise ValueError(f"{name} has 0 {unit} (shape={shape}) while a minimum of 1 is required.")
    if shape[1] > MAX_COLUMNS:
        raise ValueError(
            f"{name} has {shape[1]} columns, more than the limit of {MAX_COLUMNS}; "
            "check that rows are observations, or select or compress columns first"
        )
