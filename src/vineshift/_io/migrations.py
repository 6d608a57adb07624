"""Rewriting the records of an older format version as those of the next.

A step maps a record's tag to a function of its fields. Records arrive innermost first, so a
function sees its children already rewritten.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from . import supervised_1
from .codec import Node, rewrite

Step = Mapping[str, Callable[[dict[str, Any]], Any]]


def _adding(tag: str, **defaults: Any) -> Callable[[dict[str, Any]], Node]:
    return lambda fields: Node(tag, fields | defaults)


def _report(fields: dict[str, Any]) -> Node:
    """Version 1 neither located a change nor tested a response's relation to its inputs."""
    stretches = np.tile([0, -1], (len(fields["columns"]) + len(fields["given"]), 1))
    return Node("shift-report", fields | {"stretches": stretches, "factor_share": 1.0})


def _source_rows(schema: Node, X: np.ndarray, **parts: Any) -> Node:
    return Node(
        "source-rows", {"schema": schema, "X": X, "y": None, "groups": None, "own": None} | parts
    )


def _alignment(fields: dict[str, Any]) -> Node:
    """Version 1 held every column with ties at the source's range."""
    parts = {name: fields.pop(name) for name in ("source", "target", "reach")}
    margins = None
    if parts["source"] is not None:
        slopes = np.where(parts["source"].fields["widest"] > 0, 0, np.nan)
        margins = Node("margin-map", parts | {"slopes": slopes})
    return Node("alignment", fields | {"margins": margins, "transfer": None})


_FROM_1: Step = {
    "schema": _adding("schema", ignored=(), empty=(), ordinary=None),
    "pair_bank": _adding("pair_bank", fine=np.empty((0, 2, 256, 256), np.float32)),
    "vine": _adding("vine", constraints=None),
    "density": _adding("density", mixture=None),
    "shift-report": _report,
    "response-shift": _adding(
        "response-shift",
        changed=False,
        pvalue=1.0,
        effect=0.0,
        error_ratio=np.nan,
        stretch=None,
        level=None,
    ),
    "source-sample": lambda fields: _source_rows(X=fields.pop("values"), **fields),
    "regression.kept-rows": lambda fields: _source_rows(**fields),
    "alignment": _alignment,
    "regression": _adding("regression", further={}, setup=None),
    "classification": _adding("classification", setup=None),
    **supervised_1.STEPS,
}

_STEPS = (_FROM_1,)


def migrated(state: Any, version: int) -> Any:
    """The decoded state of a file of that version, in the present format."""
    for step in _STEPS[version - 1 :]:
        state = rewrite(state, partial(_apply, step))
    return state


def _apply(step: Step, node: Node) -> Any:
    return step[node.tag](dict(node.fields)) if node.tag in step else node
