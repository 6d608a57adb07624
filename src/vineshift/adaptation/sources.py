"""Source rows: weighing several domains, and keeping enough of them to adapt later."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._data.domains import Domains, Rows
from .._data.schema import Schema
from .._io.records import Record, expect
from .._runtime.batching import systematic_sample
from .._runtime.checks import within_range
from .._runtime.progress import steps
from .._runtime.types import Floats, Longs
from ..shift.detect import ShiftTests

_KEPT_CELLS = 2**21
_KEPT_ROWS = 5000  # at least
_KEPT = "X", "y", "weights", "groups", "domain", "own"
_LEAST_WEIGHT = 0.01


def weigh_sources(domains: Domains) -> tuple[Domains, dict[int, float]]:
    """Weight each source domain's rows by its closeness to the target.

    A source estimates the target's factors with a squared error of effect^2 + noise^2,
    averaged over the margins and one tree. Its weight falls with the square of that error,
    as sources often err in the same direction and so do not average out.
    """
    source = domains.source
    if source.domain is None or not np.ptp(source.domain):
        return domains, {0 if source.domain is None else int(source.domain[0]): 1.0}
    labels, index = np.unique(source.domain, return_inverse=True)
    pairs, errors = (
        ShiftTests(domains, block_length=1).strongest_pairs(),
        np.full(len(labels), np.inf),
    )
    for k in steps(range(len(labels)), "sources"):
        tests = ShiftTests(replace(domains, source=source[index == k]), block_length=1)
        tests.add_tree(pairs)
        evidence = tests.evidence[tests.evidence.tested]
        if evidence.effect.size:
            errors[k] = np.mean(evidence.effect**2 + evidence.noise**2) + 1e-12
    weights = np.ones(len(labels))
    if np.isfinite(errors).any():
        weights = np.maximum((errors.min() / errors) ** 2, _LEAST_WEIGHT)
    rows = weights[index] * (1.0 if source.weights is None else source.weights)
    weighted = replace(domains, source=replace(source, weights=rows))
    return weighted, dict(zip(labels.tolist(), weights.tolist(), strict=True))


class SourceRows(Record, tag="source-rows"):
    """An evenly spread sample of the source's rows, which bounds what adapting costs."""

    schema: Schema
    X: Floats
    y: Floats | None
    weights: Floats | None
    groups: Longs | None
    domain: Longs | None
    own: Floats | None = None

    def check(self) -> None:
        n = len(self.X)
        expect(n and self.X.shape == (n, len(self.schema.names)), "source rows")
        parts = self.weights, self.groups, self.domain
        expect([part is None or part.shape == (n,) for part in parts], "source rows")
        expect([part is None or len(part) == n for part in (self.y, self.own)], "source rows")
        expect(within_range(self.X) and (self.y is None or within_range(self.y)), "source rows")
        for j, category in self.schema.category_of.items():
            codes = self.X[:, j]
            expect(~((codes < 0) | (codes > len(category.levels) - 1)), "source levels")

    @classmethod
    def of(cls, schema: Schema, rows: Rows, most: int | None = None) -> SourceRows:
        most = most or max(_KEPT_ROWS, _KEPT_CELLS // len(schema.names))
        kept = vars(rows[systematic_sample(len(rows), most)])
        return cls(schema, **{name: kept[name] for name in _KEPT})

    @classmethod
    def required(cls, kept: Any) -> SourceRows:
        if not isinstance(kept, cls):
            raise ValueError(
                "adapt and update need the source's rows: save the model with keep_source=True"
            )
        return kept

    @property
    def rows(self) -> Rows:
        return Rows(self.X, self.y, self.weights, self.groups, self.domain, self.own)

    @property
    def alone(self) -> Domains:
        """These rows as a source with no target yet, for `read_target`."""
        return Domains(self.schema, self.rows, None)
