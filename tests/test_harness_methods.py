"""Each comparator against a reference, and on a case where it must help."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from bench.accuracy.protocols import AdaptationProblem, AdaptationTrial, DensityProblem
from bench.methods import METHODS, gp, kernel
from bench.methods.common import kmm_weights


def trial(source, target, labels=15, seed=0):
    """`source` and `target` map a generator and a row count to (X, y)."""
    rng = np.random.default_rng(seed)
    X, y = target(rng, 150)
    X_test, y_test = target(rng, 300)
    n_classes = 2 * (y.dtype == bool)
    problem = AdaptationProblem(*source(rng, 150), X, y, X_test, n_classes)
    whole = AdaptationTrial(problem, y_test, np.arange(150))
    return replace(whole, problem=whole.given(labels))


def domain(response, centre=0.0, spread=1.0, columns=2, noise=0.1):
    def draw(rng, n):
        X = rng.normal(centre, spread, (n, columns))
        return X, response(X) + noise * rng.normal(size=n)

    return draw


def classes(share, swapped=False):
    def draw(rng, n):
        y = rng.random(n) < share
        return rng.normal(size=(n, 2)) + y[:, None], y ^ swapped

    return draw


def method(name):
    if METHODS[name].needs:
        pytest.importorskip(METHODS[name].needs)
    return METHODS[name].run


def error(name, source, target, labels=15):
    trials = [trial(source, target, labels, seed) for seed in range(3)]
    return np.mean([t.score(method(name)(t.problem))["score"] for t in trials])


def wave(X):
    return np.sin(2 * X[:, 0]) + X[:, 1]


def line(X):
    return X.sum(axis=1)


def test_gp_predicts_as_scikit_learn_does():
    problem = trial(domain(wave), domain(wave)).problem
    X, y = problem.X_source, problem.y_source - problem.y_source.mean()
    tuned = gp.Kernel.tuned(X, y)
    reference = GaussianProcessRegressor(
        RBF((2 * tuned.gamma) ** -0.5), alpha=tuned.noise, optimizer=None
    ).fit(X, y)
    ours = tuned(problem.X_test, X) @ gp.solve(gp.factor(tuned(X, X), tuned.noise), y)
    np.testing.assert_allclose(ours, reference.predict(problem.X_test), atol=1e-6)


def test_leave_one_out_residuals_match_refitting():
    X, y = domain(wave)(np.random.default_rng(0), 30)
    gram = gp.Kernel(0.5, 0.1)(X, X)
    expected = []
    for row in range(25, 30):
        rest = np.arange(30) != row
        weights = np.linalg.solve(gram[rest][:, rest] + 0.1 * np.eye(29), y[rest])
        expected.append(y[row] - gram[row, rest] @ weights)
    np.testing.assert_allclose(gp.loo_residuals(gp.factor(gram, 0.1), y, 5), expected)


@pytest.mark.parametrize("response", [wave, line])
def test_tuning_is_as_good_as_a_dense_grid(response):
    X, y = domain(response)(np.random.default_rng(0), 100)

    def loss(candidate):
        return np.mean(gp.loo_residuals(gp.factor(candidate(X, X), candidate.noise), y, 100) ** 2)

    grid = [gp.Kernel(g, s) for g in np.logspace(-4, 1, 11) for s in np.logspace(-7, 1, 17)]
    assert loss(gp.Kernel.tuned(X, y)) < 1.1 * min(map(loss, grid))


SAME = domain(wave), domain(wave)
NEW_REGION = domain(wave, -2, 0.7), domain(wave, 2, 0.7)
OFFSET = domain(wave), domain(lambda X: wave(X) + 3)
FLIPPED = domain(wave), domain(lambda X: -wave(X))
RESCALED = domain(line), domain(lambda X: 10 * line(X) + 5)
TILTED = domain(line, columns=20), domain(lambda X: line(X) + 3, columns=20)
CURVED = domain(lambda X: X[:, 0] ** 2, columns=1), domain(lambda X: X[:, 0] ** 2, 1.2, 0.3, 1)
NEW_UNITS = domain(line), domain(lambda X: line(X) / 3, spread=3)
RARER = classes(0.5), classes(0.05)
SWAPPED = classes(0.5), classes(0.5, swapped=True)


def _calm_corner(X):
    """Smooth where the target lives, and erratic elsewhere."""
    return np.where(X[:, 0] > 0, np.sin(4 * X[:, 0]), 3 * np.sin(1e4 * X[:, 0]))


NOISY_ELSEWHERE = domain(_calm_corner, columns=1), domain(_calm_corner, 1.2, 0.25, 1)


@pytest.mark.parametrize(
    ("name", "baseline", "case"),
    [
        ("gp_source", "linear_source", SAME),
        ("gp_all", "gp_source", NEW_REGION),
        ("daume", "gp_all", OFFSET),
        ("daume_likelihood", "gp_all", OFFSET),
        ("ssl_daume", "daume", SAME),
        ("atgp", "daume", FLIPPED),
        ("kmm", "gp_source", NOISY_ELSEWHERE),
        ("kulsif", "gp_source", NOISY_ELSEWHERE),
        ("forest_source", "linear_source", SAME),
        ("linear_kmm", "linear_source", CURVED),
        ("linear_coral", "linear_source", NEW_UNITS),
        ("linear_target", "linear_source", FLIPPED),
        ("linear_daume", "linear_target", TILTED),
        ("linear_own_scale", "linear_source", RESCALED),
        ("forest_pooled", "forest_source", OFFSET),
        ("forest_own_scale", "forest_pooled", RESCALED),
        ("forest_target", "forest_source", FLIPPED),
        ("linear_rescaled", "linear_source", NEW_UNITS),
        ("linear_corrected", "linear_source", TILTED),
        ("linear_corrected", "linear_source", SWAPPED),
        ("linear_new_shares", "linear_source", RARER),
        ("catboost_source", "linear_source", SAME),
        ("catboost_pooled", "catboost_source", OFFSET),
        ("catboost_corrected", "catboost_source", OFFSET),
        ("catboost_new_shares", "catboost_source", RARER),
        ("lightgbm_source", "linear_source", SAME),
        ("lightgbm_pooled", "lightgbm_source", OFFSET),
        ("pyvinecopulib_pooled", "linear_source", CURVED),
    ],
)
def test_comparator_helps_where_it_must(name, baseline, case):
    assert error(name, *case) < 0.8 * error(baseline, *case)


@pytest.mark.parametrize(
    "weigh", [kmm_weights, lambda p: kernel.kulsif_weights(p.X_source, p.X_target)]
)
def test_weights_move_the_source_mean_to_the_target(weigh):
    problem = trial(domain(line), domain(line, 0.8, 0.6)).problem
    mean = np.average(problem.X_source, axis=0, weights=weigh(problem))
    np.testing.assert_allclose(mean, 0.8, atol=0.25)


def test_a_constant_target_response_is_predicted():
    problem = trial(*SAME).problem
    problem = replace(problem, y_target=np.where(problem.labelled, 2.0, np.nan))
    assert np.abs(kernel.atgp(problem) - 2).mean() < 0.1


@pytest.mark.parametrize(
    "name", [name for name, m in METHODS.items() if "density" in m.kinds and not m.ours]
)
def test_density_comparator_learns_dependence_and_does_not_beat_the_truth(name):
    truth = stats.multivariate_normal([0, 0], [[1, 8], [8, 100]], seed=0)
    problem = DensityProblem(truth.rvs(300), truth.rvs(2000))
    independent = stats.norm(0, [1, 10]).logpdf(problem.test).sum(axis=1).mean()
    score = problem.score(method(name)(problem))["score"]
    assert independent + 0.25 < score < truth.logpdf(problem.test).mean() + 0.02


def test_the_flow_is_a_density():
    torch = pytest.importorskip("torch")
    from bench.flow import Flow

    torch.manual_seed(0)
    flow, grid = Flow(2), torch.linspace(-9, 9, 150)
    with torch.no_grad():
        for layer in flow.layers:
            layer.maps[-1].weight *= 10
        mass = flow(torch.cartesian_prod(grid, grid)).exp().sum() * (grid[1] - grid[0]) ** 2
    assert mass == pytest.approx(1, abs=0.01)
