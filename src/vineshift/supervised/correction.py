"""How the target's response may depart from a hypothesis: the terms of a Gaussian process.

An offset and a gain change the response's margin. The other terms change its copula with the
inputs. They read the target's inputs, and then the *anchor*: the prediction without labels.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from .._numerics.algebra import principal_axes
from .._runtime.batching import systematic_sample
from .._runtime.types import Floats
from .learners.process import Basis, Kernel, basis_points
from .model import Columns, Function, Linear, Product, affine, chain, total
from .target import Target

# Over all columns alike, and over those that matter to the source.
_SMOOTH_INVERSE_LENGTH, _LOCAL_INVERSE_LENGTH = 1.5, 3.5
_LEAST_CONTRAST = 0.02
_IMPURITY_FLOOR = 0.1  # the size of a class's noise where the anchor is certain
_PROBE_ROWS = 128
_COMPONENTS = 24


class Term(NamedTuple):
    """Features whose mean squared distance from their mean is about 1 over the target."""

    features: Floats  # of the labelled rows
    inputs: Function | None  # None for the target's standardised features
    function: Callable[[Floats], Function]  # from those, to the features times these slopes


class Correction:
    """The terms, from rows that stand for the target and from the labelled ones, with anchors."""

    def __init__(self, target: Target, rows: Floats, labelled: Floats) -> None:
        source, self._standardised = target.source, target.standardised
        k, d = source.sample.Y.shape[1], target.width
        anchor = Columns(rows.shape[1] - k, rows.shape[1])
        learners = Columns(target.first_learner, anchor.start)
        Z, own = self._standardised(rows), self._standardised(labelled)
        varies = np.sign(np.ptp(Z, axis=0))
        relevance = source.ensemble.basis.kernel.inverse_lengths
        relevance = varies * np.r_[relevance, np.full(d - len(relevance), np.median(relevance))]
        shares = target.shares
        apart = np.kron(np.eye(len(shares)) - shares[:, None], np.eye(k)) / source.noise
        disagreement = chain(learners, Linear(apart, np.zeros(len(apart))))
        scaled = chain(anchor, Linear(np.eye(k) / source.noise, np.zeros(k)))

        self.terms = {
            "offset": Term(np.ones((len(own), 1)), Columns(0, 0), lambda b: Linear(b[:0], b[0])),
            "gain": _linear(scaled, scaled(rows), scaled(labelled)),
            "learners": _linear(disagreement, disagreement(rows), disagreement(labelled)),
            "linear": _linear(None, Z, own),
            "principal": _principal(Z, own),
            "smooth": _smooth(Z, own, varies, _SMOOTH_INVERSE_LENGTH),
            "local": _smooth(Z, own, relevance, _LOCAL_INVERSE_LENGTH),
        }
        self.signal = float(np.sqrt(scaled(rows).var(0).sum()))
        size = chain(anchor, _noise_size(target))
        self.noise_size = chain(size, affine(1 / np.sqrt(np.mean(size(rows) ** 2)), 0))

    def cross_grams(self, rows: Floats, names: Iterable[str]) -> Floats:
        """Each named term's inner products between these rows and the labelled ones."""
        Z = self._standardised(rows)
        terms = [
            (t, Z if t.inputs is None else t.inputs(rows))
            for t in map(self.terms.__getitem__, names)
        ]
        return np.array([t.function(t.features.T)(inputs) for t, inputs in terms])

    def function(self, slopes: dict[str, Floats], modulation: float) -> Function:
        """The sum of the terms with these slopes, growing with the noise by `modulation`."""
        terms = [(self.terms[k].inputs, self.terms[k].function(b)) for k, b in slopes.items()]
        parts = [chain(inputs, function) for inputs, function in terms if inputs is not None]
        if shared := [function for inputs, function in terms if inputs is None]:
            parts.append(chain(self._standardised, total(*shared)))
        return Product(total(*parts), chain(self.noise_size, affine(modulation, 1 - modulation)))


def _noise_size(target: Target) -> Function:
    """From the anchor to how large a row's noise is, up to a factor."""
    source = target.source
    if source.classes:  # the Gini impurity
        k = source.sample.Y.shape[1]
        squares = Product(Columns(0, k), Columns(0, k))
        return chain(squares, Linear(-np.ones((k, 1)), np.array([1 + _IMPURITY_FLOOR])))
    return source.noise_size


def _linear(inputs: Function | None, rows: Floats, labelled: Floats) -> Term:
    centre, spread = rows.mean(0), np.sqrt(rows.var(0).sum())
    scales = np.where(np.ptp(rows, axis=0) > 1e-9, 1 / max(spread, 1e-9), 0)

    def function(slopes: Floats) -> Function:
        return Linear(scales[:, None] * slopes, -(centre * scales) @ slopes)

    return Term((labelled - centre) * scales, inputs, function)


def _principal(Z: Floats, labelled: Floats) -> Term:
    """The unlabelled rows' leading principal components, each with about the same variance."""
    centre = Z.mean(0)
    variances, axes = principal_axes((Z - centre) / np.sqrt(len(Z)))
    variances, axes = variances[-_COMPONENTS:], axes[:, -_COMPONENTS:]
    axes = axes / np.sqrt(variances + 1e-4 * variances.sum() + 1e-12)
    axes /= np.sqrt((Z @ axes).var(0).sum()) or 1
    return Term((labelled - centre) @ axes, None, lambda b: Linear(axes @ b, -centre @ axes @ b))


def _smooth(Z: Floats, labelled: Floats, direction: Floats, size: float) -> Term:
    """It is not centred, so it fades away from the labelled rows."""
    inverse_lengths = size * direction / (np.linalg.norm(direction) or 1)
    centres = basis_points(np.r_[labelled, Z] * inverse_lengths, np.arange(len(labelled)))
    basis = Basis(Kernel(inverse_lengths, 0.0), centres, constant=0.0)
    mean = basis.features(Z[systematic_sample(len(Z), _PROBE_ROWS)]).mean(0)
    scale = 1 / np.sqrt(max(1 - float(mean @ mean), _LEAST_CONTRAST))
    features = scale * basis.features(labelled)
    return Term(features, None, lambda b: basis.function(scale * b, 0 * b[0]))
