"""The decorator that adds a method to the benchmark."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

Kind = Literal["density", "target density", "regression", "classification"]
SUPERVISED: tuple[Kind, ...] = ("regression", "classification")


@dataclass(frozen=True)
class Method:
    """A function from a problem to one value per test row, or to those and a dict of counts.

    A regressor may put its 90% intervals in that dict, as "interval".

    Attributes
    ----------
    title : str
        Heads its row in the tables. The function's name selects it on the command line.
    labels : bool
        If true it runs with each of a suite's numbers of target labels, and if false with none.
    ours : bool
        Part of vineshift, so not a comparator.
    paper : bool
        It runs only on the paper's tables.
    needs : str, optional
        A package that it imports, beyond those that the tests need.
    repetitions : int, optional
        A cap, for a method that would take most of a run.
    max_columns : int, optional
        It is left out of wider tasks.
    """

    run: Callable[[Any], Any]
    kinds: tuple[Kind, ...]
    title: str
    labels: bool = True
    ours: bool = False
    paper: bool = False
    needs: str | None = None
    repetitions: int | None = None
    max_columns: int | None = None

    @property
    def name(self) -> str:
        return self.run.__name__


METHODS: dict[str, Method] = {}


def method(
    kinds: Kind | tuple[Kind, ...], title: str, **options: Any
) -> Callable[[Callable], Callable]:
    """Register a function as a `Method`."""

    def register(run: Callable) -> Callable:
        if run.__name__ in METHODS:
            raise ValueError(f"there already is a method named {run.__name__}")
        METHODS[run.__name__] = Method(
            run, (kinds,) if isinstance(kinds, str) else kinds, title, **options
        )
        return run

    return register
