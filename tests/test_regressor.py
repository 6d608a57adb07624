"""VineRegressor on problems with a known answer."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from threadpoolctl import threadpool_info, threadpool_limits

import vineshift as vs

METHODS = ["auto", "paper", "gaussian"]


def truth(X):
    return X[:, 0] + np.sin(2 * X[:, 1])


def draw(rng, n, noise=0.3):
    X = 0.5 * rng.normal(size=(n, 4)) + 0.8 * rng.normal(size=(n, 1))
    return X, truth(X) + noise * rng.normal(size=n)


def first(y, count):
    return np.where(np.arange(len(y)) < count, y, np.nan)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def coverage(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


@pytest.fixture(scope="module")
def source():
    return vs.VineRegressor().fit(*draw(np.random.default_rng(1), 500))


@pytest.fixture(scope="module", params=METHODS)
def model(request):
    (X, y), (Xt, yt) = (draw(np.random.default_rng(seed), 200) for seed in (2, 3))
    estimator = vs.VineRegressor(method=request.param)
    return estimator.fit(X, np.exp(y / 2), X_target=Xt + 1, y_target=first(np.exp(yt / 2), 60))


def test_mean_quantiles_density_and_samples_are_one_distribution(model, rng):
    X, levels = draw(rng, 3)[0] + 1, (np.arange(4000) + 0.5) / 4000
    quantiles = model.predict_quantiles(X, levels)
    assert (np.diff(quantiles) >= 0).all()
    assert (abs(quantiles.mean(1) - model.predict(X)) < 0.02 * quantiles.std(1)).all()
    for row, values, draws in zip(X, quantiles, model.sample_y(X, 2000, 0), strict=True):
        grid = np.linspace(values[200], values[3400], 500)
        density = np.exp(model.predict_log_density(np.tile(row, (500, 1)), grid))
        assert np.trapezoid(density, grid) == pytest.approx(0.8, abs=0.005)
        assert stats.ks_2samp(draws, values).statistic < 0.045
    np.testing.assert_allclose(
        model.predict_interval(X, 0.8), model.predict_quantiles(X, [0.1, 0.9])
    )


def test_novelty_is_below_one_for_most_rows_and_above_it_far_away(model, rng):
    X = draw(rng, 300)[0] + 1
    assert np.mean(model.novelty(X) < 1) > 0.85
    assert (model.novelty(X + 20) > 1).all()


def test_a_row_does_not_depend_on_its_neighbours(model, rng):
    X = draw(rng, 600)[0]
    X[::7, 1] = np.nan
    np.testing.assert_allclose(model.predict(X[518:520]), model.predict(X)[518:520], rtol=1e-9)


def test_saved_and_pickled_models_come_back(model, rng, tmp_path):
    X, y = draw(rng, 30)
    vs.save(model, tmp_path / "small")
    vs.save(model, tmp_path / "whole", keep_source=True)
    small, whole = vs.load(tmp_path / "small"), vs.load(tmp_path / "whole")
    np.testing.assert_array_equal(small.predict_interval(X), model.predict_interval(X))
    assert repr(small.validation_) == repr(model.validation_)
    for copy in (whole, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.adapt(X, y).predict(X), model.adapt(X, y).predict(X))
    with pytest.raises(ValueError, match="keep_source"):
        small.adapt(X, y)


def test_adapting_a_fitted_source_equals_one_fit(source, rng):
    (X, y), before = draw(rng, 100), pickle.dumps(source._model)
    together = vs.VineRegressor().fit(
        *draw(np.random.default_rng(1), 500), X_target=X, y_target=first(y + 1, 20)
    )
    adapted = source.adapt(X, first(y + 1, 20))
    np.testing.assert_array_equal(adapted.predict_interval(X), together.predict_interval(X))
    assert source.shift_ is None
    assert pickle.dumps(source._model) == before


@pytest.mark.parametrize(("labels", "limit"), [(1, 3), (2, 1.2), (5, 0.4), (40, 0.2), (300, 0.15)])
def test_an_offset_is_learned_from_few_labels(source, rng, labels, limit):
    (X, y), (at, _) = draw(rng, 300), draw(rng, 500)
    assert rmse(source.adapt(X, first(y + 4, labels)).predict(at), truth(at) + 4) < limit


def test_labels_from_an_unchanged_target_do_no_harm(source, rng):
    at, errors = draw(rng, 300)[0], []
    for labels in (2, 5, 10, 20, 40):
        X, y = draw(rng, 100)
        errors.append(rmse(source.adapt(X, first(y, labels)).predict(at), truth(at)))
    assert np.mean(errors) < rmse(source.predict(at), truth(at)) + 0.04


def test_a_useless_source_is_set_aside(source, rng):
    X, at = draw(rng, 200)[0], draw(rng, 300)[0]
    y = 1e-3 * (X[:, 3] - X[:, 2] + 0.1 * rng.normal(size=200))
    adapted = source.adapt(X, first(y, 40))
    assert rmse(1e3 * adapted.predict(at), at[:, 3] - at[:, 2]) < 0.07
    assert adapted.validation_.verdict == "helped"
    assert set(list(adapted.validation_.features)[:2]) == {2, 3}


@pytest.mark.parametrize("reading", [lambda x: 3 * x + 5, lambda x: np.exp(x + 1)])
def test_a_drifted_sensor_is_undone_without_labels(source, rng, reading):
    X, at = draw(rng, 800)[0], draw(rng, 300)[0]
    expected = truth(at)
    X[:, 0], at[:, 0] = reading(X[:, 0]), reading(at[:, 0])
    adapted = source.adapt(X)
    assert (adapted.validation_.assumed, adapted.validation_.verdict) == ("sensors", "unverified")
    assert adapted.shift_.changed_margins == [0]
    assert rmse(adapted.predict(at), expected) < 0.35


def test_another_population_is_left_alone_unless_assumed_otherwise(source, rng):
    X = draw(rng, 1500)[0]
    X = X[X.sum(1) > 1]
    adapted = source.adapt(X)
    assert adapted.validation_.assumed == "population"
    assert rmse(adapted.predict(X), truth(X)) < 0.35
    for assume, low, high in [("population", 0, 0.2), ("sensors", 0.8, 9)]:
        forced = pickle.loads(pickle.dumps(source)).set_params(assume=assume).adapt(X)
        assert forced.validation_.hypotheses[assume] == pytest.approx(1)
        assert low < rmse(forced.predict(X), truth(X)) < high


def test_a_selection_beyond_the_source_is_not_taken_for_drift(shared_data):
    hours = shared_data("power_plant")[:2500]
    X, y, hot = hours.drop(columns="PE"), hours.PE, hours.AT > 24
    model = vs.VineRegressor().fit(X[~hot][:800], y[~hot][:800], X_target=X[hot])
    assert model.validation_.assumed == "population"
    assert rmse(model.predict(X[hot]), y[hot]) < y[hot].std()


def test_sources_are_weighted_by_how_well_they_transfer(rng):
    X, y = draw(rng, 630)
    domain = np.repeat([3, 7, -1], [300, 300, 30])
    y[domain == 3] = X[domain == 3, 2] ** 2
    model, at = vs.VineRegressor().fit(X, y, domain), draw(rng, 300)[0]
    assert model.validation_.sources[7] > 0.8
    assert rmse(model.predict(at), truth(at)) < 0.2


def test_validation_estimates_the_error_on_fresh_rows(source, rng):
    (X, y), (at, fresh) = draw(rng, 150, 0.6), draw(rng, 2000, 0.6)
    adapted = source.adapt(X, y + 2)
    report = json.loads(json.dumps(adapted.validation_.to_dict()))
    assert list(report["errors"]) == ["source only", "target only", "pooled", "adapted"]
    for name, model in [("adapted", adapted), ("source only", source)]:
        miss = report["errors"][name] - rmse(model.predict(at), fresh + 2)
        assert abs(miss) < 3 * report["standard_errors"][name] < 0.2
    assert 0.83 < coverage(adapted, at, fresh + 2) < 0.97


def test_intervals_allow_for_groups(source, rng):
    covered = []
    for _ in range(8):
        groups = np.repeat(np.arange(106), 10)
        X = draw(rng, 106)[0][groups] + 0.05 * rng.normal(size=(1060, 4))
        y = truth(X) + rng.normal(size=106)[groups] + 0.1 * rng.normal(size=1060)
        grouped = source.adapt(X[:60], y[:60], groups=groups[:60])
        covered.append(coverage(grouped, X[60:], y[60:]))
    assert grouped.validation_.held_out == "groups"
    assert 0.8 < np.mean(covered) < 0.99


def test_a_plain_fit_with_groups_reports_the_error_on_new_groups(rng):
    groups = np.repeat(np.arange(240), 10)
    X = draw(rng, 240)[0][groups] + 0.02 * rng.normal(size=(2400, 4))
    y = X[:, 0] + rng.normal(size=240)[groups] + 0.1 * rng.normal(size=2400)
    model = vs.VineRegressor().fit(X[:400], y[:400], groups=groups[:400])
    assert model.validation_.errors["source only"] == pytest.approx(1, abs=0.3)
    assert 0.8 < coverage(model, X[400:], y[400:]) < 0.99


def test_intervals_allow_for_consecutive_labels(shared_data, rng):
    frame = shared_data("gas_turbine").drop(columns="CO")
    old, new = (frame[frame.year == year].drop(columns="year") for year in (2012, 2014))
    old, covered = old.sample(600, random_state=0), []
    model, X, y = (
        vs.VineRegressor().fit(old.drop(columns="NOX"), old.NOX),
        new.drop(columns="NOX"),
        new.NOX,
    )
    for start in rng.integers(len(new) - 40, size=8):
        labelled = (np.arange(len(new)) - start) // 40 == 0
        adapted = model.adapt(X, y.where(labelled))
        covered.append(coverage(adapted, X[::20], y[::20]))
    assert adapted.validation_.held_out == "blocks"
    assert adapted.response_name_ == "NOX"
    assert 0.8 < np.mean(covered) < 0.99


def test_spread_follows_an_input_that_leaves_the_mean_alone(rng):
    X = rng.uniform(-1, 1, (1200, 2))
    model = vs.VineRegressor().fit(X, X[:, 0] + np.exp(X[:, 1]) * rng.normal(size=1200))
    widths = np.diff(model.predict_interval([[0, -0.7], [0, 0.7]]))[:, 0]
    np.testing.assert_allclose(widths, 3.29 * np.exp([-0.7, 0.7]), rtol=0.35)


def test_a_linear_trend_carries_past_the_training_range(rng):
    X = rng.normal(size=(400, 2))
    model = vs.VineRegressor().fit(X, 2 * X[:, 0] - X[:, 1] + 0.3 * rng.normal(size=400))
    at = np.array([[0, 0], [10, 0], [-30, 30]])
    np.testing.assert_allclose(model.predict(at), [0, 20, -90], rtol=0.05, atol=0.1)
    assert model.novelty(at)[0] < 1 < 5 < model.novelty(at)[1] < model.novelty(at)[2]
    assert (np.diff(np.diff(model.predict_interval(at))[:, 0]) > 0).all()


def test_gaussian_method_recovers_a_linear_model_with_gaps(rng):
    X = rng.normal(size=(2000, 2)) @ [[1, 0.6], [0, 0.8]]
    model = vs.VineRegressor("gaussian").fit(X, X[:, 0] - X[:, 1] + 0.5 * rng.normal(size=2000))
    at = [[1, -0.5], [1, np.nan], [np.nan, np.nan]]
    np.testing.assert_allclose(model.predict(at), [1.5, 0.4, 0], atol=0.1)
    widths = np.diff(model.predict_interval(at))[:, 0]
    np.testing.assert_allclose(widths, 3.29 * np.sqrt([0.25, 0.89, 1.05]), rtol=0.1)


@pytest.mark.parametrize("trees", [1, 3])
def test_paper_conditional_is_the_joint_density_normalised(rng, trees):
    model = vs.VineRegressor("paper", trees).fit(*draw(rng, 150))
    grid = np.linspace(-6, 6, 1500)
    for row in draw(rng, 3)[0]:
        joint = model.vine_.pdf(np.c_[np.tile(row, (1500, 1)), grid])
        assert model.predict([row])[0] == pytest.approx(grid @ joint / joint.sum(), abs=0.01)


def test_categories_gaps_and_names(rng):
    frame = pd.DataFrame({"x": rng.normal(size=400), "site": rng.choice(list("abc"), 400)})
    y = frame.x + frame.site.map({"a": 0, "b": 5, "c": 1}) + 0.1 * rng.normal(size=400)
    frame.loc[::9, "x"] = np.nan
    model = vs.VineRegressor().fit(frame, y)
    at = pd.DataFrame({"site": ["b", "c", "b", "new"], "x": [1, -1, np.nan, 0]})
    np.testing.assert_allclose(model.predict(at)[:3], [6, 0, 5], atol=0.6)
    assert 0 < model.predict(at)[3] < 5
    assert list(model.validation_.features) == ["site", "x"]


def test_units_column_order_and_repeats_change_nothing(rng):
    (X, y), counts = draw(rng, 260), rng.integers(1, 4, 260)
    domain, y = np.repeat([0, -1], [220, 40]), np.exp(y / 2) + (np.arange(260) >= 220)

    def interval(X, y, at, domain=domain, **options):
        return vs.VineRegressor().fit(X, y, domain, **options).predict_interval(at)

    plain, moved = interval(X, y, X[:20]), X * [1e-9, 1, 1e12, 3] + [0, 1e5, 0, -2]
    np.testing.assert_allclose((interval(moved, y * 1e7 + 3, moved[:20]) - 3) / 1e7, plain, 1e-4)
    np.testing.assert_allclose(interval(X[:, ::-1], y, X[:20, ::-1]), plain, 1e-4)
    repeated = interval(X.repeat(counts, 0), y.repeat(counts), X[:20], domain.repeat(counts))
    np.testing.assert_allclose(interval(X, y, X[:20], sample_weight=counts), repeated, 1e-2)


def test_one_wild_input_leaves_the_rest_alone(rng):
    (X, y), at = draw(rng, 300), draw(rng, 200)[0]
    X[0, 0] = 1e8
    assert rmse(vs.VineRegressor().fit(X, y).predict(at), truth(at)) < 0.2


def test_one_wild_label_in_either_domain_leaves_the_rest_alone(rng):
    (X, y), at = draw(rng, 350), draw(rng, 200)[0]
    y[[0, -1]] = 500
    model = vs.VineRegressor().fit(X, y, np.repeat([0, -1], [300, 50]))
    assert rmse(model.predict(at), truth(at)) < 0.25


def test_a_heavy_tail_counts_toward_the_mean(rng):
    X, y = rng.normal(size=(1000, 2)), rng.normal(size=1000) + 100 * (rng.random(1000) < 0.05)
    assert vs.VineRegressor().fit(X, y).predict(X).mean() == pytest.approx(y.mean(), rel=0.25)


@pytest.mark.parametrize("noise", [0, 0.3])
def test_intervals_cover_a_coarse_response_of_coarse_inputs(rng, noise):
    X = rng.integers(2, size=(1500, 3))
    y = X[:, 0] * X[:, 1] + 1.0 * (rng.random(1500) < noise)
    assert coverage(vs.VineRegressor().fit(X[:700], y[:700]), X[700:], y[700:]) > 0.85


@pytest.mark.parametrize("n", [400, 1700])
def test_thread_counts_change_no_bit(rng, n):
    X, y = draw(rng, n)
    domain, X[:, 2] = np.where(np.arange(n) < 50, -1, 0), np.exp(X[:, 2])

    def interval(count):
        with threadpool_limits(count):
            return vs.VineRegressor(n_threads=count).fit(X, y, domain).predict_interval(X)

    np.testing.assert_array_equal(interval(1), interval(3))


def test_concurrent_calls_agree_and_restore_blas(source, rng):
    X, y = draw(rng, 40)
    with threadpool_limits(2), ThreadPoolExecutor(3) as pool:
        before = threadpool_info()
        results = list(pool.map(lambda _: source.adapt(X, y).predict(X), range(6)))
        assert threadpool_info() == before
    assert all(np.array_equal(results[0], other) for other in results)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, X, y: m.fit(X, y * np.nan), "y is NaN"),
        (lambda m, X, y: m.fit(X, y[1:]), "y has 9 entries"),
        (lambda m, X, y: m.adapt(X, y[1:]), "y_target has 9"),
        (lambda m, X, y: m.adapt(X[:, 1:]), "X_target has 3 features"),
        (lambda m, X, y: m.predict_quantiles(X, [0, 0.5]), "q must"),
        (lambda m, X, y: m.predict_interval(X, 90), "coverage"),
        (lambda m, X, y: m.predict_log_density(X, y[1:]), "y has 9"),
        (lambda m, X, y: m.sample_y(X, 0), "n_samples"),
        (lambda m, X, y: vs.VineRegressor(assume="drift").fit(X, y), "assume"),
        (lambda m, X, y: vs.VineRegressor("paper", assume="sensors").fit(X, y), "assume"),
    ],
)
def test_bad_arguments_are_named_and_change_nothing(source, rng, call, message):
    before = source._model
    with pytest.raises(ValueError, match=message):
        call(source, *draw(rng, 10))
    assert source._model is before


@pytest.mark.parametrize("noise", [1e-4, 0.3])
def test_wild_source_labels_leave_the_intervals_alone(rng, noise):
    X = rng.normal(size=(1600, 3))
    y = X[:, 0] + noise * rng.normal(size=1600)
    y[:2] = -999
    assert 0.85 < coverage(vs.VineRegressor().fit(X[:800], y[:800]), X[800:], y[800:]) < 0.95


def test_a_wide_table_does_not_flatter_its_own_errors(rng):
    X = rng.normal(size=(600, 300))
    y = X[:, 0] + rng.normal(size=600)
    model = vs.VineRegressor().fit(X[:100], y[:100])
    actual = rmse(model.predict(X[100:]), y[100:])
    assert model.validation_.errors["source only"] == pytest.approx(actual, rel=0.25)
    assert coverage(model, X[100:], y[100:]) > 0.8


def test_gaussian_keeps_the_response_when_only_the_inputs_copulas_changed(rng):
    X, y = draw(rng, 400)
    unrelated = rng.normal(size=(300, 4))
    model = vs.VineRegressor("gaussian").fit(X, y, X_target=unrelated)
    assert rmse(model.predict(X), y) < 0.75 * y.std()


def test_an_unrelated_source_costs_little_against_the_labels_alone(rng):
    ratios = []
    for _ in range(3):
        X = rng.normal(size=(1000, 4))
        y = truth(X) + 0.3 * rng.normal(size=1000)
        source = X[550:], X[550:, 2] * X[550:, 3]
        adapted = vs.VineRegressor().fit(*source, X_target=X[:50], y_target=y[:50])
        alone = vs.VineRegressor().fit(X[:50], y[:50])
        ratios.append(np.divide(*(rmse(m.predict(X[50:]), y[50:]) for m in (adapted, alone))))
    assert np.mean(ratios) < 1.2


def test_a_gap_that_training_never_had_widens_the_interval(rng):
    model, (X, y) = vs.VineRegressor().fit(*draw(rng, 600)), draw(rng, 1500)
    for columns in ([0], [3], [0, 1, 2, 3]):
        low, high = model.predict_interval(np.where(np.isin(range(4), columns), np.nan, X), 0.9).T
        assert 0.82 < np.mean((low <= y) & (y <= high)) < 0.97


def test_labels_keep_paying_into_the_thousands(source, rng):
    def relation(X):
        return truth(X) + X[:, 2] * np.sin(2 * X[:, 3])

    X, at = draw(rng, 3000)[0], draw(rng, 500)[0]
    y = relation(X) + 0.3 * rng.normal(size=3000)
    errors = [rmse(source.adapt(X, first(y, n)).predict(at), relation(at)) for n in (30, 300, 3000)]
    assert errors[2] < 0.7 * errors[1] < 0.7**2 * errors[0]


def test_intervals_hold_within_subgroups(rng):
    def table(n, offset):
        X = pd.DataFrame({"x": rng.normal(size=n), "line": rng.choice(["calm", "noisy"], n)})
        return X, offset + X.x + np.where(X.line == "calm", 0.2, 1) * rng.normal(size=n)

    (X, y), (at, fresh) = table(400, 1), table(4000, 1)
    model = vs.VineRegressor().fit(*table(1000, 0), X_target=X, y_target=first(y, 80))
    for rows in (at.line == "calm", at.line == "noisy", at.x > 1, at.x < -1):
        assert 0.83 < coverage(model, at[rows], fresh[rows]) < 0.98
