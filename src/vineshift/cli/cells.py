"""Cells as numbers, booleans or text. A column of numbers never becomes text unasked."""

import re
from argparse import Namespace
from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .._data.text import MISSING_WORDS, mostly_numbers
from .._runtime.checks import listing
from .._runtime.limits import MAX_MAGNITUDE
from .._runtime.types import Flags, Floats
from .sheet import Sheet, is_number, tidy

NUMBERS, BOOLEANS, TEXT, DATES, EMPTY = "numbers", "booleans", "text", "dates", "empty"

_JUDGED_VALUES = 5000
_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    r"(?i)^(\d{1,4}[-/]\d\d?[-/]\d{1,4}|\d\d?\.\d\d?\.\d{2,4}|\d{4}\.\d\d\.\d\d|\d\d?:\d\d(:\d\d)?"
    rf"|\d\d?[- ]{_MONTH}[- ,]+\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})([ T.].*)?$"
)
# With three digits after it, a comma may separate thousands.
_SURE_DECIMAL_COMMA = r"^[+-]?(0,\d+|\d{4,},\d+|[\d.\pZ]*\d,(\d\d?|\d{4,}))([eE][+-]?\d+)?$"
_SURE_DECIMAL_POINT = r"^[+-]?(0?\.\d+|\d{4,}\.\d+|\d*\.(\d\d?|\d{4,}))([eE][+-]?\d+)?$"
_POINT_AND_THREE = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"


class Reader:
    """Interprets the columns of one sheet."""

    def __init__(self, sheet: Sheet, options: Namespace, first: Reader | None = None) -> None:
        """A later piece of a file is read in the notation of the `first`."""
        self.sheet, self._options = sheet, options
        if first is not None:
            self.decimal, self._point_is_unsure = first.decimal, first._point_is_unsure
        self._always_missing = {"", *map(tidy, options.missing)}
        self._levels: dict[str, set[str]] = {}
        self._missing = pa.array([*MISSING_WORDS, *map(tidy, options.missing)])
        self._codes = [float(c.replace(",", ".")) for c in options.missing if is_number(c)]
        self._parsed: dict[str, tuple[Floats, np.ndarray]] = {}

    def keep_levels(self, name: str, levels: Iterable[Any] | None = None) -> None:
        """Have `text` keep "NA" and the like in this column: those among `levels`, or all."""
        if (found := self.sheet.find(name)) is not None:
            words = self._missing.to_pylist() if levels is None else levels
            self._levels[found] = set(words) - self._always_missing

    def kind(self, name: str) -> str:
        """What most of the column's distinct values are."""
        cells = self.sheet.columns[name]
        if pa.types.is_temporal(cells.type):
            return DATES
        if pa.types.is_boolean(cells.type):
            return BOOLEANS
        values, bad = self._parse(name)
        if not bad.any():
            return EMPTY if np.isnan(values).all() else NUMBERS
        distinct = self._present(name).drop_null().unique()
        if _share(distinct, "(?i)^(true|false)$") == 1:
            return BOOLEANS
        if _share(distinct, _DATE) > 0.5:
            return DATES
        return NUMBERS if mostly_numbers(distinct[:_JUDGED_VALUES].to_pylist()) else TEXT

    def read(self, name: str, kind: str) -> Any:
        """The column as an array that pandas takes."""
        if kind == TEXT:
            return self.text(name)
        if self.kind(name) == BOOLEANS:
            return pd.array(pc.cast(self._present(name), pa.bool_()).to_pylist(), "boolean")
        values = self.numbers(name)
        whole = (values == np.rint(values)) & (np.abs(values) < 2**53)
        if whole.all():
            return values.astype(np.int64)
        return pd.array(values, "Int64") if (whole | np.isnan(values)).all() else values

    def numbers(self, name: str) -> Floats:
        values, bad = self._parse(name)
        if bad.any():
            row = int(bad.argmax())
            cell = str(self.sheet.columns[name][row].as_py())
            others = f" (and {bad.sum() - 1:,} more)" if bad.sum() > 1 else ""
            raise ValueError(
                f"{self.sheet.path}, row {self.sheet.rows[row]}: column {name!r} should hold "
                f"numbers but has {cell[:40]!r}{others}; {self._remedy(cell)}"
            )
        return values

    def text(self, name: str) -> np.ndarray:
        """Objects: str, or None where missing."""
        cells = self.sheet.columns[name]
        if pa.types.is_floating(cells.type):
            cells = pc.if_else(pc.is_nan(cells), None, cells)
        missing = set(self._missing.to_pylist()) - self._levels.get(name, set())
        coded = cells.cast(pa.string()).dictionary_encode()
        levels = [None if cell in missing else tidy(cell) for cell in coded.dictionary.to_pylist()]
        return np.array([*levels, None], object)[coded.indices.fill_null(-1).to_numpy()]

    def labels(self, name: str) -> np.ndarray:
        """As `text`, for a column of groups or domains. Among other text, "NA" is a name too."""
        if self.kind(name) in (TEXT, EMPTY):
            self.keep_levels(name)
        return self.text(name)

    def matches(self, name: str, lists: Iterable[str], option: str) -> np.ndarray:
        """Which rows hold one of the comma-separated values. 2015 matches 2015.0."""
        chosen, absent = self.matching(name, lists, option)
        if absent:
            raise ValueError(next(iter(absent.values())))
        return chosen

    def matching(
        self, name: str, lists: Iterable[str], option: str
    ) -> tuple[Flags, dict[str, str]]:
        """Those rows, and an error message for each value that none has."""
        coded = self.sheet.columns[name].cast(pa.string()).fill_null("").dictionary_encode()
        levels = [tidy(level) for level in coded.dictionary.to_pylist()]
        keys = [_key(level) for level in levels]
        chosen, absent = np.zeros(len(levels), bool), {}
        for text in lists:
            for value in map(tidy, [text] if tidy(text) in levels else text.split(",")):
                exact = value in levels and not is_number(value)
                wanted = _key(value)
                found = [x == value for x in levels] if exact else [key == wanted for key in keys]
                if not any(found):
                    absent[value] = (
                        f"{option}: no row of {self.sheet.path} has {name} = {value!r}; "
                        f"it has {self.levels(name)}"
                    )
                chosen |= np.array(found, bool)
        return chosen[coded.indices.to_numpy()], absent

    def levels(self, name: str) -> str:
        return listing(self.sheet.columns[name].cast(pa.string()).unique().to_pylist(), 12)

    @cached_property
    def decimal(self) -> str:
        if self._options.decimal or self._options.thousands in (".", ","):
            return self._options.decimal or {".": ",", ",": "."}[self._options.thousands]
        commas = _share(self._first_cells, _SURE_DECIMAL_COMMA)
        return "," if commas > _share(self._first_cells, _SURE_DECIMAL_POINT) else "."

    @cached_property
    def _first_cells(self) -> pa.Array:
        """Of those written as text, since a workbook's numbers tell nothing about notation."""
        texts = [
            cells[:1000].filter(pa.array(~self._stored_as_number(name)[:1000]))
            for name, cells in self.sheet.columns.items()
            if cells.type == pa.string()
        ]
        return pa.concat_arrays(texts) if texts else pa.array([""])

    @cached_property
    def _point_is_unsure(self) -> bool:
        settled = self._options.decimal or self._options.thousands or self.decimal == ","
        return not settled and not _share(self._first_cells, _SURE_DECIMAL_POINT)

    def _doubtful_points(self, cells: pa.Array) -> np.ndarray:
        """Cells like 1.200 where nothing in the file is surely a decimal, and something hints at
        thousands: semicolons between cells, or the likes of 950 in the same column."""
        if cells.type != pa.string() or not self._point_is_unsure:
            return np.zeros(len(cells), bool)
        doubtful = pc.match_substring_regex(cells, _POINT_AND_THREE).fill_null(False)
        hinted = self.sheet.separator == ";" or _share(cells, r"^[1-9]\d\d$") > 0
        return doubtful.to_numpy(zero_copy_only=False) & hinted

    def _stored_as_number(self, name: str) -> np.ndarray:
        marks = self.sheet.stored_as_number.get(name)
        return np.zeros(len(self.sheet), bool) if marks is None else np.asarray(marks)

    def _present(self, name: str) -> pa.Array:
        cells = self.sheet.columns[name]
        if cells.type != pa.string():
            return cells
        return pc.if_else(pc.is_in(cells, self._missing), None, cells)

    def _parse(self, name: str) -> tuple[Floats, np.ndarray]:
        """The numbers, with NaN for a gap, and which cells are neither."""
        if name not in self._parsed:
            cells = self._present(name)
            bad, stored = np.zeros(len(cells), bool), self._stored_as_number(name)
            try:
                if cells.type == pa.string():
                    plain = self._in_plain_notation(cells)
                    cells = pc.if_else(stored, cells, plain) if stored.any() else plain
                numbers = cells.cast(pa.float64(), safe=False)
            except pa.ArrowNotImplementedError:
                raise ValueError(
                    f"{self.sheet.path}: column {name!r} has type {cells.type}; --drop it"
                ) from None
            except pa.ArrowInvalid:
                cells = pc.replace_substring(cells.cast(pa.string()), "\N{MINUS SIGN}", "-")
                good = pc.match_substring_regex(cells, _PLAIN).fill_null(True)
                numbers = pc.if_else(good, cells, None).cast(pa.float64())
                bad = ~good.to_numpy(zero_copy_only=False)
            bad |= self._doubtful_points(self._present(name)) & ~stored
            values = numbers.to_numpy(zero_copy_only=False)
            values = np.where(np.isin(values, self._codes), np.nan, values)
            self._parsed[name] = values, bad | (np.abs(values) > MAX_MAGNITUDE)
        return self._parsed[name]

    def _in_plain_notation(self, cells: pa.Array) -> pa.Array:
        if mark := self._options.thousands:
            pattern = r"\pZ" if mark.isspace() else re.escape(mark)
            grouped = pc.match_substring_regex(cells, rf"^\D?\d{{1,3}}({pattern}\d{{3}})+(\D\d*)?$")
            cells = pc.if_else(grouped, pc.replace_substring_regex(cells, pattern, ""), cells)
        if self.decimal == ",":
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "!"), ",", ".")
        return cells

    def _remedy(self, cell: str) -> str:
        if re.fullmatch(r"[+-]?\d{1,3},\d{3}", cell) and self.decimal == ".":
            return "pass --decimal , or --thousands , to say what the comma means"
        if re.match(_POINT_AND_THREE, cell) and self.decimal == ".":
            return "pass --decimal . or --thousands . to say what the point means"
        if mark := re.fullmatch(r"[+-]?\d{1,3}([.,'\s])\d{3}(\1\d{3})*([.,]\d+)?", cell):
            shown = "space" if mark[1].isspace() else f'"{mark[1]}"'
            return f"pass --thousands {shown} if that mark separates thousands"
        if is_number(cell) and ("." if self.decimal == "," else ",") in cell:
            return f"the decimal mark was taken to be {self.decimal!r}; mend it, or pass --decimal"
        other = "--text or --drop for the column" if hasattr(self._options, "text") else ""
        return f"mend it, or pass --missing for that value{other and ', or '}{other}"


def _share(cells: pa.Array, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(cells.cast(pa.string()), pattern)).as_py() or 0.0


def _key(value: str) -> Any:
    return Decimal(value.replace(",", ".")) if is_number(value) else value.casefold()
