"""The main job on real data that scikit-learn bundles. It needs no extra and no download."""

from argparse import Namespace

import numpy as np
from sklearn.datasets import load_breast_cancer

from ..estimators.regressor import VineRegressor
from ..shift.detect import detect_shift
from .console import show, show_json
from .scores import Scores, score_table, scores_of

_RESPONSE = "worst concave points"
_INPUTS, _LABELS, _DRAWS = 10, 15, 10


def run(options: Namespace) -> int:
    data = load_breast_cancer()
    names = [str(name) for name in data.feature_names]
    X, y = data.data[:, :_INPUTS], data.data[:, names.index(_RESPONSE)]
    benign = data.target_names[data.target] == "benign"
    X_target, y_target = X[~benign], y[~benign]

    report = detect_shift(X[benign], X_target, block_length=1)
    report = report.replace(columns=tuple(names[:_INPUTS]))

    source_model = VineRegressor().fit(X[benign], y[benign])
    draws = []
    for seed in range(_DRAWS):
        known = np.random.default_rng(seed).permutation(len(y_target)) < _LABELS
        models = {
            "source only": source_model,
            f"{_LABELS} target rows only": VineRegressor().fit(X_target[known], y_target[known]),
            "adapted": source_model.adapt(X_target, np.where(known, y_target, np.nan)),
        }
        hidden = X_target[~known], y_target[~known]
        draws.append({name: scores_of(model, *hidden)[""] for name, model in models.items()})
    scores = {name: _mean([draw[name] for draw in draws]) for name in draws[0]}

    if options.json:
        show_json({"shift": report.to_dict(), "held_out": scores})
        return 0
    show(
        "Wisconsin breast cancer data (Wolberg, Street and Mangasarian), from scikit-learn.\n"
        f"Source: {benign.sum()} benign tumours. Target: {len(y_target)} malignant ones, of which "
        f"{_LABELS} are labelled.\n"
        f"Task: predict '{_RESPONSE}' from {_INPUTS} mean measurements of the cell nuclei.\n"
    )
    show(f"WHAT CHANGED\n\n{report.summary(4)}\n\nWHAT ADAPTING GAINS\n")
    heading = (
        f"On the other {len(y_target) - _LABELS} target rows, "
        f"averaged over {_DRAWS} random choices of the labels:"
    )
    show(score_table(heading, scores))
    return 0


def _mean(draws: list[Scores]) -> Scores:
    return {key: float(np.array([draw[key] for draw in draws]).mean()) for key in draws[0]}
