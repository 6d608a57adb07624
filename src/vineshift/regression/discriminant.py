"""Linear discriminant analysis, with its shrinkage and sharpness chosen by cross-validation."""

from __future__ import annotations

import numpy as np

from .._io.records import Record, expect
from .._numerics.algebra import normalised, principal_axes
from .._runtime.batching import systematic_sample
from .._runtime.types import Floats, Longs

_SHRINKAGES = np.logspace(-3, 0.5, 6)  # added to the variances of standardised columns
_SHARPNESSES = (1.0, 0.4, 0.15)
_MOST_CELLS = 2**23


class Discriminant(Record, tag="classes.discriminant"):
    slopes: Floats  # d x classes
    intercepts: Floats

    def check(self) -> None:
        expect(self.slopes.ndim == 2 and self.slopes.shape[1:] == self.intercepts.shape, "classes")

    def __call__(self, Z: Floats) -> Floats:
        return normalised((Z @ self.slopes + self.intercepts).T).T


def fit_discriminant(
    Z: Floats, flags: Floats, weights: Floats, folds: Longs
) -> tuple[Discriminant, Floats]:
    """The model, and each row's probabilities from a fit without its fold."""
    used = systematic_sample(len(Z), max(_MOST_CELLS // max(Z.shape[1], 16 * flags.shape[1]), 1000))
    parts, losses = [], np.zeros(len(_SHRINKAGES) * len(_SHARPNESSES))
    for fold in range(folds.max() + 1):
        rest, out = used[folds[used] != fold], used[folds[used] == fold]
        parts.append(_candidates(Z[rest], flags[rest], weights[rest]))
        inputs = Z[out]
        losses += [weights[out] @ ((m(inputs) - flags[out]) ** 2).sum(1) for m in parts[-1]]
    best, held_out = np.argmin(losses), np.empty_like(flags)
    for fold, models in enumerate(parts):
        held_out[folds == fold] = models[best](Z[folds == fold])
    return _candidates(Z[used], flags[used], weights[used])[best], held_out


def _candidates(Z: Floats, flags: Floats, weights: Floats) -> list[Discriminant]:
    masses = weights @ flags + 1e-12
    means = (flags * weights[:, None]).T @ Z / masses[:, None]
    spectrum, axes = principal_axes((Z - flags @ means) * np.sqrt(weights / masses.sum())[:, None])
    along, models = axes.T @ means.T, []
    for shrinkage in _SHRINKAGES:
        gains = 1 / (spectrum + shrinkage) - 1 / shrinkage
        slopes = axes @ (gains[:, None] * along) + means.T / shrinkage
        halves = np.einsum("kj,jk->k", means, slopes) / 2
        models += [Discriminant(s * slopes, np.log(masses) - s * halves) for s in _SHARPNESSES]
    return models
