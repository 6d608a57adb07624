"""Tables in parts: Dask collections and iterables, and evenly spread samples of their rows."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from .._runtime.batching import batches, systematic_sample
from .._runtime.limits import MAX_CLASSES
from .._runtime.progress import steps
from .._runtime.threads import threads
from .._runtime.types import Longs
from . import frames
from .index import in_row_order

_SAMPLE_ROWS = 20_000, 250_000
_SAMPLE_CELLS = 2**22
_RARE_ROWS = 10  # that a class keeps
_PARTS_AT_ONCE = 256  # whose results wait to be merged


def is_dask(table: Any) -> bool:
    return hasattr(type(table), "__dask_graph__")


def in_whole_rows(table: Any) -> Any:
    if table.ndim != 2:
        raise ValueError(f"table must have rows and columns; got {table.ndim} dimensions")
    return table if hasattr(table, "columns") else table.rechunk({1: -1})


def delayed_parts(table: Any) -> list[Any]:
    return list(table.to_delayed() if hasattr(table, "columns") else table.to_delayed()[:, 0])


def on_one_thread(task: Callable[..., Any], *arguments: Any) -> Any:
    """Dask already runs a task on each core. An estimator's own `n_threads` still wins."""
    with threads(1):
        return task(*arguments)


def sample_size(n_columns: int) -> int:
    return int(np.clip(_SAMPLE_CELLS // max(n_columns, 1), *_SAMPLE_ROWS))


class Partitions:
    """A table that can be read more than once, a part at a time."""

    def __init__(self, table: Any, name: str, stack: ExitStack | None = None) -> None:
        """An iterator can be read only once, so its parts wait in a folder that `stack` removes."""
        self._is_dask, self._parts = is_dask(table), []
        if self._is_dask:
            table = in_whole_rows(table)
            self._parts, self.n_columns = delayed_parts(table), table.shape[1]
            is_frame = hasattr(table, "columns")
            lengths = list(table.map_partitions(len).compute() if is_frame else table.chunks[0])
            lengths = list(self.map(_length)) if np.isnan(lengths).any() else lengths
        else:
            if isinstance(table, str) or not (
                hasattr(table, "shape") or isinstance(table, Iterable)
            ):
                raise TypeError(f"{name} must be a Dask collection or an iterable of tables")
            table, lengths = [table] if hasattr(table, "shape") else table, []
            for part in steps(table, f"reading {name}"):
                part = frames.in_memory(part, name)
                if len(part.shape) != 2:
                    raise ValueError(f"each part of {name} must be a table of rows and columns")
                lengths.append(len(part))
                self.n_columns = part.shape[1]
                self._parts.append(self._kept(part, None if isinstance(table, Sequence) else stack))
        self.starts = np.cumsum([0, *lengths], dtype=np.int64)
        if not len(self):
            raise ValueError(f"{name} has no rows")

    def __len__(self) -> int:
        return int(self.starts[-1])

    def _kept(self, part: Any, stack: ExitStack | None) -> Callable[[], Any]:
        if stack is None:
            return lambda: part
        if not self._parts:
            self._folder = Path(stack.enter_context(TemporaryDirectory(prefix="vineshift-")))
        path = self._folder / str(len(self._parts))
        with path.open("wb") as file:
            pickle.dump(part, file, pickle.HIGHEST_PROTOCOL)
        return lambda: pickle.loads(path.read_bytes())

    def map(self, task: Callable[..., Any], *columns: Sequence[Any]) -> Iterator[Any]:
        """`task` of each part and of its entries of `columns`, in order."""
        calls = list(zip(self._parts, *columns, strict=True))
        if not self._is_dask:
            yield from (task(read(), *rest) for read, *rest in steps(calls, "partitions"))
            return
        import dask

        # As a task of its own, `task` goes to each worker once rather than with each part.
        shared, run = dask.delayed(task, traverse=False), dask.delayed(on_one_thread)
        for some in batches(len(calls), _PARTS_AT_ONCE):
            yield from dask.compute(*(run(shared, *call) for call in calls[some]))

    def take(self, rows: Longs) -> Any:
        """The rows at these rising positions, as one table in memory."""
        wanted = np.split(rows, np.searchsorted(rows, self.starts[1:-1]))
        places = [own - start for own, start in zip(wanted, self.starts, strict=False)]
        return frames.stacked([part for part in self.map(frames.take_rows, places) if len(part)])


def _length(part: Any) -> int:
    return len(part)


def sampled(X: Any, y: Any, X_target: Any, y_target: Any, **by_row: Any) -> tuple[Any, ...]:
    """These arguments of a fit, with a large Dask table cut down where it lies.

    `by_row` holds those that cover the rows of `X`, or of both tables. Each domain's labelled rows
    and its others are sampled apart, so that a few labels all stay.
    """
    if not (is_dask(X) or is_dask(X_target)):
        return X, y, X_target, y_target, by_row
    by_row = {name: frames.computed(values) for name, values in by_row.items()}
    tables = [X] if X_target is None else [X, X_target]
    by_row = {name: in_row_order(values, name, *tables) for name, values in by_row.items()}
    X, y, rows, n = _sampled(X, in_row_order(y, "y", X), by_row.get("sample_domain"), "X")
    y_target = in_row_order(y_target, "y_target", X_target)
    X_target, y_target, later, m = _sampled(X_target, y_target, None, "X_target")
    take = partial(_entries, {n: rows, n + m: np.r_[rows, n + later]})
    return X, y, X_target, y_target, {name: take(values, name) for name, values in by_row.items()}


def _sampled(X: Any, y: Any, domain: Any, name: str) -> tuple[Any, Any, Longs, int]:
    if not is_dask(X):
        X = None if X is None else frames.in_memory(X, name)
        return X, y, np.arange(n := 0 if X is None else len(X)), n
    table = Partitions(X, name)
    n, most = len(table), sample_size(table.n_columns)
    if n <= most:
        return X.compute(), y, np.arange(n), n
    strata, kept = np.zeros(n, np.int8), []
    if y is not None and len(y) == n:
        import pandas as pd

        strata += pd.isna(np.asarray(y)).reshape(n, -1).all(1)
        codes, classes = pd.factorize(np.asarray(y).reshape(n, -1)[:, 0])
        if len(classes) <= MAX_CLASSES:
            rare = np.flatnonzero(np.bincount(codes + 1)[1:] * most < _RARE_ROWS * n)
            kept = [np.flatnonzero(codes == code)[:_RARE_ROWS] for code in rare]
    if domain is not None and len(domain) == n:
        strata += 2 * (np.asarray(domain) < 0).astype(np.int8)
    parts = (np.flatnonzero(strata == stratum) for stratum in range(4))
    rows = np.unique(np.concatenate([*kept, *(p[systematic_sample(len(p), most)] for p in parts)]))
    return table.take(rows), _entries({n: rows}, y, "y"), rows, n


def _entries(rows_by_length: dict[int, Longs], values: Any, name: str) -> Any:
    if values is None:
        return None
    if len(values) not in rows_by_length:
        raise ValueError(f"{name} has {len(values)} entries for {min(rows_by_length)} rows")
    values = values if hasattr(values, "shape") else np.asarray(values)
    return getattr(values, "iloc", values)[rows_by_length[len(values)]]
