"""The density estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import DensityMixin, clone

from .._data.domains import Domains, read_domains, read_target
from .._data.index import in_row_order
from .._data.levels import with_ordered_levels
from .._data.schema import UNSEEN, Schema
from .._io.records import Record, expect
from .._recipe import recipe_for
from .._runtime.blas import thread_limits
from .._runtime.checks import check_fraction, check_weights
from .._runtime.threads import threads
from .._runtime.types import Floats, Longs, Seed
from ..adaptation.adapt import Adapted, adapt_vine
from ..adaptation.mixtures import adapt_mixture
from ..adaptation.sources import SourceRows
from ..margins.training import prepare
from ..mixture.components import Mixed
from ..mixture.model import VineMixture, read_size
from ..shift.report import ShiftReport
from ..vine.model import Vine
from ._base import VineEstimator


class FittedDensity(Record, tag="density"):
    vine: Vine
    report: ShiftReport | None
    sources: Longs
    source_weights: Floats
    mixture: VineMixture | None = None

    def check(self) -> None:
        expect(self.mixture is None or self.mixture.columns == self.vine.columns, "columns")
        expect(
            self.sources.ndim == 1 and self.sources.shape == self.source_weights.shape, "sources"
        )

    @property
    def schema(self) -> Schema:
        return self.vine.schema


class VineDensity(DensityMixin, VineEstimator):
    """A vine density, fitted on one table or adapted from a source to a target.

    Parameters
    ----------
    method : {"auto", "paper", "gaussian"}
        With a target, "paper" refits each changed factor on target rows alone. The others shrink
        it toward the source by as much as held-out target rows reward.
    max_trees : int, optional
        By default trees stop when they stop paying; "paper" has one.
    alpha : float
        Bounds the chance of any false alarm in `shift_`.
    n_threads : int, optional
    random_state : int or generator, optional
        The default seed of `sample`. Fitting does not depend on it.
    criterion, structure, kinds, bounds : optional
        As in `Vine.from_data`.
    n_components : int or "auto"
        With more than 1, or "auto", the density is a `VineMixture`. A target may then also have the
        source's components in other shares, or with other margins.

    Attributes
    ----------
    vine_ : Vine
        The fitted distribution; with a target, the target's. It is always a single vine.
    mixture_ : VineMixture
        The distribution that scores and samples; by default its one component is `vine_`.
    shift_ : ShiftReport or None
        What changed, if there was a target. It covers the vine's own factors for "paper", and
        otherwise the margins and one tree.
    source_weights_ : dict
        The weight of a row of each source domain, at most 1; empty with no target, and for "paper".

    Examples
    --------
    >>> source = np.random.default_rng(0).normal(size=(500, 3)).cumsum(axis=1)
    >>> VineDensity().fit(source[50:], X_target=source[:50] + [0, 4, 0]).shift_.changed_margins
    [1]
    """

    _model_type = FittedDensity

    def __init__(
        self,
        method: str = "auto",
        max_trees: int | None = None,
        alpha: float = 0.05,
        n_threads: int | None = None,
        random_state: Seed = None,
        *,
        criterion: str | None = None,
        structure: Any = None,
        kinds: Any = None,
        bounds: Any = None,
        n_components: int | str = 1,
    ) -> None:
        super().__init__(method, max_trees, alpha, n_threads, random_state)
        self.criterion = criterion
        self.structure = structure
        self.kinds = kinds
        self.bounds = bounds
        self.n_components = n_components

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_domain: Any = None,
        *,
        X_target: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> Self:
        """Fit the density of `X`, or of the target if there is one.

        Parameters
        ----------
        X : array or data frame of shape (n, d)
            Numbers, booleans, text or categories. A row with gaps serves every factor it can.
        y : ignored
        sample_domain : array of shape (n,), optional
            Negative for a target row. Each number from 0 up is a source domain.
        X_target : array or data frame, optional
            Target rows, in place of negative domains.
        sample_weight, groups : array, optional
            For the rows of `X` and then those of `X_target`. Rows of a group may be dependent.
        """
        domains = read_domains(
            X,
            None,
            sample_domain,
            X_target=X_target,
            sample_weight=sample_weight,
            groups=groups,
            keep_sentinels=True,
        )
        return self._commit(self._fit(domains), SourceRows.of(domains.schema, domains.source))

    def adapt(self, X_target: Any, sample_weight: Any = None) -> Self:
        """A new estimator for this target. This one is left as it is, for other targets.

        The source is neither read nor fitted again: its structure and margins are reused, with a
        bounded sample of its rows. After a fit with a target, only the rows are.
        """
        model, source = self._fitted, SourceRows.required(self._source)
        domains = read_target(source.alone, X_target, None, sample_weight)
        adapted = self._fit(domains, model if model.report is None else None)
        return clone(self)._commit(adapted, source)

    @property
    def vine_(self) -> Vine:
        return self._fitted.vine

    @property
    def mixture_(self) -> VineMixture:
        return self._fitted.mixture or VineMixture((self.vine_,), np.ones(1))

    @property
    def _density(self) -> Vine | VineMixture:
        return self._fitted.mixture or self.vine_

    @property
    def shift_(self) -> ShiftReport | None:
        return self._fitted.report

    @property
    def source_weights_(self) -> dict[int, float]:
        model = self._fitted
        return dict(zip(model.sources.tolist(), model.source_weights.tolist(), strict=True))

    def score_samples(self, X: Any) -> Floats:
        """Each row's log-density."""
        with threads(self.n_threads):
            return self._schema.map_blocks(
                self._density.log_density, X, type(self).__name__, UNSEEN
            )

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The total log-density of the rows, each times its weight."""
        scores = self.score_samples(X)
        weights = check_weights(in_row_order(sample_weight, "sample_weight", X), len(scores))
        return float(
            scores.sum() if weights is None else scores[weights > 0] @ weights[weights > 0]
        )

    def sample(self, n_samples: int = 1, random_state: Seed = None, given: Any = None) -> Any:
        """Random rows; see `Vine.sample`."""
        seed = self.random_state if random_state is None else random_state
        with threads(self.n_threads):
            return self._density.sample(n_samples, seed, given)

    def _fit(self, domains: Domains, known: FittedDensity | None = None) -> FittedDensity:
        """`known` is a fit of the source alone."""
        recipe = recipe_for(self.method, self.max_trees, self.criterion)
        size, rng = read_size(self.n_components), np.random.default_rng(0)
        if size != 1 and (self.method == "paper" or self.structure is not None):
            raise ValueError("n_components must be 1 with method='paper', or with a structure")
        domains = with_ordered_levels(domains)
        alpha, schema, source = check_fraction(self.alpha, "alpha"), domains.schema, domains.source
        options = {"kinds": self.kinds, "bounds": self.bounds}
        report, weights, mixture = None, dict[int, float](), None
        with thread_limits(self.n_threads):
            if domains.target is None:
                training = prepare(
                    source.X, schema, source.weights, detect=recipe.detect, **options
                )
                vine = Vine.fit(training, schema, recipe, structure=self.structure)
                if size != 1:
                    mixture = VineMixture.fit(training, vine, recipe, size, rng)
            else:
                options |= {"structure": self.structure, "fitted_source": known and known.vine}

                def adapt(rows: Domains) -> Adapted:
                    return adapt_vine(rows, recipe, alpha, **options)

                vine, report, _, weights, _ = adapted = adapt(domains)
                if size != 1:
                    old = known and known.mixture
                    parts = Mixed(old.components, old.weights) if old else None
                    parts = adapt_mixture(domains, adapted, adapt, recipe, size, rng, parts)
                    mixture = VineMixture.of(parts, vine)
        labels = np.array(list(weights), np.int64)
        return FittedDensity(vine, report, labels, np.array(list(weights.values()), float), mixture)
