"""Where the table lies in a grid of cells: its header, and the rows and columns that hold data."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .console import counted
from .sheet import Sheet, is_number, tidy

Sample = list[list[str]]  # a file's first rows

SAMPLE_ROWS = 200


def usual_width(sample: Sample) -> tuple[int, float]:
    """The commonest number of cells in a row, and the share of rows that have it."""
    widths = Counter(len(row) for row in sample if any(row))
    if not widths:
        raise ValueError("it is empty")
    width = max(widths, key=lambda width: (widths[width], width))
    return width, widths[width] / widths.total()


def read_header(
    sample: Sample, given: int | None, path: str, notes: list[str]
) -> tuple[int, list[str]]:
    """The header's row number, which is 0 if there is none, and the columns' names."""
    header = _find_header(sample) if given is None else given
    if header > len(sample):
        raise ValueError(f"--header-row {header} is beyond its first {len(sample)} rows")
    if not header:
        return 0, [f"x{j + 1}" for j in range(usual_width(sample)[0])]
    if titles := sum(map(any, sample[: header - 1])):
        notes.append(f"{path}: skipped {counted(titles, 'row')} above the header in row {header}")
    return header, sample[header - 1]


def rows_below(grid: Sheet, header: int) -> Sheet:
    """The rows under the header that are not empty."""
    filled = np.zeros(len(grid), bool)
    for cells in grid.columns.values():
        filled |= pc.binary_length(cells).to_numpy() > 0
    return grid.take(filled & (grid.rows > header))


def named(grid: Sheet, names: list[str], notes: list[str]) -> Sheet:
    """The columns under these names, less those that have none."""
    keys = {}
    for position, (name, key) in enumerate(zip(map(tidy, names), grid.columns, strict=True), 1):
        cells = grid.columns[key]
        if name in keys:
            raise ValueError(f"it has more than one column named {name!r}")
        if name:
            keys[name] = key
        elif cells.type != pa.string() or pc.any(pc.not_equal(cells, "")).as_py():
            notes.append(f"{grid.path}: left out column {position}, which has no name")
    return grid.renamed({key: name for name, key in keys.items()})


def _find_header(sample: Sample) -> int:
    """The first row that names most columns. A title or a row of group names fills only a few."""
    width = usual_width(sample)[0]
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
    return number
