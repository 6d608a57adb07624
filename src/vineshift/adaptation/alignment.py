"""A map that carries target rows onto the source's distribution."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from .. import _kernels
from .._data.domains import Domains, Rows
from .._data.schema import Schema
from .._io.records import Record, expect
from .._recipe import Recipe
from .._runtime.threads import thread_count
from .._runtime.types import Flags, Floats, Longs
from ..margins.bank import LOW_SCALE, STEP, MarginBank
from ..margins.fit import fit_margins
from ..margins.training import prepare
from ..shift.report import ShiftReport
from ..vine.fitting import Policy, Tree, fit_trees
from ..vine.program import Program, compile_program
from ..vine.structure import check_structure
from .adapt import adapt_vine


class Alignment(Record, tag="alignment"):
    """Each of `columns` goes to the source value with the same normal score.

    With trees, the scores first lose the target's dependence and take on the source's. Beyond
    `reach`, a score up to which both domains have rows, the map continues as a straight line.
    """

    schema: Schema
    report: ShiftReport | None
    columns: Longs
    source: MarginBank | None = None
    target: MarginBank | None = None
    reach: float = 0.0
    source_trees: tuple[Tree, ...] = ()
    target_trees: tuple[Tree, ...] = ()
    clamped: Flags | None = None  # columns that stop at `reach` instead

    def check(self) -> None:
        count = self.columns.size
        expect(self.columns.ndim == 1 and 0 <= self.reach < 10, "alignment")
        expect((self.columns >= 0) & (self.columns < len(self.schema.names)), "aligned columns")
        expect([len(bank or ()) == count for bank in (self.source, self.target)], "margins")
        expect(self.clamped is None or self.clamped.shape == (count,), "aligned columns")
        expect(len(self.source_trees) == len(self.target_trees), "trees")
        for trees in (self.source_trees, self.target_trees):
            check_structure([tree.links for tree in trees], max(count, 1))

    def apply(self, x: Floats) -> Floats:
        """New values for these values of `columns`. Gaps stay gaps."""
        assert self.source is not None and self.target is not None
        (low, high), slopes = self._lines
        held = x.clip(low, high)
        scores = self.target.scores(held).clip(-self.reach, self.reach)
        if self.target_trees:
            # A row with a gap cannot be taken apart, and gets the margins' map alone.
            complete = ~np.isnan(scores).any(0)
            scores[:, complete] = self._recouple(np.ascontiguousarray(scores[:, complete]))
        beyond = (x - held) * np.where(x < held, slopes[0], slopes[1])
        whole, floor = self._whole_numbers
        beyond[:, whole] = np.rint(beyond[:, whole])
        return np.maximum(self.source.values(np.nan_to_num(scores)) + beyond, floor)

    def _recouple(self, scores: Floats) -> Floats:
        source, target = self._programs
        independent = target.kernel.walk(scores, scores, thread_count(), 1, 1, True, None)[1]
        moved = _kernels.ndtr(independent.clip(-4, 4), thread_count())
        source.kernel.generate(moved, self.reach, thread_count())
        return moved

    @cached_property
    def _programs(self) -> list[Program]:
        trees = self.source_trees, self.target_trees
        return [compile_program(layers, len(self.columns)) for layers in trees]

    @cached_property
    def _lines(self) -> tuple[Floats, Floats]:
        """Where the straight lines start in each column, and their slopes: both 2 x columns."""
        assert self.source is not None and self.target is not None
        grid = np.tile([-self.reach, 0, self.reach], (len(self.columns), 1))
        before, after = self.target.values(grid), self.source.values(grid)
        run, rise = np.diff(before, axis=0), np.diff(after, axis=0)
        slopes = (rise / np.where(run > 1e-100 * rise, run, np.inf)).clip(max=1e100)
        starts = before[::2].copy()
        # The values that a discrete column has taken all map to values of the source's.
        discrete = self.target.is_discrete
        starts[:, discrete] = self.target.extremes[:, discrete]
        if self.clamped is not None:
            starts[:, self.clamped], slopes[:, self.clamped] = before[::2, self.clamped], 0
        return starts, slopes

    @cached_property
    def _whole_numbers(self) -> tuple[Flags, Floats]:
        """Which columns the source holds as whole numbers, and 0 or -inf: counts stay counts."""
        assert self.source is not None
        extremes = self.source.extremes
        whole = (self.source.ends[:, STEP] > 0) | self.source.is_discrete & ~(extremes % 1).any(0)
        closed = self.source.ends[:, LOW_SCALE] < 0
        return whole, np.where(whole & closed & (extremes[0] >= -0.5), 0, -np.inf)


def fit_alignment(domains: Domains, columns: list[int], recipe: Recipe, alpha: float) -> Alignment:
    """Align `columns`, which hold numbers. Those that need no change are left out of the map."""
    schema, nothing = domains.schema, np.empty(0, np.int64)
    if domains.target is None:
        return Alignment(schema, None, nothing)
    # A column that one domain lacks has nothing to be matched with.
    known = np.all([~np.isnan(r.X).all(0) for r in (domains.source, domains.target)], axis=0)
    if not (columns := [j for j in columns if known[j]]):
        return Alignment(schema, None, nothing)
    names = tuple(schema.names[j] for j in columns)
    dtypes = tuple(schema.dtypes[j] for j in columns)
    source, target = (replace(r, X=r.X[:, columns]) for r in (domains.source, domains.target))
    part = Domains(Schema(schema.library, names, dtypes), source, target)
    vine, report, source_bank, _ = adapt_vine(part, recipe, alpha, keep_unchanged=True)
    reach = float(-_kernels.ndtri(3 / (min(len(source), len(target), 10_000) + 8)))
    if vine.layers and report.changed_copulas:
        training = prepare(source.X, part.schema, source.weights, detect=recipe.detect)
        links = [tree.links for tree in vine.layers]
        trees = fit_trees(training.scores(source_bank), training, recipe, Policy(), links)
        return Alignment(
            schema, report, np.array(columns), source_bank, vine.bank, reach, trees, vine.layers
        )
    moved = [
        j
        for j in range(len(columns))
        if not np.array_equal(source_bank.single(j).knots, vine.bank.single(j).knots)
    ]
    if not moved:
        return Alignment(schema, report, nothing)
    old, new = (
        _own_values(bank, rows, moved)
        for bank, rows in ((source_bank, source), (vine.bank, target))
    )
    return Alignment(schema, report, np.array(columns)[moved], old, new, reach)


def _own_values(bank: MarginBank, rows: Rows, columns: list[int]) -> MarginBank:
    """Those margins, the discrete ones without the values that only the other domain has."""

    def margin(j: int) -> MarginBank:
        if not bank.is_discrete[j]:
            return bank.single(j)
        return fit_margins(
            prepare(rows.X[:, [j]], Schema.of_array(1), rows.weights, kinds="discrete")
        )

    return MarginBank.join([margin(j) for j in columns])
