"""How many threads the kernels use."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from .. import _kernels
from .batching import batches
from .limits import MAX_THREADS
from .types import Floats, Longs

_THREADED_SIZE = 2**18
_requested: ContextVar[int | None] = ContextVar("vineshift_threads", default=None)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_kernels.release_threads)


def thread_count() -> int:
    """The count to pass to a kernel. It is read at every call, because a fitted model travels."""
    return _requested.get() or _kernels.max_threads()


@contextmanager
def threads(n_threads: int | None) -> Iterator[None]:
    """Run the kernels on `n_threads` threads inside a ``with`` block, in this Python thread only.

    With None the enclosing setting stays, which by default is OpenMP's own limit: the one that
    threadpoolctl and ``OMP_NUM_THREADS`` control.
    """
    if n_threads is None:
        yield
        return
    if not isinstance(n_threads, int | np.integer) or not 1 <= n_threads <= MAX_THREADS:
        raise ValueError(f"n_threads must be None or from 1 to {MAX_THREADS}; got {n_threads!r}")
    token = _requested.set(int(n_threads))
    try:
        yield
    finally:
        _requested.reset(token)


def sorted_rows(rows: Floats) -> Floats:
    """Each row sorted, with NaN last."""
    return np.sort(rows) if rows.size < _THREADED_SIZE else _by_row(np.sort, rows, np.float64)


def row_orders(rows: Floats) -> Longs:
    """Each row's argsort, with NaN last."""
    return np.argsort(rows) if rows.size < _THREADED_SIZE else _by_row(np.argsort, rows, np.int64)


def take_rows(columns: Floats, rows: Longs) -> Floats:
    """``columns.take(rows, 1)`` on all threads."""
    return _kernels.take_rows(np.ascontiguousarray(columns), rows.astype(np.int32), thread_count())


def _by_row(function: Callable[[Floats], np.ndarray], rows: Floats, dtype: type) -> np.ndarray:
    """NumPy's sorts are vectorised and release the GIL, so Python threads can share them out."""
    result: np.ndarray = np.empty(rows.shape, dtype)

    def work(part: slice) -> None:
        result[part] = function(rows[part])

    with ThreadPoolExecutor(thread_count()) as pool:
        list(pool.map(work, batches(len(rows), _THREADED_SIZE // 4 // rows.shape[1])))
    return result
