"""From two domains to the target's vine and the report on what changed."""

from typing import Any, NamedTuple

import numpy as np

from .._data.domains import Domains, Rows, stacked_weights
from .._recipe import Recipe
from .._rows.folds import make_folds
from .._runtime.types import Flags, Longs
from ..margins.bank import HIGH_SCALE, LOW_SCALE, MarginBank
from ..margins.training import Training, prepare
from ..shift.detect import ShiftTests
from ..shift.evidence import UNCHANGED
from ..shift.report import ShiftReport
from ..vine.constraints import find_constraints
from ..vine.fitting import fit_vine
from ..vine.model import Vine
from ..vine.selection import select_tree
from ..vine.structure import Links, read_structure
from .blending import FOLDS
from .replacing import Replacing
from .shrinking import Shrinking
from .sources import weigh_sources


class Adapted(NamedTuple):
    vine: Vine  # of the target; a response is its last column
    report: ShiftReport
    source_margins: MarginBank
    source_weights: dict[int, float]  # of a row of each source domain; the best has 1
    training: Training  # of both domains


def adapt_vine(
    domains: Domains,
    recipe: Recipe,
    alpha: float = 0.05,
    *,
    structure: Any = None,
    kinds: Any = None,
    bounds: Any = None,
    fitted_source: Vine | None = None,
    keep_unchanged: bool = False,
) -> Adapted:
    """Fit the target's vine on both domains' rows.

    `fitted_source` lends its structure and margins. With `keep_unchanged`, a margin that the
    report calls unchanged is always shared.
    """
    assert domains.target is not None
    source_weights: dict[int, float] = {}
    if not recipe.replaces_factors:
        domains, source_weights = weigh_sources(domains)
    assert domains.target is not None
    tests = ShiftTests(domains, alpha)
    schema, source, target = (
        tests.schema,
        domains.source.with_response(),
        domains.target.with_response(),
    )
    training = pooled = prepare(
        np.concatenate([source, target]),
        schema,
        stacked_weights(domains.source, domains.target),
        n_source=len(source),
        kinds=kinds,
        bounds=bounds,
        detect=recipe.detect,
    )
    links = None if structure is None else read_structure(structure, schema)
    if fitted_source is not None:
        links = [tree.links for tree in fitted_source.layers]
    policy: Replacing | Shrinking
    if recipe.replaces_factors:
        links = _test_source_vine(tests, training, recipe, links)
        if structure is None:
            tests.allow_for_source_structure()
        report = tests.report()
        policy = Replacing(training.n_source, report.changed)
    else:
        tests.add_tree(tests.strongest_pairs())
        report = tests.report()
        movable = (report.verdicts[: len(schema.names)] != UNCHANGED) | (not keep_unchanged)
        folds = _folds(domains.target, report)[training.rows[training.n_source :] - len(source)]
        policy = Shrinking(training, report, folds, _reusable(fitted_source, training), movable)
        training = policy.training
    bank, trees = fit_vine(training, recipe, policy, links)
    constraints = None
    if recipe.detect and not keep_unchanged:  # the pooled rows' histograms are not the target's
        constraints = find_constraints(pooled, schema).replace(heaps=())
    vine = Vine(schema, bank, trees, recipe.method, recipe.clip, constraints)
    return Adapted(vine, report, policy.source_bank, source_weights, pooled)


def _test_source_vine(
    tests: ShiftTests, training: Training, recipe: Recipe, links: list[Links] | None
) -> list[Links]:
    """Test the factors of the source's vine, and return its structure."""
    d, n = len(training.columns), training.n_source
    if recipe.max_trees != 1 or d == 1 or links == []:
        return tests.add_vine(recipe, source_structure=True, structure=links)
    if links is None:  # a first tree needs no fitted copula
        members = np.argsort(training.keys, kind="stable").astype(np.int32)
        columns = np.ascontiguousarray(training.columns[:, :n])
        weights = None if training.weights is None else training.weights[:n]
        links = [select_tree(columns, weights, members, np.array([d], np.int32), recipe)]
    tests.add_tree(np.column_stack(links[0]))
    return links[:1]


def _folds(target: Rows, report: ShiftReport) -> Longs:
    """Cross-validation folds that keep dependent rows together."""
    length = min(int(np.median(report.block_lengths)), len(target) // FOLDS)
    return make_folds(len(target), FOLDS, target.groups, length)


def _reusable(source: Vine | None, training: Training) -> dict[int, MarginBank]:
    """The fitted margins that are plain and continuous, with the target's rows or without."""
    if source is None:
        return {}
    bank = source.bank
    plain: Flags = (bank.widest == 0) & (bank.ends[:, [LOW_SCALE, HIGH_SCALE]] > 0).all(1)
    return {j: bank.single(j) for j in np.flatnonzero(plain).tolist() if j not in training.supports}
