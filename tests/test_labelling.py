"""Choosing the rows to label."""

import numpy as np
import pytest

import vineshift as vs

from .test_regressor import coverage, draw, first, rmse, truth


@pytest.fixture(scope="module")
def source():
    return vs.VineRegressor().fit(*draw(np.random.default_rng(1), 400))


def changed(X):
    return 1.5 * truth(X) + X[:, 2] - X[:, 3] + 1


def labels(y, rows):
    return np.where(np.isin(np.arange(len(y)), rows), y, np.nan)


def test_chosen_rows_beat_random_ones_and_keep_the_errors_honest(source):
    results = []
    for rng in map(np.random.default_rng, range(8)):
        X, at = draw(rng, 300)[0], draw(rng, 1000)[0]
        y, fresh = (changed(rows) + 0.3 * rng.normal(size=len(rows)) for rows in (X, at))
        chosen = source.adapt(X, labels(y, source.rows_to_label(X, 25)))
        errors = [rmse(m.predict(at), fresh) for m in (chosen, source.adapt(X, first(y, 25)))]
        claimed = chosen.validation_.errors["adapted"]
        results.append([*errors, claimed, coverage(chosen, at, fresh), chosen.validation_.typical])
    ours, random, claimed, covered, typical = np.mean(results, axis=0)
    assert ours**2 < 0.9 * random**2
    assert claimed > 0.9 * ours
    assert covered > 0.87
    assert typical == 1


def test_a_later_batch_goes_where_labels_are_missing(source, rng):
    X = draw(rng, 400)[0]
    y = np.where(X[:, 0] < -0.3, changed(X), np.nan)
    chosen = source.rows_to_label(X, 10, y)
    assert np.isnan(y[chosen]).all()
    assert np.median(X[chosen, 0]) > np.median(X[np.isnan(y), 0])
    np.testing.assert_array_equal(source.rows_to_label(X, 4, y), chosen[:4])


def test_copies_of_a_row_are_not_all_chosen(source, rng):
    X = draw(rng, 30)[0].repeat(10, 0)
    assert len(set(source.rows_to_label(X, 10) // 10)) >= 9


def test_gains_rise_with_n_and_fall_with_the_labels_so_far(source, rng):
    X = draw(rng, 400)[0]
    y = changed(X) + 0.3 * rng.normal(size=400)
    early, late = (source.label_gains(X, 20, first(y, known)) for known in (4, 150))
    assert (np.diff(early) >= 0).all()
    assert 0 <= late[-1] < 0.1 < early[-1] < 1


@pytest.mark.parametrize("n", [1, 400, 900])
def test_any_number_of_rows_can_be_asked_for(rng, n):
    X, y = draw(rng, 1000)
    model = vs.VineClassifier().fit(X[:100], y[:100] > 0)
    chosen = model.rows_to_label(X[100:], n)
    assert len(set(chosen)) == n == len(chosen)
    assert set(chosen) <= set(range(900))


@pytest.mark.parametrize(("n", "message"), [(16, "only 15 unlabelled"), (0, "n must")])
def test_a_bad_number_is_refused(source, rng, n, message):
    X, y = draw(rng, 20)
    with pytest.raises(ValueError, match=message):
        source.rows_to_label(X, n, first(y, 5))
