"""The public vine."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from .. import _kernels
from .._data.index import in_row_order
from .._data.levels import order_levels
from .._data.partitions import sampled
from .._data.schema import UNSEEN, Schema
from .._data.tables import read_table, report_sentinels
from .._io.markup import as_html, as_text
from .._io.records import Record, expect
from .._recipe import Recipe, recipe_for
from .._runtime.checks import check_probabilities, check_weights, generator
from .._runtime.threads import thread_count
from .._runtime.types import Floats, Name, Seed
from ..margins.bank import MarginBank
from ..margins.margin import Margin
from ..margins.training import Training, prepare
from ..pairs.copula import PairCopula
from ..pairs.fit import NO_CLIP
from . import completion, conditioning, cumulative
from .conditions import is_unseen
from .constraints import Constraints, find_constraints
from .fitting import Policy, Tree, fit_vine
from .program import Program, compile_program, sampling_order
from .structure import check_structure, edge_labels, read_structure
from .summary import edge_rows, vine_sections

_NARROW_CELL, _WIDE_CELL = 0.04, 0.15  # probabilities of one value


@dataclass(frozen=True)
class Edge:
    """The copula of the two columns in `pair`, given the columns in `given`. They count from 0."""

    pair: tuple[int, int]
    given: tuple[int, ...]
    copula: PairCopula


class Vine(Record, tag="vine"):
    """A regular vine copula with its margins: a distribution on the data's own scale.

    Make one with `from_data`. It is immutable, and safe to share between threads.
    """

    schema: Schema
    bank: MarginBank
    layers: tuple[Tree, ...]
    method: str
    clip: tuple[float, float]
    constraints: Constraints | None = None

    def check(self) -> None:
        expect(len(self.bank) == len(self.schema.names), "margins and columns")
        expect(NO_CLIP[0] <= self.clip[0] < self.clip[1] <= NO_CLIP[1], "clipping")
        expect(not self.constraints or self.constraints.grids.shape[1] == len(self.bank), "steps")
        check_structure([tree.links for tree in self.layers], len(self.bank))
        for j, category in self.schema.category_of.items():
            codes = self.bank.single(j).knots[:, 0]
            expect((codes >= 0) & (codes < len(category.levels)), "levels")

    @classmethod
    def from_data(
        cls,
        X: Any,
        method: str = "auto",
        max_trees: int | None = None,
        *,
        structure: Any = None,
        criterion: str | None = None,
        first: Any = (),
        kinds: Any = None,
        bounds: Any = None,
        sample_weight: Any = None,
    ) -> Vine:
        """Fit a vine.

        Parameters
        ----------
        X : array or data frame of shape (n, d)
            Numbers, booleans, text or categories. Missing cells are used, not dropped.
        method : {"auto", "paper", "gaussian"}
        max_trees : int, optional
            By default trees stop when they stop paying; "paper" has one.
        structure : list of trees, optional
            Each a list of ``(a, b, given)`` edges, or another vine's `trees`.
        criterion : {"auto", "tau", "likelihood"}, optional
            What the spanning trees maximise: |tau|, or held-out likelihood, which also sees
            dependence that is not monotone. "auto", the default method's, lets |tau| shortlist
            a few hundred edges a tree for likelihood to choose from; past 100 columns it is "tau".
        first : list of columns, optional
            Arrange the trees so that `sample` given these columns is exact.
        kinds : dict, optional
            Column to "continuous", "integer", "discrete" or "inflated", overriding detection.
        bounds : dict, optional
            Column to ``(low, high)``; either may be None.
        sample_weight : array of shape (n,), optional
            Whole numbers count as repeats of a row.

        Examples
        --------
        >>> X = np.random.default_rng(0).normal(size=(500, 3)).cumsum(axis=1)
        >>> sorted(sorted(edge.pair) for edge in Vine.from_data(X).trees[0])
        [[0, 1], [1, 2]]
        """
        recipe = recipe_for(method, max_trees, criterion)
        training, schema = read_training(X, recipe, sample_weight, kinds, bounds)
        return cls.fit(training, schema, recipe, structure=structure, first=first)

    @classmethod
    def fit(
        cls,
        training: Training,
        schema: Schema,
        recipe: Recipe,
        policy: Policy | None = None,
        structure: Any = None,
        first: Any = (),
    ) -> Vine:
        """Internal: `from_data` for a prepared table, under a policy."""
        if not np.iterable(first) or isinstance(first, str):
            raise ValueError(f"first must be a list of columns; got {first!r}")
        early = {schema.position(column, "first") for column in first}
        if structure is not None and early:
            raise ValueError("give structure or first, not both")
        links = None if structure is None else read_structure(structure, schema)
        bank, trees = fit_vine(training, recipe, policy, links, early)
        constraints = find_constraints(training, schema) if recipe.detect else None
        return cls(schema, bank, trees, recipe.method, recipe.clip, constraints)

    @property
    def columns(self) -> tuple[Name, ...]:
        """The columns' names, or their numbers if the data had none."""
        return self.schema.names

    @property
    def order(self) -> tuple[int, ...]:
        """The column numbers in the order that `rosenblatt` conditions them."""
        return tuple(self.program.order.tolist())

    @property
    def margins(self) -> list[Margin]:
        """A `Margin` for each column."""
        return list(self._margins)

    @property
    def trees(self) -> list[list[Edge]]:
        """For each tree, its edges, with ``.pair``, ``.given`` and ``.copula``."""
        return [list(tree) for tree in self._trees]

    def logpdf(self, X: Any) -> Floats:
        """Each row's log-density. Missing cells are integrated out.

        Atoms and whole numbers count by their probability. A level that training never saw counts
        as missing, at a probability below half a training row's.
        """
        return self.schema.map_blocks(self.log_density, X, unseen=UNSEEN)

    def pdf(self, X: Any) -> Floats:
        """Each row's density. With many columns it can under- or overflow: prefer `logpdf`."""
        return np.exp(self.logpdf(X).clip(max=709))

    def cdf(self, X: Any) -> Floats:
        """P(every column <= the row's value), by quasi-Monte Carlo, to about 0.002."""
        return self.schema.map_blocks(self._cdf, X)

    def sample(
        self, n: int, random_state: Seed = None, given: Mapping[Any, Any] | None = None
    ) -> Any:
        """`n` random rows, in the container and types that the data had.

        They keep the data's steps, signs and exact formulas, and omit pairs of levels it lacks.

        Parameters
        ----------
        n : int
        random_state : int or generator, optional
        given : dict, optional
            Column to the value it must take, a list or array of `n` values, a range
            ``(low, high)`` with None for an open end, or a set of values. Any columns
            will do. Draws are exact if the set can start a sampling order (see `first` in
            `from_data`), and otherwise come from a particle filter of checked effective size.
        """
        return self.sampler.sample(n, random_state, given)

    def impute(self, X: Any, random_state: Seed = None, *, statistic: str = "median") -> Any:
        """A copy of `X` with its missing cells filled.

        A number gets its conditional median, or with ``statistic="mean"`` its mean, and a category
        its likeliest level. With `random_state` a cell gets a draw, as multiple imputation needs.
        """
        return self.sampler.impute(X, random_state, statistic)

    def rosenblatt(self, X: Any, random_state: Seed = 0) -> Floats:
        """Each cell's probability given the columns before it in `order`: independent uniforms.

        A discrete cell gets a random place within its step.
        """
        rng = generator(random_state) if self.bank.has_intervals else None
        return self.schema.map_blocks(lambda values: self._rosenblatt(values, rng), X)

    def inverse_rosenblatt(self, U: Any) -> Any:
        """The rows at the given n x d uniforms."""

        def invert(uniforms: Floats) -> Floats:
            columns = _kernels.transposed(check_probabilities(uniforms, "U"), thread_count())
            return self._generate(columns.clip(1e-300, 1 - 1.2e-16, out=columns))

        return self.schema.decode(Schema.of_array(len(self.bank)).map_blocks(invert, U))

    def to_pyvinecopulib(self) -> Any:
        """The copula, without the margins, as a ``pyvinecopulib.Vinecop``.

        Non-parametric pairs are resampled on that library's grid, which blurs very strong ones.
        """
        from .export import to_vinecop

        return to_vinecop(self.layers, len(self.bank))

    def summary(self, top: int = 20) -> str:
        """The `top` edges that gain most, as text: their columns, family, Kendall's tau and gain.

        An edge's gain is the nats a row that it adds over independence. A notebook shows the same.
        """
        return as_text(vine_sections(edge_rows(self._trees, self.columns), len(self.bank), top))

    def to_frame(self) -> Any:
        """All edges as a pandas data frame, with the columns of `summary`. Trees count from 1."""
        import pandas as pd

        names = "tree", "first", "second", "given", "family", "tau", "gain"
        return pd.DataFrame(edge_rows(self._trees, self.columns), columns=names)

    def _repr_html_(self) -> str:
        return as_html(vine_sections(edge_rows(self._trees, self.columns), len(self.bank), 20))

    def __repr__(self) -> str:
        dependent = sum(np.count_nonzero(tree.pairs.kinds) for tree in self.layers)
        return (
            f"Vine(method={self.method!r}, {len(self.bank)} columns, {len(self.layers)} trees, "
            f"{dependent} dependent edges)"
        )

    @cached_property
    def program(self) -> Program:
        return compile_program(self.layers, len(self.bank))

    @cached_property
    def sampler(self) -> conditioning.Sampler:
        """Internal: what draws rows and fills gaps."""
        starting = lru_cache(8)(partial(compile_program, self.layers, len(self.bank)))
        parts = conditioning.Parts(self.bank, self.program, starting)
        return conditioning.Sampler(self.schema, [parts], np.ones(1), self.constraints)

    @cached_property
    def interval_particles(self) -> int:
        """Internal: draws enough to average over the widest cell of any column."""
        widest = self.bank.widest[self.bank.widest < 1].max(initial=0)
        if widest < _NARROW_CELL or not len(self.program.links):
            return 1
        return 4 if widest < _WIDE_CELL else 8

    def log_density(self, values: Floats) -> Floats:
        """Internal: `logpdf` for encoded rows."""
        lower, upper, result = self.bank.cells(values)
        for j in self.schema.category_of:
            unseen = is_unseen(self.bank, j, values[:, j])
            if unseen.any():
                lower[j, unseen] = upper[j, unseen] = np.nan
        result += completion.log_density(
            self.program, lower, upper, self.interval_particles, self.clip
        )
        return result

    @cached_property
    def _margins(self) -> tuple[Margin, ...]:
        return tuple(Margin(self.bank.single(j)) for j in range(len(self.bank)))

    @cached_property
    def _trees(self) -> list[list[Edge]]:
        sides = {
            (depth, e): int(is_first)
            for _, chain in sampling_order(self.layers, len(self.bank))
            for depth, (e, is_first) in enumerate(chain)
        }
        labels = edge_labels([tree.links for tree in self.layers])
        return [
            [
                Edge((a, b), given, PairCopula(tree.pairs.single(e), False, sides[depth, e]))
                for e, (a, b, given) in enumerate(labels[depth])
            ]
            for depth, tree in enumerate(self.layers)
        ]

    def _generate(self, uniforms: Floats) -> Floats:
        self.program.kernel.generate(uniforms, NO_CLIP[1], thread_count())
        return self.bank.values(uniforms)

    def _rosenblatt(self, values: Floats, rng: np.random.Generator | None) -> Floats:
        lower, upper, _ = self.bank.cells(values)
        gaps = np.isnan(lower.sum(axis=1))
        if gaps.any():
            raise ValueError(
                f"column {self.columns[gaps.argmax()]!r} has missing cells or unseen levels, "
                "which have no Rosenblatt transform; impute them first"
            )
        keys = None if rng is None else completion.random_keys(rng, len(values))
        scores = self.program.innovations(lower, upper, keys)
        return _kernels.ndtr(scores, thread_count()).T

    @cached_property
    def _cdf_sample(self) -> np.ndarray:
        return cumulative.reference_sample(self.program)

    def _cdf(self, values: Floats) -> Floats:
        return cumulative.share_below(self._cdf_sample, self.bank.cdf_scores(values))


def read_training(
    X: Any, recipe: Recipe, sample_weight: Any, kinds: Any, bounds: Any
) -> tuple[Training, Schema]:
    X, *_, by_row = sampled(X, None, None, None, sample_weight=sample_weight)
    report_sentinels([table := read_table(X)])
    weights = in_row_order(by_row["sample_weight"], "sample_weight", X)
    weights = check_weights(weights, len(table.values))
    values, schema = order_levels(table.values, table.schema, weights)
    options = {"kinds": kinds, "bounds": bounds}
    return prepare(values, schema, weights, detect=recipe.detect, **options), schema
