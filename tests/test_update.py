"""`update` keeps earlier labels, forgets as fast as it should, and is judged on later batches."""

import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression

import vineshift as vs
from vineshift.adaptation import tracking


def relation(X):
    return X[:, 0] + np.sin(X[:, 1])


def batch(rng, offset=0.0, labels=15, n=60, slope=0.0):
    X = rng.normal(size=(n, 3))
    y = relation(X) + offset + slope * X[:, 2] + 0.3 * rng.normal(size=n)
    return X, np.where(rng.permutation(n) < labels, y, np.nan)


@pytest.fixture(scope="module")
def source():
    return vs.VineRegressor().fit(*batch(np.random.default_rng(9), labels=300, n=300))


def through(model, batches):
    for rows in batches:
        model = model.update(*rows)
    return model


def error(model, rng, **change):
    X, y = batch(rng, labels=500, n=500, **change)
    return np.mean((model.predict(X) - y) ** 2)


def test_the_first_update_is_adapt_and_leaves_the_model_alone(source, rng):
    X, y = batch(rng, 2)
    before = source.predict(X)
    np.testing.assert_allclose(source.update(X, y).predict(X), source.adapt(X, y).predict(X))
    np.testing.assert_array_equal(source.predict(X), before)


def test_a_steady_target_keeps_earlier_labels(source, rng):
    batches = [batch(rng, 1, 3, slope=1) for _ in range(10)]
    model = through(source, batches)
    assert model.validation_.n_labelled == 30
    newest = error(source.adapt(*batches[-1]), rng, offset=1, slope=1)
    assert error(model, rng, offset=1, slope=1) < min(0.14, newest / 2)


def test_a_drifting_target_is_followed_and_judged_forward(source, rng):
    offsets = np.cumsum([1, 1, -0.5, 1, 1, -1, 1, 1])
    batches = [batch(rng, offset) for offset in offsets]
    model = through(source, batches)
    pooled = source.adapt(*map(np.concatenate, zip(*batches, strict=True)))
    assert error(model, rng, offset=offsets[-1]) < error(pooled, rng, offset=offsets[-1]) / 3
    found = model.validation_
    assert found.held_out == "later batches" and found.verdict == "helped"
    assert 0.8 < found.errors["adapted"] < 1.7  # a step, not the noise of 0.3
    X, y = batch(rng, offsets[-1] + 1, 500, 500)
    low, high = model.predict_interval(X).T
    assert np.mean((low <= y) & (y <= high)) > 0.8


def test_late_labels_count_for_their_own_batch(source, rng):
    first, second, third = batch(rng, 5), batch(rng, 1), batch(rng, 1)
    late = through(source, [first[:1], second, third, first])
    # Taken as the newest batch, those labels would lead to an offset of 5, and an error of 16.
    assert error(late, rng, offset=1) < 0.9 * error(source, rng, offset=1)
    np.testing.assert_allclose(
        late._track.ages, through(source, [first, second, third])._track.ages
    )
    known = ~np.isnan(first[1])
    assert late.update(first[0][known], first[1][known]).validation_.n_labelled == 45


def test_a_wild_label_does_no_harm(source, rng):
    batches = [batch(rng, 1) for _ in range(4)]
    batches[-1][1][np.flatnonzero(batches[-1][1] == batches[-1][1])[-1]] = 1e5
    assert error(through(source, batches), rng, offset=1) < 0.15


def test_what_is_kept_is_bounded(source, rng, monkeypatch):
    monkeypatch.setattr(tracking, "_MOST_LABELLED", 40)
    monkeypatch.setattr(tracking, "_MOST_UNLABELLED", 100)
    model = through(source, [batch(rng, k, 30) for k in range(6)])
    assert len(model._track.ages) <= 140 and error(model, rng, offset=5) < 0.6


def test_many_labels_a_batch(source, rng):
    model = through(source, [batch(rng, k, 250, 250) for k in (3, 1)])
    assert model.validation_.n_labelled == 500 and error(model, rng, offset=1) < 0.3


def test_it_resumes_from_a_file_that_kept_its_rows(source, rng, tmp_path):
    batches = [batch(rng, k) for k in range(3)]
    model = through(source, batches[:2])
    vs.save(model, tmp_path / "kept", keep_source=True)
    vs.save(model, tmp_path / "bare")
    X = batches[0][0]
    np.testing.assert_allclose(
        vs.load(tmp_path / "kept").update(*batches[2]).predict_interval(X),
        model.update(*batches[2]).predict_interval(X),
    )
    np.testing.assert_array_equal(vs.load(tmp_path / "bare").predict(X), model.predict(X))
    with pytest.raises(ValueError, match="keep_source"):
        vs.load(tmp_path / "bare").update(*batches[2])
    with pytest.raises(ValueError, match="method='auto'"):
        vs.VineRegressor("paper").fit(*batches[0]).update(*batches[1])


def test_classes_and_new_levels(rng):
    def rows(n, edge, sites):
        X = pd.DataFrame({"a": rng.normal(size=n), "site": rng.choice(sites, n)})
        return X, np.where(X["a"] + 3 * (X["site"] == "new") > edge, "up", "down")

    model = vs.VineClassifier().fit(*rows(200, 0, ["old", "other"]))
    model = through(model, [rows(50, edge, ["old", "new"]) for edge in (-1, 0, 1, 1)])
    X, y = rows(400, 1, ["old", "new"])
    assert model.score(X, y) > 0.88
    assert model.predict_set(X)[y[:, None] == model.classes_].mean() > 0.85


@pytest.mark.parametrize("with_source", [True, False])
def test_a_users_own_model(rng, with_source):
    X, y = batch(rng, labels=200, n=200)
    model = vs.VineRegressor(estimator=FrozenEstimator(LinearRegression().fit(X, y)))
    model = through(model.fit(X, y) if with_source else model, [batch(rng, k) for k in (1, 3, 3)])
    assert error(model, rng, offset=3) < 0.45


def test_several_responses_and_standards(rng):
    def rows(offset, labels, n=60):
        X, y = batch(rng, 0, labels, n)
        return X, np.c_[y + offset, -y]

    X, Y = rows(0, 200, 200)
    model = vs.VineRegressor().fit(X, Y, standards=(X[:5], X[:5] + 10))
    model = through(model, [(X + 10, Y) for X, Y in (rows(2, 15), rows(2, 15))])
    X, Y = rows(2, 300, 300)
    assert model.score(X + 10, Y) > 0.85


def test_single_rows_and_gaps_leave_an_aligners_map_alone(rng):
    aligner = vs.VineAligner().fit(rng.normal(size=(500, 2)), X_target=rng.normal(2, size=(200, 2)))
    batches = [*rng.normal(2, size=(12, 1, 2)), *rng.normal([2, np.nan], size=(3, 50, 2))]
    for rows in batches:
        aligner = aligner.update(rows)
        assert np.abs(aligner.transform([[2.0, 2.0]])).max() < 0.4


@pytest.mark.parametrize(("step", "most"), [(0, 0.12), (1, 0.4)])
def test_an_aligner_remembers_as_long_as_pays(rng, step, most):
    aligner = vs.VineAligner().fit(rng.normal(size=(1000, 8)))
    for k in range(8):
        aligner = aligner.update(rng.normal(size=(40, 8)) + 3 + step * k)
    means = aligner.transform(rng.normal(size=(2000, 8)) + 3 + step * 7).mean(0)
    assert np.sqrt(np.mean(means**2)) < most
