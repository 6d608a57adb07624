"""Independent tasks on several threads. BLAS and the kernels release the GIL."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from .batching import batches
from .progress import steps
from .threads import thread_count, threads
from .types import Floats

_BLOCK_ROWS = 512
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def thread_map(
    function: Callable[[_Item], _Result], items: Sequence[_Item], label: str, worth_it: bool = True
) -> Iterator[_Result]:
    """`function` of each item, in order. Each call must be short, since Ctrl-C waits for it."""
    count = min(thread_count(), len(items))
    if count < 2 or not worth_it:
        yield from map(function, steps(items, label))
        return
    each = thread_count() // count

    def work(item: _Item) -> _Result:
        with threads(each):
            return function(item)

    # Only a few results wait to be read at any time, which bounds their memory.
    pending: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(count) as pool:
        for item in steps(items, label):
            pending.append(pool.submit(work, item))
            if len(pending) > count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def by_blocks(function: Callable[[Floats], Floats], X: Floats) -> Floats:
    """`function` of the rows, in blocks that are the same at any thread count."""
    if len(X) <= _BLOCK_ROWS:
        return function(X)
    blocks = [X[rows] for rows in batches(len(X), _BLOCK_ROWS)]
    return np.concatenate(list(thread_map(function, blocks, "predicting")))
