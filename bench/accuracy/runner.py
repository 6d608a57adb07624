"""Choose cells, compute those that are missing, and store each as it finishes."""

import time
import traceback
import warnings
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from bench.methods import METHODS, Method

from .store import Cell, Store
from .suites import SUITES
from .tasks import Domains, Folder


@cache
def _rows(suite: str, task: str, folder: Folder) -> Any:
    return SUITES[suite].tasks[task](folder)


def plan(
    suites: Sequence[str],
    methods: Sequence[Method],
    folder: Folder = None,
    tasks: Collection[str] | None = None,
    repetitions: int | None = None,
) -> list[Cell]:
    """The cells of a run, early repetitions first, so that a partial run fills every table.

    This loads the data, so workers never race to download it.
    """

    def cells(name: str, task: str) -> Iterator[Cell]:
        suite = SUITES[name]
        for method in (m for m in methods if suite.kind in m.kinds and m.paper <= suite.paper):
            rows = _rows(name, task, folder)
            width = (rows.source if isinstance(rows, Domains) else rows).shape[1]
            if width <= (method.max_columns or width):
                count = repetitions or suite.repetitions
                runs = range(min(count, method.repetitions or count))
                for labels, repetition in product(suite.counts_for(method), runs):
                    yield Cell(method.name, name, task, labels, repetition)

    chosen = [(s, t) for s in suites for t in SUITES[s].tasks if not tasks or t in tasks]
    return sorted((c for pair in chosen for c in cells(*pair)), key=lambda c: c.repetition)


def measure(cell: Cell, method: Method, folder: Folder = None) -> dict[str, float]:
    """Score one cell. The repetition is the seed, so all methods see the same rows."""
    rng = np.random.default_rng(cell.repetition)
    trial = SUITES[cell.suite].draw(_rows(cell.suite, cell.task, folder), rng)
    problem = trial.given(cell.labels)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        start = time.process_time()
        answer = method.run(problem)
        seconds = time.process_time() - start
    values, counts = answer if isinstance(answer, tuple) else (answer, {})
    interval = [counts.pop("interval")] if "interval" in counts else []
    figures = {**counts, **trial.score(values, *interval), "seconds": seconds}
    if not np.isfinite(figures["score"]):
        raise ValueError("the score is not finite")
    return {name: float(figure) for name, figure in figures.items()}


def _attempt(cell: Cell, method: Method, folder: Folder) -> tuple[Cell, dict[str, float] | str]:
    try:
        return cell, measure(cell, method, folder)
    except Exception:  # one method's failure must not end an hour's run
        return cell, traceback.format_exc()


def run(cells: Sequence[Cell], store: Store, folder: Folder = None) -> dict[Cell, str]:
    """Fill in missing cells on the active joblib backend. Returns the failures' tracebacks."""
    missing = [cell for cell in cells if cell not in store]
    outcomes = Parallel(return_as="generator_unordered")(
        delayed(_attempt)(cell, METHODS[cell.method], folder) for cell in missing
    )
    failures = {}
    done = len(cells) - len(missing)
    for cell, outcome in tqdm(outcomes, total=len(cells), initial=done, unit="cell", mininterval=1):
        if isinstance(outcome, str):
            failures[cell] = outcome
        else:
            store.add(cell, outcome)
    return failures
