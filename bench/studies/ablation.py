"""What each mechanism of the supervised pipeline is worth: ``python -m bench ablation``.

Prints the loss without a mechanism over the loss with it, on simulated shifts that the priors were
not fitted on. `tests/test_mechanisms.py` has the case that each one is there for.
"""

import argparse
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from multiprocessing import get_context
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

import vineshift as vs
from bench.priors.shifts import simulate
from vineshift._rows.folds import Folds
from vineshift.supervised import calibration, fit
from vineshift.supervised.learners import ensemble
from vineshift.supervised.learners.task import Fit, Task
from vineshift.supervised.model import constant
from vineshift.supervised.priors import Priors, priors_for
from vineshift.supervised.support import ResponseSupport

Removal = Callable[[], AbstractContextManager]
_FIRST_SEED = 100_000
_LABELS = 0, 10, 40, 160
_NEVER = -1e3


def _set(path: str, value: Any) -> Removal:
    return partial(patch, f"vineshift.supervised.{path}", value)


def _priors(change: Callable[[Priors], dict]) -> Removal:
    def removal() -> AbstractContextManager:
        before = fit.priors_for
        return patch.object(fit, "priors_for", lambda k: before(k)._replace(**change(before(k))))

    return removal


def _hypothesis(name: str) -> Removal:
    return _priors(
        lambda priors: {
            "log_weights": priors.log_weights | {name: {"constant": _NEVER}},
            "labelled_log_weights": priors.labelled_log_weights | {name: np.array([_NEVER, 0])},
        }
    )


def _term(name: str) -> Removal:
    return _priors(lambda p: {"log_variances": p.log_variances | {name: p.log_noises * 0 - 60}})


def _mean(task: Task, *_: Any) -> Fit:
    return Fit(constant(task.Y.mean(0)), task.Y * 0 + task.Y.mean(0))


def _flat(position: int) -> Removal:
    """The spread does not follow this covariate."""

    def fitted(held: calibration.HeldOut, *rest: Any, whole: Any = calibration._log_linear) -> Any:
        kept = np.arange(3) != position
        found, errors = whole(held._replace(covariates=held.covariates * kept), *rest)
        return found * kept, errors

    return _set("calibration._log_linear", fitted)


def _no_process(task: Task, kernel: Any, whole: Any = ensemble.fit_process) -> Any:
    return whole(task, kernel)._replace(fit=_mean(task), saturated=False)


def _unlinked(sample: Any, knots: Any, _: bool, whole: Any = calibration._fit_residuals) -> Any:
    return whole(sample, knots, False)


OF_THE_SOURCE: dict[str, Removal] = {
    "linear learner": _set("learners.ensemble.fit_lines", lambda task: [_mean(task)]),
    "Gaussian process": _set("learners.ensemble.fit_process", _no_process),
    "trees": _set("learners.ensemble.fit_boosting", _mean),
    "trees start from the line": _set("learners.ensemble._LINEAR_ENOUGH", 0),
    "contrasts for trees": _set("learners.boosting._contrasts", lambda Z, *_: Z[:0].T),
    "weighted line": _set("learners.ensemble._NOISE_POWER", 0),
    "discriminant": _set("learners.linear._SPARE_ROWS", np.inf),
    "logistic learner": _set("learners.linear._fit_logistic", _mean),
    "ceiling of growth": _set("learners.ensemble._CHECKED", 1.0),
    "logarithms": _set("preprocessing._LEAST_GAIN", np.inf),
    "means by level": _set("preprocessing._ENCODED_LEVELS", 10**6),
    "indicators of gaps": _set("preprocessing._FEWEST_GAPS", np.inf),
    "imputation": _set("preprocessing._MOST_FACTORS", 0),
    "leverage weights": _set("learners.ensemble.leverage_weights", lambda Z: 1.0),
    "wild source labels": _set("source._OUTLIER_RATIO", np.inf),
    "Huber's step": _set("source._HUBER_STEPS", 0),
    "near copies": _set("sample.copy_groups", lambda X: None),
    "held-out length scales": _set("learners.process._CROSS_FIT_ROWS", 0),
    "caution near interpolation": partial(patch, "vineshift._numerics.ridge._CAUTION", 0),
    "support": _set("fit._support", lambda *_: ResponseSupport()),
    "spread by level": _flat(1),
    "spread by inputs": _flat(2),
    "spread by novelty": _set("calibration._GROWTH", 0.0),
    "spread by gaps": _set("predictive.GapDraws.spread", lambda _, mean, X: np.zeros(len(X))),
    "residual copula": _set("calibration._fit_residuals", _unlinked),
}
_HYPOTHESES = {name for k in (False, True) for name in priors_for(k).labelled_log_weights}
OF_THE_TARGET: dict[str, Removal] = {
    **{f"{name} hypothesis": _hypothesis(name) for name in sorted(_HYPOTHESES - {"source"})},
    **{f"{name} term": _term(name) for name in priors_for(False).log_variances},
    "modulation": _priors(lambda _: {"modulation": 0.0}),
    "size of the shift": _priors(lambda _: {"setting_slopes": {}}),
    "expected error": _priors(lambda _: {"log_error": {}, "log_optimism": {}}),
    "atypical labels": _set("averaging.atypicality", lambda *_: 0.0),
    "wild target labels": _set("averaging.outlier_weights", lambda y, *_: np.ones(len(y))),
    "dependent labels": _set("averaging.dependent_folds", lambda *_: Folds()),
    "reach of the labels": _set("fit.coverage", lambda *_: 1.0),
}
REMOVALS = OF_THE_SOURCE | OF_THE_TARGET


def interval_score(model: vs.VineRegressor, X: Any, y: np.ndarray) -> float:
    """Gneiting and Raftery's, for 90%: the width, plus 20 times any miss."""
    low, high = model.predict_interval(X).T
    return float(np.mean(high - low + 20 * np.maximum(np.maximum(low - y, y - high), 0)))


def _losses(seed: int, names: list[str]) -> list[tuple]:
    warnings.simplefilter("ignore")
    s, count = simulate(_FIRST_SEED + seed, classes=seed % 3 == 2), _LABELS[seed % len(_LABELS)]
    known = np.random.default_rng(seed).permutation(len(s.y_target)) < count
    estimator, rows = vs.VineClassifier if s.classes else vs.VineRegressor, []
    whole = estimator(n_threads=1).fit(s.X_source, s.y_source)
    for name in ["nothing", *names]:
        with REMOVALS.get(name, nullcontext)():
            source = whole
            if name in OF_THE_SOURCE:
                source = estimator(n_threads=1).fit(s.X_source, s.y_source)
            model = source.adapt(s.X_target, np.where(known, s.y_target, np.nan))
            if s.classes:
                errors = model.predict_proba(s.X_test) - (s.y_test[:, None] == model.classes_)
                rows.append((seed, name, "Brier score", np.mean(errors**2) + 1e-3))
            else:
                rows.append(
                    (seed, name, "error", np.mean((model.predict(s.X_test) - s.y_test) ** 2))
                )
                rows.append((seed, name, "intervals", interval_score(model, s.X_test, s.y_test)))
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(REMOVALS), help="of mechanisms")
    parser.add_argument("--shifts", type=int, default=96)
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    with ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
        found = pool.map(partial(_losses, names=options.names), range(options.shifts))
        rows = [row for some in found for row in some]
    table = pd.DataFrame(rows, columns=["seed", "name", "loss", "value"])
    logs = np.log(table.pivot(index=["loss", "seed"], columns="name", values="value"))
    ratios = logs[options.names].sub(logs["nothing"], axis=0).groupby("loss").mean()
    print(np.exp(ratios.T).rename_axis(index=None, columns=None).round(3).to_string())
