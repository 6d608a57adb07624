"""Exit codes, and text for people. Results go to standard output, remarks to standard error."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from .._io.markup import Section, as_text

FAULT, BAD_INPUT, SHIFTED, INTERRUPTED, BROKEN_PIPE = 1, 2, 3, 130, 141

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def show(text: str) -> None:
    _print(text, sys.stdout)


def say(text: str) -> None:
    _print(text, sys.stderr)


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def table(heading: str, rows: Iterable[Sequence[str]]) -> str:
    return as_text([Section(heading, tuple(map(tuple, rows)))])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _print(text: str, stream: TextIO) -> None:
    """Names and values come from files: they must not steer the terminal, or fail to encode."""
    text = _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)
