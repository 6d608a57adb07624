"""The regressor."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from .. import _kernels
from .._data.domains import Domains
from .._data.frames import in_memory
from .._data.index import in_row_order
from .._data.labels import measured, name_of, response_columns
from .._data.schema import Schema
from .._io.records import Record, expect
from .._recipe import recipe_for
from .._runtime.checks import (
    check_count,
    check_fraction,
    check_option,
    check_probabilities,
    check_vector,
    check_weights,
    generator,
)
from .._runtime.types import Floats, Seed
from ..margins.support import KINDS
from ..supervised.fit import Settings
from ..supervised.predictive import Predictor
from ..supervised.vine_regression import VineRegression
from ..vine.model import Vine
from ._adapting import Setup, check_setup
from ._supervised import SupervisedEstimator, one_column

_CELLS_PER_BLOCK = 2**20


class Regression(Record, tag="regression"):
    schema: Schema
    response_name: str
    model: Predictor | VineRegression
    further: dict[str, Predictor]  # any other responses
    setup: Setup | None

    def check(self) -> None:
        for model in self.models.values():
            expect(model.n_inputs == len(self.schema.names), "columns")
            expect(isinstance(model, VineRegression) or model.noise is not None, "noise")
            check_setup(self.setup, model, self.schema, 1)

    @property
    def models(self) -> dict[str, Predictor | VineRegression]:
        return {self.response_name: self.model, **self.further}


class VineRegressor(RegressorMixin, SupervisedEstimator):
    """The distribution of a response given its inputs, adapted from a source to a target.

    Parameters
    ----------
    method : {"auto", "paper", "gaussian"}
        "auto" averages hypotheses about what changed into one mean, and joins the residual to it
        by a pair copula. The others condition a vine of all columns on the inputs.
    max_trees : int, optional
        The depth of that vine for "paper" (default 1) and "gaussian". For "auto", 0 leaves the
        residual independent of the mean.
    alpha : float
        Bounds the chance of any false alarm in `shift_`.
    n_threads : int, optional
    random_state : int or generator, optional
        Seeds the fit, which is repeatable by default too, and `sample_y`.
    assume : {"auto", "population", "sensors"}
        What changed the inputs' margins. After a change of population the same inputs mean the
        same; changed sensors are mapped onto the source's margins. "auto" weighs the evidence.
    estimator : model, FrozenEstimator, or column names, optional
        Your own model, in place of the built-in learners. It is cloned and fitted unless it is
        frozen, and gets your table as you gave it. Names point to columns of its predictions.
    kind : {"continuous", "integer", "discrete", "inflated"}, optional
        Of the response, as for `Margin`. "inflated" gives its commonest value, which must be its
        lowest or highest, a probability of its own. Detected by default.
    bounds : (low, high), optional
        Of the response; either may be None. By default an end is a bound only if the values heap
        there or crowd toward it.

    Attributes
    ----------
    shift_ : ShiftReport or None
        What changed, if there was a target. The response is its last column.
    validation_ : Validation
        Whether adapting helped, and the weights of hypotheses, sources and features. For several
        responses it is a dict by their names, and `shift_` is of the inputs alone.
    response_name_ : str, or a list for several responses
    estimator_ : model
        Your own model as it was fitted; a list, if one was fitted for each of several responses.
    vine_ : Vine
        For "paper" and "gaussian", the vine of the inputs and the response.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(400, 3))
    >>> y = X[:, 0] + np.sin(X[:, 1])
    >>> model = VineRegressor().fit(X[20:], y[20:], X_target=X[:20], y_target=y[:20] + 5)
    >>> model.predict([[0, 0, 0]]).round(), model.validation_.verdict
    (array([5.]), 'helped')
    """

    _model_type = Regression

    def __init__(
        self,
        method: str = "auto",
        max_trees: int | None = None,
        alpha: float = 0.05,
        n_threads: int | None = None,
        random_state: Seed = None,
        *,
        assume: str = "auto",
        estimator: Any = None,
        kind: str | None = None,
        bounds: tuple[float | None, float | None] | None = None,
    ) -> None:
        super().__init__(
            method, max_trees, alpha, n_threads, random_state, assume=assume, estimator=estimator
        )
        self.kind = kind
        self.bounds = bounds

    def fit(
        self,
        X: Any,
        y: Any,
        sample_domain: Any = None,
        *,
        X_target: Any = None,
        y_target: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        standards: Any = None,
    ) -> Self:
        """Learn from the source, and adapt to the target if there is one.

        Parameters
        ----------
        X : array or data frame of shape (n, d)
            Numbers, booleans, text or categories, with gaps or without. Keep target rows in the
            order in which they were recorded, so that dependence between them can be measured.
        y : array of shape (n,), or a table of several responses
            NaN marks a missing label. With a frozen `estimator`, `X` and `y` may both be None.
        sample_domain : array of shape (n,), optional
            Negative for a target row. Each number from 0 up is a source domain.
        X_target, y_target : optional
            Target rows and their labels, in place of negative domains.
        sample_weight, groups : array, optional
            For the rows of `X` and then those of `X_target`. The rows of a group are held out
            together, so errors and intervals are those of a new group.
        standards : (X_on_source, X_on_target), optional
            The same few samples as each setting measured them, row for row. They need no labels.
        """
        options = {"sample_weight": sample_weight, "groups": groups, "standards": standards}
        return self._fit(X, y, sample_domain, X_target, y_target, **options)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self.method == "auto"
        return tags

    def _settings(self) -> Settings:
        if (
            self.kind is not None
            and check_option(self.kind, "kind", KINDS) != "continuous"
            and self.method != "auto"
        ):
            raise ValueError(f"kind needs method='auto'; for {self.method!r} it is continuous")
        return replace(super()._settings(), kind=self.kind, bounds=self.bounds)

    def _vine_model(self, domains: Domains, settings: Settings) -> VineRegression:
        recipe = recipe_for(self.method, self.max_trees)
        return VineRegression.fit(domains, recipe, settings.alpha, self.bounds)

    def _record(self, domains: Domains, models: list[Any], setup: Setup | None) -> Record:
        return Regression(
            schema=domains.schema, response_name=domains.response_name, model=models[0],
            further=dict(zip(domains.further, models[1:], strict=True)), setup=setup,
        )  # fmt: skip

    @property
    def vine_(self) -> Vine:
        if not isinstance(self._fitted.model, VineRegression):
            raise AttributeError("vine_ needs method='paper' or 'gaussian'")
        return self._fitted.model.vine

    def predict(self, X: Any) -> Floats:
        """The mean response of each row.

        With several responses, this and every other prediction has them along its second axis.
        """
        return self._by_blocks(lambda model, values, *_: model.mean(values), X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R^2 of `predict`, on the rows whose response is known. Several are averaged."""
        X = in_memory(X, "X")
        responses, scores = self._responses(X, y), []
        weights = check_weights(in_row_order(sample_weight, "sample_weight", X), len(X))
        predicted = self.predict(X).reshape(len(X), -1).T
        for (name, values), mean in zip(responses.items(), predicted, strict=True):
            if (known := ~np.isnan(values := measured(values, name))).any():
                shares = None if weights is None else weights[known]
                scores.append(r2_score(values[known], mean[known], sample_weight=shares))
        if not scores:
            raise ValueError("y has no known response to score against")
        return float(np.mean(scores))

    def predict_quantiles(self, X: Any, q: Any) -> Floats:
        """Quantiles of each row's response, n x len(q). They never cross.

        Each level in `q` is strictly between 0 and 1.
        """
        levels = _quantile_levels(q)
        return self._at_levels(X, levels.size, lambda _: levels)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """The lower and upper end of each row's central interval, n x 2."""
        levels = _interval_levels(coverage)
        return self._at_levels(X, 2, lambda _: levels)

    def predict_log_density(self, X: Any, y: Any) -> Floats:
        """The log-density of each response given its row."""
        X = in_memory(X, "X")
        responses = list(self._responses(X, y).values())
        if any(np.isnan(values).any() for values in responses):
            raise ValueError("y contains NaN; a density needs the response of every row")
        return self._by_blocks(
            lambda m, values, rows, j: m.log_density(values, responses[j][rows]), X
        )

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Seed = None) -> Floats:
        """Independent draws of each row's response, n x n_samples."""
        count = check_count(n_samples, "n_samples", 1)
        rng = generator(self.random_state if random_state is None else random_state)
        return self._at_levels(X, count, lambda n: rng.standard_normal((n, count)))

    def novelty(self, X: Any) -> Floats:
        """How far each row lies outside the training data, in the columns that matter.

        It is the distance to the nearest basis point, in units that 95% of training rows stay
        within. Above 1 the prediction extrapolates, and its intervals widen. For "paper" and
        "gaussian" it measures only how extreme the inputs are, each in its own margin.
        """
        return self._by_blocks(lambda model, values, *_: model.novelty(values), X)

    def _summaries(self, X: Any, coverage: float | None, q: list[float]) -> Floats:
        """The mean, any interval and any quantiles along the last axis, in one pass."""
        parts = [_interval_levels(coverage)] if coverage else []
        levels = np.hstack([*parts, _quantile_levels(q)] if q else parts)
        return self._at_levels(X, levels.size, lambda _: levels, with_mean=True)

    def _at_levels(
        self, X: Any, count: int, levels: Callable[[int], Floats], with_mean: bool = False
    ) -> Floats:
        size = max(1, _CELLS_PER_BLOCK // count)

        def block(model: Any, values: Floats, *_: Any) -> Floats:
            parts = (values[start : start + size] for start in range(0, len(values), size))
            find = model.mean_and_quantiles if with_mean else model.quantiles
            return np.concatenate([find(part, levels(len(part))) for part in parts])

        return self._by_blocks(block, X)

    def _responses(self, X: Any, y: Any) -> dict[str, Floats]:
        """Of each response, one number or NaN for each row of a table in memory."""
        names = list(self._fitted.models)
        columns = response_columns(y, "y", names) if names[1:] else {name_of(y): one_column(y)}
        for name, column in columns.items():
            missing = column is None and len(names) > 1
            column = np.full(len(X), np.nan) if missing else in_row_order(column, "y", X)
            columns[name] = values = check_vector(column, "y")
            if len(X.shape) == 2 and len(values) != len(X):
                raise ValueError(f"y has {len(values)} values, and X has {len(X)} rows")
        return columns


def _quantile_levels(q: Any) -> Floats:
    """As a row of normal scores."""
    q = np.atleast_1d(check_probabilities(q, "q"))
    if q.ndim != 1 or not len(q) or q.min() == 0 or q.max() == 1:
        raise ValueError("q must be one or more levels strictly between 0 and 1")
    return _kernels.ndtri(q)[None]


def _interval_levels(coverage: float) -> Floats:
    tail = (1 - check_fraction(coverage, "coverage")) / 2
    return _kernels.ndtri([[tail, tail]]) * [1, -1]
