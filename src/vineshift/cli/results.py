"""How a command shows what it read and what it found."""

from argparse import Namespace
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import pandas as pd

from .account import Account
from .console import counted, say, show, show_json
from .writing import records, write_table


def echo(account: Account, options: Namespace) -> None:
    if not options.quiet:
        say(f"{account}\n")


def finish(options: Namespace, account: Account, result: dict[str, Any], text: str) -> None:
    if options.json:
        show_json({"data": asdict(account), **result})
    else:
        show(text)


def deliver(pieces: Iterable[pd.DataFrame], options: Namespace, account: Account | None) -> None:
    result: dict[str, Any] = {"output": options.output}
    if options.output or not options.json:
        count = write_table(pieces, options.output)
    else:
        result = {"records": [record for frame in pieces for record in records(frame)]}
        count = len(result["records"])
    if options.json:
        show_json(({"data": asdict(account)} if account else {}) | {"rows": count} | result)
    elif options.output and not options.quiet:
        say(f"Wrote {counted(count, 'row')} to {options.output}.")
