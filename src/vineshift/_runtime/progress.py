"""Progress bars on request. The library is silent otherwise."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_shown: ContextVar[bool] = ContextVar("vineshift_progress", default=False)


@contextmanager
def progress(show: bool = True) -> Iterator[None]:
    """Show bars on standard error for long work inside a ``with`` block. Needs tqdm."""
    token = _shown.set(show)
    try:
        yield
    finally:
        _shown.reset(token)


def steps[Step](items: Iterable[Step], label: str) -> Iterable[Step]:
    """`items`, under a bar if the user asked for one and the loop lasts."""
    if not _shown.get():
        return items
    from tqdm.auto import tqdm

    return tqdm(items, desc=label, delay=0.5, leave=False)
