"""What a command keeps in a model file beside the model, under names that `load` passes over."""

from __future__ import annotations

import json
import zipfile
from argparse import Namespace
from typing import Any, NamedTuple

from .._io.atomic import replacing
from .._io.storage import save
from .periods import Period
from .selection import Account

_CODES = "missing.json"  # those of the fit, or later tables would be misread
_PROGRESS = "progress.json"
_MOST_FILES = 20_000


class Progress(NamedTuple):
    """What a monitor has counted."""

    files: tuple[str, ...] = ()  # digests
    time: float | None = None  # the latest,
    rows_at_time: int = 0  # and how many rows had it

    def after(self, digests: list[str], periods: list[Period], anew: bool) -> Progress:
        files = (*self.files, *digests)[-_MOST_FILES:]
        if not periods or (times := periods[-1].times) is None:
            return self._replace(files=files)
        before = self.rows_at_time if times[-1] == self.time and not anew else 0
        return Progress(files, float(times[-1]), before + int((times == times[-1]).sum()))


def save_with_codes(
    model: Any, path: str, codes: list[str], keep_source: bool = False,
    progress: Progress | None = None,
) -> None:  # fmt: skip
    """All of it takes the place of an earlier file at once, or none of it does."""
    with replacing(path) as scratch:
        save(model, scratch, keep_source=keep_source)
        for name, value in ((_CODES, codes), (_PROGRESS, progress)):
            if value:
                with zipfile.ZipFile(scratch, "a") as archive:
                    archive.writestr(zipfile.ZipInfo(name), json.dumps(value))


def recall_progress(path: str) -> Progress:
    match _member(path, _PROGRESS):
        case []:
            return Progress()
        case [list(files), float() | None as time, int(count)]:
            return Progress(tuple(files), time, count)
    raise ValueError(f"cannot read {_PROGRESS} in {path}: it is not as monitor wrote it")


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
