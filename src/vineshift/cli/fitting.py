"""The commands that fit a model: `fit` and `suggest`."""

from argparse import Namespace
from collections.abc import Collection
from importlib import import_module
from os.path import realpath
from typing import Any

import numpy as np
import pandas as pd

from .._data.tables import read_tables
from .._runtime.checks import listing
from ..shift.evidence import CHANGED, UNDECIDED
from ..shift.report import ShiftReport
from ..shift.wording import some
from .account import Account, Side
from .cells import Reader
from .console import counted, say
from .reading import read_sheet
from .remembering import save_with_codes
from .results import deliver, echo, finish
from .scores import (
    as_json,
    score_table,
    scores_of,
)
from .selection import (
    select_domains,
    select_for_model,
)
from .sheet import Sheet
from .writing import check_output, exact_column

_SUGGESTED = "file", "row", "gain"


def fit(options: Namespace) -> None:
    for output in (options.output, options.html):
        check_output(output, [options.file, *options.target_files, *(options.standards or [])])
    if options.output is None and options.labels is None and options.html is None:
        raise ValueError("say where to save the model with --output, or try it out with --labels")
    if options.html and options.output and realpath(options.html) == realpath(options.output):
        raise ValueError("--html and --output name the same file")
    account = Account()
    source, target, kind = _sides(options, account, bool(options.standards))
    if kind in ("density", "aligner") and (options.html or options.predictions):
        raise ValueError("--html and --predictions need a --response")
    held_out, standards = None, _standards(kind, source, options, account)
    if options.labels is not None:
        held_out = _hold_out(target, options.labels, options.seed)
        account.tables["target"]["labelled"] = options.labels
    echo(account, options)
    model = _fitted(kind, source, target, options, **standards)
    result: dict[str, Any] = {"model": options.output, "kind": kind, "method": options.method}
    parts = findings(model, result)
    if held_out is not None:
        models = {"source only": _fitted(kind, source, None, options), "adapted": model}
        scores = {name: scores_of(own, held_out.X, held_out.y) for name, own in models.items()}
        result["held_out"] = {"rows": len(held_out.X)} | {k: as_json(v) for k, v in scores.items()}
        named = {
            f"{b}: {a}" if b else a: own[b] for b in scores["adapted"] for a, own in scores.items()
        }
        heading = f"On the {len(held_out.X):,} target rows whose labels were held out:"
        parts.append(score_table(heading, named))
    if options.output:
        save_with_codes(model, options.output, options.missing, options.keep_source)
        adapted = "adapted " if target or standards else ""
        parts.append(f"Saved the {adapted}{kind} as {options.output}.")
    if options.html:
        from ..plot import model_report

        rows = (held_out.X, held_out.y) if held_out else ()
        model_report(model, *rows, path=options.html, notes=str(account).splitlines())
    finish(options, account, result, "\n\n".join(parts))


def suggest(options: Namespace) -> None:
    check_output(options.output, [options.file, *options.target_files])
    account = Account()
    source, target, kind = _sides(options, account)
    if target is None or target.y is None:
        raise ValueError("suggest needs a target and --response")
    kept = {name: _column(target, name) for name in target.sheets[0].names(options.keep, "--keep")}
    if clashes := [name for name in kept if name in _SUGGESTED]:
        raise ValueError(f"--keep: the output has its own {listing(clashes)}")
    if options.rows > (count := int(pd.DataFrame(target.y).isna().any(axis=1).sum())):
        raise ValueError(f"--rows is {options.rows}, but only {count:,} target rows lack a label")
    echo(account, options)
    places, gains = _fitted(kind, source, None, options)._choice(target.X, options.rows, target.y)
    files = np.concatenate([[path] * len(rows) for path, rows in target.places])
    rows = np.concatenate([rows for _, rows in target.places])
    columns = dict(zip(_SUGGESTED, (files[places], rows[places], gains.round(3)), strict=True))
    copied = {name: cells.iloc[places].reset_index(drop=True) for name, cells in kept.items()}
    deliver([pd.DataFrame(columns | copied)], options, account)
    if not options.quiet:
        say(f"Labelling them should remove about {gains[-1]:.0%} of the squared error.")


def _column(side: Side, name: str) -> pd.Series:
    parts = (exact_column(sheet.original(sheet.name(name, "--keep"))) for sheet in side.sheets)
    return pd.concat(map(pd.Series, parts), ignore_index=True)


def _sides(
    options: Namespace, account: Account, standards: bool = False
) -> tuple[Side, Side | None, str]:
    source, target = select_domains(options, account)
    kind = _choose_kind(options.kind, source, standards or target is not None)
    if kind == "classifier":
        if source.y.ndim > 1:
            raise ValueError("--kind classifier takes one --response")
        for side in filter(None, (source, target)):
            side.y = _as_classes(side.y)
    return source, target, kind


def _standards(kind: str, source: Side, options: Namespace, account: Account) -> dict[str, Any]:
    if not options.standards:
        return {}
    if kind == "density":
        raise ValueError("--standards needs a --response, or --kind aligner")
    schema, first = read_tables({"source": source.X})[0].schema, 1 + len(options.target_files)
    aside = Account(notes=account.notes)
    plain = Namespace(**vars(options) | {"drop": []})
    sheets = [read_sheet(first + k, options, account.notes) for k in range(2)]
    _check_paired(sheets[0], sheets[1], schema.names)
    tables = [select_for_model(schema, Reader(sheet, options), plain, aside) for sheet in sheets]
    account.notes.append(
        f"{counted(len(tables[0]), 'standard')} in {' and '.join(options.standards)}"
    )
    return {"standards": tables}


def _check_paired(first: Sheet, second: Sheet, inputs: Collection[Any]) -> None:
    """A column beside the inputs, such as a sample's name, can show that rows are out of step."""
    for name in first.columns:
        if name in second.columns and name not in inputs:
            own, other = (list(map(str, s.columns[name].to_pylist())) for s in (first, second))
            if own != other and sorted(own) == sorted(other):
                raise ValueError(
                    f"standards must match row for row, but {first.path} and {second.path} have "
                    f"the values of {name!r} in different orders; sort both by it, or delete it"
                )


def findings(model: Any, result: dict[str, Any]) -> list[str]:
    """As text; they are also added to `result`."""
    if (report := getattr(model, "shift_", None)) is None:
        return []
    result["shift"], found = report.to_dict(), getattr(model, "validation_", None)
    if isinstance(found, dict):
        result["validation"] = {name: own.to_dict() for name, own in found.items()}
        return [_changes(report), *(f"{name}: {own}" for name, own in found.items())]
    if found is not None:
        result["validation"] = found.to_dict()
    return [_changes(report), *([] if found is None else [str(found)])]


def _choose_kind(kind: str | None, source: Side, has_target: bool) -> str:
    supervised = source.y is not None
    numeric = source.y is not None and (source.y.ndim > 1 or source.y.dtype == float)
    kind = kind or ("regressor" if numeric else "classifier" if supervised else "density")
    if supervised != (kind in ("regressor", "classifier")):
        raise ValueError(f"--kind {kind} {'takes no' if supervised else 'needs a'} --response")
    if kind == "regressor" and not numeric:
        raise ValueError("--kind regressor needs a numeric response")
    if kind == "aligner" and not has_target:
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
    labelled = np.flatnonzero(target.labelled)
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
    target.y = target.y.iloc[np.sort(labelled[order[:count]])].reindex(target.y.index)
    return held_out


def _fitted(
    kind: str, source: Side, target: Side | None, options: Namespace, **keywords: Any
) -> Any:
    estimator = getattr(import_module("vineshift"), f"Vine{kind.title()}")
    names = ("method", "max_trees", "alpha")
    model = estimator(**{name: value for name, value in vars(options).items() if name in names})
    if getattr(options, "components", None):
        if kind != "density":
            raise ValueError(f"--components is for a density, and this model's kind is {kind}")
        model.set_params(n_components=options.components)
    if options.predictions:
        model.set_params(estimator=source.sheets[0].names(options.predictions, "--predictions"))
    if source.groups is not None:
        keywords["groups"] = stacked_groups(source, target)
    if target is not None:
        keywords["X_target"] = target.X
        if target.y is not None:
            keywords["y_target"] = target.y
    return model.fit(source.X, source.y, **keywords)


def stacked_groups(source: Side, target: Side | None) -> Any:
    if source.groups is None or target is None or target.groups is None:
        return source.groups
    return np.concatenate([source.groups, target.groups])
