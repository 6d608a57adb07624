"""One line of a shift report."""

from typing import Any, NamedTuple

from .._runtime.types import Name


class Factor(NamedTuple):
    """One margin or pair copula in a `ShiftReport`.

    Attributes
    ----------
    kind : "margin" or "copula"
    columns, given : tuple
        One column or two, and for a deeper tree the columns held fixed.
    verdict : "changed", "unchanged" or "too little data"
        "unchanged" means that the data rule out an effect of 0.5, or of `min_effect` if larger.
    effect : float
        The size of the change. It is about a margin's move in standard deviations, or a pair's
        change in correlation, while those are small.
    pvalue : float
        Adjusted for the number of factors.
    before, after : dict
        The source and the target: "rows" and "effective_rows"; for a margin "missing" (a share),
        "median" and "iqr" if it is numeric and "levels" (shares) if it has few; for a pair "tau".
        If a change holds for only part of the target, `after` has its "start" row, counted from 0,
        and "stop", the row after its last.
    """

    kind: str
    columns: tuple[Name, ...]
    given: tuple[Name, ...]
    verdict: str
    effect: float
    pvalue: float
    before: dict[str, Any]
    after: dict[str, Any]

    @property
    def stretch(self) -> tuple[int, int] | None:
        return (self.after["start"], self.after["stop"]) if "start" in self.after else None

    @property
    def label(self) -> str:
        label = " ~ ".join(map(str, self.columns))
        return f"{label} | {', '.join(map(str, self.given))}" if self.given else label
