"""What each command does, once its options are parsed."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import asdict
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from .._data.schema import Schema
from .._io.markup import Section, as_text
from .._io.storage import load
from .._runtime.batching import batches
from .._runtime.checks import listing
from .._runtime.progress import steps
from ..shift.detect import detect_shift
from ..shift.evidence import CHANGED, UNDECIDED
from ..shift.report import ShiftReport
from ..shift.wording import some
from ..vine.model import Vine
from .cells import NUMBERS, TEXT
from .console import SHIFTED, counted, say, show, show_json
from .remembering import recall_codes, save_with_codes
from .scores import Scores, class_scores, regression_scores, score_table
from .selection import (
    Account,
    Side,
    described,
    read_response,
    respelt,
    select_domains,
    select_for_model,
)
from .sheet import Sheet, is_number, tidy
from .writing import check_output, exact_column, records, write_table

_ROWS_PER_STEP = 2**15


def run(options: Namespace) -> int:
    commands = {command.__name__: command for command in (shift, fit, predict, evaluate, sample)}
    return commands[options.command](options) or 0


def shift(options: Namespace) -> int:
    check_output(options.html, [options.file, *options.target_files])
    if not options.target_files and options.domain is None:
        raise ValueError("give a second file, or --domain and --target")
    account = Account()
    source, target = select_domains(options, account)
    assert target is not None
    _echo(account, options)
    report = detect_shift(
        source.X,
        target.X,
        options.alpha,
        y_source=source.y,
        y_target=target.y,
        max_trees=options.max_trees,
        groups=_groups(source, target),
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
    _finish(options, account, report.to_dict(), text)
    return SHIFTED if options.fail_on_shift and report.any_change else 0


def fit(options: Namespace) -> None:
    check_output(options.output, [options.file, *options.target_files])
    if options.output is None and options.labels is None:
        raise ValueError("say where to save the model with --output, or try it out with --labels")
    account = Account()
    source, target = select_domains(options, account)
    kind = _choose_kind(options.kind, source, target)
    if kind == "classifier":
        for side in filter(None, (source, target)):
            side.y = _as_classes(side.y)
    held_out = None
    if options.labels is not None:
        held_out = _hold_out(target, options.labels, options.seed)
        account.tables["target"]["labelled"] = options.labels
    _echo(account, options)
    model = _fitted(kind, source, target, options)
    result: dict[str, Any] = {"model": options.output, "kind": kind, "method": options.method}
    parts = []
    if (report := getattr(model, "shift_", None)) is not None:
        result["shift"] = report.to_dict()
        parts.append(_changes(report))
        if (validation := getattr(model, "validation_", None)) is not None:
            result["validation"] = validation.to_dict()
            parts.append(str(validation))
    if held_out is not None:
        scores = {
            "source only": _scores(_fitted(kind, source, None, options), held_out),
            "adapted": _scores(model, held_out),
        }
        result["held_out"] = {"rows": len(held_out.X), **scores}
        heading = f"On the {len(held_out.X):,} target rows whose labels were held out:"
        parts.append(score_table(heading, scores))
    if options.output:
        save_with_codes(model, options.output, options.missing)
        parts.append(f"Saved the {'adapted ' * (target is not None)}{kind} as {options.output}.")
    _finish(options, account, result, "\n\n".join(parts))


def predict(options: Namespace) -> None:
    check_output(options.output, [options.model, options.file])
    model, kind, schema = _load(options.model)
    if (options.interval or options.quantiles) and kind != "regressor":
        raise ValueError(f"--interval and --quantiles need a regressor; this model is a {kind}")
    account = Account()
    recall_codes(options, account)
    reader, X = select_for_model(schema, options, account)
    kept = reader.sheet.names(options.keep, "--keep")
    account.left_out = {name: why for name, why in account.left_out.items() if name not in kept}
    account.add("input", described(options, reader.sheet.path), Side(X))
    _echo(account, options)
    parts = steps(list(batches(len(X), _ROWS_PER_STEP)), "predicting")
    blocks = [_predictions(model, kind, X.iloc[part], options) for part in parts]
    result = pd.concat(blocks, ignore_index=True)
    if clashes := [name for name in kept if name in result.columns]:
        raise ValueError(f"--keep: the output has its own {listing(clashes)}")
    copied = pd.DataFrame({name: exact_column(reader.sheet.original(name)) for name in kept})
    _deliver(pd.concat([copied, result], axis=1) if kept else result, options, account)


def evaluate(options: Namespace) -> None:
    model, kind, schema = _load(options.model)
    if kind == "aligner":
        raise ValueError("an aligner has no score; predict writes its aligned rows")
    account = Account()
    if kind != "density":
        account.response = options.response or model.response_name_
    recall_codes(options, account)
    reader, X = select_for_model(schema, options, account, account.response)
    rows = Side(X)
    if account.response:
        name = reader.sheet.name(account.response, "--response")
        textual = kind == "classifier" and isinstance(model.classes_[0], str)
        if textual:
            reader.keep_levels(name, model.classes_)
        rows.y = read_response(reader, name, TEXT if textual else NUMBERS)
        rows.y = respelt(rows.y, model.classes_.tolist(), account) if textual else rows.y
    account.add("input", described(options, reader.sheet.path), rows)
    if rows.y is not None:
        if rows.y.isna().all():
            raise ValueError(f"no row of {options.file} has a value of {account.response!r}")
        rows = Side(X[rows.y.notna()], rows.y.dropna())
    _echo(account, options)
    coverage = options.interval or 0.9
    scores = _scores(model, rows, coverage)
    text = score_table(f"On {counted(len(rows.X), 'row')}:", {options.model: scores}, coverage)
    _finish(options, account, {"rows": len(rows.X), **scores}, text)


def sample(options: Namespace) -> None:
    check_output(options.output, [options.model])
    model, kind, schema = _load(options.model)
    if kind != "density":
        raise ValueError(f"{options.model} is a {kind}; fit without --response to get a density")
    given = dict(_read_given(schema, name, value, options.model) for name, value in options.given)
    rows = model.sample(options.rows, options.seed, given or None)
    _deliver(_as_frame(rows, schema), options, None)


def _choose_kind(kind: str | None, source: Side, target: Side | None) -> str:
    supervised = source.y is not None
    numeric = source.y is not None and source.y.dtype == float
    kind = kind or ("regressor" if numeric else "classifier" if supervised else "density")
    if supervised != (kind in ("regressor", "classifier")):
        raise ValueError(f"--kind {kind} {'takes no' if supervised else 'needs a'} --response")
    if kind == "regressor" and not numeric:
        raise ValueError("--kind regressor needs a numeric response")
    if kind == "aligner" and target is None:
        raise ValueError("--kind aligner needs a target")
    return kind


def _as_classes(y: pd.Series) -> pd.Series:
    """Class 3 must not be printed as 3.0."""
    if y.dtype != float:
        return y
    if (y.dropna() % 1).any():
        raise ValueError(
            f"--kind classifier: {y.name!r} has fractions; pass --text to name classes"
        )
    return pd.Series([None if np.isnan(v) else int(v) for v in y], name=y.name, dtype=object)


def _changes(report: ShiftReport) -> str:
    lines = []
    if report.response is not None and report.response.changed:
        lines.append(f"The inputs no longer explain {report.columns[-1]} as they did.")
    for verdict in (CHANGED, UNDECIDED):
        if labels := [factor.label for factor in report.factors if factor.verdict == verdict]:
            lines.append(f"{verdict.capitalize()}: {some(labels, 5)}.")
    return "\n".join(lines) or "No column or pair changed."


def _hold_out(target: Side | None, count: int, seed: int) -> Side:
    """Hide all but `count` of the target's labels. Returns the rows to score on."""
    if target is None or target.y is None:
        raise ValueError("--labels needs a target and --response")
    labelled = np.flatnonzero(target.y.notna())
    if count >= len(labelled):
        raise ValueError(f"--labels {count} leaves none of {len(labelled)} target labels to score")
    rng = np.random.default_rng(seed)
    # Labels come by whole groups, and no row of those groups is scored.
    groups = labelled if target.groups is None else pd.factorize(target.groups[labelled])[0]
    order = np.argsort(rng.permutation(groups.max() + 1)[groups], kind="stable")
    scored = labelled[~np.isin(groups, groups[order[:count]])]
    if not len(scored):
        raise ValueError(f"--labels {count} takes rows of every group, and leaves none to score")
    held_out = Side(target.X.iloc[scored], target.y.iloc[scored])
    target.y = target.y.where(target.y.index.isin(labelled[order[:count]]))
    return held_out


def _fitted(kind: str, source: Side, target: Side | None, options: Namespace) -> Any:
    estimator = getattr(import_module("vineshift"), f"Vine{kind.title()}")
    model = estimator(method=options.method, max_trees=options.max_trees, alpha=options.alpha)
    keywords = {} if source.groups is None else {"groups": _groups(source, target)}
    if target is not None:
        keywords["X_target"] = target.X
        if target.y is not None:
            keywords["y_target"] = target.y
    return model.fit(source.X, source.y, **keywords)


def _groups(source: Side, target: Side | None) -> Any:
    if source.groups is None or target is None or target.groups is None:
        return source.groups
    return np.concatenate([source.groups, target.groups])


def _load(path: str) -> tuple[Any, str, Schema]:
    model = load(path)
    if isinstance(model, Vine):
        return model, "density", model.schema
    if not hasattr(model, "fit"):
        raise ValueError(f"{path} holds a {type(model).__name__}, which takes no table")
    return model, type(model).__name__.removeprefix("Vine").lower(), model._schema


def _log_density(model: Any, X: pd.DataFrame) -> np.ndarray:
    return model.logpdf(X) if isinstance(model, Vine) else model.score_samples(X)


def _scores(model: Any, rows: Side, coverage: float = 0.9) -> Scores:
    if rows.y is None:
        return {"log_density": float(_log_density(model, rows.X).mean())}
    if hasattr(model, "classes_"):
        return class_scores(model, rows.X, rows.y)
    return regression_scores(model, rows.X, rows.y, coverage)


def _predictions(model: Any, kind: str, X: pd.DataFrame, options: Namespace) -> pd.DataFrame:
    if kind == "density":
        return pd.DataFrame({"log_density": _log_density(model, X)})
    if kind == "aligner":
        return _as_frame(model.transform(X), model._schema)
    if kind == "classifier":
        chances = pd.DataFrame(model.predict_proba(X), columns=[f"p_{c}" for c in model.classes_])
        chances.insert(0, "prediction", model.classes_[chances.to_numpy().argmax(1)])
        return chances
    result = pd.DataFrame({"prediction": model.predict(X)})
    if options.interval:
        result[["lower", "upper"]] = model.predict_interval(X, options.interval)
    if levels := list(dict.fromkeys(options.quantiles)):
        result[[f"q{level}" for level in levels]] = model.predict_quantiles(X, levels)
    return result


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


def _echo(account: Account, options: Namespace) -> None:
    if not options.quiet:
        say(f"{account}\n")


def _finish(options: Namespace, account: Account, result: dict[str, Any], text: str) -> None:
    if options.json:
        show_json({"data": asdict(account), **result})
    else:
        show(text)


def _deliver(frame: pd.DataFrame, options: Namespace, account: Account | None) -> None:
    if options.output or not options.json:
        write_table(frame, options.output)
    if options.json:
        result = {"output": options.output} if options.output else {"records": records(frame)}
        show_json(({"data": asdict(account)} if account else {}) | {"rows": len(frame)} | result)
    elif options.output and not options.quiet:
        say(f"Wrote {counted(len(frame), 'row')} to {options.output}.")
