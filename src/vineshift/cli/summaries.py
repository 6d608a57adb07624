"""Rows that sum up other rows, such as "Total" and "Average", and footnotes under the table.

A label alone proves little: "Average" is also a grade, and "Max" a name. So a row's numbers are
compared with that statistic of the rows above it.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._runtime.checks import listing
from .._runtime.types import Floats
from .sheet import NUMBER, Columns, Sheet, is_number

Statistic = Callable[[Floats], float]

_STATISTICS: dict[str, Statistic] = {
    r"(grand |sub[- ]?)?totals?|sums?|summe|gesamt|totale|totaal": np.sum,
    r"averages?|avg|means?|mittelwert|durchschnitt|moyenne|promedio": np.mean,
    r"median": np.median,
    r"min|minimum": np.min,
    r"max|maximum": np.max,
    r"count": len,
    r"sd|std|st(d|andard)?\.? ?dev(iation)?": lambda values: values.std(
        ddof=min(1, len(values) - 1)
    ),
}
# Not a bare "Total", which statistical tables repeat as a level beside "Female" and "Male".
_SUBTOTAL = r"(?i)^sub[- ]?total\b|. (sub)?total:?$"
_SMALL_CHANCE = 1e-3  # that a row of data equals a statistic by coincidence
_MOST_COLUMNS = 8  # to compare; more would cost time and settle nothing
_FEWEST_ROWS = 10  # above a row of sums that has no label
_MOST_ROWS = 30  # of summaries and footnotes under one table
_MOST_LEVELS = 20  # a column with more is taken to hold names, of which "Average" is none


def without_summaries(sheet: Sheet, notes: list[str]) -> Sheet:
    """The rows of data. What was left out, or kept in doubt, is added to `notes`."""
    for find in (_Search.under_the_table, _Search.subtotals):
        if labels := find(_Search(sheet, notes)):
            rows = sheet.rows[list(labels)].tolist()
            which = f"rows {listing(rows)}" if rows[1:] else f"row {rows[0]}"
            if texts := listing(dict.fromkeys(text[:40] for text in labels.values() if text)):
                reason = f"say {texts}" if rows[1:] else f"says {texts}"
            else:
                reason = "holds the sums of the rows above"
            notes.append(f"{sheet.path}: left out {which}, which {reason}")
            sheet = sheet.take(~np.isin(sheet.rows, rows))
    return sheet


def may_have_subtotals(piece: Sheet) -> bool:
    texts = _Search(piece, [])._texts.values()
    labels = (cells for cells in texts if not is_number(cells[0].as_py()))
    return any(pc.any(pc.match_substring_regex(cells, _SUBTOTAL)).as_py() for cells in labels)


def may_end_in_summaries(piece: Sheet) -> bool:
    """Whether the last row of a table's last piece has a label, or numbers as large as sums."""
    search = _Search(piece, [])
    if len(piece) < 2 or search._labels(len(piece) - 1):
        return True
    numeric = (name for name, cells in piece.columns.items() if _may_hold_numbers(cells))
    sizes = (np.abs(search._numbers(name)) for name in numeric)
    larger = [x[-1] > np.fmax.reduce(x[:-1]) for x in sizes if np.isfinite(x[-1])]
    return 2 * sum(larger[:_MOST_COLUMNS]) > len(larger[:_MOST_COLUMNS])


@dataclass(frozen=True)
class _Label:
    """A cell that names a statistic, or with none, a cell that stands alone in its row."""

    row: int
    column: str
    text: str
    statistic: Statistic | None = None
    bare: bool = False  # the statistic's name is all that it says


@dataclass(frozen=True)
class _Search:
    """Both searches give the label of each row to leave out, by the row's position."""

    sheet: Sheet
    notes: list[str]
    _parsed: dict[str, Floats] = field(default_factory=dict)

    def under_the_table(self) -> dict[int, str]:
        """The last rows that have labels, from the first that is no data; or a row of sums."""
        labels: list[_Label] = []
        for row in range(len(self.sheet) - 1, 0, -1)[:_MOST_ROWS]:
            if not (found := self._labels(row)):
                break
            labels = found + labels
        for label in labels:
            later = [other for other in labels if other.row > label.row]
            if self._ends_the_data(label, later):
                return {each.row: each.text for each in [label, *later]}
            if label.bare and label.statistic is np.mean and self._is_unique(label):
                self.notes.append(
                    f"{self.sheet.path}: kept row {self.sheet.rows[label.row]}, which says "
                    f"{label.text!r} but does not hold the averages"
                )
        last = len(self.sheet) - 1
        chance = self._coincidence(last, np.sum, slice(last)) if last >= _FEWEST_ROWS else None
        return {last: ""} if chance is not None and chance < _SMALL_CHANCE else {}

    def subtotals(self) -> dict[int, str]:
        """Rows such as "Subtotal" or "North total", if each holds the sums since the one before."""
        for cells in self._texts.values():
            if is_number(cells[0].as_py()):
                continue  # for speed: a label among numbers is refused later
            rows = pc.indices_nonzero(pc.match_substring_regex(cells, _SUBTOTAL)).to_pylist()
            chance = 1.0
            for previous, row in zip([-1, *rows], rows, strict=False):
                if (found := self._coincidence(row, np.sum, slice(previous + 1, row))) is None:
                    break
                chance *= found
            else:
                if chance < _SMALL_CHANCE:
                    return {row: cells[row].as_py() for row in rows}
        return {}

    def _labels(self, row: int) -> list[_Label]:
        filled = {name: text for name, cells in self._texts.items() if (text := cells[row].as_py())}
        worded = {name: text for name, text in filled.items() if not is_number(text)}
        labels = [
            _Label(row, name, text, statistic, bare=match[0] == text.rstrip(":. "))
            for name, text in worded.items()
            for words, statistic in _STATISTICS.items()
            if (match := re.search(rf"\b({words})\b", text, re.IGNORECASE))
        ]
        if len(filled) == 1 and len(self._texts) == len(self.sheet.columns) > 2:
            labels += [_Label(row, name, text) for name, text in worded.items()]
        return labels

    def _ends_the_data(self, label: _Label, later: list[_Label]) -> bool:
        unique, set_apart = self._is_unique(label), self._follows_an_empty_row(label.row)
        if label.statistic is None:
            return unique and set_apart
        if (chance := self._coincidence(label.row, label.statistic, slice(label.row))) is not None:
            return chance < _SMALL_CHANCE or (label.bare and (unique or set_apart))
        if not (label.bare and unique):
            return False
        if label.statistic is np.sum or set_apart:
            return True
        return label.statistic is np.mean and not self._may_be_a_level(label, later)

    def _may_be_a_level(self, label: _Label, later: list[_Label]) -> bool:
        """Whether the row is like those above it, and any total under it counts it with them."""
        levels = self._texts[label.column][: label.row].unique().to_pylist()
        if len(levels) > _MOST_LEVELS or all(is_number(level) or not level for level in levels):
            return False
        for cells in self._texts.values():
            if not cells[label.row].as_py() and pc.min(cells[: label.row]).as_py():
                return False  # it is the first to leave this column empty
        return all(
            self._coincidence(other.row, other.statistic, slice(label.row + 1)) is not None
            for other in later
            if other.statistic and other.bare and self._is_unique(other)
        )

    def _coincidence(self, row: int, statistic: Statistic, rows: slice) -> float | None:
        """Roughly the chance that a row of data would come as close to the statistic of `rows`.

        None unless most of the row's numbers equal it, to the digits that they have.
        """
        chances, n_compared = [], 0
        for name, cells in self.sheet.columns.items():
            if n_compared == _MOST_COLUMNS:
                break
            if not (_may_hold_numbers(cells) and is_number(written := str(cells[row].as_py()))):
                continue
            column = self._numbers(name)
            values = column[rows][np.isfinite(column[rows])]
            if len(values) and np.isfinite(column[row]):
                n_compared += 1
                step = _last_place(written) + 1e-9 * abs(column[row])
                with np.errstate(all="ignore"):  # values too large to square are refused later
                    if abs(statistic(values) - column[row]) <= step / 2:
                        chances.append(step / max(step, values.std()))
        return float(np.prod(chances)) if 2 * len(chances) > n_compared else None

    def _is_unique(self, label: _Label) -> bool:
        same = pc.equal(pc.utf8_lower(self._texts[label.column]), label.text.lower())
        return pc.sum(same).as_py() == 1

    def _follows_an_empty_row(self, row: int) -> bool:
        steps = np.diff(self.sheet.rows[: row + 1])
        return bool(steps[-1] > np.median(steps))  # some files leave every other row empty

    @cached_property
    def _texts(self) -> Columns:
        columns = self.sheet.columns
        return {name: cells for name, cells in columns.items() if cells.type == pa.string()}

    def _numbers(self, name: str) -> Floats:
        """The column, with NaN for a cell that is no number."""
        if name not in self._parsed:
            cells = self.sheet.columns[name]
            if cells.type == pa.string():
                numeric = pc.match_substring_regex(cells, f"^{NUMBER.pattern}$")
                cells = pc.replace_substring(pc.if_else(numeric, cells, None), ",", ".")
            self._parsed[name] = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return self._parsed[name]


def _may_hold_numbers(cells: pa.Array) -> bool:
    kind = cells.type
    return kind == pa.string() or pa.types.is_integer(kind) or pa.types.is_floating(kind)


def _last_place(number: str) -> float:
    """What its last digit counts, up to 1: 0.01 for "3.14"."""
    digits, _, exponent = number.lower().replace(",", ".").partition("e")
    return 10.0 ** min(0.0, float(exponent or 0) - len(digits.partition(".")[2]))
