"""A model file keeps the `--missing` codes of its fit, or later tables would be misread."""

import json
import zipfile
from argparse import Namespace
from typing import Any

from .._io.atomic import replacing
from .._io.storage import save
from .selection import Account

_MEMBER = "missing.json"  # `load` passes over it


def save_with_codes(model: Any, path: str, codes: list[str]) -> None:
    with replacing(path) as scratch:
        save(model, scratch)
        if codes:
            with zipfile.ZipFile(scratch, "a") as archive:
                archive.writestr(zipfile.ZipInfo(_MEMBER), json.dumps(codes))


def recall_codes(options: Namespace, account: Account) -> None:
    """Add the codes in `options.model`, which has been loaded once, to `options.missing`."""
    try:
        with zipfile.ZipFile(options.model) as archive:
            codes = json.loads(archive.read(_MEMBER)) if _MEMBER in archive.namelist() else []
        if not isinstance(codes, list) or not all(isinstance(code, str) for code in codes):
            raise ValueError("it is not a list of texts")
    except (ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"cannot read {_MEMBER} in {options.model}: {error}") from None
    if codes := [code for code in codes if code not in options.missing]:
        options.missing = [*options.missing, *codes]
        account.notes.append(f"took {' and '.join(codes)} as missing, as when the model was fitted")
