"""Which rows and columns a command uses."""

from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._data.schema import Schema
from .._data.sentinels import columns_by_sentinel, find_sentinels, ordinary_range
from .._data.tables import DECLARED_TEXT
from .._data.text import seldom_repeats
from .._runtime.checks import listing
from .account import Account, Side, abridged
from .cells import BOOLEANS, DATES, EMPTY, NUMBERS, TEXT, Reader
from .console import counted
from .reading import read_sheet
from .sheet import Sheet, folded


def select_domains(options: Namespace, account: Account) -> tuple[Side, Side | None]:
    """The source and the target, from two or more files or from one with a domain column."""
    sheet = read_selected(0, options, account)
    roles = {
        role: sheet.name(name, f"--{role}")
        for role in ("domain", "groups")
        if (name := getattr(options, role)) is not None
    }
    responses = sheet.names(options.response, "--response")
    predictions = sheet.names(getattr(options, "predictions", []), "--predictions")
    if both := [name for name in predictions if name in responses]:
        raise ValueError(f"--predictions: {listing(both)} is the response")
    if len(responses) == 1:
        roles["response"] = responses[0]
    sheets, origins = _split(sheet, roles.get("domain"), options, account)
    readers = [Reader(part, options) for part in sheets]
    text = sheet.names(options.text, "--text")
    for reader in readers:
        for name in text:
            reader.keep_levels(name)
    kinds = _choose_columns(readers, roles, [*responses, *predictions], text, options, account)
    if responses[1:]:
        account.response = " or ".join(responses)
        if others := [name for name in responses if readers[0].kind(name) != NUMBERS]:
            raise ValueError(f"--response: several must all hold numbers, unlike {listing(others)}")
    if response := roles.get("response"):
        account.response = response
        response_kind = TEXT if response in text else readers[0].kind(response)
        if response_kind in (DATES, EMPTY):
            raise ValueError(f"--response: {response!r} has no numbers or classes in the source")
    sides = []
    for reader in readers:
        side = Side(_frame(reader, kinds, f"{sheet.path} has; --drop what cannot be had", account))
        side.places, side.sheets = ((reader.sheet.path, reader.sheet.rows),), (reader.sheet,)
        side.X = with_predictions(side.X, reader, predictions)
        if responses[1:]:
            side.y = pd.concat([read_response(reader, name, NUMBERS) for name in responses], axis=1)
        if response:
            side.y = read_response(reader, response, response_kind)
        if "groups" in roles:
            side.groups = _read_groups(reader, roles["groups"])
        sides.append(side)
    for name in [name for name in kinds if kinds[name] == TEXT and name not in text]:
        usual = _usual_spellings([side.X[name] for side in sides])
        for side in sides:
            side.X[name] = respelt(side.X[name], usual, account)
    if response and response_kind == TEXT and response not in text:
        usual = _usual_spellings([side.y for side in sides])
        for side in sides:
            side.y = respelt(side.y, usual, account)
    source, target = sides[0], _stacked(sides[1:]) if sides[1:] else None
    source.X.attrs[DECLARED_TEXT] = [name for name in kinds if kinds[name] == TEXT]
    account.add("source", origins[0], source)
    if target is not None:
        account.add("target", origins[1], target)
    _note_suspects(source.table, account)
    if target is not None:
        _note_suspects(target.table, account, counters=False)
    return source, target


def select_for_model(
    schema: Schema,
    reader: Reader,
    options: Namespace,
    account: Account,
    reserved: Sequence[str] = (),
) -> pd.DataFrame:
    """The reader's rows, in the columns that a model was fitted on."""
    sheet, names = reader.sheet, [str(name) for name in schema.names]
    dropped = sheet.names(options.drop, "--drop")
    if needed := [name for name in names if sheet.find(name) in dropped]:
        raise ValueError(f"--drop: the model needs {listing(needed)}")
    if schema.library == "numpy":
        aside = [*dropped, *map(sheet.find, reserved)]
        names = [name for name in sheet.columns if name not in aside]
        if len(names) == len(schema.all_names):
            names = [names[schema.all_names.index(name)] for name in schema.names]
        if len(names) != len(schema.names):
            raise ValueError(
                f"the model takes {len(schema.names)} unnamed columns in order, but {sheet.path} "
                f"has {len(names)}; --drop the others"
            )
    textual = [c.column for c in schema.categories if any(isinstance(x, str) for x in c.levels)]
    kinds = {name: TEXT if j in textual else NUMBERS for j, name in enumerate(names)}
    for j in textual:
        reader.keep_levels(names[j], schema.category_of[j].levels)
    X = _frame(reader, kinds, "the model needs", account)
    for j in textual:
        X[names[j]] = respelt(X[names[j]], schema.category_of[j].levels, account)
        if unseen := sorted(set(X[names[j]].dropna()) - set(schema.category_of[j].levels)):
            account.notes.append(f"{names[j]} has levels new to the model: {listing(unseen)}")
    used = {sheet.find(name) for name in [*names, *reserved]}
    account.left_out = {name: "not in the model" for name in sheet.columns if name not in used}
    _note_suspects(X, account, counters=False)
    return X.set_axis(list(schema.names), axis=1)


def with_predictions(X: pd.DataFrame, reader: Reader, names: Sequence[str]) -> pd.DataFrame:
    """And the columns that hold the predictions of the user's own model."""
    for name in names:
        found = reader.sheet.name(name, "the model's predictions")
        kind = TEXT if reader.kind(found) == TEXT else NUMBERS
        X = X.assign(**{name: reader.read(found, kind)})
        if (gaps := X[name].isna().to_numpy()).any():
            row = reader.sheet.rows[gaps.argmax()]
            raise ValueError(
                f"the prediction {name!r} is empty in row {row} of {reader.sheet.path}"
            )
    return X


def read_response(reader: Reader, name: str, kind: str) -> pd.Series:
    """A file without the column has only unlabelled rows."""
    found = reader.sheet.find(name)
    if kind == TEXT:
        labels = [None] * len(reader.sheet) if found is None else reader.text(found)
        return pd.Series(labels, name=name, dtype=object)
    values = np.full(len(reader.sheet), np.nan) if found is None else reader.read(found, kind)
    return pd.Series(values, name=name).astype("boolean" if kind == BOOLEANS else float)


def respelt(cells: pd.Series, levels: Sequence[Any], account: Account) -> pd.Series:
    """`cells`, with each other spelling of one of `levels` (another case, say) made that level."""
    known = {folded(str(level)): level for level in levels}
    others = set(cells.dropna().unique()) - set(levels)
    changes = {other: known[folded(other)] for other in sorted(others) if folded(other) in known}
    if changes:
        other, level = next(iter(changes.items()))
        rest = f", and {len(changes) - 1} more alike" if len(changes) > 1 else ""
        account.notes.append(f"{cells.name}: took {other!r} as {level!r}{rest}")
    return cells.replace(changes)


def described(options: Namespace, path: str, *conditions: str) -> str:
    every = [*conditions, *(f"{column} = {values}" for column, values in options.where)]
    return f"{path} with {' and '.join(every)}" if every else path


def read_selected(position: int, options: Namespace, account: Account) -> Sheet:
    return next(wanted_rows([read_sheet(position, options, account.notes)], options))


def wanted_rows(pieces: Iterable[Sheet], options: Namespace) -> Iterator[Sheet]:
    """The rows that --where chooses, of each piece of one file that has any."""
    absent: list[dict[str, str] | None] = [None] * len(options.where)
    pending = None
    for sheet in pieces:
        for k, (column, values) in enumerate(options.where):
            name = sheet.name(column, "--where")
            chosen, new = Reader(sheet, options).matching(name, [values], "--where")
            absent[k] = new if (old := absent[k]) is None else {v: old[v] for v in old if v in new}
            sheet = sheet.take(chosen)
        if len(sheet):
            yield from [pending] if pending else []
            pending = sheet
    for errors in filter(None, absent):
        raise ValueError(next(iter(errors.values())))
    assert pending is not None
    yield pending


def _split(
    sheet: Sheet, domain: str | None, options: Namespace, account: Account
) -> tuple[list[Sheet], list[str]]:
    if domain is None:
        if options.target or options.source:
            raise ValueError("--source and --target are values of a column: name it with --domain")
        others = [read_selected(k + 1, options, account) for k in range(len(options.target_files))]
        origins = sheet.path, " and ".join(other.path for other in others)
        return [sheet, *others], [described(options, origin) for origin in origins]
    if options.target_files:
        raise ValueError("give a target file or --domain, not both")
    reader = Reader(sheet, options)
    if not options.target:
        raise ValueError(f"--domain needs --target; {domain} has {reader.levels(domain)}")
    target = reader.matches(domain, options.target, "--target")
    if options.source:
        source = reader.matches(domain, options.source, "--source")
        if (source & target).any():
            raise ValueError("--source and --target share a value")
    else:
        if domain in sheet.names(options.text, "--text"):
            reader.keep_levels(domain)
        source = ~target & pd.notna(reader.labels(domain))
        if not source.any():
            raise ValueError("--target takes every row, and leaves no source")
        if unplaced := int((~source & ~target).sum()):
            account.notes.append(f"left out {counted(unplaced, 'row')} with no {domain}")
    wanted = ",".join(options.target)
    first = f"{domain} = {','.join(options.source)}" if options.source else f"{domain} != {wanted}"
    origins_ = [described(options, sheet.path, c) for c in (first, f"{domain} = {wanted}")]
    return [sheet.take(source), sheet.take(target)], origins_


def _choose_columns(
    readers: list[Reader],
    roles: dict[str, str],
    reserved: list[str],
    text: list[str],
    options: Namespace,
    account: Account,
) -> dict[str, str]:
    sheet = readers[0].sheet
    everywhere = {name: cells for r in readers[::-1] for name, cells in r.sheet.columns.items()}
    dropped = Sheet(sheet.path, everywhere, sheet.rows).names(options.drop, "--drop")
    wanted = set(sheet.names(options.columns, "--columns") or sheet.columns)
    reasons = dict.fromkeys(dropped, "--drop")
    reasons |= {sheet.name(c, "--where"): "--where" for c, v in options.where if "," not in v}
    reasons |= {name: f"--{role}" for role, name in roles.items()}
    kinds = {}
    for name in sheet.columns:
        if name in reserved:
            continue
        if name in reasons or name not in wanted:
            account.left_out[name] = reasons.get(name, "not in --columns")
        elif name in text:
            kinds[name] = TEXT
        elif (kind := readers[0].kind(name)) in (DATES, EMPTY):
            account.left_out[name] = "dates or times" if kind == DATES else "empty in the source"
        elif kind == TEXT and _identifies(readers[0].text(name)):
            account.left_out[name] = "text that seldom repeats; --text keeps it"
        else:
            kinds[name] = kind
    for reader in readers[1:]:
        extra = (name for name in reader.sheet.columns if not sheet.find(name))
        account.left_out |= dict.fromkeys(extra, "not in the source")
    if not kinds:
        raise ValueError(f"no column of {sheet.path} is left to use")
    return kinds


def _frame(reader: Reader, kinds: dict[str, str], why: str, account: Account) -> pd.DataFrame:
    found = {name: reader.sheet.find(name) for name in kinds}
    if absent := [name for name in kinds if found[name] is None]:
        raise ValueError(f"{reader.sheet.path} lacks {listing(absent)}, which {why}")
    columns = {name: reader.read(found[name] or name, kind) for name, kind in kinds.items()}
    if reader.decimal == ",":
        account.notes.append(f"{reader.sheet.path}: read with decimal commas")
    return pd.DataFrame(columns)


def _read_groups(reader: Reader, name: str) -> np.ndarray:
    labels = reader.labels(reader.sheet.name(name, "--groups"))
    if (gaps := pd.isna(labels)).any():
        row = reader.sheet.rows[gaps.argmax()]
        raise ValueError(f"--groups: {name!r} is empty in row {row} of {reader.sheet.path}")
    return labels


def _stacked(sides: list[Side]) -> Side:
    X = pd.concat([side.X for side in sides], ignore_index=True)
    y = None if sides[0].y is None else pd.concat([side.y for side in sides], ignore_index=True)
    groups = [side.groups for side in sides if side.groups is not None]
    return Side(
        X=X, y=y, groups=np.concatenate(groups) if groups else None,
        sheets=sum((side.sheets for side in sides), ()),
        places=sum((side.places for side in sides), ()),
    )  # fmt: skip


def _usual_spellings(columns: list[pd.Series]) -> list[str]:
    rarest_first = pd.concat(columns).value_counts(sort=False).sort_values(kind="stable").index
    return list({folded(level): level for level in rarest_first}.values())


def _identifies(labels: np.ndarray) -> bool:
    present = labels[pd.notna(labels)]
    return seldom_repeats(len(set(present)), len(present))


def _note_suspects(X: pd.DataFrame, account: Account, counters: bool = True) -> None:
    """Point at row numbers and missing-value codes, which only the user can be sure of."""
    numeric = X.select_dtypes("number")
    values, names = numeric.to_numpy(float, na_value=np.nan), list(numeric.columns)
    for name, column in zip(names, values.T, strict=True):
        present = column[~np.isnan(column)]
        if counters and len(present) > 20 and np.mean(np.diff(present) == 1) > 0.98:
            account.notes.append(f"{name} seems to count the rows; if so, --drop it")
    if names and (found := find_sentinels(values, ordinary_range([values]))) is not None:
        for code, columns in columns_by_sentinel(values, found, names).items():
            account.notes.append(
                f"{code} stands apart in {abridged(list(map(str, columns)))}, so only a density "
                f"takes it as a value; if it always means missing, pass --missing {code}"
            )
