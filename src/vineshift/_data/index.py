"""Pairing a pandas series with the rows of a pandas frame."""

from typing import Any

import numpy as np

from .columns import is_instance


def in_row_order(values: Any, name: str, *tables: Any) -> Any:
    """`values`, reordered if its index is that of the stacked tables in another order.

    With any other index it stays positional, as in scikit-learn.
    """
    if not all(is_instance(x, "pandas", "Series", "DataFrame") for x in (values, *tables)):
        return values
    if len(values) == len(tables[0]):
        tables = tables[:1]
    elif len(values) != sum(map(len, tables)):
        return values
    order, start = [], 0
    for table in tables:
        order.append(
            start + _positions(values.index[start : start + len(table)], table.index, name)
        )
        start += len(table)
    return values.iloc[np.concatenate(order)]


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
