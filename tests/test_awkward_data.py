"""Random awkward tables: every call gives a finite, right result or names what is wrong."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import vineshift as vs

SEEDS = st.integers(0, 2**32)
METHODS = st.sampled_from(["auto", "auto", "gaussian", "paper"])
COLUMNS = [
    lambda z, rng: z,
    lambda z, rng: z,
    lambda z, rng: np.exp(3 * z),
    lambda z, rng: z / rng.normal(size=len(z)) ** 3,
    lambda z, rng: z.round(1),
    lambda z, rng: (30 * z).round(),
    lambda z, rng: np.exp(2 * z).round(),
    lambda z, rng: 1.0 * (z > 0),
    lambda z, rng: 1.0 * (z > 2),
    lambda z, rng: z.clip(0),
    lambda z, rng: z.clip(-0.5, 0.5),
    lambda z, rng: np.where(rng.random(len(z)) < 0.9, 3.0, z),
    lambda z, rng: np.where(rng.random(len(z)) < 0.1, -9999.0, z),
    lambda z, rng: np.where(np.arange(len(z)) == 0, 1e12, z),
    lambda z, rng: np.sign(z) * 1e6 + 1e-6 * z,
    lambda z, rng: np.sort(z),
    lambda z, rng: 0 * z + 2.5,
    lambda z, rng: 0 * z,
]


def awkward(rng, n=None, d=None):
    n = n or int(rng.choice([1, 2, 3, 5, 8, 20, 60, 200, 400]))
    d = d or int(rng.integers(1, 6))
    factor, X = rng.normal(size=n), np.empty((n, d))
    for j in range(d):
        z = factor + rng.choice([0, 0.02, 0.5, 3]) * rng.normal(size=n)
        X[:, j] = COLUMNS[rng.integers(len(COLUMNS))](z / max(z.std(), 1), rng)
        X[:, j] *= rng.choice([1, 1, 1, 1, -1, 1e-12, 1e12, 1e-100, 1e100])
        X[:, j] += rng.choice([0, 0, 0, 0, 1e9]) * np.median(np.abs(X[:, j]))
        X[1:, j][rng.random(n - 1) < rng.choice([0, 0, 0, 0.2, 0.95])] = np.nan
    return X[rng.integers(0, n, n) * (np.arange(n) > 0)] if rng.random() < 0.15 else X


def in_some_layout(X, rng):
    frozen = np.asfortranarray(X).copy(order="F")
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape)
    layouts = [X, frozen, X.repeat(2, 1)[:, ::2], X[::-1].copy()[::-1], X.astype(">f8"), unaligned]
    return [*layouts, X.tolist(), X.astype(object), np.ma.masked_invalid(X)][rng.integers(9)]


def some_weights(n, rng):
    choices = [None, None, rng.integers(0, 4, n), rng.random(n), np.exp(9 * rng.normal(size=n))]
    weights = choices[rng.integers(len(choices))]
    return None if weights is None else weights + (np.arange(n) == 0)


def two_domains(rng):
    """Source and target rows; the target's columns may be another kind altogether."""
    source = awkward(rng)
    target = awkward(rng, d=source.shape[1])
    if rng.random() < 0.6:
        target = source[rng.integers(0, len(source), len(target)) * (np.arange(len(target)) > 0)]
        target = target * rng.choice([1, 1.5, 0], source.shape[1])
    return source, target


def finite(*results):
    return all(np.isfinite(np.asarray(result, float)).all() for result in results)


@given(METHODS, SEEDS)
def test_vine(method, seed):
    rng = np.random.default_rng(seed)
    X = awkward(rng)
    before = X.copy()
    vine = vs.Vine.from_data(X, method, sample_weight=some_weights(len(X), rng))
    vine.check()
    query = np.r_[X[:4], awkward(rng, 3, X.shape[1])]
    sample, filled = vine.sample(6, 0), vine.impute(query)
    assert finite(vine.logpdf(query), sample, vine.logpdf(sample), filled, vine.rosenblatt(filled))
    assert finite(vine.sample(2, 0, given={0: X[0, 0], X.shape[1] - 1: X[0, -1]}))
    assert finite(vine.inverse_rosenblatt(rng.integers(0, 2, (3, X.shape[1]))))
    np.testing.assert_allclose(vine.logpdf(query[-1:]), vine.logpdf(query)[-1], rtol=1e-9)
    np.testing.assert_array_equal(X, before)


@given(METHODS, SEEDS)
def test_margin(method, seed):
    rng = np.random.default_rng(seed)
    x = awkward(rng, d=1)[:, 0]
    present = np.sort(x[x == x])
    bounds = [None, (present[0], None), (present[0], present[-1] + np.abs(present).max() + 1e-200)]
    margin = vs.Margin.from_data(
        x, method=method, bounds=bounds[rng.integers(3)], sample_weight=some_weights(len(x), rng)
    )
    margin.bank.check()
    quantiles, cdf = margin.ppf(np.linspace(0, 1, 21)), margin.cdf(present)
    assert finite(margin.logpdf(present), margin.pdf(present), quantiles, cdf)
    assert (np.diff(quantiles) >= 0).all()
    assert (np.diff(cdf) >= -1e-9).all()


@given(METHODS, SEEDS)
def test_pair_copula(method, seed):
    rng = np.random.default_rng(seed)
    X = awkward(rng, d=2)
    u = np.where(np.isnan(X), np.nan, (X[:, None] >= X).mean(1))
    copula = vs.PairCopula.from_data(u, method, sample_weight=some_weights(len(u), rng))
    copula.bank.check()
    at = rng.choice([0, 1e-300, 1e-9, 0.3, 0.5, 1 - 1e-9, 1], (12, 2))
    assert finite(copula.logpdf(at), copula.pdf(at))
    for name in ("cdf", "hfunc1", "hfunc2", "hinv1", "hinv2"):
        assert (np.abs(getattr(copula, name)(at) - 0.5) <= 0.5).all()


@given(SEEDS)
def test_layout_changes_no_bit(seed):
    rng = np.random.default_rng(seed)
    X = awkward(rng)
    other = in_some_layout(X, rng)
    np.testing.assert_array_equal(
        vs.Vine.from_data(other).logpdf(other), vs.Vine.from_data(X).logpdf(X)
    )
    np.testing.assert_array_equal(vs.kendall_tau(other), vs.kendall_tau(X))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64", "float16", "float32"])
def test_samples_keep_the_dtype(dtype, rng):
    X = rng.gamma(1, 30, (300, 2)).clip(0, 255).round().astype(dtype)
    vine = vs.Vine.from_data(X)
    assert vine.sample(2000, 0).dtype == X.dtype
    np.testing.assert_array_equal(vine.logpdf(X), vs.Vine.from_data(X.astype(float)).logpdf(X))


def ordinary(rng):
    n, d = rng.integers(30, 500), rng.integers(2, 6)
    X = rng.normal(size=(n, d)) @ rng.normal(size=(d, d))
    return np.column_stack([COLUMNS[rng.choice([0, 0, 2, 7, 9])](x / x.std(), rng) for x in X.T])


@given(METHODS, SEEDS)
@example("auto", 144380)  # two near-copies
def test_column_order_changes_nothing(method, seed):
    rng = np.random.default_rng(seed)
    X = ordinary(rng)
    shuffled = X[:, rng.permutation(X.shape[1])]
    np.testing.assert_allclose(
        vs.Vine.from_data(shuffled, method).logpdf(shuffled),
        vs.Vine.from_data(X, method).logpdf(X),
        atol=1e-6,
    )


@given(METHODS, SEEDS)
def test_units_change_nothing(method, seed):
    rng = np.random.default_rng(seed)
    X = np.exp(rng.normal(size=(rng.integers(30, 500), 3)).cumsum(1) / 2)
    scale = 10 ** rng.uniform(-100, 100, 3)
    moved = (X + rng.choice([0, 1e3], 3)) * scale
    difference = vs.Vine.from_data(moved, method).logpdf(moved) - vs.Vine.from_data(
        X, method
    ).logpdf(X)
    assert np.abs(difference + np.log(scale).sum()).mean() < 0.01


@given(SEEDS)
def test_weights_equal_repeated_rows(seed):
    rng = np.random.default_rng(seed)
    X = ordinary(rng)
    counts = rng.integers(0, 4, len(X))
    weighted, repeated = (
        vs.Vine.from_data(X, sample_weight=counts),
        vs.Vine.from_data(X.repeat(counts, 0)),
    )
    np.testing.assert_allclose(weighted.logpdf(X), repeated.logpdf(X), atol=1e-6)


@given(SEEDS)
def test_shift(seed):
    rng = np.random.default_rng(seed)
    source, target = two_domains(rng)
    report = vs.detect_shift(source, target, max_trees=int(rng.integers(1, 3)))
    assert ((report.adjusted_pvalues > 0) & (report.adjusted_pvalues <= 1)).all()
    assert "nan" not in str(report)
    report.evidence.check()
    if min(len(source), len(target)) > 1:
        assert 0 < vs.mmd_test(np.nan_to_num(source), np.nan_to_num(target)).pvalue <= 1


@given(METHODS, SEEDS)
def test_density_and_aligner_with_a_target(method, seed):
    source, target = two_domains(np.random.default_rng(seed))
    density = vs.VineDensity(method).fit(source, X_target=target)
    assert finite(density.score_samples(np.r_[source[:3], target[:3]]), density.sample(3, 0))
    aligned = vs.VineAligner(method).fit(source, X_target=target).transform(target)
    assert finite(aligned[~np.isnan(target)])


@given(METHODS, SEEDS)
def test_regressor(method, seed):
    rng = np.random.default_rng(seed)
    source, target = two_domains(rng)
    X, X_target = (np.c_[T[:, 1:], rng.normal(size=len(T))] for T in (source, target))
    labels = np.where(np.arange(len(target)) < rng.choice([0, 1, 2, 5, 999]), target[:, 0], np.nan)
    model = vs.VineRegressor(method).fit(X, source[:, 0], X_target=X_target, y_target=labels)
    query = np.r_[X[:2], X_target[:3]]
    quantiles = model.predict_quantiles(query, [0.01, 0.5, 0.99])
    assert finite(model.predict(query), quantiles, model.novelty(query), model.sample_y(query))
    assert finite(model.predict_log_density(query, np.full(len(query), source[0, 0])))
    assert (np.diff(quantiles) >= 0).all()


@given(SEEDS)
@example(3074158576)  # a p-value of zero, for errors that got smaller
def test_classifier(seed):
    rng = np.random.default_rng(seed)
    source, target = two_domains(rng)
    source = np.r_[source, source[:1]]
    y = np.arange(len(source)) % rng.integers(2, 5)
    labels = np.where(rng.random(len(target)) < rng.choice([0, 0.2]), 0, -1)
    model = vs.VineClassifier().fit(source, y, X_target=target, y_target=labels)
    np.testing.assert_allclose(model.predict_proba(np.r_[source[:2], target[:3]]).sum(1), 1)
