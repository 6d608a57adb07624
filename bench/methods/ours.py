"""vineshift's methods: the paper's, the default, and the plain fits that adapting should beat."""

from typing import Any

import numpy as np

import vineshift as vs
from bench.accuracy.protocols import AdaptationProblem, DensityProblem

from .registry import SUPERVISED, method

Counted = tuple[np.ndarray, dict[str, Any]]


def _log_density(train: np.ndarray, problem: DensityProblem, **options: Any) -> np.ndarray:
    return vs.VineDensity(**options).fit(train).score_samples(problem.test)


def _predict(problem: AdaptationProblem, **options: Any) -> Counted:
    source, target, test = problem.tables or (problem.X_source, problem.X_target, problem.X_test)
    model = (vs.VineClassifier if problem.n_classes else vs.VineRegressor)(**options)
    model.fit(source, problem.y_source, X_target=target, y_target=problem.y_target)
    counts = {
        "changed_margins": len(model.shift_.changed_margins),
        "changed_copulas": len(model.shift_.changed_copulas),
    }
    if problem.n_classes:
        columns = np.eye(problem.n_classes)[model.classes_.astype(int)]
        return model.predict_proba(test) @ columns, counts
    return model.predict(test), counts | {"interval": model.predict_interval(test, 0.9)}


@method("density", "Parametric vine", ours=True, paper=True)
def parametric_vine(problem: DensityProblem) -> np.ndarray:
    return _log_density(problem.train, problem, method="gaussian", max_trees=1)


@method("density", "NPRV", ours=True, paper=True)
def nprv_density(problem: DensityProblem) -> np.ndarray:
    return _log_density(problem.train, problem, method="paper")


@method("density", "`Vine`", ours=True)
def default_density(problem: DensityProblem) -> np.ndarray:
    return _log_density(problem.train, problem)


@method("density", "`VineMixture`", ours=True, repetitions=3)
def mixture(problem: DensityProblem) -> np.ndarray:
    return _log_density(problem.train, problem, n_components="auto")


@method("target density", "vineshift", ours=True)
def default_adapted(problem: DensityProblem) -> np.ndarray:
    model = vs.VineDensity().fit(problem.source, X_target=problem.train)
    return model.score_samples(problem.test)


@method("target density", "vineshift, by `adapt`", ours=True)
def adapted_later(problem: DensityProblem) -> np.ndarray:
    return vs.VineDensity().fit(problem.source).adapt(problem.train).score_samples(problem.test)


@method("target density", "Vine, source only", labels=False)
def vine_source(problem: DensityProblem) -> np.ndarray:
    return _log_density(problem.source, problem)


@method("target density", "Vine, target only")
def vine_target(problem: DensityProblem) -> np.ndarray:
    return _log_density(problem.train, problem)


@method("target density", "Vine, pooled")
def vine_pooled(problem: DensityProblem) -> np.ndarray:
    return _log_density(np.vstack([problem.source, problem.train]), problem)


@method("regression", "NPRV", ours=True)
def nprv(problem: AdaptationProblem) -> Counted:
    return _predict(problem, method="paper")


@method("regression", "UNPRV", ours=True, labels=False)
def unprv(problem: AdaptationProblem) -> Counted:
    return _predict(problem, method="paper")


@method(SUPERVISED, "vineshift", ours=True)
def default(problem: AdaptationProblem) -> Counted:
    return _predict(problem)


@method(SUPERVISED, "vineshift", ours=True, labels=False)
def default_unlabelled(problem: AdaptationProblem) -> Counted:
    return _predict(problem)
