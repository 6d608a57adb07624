"""joblib and a real Dask cluster on loopback give the local results."""

import os
import warnings
from functools import partial

import numpy as np
import pytest
from joblib import parallel_config
from sklearn.pipeline import make_pipeline

pd = pytest.importorskip("pandas")
distributed = pytest.importorskip("distributed")

import dask.array as da  # noqa: E402
import dask.dataframe as dd  # noqa: E402

import vineshift as vs  # noqa: E402
from bench.studies.monitoring import chain, series  # noqa: E402
from vineshift import parallel  # noqa: E402

from .jobs import METHODS, SUPERVISED, output, rows  # noqa: E402


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def frame(name, n, seed=0):
    X, y = rows(name, n, seed)
    table = pd.DataFrame(X, columns=["a", "b", "c"], index=np.arange(n) + 1000)
    if y is not None:
        table["y"] = np.where(y, "yes", "no") if name == "VineClassifier" else y
    return table.assign(kind=np.where(X[:, 2] > 0, "up", "down"))


def fitted(name):
    table = frame(name, 200)
    return getattr(vs, name)().fit(table[["a", "b", "c", "kind"]], table.get("y"))


def target(name, seed):
    X, y = rows(name, 60, seed, seed)
    return X if y is None else (X, y)


@pytest.mark.parametrize("backend", ["threading", "dask"])
@pytest.mark.parametrize("name", METHODS)
def test_one_source_many_targets(client, name, backend):
    model, X = getattr(vs, name)().fit(*rows(name, 200)), rows(name, 50, 9)[0]
    before = output(model, X)
    with parallel_config(backend, n_jobs=2):
        models = parallel.adapt_many(model, {1: target(name, 1), 2: partial(target, name, 2)})
    assert list(models) == [1, 2]
    for seed, adapted in models.items():
        local = (
            model.adapt(*target(name, seed))
            if name in SUPERVISED
            else model.adapt(target(name, seed))
        )
        np.testing.assert_array_equal(output(adapted, X), output(local, X))
        assert not np.allclose(output(adapted, X), before)
    np.testing.assert_array_equal(output(model, X), before)


def test_a_bad_target_is_named():
    model = vs.VineDensity().fit(rows("VineDensity", 50)[0])
    with pytest.raises(ValueError, match="target 'north': X_target has 2 features"):
        parallel.adapt_many(model, {"north": np.ones((9, 2))})
    with pytest.raises(TypeError, match="targets must be"):
        parallel.adapt_many(model, np.ones((9, 3)))


@pytest.mark.parametrize("name", METHODS)
def test_partitioned_parquet(client, tmp_path, name):
    model, table = fitted(name), frame(name, 900, 1).assign(no=np.arange(900))
    dd.from_pandas(table, 4).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    lazy, table = lazy[lazy.no > 300], table[table.no > 300]  # empties the first partition
    X = table[["a", "b", "c", "kind"]]
    result = parallel.apply(model, lazy, METHODS[name])
    assert result.npartitions == lazy.npartitions
    computed = result.compute()
    assert computed.index.tolist() == table.index.tolist()
    expected = pd.DataFrame(output(model, X)).select_dtypes("number")
    np.testing.assert_allclose(
        pd.DataFrame(computed).select_dtypes("number"), expected, 1e-9, 1e-12
    )
    if name != "VineAligner":
        score = parallel.score(model, lazy, "y" if name in SUPERVISED else None)
        assert score == pytest.approx(model.score(X, table.get("y")))


def test_intervals_and_quantiles_have_named_columns(client):
    model, table = fitted("VineRegressor"), frame("VineRegressor", 90, 1)
    lazy = dd.from_pandas(table, 3)
    result = parallel.apply(model, lazy, "predict_interval", coverage=0.5).compute()
    assert list(result) == ["lower", "upper"]
    quartiles = parallel.apply(model, lazy, "predict_quantiles", q=[0.25, 0.75]).compute()
    assert list(quartiles) == ["0.25", "0.75"]
    np.testing.assert_allclose(result, quartiles)


def test_dask_arrays(client):
    X, y = rows("VineRegressor", 300)
    model = vs.VineRegressor().fit(X[:100], y[:100])
    lazy = da.from_array(X, chunks=((0, 120, 180), (2, 1)))
    np.testing.assert_allclose(parallel.apply(model, lazy).compute(), model.predict(X))
    intervals = parallel.apply(model, lazy, "predict_interval")
    assert intervals.shape == (300, 2)
    np.testing.assert_allclose(intervals.compute(), model.predict_interval(X))
    y[::2] = np.nan
    score = parallel.score(model, da.from_array(np.c_[X, y], chunks=70), response=-1)
    assert score == pytest.approx(model.score(X[1::2], y[1::2]))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_an_iterable_is_read_only_as_results_are_taken(library):
    model, table, read = fitted("VineRegressor"), frame("VineRegressor", 400, 1), []

    def chunks():
        for start in range(0, 400, 10):
            read.append(start)
            chunk = table[start : start + 10]
            yield chunk if library == "pandas" else pytest.importorskip("polars").from_pandas(chunk)

    results = parallel.apply(model, chunks())
    first = next(results)
    assert len(read) < 5
    X = table.drop(columns="y")
    np.testing.assert_allclose(np.concatenate([first, *results]), model.predict(X))
    assert parallel.score(model, chunks(), "y") == pytest.approx(model.score(X, table["y"]))


def test_bad_arguments_are_named():
    model, table = fitted("VineRegressor"), frame("VineRegressor", 20)
    with pytest.raises(TypeError, match="call the model itself"):
        parallel.apply(model, table)
    with pytest.raises(ValueError, match="no method 'guess'"):
        parallel.apply(model, [table], "guess")
    with pytest.raises(ValueError, match="response is needed"):
        parallel.score(model, [table])
    with pytest.raises(ValueError, match=r"lacks columns .* 'a'"):
        list(parallel.apply(model, [table.drop(columns="a")]))


def pieces(table, count=3):
    size = len(table) // count
    return [table[start : start + size] for start in range(0, len(table), size)]


def test_an_iterable_on_a_cluster(client):
    model, table = fitted("VineRegressor"), frame("VineRegressor", 90, 1)
    X = table.drop(columns="y")
    vine = vs.Vine.from_data(X)
    with parallel_config("dask", n_jobs=2):
        predictions = np.concatenate(list(parallel.apply(model, pieces(table))))
        scores = parallel.score(model, pieces(table), "y"), parallel.score(vine, pieces(table))
    np.testing.assert_allclose(predictions, model.predict(X))
    assert scores == pytest.approx((model.score(X, table["y"]), vine.logpdf(X).sum()))


def test_a_vine_is_scored_by_its_log_density(client):
    table = frame("VineRegressor", 90)
    vine = vs.Vine.from_data(table[["b", "a"]])
    expected = vine.logpdf(table[["b", "a"]]).sum()
    assert parallel.score(vine, dd.from_pandas(table, 3)) == pytest.approx(expected)


def seeded_calls():
    X, y = rows("VineRegressor", 100)
    gaps, whole = X[:20].copy(), X.round()
    gaps[:, 0] = np.nan
    regressor = vs.VineRegressor(random_state=3).fit(X, y)
    return {
        "a seed": (regressor, "sample_y", X[:20], lambda: {"random_state": 1}),
        "a generator": (
            regressor,
            "sample_y",
            X[:20],
            lambda: {"random_state": np.random.default_rng(1)},
        ),
        "the model's seed": (regressor, "sample_y", X[:20], dict),
        "a default seed": (vs.Vine.from_data(whole), "rosenblatt", whole[:20], dict),
        "imputation": (vs.Vine.from_data(X), "impute", gaps, lambda: {"random_state": 1}),
    }


def test_each_partition_has_its_own_repeatable_noise(client):
    for name, (model, method, block, keywords) in seeded_calls().items():
        X = np.tile(block, (3, 1))
        expected = np.concatenate(list(parallel.apply(model, pieces(X), method, **keywords())))
        assert len(np.unique(expected[:, 0])) == len(X), name
        result = parallel.apply(model, da.from_array(X, chunks=20), method, **keywords())
        np.testing.assert_allclose(result.compute(), expected, err_msg=name)

        table = dd.from_pandas(pd.DataFrame(X), 3)
        for lazy in (table.reset_index(drop=True), table):  # alike in their index too, and not
            result = parallel.apply(model, lazy, method, **keywords())
            whole = result.compute()
            assert whole.iloc[:, 0].nunique() == len(X), name
            assert whole.equals(parallel.apply(model, lazy, method, **keywords()).compute()), name
        assert result.partitions[2].compute().equals(whole[40:]), name


def test_impute_without_a_seed_draws_nothing():
    vine, _, gaps, _ = seeded_calls()["imputation"]
    np.testing.assert_array_equal(next(parallel.apply(vine, [gaps], "impute")), vine.impute(gaps))


@pytest.mark.parametrize("names", [[7, 0, 3], [0.5, "b", 2], None], ids=str)
def test_unknown_columns_are_ignored_whatever_the_names(client, names):
    """With no names the model is fitted on an array, and takes columns 0, 1 and 2."""
    X, y = rows("VineRegressor", 90)
    table = pd.DataFrame(X, columns=names)
    model = vs.VineRegressor().fit(X if names is None else table, y)
    table = table.copy() if names is None else table[names[::-1]].copy()
    table.insert(0, 99, 1.0)
    table[-1] = y
    for each in (model, make_pipeline(model)):
        predictions = np.concatenate(list(parallel.apply(each, pieces(table))))
        np.testing.assert_allclose(predictions, model.predict(X))
    renamed = table.rename(columns=str)  # as after a round trip through Parquet
    np.testing.assert_allclose(next(parallel.apply(model, [renamed])), model.predict(X))
    lazy = dd.from_pandas(table, 3)
    np.testing.assert_allclose(parallel.apply(model, lazy).compute(), model.predict(X))
    assert parallel.score(model, lazy, -1) == pytest.approx(model.score(X, y))


def test_arrow_tables_and_record_batches():
    pa = pytest.importorskip("pyarrow")
    table = frame("VineRegressor", 90)
    X, y = table[["a", "b", "c"]], table["y"]
    model = vs.VineRegressor().fit(X, y)
    columns = {name: table[name].tolist() for name in ("kind", "c", "b", "a")}
    arrow = pa.table({"y": [None, np.nan, *y.iloc[2:]], **columns})
    for parts in (pieces(arrow), arrow.to_batches(30)):
        predictions = np.concatenate(list(parallel.apply(model, parts)))
        np.testing.assert_allclose(predictions, model.predict(X))
        score = parallel.score(model, [parts[0][:2], *parts], "y")
        assert score == pytest.approx(model.score(X.iloc[2:], y.iloc[2:]))


def test_an_identifier_that_the_model_ignores_may_be_there_or_not():
    table = frame("VineRegressor", 90).assign(client=[f"client-{i}" for i in range(90)])
    X = table[["client", "a", "b"]]
    with warnings.catch_warnings(action="ignore"):
        model = vs.VineRegressor().fit(X, table["y"])
    for given in (table, table.drop(columns="client")):
        predictions = np.concatenate(list(parallel.apply(model, pieces(given))))
        np.testing.assert_allclose(predictions, model.predict(X))


@pytest.fixture
def small_samples(monkeypatch):
    monkeypatch.setattr("vineshift._data.partitions._SAMPLE_ROWS", (4000, 4000))


def changed_tables():
    rng = np.random.default_rng(0)
    old, new = (
        pd.DataFrame(chain(rng, n, 5, link), columns=list("abcde")).assign(
            kind=lambda rows: np.where(rows["a"] > 0.5, "up", "down"),
            a=lambda rows: rows["a"].mask(rng.random(len(rows)) < 0.1),
            c=lambda rows: rows["c"].round(1),
        )
        for n, link in ((60_000, 0.7), (40_000, 0.66))
    )
    return old, new.assign(b=new["b"] + 0.06)


def test_shift_on_a_cluster_agrees_with_memory(client, small_samples):
    old, new = changed_tables()
    expected = vs.detect_shift(old, new)
    found = parallel.detect_shift(*(dd.from_pandas(t, npartitions=7) for t in (old, new)))
    assert found.changed_margins == expected.changed_margins == ["b"]
    assert found.changed_copulas == expected.changed_copulas == [("d", "e", ())]
    assert found.sizes == expected.sizes
    np.testing.assert_array_equal(found.evidence.rows[:6], expected.evidence.rows[:6])
    np.testing.assert_allclose(found.missing, expected.missing)
    effects = [
        {f.label: f.effect for f in r.factors if f.verdict == "changed"} for r in (found, expected)
    ]
    assert effects[0] == pytest.approx(effects[1], abs=0.006)
    chunks = [(part for _, part in t.groupby(t.index // 9000)) for t in (old, new)]
    np.testing.assert_allclose(
        parallel.detect_shift(*chunks).evidence.pvalue, found.evidence.pvalue, 1e-4
    )


def test_tables_that_fit_the_sample_get_the_report_of_memory():
    old, new = (frame("VineRegressor", 300, seed) for seed in (0, 1))
    found = parallel.detect_shift([old[:100], old[100:]], dd.from_pandas(new, 3), response="y")
    expected = vs.detect_shift(
        old.drop(columns="y"), new.drop(columns="y"), y_source=old.y, y_target=new.y
    )
    assert found.to_dict() == expected.to_dict()
    with pytest.raises(ValueError, match="target has no rows"):
        parallel.detect_shift([old], iter([]))


def test_long_series_keep_the_level(small_samples):
    tables = (series(np.random.default_rng(seed), 60_000) for seed in range(10))
    assert sum(parallel.detect_shift([X[:45_000]], [X[45_000:]]).any_change for X in tables) <= 1


def test_a_worker_that_is_killed_changes_nothing(client, small_samples, tmp_path):
    def fragile(rows, readings=tmp_path):
        if len(rows) > 100 and rows.index[0] == 0:
            (readings / str(count := len(list(readings.iterdir())))).touch()
            if count == 2:  # the reading that sums
                os._exit(1)
        return rows

    old, new = (dd.from_pandas(t, npartitions=5) for t in changed_tables())
    expected = parallel.detect_shift(old, new)
    found = parallel.detect_shift(old, new.map_partitions(fragile, meta=new._meta))
    assert len(list(tmp_path.iterdir())) == 4 and found.to_dict() == expected.to_dict()
    client.wait_for_workers(2)


def test_fit_samples_a_dask_frame_and_keeps_its_few_labels(client, small_samples):
    table = frame("VineRegressor", 30_000)
    on_target = table.index >= 21_000
    table["y"] = (table["y"] + 5 * on_target).mask(on_target & (table.index % 500 > 0))
    lazy = dd.from_pandas(table.assign(domain=-1 * on_target), npartitions=6)
    model = vs.VineRegressor().fit(lazy[["a", "b", "c"]], lazy["y"], lazy["domain"])
    assert model.shift_.sizes == (4000, 4020) and model.validation_.n_labelled == 20
    assert model.validation_.verdict == "helped"
    by_index = vs.VineRegressor().fit(lazy[["a", "b"]], table["a"][::-1])
    assert by_index.score(table[["a", "b"]], table["a"]) > 0.99
    rare = np.where(table.index % 10_000 == 7, "rare", table["kind"])
    assert "rare" in vs.VineClassifier().fit(lazy[["c"]], rare).classes_
    vine = vs.Vine.from_data(lazy[["a", "b"]], sample_weight=np.ones(30_000))
    assert vine.margins[0].cdf([table["a"].median()]) == pytest.approx(0.5, abs=0.03)


@pytest.mark.filterwarnings("ignore:-999")
def test_a_sentinel_in_a_large_tables_response_is_a_gap(small_samples, rng):
    old, new = (pd.DataFrame(rng.normal(size=(30_000, 3)), columns=list("aby")) for _ in range(2))
    new.loc[rng.random(len(new)) < 0.2, "y"] = -999
    assert not parallel.detect_shift([old], [new], response="y").any_change


def test_many_targets_of_a_density_take_no_labels_for_weights(rng):
    model, X = vs.VineDensity().fit(rng.normal(size=(200, 2))), rng.normal(1, size=(40, 2))
    found = parallel.adapt_many(model, {"site": (X, np.exp(X[:, 0]))})["site"]
    assert found.score(X) == model.adapt(X).score(X)
    with pytest.raises(UnicodeDecodeError):
        parallel.adapt_many(model, {"site": b"\xff".decode})


def test_sets_of_classes_are_named_by_class(rng):
    X = pd.DataFrame(rng.normal(size=(100, 2)), columns=["a", "b"])
    model = vs.VineClassifier().fit(X, np.where(X["a"] > 0, "up", "down"))
    sets = parallel.apply(model, dd.from_pandas(X, npartitions=2), "predict_set")
    assert list(sets.columns) == ["down", "up"]
