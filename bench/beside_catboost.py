"""Beside CatBoost: ``python -m bench.beside_catboost levels`` or ``... time``.

levels  test error over CatBoost's, on tables whose text columns have many levels
time    adapting a frozen CatBoost model to 40 labels, beside fitting it
"""

import sys
from functools import partial

import numpy as np
from catboost import CatBoostRegressor
from sklearn.frozen import FrozenEstimator

import vineshift as vs

from .harness.data import load
from .timing import best_seconds, duration, header, row

ROWS = 3000
TABLES = {
    "field/king_county": ("price", ["zipcode"], ["date", "lat", "long"]),
    "field/flights": ("arr_delay", [], ["dep_delay"]),
    "field/audi_used": ("price", [], []),
}


def catboost(**options):
    return CatBoostRegressor(verbose=False, allow_writing_files=False, thread_count=2, **options)


def levels():
    header("table", "most levels", "error over CatBoost's")
    for name, (response, as_text, unused) in TABLES.items():
        X = load(name).dropna(subset=response).sample(3 * ROWS, random_state=0)
        y, X = X.pop(response), X.drop(columns=unused, errors="ignore")
        text = [*as_text, *X.select_dtypes(exclude="number")]
        X[text] = "level " + X[text].fillna("missing").astype(str)
        models = vs.VineRegressor(), catboost(cat_features=text)
        errors = [
            np.mean((m.fit(X[:ROWS], y[:ROWS]).predict(X[ROWS:]) - y[ROWS:]) ** 2) for m in models
        ]
        row(name, X[:ROWS][text].nunique().max(), f"{errors[0] / errors[1]:.2f}")


def time():
    hours = load("gas_turbine").drop(columns="CO")
    old, new = (hours[hours["year"] == year].drop(columns="year") for year in (2011, 2015))
    X, X_new = old.sample(ROWS, random_state=0), new.sample(1500, random_state=0)
    y, labels = X.pop("NOX"), X_new.pop("NOX").where(np.arange(1500) < 40)
    own = catboost()
    header("work", "time")
    row("CatBoost fits 3000 rows", duration(best_seconds(partial(own.fit, X, y), least=2)))
    model = vs.VineRegressor(estimator=FrozenEstimator(own), n_threads=2)
    row("fit around it", duration(best_seconds(partial(model.fit, X, y))))
    row("adapt to 40 labels", duration(best_seconds(partial(model.adapt, X_new, labels))))


if __name__ == "__main__":
    {"levels": levels, "time": time}.get(" ".join(sys.argv[1:]), partial(sys.exit, __doc__))()
