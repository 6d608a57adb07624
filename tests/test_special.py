import numpy as np
import pytest
from scipy import special

from vineshift import _kernels


def test_normal_cdf_keeps_relative_precision_in_the_tail():
    z = np.linspace(-37, 8, 20_001)
    np.testing.assert_allclose(_kernels.ndtr(z), special.ndtr(z), rtol=1e-12)


def test_normal_quantile():
    p = np.r_[np.logspace(-299, -1, 5000), np.linspace(0.1, 0.9, 999), 1 - np.logspace(-15, -1, 99)]
    np.testing.assert_allclose(_kernels.ndtri(p), special.ndtri(p), rtol=2e-11, atol=1e-15)


def test_ends_are_finite_and_gaps_stay_gaps():
    low, high, gap = _kernels.ndtri([0, 1, np.nan])
    assert -38 < low == -high < -37
    assert np.isnan(gap)
    assert np.isnan(_kernels.ndtr(np.nan))


def test_shape_and_layout_are_kept(rng):
    z = rng.normal(size=(7, 5, 3))
    for view in (z, z.T, z[::2, ::-1], z[:0]):
        np.testing.assert_allclose(_kernels.ndtr(view), special.ndtr(view), rtol=1e-13)


def test_intervals_split_by_probability(rng):
    lower, upper = np.sort(rng.normal(scale=2, size=(2, 500)).clip(-5, 5), axis=0)
    upper, share = upper + 1e-3, rng.random(500)
    log_mass, inside = _kernels.split_normal_intervals(lower, upper, share)
    mass = special.ndtr(upper) - special.ndtr(lower)
    np.testing.assert_allclose(np.exp(log_mass), mass, rtol=1e-6)
    np.testing.assert_allclose(inside, special.ndtri(special.ndtr(lower) + share * mass), atol=1e-4)


def test_noise_is_uniform_and_differs_by_key():
    u = _kernels.uniforms(np.arange(3, dtype=np.uint64), 50_000, 2)
    assert 0 < u.min() < u.max() < 1
    assert np.abs(np.sort(u) - np.linspace(0, 1, 50_000)).max() < 0.01
    assert np.abs(np.corrcoef(np.r_[u[:, 1:], u[:, :-1]]) - np.eye(6)).max() < 0.02


def test_kernels_refuse_indices_out_of_range():
    columns, ints = np.zeros((2, 10)), lambda *values: np.array(values, np.int32)
    with pytest.raises(ValueError, match="outside"):
        _kernels.tau_by_planes(columns, ints(0, 2), ints(2), ints(1), 1)
    with pytest.raises(ValueError, match="outside"):
        _kernels.fit_pairs(columns, ints(0), ints(-1), None, 0, np.ones(1), 2, 0.0, 1)
    with pytest.raises(ValueError, match="square"):
        _kernels.spanning_forest(np.zeros(3), ints(2))


@pytest.mark.parametrize("n", [1, 8192, 8193, 3_000_001])
def test_survey_sees_the_first_and_last_value(n):
    for place in (0, -1):
        for value, expected in [(1, (False, False)), (-3, (True, False)), (np.nan, (False, True))]:
            values = np.zeros(n)
            values[place] = value
            assert _kernels.survey(values, 2, 2) == expected
