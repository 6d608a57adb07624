"""The pipeline's kernels, learners and rules, against naive versions and identities."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cdist
from scipy.special import softmax

import vineshift as vs
from vineshift import _learners
from vineshift._numerics import algebra
from vineshift._numerics.ridge import Ridge
from vineshift._rows.folds import dependent_folds
from vineshift.adaptation.margin_map import MarginMap
from vineshift.margins.bank import TAIL_INDEX
from vineshift.supervised.learners import process
from vineshift.supervised.learners.boosting import fit_boosting
from vineshift.supervised.learners.task import Task
from vineshift.supervised.model import soft_clip
from vineshift.supervised.preprocessing import Imputer, Standardiser
from vineshift.supervised.priors import priors_for
from vineshift.supervised.weighting import Problem, weigh

from .twins import learners as twin

seeds = st.integers(0, 2**32 - 1)


def task(Z, y, weights=None):
    weights = np.ones(len(y)) if weights is None else weights
    folds = np.arange(len(y)) % 4
    return Task(
        Z=Z, Y=y[:, None], weights=weights, folds=folds, grouped=False, classes=False, seed=0
    )


@given(seeds, st.integers(1, 70), st.integers(1, 70), st.sampled_from([0, 0.3]))
def test_matern_matches_its_twin(seed, n, m, trend):
    points, centres = np.split(np.random.default_rng(seed).normal(size=(n + m, 3)), [n])
    expected = twin.matern(points, centres, trend, 2)
    np.testing.assert_allclose(algebra.matern(points, centres, trend, 2), expected, atol=1e-12)


@given(seeds, st.integers(2, 9))
def test_a_margin_map_through_points_is_their_broken_line(seed, k):
    rng = np.random.default_rng(seed)
    X, (knots, values) = 2 * rng.normal(size=(40, 3)), np.sort(rng.normal(size=(2, 3, k)))
    X[0, 0], X[1] = np.nan, knots[:, -1]
    arguments = X, knots, values, rng.random(3)
    np.testing.assert_allclose(
        MarginMap.through(*arguments[1:])(X), twin.broken_lines(*arguments), atol=1e-9
    )


@given(seeds, st.integers(1, 40))
def test_triangles_match_numpy(seed, n):
    A = np.random.default_rng(seed).normal(size=(2, n, n + 3))
    matrices, rows = A @ A.transpose(0, 2, 1), A[0].T.copy()
    lower = np.linalg.cholesky(matrices)
    np.testing.assert_allclose(algebra.cholesky(matrices), lower, atol=1e-9)
    np.testing.assert_allclose(algebra.cholesky(matrices, True), np.linalg.inv(lower), atol=1e-7)
    _learners.apply_triangle(lower[0], rows)
    np.testing.assert_allclose(rows, A[0].T @ lower[0].T, atol=1e-9)


def test_an_indefinite_matrix_is_refused():
    with pytest.raises(ValueError, match="too extreme"):
        algebra.cholesky(np.array([[1.0, 2], [2, 1]]))


@given(seeds, st.integers(1, 300), st.integers(0, 6), st.sampled_from([0, 1, 3]))
def test_each_leaf_holds_a_damped_newton_step(seed, n, depth, classes):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 32)).round(1).astype(np.float32)
    y, weights = X[:, 0] + rng.normal(size=n), rng.uniform(1, 2, n).astype("f4")
    Y = np.eye(3)[np.digitize(y, [0, 1])].T[:classes] if classes else y[None]
    in_bag, fitted = rng.random((1, n)) < 0.8, np.zeros((1, len(Y), n), "f4")
    words, columns, *_ = _learners.grow_trees(
        X, X.T.copy(), _learners.tree_keys(X.astype(float), np.arange(32)),
        np.ascontiguousarray(Y, "f4"), weights, in_bag.view(np.uint8), fitted, 1,
        logistic=classes > 0, max_depth=depth, min_weight=0.5, groups_tried=2, row_share=1,
        rate=0.5, ridge=2, seed=seed, n_threads=1,
    )  # fmt: skip
    leaves, counted = twin.leaves(words, columns, X), weights * in_bag[0]
    start = {0: 0, 1: 1 / 2, 3: 1 / 3}[classes]
    totals = np.bincount(leaves, counted)[leaves] * (start * (1 - start) if classes else 1)
    sums = np.array([np.bincount(leaves, counted * (own - start))[leaves] for own in Y])
    np.testing.assert_allclose(fitted[0], 0.5 * sums / (totals + 2), atol=1e-4)


def test_boosting_finds_an_interaction_and_reports_honest_errors(rng):
    X = rng.normal(size=(3000, 5))
    y = 2 * ((X[:, 0] > 0) ^ (X[:, 1] > 0.5)) - 1 + 0.3 * rng.normal(size=3000)
    function, held_out = fit_boosting(task(X[:1500], y[:1500]), np.ones(5))
    inputs, trees = function.steps[0](X[1500:]), function.steps[1]
    np.testing.assert_allclose(trees(inputs), twin.sum_trees(trees, inputs), atol=1e-6)
    fresh = np.mean((function(X[1500:])[:, 0] - y[1500:]) ** 2)
    assert fresh < 0.2
    assert 0.85 * fresh < np.mean((held_out[:, 0] - y[:1500]) ** 2) < 1.5 * fresh


@given(seeds, st.integers(1, 300), st.integers(1, 70), st.sampled_from("CF"))
def test_standardiser_matches_its_twin(seed, n, d, order):
    rng = np.random.default_rng(seed)
    X = np.asarray(np.exp(2 * rng.normal(size=(n + 30, d))), order=order)
    scale = Standardiser.fit(X[n:]).with_logarithms(X[n:]).replace(limit=50.0)
    X[rng.random(X.shape) < 0.1] = np.nan
    np.testing.assert_allclose(scale(X), twin.standardise(X, scale), rtol=1e-12, atol=1e-13)


@given(seeds, st.integers(1, 40), st.integers(1, 40), st.sampled_from([1.0, np.inf]))
def test_soft_clip_matches_its_twin_even_close_to_an_end(seed, n, k, high):
    rng = np.random.default_rng(seed)
    x, softness = 5 * rng.normal(size=(n, k)), rng.uniform(0.05, 1, (n, 1))
    expected = twin.soft_clip(x, 0, high, softness)
    np.testing.assert_allclose(soft_clip(x, 0, high, softness), expected, rtol=1e-11)


@given(seeds, st.integers(1, 40), st.integers(1, 300))
def test_distances_match_scipy(seed, n, m):
    points, centres = np.split(np.random.default_rng(seed).normal(size=(n + m, 3)), [n])
    expected = cdist(points, centres)
    np.testing.assert_allclose(algebra.distances(points, centres), expected, atol=1e-7)
    np.testing.assert_allclose(
        algebra.nearest_distances(points, centres), expected.min(1), atol=1e-7
    )


@given(seeds, st.integers(1, 40), st.integers(0, 16), st.floats(0.05, 0.95))
def test_a_gap_gets_its_mean_given_the_other_cells(seed, d, rank, share):
    rng = np.random.default_rng(seed)
    loadings, X = 3 * rng.normal(size=(d, rank)), rng.normal(size=(6, d))
    covariance, gaps = np.eye(d) + loadings @ loadings.T, rng.random(X.shape) < share
    for row, x, lost in zip(Imputer(loadings)(np.where(gaps, np.nan, X)), X, gaps, strict=True):
        known = np.linalg.solve(covariance[np.ix_(~lost, ~lost)], x[~lost])
        np.testing.assert_allclose(row, covariance[:, ~lost] @ known, atol=1e-8)


@pytest.mark.parametrize(
    ("field", "value"), [("splits", 16), ("splits", -1), ("words", 10**15), ("words", -1)]
)
def test_trees_that_point_outside_are_refused(rng, field, value):
    X = rng.normal(size=(100, 2))
    trees = fit_boosting(task(X, X[:, 0]), np.ones(2)).function.steps[1]
    trees.check()
    getattr(trees, field)[0] = value
    with pytest.raises(ValueError, match="trees"):
        trees.check()


@pytest.mark.parametrize("d", [4, 60])
@pytest.mark.parametrize("folds", [None, np.arange(30) % 3])
def test_ridge_errors_are_those_of_refitting(rng, d, folds):
    Z, weights = rng.normal(size=(30, d)), rng.uniform(0.5, 2, 30)
    y = Z[:, :4].sum(1) + rng.normal(size=30)
    line = Ridge(Z, weights).fit(y[:, None], folds)
    covariance = Z @ Z.T + 1e6 + np.diag(line.penalty / weights)
    expected = twin.refitted_without(covariance, y, np.arange(30) if folds is None else folds)
    np.testing.assert_allclose(line.held_out[:, 0], expected, atol=2e-3)


def test_process_learns_which_columns_matter(rng):
    Z, at = rng.normal(size=(2, 120, 5))
    rows = task(Z, np.sin(2 * Z[:, 3]) + 0.1 * rng.normal(size=120))
    kernel = process.learn_kernel(Z, rows.Y, rows.weights, rows.rng())
    fit, basis, _ = process.fit_process(rows, kernel)
    assert basis.kernel.inverse_lengths[3] > 5 * np.delete(basis.kernel.inverse_lengths, 3).max()
    assert np.median(np.abs(fit.function(at)[:, 0] - np.sin(2 * at[:, 3]))) < 0.05


def test_basis_features_give_the_kernel_at_the_basis_points(rng):
    centres, scales, slopes = (
        rng.normal(size=(20, 3)),
        np.array([1, 2, 0.5]),
        rng.normal(size=(20, 2)),
    )
    basis = process.Basis(process.Kernel(scales, 0.3), centres)
    features = basis.features(centres / scales)
    np.testing.assert_allclose(
        features @ features.T, twin.matern(centres, centres, 0.3, 1), atol=1e-5
    )
    at = rng.normal(size=(5, 3))
    np.testing.assert_allclose(
        basis.function(slopes, np.ones(2))(at), basis.features(at) @ slopes + 1
    )


def problem(rng, n, folds):
    priors, points = priors_for(False), rng.normal(size=(n, 2))
    grams = {
        name: twin.matern(k * points, k * points) for k, name in enumerate(priors.log_variances)
    }
    return priors._replace(temper=np.zeros(3)), Problem(
        names=["source", "lines"], log_priors=np.array([0, -1.0]),
        evidence={"margins": 1, "disagreement": 0.5}, residuals=rng.normal(size=(2, n, 1)),
        grams=grams, noise_sizes=np.ones(n), weights=rng.uniform(0.5, 2, n),
        signal=1, atypical=0, folds=folds,
    )  # fmt: skip


def test_untempered_weights_are_the_posterior_of_multivariate_t_residuals(rng):
    priors, case = problem(rng, 20, None)
    posterior, logs = weigh(case, priors), []
    for sizes, noise in zip(posterior.variances, np.exp(priors.log_noises), strict=True):
        shape = np.tensordot(sizes, list(case.grams.values()), 1) + np.diag(
            1 / case.weights + sizes.sum() / 1e6
        )
        logs.append(
            stats.multivariate_t(shape=noise * shape, df=priors.freedom).logpdf(
                case.residuals[:, :, 0]
            )
        )
    logs = logs + priors.setting_log_weights[0][:, None] + priors.carry_over * case.log_priors
    logs += sum(case.evidence[k] * slopes for k, slopes in priors.setting_slopes.items())[:, None]
    logs += [priors.labelled_log_weights[name][0] for name in case.names]
    np.testing.assert_allclose(posterior.weights, softmax(logs), atol=1e-8)


@pytest.mark.parametrize("folds", [None, np.arange(12) // 4])
def test_held_out_errors_leave_their_rows_out_of_the_weights_too(rng, folds):
    priors, case = problem(rng, 12, folds)
    priors = priors._replace(labelled_log_weights=dict.fromkeys(case.names, np.zeros(2)))
    errors, folds = weigh(case, priors).errors, np.arange(12) if folds is None else folds
    for fold in np.unique(folds):
        out, rest = folds == fold, folds != fold
        part = replace(
            case, residuals=case.residuals[:, rest], noise_sizes=case.noise_sizes[rest], folds=None,
            grams={name: gram[rest][:, rest] for name, gram in case.grams.items()},
            weights=case.weights[rest],
        )  # fmt: skip
        found = weigh(part, priors)
        change = (np.array(list(case.grams.values()))[:, out][:, :, rest] @ found.duals).sum(0)
        expected = np.tensordot(found.weights.sum(0), case.residuals[:, out], 1) - change
        np.testing.assert_allclose(errors[out], expected, atol=1e-6)


def test_stacking_weights_follow_precision(rng):
    errors = rng.normal(size=(20000, 2)) * [1, 2]
    errors = np.c_[errors, 3 * errors[:, 0]]
    shares = algebra.stacking_weights(errors, np.ones(20000), 1e-6)
    np.testing.assert_allclose(shares, [0.8, 0.2, 0], atol=0.02)


def test_only_skewed_columns_take_a_logarithm(rng):
    X = np.c_[rng.normal(size=500), rng.lognormal(size=500)]
    scale = Standardiser.fit(X).with_logarithms(X)
    assert scale.logged.tolist() == [1]
    assert np.abs(stats.skew(scale(X))).max() < 0.4


def test_gaps_are_filled_with_their_conditional_mean(rng):
    Z = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 2000)
    filled = Imputer.fit(Z)(np.array([[1.5, np.nan], [np.nan, np.nan], [1, 2]]))
    np.testing.assert_allclose(filled, [[1.5, 1.2], [0, 0], [1, 2]], atol=0.06)


def test_only_dependent_rows_are_held_out_in_blocks(rng):
    X, errors = rng.normal(size=(60, 3)), rng.normal(size=(60, 1))
    assert dependent_folds(None, X, errors[:, 0], errors).kind == "rows"
    assert dependent_folds(None, X.cumsum(0), errors[:, 0], errors).kind == "blocks"
    assert dependent_folds(None, X, errors[:, 0], errors.cumsum(0)).kind == "blocks"
    assert dependent_folds(None, X[np.argsort(X[:, 0])], errors[:, 0], errors).kind == "rows"
    in_order = X[np.argsort(X[:, 0])]
    in_order[30, 0] = np.nan
    assert dependent_folds(None, in_order, errors[:, 0], errors).kind == "rows"
    assert dependent_folds(np.arange(60) % 4, X, errors[:, 0], errors).kind == "groups"


def test_a_gap_widens_every_interval_even_if_its_column_matters_only_in_a_tail(rng):
    X = rng.normal(size=(2000, 4))
    y = X[:, 1] + 10 * np.maximum(X[:, 0] - 1.2, 0) + 0.3 * rng.normal(size=2000)
    model, at = vs.VineRegressor().fit(X[:1500], y[:1500]), X[1500:] * [np.nan, 1, 1, 1]
    low, high = model.predict_interval(at, 0.9).T
    assert np.mean((low < y[1500:]) & (y[1500:] < high)) > 0.88
    assert np.quantile(high - low, 0.05) > 2  # the noise alone would give 1


def test_wild_target_labels_leave_a_vines_response_a_finite_variance(rng):
    X = rng.normal(size=(700, 2))
    y = X[:, 0] + rng.normal(size=700) + 3 * (np.arange(700) >= 500)
    y[-3:] = 400, -900, 3000
    model = vs.VineRegressor("gaussian").fit(X[:500], y[:500], X_target=X[500:], y_target=y[500:])
    assert model.vine_.bank.ends[-1, TAIL_INDEX] > 2
