"""Recognising rows that came before, when their labels follow later."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from .. import _kernels
from .._io.records import Record, expect
from .._runtime.threads import thread_count
from .._runtime.types import Floats, Longs

MOST_ROWS = 2**16
_JUDGED_ROWS = 4096
_DISTINCT_SHARE = 0.9


def fingerprints(X: Floats) -> NDArray[np.uint32]:
    """Equal for rows that are equal in single precision."""
    rounded = X.clip(-1e38, 1e38).astype(np.float32).astype(float)
    keys = _kernels.row_keys(_kernels.transposed(rounded, thread_count()), thread_count())
    return (keys >> np.uint64(32)).astype(np.uint32)


class RecentRows(Record, tag="recent-rows"):
    """Fingerprints of the latest rows."""

    keys: NDArray[np.uint32]
    distinct: bool  # whether rows seldom recur by chance; otherwise none is recognised

    def check(self) -> None:
        expect(self.keys.ndim == 1, "recent rows")

    @classmethod
    def after(cls, reference: Floats) -> RecentRows:
        keys = fingerprints(reference[:_JUDGED_ROWS])
        distinct = len(np.unique(keys)) >= _DISTINCT_SHARE * len(keys)
        return cls(keys[:0], distinct)

    def places_of(self, X: Floats) -> Longs:
        """Where each row last stands among these, or -1."""
        if not (len(self.keys) and len(X)):
            return np.full(len(X), -1)
        wanted, places = np.unique(fingerprints(X), return_inverse=True)
        # The low bits rule out most rows at little cost.
        possible, latest = np.zeros(2**16, bool), np.full(len(wanted), -1)
        possible[wanted.astype(np.uint16)] = True
        rows = np.flatnonzero(possible[self.keys.astype(np.uint16)])
        rows = rows[np.isin(self.keys[rows], wanted)]
        np.maximum.at(latest, np.searchsorted(wanted, self.keys[rows]), rows)
        return latest[places]

    def adding(self, X: Floats) -> RecentRows:
        if not (self.distinct and len(X := X[-MOST_ROWS:])):
            return self
        return self.replace(keys=np.concatenate([self.keys, fingerprints(X)])[-MOST_ROWS:])
