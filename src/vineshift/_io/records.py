"""The one state behind `save` and pickle: frozen records of JSON values and arrays."""

import dataclasses
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np


@dataclass_transform(frozen_default=True, eq_default=False)
class Record:
    """An immutable fitted object. Subclass as ``class Forest(Record, tag="forest")``.

    Annotated fields make up the saved format, under `tag`; to rename either needs a migration.
    A field holds None, bool, int, float, str, an array (annotate it with a name from `types`,
    or as ``NDArray[dtype]``), a record, a tuple of these or a dict of these with str keys.
    Loading checks each value against its annotation, then calls `check`.
    Derived values belong in a ``functools.cached_property``, which is not saved.
    """

    registry: ClassVar[dict[str, type[Record]]] = {}
    tag: ClassVar[str]

    def __init_subclass__(cls, tag: str) -> None:
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        cls.tag = tag
        Record.registry[tag] = cls

    def check(self) -> None:
        """Raise ValueError, through `expect`, unless sizes and indices agree with each other."""

    def replace(self, **changes: Any) -> Self:
        return type(self)(**(self.__getstate__() | changes))

    def __getstate__(self) -> dict[str, Any]:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name: getattr(self, field.name) for field in fields}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update({name: _aligned(value) for name, value in state.items()})


def _aligned(value: Any) -> Any:
    """Dask unpickles arrays in place in its message buffers, at any address."""
    if isinstance(value, np.ndarray) and not value.flags.aligned:
        return value.copy("K")
    return tuple(map(_aligned, value)) if type(value) is tuple else value


def expect(holds: Any, what: str) -> None:
    """Within `Record.check`: refuse unless `holds` is true everywhere."""
    if not np.all(holds):
        raise ValueError(f"inconsistent {what}")


def expect_finite(record: Record) -> None:
    """Within `Record.check`: refuse NaN, infinity and the like among the record's own numbers."""
    for value in record.__getstate__().values():
        if isinstance(value, float) or (isinstance(value, np.ndarray) and value.dtype.kind == "f"):
            expect(np.abs(value) < np.float64(1e200), "numbers")
