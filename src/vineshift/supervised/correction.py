"""How the target's response may depart from a hypothesis: the terms of a Gaussian process.

An offset and a gain change the response's margin. The other terms change its copula with the
inputs. They read the target's inputs, and then the *anchor*: the prediction without labels.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._numerics.algebra import principal_axes
from .._runtime.batching import systematic_sample
from .._runtime.types import Floats
from .learners.process import Basis, Kernel, basis_points
from .model import Columns, Exp, Function, Linear, Product, affine, chain, total
from .target import Target

_INVERSE_LENGTHS = 1.5, 3.5  # over all columns alike, and over those that matter to the source
_LEAST_CONTRAST = 0.02
_LEAST_DOUBT = 0.1  # the size of a class's noise where the anchor is certain
_PROBE_ROWS = 128
_COMPONENTS = 24


class Term(NamedTuple):
    """Features whose mean squared distance from their mean is about 1 over the target."""

    features: Floats  # of the labelled rows
    inputs: Function | None  # None for the target's standardised features
    function: Callable[[Floats], Function]  # from those, to the features times these slopes
    at: Callable[[Floats], Floats]  # and to the features


class Correction:
    """The terms, from the rows that stand for the target and the labelled ones, with their anchors."""

    def __init__(self, target: Target, rows: Floats, labelled: Floats) -> None:
        source, self._standardised = target.source, target.standardised
        k, d = source.sample.Y.shape[1], target.width
        anchor, learners = Columns(rows.shape[1] - k, rows.shape[1]), Columns(d, rows.shape[1] - k)
        Z, own = self._standardised(rows), self._standardised(labelled)
        varies = 1.0 * (np.ptp(Z, axis=0) > 0)
        relevance = source.ensemble.basis.kernel.inverse_lengths
        relevance = varies * np.r_[relevance, np.full(d - len(relevance), np.median(relevance))]
        shares = source.ensemble.shares
        apart = np.kron(np.eye(len(shares)) - shares[:, None], np.eye(k)) / source.noise
        disagreement = chain(learners, Linear(apart, np.zeros(len(apart))))
        scaled = chain(anchor, Linear(np.eye(k) / source.noise, np.zeros(k)))

        def linear(inputs: Function) -> Term:
            return _linear(inputs, inputs(rows), inputs(labelled), 1.0)

        self.terms = {
            "offset": Term(
                np.ones((len(own), 1)),
                Columns(0, 0),
                lambda b: Linear(b[:0], b[0]),
                lambda X: np.ones((len(X), 1)),
            ),
            "gain": linear(scaled),
            "learners": linear(disagreement),
            "linear": _linear(None, Z, own, varies),
            "principal": _principal(Z, own),
            "smooth": _smooth(Z, own, _INVERSE_LENGTHS[0] * varies / (np.linalg.norm(varies) or 1)),
            "local": _smooth(
                Z, own, _INVERSE_LENGTHS[1] * relevance / (np.linalg.norm(relevance) or 1)
            ),
        }
        self.signal = float(np.sqrt(scaled(rows).var(0).sum()))
        size = chain(anchor, _noise_size(target))
        self.noise_size = chain(size, affine(1 / np.sqrt(np.mean(size(rows) ** 2)), 0))

    def function(self, slopes: dict[str, Floats], modulation: float) -> Function:
        """The sum of the terms with these slopes, growing with the noise by `modulation`."""
        terms = [
            (self.terms[name].inputs, self.terms[name].function(b)) for name, b in slopes.items()
        ]
        parts = [chain(inputs, function) for inputs, function in terms if inputs is not None]
        if shared := [function for inputs, function in terms if inputs is None]:
            parts.append(chain(self._standardised, total(*shared)))
        return Product(total(*parts), chain(self.noise_size, affine(modulation, 1 - modulation)))

    def features(self, rows: Floats) -> dict[str, Floats]:
        return {
            name: t.at((t.inputs or self._standardised)(rows)) for name, t in self.terms.items()
        }


def _noise_size(target: Target) -> Function:
    """From the anchor to how large a row's noise is, up to a factor."""
    source = target.source
    if source.classes:  # the Gini impurity
        k = source.sample.Y.shape[1]
        return chain(
            Product(Columns(0, k), Columns(0, k)),
            Linear(-np.ones((k, 1)), np.array([1 + _LEAST_DOUBT])),
        )
    level, power = source.level
    return chain(level, affine(power, 0), Exp(0.0, 30.0))


def _linear(
    inputs: Function | None, rows: Floats, labelled: Floats, scales: Floats | float
) -> Term:
    centre, scales = rows.mean(0), scales * np.ones(rows.shape[1])
    spread = np.sqrt(rows.var(0) @ scales**2)
    scales = scales / spread if spread > 1e-9 else 0 * scales

    def function(slopes: Floats) -> Function:
        return Linear(scales[:, None] * slopes, -(centre * scales) @ slopes)

    return Term((labelled - centre) * scales, inputs, function, lambda X: (X - centre) * scales)


def _smooth(Z: Floats, labelled: Floats, inverse_lengths: Floats) -> Term:
    """It is not centred, so it fades away from the labelled rows."""
    centres = basis_points(np.r_[labelled, Z] * inverse_lengths, np.arange(len(labelled)))
    basis = Basis(Kernel(inverse_lengths, 0.0), centres, constant=0.0)
    mean = basis.features(Z[systematic_sample(len(Z), _PROBE_ROWS)]).mean(0)
    scale = 1 / np.sqrt(max(1 - mean @ mean, _LEAST_CONTRAST))

    def at(X: Floats) -> Floats:
        return scale * basis.features(X)

    return Term(at(labelled), None, lambda b: basis.function(scale * b, 0 * b[0]), at)


def _principal(Z: Floats, labelled: Floats) -> Term:
    """The leading principal components of the unlabelled rows, each with about the same variance."""
    centre = Z.mean(0)
    variances, axes = principal_axes((Z - centre) / np.sqrt(len(Z)))
    variances, axes = variances[-_COMPONENTS:], axes[:, -_COMPONENTS:]
    whiten = axes / np.sqrt(variances + 1e-4 * variances.sum() + 1e-12)
    whiten /= np.sqrt((Z @ whiten).var(0).sum()) or 1

    def function(slopes: Floats) -> Function:
        return Linear(whiten @ slopes, -centre @ whiten @ slopes)

    return Term((labelled - centre) @ whiten, None, function, lambda X: (X - centre) @ whiten)
