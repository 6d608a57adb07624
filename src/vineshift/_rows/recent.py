"""Recognising rows that came before, when their labels follow later."""

import numpy as np
from numpy.typing import NDArray

from .. import _kernels
from .._io.records import Record, expect
from .._runtime.batching import systematic_sample
from .._runtime.threads import thread_count
from .._runtime.types import Flags, Floats, Longs

MOST_ROWS = 2**16
_JUDGED_ROWS = 4096
_CHANCE = 0.05  # that a new row equals one of the recent ones
_RUN_PROBES = 64


def fingerprints(X: Floats) -> NDArray[np.uint32]:
    """Equal for rows that are equal in single precision."""
    rounded = X.clip(-1e38, 1e38).astype(np.float32).astype(float)
    keys = _kernels.row_keys(_kernels.transposed(rounded, thread_count()), thread_count())
    return (keys >> np.uint64(32)).astype(np.uint32)


class RecentRows(Record, tag="recent-rows"):
    """Fingerprints of the latest rows, and how often two different rows have had the same."""

    keys: NDArray[np.uint32]
    collisions: float
    comparisons: float

    def check(self) -> None:
        expect(self.keys.ndim == 1 and 0 <= self.collisions < self.comparisons, "recent rows")

    @classmethod
    def after(cls, reference: Floats) -> RecentRows:
        empty = cls(np.empty(0, np.uint32), 0.0, 1.0)
        return empty.adding(reference[:_JUDGED_ROWS]).replace(keys=empty.keys)

    def adding(self, X: Floats) -> RecentRows:
        if not len(X := X[-MOST_ROWS:]):
            return self
        counts = np.unique(keys := fingerprints(X), return_counts=True)[1]
        return RecentRows(
            keys=np.concatenate([self.keys, keys])[-MOST_ROWS:],
            collisions=self.collisions + float(counts @ (counts - 1)),
            comparisons=self.comparisons + len(X) * (len(X) - 1),
        )

    def places_of(self, X: Floats, labelled: Flags) -> Longs:
        """Where each row stands among these if it is the same row again, and otherwise -1.

        Coarse rows also recur by chance, so they are known only as a whole run, in its order.
        """
        if not (len(self.keys) and len(X)):
            return np.full(len(X), -1)
        keys, chance = fingerprints(X), self.collisions / self.comparisons
        if chance * len(self.keys) < _CHANCE:
            found = last_places(keys, self.keys)
            again = found >= 0
            often = max(again.mean(), labelled[again].sum() / (labelled.sum() or 1))
            return found if often >= 1 / 2 else np.full(len(X), -1)
        starts = np.flatnonzero(self.keys[: max(len(self.keys) - len(X) + 1, 0)] == keys[0])
        for k in systematic_sample(len(X), _RUN_PROBES):
            starts = starts[self.keys[starts + k] == keys[k]]
        if len(starts) and len(self.keys) * chance ** len(X) < _CHANCE**3:
            found = starts[-1] + np.arange(len(X))
            return np.where((self.keys[found] == keys).all(), found, -1)
        return np.full(len(X), -1)


def last_places(wanted: np.ndarray, keys: np.ndarray) -> Longs:
    """Where each wanted fingerprint last stands among `keys`, or -1."""
    wanted, places = np.unique(wanted, return_inverse=True)
    # The low bits rule out most rows at little cost.
    possible, latest = np.zeros(2**16, bool), np.full(len(wanted), -1)
    possible[wanted.astype(np.uint16)] = True
    rows = np.flatnonzero(possible[keys.astype(np.uint16)])
    rows = rows[np.isin(keys[rows], wanted)]
    np.maximum.at(latest, np.searchsorted(wanted, keys[rows]), rows)
    return latest[places]
