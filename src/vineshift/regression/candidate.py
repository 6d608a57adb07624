"""One fitted hypothesis about the target: a policy for the inputs, and a corrected summary."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._io.records import Record, expect
from .._numerics.algebra import distances
from .._runtime.types import Floats
from .hypotheses import mapped
from .policies import ColumnMap
from .summary import Expansion, Summary, View


class Formula(Record, tag="regression.formula"):
    """A function of standardised inputs: a line, the view's kernels and trees, local kernels."""

    intercept: float
    slopes: Floats
    coefficients: Floats  # of the view's kernels; empty if it uses none
    tree_share: float
    local: tuple[Expansion, ...] = ()  # around labelled target rows
    local_coefficients: tuple[Floats, ...] = ()

    @classmethod
    def of(cls, summary: Summary, shares: Floats) -> Formula:
        """The summary's parts, mixed in the given shares."""
        coefficients = shares[1] * summary.process.coefficients
        intercept, slopes = summary.process.linear_part(coefficients)
        return cls(
            float(intercept + shares[0] * summary.intercept),
            slopes + shares[0] * summary.slopes,
            coefficients,
            float(shares[2]),
        )

    @classmethod
    def mean(cls, formulas: Sequence[Formula], shares: Floats) -> Formula:
        """The weighted mean, in which kernels that several share are evaluated once."""
        local: dict[bytes, tuple[Expansion, Floats]] = {}
        for formula, share in zip(formulas, shares, strict=True):
            for expansion, own in zip(formula.local, formula.local_coefficients, strict=True):
                key = expansion.relevance.tobytes()
                local[key] = expansion, share * own + (local[key][1] if key in local else 0)
        used = [len(formula.coefficients) > 0 for formula in formulas]
        shared = np.array([f.coefficients for f in formulas if len(f.coefficients)])
        return cls(
            float(shares @ [f.intercept for f in formulas]),
            shares @ np.array([f.slopes for f in formulas]),
            shares[used] @ shared if any(used) else np.empty(0),
            float(shares @ [f.tree_share for f in formulas]),
            tuple(expansion for expansion, _ in local.values()),
            tuple(coefficients for _, coefficients in local.values()),
        )

    def check_against(self, view: View) -> None:
        expect(self.slopes.shape == view.expansion.relevance.shape, "slopes")
        expect(self.coefficients.shape in ((0,), (len(view.expansion.centres),)), "coefficients")
        expect(len(self.local) == len(self.local_coefficients), "local kernels")
        for expansion, coefficients in self._expansions(view):
            expect(expansion.relevance.shape == self.slopes.shape, "local kernels")
            expect(coefficients.shape == (len(expansion.centres),), "local kernels")

    def __call__(self, view: View, Z: Floats) -> Floats:
        values = Z @ self.slopes + self.intercept
        for expansion, coefficients in self._expansions(view):
            values += expansion(Z, coefficients)
        if self.tree_share and view.trees is not None:
            values += self.tree_share * view.trees(Z)
        return values

    def gradient(self, view: View, Z: Floats) -> Floats:
        """Of the smooth terms, at each row."""
        gradient = np.tile(self.slopes, (len(Z), 1))
        for expansion, coefficients in self._expansions(view):
            points = Z * expansion.relevance
            pull = np.exp(-np.minimum(distances(points, expansion.centres), 100)) * coefficients
            towards = pull @ expansion.centres - pull.sum(1)[:, None] * points
            gradient += towards * expansion.relevance
        return gradient

    def _expansions(self, view: View) -> list[tuple[Expansion, Floats]]:
        shared = [(view.expansion, self.coefficients)] if len(self.coefficients) else []
        return shared + list(zip(self.local, self.local_coefficients, strict=True))


class Candidate(Record, tag="regression.candidate"):
    column_map: ColumnMap | None
    formula: Formula
    noise: float  # the standard deviation of its errors, on the view's scale
    ceiling: float  # the largest response seen, likewise

    def check_against(self, view: View) -> None:
        self.formula.check_against(view)
        d = len(self.formula.slopes)
        expect(self.column_map is None or len(self.column_map.slopes) == d, "column map")

    def predict(self, view: View, Z: Floats) -> Floats:
        """The mean response at rows that `view.inputs` has standardised."""
        inputs = mapped(view, self.column_map, Z)
        return view.output.restore(self.formula(view, inputs), self.noise, self.ceiling)


class Entry(NamedTuple):
    """A candidate in the contest for weight."""

    view: View
    candidate: Candidate
    policy: str
    source: int  # which fitted source it draws on; -1 for none
    prior: float
    held_out: Floats | None = None  # predictions of the labelled rows
    evidence: Floats | None = None  # log-likelihood of the labels without each fold, then of all
