"""A regressor of several responses, with labels missing cell by cell."""

import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression

import vineshift as vs

from .test_regressor import draw


def table(rng, n, offset=0):
    X, y = draw(rng, n)
    other = 10 * X[:, 2] + rng.normal(size=n)
    return X, pd.DataFrame({"fat": y + offset, "salt": other - 9 * offset})


def with_gaps(rng, Y, share):
    return Y.mask(rng.random(Y.shape) > share)


@pytest.fixture(scope="module")
def source():
    rng = np.random.default_rng(1)
    X, Y = table(rng, 400)
    return vs.VineRegressor().fit(X, with_gaps(rng, Y, 0.7))


def test_each_is_fitted_as_it_would_be_alone(rng):
    X, Y = table(rng, 200)
    Y = with_gaps(rng, Y, 0.7)
    both = vs.VineRegressor().fit(X, Y.to_numpy())
    assert both.response_name_ == ["y0", "y1"]
    for j, name in enumerate(Y):
        alone = vs.VineRegressor().fit(X, Y[name])
        for method, *rest in [
            ("predict",), ("predict_interval", 0.8), ("predict_quantiles", [0.1, 0.5, 0.7]),
            ("novelty",),
        ]:  # fmt: skip
            np.testing.assert_array_equal(
                getattr(both, method)(X, *rest)[:, j], getattr(alone, method)(X, *rest)
            )
        ones = np.ones((200, 2))
        np.testing.assert_array_equal(
            both.predict_log_density(X, ones)[:, j], alone.predict_log_density(X, ones[:, j])
        )
    assert both.sample_y(X, 7).shape == (200, 2, 7)


def test_adapting_matches_labels_by_name(source, rng, tmp_path):
    (X, Y), (at, fresh) = table(rng, 200, 3), table(rng, 500, 3)
    labels = with_gaps(rng, Y, 0.1)
    adapted = source.adapt(X, labels[["salt", "fat"]])
    assert adapted.score(at, fresh) > 0.9 > 0 > source.score(at, fresh)
    assert {k: v.n_labelled for k, v in adapted.validation_.items()} == labels.count().to_dict()
    assert adapted.shift_.columns == (0, 1, 2, 3)
    assert (
        source.adapt(X, labels[["fat"]].assign(salt=np.nan)).validation_["salt"].verdict
        == "unverified"
    )
    vs.save(adapted, tmp_path / "model", keep_source=True)
    again = vs.load(tmp_path / "model").adapt(X, labels.to_numpy())
    np.testing.assert_array_equal(again.predict_interval(at), adapted.predict_interval(at))
    chosen = source.rows_to_label(X, 8, labels.where(labels.index.to_series() >= 100, 0.0, axis=0))
    assert chosen.min() >= 100


@pytest.mark.parametrize("frozen", [True, False])
def test_an_own_model_of_several(rng, frozen, tmp_path):
    (X, Y), (T, labels) = table(rng, 200), table(rng, 60, 3)
    own = LinearRegression().fit(X, Y)
    model = vs.VineRegressor(estimator=FrozenEstimator(own) if frozen else own).fit(X, Y)
    np.testing.assert_allclose(model.predict(T), own.predict(T))
    vs.save(model.adapt(T, labels), tmp_path / "model")
    assert vs.load(tmp_path / "model", estimator=model.estimator_).score(T, labels) > 0.9


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, X, Y: m.adapt(X, Y.fat.to_numpy()), "each of 2 responses"),
        (lambda m, X, Y: m.adapt(X, Y.assign(sugar=1)), "sugar"),
        (lambda m, X, Y: m.fit(X, Y.assign(salt=np.nan)), "'salt' is NaN"),
        (lambda m, X, Y: vs.VineRegressor("paper").fit(X, Y), "method='auto'"),
        (lambda m, X, Y: vs.VineClassifier().fit(X, Y > 0), "one-dimensional"),
    ],
)
def test_bad_responses_are_named(source, rng, call, message):
    with pytest.raises(ValueError, match=message):
        call(source, *table(rng, 20))
