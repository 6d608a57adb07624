"""One long file as periods of time."""

from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from .._runtime.types import Floats, Longs
from .arguments import PERIODS
from .cells import NUMBERS, Reader
from .sheet import is_number


class Period(NamedTuple):
    label: str
    rows: Longs
    late: bool = False  # whether only their labels are new


def periods_of(reader: Reader, options: Namespace) -> tuple[list[Period], Floats | None]:
    """In the order of time, and each row's time. Without --time, the file is one period."""
    sheet = reader.sheet
    if options.time is None:
        return [Period(options.file, np.arange(len(sheet)))], None
    name = sheet.name(options.time, "--time")
    numeric = reader.kind(name) == NUMBERS
    if numeric != is_number(options.every):
        wanted = "a number" if numeric else "one of " + ", ".join(PERIODS)
        raise ValueError(f"--every must be {wanted} for column {name!r}; got {options.every!r}")
    if numeric:
        times, step = reader.numbers(name), float(options.every)
        keys: Any = np.floor(times / step + 1e-9) * step
    else:
        cells = sheet.columns[name].cast(pa.string()).to_pandas()
        stamps = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce").dt.tz_convert(
            None
        )
        times = ((stamps - pd.Timestamp(0)) / pd.Timedelta(seconds=1)).to_numpy()
        keys = pd.PeriodIndex(stamps, freq=PERIODS[options.every])
    if np.isnan(times).any():
        row = int(np.isnan(times).argmax())
        cell = sheet.columns[name][row].as_py()
        raise ValueError(
            f"--time: row {sheet.rows[row]} of {sheet.path} has {cell!r} "
            f"in {name!r}; it needs a number, or a date written like 2024-12-31 or 2024-12-31 23:00"
        )
    order = np.argsort(times, kind="stable")
    parts = np.split(order, np.flatnonzero(keys[order][1:] != keys[order][:-1]) + 1)
    names = [f"{keys[rows[0]]:.12g}" if numeric else str(keys[rows[0]]) for rows in parts]
    return [Period(n.partition("/")[0], rows) for n, rows in zip(names, parts, strict=True)], times
