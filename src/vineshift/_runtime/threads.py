"""How many threads the kernels use."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from .. import _kernels
from .limits import MAX_THREADS
from .types import Floats, Longs

# A function, since a task's share of the threads grows as the others finish.
thread_source: ContextVar[Callable[[], int] | None] = ContextVar("vineshift_threads", default=None)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_kernels.release_threads)


def thread_count() -> int:
    """The count to pass to a kernel. It is read at every call, because a fitted model travels."""
    return (thread_source.get() or _kernels.max_threads)()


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
    token = thread_source.set(lambda: int(n_threads))
    try:
        yield
    finally:
        thread_source.reset(token)


def take_rows(columns: Floats, rows: Longs) -> Floats:
    """``columns.take(rows, 1)`` on all threads."""
    return _kernels.take_rows(np.ascontiguousarray(columns), rows.astype(np.int32), thread_count())
