"""Real tables as they come: mixed types, gaps, weights and copies."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import vineshift as vs
from tests import simulate


@pytest.fixture(scope="module")
def frame():
    return simulate.mixed_frame(2000, np.random.default_rng(0))


@pytest.fixture(scope="module")
def vine(frame):
    return vs.Vine.from_data(frame)


def test_samples_come_back_in_the_inputs_types(frame, vine):
    sample = vine.sample(20_000, 0)
    pd.testing.assert_series_equal(sample.dtypes, frame.dtypes)
    assert (sample["unit"] == 2.5).all()
    assert sample["rain"].min() == 0 <= sample["count"].min()
    for table in (
        lambda f: f.groupby("site")["level"].mean(),
        lambda f: f.groupby("grade")["flag"].mean(),
    ):
        np.testing.assert_allclose(table(sample), table(frame), atol=0.1)
    assert (sample["rain"] == 0).mean() == pytest.approx((frame["rain"] == 0).mean(), abs=0.015)


def test_polars_gives_the_same_model(frame, vine):
    pl = pytest.importorskip("polars")
    table = pl.from_pandas(frame.astype({"grade": str})).cast({"grade": pl.Enum(list("dcba"))})
    other = vs.Vine.from_data(table)
    np.testing.assert_array_equal(other.logpdf(table), vine.logpdf(frame))
    assert other.sample(5, 0).schema == table.schema


def test_a_mixed_model_sums_and_integrates_to_one(frame):
    vine = vs.Vine.from_data(frame[["flag", "rain", "site", "grade"]])
    edges = np.r_[0, np.geomspace(1e-9, 2000, 1500)]
    rain, widths = np.r_[0, (edges[1:] + edges[:-1]) / 2], np.r_[1, np.diff(edges)]
    cells = itertools.product([False, True], rain, ["north", "east", "south"], "abcd")
    density = vine.pdf(pd.DataFrame(cells, columns=vine.columns)).reshape(2, len(rain), 12)
    assert density.sum((0, 2)) @ widths == pytest.approx(1, abs=1e-3)


def test_discrete_probabilities_match_the_samples_and_the_data(frame):
    table = frame[["flag", "site", "grade"]]
    vine = vs.Vine.from_data(table)
    shares = table.value_counts(normalize=True)
    pmf = vine.pdf(shares.index.to_frame(index=False))
    sampled = vine.sample(200_000, 0).value_counts(normalize=True)[shares.index]
    np.testing.assert_allclose(pmf, sampled, atol=0.006)
    np.testing.assert_allclose(pmf, shares, atol=0.02)


@pytest.mark.parametrize("method", ["auto", "gaussian"])
def test_coarse_columns_keep_their_dependence(method, rng):
    z = rng.multivariate_normal([0, 0, 0], 0.8 + 0.2 * np.eye(3), 2000)
    X = np.c_[z[:, :2] > 0, z[:, 2]]
    sample = vs.Vine.from_data(X, method).sample(40_000, 0)
    np.testing.assert_allclose(np.corrcoef(sample.T), np.corrcoef(X.T), atol=0.05)


def test_rosenblatt_of_mixed_rows_is_uniform_and_inverts(vine):
    sample = vine.sample(4000, 1)
    U = vine.rosenblatt(sample)
    assert max(stats.kstest(column, "uniform").statistic for column in U.T) < 0.035
    pd.testing.assert_frame_equal(vine.inverse_rosenblatt(U), sample, atol=1e-3)


def test_conditioning_on_levels(frame, vine):
    sample = vine.sample(4000, 0, given={"site": "south", "flag": True})
    assert set(sample["site"]) == {"south"}
    matching = vine.sample(100_000, 1).query("site == 'south' and flag")
    assert sample["level"].mean() == pytest.approx(matching["level"].mean(), abs=0.05)
    with pytest.raises(ValueError, match="west"):
        vine.sample(1, given={"site": "west"})


def test_an_unseen_level_scores_as_a_rare_gap(frame, vine):
    unseen, missing = (vine.logpdf(frame[:50].assign(site=value)) for value in ("west", None))
    np.testing.assert_allclose(unseen - missing, np.log(0.5 / 2000 / 7), atol=1)


def test_gappy_training_rows_are_used(rng):
    (X, _), (test, best) = simulate.gaussian(3000, rng), simulate.gaussian(3000, rng)
    X[rng.random(X.shape) < 0.4] = np.nan  # one row in 13 is complete
    assert np.mean(best - vs.Vine.from_data(X).logpdf(test)) < 0.08


def test_imputing_a_frame(frame, vine):
    gappy = frame[:300].copy()
    gappy.loc[:149, "site"] = None
    gappy.loc[100:, "level"] = np.nan
    filled = vine.impute(gappy)
    assert not filled.isna().any().any()
    assert (filled["site"] == frame["site"][:300])[:150].mean() > 0.5
    assert ((filled["level"] - frame["level"][:300])[100:] ** 2).mean() < 0.6


def test_weights_equal_repeated_rows(frame, rng):
    counts = rng.integers(0, 4, 500)
    for table in (frame[:500], frame[:500][["flag", "grade"]]):
        weighted = vs.Vine.from_data(table, sample_weight=counts)
        repeated = vs.Vine.from_data(table.loc[table.index.repeat(counts)])
        np.testing.assert_allclose(weighted.logpdf(table), repeated.logpdf(table), atol=1e-6)


@pytest.mark.parametrize("total", [1, 10_000])
def test_a_frequency_table_is_as_good_as_its_rows(total):
    cells, counts = [[0, 0], [0, 1], [1, 0], [1, 1]], np.array([8, 2, 1, 9]) * total / 20
    np.testing.assert_allclose(
        vs.Vine.from_data(cells, sample_weight=counts).pdf(cells), counts / total, atol=0.015
    )


def test_copies_change_nothing(rng):
    X = simulate.bent(200, rng)[0]
    once, thrice = (vs.Vine.from_data(np.tile(X, (k, 1))).logpdf(X + 0.01) for k in (1, 3))
    np.testing.assert_array_equal(once, thrice)


def test_kinds_and_bounds_go_by_name(frame):
    table = frame[["rain", "count"]].assign(share=stats.norm.cdf(frame["level"]))
    vine = vs.Vine.from_data(table, kinds={"count": "continuous"}, bounds={"share": (0, 1)})
    sample = vine.sample(5000, 0)
    assert sample["share"].between(0, 1).all()
    assert (sample["count"] % 1 != 0).any()


def test_columns_are_matched_by_name(frame, vine):
    np.testing.assert_array_equal(
        vine.logpdf(frame[:9][frame.columns[::-1]]), vine.logpdf(frame[:9])
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.drop(columns="rain"), "rain"),
        (lambda f: f.assign(wind=1.0), "wind"),
        (lambda f: f.assign(level="high"), "level"),
        (lambda f: f.assign(site=1.0), "site"),
        (lambda f: f.assign(rain=np.inf), "rain"),
        (lambda f: f.assign(count=pd.Timestamp(0)), "count"),
        (lambda f: f.assign(level=[1, "a"] * 1000), "level"),
        (lambda f: f.rename(columns={"flag": "unit"}), "unit"),
        (lambda f: f[:0], "0 sample"),
    ],
)
def test_refusals_name_the_column(frame, vine, change, message):
    with pytest.raises(ValueError, match=message):
        vine.logpdf(change(frame))


def test_limits_are_refused_with_advice():
    with pytest.raises(ValueError, match=r"'id' has 10001 levels.*identifier"):
        vs.Vine.from_data(pd.DataFrame({"id": 3 * [f"row {i}" for i in range(10_001)]}))
    with pytest.raises(ValueError, match="lower max_trees"):
        vs.Vine.from_data(np.random.default_rng(0).random((200, 1000)), "paper", 999)
    with pytest.raises(ValueError, match="20001 columns"):
        vs.Vine.from_data(np.zeros((2, 20_001)))


def test_imputing_changes_only_the_gaps(frame, vine):
    gappy = frame[::-7].astype({"count": "Int64", "flag": object})[frame.columns[::-1]]
    gappy.iloc[::3, [2, 3, 5, 6, 7]] = None
    filled = vine.impute(gappy)
    assert not filled.isna().any().any()
    pd.testing.assert_frame_equal(filled.mask(gappy.isna()).iloc[1::3], gappy.iloc[1::3])
    assert set(map(type, filled["flag"])) == {bool}
    pl = pytest.importorskip("polars")
    table = pl.from_pandas(gappy.astype({"flag": "boolean"}))
    assert vine.impute(table).schema == table.schema
    assert vine.impute(table).rows() == list(filled.itertuples(index=False, name=None))


@pytest.mark.parametrize("rate", [0.05, 0.005])
def test_a_rare_flag_keeps_its_effect(rate, rng):
    flag = rng.random(50_000) < rate
    vine = vs.Vine.from_data(np.c_[flag, rng.normal(size=50_000) + 3 * flag])
    assert vine.sample(5000, 0, given={0: 1})[:, 1].mean() == pytest.approx(3, abs=0.3)


def test_the_scale_of_survey_weights_changes_nothing(rng):
    X = np.c_[rng.integers(18, 80, 300), rng.integers(0, 5, (300, 5))]
    plain = vs.Vine.from_data(X).logpdf(X)
    for weight in (1000, 1 / 300, 0.37):
        weighted = vs.Vine.from_data(X, sample_weight=np.full(300, weight))
        np.testing.assert_allclose(weighted.logpdf(X), plain, atol=1e-6)


def test_labels_of_other_types_can_be_given(rng):
    table = pd.DataFrame({400.5: rng.normal(size=200), "band": pd.cut(rng.random(200), 3)})
    sample = vs.Vine.from_data(table).sample(2, 0, {400.5: 0.0, "band": table["band"][0]})
    assert sample.iloc[0].to_dict() == {400.5: 0, "band": str(table["band"][0])}


def test_whole_numbers_that_floats_would_merge_are_refused():
    with pytest.raises(ValueError, match=r"'time'.*offset"):
        vs.kendall_tau(pd.DataFrame({"time": 17 * 10**17 + np.arange(50), "x": np.arange(50.0)}))
