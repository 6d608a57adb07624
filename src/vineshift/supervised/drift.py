"""A target that comes in batches: a correction that drifts, beside the model of a steady target.

Each term of the correction has a part that stays and a part that is an autoregression in time.
Their variances and its speed maximise the likelihood, which is the product of each label's density
given those before it.
"""

import numpy as np

from .._numerics.algebra import cholesky
from .._rows.folds import variance_shares
from .._runtime.types import Floats
from .averaging import CLASS_SOFTNESS, Corrected, Labelled
from .labels import outlier_weights
from .model import Softmax, Sum, chain, total

_HALF_LIVES = 2.0 ** np.arange(-2, 5)  # over the usual one,
# The usual half-life is so many batches, or this share of the time that labels span.
_USUAL_BATCHES, _USUAL_SPAN_SHARE = 4, 1 / 8
_TERMS = "offset", "learners", "linear", "smooth", "local"
_STEPS = 4
_PRIOR_SHARE = 0.25  # of the source model's squared errors on the target, for each variance
_FEWEST_SCREENED = 5  # labels in a batch, to look for outliers within it
_FREEDOM = 4  # of the noise, a t distribution
# Batches, and at least labels, after which an error counts half.
_MEMORY_BATCHES, _MEMORY_LABELS = 6, 60
_PRIOR_ROWS = 4  # that hold the two models' shares even
_UNCHECKED = 0.2  # the weight of an error that is not a forecast's


class Drifting(Corrected):
    """Its `held_out` predictions are forecasts, from the labels that earlier batches had."""

    def __init__(self, labelled: Labelled) -> None:
        super().__init__(labelled)
        assert labelled.ages is not None and labelled.forecasts is not None
        target, Y, ages = labelled.prior.target, labelled.sample.Y, labelled.ages
        base, noise = target.blend(target.shares), target.source.noise
        start, batches = base(labelled.inputs), ages // 1
        if not target.source.classes:  # after a step, a whole batch is far from the others
            for rows in (batches == batch for batch in np.unique(batches)):
                if rows.sum() >= _FEWEST_SCREENED:
                    sizes = noise * labelled.noise_sizes[rows]
                    trust = outlier_weights(Y[rows, 0], start[rows, 0], sizes, labelled.tail)
                    own = trust * labelled.given_weights[rows]
                    self.weights[rows] = np.maximum(self.weights[rows], own)
        process = _Process(labelled, ((Y - start) / noise).clip(-1e50, 1e50), self.weights)
        slopes = {name: noise * values for name, values in process.slopes().items()}
        change = labelled.correction.function(slopes, labelled.priors.modulation)
        link = chain(Softmax(CLASS_SOFTNESS) if target.source.classes else None)
        drifting, forecasts = (
            chain(labelled.anchored, total(base, change), link),
            process.forecasts(),
        )

        steady = np.where(np.isnan(labelled.forecasts), self.held_out, labelled.forecasts)
        ahead = ~np.isnan(forecasts[:, 0])
        forecasts = np.where(ahead[:, None], link(start + noise * np.nan_to_num(forecasts)), steady)
        later = np.minimum(
            (ages - ages.min()) / _MEMORY_BATCHES, np.arange(len(Y))[::-1] / _MEMORY_LABELS
        )
        self.recency = 0.5 ** later.clip(max=50) * np.where(ahead, 1, _UNCHECKED)
        weights = self.recency * self.weights * ahead * ~np.isnan(labelled.forecasts[:, 0])
        apart = (((other - forecasts) / noise).clip(-1e50, 1e50) for other in (Y, steady))
        share = _steady_share(weights, *apart)
        self.steady, self.held_out = self.function, forecasts + share * (steady - forecasts)
        self.function = Sum((self.steady, drifting), np.array([share, 1 - share]))


def _steady_share(weights: Floats, errors: Floats, differences: Floats) -> float:
    """By least squares on their forecasts."""
    squares = weights @ (differences**2).sum(1)
    prior = _PRIOR_ROWS * squares / (weights.sum() or 1) + 1e-100
    share = (weights @ (errors * differences).sum(1) + prior / 2) / (squares + prior)
    return float(np.clip(share, 0, 1))


class _Process:
    """The Gaussian process of the labelled rows' residuals, which are oldest first."""

    def __init__(self, labelled: Labelled, residuals: Floats, weights: Floats) -> None:
        assert labelled.ages is not None
        self._labelled, used = labelled, labelled.used
        self._ages, self._residuals = labelled.ages[used], residuals[used]
        self._growth = 1 + labelled.priors.modulation * (labelled.noise_sizes - 1)
        self._terms = {name: labelled.correction.terms[name] for name in _TERMS}
        features = [term.features * self._growth[used, None] for term in self._terms.values()]
        self._grams = np.array([part @ part.T for part in features])
        self._noises = labelled.noise_sizes[used] / weights[used]
        # An offset says nothing of how large the other terms are.
        batches, k = self._ages.astype(np.int64), residuals.shape[1]
        level = np.average((self._residuals**2).sum(1), weights=weights[used])
        scaled = self._residuals * np.sqrt(np.minimum(weights[used], 1))[:, None]
        sizes = [level, *[min(variance_shares(batches, scaled)[1], level)] * (len(features) - 1)]
        self._prior = np.r_[np.tile(_PRIOR_SHARE * np.maximum(sizes, 1), 2), 1] / k
        self._variances, self._scatter = self._prior, np.ones(len(used))
        self._half_life = usual = max(_USUAL_BATCHES, _USUAL_SPAN_SHARE * np.ptp(self._ages))
        self._climb()
        scores = [self._likelihood(usual * h) - np.log(h) ** 2 / 2 for h in _HALF_LIVES]
        self._half_life = usual * _HALF_LIVES[np.argmax(scores)]
        self._climb()
        self._root = self._inverse_root(self._half_life)
        self._whitened = self._root @ self._residuals

    def slopes(self) -> dict[str, Floats]:
        """Of each term's features, on average over the next batch."""
        rate = np.log(2) / self._half_life
        left = np.exp(-rate * self._ages) * -np.expm1(-rate) / rate
        duals = self._root.T @ self._whitened * self._growth[self._labelled.used, None]
        parts = zip(self._terms.items(), self._by_term, strict=True)
        return {
            name: term.features.T @ (duals * (steady + drifting * left)[:, None])
            for (name, term), (steady, drifting) in parts
        }

    def forecasts(self) -> Floats:
        """Of every labelled row, with labels as late as they are now; NaN if there were none."""
        labelled, (_, k) = self._labelled, self._residuals.shape
        assert labelled.ages is not None
        batches, used = labelled.ages // 1, labelled.used
        if len(used) == len(batches):
            grams = self._grams
        else:
            grams = labelled.correction.cross_grams(labelled.inputs, _TERMS)
            grams *= np.outer(self._growth, self._growth[used])
        cross = self._covariance(grams, labelled.ages, self._half_life) @ self._root.T
        earlier = batches[used] > batches[:, None] + batches.min()
        return np.where(earlier[:, :1], (cross * earlier) @ self._whitened, np.full(k, np.nan))

    @property
    def _by_term(self) -> Floats:
        return self._variances[:-1].reshape(2, -1).T

    def _links(self, ages: Floats, half_life: float) -> Floats:
        return 0.5 ** (np.abs(np.subtract.outer(ages, self._ages)) / half_life).clip(max=60)

    def _covariance(self, grams: Floats, ages: Floats, half_life: float) -> Floats:
        steady, drifting = np.tensordot(self._by_term.T, grams, 1)
        return steady + drifting * self._links(ages, half_life)

    def _inverse_root(self, half_life: float) -> Floats:
        covariance = self._covariance(self._grams, self._ages, half_life)
        noises = self._variances[-1] * self._noises * self._scatter + 1e-8 * self._variances.sum()
        covariance.flat[:: len(noises) + 1] += noises
        return cholesky(covariance, invert=True)

    def _likelihood(self, half_life: float) -> float:
        root, k = self._inverse_root(half_life), self._residuals.shape[1]
        return float(
            np.log(root.diagonal()).sum() - ((root @ self._residuals) ** 2).sum() / (2 * k)
        )

    def _climb(self) -> None:
        """MacKay's updates of the variances, each with one observation's worth of prior."""
        links, k = self._links(self._ages, self._half_life), self._residuals.shape[1]
        grams = self._grams.reshape(len(self._grams), -1)

        def traces(matrix: Floats) -> Floats:
            noise = matrix.diagonal() @ (self._noises * self._scatter)
            return np.r_[grams @ matrix.ravel(), grams @ (matrix * links).ravel(), noise].clip(0)

        for _ in range(_STEPS):
            root = self._inverse_root(self._half_life)
            precision, v = root.T @ root, self._variances
            duals = precision @ self._residuals
            fits = duals @ duals.T / k
            self._variances = (v**2 * traces(fits) + self._prior) / (v * traces(precision) + 1)
            self._scatter = (_FREEDOM + fits.diagonal() / precision.diagonal()) / (_FREEDOM + 1)
