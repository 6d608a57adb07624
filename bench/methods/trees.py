"""Extra trees, CatBoost and LightGBM, with fixed settings."""

from functools import partial

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

from bench.accuracy.protocols import AdaptationProblem

from .common import corrected, new_shares, pooled, source_only, target_only
from .registry import SUPERVISED, method

rival = partial(method, repetitions=3)


def _column_share(problem: AdaptationProblem) -> float:
    """A split looks at about 50 columns of a wide table."""
    return min(1.0, 50 / problem.X_source.shape[1])


def _forest(problem: AdaptationProblem) -> BaseEstimator:
    kind = ExtraTreesClassifier if problem.n_classes else ExtraTreesRegressor
    return kind(max_features=_column_share(problem) / 2, min_samples_leaf=2, random_state=0)


def _catboost(problem: AdaptationProblem) -> BaseEstimator:
    import catboost

    kind = catboost.CatBoostClassifier if problem.n_classes else catboost.CatBoostRegressor
    return kind(
        iterations=300,
        learning_rate=0.08,
        depth=6 if problem.n_classes < 3 else 4,
        border_count=48,
        rsm=_column_share(problem),
        thread_count=1,
        verbose=False,
        allow_writing_files=False,
    )


def _lightgbm(problem: AdaptationProblem) -> BaseEstimator:
    import lightgbm

    kind = lightgbm.LGBMClassifier if problem.n_classes else lightgbm.LGBMRegressor
    return kind(
        learning_rate=0.07,
        num_leaves=16,
        min_child_samples=10,
        max_bin=63,
        colsample_bytree=0.7 * _column_share(problem),
        n_jobs=1,
        verbose=-1,
    )


@rival(SUPERVISED, "Forest, source only", labels=False)
def forest_source(problem: AdaptationProblem) -> np.ndarray:
    return source_only(_forest(problem), problem)(problem.X_test)


@rival(SUPERVISED, "Forest, target only")
def forest_target(problem: AdaptationProblem) -> np.ndarray:
    return target_only(_forest(problem), problem)


@rival(SUPERVISED, "Forest, pooled")
def forest_pooled(problem: AdaptationProblem) -> np.ndarray:
    return pooled(_forest(problem), problem)


@rival("regression", "Forest, scaled per domain")
def forest_own_scale(problem: AdaptationProblem) -> np.ndarray:
    return pooled(_forest(problem), problem, own_scale=True)


@rival(SUPERVISED, "CatBoost, source only", labels=False, needs="catboost")
def catboost_source(problem: AdaptationProblem) -> np.ndarray:
    return source_only(_catboost(problem), problem)(problem.X_test)


@rival("classification", "CatBoost, new class shares", labels=False, needs="catboost")
def catboost_new_shares(problem: AdaptationProblem) -> np.ndarray:
    return new_shares(_catboost(problem), problem)


@rival(SUPERVISED, "CatBoost, pooled", needs="catboost")
def catboost_pooled(problem: AdaptationProblem) -> np.ndarray:
    return pooled(_catboost(problem), problem)


@rival(SUPERVISED, "CatBoost, corrected on the labels", needs="catboost")
def catboost_corrected(problem: AdaptationProblem) -> np.ndarray:
    return corrected(_catboost(problem), problem)


@rival(SUPERVISED, "LightGBM, source only", labels=False, needs="lightgbm")
def lightgbm_source(problem: AdaptationProblem) -> np.ndarray:
    return source_only(_lightgbm(problem), problem)(problem.X_test)


@rival(SUPERVISED, "LightGBM, pooled", needs="lightgbm")
def lightgbm_pooled(problem: AdaptationProblem) -> np.ndarray:
    return pooled(_lightgbm(problem), problem)
