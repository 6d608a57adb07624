"""A shift report in words, as text or as HTML."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from .._io.markup import Section
from .._runtime.checks import check_count
from .._runtime.types import Longs, Name
from .evidence import CHANGED, UNCHANGED, UNDECIDED
from .factor import Factor
from .response import ResponseShift

_FEW_ROWS = 30
_HEADINGS = {
    "margin": "Columns whose own distribution changed",
    "copula": "Pairs that now move together differently",
}


class Findings(NamedTuple):
    """The attributes of a report that are put into words."""

    columns: tuple[Name, ...]
    factors: list[Factor]
    response: ResponseShift | None
    sizes: tuple[int, ...]
    effective_rows: tuple[float, float]
    block_lengths: Longs
    grouped: bool
    was_sorted: bool
    alpha: float
    control: str
    min_effect: float


def sections(report: Findings, top: int) -> list[Section]:
    top = check_count(top, "top", 1)
    factors = report.factors
    result = [Section(_headline(report))]
    if note := _dependence(report):
        result.append(Section(note))
    for kind, heading in _HEADINGS.items():
        changed = [f for f in factors if f.kind == kind and f.verdict == CHANGED]
        if changed:
            more = f" (the largest {top} of {len(changed)})" if len(changed) > top else ""
            result.append(Section(f"{heading}{more}:", _table(changed[:top], report.sizes[1])))
    if note := _slow_drift(report, factors):
        result.append(Section(note))
    if report.response is not None:
        result.append(Section(_response(report)))
    undecided = [f for f in factors if f.verdict == UNDECIDED]
    if large := [f for f in undecided if f.effect >= max(0.3, report.min_effect)][: (top + 1) // 2]:
        drifting = report.block_lengths.max() > 1 or report.grouped
        cause = "the variation within each table" if drifting else "chance"
        result.append(
            Section(f"Too little data to tell these from {cause}:", _table(large, report.sizes[1]))
        )
    others = [f for f in undecided if f not in large]
    for lead, listed in (
        ("Too little data, smaller differences" if large else "Too little data", others),
        ("Unchanged", [f for f in factors if f.verdict == UNCHANGED]),
    ):
        if listed:
            result.append(Section(f"{lead}: {some([f.label for f in listed], top)}."))
    return result


def _headline(report: Findings) -> str:
    changed = Counter(f.kind for f in report.factors if f.verdict == CHANGED)
    found = (
        f"{changed['margin']} of {len(report.columns)} columns and "
        f"{changed['copula']} of {len(report.factors) - len(report.columns)} pairs changed"
    )
    least = f" by an effect of {report.min_effect:g} or more" if report.min_effect else ""
    if undecided := sum(f.verdict == UNDECIDED for f in report.factors):
        least += f", and for {undecided} more there is too little data to tell"
    if report.response is not None and report.response.changed:
        least += f". The inputs no longer explain {report.columns[-1]} as they did"
    risk = (
        "Expected share of false alarms" if report.control == "fdr" else "Chance of any false alarm"
    )
    return (
        f"{report.sizes[0]:,} source rows against {report.sizes[1]:,} target rows: {found}{least}. "
        f"{risk}: {100 * report.alpha:g}%."
    )


def _dependence(report: Findings) -> str:
    worth = (
        "a typical column is worth {:,.0f} independent source rows and {:,.0f} target rows".format(
            *report.effective_rows
        )
    )
    if report.grouped:
        return f"Rows come in groups: {worth}."
    if count := int(np.sum(report.block_lengths > 1)):
        return (
            f"Neighbouring rows are alike in {count} of {len(report.columns)} columns, so these "
            f"were tested in blocks of up to {report.block_lengths.max():,} rows: {worth}. "
            "If the order of the rows means nothing, pass block_length=1."
        )
    if report.was_sorted:
        return "Rows look sorted, so their order was ignored."
    copied = np.min(np.divide(report.effective_rows, report.sizes)) < 0.9 and all(
        f.before["effective_rows"] + f.after["effective_rows"] < f.before["rows"] + f.after["rows"]
        for f in report.factors
    )
    return f"Some rows are copies of others: {worth}." if copied else ""


def _slow_drift(report: Findings, factors: list[Factor]) -> str:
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


def _table(factors: list[Factor], n_rows: int) -> tuple[tuple[str, ...], ...]:
    rows = (
        (f.label, f"{f.effect:.2f}", _pvalue(f.pvalue), _change(f) + _rows(f.stretch, n_rows))
        for f in factors
    )
    return (("", "effect", "p", "source -> target"), *rows)


def _pvalue(value: float) -> str:
    return f"{value:.1g}" if value > 1e-9 else "<1e-9"


def _rows(stretch: tuple[int, int] | None, n_rows: int) -> str:
    if stretch is None:
        return ""
    start, stop = stretch
    return f", from row {start}" if stop >= n_rows else f", in rows {start} to {stop - 1}"


def _change(factor: Factor) -> str:
    before, after = factor.before, factor.after
    if factor.kind == "copula":
        same = abs(after["tau"] - before["tau"]) < min(0.05, factor.effect / 4)
        shape = ", but another shape" if same else ""
        return f"tau {before['tau']:.2f} -> {after['tau']:.2f}{shape}"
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


def _response(report: Findings) -> str:
    split = report.response
    assert split is not None
    name = report.columns[-1]
    subject = f"mean of {name}" if split.level is None else f"share of {split.level} in {name}"
    verdict = ""
    if split.changed:
        verdict = (
            f"At equal inputs, {name} is not as it was{_rows(split.stretch, report.sizes[1])} "
            f"(effect {split.effect:.2f}, p {_pvalue(split.pvalue)}): a model of the source errs "
            f"{split.error_ratio:.1f} times as much in the target. "
        )
    unit = max(abs(split.after - split.before), abs(split.explained), abs(split.unexplained))

    def signed(value: float) -> str:
        return ("+" if value >= 0 else "") + _number(value, unit)

    largest = np.argsort(-np.abs(split.contributions))[:3]
    inputs = ", ".join(f"{report.columns[j]} {signed(split.contributions[j])}" for j in largest)
    error = "unknown" if np.isinf(split.standard_error) else _number(split.standard_error, unit)
    return (
        f"{verdict}The {subject} went from {_number(split.before, unit)} to "
        f"{_number(split.after, unit)} ({signed(split.after - split.before)}). The inputs account "
        f"for {signed(split.explained)} (largest parts: {inputs}), by a model with "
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
