"""A workbook's sheet, as the text that its CSV would hold."""

import io
from datetime import timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from .._runtime.checks import listing
from .layout import SAMPLE_ROWS, read_header, rows_below
from .sheet import Sheet, folded, tidy, trimmed


def read_workbook(
    data: bytes, path: str, name: str, header_row: int | None, notes: list[str]
) -> tuple[Sheet, list[str]]:
    """The sheet of this name, or else the first."""
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        name = _choose_sheet(book, name)
        worksheet = book.get_sheet_by_name(name, load_merged_cells=False)
        rows = worksheet.to_python(skip_empty_area=False, preserve_errors=True)
    except CalamineError as error:
        raise ValueError(
            f"it is not CSV, Parquet or a workbook that can be opened ({error})"
        ) from None
    several = len(book.sheet_names) > 1
    path = f"{path} (--sheet {name!r})" if several else path
    columns, stored_as_number = {}, {}
    for position, cells in enumerate(zip(*rows, strict=True)):
        columns[str(position)] = trimmed(pa.array(map(_as_text, cells), pa.string()))
        stored_as_number[str(position)] = pa.array([type(cell) in (int, float) for cell in cells])
    grid = Sheet(path, columns, np.arange(1, len(rows) + 1), stored_as_number=stored_as_number)
    sample = [[_as_text(cell).strip() for cell in row] for row in rows[:SAMPLE_ROWS]]
    try:
        header, names = read_header(sample, header_row, path, notes)
    except ValueError as error:
        raise ValueError(f"with --sheet {name!r}, {error}" if several else error) from None
    return rows_below(grid, header), names


def _choose_sheet(book: CalamineWorkbook, wanted: str) -> str:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted in book.sheet_names:
        return wanted
    if wanted:
        found = [sheet for sheet in sheets if folded(tidy(sheet.name)) == folded(tidy(wanted))]
    else:
        found = [sheet for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if not found:
        missing = f"sheet {wanted!r}" if wanted else "visible sheet of cells"
        raise ValueError(
            f"it has no {missing}; pass --sheet with one of {listing(book.sheet_names, 20)}"
        )
    return found[0].name


def _as_text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer():
        # All the digits of an identifier, and none from the binary rounding of a longer number.
        return str(int(Decimal(repr(cell))))
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(abs(cell).total_seconds()), 60)
        sign = "-" if cell < timedelta(0) else ""
        return f"{sign}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(cell)
