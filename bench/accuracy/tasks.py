"""What is predicted from what: each task's rows, before any random draw.

A task is a function of the data folder (see `data.load`). The priors were fitted on most of these
tables; only those of `field.HELD_REGRESSION` and `field.HELD_CLASSES` are held out.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bench.data import load

Folder = str | Path | None


@dataclass(frozen=True)
class Domains:
    """All rows of two domains, with the same columns; the response is the last."""

    source: pd.DataFrame
    target: pd.DataFrame
    classes: bool = False
    forward: bool = False  # the test rows are to come after the training rows


def _domains(frame: pd.DataFrame, response: str, key: str, source: list, target: list) -> Domains:
    """Rows are assigned by their `key`. Repeats go, or a test row could also be a training row."""
    rows = frame.dropna().drop_duplicates()
    columns = [*rows.columns.drop([key, response]), response]
    return Domains(*(rows.loc[rows[key].isin(side), columns] for side in (source, target)))


@dataclass(frozen=True)
class Shift:
    """A task that two conditions on a table's rows define. A density task has no response.

    `unused` names the columns to leave out, joined by commas.
    """

    dataset: str
    response: str | None
    source: str
    target: str
    unused: str = ""
    classes: bool = False
    forward: bool = False
    tidy: bool = True  # keep only complete and distinct rows

    def __call__(self, folder: Folder = None) -> Domains:
        frame = isolet_rows(folder) if self.dataset == "isolet" else load(self.dataset, folder)
        response = [self.response] if self.response else []
        columns = [
            *frame.columns.drop([*filter(None, self.unused.split(",")), *response]),
            *response,
        ]
        sides = [frame.query(rows)[columns] for rows in (self.source, self.target)]
        rows = pd.concat(sides, keys=[0, 1])
        rows = rows.dropna().drop_duplicates() if self.tidy else rows.dropna(subset=response)
        sides = [rows.loc[side] for side in (0, 1)]
        return Domains(*sides, self.classes, self.forward)


def isolet_rows(folder: Folder = None) -> pd.DataFrame:
    return pd.concat([load(f"isolet_parts{p}", folder) for p in (123, 45)], ignore_index=True)


def sarcos(folder: Folder = None) -> Domains:
    """From a robot arm's first torque to its last, on alternate rows."""
    frame = load("sarcos_test", folder)
    odd = frame.index % 2
    torque = frame["torque1"].where(odd == 0, frame["torque7"])
    motion = frame.filter(regex="pos|vel|acc")
    return _domains(motion.assign(torque=torque, odd=odd), "torque", "odd", [0], [1])


def axis_slice(folder: Folder = None, dataset: str = "ct_slices_2patients") -> Domains:
    """The first bone feature that varies in both domains, from even to odd patient numbers."""
    frame = load(dataset, folder).copy()
    frame["odd"] = frame.pop("patientId") % 2
    varies = frame.groupby("odd").nunique().min() > 20
    response = next(bone for i in range(240) if varies[bone := f"value{i}"])
    return _domains(frame, response, "odd", [0], [1])


def axis_slice_full(folder: Folder = None) -> Domains:
    """The same on all 53,500 slices."""
    return axis_slice(folder, "ct_slices")


def tablet(folder: Folder = None) -> Domains:
    """Assay from spectra, from one spectrometer to another, on different tablets."""
    frame = load("tablet_nir", folder)
    own_half = frame[(frame["sample"] + frame["instrument"]) % 2 == 1]
    return _domains(own_half.filter(regex="^nm|assay|instrument"), "assay", "instrument", [1], [2])


def air(folder: Folder = None) -> Domains:
    """NO2 from cheap sensors and weather, from summer to winter."""
    frame = load("air_quality_uci", folder)
    readings = frame.filter(regex="^(PT08.*|T|RH|AH|NO2_GT)$").replace(-200, np.nan)
    readings["month"] = pd.to_datetime(frame["Date"], format="%d/%m/%Y").dt.month
    return _domains(readings, "NO2_GT", "month", [6, 7, 8], [12, 1, 2])


def simulated(folder: Folder = None, classes: bool = False) -> Domains:
    """A sensor drifts and the response gains an offset. Needs no data."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 3)) + rng.normal(size=(500, 1))
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(late=np.arange(500) >= 150)
    frame["y"] = X[:, 0] + np.sin(X[:, 1]) + 0.3 * rng.normal(size=500) + 2 * frame["late"]
    frame["a"] += frame["late"]
    if classes:
        frame["y"] = np.digitize(frame["y"], [0, 2])
    return replace(_domains(frame, "y", "late", [False], [True]), classes=classes)


def table(dataset: str, *dropped: str, rows: str | None = None) -> Callable[[Folder], pd.DataFrame]:
    """A density task: the complete, distinct `rows` of a data set, without some columns."""

    def task(folder: Folder = None) -> pd.DataFrame:
        frame = load(dataset, folder)
        chosen = frame.query(rows) if rows else frame
        return chosen.drop(columns=list(dropped)).dropna().drop_duplicates()

    return task


COLORS = "color == 'white'", "color == 'red'"
TO_THE_COAST = "ocean_proximity == 'INLAND'", "ocean_proximity == 'NEAR OCEAN'"
TO_THE_CITY = "station == 'Dingling'", "station == 'Gucheng'"
NOT_MEASURED = "No,year,month,day,hour,wd,station"
letters = partial(Shift, "isolet", "letter", unused="part", classes=True)
gases = partial(Shift, "gas_sensor_drift", "gas", unused="batch,concentration", classes=True)

# fmt: off
PAPER = {
    "Wine": Shift("wine_quality", "quality", *COLORS, "color"),
    "Sarcos": sarcos,
    "Rocks-Mines": Shift("sonar", "band60", "label == 'M'", "label == 'R'", "label"),
    "Hill-Valleys": Shift("hill_valley_with_noise", "X50", "`class` == 0", "`class` == 1", "class"),
    "Axis-Slice-stand-in": axis_slice,
    "Isolet": Shift("isolet", "f617", "part <= 2", "part >= 4", "part,letter"),
}
REGRESSION = {
    "Abalone": Shift("abalone", "rings", "sex != 'I'", "sex == 'I'", "sex"),
    "California": Shift("california_housing", "median_house_value", *TO_THE_COAST,
                        "ocean_proximity"),
    "Turbine": Shift("gas_turbine", "NOX", "year == 2011", "year == 2015", "year,CO"),
    "Tablet": tablet,
    "Bikes": Shift("bike_sharing_hour", "cnt", "yr == 0", "yr == 1",
                   "yr,instant,dteday,casual,registered"),
    "Air": air,
    "Beijing": Shift("beijing_air_3sites", "PM2.5", *TO_THE_CITY, f"{NOT_MEASURED},PM10"),
    "Gas-drift": Shift("gas_sensor_drift", "concentration", "gas == 2 and batch <= 3",
                       "gas == 2 and batch == 6", "gas,batch"),
    "Auto": Shift("auto_mpg", "mpg", "origin == 1", "origin != 1", "origin,name"),
    "Airfoil": Shift("airfoil", "sound_pressure", "velocity <= 70", "velocity > 70"),
    "Diamonds": Shift("diamonds", "price", "color == 'D'", "color == 'J'", "color"),
    "Housing": Shift("boston_housing", "MEDV", "NOX <= 0.55", "NOX > 0.55", "B"),
    "Power-plant": Shift("power_plant", "PE", "AT <= 24", "AT > 24"),
    "Penguins": Shift("penguins", "body_mass_g", "species != 'Gentoo'", "species == 'Gentoo'",
                      "species,island"),
    "Tecator": Shift("tecator", "fat", "`set` in ['C', 'M']", "`set` in ['T', 'E1', 'E2']",
                     "set,moisture,protein"),
}
CLASSES = {
    "Isolet-1-to-5": letters("part == 1", "part == 5"),
    "Isolet-2-3-to-4": letters("part in [2, 3]", "part == 4"),
    "Gas-1-to-2": gases("batch == 1", "batch == 2"),
    "Gas-1-2-to-6": gases("batch <= 2", "batch == 6"),
    "Gas-1-3-to-9": gases("batch <= 3", "batch == 9"),
}
TWO_DENSITIES = {
    "Wine": Shift("wine_quality", None, *COLORS, "color"),
    **{
        f"Turbine-{old}-{new}": Shift("gas_turbine", None, f"year == {old}", f"year == {new}",
                                      "year")
        for old, new in [(2011, 2015), (2012, 2013), (2013, 2014)]
    },
    "Abalone-infants": Shift("abalone", None, "sex == 'M'", "sex == 'I'", "sex"),
    "Abalone-females": Shift("abalone", None, "sex == 'M'", "sex == 'F'", "sex"),
    "California-coast": Shift("california_housing", None, *TO_THE_COAST, "ocean_proximity"),
    "California-bay": Shift("california_housing", None, TO_THE_COAST[1],
                            "ocean_proximity == 'NEAR BAY'", "ocean_proximity"),
    "Magic": Shift("magic", None, "`class` == 'g'", "`class` == 'h'", "class"),
    "Beijing": Shift("beijing_air_3sites", None, *TO_THE_CITY, f"{NOT_MEASURED},RAIN"),
    "Voices": Shift("parkinsons_telemonitoring", None, "sex == 0", "sex == 1", "sex,subject,age"),
    "Diamonds": Shift("diamonds", None, "cut == 'Ideal'", "cut == 'Good'", "cut,color,clarity"),
}
# fmt: on
RANKS = {
    "Auto": table("ranks_auto"),
    "Cloud": table("ranks_cloud"),
    "Housing": table("ranks_housing"),
    "Magic": table("ranks_magic"),
    "Page-Blocks": table("ranks_blocks"),
    "Wireless": table("ranks_wifi"),
}
MEASURED = {
    "Auto": table("auto_mpg", "name"),
    "Cloud": table("cloud", "db", rows="db == 1"),  # the two databases differ in scale
    "Housing": table("boston_housing"),
    "Magic": table("magic", "class"),
    "Page-Blocks": table("page_blocks", "class"),
}
LARGE = {name: MEASURED[name] for name in ("Magic", "Page-Blocks")} | {
    "Turbine": table("gas_turbine", "year"),
    "Wine": table("wine_quality", "color"),
}
