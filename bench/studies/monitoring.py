"""`Monitor` beside river's online detectors: ``python -m bench monitoring [level|delay|time]``.

River's detectors watch one number each, so every column gets its own, at default settings and on
the reference's scale. They see the last 500 rows of the reference first.
"""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import vineshift as vs
from bench.data import load

Rng = np.random.Generator
Stream = Iterator[Any]  # the reference and then the batches: each a table, or a table and labels
BEFORE = 20  # batches without a change


def chain(rng: Rng, n: int, d: int = 10, link: float = 0.7) -> np.ndarray:
    """Normal columns, each correlated 0.7 with the one before; `link` is that of the fifth."""
    X = rng.normal(size=(n, d))
    for j in range(1, d):
        rho = link if j == 4 else 0.7
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    return X


def series(rng: Rng, n: int, memory: float = 0.9) -> np.ndarray:
    return lfilter([1], [1, -memory], chain(rng, n + 1000, 5), axis=0)[1000:]


def mixed(rng: Rng, n: int) -> pd.DataFrame:
    Z = chain(rng, n, 6)
    frame = pd.DataFrame({
        "count": rng.poisson(np.exp(Z[:, 0])), "rain": np.maximum(Z[:, 1] - 1, 0).round(1),
        "rare": Z[:, 2] > 2.5, "grade": np.array(list("abcd"))[np.digitize(Z[:, 3], [-1, 0, 2])],
        "town": [f"t{k}" for k in rng.zipf(1.5, n) % 300], "heat": Z[:, 4],
    })  # fmt: skip
    return frame.assign(heat=frame["heat"].mask(rng.random(n) < 0.3))


def cut(rows: Any, reference: int, size: int) -> Stream:
    yield rows[:reference]
    yield from (rows[start : start + size] for start in range(reference, len(rows), size))


def labelled(rng: Rng, classes: bool = False, moved: float = 0, offset: float = 0) -> Stream:
    """A fifth of a batch's rows have labels."""
    for k, X in enumerate(cut(chain(rng, 6000, 5), 1000, 100)):
        X = X + moved * (k > BEFORE)
        y = X[:, 0] + np.sin(X[:, 1]) + 0.5 * (rng.normal(size=len(X)) + offset * (k > BEFORE))
        y = np.where(y > 0, "high", "low").astype(object) if classes else y
        yield X, np.where(rng.random(len(y)) < (0.2 if k else 1), y, np.nan)


@cache
def _weeks() -> np.ndarray:
    hours = load("beijing_air_3sites").query("station == 'Gucheng'")
    hours = hours[["PM10", "SO2", "TEMP", "WSPM"]].interpolate(limit_direction="both")
    return hours.to_numpy()[: 208 * 168].reshape(208, 168, 4)


def weeks(rng: Rng, gain: float = 1) -> Stream:
    drawn = rng.permutation(_weeks())[:160]
    drawn[100 + BEFORE :, :, 3] *= gain
    return cut(drawn.reshape(-1, 4), 100 * 168, 168)


def shuffled_reference(rng: Rng) -> Stream:
    reference, *batches = cut(series(rng, 8000), 3000, 100)
    return iter([rng.permutation(reference), *batches])


def sorted_batches(rng: Rng) -> Stream:
    return (X[np.argsort(X[:, 2])] for X in cut(chain(rng, 13_000, 5), 3000, 200))


def changed(rng: Rng, change: Callable[[Rng], np.ndarray]) -> Stream:
    yield from cut(chain(rng, 3000 + 100 * BEFORE), 3000, 100)
    yield from (change(rng) for _ in range(30))


STEADY: dict[str, Callable[[Rng], Stream]] = {
    "normal, 50 batches of 100": lambda rng: cut(chain(rng, 8000), 3000, 100),
    "300 batches of one row": lambda rng: cut(chain(rng, 1300, 3), 1000, 1),
    "100 batches of 1000, 300 rows of reference": lambda r: cut(chain(r, 100_300, 4), 300, 1000),
    "100 independent columns": lambda rng: cut(rng.normal(size=(11_000, 100)), 1000, 500),
    "Cauchy columns, batches of 10": lambda r: cut(r.standard_cauchy((2000, 4)), 1000, 10),
    "counts, text, ties and gaps": lambda rng: cut(mixed(rng, 12_000), 2000, 200),
    "autocorrelation 0.9": lambda rng: cut(series(rng, 8000), 3000, 100),
    "autocorrelation 0.99": lambda rng: cut(series(rng, 13_000, 0.99), 3000, 200),
    "skewed series, batches of 10": lambda rng: cut(np.exp(series(rng, 4000) / 2), 3000, 10),
    "a series, with a shuffled reference": shuffled_reference,
    "sorted batches": sorted_batches,
    "weeks of hourly air quality": weeks,
    "with a response": labelled,
    "with classes": partial(labelled, classes=True),
}
_SEVENTH = np.arange(10) == 6
CHANGING: dict[str, Callable[[Rng], Stream]] = {
    "a mean moves 0.6 sd": partial(changed, change=lambda r: chain(r, 100) + 0.6 * _SEVENTH),
    "a mean moves 0.2 sd": partial(changed, change=lambda r: chain(r, 100) + 0.2 * _SEVENTH),
    "all means move 0.2 sd": partial(changed, change=lambda rng: chain(rng, 100) + 0.2),
    "a spread times 1.4": partial(changed, change=lambda r: chain(r, 100) * 1.4**_SEVENTH),
    "a link 0.7 to 0.5": partial(changed, change=lambda rng: chain(rng, 100, link=0.5)),
    "hourly wind times 1.6": partial(weeks, gain=1.6),
    "the response gains its noise's sd": partial(labelled, offset=1),
}


def ours(reference: Any) -> Callable[[Any], bool]:
    monitor = vs.Monitor().fit(*_arguments(reference))
    return lambda batch: monitor.update(*_arguments(batch)).any_change


def river(name: str, reference: Any) -> Callable[[Any], bool]:
    from river import drift

    def numbers(batch: Any) -> np.ndarray:
        frame = pd.DataFrame(_arguments(batch)[0]).select_dtypes(["number", "bool"]).astype(float)
        y = _arguments(batch)[1:]
        return np.column_stack([frame, *(labels for labels in y if labels.dtype == float)])

    rows = numbers(reference)
    centre, spread = np.nanmean(rows, axis=0), np.nanstd(rows, axis=0) + 1e-9
    detectors = [getattr(drift, name)() for _ in centre]

    def update(rows: np.ndarray) -> bool:
        alarm = False
        for detector, column in zip(detectors, ((rows - centre) / spread).T, strict=True):
            for value in column[column == column].tolist():
                detector.update(value)
                alarm |= detector.drift_detected
        return alarm

    update(rows[-500:])
    return lambda batch: update(batch if isinstance(batch, np.ndarray) else numbers(batch))


DETECTORS = {"Monitor": ours} | {name: partial(river, name) for name in ("ADWIN", "PageHinkley")}


def _arguments(batch: Any) -> tuple:
    return batch if isinstance(batch, tuple) else (batch,)


def first_alarm(start: Callable, stream: Stream, ignored: int = 0) -> float:
    update = start(next(stream))
    alarms = (k - ignored for k, batch in enumerate(stream, 1) if update(batch) and k > ignored)
    return next(alarms, np.inf)


def _table(cases: dict, runs: int, summary: Callable, ignored: int = 0) -> None:
    for name, draw in cases.items():
        found = {}
        for detector, start in DETECTORS.items():
            streams = (draw(np.random.default_rng(seed)) for seed in range(runs))
            found[detector] = summary([first_alarm(start, stream, ignored) for stream in streams])
        print(f"{name:45}", *(f"{k} {v:<6.3g}" for k, v in found.items()), flush=True)


def level() -> None:
    print("The share of 60 steady streams with any alarm")
    _table(STEADY, 60, lambda alarms: np.isfinite(alarms).mean())


def delay() -> None:
    print("The median of 30 delays in batches; river's alarms before the change are ignored")
    _table(CHANGING, 30, np.median, BEFORE)


def times() -> None:
    print("Milliseconds a batch, the median of 60")
    for d, size in [(10, 1), (10, 100), (10, 10_000), (617, 100)]:
        found = {}
        for name, start in DETECTORS.items():
            stream = cut(chain(np.random.default_rng(0), 3000 + 60 * size, d), 3000, size)
            update, seconds = start(next(stream)), []
            for batch in stream:
                began = time.perf_counter()
                update(batch)
                seconds.append(time.perf_counter() - began)
            found[name] = 1e3 * np.median(seconds)
        print(f"{size} x {d:<10}", *(f"{k} {v:<6.3g}" for k, v in found.items()))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {"level": level, "delay": delay, "time": times}
    for part in sys.argv[1:] or parts:
        parts[part]()
