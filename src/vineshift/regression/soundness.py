"""A check on loading that all records of this package share."""

from typing import Any

import numpy as np

from .._io.records import Record, expect

_LARGEST = 1e200


def expect_finite(value: Any) -> None:
    """Refuse NaN and infinity anywhere in a record. Those of other packages are skipped."""
    if isinstance(value, Record):
        if type(value).__module__.startswith(__package__):
            expect_finite(tuple(value.__getstate__().values()))
    elif isinstance(value, tuple):
        for item in value:
            expect_finite(item)
    elif isinstance(value, float | np.ndarray):
        expect(np.abs(value) < _LARGEST, "numbers")
