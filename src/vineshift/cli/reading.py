"""A file as a `Sheet`. Each format gives its rows of data by column position, and the names."""

import csv
import gzip
import zlib
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from .console import counted
from .delimited import decode, read_delimited
from .layout import named
from .sheet import Sheet, trimmed
from .summaries import without_summaries
from .workbook import read_workbook

GZIP = b"\x1f\x8b"
PARQUET = b"PAR1\x15"
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.null())


def read_sheet(position: int, options: Namespace, notes: list[str]) -> Sheet:
    """Read the command's file at this position, and add to `notes` whatever was left out."""
    paths, encoding = _paths(options), encoding_of(options, position)
    path, sheet_name = paths[position], _for_each(paths, options.sheet, "--sheet")[position]
    data = Path(path).read_bytes()
    with unreadable(path):
        if data.startswith(GZIP):
            data = gzip.decompress(data)
        if data.startswith(PARQUET):
            grid, names = parquet_sheet(
                pyarrow.parquet.ParquetFile(pa.BufferReader(data)).read(), path
            )
        elif data.startswith(WORKBOOKS):
            grid, names = read_workbook(data, path, sheet_name, options.header_row, notes)
        else:
            text = decode(data, encoding, shared=len(options.encoding) < len(paths) > 1)
            grid, names = read_delimited(text, path, options.separator, options.header_row, notes)
    with unreadable(grid.path):  # which names a workbook's sheet too
        if not len(grid):
            raise ValueError("it has no rows of data")
        # Summaries go first, since their labels often stand in a column with no name.
        return named(without_summaries(grid, notes), names, notes)


@contextmanager
def unreadable(path: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, EOFError, zlib.error, csv.Error, pa.ArrowException) as error:
        raise ValueError(f"cannot read {path}: {error}") from None


def encoding_of(options: Namespace, position: int) -> str:
    return _for_each(_paths(options), options.encoding, "--encoding")[position] or "utf-8"


def _paths(options: Namespace) -> list[str]:
    standards = getattr(options, "standards", None) or []
    return [options.file, *getattr(options, "target_files", []), *standards]


def _for_each(paths: list[str], values: list[str], option: str) -> list[str]:
    """An option's value for each file, or "". Commas stay if there is already one for each."""
    if len(values) != len(paths):
        values = [part for value in values for part in value.split(",")] or [""]
    if len(values) not in (1, len(paths)):
        raise ValueError(
            f"{option} has {len(values)} values for {counted(len(paths), 'file')}; "
            "give one for all, or one for each file in their order"
        )
    return values * len(paths) if len(values) == 1 else values


def parquet_sheet(table: pa.Table, path: str, above: int = 0) -> tuple[Sheet, list[str]]:
    """Of rows that have so many `above` them."""
    columns, originals = {}, {}
    for position, column in enumerate(table.columns):
        key, cells = str(position), column.combine_chunks()
        cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
        if cells.type in _TEXT_TYPES:
            originals[key] = cells.cast(pa.string())
            cells = trimmed(originals[key].fill_null(""))
        columns[key] = cells
    names = ["" if name == "__index_level_0__" else name for name in table.column_names]
    return Sheet(path, columns, above + np.arange(1, len(table) + 1), originals=originals), names
