"""CSV and its relatives."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, TextIO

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
_REMEDY = "pass one --encoding for each file in their order, such as --encoding"
_MOST_CELL_DOUBLINGS = 24
_FEWEST_SEPARATORS = 4  # in lines of text alone, before they can pass for rows


def decode(data: bytes, encoding: str, shared: bool) -> str:
    """`shared` says that the encoding was not chosen for this file alone."""
    with decoding(encoding, shared):
        if shared and _would_garble(data, encoding):
            raise ValueError(
                f"it is UTF-8 text, which --encoding {encoding} would garble; "
                f"{_REMEDY} utf-8,{encoding} or {encoding},utf-8"
            )
        return data.decode(encoding)


@contextmanager
def decoding(encoding: str, shared: bool) -> Iterator[None]:
    try:
        yield
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not a known encoding") from None
    except UnicodeError:
        advice = (
            f"{_REMEDY} utf-8,cp1252" if shared else "pass --encoding, such as cp1252 or utf-16"
        )
        raise ValueError(f"it is not {encoding} text; {advice}") from None


def read_delimited(text: str, path: str, *options: Any) -> tuple[Sheet, list[str]]:
    return next(_sheets(text, lambda _: iter(()), path, *options))


def read_delimited_pieces(
    file: TextIO, size: int, path: str, *options: Any
) -> Iterator[tuple[Sheet, list[str]]]:
    """Pieces of about `size` characters. The options are the separator, header row and notes."""

    def completed(text: str, separator: str) -> str:
        """To the end of a row, which a quoted cell may put some lines further."""
        for doubling in range(_MOST_CELL_DOUBLINGS):
            if all(cell for _, cell in _spanning_quotes(text, separator)):
                break
            text += "".join(file.readlines(2**doubling))
        return text

    def later(separator: str) -> Iterator[str]:
        while text := file.read(size) + file.readline():
            yield completed(text, separator)

    first = file.read(size) + file.readline()
    return _sheets(completed(first, _choose_separator(first, options[0])[0]), later, path, *options)


def _sheets(
    first: str, later: Callable[[str], Iterator[str]], path: str, separator: str | None,
    header_row: int | None, notes: list[str],
) -> Iterator[tuple[Sheet, list[str]]]:  # fmt: skip
    first = first.removeprefix("\ufeff")
    separator, sample = _choose_separator(first, separator)
    width, above = usual_width(sample)[0], 0
    spanning = _check_quotes(first, separator, width, above)
    header, names = read_header(sample, header_row, path, notes)
    if header_row is None and len(names) == 1:
        lines = [row[0] for row in sample[header - 1 :] if len(row) == 1 and row[0]]
        if all(len(line.split()) > 1 for line in lines):
            raise ValueError(
                "it has no commas, semicolons or tabs; pass --separator, such as space"
            )
    for text in chain([first], later(separator)):
        spanning = _check_quotes(text, separator, width, above) if above else spanning
        if spanning:
            notes.append(
                f"{path}: read {counted(len(spanning), 'quoted cell')} of several lines, "
                f"the first in row {spanning[0]}"
            )
        table, uneven = _parse(text, separator, len(names))
        for row in uneven:
            if above + row.number > header and row.text.strip(f' \t"{separator}'):
                remedy = "check its quotes, mend" if '"' in row.text else "mend"
                raise ValueError(
                    f"row {above + row.number} has {counted(row.actual_columns, 'cell')} but the "
                    f"header in row {header} has {len(names)}: {row.text[:60]!r}; {remedy} or "
                    "delete it, or pass --separator or --header-row"
                )
        count = len(table) + len(uneven)
        rows = above + np.delete(np.arange(1, count + 1), [row.number - 1 for row in uneven])
        columns = {key: trimmed(table[key].combine_chunks()) for key in table.column_names}
        yield rows_below(Sheet(path, columns, rows, separator), header), names
        above += count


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
        pa.BufferReader(text.encode() + (b"" if text.endswith(("\n", "\r")) else b"\n")),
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


def _spanning_quotes(text: str, separator: str) -> Iterator[tuple[int, re.Match[str] | None]]:
    """Where each quote opens that its line does not close, and its cell if a later line does."""
    # Text without quotes, a quote inside a cell, or a quoted cell that ends on its own line.
    harmless = re.compile(
        rf'(?:[^"]++|(?<=[^{re.escape(separator)}\r\n])"|"(?:[^"\r\n]++|"")*+")*+'
    )
    position = 0 if '"' in text else len(text)
    while (start := _end_of(harmless, text, position)) < len(text):
        yield start, (cell := _QUOTED_CELL.match(text, start))
        position = cell.end() if cell else len(text)


def _check_quotes(text: str, separator: str, width: int, above: int) -> list[int]:
    """Refuse a quote that swallows rows. Returns the row of each sound cell of several lines."""
    spanning: list[int] = []
    row, position = above + 1, 0
    for start, cell in _spanning_quotes(text, separator):
        before = text[position:start]
        row += before.count("\n") + before.count("\r") - before.count("\r\n")
        if cell:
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
