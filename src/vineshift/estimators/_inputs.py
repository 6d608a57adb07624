"""From a user's table to the rows that a predictor reads."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data import frames
from .._data.labels import Classes
from .._data.schema import Schema
from .._runtime.types import Floats
from ..adaptation.standards import Transfer
from ..supervised.model import Mapped
from ._own import OwnModel, with_values


@dataclass(frozen=True)
class Inputs:
    """Encoding, then any transfer by standards, and then the predictions of any own model."""

    schema: Schema
    transfer: Transfer | None
    own: OwnModel | None
    classes: Classes | None
    width: int  # of the own model's predictions, for all responses

    def encode(self, table: Any, owner: str = "the model") -> Floats:
        values = self.schema.encode(self.own.inputs(table) if self.own else table, "X", owner)
        return values if self.transfer is None else self.transfer(values)

    def predictions(self, table: Any, sensors: Mapped | None = None) -> Floats:
        """The own model's, of rows as the source would have read them."""
        assert self.own is not None
        # A model may read by position, though columns are matched by name.
        order = self.schema.fitted_order(table) if self.own.models else None
        if order is not None and order != sorted(order):
            table = frames.with_columns(table, {}, order)
        if (self.transfer or sensors) and self.own.models:
            before = self.schema.encode(table)
            after = self.transfer(before) if self.transfer else before
            table = with_values(self.schema, table, before, sensors(after) if sensors else after)
        return self.own.predict(table, self.width, self.classes)

    def share(self, predictions: Floats, response: int) -> Floats:
        return predictions if self.classes else predictions[:, response : response + 1]

    def given(
        self, table: Any, response: int, sensors: Mapped | None, plain: Floats | None = None
    ) -> Floats:
        """The own model's prediction of one response, and with `sensors` of mapped rows too."""
        parts = [self.predictions(table) if plain is None else plain]
        if sensors is not None:
            parts.append(self.predictions(table, sensors))
        return np.hstack([self.share(part, response) for part in parts])


def as_table(X: Any, name: str) -> Any:
    return None if X is None else frames.in_memory(X, name)
