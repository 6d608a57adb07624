"""Threads, interrupts and memory."""

import gc
import os
import pickle
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import vineshift as vs
from tests import simulate
from vineshift import _kernels
from vineshift._runtime.threads import thread_count

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and resource limits")


def run(program, **environment):
    result = subprocess.run(
        [sys.executable, "-c", program],
        capture_output=True,
        text=True,
        env=os.environ | environment,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("method", ["auto", "gaussian", "paper"])
def test_thread_count_changes_no_bit(method):
    frame = simulate.mixed_frame(300 if method == "paper" else 5000, np.random.default_rng(0))
    frame.loc[::7, "level"] = np.nan

    def results(n_threads):
        with vs.threads(n_threads):
            vine = vs.Vine.from_data(frame, method, 3)
            drawn = vine.sample(10, 0, given={"flag": True, "rain": 0.4})["level"]
            tau = vs.kendall_tau(frame.dropna()).ravel()
            return np.r_[vine.logpdf(frame[:40]), vine.sample(300, 0)["level"], drawn, tau]

    serial = results(1)
    for n_threads in (2, 5):
        np.testing.assert_array_equal(results(n_threads), serial)


@pytest.mark.skipif(not vs.has_openmp, reason="built without OpenMP")
def test_threadpoolctl_and_n_threads_are_obeyed():
    with threadpool_limits(3, "openmp"):
        assert thread_count() == 3
        with vs.threads(1):
            assert thread_count() == 1
        assert thread_count() == 3
    with pytest.raises(ValueError, match="n_threads"), vs.threads(0):
        pass


@linux_only
def test_one_thread_starts_no_other():
    program = """
import os, numpy as np, vineshift as vs
before = len(os.listdir("/proc/self/task"))
X = np.random.default_rng(0).random((5000, 10))
with vs.threads(1):
    vs.Vine.from_data(X).logpdf(X)
assert len(os.listdir("/proc/self/task")) == before
"""
    run(program, OMP_NUM_THREADS="4")


def test_the_core_imports_only_numpy_and_scipy():
    program = """
import sys, numpy as np, vineshift as vs
X = np.random.default_rng(0).random((50, 3))
vs.Vine.from_data(X).sample(2)
assert "threadpoolctl" not in sys.modules
vs.detect_shift(X, X)
assert not {"sklearn", "pandas", "matplotlib", "tqdm"} & set(sys.modules)
"""
    run(program)


def test_global_state_is_left_alone(rng):
    def state():
        return pickle.dumps(np.random.get_state()), dict(os.environ), np.geterr()  # noqa: NPY002

    X, before = rng.normal(size=(200, 3)), state()
    vs.VineDensity().fit(X, X_target=X[:30] + 1).sample(5)
    vs.VineRegressor().fit(X[:, 1:], X[:, 0]).sample_y(X[:3, 1:])
    assert state() == before


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
@pytest.mark.parametrize("estimator", [vs.VineDensity, vs.VineRegressor])
def test_an_interrupted_fit_leaves_the_estimator_as_it_was(estimator, rng):
    X = rng.normal(size=(3000, 300)).cumsum(1)
    model = estimator("paper", 3).fit(X[:100, :3], X[:100, 3])
    before = dict(vars(model))
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            model.fit(X, X[:, 0])
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
    assert vars(model) == before


def test_a_failed_allocation_is_a_memory_error():
    with pytest.raises(MemoryError):
        _kernels.uniforms(np.zeros(2**20, np.uint64), 2**35, 1)


def test_fits_leak_no_memory(rng):
    """Kernels allocate through NumPy alone, which tracemalloc sees."""
    frame = simulate.mixed_frame(60, rng)[["level", "flag", "rain"]].to_numpy(float)

    def held_after(count):
        for _ in range(count):
            vs.Vine.from_data(frame).sample(3, 0, given={1: 1.0})
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        assert -held_after(40) + held_after(100) < 30_000
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(vs.instruction_set not in ("AVX2", "AVX-512"), reason="there is no lower set")
def test_a_lower_instruction_set_can_be_asked_for_and_gives_the_same_density():
    X = np.random.default_rng(0).normal(size=(300, 3)).cumsum(1) ** 3
    program = f"""
import numpy as np, vineshift as vs
assert vs.instruction_set == "SSE2"
X = np.random.default_rng(0).normal(size=(300, 3)).cumsum(1) ** 3
assert abs(vs.Vine.from_data(X).logpdf(X).mean() - {vs.Vine.from_data(X).logpdf(X).mean()}) < 1e-3
"""
    run(program, VINESHIFT_INSTRUCTIONS="SSE2")
    with pytest.raises(AssertionError, match="must be SSE2 or AVX2, got 'sse'"):
        run("import vineshift", VINESHIFT_INSTRUCTIONS="sse")


@pytest.mark.skipif(not hasattr(sys, "setdlopenflags"), reason="needs dlopen")
def test_a_host_may_load_extensions_with_global_symbols():
    run("""
import os, sys, numpy as np
sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)
from vineshift import _kernels, _learners
assert _learners.impute and _kernels.ndtri
""")
