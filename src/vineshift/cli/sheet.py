"""A file as named columns of cells. What the cells mean is decided in `cells`."""

from __future__ import annotations

import csv
import gzip
import io
import re
import unicodedata
import zlib
from argparse import Namespace
from collections import Counter
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from .._runtime.checks import listing
from .console import counted

_SEPARATORS = "\t;|,"  # in a tie the comma loses: it may be a decimal mark
_SAMPLE_ROWS = 200
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


@dataclass(frozen=True)
class Sheet:
    """Columns of trimmed text, or of a Parquet file's numbers, booleans and dates."""

    path: str
    columns: dict[str, pa.Array]
    rows: np.ndarray  # each row's number as a spreadsheet shows it
    separator: str = ""

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, chosen: np.ndarray) -> Sheet:
        if chosen.all():
            return self
        mask = pa.array(chosen)
        columns = {name: cells.filter(mask) for name, cells in self.columns.items()}
        return replace(self, columns=columns, rows=self.rows[chosen])

    def find(self, name: str) -> str | None:
        """The column of this name; failing that, the only one that differs just in spelling."""
        name = tidy(name)
        if name in self.columns:
            return name
        alike = [own for own in self.columns if folded(own) == folded(name)]
        return alike[0] if len(alike) == 1 else None

    def name(self, name: str, option: str) -> str:
        if (found := self.find(name)) is None:
            raise ValueError(
                f"{option}: {self.path} has no column {name!r}; it has {listing(self.columns, 20)}"
            )
        return found

    def names(self, lists: list[str], option: str) -> list[str]:
        """The columns that comma-separated names and wildcard patterns stand for."""
        found = []
        for text in lists:
            for part in [text] if self.find(text) else text.split(","):
                pattern = "" if self.find(part) else part.strip()
                matches = [name for name in self.columns if fnmatchcase(name, pattern)]
                found += matches or [self.name(part, option)]
        return list(dict.fromkeys(found))


def tidy(text: str) -> str:
    """One spelling of a name or level, less the apostrophe that keeps a formula from running."""
    return re.sub(r"^'(?=[=+\-@])", "", unicodedata.normalize("NFC", text).strip())


def folded(text: str) -> str:
    """The same for texts that differ only in case, width, spacing or a final full stop."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", text).casefold().removesuffix("."))


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def read_sheet(path: str, options: Namespace, notes: list[str]) -> Sheet:
    """Read a file, and add to `notes` whatever was left out."""
    data = Path(path).read_bytes()
    try:
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
        if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise ValueError("it is a workbook, zip or model file, not CSV or Parquet")
        if data.startswith(b"PAR1\x15"):
            (names, columns, rows), separator = _read_parquet(data), ""
        else:
            names, columns, rows, separator = _read_csv(data, options, notes, path)
        sheet = _without_total(
            Sheet(path, _named(names, columns, notes, path), rows, separator), notes
        )
        if not len(sheet):
            raise ValueError("it has no rows of data")
    except (ValueError, OSError, EOFError, zlib.error, csv.Error, pa.ArrowException) as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    return sheet


def _read_parquet(data: bytes) -> tuple[list[str], list[pa.Array], np.ndarray]:
    table = pyarrow.parquet.ParquetFile(pa.BufferReader(data)).read()
    columns = []
    for column in table.columns:
        cells = column.combine_chunks()
        cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
        textual = cells.type in (pa.string(), pa.large_string(), pa.string_view(), pa.null())
        columns.append(_trimmed(cells.cast(pa.string()).fill_null("")) if textual else cells)
    names = ["" if name == "__index_level_0__" else name for name in table.column_names]
    return names, columns, np.arange(1, len(table) + 1)


def _read_csv(
    data: bytes, options: Namespace, notes: list[str], path: str
) -> tuple[list[str], list[pa.Array], np.ndarray, str]:
    try:
        text = data.decode(options.encoding).removeprefix("\ufeff")
    except LookupError:
        raise ValueError(f"--encoding {options.encoding} is not a known encoding") from None
    except UnicodeError:
        raise ValueError(
            f"it is not {options.encoding} text; pass --encoding, such as cp1252 or utf-16"
        ) from None
    separator, sample = _choose_separator(text, options.separator)
    header = _find_header(sample) if options.header_row is None else options.header_row
    if header > len(sample):
        raise ValueError(f"--header-row {header} is beyond its first {len(sample)} rows")
    names = sample[header - 1] if header else [f"x{j + 1}" for j in range(_width(sample)[0])]
    if titles := sum(map(any, sample[: max(0, header - 1)])):
        notes.append(f"{path}: skipped {counted(titles, 'row')} above the header in row {header}")
    uneven: list[pyarrow.csv.InvalidRow] = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        uneven.append(row)
        return "skip"

    keys = [str(j) for j in range(len(names))]
    encoded = text.encode() + b"\n"
    table = pyarrow.csv.read_csv(
        pa.BufferReader(encoded),
        # Only a serial read numbers the uneven rows.
        pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=2**24),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
    )
    for row in uneven:
        if row.number > header and row.text.strip(f' \t"{separator}'):
            raise ValueError(
                f"row {row.number} has {counted(row.actual_columns, 'cell')} but the header in row "
                f"{header} has {len(names)}: {row.text[:60]!r}; mend or delete it, or pass "
                "--separator or --header-row"
            )
    rows = np.delete(np.arange(1, len(table) + len(uneven) + 1), [r.number - 1 for r in uneven])
    columns = [_trimmed(column.combine_chunks()) for column in table.columns]
    filled = np.zeros(len(rows), bool)
    for cells in columns:
        filled |= pc.binary_length(cells).to_numpy() > 0
    used = pa.array(filled & (rows > header))
    return (
        names,
        [cells.filter(used) for cells in columns],
        rows[filled & (rows > header)],
        separator,
    )


def _trimmed(cells: pa.Array) -> pa.Array:
    return pc.utf8_trim(cells, " \t\r\n\0\xa0")


def _choose_separator(text: str, given: str | None) -> tuple[str, list[list[str]]]:
    """The separator that cuts the first rows most evenly, and those rows."""
    lines = list(islice(io.StringIO(text[: 2**24], newline=None), _SAMPLE_ROWS))
    samples = {}
    for separator in given or _SEPARATORS:
        if given or separator == "," or any(separator in line for line in lines):
            reader = csv.reader(lines, delimiter=separator)
            samples[separator] = [[cell.strip() for cell in row] for row in reader]
    if not any(line.strip() for line in lines):
        raise ValueError("it is empty")

    def evenness(separator: str) -> float:
        width, share = _width(samples[separator])
        return share if width > 1 else 0

    best = max(samples, key=evenness)
    best = best if given or evenness(best) else ","
    return best, samples[best]


def _width(sample: list[list[str]]) -> tuple[int, float]:
    """The commonest number of cells in a row, and the share of rows that have it."""
    widths = Counter(len(row) for row in sample if any(row))
    if not widths:
        raise ValueError("it is empty")
    width = max(widths, key=lambda width: (widths[width], width))
    return width, widths[width] / widths.total()


def _find_header(sample: list[list[str]]) -> int:
    """The first row that names most columns. A title or a row of group names fills only a few."""
    width = _width(sample)[0]
    full = [(number, row) for number, row in enumerate(sample, 1) if len(row) == width and any(row)]
    used = [j for j in range(1, width) if any(row[j] for _, row in full)]
    naming = ((n, row) for n, row in full if 2 * sum(bool(row[j]) for j in used) > len(used))
    number, names = next(naming, full[0])
    below = [row for n, row in full if n > number]
    numeric = [names[j] for j in range(width) if any(is_number(row[j]) for row in below)]
    numeric = [name for name in numeric if name]
    counting = numeric == [str(j) for j in range(len(numeric))]  # pandas' default names
    if not counting and all(map(is_number, numeric)):
        raise ValueError(
            f"row {number} holds numbers where column names should be; pass --header-row {number} "
            "if they are the names, or --header-row 0 if the file has none"
        )
    if width == 1 and len(names[0].split()) > 1 and all(len(row[0].split()) > 1 for row in below):
        raise ValueError("it has no commas, semicolons or tabs; pass --separator, such as space")
    return number


def _named(
    names: list[str], columns: list[pa.Array], notes: list[str], path: str
) -> dict[str, pa.Array]:
    named = {}
    for position, (name, cells) in enumerate(zip(map(tidy, names), columns, strict=True), 1):
        if name in named:
            raise ValueError(f"it has more than one column named {name!r}")
        if name:
            named[name] = cells
        elif cells.type != pa.string() or pc.any(pc.not_equal(cells, "")).as_py():
            notes.append(f"{path}: left out column {position}, which has no name")
    return named


def _without_total(sheet: Sheet, notes: list[str]) -> Sheet:
    for cells in sheet.columns.values():
        last = cells[-1].as_py() if len(sheet) > 1 and cells.type == pa.string() else ""
        if _TOTAL.fullmatch(last) and pc.sum(pc.equal(cells, last)).as_py() == 1:
            notes.append(f"{sheet.path}: left out row {sheet.rows[-1]}, which says {last!r}")
            return sheet.take(sheet.rows < sheet.rows[-1])
    return sheet
