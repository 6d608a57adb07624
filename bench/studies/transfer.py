"""Calibration transfer from a few standards: ``python -m bench transfer``.

Prints each method's mean squared error over that of PLS after subtracting the mean difference, as a
geometric mean over the responses.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.stats import gmean
from sklearn.cross_decomposition import PLSRegression

import vineshift as vs
from bench.data import load

REPETITIONS, COUNTS = 3, (3, 5, 15)
HALF_WINDOW, COMPONENTS = 5, 2
TASKS = {
    "Corn": ("corn_nir", "m5", "mp5", ["moisture", "oil", "protein", "starch"]),
    "Tablets": ("tablet_nir", 1, 2, ["assay", "hardness"]),
}


def kennard_stone(X: np.ndarray, count: int) -> list[int]:
    apart = cdist(X, X)
    chosen = list(np.unravel_index(apart.argmax(), apart.shape))
    while len(chosen) < count:
        chosen.append(apart[chosen].min(0).argmax())
    return chosen


def piecewise_direct(old: np.ndarray, new: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Wang, Veltkamp and Kowalski (1991): each wavelength from a window, on a few components."""
    moved, apart, centred = np.tile(old.mean(0), (len(X), 1)), X - new.mean(0), new - new.mean(0)
    for j in range(X.shape[1]):
        window = slice(max(j - HALF_WINDOW, 0), j + HALF_WINDOW + 1)
        U, sizes, axes = np.linalg.svd(centred[:, window], full_matrices=False)
        k = min(COMPONENTS, len(old) - 2)
        moved[:, j] += apart[:, window] @ axes[:k].T @ (U[:, :k].T @ old[:, j] / sizes[:k])
    return moved


def trial(
    old: np.ndarray, new: np.ndarray, Y: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple]:
    train, test = np.split(rng.permutation(len(Y)), [int(0.7 * len(Y))])
    ours = vs.VineRegressor().fit(old[train], Y[train])
    lines = [PLSRegression(10, scale=False).fit(old[train], y[train]) for y in Y.T]

    def pls(X: np.ndarray) -> np.ndarray:
        return np.column_stack([line.predict(X) for line in lines])

    for count in COUNTS:
        both, X = train[kennard_stone(old[train], count)], new[test]
        a, b = old[both], new[both]
        slopes = [np.polyfit(p, q, 1) for p, q in zip(pls(b).T, pls(a).T, strict=True)]
        guesses = {
            "mean difference": pls(X + (a - b).mean(0)),
            "slope and bias": pls(X) * np.transpose(slopes)[0] + np.transpose(slopes)[1],
            "piecewise direct": pls(piecewise_direct(a, b, X)),
            "VineAligner": pls(vs.VineAligner().fit(old[train], standards=(a, b)).transform(X)),
            "VineRegressor": ours.adapt(standards=(a, b)).predict(X),
        }
        for method, guess in guesses.items():
            yield count, method, ((guess - Y[test]) ** 2).mean(0)


if __name__ == "__main__":
    results = {}
    for task, (name, first, second, responses) in TASKS.items():
        frame = load(name).sort_values("sample")
        old, new = (frame[frame["instrument"] == side] for side in (first, second))
        arrays = [side.filter(regex="^nm").to_numpy() for side in (old, new)]
        seeds, errors = map(np.random.default_rng, range(REPETITIONS)), {}
        for rng in seeds:
            for count, method, error in trial(*arrays, old[responses].to_numpy(), rng):
                errors[count, method] = errors.get((count, method), 0) + error
        for (count, method), error in errors.items():
            ratio = gmean(error / errors[count, "mean difference"])
            results.setdefault((task, count), {})[method] = ratio
    print(pd.DataFrame(results).T.round(2).to_string())
