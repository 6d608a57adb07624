"""The commands that follow a target through time: `monitor` and `update`."""

import os
from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd

from .._data.tables import DECLARED_TEXT
from .._io.markup import Section, as_text
from .._io.storage import load
from .._runtime.progress import steps
from .account import Account, Side
from .applying import labelled_rows, load_model, responses_of
from .cells import Reader
from .console import SHIFTED, counted
from .fitting import findings
from .ledger import ROW, Ledger, digest_of, row_records
from .periods import Period, periods_of
from .remembering import recall_codes, recall_progress, save_with_codes
from .results import echo, finish
from .selection import read_selected, select_domains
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
    progress = recall_progress(options.model) if existed else Ledger()
    seen, said = len(model.history_) if existed else 0, list[str]()
    starts = options.accept or not existed
    periods, progress = _new_periods(reader, rows, progress, options, account, said, starts)
    echo(account, options)
    if starts:
        reference, periods = _reference(options, periods)
        X, y = _taken(rows, reference)
        is_array = existed and model._schema.library == "numpy"
        (model.accept if existed else model.fit)(X.to_numpy() if is_array else X, y)
        said.append(f"Took {counted(len(X), 'row')} of {options.file} as the reference.")
    for period in steps(periods, "periods"):
        model._update(*_taken(rows, period.rows), period.label, period.late)
    if starts or periods:
        save_with_codes(model, options.model, options.missing, progress=progress)
    report, batches = model.shift_, model.history_[seen:]
    if report is not None:
        said.append(report.summary(options.top).replace("block_length=1", "--block-length 1"))
        said += _starts(model)
    said += [f"Alarm at {b.label}: {'; '.join(b.new)}." for b in batches if b.new]
    if options.html and report is not None:
        from ..plot import monitor_report

        monitor_report(model, path=options.html, notes=str(account).splitlines())
    elif options.html:
        said.append(f"{options.html} is not written, since the reference has had no batch yet.")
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
    progress, said = recall_progress(options.model), list[str]()
    periods, progress = _new_periods(reader, rows, progress, options, account, said)
    echo(account, options)
    for period in steps(periods, "periods"):
        model = model.update(*_taken(rows, period.rows))
    save_with_codes(model, output, options.missing, keep_source=True, progress=progress)
    result: dict[str, Any] = {"model": output, "kind": kind, "batches": len(periods)}
    parts = [*said, *findings(model, result), f"Saved the updated {kind} as {output}."]
    finish(options, account, result, "\n\n".join(parts))


def _check_time(options: Namespace) -> None:
    if (options.time is None) != (options.every is None):
        raise ValueError("give both --time and --every, or neither")
    if getattr(options, "reference", None) and options.time is None:
        raise ValueError("--reference counts periods, so it needs --time and --every")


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


def _new_periods(
    reader: Reader, rows: Side, progress: Ledger, options: Namespace, account: Account,
    said: list[str], everything: bool = False,
) -> tuple[list[Period], Ledger]:  # fmt: skip
    """The file's periods, less what earlier runs have counted, and the progress after them."""
    periods, times = periods_of(reader, options)
    if progress.time is not None and times is None and not everything:
        raise ValueError(
            f"{options.model} has counted rows by --time {progress.time}; give it again"
        )
    digest = digest_of(rows, reader.sheet, list(account.left_out))
    records = np.empty(0, ROW) if times is None else row_records(rows, times)
    later = progress.after(digest, options.time, records)
    if digest in progress.files and not everything:
        said.append(f"{options.file} was counted before, so nothing is new.")
        return [], progress
    if times is None or everything:
        return periods, later
    new, labelled = progress.news(records)
    if old := int(np.sum(~new & ~labelled)):
        said.append(f"Passed over {counted(old, 'row')} that earlier runs counted.")
    late = [Period(f"labels of {p.label}", p.rows[labelled[p.rows]], late=True) for p in periods]
    periods = [*late, *(Period(p.label, p.rows[new[p.rows]]) for p in periods)]
    return [period for period in periods if len(period.rows)], later


def _reference(options: Namespace, periods: list[Period]) -> tuple[np.ndarray, list[Period]]:
    """Its rows, and the periods after it. A change is accepted with the latest periods."""
    count = options.reference if options.time else 1
    if not 0 < (count or 0) <= len(periods):
        raise ValueError(
            f"--reference must say how many of the {counted(len(periods), 'period')} of "
            f"{options.file} to take as the reference"
        )
    chosen = periods[-count:] if options.accept else periods[:count]
    return np.concatenate([p.rows for p in chosen]), [] if options.accept else periods[count:]


def _taken(rows: Side, chosen: np.ndarray) -> tuple[pd.DataFrame, Any]:
    return rows.X.iloc[chosen], None if rows.y is None else rows.y.iloc[chosen]


def _starts(model: Any) -> list[str]:
    report, history = model.shift_, model.history_[-model._fitted.stream.batches :]
    rows = {f.stretch[0] for f in (*report.factors, report.response) if f and f.stretch}
    places = [
        f"row {b.start} begins {b.label or b.batch}" for b in history if b.start in rows and b.rows
    ]
    text = f"Rows are counted from 0 since the reference: {'; '.join(places[:10])}."
    return [as_text([Section(text)])] if places else []
