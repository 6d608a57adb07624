"""Columns that are exact functions of others, to within their rounding."""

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
            return _on_line(inputs[:, 0], *self.parameters)
        if self.kind == "sum":
            return self.parameters[0] + inputs @ self.parameters[1:]
        logs = self.parameters[0] + np.log(np.abs(inputs) + 1e-300) @ self.parameters[1:]
        return np.exp(logs.clip(max=340)) * (logs > -340)

    def solved(self, X: Floats, place: int) -> Floats:
        """The value of the input at that place that gives each row's output."""
        output, own = X[:, self.column], X[:, self.inputs[place]]
        if self.kind == "line":
            x, y = self.parameters[:, np.argsort(self.parameters[1])]
            return _on_line(output, y, x)
        slope = self.parameters[1 + place]
        if self.kind == "sum":
            return own + (output - self(X)) / slope
        logs = np.log(np.abs([own, output, self(X)]) + 1e-300)
        return np.sign(own) * np.exp((logs[0] + (logs[1] - logs[2]) / slope).clip(-340, 340))


def _on_line(at: Floats, x: Floats, y: Floats) -> Floats:
    """Through those points, and straight on past both ends."""
    found = np.interp(at, x, y)
    for end, inner, beyond in ((0, 1, at < x[0]), (-1, -2, at > x[-1])):
        if len(x) > 1 and x[end] != x[inner]:
            found[beyond] += (at[beyond] - x[end]) * (y[end] - y[inner]) / (x[end] - x[inner])
    return found


def find_formulas(
    complete: Floats, columns: Floats, steps: Floats, discrete: Flags, nominal: Flags
) -> tuple[Formula, ...]:
    """In an order in which they can be applied.

    Some `complete` rows suggest each, and every row of `columns` that has its cells must agree.
    """
    found: dict[int, Formula] = {}
    varies = np.ptp(complete, axis=0) > 0
    for formula in _candidates(complete, varies & ~nominal, varies & discrete):
        j, k = formula.column, formula.inputs[0]
        step = steps[j] * (not discrete[j])
        if j in found or not _holds(formula, complete, step):
            continue
        X = columns.T[~np.isnan(columns[[j, *formula.inputs]].sum(0))]
        if formula.kind == "line":
            formula = _line(X, k, j)
        is_curve = formula.kind == "line" and not discrete[k]
        if not _holds(formula, X, step) or (is_curve and not _monotone(formula)):
            continue
        try:
            _ordered(found | {j: formula})
        except CycleError:
            continue
        if not any(_same_relation(formula, other) for other in found.values()):
            found[j] = _without_rows(formula) if is_curve else formula
    return _ordered(found)


def _holds(formula: Formula, X: Floats, step: float) -> bool:
    y = X[:, formula.column]
    low, middle, high = np.quantile(y, [0.05, 0.5, 0.95])
    slack = _EXACT * (np.abs(y - middle) + high - low) + 1e-13 * np.abs(X[:, formula.inputs]).max()
    return bool((np.abs(formula(X) - y) <= np.maximum(slack, _ROUNDING * step)).all())


def _line(X: Floats, k: int, j: int) -> Formula:
    x, first = np.unique(X[:, k], return_index=True)
    return Formula(j, "line", np.array([k]), np.array([x, X[first, j]]))


def _monotone(line: Formula) -> bool:
    rises = np.diff(line.parameters[1])
    return bool((rises > 0).all() or (rises < 0).all())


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
        if (np.abs(chosen) * sizes > _EXACT * np.ptp(y)).all():
            constant = np.median(y - X[:, inputs] @ chosen)
            yield Formula(int(j), kind, inputs, np.r_[constant, chosen])


def _lines(X: Floats, numeric: Flags, discrete: Flags) -> Iterator[Formula]:
    """Any function of a discrete column, and a monotone one of another."""
    usable, count = numeric | discrete, min(2 * _SPARE_ROWS, len(X))
    # The first rows in a column's order rule out nearly all others.
    steps = np.diff(X[np.argsort(X, axis=0, kind="stable")[:count]], axis=0)
    tied = np.diagonal(steps, axis1=1, axis2=2)[:, :, None] == 0
    possible = ~(tied & (steps != 0)).any(0) & usable & usable[:, None]
    possible &= discrete[:, None] | ((steps > 0) | tied).all(0) | ((steps < 0) | tied).all(0)
    np.fill_diagonal(possible, False)
    for k, j in np.argwhere(possible).tolist():
        line = _line(X, k, j)
        enough = len(X) >= _ROWS_PER_LEVEL * line.parameters.shape[1] + _SPARE_ROWS
        if enough if discrete[k] else _monotone(line):
            yield line
