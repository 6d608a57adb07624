"""What changed between two tables, factor by factor."""

from functools import cached_property
from typing import Any

import numpy as np

from .._io.markup import Section, as_html, as_text
from .._io.records import Record, expect
from .._runtime.types import Flags, Floats, Ints, Longs, Name
from .evidence import CHANGED, Evidence
from .factor import Factor
from .response import ResponseShift
from .stretches import WHOLE
from .wording import Findings, sections

CONTROLS = ("familywise", "fdr")


class LevelShares(Record, tag="level-shares"):
    """How often a column with few values takes each, in the source and the target: 2 x levels."""

    column: int
    levels: tuple[str | bool | int | float, ...]
    shares: Floats

    def check(self) -> None:
        expect(self.shares.shape == (2, len(self.levels)), "level shares")


class ShiftReport(Record, tag="shift-report"):
    """The result of `detect_shift`. Print it, or read it through these attributes.

    Attributes
    ----------
    any_change : bool
        Whether a factor changed, or the response's relation to the inputs did.
    changed_margins : list
        Columns whose own distribution changed, in the table's order.
    changed_copulas : list of (a, b, given)
        Pairs of columns that depend on each other differently.
    factors : list of Factor
        Every margin and pair tested: the changed ones first, each lot by falling effect.
    response : ResponseShift or None
        Whether the inputs still explain the response, and how much of the change in its mean.
    effective_rows : (float, float)
        The number of independent source and target rows that a typical column is worth.
    block_length : int
        The longest blocks of rows that any column needed; 1 if rows looked independent.
    columns : tuple
        The names of the columns; a response comes last.
    evidence, adjusted_pvalues, verdicts, changed
        Arrays with an entry for each column and then one for each row of `pairs`.
    """

    columns: tuple[Name, ...]
    pairs: Ints
    given: tuple[tuple[int, ...], ...]
    evidence: Evidence
    alpha: float
    control: str
    min_effect: float
    sizes: tuple[int, ...]
    quartiles: Floats  # d x 2 x 3; NaN for a category column or one with no values
    missing: Floats  # d x 2
    levels: tuple[LevelShares, ...]
    tau: Floats  # E x 2
    block_lengths: Longs  # by column
    grouped: bool
    was_sorted: bool
    stretches: Longs  # by factor: the rows that a change holds for, or `WHOLE`
    factor_share: float  # of alpha; the test of the response has the rest
    response: ResponseShift | None = None

    def check(self) -> None:
        d, count = len(self.columns), len(self.given)
        expect(self.pairs.shape == self.tau.shape == (count, 2), "pairs")
        expect(d > 0 and self.evidence.pvalue.shape == (d + count,), "number of factors")
        expect(self.quartiles.shape == (d, 2, 3) and self.missing.shape == (d, 2), "summaries")
        expect(self.block_lengths.shape == (d,) and len(self.sizes) == 2, "row counts")
        used = [*self.pairs.ravel(), *sum(self.given, ()), *(x.column for x in self.levels)]
        expect([0 <= j < d for j in used], "columns of factors")
        expect(self.control in CONTROLS and 0 < self.factor_share <= 1, "error control")
        expect(self.stretches.shape == (d + count, 2), "stretches")
        expect(self.response is None or len(self.response.contributions) == d - 1, "response")

    @cached_property
    def adjusted_pvalues(self) -> Floats:
        return np.minimum(self.evidence.adjusted(self.control) / self.factor_share, 1)

    @cached_property
    def verdicts(self) -> np.ndarray:
        return self.evidence.verdicts(self.adjusted_pvalues <= self.alpha, self.min_effect)

    @property
    def changed(self) -> Flags:
        return self.verdicts == CHANGED

    @property
    def any_change(self) -> bool:
        return bool(self.changed.any() or (self.response is not None and self.response.changed))

    @property
    def changed_margins(self) -> list[Name]:
        return [self.columns[j] for j in np.flatnonzero(self.changed[: len(self.columns)])]

    @property
    def changed_copulas(self) -> list[tuple[Name, Name, tuple[Name, ...]]]:
        chosen = np.flatnonzero(self.changed[len(self.columns) :])
        named = ((self._names(self.pairs[e]), self._names(self.given[e])) for e in chosen)
        return [(pair[0], pair[1], given) for pair, given in named]

    @property
    def block_length(self) -> int:
        return int(self.block_lengths.max())

    @property
    def effective_rows(self) -> tuple[float, float]:
        source, target = np.median(self.evidence.effective_rows[: len(self.columns)], axis=0)
        return float(source), float(target)

    @property
    def factors(self) -> list[Factor]:
        levels = {shares.column: shares for shares in self.levels}
        order = np.lexsort((self.evidence.pvalue, -self.evidence.effect, ~self.changed))
        return [self._factor(index, levels.get(index)) for index in order.tolist()]

    def to_frame(self) -> Any:
        """`factors` as a pandas data frame, with "before" and "after" spread over columns."""
        import pandas as pd

        keys = ("median", "iqr", "tau", "levels", "missing", "rows", "effective_rows")
        return pd.DataFrame(
            {"factor": f.label}
            | {field: getattr(f, field) for field in Factor._fields[:6]}
            | {
                f"{key}_{when}": getattr(f, when).get(key, None if key == "levels" else np.nan)
                for key in keys
                for when in ("before", "after")
            }
            | {key: f.after.get(key, np.nan) for key in ("start", "stop")}
            for f in self.factors
        )

    def to_dict(self) -> dict[str, Any]:
        """The report as plain values that `json.dumps` takes."""
        result: dict[str, Any] = {
            name: getattr(self, name)
            for name in ("alpha", "control", "min_effect", "effective_rows", "block_length")
        }
        result |= {"rows": self.sizes, "changed_margins": self.changed_margins}
        result |= {"changed_copulas": self.changed_copulas, "any_change": self.any_change}
        result["factors"] = [factor._asdict() for factor in self.factors]
        if (split := self.response) is not None:
            facts = split.__getstate__() | {"unexplained": split.unexplained}
            parts = dict(zip(self.columns, split.contributions.tolist(), strict=False))
            result["response"] = {
                name: None if isinstance(value, float) and not np.isfinite(value) else value
                for name, value in facts.items()
            }
            result["response"] |= {"column": self.columns[-1], "contributions": parts}
        return result

    def summary(self, top: int = 10) -> str:
        """The report as text, with the `top` largest changes of each kind. `str` shows ten."""
        return as_text(self.sections(top))

    def sections(self, top: int) -> list[Section]:
        """Internal: the paragraphs and tables of `summary`."""
        findings = Findings(**{name: getattr(self, name) for name in Findings._fields})
        return sections(findings, top)

    def __str__(self) -> str:
        return self.summary()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return as_html(self.sections(10))

    def _names(self, columns: Any) -> tuple[Name, ...]:
        return tuple(self.columns[j] for j in columns)

    def _factor(self, index: int, levels: LevelShares | None) -> Factor:
        edge, evidence = index - len(self.columns), self.evidence
        sides = []
        for side in (0, 1):
            facts: dict[str, Any] = {
                "rows": int(evidence.rows[index, side]),
                "effective_rows": round(evidence.effective_rows[index, side]),
            }
            if edge >= 0:
                facts["tau"] = float(self.tau[edge, side])
            else:
                low, median, high = self.quartiles[index, side].tolist()
                facts["missing"] = float(self.missing[index, side])
                if not np.isnan(median):
                    facts |= {"median": median, "iqr": high - low}
                if levels is not None:
                    shares = levels.shares[side].tolist()
                    facts["levels"] = dict(zip(levels.levels, shares, strict=True))
            sides.append(facts)
        if self.verdicts[index] == CHANGED and tuple(self.stretches[index]) != WHOLE:
            sides[1]["start"], sides[1]["stop"] = self.stretches[index].tolist()
        return Factor(
            "margin" if edge < 0 else "copula",
            self._names([index] if edge < 0 else self.pairs[edge]),
            () if edge < 0 else self._names(self.given[edge]),
            str(self.verdicts[index]),
            float(evidence.effect[index]),
            float(self.adjusted_pvalues[index]),
            *sides,
        )
