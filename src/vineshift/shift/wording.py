"""A shift report in words, as text or as HTML."""

from __future__ import annotations

import textwrap
from html import escape
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._runtime.checks import check_count
from .evidence import CHANGED, UNCHANGED, UNDECIDED

if TYPE_CHECKING:
    from .report import Factor, ShiftReport

_WIDTH = 100
_FEW_ROWS = 30
_HEADINGS = {
    "margin": "Columns whose own distribution changed",
    "copula": "Pairs that now move together differently",
}


class Section(NamedTuple):
    """A paragraph, and under it a table whose first row is its header."""

    text: str
    table: tuple[tuple[str, ...], ...] = ()


def sections(report: ShiftReport, top: int) -> list[Section]:
    top = check_count(top, "top", 1)
    factors = report.factors
    result = [Section(_headline(report))]
    if note := _dependence(report):
        result.append(Section(note))
    for kind, heading in _HEADINGS.items():
        changed = [f for f in factors if f.kind == kind and f.verdict == CHANGED]
        if changed:
            more = f" (the largest {top} of {len(changed)})" if len(changed) > top else ""
            result.append(Section(f"{heading}{more}:", _table(changed[:top])))
    if note := _slow_drift(report, factors):
        result.append(Section(note))
    if report.response is not None:
        result.append(Section(_response(report)))
    undecided = [f for f in factors if f.verdict == UNDECIDED]
    if large := [f for f in undecided if f.effect >= max(0.3, report.min_effect)][: (top + 1) // 2]:
        drifting = report.block_length > 1 or report.grouped
        cause = "the variation within each table" if drifting else "chance"
        result.append(Section(f"Too little data to tell these from {cause}:", _table(large)))
    others = [f for f in undecided if f not in large]
    for lead, listed in (
        ("Too little data" + ", smaller differences" * bool(large), others),
        ("Unchanged", [f for f in factors if f.verdict == UNCHANGED]),
    ):
        if listed:
            result.append(Section(f"{lead}: {some([f.label for f in listed], top)}."))
    return result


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
        html += [f"<table>{''.join(rows)}</table>"] * bool(rows)
    return f"<div>{''.join(html)}</div>"


def _headline(report: ShiftReport) -> str:
    found = (
        f"{len(report.changed_margins)} of {len(report.columns)} columns and "
        f"{len(report.changed_copulas)} of {len(report.pairs)} pairs changed"
    )
    least = f" by an effect of {report.min_effect:g} or more" if report.min_effect else ""
    if undecided := int(np.sum(report.verdicts == UNDECIDED)):
        least += f", and for {undecided} more there is too little data to tell"
    risk = (
        "Expected share of false alarms" if report.control == "fdr" else "Chance of any false alarm"
    )
    return (
        f"{report.sizes[0]:,} source rows against {report.sizes[1]:,} target rows: {found}{least}. "
        f"{risk}: {100 * report.alpha:g}%."
    )


def _dependence(report: ShiftReport) -> str:
    worth = "a typical column is worth {:,.0f} and {:,.0f} independent rows".format(
        *report.effective_rows
    )
    if report.grouped:
        return f"Rows come in groups: {worth}."
    if count := int(np.sum(report.block_lengths > 1)):
        return (
            f"Neighbouring rows are alike in {count} of {len(report.columns)} columns, so these "
            f"were tested in blocks of up to {report.block_length:,} rows: {worth}. If the order "
            "of the rows means nothing, pass block_length=1."
        )
    return "Rows look sorted, so their order was ignored." * report.was_sorted


def _slow_drift(report: ShiftReport, factors: list[Factor]) -> str:
    thin = [
        f.label
        for f in factors
        if f.verdict == CHANGED
        and any(s["effective_rows"] < min(_FEW_ROWS, s["rows"] / 2) for s in (f.before, f.after))
    ]
    if report.grouped or not thin:
        return ""
    return (
        f"Drift that is slower than the tables are long would look the same in {some(thin, 5)}: "
        f"a table is worth under {_FEW_ROWS} independent rows there."
    )


def some(labels: list[str], top: int) -> str:
    rest = f" and {len(labels) - top} more" if len(labels) > top else ""
    return "; ".join(labels[:top]) + rest


def _table(factors: list[Factor]) -> tuple[tuple[str, ...], ...]:
    rows = (
        (f.label, f"{f.effect:.2f}", f"{f.pvalue:.1g}" if f.pvalue > 1e-9 else "<1e-9", _change(f))
        for f in factors
    )
    return (("", "effect", "p", "source -> target"), *rows)


def _change(factor: Factor) -> str:
    before, after = factor.before, factor.after
    if factor.kind == "copula":
        same = abs(after["tau"] - before["tau"]) < min(0.05, factor.effect / 4)
        return f"tau {before['tau']:.2f} -> {after['tau']:.2f}" + ", but another shape" * same
    parts = []
    if "levels" in before:
        old, new = before["levels"], after["levels"]
        moved = sorted(old, key=lambda level: (-round(abs(new[level] - old[level]), 9), old[level]))
        shown = moved[: 1 if len(moved) == 2 else 3]
        parts += [f"{level}: {_percent(old[level])} -> {_percent(new[level])}" for level in shown]
    elif "median" in before and "median" in after:
        unit = max(before["iqr"], after["iqr"]) or abs(after["median"] - before["median"])
        for key, word in (("median", "median"), ("iqr", "IQR")):
            parts.append(f"{word} {_number(before[key], unit)} -> {_number(after[key], unit)}")
    if abs(after["missing"] - before["missing"]) >= 0.005:
        parts.append(f"missing {_percent(before['missing'])} -> {_percent(after['missing'])}")
    return ", ".join(parts)


def _response(report: ShiftReport) -> str:
    split = report.response
    assert split is not None
    unit = max(abs(split.after - split.before), abs(split.explained), abs(split.unexplained))

    def signed(value: float) -> str:
        return ("+" if value >= 0 else "") + _number(value, unit)

    largest = np.argsort(-np.abs(split.contributions))[:3]
    inputs = ", ".join(f"{report.columns[j]} {signed(split.contributions[j])}" for j in largest)
    error = "unknown" if np.isinf(split.standard_error) else _number(split.standard_error, unit)
    return (
        f"The mean of {report.columns[-1]} went from {_number(split.before, unit)} to "
        f"{_number(split.after, unit)} ({signed(split.after - split.before)}). The inputs account "
        f"for {signed(split.explained)} (largest parts: {inputs}), by an additive model with "
        f"R^2 {split.r2:.2f} on the source. They leave {signed(split.unexplained)} unexplained "
        f"(standard error {error})."
    )


def _number(value: float, unit: float) -> str:
    """`value` to about a hundredth of `unit`."""
    if not unit or not 1e-4 < max(abs(value), unit) < 1e9:
        return f"{value:.4g}"
    return f"{value:.{min(9, max(0, 2 - int(np.floor(np.log10(unit)))))}f}"


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.1 else f"{share:.0%}"
