"""Boosted extremely randomised trees, with a held-out prediction for every training row."""

from typing import Any

import numpy as np

from ... import _learners
from ..._runtime.batching import systematic_sample
from ..._runtime.progress import steps
from ..._runtime.threads import thread_count
from ..._runtime.types import Floats, Longs
from ..model import Function, Linear, Stack, Trees, chain, total
from .links import best_link
from .task import Fit, Task

_GROUP = 16  # columns that the kernel scores at once
_GROUPS_SEEN, _GROUPS_TRIED = 48, 20  # that trees see, and that a node tries
_TREES_PER_CHECK = 16
_CELLS_PER_CALL = 2**21
_PAIRED_COLUMNS, _PAIRED_ROWS = 64, 2000
_LEAST_CORRELATION = 0.3
_MOST_CHECKS = 16
_RATE = 0.18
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
    depth = depth or int(np.clip(np.log2(n) - 4, 3, 10))
    contrasts, columns = _tree_columns(task.Z, importance, rng)
    Z, weights = contrasts(task.Z), task.weights.astype(np.float32)
    inputs, keys = Z.take(columns, axis=1).astype(np.float32), _learners.tree_keys(Z, columns)
    by_column = np.ascontiguousarray(inputs.T)
    targets = np.ascontiguousarray(outputs @ Y.T, np.float32)
    in_bag = task.folds != np.arange(max(int(task.folds.max()), 1) + 1)[:, None]
    fitted = np.tile(logits[:, None], (len(in_bag), 1, n)).astype(np.float32)
    groups = min(len(columns) // _GROUP, _GROUPS_TRIED)
    batch = int(np.clip(_CELLS_PER_CALL // (n * (groups + k // 4)), 1, _TREES_PER_CHECK))
    # A row's curvature is 1 under squared error, and about this under the logistic loss.
    curvature = np.mean(targets.var(1)) if task.classes else 1.0
    options: dict[str, Any] = {
        "logistic": task.classes, "max_depth": depth, "groups_tried": groups, "rate": _RATE,
        "min_weight": leaf * curvature**2, "ridge": _RIDGE * max(curvature, 1e-3),
        "row_share": _ROW_SHARE
    }  # fmt: skip
    parts: list[tuple[np.ndarray, ...]] = []
    least, held_out = np.inf, np.empty((0, k))
    for _ in steps(range(_MOST_CHECKS), "boosting"):
        grown = [
            _learners.grow_trees(
                inputs, by_column, keys, targets, weights, in_bag.view(np.uint8), fitted, batch,
                seed=int(rng.integers(2**32)), n_threads=thread_count(), **options,
            )
            for _ in range(_TREES_PER_CHECK // batch)
        ]  # fmt: skip
        scores = fitted[task.folds, :, np.arange(n)].astype(float) @ outputs
        loss = float(task.weights @ _losses(scores, Y, task.classes))
        if loss < least or not parts:
            parts, held_out = parts + grown, scores
        if loss >= least * (1 - min(_LEAST_GAIN, 5 / n)):
            break
        least = loss
    words, splits, values, shapes = map(np.concatenate, zip(*parts, strict=True))
    trees = Trees(columns, words, splits, values / len(in_bag), shapes)
    function: Function = chain(contrasts, trees, Linear(outputs, logits @ outputs))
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


def _tree_columns(
    Z: Floats, importance: Floats, rng: np.random.Generator
) -> tuple[Function, Longs]:
    """A function that appends contrasts, and the columns of its result that the trees read.

    Those are the most important ones, in an order that does not depend on the table's. Contrasts
    and then repeats fill the last group, and each repeat tries a threshold of its own.
    """
    count = int(np.clip(np.count_nonzero(importance), 1, _GROUP * _GROUPS_SEEN))
    ranked = np.argsort(-importance, kind="stable")[:count]
    room = -count % _GROUP + (_GROUP if count > 2 * _GROUP else 0)
    slopes = _contrasts(Z, ranked[:_PAIRED_COLUMNS], importance, min(room, count - 1))
    chosen = rng.permutation(np.r_[ranked, Z.shape[1] + np.arange(slopes.shape[1])])
    extended = Stack((chain(), Linear(slopes, 0 * slopes[0])))
    return extended, np.resize(chosen, len(chosen) + -len(chosen) % _GROUP).astype(np.int64)


def _contrasts(Z: Floats, columns: Longs, importance: Floats, count: int) -> Floats:
    """Differences within the most correlated pairs of important columns, as d x count slopes.

    Cuts along the axes need many steps to follow such a difference.
    """
    rows = Z[np.ix_(systematic_sample(len(Z), _PAIRED_ROWS), columns)].clip(-4, 4)
    rows -= rows.mean(0)
    rows /= np.linalg.norm(rows, axis=0) + 1e-12
    correlations, roots = rows.T @ rows, np.sqrt(importance[columns])
    worth = np.triu(-np.log1p(-0.9999 * correlations**2) * np.outer(roots, roots), 1)
    worth[np.abs(correlations) < _LEAST_CORRELATION] = 0
    slopes = np.zeros((Z.shape[1], min(count, int(np.count_nonzero(worth)))))
    for k in range(slopes.shape[1]):
        i, j = np.unravel_index(worth.argmax(), worth.shape)
        slopes[columns[[i, j]], k] = 1, -np.sign(correlations[i, j])
        worth[i, j] = 0
        worth[[i, j]] /= 2  # so that other columns get a turn
        worth[:, [i, j]] /= 2
    return slopes
