"""What each command does, once its options are parsed."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._data.labels import output_names
from .._data.schema import Schema
from .._io.markup import Section, as_text
from .._io.storage import load
from .._runtime.batching import batches
from .._runtime.checks import listing
from .._runtime.progress import steps
from ..shift.detect import detect_shift
from ..vine.model import Vine
from .cells import NUMBERS, TEXT, Reader
from .console import SHIFTED, counted
from .fitting import fit, stacked_groups, suggest
from .remembering import recall_codes
from .results import deliver, echo, finish
from .scores import (
    as_json,
    log_density,
    score_table,
    scores_of,
)
from .selection import (
    Account,
    Side,
    described,
    read_response,
    respelt,
    select_domains,
    select_for_model,
    with_predictions,
)
from .sheet import Sheet, is_number, tidy
from .writing import check_output, exact_column

_ROWS_PER_STEP = 2**15


def run(options: Namespace) -> int:
    commands = {
        command.__name__: command for command in (shift, fit, suggest, predict, evaluate, sample)
    }
    return commands[options.command](options) or 0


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


def predict(options: Namespace) -> None:
    check_output(options.output, [options.model, options.file])
    model, kind, schema = _load(options.model)
    if (options.interval or options.quantiles) and kind != "regressor":
        raise ValueError(f"--interval and --quantiles need a regressor; this model is a {kind}")
    account = Account()
    recall_codes(options, account)
    reader, X = _select(model, schema, options, account)
    kept = reader.sheet.names(options.keep, "--keep")
    account.left_out = {name: why for name, why in account.left_out.items() if name not in kept}
    account.add("input", described(options, reader.sheet.path), Side(X))
    echo(account, options)
    parts = steps(list(batches(len(X), _ROWS_PER_STEP)), "predicting")
    blocks = [_predictions(model, kind, X.iloc[part], options) for part in parts]
    result = pd.concat(blocks, ignore_index=True)
    if clashes := [name for name in kept if name in result.columns]:
        raise ValueError(f"--keep: the output has its own {listing(clashes)}")
    copied = pd.DataFrame({name: exact_column(reader.sheet.original(name)) for name in kept})
    deliver(pd.concat([copied, result], axis=1) if kept else result, options, account)


def evaluate(options: Namespace) -> None:
    check_output(options.html, [options.model, options.file])
    model, kind, schema = _load(options.model)
    if kind == "aligner":
        raise ValueError("an aligner has no score; predict writes its aligned rows")
    if kind == "density" and options.html:
        raise ValueError("--html needs a regressor or a classifier")
    account, fitted = Account(), [] if kind == "density" else list(model._fitted.models)
    given = options.response
    given = [part for text in given for part in text.split(",")] if fitted[1:] else given
    if fitted and given and len(given) != len(fitted):
        raise ValueError(f"--response: the model has {counted(len(fitted), 'response')}")
    responses = fitted and (given or fitted)
    account.response = " or ".join(responses) or None
    recall_codes(options, account)
    reader, X = _select(model, schema, options, account, responses)
    rows = Side(X)
    if responses[1:]:
        columns = [read_response(reader, name, NUMBERS) for name in responses]
        rows.y = pd.concat(columns, axis=1, keys=fitted)
    elif responses:
        name = reader.sheet.name(responses[0], "--response")
        textual = kind == "classifier" and isinstance(model.classes_[0], str)
        if textual:
            reader.keep_levels(name, model.classes_)
        rows.y = read_response(reader, name, TEXT if textual else NUMBERS)
        rows.y = respelt(rows.y, model.classes_.tolist(), account) if textual else rows.y
    account.add("input", described(options, reader.sheet.path), rows)
    if rows.y is not None:
        if not rows.labelled.any():
            raise ValueError(f"no row of {options.file} has a value of {account.response!r}")
        rows = Side(X[rows.labelled], rows.y[rows.labelled])
    echo(account, options)
    coverage = options.interval or 0.9
    scores = scores_of(model, rows.X, rows.y, coverage)
    if options.html:
        from ..plot import model_report

        notes = str(account).splitlines()
        model_report(model, rows.X, rows.y, coverage, path=options.html, notes=notes)
    named = {name or options.model: own for name, own in scores.items()}
    text = score_table(f"On {counted(len(rows.X), 'row')}:", named, coverage)
    finish(options, account, {"rows": len(rows.X), **as_json(scores)}, text)


def sample(options: Namespace) -> None:
    check_output(options.output, [options.model])
    model, kind, schema = _load(options.model)
    if kind != "density":
        raise ValueError(f"{options.model} is a {kind}; fit without --response to get a density")
    given = dict(_read_given(schema, name, value, options.model) for name, value in options.given)
    rows = model.sample(options.rows, options.seed, given or None)
    deliver(_as_frame(rows, schema), options, None)


def _select(
    model: Any, schema: Schema, options: Namespace, account: Account, responses: Sequence[str] = ()
) -> tuple[Reader, pd.DataFrame]:
    predictions = getattr(model, "estimator", None) or ()
    reader, X = select_for_model(schema, options, account, [*responses, *predictions])
    return reader, with_predictions(X, reader, predictions)


def _load(path: str) -> tuple[Any, str, Schema]:
    model = load(path)
    if isinstance(model, Vine):
        return model, "density", model.schema
    if not hasattr(model, "fit"):
        raise ValueError(f"{path} holds a {type(model).__name__}, which takes no table")
    return model, type(model).__name__.removeprefix("Vine").lower(), model._schema


def _predictions(model: Any, kind: str, X: pd.DataFrame, options: Namespace) -> pd.DataFrame:
    if kind == "density":
        return pd.DataFrame({"log_density": log_density(model, X)})
    if kind == "aligner":
        return _as_frame(model.transform(X), model._schema)
    if kind == "classifier":
        chances = pd.DataFrame(model.predict_proba(X), columns=[f"p_{c}" for c in model.classes_])
        chances.insert(0, "prediction", model.classes_[chances.to_numpy().argmax(1)])
        return chances
    responses, levels = list(model._fitted.models), list(dict.fromkeys(options.quantiles))
    names, parts = ["prediction"], [model.predict(X)]
    if options.interval:
        names += ["lower", "upper"]
        parts.append(model.predict_interval(X, options.interval))
    if levels:
        names += [f"q{level}" for level in levels]
        parts.append(model.predict_quantiles(X, levels))
    values = np.concatenate([part.reshape(len(X), len(responses), -1) for part in parts], axis=2)
    return pd.DataFrame(values.reshape(len(X), -1), columns=output_names(responses, names))


def _as_frame(rows: Any, schema: Schema) -> pd.DataFrame:
    if isinstance(rows, np.ndarray):
        return pd.DataFrame(rows, columns=list(schema.names))
    return rows if isinstance(rows, pd.DataFrame) else rows.to_pandas()


def _read_given(schema: Schema, column: str, value: str, path: str) -> tuple[Any, Any]:
    names = [str(name) for name in schema.names]
    position = names.index(Sheet(path, dict.fromkeys(names), np.empty(0)).name(column, "--given"))
    name, value = schema.names[position], tidy(value)
    if category := schema.category_of.get(position):
        levels = {str(level): level for level in category.levels}
        if value not in levels:
            raise ValueError(f"--given: {name} has no level {value!r}; it has {listing(levels)}")
        return name, levels[value]
    number = {"true": "1", "false": "0"}.get(value.lower(), value)
    if not is_number(number) or "," in number:
        raise ValueError(f"--given: {name} needs a number; got {value!r}")
    return name, float(number)
