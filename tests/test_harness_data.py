"""The loaders, against a server on this machine that serves each home's file layout."""

import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from zipfile import ZipFile

import ncompress
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from bench.accuracy import protocols, tasks
from bench.data import load
from bench.data.catalogue import DATASETS


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache, and no address that a test could reach by accident."""
    monkeypatch.delenv("VINESHIFT_DATA", raising=False)
    monkeypatch.setenv("VINESHIFT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name, dataset in DATASETS.items():
        monkeypatch.setitem(DATASETS, name, replace(dataset, urls=[]))
    return tmp_path / "cache"


URL_COUNTS = {name: len(dataset.urls) for name, dataset in DATASETS.items()}


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Make the local server a data set's home. A file given as None is missing."""
    home = tmp_path / "home"
    home.mkdir()
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=home)
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def publish(name, *files):
        assert len(files) == URL_COUNTS[name]
        urls = [f"http://127.0.0.1:{server.server_port}/{i}" for i in range(len(files))]
        monkeypatch.setitem(DATASETS, name, replace(DATASETS[name], urls=urls))
        for i, file in enumerate(files):
            (home / str(i)).unlink(missing_ok=True)
            if file is not None:
                (home / str(i)).write_bytes(file)

    yield publish
    server.shutdown()
    server.server_close()


def zipped(files):
    with ZipFile(buffer := BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def mat(variables):
    savemat(buffer := BytesIO(), variables)
    return buffer.getvalue()


def csv(frame, **options):
    return frame.to_csv(index=False, **options).encode()


def bare(frame, sep=","):
    return csv(frame, header=False, sep=sep, na_rep="?")


def parts(frame, key):
    return [(value, part.drop(columns=key)) for value, part in frame.groupby(key)]


def cloud_file(frame):
    prose = b"Ten parameters follow\n 1 2 3\nMIN:" + b" 1.0" * 10 + b"\n"
    return [b"".join(prose + bare(part, " ") for _, part in parts(frame, "db"))]


def air_file(frame):
    frame = frame.assign(Time=frame["Time"].str.replace(":", "."), a=None, b=None)
    frame = frame.rename(columns={"CO_GT": "CO(GT)", "PT08_S1_CO": "PT08.S1(CO)"})
    return [zipped({"AirQualityUCI.csv": csv(frame, sep=";", decimal=",") + b";" * 16 + b"\n"})]


def drift_file(frame):
    def line(row):
        return f"{row[128]:.0f};{row[129]} " + " ".join(f"{i + 1}:{row[i]}" for i in range(128))

    batches = parts(frame, "batch")
    return [zipped({f"batch{b}.dat": " \n".join(map(line, p.to_numpy())) for b, p in batches})]


def tablet_file(frame):
    variables = {}
    for (split, instrument), part in frame.groupby(["split", "instrument"]):
        name = {"Train": "calibrate"}.get(split, split.lower())
        variables[f"{name}_{instrument}"] = {"data": part.filter(like="nm").to_numpy()}
        variables[f"{name}_Y"] = {"data": part[["weight", "hardness", "assay"]].to_numpy()}
    return [zipped({"nir_shootout_2002.mat": mat(variables), "__MACOSX/._nir.mat": b""})]


def corn_file(frame):
    readings = parts(frame, "instrument")
    variables = {f"{i}spec": {"data": p.filter(like="nm").to_numpy()} for i, p in readings}
    variables["propvals"] = {"data": readings[0][1].loc[:, "moisture":"starch"].to_numpy()}
    return [zipped({"corn.mat": mat(variables)})]


def bikes_file(frame):
    days = pd.to_datetime(frame["dteday"].astype(str)).dt.strftime("%Y-%m-%d")
    return [zipped({"day.csv": "a\n1", "hour.csv": csv(frame.assign(dteday=days))})]


def beijing_file(frame):
    sites = dict(list(frame.groupby("station"))) | {"Wanliu": frame}
    return [zipped({f"PRSA/PRSA_Data_{s}_2013.csv": csv(part) for s, part in sites.items()})]


# How each home lays out a table.
HOMES = {
    "ranks_auto": lambda f: [bare(f, " ")],
    "auto_mpg": lambda f: [bare(f, " ")],
    "boston_housing": lambda f: [b" " + bare(f, " ")],
    "cloud": cloud_file,
    "magic": lambda f: [bare(f)],
    "sonar": lambda f: [bare(f)],
    "abalone": lambda f: [bare(f)],
    "page_blocks": lambda f: [ncompress.compress(bare(f, " "))],
    "wine_quality": lambda f: [
        csv(p.rename(columns=lambda c: c.replace("_", " ")), sep=";") for _, p in parts(f, "color")
    ],
    "sarcos_test": lambda f: [mat({"sarcos_inv_test": f.to_numpy()})],
    "hill_valley_with_noise": lambda f: [csv(f[:20]), csv(f[20:])],
    "ct_slices_2patients": lambda f: [zipped({"slice_localization_data.csv": csv(f)})],
    "california_housing": lambda f: [csv(f)],
    "parkinsons_telemonitoring": lambda f: [csv(f.rename(columns={"subject": "subject#"}))],
    "gas_turbine": lambda f: [zipped({f"gt_{y}.csv": csv(p) for y, p in parts(f, "year")})],
    "gas_sensor_drift": drift_file,
    "air_quality_uci": air_file,
    "bike_sharing_hour": bikes_file,
    "beijing_air_3sites": beijing_file,
    "tablet_nir": tablet_file,
    "corn_nir": corn_file,
}


@pytest.mark.parametrize("name", HOMES)
def test_download_gives_the_same_table_as_the_local_folder(name, publish, shared_data):
    frame = shared_data(name)
    if name.endswith("_nir"):
        frame = frame.drop(columns=frame.filter(like="nm").columns[5:])
    elif name != "cloud":
        frame = frame[:: len(frame) // 100].reset_index(drop=True)
    publish(name, *HOMES[name](frame))
    pd.testing.assert_frame_equal(load(name), frame, check_dtype=False)


def test_isolet_parts_are_recovered_from_the_row_order(publish):
    def file(letters):
        return ncompress.compress(b"".join(b"0, " * 617 + b"%d.\n" % i for i in letters))

    publish("isolet_parts45", file([1] * 4680 + [2] * 7), file([3] * 4))
    assert load("isolet_parts45").value_counts(["part", "letter"]).to_dict() == {
        (4, 2): 7,
        (5, 3): 4,
    }


ABALONE = b"M,1,2,3,4,5,6,7,8\nI,1,2,3,4,5,6,7,9\n"


def test_a_set_is_downloaded_once_with_credit(publish, capsys):
    publish("abalone", ABALONE)
    assert load("abalone")["rings"].tolist() == [8, 9]
    assert "Nash" in capsys.readouterr().err
    publish("abalone", None)
    assert load("abalone")["rings"].tolist() == [8, 9]


@pytest.mark.parametrize(
    ("file", "message"), [(None, "could not download"), (b"<html>Moved</html>", "table of numbers")]
)
def test_a_failed_download_is_not_cached(publish, cache, file, message):
    publish("abalone", file)
    with pytest.raises((OSError, ValueError), match=message):
        load("abalone")
    assert not list(cache.glob("*"))


def test_a_local_folder_comes_first(tmp_path, monkeypatch):
    pd.DataFrame({"rings": [3]}).to_csv(tmp_path / "abalone.csv.gz", index=False)
    assert load("abalone", tmp_path)["rings"].tolist() == [3]
    monkeypatch.setenv("VINESHIFT_DATA", str(tmp_path))
    assert load("abalone")["rings"].tolist() == [3]
    with pytest.raises(FileNotFoundError, match="typo"):
        load("abalone", tmp_path / "typo")
    with pytest.raises(FileNotFoundError, match=r"wisdm.*has no download"):
        load("field/wisdm")
    with pytest.raises(ValueError, match="unknown data set 'oysters'"):
        load("oysters")


def test_axis_slice_takes_the_full_set(publish):
    values = np.random.default_rng(0).random((1000, 384)).round(2)
    frame = pd.DataFrame(values).add_prefix("value").assign(patientId=np.arange(1000) // 100)
    publish("ct_slices", zipped({"slice_localization_data.csv": csv(frame)}))
    domains = tasks.axis_slice_full()
    assert (len(domains.source), len(domains.target)) == (500, 500)
    assert domains.target.columns[-1] == "value0"


@pytest.mark.parametrize("name", tasks.PAPER | tasks.REGRESSION)
def test_no_row_of_a_task_has_two_roles(name, shared_data, monkeypatch):
    monkeypatch.setattr(tasks, "load", lambda dataset, folder: shared_data(dataset))
    domains = (tasks.PAPER | tasks.REGRESSION)[name]()
    trial = protocols.semi_supervised(domains, np.random.default_rng(0))
    seen = {row.tobytes() for row in trial.problem.stacked()[0]}
    # Different rows can have the same readings, but only by coincidence.
    assert np.mean([row.tobytes() in seen for row in trial.problem.X_test]) < 0.01
    assert trial.y_test.std() > 0
