"""The ``vineshift`` command. docs/command-line.md is its manual."""

import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from importlib.util import find_spec

from .._data.sentinels import TableWarning
from .._runtime.progress import progress
from .._runtime.threads import threads
from .arguments import build_parser
from .console import BAD_INPUT, BROKEN_PIPE, FAULT, INTERRUPTED, say

_EXTRAS = {"cli": ("pandas", "pyarrow", "python_calamine", "tqdm"), "plot": ("matplotlib",)}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    options = build_parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            warnings.simplefilter("ignore", TableWarning)  # the account of the input says the same
            code = _run(options)
        sys.stdout.flush()
        return code
    except KeyboardInterrupt:
        return _fail("interrupted", INTERRUPTED)
    except BrokenPipeError:
        # Python would otherwise complain when it flushes the closed stream on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except Exception as error:
        if options.traceback:
            raise
        if isinstance(error, OSError) and error.filename and error.strerror:
            return _fail(f"{error.filename}: {error.strerror}", BAD_INPUT)
        if isinstance(error, OSError | ValueError):
            return _fail(str(error), BAD_INPUT)
        if isinstance(error, MemoryError):
            return _fail("out of memory; use fewer rows, columns or trees", FAULT)
        return _fail(f"{type(error).__name__}: {error} (--traceback shows where)", FAULT)


def _run(options: Namespace) -> int:
    if options.command == "demo":
        from .demo import run
    else:
        _require(["cli", "plot"] if getattr(options, "html", None) else ["cli"])
        from .commands import run
    bars = options.command != "demo" and not options.quiet and sys.stderr.isatty()
    with threads(options.threads), progress(bars):
        return run(options)


def _require(extras: list[str]) -> None:
    if absent := [name for extra in extras for name in _EXTRAS[extra] if not find_spec(name)]:
        raise ValueError(
            f'this needs {", ".join(absent)}: pip install "vineshift[{",".join(extras)}]"'
        )


def _fail(message: str, code: int) -> int:
    say(f"vineshift: error: {' '.join(message.splitlines())}")
    return code
