"""False alarms and power of the shift tests, beside hyppo's MMD and Kolmogorov-Smirnov with Holm.

Run as ``python -m bench shift_power [--runs N]``. Each figure is the share of runs with any alarm
at level 0.05. CPU time is per call, on however many threads the environment allows.
"""

import argparse
import time
from collections.abc import Callable
from functools import cache

import numpy as np
from hyppo.ksample import MMD
from scipy import stats

import vineshift as vs
from bench.data import load
from bench.studies.monitoring import chain

ALPHA = 0.05
Rng = np.random.Generator
Pair = tuple[np.ndarray, np.ndarray]


def clayton(rng: Rng, n: int) -> np.ndarray:
    frailty = rng.gamma(1 / 3, size=(n, 1))
    return stats.norm.ppf((1 + rng.exponential(size=(n, 2)) / frailty) ** (-1 / 3))


@cache
def wine() -> np.ndarray:
    return load("wine_quality").query("color == 'white'").drop(columns="color").to_numpy(float)


@cache
def days() -> np.ndarray:
    hours = load("beijing_air_3sites").query("station == 'Guanyuan'")
    hours = hours[["PM2.5", "NO2", "O3", "WSPM"]].interpolate(limit_direction="both").to_numpy()
    return hours.reshape(-1, 24, 4)


def wine_halves(rng: Rng) -> Pair:
    rows = rng.permutation(wine())
    return rows[:500], rows[500:700]


def random_days(rng: Rng, wind: float = 1.0) -> Pair:
    hours = rng.permutation(days())[:45].reshape(-1, 4)
    return hours[:720], hours[720:] * [1, 1, 1, wind]


def by_first_column(*tables: np.ndarray) -> Pair:
    source, target = (X[np.argsort(X[:, 0])] for X in tables)
    return source, target


SIXTH = np.eye(10)[6]
CASES: dict[str, Callable[[Rng], Pair]] = {
    "no shift": lambda r: (chain(r, 500), chain(r, 200)),
    "no shift, 20 target rows": lambda r: (chain(r, 500), chain(r, 20)),
    "no shift, tied wine rows": wine_halves,
    "no shift, hourly air quality": random_days,
    "one mean moved 0.4 sd": lambda r: (chain(r, 500), chain(r, 200) + 0.4 * SIXTH),
    "the same, rows sorted": lambda r: by_first_column(chain(r, 500), chain(r, 200) + 0.4 * SIXTH),
    "every mean moved 0.15 sd": lambda r: (chain(r, 500), chain(r, 200) + 0.15),
    "one spread times 1.4": lambda r: (chain(r, 500), chain(r, 200) * (1 + 0.4 * SIXTH)),
    "one link 0.7 to 0.3": lambda r: (chain(r, 500), chain(r, 200, link=0.3)),
    "same tau, other tail": lambda r: (clayton(r, 500), -clayton(r, 200)),
    "hourly air quality, wind doubled": lambda r: random_days(r, 2.0),
}


def hyppo_alarm(source: np.ndarray, target: np.ndarray) -> bool:
    scale = np.r_[source, target].std(0)
    return MMD().test(source / scale, target / scale, auto=True).pvalue <= ALPHA


def holm_alarm(source: np.ndarray, target: np.ndarray) -> bool:
    """Holm's rule rejects something exactly when its first step does."""
    return stats.ks_2samp(source, target).pvalue.min() * source.shape[1] <= ALPHA


TESTS: dict[str, Callable[[np.ndarray, np.ndarray], bool]] = {
    "`detect_shift`": lambda s, t: vs.detect_shift(s, t, ALPHA).changed.any(),
    "`mmd_test`": lambda s, t: vs.mmd_test(s, t).pvalue <= ALPHA,
    "hyppo MMD": hyppo_alarm,
    "KS + Holm": holm_alarm,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs = parser.parse_args().runs
    for test in TESTS.values():  # hyppo compiles on first use
        test(*CASES["no shift"](np.random.default_rng(0)))
    print("| case |", " | ".join(TESTS), "|\n|---|" + "---|" * len(TESTS))
    seconds = np.zeros(len(TESTS))
    for case, draw in CASES.items():
        alarms = np.zeros(len(TESTS))
        for seed in range(runs):
            tables = draw(np.random.default_rng(seed))
            for column, test in enumerate(TESTS.values()):
                start = time.process_time()
                alarms[column] += test(*tables)
                seconds[column] += time.process_time() - start
        print(f"| {case} |", " | ".join(f"{a / runs:.2f}" for a in alarms), "|", flush=True)
    print(
        "| CPU ms a call |", " | ".join(f"{1e3 * s / runs / len(CASES):.1f}" for s in seconds), "|"
    )


if __name__ == "__main__":
    main()
