"""The same work on other builds, each in a process of its own."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import vineshift as vs
from bench.data.simulated import simulated

from .clock import Row, best_seconds, duration


def measure() -> dict[str, float]:
    X, wide, long = simulated(5000, 12), simulated(1000, 200), simulated(50_000, 12)
    vine, regressor = vs.Vine.from_data(X), vs.VineRegressor()
    work = {
        "fit a vine, 5000 x 12": partial(vs.Vine.from_data, X),
        "fit one tree, 1000 x 200": partial(vs.Vine.from_data, wide, max_trees=1),
        "score 50,000 rows": partial(vine.logpdf, long),
        "sample 50,000 rows": partial(vine.sample, 50_000),
        "Kendall's tau, 1000 x 200": partial(vs.kendall_tau, wide),
        "detect_shift, 2500 + 2500 x 12": partial(vs.detect_shift, X[::2], X[1::2]),
        "fit a regressor, 5000 x 11": partial(regressor.fit, X[:, 1:], X[:, 0]),
        "predict 50,000 rows": partial(regressor.predict, long[:, 1:]),
    }
    with vs.threads(2):
        return {name: best_seconds(call, 0.5, least=3) for name, call in work.items()}


def _on(build: str | None) -> dict[str, float]:
    python, settings = sys.executable, {}
    if build and Path(build).is_dir():
        python, settings = f"{build}/env/bin/python", {"PYTHONPATH": f"{build}/site"}
    elif build:
        settings = {"VINESHIFT_INSTRUCTIONS": build}
    return json.loads(subprocess.check_output([python, "-m", __name__], env=os.environ | settings))


def rows(words: Sequence[str], folder: Path) -> Iterator[Row]:
    yield "work", vs.instruction_set, *(Path(build).name for build in words)
    # In turns, so that a busy spell of the machine falls on no build alone.
    turns = [[_on(build) for build in (None, *words)] for _ in range(3)]
    own, *others = (
        {name: min(run[name] for run in runs) for name in runs[0]}
        for runs in zip(*turns, strict=True)
    )
    for name, seconds in own.items():
        yield name, duration(seconds), *(f"{other[name] / seconds:.2f}" for other in others)


if __name__ == "__main__":
    print(json.dumps(measure()))
