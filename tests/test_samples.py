"""Draws that look like the data, conditions on ranges and sets, and reading a vine."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import vineshift as vs


@pytest.fixture(scope="module")
def sales():
    rng = np.random.default_rng(0)
    price = rng.lognormal(1, 1, 800).round(2)
    units = rng.integers(1, 400, 800)
    tax = (price * rng.uniform(0.05, 0.3, 800)).round(2)
    shop = rng.choice(["a", "b", "c"], 800)
    return pd.DataFrame(
        {
            "price": price, "units": units, "tax": tax, "gross": (price + tax).round(2),
            "net": price * units, "days": 7 * rng.integers(1, 60, 800), "shop": shop,
            "town": np.where(shop == "a", "north", rng.choice(["south", "west"], 800)),
            "rent": (100 * rng.integers(100, 6000, 800)).clip(max=500_001),
        }
    )  # fmt: skip


@pytest.fixture(scope="module")
def vine(sales):
    return vs.Vine.from_data(sales)


@pytest.mark.parametrize("given", [None, {"shop": "a"}, {"price": (5, 9), "shop": {"a", "b"}}])
def test_draws_keep_steps_signs_formulas_and_absent_pairs(sales, vine, given):
    drawn = vine.sample(2000, 0, given)
    assert (drawn["price"] == drawn["price"].round(2)).all() and not (drawn["days"] % 7).any()
    assert set(drawn["rent"][drawn["rent"] % 100 > 0]) == {500_001}
    assert drawn[["price", "tax", "net"]].min(axis=None) >= 0
    np.testing.assert_allclose(drawn["gross"], drawn["price"] + drawn["tax"], atol=1e-9)
    np.testing.assert_allclose(drawn["net"], drawn["price"] * drawn["units"], 1e-6)
    assert ((drawn["shop"] == "a") == (drawn["town"] == "north")).all()
    assert drawn.merge(sales).empty


def test_a_gap_that_a_formula_settles_is_filled_exactly(sales, vine):
    filled = vine.impute(sales[:50].assign(gross=np.nan))
    np.testing.assert_allclose(filled["gross"], sales["gross"][:50])


def test_draws_crowd_on_the_datas_favourite_values(rng):
    age = rng.normal(45, 12, 3000)
    told = np.where(rng.random(3000) < 0.5, 0.5 * (age / 5).round(), age.round() / 10)
    X = np.c_[told, age + rng.normal(0, 6, 3000), rng.normal(size=3000).round(1)]
    drawn = (vine := vs.Vine.from_data(X)).sample(5000, 0)
    assert [heap.column for heap in vine.constraints.heaps] == [0]
    assert np.mean(drawn[:, 0] % 0.5 == 0) == pytest.approx(0.6, abs=0.05)
    assert np.corrcoef(drawn.T)[0, 1] == pytest.approx(np.corrcoef(X.T)[0, 1], abs=0.02)


def test_ranges_and_sets_agree_with_rejection(rng):
    X = pd.DataFrame(rng.normal(size=(1000, 3)).cumsum(1), columns=list("abc"))
    vine = vs.Vine.from_data(X.assign(kind=np.array(list("pqr"))[np.digitize(X["b"], [-1, 1])]))
    free = vine.sample(100_000, 0)
    free = free[(free["a"] <= 0) & free["c"].between(0, 2) & (free["kind"] != "q")]
    drawn = vine.sample(3000, 1, {"a": (None, 0), "c": (0, 2), "kind": {"p", "r"}})
    assert drawn["a"].max() <= 0 and drawn["c"].between(0, 2).all()
    assert np.mean(drawn["kind"] == "p") == pytest.approx(np.mean(free["kind"] == "p"), abs=0.05)
    assert max(stats.ks_2samp(drawn[c], free[c]).statistic for c in "abc") < 0.06


@pytest.mark.parametrize(
    "given", [{"price": (3, 2)}, {"shop": ("a", "b")}, {"shop": set()}, {"shop": {"a", "z"}}]
)
def test_a_bad_condition_names_its_column(vine, given):
    with pytest.raises(ValueError, match=next(iter(given))):
        vine.sample(5, 0, given)


def test_imputation_by_the_mean_of_a_skewed_column(rng):
    a, noise = rng.normal(size=(2, 5000))
    vine, row = vs.Vine.from_data(np.c_[a, np.exp(a + noise)]), [[0, np.nan]]
    assert vine.impute(row)[0, 1] == pytest.approx(1, abs=0.1)
    assert vine.impute(row, statistic="mean")[0, 1] == pytest.approx(np.exp(0.5), abs=0.15)
    with pytest.raises(ValueError, match="statistic"):
        vine.impute(row, statistic="mode")


def test_tail_dependence_of_a_clayton_copula(rng):
    u = (1 + rng.exponential(size=(20_000, 2)) / rng.gamma(0.5, size=(20_000, 1))) ** -0.5
    low, high = ((2 * x**-2 - 1) ** -0.5 for x in (0.05, 0.95))
    found = vs.PairCopula.from_data(u).tail_dependence(0.05)
    assert found == pytest.approx((low / 0.05, (high - 0.9) / 0.05), abs=0.05)


def test_a_summary_has_each_edges_tau_and_gain(rng):
    X = pd.DataFrame(rng.normal(size=(3000, 3)).cumsum(1), columns=["a", "<b>", "c"])
    frame = (vine := vs.Vine.from_data(X)).to_frame()
    edge = frame[(frame["tree"] == 1) & (frame[["first", "second"]] == "a").any(axis=1)].iloc[0]
    assert [edge["tau"], edge["gain"]] == pytest.approx([0.5, np.log(2) / 2], abs=0.03)
    assert "<b>" in vine.summary() and "<b>" not in vine._repr_html_()


def test_many_rows_resolve_a_sharply_curved_pair(rng, tmp_path):
    x, noise = rng.normal(size=(2, 110_000))
    X = np.c_[x, np.sin(3 * x) + 0.1 * noise]
    vs.save(vine := vs.Vine.from_data(X[10_000:]), tmp_path / "v")
    exact = stats.norm.logpdf(x) + stats.norm.logpdf(noise) + np.log(10)
    assert np.mean(exact[:10_000] - vs.load(tmp_path / "v").logpdf(X[:10_000])) < 0.04
    copula, u = vine.trees[0][0].copula, rng.random((500, 2))
    assert len(copula.bank.fine) == 1
    np.testing.assert_allclose(copula.hfunc1(np.c_[u[:, 0], copula.hinv1(u)]), u[:, 1], atol=1e-4)
    grid = stats.norm.cdf(np.linspace(-5, 5, 4001))
    for given in (0.2, 0.7):
        density = copula.pdf(np.c_[0 * grid + given, grid])
        assert np.trapezoid(density, grid) == pytest.approx(1, abs=0.01)


def test_a_curve_is_kept_without_its_rows(rng):
    x = rng.uniform(1, 9, 300)
    vine = vs.Vine.from_data(np.c_[x, x + np.log(x)])
    (formula,), drawn = vine.constraints.formulas, vine.sample(500, 0)
    inside = drawn[(drawn[:, 0] > x.min()) & (drawn[:, 0] < x.max())]
    assert np.quantile(np.abs(inside[:, 1] - inside[:, 0] - np.log(inside[:, 0])), 0.98) < 1e-3
    assert np.isin(x, formula.parameters).sum() <= 2


@pytest.mark.parametrize("values", [np.arange(4), np.arange(60), np.float32([0.5, 0.7, 0.9, 1.1])])
def test_a_range_includes_both_of_its_ends(rng, values):
    X = pd.DataFrame({"k": rng.choice(values, 3000), "x": rng.normal(size=3000)})
    vine, (low, high, last) = vs.Vine.from_data(X), values[[1, 2, -1]].astype(float).round(1)
    drawn = vine.sample(1000, 0, {"k": (low, high)})["k"]
    assert np.mean(drawn == values[1]) == pytest.approx(0.5, abs=0.12)
    assert vine.sample(20, 0, {"k": (last, None)})["k"].min() == values[-1]
    assert set(vine.sample(50, 0, {"k": (0.6 * low + 0.4 * high, high)})["k"]) == {values[2]}


def test_indicators_keep_their_shares(rng):
    shares = [0.3, 0.25, 0.2, 0.13, 0.1, 0.02]
    X = np.c_[np.eye(6)[rng.choice(6, 2000, p=shares)], rng.normal(size=2000)]
    drawn = vs.Vine.from_data(X).sample(4000, 0)[:, :6]
    assert (drawn.sum(1) == 1).all() and drawn.mean(0) == pytest.approx(shares, abs=0.06)


def test_a_formula_must_hold_on_rows_with_gaps_and_beside_an_outlier(rng):
    plan, listed = rng.integers(0, 4, 2000), rng.lognormal(3, 1, 2000)
    price, paid = np.array([0, 10, 90, 30])[plan], listed * np.where(plan, 1, 0.8)
    X = np.c_[plan, price, np.where(plan, rng.normal(size=2000), np.nan), listed, paid]
    drawn = (vine := vs.Vine.from_data(X)).sample(1000, 0)
    assert (drawn[:, 1] == np.array([0, 10, 90, 30])[drawn[:, 0].astype(int)]).all()
    assert not any({f.column, *f.inputs} >= {3, 4} for f in vine.constraints.formulas)
    filled = vine.impute([[np.nan, np.nan, 0, 20, 20], [np.nan, 90, 0, 20, 20]], statistic="mean")
    assert 20 < filled[0, 1] < 60 and filled[1, 0] == pytest.approx(2)
    listed[0] = 1e8
    X = np.c_[listed, listed + rng.normal(0, 10, 2000)]
    assert not vs.Vine.from_data(X).constraints.formulas


def test_a_known_total_settles_a_part(sales, vine):
    drawn = vine.sample(500, 0, {"gross": 7.5})
    np.testing.assert_allclose(drawn["price"] + drawn["tax"], 7.5)
    np.testing.assert_allclose(drawn["net"], drawn["price"] * drawn["units"], 1e-6)
    for column in ("tax", "units"):
        filled = vine.impute(sales[:50].assign(**{column: np.nan}))
        np.testing.assert_allclose(filled[column], sales[column][:50], atol=1e-9)


def test_formulas_go_on_past_the_data_but_not_past_bounds(rng):
    a, b = rng.uniform(1, 4, (2, 300))
    vine = vs.Vine.from_data(np.c_[a, b, a + b, np.log(a)], bounds={2: (0, 8)})
    assert vine.impute([[4.9, 4.9, np.nan, np.nan]])[0, 2:] == pytest.approx([8, 1.59], abs=0.05)
