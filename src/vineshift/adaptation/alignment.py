"""A map that carries target rows onto the source's distribution."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from .. import _kernels
from .._data.domains import Domains, Rows
from .._data.schema import Schema
from .._io.records import Record, expect
from .._recipe import Recipe
from .._runtime.threads import thread_count
from .._runtime.types import Floats, Longs
from ..margins.bank import MarginBank
from ..margins.fit import fit_margins
from ..margins.training import prepare
from ..shift.report import ShiftReport
from ..vine.fitting import Policy, Tree, fit_trees
from ..vine.program import Program, compile_program
from ..vine.structure import check_structure
from .adapt import adapt_vine
from .margin_map import MarginMap
from .margins import moved_margins
from .standards import Transfer


class Alignment(Record, tag="alignment"):
    """A map of the margins of `columns`.

    With trees, the normal scores also lose the target's dependence and take on the source's.
    """

    schema: Schema
    report: ShiftReport | None
    columns: Longs
    margins: MarginMap | None = None
    source_trees: tuple[Tree, ...] = ()
    target_trees: tuple[Tree, ...] = ()
    transfer: Transfer | None = None  # from standards, in place of the margins

    def check(self) -> None:
        count = self.columns.size
        mapped = self.transfer.columns if self.transfer else self.margins or ()
        expect(self.columns.ndim == 1 and len(mapped) == count, "alignment")
        expect((self.columns >= 0) & (self.columns < len(self.schema.names)), "aligned columns")
        expect(len(self.source_trees) == len(self.target_trees), "trees")
        for trees in (self.source_trees, self.target_trees):
            check_structure([tree.links for tree in trees], max(count, 1))

    def apply(self, x: Floats) -> Floats:
        """New values of `columns`. A row with a gap gets the margins' map alone."""
        if self.transfer is not None:
            return self.transfer.apply(x)
        assert self.margins is not None
        return self.margins(x, self._recouple if self.target_trees else None)

    def _recouple(self, scores: Floats) -> Floats:
        assert self.margins is not None
        source, target = self._programs
        independent = target.innovations(scores, scores)
        moved = _kernels.ndtr(independent.clip(-4, 4), thread_count())
        source.kernel.generate(moved, self.margins.reach, thread_count())
        return moved

    @cached_property
    def _programs(self) -> list[Program]:
        trees = self.source_trees, self.target_trees
        return [compile_program(layers, len(self.columns)) for layers in trees]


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
    vine, report, source_bank, *_ = adapt_vine(part, recipe, alpha, keep_unchanged=True)
    reach = float(-_kernels.ndtri(3 / (min(len(source), len(target), 10_000) + 8)))
    if vine.layers and report.changed_copulas:
        training = prepare(source.X, part.schema, source.weights, detect=recipe.detect)
        links = [tree.links for tree in vine.layers]
        trees = fit_trees(training.scores(source_bank), training, recipe, Policy(), links)
        margins = MarginMap(source_bank, vine.bank, reach, np.full(len(columns), np.nan))
        return Alignment(
            schema, report, np.array(columns), margins, source_trees=trees, target_trees=vine.layers
        )
    moved = moved_margins(source_bank, vine.bank).tolist()
    if not moved:
        return Alignment(schema, report, nothing)
    old, new = (
        _own_values(bank, rows, moved)
        for bank, rows in ((source_bank, source), (vine.bank, target))
    )
    return Alignment(
        schema,
        report,
        np.array(columns)[moved],
        MarginMap(old, new, reach, np.full(len(moved), np.nan)),
    )


def _own_values(bank: MarginBank, rows: Rows, columns: list[int]) -> MarginBank:
    """Those margins, the discrete ones without the values that only the other domain has."""

    if not bank.is_discrete[columns].any():
        return bank.take(columns)

    def margin(j: int) -> MarginBank:
        if not bank.is_discrete[j]:
            return bank.single(j)
        return fit_margins(
            prepare(rows.X[:, [j]], Schema.of_array(1), rows.weights, kinds="discrete")
        )

    return MarginBank.join([margin(j) for j in columns])
