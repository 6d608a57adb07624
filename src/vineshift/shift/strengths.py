"""Choosing the pairs to test without biasing their tests."""

from collections.abc import Sequence

import numpy as np

from .. import _kernels
from .._runtime.batching import batches
from .._runtime.tasks import thread_map
from .._runtime.types import Floats, Floats32

_MOST_COLUMNS = 160  # a task
_SCREEN_LEVEL = 0.003  # the chance that, with no shift, any pair is promoted


def pair_strengths(scores: Sequence[Floats32], shares: Floats, independent: Floats) -> Floats:
    """The absolute rank correlation of both domains' rows together: d x d.

    With no shift that is independent of the difference between the domains, so it may choose the
    pairs. But a dependence that reverses, or that only a small domain has, pools to nothing. A pair
    whose correlations differ beyond doubt therefore counts with the stronger of the two.

    `scores` holds each domain's centred ranks (d x rows, 0 for a gap). `shares` and `independent`
    are d x 2: the share of cells present, and how many of the rows are independent.
    """
    d = len(shares)
    powers = np.array([np.einsum("ji,ji->j", side, side) for side in scores]) + 1e-20
    pooled = 1 / np.sqrt(powers.sum(0))
    own = 1 / np.sqrt(powers * np.maximum(shares.T, 1e-9)).astype(np.float32)
    bar = float(-_kernels.ndtri(_SCREEN_LEVEL / d**2))
    least = max(0.2, 0.5 * bar * float(np.sqrt((1 / independent.max(0)).sum())))
    strengths = np.empty((d, d))
    step = max(1, min(_MOST_COLUMNS, 2**33 // sum(side.size for side in scores)))

    def fill(part: slice) -> None:
        products = [side[part] @ side.T for side in scores]
        strengths[part] = np.abs(products[0] + products[1]) * pooled[part, None] * pooled
        before, after = (own[k, part, None] * products[k] * own[k] for k in (0, 1))
        i, b = np.nonzero(np.abs(after - before) > least)
        a, both = i + part.start, np.clip([before[i, b], after[i, b]], -0.95, 0.95)
        rows = np.minimum(independent[a], independent[b]) * shares[a] * shares[b]
        error = np.sqrt((1.2 / np.maximum(rows - 3, 1e-9)).sum(1))
        apart = np.abs(np.arctanh(both[1]) - np.arctanh(both[0])) > bar * error
        strengths[a[apart], b[apart]] = np.abs(both).max(0)[apart]

    list(thread_map(fill, list(batches(d, step)), "choosing pairs"))
    return strengths
