"""Labels, weights and groups find their rows, and marks for a missing label are understood."""

import numpy as np
import pandas as pd
import pytest

import vineshift as vs
from vineshift import parallel
from vineshift._data.domains import read_domains


@pytest.fixture
def frame(rng):
    return pd.DataFrame(rng.normal(size=(40, 2)), index=[f"row {i}" for i in range(40)])


def test_series_are_paired_by_index(frame):
    y, groups = frame[0] + 1, pd.Series(np.arange(40) // 4, frame.index)
    domain, weights = pd.Series(np.repeat([0, -1], 20), frame.index), frame[1].abs()
    found = read_domains(
        frame, y[::-1], domain[::-1], sample_weight=weights[::-1], groups=groups[::-1]
    )
    np.testing.assert_array_equal(found.target.y, y[20:])
    np.testing.assert_array_equal(found.target.weights, weights[20:])
    np.testing.assert_array_equal(found.target.groups, groups[20:])
    source = vs.VineRegressor().fit(frame, y)
    assert source.adapt(frame, y[::-1]).score(frame, y[::-1]) > 0.99
    log_density = source.predict_log_density
    np.testing.assert_array_equal(log_density(frame, y[::-1]), log_density(frame, y))


def test_an_unrelated_index_is_positional_and_a_doubtful_one_refused(frame):
    y = pd.Series(np.arange(40.0))[::-1]
    np.testing.assert_array_equal(read_domains(frame, y).source.y, y)
    with pytest.raises(ValueError, match="index of y"):
        read_domains(frame.reset_index(drop=True), y)


@pytest.mark.parametrize(
    ("source", "target", "classes"),
    [
        (["a", "b"], np.array(["a", np.nan]), ["a", "b"]),
        (["a", "b"], np.array(["a", None]).astype(str), ["a", "b"]),
        (["a", "None"], ["None", -1], ["None", "a"]),
        ([1, 2], [1.0, np.nan], [1, 2]),
        ([1, 2], ["1", ""], [1, 2]),
        (
            pd.Series([2**60, 2**60 + 1], dtype="Int64"),
            pd.Series([2**60, None], dtype="Int64"),
            [2**60, 2**60 + 1],
        ),
        ([True, False], pd.Series([True, None], dtype="boolean"), [False, True]),
    ],
)
def test_classes_with_gaps(source, target, classes):
    X = np.eye(2)
    found = read_domains(X, source, X_target=X, y_target=target, classes=True)
    assert repr(list(found.classes.levels)) == repr(classes)
    assert np.isnan(found.target.y).tolist() == [False, True]


@pytest.mark.parametrize("dtype", ["float64", "Int64", object])
def test_whole_classes_stay_whole_beside_a_gap(rng, dtype):
    X = rng.normal(size=(60, 2))
    y = pd.Series([None, *(3 + (X[1:, 0] > 0))], dtype=dtype)
    assert vs.VineClassifier().fit(X, y).predict(X).dtype == np.int64


@pytest.mark.parametrize(
    ("source", "target", "hidden"),
    [
        ([5, 7, 9, 6], [-1] * 6, 6),
        ([-1, 0, 1, 2], [-1] * 6, 6),
        ([5, 7, 9, 6], [8, -1, -1, -1, -1, -1], 5),
        ([5, 7, 9, 6], [-1, -2, 0, -1, 3, 1], 0),
        ([-1, 0, 1, 2], [-1, -1, -1, -1, -1, 0], 0),
        ([5.5, 7, 9, 6], [-1] * 6, 0),
    ],
)
def test_minus_one_is_a_mask_only_where_it_cannot_be_a_label(rng, source, target, hidden):
    found = read_domains(rng.random((10, 1)), np.r_[source, target], np.repeat([1, -2], [4, 6]))
    assert np.isnan(found.target.y).sum() == hidden


def test_one_series_for_both_tables_is_paired_by_index(frame):
    weights = pd.Series(np.arange(1.0, 41), frame.index)
    found = read_domains(frame[20:], X_target=frame[:20], sample_weight=weights)
    np.testing.assert_array_equal(found.source.weights, weights[20:])
    np.testing.assert_array_equal(found.target.weights, weights[:20])


def test_dask_series_and_frames_are_paired_by_index(frame):
    dd = pytest.importorskip("dask.dataframe")
    y = frame[0] + 1
    lazy = dd.from_pandas(frame, npartitions=2)  # which sorts the rows by their index
    for labels in (y, lazy[0] + 1):
        source = read_domains(lazy, labels).source
        np.testing.assert_array_equal(source.y, source.X[:, 0] + 1)
        assert vs.VineRegressor().fit(frame, y).score(lazy, labels) > 0.99
    assert not vs.detect_shift(lazy, lazy, y_source=lazy[0], y_target=lazy[0]).any_change


def test_each_table_needs_its_own_groups(frame):
    with pytest.raises(ValueError, match="each row of X_source"):
        vs.detect_shift(frame, frame, groups=(np.arange(45) // 5, np.arange(35) // 5))


def test_drawn_observations_are_paired_by_index(rng, frame):
    plot = pytest.importorskip("vineshift.plot")
    y = frame[0] + 0.1 * rng.normal(size=40)
    figure = plot.predictions(vs.VineRegressor().fit(frame, y), frame, y[::-1], order="rows")
    drawn = np.concatenate([line.get_xydata() for line in figure.axes[0].lines[1:]])
    np.testing.assert_array_equal(drawn[drawn[:, 0].argsort(), 1], y)


def test_score_leaves_out_responses_coded_as_missing(frame):
    y = frame[0] + frame[1] ** 2
    model, coded = vs.VineRegressor().fit(frame, y), y.mask(np.arange(40) < 3, -999)
    with pytest.warns(UserWarning, match="-999"):
        assert model.score(frame, coded) == pytest.approx(model.score(frame[3:], y[3:]))
        in_parts = parallel.score(model, [frame.assign(y=coded)], "y")
    assert in_parts == pytest.approx(model.score(frame[3:], y[3:]))
    with pytest.raises(ValueError, match="no known response"):
        model.score(frame, y * np.nan)


def test_a_lazy_table_has_the_same_log_density(frame):
    dd = pytest.importorskip("dask.dataframe")
    frame = frame.reset_index(drop=True)
    model, lazy = vs.VineRegressor().fit(frame, frame[0]), dd.from_pandas(frame, npartitions=2)
    expected = model.predict_log_density(frame, frame[0])
    np.testing.assert_array_equal(model.predict_log_density(lazy, lazy[0]), expected)
    with pytest.raises(ValueError, match="y has 39 values"):
        model.predict_log_density(lazy, np.zeros(39))
