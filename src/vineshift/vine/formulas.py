"""Columns that are exact functions of others, to within their rounding."""

from __future__ import annotations

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Literal

import numpy as np

from .._io.records import Record, expect, expect_finite
from .._runtime.types import Flags, Floats, Longs

MOST_COLUMNS = 64
_SPARE_ROWS = 20  # beyond a formula's parameters, that must bear it out
_ROWS_PER_LEVEL = 4
_POINTS = 256  # of a curve: so many evenly spread, and up to so many where the rows are
_CLOSE = 2e-3  # the share of a column's variance that a formula may leave to rounding
_ROUNDING = 0.6  # of a step: half, and a little for the error of the coefficients
_EXACT = 1e-5  # of a column's spread


class Formula(Record, tag="formula"):
    """A weighted sum of the inputs, a product of their powers, or a broken line of one of them."""

    column: int
    kind: Literal["sum", "product", "line"]
    inputs: Longs
    parameters: Floats  # a constant and then each input's; or for a line, its 2 x k points

    def check(self) -> None:
        count, shape = len(self.inputs), self.parameters.shape
        expect(shape == ((2, shape[-1]) if self.kind == "line" else (count + 1,)), "formula")
        expect(self.inputs.ndim == 1 and count > 0 and shape[-1] > 0, "formula")
        expect_finite(self)

    def __call__(self, X: Floats) -> Floats:
        inputs = X[:, self.inputs]
        if self.kind == "line":
            return np.interp(inputs[:, 0], *self.parameters)
        if self.kind == "sum":
            return self.parameters[0] + inputs @ self.parameters[1:]
        logs = self.parameters[0] + np.log(np.abs(inputs) + 1e-300) @ self.parameters[1:]
        return np.exp(logs.clip(max=340)) * (logs > -340)


def find_formulas(X: Floats, steps: Floats, discrete: Flags, nominal: Flags) -> tuple[Formula, ...]:
    """From complete rows, in an order in which they can be applied."""
    found: dict[int, Formula] = {}
    varies = np.ptp(X, axis=0) > 0
    for formula in _candidates(X, varies & ~nominal, varies & discrete):
        j = formula.column
        slack = max(_ROUNDING * steps[j] * (not discrete[j]), _EXACT * np.ptp(X[:, j]))
        if j not in found and np.abs(formula(X) - X[:, j]).max() <= slack:
            try:
                _ordered(found | {j: formula})
            except CycleError:
                continue
            if not any(_same_relation(formula, other) for other in found.values()):
                private = formula.kind == "line" and not discrete[formula.inputs[0]]
                found[j] = _without_rows(formula) if private else formula
    return _ordered(found)


def _without_rows(line: Formula) -> Formula:
    """The same curve through points that are no row's, since a saved model must hold none."""
    from scipy.interpolate import PchipInterpolator

    x, y = line.parameters
    shares = (x - x[0]) / (x[-1] - x[0])
    distinct = np.diff(shares, prepend=-1) > 1e-12
    groups = np.array_split(shares, max(min(len(x) // _ROWS_PER_LEVEL, _POINTS), 1))
    places = np.unique([*np.linspace(0, 1, _POINTS), *(group.mean() for group in groups)])
    curve = PchipInterpolator(shares[distinct], y[distinct])(places)
    return line.replace(parameters=np.array([x[0] + places * (x[-1] - x[0]), curve]))


def _same_relation(a: Formula, b: Formula) -> bool:
    return {a.column, *a.inputs} == {b.column, *b.inputs}


def _ordered(found: dict[int, Formula]) -> tuple[Formula, ...]:
    order = TopologicalSorter({j: formula.inputs.tolist() for j, formula in found.items()})
    return tuple(found[j] for j in order.static_order() if j in found)


def _candidates(X: Floats, numeric: Flags, discrete: Flags) -> Iterator[Formula]:
    """The likeliest first: those with positive coefficients, and for later columns."""
    fits = list(_linear(X, np.flatnonzero(numeric), "sum"))
    nonzero = np.flatnonzero(numeric & X.all(0) & (np.ptp(np.abs(X), axis=0) > 0))
    fits += _linear(np.log(np.abs(X) + 1e-300), nonzero, "product")
    yield from sorted(fits, key=lambda f: (len(f.inputs), f.parameters[1:].min() < 0, -f.column))
    yield from _lines(X, numeric, discrete)


def _linear(X: Floats, columns: Longs, kind: Literal["sum", "product"]) -> Iterator[Formula]:
    if len(columns) < 2:
        return
    Z = X[:, columns] - X[:, columns].mean(0)
    Z /= np.abs(Z).max(0)
    Z /= np.linalg.norm(Z, axis=0)
    R, most = Z.T @ Z, len(X) - _SPARE_ROWS
    precision = np.linalg.inv(R + 1e-11 * np.eye(len(R)))
    for j in np.flatnonzero(precision.diagonal() > 1 / _CLOSE).tolist():
        # The best one, the best two, and all that have a part in it.
        r, others = np.delete(R[j], j), np.delete(np.arange(len(R)), j)
        among = R[np.ix_(others, others)]
        both = r**2 + r[:, None] ** 2 - 2 * among * np.outer(r, r)
        both = both / (1 - among**2 + 1e-13) * (among**2 < 1 - 1e-10)
        parts = np.abs(precision[j, others]) / precision[j, j]
        two = np.unique(np.unravel_index(both.argmax(), both.shape))
        for chosen in (others[[np.abs(r).argmax()]], others[two], others[parts > 1e-3]):
            if 0 < len(chosen) < most:
                yield from _fitted(X, columns[j], columns[chosen], kind)


def _fitted(X: Floats, j: int, inputs: Longs, kind: Literal["sum", "product"]) -> Iterator[Formula]:
    """With the slopes rounded to halves, and as least squares has them."""
    centred, y = X[:, inputs] - X[:, inputs].mean(0), X[:, j]
    sizes = np.abs(centred).max(0)
    slopes = np.linalg.lstsq(centred / sizes, y - y.mean())[0] / sizes
    for chosen in (np.rint(2 * slopes) / 2, slopes):
        if chosen.all():
            constant = np.median(y - X[:, inputs] @ chosen)
            yield Formula(int(j), kind, inputs, np.r_[constant, chosen])


def _lines(X: Floats, numeric: Flags, discrete: Flags) -> Iterator[Formula]:
    """Any function of a discrete column, and a monotone one of another."""
    orders = np.argsort(X, axis=0, kind="stable")
    for k in np.flatnonzero(numeric | discrete).tolist():
        # The first rows in this column's order rule out nearly all others.
        steps = np.diff(X[orders[: 2 * _SPARE_ROWS, k]], axis=0)
        tied = steps[:, k] == 0
        possible = ~steps[tied].any(0) & (numeric | discrete)
        if not discrete[k]:
            possible &= ((steps > 0) | tied[:, None]).all(0) | ((steps < 0) | tied[:, None]).all(0)
        for j in np.flatnonzero(possible).tolist():
            x, first = np.unique(X[:, k], return_index=True)
            rises = np.diff(X[first, j])
            enough = len(X) >= _ROWS_PER_LEVEL * len(x) + _SPARE_ROWS
            if j != k and (enough if discrete[k] else (rises > 0).all() or (rises < 0).all()):
                yield Formula(j, "line", np.array([k]), np.array([x, X[first, j]]))
