"""What each command does, once its options are parsed."""

from argparse import Namespace
from typing import Any

import numpy as np

from .._data.schema import Schema
from .._io.markup import Section, as_text
from .._runtime.checks import listing
from ..shift.detect import detect_shift
from .account import Account
from .applying import as_frame, evaluate, load_model, predict
from .console import SHIFTED
from .fitting import fit, stacked_groups, suggest
from .following import monitor, update
from .results import deliver, echo, finish
from .selection import (
    select_domains,
)
from .sheet import Sheet, is_number, tidy
from .writing import check_output


def run(options: Namespace) -> int:
    commands = shift, fit, suggest, predict, evaluate, sample, monitor, update
    return {command.__name__: command for command in commands}[options.command](options) or 0


def shift(options: Namespace) -> int:
    check_output(options.html, [options.file, *options.target_files])
    if not options.target_files and options.domain is None:
        raise ValueError("give a second file, or --domain and --target")
    account = Account()
    source, target = select_domains(options, account)
    assert target is not None
    if np.ndim(source.y) > 1:
        raise ValueError("--response: shift takes one")
    echo(account, options)
    report = detect_shift(
        source.X,
        target.X,
        options.alpha,
        y_source=source.y,
        y_target=target.y,
        max_trees=options.max_trees,
        groups=stacked_groups(source, target),
        block_length=options.block_length,
        min_effect=options.min_effect,
        control="fdr" if options.fdr else "familywise",
    )
    if options.html:
        from ..plot import html_report

        notes = str(account).splitlines()
        html_report(source.table, target.table, report, path=options.html, notes=notes)
    text = report.summary(options.top).replace("block_length=1", "--block-length 1")
    findings = [*report.factors[: options.top], report.response]
    starts = sorted({f.stretch[0] for f in findings if f is not None and f.stretch})
    if starts:
        places = "; ".join(f"row {row} is {target.place(row)}" for row in starts)
        text += "\n\n" + as_text([Section(f"The target's rows are counted from 0: {places}.")])
    finish(options, account, report.to_dict(), text)
    return SHIFTED if options.fail_on_shift and report.any_change else 0


def sample(options: Namespace) -> None:
    check_output(options.output, [options.model])
    model, kind, schema = load_model(options.model)
    if kind != "density":
        raise ValueError(
            f"{options.model} is of kind {kind}; fit without --response to get a density"
        )
    given = dict(_read_given(schema, name, value, options.model) for name, value in options.given)
    rows = model.sample(options.rows, options.seed, given or None)
    deliver([as_frame(rows, schema)], options, None)


def _read_given(schema: Schema, column: str, value: str, path: str) -> tuple[Any, Any]:
    names = [str(name) for name in schema.names]
    position = names.index(Sheet(path, dict.fromkeys(names), np.empty(0)).name(column, "--given"))
    name, value, category = schema.names[position], tidy(value), schema.category_of.get(position)
    levels = {str(level): level for level in category.levels} if category else {}

    def one(text: str) -> Any:
        if category:
            if text not in levels:
                raise ValueError(f"--given: {name} has no level {text!r}; it has {listing(levels)}")
            return levels[text]
        number = {"true": "1", "false": "0"}.get(text.lower(), text)
        if not is_number(number) or "," in number:
            raise ValueError(f"--given: {name} needs a number; got {text!r}")
        return float(number)

    if value in levels or not ("|" in value or ".." in value):
        return name, one(value)
    if "|" in value:
        return name, {one(tidy(part)) for part in value.split("|")}
    return name, tuple(one(tidy(end)) if end else None for end in value.split("..", 1))
