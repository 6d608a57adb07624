"""What the order of a table's rows means: time, a sort, or nothing."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from .._runtime.types import Floats

_STRETCHES = 12  # of a table, to compare its course with the other's


def looks_shuffled(table: Floats, other: Floats, scores: Floats) -> bool:
    """Whether `table` is in random order, given serially dependent columns of `other`.

    A short stretch of a slow series shows no dependence either. But its rows differ from the next
    only as much as the other's do, where shuffled rows differ as much as any two. `scores` are
    the table's own serial scores in these columns.
    """
    if len(table) < 20 or np.median(scores[:, 0]) > 2.3:
        return False
    seen, expected = [], []
    for j in range(table.shape[1]):
        own, series = _present(table[:, j]), _present(other[:, j])
        if min(len(own), len(series)) >= 20 and (step := _mean_step(series)) > 0:
            seen.append(_mean_step(own) / step)
            expected.append(_mean_step(np.random.default_rng(0).permutation(series)) / step)
    full = np.log(np.maximum(expected, 1))
    if not full.any():
        return False
    # The bounds keep one column whose spread changed from deciding for the rest.
    excess = np.log(np.clip(seen, 0.7, 1.2 * np.exp(full))) @ full / full.sum()
    return bool(excess > max(0.5 * full @ full / full.sum(), 1.5 / np.sqrt(len(table))))


def share_a_course(first: Floats, second: Floats) -> bool:
    """Whether the columns rise and fall alike from the first row to the last, or in reverse."""
    if min(len(first), len(second)) < 2 * _STRETCHES:
        return False
    a, b = _course(first), _course(second)
    agreement = max(np.sum(a * b), np.sum(a * b[::-1]))
    return bool(agreement > 0.75 * np.sqrt(np.sum(a * a) * np.sum(b * b)))


def has_sort_key(table: Floats, nominal: Collection[int]) -> bool:
    """Whether a column never turns back or, if it holds categories, has each in a single run."""
    return any(
        _is_monotone(column)
        or (j in nominal and 0 < len(_directions(column)) == len(np.unique(column)) - 1)
        for j, column in enumerate(map(_present, table.T))
    )


def has_trend(table: Floats) -> bool:
    """Whether some column seldom turns back from one eighth of the rows to a later one."""
    columns = (column for column in map(_present, table.T) if len(column) >= 64)
    eighths = (column[: len(column) // 8 * 8].reshape(8, -1).mean(1) for column in columns)
    return any(abs(np.sign(np.tril(means[:, None] - means)).sum()) >= 24 for means in eighths)


def wanders(table: Floats) -> bool:
    """Whether in some column a row differs less from the next than from one 8 rows on.

    That tells time from a sort: beside a sort key, a row differs from both alike. Columns that
    seldom turn may be keys themselves, and do not count; nor do their near copies.
    """
    turning = [_turns_often(_present(column)) for column in table.T]
    keys = [column for column, turns in zip(table.T, turning, strict=True) if not turns][:4]
    # Beside what may be a clock, look for wandering under noise too, in means of 4 rows.
    clock = any(_is_monotone(k) and len(_directions(k)) > 50 for k in map(_present, keys))
    return any(
        any(_wandering(_present(column), width) > 4 for width in (1, 4)[: 1 + clock])
        and not any(_follows(column, key) for key in keys)
        for column in table.T[turning]
    )


def _turns_often(column: Floats) -> bool:
    steps = _directions(column)
    return bool(len(steps) > 8 and np.mean(steps != np.roll(steps, 1)) > 0.2)


def _wandering(column: Floats, width: int) -> float:
    """In standard errors, by a sign test at each offset of means of `width` rows."""
    if len(column) <= 16 * width:
        return 0.0
    means = np.convolve(column, np.ones(width), "valid")
    start, far = means[: -8 * width], means[8 * width :]
    gain = np.abs(far - start) - np.abs(means[width : -7 * width] - start)
    return float(
        np.sign(gain).sum() / np.sqrt((1 + width) / 2 * max(int(np.count_nonzero(gain)), 1))
    )


def _follows(column: Floats, key: Floats) -> bool:
    """Whether rows with like keys have like values, wherever they stand in the table."""
    rows = np.flatnonzero(~np.isnan(column + key))
    if len(rows) < 16:
        return False
    if _is_monotone(key[rows]):  # then only the column's own trend can tell
        places = np.argsort(np.argsort(column[rows]))
        return bool(abs(np.corrcoef(places, np.arange(len(rows)))[0, 1]) > 0.85)
    rows = np.random.default_rng(0).permutation(rows)
    by_key = rows[np.argsort(key[rows], kind="stable")]
    bound = min(1.2 * _mean_step(_present(column)), 0.5 * _mean_step(column[rows]))
    return _mean_step(column[by_key]) < bound


def _is_monotone(column: Floats) -> bool:
    steps = _directions(column)
    return bool(steps.size and (steps == steps[0]).all())


def _present(column: Floats) -> Floats:
    return column[~np.isnan(column)]


def _directions(column: Floats) -> Floats:
    steps = np.sign(np.diff(column))
    return steps[steps != 0]


def _mean_step(column: Floats) -> float:
    return float(np.abs(np.diff(column)).mean())


def _course(table: Floats) -> Floats:
    """Each column's mean in each stretch of the rows, in units of its spread."""
    course = np.zeros((_STRETCHES, table.shape[1]))
    for j in range(course.shape[1]):
        column = _present(table[:, j])
        if len(column) >= _STRETCHES and np.ptp(column):
            column = column - column.mean()
            means = [part.mean() for part in np.array_split(column, _STRETCHES)]
            course[:, j] = means / np.abs(column).mean()
    return course
