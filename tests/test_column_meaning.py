"""A column means the same in any container or storage type, and suspect cells are caught."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import vineshift as vs
from vineshift._data.domains import read_domains, read_target

pa = pytest.importorskip("pyarrow")
pl = pytest.importorskip("polars")
pytestmark = pytest.mark.filterwarnings("ignore::vineshift._data.sentinels.TableWarning")


def plant(rng, n=300):
    X = pd.DataFrame({"a": rng.normal(size=n).round(3), "b": rng.normal(size=n).round(3)})
    X["site"] = rng.choice(["u", "v", "w"], n)
    return X, 50 + 2 * X.a + 3 * (X.site == "v") + 0.3 * rng.normal(size=n)


def dask(X):
    return pytest.importorskip("dask.dataframe").from_pandas(X, npartitions=3)


def decimals(x):
    return pd.array([Decimal(f"{v:.3f}") for v in x], pd.ArrowDtype(pa.decimal128(9, 3)))


STORED = {
    "arrow": lambda X: pa.Table.from_pandas(X[X.columns[::-1]]),
    "record batch": lambda X: pa.RecordBatch.from_pandas(X[X.columns[::-1]]),
    "dictionaries": lambda X: pa.table({c: pa.array(X[c]).dictionary_encode() for c in X}),
    "arrow types": lambda X: pa.Table.from_pandas(X.astype({"site": "category"})).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "decimals": lambda X: X.assign(a=decimals(X.a)),
    "polars": lambda X: pl.from_pandas(X[X.columns[::-1]]),
    "lazy polars": lambda X: pl.from_pandas(X[X.columns[::-1]]).lazy(),
    "dask": lambda X: dask(X[X.columns[::-1]]),
    "all text": lambda X: X.astype(str),
    "all categories": lambda X: X.astype("category"),
    "objects": lambda X: X.to_numpy(),
    "lists": lambda X: X.to_numpy().tolist(),
}


@pytest.mark.parametrize("name", STORED)
def test_storage_changes_nothing(rng, name):
    (X, y), T = plant(rng), plant(rng)[0]
    model = vs.VineRegressor().fit(X, y)
    np.testing.assert_array_equal(model.predict(STORED[name](T)), model.predict(T))
    expected = vs.Vine.from_data(X).logpdf(T)
    np.testing.assert_allclose(vs.Vine.from_data(STORED[name](X)).logpdf(STORED[name](T)), expected)
    assert str(vs.detect_shift(X, STORED[name](T))) == str(vs.detect_shift(X, T))


@pytest.mark.parametrize("name", ["arrow", "dictionaries", "arrow types", "polars", "objects"])
def test_results_come_back_in_the_container(rng, name):
    X = plant(rng)[0]
    table = STORED[name](X.mask(rng.random(X.shape) < 0.1))
    vine = vs.Vine.from_data(table)
    filled = vine.impute(table)
    assert type(vine.sample(3, 0)) is type(filled) is type(table)
    assert not np.isnan(vine.schema.encode(filled)).any()
    aligned = (
        vs.VineAligner().fit(STORED[name](X.assign(a=X.a + 9)), X_target=table).transform(table)
    )
    assert type(aligned) is type(table)
    assert (
        np.nanmean(
            vine.schema.encode(aligned)[
                :, vine.schema.position("a" if name != "objects" else 0, "")
            ]
        )
        > 8
    )


def test_imputed_decimals_stay_decimals(rng):
    X = plant(rng)[0]
    X["a"] = pd.Series(decimals(X.a)).mask(X.index % 10 == 0)
    filled = vs.Vine.from_data(X).impute(X)
    assert filled.a.dtype == X.a.dtype and filled.a.notna().all()


@pytest.mark.parametrize("fitted", ["category", str])
@pytest.mark.parametrize("later", [float, str, "Int64", "float32", "category"])
def test_numbered_categories_in_another_type(rng, fitted, later):
    X, y = plant(rng)
    X["site"] = X.site.map({"u": 404, "v": 200, "w": 500})
    model = vs.VineRegressor().fit(X.astype({"site": fitted}), y)
    assert model.score(X.astype({"site": later}), y) > 0.95
    assert model.score(X.to_numpy(float), y) > 0.95
    for pair in ((fitted, later), (later, fitted)):
        assert not vs.detect_shift(*(X.astype({"site": kind}) for kind in pair)).any_change


@pytest.mark.parametrize(
    "rounded",
    [lambda x: x.astype("float32"), lambda x: x.astype("float16"), lambda x: x * 3 / 3 + 0.1 - 0.1],
)
def test_ties_in_another_precision(rng, rounded):
    old, new = (pd.DataFrame({"dose": rng.choice([0.1, 0.2, 0.3, 0.7], 1000)}) for _ in range(2))
    assert not vs.detect_shift(old, rounded(new)).any_change
    assert not vs.detect_shift(rounded(old), new).any_change


def test_an_atom_is_found_in_single_precision(rng):
    doses = pd.DataFrame({"dose": rng.choice([0.1, 0.2, 0.3, 0.7], 300)})
    vine = vs.Vine.from_data(doses)
    np.testing.assert_array_equal(vine.logpdf(doses.astype("float32")), vine.logpdf(doses))


@pytest.mark.parametrize("blank", [np.nan, None, pd.NA, ""])
def test_a_column_that_is_empty_on_one_side(rng, blank):
    X, y = plant(rng)
    empty = X.assign(site=blank)
    assert vs.detect_shift(empty, X).changed_margins == ["site"]
    assert vs.detect_shift(X, empty).changed_margins == ["site"]
    model = vs.VineRegressor().fit(empty, y)
    np.testing.assert_array_equal(model.predict(X), model.predict(empty))
    assert model.adapt(X, y).score(X, y) > 0.9


def test_ordered_levels_are_merged_in_order(rng):
    def table(sizes):
        size = pd.Categorical(rng.choice(list(sizes), 200), list(sizes), ordered=True)
        return pd.DataFrame({"size": size, "x": rng.normal(size=200)})

    for model in (
        vs.VineDensity().fit(table("ML"), X_target=table("SML")),
        vs.VineDensity().fit(table("SL")).adapt(table("SML")),
        vs.VineDensity().fit(table("SML").astype({"size": str}), X_target=table("SML")),
    ):
        assert model.vine_.schema.categories[0].levels == ("S", "M", "L")
    with pytest.raises(ValueError, match="'size' in different orders"):
        vs.detect_shift(table("SML"), table("LMS"))


def test_a_declared_level_with_no_rows_is_unseen(rng):
    X = plant(rng)[0]
    declared = vs.Vine.from_data(X.assign(site=pd.Categorical(X.site, list("uvwx"))))
    new = X.assign(site="x")
    np.testing.assert_array_equal(declared.logpdf(new), declared.logpdf(X.assign(site="y")))
    with pytest.raises(ValueError, match="site"):
        declared.sample(1, given={"site": "x"})


def test_adapt_learns_a_new_level(rng):
    (X, y), (T, t) = plant(rng), plant(rng, 400)
    new = rng.random(400) < 0.3
    T, t = T.assign(site=T.site.mask(new, "new")), t + (6 - 3 * (T.site == "v")) * new
    model = vs.VineRegressor().fit(X, y).adapt(T[:60], t[:60])
    assert model.score(T[60:], t[60:]) > 0.9


@pytest.mark.parametrize(
    "make", [lambda c: pd.DataFrame({"t": pd.array(c, "Int64")}), pa.table, pl.DataFrame]
)
def test_long_integers_with_a_gap_are_refused(make):
    cells = [None, *range(2**60, 2**60 + 50)]
    with pytest.raises(ValueError, match=r"'t'.*offset"):
        vs.Vine.from_data(make({"t": cells} if make in (pa.table, pl.DataFrame) else cells))


@pytest.mark.parametrize("word", ["?", "-", "n.d.", "<0.1", "12 kg"])
@pytest.mark.parametrize("kind", [str, object, "category"])
def test_a_word_among_numbers_is_refused(rng, word, kind):
    X = plant(rng)[0]
    spoilt = X.assign(a=X.a.astype(object).mask(X.index == 5, word).astype(kind))
    for call in (vs.Vine.from_data, vs.Vine.from_data(X).logpdf):
        with pytest.raises(ValueError, match=r"'a' should hold numbers, but row 5"):
            call(spoilt)


def test_codes_and_few_levels_stay_categories(rng):
    doors, zips = (
        rng.choice(["2", "3", "4", "5+"], 300),
        rng.integers(10_000, 10_040, 300).astype(str),
    )
    schema = vs.Vine.from_data(pd.DataFrame({"doors": doors, "zip": zips})).schema
    assert schema.nominal == [0, 1]


@pytest.mark.parametrize("code", [-999, -200, 9999])
def test_a_code_for_missing_is_a_gap(rng, code):
    X, y = plant(rng)
    coded, gaps = X.assign(a=X.a.mask(X.index < 9, code)), X.assign(a=X.a.mask(X.index < 9))
    with pytest.warns(UserWarning, match=f"{code} stands far .* 'a'"):
        model = vs.VineRegressor().fit(coded, y.mask(y.index > 295, code))
    clean = vs.VineRegressor().fit(gaps, y.mask(y.index > 295))
    np.testing.assert_array_equal(model.predict(X), clean.predict(X))
    unwarned = vs.VineRegressor().fit(X, y)
    np.testing.assert_array_equal(unwarned.predict(coded), unwarned.predict(gaps))
    assert (
        vs.VineAligner().fit(X, X_target=coded.assign(b=X.b + 3)).transform(coded).a[:9] == code
    ).all()
    with pytest.warns(UserWarning, match="modelled as a value"):
        assert code in vs.Vine.from_data(coded).sample(500, 0).a.to_numpy()


def test_999_among_its_like_is_a_value(rng):
    X = rng.integers(0, 1000, (3000, 1)).astype(float)
    assert vs.detect_shift(X, X).missing.max() == 0


@pytest.mark.parametrize("kind", [str, "category"])
def test_identifiers_reach_no_model_or_report(rng, kind):
    (X, y), (T, t) = plant(rng), plant(rng)
    X, T = (
        A.assign(who=[f"{s}-client-{i}" for i in A.index]).astype({"who": kind})
        for A, s in ((X, "a"), (T, "b"))
    )
    with pytest.warns(UserWarning, match="'who' is left out"):
        model = vs.VineRegressor().fit(X, y, X_target=T, y_target=t)
    made = [
        model,
        vs.Vine.from_data(X),
        vs.detect_shift(X.assign(who=None), T),
        vs.VineAligner().fit(X, X_target=T),
    ]
    assert b"-client-" not in pickle.dumps(made)
    np.testing.assert_array_equal(model.predict(T), model.predict(T.drop(columns="who")))
    assert list(model.feature_names_in_) == list(X)
    assert list(made[-1].transform(T).who) == list(T.who)


def test_whole_numbers_are_aligned_past_the_data(rng):
    old, new = rng.normal(5000, 100, (400, 1)).round(), rng.normal(10300, 200, (200, 1)).round()
    true = np.array([[4000.0], [4700], [5300], [6000]])
    aligned = vs.VineAligner().fit(old, X_target=new).transform(2 * true + 300)
    np.testing.assert_allclose(aligned, true, atol=200)
    assert not (aligned % 1).any()
    counts = vs.VineAligner().fit(rng.poisson(3, (400, 1)), X_target=rng.poisson(3, (400, 1)) + 10)
    assert counts.transform([[0], [13], [40]]).ravel() == pytest.approx(
        [0, 3, 30], abs=0.1, rel=0.3
    )


def test_the_index_that_arrow_stores_is_no_column(rng):
    X = plant(rng)[0].sample(200, random_state=0)
    assert vs.Vine.from_data(pa.Table.from_pandas(X)).columns == ("a", "b", "site")


@pytest.mark.parametrize("kind", [int, Decimal])
def test_long_integers_in_rows_are_refused(kind):
    with pytest.raises(ValueError, match="offset"):
        vs.Vine.from_data([[kind(2**60 + i), i / 2] for i in range(50)])


def test_rare_ties_stacked_rows_and_responses_in_another_precision(rng):
    old, new = rng.normal(size=(2, 3000, 1)).clip(max=2.7)
    capped, single = new[:, 0] == 2.7, new.astype(np.float32)
    stacked, domain = np.r_[old, single], np.repeat([0, -1], 3000)
    for found in (
        read_domains(old, old[:, 0], X_target=single, y_target=single[:, 0]),
        read_domains(stacked, stacked[:, 0], domain),
        read_target(read_domains(old, old[:, 0]), single, single[:, 0]),
    ):
        assert capped.any() and (found.target.with_response()[capped] == 2.7).all()


@pytest.mark.parametrize("gap", ["", " ", "NA"])
def test_whole_numbers_beside_a_word_for_a_gap_are_numbers(rng, gap):
    ages = pd.Series(rng.integers(18, 90, 300))
    marked = ages.astype(object).mask(ages.index == 5, gap)
    for column in (marked, marked.astype(str).replace("", "N/A")):
        found = read_domains(column.to_frame()).source.X[:, 0]
        np.testing.assert_array_equal(found, ages.mask(ages.index == 5))


@pytest.mark.parametrize(("n", "words"), [(12, ["?"]), (300, list("abcdefg"))])
def test_words_in_a_short_column_or_of_many_kinds_are_refused(rng, n, words):
    with pytest.raises(ValueError, match=f"should hold numbers, but row {n}"):
        vs.Vine.from_data(pd.DataFrame({"a": [*rng.normal(size=n), *words]}))


@pytest.mark.parametrize("levels", [["?", *range(1, 11)], [f"{i}%" for i in range(40)]])
def test_a_word_that_makes_categories_of_numbers_is_named(levels):
    with pytest.warns(UserWarning, match=f"'a' is taken as categories .* '[{levels[0]}]+'"):
        vs.Vine.from_data(pd.DataFrame({"a": levels * 10}))


def test_a_response_stored_as_text_is_a_number(rng):
    X, y = plant(rng)
    found = vs.detect_shift(X, X, y_source=y.astype(str), y_target=y + 1).response
    assert found.after - found.before == pytest.approx(1)


def test_identifiers_in_the_target_alone_or_in_unused_levels_are_not_kept(rng):
    X, y = plant(rng)
    names = pd.Categorical([f"a-client-{i}" for i in X.index])
    X, T = X.assign(who="withheld"), X.assign(who=names)
    with pytest.warns(UserWarning, match="new levels of column 'who' in X_target"):
        report = vs.detect_shift(X, T)
    assert report.changed_margins == ["who"]
    made = [
        report,
        vs.VineRegressor().fit(X, y).adapt(T, y),
        vs.Vine.from_data(X.assign(who=pd.Categorical(X.who, ["withheld", *names]))),
    ]
    assert b"-client-" not in pickle.dumps(made)


def test_a_matrix_of_taus_never_loses_a_column(rng):
    with pytest.raises(ValueError, match="drop 'ticket'"):
        vs.kendall_tau(plant(rng)[0].assign(ticket=[f"T-{i}" for i in range(300)]))
