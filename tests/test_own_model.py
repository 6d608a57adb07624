"""Adapting a model that the user already has."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

import vineshift as vs
from vineshift import parallel

from .test_regressor import coverage, draw, first, rmse, truth


def table(rng, n, offset=0.0, sites="ab"):
    X, y = draw(rng, n)
    frame = pd.DataFrame(X, columns=list("pqrs")).assign(site=rng.choice(list(sites), n))
    frame["id"] = [f"row {rng.integers(10**9)}" for _ in range(n)]
    return frame, y + (frame.site == "b") + offset


def pipeline(last):
    text = OneHotEncoder(handle_unknown="ignore"), ["site"]
    return make_pipeline(make_column_transformer(("passthrough", list("pqrs")), text), last)


@pytest.fixture(scope="module")
def data():
    return table(np.random.default_rng(1), 500)


@pytest.fixture(scope="module")
def own(data):
    return pipeline(RandomForestRegressor(30, random_state=0)).fit(*data)


@pytest.fixture(scope="module")
def source(data, own):
    return vs.VineRegressor(estimator=FrozenEstimator(own)).fit(*data)


def test_with_no_target_predictions_are_its_own(source, own, data, rng):
    X = table(rng, 50, sites="abc")[0]
    np.testing.assert_array_equal(source.predict(X), own.predict(X))
    unfitted = vs.VineRegressor(estimator=clone(own)).fit(*data)
    np.testing.assert_array_equal(unfitted.predict(X), own.predict(X))
    assert not hasattr(unfitted.estimator, "n_features_in_")
    np.testing.assert_array_equal(unfitted.estimator_.predict(X), own.predict(X))


def test_labels_beat_adding_the_mean_residual(source, own, rng):
    (X, y), (at, fresh) = table(rng, 300), table(rng, 1000)
    y, fresh = 1.5 * y + X.r + 3, 1.5 * fresh + at.r + 3
    adapted = source.adapt(X, first(y, 40))
    plain = own.predict(at) + (y - own.predict(X))[:40].mean()
    assert rmse(adapted.predict(at), fresh) < 0.6 * rmse(plain, fresh)
    assert adapted.validation_.verdict == "helped"
    assert adapted.shift_.response.changed
    assert 0.82 < coverage(adapted, at, fresh) < 0.99


def test_it_reads_drifted_sensors_as_the_source_would(source, rng):
    (X, _), (at, fresh) = table(rng, 600), table(rng, 500)
    adapted = source.adapt(X.assign(p=3 * X.p + 9))
    assert adapted.validation_.assumed == "sensors"
    assert adapted.score(at.assign(p=3 * at.p + 9), fresh) > 0.8


@pytest.mark.parametrize("frozen", [True, False])
@pytest.mark.parametrize("model", [DecisionTreeRegressor(), RandomForestRegressor(20)])
def test_memorised_rows_do_not_narrow_the_intervals(rng, model, frozen):
    (X, y), (at, fresh) = draw(rng, 500), draw(rng, 2000)
    model = clone(model).set_params(random_state=0)
    wrapped = vs.VineRegressor(estimator=FrozenEstimator(model.fit(X, y)) if frozen else model)
    assert 0.78 < coverage(wrapped.fit(X, y), at, fresh) < 0.97
    assert wrapped.validation_.errors["source only"] > 0.3


@pytest.mark.parametrize("way", ["fit", "adapt", "domain"])
def test_it_works_without_source_rows(own, rng, way, tmp_path):
    (X, y), (at, fresh) = table(rng, 300, 4), table(rng, 1000, 4)
    wrapped, labels = vs.VineRegressor(estimator=FrozenEstimator(own)), first(y, 20)
    adapted = {
        "fit": lambda: wrapped.fit(None, None, X_target=X, y_target=labels),
        "adapt": lambda: wrapped.adapt(X, labels),
        "domain": lambda: wrapped.fit(X, labels, np.full(300, -1)),
    }[way]()
    assert adapted.score(at, fresh) > 0.85
    assert 0.8 < coverage(adapted, at, fresh) < 0.995
    assert (adapted.shift_, adapted.validation_.verdict) == (None, "helped")
    vs.save(adapted, tmp_path / "model")
    again = vs.load(tmp_path / "model", estimator=own).adapt(X, labels)
    np.testing.assert_array_equal(again.predict(at), adapted.predict(at))
    assert len(set(wrapped.rows_to_label(X, 5))) == 5
    with pytest.raises(ValueError, match="3 labels"):
        wrapped.adapt(X, first(y, 2))


@pytest.mark.parametrize("last", [LogisticRegression(), RandomForestClassifier(20), SVC()])
def test_classifiers(data, rng, last):
    def grades(y, cut):
        return np.array(["low", "mid", "top"])[np.digitize(y, [cut, cut + 1.5])]

    model = pipeline(clone(last).set_params(random_state=0)).fit(data[0], grades(data[1], 0))
    wrapped = vs.VineClassifier(estimator=FrozenEstimator(model))
    source, (X, y), (at, fresh) = (
        wrapped.fit(data[0], grades(data[1], 0)),
        *(table(rng, 500) for _ in "ab"),
    )
    np.testing.assert_array_equal(source.predict(at), model.predict(at))
    assert np.isfinite(source.predict_log_proba(at)).all()
    held = source.predict_set(at, 0.9) & (grades(fresh, 0)[:, None] == source.classes_)
    assert held.any(1).mean() > 0.86
    labels = np.where(np.arange(500) < 60, grades(y, 1), None)
    for adapted in (source.adapt(X, labels), clone(wrapped).adapt(X, labels)):
        assert adapted.score(at, grades(fresh, 1)) > source.score(at, grades(fresh, 1)) + 0.15


def test_a_class_that_only_the_model_knows_is_kept(rng):
    X = rng.normal(size=(300, 2))
    y = np.digitize(X[:, 0], [0, 1.5])
    model = LogisticRegression().fit(X, y)
    wrapped = vs.VineClassifier(estimator=FrozenEstimator(model)).fit(X[y < 2], y[y < 2])
    np.testing.assert_allclose(wrapped.predict_proba(X), model.predict_proba(X))


def test_a_file_holds_no_model_and_takes_back_only_the_same(source, own, data, rng, tmp_path):
    X, y = table(rng, 100, 2)
    adapted = source.adapt(X.assign(p=X.p + 9), first(y, 20))
    vs.save(adapted, path := tmp_path / "model", keep_source=True)
    assert b"sklearn" not in path.read_bytes()
    for copy in (vs.load(path, estimator=own), pickle.loads(pickle.dumps(adapted))):
        np.testing.assert_array_equal(copy.predict_interval(X), adapted.predict_interval(X))
        np.testing.assert_array_equal(copy.adapt(X, y).predict(X), source.adapt(X, y).predict(X))
    with pytest.raises(ValueError, match=r"load\(path, estimator="):
        vs.load(path)
    with pytest.raises(ValueError, match="not the model"):
        vs.load(path, estimator=pipeline(RandomForestRegressor(30, random_state=1)).fit(*data))
    vs.save(vs.VineRegressor().fit(*data), path)
    with pytest.raises(ValueError, match="does not adapt"):
        vs.load(path, estimator=own)


def test_a_column_of_predictions_serves_as_the_model(own, data, rng, tmp_path):
    (X, y), (at, fresh) = table(rng, 200, 3), table(rng, 500, 3)
    old, X, at = (rows.assign(mine=own.predict(rows)) for rows in (data[0], X, at))
    model = vs.VineRegressor(estimator="mine").fit(old, data[1])
    np.testing.assert_array_equal(model.predict(at), at.mine)
    vs.save(model.adapt(X, first(y, 10)), tmp_path / "model")
    assert vs.load(tmp_path / "model").score(at, fresh) > 0.85
    assert "mine" not in model.validation_.features
    np.testing.assert_array_equal(next(parallel.apply(model, [at.assign(other=1)])), at.mine)
    with pytest.raises(ValueError, match="lacks 'mine'"):
        model.predict(at.drop(columns="mine"))


def test_it_gets_the_table_as_it_was_given(data, rng):
    seen = []

    class Spy(BaseEstimator):
        def fit(self, X, y):
            self.fitted_ = True
            return self

        def predict(self, X):
            seen.append(X)
            return X.p.to_numpy()

    X = table(rng, 30, sites="xyz")[0].astype({"site": "category"})
    vs.VineRegressor(estimator=Spy()).fit(*data).predict(X)
    assert seen[-1] is X


def test_weights_and_domains_reach_the_right_rows(rng):
    (X, y), domain = draw(rng, 300), rng.choice([0, -1], 300)
    weights, y = rng.integers(3, size=300), y + 5 * (domain < 0)
    model = vs.VineRegressor(estimator=LinearRegression()).fit(X, y, domain, sample_weight=weights)
    expected = LinearRegression().fit(X[domain == 0], y[domain == 0], weights[domain == 0])
    np.testing.assert_allclose(model.estimator_.coef_, expected.coef_)
    assert rmse(model.predict(X), truth(X) + 5) < 0.25


class Broken(BaseEstimator):
    def __init__(self, answer=None):
        self.answer = answer

    def fit(self, X, y):
        self.fitted_ = True
        return self

    def predict(self, X):
        return self.answer(len(X))


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (Broken(lambda n: 1 / 0), "predict failed: ZeroDivisionError"),
        (Broken(lambda n: np.zeros(n + 1)), "shape"),
        (Broken(lambda n: np.zeros((n, 2))), "shape"),
        (Broken(lambda n: np.full(n, np.nan)), "gap"),
        (Broken(lambda n: ["high"] * n), "predict failed"),
        (LogisticRegression(), "failed to fit"),
        (FrozenEstimator(LinearRegression()), "not fitted"),
        (3, "estimator must"),
    ],
)
def test_a_bad_model_is_named_and_changes_nothing(rng, estimator, message):
    X, y = draw(rng, 60)
    model = vs.VineRegressor().fit(X, y)
    before = model.predict(X)
    with pytest.raises((ValueError, TypeError), match=message):
        model.set_params(estimator=estimator).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize(
    ("package", "name", "options"),
    [
        ("lightgbm", "LGBM", {"verbose": -1}),
        ("xgboost", "XGB", {}),
        ("catboost", "CatBoost", {"verbose": False, "allow_writing_files": False}),
    ],
)
def test_boosting_libraries(rng, package, name, options, tmp_path):
    library, (X, y) = pytest.importorskip(package), draw(rng, 400)
    for ours, role, labels in [
        (vs.VineRegressor, "Regressor", y),
        (vs.VineClassifier, "Classifier", np.where(y > 0, 1, 0)),
    ]:
        theirs = getattr(library, name + role)(n_estimators=30, **options)
        for estimator in (theirs, FrozenEstimator(clone(theirs).fit(X[:300], labels[:300]))):
            model = ours(estimator=estimator).fit(X, labels, np.repeat([0, -1], [300, 100]))
            vs.save(model, tmp_path / "model")
            assert vs.load(tmp_path / "model", estimator=model.estimator_).score(X, labels) > 0.85


def test_a_model_that_reads_by_position_gets_its_columns_in_order(rng):
    class ByPosition(LinearRegression):
        def predict(self, X):
            return np.asarray(X) @ self.coef_

    X, y = draw(rng, 100)
    X = pd.DataFrame(X, columns=list("pqrs"))
    model = vs.VineRegressor(estimator=ByPosition()).fit(X, y)
    np.testing.assert_allclose(model.predict(X[list("srqp")]), model.predict(X))


def test_a_class_that_only_the_target_has_and_minus_one_for_no_label(rng):
    X = rng.normal(size=(300, 2))
    y = np.digitize(X[:, 0], [0, 1])
    own = LogisticRegression().fit(X[y < 2], y[y < 2])
    wrapped, labels = (
        vs.VineClassifier(estimator=FrozenEstimator(own)),
        np.where(np.arange(300) < 60, y, -1),
    )
    for model in (
        wrapped.adapt(X, labels),
        wrapped.fit(X[y < 2], y[y < 2], X_target=X, y_target=labels),
    ):
        assert model.classes_.tolist() == [0, 1, 2]
        assert model.score(X, y) > 0.9


def test_a_column_of_numbers_means_the_same_in_every_batch(rng):
    X = pd.DataFrame({"x": rng.normal(size=100)})
    X["p"] = 1 / (1 + np.exp(-3 * X.x))
    model = vs.VineClassifier(estimator="p").fit(X, np.where(X.x > 0, "yes", "no"))
    assert model.predict(X[:1].assign(p=1.0)).tolist() == ["yes"]
    with pytest.raises(ValueError, match="which y lacks"):
        model.fit(X, np.where(X.x > 0, 2, 1))


def test_a_large_offset_does_not_hide_another_model(rng, tmp_path):
    X, y = draw(rng, 100)
    vs.save(vs.VineRegressor(estimator=LinearRegression()).fit(X, 1e6 + y), tmp_path / "model")
    with pytest.raises(ValueError, match="not the model"):
        vs.load(tmp_path / "model", estimator=LinearRegression().fit(X, 1e6 - y))
