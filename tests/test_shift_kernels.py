import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.twins import shift as twin
from vineshift import _kernels
from vineshift.shift import features
from vineshift.shift.binning import Bins
from vineshift.shift.evidence import Evidence, tail_probability

PAIR = np.array([[0, 1]], np.int32)
sizes = st.integers(12, 400)


def ranked(values, n):
    return _kernels.rank_domains(values, np.argsort(values), n, 1)


def stacked(n, m, gaps=0.0, decimals=9):
    rng = np.random.default_rng(n + m)
    values = (rng.normal(size=(2, n + m)) + rng.normal(size=n + m)).round(decimals)
    return np.where(rng.random(values.shape) < gaps, np.nan, values)


@given(sizes, sizes, st.sampled_from([0, 0.2]), st.sampled_from([0, 9]))
def test_ranks(n, m, gaps, decimals):
    values = stacked(n, m, gaps, decimals)
    ranks, tied, bins, counts, quartiles, medians = (out[0] for out in ranked(values, n))
    np.testing.assert_allclose(bins, twin.rank_bins(values[0]), atol=1)
    for side, rows in enumerate((slice(n), slice(n, None))):
        x = values[0, rows]
        present = ~np.isnan(x)
        assert (ranks[rows][~present] == -1).all()
        assert sorted(ranks[rows][present]) == list(range(present.sum()))
        np.testing.assert_array_equal(np.sort(x)[ranks[rows][present]], x[present])
        np.testing.assert_array_equal(tied[rows][present], stats.rankdata(x[present], "min") - 1)
        np.testing.assert_array_equal(counts[side], np.bincount(bins[rows], minlength=129))
        np.testing.assert_allclose(quartiles[side], np.nanpercentile(x, [0, 25, 50, 75, 100]))
        np.testing.assert_array_equal(medians[side], twin.bin_medians(x, bins[rows]))


@given(sizes)
def test_scan_of_stretches(n):
    rng = np.random.default_rng(n)
    bins, scores = rng.integers(0, 129, (1, n + 5), np.uint8), rng.normal(size=(1, 1, 129))
    scores[0, 0, ::9] = np.nan
    sums, counts = _kernels.scan_stretches(bins, 5, scores, 4, 1)
    series = scores[0, 0, bins[0, 5:]]
    assert counts == np.sum(series == series)
    np.testing.assert_allclose(sums[0, 0], twin.largest_stretches(series, 4), atol=1e-9)


@given(sizes, sizes, st.sampled_from([0, 0.1]))
def test_pair_moments_and_block_sums(n, m, gaps):
    values, tables = stacked(n, m, gaps), features.pair_tables()
    ranks = ranked(values, n)[0]
    complete, target = ~np.isnan(values).any(0), np.arange(n + m) >= n
    sides = [complete & ~target, complete & target]
    means, parts = zip(*(twin.pair_influences(*values[:, s], tables) for s in sides), strict=True)
    influences = np.vstack(parts)
    found = [out[0] for out in _kernels.pair_moments(ranks, n, PAIR, tables, 1)]
    assert list(found[0]) == [side.sum() for side in sides]
    np.testing.assert_allclose(found[1], means, atol=1e-6)
    np.testing.assert_allclose(found[2], influences.T @ influences, rtol=1e-4, atol=1e-2)
    cubes = np.sum((influences @ (means[1] - means[0])) ** 3)
    assert found[3] == pytest.approx(cubes, rel=1e-3, abs=1e-4)
    block = (np.arange(n + m) % 3).astype(np.int32)
    expected = np.eye(3)[block[complete]].T @ np.c_[influences, np.ones(len(influences))]
    sums = _kernels.pair_block_sums(ranks, n, PAIR, tables, block, 3, 1)[0]
    np.testing.assert_allclose(sums, expected, atol=1e-3)


def test_resamples_are_embeddings_of_random_subsets(rng):
    values, tables = stacked(500, 30), features.pair_tables()
    ranks = ranked(values, 500)[0]
    draws = _kernels.pair_resamples(ranks, 500, PAIR, tables, 2000, 1)[0]
    pooled = (ranks + 0.5) / np.repeat([500, 30], [500, 30]) + np.arange(530) * 1e-9
    np.testing.assert_allclose(draws[0], twin.pair_influences(*pooled, tables)[0], atol=2e-3)
    subsets = (pooled[:, rng.choice(530, 30, replace=False)] for _ in range(600))
    expected = np.array([twin.pair_influences(*subset, tables)[0] for subset in subsets])
    np.testing.assert_allclose(draws[1:].mean(0), expected.mean(0), atol=0.02)
    np.testing.assert_allclose(draws[1:].std(0), expected.std(0), rtol=0.15)


@given(sizes)
def test_serial_scores_and_margin_block_sums(n):
    rng = np.random.default_rng(n)
    bins, by_bin = rng.integers(0, 128, (1, n + 5), np.uint8), rng.normal(size=(1, 256))
    scores = _kernels.serial_scores(bins, 5, n + 5, by_bin, 7, 1)[0, 0]
    np.testing.assert_allclose(scores, twin.serial_scores(by_bin[0, bins[0, 5:]], 7), atol=1e-9)
    table, block = rng.normal(size=(1, 129, 3)), rng.integers(0, 4, n + 5, np.int32)
    sums = _kernels.margin_block_sums(bins, table, block, 4, 1)[0]
    np.testing.assert_allclose(sums, np.eye(4)[block].T @ table[0, bins[0]], atol=1e-9)


@pytest.mark.parametrize("n", [8, 20, 129, 1000])
def test_copies_of_a_column_embed_alike_at_any_size(n):
    mean = twin.pair_influences(*[np.arange(n, dtype=float)] * 2, features.pair_tables())[0]
    found = features.as_correlations(mean[None, None], np.array([n])).reshape(4, 4)
    np.testing.assert_allclose(found, np.diag(features.pair_weights()[:4]), atol=1e-9)


def test_tail_of_a_weighted_chi_square(rng):
    weights = 0.55 ** np.arange(6)
    levels = np.array([0.3, 0.05, 1e-3])
    lengths = np.quantile(rng.chisquare(1, (1_000_000, 6)) @ weights, 1 - levels)
    differences = np.sqrt(lengths)[:, None] * np.eye(6)[0]
    found = tail_probability(differences, np.tile(np.diag(weights), (3, 1, 1)), np.zeros(3))
    np.testing.assert_allclose(found, levels, rtol=0.15)


def test_adjustment_for_many_tests():
    pvalues, rows = np.array([0.04, 0.01, 0.011, 0.5, 1.0]), np.ones((5, 2))
    evidence = Evidence(pvalues, np.zeros(5), np.array([1, 1, 1, 1, np.inf]), rows, rows)
    np.testing.assert_allclose(evidence.adjusted(), [0.08, 0.04, 0.04, 0.5, 1])
    expected = stats.false_discovery_control(pvalues[:4])
    np.testing.assert_allclose(evidence.adjusted("fdr"), [*expected, 1])


def test_kernels_refuse_indices_outside_their_arrays():
    ranks, tables = np.zeros((1, 20), np.int32), features.pair_tables()
    with pytest.raises(ValueError, match="permutation"):
        _kernels.rank_domains(np.zeros((1, 3)), np.array([[0, 2, 2]]), 1, 1)
    with pytest.raises(ValueError, match="outside"):
        _kernels.pair_moments(ranks, 10, PAIR, tables, 1)
    with pytest.raises(ValueError, match="outside"):
        _kernels.pair_block_sums(ranks, 10, 0 * PAIR, tables, np.full(20, 2, np.int32), 2, 1)


@given(sizes, st.sampled_from([0, 1, 9]))
def test_fixed_bins_match_their_twin_and_keep_ties_whole(n, decimals):
    values = stacked(n, 300, 0.1, decimals)
    bins = Bins.of(values[:, :n].copy())
    np.testing.assert_array_equal(bins(values), twin.bin_columns(values, bins.edges))
    known = values[:, :n]
    np.testing.assert_array_equal(bins(known.astype(np.float32).astype(float)), bins(known))
    assert not np.isin(bins(known), (0, twin.BINS - 1)).any()


@given(st.integers(8, 64), st.sampled_from([0, 0.3]), st.sampled_from([0, 9]))
def test_block_correlations_match_their_twin(length, gaps, decimals):
    values, table = stacked(length, 2 * length + 3, gaps, decimals), features.eigenfunctions()
    table = table[:, :2].T.copy()
    found = _kernels.block_correlations(values, PAIR, np.array([6], np.int32), length, table, 1)
    blocks = np.split(values[:, : 3 * length], 3, axis=1)
    expected = [twin.block_correlations(*block, 6, table) for block in blocks]
    np.testing.assert_allclose(found[0], expected, atol=1e-9)
