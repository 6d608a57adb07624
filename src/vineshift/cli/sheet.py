"""A file as named columns of cells. `reading` makes one, and `cells` decides what they mean."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._runtime.checks import listing

Columns = dict[str, pa.Array]

NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


@dataclass(frozen=True)
class Sheet:
    """Columns of trimmed text, or of a Parquet file's numbers, booleans and dates."""

    path: str
    columns: Columns
    rows: np.ndarray  # each row's number as a spreadsheet shows it
    separator: str = ""
    originals: Columns = field(default_factory=dict)  # Parquet's text, untrimmed and with its nulls
    stored_as_number: Columns = field(default_factory=dict)  # marks such cells of a workbook

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, chosen: np.ndarray) -> Sheet:
        if chosen.all():
            return self
        mask = pa.array(chosen)
        sheet = self._mapped(lambda old: {name: cells.filter(mask) for name, cells in old.items()})
        return replace(sheet, rows=self.rows[chosen])

    def renamed(self, names: dict[str, str]) -> Sheet:
        """Only the columns in `names`, under their new names."""
        return self._mapped(lambda old: {names[key]: old[key] for key in names if key in old})

    def original(self, name: str) -> pa.Array:
        return self.originals.get(name, self.columns[name])

    def find(self, name: str) -> str | None:
        """The column of this name; failing that, the only one that differs just in spelling."""
        name = tidy(name)
        if name in self.columns:
            return name
        alike = [own for own in self.columns if folded(own) == folded(name)]
        return alike[0] if len(alike) == 1 else None

    def name(self, name: str, option: str) -> str:
        if (found := self.find(name)) is None:
            raise ValueError(
                f"{option}: {self.path} has no column {name!r}; it has {listing(self.columns, 20)}"
            )
        return found

    def names(self, lists: list[str], option: str) -> list[str]:
        """The columns that comma-separated names and wildcard patterns stand for."""
        found = []
        for text in lists:
            for part in [text] if self.find(text) else text.split(","):
                pattern = "" if self.find(part) else part.strip()
                matches = [name for name in self.columns if fnmatchcase(name, pattern)]
                found += matches or [self.name(part, option)]
        return list(dict.fromkeys(found))

    def _mapped(self, change: Callable[[Columns], Columns]) -> Sheet:
        return replace(
            self,
            columns=change(self.columns),
            originals=change(self.originals),
            stored_as_number=change(self.stored_as_number),
        )


def tidy(text: str) -> str:
    """One spelling of a name or level, less the apostrophe that keeps a formula from running."""
    return re.sub(r"^'(?=[=+\-@])", "", unicodedata.normalize("NFC", text).strip())


def folded(text: str) -> str:
    """The same for texts that differ only in case, width, spacing or a final full stop."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", text).casefold().removesuffix("."))


def is_number(text: str) -> bool:
    return bool(NUMBER.fullmatch(text))


def trimmed(cells: pa.Array) -> pa.Array:
    return pc.utf8_trim(cells, " \t\r\n\0\xa0")
