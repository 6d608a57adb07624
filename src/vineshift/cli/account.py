"""The rows that a command has read, and the account of them that it gives."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from .console import counted
from .sheet import Sheet


@dataclass
class Side:
    """The source's or the target's rows."""

    X: pd.DataFrame
    y: Any = None  # a series, or a frame of several responses
    groups: np.ndarray | None = None
    sheets: tuple[Sheet, ...] = ()
    places: tuple[tuple[str, np.ndarray], ...] = ()  # each file, and the numbers of its rows

    @property
    def labelled(self) -> np.ndarray:
        """Whether each row has any response."""
        return pd.DataFrame(self.y).notna().any(axis=1).to_numpy()

    def place(self, row: int) -> str:
        """Where the row at this position stands."""
        for path, rows in self.places:
            if row < len(rows):
                return f"row {rows[row]} of {path}"
            row -= len(rows)
        raise IndexError(row)

    @property
    def table(self) -> pd.DataFrame:
        table = self.X if self.y is None else self.X.join(self.y)
        table.attrs = self.X.attrs
        return table


@dataclass
class Account:
    """What was read, to be shown before the result."""

    tables: dict[str, dict[str, Any]] = field(default_factory=dict)
    columns: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    response: str | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add(self, role: str, origin: str, side: Side, more: bool = False) -> None:
        """`more` says that these rows follow those that the role already has."""
        facts: dict[str, Any] = {"from": origin, "rows": len(side.X)}
        facts["missing_cells"] = int(side.X.isna().to_numpy().sum())
        if side.y is not None:
            facts["labelled"] = int(side.labelled.sum())
        for name in facts.keys() - {"from"} if more else ():
            facts[name] += self.tables[role][name]
        self.tables[role] = facts
        self.columns = list(map(str, side.X.columns))
        self.text = [str(name) for name, dtype in side.X.dtypes.items() if _is_text(dtype)]

    def __str__(self) -> str:
        lines = []
        for role, facts in self.tables.items():
            parts = [f"{counted(facts['rows'], 'row')} of {facts['from']}"]
            if "labelled" in facts:
                parts.append(f"{facts['labelled']:,} with {self.response}")
            if facts["missing_cells"]:
                parts.append(counted(facts["missing_cells"], "missing cell"))
            lines.append(f"{role}: {', '.join(parts)}")
        lines.append(f"{counted(len(self.columns), 'column')}: {abridged(self.columns)}")
        if self.text:
            lines.append(f"as text: {abridged(self.text)}")
        if self.left_out:
            reasons = {reason: list[str]() for reason in self.left_out.values()}
            for name, reason in self.left_out.items():
                reasons[reason].append(name)
            lots = (f"{abridged(names)} ({reason})" for reason, names in reasons.items())
            lines.append(f"left out: {'; '.join(lots)}")
        return "\n".join(lines + [f"note: {note}" for note in dict.fromkeys(self.notes)])


def _is_text(dtype: Any) -> bool:
    return not pd.api.types.is_numeric_dtype(dtype)


def abridged(names: list[str]) -> str:
    shown = names if len(names) <= 20 else [*names[:6], "...", *names[-6:]]
    return ", ".join(shown)
