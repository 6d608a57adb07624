"""What unlabelled target rows buy, and what labels from one stretch of time cost in coverage."""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.stats import gmean

import vineshift as vs
from bench.accuracy import protocols, tasks

IN_TIME = "Turbine", "Air", "Bikes", "Beijing"


def unlabelled(task: Callable[[], tasks.Domains]) -> pd.Series:
    """Error with the unlabelled rows over error without them, by the number of labels."""
    domains, errors = task(), []
    for seed in range(3):
        trial = protocols.semi_supervised(domains, np.random.default_rng(seed))
        source = vs.VineRegressor().fit(trial.problem.X_source, trial.problem.y_source)
        for count in (0, 10, 50):
            problem = trial.given(count)
            X, y, known = problem.X_target, problem.y_target, problem.labelled
            models = source.adapt(X, y), source.adapt(X[known], y[known]) if count else source
            errors.append(
                [count, *(trial.score(m.predict(problem.X_test))["score"] for m in models)]
            )
    means = pd.DataFrame(errors, columns=["labels", "with", "without"]).groupby("labels").mean()
    return means["with"] / means["without"]


def consecutive(task: Callable[[], tasks.Domains], labels: int = 40) -> dict[str, float]:
    """Coverage of 90% intervals on the whole target, over 20 stretches of labelled rows."""
    domains, rng, covered = task(), np.random.default_rng(0), []
    old, new = domains.source.sample(1000, random_state=0).to_numpy(), domains.target.to_numpy()
    source = vs.VineRegressor().fit(old[:, :-1], old[:, -1])
    for start in rng.integers(len(new) - labels, size=20):
        stretch = np.arange(start, start + labels)
        others = rng.permutation(np.setdiff1d(np.arange(len(new)), stretch))
        train, test = np.sort(np.r_[stretch, others[:600]]), new[others[600:1600]]
        y = np.where(np.isin(train, stretch), new[train, -1], np.nan)
        low, high = source.adapt(new[train, :-1], y).predict_interval(test[:, :-1]).T
        covered.append(np.mean((low <= test[:, -1]) & (test[:, -1] <= high)))
    return {"mean": np.mean(covered), "least": min(covered)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    ratios = pd.DataFrame({name: unlabelled(task) for name, task in tasks.REGRESSION.items()}).T
    ratios.loc["geometric mean"] = gmean(ratios)
    coverage = pd.DataFrame({name: consecutive(tasks.REGRESSION[name]) for name in IN_TIME})
    print(ratios.round(2).to_string(), coverage.round(2).to_string(), sep="\n\n")
