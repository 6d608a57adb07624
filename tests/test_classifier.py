"""VineClassifier on problems with a known answer."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import vineshift as vs

from .fixtures.models import QUERY, VERSION_1

NAMES = np.array(["ash", "elm", "oak"])
CENTRES = np.array([[0, 0, 0], [3, 3, 0], [0, 3, 3]])


def draw(rng, n):
    codes = rng.integers(3, size=n)
    return CENTRES[codes] + rng.normal(size=(n, 3)), NAMES[codes]


@pytest.fixture(scope="module")
def source():
    return vs.VineClassifier().fit(*draw(np.random.default_rng(1), 500))


def test_probabilities_are_near_the_true_ones(source, rng):
    X = draw(rng, 500)[0]
    expected = softmax(-((X[:, None] - CENTRES) ** 2).sum(2) / 2, axis=1)
    assert np.abs(source.predict_proba(X) - expected).mean() < 0.02
    assert source.validation_.errors["source only"] == pytest.approx(0.03, abs=0.025)


def test_a_rare_class_with_no_signal_keeps_its_rate(rng):
    X, y = rng.normal(size=(1000, 3)), rng.random(1000) < 0.05
    model = vs.VineClassifier().fit(X, y)
    assert model.predict_proba(rng.normal(size=(300, 3)))[:, 1].mean() == pytest.approx(0.05, 0.3)
    assert model.classes_.dtype == bool


def test_drifted_sensors_are_undone_without_labels(source, rng):
    X, y = draw(rng, 400)
    adapted = source.adapt(2 * X + 6)
    assert adapted.validation_.assumed == "sensors"
    assert adapted.score(2 * X + 6, y) > 0.93 > 0.7 > source.score(2 * X + 6, y)


def test_labels_reveal_that_classes_moved(source, rng):
    (X, y), (at, expected) = draw(rng, 40), draw(rng, 400)
    adapted = source.adapt(X[:, ::-1], y)
    assert adapted.score(at[:, ::-1], expected) > 0.88
    assert adapted.validation_.verdict == "helped"


def test_every_way_to_mark_a_missing_label(rng):
    (X, y), domain = draw(rng, 160), np.repeat([0, -1], [120, 40])
    codes, hidden = np.searchsorted(NAMES, y), np.arange(160) >= 130
    expected = vs.VineClassifier().fit(X, np.where(hidden, -1, codes), domain).predict_proba(X)
    for labels in (
        np.where(hidden, np.nan, codes),
        np.where(hidden, None, y),
        pd.Series(y).mask(hidden),
        pd.Series(codes, dtype="Int64").mask(hidden),
        [-1 if gap else str(name) for name, gap in zip(y, hidden, strict=True)],
    ):
        model = vs.VineClassifier().fit(
            X[:120], labels[:120], X_target=X[120:], y_target=labels[120:]
        )
        np.testing.assert_array_equal(model.predict_proba(X), expected)


def test_minus_one_is_a_class_of_the_source_but_ambiguous_on_the_target(rng):
    X = rng.normal(size=(100, 2))
    y = np.where(X[:, 0] > 0, 1, -1)
    model = vs.VineClassifier().fit(X, y)
    assert model.classes_.tolist() == [-1, 1]
    assert model.adapt(X, np.full(100, -1)).validation_.n_labelled == 0
    assert model.adapt(X, np.r_[y[:30], [np.nan] * 70]).validation_.n_labelled == 30
    with pytest.raises(ValueError, match="-1"):
        model.adapt(X, y)


def test_a_class_that_only_the_target_has(source, rng):
    (X, y), new = draw(rng, 200), rng.normal(size=(10, 3)) - 6
    model = vs.VineClassifier().fit(
        X, y, X_target=np.r_[X[:20], new], y_target=[*y[:20], *["yew"] * 10]
    )
    assert model.predict([[-6, -6, -6], [3, 3, 0]]).tolist() == ["yew", "elm"]
    with pytest.raises(ValueError, match="yew"):
        source.adapt(new, ["yew"] * 10)


def test_saved_model_comes_back(source, rng, tmp_path):
    X, y = draw(rng, 30)
    model = source.adapt(X + 1, y)
    vs.save(model, tmp_path / "model", keep_source=True)
    copy = vs.load(tmp_path / "model")
    np.testing.assert_array_equal(copy.predict_proba(X), model.predict_proba(X))
    np.testing.assert_array_equal(copy.adapt(X).predict(X), model.adapt(X).predict(X))


def test_noise_in_a_wide_table_is_not_reported_as_signal(rng):
    model = vs.VineClassifier().fit(rng.normal(size=(100, 200)), rng.integers(2, size=100))
    assert model.validation_.errors["source only"] > 0.3


@pytest.mark.parametrize("dtype", [bool, np.int64])
def test_nan_for_unlabelled_rows_keeps_the_type_of_the_classes(rng, dtype):
    X = rng.normal(size=(140, 2))
    y = (X[:, 0] > 0).astype(dtype)
    y_target = np.r_[y[100:110], np.full(30, np.nan)]
    model = vs.VineClassifier().fit(X[:100], y[:100], X_target=X[100:], y_target=y_target)
    assert model.predict(X).dtype == dtype


def held(model, X, y, coverage):
    sets = model.predict_set(X, coverage)
    assert sets[np.arange(len(X)), model.predict_proba(X).argmax(1)].all()
    return np.mean((sets & (y[:, None] == model.classes_)).any(1))


def overlapping(rng, n, moved=0.0):
    codes = rng.integers(3, size=n)
    return CENTRES[codes] / 3 + rng.normal(size=(n, 3)) + moved * CENTRES[codes - 1], NAMES[codes]


@pytest.mark.parametrize("coverage", [0.8, 0.95])
@pytest.mark.parametrize(("moved", "labels"), [(0, None), (0, 0), (0, 10), (0.4, 150)])
def test_sets_hold_the_true_class(rng, coverage, moved, labels):
    model = vs.VineClassifier().fit(*overlapping(rng, 800))
    if labels is not None:
        X, y = overlapping(rng, 400, moved)
        model = model.adapt(X, np.where(np.arange(400) < labels, y, None))
    found = held(model, *overlapping(rng, 3000, moved), coverage)
    assert coverage - 0.04 < found < coverage + (0.15 if labels == 10 else 0.08)


def test_sets_grow_with_coverage_and_with_doubt(source, rng, tmp_path):
    X = np.r_[CENTRES, [CENTRES.mean(0)]]
    small, large = source.predict_set(X, 0.5), source.predict_set(X, 0.995)
    assert (small <= large).all()
    assert large.sum(1).tolist() == [1, 1, 1, 3]
    vs.save(source, tmp_path / "model")
    np.testing.assert_array_equal(vs.load(tmp_path / "model").predict_set(X, 0.995), large)
    with pytest.raises(ValueError, match="coverage"):
        source.predict_set(X, 90)


def test_a_version_1_classifier_gives_sets_from_its_probabilities():
    model = vs.load(VERSION_1 / "labelled_classifier.vine")
    chances, sets = model.predict_proba(QUERY), model.predict_set(QUERY, 0.9)
    assert ((chances * sets).sum(1) >= 0.9).all()
    assert ((chances * sets).sum(1) - np.where(sets, chances, 1).min(1) < 0.9).all()


def test_probabilities_are_calibrated_after_a_shift(rng):
    X, y = overlapping(rng, 300, 0.3)
    model = vs.VineClassifier().fit(*overlapping(rng, 800)).adapt(X, y)
    X, y = overlapping(rng, 5000, 0.3)
    chances, right = model.predict_proba(X).ravel(), (y[:, None] == model.classes_).ravel()
    for rows in np.array_split(np.argsort(chances), 5):
        assert chances[rows].mean() == pytest.approx(right[rows].mean(), abs=0.06)


def test_a_rare_class_survives_labels_that_miss_it(rng):
    def table(n):
        y = rng.choice(3, n, p=[0.49, 0.49, 0.02])
        return 1.5 * CENTRES[y] + rng.normal(size=(n, 3)), y

    (X, y), (at, expected) = table(400), table(3000)
    labels = np.where((np.arange(400) < 40) & (y < 2), y, np.nan)
    model = vs.VineClassifier().fit(*table(1000), X_target=X, y_target=labels)
    assert np.mean(model.predict(at[expected == 2]) == 2) > 0.8
