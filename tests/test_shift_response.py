"""Whether the inputs still explain a response."""

import numpy as np
import pandas as pd
import pytest

import vineshift as vs
from tests.test_shift import chain


def truth(X):
    return 2 * X[:, 0] * X[:, 1] + np.sin(X[:, 2]) + X[:, 0]


def compare(rng, select=None, change=None, move=0, **options):
    X, T = chain(rng, 600, 4), chain(rng, 600, 4) + move * np.eye(4)[0]
    T = T if select is None else T[select(T)]
    y, t = (truth(A) + 0.3 * np.exp(0.3 * A[:, 0]) * rng.normal(size=len(A)) for A in (X, T))
    return vs.detect_shift(X, T, y_source=y, y_target=change(T, t) if change else t, **options)


@pytest.mark.parametrize(
    "inputs",
    [
        {},
        {"select": lambda X: X[:, 0] > 0.3},
        {"select": lambda X: X[:, 0] * X[:, 1] > 0},
        {"move": 2},
    ],
    ids=["same", "selected", "selected on a product", "moved"],
)
def test_other_inputs_alone_are_no_change_of_relation(rng, inputs):
    assert sum(compare(rng, **inputs).response.changed for _ in range(25)) <= 2


@pytest.mark.parametrize(
    "change",
    [
        lambda X, y: y + 0.3,
        lambda X, y: y.mean() + 1.2 * (y - y.mean()),
        lambda X, y: y + np.sin(40 * X[:, 3]),
        lambda X, y: np.where(np.arange(len(y)) < 5, y + 20, np.nan),
    ],
    ids=["offset", "gain", "scatter", "five labels"],
)
def test_a_changed_relation_is_a_change(rng, change):
    report = compare(rng, change=change)
    assert report.response.changed and report.any_change
    assert "no longer explain y" in report.sections(1)[0].text
    assert report.to_dict()["response"]["changed"] is True
    assert not compare(rng, change=change, min_effect=9).any_change


def test_the_response_shares_alpha_with_the_factors(rng):
    report = compare(rng, move=0.25)
    holm = report.evidence.adjusted()
    np.testing.assert_allclose(report.adjusted_pvalues, np.minimum(holm / 0.75, 1))


def test_a_relation_that_changes_part_way_through_a_series(rng):
    X, T = (chain(rng, 2000, 3, memory=0.9) for _ in range(2))
    y, t = (A[:, 0] + 0.3 * chain(rng, 2000, 1, memory=0.9)[:, 0] for A in (X, T))
    t[1400:] += 2
    response = vs.detect_shift(X, T, y_source=y, y_target=t).response
    assert response.stretch == pytest.approx((1400, 2000), abs=20)


def test_classes_can_be_the_response(rng):
    X, T = rng.normal(size=(2, 800, 3))

    def report(cut):
        y, t = np.where(X[:, 0] > 0, "high", "low"), np.where(T[:, 0] > cut, "high", "low")
        return vs.detect_shift(X, T, y_source=y, y_target=t).response

    assert not report(0).changed
    assert report(1).changed and report(1).level in ("high", "low")


def test_the_turbine_no_longer_emits_as_it_did(shared_data):
    hours = shared_data("gas_turbine").drop(columns="CO")
    old, new = (
        hours[rows].drop(columns="year") for rows in (hours.year <= 2013, hours.year == 2015)
    )
    y_old, y_new = old.pop("NOX"), new.pop("NOX")
    response = vs.detect_shift(old, new, y_source=y_old, y_target=y_new).response
    assert response.changed and response.error_ratio > 2


@pytest.mark.parametrize("name", ["VineRegressor", "VineClassifier"])
def test_an_estimator_holds_the_report_of_detect_shift(rng, name):
    def table(n, link):
        kind = rng.integers(6, size=n)
        x = link * np.array([2, -2, 1, -1, 0, 3])[kind] + rng.normal(size=n)
        y = x + rng.normal(size=n)
        y = y if name == "VineRegressor" else np.where(y > 0, "up", "down")
        return pd.DataFrame({"kind": np.array(list("pqrstu"))[kind], "x": x}), y

    (X, y), (T, t) = table(400, 1), table(200, 0.3)
    expected = str(vs.detect_shift(X, T, y_source=y, y_target=t))
    source = getattr(vs, name)().fit(X, y)
    assert str(source.adapt(T, t).shift_) == expected
    assert str(source.fit(X, y, X_target=T, y_target=t).shift_) == expected


@pytest.mark.parametrize("slope", [0, 0.05])
def test_a_response_that_the_inputs_hardly_predict_keeps_the_level(slope):
    def alarm(seed):
        old, new = np.random.default_rng(seed).normal(size=(2, 1000, 4))
        labels = (rows[:, 3] + slope * rows[:, 0] for rows in (old, new))
        found = vs.detect_shift(
            old[:, :3], new[:, :3], y_source=next(labels), y_target=next(labels)
        )
        return found.response.changed

    assert sum(map(alarm, range(20))) <= 1
