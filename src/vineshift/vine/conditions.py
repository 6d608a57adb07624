"""What `given` asks for: a value, a range or a set of values for each of some columns."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from .._data.columns import Labels, plain
from .._data.schema import Schema
from .._runtime.checks import as_floats, check_range
from .._runtime.types import Flags, Floats
from ..margins.bank import FAR, MarginBank

_MOST_OPTIONS = 1024


@dataclass(frozen=True)
class Condition:
    """Each cell lies from `low` to `high`, which are NaN where it is free. 1 x d or n x d."""

    low: Floats
    high: Floats

    def __getitem__(self, rows: Any) -> Condition:
        return self if len(self.low) == 1 else Condition(self.low[rows], self.high[rows])

    def cells(self, bank: MarginBank) -> tuple[Floats, Floats, Floats]:
        """As `MarginBank.cells`. An impossible range has a log-density of minus infinity."""
        lower, upper, log_density = bank.cells(np.where(self.low == self.high, self.low, np.nan))
        if (ranged := (self.low < self.high).T).any():
            ends = np.nan_to_num([np.nextafter(self.low, -np.inf), self.high]).clip(-1e150, 1e150)
            low, high = (bank.cdf_scores(end).clip(-FAR, FAR) for end in ends)
            # An end that has a probability of its own lies inside the range.
            below, above, _ = bank.cells(first := np.nan_to_num(self.low).clip(-1e150, 1e150))
            value = bank.values((below.clip(-FAR) + above.clip(max=FAR)) / 2)
            is_atom = (below < above) & (np.abs(value - first) <= 2e-7 * np.abs(first)).T
            low = np.where(is_atom, below.clip(-FAR), low)
            lower, upper = np.where(ranged, low, lower), np.where(ranged, high, upper)
            log_density[(ranged & (low >= high)).any(0)] = -np.inf
        return lower, upper, log_density


def is_unseen(bank: MarginBank, j: int, codes: Floats) -> Flags:
    """Which cells have a level that no training row had, though the column's type may list it."""
    return ~(np.isin(codes, bank.atoms(j)) | np.isnan(codes))


def read_conditions(given: Any, schema: Schema, bank: MarginBank, n: int) -> list[Condition]:
    """Alternatives that exclude each other: one for each choice from the sets."""
    if not isinstance(given, Mapping):
        raise ValueError(f"given must be a dict from column to value; got {type(given).__name__}")
    choices = {
        (j := schema.position(column, "given")): _choices(schema, bank, j, value, n)
        for column, value in given.items()
    }
    if np.prod([len(own) for own in choices.values()], dtype=float) > _MOST_OPTIONS:
        raise ValueError(f"the sets in given allow over {_MOST_OPTIONS} combinations; use ranges")
    conditions = []
    for chosen in product(*choices.values()):
        ends = np.full((2, max(own.shape[1] for own in chosen), len(bank)), np.nan)
        for j, own in zip(choices, chosen, strict=True):
            ends[:, :, j] = own
        conditions.append(Condition(*ends))
    return conditions


def _choices(schema: Schema, bank: MarginBank, j: int, value: Any, n: int) -> list[Floats]:
    """The low and high ends of each: 2 x 1 or 2 x n."""
    name, category = f"given[{schema.names[j]!r}]", schema.category_of.get(j)

    def numbers(values: Any) -> Floats:
        if category:
            labels = [plain(label) for label in np.atleast_1d(np.asarray(values, dtype=object))]
            values = category.encode(Labels(np.arange(len(labels)), labels), unseen=-1.0)
            if (unseen := is_unseen(bank, j, values)).any():
                raise ValueError(
                    f"{name} is {labels[unseen.argmax()]!r}, a level that training never saw"
                )
        return np.atleast_1d(check_range(as_floats(values, name), name))

    if isinstance(value, Set):
        if not value or np.isnan(values := np.unique(numbers(list(value)))).any():
            raise ValueError(f"{name} must be a set of one value or more, with none missing")
        return [np.full((2, 1), one) for one in values]
    if isinstance(value, tuple) and len(value) == 2 and (n != 2 or None in value or not category):
        if category and not category.ordered:
            raise ValueError(f"{name} is a range, but its levels have no order; give a set")
        open_ends = zip(value, (-np.inf, np.inf), strict=True)
        low, high = (
            far if end is None or end == far else numbers(end)[0] for end, far in open_ends
        )
        if not low <= high:
            raise ValueError(f"{name} must be (low, high), with low at most high; got {value!r}")
        return [np.array([[low], [high]])]
    if (values := numbers(value)).shape not in ((1,), (n,)) or np.isnan(values).any():
        raise ValueError(f"{name} must be one value or {n} values, with none missing")
    return [np.array([values, values])]
