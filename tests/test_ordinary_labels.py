"""Labels as they really come: mistyped, in other units, or from one corner of the target."""

import io
import zipfile

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import vineshift as vs
from vineshift._io.records import Record
from vineshift.supervised.model import Kernels, NearestDistance

from .test_regressor import draw, first, rmse, truth

BASES = Kernels, NearestDistance


@pytest.fixture(scope="module")
def source():
    X, y = draw(np.random.default_rng(1), 500)
    return vs.VineRegressor().fit(X, y + 20)


@pytest.mark.parametrize("labels", [5, 10, 40])
@pytest.mark.parametrize("factor", [10, 0.1, -1])
def test_one_mistyped_label_does_no_harm(source, rng, labels, factor):
    X, y = draw(rng, 200)
    y = np.where(np.arange(200) == 1, factor, 1) * (y + 20)
    assert rmse(source.adapt(X, first(y, labels)).predict(X), truth(X) + 20) < 0.25


@pytest.mark.parametrize(("gain", "offset"), [(1e-3, 0), (1.8, 32), (1000, 0), (-1, 0)])
def test_five_labels_in_other_units_are_enough(source, gain, offset):
    scores = []
    for rng in map(np.random.default_rng, range(4)):
        X, y = draw(rng, 200)
        y = gain * (y + 20) + offset
        scores.append(source.adapt(X, first(y, 5)).score(X, y))
    assert np.median(scores) > 0.7
    assert min(scores) > 0


@pytest.mark.parametrize("cause", ["input", "response"])
def test_labels_from_one_end_do_no_harm_and_are_called_atypical(source, rng, cause):
    X, y = draw(rng, 500)
    key = X[:, 0] if cause == "input" else y
    adapted = source.adapt(X, np.where(key > np.quantile(key, 0.94), y + 20, np.nan))
    assert adapted.score(X, y + 20) > source.score(X, y + 20) - 0.05
    assert not adapted.validation_.typical
    assert adapted.validation_.verdict != "helped"
    assert "not typical" in repr(adapted.validation_)


def test_random_labels_are_typical_and_the_assumption_has_the_most_weight(source):
    for rng in map(np.random.default_rng, range(6)):
        X, y = draw(rng, 200)
        X[:, 0] += rng.choice([0, 4])
        found = source.adapt(X, first(rng.choice([y, X[:, 3]]), 25)).validation_
        assert found.typical
        assert found.hypotheses[found.assumed] == max(found.hypotheses.values())
        assert sum(found.hypotheses.values()) == pytest.approx(1)
        if found.verdict == "helped":
            assert found.errors["adapted"] < 1.25 * found.errors["target only"]


def parts(value):
    yield value
    if isinstance(value, Record):
        value = tuple(vars(value).values())
    if isinstance(value, tuple):
        for item in value:
            yield from parts(item)


@pytest.mark.parametrize("classes", [False, True])
def test_a_default_file_holds_no_row(rng, tmp_path, classes):
    X, y = draw(rng, 160)
    estimator = vs.VineClassifier() if classes else vs.VineRegressor()
    model = estimator.fit(X, y > 0 if classes else y, np.repeat([0, -1], [120, 40]))
    vs.save(model, tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        arrays = [np.load(io.BytesIO(archive.read(name))) for name in names]
    # The summary of each column and the map of its margin may name single values, but no row.
    assert not any(a.shape[-1:] == (4,) and np.isin(a, X).all(-1).any() for a in arrays)

    found = [p for p in parts(vs.load(tmp_path / "model")._model) if type(p) in BASES]
    assert found
    for rows in (X[:120], X):
        Z = (rows - rows.mean(0)) / rows.std(0)
        for basis in found:
            points = Z * basis.inverse_lengths[:4]
            usual = np.median(np.sort(cdist(points, points))[:, 1])
            assert np.median(cdist(points, basis.centres[:, :4]).min(1)) > 0.2 * usual
