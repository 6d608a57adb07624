"""Random awkward tables through mixtures, streams, standards, own models and the choice of rows."""

import numpy as np
from hypothesis import assume, example, given
from hypothesis import strategies as st
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeRegressor

import vineshift as vs

from .test_awkward_data import SEEDS, awkward, finite, some_weights, two_domains


def supervised(rng, classes=False):
    """Source inputs and responses, and target inputs with some labels."""
    source, target = (np.r_[T, T[:1]] for T in two_domains(rng))
    X, X_target = (np.c_[T[:, 1:], rng.normal(size=len(T))] for T in (source, target))
    y, labels = (np.arange(len(T)) % 2.0 if classes else T[:, 0] for T in (source, target))
    known = np.arange(len(target)) < rng.choice([0, 1, 2, 5, 999])
    return X, y, X_target, np.where(known, labels, np.nan)


@given(SEEDS)
def test_mixture(seed):
    rng = np.random.default_rng(seed)
    X = awkward(rng)
    count = [2, 3, "auto"][rng.integers(3)]
    try:
        mixture = vs.VineMixture.from_data(X, count, sample_weight=some_weights(len(X), rng))
    except ValueError as error:
        assert count != "auto" and "distinct rows" in str(error)
        return
    query = np.r_[X[:4], awkward(rng, 3, X.shape[1])]
    assert finite(mixture.logpdf(query), mixture.sample(6, 0), mixture.impute(query))
    assert finite(mixture.sample(2, 0, given={0: X[0, 0]}))


@given(SEEDS)
def test_ranges_and_means(seed):
    X = awkward(np.random.default_rng(seed))
    vine, ends = vs.Vine.from_data(X), (np.nanmin(X[:, 0]), np.nanmax(X[:, 0]))
    drawn = vine.sample(5, 0, given={0: ends})[:, 0]
    assert ((ends[0] <= drawn) & (drawn <= ends[1])).all()
    assert finite(vine.impute(X[:20], statistic="mean"))


@given(st.booleans(), SEEDS)
def test_monitor(with_response, seed):
    rng = np.random.default_rng(seed)
    reference = awkward(rng, int(rng.choice([200, 400])), int(rng.integers(2, 6)))
    others = [reference[:50], awkward(rng, d=reference.shape[1]), 1.5 * reference[::3]]
    first, *batches = ((T[:, 1:], T[:, 0]) if with_response else (T,) for T in (reference, *others))
    assume(not with_response or np.isfinite(first[1]).sum() >= 20)
    monitor = vs.Monitor().fit(*first)
    for batch in batches:
        assert "nan" not in str(monitor.update(*batch))


@given(st.booleans(), SEEDS)
@example(False, 709088282)  # labels that are 1e199 times the source's noise
def test_update_and_the_choice_of_rows(classes, seed):
    X, y, X_target, labels = supervised(np.random.default_rng(seed), classes)
    model = (vs.VineClassifier if classes else vs.VineRegressor)().fit(X, y)
    count = min(3, len(X_target))
    assert len(set(model.rows_to_label(X_target, count))) == count
    assert finite(model.label_gains(X_target, count))
    for rows in (slice(0, None, 2), slice(1, None, 2), slice(1)):
        model = model.update(X_target[rows], labels[rows])
    if classes:
        assert model.predict_set(X_target[:3]).any(1).all()
    else:
        assert finite(model.predict(X_target[:3]), model.predict_interval(X_target[:3]))


@given(SEEDS)
def test_standards_and_several_responses(seed):
    rng = np.random.default_rng(seed)
    X, y, X_target, _ = supervised(rng)
    old = X[rng.integers(0, len(X), 4) * (np.arange(4) > 0)]
    standards = old, old * rng.choice([1, 1.5, -1], X.shape[1])
    Y = np.c_[y, rng.normal(size=len(y))]
    model = vs.VineRegressor().fit(X, Y, X_target=X_target, standards=standards)
    assert finite(model.predict(X_target[:3]), model.predict_interval(X_target[:3]))


@given(SEEDS)
def test_own_model(seed):
    X, y, X_target, labels = supervised(np.random.default_rng(seed))
    assume(finite(y) and len(y) >= 20)
    tree = DecisionTreeRegressor(max_depth=3, random_state=0)  # which works in single precision
    model = vs.VineRegressor(estimator=make_pipeline(FunctionTransformer(np.arcsinh), tree))
    model.fit(X, y, X_target=X_target, y_target=labels)
    assert finite(model.predict(X_target[:3]), model.predict_interval(X_target[:3]))
