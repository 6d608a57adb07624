"""Means, quantiles, densities and draws stay within the values that a response can take."""

import numpy as np
import pytest
from scipy.special import expit

import vineshift as vs

RESPONSES = {
    "counts": (lambda z, rng: rng.poisson(np.exp(z - 0.5)), 0, np.inf),
    "rain": (lambda z, rng: rng.gamma(1, 4, len(z)) * (rng.normal(z) > 0.5), 0, np.inf),
    "amounts": (lambda z, rng: np.exp(rng.normal(z, 0.5)), 0, np.inf),
    "shares": (lambda z, rng: expit(rng.normal(2 * z)), 0, 1),
    "capped": (lambda z, rng: np.minimum(rng.normal(z, 0.5), 0.7), -np.inf, 0.7),
}


def draw(rng, name, n=800):
    X = rng.normal(size=(n, 2))
    return X, RESPONSES[name][0](X[:, 0], rng)


def everything(model, X):
    parts = model.predict(X), model.predict_quantiles(X, [1e-4, 0.9999]), model.sample_y(X, 3, 0)
    return np.column_stack(parts)


@pytest.mark.parametrize("labels", [None, 0, 30])
@pytest.mark.parametrize("name", RESPONSES)
def test_a_support_is_detected_and_kept_far_from_the_rows(rng, name, labels):
    model, (X, y) = vs.VineRegressor().fit(*draw(rng, name)), draw(rng, name)
    if labels is not None:
        model = model.adapt(X, np.where(np.arange(len(y)) < labels, y, np.nan))
    values, (_, low, high) = everything(model, np.r_[X, 5 * X]), RESPONSES[name]
    assert low <= values.min() <= values.max() <= high
    lower, upper = model.predict_interval(X).T
    assert np.mean((lower <= y) & (y <= upper)) > 0.85
    assert np.isfinite(model.predict_log_density(X, y)).all()


def test_counts_have_probabilities_that_add_up_to_one_and_give_the_mean(rng):
    model, values = vs.VineRegressor().fit(*draw(rng, "counts")), np.arange(80.0)
    for row in [[-1.0, 0], [0.5, 0], [1.5, 1]]:
        chances = np.exp(model.predict_log_density(np.tile(row, (80, 1)), values))
        assert chances.sum() == pytest.approx(1, abs=0.01)
        assert chances @ values == pytest.approx(model.predict([row])[0], abs=0.1)
        assert set(model.sample_y([row], 200, 0)[0]) <= set(values)


def test_dry_days_have_their_own_probability(rng):
    model, (X, y) = vs.VineRegressor().fit(*draw(rng, "rain")), draw(rng, "rain", 2000)
    dry = np.exp(model.predict_log_density(X, np.zeros(2000)))
    assert dry.mean() == pytest.approx(np.mean(y == 0), abs=0.06)
    assert np.mean(model.sample_y(X, 5, 0) == 0) == pytest.approx(dry.mean(), abs=0.02)
    assert dry[X[:, 0] < -1].mean() > 0.8 > 0.45 > dry[X[:, 0] > 1].mean()


def test_the_density_of_a_share_has_mass_one(rng):
    model, z = vs.VineRegressor().fit(*draw(rng, "shares")), np.linspace(-25, 25, 4000)
    for row in [[-1.5, 0], [0.0, 0]]:
        density = np.exp(model.predict_log_density(np.tile(row, (4000, 1)), expit(z)))
        assert np.trapezoid(density, expit(z)) == pytest.approx(1, abs=0.01)


def test_a_quantity_that_is_merely_positive_so_far_may_cross_zero(rng):
    X = rng.normal(size=(500, 2))
    y = 15 + 3 * X[:, 0] + rng.normal(size=500)
    assert y.min() > 0
    assert vs.VineRegressor().fit(X, y).predict([[-8, 0]]) == pytest.approx(-9, abs=1)
    bounded = vs.VineRegressor(bounds=(0, None)).fit(X, y)
    assert everything(bounded, [[-8, 0]]).min() >= 0
    assert bounded.predict_log_density([[0, 0]], [-1]) == -np.inf


def test_a_target_label_past_a_detected_end_moves_it(rng):
    X, y = draw(rng, "amounts", 200)
    adapted = vs.VineRegressor().fit(*draw(rng, "amounts")).adapt(X, y - 3)
    assert adapted.predict(X).mean() == pytest.approx(y.mean() - 3, abs=0.3)


def test_kind_overrides_detection(rng):
    X, y = draw(rng, "counts")
    assert (vs.VineRegressor(kind="continuous").fit(X, y).sample_y(X, 1, 0) % 1).any()
    assert not (vs.VineRegressor(kind="integer").fit(X[:12], y[:12]).sample_y(X, 1, 0) % 1).any()
    sizes = np.array([0.33, 0.5, 1.5])[y.clip(0, 2)]
    draws = vs.VineRegressor(kind="discrete").fit(X, sizes).sample_y(X, 1, 0)
    assert set(draws.flat) == {0.33, 0.5, 1.5}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": (1, None)}, "bounds"),
        ({"bounds": (3, 1)}, "bounds"),
        ({"kind": "count"}, "kind"),
        ({"kind": "integer"}, "whole"),
        ({"kind": "integer", "method": "paper"}, "kind needs"),
    ],
)
def test_a_support_that_cannot_hold_is_refused(rng, options, message):
    with pytest.raises(ValueError, match=message):
        vs.VineRegressor(**options).fit(*draw(rng, "amounts", 60))
