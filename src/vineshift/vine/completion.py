"""Rows whose cells are intervals or gaps: their density, and draws that complete them.

Scores are d x n, with ``lower < upper`` for an interval and NaN for a gap.
"""

import numpy as np
from numpy.typing import NDArray

from .. import _kernels
from .._runtime.batching import batches, systematic_sample
from .._runtime.threads import thread_count
from .._runtime.types import Floats
from .program import Program

GAP_PARTICLES = 64
_RUN_PARTICLES = 256  # the most that one run of the filter holds
_MOST_RUNS = 64
_PILOT_RUNS = 12
_WANTED_EFFECTIVE = 24
_CELLS_PER_CALL = 2**22


def random_keys(rng: np.random.Generator, count: int) -> NDArray[np.uint64]:
    """Seeds for the kernels' counter-based generator."""
    return np.asarray(rng.integers(2**64, size=count, dtype=np.uint64))


def log_density(
    program: Program, lower: Floats, upper: Floats, particles: int, clip: tuple[float, float]
) -> Floats:
    """The copula's log-density, with intervals and gaps integrated out.

    `particles` is how many serve a row with intervals. Every row gets the same draws, so a row's
    value depends on no other.
    """
    kernel, n_threads, (low, high) = program.kernel, thread_count(), clip
    complete = not _kernels.survey(lower.ravel(), np.inf, n_threads)[1]
    if complete and (particles == 1 or upper is lower):
        return kernel.walk(lower, upper, n_threads, low=low, high=high)[0]
    incomplete = np.isnan(lower.sum(axis=0))
    wide = (lower < upper).any(axis=0) & ~incomplete
    result = np.empty(lower.shape[1])
    for rows, count in ((~(wide | incomplete), 1), (wide, particles), (incomplete, GAP_PARTICLES)):
        if rows.any():
            cells = lower.compress(rows, axis=1), upper.compress(rows, axis=1)
            whitening = program.whitening if rows is incomplete else None
            walked = kernel.walk(*cells, n_threads, count, whitening=whitening, low=low, high=high)
            result[rows] = walked[0]
    return result


def draw(
    program: Program,
    lower: Floats,
    upper: Floats,
    rng: np.random.Generator,
    particles: int,
    runs: int = 1,
    guided: bool = True,
) -> Floats:
    """One completion of each row: the pick of `runs` filters, by how likely each found the row."""
    d, n = lower.shape
    result, step = np.empty((d, n)), max(1, _CELLS_PER_CALL // (d * runs))
    for part in batches(n, step):
        cells = lower[:, part].repeat(runs, axis=1), upper[:, part].repeat(runs, axis=1)
        log_weight, scores, _ = run_filters(program, *cells, rng, particles, 1, guided)
        if runs > 1:
            noisy = (log_weight + rng.gumbel(size=len(log_weight))).reshape(-1, runs)
            scores = scores[:, noisy.argmax(axis=1) + runs * np.arange(len(noisy))]
        result[:, part] = scores
    return result


def run_filters(
    program: Program,
    lower: Floats,
    upper: Floats,
    rng: np.random.Generator | None,
    particles: int,
    keep: int,
    guided: bool = True,
) -> tuple[Floats, Floats, Floats]:
    """(log-density, `keep` completions a row, effective particles). No `rng`: fixed draws."""
    keys = None if rng is None else random_keys(rng, lower.shape[1])
    whitening = program.whitening if guided else None
    return program.kernel.walk(
        lower, upper, thread_count(), particles=particles, keep=keep, keys=keys, whitening=whitening
    )


def effort_needed(
    program: Program, lower: Floats, upper: Floats, rng: np.random.Generator
) -> tuple[int, int]:
    """(particles, runs) for `draw` to be accurate on rows like these, from a few trial runs."""
    rows = systematic_sample(lower.shape[1], 8).repeat(_PILOT_RUNS)
    cells = lower.take(rows, 1), upper.take(rows, 1)
    log_weight, _, effective = run_filters(program, *cells, rng, _RUN_PARTICLES, 0)
    log_weight = log_weight.reshape(-1, _PILOT_RUNS)
    weight = np.exp(log_weight - log_weight.max(axis=1, keepdims=True))
    # The pick's bias falls with the effective particles, and with the runs' relative variance.
    scarcity = np.maximum(
        1 / effective.reshape(weight.shape).mean(axis=1), weight.var(axis=1) / weight.mean(1) ** 2
    )
    runs = _WANTED_EFFECTIVE * float(scarcity.mean())
    particles = int(np.clip(32 * np.ceil(runs * _RUN_PARTICLES / 32), 32, _RUN_PARTICLES))
    return particles, int(np.clip(np.ceil(runs), 1, _MOST_RUNS))
