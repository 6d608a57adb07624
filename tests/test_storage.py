import io
import json
import pickle
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import vineshift as vs
from tests.fixtures import models
from vineshift._io import storage


@pytest.fixture(scope="module")
def fitted():
    return {name: models.fit(name) for name in models.NAMES}


@pytest.fixture(scope="module")
def folder(fitted, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, model in fitted.items():
        vs.save(model, folder / name, keep_source=True)
    return folder


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def repack(contents, path, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in contents.items():
            archive.writestr(name, data)
    return path


def refused_or_usable(path, name):
    """An altered file is refused by name, or is a model that answers or refuses cleanly."""
    try:
        model = vs.load(path)
    except ValueError as error:
        return str(path) in str(error)
    try:
        with np.errstate(all="ignore"):
            models.answers(model, name)
    except ValueError:
        pass
    return True


@pytest.mark.parametrize("name", models.NAMES)
def test_models_come_back_exactly(name, fitted, folder, tmp_path):
    expected = models.answers(fitted[name], name)
    for copy in (vs.load(folder / name), pickle.loads(pickle.dumps(fitted[name]))):
        assert type(copy) is type(fitted[name])
        np.testing.assert_array_equal(models.answers(copy, name), expected)
    vs.save(vs.load(folder / name), tmp_path / "again", keep_source=True)
    assert (tmp_path / "again").read_bytes() == (folder / name).read_bytes()


@pytest.mark.parametrize(
    "file",
    [folder / f"{name}.vine" for folder, names in models.FROZEN.items() for name in names],
    ids=lambda file: f"{file.parent.name}-{file.stem}",
)
def test_files_of_every_version_still_load(file, tmp_path):
    name = file.stem
    expected = json.loads(file.with_name("answers.json").read_text())[name]
    vs.save(models.load(file), tmp_path / file.name)
    for path in (file, tmp_path / file.name):
        model = models.load(path)
        answers = np.r_[models.answers(model, name), models.far_answers(model, name)]
        np.testing.assert_allclose(answers, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("version", models.FROZEN, ids=lambda folder: folder.name)
def test_sources_of_every_version_still_adapt(version, rng):
    (X, y), (at, truth) = models.table(60, 3, rng), models.table(300, 3, rng)

    def load(name):
        return vs.load(version / f"{name}.vine")

    assert load("regressor").adapt(X, y).score(at, truth) > 0.4
    if version == models.VERSION_1:
        assert load("gaussian_regressor").adapt(X, y).score(at, truth) > 0.4
    else:
        assert load("updated_regressor").update(X, y).score(at, truth) > 0.4
    grades, true_grades = (np.where(values > 3.5, "hi", "lo") for values in (y, truth))
    assert load("classifier").adapt(X, grades).score(at, true_grades) > 0.75
    assert load("density").adapt(X).score(at) > load("density").score(at)
    assert load("aligner").adapt(X).transform(at)["load"].mean() == pytest.approx(0, abs=0.5)


def test_parameters_survive(tmp_path, rng):
    X = rng.random((50, 3))
    options = {"bounds": {0: (0, None)}, "structure": vs.Vine.from_data(X).trees, "n_threads": 2}
    vs.save(model := vs.VineDensity(**options).fit(X), tmp_path / "model")
    refitted = vs.load(tmp_path / "model").fit(X)
    np.testing.assert_array_equal(refitted.score_samples(X), model.score_samples(X))


@pytest.mark.parametrize(
    "estimator", ["VineDensity", "VineRegressor", "VineClassifier", "VineAligner"]
)
def test_files_do_not_grow_with_the_rows(estimator, tmp_path, rng, monkeypatch):
    # Trees grow with the rows up to this cap, which is lowered to keep the test quick.
    monkeypatch.setattr("vineshift.supervised.sample._MOST_ROWS", 2000)
    sizes = []
    for n in (30_000, 120_000):
        X = rng.normal(size=(n, 3)).cumsum(1)
        model = getattr(vs, estimator)().fit(X, 1 * (X[:, 0] > X[:, 1]), X_target=X[:100] + 1)
        vs.save(model, tmp_path / "model")
        sizes.append((tmp_path / "model").stat().st_size)
    assert sizes[1] < 1.5 * sizes[0] + 70_000


def test_a_failed_save_leaves_the_earlier_file(fitted, tmp_path, monkeypatch):
    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    path = tmp_path / "model.vine"
    vs.save(fitted["margin"], path)
    before = path.read_bytes()
    monkeypatch.setattr(np.lib.format, "write_array", interrupt)
    with pytest.raises(KeyboardInterrupt):
        vs.save(fitted["vine"], path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_only_fitted_objects_are_saved(tmp_path):
    with pytest.raises(ValueError, match="not fitted"):
        vs.save(vs.VineDensity(), tmp_path / "model")
    with pytest.raises(TypeError, match="model must be"):
        vs.save([1], tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_newer_file_says_to_upgrade(folder, tmp_path):
    contents = members(folder / "margin")
    contents["model.json"] = json.dumps(json.loads(contents["model.json"]) | {"version": 99})
    with pytest.raises(ValueError, match=r"new\.vine.*upgrade"):
        vs.load(repack(contents, tmp_path / "new.vine"))


def test_oversized_models_are_refused_both_ways(fitted, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "MAX_MODEL_BYTES", 1000)
    with pytest.raises(ValueError, match="max_trees"):
        vs.save(fitted["vine"], tmp_path / "model")
    with pytest.raises(ValueError, match="larger"):
        vs.load(folder / "vine")


def test_claimed_sizes_take_no_memory(folder, tmp_path):
    contents, header = members(folder / "margin"), io.BytesIO()
    shape = {"descr": "<f8", "fortran_order": False, "shape": (2**31, 4)}
    np.lib.format.write_array_header_1_0(header, shape)
    paths = [
        repack(contents | {"0.npy": header.getvalue()}, tmp_path / "header"),
        repack(contents | {"0.npy": bytes(2**24)}, tmp_path / "deflated", zipfile.ZIP_DEFLATED),
        repack(contents | {"model.json": "[" * 100_000}, tmp_path / "nested"),
    ]
    tracemalloc.start()
    for path in paths:
        with pytest.raises(ValueError, match=path.name):
            vs.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**22


@given(st.sampled_from(models.NAMES), st.integers(0, 2**32))
def test_damaged_bytes_are_refused_or_harmless(fitted, folder, name, seed):
    rng, path = np.random.default_rng(seed), folder / "damaged.vine"
    data = bytearray((folder / name).read_bytes())
    path.write_bytes(data[: rng.integers(len(data))])
    with pytest.raises(ValueError, match=r"damaged\.vine"):
        vs.load(path)
    data[-1 - int(len(data) * rng.random() ** 3)] ^= 1 << rng.integers(8)
    path.write_bytes(data)
    try:
        model = vs.load(path)
    except ValueError as error:
        assert "damaged.vine" in str(error)
    else:  # the bit was in a date or other field that no reader uses
        np.testing.assert_array_equal(
            models.answers(model, name), models.answers(fitted[name], name)
        )


def altered_array(array, rng):
    kind = rng.integers(5)
    if kind == 0 and array.ndim:
        axis = rng.integers(array.ndim)
        return np.resize(
            array,
            [
                *array.shape[:axis],
                rng.choice([0, 1, array.shape[axis] + 1]),
                *array.shape[axis + 1 :],
            ],
        )
    if kind == 1 or not array.size:
        return [
            array.ravel(),
            array[None],
            array.T.copy(),
            np.asfortranarray(array),
            np.zeros(array.shape, "i2"),
        ][rng.integers(5)]
    values = [-1, 0, 1, 3, 127, 2**31 - 1, -(2**31)] + [np.nan, np.inf, 1e30] * (
        array.dtype.kind == "f"
    )
    array = array.copy()
    array.flat[rng.integers(array.size)] = np.array(values[rng.integers(len(values))]).astype(
        array.dtype
    )
    return array


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@given(st.sampled_from(models.NAMES), st.integers(0, 2**32))
def test_altered_arrays_never_reach_a_kernel_unchecked(folder, name, seed):
    rng, contents, buffer = np.random.default_rng(seed), members(folder / name), io.BytesIO()
    member = f"{rng.integers(len(contents) - 1)}.npy"
    np.save(buffer, altered_array(np.load(io.BytesIO(contents[member])), rng))
    assert refused_or_usable(
        repack(contents | {member: buffer.getvalue()}, folder / "altered"), name
    )


@given(st.sampled_from(models.NAMES), st.integers(0, 2**32))
@example(name="paper_regressor", seed=909)  # a list as its estimator
def test_an_altered_index_never_reaches_a_kernel_unchecked(folder, name, seed):
    rng, contents = np.random.default_rng(seed), members(folder / name)
    index = json.loads(contents["model.json"])
    spots = list(places(index))
    node, key = spots[rng.integers(len(spots))]
    values = [None, -1, 0, 1, 7, 10**12, 0.5, "x", True, [], [0], {}, {"float": "nan"}]
    if (choice := rng.integers(len(values) + 2)) < len(values):
        node[key] = values[choice]
    else:
        del node[key]
    assert refused_or_usable(
        repack(contents | {"model.json": json.dumps(index)}, folder / "altered"), name
    )


def test_arrays_unpickled_at_odd_addresses_are_realigned(fitted):
    buffers = []
    data = pickle.dumps(fitted["margin"], 5, buffer_callback=buffers.append)
    odd = [memoryview(b"\0" + buffer.raw().tobytes())[1:] for buffer in buffers]
    assert odd
    assert pickle.loads(data, buffers=odd).bank.knots.flags.aligned
