"""Natural shifts in tables as they were recorded, with their text, gaps and order.

The priors were fitted on the tables of the `SEEN` tasks, among others, and on no `HELD` task's.
"""

from functools import partial

from .tasks import Shift


def _task(
    dataset: str,
    response: str,
    key: str,
    source: str,
    target: str,
    unused: str = "",
    **options: bool,
) -> Shift:
    """`source` and `target` are conditions on the column `key`, which is left out."""
    conditions = (f"`{key}` {condition}" for condition in (source, target))
    return Shift(dataset, response, *conditions, f"{key},{unused}", tidy=False, **options)


_classes = partial(_task, classes=True)
_WARM_SITES = [16317, 25949, 101259, 149710, 166421, 176311, 178279]
_OTHER_SITES = [6008, 35139, 51741, 51867, 51873, 51921, 93577, 93593, 93645, 98623, 116559]
_ECONOMY = "emp.var.rate,cons.price.idx,cons.conf.idx,euribor3m,nr.employed"

# fmt: off
SEEN_REGRESSION = {
    "House-prices": _task("field/king_county", "price", "area", "== 'seattle'", "== 'suburbs'",
                          "date,zipcode"),
    "Seoul-bikes": _task("field/seoul_bikes", "Rented Bike Count", "Seasons",
                         "in ['Winter', 'Spring']", "in ['Summer', 'Autumn']", "Date"),
    "Traffic": _task("field/metro_traffic", "traffic_volume", "year", "<= 2013", ">= 2017",
                     "date_time", forward=True),
    "Car-prices": _task("field/audi_used", "price", "year", "in [2013, 2014, 2015, 2016]",
                        ">= 2019"),
    "Doctor-visits": _task("field/rand_hie", "mdvis", "site", "<= 2", ">= 5", "meddol"),
    "Flights": _task("field/flights", "arr_delay", "origin", "== 'LGA'", "== 'JFK'"),
    "Garments": _task("field/garments", "actual_productivity", "department", "== 'sweing'",
                      "== 'finishing'", "date,incentive"),
    "Wheat-kernels": _task("field/wheat_kernels", "protein", "set", "== 'calibration'",
                           "== 'stored'"),
    "Turbine": _task("gas_turbine", "NOX", "year", "<= 2013", "== 2015", "CO", forward=True),
}
HELD_REGRESSION = {
    "Air-sensors": _task("field/purpleair", "conc", "sensor_index", f"in {_OTHER_SITES}",
                         f"in {_WARM_SITES}", "DAILY,n"),
    "Appliances": _task("field/appliances", "Appliances", "month", "<= 2", ">= 4", "date,rv1,rv2",
                        forward=True),
    "Temperature": _task("field/ldaps_seoul", "Next_Tmax", "terrain", "== 'low'", "== 'high'",
                         "station,Date,lat,lon,DEM,Slope,Next_Tmin"),
    "Wages": _task("field/gss_wages", "realrinc", "year", "<= 1984", ">= 2010", "occ10"),
    "Grades": _task("field/student_por", "G3", "school", "== 'GP'", "== 'MS'", "G1,G2"),
    "Cuprates": _task("field/supercon_cuprates", "Tc", "family", "== 'Ba'",
                      "in ['Bi', 'Tl', 'Hg']", "formula"),
    "Wheat-spectra": _task("field/wheat_nir", "protein", "domain",
                           "in ['A1_odd', 'A2_odd', 'A3_odd']", "== 'B_even'", "sample,instrument"),
    "Cassava": _task("field/cassava_nir", "tbc", "year", "<= 2012", "== 2013"),
}
SEEN_CLASSES = {
    "Desert-rain": _classes("field/weather_aus", "RainTomorrow", "Location",
                            "in ['Sydney', 'Brisbane', 'Perth', 'Hobart']",
                            "in ['AliceSprings', 'Woomera']", "Date"),
    "Bank": _classes("field/bank_marketing", "y", "period", "== 'y2009_10'", "== 'y2008'",
                     f"duration,{_ECONOMY}"),
    "Electricity": _classes("field/elec2", "class", "fifth", "== 3", "== 5", forward=True),
    "Webcam": _classes("field/office_caltech_surf", "label", "domain", "== 'amazon'",
                       "== 'webcam'"),
    "Gases": _classes("gas_sensor_drift", "gas", "batch", "<= 2", "== 6", "concentration"),
}
HELD_CLASSES = {
    "Heart": _classes("field/heart_disease", "disease", "hospital",
                      "in ['cleveland', 'hungarian']", "in ['switzerland', 'va']", "num"),
    "Recidivism": _classes("field/compas", "two_year_recid", "sex", "== 'Male'", "== 'Female'"),
    "Rain-by-decade": _classes("field/noaa_rain", "target", "fifth", "== 1", "== 5", forward=True),
    "Activities": _classes("field/wisdm", "class", "user", "<= 12", ">= 33"),
    "Occupancy": _classes("field/occupancy", "Occupancy", "period", "== 'datatraining'",
                          "== 'datatest2'", "date,Light"),
}
# fmt: on
