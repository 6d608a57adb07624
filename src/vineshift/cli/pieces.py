"""A large file a piece at a time, so that memory does not grow with it."""

import gzip
import io
import os
from argparse import Namespace
from collections.abc import Iterator

import pyarrow.parquet

from .delimited import decoding, read_delimited_pieces
from .layout import named
from .reading import GZIP, PARQUET, WORKBOOKS, encoding_of, parquet_sheet, read_sheet, unreadable
from .sheet import Sheet
from .summaries import may_end_in_summaries, may_have_subtotals

_CHARACTERS = 2**22
_CELLS = 2**19


def read_pieces(options: Namespace, notes: list[str]) -> tuple[int, Iterator[Sheet]]:
    """How many pieces the command's one file has, and those pieces.

    A first reading refuses a damaged file before any result is written. Only the whole table can
    show what its summary rows are, so one that may have any is one piece.
    """
    count, whole, last = 0, False, None
    for last, _ in _pieces(options, []):
        count, whole = count + 1, whole or may_have_subtotals(last)
    if last is None or count == 1 or whole or may_end_in_summaries(last):
        return 1, iter([read_sheet(0, options, notes)])

    def pieces() -> Iterator[Sheet]:
        for grid, names in _pieces(options, notes):
            with unreadable(options.file):
                sheet = named(grid, names, notes)
            yield sheet

    return count, pieces()


def _pieces(options: Namespace, notes: list[str]) -> Iterator[tuple[Sheet, list[str]]]:
    """Each with its columns' names. There are none if the file is small, or a workbook."""
    path = options.file
    if not os.path.isfile(path):  # a pipe can be read only once
        return
    with open(path, "rb") as raw, unreadable(path):
        packed = raw.peek(2).startswith(GZIP)
        file = gzip.GzipFile(fileobj=raw) if packed else raw
        start = file.read(_CHARACTERS + 1)
        file.seek(0)
        if start.startswith(PARQUET) and not packed:
            parquet, row = pyarrow.parquet.ParquetFile(file, buffer_size=2**16, pre_buffer=False), 0
            size = max(_CELLS // max(len(parquet.schema_arrow), 1), 1)
            for batch in parquet.iter_batches(size) if parquet.metadata.num_rows > size else ():
                yield parquet_sheet(pyarrow.table(batch), path, row)
                row += len(batch)
        elif len(start) > _CHARACTERS and not start.startswith((PARQUET, *WORKBOOKS)):
            encoding = encoding_of(options, 0)
            with decoding(encoding, shared=False):
                text = io.TextIOWrapper(file, encoding, newline="")
                arguments = path, options.separator, options.header_row, notes
                pieces = read_delimited_pieces(text, _CHARACTERS, *arguments)
                yield from (piece for piece in pieces if len(piece[0]))
