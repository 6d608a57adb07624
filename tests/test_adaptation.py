import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import vineshift as vs
from tests.test_shift import KINDS, chain
from vineshift._data.domains import read_domains
from vineshift._recipe import recipe_for
from vineshift.adaptation.adapt import adapt_vine


def edge(vine, pair, depth=0):
    return next(e.copula for e in vine.trees[depth] if set(e.pair) == set(pair))


def paper_pair(*uniforms):
    return vs.PairCopula.from_data(np.vstack(uniforms), method="paper")


def test_the_papers_four_cases(rng):
    source, target = chain(rng, 600, 4), chain(rng, 200, 4, link=-0.3)
    target[:, 0] += 2
    model = vs.VineDensity("paper").fit(source, X_target=target)
    assert (model.shift_.changed_margins, model.shift_.changed_copulas) == ([0], [(2, 3, ())])
    pooled = [vs.Margin.from_data(x, method="paper") for x in np.r_[source, target].T]
    before, after = (vs.Margin.from_data(X[:, 0], method="paper") for X in (source, target))
    x, at = np.linspace(-1, 3, 9), rng.uniform(0.1, 0.9, (20, 1)).repeat(2, 1)
    np.testing.assert_allclose(model.vine_.margins[0].pdf(x), after.pdf(x), rtol=1e-3)
    np.testing.assert_allclose(model.vine_.margins[1].pdf(x), pooled[1].pdf(x), rtol=1e-3)
    # The unchanged copula pools rows that each went through their own domain's margin.
    shared = paper_pair(
        np.c_[before.cdf(source[:, 0]), pooled[1].cdf(source[:, 1])],
        np.c_[after.cdf(target[:, 0]), pooled[1].cdf(target[:, 1])],
    )
    replaced = paper_pair(np.c_[pooled[2].cdf(target[:, 2]), pooled[3].cdf(target[:, 3])])
    np.testing.assert_allclose(edge(model.vine_, (0, 1)).pdf(at), shared.pdf(at), rtol=1e-3)
    np.testing.assert_allclose(edge(model.vine_, (2, 3)).pdf(at), replaced.pdf(at), rtol=1e-3)


def test_the_sources_own_tree_adds_no_false_alarms(rng):
    tables = (rng.normal(size=(2, 600, 30)) for _ in range(40))
    models = (vs.VineDensity("paper").fit(a[:100], X_target=b) for a, b in tables)
    assert sum(model.shift_.changed.any() for model in models) <= 4


def test_unlabelled_rows_serve_every_factor_without_the_response(rng):
    source, target = chain(rng, 500, 3), chain(rng, 300, 3) + 3
    domains = read_domains(source[:, :2], source[:, 2], X_target=target[:, :2])
    vine, report, *_ = adapt_vine(domains, recipe_for("paper"))
    assert report.changed_margins == [0, 1]
    assert [float(m.ppf(0.5)) for m in vine.margins] == pytest.approx([3, 3, 0], abs=0.25)
    assert edge(vine, (1, 2)).tau > 0.35


def conditional(rng, n, partial):
    """Three columns; the outer two have this correlation given the middle one."""
    middle = rng.normal(size=(n, 1))
    outer = 1.5 * middle + rng.multivariate_normal([0, 0], [[1, partial], [partial, 1]], n)
    return np.c_[outer[:, 0], middle, outer[:, 1]]


def test_a_change_in_the_second_tree(rng):
    source, target = conditional(rng, 600, 0.3), conditional(rng, 300, -0.4)
    assert not vs.detect_shift(source, target).changed.any()
    assert vs.detect_shift(source, target, max_trees=2).changed_copulas == [(0, 2, (1,))]
    for method in ("paper", "auto"):
        vine = vs.VineDensity(method, 2).fit(source, X_target=target).vine_
        assert edge(vine, (0, 2), 1).tau < -0.15


def test_deeper_tests_hold_their_level_under_changed_parents(rng):
    def deeper_alarm():
        source, target = chain(rng, 500, 5), np.exp(chain(rng, 120, 5, link=0.3))
        return any(c[2] for c in vs.detect_shift(source, target, max_trees=4).changed_copulas)

    assert np.mean([deeper_alarm() for _ in range(60)]) <= 0.1


@pytest.mark.parametrize("method", ["auto", "gaussian"])
def test_adapting_beats_pooling_and_the_target_alone(rng, method):
    def draw(n, moved):
        X = chain(rng, n, link=0.2 if moved else 0.7)
        return np.exp(0.5 * X) * (1 + moved * np.arange(6) / 3)

    source, target, test = draw(1500, False), draw(40, True), draw(3000, True)
    adapted = vs.VineDensity(method).fit(source, X_target=target).score(test)
    for rows in (target, np.r_[source, target]):
        assert adapted > vs.VineDensity(method).fit(rows).score(test) + 0.1 * len(test)


def test_no_shift_costs_little_beside_pooling(rng):
    source, target, test = (chain(rng, n) for n in (1000, 50, 3000))
    adapted = vs.VineDensity().fit(source, X_target=target).score(test)
    assert adapted > vs.VineDensity().fit(np.r_[source, target]).score(test) - 0.1 * len(test)


def test_gaussian_correlation_moves_to_the_target_as_its_rows_grow(rng):
    source, target = chain(rng, 2000, 4), chain(rng, 2000, 4, link=0.3)

    def rho(m, pair):
        vine = vs.VineDensity("gaussian", 1).fit(source, X_target=target[:m]).vine_
        return np.sin(edge(vine, pair).tau * np.pi / 2)

    assert rho(3, (2, 3)) == pytest.approx(0.7, abs=0.05)
    assert rho(2000, (2, 3)) == pytest.approx(0.3, abs=0.1)
    assert rho(2000, (0, 1)) == pytest.approx(0.7, abs=0.03)


def test_a_moved_margin_keeps_the_sources_shape_and_unit_mass(rng):
    def draw(n):
        return rng.normal(size=(n, 1)) * 0.15 + rng.integers(0, 3, (n, 1))

    margin = vs.VineDensity().fit(draw(3000), X_target=draw(150) + 10).vine_.margins[0]
    x = np.linspace(-20, 40, 200_001)
    mass = integrate.trapezoid(margin.pdf(x), x)
    assert mass == pytest.approx(margin.cdf(40) - margin.cdf(-20), abs=1e-4)
    assert mass > 0.995
    assert margin.pdf(11) > 4 * margin.pdf(10.5)


def test_incomplete_target_rows_are_used(rng):
    source, target, test = chain(rng, 1000), *(np.exp(chain(rng, n)) for n in (400, 2000))
    target[10:][rng.random((390, 6)) < 0.5] = np.nan
    every, complete = (vs.VineDensity().fit(source, X_target=T) for T in (target, target[:10]))
    assert every.score(test) > complete.score(test) + 0.3 * len(test)


def test_the_closer_source_counts_for_more(rng):
    near, far, target = chain(rng, 500), chain(rng, 500, link=-0.7) + 1, chain(rng, 60)
    X, test = np.r_[far, near, target], chain(rng, 2000)
    apart = vs.VineDensity().fit(X, sample_domain=np.repeat([3, 7, -1], [500, 500, 60]))
    together = vs.VineDensity().fit(X, sample_domain=np.repeat([0, -1], [1000, 60]))
    assert apart.source_weights_[3] < 0.1 < apart.source_weights_[7] == 1
    assert apart.score(test) > together.score(test)


def frame(rng, n, sites, move=0.0):
    X = chain(rng, n, 2)
    return pd.DataFrame({"flow": X[:, 0] + move, "level": X[:, 1], "site": rng.choice(sites, n)})


def test_adapt_leaves_the_source_model_and_takes_new_levels(rng, tmp_path):
    source, target = frame(rng, 500, ["a", "b"]), frame(rng, 150, ["b", "c"], 3)
    model = vs.VineDensity().fit(source)
    before, adapted = model.score(source), model.adapt(target)
    assert (model.shift_, model.score(source)) == (None, before)
    assert adapted.shift_.changed_margins == ["flow", "site"]
    assert np.mean(adapted.sample(2000, 0)["site"] == "c") == pytest.approx(0.5, abs=0.1)
    vs.save(model, tmp_path / "with", keep_source=True)
    vs.save(adapted, tmp_path / "without")
    assert vs.load(tmp_path / "with").adapt(target).score(target) == adapted.score(target)
    assert vs.load(tmp_path / "without").score(target) == adapted.score(target)
    with pytest.raises(ValueError, match="keep_source"):
        vs.load(tmp_path / "without").adapt(target)


def test_threads_and_units_change_nothing(rng):
    source, target = chain(rng, 2000), np.exp(chain(rng, 100, link=0.2))
    one, three, scaled = (
        vs.VineDensity(n_threads=k).fit(c * source, X_target=c * target).score_samples(c * target)
        for k, c in ((1, 1.0), (3, 1.0), (1, 2.0**-60))
    )
    np.testing.assert_array_equal(one, three)
    np.testing.assert_allclose(scaled - 6 * 60 * np.log(2), one, atol=0.02)


def test_aligner_undoes_a_bent_sensor_and_nothing_else(rng):
    source, truth = chain(rng, 3000, 3), chain(rng, 2000, 3)
    target = np.c_[truth[:, 0], 50 + np.exp(truth[:, 1] / 2), 3 * truth[:, 2]]
    target[0] = np.nan
    aligner = vs.VineAligner().fit(source, X_target=target)
    aligned = aligner.transform(target)
    assert aligner.aligned_columns_ == [1, 2]
    np.testing.assert_array_equal(aligned[:, 0], target[:, 0])
    assert np.isnan(aligned[0]).all()
    assert np.abs(aligned - truth)[1:].mean(0).max() < 0.06
    assert aligner.transform([[0, 51, 60]])[0, 2] == pytest.approx(20, rel=0.15)
    assert vs.VineAligner(columns=[0, 2]).fit(source).adapt(target).aligned_columns_ == [2]


def test_aligner_restores_dependence_with_trees(rng):
    source, target = chain(rng, 2000, 4), 2 + chain(rng, 1000, 4, link=0.3)
    for max_trees, expected in ((0, 0.3), (1, 0.7)):
        aligned = vs.VineAligner(max_trees=max_trees).fit(source, X_target=target).transform(target)
        assert stats.pearsonr(*aligned.T[2:]).statistic == pytest.approx(expected, abs=0.08)
        assert np.abs(aligned.mean(0)).max() < 0.1


def test_aligner_keeps_frames_and_source_rows(rng, tmp_path):
    both = pd.concat([frame(rng, 400, ["a", "b"]), frame(rng, 400, ["b", "c"], 3)])
    aligner = vs.VineAligner()
    aligned = aligner.fit_transform(both, sample_domain=np.repeat([0, -1], 400))
    pd.testing.assert_frame_equal(aligned[:400], both[:400])
    pd.testing.assert_series_equal(aligned["site"], both["site"])
    assert abs(aligned["flow"][400:].mean()) < 0.2
    vs.save(aligner, tmp_path / "aligner")
    again = vs.load(tmp_path / "aligner").transform(both[400:][["site", "level", "flow"]])
    pd.testing.assert_frame_equal(again, aligned[400:])
    with pytest.raises(ValueError, match="site"):
        vs.VineAligner(columns=["site"]).fit(both)


kinds = st.sampled_from([kind for kind in KINDS if kind not in ("empty", "gappy", "tiny")])


@given(
    st.sampled_from([1, 3, 12, 150]),
    st.sampled_from([1, 2, 5, 40]),
    st.lists(st.tuples(kinds, kinds | st.just("gappy") | st.just("empty")), min_size=1, max_size=4),
    st.sampled_from(["auto", "paper", "gaussian"]),
    st.sampled_from([None, 0, 2]),
)
def test_any_two_tables_adapt_and_align(n, m, columns, method, max_trees):
    rng = np.random.default_rng(n + m)
    source, target = (
        np.column_stack([KINDS[kind[side]](rng, size) for kind in columns])
        for side, size in enumerate((n, m))
    )
    model = vs.VineDensity(method, max_trees).fit(source, X_target=target)
    model.vine_.check()
    model.vine_.bank.check()
    assert np.isfinite(pickle.loads(pickle.dumps(model)).score_samples(np.r_[source, target])).all()
    aligned = vs.VineAligner(method, max_trees).fit(source, X_target=target).transform(target)
    np.testing.assert_array_equal(np.isfinite(aligned), np.isfinite(target))
