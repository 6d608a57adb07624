"""Cross-validation that scores a model where it will be used: on the target."""

from collections.abc import Iterator
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from .._data.domains import read_domain, read_groups
from .._data.index import in_row_order
from .._data.text import STRINGIFIED_GAPS
from .._runtime.checks import check_count, generator
from .._runtime.types import Flags, Longs, Seed


class TargetKFold(BaseCrossValidator):
    """K-fold cross-validation over the labelled target rows.

    Each labelled target row is tested once. Source rows and unlabelled target rows always train,
    except that with `groups` no training row of either domain shares a group with a test row.

    Parameters
    ----------
    n_splits : int
    shuffle : bool
        By default folds are runs of consecutive rows, or groups, which is right for rows in time
        order.
    random_state : int, optional
        With `shuffle`. None gives the same folds as 0, so that every candidate sees the same.
    sample_domain : array, optional
        For use without metadata routing, where scikit-learn hands a splitter only `groups`.

    Notes
    -----
    NaN and None mark an unlabelled row. So does -1, where the labels are classes: text, or whole
    numbers of which none in the source is negative.

    Examples
    --------
    >>> y, domain = [1.5, 2.5, 3.5, np.nan, 4.5], [0, 0, -1, -1, -1]
    >>> for train, test in TargetKFold(2).split(np.zeros((5, 1)), y, sample_domain=domain):
    ...     print(train, test)
    [0 1 3 4] [2]
    [0 1 2 3] [4]
    """

    __metadata_request__split: ClassVar[dict[str, bool]] = {"groups": True, "sample_domain": True}

    def __init__(
        self,
        n_splits: int = 5,
        *,
        shuffle: bool = False,
        random_state: Seed = None,
        sample_domain: Any = None,
    ) -> None:
        self.n_splits = check_count(n_splits, "n_splits", 2)
        self.shuffle = shuffle
        self.random_state = random_state
        self.sample_domain = sample_domain

    def get_n_splits(
        self, X: Any = None, y: Any = None, groups: Any = None, sample_domain: Any = None
    ) -> int:
        """The number of folds."""
        return self.n_splits

    def split(
        self, X: Any, y: Any = None, groups: Any = None, sample_domain: Any = None
    ) -> Iterator[tuple[Longs, Longs]]:
        """The training rows and the test rows of each fold. Without `y`, all target rows count."""
        domain = self.sample_domain if sample_domain is None else sample_domain
        if domain is None:
            raise ValueError(
                "TargetKFold needs sample_domain: turn on scikit-learn's metadata routing, "
                "or pass it as TargetKFold(sample_domain=...)"
            )
        n = len(X)
        y, groups = in_row_order(y, "y", X), in_row_order(groups, "groups", X)
        target = read_domain(in_row_order(domain, "sample_domain", X), n) < 0
        scored = target if y is None else target & _labelled(y, target)
        codes = read_groups(groups, n)
        codes = np.arange(n) if codes is None else codes
        units, first, sizes = np.unique(codes[scored], return_index=True, return_counts=True)
        if len(units) < self.n_splits:
            what = "labelled target rows" if groups is None else "groups of labelled target rows"
            raise ValueError(f"n_splits is {self.n_splits}, but there are {len(units)} {what}")
        order = np.argsort(first)
        if self.shuffle:
            order = generator(self.random_state or 0).permutation(order)
        for fold in np.split(units[order], _cuts(sizes[order], self.n_splits)):
            held = np.isin(codes, fold)
            yield np.flatnonzero(~held), np.flatnonzero(held & scored)


def _labelled(y: Any, target: Flags) -> Flags:
    labels = np.asarray(y)
    if labels.shape != target.shape:
        raise ValueError(f"y must have one entry for each of {len(target)} rows")
    if labels.dtype.kind in "biuf":
        numbers = labels.astype(float)
    else:  # a class name stands as 0; None and pandas' NA are neither text nor numbers
        cells = labels.tolist()
        codes = (_code(c) if isinstance(c, str) else c for c in cells)
        numbers = np.array([code if isinstance(code, Real) else np.nan for code in codes], float)
    known = ~np.isnan(numbers)
    classes = (numbers[known] % 1 == 0).all() and not (numbers[~target] < 0).any()
    return known & (numbers != -1) if classes else known


def _code(label: str) -> float:
    return np.nan if label in STRINGIFIED_GAPS else -1.0 if label == "-1" else 0.0


def _cuts(sizes: Longs, n_folds: int) -> list[int]:
    """Where to cut a run of groups into folds of about equal rows, none of them empty."""
    ends, cuts = np.cumsum(sizes), [0]
    for left in range(n_folds - 1, 0, -1):
        done = ends[cuts[-1] - 1] if cuts[-1] else 0
        nearest = int(np.abs(ends - done - (ends[-1] - done) / (left + 1)).argmin()) + 1
        cuts.append(min(max(nearest, cuts[-1] + 1), len(sizes) - left))
    return cuts[1:]
