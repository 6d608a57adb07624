"""BLAS on one thread while the library works.

Its own threads would change the order of its sums, and so the fit, and on matrices of our size
they mostly fight OpenMP's for the cores. The setting is the whole process's, so concurrent calls
share one limit, which the last of them to finish lifts.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

from .threads import threads


class _Limit:
    def __init__(self) -> None:
        self.lock = Lock()
        self.holders: set[object] = set()
        self.before: list[tuple[Any, int]] = []

    def hold(self, holder: object) -> None:
        with self.lock:
            if not self.holders:
                self.before = [(b, n) for b in _libraries() if (n := b.get_num_threads()) != 1]
            self.holders.add(holder)
            for library, _ in self.before:
                _set_threads(library, 1)

    def release(self, holder: object) -> None:
        with self.lock:
            self.holders.discard(holder)
            if not self.holders:
                self.lift()

    def lift(self) -> None:
        for library, count in self.before:
            if library.get_num_threads() == 1:  # otherwise another thread has set it since
                _set_threads(library, count)
        self.before = []

    def forget_other_threads(self) -> None:
        self.lock, self.holders = Lock(), set()
        self.lift()


def _set_threads(library: Any, count: int) -> None:
    # Since 3.8, threadpoolctl ignores all threads but the first to set a limit, until it lets go.
    # Take over from that thread, whose limit `lift` restores, and then let go ourselves.
    let_go = getattr(library, "clear_controlling_thread", lambda force: None)
    let_go(force=True)
    library.set_num_threads(count)
    let_go(force=True)


@cache
def _libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  # its BLAS must be loaded to be found
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


_limit = _Limit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limit.forget_other_threads)


@contextmanager
def thread_limits(n_threads: int | None) -> Iterator[None]:
    """Run the kernels on `n_threads` threads, and BLAS on one."""
    holder = object()
    try:
        _limit.hold(holder)
        with threads(n_threads):
            yield
    finally:
        _limit.release(holder)
