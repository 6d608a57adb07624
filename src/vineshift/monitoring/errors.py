"""A model of the reference's response, whose errors show if its relation to the inputs holds."""

from dataclasses import replace

import numpy as np

from .._data.domains import Domains
from .._data.levels import commonest, indicators
from .._io.records import Record, expect, expect_finite
from .._numerics.ridge import Ridge
from .._numerics.robust import winsorised_moments
from .._runtime.batching import systematic_sample
from .._runtime.tasks import by_blocks
from .._runtime.types import Floats, Longs
from ..supervised.model import Function, affine, chain, constant
from ..supervised.sample import Sample, most_rows
from ..supervised.source import fit_source

FEWEST_LABELS = 10
_RUNS = 40  # in which rows in time order are held out
_MOST_CLASSES = 6
_WINSOR_LIMIT = 4.0  # errors are held within so many of their standard deviations


class ErrorModel(Record, tag="monitor-errors"):
    function: Function  # from a table's rows to the mean, or to the classes' probabilities
    size: Function  # from that to the usual size of an error
    classes: Longs | None  # those that are followed
    centre: Floats  # of the predictions
    spread: Floats
    r2: float

    def check(self) -> None:
        expect(self.centre.shape == self.spread.shape == (self.outputs,), "predictions")
        expect_finite(self)

    def accepts(self, d: int) -> bool:
        k = self.function.width(d)
        known = k == 1 if self.classes is None else ((self.classes >= 0) & (self.classes < k)).all()
        return bool(known and self.size.width(k) == 1)

    @property
    def outputs(self) -> int:
        return 1 if self.classes is None else len(self.classes)

    def compare(self, y: Floats, predicted: Floats) -> tuple[Floats, Floats]:
        """Each output's error, their product with the prediction, and their size: statistics x n.

        Also the responses and predictions in their own units, 2 x outputs x n.
        """
        Y = (
            y[:, None]
            if self.classes is None
            else indicators(y, np.arange(float(predicted.shape[1])))
        )
        errors = ((Y - predicted) / self.size(predicted)).clip(-_WINSOR_LIMIT, _WINSOR_LIMIT)
        size = np.abs(errors[:, 0])
        if self.classes is not None:  # the Brier score, less what the probabilities promise
            size = (errors**2 + predicted**2).sum(1) - 1
            Y, predicted, errors = (part[:, self.classes] for part in (Y, predicted, errors))
        place = ((predicted - self.centre) / self.spread).clip(-_WINSOR_LIMIT, _WINSOR_LIMIT)
        return np.c_[errors, (errors * place).mean(1), size].T, np.array([Y.T, predicted.T])

    def predict(self, X: Floats) -> Floats:
        return by_blocks(self.function, X)


def fit_errors(domains: Domains, serial: bool) -> tuple[ErrorModel, Floats]:
    """And a prediction of each labelled row, made without it."""
    rows, k = domains.source, domains.width if domains.classes else 0
    assert rows.y is not None
    known = np.flatnonzero(rows.y == rows.y)
    used = systematic_sample(len(known), most_rows(rows.X.shape[1]))
    sample = Sample.of(rows[known[used]], k)
    if serial:
        sample = replace(sample, groups=sample.rows * _RUNS // len(used))
    source = fit_source(domains.schema, sample, None, k > 0, seed=0)
    function = chain(source.encoder, source.ensemble.blend)
    predicted = by_blocks(function, rows.X[known])
    predicted[used[source.sample.rows]] = source.held_out
    classes, size = None, constant(np.ones(1))
    if k:
        classes = commonest(rows.y, 1 if k == 2 else _MOST_CLASSES).astype(np.int64)
    else:
        size = source.noise_size
        usual = winsorised_moments(source.errors / size(source.held_out))[1][0]
        size = chain(size, affine(usual or source.noise, 0))
    centre, spread = winsorised_moments(predicted if classes is None else predicted[:, classes])
    Y, unit = source.sample.Y, np.abs(source.errors).max() + np.ptp(source.sample.Y) or 1
    r2 = 1 - np.mean((source.errors / unit) ** 2) / ((Y / unit).var(0).mean() or 1e-300)
    model = ErrorModel(
        function=function, size=size, classes=classes, centre=centre,
        spread=np.where(spread > 0, spread, 1), r2=float(max(r2, 0)),
    )  # fmt: skip
    return model, predicted


def sensitivities(scores: np.ndarray, predictions: Floats) -> Floats:
    """Slopes of a line from the inputs' scores (d x n) to the predictions (outputs x n)."""
    rows = systematic_sample(scores.shape[1], 4000)
    unit = np.abs(predictions).max() or 1.0
    if not len(scores):
        return np.empty((0, len(predictions)))
    return unit * Ridge(np.nan_to_num(scores[:, rows].T)).fit(predictions[:, rows].T / unit).slopes
