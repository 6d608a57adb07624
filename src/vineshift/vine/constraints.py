"""What every training row kept to, so that draws keep to it too. The density does not use it."""

from itertools import combinations

import numpy as np

from .. import _kernels
from .._data.schema import Schema
from .._io.records import Record, expect
from .._runtime.batching import systematic_sample
from .._runtime.types import Flags, Floats, Longs
from ..margins.training import Training
from .formulas import MOST_COLUMNS, Formula, find_formulas
from .heaps import Heap, find_heaps

_PROBES = 128
_FORMULA_ROWS = 256
_SCALES = 10.0 ** np.arange(7)
_FEWEST_DISTINCT = 8  # values, that show a step
_TAIL_OVERSHOOT = 2  # times the width of the outer tenth of the rows, that a draw may lie past them
_EXPECTED = 6  # rows that independent columns would give a pair of values that is never seen
_MOST_PAIRED = 16, 64  # columns, and values of one


class Constraints(Record, tag="constraints"):
    grids: Floats  # 3 x d: a value times the first, less the second, is a multiple of the third
    discrete: Flags
    ends: Floats  # 2 x d, of the training rows
    limits: Floats  # of draws,
    bounds: Floats  # and of those whose conditions lie past the ends
    absent_columns: Longs  # m x 2: pairs of values that never occur together
    absent_values: Floats
    formulas: tuple[Formula, ...]
    heaps: tuple[Heap, ...]

    def check(self) -> None:
        d = self.grids.shape[1]
        expect(
            self.grids.shape == (3, d) and np.isfinite(self.grids) & (self.grids[0] > 0), "steps"
        )
        expect(self.ends.shape == self.limits.shape == self.bounds.shape == (2, d), "limits")
        expect(self.discrete.shape == (d,), "kinds")
        expect(not np.isnan(np.r_[self.ends, self.limits, self.bounds]).any(), "limits")
        expect(
            self.absent_columns.shape == self.absent_values.shape == (len(self.absent_values), 2),
            "pairs",
        )
        used = [
            self.absent_columns.ravel().tolist(),
            *([f.column, *f.inputs.tolist()] for f in self.formulas),
        ]
        used.append([heap.column for heap in self.heaps])
        expect([0 <= j < d for part in used for j in part], "constrained columns")

    def applied(self, X: Floats, free: Flags, rounded: bool = True) -> Floats:
        """Drawn rows with their `free` cells (n x d, or d) made like the data's."""
        held, free = np.array(X, order="C"), np.broadcast_to(free, X.shape)
        rows, columns = np.divmod(_kernels.cells_outside(held, *self.ends), X.shape[1])
        drawn = free[rows, columns]
        loose = np.isin(rows[drawn], rows[~drawn]) if not drawn.all() else False
        rows, columns = rows[drawn], columns[drawn]
        place = (held[rows, columns] > self.ends[1, columns]).astype(int), columns
        end = self.ends[place]
        room = np.where(loose, self.bounds[place], self.limits[place]) - end
        room = np.where(room == 0, 1e-300, room.clip(-1e200, 1e200))
        excess = (held[rows, columns] - end).clip(-20 * abs(room), 20 * abs(room))
        held[rows, columns] = end + room * np.tanh(excess / room)
        if rounded and len(stepped := np.flatnonzero(self.grids[2])):
            nearest = self.rounded(held, stepped)
            held[:, stepped] = np.where(free[:, stepped], nearest, X[:, stepped])
        if not self.formulas:
            return held
        unsolved = free & ~self.discrete
        unsolved[:, [formula.column for formula in self.formulas]] = False
        for formula in reversed(self.formulas):
            self._solve(formula, held, ~free[:, formula.column], unsolved)
        for formula in self.formulas:
            j, derived = formula.column, formula(held)
            set_here = free[:, j]
            # Forcing a sum of levels, such as the last of some indicators, would give it every
            # draw that the others missed. `broken` has those drawn again.
            if self.discrete[j] and formula.kind != "line":
                set_here = set_here & ~free[:, formula.inputs].any(1)
            derived = self._on_grid(derived, j) if self.grids[2, j] else derived
            held[set_here, j] = derived[set_here]
        return held

    def _solve(self, formula: Formula, X: Floats, known: Flags, unsolved: Flags) -> None:
        """Where the output is known, move the drawn input that has the largest part in it."""
        rows = np.flatnonzero(known & unsolved[:, formula.inputs].any(1))
        spans = np.ptp(self.ends, axis=0)[formula.inputs]
        parts = (
            spans * np.abs(formula.parameters[1:]) if formula.kind == "sum" else np.ones_like(spans)
        )
        places = (unsolved[np.ix_(rows, formula.inputs)] * parts).argmax(1)
        for place in np.unique(places).tolist():
            own, k = rows[places == place], formula.inputs[place]
            values = formula.solved(X[own], place)
            X[own, k] = self._on_grid(values, k) if self.grids[2, k] else values
        unsolved[np.ix_(rows, formula.inputs)] = False

    def rounded(self, X: Floats, columns: Longs, bounds: Floats | None = None) -> Floats:
        """Those columns at their nearest step within `bounds`, which is 2 x any x d."""
        low, high = (self.bounds if bounds is None else bounds)[..., columns]
        nearest = self._on_grid(X[:, columns], columns)
        step = self.grids[2, columns] / self.grids[0, columns]
        nearest = self._on_grid(
            nearest + step * (1.0 * (nearest < low) - (nearest > high)), columns
        )
        return np.where(
            (X[:, columns] == self.ends[:, None, columns]).any(0), X[:, columns], nearest
        )

    def broken(self, X: Floats, free: Flags) -> Flags:
        """The rows that could not be the data's, through cells that were drawn."""
        free, wrong = np.broadcast_to(free, X.shape), np.zeros(len(X), bool)
        for pair in map(list, sorted(set(map(tuple, self.absent_columns.tolist())))):
            absent = self.absent_values[(self.absent_columns == pair).all(1)]
            wrong |= np.isin(X[:, pair] @ [1, 1j], absent @ [1, 1j]) & free[:, pair].any(1)
        for formula in self.formulas:
            used, j = [formula.column, *formula.inputs], formula.column
            beyond = (X[:, used] < self.bounds[0, used]) | (X[:, used] > self.bounds[1, used])
            wrong |= (free[:, used] & beyond).any(1)
            if self.discrete[j]:
                agrees = np.abs(formula(X) - X[:, j]) <= 1e-4 * np.ptp(self.ends[:, j])
                wrong |= free[:, used].any(1) & ~agrees
        return wrong

    def _on_grid(self, x: Floats, columns: Longs | int) -> Floats:
        scale, origin, step = self.grids[:, columns]
        return (np.rint((x * scale - origin) / step) * step + origin) / scale


def find_constraints(training: Training, schema: Schema) -> Constraints:
    ordered, (d, n) = training.ordered, training.columns.shape
    present = np.full(d, n)
    for j in np.flatnonzero(np.isnan(ordered[:, -1])).tolist():
        present[j] = np.count_nonzero(ordered[j] == ordered[j])
    places = (np.linspace(0, 1, _PROBES + 1) * (present[:, None] - 1)).astype(np.int64)
    probes = np.take_along_axis(ordered, places, 1)
    discrete, bounds = np.zeros(d, bool), np.tile([[-np.inf], [np.inf]], d)
    for j, support in training.supports.items():
        discrete[j], bounds[:, j] = not support.smooth, support.bounds
    ends, inner = probes[:, [0, -1]].T, probes[:, [_PROBES // 10, -1 - _PROBES // 10]].T
    # Quantities that have never been negative, and shares, stay so.
    positive = ends[0] >= 0
    bounds[0, positive] = np.maximum(bounds[0], ends[0] / 1000)[positive]
    top = np.select([ends[1] <= 1, ends[1] <= 100], [1, 100], np.inf)
    crowded = positive & (top - ends[1] < ends[1] - inner[1])
    bounds[1, crowded] = np.minimum(bounds[1], top)[crowded]
    overshoot = _TAIL_OVERSHOOT * np.maximum(np.abs(ends - inner), np.ptp(ends, axis=0) / 10)
    limits = (ends + overshoot * [[-1], [1]]).clip(*bounds)
    grids = _grids(probes, np.array([name.lower().startswith("float32") for name in schema.dtypes]))
    grids[2, discrete] = 0
    whole = np.isin(np.arange(d), [j for j, own in training.supports.items() if own.whole])
    grids[2, (grids[0] == 1) & ~whole] = 0  # `kinds` made these measurements
    formulas: tuple[Formula, ...] = ()
    if 1 < d <= MOST_COLUMNS:
        formulas = _formulas(training.columns, grids[2] / grids[0], discrete, schema)
    heaps = find_heaps(training.columns, training.weights, ends, grids[2] / grids[0])
    # Redrawing rows that break a sum of levels would move those levels' shares.
    summed = [f for f in formulas if discrete[f.column] and f.kind != "line"]
    for j in sorted({int(j) for f in summed for j in (f.column, *f.inputs) if discrete[j]}):
        step = np.diff(training.supports[j].atoms).min()
        if ends[1, j] - ends[0, j] < _PROBES * step:
            heaps += (Heap.of(j, training.columns[j], training.weights, float(step)),)
    pairs = _absent_pairs(training.columns, np.flatnonzero(discrete))
    return Constraints(
        grids=grids, discrete=discrete, ends=np.ascontiguousarray(ends), limits=limits,
        absent_columns=pairs[:, :2].astype(np.int64), absent_values=pairs[:, 2:].copy(),
        bounds=bounds, formulas=formulas, heaps=heaps,
    )  # fmt: skip


def _grids(probes: Floats, single: Flags) -> Floats:
    """From sorted values of each column, the coarsest decimal grid that holds them all."""
    grids = np.tile([[1.0], [0], [0]], len(probes))
    error = np.where(single, 1e-7, 1e-14)[:, None]

    def on_grid(scaled: Floats, error: Floats) -> Flags:
        slack = error * np.abs(scaled)
        return np.asarray(((np.abs(scaled - np.rint(scaled)) <= slack) & (slack < 0.05)).all(-1))

    few = probes[:, 3 :: _PROBES // 4, None].transpose(2, 0, 1) * _SCALES[:, None, None]
    for j in np.flatnonzero(on_grid(few, error).any(0) | (np.abs(probes[:, -1]) > 1e12)).tolist():
        values = np.unique(probes[j])[1:-1]  # a floor or a cap, such as 500,001, may be off it
        if len(values) < _FEWEST_DISTINCT:
            continue
        fits = on_grid(_SCALES[:, None] * values, error[j])
        fits[0] |= not single[j] and not (values % 1).any() and np.abs(values).max() < 2.0**62
        if fits.any():
            whole = np.rint(values * (scale := _SCALES[fits.argmax()])).astype(np.int64)
            grids[:, j] = scale, whole[0] % (step := np.gcd.reduce(np.diff(whole))), step
    return grids


def _formulas(
    columns: Floats, steps: Floats, discrete: Flags, schema: Schema
) -> tuple[Formula, ...]:
    rows = columns[:, systematic_sample(columns.shape[1], 64 * _FORMULA_ROWS)]
    rows = rows[:, ~np.isnan(rows.sum(0))].T
    if len(rows) < 25:
        return ()
    nominal = np.isin(np.arange(len(columns)), list(schema.category_of))
    few = rows[systematic_sample(len(rows), _FORMULA_ROWS)]
    if not find_formulas(few, few.T, steps, discrete, nominal):  # most tables end here
        return ()
    return find_formulas(rows, columns, steps, discrete, nominal)


def _absent_pairs(columns: Floats, discrete: Longs) -> Floats:
    """Rows of two columns and their two values."""
    coded, found = {}, [np.empty((0, 4))]
    for j in discrete[: _MOST_PAIRED[0]].tolist():
        values = np.unique(columns[j][columns[j] == columns[j]])
        if 1 < len(values) <= _MOST_PAIRED[1]:
            coded[j] = values, np.searchsorted(values, columns[j])
    for (a, (first, u)), (b, (second, v)) in combinations(coded.items(), 2):
        shape = len(first) + 1, len(second) + 1
        counts = np.bincount(u * shape[1] + v, minlength=shape[0] * shape[1]).reshape(shape)[
            :-1, :-1
        ]
        expected = np.outer(counts.sum(1), counts.sum(0)) / max(int(counts.sum()), 1)
        i, k = np.nonzero((counts == 0) & (expected >= _EXPECTED))
        found.append(np.column_stack([np.full_like(i, a), np.full_like(i, b), first[i], second[k]]))
    return np.concatenate(found)
