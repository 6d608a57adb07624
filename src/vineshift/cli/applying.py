"""The commands that apply a model to a table of any size: `predict` and `evaluate`."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._data.labels import output_names
from .._data.schema import Schema
from .._io.storage import load
from .._runtime.batching import batches, systematic_sample
from .._runtime.checks import listing
from .._runtime.progress import steps
from .account import Account, Side
from .cells import NUMBERS, TEXT, Reader
from .console import counted
from .pieces import read_pieces
from .remembering import recall_codes
from .results import deliver, echo, finish
from .scores import as_json, log_density, merged, score_table, sums_of
from .selection import (
    described,
    read_response,
    respelt,
    select_for_model,
    wanted_rows,
    with_predictions,
)
from .sheet import Sheet
from .writing import check_output, exact_column

_ROWS_PER_STEP = 2**15
_REPORTED_ROWS = 100_000


def predict(options: Namespace) -> None:
    check_output(options.output, [options.model, options.file])
    model, kind, _ = load_model(options.model)
    if (options.interval or options.quantiles) and kind != "regressor":
        raise ValueError(
            f"--interval and --quantiles need a regressor; this model's kind is {kind}"
        )
    account = Account()
    recall_codes(options, account)

    def results() -> Iterator[pd.DataFrame]:
        for count, reader, rows in _read(model, options, account, ()):
            parts = steps(list(batches(len(rows.X), _ROWS_PER_STEP)), "predicting")
            blocks = [_predictions(model, kind, rows.X.iloc[part], options) for part in parts]
            result = pd.concat(blocks, ignore_index=True)
            if count > 1 and kind == "aligner":  # a later piece may have fractions
                result = result.astype(dict.fromkeys(result.select_dtypes("number"), float))
            kept = reader.sheet.names(options.keep, "--keep")
            if clashes := [name for name in kept if name in result.columns]:
                raise ValueError(f"--keep: the output has its own {listing(clashes)}")
            copied = {name: exact_column(reader.sheet.original(name), count > 1) for name in kept}
            yield pd.concat([pd.DataFrame(copied), result], axis=1) if kept else result

    deliver(results(), options, account)


def evaluate(options: Namespace) -> None:
    check_output(options.html, [options.model, options.file])
    model, kind, _ = load_model(options.model)
    if kind == "aligner":
        raise ValueError("an aligner has no score; predict writes its aligned rows")
    if kind == "density" and options.html:
        raise ValueError("--html needs a regressor or a classifier")
    account, coverage, sums, shown = Account(), options.interval or 0.9, [], list[Side]()
    responses, total = responses_of(model, options, account), 0
    recall_codes(options, account)
    for count, _, rows in _read(model, options, account, responses):
        known = np.arange(len(rows.X)) if rows.y is None else np.flatnonzero(rows.labelled)
        if len(known):
            X, y = rows.X.iloc[known], None if rows.y is None else rows.y.iloc[known]
            sums.append(sums_of(model, X, y, coverage))
            total += len(known)
        if len(known) and options.html and y is not None:
            some = systematic_sample(len(X), len(X) if count == 1 else _REPORTED_ROWS // count + 1)
            shown.append(Side(X.iloc[some], y.iloc[some]))
    if not total:
        raise ValueError(f"no row of {options.file} has a value of {account.response!r}")
    if options.html:
        from ..plot import model_report

        X, y = (
            pd.concat(part, ignore_index=True)
            for part in zip(*((s.X, s.y) for s in shown), strict=True)
        )
        notes = str(account).splitlines()
        notes += [f"This page is on {len(X):,} of those rows."] if len(X) < total else []
        model_report(model, X, y, coverage, path=options.html, notes=notes)
    scores = merged(sums)
    named = {name or options.model: own for name, own in scores.items()}
    text = score_table(f"On {counted(total, 'row')}:", named, coverage)
    finish(options, account, {"rows": total, **as_json(scores)}, text)


def load_model(path: str) -> tuple[Any, str, Schema]:
    model = load(path)
    if hasattr(model, "logpdf") and hasattr(model, "schema"):
        return model, "density", model.schema
    if not hasattr(model, "fit") or hasattr(model, "history_"):
        raise ValueError(f"{path} holds a {type(model).__name__}, which cannot be applied to rows")
    return model, type(model).__name__.removeprefix("Vine").lower(), model._schema


def responses_of(model: Any, options: Namespace, account: Account) -> list[str]:
    """The file's names for the model's responses."""
    fitted, given = _fitted_responses(model), options.response
    given = [part for text in given for part in text.split(",")] if fitted[1:] else given
    if given and len(given) != len(fitted) and (fitted or options.command != "evaluate"):
        raise ValueError(f"--response: the model has {counted(len(fitted), 'response')}")
    responses = fitted and (given or fitted)
    account.response = " or ".join(responses) or None
    return responses


def labelled_rows(
    model: Any, sheet: Sheet, options: Namespace, account: Account, responses: Sequence[str],
    first: Reader | None = None,
) -> tuple[Reader, Side]:  # fmt: skip
    """A sheet's inputs for this model, and these responses, where it has them."""
    schema = getattr(model, "schema", None) or model._schema
    predictions, reader = getattr(model, "estimator", None) or (), Reader(sheet, options, first)
    X = select_for_model(schema, reader, options, account, [*responses, *predictions])
    rows = Side(with_predictions(X, reader, predictions))
    needs_response = options.command == "evaluate" or getattr(options, "response", None)
    if needs_response and len(responses) == 1:
        sheet.name(responses[0], "--response")
    if responses[1:]:
        columns = [read_response(reader, name, NUMBERS) for name in responses]
        rows.y = pd.concat(columns, axis=1, keys=_fitted_responses(model))
    elif responses:
        classes = [level for level in _classes(model) if isinstance(level, str)]
        if classes:
            reader.keep_levels(responses[0], classes)
        rows.y = read_response(reader, responses[0], TEXT if classes else NUMBERS)
        rows.y = respelt(rows.y, classes, account) if classes else rows.y
    for name in sheet.names(getattr(options, "keep", []), "--keep"):
        account.left_out.pop(name, None)
    account.add("input", described(options, sheet.path), rows, more=first is not None)
    return reader, rows


def _read(
    model: Any, options: Namespace, account: Account, responses: Sequence[str]
) -> Iterator[tuple[int, Reader, Side]]:
    """Each piece of the file, with their number. The account is shown once it is complete."""
    (count, sheets), first = read_pieces(options, account.notes), None
    for sheet in wanted_rows(steps(sheets, "pieces") if count > 1 else sheets, options):
        reader, rows = labelled_rows(model, sheet, options, account, responses, first)
        first = first or reader
        if count == 1:
            echo(account, options)
        yield count, reader, rows
    if count > 1:
        echo(account, options)


def _fitted_responses(model: Any) -> list[str]:
    if hasattr(model, "history_"):
        return [str(name) for name in model._fitted.columns.names[len(model._schema.names) :]]
    return list(model._fitted.models) if hasattr(model, "predict") else []


def _classes(model: Any) -> Sequence[Any]:
    if hasattr(model, "history_"):
        category = model._fitted.columns.category_of.get(len(model._schema.names))
        return category.levels if category else ()
    return model.classes_.tolist() if hasattr(model, "classes_") else ()


def _predictions(model: Any, kind: str, X: pd.DataFrame, options: Namespace) -> pd.DataFrame:
    if kind == "density":
        return pd.DataFrame({"log_density": log_density(model, X)})
    if kind == "aligner":
        return as_frame(model.transform(X), model._schema)
    if kind == "classifier":
        chances = pd.DataFrame(model.predict_proba(X), columns=[f"p_{c}" for c in model.classes_])
        chances.insert(0, "prediction", model.classes_[chances.to_numpy().argmax(1)])
        return chances
    responses, levels = list(model._fitted.models), list(dict.fromkeys(options.quantiles))
    names = ["prediction", *(["lower", "upper"] if options.interval else [])]
    names += [f"q{level}" for level in levels]
    values = model._summaries(X, options.interval, levels) if names[1:] else model.predict(X)
    return pd.DataFrame(values.reshape(len(X), -1), columns=output_names(responses, names))


def as_frame(rows: Any, schema: Schema) -> pd.DataFrame:
    if isinstance(rows, np.ndarray):
        return pd.DataFrame(rows, columns=list(schema.names))
    return rows if isinstance(rows, pd.DataFrame) else rows.to_pandas()
