"""Processes and threads give the serial result, bit for bit."""

import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, Event

import numpy as np
import pytest
from joblib import Parallel, delayed
from threadpoolctl import threadpool_info, threadpool_limits

import vineshift as vs
from vineshift._runtime.blas import thread_limits
from vineshift._runtime.tasks import together
from vineshift._runtime.threads import thread_count

from .jobs import METHODS, fit_and_apply, output, rows


@pytest.fixture(scope="module")
def serial():
    """This also starts OpenMP's threads, after which an unprepared fork hangs."""
    return {name: fit_and_apply(name) for name in METHODS}


def assert_serial(results, serial):
    for name, result in zip(METHODS, results, strict=True):
        np.testing.assert_array_equal(result, serial[name], err_msg=name)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("start", multiprocessing.get_all_start_methods())
def test_worker_processes(serial, start):
    with multiprocessing.get_context(start).Pool(2 if start == "fork" else 1) as pool:
        assert_serial(pool.map_async(fit_and_apply, METHODS).get(timeout=120), serial)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_joblib(serial, backend):
    assert_serial(Parallel(2, backend)(delayed(fit_and_apply)(name) for name in METHODS), serial)


@pytest.mark.parametrize("name", METHODS)
def test_threads_share_one_fitted_model(name):
    """The shared model is fresh, so the threads also race to fill its caches."""
    alone, shared = (getattr(vs, name)().fit(*rows(name, 200)) for _ in range(2))
    barrier = Barrier(4)

    def use(model, seed):
        if model is shared:
            barrier.wait(timeout=60)
        X, y = rows(name, 3000, seed, seed)
        adapted = model.adapt(X[:60]) if y is None else model.adapt(X[:60], y[:60])
        return output(model, X), output(adapted, X)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(use, [shared] * 4, range(4)))
    for seed, result in enumerate(results):
        np.testing.assert_array_equal(result, use(alone, seed))


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_a_limit_that_another_thread_holds_changes_no_bits(serial):
    def during_work():
        with thread_limits(None):
            return blas_threads()

    before = blas_threads()
    with threadpool_limits(3, "blas"), ThreadPoolExecutor(1) as pool:
        assert pool.submit(during_work).result() == {1}
        assert_serial(pool.map(fit_and_apply, METHODS), serial)
        assert blas_threads() == {3}
    assert blas_threads() == before


def test_a_limit_that_ends_during_a_call_is_not_put_back():
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        limit, work = threadpool_limits(3, "blas"), thread_limits(None)
        pool.submit(work.__enter__).result()
        limit.restore_original_limits()
        pool.submit(work.__exit__, None, None, None).result()
        assert blas_threads() == {2}


def test_another_thread_can_still_limit_blas_after_a_fit(serial):
    def limited():
        with threadpool_limits(1, "blas"):
            return blas_threads()

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(limited).result() == {1}


def test_a_task_gets_the_threads_that_finished_ones_left():
    counts, first_done = [], Event()

    def long():
        counts.append(thread_count())
        first_done.set()
        while thread_count() < 6:
            time.sleep(0.001)
        return thread_count()

    with vs.threads(6):
        assert together(long, first_done.wait) == [6, True]
    assert counts == [3]


def test_a_failed_task_stops_the_others_at_their_next_kernel():
    def endless():
        while thread_count():
            time.sleep(0.001)

    with vs.threads(2), pytest.raises(ZeroDivisionError):
        together(lambda: 1 / 0, endless)
