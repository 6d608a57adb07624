"""How one repetition draws its rows from a task, and how a method's answer is scored."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.preprocessing import OneHotEncoder

from .tasks import Domains

LOG_DENSITY_FLOOR = -50.0


@dataclass(frozen=True)
class DensityProblem:
    """A method returns the log-density of each test row. `source` has another domain's rows."""

    train: np.ndarray
    test: np.ndarray
    source: np.ndarray | None = None

    def given(self, count: int) -> DensityProblem:
        """With a source, only `count` of the target's rows are known."""
        return self if self.source is None else replace(self, train=self.train[:count])

    def score(self, log_density: np.ndarray) -> dict[str, float]:
        """Mean log-density, floored so that one row outside the support cannot hide the rest."""
        _check_shape(log_density, (len(self.test),))
        return {
            "score": np.fmax(log_density, LOG_DENSITY_FLOOR).mean(),
            "floored_share": 1 - np.mean(log_density > LOG_DENSITY_FLOOR),
        }


@dataclass(frozen=True)
class AdaptationProblem:
    """A method returns a prediction for each row of `X_test`, or a row of class probabilities.

    The arrays are all numbers, with no gaps. Classes are numbered from 0. For methods that take
    text and gaps, `tables` has the source, target and test rows as they were recorded.
    """

    X_source: np.ndarray
    y_source: np.ndarray
    X_target: np.ndarray
    y_target: np.ndarray  # NaN on unlabelled rows
    X_test: np.ndarray
    n_classes: int = 0
    tables: tuple[pd.DataFrame, ...] | None = None

    @property
    def labelled(self) -> np.ndarray:
        return ~np.isnan(self.y_target)

    def stacked(self, unlabelled: bool = True) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """X, y and skada's `sample_domain`: source rows (1), then target rows (-1)."""
        keep = self.labelled | unlabelled
        return (
            np.vstack([self.X_source, self.X_target[keep]]),
            np.concatenate([self.y_source, self.y_target[keep]]),
            np.repeat([1, -1], [len(self.y_source), keep.sum()]),
        )


@dataclass(frozen=True)
class AdaptationTrial:
    """A problem with every target label, and the test responses. Methods see neither."""

    problem: AdaptationProblem
    y_test: np.ndarray
    order: np.ndarray  # in which target rows get their labels

    def given(self, count: int) -> AdaptationProblem:
        known, y = self.order[:count], np.full(len(self.problem.y_target), np.nan)
        y[known] = self.problem.y_target[known]
        return replace(self.problem, y_target=y)

    def score(self, predicted: np.ndarray, interval: np.ndarray | None = None) -> dict[str, float]:
        """Mean squared error over the responses' variance; for classes, the Brier score."""
        y = self.y_test
        if n_classes := self.problem.n_classes:
            _check_shape(predicted, (len(y), n_classes))
            misses = predicted - (y[:, None] == np.arange(n_classes))
            right = predicted.argmax(axis=1) == y
            return {"score": np.sum(misses**2) / len(y), "accuracy": right.mean()}
        _check_shape(predicted, y.shape)
        figures = {"score": np.mean((predicted - y) ** 2) / y.var()}
        if interval is not None:
            figures["covered"] = np.mean((interval[:, 0] <= y) & (y <= interval[:, 1]))
        return figures


def _check_shape(answer: np.ndarray, shape: tuple[int, ...]) -> None:
    if np.shape(answer) != shape:
        raise ValueError(f"expected one value per test row, {shape}, got {np.shape(answer)}")


def with_replacement(rows: pd.DataFrame, rng: np.random.Generator) -> DensityProblem:
    """The paper's draw: 1000 rows with replacement, 300 to train, so some test rows were seen."""
    return DensityProblem(*np.split(rng.choice(rows.to_numpy(float), 1000), [300]))


def disjoint(rows: pd.DataFrame, rng: np.random.Generator, train: int = 300) -> DensityProblem:
    """So many training rows (60% of a small set), and up to 700 others."""
    drawn = rng.permutation(rows.to_numpy(float))[: train + 700]
    return DensityProblem(*np.split(drawn, [min(train, len(rows) * 3 // 5)]))


def without_ties(rows: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Standardised rows, spread over each column's rounding step, since ties reward spikes."""
    step = rows.apply(lambda column: np.median(np.diff(np.unique(column))))
    spread = rows + (rng.random(rows.shape) - 0.5) * step.to_numpy()
    return (spread - spread.mean()) / spread.std()


def dequantised(rows: pd.DataFrame, rng: np.random.Generator, train: int = 300) -> DensityProblem:
    return disjoint(without_ties(rows, rng), rng, train)


def two_densities(domains: Domains, rng: np.random.Generator, most: int = 500) -> DensityProblem:
    """1000 source rows, the `most` target rows to learn from, and up to 1000 others."""
    rows = without_ties(pd.concat([domains.source, domains.target]), rng).to_numpy(float)
    source, target = map(rng.permutation, np.split(rows, [len(domains.source)]))
    return DensityProblem(target[:most], target[most : most + 1000], source[:1000])


def _numbers(table: pd.DataFrame) -> np.ndarray:
    """Gaps get the median and an indicator; text gets an indicator for each level of five rows."""
    numbers = table.select_dtypes("number")
    gaps = numbers.isna()
    parts = [numbers.fillna(numbers.median()).fillna(0), gaps.loc[:, gaps.any()]]
    if not (text := table.drop(columns=numbers.columns)).empty:
        parts.append(OneHotEncoder(min_frequency=5, sparse_output=False).fit_transform(text))
    return np.hstack(parts, dtype=float)


def _trial(domains: Domains, parts: list[pd.DataFrame], order: np.ndarray) -> AdaptationTrial:
    """From the source, target and test rows."""
    table, ends = pd.concat(parts, ignore_index=True), np.cumsum([len(part) for part in parts])
    y, n_classes = table.pop(table.columns[-1]), 0
    if domains.classes:
        y, levels = pd.factorize(y, sort=True)
        n_classes = len(levels)
    X_source, X_target, X_test = np.split(_numbers(table), ends[:2])
    y_source, y_target, y_test = np.split(np.asarray(y, float), ends[:2])
    tables = tuple(part.iloc[:, :-1] for part in parts)
    problem = AdaptationProblem(X_source, y_source, X_target, y_target, X_test, n_classes, tables)
    return AdaptationTrial(problem, y_test, order)


def semi_supervised(domains: Domains, rng: np.random.Generator) -> AdaptationTrial:
    """The paper's draw: 1000 source rows, 1000 target rows, and 1000 other target rows.

    A small target gives half its rows to training, and labels to at most a third of those.
    """
    source = domains.source.iloc[rng.permutation(len(domains.source))[:1000]]
    target = domains.target.iloc[rng.permutation(len(domains.target))[:2000]]
    half = len(target) // 2
    return _trial(domains, [source, target[:half], target[half:]], np.arange(half // 3))


def as_recorded(domains: Domains, rng: np.random.Generator) -> AdaptationTrial:
    """Up to 3000 source rows and 1500 from each half of the target, all in their recorded order.

    The halves are random, unless the task is to predict forward in time.
    """

    def some(rows: pd.DataFrame, most: int) -> pd.DataFrame:
        return rows.iloc[np.sort(rng.permutation(len(rows))[:most])]

    n = len(domains.target)
    early = (np.arange(n) if domains.forward else rng.permutation(n)) < n / 2
    parts = [some(domains.source, 3000), *(some(domains.target[h], 1500) for h in (early, ~early))]
    return _trial(domains, parts, rng.permutation(len(parts[1])))
