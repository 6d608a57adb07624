"""Simulated shifts of real tables, on which the priors of the supervised pipeline are fitted.

Most are natural: rows are split by a site, a period or a column that is then dropped, so the
relation changes as it does in the field. Others select rows, distort sensors or the response, or
change the classes' shares.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from bench.data import load


class Table(NamedTuple):
    name: str
    response: str
    domains: str = ""  # columns that mark natural domains
    drop: str = ""
    classes: bool = False
    in_time: bool = False


TABLES = (
    Table("abalone", "rings", "sex"),
    Table("air_quality_uci", "NO2_GT", drop="Date Time CO_GT NMHC_GT C6H6_GT NOx_GT", in_time=True),
    Table("airfoil", "sound_pressure", "velocity chord_length"),
    Table("auto_mpg", "mpg", "origin model_year", "name"),
    Table("beijing_air_3sites", "O3", "station year month", "No day", in_time=True),
    Table("beijing_air_3sites", "PM2.5", "station year month", "No day PM10", in_time=True),
    Table(
        "bike_sharing_hour",
        "cnt",
        "yr season workingday",
        "instant dteday casual registered",
        in_time=True,
    ),
    Table("boston_housing", "MEDV", "RAD"),
    Table("california_housing", "median_house_value", "ocean_proximity"),
    Table("concrete", "strength", "age"),
    Table("corn_nir", "protein", "instrument", "moisture oil starch sample"),
    Table("diamonds", "price", "color clarity cut"),
    Table("gas_sensor_drift", "concentration", "batch"),
    Table("gas_turbine", "NOX", "year", "CO", in_time=True),
    Table("gas_turbine", "CO", "year", "NOX", in_time=True),
    Table("hill_valley_with_noise", "X50", "class"),
    Table("parkinsons_telemonitoring", "total_UPDRS", "subject sex", "motor_UPDRS"),
    Table("power_plant", "PE"),
    Table("sarcos_test", "torque1", drop="torque2 torque3 torque4 torque5 torque6 torque7"),
    Table("tablet_nir", "assay", "instrument split", "weight hardness sample"),
    Table("tecator", "fat", "set", "moisture protein"),
    Table("wine_quality", "quality", "color"),
    Table("field/king_county", "price", "area zipcode", "date"),
    Table("field/seoul_bikes", "Rented Bike Count", "Seasons", "Date", in_time=True),
    Table("field/metro_traffic", "traffic_volume", "year", "date_time", in_time=True),
    Table("field/audi_used", "price", "year transmission fuelType"),
    Table("field/rand_hie", "mdvis", "site", "meddol"),
    Table("field/flights", "arr_delay", "origin carrier month"),
    Table(
        "field/garments",
        "actual_productivity",
        "department team quarter",
        "date incentive",
        in_time=True,
    ),
    Table("field/wheat_kernels", "protein", "set"),
    Table("gas_sensor_drift", "gas", "batch", "concentration", classes=True),
    Table("isolet_parts123", "letter", "part", classes=True),
    Table("magic", "class", classes=True),
    Table("page_blocks", "class", classes=True),
    Table("wifi_localization", "room", classes=True),
    Table("field/weather_aus", "RainTomorrow", "Location", "Date", classes=True),
    Table(
        "field/bank_marketing",
        "y",
        "period job",
        "duration emp.var.rate cons.price.idx cons.conf.idx euribor3m nr.employed",
        classes=True,
        in_time=True,
    ),
    Table("field/elec2", "class", "fifth", classes=True, in_time=True),
    Table("field/office_caltech_surf", "label", "domain", classes=True),
)
# How often each way of parting the rows is drawn, where the table allows it.
_SPLITS = {"domain": 6, "period": 3, "hidden": 3, "selection": 1.5, "random": 2}
_MADE_UP = 0.2  # the share of tables that are drawn from a formula
_MOST_COLUMNS = 160
_FEWEST_ROWS = 100


class Shift(NamedTuple):
    table: str
    kind: str
    classes: bool
    X_source: pd.DataFrame
    y_source: np.ndarray
    X_target: pd.DataFrame
    y_target: np.ndarray
    X_test: pd.DataFrame
    y_test: np.ndarray


def simulate(seed: int, classes: bool) -> Shift:
    rng = np.random.default_rng([seed, classes])
    while (shift := _attempt(rng, classes)) is None:
        pass
    return shift


def label_sets(shift: Shift, seed: int) -> Iterator[np.ndarray]:
    """Rows to label: a few, some and many. Mostly at random, but also in a run, or from one end."""
    rng, n = np.random.default_rng([seed, 2]), len(shift.y_target)
    counts = (
        rng.choice([1, 2, 3, 5, 5, 10, 10, 10, 10, 10, 10]),
        rng.choice([20, 40, 40]),
        rng.choice([80, 80, 160, 160, 160, 320, *[n + 1] * 4]),
    )
    for count in (count for count in counts if count <= n):
        key, way = rng.random(n), rng.random()
        if way < 0.04:
            key = np.roll(np.arange(n), rng.integers(n))
        elif way < 0.12:
            numbers = shift.X_target.select_dtypes("number")
            cause = (
                shift.y_target if way < 0.08 else numbers.iloc[:, rng.integers(numbers.shape[1])]
            )
            key = (
                rng.choice([-1, 1]) * pd.Series(cause).rank(pct=True).fillna(0.5).to_numpy()
                + key / 5
            )
        yield np.sort(np.argsort(key)[:count])


@cache
def _read(table: Table) -> pd.DataFrame:
    frame = load(table.name).drop(columns=table.drop.split()).replace(-200, np.nan)
    return frame.dropna(subset=table.response).reset_index(drop=True)


def _made_up(rng: np.random.Generator, classes: bool) -> pd.DataFrame:
    """Inputs from independent to tightly related, with a response or classes that are known."""
    n, d, shared = 6000, rng.integers(3, 13), rng.choice([0, 0.3, 0.7, 0.9])
    loadings = rng.normal(size=(rng.integers(1, 4), d))
    factors = rng.normal(size=(n, len(loadings))) @ (loadings / np.linalg.norm(loadings, axis=0))
    X = np.sqrt(shared) * factors + np.sqrt(1 - shared) * rng.normal(size=(n, d))
    if classes:
        y = rng.integers(count := rng.integers(2, 6), size=n)
        X += (rng.normal(size=(count, d)) * rng.uniform(1, 3.5) / np.sqrt(d))[y]
    else:
        y = _relation(X, rng) + np.exp(rng.uniform(-2.5, 0.3)) * rng.standard_t(
            rng.choice([4, 50]), n
        )
    return (
        pd.DataFrame(np.where(rng.random(d) < 0.15, np.exp(X / 2), X)).add_prefix("x").assign(y=y)
    )


def _relation(Z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    a, b, c = Z[:, rng.integers(Z.shape[1], size=3)].T
    line = a + Z @ (rng.normal(size=Z.shape[1]) * (rng.random(Z.shape[1]) < 3 / Z.shape[1]))
    y = line + rng.choice([0, 1]) * np.sin(rng.uniform(1, 3) * b) + rng.choice([0, 0, 0.7]) * a * c
    return y / (y.std() or 1)


def _attempt(rng: np.random.Generator, classes: bool) -> Shift | None:
    # Half of the tasks with classes cut a number into them.
    natural = classes and rng.random() < 0.55
    tables = [table for table in TABLES if table.classes == natural]
    table = tables[rng.integers(len(tables))]
    made_up = rng.random() < _MADE_UP
    table = Table(f"made up {rng.integers(8)}", "y", classes=natural) if made_up else table
    X = _made_up(rng, natural) if made_up else _read(table)
    y, X = X[table.response].to_numpy(), X.drop(columns=table.response)
    domains = table.domains.split()
    allowed = {"domain": bool(domains), "period": table.in_time}
    odds = np.array(
        [weight if allowed.get(name, True) else 0 for name, weight in _SPLITS.items()], float
    )
    odds[-1] *= 3 if made_up else 1
    kind = str(rng.choice(list(_SPLITS), p=odds / odds.sum()))
    in_source, in_target, X = _part(X, kind, domains, rng)
    if X.shape[1] > _MOST_COLUMNS:
        X = X.iloc[:, :: -(-X.shape[1] // _MOST_COLUMNS)]
    if classes:
        cuts = rng.uniform(0.1, 0.9, rng.choice([1, 1, 1, 2]))
        y = (
            pd.factorize(y, sort=True)[0]
            if natural
            else np.digitize(y, np.quantile(y, np.sort(cuts)))
        )
        in_target &= np.isin(y, np.unique(y[in_source])[:8])
        in_source &= np.isin(y, np.unique(y[in_source])[:8])
        if rng.random() < 0.3:
            keep = np.exp(rng.normal(0, 1, y.max() + 1))
            in_target &= rng.random(len(y)) < (keep / keep.max())[y]
            kind += " shares"
    source, target = (rng.permutation(np.flatnonzero(rows)) for rows in (in_source, in_target))
    if min(len(source), 2 * len(target) // 3) < _FEWEST_ROWS * (0.7 if X.shape[1] > 90 else 1):
        return None
    source = np.sort(source[: int(np.exp(rng.uniform(np.log(300), np.log(3000))))])
    target = target[:1500]
    if table.in_time and rng.random() < 0.5:  # tested on later rows
        target, test = np.array_split(np.sort(target), 2)
        test, kind = rng.permutation(test)[:300], kind + " forward"
    else:
        test, target = np.split(target, [min(len(target) // 2, 300)])
    old, new, y_new = (
        X.iloc[source],
        X.iloc[np.r_[np.sort(target), test]],
        y[np.r_[np.sort(target), test]],
    )
    if (
        len(np.unique(y[source])) < 2
        or len(np.unique(y[test])) < 2
        or (not np.isin(y_new, y[source]).all() and classes)
    ):
        return None
    if rng.random() < (0.6 if kind.startswith("random") else 0.15):
        new, kind = _distorted(new, rng), kind + " sensors"
    if not classes and rng.random() < (0.45 if made_up else 0.12):
        y_new, kind = _other_response(y_new.astype(float), new, rng), kind + " response"
    m = len(target)
    return Shift(table.name, kind, classes, old, y[source], new[:m], y_new[:m], new[m:], y_new[m:])


_NEVER_INPUTS = {
    "instrument",
    "batch",
    "part",
    "set",
    "split",
    "subject",
    "domain",
    "period",
    "fifth",
}
_NEVER_INPUTS |= {"zipcode", "area"}


def _part(
    X: pd.DataFrame, kind: str, domains: list[str], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, pd.DataFrame]:
    """Which rows may be the source's and the target's, and the columns that are left."""
    n, hidden = len(X), [name for name in domains if name in _NEVER_INPUTS]
    key = rng.random(n)
    if kind == "period":
        key = np.arange(n, dtype=float)
    elif kind == "domain":
        hidden.append(name := str(rng.choice(domains)))
        codes = pd.factorize(X[name], sort=True)[0]
        ordered = X[name].dtype.kind in "if" and rng.random() < 0.6
        key = codes * rng.choice([-1.0, 1.0]) if ordered else rng.random(codes.max() + 1)[codes]
    elif kind != "random":
        name = rng.choice(X.drop(columns=hidden).select_dtypes("number").columns)
        key = rng.choice([-1, 1]) * X[name].rank(pct=True).fillna(0.5).to_numpy() + rng.choice(
            [0, 0.1, 0.3]
        ) * rng.normal(size=n)
        hidden += [name] if kind == "hidden" else []
    low, high = np.quantile(key, np.sort(rng.uniform(0.25, 0.8, 2)), method="lower")
    source, target = key <= low, key > high
    if kind == "selection" and rng.random() < 0.5:  # the target lies within the source
        source = rng.random(n) < 0.5
        target &= ~source
    return source, target, X.drop(columns=hidden)


def _distorted(X: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Some sensors gain an offset, another gain or a bend."""
    X = X.copy()
    measured = [name for name in X.select_dtypes("number") if X[name].nunique() > 20]
    size, share = np.exp(rng.uniform(np.log(0.2), np.log(12))), rng.choice([0.15, 0.5, 1])
    common = rng.normal(size=3) if len(measured) > 50 else None
    for name in measured:
        if common is None and rng.random() > share:
            continue
        offset, gain, bend = (
            rng.normal(size=3) if common is None else common + 0.05 * rng.normal(size=3)
        )
        z = (X[name] - X[name].mean()) / X[name].std()
        if bend > 0.8:
            z = np.expm1(z.clip(-4, 4) * min(size, 2) / 2) * 2 / min(size, 2)
        X[name] = X[name].mean() + X[name].std() * (
            z * np.exp(gain * min(size, 3) / 5) + size * offset
        )
    return X


def _other_response(y: np.ndarray, X: pd.DataFrame, rng: np.random.Generator) -> np.ndarray:
    """The response with an offset, a gain, other units, or another relation altogether."""
    way, z = rng.integers(7), (y - y.mean()) / y.std()
    if way == 0:
        return y + y.std() * rng.normal() * rng.choice([0.5, 2, 10])
    if way == 1:
        return y * np.exp(rng.normal(0, 0.4))
    if way in (2, 6):
        return y * np.exp(rng.normal(0, 3)) + y.std() * rng.normal()
    numbers = X.select_dtypes("number").rank(pct=True).fillna(0.5).to_numpy() - 0.5
    other = _relation(3.5 * numbers, rng) + rng.choice([0.1, 0.4]) * rng.normal(size=len(y))
    return y.mean() + y.std() * (z + other / 3 if way == 3 else other * np.exp(rng.normal()))
