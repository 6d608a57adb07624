import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import vineshift as vs

PARTS = (
    (0.7, stats.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]])),
    (0.3, stats.multivariate_normal([1, 5], [[1, -0.6], [-0.6, 1]])),
)


def known(n, rng, shares=(0.7, 0.3)):
    first = rng.random(n) < shares[0]
    return np.where(first[:, None], *(part.rvs(n, rng) for _, part in PARTS))


def true_density(X):
    return sum(share * part.pdf(X) for share, part in PARTS)


def crossed(n, rng):
    """The sign of the third column decides whether the others agree, which one vine cannot hold."""
    a, noise, c = rng.normal(size=(3, n))
    return np.c_[a, np.sign(c) * a + 0.3 * noise, c]


@pytest.fixture(scope="module")
def two():
    return vs.VineMixture.from_data(known(3000, np.random.default_rng(0)), 2)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = known(600, rng)
    kind = np.where(X[:, 1] > 2.8, "high", rng.choice(["low", "mid"], 600))
    rows = pd.DataFrame({"x": X[:, 0], "count": rng.poisson(np.exp(X[:, 1] / 3)), "kind": kind})
    return rows.mask(rng.random(rows.shape) < 0.05)


def test_a_known_mixture_is_recovered(two, rng):
    X = known(5000, rng)
    assert two.weights == pytest.approx([0.7, 0.3], abs=0.02)
    assert [v.trees[0][0].copula.tau for v in two.components] == pytest.approx([0.59, -0.41], 0.1)
    assert np.mean(np.log(true_density(X)) - two.logpdf(X)) < 0.02
    expected = sum(share * part.cdf([0.5, 4]) for share, part in PARTS)
    assert two.cdf([[0.5, 4]]) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("bend", [np.positive, np.exp])
def test_mass_is_one(rng, bend):
    mixture = vs.VineMixture.from_data(bend(known(400, rng) / 2))
    assert len(mixture.components) > 1
    edges = bend(np.linspace(-6, 8, 401))
    edges = np.r_[-3:0:0.05, edges] if bend is np.exp else edges
    middles, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    density = mixture.pdf(np.stack(np.meshgrid(middles, middles), 2).reshape(-1, 2))
    assert density @ np.outer(widths, widths).ravel() == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize("size", [3, "auto"])
def test_mass_is_one_with_counts_text_and_gaps(table, size):
    mixture = vs.VineMixture.from_data(table, size)
    axes = np.arange(-7, 8, 0.1), np.arange(60), ["high", "low", "mid"]
    grid = pd.MultiIndex.from_product(axes, names=table.columns).to_frame()
    assert mixture.pdf(grid).sum() * 0.1 == pytest.approx(1, abs=0.03)
    alone = pd.DataFrame({"x": np.nan, "count": np.nan, "kind": ["high", "low", "mid"]})
    assert mixture.pdf(alone).sum() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("x", [-1.0, 2.0])
def test_conditionals_go_through_the_posterior(two, x):
    y = np.linspace(-6, 11, 1701)
    exact = true_density(np.c_[0 * y + x, y])
    below = exact.cumsum() / exact.sum()
    drawn = two.sample(4000, 0, {0: x})
    assert (drawn[:, 0] == x).all()
    assert stats.kstest(drawn[:, 1], lambda v: np.interp(v, y, below)).statistic < 0.07
    mean = two.impute([[x, np.nan]], statistic="mean")[0, 1]
    assert mean == pytest.approx(exact @ y / exact.sum(), abs=0.25)
    assert np.interp(two.impute([[x, np.nan]])[0, 1], y, below) == pytest.approx(0.5, abs=0.07)
    filled = two.impute(np.tile([x, np.nan], (2000, 1)), 0)[:, 1]
    assert stats.ks_2samp(filled, drawn[:, 1]).statistic < 0.05


def test_a_range_reweighs_the_components(two):
    free = two.sample(100_000, 0)
    drawn = two.sample(4000, 1, {0: (1.5, None)})
    assert drawn[:, 0].min() >= 1.5
    assert stats.ks_2samp(drawn[:, 1], free[free[:, 0] >= 1.5, 1]).statistic < 0.04


def test_one_vine_where_more_do_not_pay(rng):
    X = rng.normal(size=(1000, 3))
    assert len(vs.VineMixture.from_data(stats.norm.cdf(X.cumsum(1) / [1, 1.4, 1.7])).weights) == 1
    np.testing.assert_array_equal(
        vs.VineMixture.from_data(X[:20]).logpdf(X), vs.Vine.from_data(X[:20]).logpdf(X)
    )


def test_dependence_that_varies_with_a_third_column(rng):
    X, test = crossed(1000, rng), crossed(2000, rng)
    lead = vs.VineMixture.from_data(X).logpdf(test) - vs.Vine.from_data(X).logpdf(test)
    assert lead.mean() > 0.3


def test_weights_and_bounds(rng):
    X = known(1000, rng)
    X[:, 0] = stats.norm.cdf(X[:, 0])
    weights = np.where(X[:, 1] > 2.8, 7 / 3, 1)
    mixture = vs.VineMixture.from_data(X, 2, bounds={0: (0, 1)}, sample_weight=weights)
    assert mixture.weights == pytest.approx([0.5, 0.5], abs=0.05)
    assert mixture.logpdf([[1.1, 0]]) == -np.inf
    assert mixture.sample(3000, 0)[:, 0].min() >= 0


def test_the_same_fit_at_any_thread_count_and_after_saving(table, tmp_path):
    with vs.threads(1):
        mixture = vs.VineMixture.from_data(table[:200])
    vs.save(mixture, tmp_path / "m")
    again = vs.VineMixture.from_data(table[:200])
    for twin in (vs.load(tmp_path / "m"), pickle.loads(pickle.dumps(mixture)), again):
        np.testing.assert_array_equal(twin.logpdf(table), mixture.logpdf(table))
        pd.testing.assert_frame_equal(twin.sample(20, 0), mixture.sample(20, 0))
    assert "kind" in mixture.summary() and "<table" in mixture._repr_html_()
    assert not mixture.impute(table).isna().any(axis=None)


AWKWARD = {
    "constant column": lambda X: np.c_[X, np.ones(len(X))],
    "copied column": lambda X: np.c_[X, X[:, 0]],
    "few distinct rows": lambda X: X[np.arange(len(X)) % 5],
    "wild value": lambda X: np.r_[X, [[1e100, 0, 0]]],
    "tiny units": lambda X: X * 1e-100,
    "booleans": lambda X: X > 0,
    "mostly gaps": lambda X: np.where(np.arange(len(X))[:, None] > [5, 999, 999], np.nan, X),
    "mostly zeros": lambda X: (X - 1.5).clip(0),
    "one column": lambda X: X[:, :1],
    "wide": lambda X: np.sin(np.outer(X[:, 0], np.arange(1, 31)) + X[:, 1:2])[:100],
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_tables_give_finite_results(rng, case):
    X = AWKWARD[case](crossed(160, rng))
    for size in ("auto", 2)[: 1 + (case != "few distinct rows")]:
        mixture = vs.VineMixture.from_data(X, size)
        assert np.isfinite(mixture.logpdf(X)).all() and np.isfinite(mixture.sample(50, 0)).all()


@pytest.mark.parametrize("size", [0, 1.5, "many", True, 1000, 50])
def test_a_bad_size_is_named(rng, size):
    with pytest.raises(ValueError, match="n_components"):
        vs.VineMixture.from_data(known(100, rng), size)


def test_a_target_with_other_shares(rng):
    source, target, test = known(1500, rng), known(40, rng, (0.1,)), known(2000, rng, (0.1,))
    model = vs.VineDensity(n_components=2).fit(source)
    adapted, single = model.adapt(target), vs.VineDensity().fit(source, X_target=target)
    assert np.mean(adapted.sample(4000, 0)[:, 1] > 2.5) == pytest.approx(0.85, abs=0.12)
    ours, *others = (m.score_samples(test).mean() for m in (adapted, single, model))
    assert ours > max(others) + 0.03


def test_a_target_with_other_margins(rng, tmp_path):
    source, (target, test) = crossed(1000, rng), (2 * crossed(n, rng) + 5 for n in (80, 2000))
    mixed, single = (
        vs.VineDensity(n_components=k).fit(source, X_target=target) for k in ("auto", 1)
    )
    assert (mixed.score_samples(test) - single.score_samples(test)).mean() > 0.15
    vs.save(mixed, tmp_path / "m")
    assert vs.load(tmp_path / "m").score(test) == mixed.score(test)
