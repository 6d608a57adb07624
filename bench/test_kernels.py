"""Each kernel beside its NumPy or SciPy twin: pytest bench/test_kernels.py"""

import numpy as np
import pytest
from scipy import special, stats

import vineshift as vs
from bench.data.simulated import simulated
from tests.twins import density as twins
from tests.twins import shift as shift_twins
from vineshift import _kernels
from vineshift._runtime.threads import thread_count
from vineshift.pairs.bank import HFUNC

COVARIANCE = np.array([[0.12, 0.05], [0.05, 0.2]])


def contenders(n):
    """Name to (kernel, twin), for n rows."""
    X = simulated(n, 20)
    u = stats.rankdata(X[:, :2], axis=0) / (n + 1)
    z, many, x = special.ndtri(u), np.random.default_rng(0).random(100 * n), X[:, 0]
    exact = vs.PairCopula.from_data(u, "paper", COVARIANCE)
    bank = vs.PairCopula.from_data(stats.rankdata(np.c_[x, x**2 + X[:, 1]], axis=0) / (n + 1)).bank
    margin, column = vs.Margin.from_data(x).bank, np.tile(x, 100)

    def bisect():
        low, high = np.zeros(n), np.ones(n)
        for _ in range(8):  # far coarser than the kernel, and still far slower
            middle = (low + high) / 2
            below = twins.kde_copula_hfunc1(z, COVARIANCE, np.c_[u[:, 0], middle]) < u[:, 1]
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        return low

    return {
        "normal cdf": (lambda: _kernels.ndtr(column, thread_count()), lambda: special.ndtr(column)),
        "normal quantile": (
            lambda: _kernels.ndtri(many, thread_count()),
            lambda: special.ndtri(many),
        ),
        "marginal KDE": (
            lambda: vs.Margin.from_data(x, method="paper").cdf(x),
            lambda: twins.marginal_kde(x, 0.3, x),
        ),
        "margin lookup": (
            lambda: margin.cells(column[:, None]),
            lambda: twins.margin_score(margin.knots, column),
        ),
        "exact density": (
            lambda: exact.logpdf(u),
            lambda: twins.kde_copula_logpdf(z, COVARIANCE, u),
        ),
        "exact h": (lambda: exact.hfunc1(u), lambda: twins.kde_copula_hfunc1(z, COVARIANCE, u)),
        "exact inverse h": (lambda: exact.hinv1(u), bisect),
        "table h": (
            lambda: bank.evaluate(0, 0, HFUNC, z, True),
            lambda: twins.table_score(bank.parameters[0], bank.tables[0, 0], *z.T),
        ),
        "pair fit": (lambda: vs.PairCopula.from_data(u), lambda: twins.stacked_copula_gain(z, 0.3)),
        "MMD sums": (lambda: vs.mmd2(z, u, 1.0), lambda: shift_twins.mmd2(z, u, 1.0)),
        "tau": (
            lambda: vs.kendall_tau(X),
            lambda: [stats.kendalltau(X[:, a], X[:, b]) for a in range(20) for b in range(a)],
        ),
    }


@pytest.fixture(scope="module", params=[200, 2000], ids=["small", "large"])
def work(request):
    return request.param, contenders(request.param)


@pytest.mark.parametrize("side", [0, 1], ids=["kernel", "twin"])
@pytest.mark.parametrize("name", contenders(200))
@pytest.mark.benchmark(max_time=0.3, min_rounds=3)
def test_kernel(benchmark, work, name, side):
    n, functions = work
    benchmark.group = f"{name}, {n} rows"
    result = benchmark(functions[name][side])
    assert result is not None
