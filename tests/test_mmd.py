import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vineshift as vs
from tests.twins import shift as twin
from vineshift import _kernels


@given(st.integers(2, 300), st.integers(2, 300), st.integers(1, 9), st.floats(0.05, 20))
def test_mmd2_is_the_plain_sum(n, m, d, bandwidth):
    rng = np.random.default_rng(n)
    x, y = rng.normal(size=(n, d)), rng.normal(0.5, size=(m, d))
    assert vs.mmd2(x, y, bandwidth) == pytest.approx(twin.mmd2(x, y, bandwidth), abs=1e-12)


def test_thread_count_changes_no_bit(rng):
    x, y = rng.normal(size=(2, 3000, 3))
    results = set()
    for count in (1, 2, 5):
        with vs.threads(count):
            results.add((vs.mmd2(x, y, 1.0), vs.mmd_test(x, y)))
    assert len(results) == 1


def test_ladder_halves_the_bandwidth(rng):
    squares = rng.exponential(size=(5, 37)).astype(np.float32)
    expected = [np.exp(-squares / (2 * h**2)) for h in (2, 1, 0.5)]
    np.testing.assert_allclose(_kernels.multiscale_gaussian(squares, 2, 3, 1), expected, rtol=2e-5)


def test_splits_are_uniform_subsets_of_one_size():
    wanted = np.full(40_000, 3, np.int32)
    splits = np.vstack([_kernels.random_splits(wanted, n, left, 7) for n, left in ((4, 6), (2, 2))])
    assert (splits.sum(0) == 3).all()
    counts = np.unique(2 ** np.arange(6) @ splits, return_counts=True)[1]
    assert len(counts) == 20
    assert np.abs(counts - 2000).max() < 4 * np.sqrt(2000)


@pytest.mark.parametrize(("n", "m", "tied"), [(100, 100, False), (200, 6, False), (40, 15, True)])
def test_level(rng, n, m, tied):
    samples = rng.standard_t(3, size=(400, n + m, 2))
    samples = samples.round() if tied else samples
    pvalues = np.array([vs.mmd_test(z[:n], z[n:]).pvalue for z in samples])
    assert 0.02 < np.mean(pvalues <= 0.05) < 0.085
    assert 0.4 < np.mean(pvalues <= 0.5) < 0.6


def test_bandwidth_follows_the_scale_of_the_difference(rng):
    x = rng.normal(size=3000)
    moved, coarse = (
        vs.mmd_test(x, rng.normal(0.3, size=3000)),
        vs.mmd_test(x, 0.8 * (x / 0.8).round()),
    )
    assert moved.pvalue == coarse.pvalue == 1 / 200
    assert coarse.bandwidth < moved.bandwidth


def test_statistic_estimates_mmd2(rng):
    x, y = rng.normal(size=(5000, 2)), rng.normal(0.3, size=(1000, 2))
    result = vs.mmd_test(x, y)
    assert result.statistic == pytest.approx(vs.mmd2(x, y, result.bandwidth), rel=0.15)


def test_units_names_and_a_wild_value_do_not_matter(rng):
    x, y = (pd.DataFrame(rng.normal(mean, size=(200, 2)), columns=["a", "b"]) for mean in (0, 0.1))
    rescaled = (frame * [1e-6, 1e9] + [5, 0] for frame in (x, y))
    assert vs.mmd_test(*rescaled).pvalue == vs.mmd_test(x, y[["b", "a"]]).pvalue
    x.iloc[0, 0] = 1e100
    assert vs.mmd_test(x, y + np.array([1, 0])).pvalue < 0.01


def test_equal_constants_do_not_differ():
    assert vs.mmd_test(np.ones(500), np.ones(7)).pvalue == 1


@pytest.mark.parametrize(
    ("y", "bandwidth", "cause"),
    [([1.0], 1, "y needs"), ([1, np.nan], 1, "NaN"), ([1, 2], 0, "bandwidth"), ([[1, 2]], 1, "y")],
)
def test_refusals(y, bandwidth, cause):
    with pytest.raises(ValueError, match=cause):
        vs.mmd2([1, 2, 3], y, bandwidth)
