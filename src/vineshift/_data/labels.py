"""A response as numbers or as class codes, with NaN for an unlabelled row."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from .._runtime.checks import listing
from .._runtime.limits import MAX_CLASSES
from .._runtime.types import Flags, Floats
from . import frames
from .cells import without_stringified_gaps
from .columns import Labels, Level, is_instance, python_cells, read_column
from .schema import UNSEEN, Category
from .sentinels import mask_sentinels, ordinary_range
from .text import is_measurement


def name_of(y: Any) -> str:
    name = getattr(y, "name", None)
    return name if isinstance(name, str) and name else "y"


def has_several(y: Any) -> bool:
    shape = y.shape if hasattr(y, "shape") else np.asarray(y, dtype=object).shape
    return len(shape) == 2 and shape[1] > 1


def response_columns(y: Any, argument: str, names: list[str] | None = None) -> dict[str, Any]:
    """Each column of a table of responses, by name. An array's are y0, y1 and so on.

    With `names`, a frame's columns are matched to them, and one that it lacks has no labels.
    """
    if y is None:
        return dict.fromkeys(names or [])
    table = frames.in_memory(y, argument)
    count = table.shape[1] if len(table.shape) == 2 else 1
    numbered = [f"y{j}" for j in range(count)]
    own = () if frames.library_of(table) == "numpy" else frames.column_names(table)
    titles = [str(name) for name in own] if any(isinstance(n, str) for n in own) else numbered
    if len(set(titles)) < count:
        raise ValueError(f"{argument} has two columns of one name")
    if names is not None and (titles == numbered or names[0] == numbered[0]):
        if count != len(names):
            raise ValueError(f"{argument} must have a column for each of {len(names)} responses")
        titles = names
    if extra := [title for title in titles if title not in (names or titles)]:
        raise ValueError(f"{argument} has responses that y lacks: {listing(extra)}")
    columns = {title: frames.column(table, j) for j, title in enumerate(titles)}
    return dict.fromkeys(names or []) | columns


def output_names(responses: Sequence[str], names: Sequence[str]) -> list[str]:
    """Of the columns that hold these outputs of each response."""
    return [f"{a}_{b}" for a in responses for b in names] if responses[1:] else list(names)


def measured(y: Floats, name: str) -> Floats:
    """A numeric response with gaps in place of codes like -999."""
    known = y[y == y, None]
    return mask_sentinels(y[:, None], ordinary_range([known]), [name])[:, 0] if len(known) else y


def masked_by_minus_one(y: Floats, on_target: Flags) -> Flags:
    """The target rows whose -1 is skada's mark of a hidden label, as it uses for whole numbers.

    A real -1 is one value among others. The mark is on all target rows, or else on most of them
    where no other label is negative.
    """
    marked, source, target = on_target & (y == -1), y[~on_target], y[on_target]
    if not marked.any() or np.isnan(y).any() or (y % 1).any():
        return np.zeros(len(y), bool)
    others, count = target[target != -1], int(marked.sum())
    if len(others):
        commonest = int(np.unique_counts(others).counts.max())
        hidden = min(others.min(), source.min()) >= 0 and count > max(len(others), 4 * commonest)
    else:
        hidden = np.mean(source == -1) ** count < 0.01 and (count > 2 or source.min() >= 0)
    return marked & hidden


@dataclass(frozen=True)
class Classes:
    """The classes in order, and the NumPy type in which they are given back."""

    levels: tuple[Level, ...]
    dtype: str


def read_classes(
    parts: dict[str, Any], on_target: Flags, known: Classes | None = None
) -> tuple[Classes, Floats]:
    """The classes of the stacked `parts`, and each row's code. With `known`, none is new."""
    read = [_read(labels, name) for name, labels in parts.items()]
    category = Category(0, known.levels if known else (), False)
    for labels, _ in read:
        new = [level for level in labels.used() if category.position(level) is None]
        category = category.replace(levels=(*category.levels, *new))
    codes = np.concatenate([category.encode(labels, np.nan) for labels, _ in read])
    on_target = np.r_[on_target, np.ones(len(codes) - len(on_target), bool)]
    in_source = {*range(len(known.levels) if known else 0), *codes[~on_target].tolist()}
    codes[on_target] = _unmasked(codes[on_target], category, in_source)
    used = [category.levels[int(code)] for code in np.unique(codes[codes == codes])]
    if known is None:
        known = _classes(used, read[0][1])
    elif unknown := [level for level in used if level not in known.levels]:
        raise ValueError(
            f"y_target has classes that the source lacks: {listing(unknown)}; "
            "pass both domains to fit instead"
        )
    return known, Category(0, known.levels, False).encode(category.decode(codes), np.nan)


def class_codes(y: Any, classes: Category) -> Floats:
    """NaN for an unlabelled row, and UNSEEN for a class that is not among these."""
    return classes.encode(_read(y, "y")[0], UNSEEN)


def holds_text(y: Any) -> bool:
    """Whether labels are text that names classes, rather than spells a quantity."""
    cells = read_column(_as_column(y, "y"))
    if not isinstance(cells, Labels) or is_measurement(cells.used(), n_cells=0):
        return False
    return any(isinstance(level, str) for level in cells.levels)


def _as_column(y: Any, name: str) -> Any:
    if is_instance(y, "pandas", "Series") or is_instance(y, "polars", "Series"):
        return y
    if is_instance(y, "pyarrow", "Array", "ChunkedArray"):
        return y
    # NumPy would turn NaN or -1 in a list of text into text.
    mixed = isinstance(y, list | tuple) and len({isinstance(label, str) for label in y}) > 1
    array = np.asarray(y, dtype=object if mixed else None)
    if array.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional; got shape {array.shape}")
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}")
    return array


def _read(y: Any, name: str) -> tuple[Labels, str]:
    """The labels, and the name of their NumPy type if they have one and no gap."""
    column = _as_column(y, name)
    cells = read_column(column)
    if cells is None:
        raise ValueError(f"Unknown label type in {name}: it is neither numbers nor text")
    if isinstance(cells, Labels):
        labels = without_stringified_gaps(cells)
    elif np.isinf(cells).any():
        raise ValueError(f"{name} contains infinity")
    elif np.issubdtype(getattr(np.asarray(column), "dtype", object), np.number) and (
        np.abs(np.nan_to_num(cells)).max(initial=0) < 2**53
    ):
        labels = Labels.of_numbers(np.asarray(column))
    else:
        pairs = zip(python_cells(column), cells, strict=True)
        labels = Labels.of([label if number == number else None for label, number in pairs])
    dtype = np.asarray(column).dtype
    whole = dtype.kind in "biuf" and (labels.codes >= 0).all()
    return labels, dtype.name if whole else "str" if dtype.kind == "U" else "object"


def _unmasked(codes: Floats, category: Category, in_source: set[float]) -> Floats:
    """Target codes with NaN for -1, and for the text "None" unless the source has that class."""
    none, minus_one = category.position("None"), category.position(-1)
    if none is not None and none not in in_source:
        codes = np.where(codes == none, np.nan, codes)
    marked = codes == minus_one
    if minus_one not in in_source or marked.all():
        return np.where(marked, np.nan, codes)
    if marked.any() and not np.isnan(codes).any():
        raise ValueError(
            "y has -1 as a class of the source, but on a target row -1 marks a missing label; "
            "give that class another name"
        )
    return codes


def _classes(levels: Sequence[Any], dtype: str) -> Classes:
    if len(levels) > MAX_CLASSES and not any(isinstance(x, float) and x % 1 for x in levels):
        raise ValueError(
            f"y has {len(levels)} classes, more than the limit of {MAX_CLASSES}; "
            "merge rare ones, or use VineRegressor for a number"
        )
    textual = [isinstance(level, str) for level in levels]
    if all(textual):
        return Classes(tuple(sorted(levels)), "str" if dtype == "str" else "object")
    if any(textual):
        raise ValueError("Unknown label type in y: it mixes text and numbers")
    if any(level % 1 for level in levels):
        raise ValueError("Unknown label type: y is continuous; use VineRegressor for a number")
    if any(not isinstance(level, Integral) and abs(level) >= 2**53 for level in levels):
        raise ValueError("y contains a number too large to be a class")
    # A gap makes floats or objects of whole numbers, which should not rename the classes.
    whole = [level if isinstance(level, bool) else int(level) for level in levels]
    array = np.array(sorted(whole))
    if dtype not in ("object", "str") and (array.astype(dtype) == array).all():
        array = array.astype(dtype)
    return Classes(tuple(array.tolist()), array.dtype.name)
