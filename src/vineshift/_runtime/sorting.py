"""NumPy's sorts on several threads. They are vectorised, and release the GIL."""

from collections.abc import Callable

import numpy as np

from .batching import batches
from .tasks import thread_map
from .types import Floats, Longs

_CELLS_PER_TASK = 2**16


def sorted_rows(rows: Floats) -> Floats:
    """Each row sorted, with NaN last."""
    return _by_row(np.sort, rows, np.float64)


def row_orders(rows: Floats) -> Longs:
    """Each row's argsort, with NaN last."""
    return _by_row(np.argsort, rows, np.int64)


def _by_row(function: Callable[[Floats], np.ndarray], rows: Floats, dtype: type) -> np.ndarray:
    if rows.size < 2 * _CELLS_PER_TASK:
        return function(rows)
    result: np.ndarray = np.empty(rows.shape, dtype)

    def work(part: slice) -> None:
        result[part] = function(rows[part])

    list(thread_map(work, list(batches(len(rows), _CELLS_PER_TASK // rows.shape[1])), "sorting"))
    return result
