"""How a command shows what it read and what it found."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import asdict
from typing import Any

import pandas as pd

from .console import counted, say, show, show_json
from .selection import (
    Account,
)
from .writing import records, write_table


def echo(account: Account, options: Namespace) -> None:
    if not options.quiet:
        say(f"{account}\n")


def finish(options: Namespace, account: Account, result: dict[str, Any], text: str) -> None:
    if options.json:
        show_json({"data": asdict(account), **result})
    else:
        show(text)


def deliver(frame: pd.DataFrame, options: Namespace, account: Account | None) -> None:
    if options.output or not options.json:
        write_table(frame, options.output)
    if options.json:
        result = {"output": options.output} if options.output else {"records": records(frame)}
        show_json(({"data": asdict(account)} if account else {}) | {"rows": len(frame)} | result)
    elif options.output and not options.quiet:
        say(f"Wrote {counted(len(frame), 'row')} to {options.output}.")
