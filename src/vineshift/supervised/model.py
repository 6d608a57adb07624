"""The mathematics of a prediction: functions from rows to rows, and ways to compose them.

This is all that a saved predictor holds, with every constant, and nothing of how it was fitted.
"""

from functools import cached_property

import numpy as np

from .. import _learners
from .._io.records import Record, expect, expect_finite
from .._numerics.algebra import matern, nearest_distances, row_blocks, softmax, squared_norms
from .._runtime.limits import MAX_MAGNITUDE
from .._runtime.threads import thread_count
from .._runtime.types import Floats, Floats32, Ints, Longs
from ..adaptation.margin_map import MarginMap


class Function(Record, tag="function"):
    """From an n x d matrix to an n x k one. Each row's result depends on that row alone."""

    def __call__(self, X: Floats) -> Floats:
        raise NotImplementedError

    def width(self, d: int) -> int:
        """k for inputs of width d. Raises ValueError if it cannot take them."""
        raise ValueError("it holds a function with no formula")

    def check(self) -> None:
        expect_finite(self)


class Chain(Function, tag="chain"):
    """One step after another. With none, it is the identity."""

    steps: tuple[Function, ...]

    def __call__(self, X: Floats) -> Floats:
        for step in self.steps:
            X = step(X)
        return X

    def width(self, d: int) -> int:
        for step in self.steps:
            d = step.width(d)
        return d


def chain(*steps: Function | None) -> Chain:
    return Chain(tuple(step for step in steps if step is not None))


class Stack(Function, tag="stack"):
    """The parts' outputs side by side."""

    parts: tuple[Function, ...]

    def __call__(self, X: Floats) -> Floats:
        return np.concatenate([part(X) for part in self.parts], axis=1)

    def width(self, d: int) -> int:
        expect(len(self.parts) > 0, "stack")
        return sum(part.width(d) for part in self.parts)


class Sum(Function, tag="sum"):
    parts: tuple[Function, ...]
    weights: Floats

    def __call__(self, X: Floats) -> Floats:
        terms = (w * part(X) for w, part in zip(self.weights, self.parts, strict=True))
        return sum(terms, next(terms))

    def width(self, d: int) -> int:
        widths = {part.width(d) for part in self.parts}
        expect(len(widths) == 1 and self.weights.shape == (len(self.parts),), "sum")
        return widths.pop()


def total(*parts: Function) -> Sum:
    return Sum(parts, np.ones(len(parts)))


class Product(Function, tag="product"):
    """Each output of `part`, times the one output of `factor` or its matching one."""

    part: Function
    factor: Function

    def __call__(self, X: Floats) -> Floats:
        return self.part(X) * self.factor(X)

    def width(self, d: int) -> int:
        expect(self.factor.width(d) in (1, width := self.part.width(d)), "product")
        return width


class Columns(Function, tag="columns"):
    start: int
    stop: int

    def __call__(self, X: Floats) -> Floats:
        return X[:, self.start : self.stop]

    def width(self, d: int) -> int:
        expect(0 <= self.start <= self.stop <= d, "columns")
        return self.stop - self.start


class Linear(Function, tag="linear"):
    slopes: Floats  # d x k
    intercept: Floats

    def __call__(self, X: Floats) -> Floats:
        return X @ self.slopes + self.intercept

    def width(self, d: int) -> int:
        expect(self.intercept.ndim == 1 and self.slopes.shape == (d, len(self.intercept)), "line")
        return len(self.intercept)


class Kernels(Function, tag="kernels"):
    """A sum of Matern 3/2 kernels around `centres`, on columns times inverse length scales."""

    inverse_lengths: Floats
    centres: Floats  # m x d, already multiplied
    coefficients: Floats  # m x k

    def __call__(self, X: Floats) -> Floats:
        points, values = X * self.inverse_lengths, np.empty((len(X), self.coefficients.shape[1]))
        for rows in row_blocks(len(X), 2 * len(self.centres)):
            values[rows] = matern(points[rows], self.centres, norms=self._norms) @ self.coefficients
        return values

    def width(self, d: int) -> int:
        m, k = self.coefficients.shape
        expect(m > 0 and self.centres.shape == (m, d), "kernels")
        expect(self.inverse_lengths.shape == (d,), "kernels")
        return k

    @cached_property
    def _norms(self) -> Floats:
        return squared_norms(self.centres)


class NearestDistance(Function, tag="nearest-distance"):
    """To any of `centres`, on columns times their inverse length scales, over a usual distance."""

    inverse_lengths: Floats
    centres: Floats
    usual: float

    def __call__(self, X: Floats) -> Floats:
        points, nearest = X * self.inverse_lengths, np.empty((len(X), 1))
        for rows in row_blocks(len(X), 4 * len(self.centres)):
            nearest[rows, 0] = nearest_distances(points[rows], self.centres)
        return nearest / self.usual

    def width(self, d: int) -> int:
        expect(self.centres.shape[1:] == self.inverse_lengths.shape == (d,), "centres")
        expect(len(self.centres) > 0 and self.usual > 0, "centres")
        return 1


class Trees(Function, tag="trees"):
    """A sum of trees on the given columns, packed as the kernels lay them out."""

    columns: Longs
    words: Longs
    splits: Ints  # each node's place in `columns`
    values: Floats32  # nodes x k
    shapes: Ints

    def __call__(self, X: Floats) -> Floats:
        keys = _learners.tree_keys(np.ascontiguousarray(X), self.columns)
        nodes = self.words, self.splits, self.values
        sums = _learners.sum_trees(*nodes, self.shapes, keys, thread_count())
        return sums[: len(X)]

    def check(self) -> None:
        expect(self.columns.ndim == 1 and self.columns >= 0, "tree columns")
        expect(
            self.words.ndim == self.splits.ndim == 1 and self.shapes.ndim == self.values.ndim == 2,
            "trees",
        )
        expect(len(self.values) == len(self.words) > 0 and np.isfinite(self.values), "trees")
        sound = _learners.trees_are_sound(self.words, self.splits, self.shapes, len(self.columns))
        expect(sound, "trees")

    def width(self, d: int) -> int:
        expect(self.columns < d, "tree columns")
        return self.values.shape[1]


class Mapped(Function, tag="mapped"):
    """The rows with some columns sent through a map of their margins."""

    columns: Longs
    margins: MarginMap

    def __call__(self, X: Floats) -> Floats:
        X = X.copy()
        X[:, self.columns] = self.margins(X[:, self.columns]).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
        return X

    def width(self, d: int) -> int:
        expect(self.columns.shape == (len(self.margins),), "mapped columns")
        expect((self.columns >= 0) & (self.columns < d), "mapped columns")
        return d


class Softmax(Function, tag="softmax"):
    """Class probabilities in proportion to exp(score), or to softplus(score / softness) ** power.

    The second suits scores that are fitted to the classes' indicators by least squares. A share
    `floor` is spread evenly, so that no class is ever quite impossible.
    """

    softness: float = 0.0
    power: float = 1.0
    floor: float = 1e-5

    def __call__(self, X: Floats) -> Floats:
        if self.softness:
            X = np.log(np.logaddexp(0, np.maximum(X / self.softness, -30)))
        return softmax(self.power * X, axis=1) * (1 - self.floor) + self.floor / X.shape[1]

    def width(self, d: int) -> int:
        expect(0 <= self.softness < 1e6 and 0 < self.power < 1e6 and 0 <= self.floor < 1, "link")
        return d


class Log(Function, tag="log"):
    """log(1 + (x - lowest) / offset), with x held between `lowest` and a far limit."""

    lowest: float
    offset: float

    def __call__(self, X: Floats) -> Floats:
        return np.log1p(np.clip(X - self.lowest, 0, 1e12 * self.offset) / self.offset)

    def width(self, d: int) -> int:
        expect(self.offset > 0, "logarithm")
        return d


class Exp(Function, tag="exp"):
    """The mean of exp(x + noise) and exp(x - noise).

    Outside 0 to `ceiling` each goes on as a straight line, so that an extrapolation cannot explode.
    """

    noise: float
    ceiling: float

    def __call__(self, X: Floats) -> Floats:
        logs = np.array([X - self.noise, X + self.noise])
        held = np.clip(logs, 0, self.ceiling)
        return (np.exp(held) * (1 + logs - held)).mean(0)

    def width(self, d: int) -> int:
        expect(0 <= self.ceiling <= 30, "exponential")
        return d


class Clip(Function, tag="clip"):
    """Holds values between two bounds. With some `softness` it never reaches them."""

    low: float
    high: float
    softness: float = 0.0

    def __call__(self, X: Floats) -> Floats:
        return soft_clip(X, self.low, self.high, self.softness)

    def check(self) -> None:
        expect(self.low <= self.high and 0 <= self.softness < np.inf, "bounds")

    def width(self, d: int) -> int:
        return d


def soft_clip(x: Floats, low: float, high: float, softness: float | Floats) -> Floats:
    """`softness` is one number, or one for each row."""
    if not np.any(softness):
        return np.clip(x, low, high)
    rows = np.ascontiguousarray(x if x.ndim == 2 else x[:, None], float)
    return _learners.soft_clip(rows, low, high, np.full(len(x), np.ravel(softness))).reshape(
        x.shape
    )


def affine(slope: float, intercept: float) -> Linear:
    """For one column."""
    return Linear(np.array([[slope]], float), np.array([intercept], float))


def constant(values: Floats) -> Function:
    return chain(Columns(0, 0), Linear(np.empty((0, len(values))), values))
