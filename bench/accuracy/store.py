"""Results on disk: a small file per cell, so that runs resume and can share a folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from bench.files import replacing


class Cell(NamedTuple):
    method: str
    suite: str
    task: str
    labels: int  # how many target rows have one; for a density, how many are known
    repetition: int


@dataclass(frozen=True)
class Store:
    folder: Path

    def _path(self, cell: Cell) -> Path:
        name = f"{cell.task}.{cell.labels}.{cell.repetition}.json"
        return self.folder / "cells" / cell.method / cell.suite / name

    def __contains__(self, cell: Cell) -> bool:
        return self._path(cell).exists()

    def add(self, cell: Cell, figures: dict[str, float]) -> None:
        with replacing(self._path(cell)) as draft:
            draft.write_text(json.dumps(cell._asdict() | figures))

    def discard(self, method: str, suite: str, task: str) -> None:
        """Remove every repetition, so that old and new cells are never averaged together."""
        for path in self.folder.glob(f"cells/{method}/{suite}/{task}.*.json"):
            path.unlink()

    def read(self) -> pd.DataFrame:
        """One row per cell."""
        paths = sorted(self.folder.glob("cells/*/*/*.json"))
        if not paths:
            raise FileNotFoundError(f"there are no results in {self.folder}")
        return pd.DataFrame([json.loads(path.read_text()) for path in paths])
