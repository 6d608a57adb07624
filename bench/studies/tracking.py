"""`update` beside plain ways to follow a target: ``python -m bench tracking``.

Each period is predicted, and then 20 of its rows get labels. Prints the mean squared error (for
classes, the Brier score) from the second period on, over that of the best plain fix: boosting with
the last period's mean residual, or refitted with more weight on recent labels.
"""

import sys
import time
import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import vineshift as vs
from bench.data import load

_LABELS = 20
_AIR = "Date Time CO_GT NMHC_GT C6H6_GT NOx_GT"
# The table, its response, columns to drop, the source's share of the rows, and the periods.
TASKS = {
    "turbine NOx": ("gas_turbine", "NOX", "year CO", 0.6, 24),
    "air NO2": ("air_quality_uci", "NO2_GT", _AIR, 0.29, 10),
    "turbine CO": ("gas_turbine", "CO", "year NOX", 0.4, 18),
    "bikes": ("bike_sharing_hour", "cnt", "instant dteday casual registered yr mnth", 0.3, 16),
    "Seoul bikes": ("field/seoul_bikes", "Rented Bike Count", "Date Seasons", 0.3, 12),
    "traffic": ("field/metro_traffic", "traffic_volume", "date_time year", 0.3, 12),
    "electricity, classes": ("field/elec2", "class", "fifth", 0.2, 16),
    "gas sensors, classes": ("gas_sensor_drift", "gas", "batch concentration", 0.25, 12),
}


def _read(name: str) -> tuple[np.ndarray, np.ndarray, int, int]:
    table, response, dropped, share, periods = TASKS[name]
    frame = load(table).drop(columns=dropped.split()).replace(-200, np.nan)
    frame = frame.dropna(subset=frame.select_dtypes("number").columns)
    y = frame.pop(response)
    y = pd.factorize(y, sort=True)[0] if "classes" in name else y
    return pd.get_dummies(frame).to_numpy(float), np.asarray(y, float), int(share * len(y)), periods


def follow(name: str, seed: int = 0, late: int = 0) -> dict[str, float]:
    """Labels come `late` periods after their rows."""
    X, y, n_source, count = _read(name)
    classes, rng = "classes" in name, np.random.default_rng(seed)
    boosting: Any = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
    truth = 1.0 * (y[:, None] == np.unique(y)) if classes else y

    def answer(model: Any, rows: np.ndarray) -> np.ndarray:
        return model.predict_proba(X[rows]) if classes else model.predict(X[rows])

    seen = np.arange(n_source)[:: max(1, n_source // 3000)]
    source = model = (vs.VineClassifier if classes else vs.VineRegressor)().fit(X[seen], y[seen])
    own = refitted = boosting(random_state=0).fit(X[seen], y[seen])
    periods, bias, found = np.array_split(np.arange(n_source, len(y)), count), 0.0, []
    for k, rows in enumerate(periods):
        guesses = [answer(one, rows) for one in (model, source, refitted, own)]
        guesses[-1] += bias
        if classes:
            covered = (model.predict_set(X[rows]) * truth[rows]).sum(1).mean()
        else:
            low, high = model.predict_interval(X[rows]).T
            covered = np.mean((low <= y[rows]) & (y[rows] <= high))
        began = time.perf_counter()
        model = model.update(X[rows]) if late else model
        if k >= late:
            old = periods[k - late]
            known = np.sort(rng.choice(old, _LABELS, replace=False))
            model = model.update(X[old], np.where(np.isin(old, known), y[old], np.nan))
        seconds = time.perf_counter() - began
        found.append([*(np.mean((g - truth[rows]) ** 2) for g in guesses), covered, seconds])
        if k >= late:
            seen, bias = np.r_[seen, known], np.mean(truth[known] - answer(own, known), axis=0)
            weights = np.where(seen < n_source, 1, 1 + 30 * 0.7 ** ((old[-1] - seen) / len(old)))
            refitted = boosting(random_state=0).fit(X[seen], y[seen], sample_weight=weights)
    ours, unadapted, *plain, covered, seconds = np.mean(found[1 + late :], axis=0)
    claimed = model.validation_.errors["adapted"]
    return {
        "best plain fix": ours / min(plain), "unadapted": ours / unadapted, "covers": covered,
        "claimed over real": np.nan if classes else claimed / np.sqrt(ours), "seconds": seconds,
    }  # fmt: skip


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for late in map(int, sys.argv[1:] or ["0"]):
        results = pd.DataFrame({name: follow(name, late=late) for name in TASKS}).T
        print(f"Labels {late} periods late\n{results.round(2).to_string()}")
