import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.sparse.csgraph import minimum_spanning_tree

import vineshift as vs
from tests import simulate
from tests.twins import density as twins
from vineshift.pairs.fit import FittedPairs
from vineshift.vine import fitting


def tangled(n, d, rng):
    X = rng.normal(size=(n, d)) @ rng.normal(size=(d, d))
    return X + 0.3 * np.roll(X, 1, axis=1) ** 2


def labels(vine):
    return [{(frozenset(e.pair), frozenset(e.given)) for e in tree} for tree in vine.trees]


@pytest.mark.parametrize(
    ("truth", "limit"), [(simulate.gaussian, 0.01), (simulate.clayton, 0.025), (simulate.bent, 0.1)]
)
def test_error_falls_as_rows_grow(truth, limit, rng):
    test, best = truth(20_000, rng)
    losses = [
        np.mean(best - vs.Vine.from_data(truth(n, rng)[0]).logpdf(test))
        for n in (200, 2000, 20_000)
    ]
    assert losses[0] > losses[1] > losses[2] > -0.003
    assert losses[2] < limit


@given(
    st.sampled_from(["auto", "gaussian", "paper"]),
    st.integers(1, 7),
    st.integers(0, 6),
    st.integers(0, 2**32),
)
def test_kernels_follow_the_textbook_recursion(method, d, depth, seed):
    X = tangled(120, d, np.random.default_rng(seed))
    vine = vs.Vine.from_data(X, method, depth)
    vine.check()
    assert [len(tree) for tree in vine.trees] == list(range(d - 1, 0, -1))[:depth]
    assert np.quantile(np.abs(vine.logpdf(X) - twins.vine_logpdf(vine, X)), 0.9) < 1e-5


@given(st.integers(1, 8), st.integers(0, 7), st.integers(0, 2**32))
def test_rosenblatt_inverts_and_its_jacobian_is_the_density(d, depth, seed):
    rng = np.random.default_rng(seed)
    vine = vs.Vine.from_data(tangled(300, d, rng), max_trees=depth)
    U = rng.uniform(0.05, 0.95, (20, d))
    X = vine.inverse_rosenblatt(U)
    np.testing.assert_allclose(vine.rosenblatt(X), U, atol=1e-6)
    steps = 1e-7 * np.eye(d)
    slopes = [
        (vine.rosenblatt(X + h) - vine.rosenblatt(X - h))[:, j] / 2e-7 for j, h in enumerate(steps)
    ]
    assert np.median(np.abs(np.log(slopes).sum(0) - vine.logpdf(X))) < 1e-3


def test_scores_that_no_edge_needs_hold_no_stale_memory(rng, monkeypatch):
    compute, unwanted = FittedPairs.next_scores, []

    def recorded(self, edges, wanted, *clip):
        scores = compute(self, edges, wanted, *clip)
        unwanted.extend(np.delete(scores, wanted, axis=0))
        return scores

    monkeypatch.setattr(FittedPairs, "next_scores", recorded)
    vs.Vine.from_data(tangled(100, 4, rng), "paper", 3)
    assert len(unwanted) and not np.any(unwanted)


def test_paper_vine_samples_invert(rng):
    vine = vs.Vine.from_data(tangled(100, 4, rng), "paper", 3)
    U = rng.random((30, 4))
    np.testing.assert_allclose(vine.rosenblatt(vine.inverse_rosenblatt(U)), U, atol=1e-6)


def test_samples_keep_the_margins_and_the_cdf(rng):
    vine = vs.Vine.from_data(tangled(1500, 4, rng))
    sample = vine.sample(40_000, 0)
    for margin, column in zip(vine.margins, sample.T, strict=True):
        assert stats.kstest(column, margin.cdf).statistic < 0.015
    at = np.maximum(sample[:30], sample[30:60])
    np.testing.assert_allclose(vine.cdf(at), (sample[:, None] <= at).all(2).mean(0), atol=0.01)
    assert vine.cdf([[0, np.nan, np.nan, np.nan]]) == pytest.approx(
        vine.margins[0].cdf(0), abs=0.005
    )
    np.testing.assert_array_equal(sample, vine.sample(40_000, 0))
    assert vine.sample(0).shape == (0, 4)


@pytest.mark.parametrize("options", [{"method": "paper"}, {"criterion": "tau"}])
def test_first_tree_maximises_absolute_tau(options, rng):
    X = tangled(120, 9, rng)
    weight = np.abs(vs.kendall_tau(X))
    tree = vs.Vine.from_data(X, **options).trees[0]
    best = weight[minimum_spanning_tree(2 - weight).nonzero()].sum()
    assert sum(weight[edge.pair] for edge in tree) == pytest.approx(best)


@pytest.mark.parametrize("criterion", ["auto", "likelihood"])
def test_likelihood_finds_an_edge_that_tau_cannot_see(criterion, rng):
    X = rng.normal(size=(1000, 8)) + 0.5 * rng.normal(size=(1000, 1))
    X[:, 7] = X[:, 2] ** 2 + 0.2 * rng.normal(size=1000)
    assert (frozenset({2, 7}), frozenset()) in labels(vs.Vine.from_data(X, criterion=criterion))[0]


def test_depth_stops_when_trees_stop_paying(rng):
    assert len(vs.Vine.from_data(rng.normal(size=(2000, 30)).cumsum(1)).trees) <= 3
    assert len(vs.Vine.from_data(simulate.gaussian(5000, rng, d=8)[0]).trees) >= 4


def test_a_supplied_structure_is_kept(rng):
    X = tangled(200, 4, rng)
    star = [[(0, 1), (0, 2), (3, 0)], [(1, 2, [0]), (1, 3, [0])], [(2, 3, [0, 1])]]
    vine = vs.Vine.from_data(X, structure=star)
    assert [e.pair for tree in vine.trees for e in tree] == [e[:2] for tree in star for e in tree]
    assert labels(vs.Vine.from_data(X[::-1] ** 3, structure=vine.trees)) == labels(vine)
    assert np.median(np.abs(vine.logpdf(X) - twins.vine_logpdf(vine, X))) < 1e-6


@pytest.mark.parametrize(
    "structure",
    [
        [[(0, 1), (1, 2)]],
        [[(0, 1), (1, 2), (2, 0)]],
        [[(0, 1), (1, 2), (2, 9)]],
        [[(0, 1), (1, 2), (2, 3)], [(0, 3, [1]), (1, 3, [2])]],
        [(0, 1)],
        3,
    ],
)
def test_an_invalid_structure_is_refused(structure, rng):
    with pytest.raises(ValueError, match="structure"):
        vs.Vine.from_data(rng.normal(size=(30, 4)), structure=structure)


def test_tables_stay_within_their_budget(rng, monkeypatch):
    monkeypatch.setattr(fitting, "MAX_TABLE_BYTES", 8 * 2**15)
    vine = vs.Vine.from_data(tangled(2000, 6, rng), max_trees=5)
    assert 5 <= sum(len(tree.pairs.tables) for tree in vine.layers) <= 8
    assert "gaussian" in {edge.copula.family for edge in vine.trees[1]}


def test_pyvinecopulib_reads_an_asymmetric_copula(rng):
    pytest.importorskip("pyvinecopulib")
    X = np.c_[simulate.bent(1000, rng)[0], rng.normal(size=(1000, 2))]
    X[:, 3:] += X[:, :2]
    for depth in (0, 2, 4):
        vine = vs.Vine.from_data(X, max_trees=depth)
        margins = list(zip(vine.margins, X.T, strict=True))
        ours = vine.logpdf(X) - sum(margin.logpdf(x) for margin, x in margins)
        theirs = vine.to_pyvinecopulib().logpdf(np.column_stack([m.cdf(x) for m, x in margins]))
        assert np.median(np.abs(ours - theirs)) < 0.04


def test_strong_dependence_gives_no_wild_samples(rng):
    X = rng.normal(size=(300, 1)) + 0.01 * rng.standard_t(3, (300, 6))
    vine = vs.Vine.from_data(X)
    assert np.abs(vine.bank.scores(vine.inverse_rosenblatt(rng.random((200_000, 6))))).max() < 6.5


def test_spectra_give_no_wild_samples(shared_data):
    X = shared_data("tecator").filter(like="absorbance").to_numpy()
    assert (vs.Vine.from_data(X).sample(20_000, 0).std(0) < 1.5 * X.std(0)).all()
