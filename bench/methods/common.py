"""Steps that several comparators share."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import skada
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.preprocessing import StandardScaler, normalize

from bench.accuracy.protocols import AdaptationProblem


def standardised(problem: AdaptationProblem, per_domain: bool = False) -> AdaptationProblem:
    """Features at zero mean and unit variance, over both domains or within each."""
    if per_domain:
        source, target = (StandardScaler().fit(X) for X in (problem.X_source, problem.X_target))
    else:
        source = target = StandardScaler().fit(problem.stacked()[0])
    return replace(
        problem,
        X_source=source.transform(problem.X_source),
        X_target=target.transform(problem.X_target),
        X_test=target.transform(problem.X_test),
    )


def scores_per_domain(y: np.ndarray, domain: np.ndarray) -> tuple[np.ndarray, float, float]:
    """The response standardised within each domain, and the target's mean and scale."""
    scores = np.empty_like(y)
    for rows in (domain > 0, domain < 0):
        mean, scale = y[rows].mean(), y[rows].std() or 1.0
        scores[rows] = (y[rows] - mean) / scale
    return scores, mean, scale


def kmm_weights(problem: AdaptationProblem) -> np.ndarray:
    """Kernel mean matching (Huang et al., 2007) on standardised features."""
    X, y, domain = problem.stacked()
    adapter = skada.KMMReweightAdapter(gamma=1 / X.shape[1])
    return adapter.fit(X, y, sample_domain=domain).source_weights_


def fitted(
    model: BaseEstimator,
    problem: AdaptationProblem,
    X: np.ndarray,
    y: np.ndarray,
    **options: object,
) -> Callable[[np.ndarray], np.ndarray]:
    """A function from rows to predictions, or to probabilities of all the problem's classes."""
    if not problem.n_classes:
        return model.fit(X, y, **options).predict
    seen = np.unique(y).astype(int)
    model = (model if len(seen) > 1 else DummyClassifier()).fit(X, y.astype(int), **options)
    return lambda rows: model.predict_proba(rows) @ np.eye(problem.n_classes)[seen]


def source_only(model: BaseEstimator, problem: AdaptationProblem) -> Callable:
    return fitted(model, problem, problem.X_source, problem.y_source)


def target_only(model: BaseEstimator, problem: AdaptationProblem) -> np.ndarray:
    known = problem.labelled
    return fitted(model, problem, problem.X_target[known], problem.y_target[known])(problem.X_test)


def pooled(model: BaseEstimator, problem: AdaptationProblem, own_scale: bool = False) -> np.ndarray:
    """Fit all labelled rows, with the domain as a feature. A target row counts three times."""
    problem = standardised(problem, per_domain=own_scale)
    X, y, domain = problem.stacked(unlabelled=False)
    y, mean, scale = scores_per_domain(y, domain) if own_scale else (y, 0, 1)
    weights = np.where(domain < 0, 3.0, 1.0)
    predict = fitted(model, problem, np.insert(X, 0, domain < 0, axis=1), y, sample_weight=weights)
    return mean + scale * predict(np.insert(problem.X_test, 0, 1, axis=1))


def new_shares(model: BaseEstimator, problem: AdaptationProblem) -> np.ndarray:
    """The source's probabilities under the class shares that EM finds (Saerens et al., 2002)."""
    predict = source_only(model, problem)
    old = np.bincount(problem.y_source.astype(int), minlength=problem.n_classes) + 1e-9
    target, test = (predict(X) / old + 1e-15 for X in (problem.X_target, problem.X_test))
    shares = old
    for _ in range(100):
        shares = normalize(target * shares, "l1").mean(axis=0)
    return normalize(test * shares, "l1")


def linear_model(problem: AdaptationProblem, y: np.ndarray) -> BaseEstimator:
    """Ridge or logistic regression, with its penalty cross-validated if `y` has rows for that."""
    if not problem.n_classes:
        return RidgeCV(alphas=np.logspace(-5, 5, 21))
    model = LogisticRegression(alpha=10, max_iter=150)
    if np.unique_counts(y).counts.min() < 6:
        return model
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    return GridSearchCV(model, {"alpha": [200, 10, 0.5]}, scoring="neg_log_loss", cv=folds)


def corrected(model: BaseEstimator, problem: AdaptationProblem) -> np.ndarray:
    """The source's model, and then a ridge of its residuals or a recalibration of its classes."""
    problem = standardised(problem)
    predict, known = source_only(model, problem), problem.labelled
    X, y = problem.X_target[known], problem.y_target[known]
    if not problem.n_classes:
        residual = linear_model(problem, y).fit(X, y - predict(X))
        return predict(problem.X_test) + residual.predict(problem.X_test)
    logs, test = (np.log(predict(rows) + 1e-4) for rows in (X, problem.X_test))

    def loss(change: np.ndarray) -> float:
        """The first entry is the change in inverse temperature, and the rest are biases."""
        adjusted = log_softmax((1 + change[0]) * logs + change[1:], axis=1)
        return change @ change + change[0] ** 2 - adjusted[np.arange(len(y)), y.astype(int)].sum()

    change = minimize(loss, np.zeros(1 + problem.n_classes)).x
    return softmax((1 + change[0]) * test + change[1:], axis=1)
