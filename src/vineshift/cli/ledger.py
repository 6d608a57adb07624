"""What `monitor` and `update` have counted, so that nothing counts twice."""

import hashlib
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.util import hash_pandas_object

from .._runtime.types import Flags, Floats
from .account import Side
from .sheet import Sheet

ROW = np.dtype([("time", "<f8"), ("key", "<u8"), ("labelled", "?")])
_MOST_FILES = 20_000
_MOST_ROWS = 2**18


class Ledger(NamedTuple):
    """Files are known by a digest. With a column of times, each row is known too."""

    files: tuple[str, ...] = ()
    time: str | None = None  # that column
    horizon: float | None = None  # rows up to this time are no longer listed
    rows: np.ndarray = np.empty(0, ROW)

    def news(self, rows: np.ndarray) -> tuple[Flags, Flags]:
        """Which of these rows are new, and which others now have labels."""
        listed = np.full(len(rows), True) if self.horizon is None else rows["time"] > self.horizon
        new = listed & ~np.isin(rows["key"], self.rows["key"])
        waiting = self.rows["key"][~self.rows["labelled"]]
        return new, rows["labelled"] & np.isin(rows["key"], waiting)

    def after(self, digest: str, time: str | None, rows: np.ndarray) -> Ledger:
        both = np.concatenate([rows, self.rows])
        both = both[np.argsort(~both["labelled"], kind="stable")]
        both = np.sort(both[np.unique(both["key"], return_index=True)[1]], order="time")
        horizon = float(both["time"][-_MOST_ROWS - 1]) if len(both) > _MOST_ROWS else self.horizon
        return Ledger((*self.files, digest)[-_MOST_FILES:], time, horizon, both[-_MOST_ROWS:])


def row_records(rows: Side, times: Floats) -> np.ndarray:
    """Equal rows at one time are told apart by their order."""
    keys = hash_pandas_object(_plain(rows.X).assign(_time=times), index=False)
    turns = keys.groupby(keys.to_numpy()).cumcount().to_numpy().astype(np.uint64)
    records = np.empty(len(times), ROW)
    records["time"], records["key"] = times, keys.to_numpy() + turns
    records["labelled"] = False if rows.y is None else rows.labelled
    return records


def digest_of(rows: Side, sheet: Sheet, left_out: list[str]) -> str:
    """Of the values that were read, and of the cells beside them, such as time stamps."""
    others = (sheet.columns[name] for name in sorted(left_out) if name in sheet.columns)
    parts = [rows.X, *([] if rows.y is None else [pd.DataFrame(rows.y)])]
    parts += [
        pd.DataFrame(c.cast(pa.string()).to_pandas())
        for c in others
        if not pa.types.is_nested(c.type)
    ]
    hashes = (hash_pandas_object(_plain(part), index=False).to_numpy() for part in parts)
    return hashlib.sha256(b"".join(part.tobytes() for part in hashes)).hexdigest()[:24]


def _plain(frame: pd.DataFrame) -> pd.DataFrame:
    """In types that do not depend on which cells have gaps or fractions."""
    numeric = frame.select_dtypes(["number", "bool"])
    return frame.astype(dict.fromkeys(frame, object) | dict.fromkeys(numeric, float))
