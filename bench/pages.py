"""Tables in Markdown, and their places in a page of the manual."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

MARKED = re.compile(r"(<!-- table: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def line(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |\n"


def table(header: Sequence[str], *rows: Sequence[object]) -> str:
    return "".join(map(line, [header, ["---"] * len(header), *rows]))


def fill(page: Path, tables: Mapping[str, str]) -> None:
    """Put each table between ``<!-- table: NAME -->`` and ``<!-- end -->``."""

    def filled(marks: re.Match) -> str:
        return f"{marks[1]}\n{tables[marks[2]]}\n{marks[3]}" if marks[2] in tables else marks[0]

    page.write_text(MARKED.sub(filled, page.read_text("utf-8")), "utf-8")
