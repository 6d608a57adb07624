"""A monitor keeps its level over a whole stream, and says what changed, how much and since when."""

import json
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import vineshift as vs
from bench.studies import monitoring as streams
from bench.studies.monitoring import chain, cut, mixed
from vineshift.monitoring.scan import Windows, effective_tests
from vineshift.monitoring.sums import sum_batch


def followed(reference, batches, **options):
    monitor = vs.Monitor(**options).fit(reference)
    return monitor, [monitor.update(batch) for batch in batches][-1]


def outline(report):
    return json.dumps(report.to_dict(), allow_nan=False)


STEADY = {
    "independent": lambda rng: cut(chain(rng, 3000, 3), 500, 250),
    "one row": lambda rng: cut(chain(rng, 540, 2), 500, 1),
    "a short reference": lambda rng: cut(chain(rng, 20_100, 3), 100, 2000),
    "heavy tails": lambda rng: cut(rng.standard_cauchy((700, 3)), 500, 10),
    "ties, text and gaps": lambda rng: cut(mixed(rng, 5000), 1000, 500),
    "a series": lambda rng: cut(streams.series(rng, 5000), 2000, 300),
    "a shuffled reference": lambda rng: iter([*streams.shuffled_reference(rng)][:12]),
    "sorted batches": lambda rng: iter([*streams.sorted_batches(rng)][:10]),
}


@pytest.mark.parametrize("name", STEADY)
def test_steady_streams_seldom_alarm(name):
    draws = (STEADY[name](np.random.default_rng(seed)) for seed in range(12))
    assert sum(np.isfinite(streams.first_alarm(streams.ours, draw)) for draw in draws) <= 2


def slow_series(rng, n):
    return lfilter([0.1], [1, -0.995], rng.normal(size=(n + 1000, 3)), axis=0)[1000:]


def test_a_slow_sensor_that_sticks_at_its_median_is_found(rng):
    X = slow_series(rng, 9000)
    X[8400:, 1] = np.median(X[:8000, 1])
    monitor, report = followed(X[:8000], np.split(X[8000:], 10))
    assert report.changed_margins == [1] and report.factors[0].stretch[0] == 400
    assert not any(batch.alarm for batch in monitor.history_[:4])


def test_a_column_that_often_stands_still_is_not_stuck(rng):
    X = slow_series(rng, 8600)
    X[:, 1] = X[:, 1].clip(0)
    X[8000:, 1] = 0
    assert not followed(X[:8000], np.split(X[8000:], 6))[1].changed_margins


def test_a_spread_that_moved_is_never_called_unchanged(rng):
    X = slow_series(rng, 16_000)
    X[8000:, 1] = np.median(X[:8000, 1]) + 0.05 * X[8000:, 1]
    report = followed(X[:8000], [X[8000:]])[1]
    assert next(f for f in report.factors if f.columns == (1,)).effect > 0.5


def test_it_says_which_margin_by_how_much_and_since_when(rng):
    X = chain(rng, 6000, 4)
    X[3000:, 2] += 0.7
    monitor, report = followed(X[:2000], np.split(X[2000:], 80))
    assert report.changed_margins == [2] and not report.changed_copulas
    factor = report.factors[0]
    assert factor.stretch == (1000, 4000) and factor.effect == pytest.approx(0.7, abs=0.1)
    assert factor.after["median"] - factor.before["median"] == pytest.approx(0.7, abs=0.1)
    history = pd.DataFrame(monitor.history_)
    assert history["rows"].tolist() == [50] * 80 and history["start"].iloc[20] == 1000
    assert history["alarm"].idxmax() in (20, 21) and history["new"].sum() == ("2",)
    assert outline(monitor.shift_) == outline(report)


def test_an_excursion_stays_in_the_report_with_its_end(rng):
    X = chain(rng, 5000, 3)
    X[2500:2800, 0] += 1.5
    assert followed(X[:2000], np.split(X[2000:], 30))[1].factors[0].stretch == (500, 800)


def test_a_sensor_changes_its_margin_alone_and_a_link_its_pair_alone(rng):
    reference, new = chain(rng, 3000, 5), chain(rng, 1500, 5)
    new[:, 1] = np.exp(3 * new[:, 1]) + 50
    report = followed(reference, np.split(new, 15))[1]
    assert report.changed_margins == [1] and not report.changed_copulas
    assert report.factors[0].after["median"] > 49
    report = followed(reference, np.split(chain(rng, 1500, 5, link=0.3), 15))[1]
    assert report.changed_copulas == [(3, 4, ())] and not report.changed_margins
    assert report.factors[0].after["tau"] == pytest.approx(2 / np.pi * np.arcsin(0.3), abs=0.05)


def test_correlated_columns_show_a_small_move_sooner(rng):
    X = rng.normal(size=(3400, 1)) + 0.2 * rng.normal(size=(3400, 4))
    X[3000:, 1] += 0.25
    assert followed(X[:3000], np.split(X[3000:], 4))[1].changed_margins == [1]


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("heat", lambda rows: np.nan),
        ("heat", lambda rows: 0.1),
        ("grade", lambda rows: rows["grade"].replace("b", "e")),
        ("town", lambda rows: "t2"),
        ("rare", lambda rows: rows["count"] > 2),
        ("rain", lambda rows: rows["rain"] + 0.1),
    ],
)
def test_gaps_stuck_sensors_and_levels_are_changes(rng, column, change):
    X = mixed(rng, 2600)
    later = X[2000:].assign(**{column: change})
    report = followed(X[:2000], [later[:300], later[300:]])[1]
    assert report.changed_margins == [column] and column in str(report)


def test_a_gross_fault_is_found_from_a_few_single_rows(rng):
    X = chain(rng, 1010, 3)
    X[1005:, 0] += 30
    assert followed(X[:1000], X[1000:, None])[1].changed_margins == [0]


def test_a_date_that_runs_on_is_no_change(rng):
    X = np.c_[np.arange(3000.0), chain(rng, 3000, 2)]
    assert not followed(X[:1000], np.split(X[1000:], 10))[1].any_change
    X[2000:, 2] += 1
    assert followed(X[:1000], np.split(X[1000:], 10))[1].changed_margins == [2]


def test_seasons_are_compared_like_with_like(rng):
    month = np.arange(7200) // 200 % 12
    X = pd.DataFrame(chain(rng, 7200, 2), columns=["heat", "load"]).assign(month=month)
    X["heat"] += 3 * np.sin(month * np.pi / 6)
    months = [X[start : start + 200] for start in range(4800, 7200, 200)]
    assert not followed(X[:4800], months, season="month")[1].any_change
    warmer = [rows.eval("heat = heat + 1") for rows in months[:3]]
    assert followed(X[:4800], warmer, season="month")[1].changed_margins == ["heat"]
    assert "heat" not in followed(X[:4800], warmer)[1].changed_margins
    with pytest.raises(ValueError, match="'month' has a season that the reference lacks"):
        followed(X[:1000], months[-1:], season="month")


@pytest.mark.parametrize("classes", [False, True])
def test_the_response_relation_is_told_from_a_move_of_the_inputs(classes):
    def last(**change):
        (X, y), *batches = streams.labelled(np.random.default_rng(1), classes, **change)
        monitor = vs.Monitor().fit(X, y)
        return [monitor.update(*batch) for batch in batches[:40]][-1]

    moved, offset = last(moved=0.8), last(offset=1.5)
    assert moved.changed_margins and not moved.response.changed
    assert offset.response.changed and abs(offset.response.stretch[0] - 2000) <= 200
    assert classes or offset.response.unexplained == pytest.approx(0.75, abs=0.15)
    assert "At equal inputs" in str(offset) and outline(offset)


def test_late_labels_count_once_and_their_rows_no_more(rng):
    (X, y), *batches = streams.labelled(rng, offset=2)
    monitor = vs.Monitor().fit(X, y)
    for X, _ in batches[20:26]:
        monitor.update(X)
    report = [monitor.update(X, y) for X, y in batches[20:26]][-1]
    assert report.sizes[1] == 600 and report.response.changed
    labels = sum(np.sum(y == y) for _, y in batches[20:26])
    assert report.evidence.rows[[0, 5], 1].tolist() == [600, labels]


def test_labels_that_trickle_in_count_once(rng):
    (X, y), (new, _), *_ = streams.labelled(rng)
    monitor, labels = vs.Monitor().fit(X, y), rng.normal(size=100)
    for count in (10, 0, 40, 40, 100):
        report = monitor.update(new, np.where(np.arange(100) < count, labels, np.nan))
    assert report.sizes[1] == report.evidence.rows[5, 1] == 100


def test_coarse_rows_that_recur_by_chance_all_count(rng):
    X = rng.integers([18, 0, 0], [80, 60, 2], (6600, 3))
    y = X[:, 0] + rng.normal(size=6600)
    monitor, some = vs.Monitor().fit(X[:600], y[:600]), np.where(rng.random(6600) < 0.1, y, np.nan)
    for rows in np.split(np.arange(600, 6600), 6):
        monitor.update(X[rows], some[rows])
    report = monitor.update(X[-1000:], y[-1000:])
    assert report.sizes[1] == 6000 and report.evidence.rows[3, 1] == 1000 + np.sum(
        some[600:-1000] > 0
    )
    assert report.factors[0].before["rows"] and report.levels[0].levels == (0, 1)


def test_accept_goes_on_from_new_rows(rng):
    monitor, report = followed(chain(rng, 1000, 3), [chain(rng, 300, 3) + 5])
    assert report.any_change
    assert not monitor.accept(chain(rng, 1000, 3) + 5).update(chain(rng, 300, 3) + 5).any_change
    assert monitor.update(chain(rng, 300, 3)).any_change
    assert [batch.alarm for batch in monitor.history_] == [True, False, True]
    assert monitor.fit(chain(rng, 100, 3)).history_ == []


def test_min_effect_passes_over_small_changes(rng):
    reference, later = chain(rng, 5000, 2), np.split(np.add(chain(rng, 8000, 2), [0.15, 1]), 4)
    assert followed(reference, later)[1].changed_margins == [0, 1]
    assert followed(reference, later, min_effect=0.5)[1].changed_margins == [1]


def test_a_resumed_stream_gives_the_same_answers(rng, tmp_path):
    X = mixed(rng, 1400)
    y = X["heat"].fillna(0) + rng.normal(size=1400) + 3 * (X.index > 1100)
    X.loc[1000:, "count"] += 4
    whole, resumed = (vs.Monitor().fit(X[:700], y[:700]) for _ in range(2))
    for rows in np.array_split(np.arange(700, 1400), 9):
        vs.save(resumed, tmp_path / "state")
        resumed = pickle.loads(pickle.dumps(vs.load(tmp_path / "state")))
        reports = [monitor.update(X.iloc[rows], y.iloc[rows]) for monitor in (whole, resumed)]
        assert outline(reports[0]) == outline(reports[1])
    assert whole.history_ == resumed.history_ and reports[0].response.changed


def test_the_state_stops_growing(rng):
    monitor, sizes = vs.Monitor().fit(chain(rng, 200, 2)), []
    for _ in range(2):
        for batch in np.split(chain(rng, 192 * 5, 2), 192):
            monitor.update(batch)
        sizes.append(len(pickle.dumps(monitor._model)))
    assert sizes[1] < 1.02 * sizes[0] and len(monitor.history_) == 384


@given(st.integers(1, 299))
def test_sums_add_up_however_a_batch_is_cut(split):
    X = streams.series(np.random.default_rng(0), 1300)
    reference, rows = _serial_reference(), X[1000:].T.copy()

    def summed(columns, pending):
        return sum_batch(reference, columns, np.zeros(columns.shape[1], bool), pending)[:2]

    first, pending = summed(rows[:, :split], rows[:, :0])
    both, whole = first.plus(summed(rows[:, split:], pending)[0]), summed(rows, rows[:, :0])[0]
    np.testing.assert_allclose(both.values, whole.values, atol=1e-4)
    np.testing.assert_allclose(both.counts, whole.counts)


@cache
def _serial_reference():
    return vs.Monitor().fit(streams.series(np.random.default_rng(0), 1000))._model.reference


def test_the_count_of_tries_bounds_the_crossings_of_a_normal_scan(rng):
    threshold, length = 3.3, 40
    running = rng.normal(size=(4000, length + 1)).cumsum(1)
    crossed, expected = np.zeros(4000, bool), 0
    for now in range(1, length + 1):
        rows = np.arange(now, 0, -1.0)
        crossed |= (np.abs(running[:, now, None] - running[:, :now]) > threshold * rows**0.5).any(1)
        expected += effective_tests(Windows(None, rows, None), 1, 10**9, threshold) * 0.000967
    assert 0.6 * expected < crossed.mean() < expected


@pytest.mark.parametrize(
    "X", [np.ones((30, 1)), np.full((60, 2), [1, np.nan]), [["a"], ["b"]] * 20, np.eye(40) * 1e140]
)
def test_degenerate_references_work(X):
    assert outline(followed(X, [X[:1], X, X, X])[1])


def test_bad_input_is_refused_and_changes_nothing(rng):
    X = chain(rng, 100, 3)
    monitor = vs.Monitor().fit(X)
    for call, message in [
        (lambda: monitor.update(X[:, :2]), "2 features"),
        (lambda: monitor.update(X[:0]), "0 sample|no rows|empty"),
        (lambda: monitor.update(X, X[:, 0]), "the reference had none"),
        (lambda: monitor.fit(X[:5]), "needs 20"),
        (lambda: vs.Monitor(alpha=2).fit(X), "alpha"),
        (lambda: vs.Monitor(block_length=0).fit(X), "block_length"),
        (lambda: vs.Monitor(season=0).fit(X), "season"),
        (lambda: vs.Monitor().fit(X, X[:, 0]).update(X, X[:5, 0]), "y has 5"),
        (lambda: vs.Monitor().update(X), "not fitted"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert monitor.history_ == [] and monitor.update(X).sizes == (100, 100)
