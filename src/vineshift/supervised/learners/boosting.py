"""Boosted extremely randomised trees, with a held-out prediction for every training row."""

from typing import Any

import numpy as np

from ... import _learners
from ..._runtime.progress import steps
from ..._runtime.threads import thread_count
from ..._runtime.types import Floats, Longs
from ..model import Function, Linear, Trees, chain, total
from .links import best_link
from .task import Fit, Task

_GROUP = 16  # columns that the kernel scores at once
_MOST_GROUPS = 48, 20  # that trees see, and that a node tries
_TREES_PER_CHECK = 16
_CELLS_PER_CALL = 2**21
_RATE = 0.12
_ROW_SHARE = 0.7
_RIDGE = 5  # in rows
_LEAST_GAIN = 0.005  # of the held-out loss, from one check to the next


def fit_boosting(
    task: Task, importance: Floats, start: Fit | None = None, *, depth: int = 0, leaf: float = 3
) -> Fit:
    """The mean of one boosted chain for each fold, which that chain never sees.

    Trees are added until the held-out loss stops falling. A regression may `start` from a fit.
    """
    (n, k), rng, Y = task.Y.shape, task.rng(), task.Y
    level = task.weights @ Y / task.weights.sum()
    outputs = np.eye(k)
    if task.classes:  # two classes need only the log odds of one
        level, outputs = np.log(level + 1e-9), outputs[1:] if k == 2 else outputs
    elif start is not None:
        Y, level = Y - start.held_out, 0 * level
    logits = level[1:] - level[0] if len(outputs) < k else level
    depth = depth or int(np.clip(np.log2(n) - 3, 3, 10))
    columns = _tree_columns(importance, rng)
    inputs = task.Z.astype(np.float32).take(columns, axis=1)
    targets = np.ascontiguousarray(outputs @ Y.T, np.float32)
    in_bag = task.folds != np.arange(max(task.folds.max(), 1) + 1)[:, None]
    fitted = np.tile(logits[:, None], (len(in_bag), 1, n)).astype(np.float32)
    groups = min(len(columns) // _GROUP, _MOST_GROUPS[1])
    batch = int(np.clip(_CELLS_PER_CALL // (n * (groups + k // 4)), 1, _TREES_PER_CHECK))
    # A row's curvature is 1 under squared error, and about this under the logistic loss.
    curvature = np.mean(targets.var(1)) if task.classes else 1.0
    options: dict[str, Any] = {
        "logistic": task.classes, "max_depth": depth, "groups_tried": groups, "rate": _RATE,
        "min_weight": leaf * curvature**2, "ridge": _RIDGE * max(curvature, 1e-3),
        "row_share": _ROW_SHARE,
    }  # fmt: skip
    parts: list[tuple[np.ndarray, ...]] = []
    least, held_out = np.inf, np.empty((0, k))
    for _ in steps(range(10 if n < 2000 else 25), "boosting"):
        grown = [
            _packed(*_learners.grow_trees(
                inputs, targets, task.weights.astype(np.float32), in_bag.view(np.uint8), fitted,
                batch, seed=int(rng.integers(2**32)), n_threads=thread_count(), **options,
            ))
            for _ in range(_TREES_PER_CHECK // batch)
        ]  # fmt: skip
        scores = fitted[task.folds, :, np.arange(n)].astype(float) @ outputs
        loss = float(task.weights @ _losses(scores, Y, task.classes))
        if loss < least or not parts:
            parts, held_out = parts + grown, scores
        if loss >= least * (1 - min(_LEAST_GAIN, 5 / n)):
            break
        least = loss
    nodes, values, shapes = map(np.concatenate, zip(*parts, strict=True))
    trees = Trees(columns, nodes, values / len(in_bag), shapes)
    function: Function = chain(trees, Linear(outputs, logits @ outputs))
    if task.classes:
        link = best_link(held_out, Y, task.weights, softnesses=(0.0,))
        return Fit(chain(function, link), link(held_out))
    if start is None:
        return Fit(function, held_out)
    return Fit(total(start.function, function), start.held_out + held_out)


def _losses(scores: Floats, Y: Floats, classes: bool) -> Floats:
    if classes:
        return np.logaddexp.reduce(scores, axis=1) - (scores * Y).sum(1)
    return ((scores - Y) ** 2).sum(1)


def _tree_columns(importance: Floats, rng: np.random.Generator) -> Longs:
    """The most important columns, in an order that does not depend on the table's.

    They repeat to fill the last group, and each repeat tries a threshold of its own.
    """
    count = np.clip(np.count_nonzero(importance), 1, _GROUP * _MOST_GROUPS[0])
    chosen = rng.permutation(np.argsort(-importance, kind="stable")[:count])
    return np.resize(chosen, count + -count % _GROUP).astype(np.int64)


def _packed(nodes: np.ndarray, values: np.ndarray, shapes: np.ndarray) -> tuple[np.ndarray, ...]:
    used = np.arange(nodes.shape[2]) < shapes[:, :, :1]
    return nodes[used], values[used], shapes.reshape(-1, 2)
