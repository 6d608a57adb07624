"""CSV and its relatives."""

import csv
import io
import re
from collections import Counter
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from .console import counted
from .layout import SAMPLE_ROWS, Sample, read_header, rows_below, usual_width
from .sheet import Sheet, is_number, trimmed

_SEPARATORS = "\t;|,"  # in a tie the comma loses: it may be a decimal mark
_BLOCK_SIZE = 2**24
_QUOTED_CELL = re.compile(r'"((?:[^"]++|"")*+)"')
_REST_OF_LINE = re.compile(r"[^\r\n]*")
_FEWEST_SEPARATORS = 4  # in lines of text alone, before they can pass for rows


def decode(data: bytes, encoding: str, shared: bool) -> str:
    """`shared` says that the encoding was not chosen for this file alone."""
    remedy = "pass one --encoding for each file in their order, such as --encoding"
    try:
        if shared and _would_garble(data, encoding):
            raise ValueError(
                f"it is UTF-8 text, which --encoding {encoding} would garble; "
                f"{remedy} utf-8,{encoding} or {encoding},utf-8"
            )
        return data.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not a known encoding") from None
    except UnicodeError:
        advice = f"{remedy} utf-8,cp1252" if shared else "pass --encoding, such as cp1252 or utf-16"
        raise ValueError(f"it is not {encoding} text; {advice}") from None


def read_delimited(
    text: str, path: str, separator: str | None, header_row: int | None, notes: list[str]
) -> tuple[Sheet, list[str]]:
    separator, sample = _choose_separator(text, separator)
    if spanning := _check_quotes(text, separator, usual_width(sample)[0]):
        notes.append(
            f"{path}: read {counted(len(spanning), 'quoted cell')} of several lines, "
            f"the first in row {spanning[0]}"
        )
    header, names = read_header(sample, header_row, path, notes)
    if header_row is None and len(names) == 1:
        lines = [row[0] for row in sample[header - 1 :] if len(row) == 1 and row[0]]
        if all(len(line.split()) > 1 for line in lines):
            raise ValueError(
                "it has no commas, semicolons or tabs; pass --separator, such as space"
            )
    table, uneven = _parse(text, separator, len(names))
    for row in uneven:
        if row.number > header and row.text.strip(f' \t"{separator}'):
            remedy = "check its quotes, mend" if '"' in row.text else "mend"
            raise ValueError(
                f"row {row.number} has {counted(row.actual_columns, 'cell')} but the header in row "
                f"{header} has {len(names)}: {row.text[:60]!r}; {remedy} or delete it, or pass "
                "--separator or --header-row"
            )
    rows = np.delete(np.arange(1, len(table) + len(uneven) + 1), [r.number - 1 for r in uneven])
    columns = {key: trimmed(table[key].combine_chunks()) for key in table.column_names}
    return rows_below(Sheet(path, columns, rows, separator), header), names


def _would_garble(data: bytes, encoding: str) -> bool:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeError:
        return False
    return not data.isascii() and data.decode(encoding, "replace").removeprefix("\ufeff") != text


def _parse(text: str, separator: str, width: int) -> tuple[pa.Table, list[pyarrow.csv.InvalidRow]]:
    """The rows of this width as text, and the other rows."""
    uneven = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        uneven.append(row)
        return "skip"

    keys = [str(j) for j in range(width)]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(text.encode() + b"\n"),
        # Only a serial read numbers the uneven rows.
        pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=_BLOCK_SIZE),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
    )
    return table, uneven


def _choose_separator(text: str, given: str | None) -> tuple[str, Sample]:
    """The separator that cuts the first rows most evenly, and those rows."""
    lines = list(islice(io.StringIO(text[:_BLOCK_SIZE], newline=None), SAMPLE_ROWS))
    csv.field_size_limit(_BLOCK_SIZE)  # after a stray quote, one cell may be all of `lines`
    samples = {}
    for separator in given or _SEPARATORS:
        if given or separator == "," or any(separator in line for line in lines):
            reader = csv.reader(lines, delimiter=separator)
            samples[separator] = [[cell.strip() for cell in row] for row in reader]
    if not any(line.strip() for line in lines):
        raise ValueError("it is empty")

    def evenness(separator: str) -> float:
        # Line by line too, or a stray quote would hide the rows that speak for this separator.
        cuts = samples[separator], _cut_each(lines, separator)
        return max(share if width > 1 else 0 for width, share in map(usual_width, cuts))

    best = max(samples, key=evenness)
    best = best if given or evenness(best) else ","
    return best, samples[best]


def _check_quotes(text: str, separator: str, width: int) -> list[int]:
    """Refuse a quote that swallows rows. Returns the row of each sound cell of several lines."""
    # Text without quotes, a quote inside a cell, or a quoted cell that ends on its own line.
    harmless = re.compile(
        rf'(?:[^"]++|(?<=[^{re.escape(separator)}\r\n])"|"(?:[^"\r\n]++|"")*+")*+'
    )
    spanning: list[int] = []
    row, position = 1, 0
    while (start := _end_of(harmless, text, position)) < len(text):
        before = text[position:start]
        row += before.count("\n") + before.count("\r") - before.count("\r\n")
        if cell := _QUOTED_CELL.match(text, start):
            position = cell.end()
            head = before[max(before.rfind("\n"), before.rfind("\r")) + 1 :]
            tail = text[position : _end_of(_REST_OF_LINE, text, position)]
            ends_cell = not tail.partition(separator)[0].strip()
            if ends_cell and not _are_rows(head + cell[1] + tail, separator, width):
                spanning.append(row)
                continue
        opening = text[start : _end_of(_REST_OF_LINE, text, start)][:40]
        fault = "swallows the rows up to the next quote" if cell else "is never closed"
        raise ValueError(
            f"row {row} has a quote that {fault}: {opening!r}; close or delete the quote"
        )
    return spanning


def _are_rows(text: str, separator: str, width: int) -> bool:
    """Whether most of these lines have the table's width, and numbers in the same columns."""
    lines = [line for line in text.splitlines() if line.strip(f" {separator}")]
    numbers = [
        {j for j, cell in enumerate(row) if is_number(cell)}
        for row in _cut_each(lines, separator)
        if len(row) == width
    ]
    counts = Counter(j for columns in numbers for j in columns)
    usual = {j for j, count in counts.items() if 2 * count >= len(numbers)}
    # The first and last lines also hold the cells outside the quotes, which are surely data.
    if numeric := usual.union(*numbers[:1], *numbers[-1:]):
        alike = sum(2 * len(columns & numeric) > len(numeric) for columns in numbers)
    else:
        alike = len(numbers) if len(numbers) * (width - 1) >= _FEWEST_SEPARATORS else 0
    return alike > 1 and 2 * alike > len(lines)


def _cut_each(lines: list[str], separator: str) -> Sample:
    """The cells of each line, with no quote reaching into the next."""
    rows = (next(csv.reader([line], delimiter=separator)) for line in lines)
    return [[cell.strip() for cell in row] for row in rows]


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start
