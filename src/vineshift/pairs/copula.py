"""The public view of one pair copula."""

from functools import cached_property
from typing import Any

import numpy as np

from .. import _kernels
from .._data.copies import merge_duplicates
from .._io.records import Record, expect
from .._numerics.tau import kendall_tau
from .._recipe import recipe_for
from .._runtime.checks import (
    as_floats,
    check_count,
    check_fraction,
    check_probabilities,
    check_weights,
    generator,
)
from .._runtime.threads import thread_count
from .._runtime.types import Floats, Seed
from .bank import FAMILIES, GAUSSIAN, HFUNC, HINV, LOG_PDF, PDF, PairBank
from .cumulative import CdfTable, cdf_table
from .fit import Edges, fit_exact_kde


class PairCopula(Record, tag="pair_copula"):
    """A bivariate copula. Make one with `from_data`.

    Methods take `u`, an n x 2 array of points in the unit square, and return n values.
    """

    bank: PairBank
    flipped: bool = False  # whether our first argument is the bank's second
    density_side: int = 0  # which of the bank's two h-functions the density is the slope of

    def check(self) -> None:
        expect(len(self.bank) == 1 and self.density_side in (0, 1), "pair copula")

    @classmethod
    def from_data(
        cls, u: Any, method: str = "auto", bandwidth: Any = None, *, sample_weight: Any = None
    ) -> PairCopula:
        """Fit a copula.

        Parameters
        ----------
        u : array of shape (n, 2)
            Points in [0, 1], taken as given: rank the data first. Rows with NaN are left out.
        method : {"auto", "paper", "gaussian"}
            "paper" is a KDE in normal scores, summed exactly; its margins are only roughly uniform.
        bandwidth : number or array of shape (2, 2), optional
            For "paper": the kernel's standard deviation, or its covariance.
        sample_weight : array of shape (n,), optional

        Examples
        --------
        >>> z = np.random.default_rng(0).multivariate_normal([0, 0], [[1, .7], [.7, 1]], 2000)
        >>> round(PairCopula.from_data((z.argsort(0).argsort(0) + 0.5) / 2000).tau, 1)
        0.5
        """
        recipe, points = recipe_for(method), _points(u)
        weights = check_weights(sample_weight, len(points))
        complete = ~np.isnan(points).any(axis=1) & (True if weights is None else weights > 0)
        if not complete.any():
            raise ValueError("u has no complete row")
        columns = check_probabilities(points.T.compress(complete, axis=1), "u")
        weights = None if weights is None else weights[complete]
        if recipe.detect:
            rows, weights = merge_duplicates(columns, weights)
            columns = columns.take(rows, 1)
        edge = 0.25 / columns.shape[1]  # 0 and 1 have no normal score
        columns = np.where(columns == 0, edge, np.where(columns == 1, 1 - edge, columns))
        # Fit in an order that the data choose, so that swapping the arguments changes nothing.
        row = np.argmax(columns[0] != columns[1])
        flipped = bool(columns[0, row] > columns[1, row]) and bandwidth is None
        order = np.array([[flipped], [not flipped]], np.int32)
        weights = None if weights is None else np.maximum(weights / weights.max(), 1e-100)
        edges = Edges(_kernels.ndtri(columns, thread_count()), order[0], order[1], weights)
        if bandwidth is None:
            return cls(recipe.fit_pairs(edges).bank, flipped)
        if recipe.fit_pairs is not fit_exact_kde:
            raise ValueError(
                f'bandwidth needs method="paper"; {method!r} chooses its own smoothing'
            )
        return cls(fit_exact_kde(edges, _covariance(bandwidth)).bank)

    @property
    def family(self) -> str:
        """One of "independence", "gaussian", "nonparametric" and (the paper's) "kde"."""
        return FAMILIES[self.bank.kinds[0]]

    @cached_property
    def tau(self) -> float:
        """Kendall's tau, to about 0.002."""
        if self.bank.kinds[0] <= GAUSSIAN:
            return float(2 / np.pi * np.arcsin(self.bank.parameters[0, 0]))
        return float(kendall_tau(self._lattice)[0, 1])

    @cached_property
    def gain(self) -> float:
        """Nats a row over independence, on its own draws: the pair's mutual information."""
        if self.bank.kinds[0] <= GAUSSIAN:
            return float(abs(np.log1p(-(self.bank.parameters[0, 0] ** 2))) / 2)
        return float(self.bank.evaluate(0, 0, LOG_PDF, self._lattice, scores=False).mean())

    def tail_dependence(self, level: float = 0.05) -> tuple[float, float]:
        """The chance that one variable is in its lowest `level` if the other is; and its highest.

        Independence gives `level`. Few rows lie beyond a small level, and the result then rests on
        the fit's shape.
        """
        if check_fraction(level, "level") > 1 / 2:
            raise ValueError(f"level is the share in a tail, and at most 0.5; got {level!r}")
        lower, upper = self.cdf([[level, level], [1 - level, 1 - level]])
        return float(lower / level), float(np.clip((upper - 1 + 2 * level) / level, 0, 1))

    def logpdf(self, u: Any) -> Floats:
        """The log-density, finite on the closed square."""
        return self._evaluate(LOG_PDF, self.density_side ^ self.flipped, u)

    def pdf(self, u: Any) -> Floats:
        """The density."""
        return self._evaluate(PDF, self.density_side ^ self.flipped, u)

    def hfunc1(self, u: Any) -> Floats:
        """P(U2 <= u2 given U1 = u1)."""
        return self._evaluate(HFUNC, 0, u)

    def hfunc2(self, u: Any) -> Floats:
        """P(U1 <= u1 given U2 = u2)."""
        return self._evaluate(HFUNC, 1, u)

    def hinv1(self, u: Any) -> Floats:
        """The u2 at which `hfunc1` equals the second column."""
        return self._evaluate(HINV, 0, u)

    def hinv2(self, u: Any) -> Floats:
        """The u1 at which `hfunc2` equals the first column."""
        return self._evaluate(HINV, 1, u)

    def cdf(self, u: Any) -> Floats:
        """P(U1 <= u1, U2 <= u2), from a table that the first call builds."""
        points = check_probabilities(_points(u), "u")
        return self._cdf(points[:, ::-1] if self.flipped else points)

    def sample(self, n: int, random_state: Seed = None) -> Floats:
        """`n` random points."""
        points = generator(random_state).random((check_count(n, "n"), 2))
        side = self.density_side ^ self.flipped
        if len(points):
            points[:, 1 - side] = self._evaluate(HINV, side, points)
        return points

    def __repr__(self) -> str:
        return f"PairCopula({self.family}, tau {self.tau:.2f})"

    @property
    def _lattice(self) -> Floats:
        """Evenly spread draws, from a Fibonacci lattice."""
        steps = np.arange(987)
        lattice = (np.column_stack([steps, steps * 610 % 987]) + 0.5) / 987
        lattice[:, 1] = self.bank.evaluate(0, 0, HINV, lattice, scores=False)
        return lattice

    def _evaluate(self, quantity: int, side: int, u: Any) -> Floats:
        points = _points(u)[:, ::-1] if self.flipped else _points(u)
        return self.bank.evaluate(0, side ^ self.flipped, quantity, points, scores=False)

    @cached_property
    def _cdf(self) -> CdfTable:
        return cdf_table(self.bank)


def _points(u: Any) -> Floats:
    points = as_floats(u, "u")
    if points.ndim != 2 or points.shape[1] != 2 or not len(points):
        raise ValueError(f"u must have shape (n, 2) with n at least 1; got {points.shape}")
    return points


def _covariance(bandwidth: Any) -> Floats:
    value = as_floats(bandwidth, "bandwidth")
    if value.ndim == 0 and 1e-6 < value < 1e6:
        return np.eye(2) * value**2
    if value.shape == (2, 2) and np.abs(value).max() < 1e12 and np.allclose(value, value.T):
        low, high = np.linalg.eigvalsh(value)
        if low > 1e-12 * max(high, 1):
            return value
    raise ValueError("bandwidth must be a positive number or a 2 x 2 positive definite matrix")
