"""From differences of mean features to p-values, effect sizes and verdicts."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.special import chdtrc, fdtrc

from .._io.records import Record, expect
from .._runtime.types import Flags, Floats

CHANGED, UNCHANGED, UNDECIDED = "changed", "unchanged", "too little data"
# A factor is called unchanged only if the data rule out an effect of this size.
_NOTABLE_EFFECT = 0.5


class Evidence(Record, tag="shift-evidence"):
    """The outcome of F tests, one for each factor, before any allowance for their number."""

    pvalue: Floats
    effect: Floats  # MMD, less what sampling adds; about 1 for a move of one standard deviation
    noise: Floats  # the MMD that sampling alone gives; infinite for a factor that was not tested
    rows: Floats  # F x 2: usable source and target rows
    effective_rows: Floats  # F x 2: as many independent rows would tell as much

    def check(self) -> None:
        count = self.pvalue.size
        expect(self.pvalue.shape == self.effect.shape == self.noise.shape == (count,), "tests")
        expect(self.rows.shape == self.effective_rows.shape == (count, 2), "row counts")
        expect(np.isfinite(self.rows + self.effective_rows), "row counts")
        expect((self.pvalue >= 0) & (self.pvalue <= 1) & np.isfinite(self.effect), "tests")

    @classmethod
    def joined(cls, parts: Iterable[Evidence]) -> Evidence:
        states = [part.__getstate__() for part in parts]
        return cls(**{name: np.concatenate([s[name] for s in states]) for name in states[0]})

    def __getitem__(self, chosen: Any) -> Evidence:
        return Evidence(**{name: array[chosen] for name, array in self.__getstate__().items()})

    @property
    def tested(self) -> Flags:
        return np.isfinite(self.noise)

    def adjusted(self, control: str = "familywise") -> Floats:
        tested, result = self.tested & (self.noise > 0), np.ones_like(self.pvalue)
        result[tested] = adjusted(self.pvalue[tested], control)
        return result

    def verdicts(self, significant: Flags, min_effect: float) -> np.ndarray:
        small = self.effect + 1.5 * self.noise < max(min_effect, _NOTABLE_EFFECT)
        changed = significant & (self.effect >= min_effect)
        return np.where(changed, CHANGED, np.where(small, UNCHANGED, UNDECIDED))


def adjusted(pvalues: Floats, control: str = "familywise") -> Floats:
    """By Holm's rule, or for "fdr" by Benjamini and Hochberg's."""
    order, result = np.argsort(pvalues), np.empty_like(pvalues)
    ranks = np.arange(1, len(order) + 1)
    if control == "fdr":
        result[order] = np.minimum.accumulate((pvalues[order] * len(order) / ranks)[::-1])[::-1]
    else:
        result[order] = np.maximum.accumulate(pvalues[order] * ranks[::-1])
    return np.minimum(result, 1)


def tail_probability(
    difference: Floats, covariance: Floats, skewness: Floats, freedom: Floats | None = None
) -> Floats:
    """The chance that a difference (F x k) is as long as this one under the null.

    The squared length is a weighted sum of chi-squares. It is matched by one shifted chi-square
    with the same mean and variance, scaled by nearly the largest weight, which governs the far
    tail. `skewness` is that of the null along the observed direction: a few rows or a rare value
    stretch that side, and the statistic is discounted as a gamma tail would have it. With
    `freedom`, the covariance is an estimate on so many degrees of freedom.
    """
    length = np.einsum("fk,fk->f", difference, difference)
    mean = np.einsum("fkk->f", covariance) + 1e-30
    unit = covariance / mean[:, None, None]
    square = unit @ unit
    second, third, fourth = (
        np.einsum("fjk,fjk->f", a, b) + 1e-30
        for a, b in ((unit, unit), (unit, square), (square, square))
    )
    distance = length / np.sqrt(variance_along(difference, covariance))
    stretch = np.maximum(distance * skewness / 2, 1e-4)
    statistic = length / mean * 2 * (stretch - np.log1p(stretch)) / stretch**2
    scale = fourth / third
    terms = np.maximum(second / scale**2, 1.0)
    chi_square = np.maximum((statistic - 1) / scale + terms, 0)
    if freedom is None:
        return np.maximum(chdtrc(terms, chi_square), 1e-300)
    return np.maximum(fdtrc(terms, terms * freedom, chi_square / terms), 1e-300)


def variance_along(difference: Floats, covariance: Floats) -> Floats:
    """The variance of a projection on the difference, which is not normalised; never zero."""
    stretched = (covariance @ difference[:, :, None])[:, :, 0]
    return np.maximum(np.einsum("fk,fk->f", stretched, difference), 1e-60)


def difference_skewness(skewness: Floats, sizes: Floats) -> Floats:
    """Skewness of a target mean less a source mean, from that of one term and the F x 2 counts."""
    n, m = np.maximum(sizes, 1).T
    return skewness * (n - m) / np.sqrt(n * m * (n + m))


def sample_skewness(draws: np.ndarray, difference: Floats, count: Any) -> Floats:
    """Skewness of `count` centred draws (F x any x k, the rest zero) along the difference."""
    along = (draws @ difference[:, :, None])[:, :, 0]
    squares = along * along
    return (squares * along).sum(1) * np.sqrt(count) / (squares.sum(1) + 1e-60) ** 1.5
