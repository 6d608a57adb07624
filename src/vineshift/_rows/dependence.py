"""The model of dependent rows behind every shift test.

Under the null, both tables are stretches of one stationary series, and either may have been sorted
or shuffled since. So a column has one long-run variance, which sums over blocks of rows estimate.
Correlation between neighbours is *memory* if it fades within a few rows, and otherwise a *trend*.
A trend beside a sort key or a shuffled table is a sort, and is ignored. Memory beside a shuffled
table belongs to both. Whatever one table shows beside a steady one that is not shuffled cannot
belong to their common series: it is a change, and no reason to doubt that table's mean.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from .._runtime.types import Flags, Floats, Longs
from . import serial
from .blocks import Blocks
from .copies import copy_groups, design_effect

_JUDGED_COLUMNS = 16  # the most dependent ones tell what the order of the rows means
_JUDGED_CELLS = 2**20


@dataclass(frozen=True)
class Dependence:
    sizes: tuple[int, int]
    block_lengths: Longs  # by column; 1 for independent rows
    in_order: bool = True  # whether the target's rows may be in the order of recording
    unordered: tuple[bool, ...] = (False, False)  # each table is shuffled or sorted
    was_sorted: bool = False
    # If both tables are in the order of one column, such as a date: the columns that follow it.
    follow_key: tuple[int, ...] = ()
    groups: Blocks | None = None
    design_effects: tuple[float, float] = (1.0, 1.0)  # of each table's copied rows

    @classmethod
    def declared(
        cls, tables: tuple[Floats, Floats], groups: tuple[Longs, Longs] | None, block_length: int
    ) -> Dependence:
        """As the user says. Copies are found in any case, unless the rows come in groups."""
        sizes, lengths = (len(tables[0]), len(tables[1])), np.full(tables[0].shape[1], block_length)
        if groups is not None:
            return cls(sizes, lengths, in_order=False, groups=Blocks.of_groups(*groups))
        return cls(sizes, lengths, in_order=block_length > 1, design_effects=_copies(tables))

    @classmethod
    def measured(
        cls, tables: tuple[Floats, Floats], scores: Floats, nominal: Collection[int]
    ) -> Dependence:
        """From both tables' serial scores: 2 x d x scales."""
        sizes, scores = (len(tables[0]), len(tables[1])), scores.copy()
        strongest = scores.max(2)
        steady, unordered, is_sorted = strongest < serial.STEADY, [False, False], [False, False]
        keys: list[set[int]] = [set(), set()]
        for side, other in ((0, 1), (1, 0)):
            columns = _most_serial(strongest[side], sum(sizes))
            own = _present(tables[side], columns)
            if not len(columns):
                continue
            if np.mean(steady[other, columns]) > 0.5:
                unordered[other] |= serial.looks_shuffled(_present(tables[other], columns), own)
            keys[side] = {
                j for j, x in zip(columns, own, strict=True) if serial.is_sort_key(x, j in nominal)
            }
            numeric = [x for j, x in zip(columns, own, strict=True) if j not in nominal]
            memory = serial.has_memory(numeric)
            is_sorted[side] = not memory and (unordered[other] or bool(keys[side]))
            # A much shorter table may be one calm stretch of this one's series.
            if not unordered[other] and 4 * sizes[other] >= sizes[side]:
                scores[side, steady[other]] = 0
        scores[is_sorted] = 0
        shared_key = any(is_sorted) and keys[0] & keys[1]
        pooled = np.maximum(scores.max(0), scores.sum(0) / np.sqrt(2))
        return cls(
            sizes,
            serial.block_lengths(pooled, sum(sizes)),
            unordered=tuple(np.logical_or(unordered, is_sorted).tolist()),
            was_sorted=any(is_sorted),
            follow_key=tuple(np.flatnonzero(~steady[0]).tolist()) if shared_key else (),
            design_effects=_copies(tables),
        )

    def blocks(self, length: int) -> Blocks | None:
        """Sets of rows that are independent of each other, or None if single rows are."""
        if self.groups is not None or length == 1:
            return self.groups
        return Blocks.of_length(length, self.sizes, self.unordered)

    def independent_rows(self) -> Floats:
        """Roughly, how many rows of each column and table are independent: d x 2."""
        rows = self.sizes / np.maximum(self.block_lengths[:, None], self.design_effects)
        return rows if self.groups is None else rows.clip(max=self.groups.counts)


def _copies(tables: tuple[Floats, Floats]) -> tuple[float, float]:
    source, target = tables
    return design_effect(copy_groups(source, target)), design_effect(copy_groups(target, source))


def _most_serial(scores: Floats, n_rows: int) -> Longs:
    serial_columns: Flags = scores > serial.SERIAL
    count = min(serial_columns.sum(), np.clip(_JUDGED_CELLS // n_rows, 3, _JUDGED_COLUMNS))
    return np.argsort(-scores, kind="stable")[:count]


def _present(table: Floats, columns: Longs) -> list[Floats]:
    return [x[x == x] for x in table.T[columns]]
