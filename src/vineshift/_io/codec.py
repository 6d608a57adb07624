"""Records to JSON plus arrays, and back with every value checked against its annotation."""

import dataclasses
import math
import typing
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from .records import Record

_SCALARS = (bool, int, str, type(None))


@dataclasses.dataclass(frozen=True)
class Node:
    """A record as a file holds it: not yet checked, and perhaps of an older format."""

    tag: str
    fields: dict[str, Any]


def encode(value: Any, arrays: dict[int, tuple[int, np.ndarray]]) -> Any:
    """`value` as JSON. Each of its arrays is numbered once, and put in `arrays` under its id."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": repr(value)}
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, np.ndarray):
        return {"array": arrays.setdefault(id(value), (len(arrays), value))[0]}
    if isinstance(value, tuple | list):
        return [encode(item, arrays) for item in value]
    if isinstance(value, dict):
        return {"dict": {key: encode(item, arrays) for key, item in value.items()}}
    if isinstance(value, Record):
        fields = {name: encode(item, arrays) for name, item in value.__getstate__().items()}
        return {"record": value.tag, "fields": fields}
    raise TypeError(f"a {type(value).__name__} cannot be saved")


def decode(node: Any, read_array: Callable[[int], np.ndarray]) -> Any:
    """The inverse of `encode`, with a `Node` for each record."""
    match node:
        case list():
            return tuple(decode(item, read_array) for item in node)
        case {"float": str(text)}:
            return float(text)
        case {"array": int(index)}:
            return read_array(index)
        case {"dict": dict(items)}:
            return {key: decode(item, read_array) for key, item in items.items()}
        case {"record": str(tag), "fields": dict(fields)}:
            return Node(tag, {name: decode(item, read_array) for name, item in fields.items()})
        case dict():
            raise ValueError("it holds an object of unknown kind")
    return node


def rewrite(value: Any, function: Callable[[Node], Any]) -> Any:
    """`value` with `function` of each of its nodes in that node's place, innermost first."""
    if isinstance(value, Node):
        return function(Node(value.tag, rewrite(value.fields, function)))
    if isinstance(value, dict):
        return {key: rewrite(item, function) for key, item in value.items()}
    return tuple(rewrite(item, function) for item in value) if type(value) is tuple else value


def build(node: Node) -> Record:
    """Only registered records are built, and each checks itself."""
    tag, fields = node.tag, node.fields
    if tag not in Record.registry:
        raise ValueError("it holds an object of unknown kind")
    kind = Record.registry[tag]
    annotations = _annotations(tag)
    if fields.keys() != annotations.keys():
        raise ValueError(f"{tag} has the wrong fields")
    for name, value in fields.items():
        if not _conforms(value, annotations[name]):
            raise ValueError(f"{tag}.{name} has the wrong type")
    record = kind(**fields)
    record.check()
    return record


@cache
def _annotations(tag: str) -> dict[str, Any]:
    kind: Any = Record.registry[tag]
    hints = typing.get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


def _conforms(value: Any, annotation: Any) -> bool:
    if isinstance(annotation, typing.TypeAliasType):
        return _conforms(value, annotation.__value__)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is Any:
        return True
    if origin is typing.Union:
        return any(_conforms(value, option) for option in arguments)
    if origin is typing.Literal:
        return isinstance(value, _SCALARS) and value in arguments
    if origin is tuple:
        if not isinstance(value, tuple):
            return False
        kinds = arguments[:1] * len(value) if arguments[-1] is Ellipsis else arguments
        return len(kinds) == len(value) and all(map(_conforms, value, kinds, strict=True))
    if origin is dict:
        return isinstance(value, dict) and all(_conforms(v, arguments[1]) for v in value.values())
    if origin is not None:  # NDArray[scalar]
        return isinstance(value, np.ndarray) and value.dtype == arguments[0]
    return isinstance(value, (int, float) if annotation is float else annotation)
