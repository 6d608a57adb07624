"""`detect_shift` for tables that come in parts."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data import frames
from .._data.domains import read_domains
from .._data.labels import class_codes, holds_text
from .._data.levels import with_ordered_levels
from .._data.partitions import Partitions, sample_size
from .._data.schema import UNSEEN, Schema
from .._data.sentinels import mask_sentinels, ordinary_range
from .._runtime.batching import batches, in_runs, systematic_sample
from .._runtime.blas import thread_limits
from .._runtime.checks import check_count, check_vector
from .._runtime.types import Floats, Longs, Name
from .detect import shift_report
from .features import BINS
from .report import ShiftReport
from .summed import RUNS, RunSums, SummedTests, Summing

_CELLS_PER_STEP = 2**22


def detect_shift(
    source: Any,
    target: Any,
    alpha: float = 0.05,
    *,
    response: Name | None = None,
    block_length: int | None = None,
    min_effect: float = 0.0,
    control: str = "familywise",
) -> ShiftReport:
    """`vineshift.detect_shift` for tables larger than memory. Every row counts in its tests.

    Each table is read twice: for a sample, which fixes the bins and the pairs, and for sums over
    all rows. Tables that the sample holds whole get the very report that they would in memory.

    Parameters
    ----------
    source, target : Dask data frame, Dask array, or iterable of tables
        In the order in which the rows were recorded. The parts of an iterator are written to a
        temporary folder for the second reading.
    response : column name, or position in an array, optional
        A column that may have gaps for unlabelled rows. Its relation to the others is tested on
        the sample.
    alpha, block_length, min_effect, control
        As in `vineshift.detect_shift`.
    """
    options: dict[str, Any] = {"min_effect": min_effect, "control": control}
    with thread_limits(None), ExitStack() as stack:
        tables = [Partitions(source, "source", stack), Partitions(target, "target", stack)]
        most = sample_size(tables[0].n_columns)
        rate = min(most / min(map(len, tables)), 1)
        rows = [_sample(len(table), most, rate) for table in tables]
        (X, y), (X_target, y_target) = (
            _parted(table.take(own), response) for table, own in zip(tables, rows, strict=True)
        )
        domains = read_domains(
            X, y, X_target=X_target, y_target=y_target, classes=y is not None and holds_text(y),
            names=("source", "response"),
        )  # fmt: skip
        if max(map(len, tables)) <= most:
            return shift_report(domains, alpha, block_length=block_length, **options)
        if block_length is not None and check_count(block_length, "block_length", 1) > 1:
            block_length = max(round(block_length * rate), 2)
        domains = with_ordered_levels(domains)
        tests = SummedTests(domains, alpha, block_length=block_length, **options)
        tasks = tests.tasks([len(table) for table in tables])
        labels = [
            rows.y for rows in (domains.source, domains.target) if rows and rows.y is not None
        ]
        ordinary = ordinary_range([y[y == y, None] for y in labels]) if labels else None
        sums = [
            _summed(table, _Task(domains.schema, tests.schema, response, ordinary, task))
            for table, task in zip(tables, tasks, strict=True)
        ]
        return tests.summed_report(sums, rows[1])


def _sample(n: int, most: int, rate: float) -> Longs:
    """Both tables are sampled at one `rate`, so that neighbours are as alike in both samples.

    The longer gives only some runs of its rows.
    """
    covered = min(n, round(most / rate))
    return in_runs(systematic_sample(covered, most), covered, n, RUNS)


def _parted(table: Any, response: Name | None) -> tuple[Any, Any]:
    """The inputs, and the response."""
    if response is None:
        return table, None
    names: Any = (
        range(table.shape[1]) if isinstance(table, np.ndarray) else frames.column_names(table)
    )
    if response not in names:
        raise ValueError(f"response names {response!r}, which a table lacks")
    others = [j for j, name in enumerate(names) if name != response]
    return frames.with_columns(table, {}, others), frames.column(table, names.index(response))


@dataclass(frozen=True, eq=False)
class _Task:
    schema: Schema
    columns: Schema  # with the response
    response: Name | None
    ordinary: Floats | None  # the response's range, outside which it may be a sentinel
    summing: Summing

    def __call__(self, part: Any, start: int) -> list[tuple[Longs, RunSums]]:
        steps, found = batches(len(part), _CELLS_PER_STEP // len(self.columns.names)), []
        for rows in steps:
            X, y = _parted(frames.take_rows(part, rows), self.response)
            values = self.schema.encode(X, "a later part", "the first", UNSEEN)
            if classes := self.columns.category_of.get(values.shape[1]):
                values = np.c_[values, class_codes(y, classes)]
            elif self.ordinary is not None:
                y = check_vector(y, "response")[:, None]
                values = np.c_[values, mask_sentinels(y, self.ordinary, self.columns.names[-1:])]
            found.append(self.summing(values, start + rows.start))
        return found


def _summed(table: Partitions, task: _Task) -> RunSums:
    d, count = len(task.columns.names), len(task.summing.pairs)
    total = RunSums(np.zeros((RUNS, d, BINS + 1)), np.zeros((RUNS, count, 17)))
    for found in table.map(task, table.starts[:-1].tolist()):
        for runs, sums in found:
            total.counts[runs] += sums.counts
            total.pairs[runs] += sums.pairs
    if total.counts[:, 0].sum() != len(table):
        raise ValueError("a table changed its number of rows while it was being read")
    return total
