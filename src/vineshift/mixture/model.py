"""The public mixture of vines."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from .._data.schema import UNSEEN, Schema
from .._io.markup import Section, as_html, as_text
from .._io.records import Record, expect
from .._recipe import Recipe, recipe_for
from .._runtime.blas import thread_limits
from .._runtime.checks import check_count, generator
from .._runtime.types import Floats, Name, Seed
from ..margins.training import Training
from ..vine.conditioning import Sampler
from ..vine.model import Vine, read_training
from .components import Mixed, Sample
from .fit import fit_mixture

_MOST_COMPONENTS = 256


class VineMixture(Record, tag="vine-mixture"):
    """A weighted sum of vines. Each describes a part of the rows, with its own margins and trees.

    It follows clusters, and dependence that changes from place to place, where one vine cannot.
    Make one with `from_data`. It is immutable, and safe to share between threads.

    Attributes
    ----------
    components : tuple of Vine
        The heaviest first.
    weights : array
        They add up to 1.
    """

    components: tuple[Vine, ...]
    weights: Floats

    def check(self) -> None:
        expect(self.weights.shape == (len(self.components),) and self.weights > 0, "weights")
        expect(abs(self.weights.sum() - 1) < 1e-9, "weights")
        schemas = [vine.schema for vine in self.components]
        expect(
            [s.names == schemas[0].names and s.has_levels_of(schemas[0]) for s in schemas],
            "columns",
        )

    @classmethod
    def from_data(
        cls,
        X: Any,
        n_components: int | str = "auto",
        *,
        max_trees: int | None = None,
        kinds: Any = None,
        bounds: Any = None,
        sample_weight: Any = None,
        random_state: Seed = 0,
    ) -> VineMixture:
        """Fit a mixture.

        Parameters
        ----------
        X : array or data frame of shape (n, d)
            Numbers, booleans, text or categories. Missing cells are used, not dropped.
        n_components : "auto" or int
            "auto" averages mixtures of several sizes, by their likelihood on held-out rows, and
            gives one vine if more do not pay. A number gives one mixture of at most that size.
        max_trees, kinds, bounds, sample_weight : optional
            As in `Vine.from_data`.
        random_state : int or generator
            Seeds the clusters that the fit starts from.

        Examples
        --------
        >>> X = np.random.default_rng(0).normal(size=(1000, 2))
        >>> X[:300] = X[:300].cumsum(axis=1) + 6
        >>> VineMixture.from_data(X, 2).weights.round(1).tolist()
        [0.7, 0.3]
        """
        size, rng = read_size(n_components), generator(random_state)
        recipe = recipe_for("auto", max_trees)
        training, schema = read_training(X, recipe, sample_weight, kinds, bounds)
        with thread_limits(None):
            return cls.fit(training, Vine.fit(training, schema, recipe), recipe, size, rng)

    @classmethod
    def fit(
        cls, training: Training, plain: Vine, recipe: Recipe, size: int | None,
        rng: np.random.Generator,
    ) -> VineMixture:  # fmt: skip
        """Internal: `from_data` for a prepared table, and one vine of it."""
        return cls.of(fit_mixture(Sample.of(training, plain, recipe, rng), plain, size, rng), plain)

    @classmethod
    def of(cls, mixed: Mixed, plain: Vine) -> VineMixture:
        """Internal: draws keep to what those of the `plain` vine do."""
        order = np.argsort(-mixed.weights, kind="stable")
        vines = (mixed.vines[k].replace(constraints=plain.constraints) for k in order)
        return cls(tuple(vines), mixed.weights[order])

    @property
    def schema(self) -> Schema:
        return self.components[0].schema

    @property
    def columns(self) -> tuple[Name, ...]:
        """The columns' names, or their numbers if the data had none."""
        return self.schema.names

    def logpdf(self, X: Any) -> Floats:
        """Each row's log-density, as in `Vine.logpdf`."""
        return self.schema.map_blocks(self.log_density, X, unseen=UNSEEN)

    def pdf(self, X: Any) -> Floats:
        """Each row's density. With many columns it can under- or overflow: prefer `logpdf`."""
        return np.exp(self.logpdf(X).clip(max=709))

    def cdf(self, X: Any) -> Floats:
        """P(every column <= the row's value), as in `Vine.cdf`."""
        return self.weights @ [vine.cdf(X) for vine in self.components]

    def sample(
        self, n: int, random_state: Seed = None, given: Mapping[Any, Any] | None = None
    ) -> Any:
        """`n` random rows, as in `Vine.sample`. Conditions reweigh the components."""
        return self._sampler.sample(n, random_state, given)

    def impute(self, X: Any, random_state: Seed = None, *, statistic: str = "median") -> Any:
        """A copy of `X` with its missing cells filled, as in `Vine.impute`."""
        return self._sampler.impute(X, random_state, statistic)

    def summary(self, top: int = 10) -> str:
        """The `top` heaviest components as text. Each has a `summary` of its own."""
        return as_text(self._sections(top))

    def log_density(self, values: Floats) -> Floats:
        """Internal: `logpdf` for encoded rows."""
        return Mixed(self.components, self.weights).log_density(values)

    def __repr__(self) -> str:
        return f"VineMixture({len(self.columns)} columns, {len(self.components)} components)"

    def _repr_html_(self) -> str:
        return as_html(self._sections(10))

    def _sections(self, top: int) -> list[Section]:
        rows, names = [], self.columns[:6]
        for vine, weight in zip(
            self.components[: check_count(top, "top", 1)], self.weights, strict=False
        ):
            medians = vine.bank.values(np.zeros((len(vine.bank), 1)))[0, : len(names)]
            levels = vine.schema.category_of
            cells = (
                str(levels[j].levels[int(x)]) if j in levels else f"{x:.4g}"
                for j, x in enumerate(medians)
            )
            rows.append((f"{weight:.1%}", *cells))
        text = f"A mixture of {len(self.components)} vines. The heaviest, with their medians:"
        return [Section(text, (("weight", *map(str, names)), *rows))]

    @cached_property
    def _sampler(self) -> Sampler:
        vines = [vine.sampler.vines[0] for vine in self.components]
        return Sampler(self.schema, vines, self.weights, self.components[0].constraints)


def read_size(n_components: Any) -> int | None:
    if isinstance(n_components, str) and n_components == "auto":
        return None
    try:
        return check_count(n_components, "n_components", 1, _MOST_COMPONENTS)
    except ValueError:
        raise ValueError(
            f'n_components must be "auto" or a whole number from 1 to {_MOST_COMPONENTS}; '
            f"got {n_components!r}"
        ) from None
