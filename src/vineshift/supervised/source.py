"""Everything that is learned from the source alone, once, for any number of targets."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._data.levels import commonest
from .._data.schema import Schema
from .._numerics.algebra import distances
from .._numerics.ridge import Ridge
from .._runtime.batching import systematic_sample
from .._runtime.types import Flags, Floats, Longs
from .learners.ensemble import Ensemble, fit_ensemble
from .learners.task import Task
from .model import Exp, Function, Log, affine, chain
from .preprocessing import Encoder, Imputer, Standardiser, leverage_weights
from .sample import Sample

_MOST_SOURCES = 8  # that get learners of their own, beside the pooled ones
_FEWEST_ROWS = 20
_ENCODED_CLASSES = 4
_NEIGHBOUR_ROWS = 1000
_LEAST_SHARE = 0.03  # that a learner has in a disagreement
_NEGLIGIBLE = 0.05  # a disagreement, over the noise's variance
_OUTLIER_RATIO = 6  # times what nine rows in ten stay within
_ROWS_PER_OUTLIER = 400  # more are a heavy tail, which belongs to the mean
_WINSORISED = np.array([0.8, 0.9, 0.95])  # shares of the errors that may be left as they are
_LEVEL_OFFSET = 0.02  # of the upper quartile's height above the lowest response
_LEVEL_BINS = 6
_OVERFITTING = 0.7  # of a frozen model's lead on the source's rows, that it loses on new ones
_HUBER_STEPS = 2
_UNEVEN = 0.3  # a rank correlation
_EFFICIENCY = 6  # the fall in variance for which errors are winsorised


@dataclass(frozen=True)
class Source:
    sample: Sample
    encoder: Encoder
    features: Floats  # of the sample's rows
    ensemble: Ensemble  # on all of them
    domains: Longs
    domain_shares: Floats  # of the rows
    singles: dict[int, Ensemble]  # by position in `domains`
    seed: int
    own: Floats | None = None  # the user's model's predictions, with errors that can be believed

    @property
    def held_out(self) -> Floats:
        return self.ensemble.blended if self.own is None else self.own

    @property
    def classes(self) -> bool:
        return self.ensemble.scales[0].task.classes

    @property
    def noise_size(self) -> Function:
        """From a prediction to the size of its error, up to a factor."""
        level, power = self.level
        return chain(level, affine(power, 0), Exp(0.0, 30.0))

    @cached_property
    def errors(self) -> Floats:
        """Held out, n x k."""
        return self.sample.Y - self.held_out

    @cached_property
    def noise(self) -> float:
        """The root mean square of the errors; never quite zero."""
        Y = self.sample.Y
        floor = float(1e-9 * np.ptp(Y) + 1e-14 * np.abs(Y).max()) or 1e-9
        size = np.abs(self.errors).max() + floor
        squares = ((self.errors / size) ** 2).sum(1)
        return float(size * np.sqrt(self.sample.weights @ squares / len(Y)) + floor)

    @cached_property
    def class_shares(self) -> Floats:
        return np.maximum(np.average(self.held_out, axis=0, weights=self.sample.weights), 1e-6)

    @cached_property
    def level(self) -> tuple[Log, float]:
        """A prediction's log height above the lowest response, and the noise's slope in it."""
        y = self.sample.Y[:, 0]
        height = np.quantile(y, 3 / 4) - y.min() or np.ptp(y)
        level = Log(float(y.min()), float(_LEVEL_OFFSET * height) or 1.0)
        levels, sizes = level(self.held_out)[:, 0], np.abs(self.errors[:, 0]) / self.noise
        bins = np.array_split(np.argsort(levels), min(_LEVEL_BINS, len(y)))
        x = np.array([levels[rows].mean() for rows in bins])
        logs = np.log([sizes[rows].mean() + 1e-12 for rows in bins])
        return level, float(np.clip((x - x.mean()) @ logs / (len(x) * x.var() + 1e-9), 0, 1))

    def disagreement(self, predictions: Floats) -> float:
        """The log of how much more the learners' `predictions` differ than in the source."""
        members, k = self.ensemble.members, self.sample.Y.shape[1]
        shares = (self.ensemble.shares + _LEAST_SHARE) / (1 + len(members) * _LEAST_SHARE)

        def variance(each: Floats) -> float:
            each = each.reshape(len(each), -1, k) / self.noise
            squares = ((each - (shares @ each)[:, None]).clip(-1e50, 1e50) ** 2).sum(2) @ shares
            return np.mean(np.sqrt(squares)) ** 2 + _NEGLIGIBLE

        rows = systematic_sample(len(self.sample), _NEIGHBOUR_ROWS)
        own = np.hstack([member.fit.held_out[rows] for member in members])
        return float(np.clip(np.log(variance(predictions) / variance(own)), -3, 8))

    def points(self, features: Floats) -> Floats:
        """Rows in the space where distance is measured: in the columns that matter."""
        ensemble = self.ensemble
        return ensemble.scales[-1].inputs(features) * ensemble.basis.kernel.inverse_lengths

    @cached_property
    def neighbours(self) -> tuple[Floats, float]:
        """Some rows as `points`, and the median distance from one to the nearest other."""
        known = self.points(self.features[systematic_sample(len(self.features), _NEIGHBOUR_ROWS)])
        apart = np.sort(distances(known[systematic_sample(len(known), 128)], known))
        return known, float(np.median(apart[:, min(1, len(known) - 1)]))


def fit_source(
    schema: Schema, sample: Sample, domain: Longs | None, classes: bool, seed: int
) -> Source:
    """`domain` has the source domain of each row that `sample` was made from."""
    encoder = Encoder.fit(schema, sample.X)
    if not classes:
        sample = sample[~_outlying_labels(encoder(sample.X), sample)]
    Y = sample.Y
    if classes:
        common = commonest(Y.argmax(1).astype(float), 1 if Y.shape[1] == 2 else _ENCODED_CLASSES)
        Y = Y[:, common.astype(int)]
    folds = sample.folds(seed)
    encoder, features = encoder.with_target_means(schema, sample.X, Y, sample.weights, folds)
    labels = np.zeros(len(sample), np.int64) if domain is None else domain[sample.rows]
    domains, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    largest = np.argsort(-counts, kind="stable")[:_MOST_SOURCES] if len(domains) > 1 else codes[:0]
    singles = {
        int(k): learn(features[codes == k], sample[codes == k], classes, seed)
        for k in largest
        if counts[k] >= _FEWEST_ROWS
    }
    ensemble = learn(features, sample, classes, seed)
    return Source(
        sample=sample, encoder=encoder, features=features, ensemble=ensemble, domains=domains,
        domain_shares=counts / counts.sum(), singles=singles, seed=seed,
    )  # fmt: skip


def with_own_model(source: Source, predictions: Floats, frozen: bool) -> Source:
    """A `frozen` model may have been trained on these very rows.

    If it then beats our learners' held-out errors, it is taken to be as far behind them instead.
    """
    Y, weights, ours = source.sample.Y, source.sample.weights, source.ensemble.blended
    losses = [weights @ (((Y - p) / source.noise) ** 2).sum(1) for p in (predictions, ours)]
    if frozen and losses[0] < losses[1]:
        excess = 0 if source.classes else _OVERFITTING * (1 - losses[0] / losses[1])
        predictions = Y - (Y - ours) * np.sqrt(1 + excess)
    return replace(source, own=predictions, singles={})


def learn(features: Floats, sample: Sample, classes: bool, seed: int) -> Ensemble:
    """The learners on these rows. Under heavy-tailed noise they are refitted by Huber's step."""

    folds, grouped = sample.folds(seed), sample.groups is not None

    def fit(Y: Floats) -> Ensemble:
        task = Task(Z=features, Y=Y, weights=sample.weights, folds=folds, classes=classes)
        return fit_ensemble(replace(task, grouped=grouped, seed=seed))

    ensemble = fit(sample.Y)
    if classes or len(sample) < _FEWEST_ROWS:
        return ensemble
    y, robust = sample.Y[:, 0], ensemble
    for _ in range(_HUBER_STEPS):
        middle = np.median([member.fit.held_out[:, 0] for member in robust.members], axis=0)
        if (excess := _excess(y - middle)) is None:
            break
        # What was cut off comes back as a constant, so that the mean is still the mean.
        robust = fit((y - excess + np.average(excess, weights=sample.weights))[:, None])
        errors = y - robust.blended[:, 0]
        # That is wrong if the noise grows with the prediction.
        ranks = np.argsort(np.argsort([np.abs(errors - np.median(errors)), robust.blended[:, 0]]))
        if np.corrcoef(ranks).min() > _UNEVEN:
            return ensemble
    return robust


def _excess(errors: Floats) -> Floats | None:
    """What winsorising takes off each error, if their tails are heavy enough for it to pay."""
    errors = errors - np.median(errors)
    errors /= (size := np.abs(errors).max() or 1.0)
    limits = np.quantile(np.abs(errors), _WINSORISED)
    variances = np.minimum(errors[:, None] ** 2, limits**2).mean(0) / _WINSORISED**2
    if not 0 < _EFFICIENCY * variances.min() < errors.var():
        return None
    limit = limits[variances.argmin()]
    return size * (errors - errors.clip(-limit, limit))


def _outlying_labels(features: Floats, sample: Sample) -> Flags:
    """The odd label that is far from both the others and a line's prediction of it."""
    y, none = sample.Y[:, 0], np.zeros(len(sample), bool)
    apart = np.abs(y - np.median(y))
    usual = np.quantile(apart, 0.9)
    suspects = apart > _OUTLIER_RATIO * usual
    if len(y) < _FEWEST_ROWS / 2 or not suspects.any() or usual <= 1e-30 * apart.max():
        return none
    Z = Standardiser.fit(features)(features)
    Z = Imputer.fit(Z)(Z)
    weights = sample.weights * leverage_weights(Z) * np.where(suspects, 1e-12, 1)
    held = np.clip((y - np.median(y)) / usual, -1e3, 1e3)
    errors = np.abs(held - Ridge(Z, weights).fit(held[:, None]).held_out[:, 0])
    wild = suspects & (errors > _OUTLIER_RATIO * max(np.quantile(errors, 0.9), 1))
    return wild if wild.sum() <= 1 + len(y) / _ROWS_PER_OUTLIER else none
