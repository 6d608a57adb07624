"""Pairing a pandas series with the rows of a pandas frame."""

from typing import Any

import numpy as np

from .columns import is_instance
from .frames import computed


def in_row_order(values: Any, name: str, *tables: Any) -> Any:
    """`values`, reordered if its index is that of the stacked tables in another order.

    With any other index it stays positional, as in scikit-learn.
    """
    values = computed(values)
    if not all(_has_index(x) for x in (values, *tables)):
        return values
    indexes = [computed(table.index) for table in tables]
    if len(values) == len(indexes[0]):
        indexes = indexes[:1]
    elif len(values) != sum(map(len, indexes)):
        return values
    if len(indexes) > 1:
        # Labels that no two tables share find their rows in either table.
        stacked = indexes[0].append(indexes[1:])
        if stacked.is_unique and stacked.isin(values.index).all():
            indexes = [stacked]
    order, start = [], 0
    for index in indexes:
        order.append(start + _positions(values.index[start : start + len(index)], index, name))
        start += len(index)
    return values.iloc[np.concatenate(order)]


def _has_index(x: Any) -> bool:
    return any(is_instance(x, name, "Series", "DataFrame") for name in ("pandas", "dask.dataframe"))


def _positions(own: Any, wanted: Any, name: str) -> np.ndarray:
    places = np.arange(len(own))
    if own.equals(wanted) or own.nlevels != wanted.nlevels:
        return places
    if not (own.isin(wanted).all() and wanted.isin(own).all()):
        return places
    # 0, 1, 2... may be the rows' labels, or only what a reset left.
    if own.is_unique and not any(np.array_equal(index, places) for index in (own, wanted)):
        return own.get_indexer(wanted)
    raise ValueError(
        f"the index of {name} is the table's in another order. To pair them by index, pass "
        f"{name}.loc[X.index]; by position, {name}.to_numpy()"
    )
