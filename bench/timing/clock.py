"""How work is timed, and how a time is written."""

import time
from collections.abc import Callable, Sequence

Work = Callable[[], object]
Row = Sequence[object]


def best_seconds(work: Work, budget: float = 1.0, least: int = 1) -> float:
    """The fastest of as many runs as start within the budget, up to 200."""
    times: list[float] = []
    while len(times) < least or (sum(times) < budget and len(times) < 200):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def duration(seconds: float) -> str:
    for unit, name in ((1, "s"), (1e-3, "ms")):
        if seconds >= 0.9995 * unit:
            return f"{seconds / unit:.3g} {name}"
    return f"{seconds * 1e6:.3g} µs"


def chosen(name: str, words: Sequence[str]) -> bool:
    return not words or any(word in name for word in words)
