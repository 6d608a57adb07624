"""pyvinecopulib's regressor. This file is also the pattern for adding a method."""

from pyvinecopulib.sklearn import VineRegressor

from bench.methods import method


@method("regression", "pyvinecopulib, pooled", paper=True, repetitions=3, max_columns=25)
def pyvinecopulib_pooled(problem):
    X, y, _ = problem.stacked(unlabelled=False)
    return VineRegressor().fit(X, y).predict(problem.X_test)
