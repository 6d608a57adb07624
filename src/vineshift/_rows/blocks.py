"""Sets of rows that are nearly independent of each other."""

from typing import NamedTuple

import numpy as np

from .._runtime.types import Ints, Longs

_MOST_BLOCKS = 64  # a domain; more would add cost and little precision
_FEWEST_PAIRS = 8


class Blocks(NamedTuple):
    """A partition of the stacked rows of two domains. The source's blocks come first."""

    of_row: Ints
    counts: tuple[int, int]
    consecutive: bool
    cluster_sizes: tuple[float, float] = (1.0, 1.0)
    unordered: tuple[bool, ...] = (False, False)  # a domain whose order is not that of recording

    @classmethod
    def of_length(cls, length: int, sizes: tuple[int, int], unordered: tuple[bool, ...]) -> Blocks:
        counts, parts = [], []
        for size, loose in zip(sizes, unordered, strict=True):
            counts.append(min(size if loose else max(1, size // length), _MOST_BLOCKS))
            places = np.random.default_rng(0).permutation(size) if loose else np.arange(size)
            parts.append(places * counts[-1] // size)
        of_row = np.r_[parts[0], counts[0] + parts[1]].astype(np.int32)
        return cls(of_row, (counts[0], counts[1]), True, unordered=unordered)

    @classmethod
    def of_groups(cls, source: Longs, target: Longs) -> Blocks:
        codes, sizes = [], []
        counts: list[int] = []
        for groups in (source, target):
            _, code, members = np.unique(groups, return_inverse=True, return_counts=True)
            codes.append(code % _MOST_BLOCKS + sum(counts))
            counts.append(min(len(members), _MOST_BLOCKS))
            sizes.append(float(np.mean(members[code])))
        of_row = np.concatenate(codes).astype(np.int32)
        return cls(of_row, (counts[0], counts[1]), False, (sizes[0], sizes[1]))

    def paired(self) -> Blocks | None:
        """As many blocks in each domain, to be compared place by place, if there can be enough."""
        n = int(np.searchsorted(self.of_row, self.counts[0]))
        sizes = n, len(self.of_row) - n
        count = min(sum(self.counts) // 2, 3 * min(self.counts) // 2, *sizes)
        if not self.consecutive or any(self.unordered) or count < _FEWEST_PAIRS:
            return None
        source, target = (np.arange(size) * count // size for size in sizes)
        return Blocks(np.r_[source, count + target].astype(np.int32), (count, count), True)
