"""pyvinecopulib's regressor. This file is also the pattern for adding a method."""

import numpy as np
from pyvinecopulib.sklearn import VineRegressor

from bench.accuracy.protocols import AdaptationProblem
from bench.methods import method


@method("regression", "pyvinecopulib, pooled", paper=True, repetitions=3, max_columns=25)
def pyvinecopulib_pooled(problem: AdaptationProblem) -> np.ndarray:
    X, y, _ = problem.stacked(unlabelled=False)
    return VineRegressor().fit(X, y).predict(problem.X_test)
