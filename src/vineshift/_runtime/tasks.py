"""Independent tasks on several threads. BLAS and the kernels release the GIL."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

import numpy as np

from .progress import steps
from .threads import thread_count, thread_source
from .types import Floats

_BLOCK_ROWS = 512, 2048
_BLOCKS = 16


class _Team:
    """Shares the caller's threads among the tasks that are not finished."""

    def __init__(self, n_tasks: int) -> None:
        total = thread_count()  # OpenMP's own limit can be read only in this thread
        self._total = thread_source.get() or (lambda: total)
        self._unfinished = [None] * n_tasks  # popping is atomic
        self.size, self.cancelled = min(total, n_tasks), False

    def share(self) -> int:
        """Every kernel call asks, so a long task hears of Ctrl-C or another task's failure."""
        if self.cancelled:
            raise CancelledError
        return max(1, self._total() // max(1, min(self.size, len(self._unfinished))))

    def run[Item, Result](self, function: Callable[[Item], Result], item: Item) -> Result:
        thread_source.set(self.share)
        try:
            return function(item)
        finally:
            self._unfinished.pop()


def thread_map[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], label: str, worth_it: bool = True
) -> Iterator[Result]:
    """`function` of each item, in order."""
    if not worth_it or len(items) < 2 or (team := _Team(len(items))).size < 2:
        yield from map(function, steps(items, label))
        return
    context = copy_context()
    with ThreadPoolExecutor(team.size) as pool:
        try:
            yield from pool.map(
                lambda item: context.copy().run(team.run, function, item),
                steps(items, label),
                buffersize=2 * team.size,  # bounds the memory of results that wait to be read
            )
        finally:
            team.cancelled = True
            pool.shutdown(cancel_futures=True)


def together(*calls: Callable[[], Any], worth_it: bool = True) -> list[Any]:
    """The results of independent calls, which may be long and unequal. Put the longest first."""
    return list(thread_map(lambda call: call(), calls, "fitting", worth_it))


def by_blocks(function: Callable[[Floats], Floats], X: Floats) -> Floats:
    """`function` of the rows, in blocks that are the same at any thread count."""
    if len(X) <= _BLOCK_ROWS[0]:
        return function(X)
    size = np.clip(len(X) // _BLOCKS, *_BLOCK_ROWS)
    count = 2 * -(-len(X) // (2 * size))  # even, and so equal work for two threads
    return np.concatenate(list(thread_map(function, np.array_split(X, count), "predicting")))
