"""`monitor` and `update` as scheduled jobs, and `predict` and `evaluate` on files in pieces."""

import gzip
import json
import os
import signal
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

import vineshift as vs

from .test_cli import INPUTS, SOURCE, TARGET, pd, run, table  # noqa: F401

pytestmark = pytest.mark.usefixtures("run")
START = "monitor state source.csv -y y --columns a,b,wind"


@pytest.fixture
def cli(request):
    return request.getfixturevalue("run")


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr("vineshift.cli.pieces._CHARACTERS", 3000)
    monkeypatch.setattr("vineshift.cli.pieces._CELLS", 300)


def test_one_file_a_run(cli):
    table(5, False).to_csv("calm.csv", index=False)
    assert "200 rows of source.csv as the reference" in cli(START).out
    assert "counted before" in cli(START).out
    assert not json.loads(cli("monitor state calm.csv --json").out)["alarm"]
    found = json.loads(cli("monitor state target.csv --json", 3).out)
    monitor = vs.Monitor().fit(SOURCE[INPUTS], SOURCE.y)
    for rows in (table(5, False), TARGET):
        expected = monitor.update(rows[INPUTS], rows.y)
    assert found["shift"]["changed_margins"] == expected.changed_margins == ["b", "y"]
    assert found["batches"][0]["new"] == ["b", "y", "y at equal inputs"]
    before = Path("state").read_bytes()
    TARGET[TARGET.columns[::-1]].to_csv("renamed.csv", index=False)
    assert "row 200 begins target.csv" in cli("monitor state renamed.csv", 3).out
    assert Path("state").read_bytes() == before
    assert "only with --accept" in cli("monitor state calm.csv --alpha 0.2", 2).err
    cli("monitor state target.csv --accept")
    table(6, True).drop(columns="y").to_csv("later.csv", index=False)
    cli("monitor state later.csv")
    assert [batch.alarm for batch in vs.load("state").history_] == [False, True, False]


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_run_that_is_killed_while_it_writes_leaves_the_state_whole(cli):
    cli(START)
    before = Path("state").read_bytes()
    program = (
        "import os, signal, zipfile; from vineshift.cli import main;"
        "zipfile.ZipFile.writestr = lambda *_: os.kill(os.getpid(), signal.SIGKILL);"
        "main(['monitor', 'state', 'target.csv'])"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    assert Path("state").read_bytes() == before
    cli("monitor state target.csv", 3)
    assert len(vs.load("state").history_) == 1


def test_a_long_file_in_periods_and_its_page(cli):
    pytest.importorskip("matplotlib")
    rows = pd.concat([table(k, k > 2) for k in range(5)], ignore_index=True).drop(columns="id")
    rows = rows.rename(columns={"b": "<b>"})
    rows["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rows.index // 4, "D")
    rows[:502].to_csv("log.csv", index=False)
    command = "monitor state log.csv --time day --every month"
    assert "how many of the 5 periods" in cli(command, 2).err
    cli(f"{command} --reference 2")
    rows.to_csv("log.csv", index=False)
    assert "Passed over 502 rows" in cli(f"{command} --html page.html", 3).out
    history = pd.DataFrame(vs.load("state").history_)
    assert history["rows"].sum() == 1000 - 240
    assert history["label"][history["alarm"].idxmax()] in ("2024-05", "2024-06")
    page = Path("page.html").read_text("utf-8")
    assert "2024-06" in page and "&lt;b&gt;" in page and "<b>" not in page
    assert "give it again" in cli("monitor state log.csv", 2).err
    assert "Took 148 rows" in cli(f"{command} --accept --reference 2").out
    assert "--every must be one of" in cli("monitor state log.csv --time day --every 5", 2).err
    rows.assign(day="01/02/2024").to_csv("odd.csv", index=False)
    assert "row 2 of odd.csv" in cli("monitor state odd.csv --time day --every day", 2).err


def test_with_times_each_row_and_label_counts_once_in_any_order(cli):
    rows = table(7, False).assign(t=np.arange(200) // 50, y=lambda rows: rows["y"] + 3)
    SOURCE.assign(t=-1).to_csv("log.csv", index=False)
    command = "monitor state log.csv -y y --columns a,b,wind --time t --every 1 --reference 1"
    cli(command)
    for part in (rows[150:160], rows[150:], rows[:50], rows):
        part.assign(y=np.nan).to_csv("log.csv", index=False)
        cli(command)
    rows.to_csv("log.csv", index=False)
    for _ in range(2):
        found = json.loads(cli(f"{command} --json", 3).out)["shift"]
        assert found["rows"] == [200, 200] and found["response"]["changed"]
    assert vs.load("state").shift_.evidence.rows[3, 1] == 200


def test_kept_parquet_columns_have_one_type_in_all_pieces(cli, small_pieces):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    kept = {
        "money": pa.array([Decimal(k**3) / 100 for k in range(200)], pa.decimal128(12, 2)),
        "tags": pa.array([[]] * 199 + [["a"]]),
        "ok": pa.array([None] * 199 + [True]),
        "key": pa.array([2**60 + 1] * 199 + [None]),
    }
    pq.write_table(pa.table({"a": TARGET["a"], **kept}), "rows.parquet")
    cli("fit source.csv --columns a -o model.vine")
    cli("predict model.vine rows.parquet --keep money,tags,ok,key -o out.parquet")
    assert (
        pq.read_table("out.parquet", columns=list(kept)).to_pydict() == pa.table(kept).to_pydict()
    )
    assert str(2**60 + 1) in cli("predict model.vine rows.parquet --keep money,tags,ok,key").out


def test_update_gives_what_the_library_gives(cli):
    cli("fit source.csv -y y --columns a,b,wind -o bare.vine")
    assert "--keep-source" in cli("update bare.vine target.csv", 2).err
    assert "not a monitor's state" in cli("monitor bare.vine target.csv", 2).err
    cli("fit source.csv -y y --columns a,b,wind --keep-source -o model.vine")
    rows = TARGET.assign(t=TARGET.index, y=TARGET.y.where(TARGET.index % 5 == 0))
    rows.to_csv("new.csv", index=False)
    model = vs.load("model.vine")
    result = json.loads(cli("update model.vine new.csv --time t --every 100 --json").out)
    assert result["batches"] == 2 and result["validation"]["held_out"] == "later batches"
    assert "counted before" in cli("update model.vine new.csv --time t --every 100").out
    for part in (rows[:100], rows[100:]):
        model = model.update(part[INPUTS], part.y)
    predicted = cli("predict model.vine new.csv").frame().prediction
    np.testing.assert_allclose(predicted, model.predict(rows[INPUTS]), atol=1e-6)


FILES = {
    "plain.csv": lambda name: TARGET.to_csv(name, index=False),
    "local.csv": lambda name: TARGET.to_csv(
        name, index=False, sep=";", decimal=",", lineterminator="\r\n"
    ),
    "packed.csv.gz": lambda name: Path(name).write_bytes(
        gzip.compress(b"Title\n\n" + TARGET.to_csv(index=False).encode())
    ),
    "quoted.csv": lambda name: TARGET.assign(note="a\n" * 40 + '"b"').to_csv(name, index=False),
    "total.csv": lambda name: pd.concat(
        [TARGET, TARGET[["a", "y"]].max().to_frame().T.assign(id="Max")]
    ).to_csv(name, index=False),
    "rows.parquet": lambda name: TARGET.to_parquet(name),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_in_pieces_gives_what_it_gives_whole(cli, request, name):
    FILES[name](name)
    cli("fit source.csv -y y --columns a,b,wind -o model.vine")

    def results():
        cli(f"predict model.vine {name} --keep id --where wind=N,W --interval 0.8 -o out.parquet")
        scores = json.loads(cli(f"evaluate model.vine {name} --json").out)
        counts = scores.pop("data")["tables"]
        return (
            pd.read_parquet("out.parquet"),
            cli(f"predict model.vine {name}").frame(),
            scores,
            counts,
        )

    whole = results()
    request.getfixturevalue("small_pieces")
    cut = results()
    for k in (0, 1):
        pd.testing.assert_frame_equal(cut[k], whole[k])
    assert cut[2] == pytest.approx(whole[2]) and cut[2]["rows"] == 200 and cut[3] == whole[3]


def test_a_fault_in_a_later_piece_names_its_row_and_writes_nothing(cli, small_pieces):
    cli("fit source.csv -y y --columns a,b,wind -o model.vine")
    lines = Path("target.csv").read_text().splitlines()
    for fault, message in [
        ("1,2", "row 190 has 2 cells"),
        ("9,x,1,N,1,good", "row 190: column 'a'"),
    ]:
        Path("bad.csv").write_text("\n".join([*lines[:189], fault, *lines[189:]]))
        assert message in cli("predict model.vine bad.csv -o out.csv", 2).err
        assert not Path("out.csv").exists()
    assert "wind = 'E'" in cli("predict model.vine target.csv --where wind=N,E -o out.csv", 2).err
