"""Time on one and two threads, and peak memory, on large tables.

Each case runs in a fresh process. Memory is that process's peak, input and imports included.
The serial share is the part of the one-thread time spent outside parallel loops, by Amdahl's law
from the two times, so it also counts imbalance and contention for memory.
"""

import multiprocessing
import resource
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import vineshift as vs
from bench.accuracy.tasks import isolet_rows
from bench.data.simulated import simulated

from .clock import Row, Work, best_seconds, chosen, duration


def isolet() -> np.ndarray:
    return isolet_rows().drop(columns=["letter", "part"]).to_numpy(float)


def fit(X: np.ndarray) -> Work:
    return lambda: vs.Vine.from_data(X)


def score(n: int) -> Work:
    vine, X = vs.Vine.from_data(simulated(20_000, 20)), simulated(n, 20)
    return lambda: vine.logpdf(X)


def sample(n: int) -> Work:
    vine = vs.Vine.from_data(simulated(20_000, 20))
    return lambda: vine.sample(n)


def shift(X: np.ndarray) -> Work:
    return lambda: vs.detect_shift(X[::2], X[1::2])


def regress(X: np.ndarray, method: str = "auto") -> Work:
    """The last 2000 rows are the target: half to adapt, with 50 labels, and half to predict."""
    y = np.where(np.arange(len(X)) < len(X) - 1950, X[:, -1], np.nan)[:-1000]
    domain = np.repeat([0, -1], [len(X) - 2000, 1000])
    return lambda: vs.VineRegressor(method).fit(X[:-1000, :-1], y, domain).predict(X[-1000:, :-1])


def isolet_task() -> np.ndarray:
    X, rng = isolet(), np.random.default_rng(0)
    return np.vstack([rng.permutation(X[:3120])[:1000], rng.permutation(X[4680:])[:2000]])


CASES = {
    "fit, all of Isolet, 7797 x 617": lambda: fit(isolet()),
    "fit, 100,000 x 20": lambda: fit(simulated(100_000, 20)),
    "fit, 1,000,000 x 20": lambda: fit(simulated(1_000_000, 20)),
    "fit, 1000 x 5000": lambda: fit(simulated(1000, 5000)),
    "logpdf, 1,000,000 x 20": lambda: score(1_000_000),
    "sample, 1,000,000 x 20": lambda: sample(1_000_000),
    "detect_shift, Isolet 1000 + 1000": lambda: shift(
        np.random.default_rng(0).permutation(isolet())[:2000]
    ),
    "detect_shift, 100,000 x 20": lambda: shift(simulated(100_000, 20)),
    "detect_shift, 1,000,000 x 20": lambda: shift(simulated(1_000_000, 20)),
    "regressor, 20,000 x 20": lambda: regress(simulated(22_000, 21)),
    "regressor, 1,000,000 x 20": lambda: regress(simulated(1_002_000, 21)),
    "regressor, Isolet 1000 + 1000": lambda: regress(isolet_task()),
    "paper's regressor, Isolet 1000 + 1000": lambda: regress(isolet_task(), "paper"),
}


def measure(name: str) -> tuple[float, float, float]:
    """(seconds on one thread, seconds on two, peak megabytes)."""
    work, seconds = CASES[name](), [np.inf, np.inf]
    # In turns, so that imports and a busy spell of the machine fall on neither alone.
    for n_threads in (2, 1, 2, 1, 2):
        with vs.threads(n_threads):
            seconds[n_threads - 1] = min(seconds[n_threads - 1], best_seconds(work))
    unit = 1 if sys.platform == "darwin" else 1024
    return *seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def rows(words: Sequence[str], folder: Path) -> Iterator[Row]:
    yield "work", "one thread", "two", "serial share", "peak memory"
    for case in (case for case in CASES if chosen(case, words)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            one, two, peak = pool.submit(measure, case).result()
        serial = np.clip(2 * two / one - 1, 0, 1)
        yield case, duration(one), duration(two), f"{serial:.0%}", f"{peak:.0f} MB"
