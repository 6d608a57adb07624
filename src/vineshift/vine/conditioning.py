"""Sampling and imputation on the data's scale, from one vine or a mixture of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from .. import _kernels
from .._data.schema import UNSEEN, Schema
from .._numerics.algebra import softmax
from .._runtime.batching import batches
from .._runtime.checks import check_count, check_option, generator
from .._runtime.threads import thread_count
from .._runtime.types import Flags, Floats, Longs, Seed
from ..margins.bank import FAR, MarginBank
from . import completion
from .conditions import Condition, is_unseen, read_conditions
from .constraints import Constraints
from .heaps import PILOT_ROWS, heap_factors, kept_chance
from .program import Program

# A margin passes this normal score once in ten million draws. Dozens of near-copies in a deep vine
# can push each other past it more often, and a power-law tail would make that an absurd value.
WILD = 5.2
_SAMPLE_CELLS = 2**19
_REDRAWS = 30
_IMPUTE_PARTICLES = 127, 23  # for one vine, and at least for each of several; odd, for a median
_IMPUTE_CELLS = 2**22


class Parts(NamedTuple):
    """What conditioning needs of a vine."""

    bank: MarginBank
    program: Program
    program_starting: Callable[[frozenset[int]], Program]  # with these columns as early as can be


@dataclass(frozen=True)
class Sampler:
    schema: Schema
    vines: Sequence[Parts]
    weights: Floats
    constraints: Constraints | None

    def sample(self, n: int, random_state: Seed, given: Any) -> Any:
        n, rng, d = check_count(n, "n"), generator(random_state), len(self.schema.names)
        conditions, chances = [], self.weights[:, None]
        if given is not None and (not isinstance(given, Mapping) or given):
            conditions = read_conditions(given, self.schema, self.vines[0].bank, n)
            chances = self._posterior(conditions, rng) if n else chances
        values, rows = np.empty((0, d)), np.arange(n)
        free = np.isnan(conditions[0].low[0]) if conditions else np.ones(d, bool)
        heaps = self.constraints.heaps if self.constraints else ()
        for turn in range(2 * _REDRAWS if heaps else _REDRAWS):
            if len(rows):
                own = chances if chances.shape[1] == 1 else chances[:, rows]
                drawn, wrong = self._draw(len(rows), [c[rows] for c in conditions], own, rng)
                if heaps and turn < _REDRAWS:
                    wrong |= rng.random(len(rows)) > kept_chance(heaps, self._factors, drawn, free)
                if turn:
                    values[rows] = drawn
                values, rows = values if turn else drawn, rows[wrong]
        if conditions:  # a formula may keep leading out of a range that is all but impossible
            low, high = conditions[0][rows].low, conditions[-1][rows].high
            raised = np.fmax(values[rows], low)
            values[rows] = np.fmin(raised, high)
        return self.schema.decode(values)

    def impute(self, X: Any, random_state: Seed, statistic: str) -> Any:
        check_option(statistic, "statistic", ("median", "mean"))
        if statistic == "mean" and random_state is not None:
            raise ValueError("give random_state for a draw or statistic='mean', not both")
        values = self.schema.encode(X, unseen=UNSEEN)
        for j in self.schema.category_of:
            if is_unseen(self.vines[0].bank, j, values[:, j]).any():
                raise ValueError(
                    f"column {self.schema.names[j]!r} has a level that training never saw, "
                    "which the result could not hold; mark it as missing or refit"
                )
        rng = None if random_state is None else generator(random_state)
        return self.schema.fill(X, values, self.completed(values, rng, statistic == "mean"))

    def completed(
        self, values: Floats, rng: np.random.Generator | None, mean: bool = False
    ) -> Floats:
        """Encoded rows with their gaps filled: by draws, or without `rng` by medians or means."""
        filled, rows = np.array(values), np.flatnonzero(np.isnan(values).any(axis=1))
        count = max(_IMPUTE_PARTICLES[0] // len(self.vines), _IMPUTE_PARTICLES[1]) | 1
        size = _IMPUTE_CELLS // (values.shape[1] * count * len(self.vines))
        for part in (rows[batch] for batch in batches(len(rows), size)):
            for _ in range(_REDRAWS if rng else 1):
                gaps = np.isnan(values[part])
                guesses = np.where(
                    gaps, self._guesses(values[part], rng, count, mean), values[part]
                )
                if self.constraints is None or (self.constraints.formulas and not rng):
                    filled[part] = guesses
                    break
                filled[part] = self.constraints.applied(guesses, gaps, rounded=rng is not None)
                if not len(part := part[self.constraints.broken(filled[part], gaps)]):
                    break
        if self.constraints is not None:  # known cells may lead a formula out of bounds
            filled = np.where(np.isnan(values), filled.clip(*self.constraints.bounds), filled)
        return filled

    @cached_property
    def _factors(self) -> list[Floats]:
        assert self.constraints is not None
        rows = min(PILOT_ROWS, _IMPUTE_CELLS // len(self.schema.names))
        pilot, wrong = self._draw(rows, [], self.weights[:, None], np.random.default_rng(0))
        return heap_factors(self.constraints.heaps, pilot if wrong.all() else pilot[~wrong])

    def _posterior(self, conditions: list[Condition], rng: np.random.Generator) -> Floats:
        """Of each vine under each condition: alternatives x 1 or n."""
        logs, alone = [], len(conditions) == len(self.vines) == 1
        for (vine, weight), condition in product(
            zip(self.vines, self.weights, strict=True), conditions
        ):
            lower, upper, log_density = condition.cells(vine.bank)
            if not alone and np.isfinite(log_density).any():
                program = vine.program_starting(_known(condition))
                particles = 256 if len(log_density) < 64 else completion.GAP_PARTICLES
                log_density += completion.run_filters(program, lower, upper, None, particles, 0)[0]
            logs.append(log_density + np.log(weight))
        if np.isinf(np.max(logs, axis=0)).any():
            raise ValueError("given has a value outside its column's bounds, or an empty range")
        return softmax(np.array(logs)) * np.isfinite(logs)

    def _draw(
        self, n: int, conditions: list[Condition], chances: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Flags]:
        """Rows, and which of them must be drawn again."""
        d = len(self.schema.names)

        def draw(k: int, rows: Longs) -> Floats:
            if not conditions:
                return _draw_freely(self.vines[k], len(rows), rng)
            vine, condition = self.vines[k // len(conditions)], conditions[k % len(conditions)]
            return _draw_given(vine, condition[rows], len(rows), rng)

        if len(chances) == 1:
            values = draw(0, np.arange(n))
        else:
            values, picks = np.empty((n, d)), _picks(chances, n, rng)
            for k in np.flatnonzero(np.bincount(picks)).tolist():
                values[picks == k] = draw(k, np.flatnonzero(picks == k))
        if self.constraints is None:
            return values, np.zeros(n, bool)
        if not conditions:
            values = self.constraints.applied(values, free := np.ones(d, bool))
            return values, self.constraints.broken(values, free)
        low, high = conditions[0].low, conditions[0].high
        ranged, free = (low < high)[0], np.isnan(low[0])
        derived = np.isin(np.arange(d), [formula.column for formula in self.constraints.formulas])
        stepped = np.flatnonzero(ranged & (self.constraints.grids[2] > 0))
        values[:, stepped] = self.constraints.rounded(values, stepped, np.array([low, high]))
        values[:, ranged] = values[:, ranged].clip(low[:, ranged], high[:, ranged])
        values = self.constraints.applied(values, free | (ranged & derived))
        outside = ((values < low) | (values > high))[:, ranged].any(1)
        chosen = np.any([condition.low[0] != low[0] for condition in conditions], axis=0)
        return values, outside | self.constraints.broken(values, free | ranged | chosen)

    def _guesses(
        self, values: Floats, rng: np.random.Generator | None, count: int, mean: bool
    ) -> Floats:
        """Through each vine's posterior probability, and its completions of each row."""
        (n, d), keep, logs, draws = values.shape, 1 if rng else count, [], []
        gaps, has_formulas = np.isnan(values), self.constraints and self.constraints.formulas
        # A margin is monotone, so of one vine's draws only the middle one needs a value.
        middle = len(self.vines) == 1 and not (mean or has_formulas or self.schema.nominal)
        for vine, weight in zip(self.vines, self.weights, strict=True):
            lower, upper, log_density = vine.bank.cells(values)
            # Without `rng` all particles are kept, or their even spread would be lost.
            log_weight, scores, _ = completion.run_filters(
                vine.program, lower, upper, rng, count, keep
            )
            logs.append(np.maximum(log_density, -1e100) + log_weight + np.log(weight))
            draws.append(_gap_values(vine.bank, scores.reshape(d, n, keep), lower, gaps, middle))
        rows, columns = np.nonzero(gaps.T)[::-1]
        chances, guesses = softmax(np.array(logs))[:, rows], np.array(values)
        if rng:
            picks = _picks(softmax(np.array(logs)), n, rng)
            guesses[rows, columns] = np.array(draws)[picks[rows], np.arange(len(rows)), 0]
            return guesses
        drawn, count = np.concatenate(draws, axis=1), draws[0].shape[1]
        shares = np.repeat(chances.T / count, count, axis=1)
        if self.constraints is not None and has_formulas:
            # On each completion, since the mean of a function is not the function of the mean.
            whole = np.repeat(values[:, None], size := drawn.shape[1], axis=1)
            whole[rows, :, columns], free = drawn, np.repeat(gaps, size, axis=0)
            whole = self.constraints.applied(whole.reshape(-1, d), free, rounded=False)
            drawn = whole.reshape(n, size, d)[rows, :, columns]
            shares *= np.where(self.constraints.broken(whole, free), 1e-9, 1).reshape(n, size)[rows]
            shares /= shares.sum(1, keepdims=True)
        order = np.argsort(drawn)
        below = np.take_along_axis(shares, order, 1).cumsum(1)
        typical = np.take_along_axis(drawn, order, 1)[np.arange(len(rows)), (below < 1 / 2).sum(1)]
        if mean:
            exact = [
                j not in self.schema.category_of and not t.lower().startswith("bool")
                for j, t in enumerate(self.schema.dtypes)
            ]
            typical = np.where(np.array(exact)[columns], (drawn * shares).sum(1), typical)
        for j in self.schema.nominal:
            cells = np.flatnonzero(columns == j)
            levels = drawn[cells].clip(0).astype(np.int64)
            typical[cells] = [
                np.bincount(*row).argmax() for row in zip(levels, shares[cells], strict=True)
            ]
        guesses[rows, columns] = typical
        return guesses


def _picks(chances: Floats, n: int, rng: np.random.Generator) -> Longs:
    """For each of n rows, one of the alternatives, whose `chances` are k x 1 or k x n."""
    if len(chances) == 1:
        return np.zeros(n, np.int64)
    below = chances.cumsum(0) / chances.sum(0)
    if below.shape[1] == 1:
        return np.searchsorted(below[:-1, 0], rng.random(n), "right")
    return (below[:-1] <= rng.random(n)).sum(0)


def _known(condition: Condition) -> frozenset[int]:
    return frozenset(np.flatnonzero(~np.isnan(condition.low[0])).tolist())


def _draw_freely(vine: Parts, n: int, rng: np.random.Generator) -> Floats:
    d = len(vine.bank)
    values = np.empty((n, d))
    for part in batches(n, max(256, _SAMPLE_CELLS // d)):
        keys = completion.random_keys(rng, d)
        scores = _kernels.uniforms(keys, part.stop - part.start, thread_count())
        vine.program.kernel.generate(scores, WILD, thread_count())
        if part.stop - part.start == n:
            return vine.bank.values(scores)
        values[part] = vine.bank.values(scores)
    return values


def _draw_given(vine: Parts, condition: Condition, n: int, rng: np.random.Generator) -> Floats:
    known, (lower, upper, _) = _known(condition), condition.cells(vine.bank)
    program, d = vine.program_starting(known), len(lower)
    leading = set(program.order[: len(known)].tolist()) == known
    if leading and (len(known) == 1 or not (lower < upper).any()):
        particles, runs, guided = 1, 1, False
    else:
        (particles, runs), guided = completion.effort_needed(program, lower, upper, rng), True
    cells = np.broadcast_to(lower, (d, n)), np.broadcast_to(upper, (d, n))
    scores = completion.draw(program, *cells, rng, particles, runs, guided)
    limit = _limit(np.concatenate([lower, upper]))
    values = vine.bank.values(scores.clip(-limit, limit))
    return np.fmin(np.fmax(values, condition.low), condition.high)


def _limit(known: Floats) -> Floats:
    """Drawn scores are no wilder than `WILD`, or than the row's known cells are."""
    return np.where(np.abs(known) < FAR, np.abs(known) + 1, 0).max(axis=0).clip(WILD)


def _gap_values(
    bank: MarginBank, scores: Floats, known: Floats, gaps: Flags, middle: bool
) -> Floats:
    """From d x n x k drawn scores to the values of the gaps, column by column: gaps x k.

    With `middle`, only each gap's median.
    """
    limit, parts = _limit(known)[:, None], []
    for j in np.flatnonzero(gaps.any(0)).tolist():
        own = scores[j, gaps[:, j]]
        own = np.sort(own)[:, [own.shape[1] // 2]] if middle else own
        own = own.clip(-limit[gaps[:, j]], limit[gaps[:, j]])
        parts.append(bank.single(j).values(own.reshape(1, -1)).reshape(own.shape))
    return np.concatenate(parts)
