"""The regressor's kernels and learners, against naive versions and identities."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

from vineshift import _kernels
from vineshift._numerics import algebra
from vineshift.regression import process
from vineshift.regression.averaging import average
from vineshift.regression.features import Filler, Scale
from vineshift.regression.folds import find_folds
from vineshift.regression.summary import fit_ridge
from vineshift.regression.trees import boost, tree_columns

from .twins import regression as twin

seeds = st.integers(0, 2**32 - 1)


@given(seeds, st.integers(1, 70), st.integers(1, 70), st.sampled_from([None, 0.3]))
def test_matern_matches_its_twin(seed, n, m, trend):
    points, centres = np.split(np.random.default_rng(seed).normal(size=(n + m, 3)), [n])
    expected = twin.matern(points, centres, trend)
    np.testing.assert_allclose(algebra.matern(points, centres, trend), expected, atol=1e-12)


@given(seeds, st.integers(1, 9))
def test_broken_lines_match_their_twin(seed, k):
    rng = np.random.default_rng(seed)
    X, (knots, values) = 2 * rng.normal(size=(40, 3)), np.sort(rng.normal(size=(2, 3, k)))
    X[0, 0], X[1] = np.nan, knots[:, -1]
    arguments = X, knots, values, rng.random(3)
    np.testing.assert_allclose(_kernels.broken_lines(*arguments, 1), twin.broken_lines(*arguments))


@given(seeds, st.integers(1, 40))
def test_triangles_match_numpy(seed, n):
    A = np.random.default_rng(seed).normal(size=(2, n, n + 3))
    matrices, rows = A @ A.transpose(0, 2, 1), A[0].T.copy()
    lower = np.linalg.cholesky(matrices)
    np.testing.assert_allclose(algebra.cholesky(matrices), lower, atol=1e-9)
    np.testing.assert_allclose(algebra.cholesky(matrices, True), np.linalg.inv(lower), atol=1e-7)
    _kernels.apply_triangle(lower[0], rows)
    np.testing.assert_allclose(rows, A[0].T @ lower[0].T, atol=1e-9)


def test_an_indefinite_matrix_is_refused():
    with pytest.raises(ValueError, match="too extreme"):
        algebra.cholesky(np.array([[1.0, 2], [2, 1]]))


@given(seeds, st.integers(1, 300), st.integers(0, 6))
def test_each_leaf_holds_the_damped_mean_of_its_rows(seed, n, depth):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 32)).round(1).astype(np.float32)
    y, weights = (X[:, 0] + rng.normal(size=n)).astype("f4"), rng.uniform(1, 2, n).astype("f4")
    in_bag, fitted = rng.random((1, n)) < 0.8, np.zeros((1, n))
    nodes, shapes = _kernels.grow_trees(
        X, y, weights, in_bag.view(np.uint8), fitted, 1, depth, 3, 2, 1, 0.5, 2, seed, 1
    )
    tree, counted = nodes[0, 0, : shapes[0, 0, 0]], weights * in_bag[0]
    leaves = twin.leaves(tree, X)
    totals = np.bincount(leaves, counted)[leaves]
    expected = 0.5 * np.bincount(leaves, counted * y)[leaves] / (totals + 2)
    np.testing.assert_allclose(fitted[0], expected, atol=1e-4)
    assert len(tree) == 1 or totals.min() > 2.99


def test_boosting_finds_an_interaction_and_reports_honest_errors(rng):
    X = rng.normal(size=(3000, 5))
    y = 2 * ((X[:, 0] > 0) ^ (X[:, 1] > 0.5)) - 1 + 0.3 * rng.normal(size=3000)
    trees, held_out = boost(
        X[:1500], y[:1500], np.ones(1500), tree_columns(np.ones(5), rng), np.arange(1500) % 4, rng
    )
    predicted, inputs = trees(X[1500:]), X[1500:, trees.columns].astype(np.float32)
    np.testing.assert_allclose(predicted, twin.sum_trees(trees.nodes, trees.shapes, inputs))
    fresh = np.mean((predicted - y[1500:]) ** 2)
    assert fresh < 0.2
    assert 0.85 * fresh < np.mean((held_out - y[:1500]) ** 2) < 1.5 * fresh


@pytest.mark.parametrize(("word", "value"), [(0, 16), (0, -1), (1, 10**6), (1, -1)])
def test_trees_that_point_outside_are_refused(rng, word, value):
    X = rng.normal(size=(100, 2))
    trees = boost(X, X[:, 0], np.ones(100), tree_columns(np.ones(2), rng), np.arange(100) % 4, rng)[
        0
    ]
    trees.check()
    trees.nodes[0, word] = value
    with pytest.raises(ValueError, match="trees"):
        trees.check()


@pytest.mark.parametrize("d", [4, 60])
def test_ridge_errors_are_those_of_refitting(rng, d):
    Z, weights = rng.normal(size=(30, d)), rng.uniform(0.5, 2, 30)
    y = Z[:, :4].sum(1) + rng.normal(size=30)
    line = fit_ridge(Z, y, weights)
    pull = (weights * (y - Z @ line.slopes - line.intercept)) @ Z
    penalty = pull @ line.slopes / (line.slopes @ line.slopes)
    covariance = Z @ Z.T + 1e6 + np.diag(penalty / weights)
    expected = twin.refitted_without(covariance, y, np.arange(30))
    np.testing.assert_allclose(line.held_out, expected, atol=1e-3)


def test_process_learns_which_columns_matter_and_its_held_out_values(rng):
    Z, weights = rng.normal(size=(120, 5)), rng.uniform(0.5, 2, 120)
    y = np.sin(2 * Z[:, 3]) + 0.1 * rng.normal(size=120)
    kernel = process.learn_kernel(Z, y, weights, rng)
    assert kernel.relevance[3] > 5 * np.delete(kernel.relevance, 3).max()
    points = Z * kernel.relevance
    covariance = twin.matern(points, points, kernel.trend) + np.diag(kernel.noise / weights)
    expected = twin.refitted_without(covariance, y, np.arange(120))
    np.testing.assert_allclose(process.fit_process(Z, y, weights, kernel, rng)[1], expected, 1e-6)


def test_sparse_process_with_every_row_is_the_exact_one(rng, monkeypatch):
    Z, at = rng.normal(size=(80, 3)), rng.normal(size=(5, 3))
    arguments = Z, np.sin(Z[:, 0]), np.ones(80), process.Kernel(np.ones(3), 0.1, 0.05), rng
    exact, exact_held_out = process.fit_process(*arguments)
    monkeypatch.setattr(process, "EXACT_ROWS", 10)
    monkeypatch.setattr(process, "_INDUCING_ROWS", 80)
    sparse, held_out = process.fit_process(*arguments)
    np.testing.assert_allclose(held_out, exact_held_out, atol=1e-4)
    np.testing.assert_allclose(sparse.covariance(at)[0], exact.covariance(at)[0], atol=1e-5)


@pytest.mark.parametrize("folds", [None, np.arange(12) // 4])
def test_averaging_holds_rows_out_of_the_weights_too(rng, folds):
    points, y = rng.normal(size=(12, 2)), rng.normal(size=(12, 2))
    grams = np.array([twin.matern(points, points), points @ points.T])
    sizes, noises = rng.random((5, 2)), rng.uniform(0.1, 1, (5, 12))
    fit, folds = average(grams, sizes, noises, y, folds), np.arange(12) if folds is None else folds
    for fold in np.unique(folds):
        out, rest = folds == fold, folds != fold
        part = average(grams[:, rest][:, :, rest], sizes, noises[:, rest], y[rest], None)
        predicted = (grams[:, out][:, :, rest] @ part.coefficients).sum(0)
        np.testing.assert_allclose(y[out] - fit.errors[out], predicted, atol=1e-7)
        np.testing.assert_allclose(fit.evidence[:-1][out], part.evidence[-1], atol=1e-6)
    covariances = np.tensordot(sizes, grams, 1) + noises[:, None] * np.eye(12)
    logs = [stats.multivariate_normal(cov=c).logpdf(y.T).sum() for c in covariances]
    assert fit.evidence[-1] == pytest.approx(logsumexp(logs, b=0.2) + 12 * np.log(2 * np.pi))


def test_stacking_weights_follow_precision(rng):
    errors = rng.normal(size=(20000, 2)) * [1, 2]
    errors = np.c_[errors, 3 * errors[:, 0]]
    shares = algebra.stacking_weights(errors, np.ones(20000), 1e-6)
    np.testing.assert_allclose(shares, [0.8, 0.2, 0], atol=0.02)


def test_only_skewed_columns_are_bent_and_come_back(rng):
    X = np.c_[rng.normal(size=500), rng.lognormal(size=500)]
    assert Scale.fit_both(X)[1].bent.tolist() == [1]
    scale = Scale.fit_both(X[:, 1:])[1]
    np.testing.assert_allclose(scale.restore(scale(X[:, 1:])[:, 0], 0, 5), X[:, 1])
    slopes = (scale(X[:, 1:] + 1e-7) - scale(X[:, 1:]))[:, 0] / 1e-7
    np.testing.assert_allclose(scale.log_slope(X[:, 1]), np.log(slopes), atol=1e-4)


def test_gaps_are_filled_with_their_conditional_mean(rng):
    Z = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 2000)
    filled = Filler.fit(Z, rng)(np.array([[1.5, np.nan], [np.nan, np.nan], [1, 2]]))
    np.testing.assert_allclose(filled, [[1.5, 1.2], [0, 0], [1, 2]], atol=0.06)


def test_only_dependent_rows_are_held_out_in_blocks(rng):
    X, errors = rng.normal(size=(60, 3)), rng.normal(size=60)
    assert find_folds(None, X, errors, errors).kind == "rows"
    assert find_folds(None, X.cumsum(0), errors, errors).kind == "blocks"
    assert find_folds(None, X, errors.cumsum(), errors.cumsum()).kind == "blocks"
    assert find_folds(None, X[np.argsort(X[:, 0])], errors, errors).kind == "rows"
    assert find_folds(np.arange(60) % 4, X, errors, errors).kind == "groups"
