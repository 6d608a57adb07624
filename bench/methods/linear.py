"""Ridge or logistic regression, alone and after skada's adapters."""

from functools import partial

import numpy as np
import skada
from sklearn.linear_model import Ridge

from bench.accuracy.protocols import AdaptationProblem

from . import common
from .common import fitted, linear_model, standardised
from .registry import SUPERVISED, method

rival = partial(method, repetitions=3)


def _from_source(problem: AdaptationProblem) -> np.ndarray:
    return common.source_only(linear_model(problem, problem.y_source), problem)(problem.X_test)


@rival(SUPERVISED, "Linear, source only", labels=False)
def linear_source(problem: AdaptationProblem) -> np.ndarray:
    return _from_source(standardised(problem))


@rival(SUPERVISED, "Linear, inputs scaled per domain", labels=False)
def linear_rescaled(problem: AdaptationProblem) -> np.ndarray:
    return _from_source(standardised(problem, per_domain=True))


@rival("classification", "Linear, new class shares", labels=False)
def linear_new_shares(problem: AdaptationProblem) -> np.ndarray:
    return common.new_shares(linear_model(problem, problem.y_source), standardised(problem))


@rival("regression", "Linear, KMM", labels=False, paper=True)
def linear_kmm(problem: AdaptationProblem) -> np.ndarray:
    problem = standardised(problem)
    source = problem.X_source, problem.y_source
    model = Ridge(linear_model(problem, problem.y_source).fit(*source).alpha_)
    return model.fit(*source, sample_weight=common.kmm_weights(problem)).predict(problem.X_test)


@rival(SUPERVISED, "Linear, CORAL", labels=False)
def linear_coral(problem: AdaptationProblem) -> np.ndarray:
    problem = standardised(problem)
    X, y, domain = problem.stacked()
    adapter = skada.CORALAdapter()
    source = adapter.fit_transform(X, sample_domain=domain)[domain > 0]
    test = adapter.transform(problem.X_test, sample_domain=np.full(len(problem.X_test), -1))
    y = problem.y_source
    return fitted(linear_model(problem, y), problem, source, y)(test)


@rival(SUPERVISED, "Linear, target only")
def linear_target(problem: AdaptationProblem) -> np.ndarray:
    model = linear_model(problem, problem.y_target[problem.labelled])
    return common.target_only(model, standardised(problem))


@rival(SUPERVISED, "Linear, Daume")
def linear_daume(problem: AdaptationProblem) -> np.ndarray:
    def copies(X: np.ndarray, in_target: np.ndarray) -> np.ndarray:
        # A large flag, so that the penalty barely holds back the target's intercept.
        return np.hstack([X, X * in_target, 5.0 * in_target])

    problem = standardised(problem)
    X, y, domain = problem.stacked(unlabelled=False)
    predict = fitted(linear_model(problem, y), problem, copies(X, domain[:, None] < 0), y)
    return predict(copies(problem.X_test, np.full((len(problem.X_test), 1), True)))


@rival(SUPERVISED, "Linear, corrected on the labels")
def linear_corrected(problem: AdaptationProblem) -> np.ndarray:
    return common.corrected(linear_model(problem, problem.y_source), problem)


@rival("regression", "Linear, scaled per domain")
def linear_own_scale(problem: AdaptationProblem) -> np.ndarray:
    return common.pooled(linear_model(problem, problem.y_source), problem, own_scale=True)
