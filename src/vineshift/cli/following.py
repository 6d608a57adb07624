"""The commands that follow a target through time: `monitor` and `update`."""

from __future__ import annotations

import hashlib
import os
from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from .._data.tables import DECLARED_TEXT
from .._io.markup import Section, as_text
from .._io.storage import load
from .._runtime.progress import steps
from .applying import labelled_rows, load_model, responses_of
from .cells import Reader
from .console import SHIFTED, counted
from .fitting import findings
from .periods import Period, periods_of
from .remembering import Progress, recall_codes, recall_progress, save_with_codes
from .results import echo, finish
from .selection import Account, Side, read_selected, select_domains
from .sheet import Sheet
from .writing import check_output

_SETTINGS = "alpha", "season", "min_effect", "block_length"


def monitor(options: Namespace) -> int:
    _check_time(options)
    check_output(options.model, [options.file])
    check_output(options.html, [options.file])
    if options.html and os.path.realpath(options.html) == os.path.realpath(options.model):
        raise ValueError("--html names the state file")
    account, existed = Account(), os.path.exists(options.model)
    model, reader, rows = (_resumed if existed else _first_rows)(options, account)
    progress = recall_progress(options.model) if existed else Progress()
    periods, seen = periods_of(reader, options), len(model.history_) if existed else 0
    echo(account, options)
    starts, said = options.accept or not existed, list[str]()
    digests = [_digest(reader.sheet)]
    digests += [f"{digests[0]} as reference"] if starts else []
    if digests[-1] in progress.files:
        said.append(f"{options.file} was counted before, so nothing is new.")
    else:
        periods = periods if starts else _unseen(periods, progress, said)
        progress = progress.after(digests, periods, anew=starts)
        if starts:
            count = _reference_periods(options, periods, existed)
            reference, periods = np.concatenate([p.rows for p in periods[:count]]), periods[count:]
            (model.accept if existed else model.fit)(*_taken(rows, reference))
            said.append(
                f"Took {counted(len(reference), 'row')} of {options.file} as the reference."
            )
        for period in steps(periods, "periods"):
            model.update(*_taken(rows, period.rows), label=period.label)
        save_with_codes(model, options.model, options.missing, progress=progress)
    report, batches = model.shift_, model.history_[seen:]
    if report is not None:
        said.append(report.summary(options.top).replace("block_length=1", "--block-length 1"))
        said += _starts(model)
    said += [f"Alarm at {b.label}: {'; '.join(b.new)}." for b in batches if b.new]
    if options.html and report is not None:
        from ..plot import monitor_report

        monitor_report(model, path=options.html, notes=str(account).splitlines())
    alarm = report is not None and report.any_change
    result = {"state": options.model, "alarm": alarm, "batches": [b._asdict() for b in batches]}
    finish(options, account, result | {"shift": report and report.to_dict()}, "\n\n".join(said))
    return SHIFTED if alarm else 0


def update(options: Namespace) -> None:
    _check_time(options)
    output = options.output or options.model
    check_output(output, [options.file])
    model, kind, schema = load_model(options.model)
    if kind == "density":
        raise ValueError(f"{options.model} is a density; update takes the other kinds of model")
    if model._source is None:
        raise ValueError(
            f"{options.model} lacks the rows that update needs; fit with --keep-source"
        )
    account = Account()
    responses = responses_of(model, options, account)
    recall_codes(options, account)
    options.drop = _without_time(options, schema)
    reader, rows = labelled_rows(
        model, read_selected(0, options, account), options, account, responses
    )
    periods = periods_of(reader, options)
    echo(account, options)
    for period in steps(periods, "periods"):
        model = model.update(*_taken(rows, period.rows))
    save_with_codes(model, output, options.missing, keep_source=True)
    result: dict[str, Any] = {"model": output, "kind": kind, "batches": len(periods)}
    parts = [*findings(model, result), f"Saved the updated {kind} as {output}."]
    finish(options, account, result, "\n\n".join(parts))


def _check_time(options: Namespace) -> None:
    if (options.time is None) != (options.every is None):
        raise ValueError("give both --time and --every, or neither")


def _without_time(options: Namespace, schema: Any) -> list[str]:
    """Only a model of unnamed columns needs to be told which to pass over."""
    return (
        [*options.drop, options.time]
        if options.time and schema.library == "numpy"
        else options.drop
    )


def _first_rows(options: Namespace, account: Account) -> tuple[Any, Reader, Side]:
    from ..estimators.monitor import Monitor

    if options.accept:
        raise ValueError(f"--accept: there is no {options.model} yet")
    alone: dict[str, Any] = dict.fromkeys(("target_files", "domain", "groups", "target", "source"))
    alone["target_files"] = []
    alone["drop"] = [*options.drop, *([options.time] if options.time else [])]
    rows = select_domains(Namespace(**vars(options) | alone), account)[0]
    if np.ndim(rows.y) > 1:
        raise ValueError("--response: monitor takes one")
    account.tables = {"input": account.tables["source"]}
    if options.time:
        account.left_out[rows.sheets[0].name(options.time, "--time")] = "--time"
    options.season = options.season and rows.sheets[0].name(options.season, "--season")
    given = {name: value for name in _SETTINGS if (value := getattr(options, name)) is not None}
    return Monitor(**given), Reader(rows.sheets[0], options), rows


def _resumed(options: Namespace, account: Account) -> tuple[Any, Reader, Side]:
    model = load(options.model)
    if not hasattr(model, "history_"):
        raise ValueError(f"{options.model} holds a {type(model).__name__}, not a monitor's state")
    responses = responses_of(model, options, account)
    recall_codes(options, account)
    options.drop = _without_time(options, model._schema)
    sheet = read_selected(0, options, account)
    options.season = options.season and sheet.name(options.season, "--season")
    for name in _SETTINGS:
        if (value := getattr(options, name)) not in (None, getattr(model, name)):
            if not options.accept:
                raise ValueError(
                    f"--{name.replace('_', '-')} is {value}, but {options.model} was started with "
                    f"{getattr(model, name)}; it can change only with --accept"
                )
            model.set_params(**{name: value})
    reader, rows = labelled_rows(model, sheet, options, account, responses)
    rows.X.attrs[DECLARED_TEXT] = [model._schema.names[j] for j in model._schema.category_of]
    return model, reader, rows


def _reference_periods(options: Namespace, periods: list[Period], accepted: bool) -> int:
    if options.time is None or accepted:
        return len(periods)
    if not 0 < (options.reference or 0) <= len(periods):
        raise ValueError(
            f"--reference must say how many of the {counted(len(periods), 'period')} of "
            f"{options.file} to take as the reference"
        )
    return options.reference


def _unseen(periods: list[Period], progress: Progress, said: list[str]) -> list[Period]:
    """Less the rows of a growing file that earlier runs have counted."""
    if progress.time is None or periods[0].times is None:
        return periods
    # A file that reaches back before the latest time repeats the rows at that time too.
    repeated, found = progress.rows_at_time * (periods[0].times[0] < progress.time), []
    for label, rows, times in periods:
        assert times is not None
        first, after = (np.searchsorted(times, progress.time, side) for side in ("left", "right"))
        if (start := min(first + repeated, after)) < len(rows):
            found.append(Period(label, rows[start:], times[start:]))
    if old := sum(len(p.rows) for p in periods) - sum(len(p.rows) for p in found):
        said.append(f"Passed over {counted(old, 'row')} from times that were counted before.")
    return found


def _taken(rows: Side, chosen: np.ndarray) -> tuple[pd.DataFrame, Any]:
    return rows.X.iloc[chosen], None if rows.y is None else rows.y.iloc[chosen]


def _digest(sheet: Sheet) -> str:
    """Of the cells, whatever the file's name and the order of its columns."""
    digest = hashlib.sha256()
    for name in sorted(sheet.columns):
        if not pa.types.is_nested(sheet.columns[name].type):
            cells = sheet.columns[name].to_pandas()
            digest.update(pd.util.hash_pandas_object(cells, index=False).to_numpy().tobytes())
    return digest.hexdigest()[:24]


def _starts(model: Any) -> list[str]:
    report, history = model.shift_, model.history_[-model._fitted.stream.batches :]
    rows = {f.stretch[0] for f in (*report.factors, report.response) if f and f.stretch}
    places = [
        f"row {b.start} begins {b.label or b.batch}" for b in history if b.start in rows and b.rows
    ]
    text = f"Rows are counted from 0 since the reference: {'; '.join(places[:10])}."
    return [as_text([Section(text)])] if places else []
