"""One domain's summary of the inputs: a line, a Gaussian process and trees, blended."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .. import _kernels
from .._data.copies import settle_copies
from .._io.records import Record, expect
from .._numerics.algebra import matern, row_blocks, squared_norms, stacking_weights
from .._numerics.ridge import Line, Ridge
from .._runtime.batching import systematic_sample
from .._runtime.threads import thread_count
from .._runtime.types import Floats, Longs
from .features import Filler, Scale, leverage_weights, wild_response_weights
from .process import EXACT_ROWS, Kernel, Process, fit_process, learn_process
from .trees import Trees, boost, tree_columns

FOLDS = 4
_MOST_ROWS = 100_000
_MOST_CELLS = 2**25
_MOST_COPIES = 600
_WIDE = 1500  # with more columns than this, no more rows than this


@dataclass(frozen=True)
class Sample:
    """Encoded rows with copies merged, and weights that average 1."""

    X: Floats
    y: Floats
    weights: Floats
    rows: Longs  # where each stood among the rows given
    folds: Longs | None = None  # rows to hold out together, numbered from 0

    @classmethod
    def of(cls, X: Floats, y: Floats, weights: Floats | None) -> Sample:
        columns = _kernels.transposed(np.column_stack([X, y]), thread_count())
        rows, totals = settle_copies(columns, weights)
        # Coarse rows with large weights come back as many copies, of which a few say as much.
        rows, places, copies = np.unique(rows, return_inverse=True, return_counts=True)
        copies = np.ceil(copies * min(1, max(len(X), _MOST_COPIES) / len(places))).astype(np.int64)
        rows, totals = (
            np.repeat(rows, copies),
            np.repeat(np.bincount(places, totals) / copies, copies),
        )
        totals = np.maximum(totals / totals.max(), 1e-12)
        return cls(X[rows], y[rows], totals / totals.mean(), rows)

    def grouped(self, groups: Longs | None) -> Sample:
        """With folds that keep groups whole. `groups` has a code for each of the rows given."""
        if groups is None:
            return self
        distinct, codes = np.unique(groups[self.rows], return_inverse=True)
        return replace(self, folds=codes % FOLDS) if 1 < len(distinct) < len(codes) else self

    def __getitem__(self, chosen: np.ndarray) -> Sample:
        weights = self.weights[chosen]
        return Sample(self.X[chosen], self.y[chosen], weights / weights.mean(), self.rows[chosen])


def thinned(rows: Longs, d: int, rng: np.random.Generator, most: int = 2**31) -> Longs:
    """As many of the rows as a summary of `d` columns can use, drawn at random but in order."""
    most = min(most, _MOST_ROWS, _WIDE if d > _WIDE else _MOST_CELLS // d)
    return rows if len(rows) <= most else np.sort(rng.choice(rows, most, replace=False))


class Expansion(Record, tag="regression.expansion"):
    """Matern kernels around `centres`, on columns multiplied by `relevance`."""

    relevance: Floats
    centres: Floats

    def check(self) -> None:
        expect(self.centres.ndim == 2 and len(self.centres) > 0, "kernel centres")
        expect(self.centres.shape[1:] == self.relevance.shape, "kernel centres")

    @cached_property
    def _norms(self) -> Floats:
        return squared_norms(self.centres)

    def __call__(self, Z: Floats, coefficients: Floats) -> Floats:
        points, values = Z * self.relevance, np.empty((len(Z), *coefficients.shape[1:]))
        for rows in row_blocks(len(Z), 2 * len(self.centres)):
            values[rows] = matern(points[rows], self.centres, norms=self._norms) @ coefficients
        return values


class View(Record, tag="regression.view"):
    """What the candidates built on one summary share: its scales, kernel centres and trees."""

    inputs: Scale
    output: Scale
    filler: Filler
    expansion: Expansion
    trees: Trees | None

    def check(self) -> None:
        d = len(self.inputs.centre)
        expect(len(self.filler.loadings) == len(self.expansion.relevance) == d, "summary")
        expect(self.trees is None or self.trees.columns < d, "tree columns")
        expect(len(self.output.centre) == 1, "response scale")


class Summary(Record, tag="regression.summary"):
    """A view with everything that adapting it needs.

    Its parts are the line, the process and the trees. Each column of `members` mixes the parts
    into one predictor, and `blend` into the best.
    """

    view: View
    intercept: float
    slopes: Floats
    process: Process
    members: Floats
    member_errors: Floats  # held-out mean squares, on the view's scale
    blend: Floats
    error: float
    ceiling: float

    def check(self) -> None:
        expect(self.view.trees is not None and self.process.coefficients.ndim == 1, "summary")
        expect(self.slopes.shape == self.view.expansion.relevance.shape, "summary")
        expect(self.process.centres.shape == self.view.expansion.centres.shape, "summary")
        expect(self.members.shape == (3, 3), "summary")
        expect(self.blend.shape == self.member_errors.shape == (3,), "summary")

    def parts(self, Z: Floats) -> Floats:
        assert self.view.trees is not None
        line = Z @ self.slopes + self.intercept
        return np.column_stack([line, _smooth(self.process, Z), self.view.trees(Z)])


def scales_for(sample: Sample, others: Sample | None = None) -> list[tuple[Scale, Scale]]:
    """Scales of the inputs and the response: plain, then logarithmic unless nothing is skewed."""
    inputs = Scale.fit_both(sample.X, None if others is None else others.X)
    output = Scale.fit_both(sample.y[:, None], None if others is None else others.y[:, None])
    scales = list(zip(inputs, output, strict=True))
    return scales if len(inputs[1].bent) or len(output[1].bent) else scales[:1]


def fit_summary(sample: Sample, inputs: Scale, output: Scale, seed: int) -> tuple[Summary, Floats]:
    """The summary, and each row's held-out prediction in the response's own units."""
    rng = np.random.default_rng(seed)
    Z, y = inputs(sample.X), output(sample.y[:, None])[:, 0]
    filler = Filler.fit(Z, np.random.default_rng(seed))
    Z = filler(Z)
    weights = sample.weights * leverage_weights(Z)
    line = fit_ridge(Z, y, weights)
    if (tame := wild_response_weights(y, y - line.held_out)).min() < 0.5:
        weights = weights * tame
        line = fit_ridge(Z, y, weights)
    process, smooth = learn_process(Z, y, weights, rng)
    folds = rng.permutation(len(y)) % FOLDS if sample.folds is None else sample.folds
    if sample.folds is not None:
        straight, smooth = _without_folds(Z, y, weights, folds, process, rng)
        line = line._replace(held_out=straight)
    # Where a line explains nearly all that the process does, the trees start from it, so that
    # every member carries the trend past the training range.
    carried = float(weights @ (line.held_out - y) ** 2 < 1.05 * weights @ (smooth - y) ** 2)
    columns = tree_columns(process.relevance, rng)
    trees, rough = boost(Z, y - carried * line.held_out, weights, columns, folds, rng)
    members = np.eye(3)
    members[0, 2] = carried
    held_out = np.column_stack([line.held_out, smooth, rough]) @ members
    errors, shares = held_out - y[:, None], weights / weights.sum()
    blend = stacking_weights(errors, weights, 0.05)
    error = float(shares @ (errors @ blend) ** 2)
    view = View(
        inputs,
        output,
        filler,
        Expansion(process.relevance, process.centres),
        trees,
    )
    summary = Summary(
        view, float(line.intercept), line.slopes, process, members, shares @ errors**2,
        members @ blend, error, float(y.max()),
    )  # fmt: skip
    return summary, output.restore(held_out @ blend, np.sqrt(error), summary.ceiling)


def fit_ridge(Z: Floats, y: Floats, weights: Floats) -> Line:
    line = Ridge(Z, weights).fit(y[:, None])
    return Line(line.intercept[0], line.slopes[:, 0], line.held_out[:, 0], line.penalty)


def _without_folds(
    Z: Floats, y: Floats, weights: Floats, folds: Longs, process: Process, rng: np.random.Generator
) -> Floats:
    """The line's and the process's predictions of each fold when refitted on the others.

    Leave-one-out would flatter them, since a row's group stays in.
    """
    kernel, predicted = (
        Kernel(process.relevance, process.trend, process.noise),
        np.empty((2, len(y))),
    )
    for fold in np.unique(folds):
        out, rest = folds == fold, np.flatnonzero(folds != fold)
        line = fit_ridge(Z[rest], y[rest], weights[rest])
        rest = rest[systematic_sample(len(rest), EXACT_ROWS)]
        part = fit_process(Z[rest], y[rest], weights[rest], kernel, rng)[0]
        predicted[:, out] = Z[out] @ line.slopes + line.intercept, _smooth(part, Z[out])
    return predicted


def _smooth(process: Process, Z: Floats) -> Floats:
    intercept, slopes = process.linear_part(process.coefficients)
    expansion = Expansion(process.relevance, process.centres)
    return expansion(Z, process.coefficients) + Z @ slopes + intercept
