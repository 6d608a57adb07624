"""What a command keeps in a model file beside the model, under names that `load` passes over."""

import json
import zipfile
from argparse import Namespace
from contextlib import suppress
from typing import Any

import numpy as np

from .._io.atomic import replacing
from .._io.storage import save
from .account import Account
from .ledger import ROW, Ledger

_CODES = "missing.json"  # those of the fit, or later tables would be misread
_PROGRESS, _ROWS = "progress.json", "rows.bin"


def save_with_codes(
    model: Any, path: str, codes: list[str], keep_source: bool = False,
    progress: Ledger | None = None,
) -> None:  # fmt: skip
    """All of it takes the place of an earlier file at once, or none of it does."""
    members: dict[str, str | bytes] = {_CODES: json.dumps(codes)} if codes else {}
    if progress is not None:
        members |= {_PROGRESS: json.dumps(progress[:-1]), _ROWS: progress.rows.tobytes()}
    with replacing(path) as scratch:
        save(model, scratch, keep_source=keep_source)
        with zipfile.ZipFile(scratch, "a") as archive:
            for name, data in members.items():
                archive.writestr(zipfile.ZipInfo(name), data)


def recall_progress(path: str) -> Ledger:
    match _member(path, _PROGRESS):
        case []:
            return Ledger()
        case [list(files), str() | None as time, float() | None as horizon]:
            with suppress(KeyError, ValueError, zipfile.BadZipFile), zipfile.ZipFile(path) as file:
                return Ledger(tuple(files), time, horizon, np.frombuffer(file.read(_ROWS), ROW))
    raise ValueError(f"cannot read {_PROGRESS} in {path}: it is not as vineshift wrote it")


def _member(path: str, name: str) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            return json.loads(archive.read(name)) if name in archive.namelist() else []
    except (ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"cannot read {name} in {path}: {error}") from None


def recall_codes(options: Namespace, account: Account) -> None:
    """Add the codes in `options.model`, which has been loaded once, to `options.missing`."""
    codes = _member(options.model, _CODES)
    if not isinstance(codes, list) or not all(isinstance(code, str) for code in codes):
        raise ValueError(f"cannot read {_CODES} in {options.model}: it is not a list of texts")
    if codes := [code for code in codes if code not in options.missing]:
        options.missing = [*options.missing, *codes]
        account.notes.append(f"took {' and '.join(codes)} as missing, as when the model was fitted")
