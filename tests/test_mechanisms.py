"""Each mechanism of the supervised pipeline, on the case that it is there for.

A case gives a loss, which must be clearly larger once the mechanism is removed.
"""

from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax
from sklearn.tree import DecisionTreeRegressor

import vineshift as vs
from bench.studies.ablation import REMOVALS, interval_score

CASES = {}
REFITS = ("pooled hypothesis", "target hypothesis")


def case(name, share=0.85, without=(), runs=1):
    """The loss must fall to `share`. Mechanisms that could stand in are left out on both sides."""

    def register(function):
        CASES[name] = function, share, without, runs
        return function

    return register


def rows(rng, n, d=4, shared=0.0):
    return np.sqrt(1 - shared) * rng.normal(size=(n, d)) + np.sqrt(shared) * rng.normal(size=(n, 1))


def noisy(rng, values, size=0.3):
    return values + size * rng.normal(size=len(values))


def mse(model, X, expected):
    return np.mean((model.predict(X) - expected) ** 2)


def brier(model, X, y):
    return np.mean((model.predict_proba(X) - (y[:, None] == model.classes_)) ** 2)


def miscoverage(model, X, y):
    low, high = model.predict_interval(X).T
    return abs(np.mean((low <= y) & (y <= high)) - 0.9) + 0.02


def first(y, count):
    return np.where(np.arange(len(y)) < count, y, np.nan)


def plain(X, y, truth, n):
    return mse(vs.VineRegressor().fit(X[:n], y[:n]), X[n:], truth[n:])


def intervals(X, y, n):
    return interval_score(vs.VineRegressor().fit(X[:n], y[:n]), X[n:], y[n:])


def smooth(X):
    return X[:, 0] + np.sin(2 * X[:, 1])


def source_of(rng, d=4, shared=0.0, relation=smooth):
    X = rows(rng, 400, d, shared)
    return vs.VineRegressor().fit(X, noisy(rng, relation(X)))


def changed(rng, relation, labels, d=4, shared=0.0):
    """The error after adapting to a target with the same inputs and another relation."""
    X = rows(rng, 400, d, shared)
    return mse(
        source_of(rng, d, shared).adapt(X, first(noisy(rng, relation(X)), labels)), X, relation(X)
    )


@case("linear learner")
def spectra(rng):
    X = rng.normal(size=(400, 6)) * [100, 30, 10, 1, 0.1, 0.03] @ rng.normal(size=(6, 60))
    truth = X @ np.linalg.svd(X, full_matrices=False)[2][5]
    return plain(X, noisy(rng, truth, 0.01), truth, 100)


@case("Gaussian process")
def curved(rng):
    X = rows(rng, 600)
    truth = np.sin(X[:, 0] + X[:, 1])
    return plain(X, noisy(rng, truth, 0.05), truth, 300)


@case("trees")
def steps(rng):
    X = rows(rng, 1500)
    truth = np.sign(X).prod(1, where=np.ones(4) == [1, 1, 0, 0]) + (X[:, 2] > 1)
    return plain(X, noisy(rng, truth, 0.05), truth, 1000)


@case("contrasts for trees", without=["Gaussian process"])
def a_step_in_the_difference_of_close_columns(rng):
    X = rows(rng, 1200, shared=0.95)
    truth = np.sign(X[:, 0] - X[:, 1])
    return plain(X, noisy(rng, truth, 0.05), truth, 600)


@case("trees start from the line")
def trend_beyond_the_rows(rng):
    X = np.r_[rows(rng, 400), 6 * rows(rng, 200)]
    return plain(X, noisy(rng, X[:, 0], 1), X[:, 0], 400)


@case("logistic learner", without=["Gaussian process", "trees"])
def a_straight_boundary_through_clusters(rng):
    X = rows(rng, 1600) + 4 * rng.normal(size=(5, 4))[rng.integers(5, size=1600)] * [1, 0, 1, 1]
    X[:, 0] += 12 * (rng.random(1600) < 0.3) * np.sign(X[:, 0])
    y = (X[:, 0] + 3 * X[:, 1] > np.median(X[:, 0])).astype(int)
    return brier(vs.VineClassifier().fit(X[:600], y[:600]), X[600:], y[600:])


@case("ceiling of growth", without=["Gaussian process", "trees"], share=0.95)
def growth_that_levels_off(rng):
    X = np.r_[rows(rng, 600), rows(rng, 300) + np.array([4, 0, 0, 0])]
    truth = np.exp(np.minimum(X[:, 0], 2.5) / 2)
    return plain(X, truth * np.exp(0.8 * rng.normal(size=900)), truth * np.exp(0.32), 600)


@case("discriminant", without=["Gaussian process", "trees", "logistic learner"])
def classes_in_a_row(rng):
    y = rng.integers(3, size=800)
    X = rows(rng, 800) + 2 * y[:, None]
    return brier(vs.VineClassifier().fit(X[:400], y[:400]), X[400:], y[400:])


@case("logarithms", runs=2)
def power_law(rng):
    Z = rows(rng, 800)
    truth = np.exp(Z @ [0.5, 0.4, -0.3, 0.2])
    return plain(np.exp(1.5 * Z), truth * np.exp(0.1 * rng.normal(size=800)), truth, 150)


@case("weighted line", runs=2)
def noise_that_grows_with_the_level(rng):
    X = np.exp(1.5 * rows(rng, 900, 1)) * (1 + 0.3 * rows(rng, 900, 30))
    truth = X.mean(1) - X[:, 0] / 2 + 0.3 * X[:, 1]
    return plain(X, truth * noisy(rng, np.ones(900), 0.1), truth, 300)


@case("means by level")
def many_levels(rng):
    codes = rng.integers(120, size=2000)
    X = pd.DataFrame({"x": rng.normal(size=2000), "shop": [f"shop {k}" for k in codes]})
    truth = X.x.to_numpy() + rng.normal(size=120)[codes]
    return plain(X, noisy(rng, truth), truth, 1500)


@case("indicators of gaps")
def informative_gaps(rng):
    X, hidden = rows(rng, 600), rng.random(600) < 0.3
    X[hidden, 1] = np.nan
    return plain(X, noisy(rng, X[:, 0] + hidden), X[:, 0] + hidden, 300)


@case("imputation")
def gaps_among_related_columns(rng):
    X = rows(rng, 600, shared=0.9)
    truth, X[300:, 0] = X[:, 0].copy(), np.nan
    return plain(X, noisy(rng, truth), truth, 300)


@case("leverage weights")
def one_wild_input(rng):
    X = rows(rng, 600)
    truth, X[0, 0] = smooth(X), 1e8
    return plain(X, noisy(rng, truth), truth, 300)


@case("wild source labels")
def one_wild_source_label(rng):
    X = rows(rng, 600)
    return plain(X, noisy(rng, smooth(X)) + 500 * (np.arange(600) == 0), smooth(X), 300)


@case("Huber's step")
def heavy_tailed_noise(rng):
    X = rows(rng, 900)
    model = vs.VineRegressor().fit(X[:600], 2 * X[:600, 0] + rng.lognormal(0, 2, 600))
    return np.var(model.predict(X[600:]) - 2 * X[600:, 0])


@case("near copies")
def cases_measured_three_times(rng):
    X = rows(rng, 700)
    y, thrice = noisy(rng, smooth(X)), X[:150].repeat(3, 0) + 0.01 * rows(rng, 450)
    return miscoverage(vs.VineRegressor().fit(thrice, y[:150].repeat(3)), X[150:], y[150:])


def optimism(X, y, n):
    model = vs.VineRegressor().fit(X[:n], y[:n])
    return np.log(mse(model, X[n:], y[n:]) / model.validation_.errors["source only"] ** 2) ** 2


@case("held-out length scales", runs=2)
def more_columns_than_rows(rng):
    X = rows(rng, 400, 200)
    return optimism(X, noisy(rng, X[:, 0], 1), 80)


@case("caution near interpolation", runs=12)
def as_many_columns_as_rows(rng):
    X = rows(rng, 200, 8, 0.5)
    return optimism(X, noisy(rng, X[:, 0], 1), 10)


@case("support")
def counts(rng):
    X = rows(rng, 900)
    model = vs.VineRegressor().fit(X[:500], rng.poisson(np.exp(X[:500, 0] - 1)))
    return np.mean(model.predict_interval(X[500:]) < 0)


@case("spread by level", 0.95, without=["spread by inputs", "residual copula"])
def noise_in_proportion(rng):
    X = rows(rng, 1500)
    return intervals(X, np.exp(X[:, 0]) * noisy(rng, np.ones(1500)), 700)


@case("spread by inputs", 0.95)
def noise_that_follows_another_input(rng):
    X = rows(rng, 2000)
    return intervals(X, noisy(rng, X[:, 0], np.exp(X[:, 1])), 1000)


@case("spread by novelty")
def rows_far_from_the_source(rng):
    X = np.r_[rows(rng, 400), 4 * rows(rng, 300)]
    return intervals(X, noisy(rng, smooth(X)), 400)


@case("spread by gaps")
def gaps_that_training_never_had(rng):
    X = rows(rng, 800)
    y, X[400:, 0] = noisy(rng, smooth(X)), np.nan
    return intervals(X, y, 400)


@case("residual copula")
def skew_that_turns_with_the_mean(rng):
    X = rows(rng, 2400, 1)
    side = np.sign(X[:, 0])
    model = vs.VineRegressor().fit(
        X[:2000], (3 * X[:, 0] + side * (rng.exponential(size=2400) - 1))[:2000]
    )
    median = 3 * X[:, 0] + side * (stats.expon.median() - 1)
    return np.abs(model.predict_quantiles(X, [0.5])[:, 0] - median).mean()


@case("sensors hypothesis")
def a_drifted_sensor(rng):
    X = rows(rng, 400, shared=0.7)
    read = X * [3, 1, 1, 1] + [5, 0, 0, 0]
    return mse(source_of(rng, shared=0.7).adapt(read), read, smooth(X))


@case("lines hypothesis", without=[*REFITS, "learners term"], runs=2)
def only_the_trend_carries_over(rng):
    source, X = source_of(rng, relation=lambda X: X[:, 0] + np.cos(3 * X[:, 1])), rows(rng, 300)
    return mse(source.adapt(X, first(noisy(rng, X[:, 0]), 20)), X, X[:, 0])


@case("class shares hypothesis")
def a_class_became_rare(rng):
    y = rng.random(2000) < np.repeat([0.5, 0.1], 1000)
    X = rows(rng, 2000) + 0.7 * y[:, None]
    return brier(vs.VineClassifier().fit(X[:1000], y[:1000], X_target=X[1000:]), X[1000:], y[1000:])


@case("one source hypothesis")
def one_of_two_sources_fits(rng):
    X, domain = rows(rng, 620), np.repeat([0, 1, -1], [300, 300, 20])
    y = noisy(rng, np.where(domain == 0, X[:, 2] ** 2, smooth(X)))
    return mse(vs.VineRegressor().fit(X, y, domain), X, smooth(X))


@case("built in hypothesis", without=[*REFITS, "learners term"])
def a_crude_model_of_the_users(rng):
    X = rows(rng, 600)
    y, own = noisy(rng, smooth(X)), DecisionTreeRegressor(max_depth=2)
    model = vs.VineRegressor(estimator=own).fit(
        X[:400], y[:400], X_target=X[400:], y_target=first(y[400:], 12)
    )
    return mse(model, X, smooth(X))


@case("pooled hypothesis", without=["target hypothesis"])
def a_new_region(rng):
    def relation(X):
        return smooth(X) + 3 * (X[:, 2] > 2.5)

    X = rows(rng, 500) + np.array([0, 0, 2.5, 0])
    return mse(source_of(rng).adapt(X, first(noisy(rng, relation(X)), 150)), X, relation(X))


@case("self-trained hypothesis", runs=3)
def clusters_that_moved(rng):
    y, centres = rng.integers(4, size=900), 0.5 * rng.normal(size=(2, 4, 40))
    X = rows(rng, 900, 40) + centres[0, y] + centres[1, y] * (np.arange(900) >= 300)[:, None]
    X[300:] -= centres[0, y[300:]] / 2
    model = vs.VineClassifier().fit(X[:300], y[:300], X_target=X[300:], y_target=first(y[300:], 12))
    return brier(model, X[300:], y[300:])


@case("target hypothesis", without=["pooled hypothesis"])
def an_unrelated_source(rng):
    return changed(rng, lambda X: 3 * np.sin(2 * X[:, 3]), 100)


@case("rescaled hypothesis", without=REFITS, runs=2)
def other_units(rng):
    X = rows(rng, 300)
    y = 1e-4 * noisy(rng, smooth(X))
    return mse(source_of(rng).adapt(X, first(y, 6)), X, 1e-4 * smooth(X))


@case("offset term", without=["rescaled hypothesis"], runs=2)
def an_offset(rng):
    return changed(rng, lambda X: smooth(X) + 3, 5)


@case("gain term", runs=2)
def a_gain(rng):
    return changed(rng, lambda X: 2 * smooth(X), 6)


@case("learners term", without=[*REFITS, "lines hypothesis"], runs=2)
def the_curve_grew(rng):
    return changed(rng, lambda X: X[:, 0] + 2.5 * np.sin(2 * X[:, 1]), 20, d=10)


@case("linear term", without=[*REFITS, "principal term"], runs=2)
def new_slopes(rng):
    return changed(rng, lambda X: smooth(X) + X[:, 2:].sum(1), 25, d=8)


@case("principal term", without=REFITS, runs=2)
def a_slope_in_a_weak_direction(rng):
    return changed(rng, lambda X: smooth(X) + 15 * (X[:, 2] - X[:, 3]), 25, shared=0.999)


@case("smooth term", without=REFITS, runs=2)
def a_bump_in_a_column_that_did_not_matter(rng):
    return changed(rng, lambda X: smooth(X) + 2 * np.cos(1.5 * X[:, 3]), 80)


@case("local term", without=REFITS, runs=2)
def a_bump_in_a_column_that_mattered(rng):
    return changed(rng, lambda X: smooth(X) + np.cos(2 * X[:, 1]), 60, d=12)


@case("modulation", 0.98, without=REFITS, runs=3)
def only_the_doubtful_rows_move(rng):
    X = rows(rng, 1000, 2)
    y = rng.random(1000) < softmax([0 * X[:, 0], 6 * X[:, 0] + np.repeat([0, 4], 500)], axis=0)[1]
    model = vs.VineClassifier().fit(X[:500], y[:500], X_target=X[500:], y_target=first(y[500:], 60))
    return brier(model, X[500:], y[500:])


@case("size of the shift", 0.97, runs=6)
def far_rows_need_fewer_labels_to_convince(rng):
    X = rows(rng, 300) + np.array([0, 4, 0, 0])
    model = source_of(rng).set_params(assume="population")
    return mse(model.adapt(X, first(noisy(rng, smooth(X)), 10)), X, smooth(X))


@case("expected error", without=["spread by novelty"])
def no_labels_far_from_the_source(rng):
    X = rows(rng, 300) + np.array([0, 4, 0, 0])
    model = source_of(rng).set_params(assume="population")
    return interval_score(model.adapt(X), X, noisy(rng, smooth(X)))


@case("atypical labels")
def labels_of_one_class(rng):
    y = rng.integers(2, size=1000)
    X, labels = (
        rows(rng, 1000) + 0.8 * y[:, None],
        np.where((y == 1) & (np.arange(1000) < 560), 1, np.nan),
    )
    model = vs.VineClassifier().fit(X[:500], y[:500], X_target=X[500:], y_target=labels[500:])
    return brier(model, X[500:], y[500:])


@case("wild target labels")
def a_slipped_decimal_point(rng):
    X = rows(rng, 300)
    y = (20 + noisy(rng, smooth(X))) * np.where(np.arange(300) == 1, 10, 1)
    source = source_of(rng, relation=lambda X: 20 + smooth(X))
    return mse(source.adapt(X, first(y, 10)), X, 20 + smooth(X))


@case("dependent labels", runs=3)
def labels_in_groups(rng):
    groups = np.repeat(np.arange(60), 10)
    X = rows(rng, 60)[groups] + 0.05 * rows(rng, 600)
    y = noisy(rng, smooth(X) + rng.normal(size=60)[groups], 0.1)
    model = source_of(rng).adapt(X[:80], y[:80], groups=groups[:80])
    return interval_score(model, X[80:], y[80:])


@case("reach of the labels", runs=2)
def labels_from_the_first_weeks(rng):
    X = np.c_[rows(rng, 400, 3), np.linspace(-2, 2, 400)]
    y = noisy(rng, smooth(X) + np.maximum(X[:, 3] + 1.5, 0) / 2)
    return interval_score(source_of(rng).adapt(X, first(y, 30)), X, y)


def losses(name):
    function, _, without, runs = CASES[name]
    found = []
    for removed in (without, [*without, name]):
        with ExitStack() as stack:
            for other in removed:
                stack.enter_context(REMOVALS[other]())
            found.append(np.mean([function(np.random.default_rng(seed)) for seed in range(runs)]))
    return found


@pytest.mark.parametrize("name", REMOVALS)
def test_removing_a_mechanism_makes_its_case_worse(name):
    kept, removed = losses(name)
    assert kept < CASES[name][1] * removed
