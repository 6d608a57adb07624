"""The ways in which a target's response may depart from a hypothesis, each as a few features.

They read the target's features followed by the *anchor*: the prediction before any label is seen.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._numerics.algebra import squared_norms
from .._runtime.types import Floats
from .hypotheses import Target
from .learners.process import Basis, Kernel, basis_points
from .model import Columns, Function, Linear, chain

_BEND_POINTS = np.linspace(-2.5, 2.5, 7)[:, None]
_LEAST_CONTRAST = 0.02


class Term(NamedTuple):
    """Features whose mean squared distance from their mean is about 1 over the target."""

    inputs: Function
    features: Callable[[Floats], Floats]  # of what `inputs` gives
    function: Callable[[Floats], Function]  # likewise: the features times these slopes


def make_terms(target: Target, rows: Floats, labelled: Floats) -> dict[str, Term]:
    """From the inputs of rows that stand for the target, and of the labelled ones."""
    source, d = target.source, target.features.shape[1]
    features, anchor = chain(Columns(0, d), target.scale), Columns(d, rows.shape[1])
    Z, own = features(rows), features(labelled)
    varies = 1.0 * (np.ptp(Z, axis=0) > 0)
    importance = source.ensemble.basis.kernel.inverse_lengths
    importance = varies * np.r_[importance, np.full(d - len(importance), np.median(importance))]
    is_flag = np.arange(d) >= len(source.encoder.numeric)
    size = np.linalg.norm(importance) or 1
    predicted = anchor(rows)
    spread = np.sqrt(predicted.var(0).sum()) + 1e-9 * source.noise
    standard = chain(anchor, Linear(np.eye(predicted.shape[1]) / spread, -predicted.mean(0) / spread))

    def smooth(inverse_lengths: Floats) -> Term:
        points = np.r_[own, Z] * inverse_lengths
        basis = Basis(Kernel(inverse_lengths, 0.0), basis_points(points, np.arange(len(own))), constant=0.0)
        return _smooth(features, basis, Z)

    even = varies / np.sqrt(max(varies.sum(), 1))
    terms = {
        "offset": Term(Columns(0, 0), lambda X: np.ones((len(X), 1)), lambda b: Linear(b[:0], b[0])),
        "gain": _linear(standard, standard(rows), np.ones(predicted.shape[1])),
        "linear": _linear(features, Z, varies),
        "relevant linear": _linear(features, Z, np.sqrt(importance)),
        "very relevant linear": _linear(features, Z, importance),
        "levels": _linear(features, Z, varies * is_flag),
        "smooth": smooth(1.5 * even),
        "relevant smooth": smooth(importance / size),
        "relevant local": smooth(3.5 * importance / size),
        "source smooth": smooth(importance),
    }
    if not source.classes:
        terms["bend"] = _smooth(standard, Basis(Kernel(np.ones(1), 0.0), _BEND_POINTS, constant=0.0), standard(rows))
    return terms


def _linear(inputs: Function, Z: Floats, scales: Floats) -> Term:
    centre = Z.mean(0)
    scales = scales / (np.sqrt(Z.var(0) @ scales**2) or 1)

    def function(slopes: Floats) -> Function:
        return Linear(scales[:, None] * slopes, -(centre * scales) @ slopes)

    return Term(inputs, lambda X: (X - centre) * scales, function)


def _smooth(inputs: Function, basis: Basis, Z: Floats) -> Term:
    """It is not centred, so it fades away from the labelled rows."""
    mean = basis.features(Z[:: 1 + len(Z) // 128]).mean(0)
    scale = max(1 - mean @ mean, _LEAST_CONTRAST) ** -0.5
    return Term(inputs, lambda X: scale * basis.features(X), lambda b: basis.function(scale * b, 0 * b[0]))
