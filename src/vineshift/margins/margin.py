"""The public view of one margin."""

from typing import Any

import numpy as np

from .. import _kernels
from .._data.schema import Schema
from .._io.records import Record, expect
from .._recipe import recipe_for
from .._runtime.checks import (
    as_floats,
    check_count,
    check_probabilities,
    check_range,
    check_vector,
    check_weights,
    generator,
)
from .._runtime.threads import thread_count
from .._runtime.types import Floats, Seed
from .bank import MarginBank
from .fit import fit_margins
from .training import prepare


class Margin(Record, tag="margin"):
    """The distribution of one column. Make one with `from_data`.

    Methods take numbers or arrays of any shape and return that shape. At an atom or a whole
    number of an integer column, `pdf` is a probability. A category's values are its level numbers.
    """

    bank: MarginBank

    def check(self) -> None:
        expect(len(self.bank) == 1, "margin")

    @classmethod
    def from_data(
        cls,
        x: Any,
        *,
        method: str = "auto",
        kind: str | None = None,
        bounds: tuple[float | None, float | None] | None = None,
        sample_weight: Any = None,
    ) -> Margin:
        """Fit a margin.

        Parameters
        ----------
        x : array of shape (n,)
            Numbers; NaN is a missing value.
        method : {"auto", "paper", "gaussian"}
            "paper" is a Gaussian KDE of one fixed width. The others adapt to the data.
        kind : {"continuous", "integer", "discrete", "inflated"}, optional
            Detected by default.
        bounds : (low, high), optional
            The density is zero outside. Either may be None.
        sample_weight : array of shape (n,), optional

        Examples
        --------
        >>> Margin.from_data([0, 0, 0, 1]).pdf([0, 1]).round(2).tolist()
        [0.75, 0.25]
        """
        recipe, values = recipe_for(method), check_vector(x, "x")
        if not len(values):
            raise ValueError("x is empty")
        training = prepare(
            values[:, None],
            Schema("numpy", ("x",), ("float64",)),
            check_weights(sample_weight, len(values)),
            kinds=kind,
            bounds=bounds,
            detect=recipe.detect,
        )
        return cls(fit_margins(training, recipe.smoother))

    def logpdf(self, x: Any) -> Floats:
        """The log-density: finite everywhere, except outside `bounds`."""
        points = _points(x)
        (lower,), (upper,), log_density = self.bank.cells(points.reshape(-1, 1))
        if self.bank.has_intervals:
            log_mass = _kernels.split_normal_intervals(lower, upper, np.zeros(len(lower)))[0]
            log_density += np.where(lower < upper, log_mass, 0)
        return log_density.reshape(points.shape)[()]

    def pdf(self, x: Any) -> Floats:
        """The density."""
        return np.exp(self.logpdf(x))

    def cdf(self, x: Any) -> Floats:
        """P(X <= x)."""
        points = _points(x)
        scores = self.bank.cdf_scores(points.reshape(-1, 1))
        return _kernels.ndtr(scores, thread_count()).reshape(points.shape)[()]

    def ppf(self, q: Any) -> Floats:
        """The quantile. At 0 and 1, an unbounded margin gives its 1e-16 tail points."""
        levels = check_probabilities(q, "q")
        scores = _kernels.ndtri(levels.reshape(1, -1), thread_count())
        # The nudge makes ppf(cdf(atom)) that atom, whatever the rounding.
        scores = scores.clip(-8.2, 8.2) - 1e-9 * self.bank.has_intervals
        return self.bank.values(scores).reshape(levels.shape)[()]

    def sample(self, n: int, random_state: Seed = None) -> Floats:
        """`n` random values."""
        return self.ppf(generator(random_state).random(check_count(n, "n")))

    def __repr__(self) -> str:
        low, median, high = self.ppf([0.05, 0.5, 0.95])
        return f"Margin(median {median:.4g}, 90% within {low:.4g} to {high:.4g})"


def _points(x: Any) -> Floats:
    points = check_range(as_floats(x, "x"), "x")
    if np.isnan(points).any():
        raise ValueError("x contains NaN")
    return points
