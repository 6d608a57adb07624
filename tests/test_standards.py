"""Calibration transfer from a few samples that both instruments measured."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RidgeCV

import vineshift as vs

from .test_regressor import draw, first, rmse, truth

GRID = np.linspace(0, 1, 80)
BANDS = np.exp(-(((GRID - np.array([[0.25], [0.5], [0.7], [0.85]])) / 0.08) ** 2))


def spectra(rng, n):
    """On two instruments; the second adds a fixed pattern, and a baseline that varies."""
    amounts = rng.normal(1, 0.2, (n, 4))
    old = amounts @ BANDS + 1e-3 * rng.normal(size=(n, 80))
    baselines = 0.05 * rng.normal(size=(n, 2)) @ [1 + 0 * GRID, GRID]
    return old, old + 0.3 * np.sin(9 * GRID) + baselines, amounts[:, 0]


@pytest.mark.parametrize("count", [3, 5, 30])
def test_the_aligner_beats_subtracting_the_mean_difference(count):
    for rng in map(np.random.default_rng, range(4)):
        old, new, _ = spectra(rng, 200)
        aligner = vs.VineAligner().fit(old[:100], standards=(old[:count], new[:count]))
        plain = new[100:] + (old - new)[:count].mean(0)
        assert len(aligner.aligned_columns_) == 80
        assert rmse(aligner.transform(new[100:]), old[100:]) < 0.7 * rmse(plain, old[100:])


@given(st.integers(0, 2**32 - 1), st.integers(3, 30))
def test_exact_lines_are_undone_exactly(seed, count):
    rng = np.random.default_rng(seed)
    old = rng.normal(size=(60, 4))
    new = old * rng.choice([-2, 0.1, 1, 50], 4) + rng.choice([0, 273], 4)
    aligner = vs.VineAligner().fit(old).adapt(standards=(old[:count], new[:count]))
    np.testing.assert_allclose(aligner.transform(new), old, atol=1e-5)
    assert aligner.aligned_columns_ == np.flatnonzero((old != new).any(0)).tolist()


@pytest.mark.parametrize("own", [False, True])
def test_a_calibration_carries_over(rng, own, tmp_path):
    old, new, y = spectra(rng, 300)
    model = RidgeCV(np.logspace(-5, 0, 6)).fit(old[:150], y[:150]) if own else None
    source = vs.VineRegressor(estimator=model and FrozenEstimator(model)).fit(old[:150], y[:150])
    adapted = source.adapt(standards=(old[:5], new[:5]))
    plain = source.predict(new[150:] + (old - new)[:5].mean(0))
    assert rmse(adapted.predict(new[150:]), y[150:]) < 0.5 * rmse(plain, y[150:])
    assert adapted.validation_.assumed == "sensors"
    vs.save(adapted, tmp_path / "model")
    copy = vs.load(tmp_path / "model", estimator=model)
    np.testing.assert_array_equal(copy.predict_interval(new), adapted.predict_interval(new))


def test_intervals_allow_for_what_the_transfer_leaves():
    covered = []
    for rng in map(np.random.default_rng, range(5)):
        X, y = draw(rng, 900, noise=0.05)
        new = X + 2 + 0.3 * rng.normal(size=X.shape)
        model = vs.VineRegressor().fit(X[:400], y[:400], standards=(X[:8], new[:8]))
        low, high = model.predict_interval(new[400:]).T
        covered.append(np.mean((low <= y[400:]) & (y[400:] <= high)))
    assert 0.8 < np.mean(covered) < 0.99


def test_standards_go_with_labels_text_and_gaps(rng):
    X, y = draw(rng, 600)
    old = pd.DataFrame(X, columns=list("pqrs")).assign(site=rng.choice(["a", "b"], 600))
    new = old.assign(p=1.8 * old.p + 32, r=old.r.mask(old.index % 4 == 0) - 3)
    both, labels = (old[:6], new[:6]), first(y[400:] + 2, 10)
    model = vs.VineRegressor().fit(
        old[:400], y[:400], X_target=new[400:], y_target=labels, standards=both
    )
    assert rmse(model.predict(new), truth(X) + 2) < 0.3
    assert {"p", "r"} <= set(model.shift_.changed_margins)
    classifier = vs.VineClassifier().fit(old[:400], y[:400] > 0, standards=both)
    assert classifier.score(new[400:], y[400:] > 0) > 0.88


@pytest.mark.parametrize("estimator", [vs.VineRegressor, vs.VineClassifier, vs.VineAligner])
@pytest.mark.parametrize(
    ("standards", "message"),
    [
        (lambda X: (X[:5], X[:4]), "5 rows on the source and 4"),
        (lambda X: (X[:1], X[:1]), "at least 2"),
        (lambda X: X[:5], "two tables"),
        (lambda X: (X[:5], X[:5, 1:]), r"standards\[1\] has 3 features"),
        (lambda X: (X[:5], X[:5] * [1, np.nan, 1, 1]), "both readings of 1"),
    ],
)
def test_bad_standards_are_named_and_change_nothing(rng, estimator, standards, message):
    X, y = draw(rng, 60)
    model = estimator().fit(X, y > 0)
    before = model._model
    with pytest.raises(ValueError, match=message):
        model.fit(X, y > 0, standards=standards(X))
    assert model._model is before


def test_they_pair_by_index_and_adapt_asks_for_them_again(rng):
    X, y = draw(rng, 200)
    old = pd.DataFrame(X, rng.permutation(200) + 10)
    new = 2 * old + 30
    model = vs.VineRegressor().fit(old, y, standards=(old[:5], new[:5].sort_index()))
    assert model.score(new, y) > 0.9
    with pytest.raises(ValueError, match="pass them again"):
        model.adapt(new)
    assert model.adapt(old, standards=()).score(old, y) > 0.9
