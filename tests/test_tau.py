import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.sparse.csgraph import minimum_spanning_tree

import vineshift as vs
from tests.twins import density as twins
from vineshift._numerics.tau import estimated_tau, exact_tau, tau_of_pairs
from vineshift.vine.structure import maximum_spanning_trees


@given(st.integers(1, 140), st.integers(1, 9), st.sampled_from([0, 0.3]), st.integers(0, 2**32))
def test_matches_the_twin_with_ties_and_gaps(n, d, gaps, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)) + rng.normal(size=(n, 1))
    X = np.where(rng.random(d) < 0.5, X, np.round(X * rng.integers(0, 3, d)))
    X[rng.random(X.shape) < gaps] = np.nan
    np.testing.assert_allclose(vs.kendall_tau(X), twins.kendall_tau(X), atol=1e-12)


@pytest.mark.parametrize("n", [1024, 1500, 2051, 70_000])
def test_long_tables_match_scipy(n, rng):
    X = rng.normal(size=(n, 40 if n < 5000 else 3)).cumsum(1)
    X[:, 2] = X[:, 2].round(1)
    expected = [stats.kendalltau(X[:, 0], X[:, j]).statistic for j in (1, 2)]
    np.testing.assert_allclose(vs.kendall_tau(X)[0, 1:3], expected, atol=1e-12)


def test_both_routes_agree_within_groups(rng):
    columns = rng.normal(size=(9, 200)).cumsum(0).round(1)
    members, sizes = np.int32([8, 1, 3, 0, 2, 4, 5, 7]), np.int32([3, 5])
    tau = exact_tau(columns, members, sizes)
    assert tau[[1, 9 + 4]] == pytest.approx(
        tau_of_pairs(columns, np.int32([8, 0]), np.int32([1, 7]))
    )


def test_estimate_is_close_even_on_sorted_rows(rng):
    X = rng.normal(size=(20_000, 4)).cumsum(1)
    X = X[X[:, 0].argsort()]
    estimate = estimated_tau(X.T.copy(), np.arange(4, dtype=np.int32), np.int32([4]))
    np.testing.assert_allclose(estimate.reshape(4, 4), vs.kendall_tau(X), atol=0.02)


@given(st.integers(2, 30), st.integers(0, 2**32))
def test_spanning_tree_is_heaviest_even_with_zero_weights(d, seed):
    weights = np.triu(np.random.default_rng(seed).integers(0, 3, (d, d)), 1).astype(float)
    weights += weights.T
    first, second = maximum_spanning_trees(
        weights.ravel(), np.arange(d, dtype=np.int32), np.int32([d])
    )
    assert sorted(second) == list(range(1, d))
    assert (
        weights[first, second].sum() == weights[minimum_spanning_tree(9 - weights).nonzero()].sum()
    )
