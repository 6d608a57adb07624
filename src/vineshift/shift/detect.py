"""Which margins and pair copulas differ between a source table and a target table."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._data.domains import Domains, Rows, read_domains
from .._data.frames import computed, in_memory
from .._data.index import in_row_order
from .._data.labels import holds_text
from .._data.levels import with_ordered_levels
from .._data.schema import Schema
from .._data.text import seldom_repeats
from .._recipe import Recipe, recipe_for
from .._runtime.blas import thread_limits
from .._runtime.checks import check_count, check_effect, check_fraction, check_option
from .._runtime.types import Flags, Floats, Ints
from ..vine.structure import Links, edge_labels, maximum_spanning_trees
from . import response, stretches
from .comparison import compare_copulas, compare_margins
from .evidence import Evidence
from .features import BINS
from .policy import walk_trees
from .ranks import Ranks
from .report import CONTROLS, LevelShares, ShiftReport

_SHARED = 0.02  # below this p-value, each domain reaches the next tree through its own factor
_FEW_VALUES = 6  # a numeric column with no more is described by their shares


def detect_shift(
    X_source: Any,
    X_target: Any,
    alpha: float = 0.05,
    *,
    y_source: Any = None,
    y_target: Any = None,
    max_trees: int = 1,
    groups: Any = None,
    block_length: int | None = None,
    min_effect: float = 0.0,
    control: str = "familywise",
) -> ShiftReport:
    """Find which columns changed, and which pairs of columns now relate differently.

    Each margin and each pair copula of a vine gets an MMD test. A copula is tested on each
    domain's own ranks, so a sensor that merely reads differently changes its margin alone.

    Parameters
    ----------
    X_source, X_target : array or data frame
        Data frames are matched by column name. Text, ties and gaps are allowed. Keep the rows in
        the order in which they were recorded, so that dependence between them can be measured.
    alpha : float
        Bounds the chance of any false alarm in the whole report.
    y_source, y_target : array, optional
        A response, of numbers or of text classes, with NaN for an unlabelled row. It is tested as
        one more column, and the report says whether the inputs still explain it.
    max_trees : int
        Trees after the first test pairs with other columns held fixed. 0 tests margins alone.
    groups : array or pair of arrays, optional
        Labels of rows that belong together (patients, batches), for the source's rows and then the
        target's. Only different groups are taken to be independent.
    block_length : int, optional
        Blocks of this many consecutive rows are taken to be nearly independent; 1 says that rows
        are. By default it is measured for each column.
    min_effect : float
        Smaller changes are not reported as changes, however certain.
    control : "familywise" or "fdr"
        With "fdr", `alpha` bounds the expected share of false alarms among the factors flagged.

    Returns
    -------
    ShiftReport
    """
    if (y_source is None) != (y_target is None):
        raise ValueError("give both y_source and y_target, or neither")
    if groups is not None and block_length is not None:
        raise ValueError("give groups or block_length, not both")
    X_source, X_target = in_memory(X_source, "X_source"), in_memory(X_target, "X_target")
    y_source = computed(y_source)
    if isinstance(groups, tuple | list) and len(groups) == 2 and np.ndim(groups[0]) == 1:
        groups = _stacked_groups(groups, {"X_source": X_source, "X_target": X_target})
    domains = read_domains(
        X_source,
        y_source,
        X_target=X_target,
        y_target=y_target,
        groups=groups,
        classes=y_source is not None and holds_text(y_source),
        names=("X_source", "y_source"),
    )
    options = {"block_length": block_length, "min_effect": min_effect, "control": control}
    with thread_limits(None):
        return shift_report(domains, alpha, check_count(max_trees, "max_trees"), **options)


def shift_report(domains: Domains, alpha: float, max_trees: int = 1, **options: Any) -> ShiftReport:
    """`detect_shift` for tables that have been read."""
    tests = ShiftTests(with_ordered_levels(domains), alpha, **options)
    if max_trees == 1:
        tests.add_tree(tests.strongest_pairs())
    else:
        tests.add_vine(recipe_for("auto", max_trees))
    return tests.report()


class ShiftTests:
    """The tests of one pair of domains: the margins at once, then copulas a tree at a time.

    A response is the last column. Its gaps are unlabelled rows, and no evidence of anything.
    """

    def __init__(
        self,
        domains: Domains,
        alpha: float = 0.05,
        *,
        block_length: int | None = None,
        min_effect: float = 0.0,
        control: str = "familywise",
    ) -> None:
        self.alpha = check_fraction(alpha, "alpha")
        self.control = check_option(control, "control", CONTROLS)
        self.min_effect = check_effect(min_effect)
        if block_length is not None:
            block_length = check_count(block_length, "block_length", 1)
        assert domains.target is not None
        schema, self._block_length = domains.schema, block_length
        self._sizes = len(domains.source), len(domains.target)
        source, target = _unweighted(domains.source), _unweighted(domains.target)
        self._domains = replace(domains, source=source, target=target)
        self.schema = domains.schema_with_response
        self._response = [] if source.y is None else [len(schema.names)]
        self._groups = None
        if source.groups is not None and target.groups is not None:
            self._groups = source.groups, target.groups
        self._values = [source.with_response(), target.with_response()]
        self._columns = Ranks(
            *self._values,
            nominal=self.schema.nominal,
            optional=self._response,
            groups=self._groups,
            block_length=block_length,
        )
        self._scan = stretches.scan_margins(self._columns)
        self._evidence = [self._scan.joined_with(compare_margins(self._columns))]
        self._is_sorted = self._columns.dependence.was_sorted or self._scan.is_sorted
        self._pairs = [np.empty((0, 2), np.int32)]
        self._tau = [np.empty((0, 2))]
        self._given: list[tuple[int, ...]] = []

    def strongest_pairs(self) -> Ints:
        """A maximum spanning tree on both domains' rank correlations: (d - 1) x 2."""
        weights = self._columns.strengths()
        members, sizes = np.arange(len(weights), dtype=np.int32), np.array([len(weights)], np.int32)
        return np.column_stack(maximum_spanning_trees(weights.ravel(), members, sizes))

    def add_tree(self, pairs: Ints) -> None:
        """Test unconditional pairs of columns (E x 2)."""
        self._add(pairs, [()] * len(pairs), self._columns, pairs)

    def add_vine(
        self,
        recipe: Recipe,
        source_structure: bool = False,
        structure: Sequence[Links] | None = None,
    ) -> list[Links]:
        """Test the trees of a vine that `recipe` fits, and return them.

        Unless given, they are chosen on both domains' rows, or with `source_structure` on the
        source's; then call `allow_for_source_structure`.
        """
        block_length = 1 if self._columns.dependence.was_sorted else self._block_length
        n = self._columns.sizes[0]

        def test(trees: Sequence[Links], scores: Floats) -> Flags:
            labels = edge_labels(trees)[-1]
            pairs = np.array([label[:2] for label in labels], np.int32)
            if len(trees) == 1:
                self.add_tree(pairs)
            else:
                sides = Ranks(
                    scores[:, :n].T, scores[:, n:].T, groups=self._groups, block_length=block_length
                )
                slots = np.arange(len(scores)).reshape(-1, 2)
                self._add(pairs, [label[2] for label in labels], sides, slots)
            return self._evidence[-1].pvalue > _SHARED

        shared = self._evidence[0].pvalue > _SHARED
        return walk_trees(self._values, shared, test, recipe, source_structure, structure)

    def allow_for_source_structure(self) -> None:
        """Charge for trees that were chosen on the source, which favours pairs it overstates.

        A pair that both domains' rows would not have chosen stands for all its rivals.
        """
        fair = set(map(tuple, np.sort(self.strongest_pairs(), axis=1).tolist()))
        for tree in range(1, len(self._pairs)):
            evidence, pairs = self._evidence[tree], self._pairs[tree].tolist()
            favoured = [tree > 1 or tuple(pair) not in fair for pair in pairs]
            rivals = np.where(favoured, (len(pairs) + 1) / 2, 1)
            self._evidence[tree] = evidence.replace(pvalue=np.minimum(evidence.pvalue * rivals, 1))

    @property
    def evidence(self) -> Evidence:
        """Of the margins, and then of the pairs added so far."""
        return Evidence.joined(self._evidence)

    def report(self) -> ShiftReport:
        """The report on all factors so far, and on the response's relation to the inputs."""
        columns, dependence, relation = self._columns, self._columns.dependence, None
        in_order = dependence.in_order and not self._scan.is_sorted
        if self._response:
            block_length = 1 if self._is_sorted else self._block_length
            serial = bool(dependence.block_lengths[-1] > 1)
            relation = response.compare_response(
                self._domains, block_length, serial, in_order, self.alpha, self.min_effect
            )
        quartiles = columns.quartiles[:, :, 1:4].copy()
        quartiles[list(self.schema.category_of)] = np.nan
        missing = columns.counts[:, :, BINS] / columns.sizes
        missing[self._response] = 0
        few = np.count_nonzero(columns.counts[:, :, :BINS].sum(1), axis=1) <= _FEW_VALUES
        few[list(self.schema.category_of)] = True
        levels = (_level_shares(self.schema, self._values, j) for j in np.flatnonzero(few).tolist())
        report = ShiftReport(
            columns=self.schema.names,
            pairs=np.concatenate(self._pairs),
            given=tuple(self._given),
            evidence=self.evidence,
            alpha=self.alpha,
            control=self.control,
            min_effect=self.min_effect,
            sizes=self._sizes,
            quartiles=quartiles,
            missing=missing,
            levels=tuple(shares for shares in levels if shares is not None),
            tau=np.concatenate(self._tau),
            block_lengths=dependence.block_lengths,
            grouped=self._groups is not None,
            was_sorted=self._is_sorted,
            stretches=np.vstack(
                [self._scan.stretches, np.tile(stretches.WHOLE, (len(self._given), 1))]
            ),
            factor_share=1.0 if relation is None else 1 - response.LEVEL_SHARE,
            response=relation,
        )
        if in_order:
            for edge in np.flatnonzero(report.changed[len(report.columns) :]).tolist():
                if not self._given[edge]:
                    found = stretches.locate_pair(columns, *report.pairs[edge])
                    report.stretches[len(report.columns) + edge] = found
        return report

    def _add(
        self,
        pairs: Ints,
        given: Sequence[tuple[int, ...]],
        ranks: Ranks,
        slots: np.ndarray,
    ) -> None:
        if not len(pairs):
            return
        self._evidence.append(compare_copulas(ranks, slots))
        self._pairs.append(np.sort(pairs, axis=1).astype(np.int32))
        self._given += given
        self._tau.append(ranks.taus(slots))


def _stacked_groups(groups: Sequence[Any], tables: dict[str, Any]) -> np.ndarray:
    parts = []
    for labels, (name, X) in zip(groups, tables.items(), strict=True):
        parts.append(in_row_order(labels, "groups", X))
        if np.shape(parts[-1]) != X.shape[:1]:
            raise ValueError(f"groups must have one label for each row of {name}")
    return np.concatenate(parts)


def _unweighted(rows: Rows) -> Rows:
    """Rows that make an unweighted sample: each is kept with a chance in step with its weight."""
    if rows.weights is None:
        return rows
    # A few very heavy rows would otherwise leave almost nothing.
    heavy = np.quantile(rows.weights, 0.95, method="higher")
    return rows[np.random.default_rng(0).random(len(rows)) * heavy < rows.weights]


def _level_shares(schema: Schema, values: list[Floats], column: int) -> LevelShares | None:
    sides = [side[~np.isnan(side[:, column]), column] for side in values]
    distinct = np.unique(np.concatenate(sides))
    if column in schema.category_of:
        levels = tuple(schema.category_of[column].levels[int(code)] for code in distinct)
    elif 0 < len(distinct) <= _FEW_VALUES:
        levels = tuple(int(x) if x.is_integer() and abs(x) < 1e15 else x for x in distinct.tolist())
    else:
        return None
    counts = np.array([np.bincount(np.searchsorted(distinct, s), None, len(levels)) for s in sides])
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    # Many levels that occur once each name individuals.
    once = counts.sum(0) == 1
    kept = np.flatnonzero(~once) if seldom_repeats(int(once.sum()), 0) else np.arange(len(levels))
    return LevelShares(column, tuple(levels[k] for k in kept), shares[:, kept])
