"""Conditional sampling and imputation, on the data's scale."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._data.columns import Labels, plain
from .._data.schema import Schema
from .._runtime.batching import batches
from .._runtime.checks import as_floats, check_range
from .._runtime.types import Flags, Floats
from ..margins.bank import FAR, MarginBank
from . import completion
from .program import Program

# A margin passes this normal score once in ten million draws. Dozens of near-copies in a deep vine
# can egg each other on past it more often, and a power-law tail would make that an absurd value.
WILD = 5.2
_IMPUTE_PARTICLES = 127  # odd, so that the median is a draw
_IMPUTE_CELLS = 2**22


class Parts(NamedTuple):
    """What conditioning needs of a vine."""

    schema: Schema
    bank: MarginBank
    program: Program
    program_starting: Callable[[frozenset[int]], Program]  # with these columns as early as can be


def is_unseen(bank: MarginBank, j: int, codes: Floats) -> Flags:
    """Which cells have a level that no training row had, though the column's type may list it."""
    return ~(np.isin(codes, bank.atoms(j)) | np.isnan(codes))


def sample_given(vine: Parts, n: int, given: Any, rng: np.random.Generator) -> Floats:
    if not isinstance(given, Mapping):
        raise ValueError(f"given must be a dict from column to value; got {type(given).__name__}")
    known = {
        (j := vine.schema.position(column, "given")): _read_given(vine, j, value, n)
        for column, value in given.items()
    }
    d = len(vine.bank)
    rows = np.full((max(map(len, known.values())), d), np.nan)
    for j, values in known.items():
        rows[:, j] = values
    if not n:
        return np.empty((0, d))
    lower, upper, log_density = vine.bank.cells(rows)
    if np.isinf(log_density).any():
        raise ValueError("given has a value outside its column's bounds")
    program = vine.program_starting(frozenset(known))
    leading = set(program.order[: len(known)].tolist()) == known.keys()
    if leading and (len(known) == 1 or not (lower < upper).any()):
        particles, runs, guided = 1, 1, False
    else:
        (particles, runs), guided = completion.effort_needed(program, lower, upper, rng), True
    cells = np.broadcast_to(lower, (d, n)), np.broadcast_to(upper, (d, n))
    values = _values(vine, completion.draw(program, *cells, rng, particles, runs, guided), lower)
    for j, column in known.items():
        values[:, j] = column
    return values


def _values(vine: Parts, scores: Floats, known: Floats) -> Floats:
    """Drawn scores as values: no wilder than `WILD`, or than the row's known cells are."""
    limit = np.where(np.abs(known) < FAR, np.abs(known) + 1, 0).max(axis=0).clip(WILD)
    return vine.bank.values(scores.clip(-limit, limit))


def _read_given(vine: Parts, j: int, value: Any, n: int) -> Floats:
    name = f"given[{vine.schema.names[j]!r}]"
    if category := vine.schema.category_of.get(j):
        labels = [plain(label) for label in np.atleast_1d(np.asarray(value, dtype=object))]
        value = category.encode(Labels(np.arange(len(labels)), labels), unseen=-1.0)
        if (unseen := is_unseen(vine.bank, j, value)).any():
            raise ValueError(
                f"{name} is {labels[unseen.argmax()]!r}, a level that training never saw"
            )
    values = np.atleast_1d(check_range(as_floats(value, name), name))
    if values.shape not in ((1,), (n,)) or np.isnan(values).any():
        raise ValueError(f"{name} must be one value or {n} values, with none missing")
    return values


def impute(vine: Parts, values: Floats, rng: np.random.Generator | None) -> Floats:
    for j in vine.schema.category_of:
        if is_unseen(vine.bank, j, values[:, j]).any():
            raise ValueError(
                f"column {vine.schema.names[j]!r} has a level that training never saw, "
                "which the result could not hold; mark it as missing or refit"
            )
    filled, rows = np.array(values), np.flatnonzero(np.isnan(values).any(axis=1))
    size = max(1, _IMPUTE_CELLS // (len(vine.bank) * _IMPUTE_PARTICLES))
    for part in (rows[batch] for batch in batches(len(rows), size)):
        lower, upper, _ = vine.bank.cells(values[part])
        if rng is None:
            guesses = _typical(vine, lower, upper)
        else:
            drawn = completion.draw(vine.program, lower, upper, rng, _IMPUTE_PARTICLES)
            guesses = _values(vine, drawn, lower)
        filled[part] = np.where(np.isnan(values[part]), guesses, values[part])
    return filled


def _typical(vine: Parts, lower: Floats, upper: Floats) -> Floats:
    count = _IMPUTE_PARTICLES  # all are kept, or their even spread would be lost
    draws = completion.run_filters(vine.program, lower, upper, None, count, count)[1]
    draws = draws.reshape(*lower.shape, count)
    gaps, medians = np.isnan(lower), np.zeros(lower.shape)
    medians[gaps] = np.sort(draws[gaps])[:, count // 2]
    typical = _values(vine, medians, lower)
    for j, category in vine.schema.category_of.items():
        if not category.ordered and gaps[j].any():
            levels = vine.bank.single(j).values(draws[j, gaps[j]].reshape(1, -1)).reshape(-1, count)
            typical[gaps[j], j] = [np.bincount(row).argmax() for row in levels.astype(int)]
    return typical
