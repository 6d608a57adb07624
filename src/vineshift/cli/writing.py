"""Tables out: whole or not at all, and never over an input."""

import csv
import gzip
import math
import os
import sys
from collections.abc import Iterable
from itertools import chain
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from .._io.atomic import replacing
from .._runtime.batching import batches
from .._runtime.progress import steps
from .sheet import is_number

_CELLS_PER_BLOCK = 2**19


def check_output(path: str | None, inputs: Iterable[str]) -> None:
    """Refuse now what would otherwise fail, or do harm, after the work."""
    if path is None:
        return
    if not os.path.isdir(folder := os.path.dirname(os.path.realpath(path))):
        raise ValueError(f"cannot write {path}: there is no folder {folder}")
    if os.path.isdir(path):
        raise ValueError(f"cannot write {path}: it is a folder")
    if os.path.exists(path) and any(os.path.samefile(path, other) for other in inputs):
        raise ValueError(f"will not write over {path}, which is an input")


def write_table(pieces: Iterable[pd.DataFrame], path: str | None) -> int:
    """To a file, in the format that its name says, or as CSV to stdout. Counts the rows."""
    if path is None:
        sys.stdout.flush()
        return _write_csv(pieces, sys.stdout.buffer)
    name = path.lower()
    if name.endswith((".xlsx", ".xls", ".json", ".zip", ".tsv")):
        raise ValueError(f"cannot write {path}: name it .csv, .csv.gz or .parquet")
    with replacing(path) as scratch, scratch.open("wb") as file:
        if name.endswith((".parquet", ".pq")):
            return _write_parquet(pieces, file)
        if name.endswith(".gz"):
            with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
                return _write_csv(pieces, packed)
        return _write_csv(pieces, file)


def _write_parquet(pieces: Iterable[pd.DataFrame], file: IO[bytes]) -> int:
    tables = (
        pa.Table.from_pandas(frame.rename(columns=str), preserve_index=False) for frame in pieces
    )
    first, count = next(tables), 0
    # A column that the first piece leaves empty can only be text.
    fields = [f.with_type(pa.string()) if f.type == pa.null() else f for f in first.schema]
    # pandas cannot read back its own name for a nested or decimal Arrow type.
    plain = not any(pa.types.is_nested(f.type) or pa.types.is_decimal(f.type) for f in fields)
    with pyarrow.parquet.ParquetWriter(
        file, pa.schema(fields, first.schema.metadata if plain else None)
    ) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(writer.schema))
            count += len(table)
    return count


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    cells = frame.astype(object).where(frame.notna(), None)
    return [_for_json(row) for row in cells.to_dict("records")]


def exact_column(cells: pa.Array, is_piece: bool = False) -> pd.Series:
    """The same values in pandas, which by itself makes floats of integers that have gaps.

    The type of a piece of a column must not depend on its cells.
    """
    if is_piece and not (pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)):
        return cells.to_pandas(types_mapper=pd.ArrowDtype)
    if pa.types.is_nested(cells.type):
        return pd.Series(cells.to_pylist(), dtype=object)
    if pa.types.is_integer(cells.type) and cells.null_count:
        return cells.to_pandas(types_mapper=pd.ArrowDtype)
    return cells.to_pandas()


def _for_json(value: Any) -> Any:
    """What JSON has no type for, such as a date or an exact decimal, becomes text."""
    if isinstance(value, dict):
        return {key: _for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_for_json(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return value if isinstance(value, str | int | None) else str(value)


def _write_csv(pieces: Iterable[pd.DataFrame], file: IO[bytes] | gzip.GzipFile) -> int:
    count = 0
    for frame in pieces:
        _write_rows(frame, file, header=not count)
        count += len(frame)
    return count


def _write_rows(frame: pd.DataFrame, file: IO[bytes] | gzip.GzipFile, header: bool) -> None:
    safe = frame.set_axis([_as_text(str(name)) for name in frame.columns], axis=1)
    quoting = csv.QUOTE_MINIMAL
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].astype(object).map(_as_text)
        # A spreadsheet set to another separator would start a new cell, and a formula, there.
        if safe[name].astype(str).str.contains(r"[;\t\r]").any():
            quoting = csv.QUOTE_NONNUMERIC
    for part in steps(list(batches(len(safe), _CELLS_PER_BLOCK // safe.shape[1])), "writing"):
        rows = safe.iloc[part]
        rows = _with_floats_as_text(rows) if quoting == csv.QUOTE_MINIMAL else rows
        text = rows.to_csv(
            index=False, header=header and not part.start, lineterminator="\n", quoting=quoting
        )
        file.write(text.encode())


def _with_floats_as_text(rows: pd.DataFrame) -> pd.DataFrame:
    """Arrow finds the same digits as pandas, several times faster, but lays some out otherwise."""
    rows = rows.copy(deep=False)
    for position in np.flatnonzero(rows.dtypes == np.float64):
        values = rows.iloc[:, position].to_numpy()
        texts = pa.array(values, from_pandas=True).cast(pa.string()).to_numpy(False)
        unlike = (np.abs(values) < 1e-4) | (np.abs(values) >= 1e10) | (values == np.rint(values))
        texts[unlike] = list(map(repr, values[unlike].tolist()))
        rows.isetitem(position, pd.Series(texts, rows.index, object))
    return rows


def _as_text(cell: Any) -> Any:
    """An apostrophe makes a spreadsheet show what it would otherwise run as a formula."""
    formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula and not is_number(cell) else cell
