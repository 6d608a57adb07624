"""Paragraphs and tables, as plain text or as HTML."""

import textwrap
from html import escape
from typing import NamedTuple

_WIDTH = 100


class Section(NamedTuple):
    """A paragraph, and under it a table whose first row is its header."""

    text: str
    table: tuple[tuple[str, ...], ...] = ()


def as_text(parts: list[Section]) -> str:
    blocks = []
    for text, table in parts:
        lines = textwrap.wrap(text, _WIDTH, break_on_hyphens=False)
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for row in table:
            cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
            lines.append("  " + "  ".join(cells).rstrip())
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def as_html(parts: list[Section]) -> str:
    html = []
    for text, table in parts:
        html.append(f"<p>{escape(text)}</p>")
        rows = []
        for number, row in enumerate(table):
            tag = "td" if number else "th"
            cells = (f'<{tag} style="text-align: left">{escape(cell)}</{tag}>' for cell in row)
            rows.append(f"<tr>{''.join(cells)}</tr>")
        if rows:
            html.append(f"<table>{''.join(rows)}</table>")
    return f"<div>{''.join(html)}</div>"
