"""Writing a file so that it is either complete or untouched."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch path beside `path`, which takes its place only if the block succeeds."""
    final = Path(os.path.realpath(path))  # write through a link, not over it
    if not final.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {final.parent}")
    if final.exists() and not final.is_file():
        raise OSError(f"cannot write {path}: it exists and is not a regular file")
    scratch = final.with_name(f".{secrets.token_hex(6)}.{final.name[-200:]}")
    try:
        scratch.touch(exist_ok=False)
        if final.exists():
            shutil.copymode(final, scratch)  # a private file stays private
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(final)
    finally:
        scratch.unlink(missing_ok=True)
