"""Boosted extremely randomised trees, with a held-out prediction for every training row."""

from __future__ import annotations

import numpy as np

from .. import _kernels
from .._io.records import Record, expect
from .._runtime.progress import steps
from .._runtime.threads import thread_count
from .._runtime.types import Floats, Floats32, Ints, Longs

_GROUP = 16  # columns that the kernel scores at once
_MOST_COLUMNS = 768
_TREES_PER_CHECK = 16
_CELLS_PER_CALL = 2**21


class Trees(Record, tag="regression.trees"):
    """A sum of trees on the given columns, packed as the kernels lay them out."""

    columns: Longs
    nodes: Ints
    shapes: Ints

    def check(self) -> None:
        expect(self.columns.ndim == 1 and self.columns >= 0, "tree columns")
        expect(self.nodes.ndim == self.shapes.ndim == 2 and len(self.shapes) > 0, "trees")
        expect(_kernels.trees_are_sound(self.nodes, self.shapes, len(self.columns)), "trees")

    def __call__(self, Z: Floats) -> Floats:
        inputs = _narrow(Z, self.columns)
        return _kernels.sum_trees(self.nodes, self.shapes, inputs, thread_count())


def tree_columns(relevance: Floats, rng: np.random.Generator, most: int = _MOST_COLUMNS) -> Longs:
    """The most relevant columns, in an order that does not depend on the table's.

    They repeat to fill the last group, and each repeat tries a threshold of its own.
    """
    count = np.clip(np.count_nonzero(relevance), 1, most)
    chosen = rng.permutation(np.argsort(-relevance, kind="stable")[:count])
    return np.resize(chosen, count + -count % _GROUP).astype(np.int64)


def boost(
    Z: Floats,
    y: Floats,
    weights: Floats,
    columns: Longs,
    folds: Longs,
    rng: np.random.Generator,
    depth: int = 0,
    least_leaf: float = 3,
) -> tuple[Trees, Floats]:
    """The mean of boosted chains, and each row's prediction by the chain that never saw its fold.

    Trees are added until that held-out error stops falling. `y` is centred.
    """
    n = len(y)
    depth = depth or int(np.clip(np.log2(n) - 3.5, 3, 10))
    inputs, narrow = _narrow(Z, columns), (y.astype(np.float32), weights.astype(np.float32))
    in_bag = folds != np.arange(folds.max() + 1)[:, None]
    fitted, groups = np.zeros(in_bag.shape), min(len(columns) // _GROUP, 20)
    batch = int(np.clip(_CELLS_PER_CALL // (n * groups), 1, _TREES_PER_CHECK))
    parts, least = [], np.inf
    for _ in steps(range(10 if n < 2000 else 25), "boosting"):
        for _ in range(_TREES_PER_CHECK // batch):
            grown = _kernels.grow_trees(
                inputs, *narrow, in_bag.view(np.uint8), fitted, batch, depth,
                min_weight=least_leaf, groups_tried=groups, row_share=0.7, rate=0.12,
                ridge=3, seed=int(rng.integers(2**32)), n_threads=thread_count(),
            )  # fmt: skip
            parts.append(_pack(*grown))
        held_out = (fitted * ~in_bag).sum(0)
        error = weights @ (held_out - y) ** 2
        if error >= least * (1 - min(0.005, 5 / n)):
            break
        least = error
    nodes, shapes = map(np.concatenate, zip(*parts, strict=True))
    nodes.view(np.float32)[:, 3] /= len(in_bag)
    return Trees(columns, nodes, shapes), held_out


def _narrow(Z: Floats, columns: Longs) -> Floats32:
    return Z.astype(np.float32).take(columns, axis=1)


def _pack(nodes: Ints, shapes: Ints) -> tuple[Ints, Ints]:
    shapes = shapes.reshape(-1, 2)
    nodes = nodes.reshape(len(shapes), -1, 4)
    return nodes[np.arange(nodes.shape[1]) < shapes[:, :1]], shapes
