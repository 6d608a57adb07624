"""Trees compiled into the chains that the kernels run (see kernels/vine_chain.pxi)."""

import heapq
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .. import _kernels
from .._runtime.threads import thread_count
from .._runtime.types import Floats, Ints, Longs
from ..pairs.bank import INDEPENDENT, PairBank
from .fitting import Tree

_UNIT = 2.0**-60  # so small that no score is ever held to a limit, and the map stays linear

Chain = list[tuple[int, bool]]  # for each tree from the first: the edge, and if we are its first


@dataclass(frozen=True)
class Program:
    banks: tuple[PairBank, ...]
    chains: Ints
    links: Ints
    n_slots: int

    @property
    def order(self) -> Ints:
        """The columns in sampling order."""
        return self.chains[:, 0]

    @cached_property
    def kernel(self) -> _kernels.Chains:
        return self._with(self.banks)

    def innovations(self, lower: Floats, upper: Floats, keys: np.ndarray | None = None) -> Floats:
        """Each cell's normal score given the earlier columns. `keys` seed places in intervals."""
        return self.kernel.walk(lower, upper, thread_count(), keep=1, innovations=True, keys=keys)[
            1
        ]

    @cached_property
    def whitening(self) -> tuple[Longs, Ints, Floats]:
        """The Rosenblatt transform of the Gaussian vine with our partial correlations.

        It is linear: a sparse lower-triangular matrix in sampling order, as (starts, columns,
        values).
        """
        gaussian = self._with([PairBank.gaussian(bank.parameters[:, 0]) for bank in self.banks])
        d, parts = len(self.chains), []
        for start in range(0, d, 512):
            units = np.zeros((d, min(512, d - start)))
            units[self.order[start : start + 512], np.arange(units.shape[1])] = _UNIT
            block = gaussian.walk(units, units, thread_count(), keep=1, innovations=True)[1]
            block = block[self.order] / _UNIT
            row, column = np.nonzero(np.abs(block) > 1e-9)
            parts.append((row, column + start, block[row, column]))
        rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
        by_row = np.argsort(rows, kind="stable")
        starts = np.searchsorted(rows[by_row], np.arange(d + 1)).astype(np.int64)
        return starts, columns[by_row].astype(np.int32), values[by_row]

    def _with(self, banks: Sequence[PairBank]) -> _kernels.Chains:
        kernels = tuple(bank.kernel for bank in banks)
        return _kernels.Chains(kernels, self.chains, self.links, self.n_slots)


def sampling_order(
    trees: Sequence[Tree], d: int, early: Collection[int] = ()
) -> list[tuple[int, Chain]]:
    """Each column with its chain of edges, taking the `early` columns first where possible.

    The variable at a leaf of the last tree is in one edge of each tree and is never given, so
    it can come last. Peeling such variables off one by one gives the order backwards.
    """
    slots = [(tree.second.tolist(), tree.first.tolist()) for tree in trees]
    incident: list[list[set[tuple[int, bool]]]] = []
    for depth, ends in enumerate(slots):
        incident.append([set() for _ in range(d - depth)])
        for is_first in (False, True):
            for e, slot in enumerate(ends[is_first]):
                incident[depth][slot >> min(depth, 1)].add((e, is_first))

    def leaf(top: int, e: int, is_first: bool) -> tuple[bool, int, bool, int, Chain]:
        chain = [(e, is_first)]
        for depth in range(top, 0, -1):
            slot = slots[depth][chain[-1][1]][chain[-1][0]]
            chain.append((slot // 2, slot % 2 == 0))
        column = slots[0][chain[-1][1]][chain[-1][0]]
        return column in early, -e, is_first, column, chain[::-1]

    peeled: list[tuple[int, Chain]] = []
    for top in reversed(range(len(trees))):
        leaves = sorted(leaf(top, *min(ends)) for ends in incident[top] if len(ends) == 1)
        while d - len(peeled) > top + 1:
            *_, column, chain = heapq.heappop(leaves)
            peeled.append((column, chain))
            for depth, (e, is_first) in enumerate(chain):
                for end in (is_first, not is_first):
                    node = incident[depth][slots[depth][end][e] >> min(depth, 1)]
                    node.remove((e, end))
            if len(node) == 1:
                heapq.heappush(leaves, leaf(top, *min(node)))
    rest = set(range(d)).difference(column for column, _ in peeled)
    return [(column, []) for column in sorted(rest, key=lambda j: j not in early)] + peeled[::-1]


def compile_program(trees: Sequence[Tree], d: int, early: Collection[int] = ()) -> Program:
    # Number every score. An independent edge passes its inputs on, so it drops out.
    names, count = np.arange(d), d
    inputs, outputs, dependent = [], [], []
    for tree in trees:
        used = tree.pairs.kinds != INDEPENDENT
        linked = names[np.column_stack(tree.links).ravel()]
        names = np.where(np.repeat(used, 2), count + np.arange(2 * len(used)), linked)
        count += len(names)
        inputs.append(linked.tolist())
        outputs.append(names.tolist())
        dependent.append(used.tolist())
    order = sampling_order(trees, d, early)
    used_links = [
        [(depth, e, is_first) for depth, (e, is_first) in enumerate(chain) if dependent[depth][e]]
        for _, chain in order
    ]
    last_read = {
        inputs[depth][2 * e + is_first]: position
        for position, chain in enumerate(used_links)
        for depth, e, is_first in chain
    }
    slot_of: dict[int, int] = {}
    free: list[int] = []

    def claim(name: int) -> int:
        if name not in last_read:
            return -1
        slot_of[name] = free.pop() if free else len(slot_of)
        return slot_of[name]

    chains, links, n_slots = [], [], 0
    for position, ((column, _), chain) in enumerate(zip(order, used_links, strict=True)):
        chains.append((column, len(chain), claim(column)))
        read = [inputs[depth][2 * e + is_first] for depth, e, is_first in chain]
        for (depth, e, is_first), given in zip(chain, read, strict=True):
            own, partner = (claim(outputs[depth][2 * e + end]) for end in (not is_first, is_first))
            links.append((depth, e, is_first, slot_of[given], own, partner))
        n_slots = max(n_slots, len(slot_of) + len(free))
        free += [slot_of.pop(name) for name in read if last_read[name] == position]
    return Program(
        tuple(tree.pairs for tree in trees),
        np.array(chains, np.int32),
        np.array(links, np.int32).reshape(-1, 6),
        n_slots,
    )
