"""The kernels that blend margins, screen pairs, refine tables and tabulate a cdf, against twins."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import vineshift as vs
from vineshift import _kernels
from vineshift.margins.bank import MarginBank
from vineshift.margins.fit import adaptive_kde
from vineshift.pairs import fit
from vineshift.pairs.bank import FINE, GAUSSIAN, HFUNC, TABULATED

from .twins import refining as twin

seeds = st.integers(0, 2**32 - 1)
FIRST = np.zeros(1, np.int32)


def normal_scores(*columns):
    return stats.norm.ppf((np.argsort(np.argsort(columns)) + 0.5) / len(columns[0]))


@settings(max_examples=8)
@given(seeds, st.integers(15, 300), st.floats(-1, 1), st.floats(0.6, 1.5))
def test_a_blended_margin_matches_its_twin(seed, n, shift, scale):
    rng = np.random.default_rng(seed)
    old, new = rng.gamma(4, size=(1, 500)), shift + scale * rng.gamma(4, size=(1, n))
    source, folds = adaptive_kde(np.sort(old), None), np.arange(n, dtype=np.int32) % 5
    prior, at = np.array([[2, 0.3, 0.3, 0.3, 0.3, 0.3]]), np.quantile(new, [0, 0.1, 0.5, 0.8, 1])
    rows = old, np.argsort(old), new, np.argsort(new), np.ones(500 + n)
    tables = _kernels.blend_margins(source.kernel, *rows, folds, prior, True, 1)
    bank = MarginBank(*tables, np.zeros(1))
    expected = twin.blended_cdf(vs.Margin(source), old[0], new[0], folds, prior[0], at)
    np.testing.assert_allclose(vs.Margin(bank).cdf(at), expected, atol=2e-3)


@given(seeds, st.integers(300, 1500))
def test_the_screen_acts_at_the_smooth_tests_value(seed, n):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    scores = normal_scores(x, x * x + rng.normal(size=n))
    value = twin.smooth_test(*scores)

    def kind(screen):
        return _kernels.fit_pairs(scores, FIRST, FIRST + 1, None, 0, np.ones(1), 2, screen, 1)[0][0]

    assert kind(0.99 * value) == TABULATED
    assert kind(1.01 * value) <= GAUSSIAN


def test_the_smooth_test_is_standardised_under_a_gaussian_copula(rng):
    pairs = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], (300, 400))
    values = [twin.smooth_test(*pair.T) for pair in pairs]
    assert abs(np.mean(values)) < 0.2
    assert 0.7 < np.std(values) < 1.3


def test_a_fine_table_matches_its_twin(rng):
    x = rng.normal(size=8000)
    scores = normal_scores(x, np.sin(2 * x) + 0.04 * rng.normal(size=8000))
    edges = fit.Edges(scores, FIRST, FIRST + 1)
    usual, fine = fit._fit(edges, fit._FULL_FIT).bank, fit.fit_stacked(edges).bank
    assert fine.kinds.tolist() == [FINE]
    nodes = twin.NODES[64:192]
    grid = np.stack(np.meshgrid(nodes, nodes, indexing="ij"), axis=2).reshape(-1, 2)
    expected = twin.fine_conditionals(*scores, usual)[64:192, 64:192].ravel()
    ours, before = (stats.norm.cdf(b.evaluate(0, 0, HFUNC, grid, True)) for b in (fine, usual))
    assert np.abs(ours - expected).mean() < min(2e-3, np.abs(before - expected).mean() / 5)


@pytest.mark.parametrize("rho", [0, 0.5, -0.9, 0.999, -0.99999])
def test_a_gaussian_cdf_matches_scipy(rng, rho):
    copula = vs.PairCopula(fit.PairBank.gaussian(np.array([rho], float)))
    points = rng.random((60, 2))
    points[:20, 1] = points[:20, 0] if rho > 0 else 1 - points[:20, 0]
    normal = stats.multivariate_normal([0, 0], [[1, rho], [rho, 1]])
    np.testing.assert_allclose(copula.cdf(points), normal.cdf(stats.norm.ppf(points)), atol=5e-5)


@pytest.mark.parametrize("method", ["auto", "paper"])
@pytest.mark.parametrize(("n", "noise", "bend"), [(300, 0.5, 0), (300, 0.01, 0), (4000, 0.05, 1)])
def test_the_cdf_integrates_the_h_function_even_in_a_corner(rng, method, n, noise, bend):
    x = rng.standard_t(4, size=n if method == "auto" else 60)
    scores = normal_scores(x, x + bend * np.sin(3 * x) + noise * rng.normal(size=len(x)))
    bank = vs.PairCopula.from_data(stats.norm.cdf(scores.T), method).bank
    points = np.r_[rng.random((12, 2)), [[1e-4, 1e-4], [1e-7, 0.3], [0.99, 0.99]]]
    expected = twin.pair_cdf(bank, points).clip(points.sum(1) - 1, points.min(1))
    np.testing.assert_allclose(vs.PairCopula(bank).cdf(points), expected, rtol=3e-3, atol=1e-9)


@given(seeds, st.integers(2, 400))
def test_a_search_among_uneven_knots_finds_the_right_segment(seed, m):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.standard_cauchy(m) ** 3 + rng.integers(3, size=m))
    z, at = np.linspace(-3, 3, m), np.interp(rng.uniform(0, m - 1, 500), np.arange(m), x)
    ends = np.array([[1, 1, 1, 0, 0, -np.inf, np.inf]])
    bank = MarginBank(np.c_[x, z, np.ones((m, 2))], np.array([0, m]), ends, np.zeros(1))
    scores = bank.scores(at[:, None])
    np.testing.assert_allclose(scores[0], np.interp(at, x, z), atol=1e-7)
    np.testing.assert_allclose(bank.values(scores)[:, 0], at, rtol=1e-7, atol=1e-7)


@given(seeds, st.integers(0, 50), st.integers(1, 5))
def test_cells_outside_a_range(seed, n, d):
    rng = np.random.default_rng(seed)
    X, (low, high) = rng.normal(size=(n, d)), np.sort(rng.normal(size=(2, d)), axis=0)
    assert np.array_equal(
        _kernels.cells_outside(X, low, high), np.flatnonzero((low > X) | (high < X))
    )


@given(seeds, st.integers(40, 300))
def test_a_clear_stretch_is_the_best_of_all_intervals(seed, m):
    rng = np.random.default_rng(seed)
    x, start = rng.normal(size=m), rng.integers(m - 20)
    x[start : start + 20] += 8
    running = np.r_[0, x.cumsum()]
    lengths = np.subtract.outer(range(m + 1), range(m + 1)).T
    fits = np.subtract.outer(running, running) ** 2 / np.where(lengths > 0, lengths, np.inf)
    assert _kernels.best_interval(running) == np.unravel_index(fits.argmax(), fits.shape)
