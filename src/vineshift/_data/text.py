"""What a column of text holds: numbers, categories or identifiers."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

MISSING_WORDS = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
# What NumPy and pandas write for a gap when they make text of a column. No level is called so.
STRINGIFIED_GAPS = ("", "nan", "NaN", "<NA>")
_FEW_LEVELS = 20
_JUDGED_LEVELS = 5000
_STRAY_WORDS, _STRAY_SHARE = 5, 0.05  # distinct words that a column of numbers may have by mistake
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
# What a person would call a number: perhaps with a currency, brackets, separators or a unit.
_NUMBER_LIKE = re.compile(r"[\W_]{0,3}\d[\d.,'\s]*([eE][+-]?\d+)?\D{0,8}")
_ORDINAL = re.compile(r"\d+(st|nd|rd|th)")
_TRUTHS = {"true": 1.0, "false": 0.0}


def as_number(level: Any) -> float | None:
    """The number that a level spells, NaN if it spells a gap, and None if it is a word."""
    if not isinstance(level, str):
        return float(level)
    text = level.strip()
    if _PLAIN.fullmatch(text):
        return float(text)
    return np.nan if text in MISSING_WORDS or text == "None" else _TRUTHS.get(text.lower())


def mostly_numbers(levels: Sequence[Any]) -> bool:
    """Whether at least half of these distinct values look like numbers."""
    texts = [str(level).strip() for level in levels[:: 1 + len(levels) // _JUDGED_LEVELS]]
    alike = sum(bool(_NUMBER_LIKE.fullmatch(t)) and not _ORDINAL.fullmatch(t) for t in texts)
    return 2 * alike >= len(texts) > 0


def seldom_repeats(n_levels: int, n_cells: int) -> bool:
    """Whether text with so many distinct values names individuals rather than categories."""
    return n_levels > max(_FEW_LEVELS, n_cells / 2)


def is_measurement(levels: Collection[Any], n_cells: int) -> bool:
    """Whether labels are a quantity that happens to be stored as text or as a category.

    Few levels that repeat, or whole numbers that do, such as postal codes, lose nothing as
    categories. Neither do codes of which many have letters.
    """
    few = len(levels) <= _FEW_LEVELS
    if (few and len(levels) <= n_cells / 2) or not mostly_numbers(list(levels)):
        return False
    numbers = [as_number(level) for level in levels]
    words = [str(level) for level, x in zip(levels, numbers, strict=True) if x is None]
    if sum(not _NUMBER_LIKE.fullmatch(word) for word in words) > max(
        _STRAY_WORDS, _STRAY_SHARE * len(levels)
    ):
        return False
    values = np.array([x for x in numbers if x is not None and x == x])
    if (np.abs(values) >= 2**53).any():  # account numbers
        return False
    # A word for a gap, such as "NA", explains why numbers came as text as well as any other does.
    stray_words = not few and 0 < len(levels) - len(values) < len(values)
    return bool(stray_words or (values % 1).any() or seldom_repeats(len(levels), n_cells))


def word_among_numbers(levels: Sequence[Any]) -> Any | None:
    """A level that keeps categories from being numbers, if they look as though they should be.

    Among few levels, one like "5+" is a category's usual name.
    """
    words = [level for level in levels if as_number(level) is None]
    if len(levels) <= _FEW_LEVELS:
        words = [word for word in words if not _NUMBER_LIKE.fullmatch(word.strip())]
    return words[0] if words and mostly_numbers(levels) else None
