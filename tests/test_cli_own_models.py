"""The command line on a user's own predictions, standards, several responses and suggestions."""

import json
from pathlib import Path

import numpy as np
import pytest

import vineshift as vs

from .test_cli import INPUTS, SOURCE, TARGET, pd, run  # noqa: F401

pytestmark = pytest.mark.usefixtures("run")
COLUMNS = "--columns a,b,wind"


@pytest.fixture
def cli(request):
    return request.getfixturevalue("run")


def test_a_column_of_predictions_is_adapted(cli):
    for name, table in [("old", SOURCE), ("new", TARGET)]:
        table.assign(Mine=table.a + (table.wind == "N")).to_csv(f"{name}.csv", index=False)
    cli(f"fit old.csv -y y {COLUMNS} --predictions mine -o plain.vine")
    own = pd.read_csv("new.csv").Mine
    np.testing.assert_allclose(cli("predict plain.vine new.csv").frame().prediction, own)
    cli(f"fit old.csv new.csv -y y {COLUMNS} --predictions Mine --labels 10 -o model.vine")
    assert json.loads(cli("evaluate model.vine new.csv --json").out)["r2"] > 0.9
    assert "no column 'Mine'" in cli("predict model.vine target.csv", 2).err
    TARGET.assign(Mine=own.mask(own.index == 3)).to_csv("gap.csv", index=False)
    assert "empty in row 5" in cli("predict model.vine gap.csv", 2).err


@pytest.mark.parametrize(
    "own", [lambda a: np.where(a > 0, "good", "bad"), lambda a: 0.5 + np.tanh(4 * a) / 2]
)
def test_a_column_of_classes_or_of_probabilities(cli, own):
    for name, table in [("old", SOURCE), ("new", TARGET)]:
        table.assign(mine=own(table.a)).to_csv(f"{name}.csv", index=False)
    cli(f"fit old.csv new.csv -y grade {COLUMNS} --predictions mine --labels 10 -o model.vine")
    assert json.loads(cli("evaluate model.vine new.csv --json").out)["accuracy"] > 0.85


def test_suggest_names_the_rows_that_the_library_chooses(cli):
    few = TARGET.assign(y=TARGET.y.where(TARGET.index < 5))
    few.to_csv("few.csv", index=False)
    result = cli(f"suggest source.csv few.csv -y y {COLUMNS} -n 6 --keep id")
    old, few = pd.read_csv("source.csv"), pd.read_csv("few.csv", dtype={"id": str})
    expected = vs.VineRegressor().fit(old[INPUTS], old.y).rows_to_label(few[INPUTS], 6, few.y)
    found = result.frame(dtype={"id": str})
    assert (found.row - 2).tolist() == expected.tolist()
    assert found.id.tolist() == few.id[expected].tolist()
    assert "should remove about" in result.err
    assert "only 195" in cli(f"suggest source.csv few.csv -y y {COLUMNS} -n 196", 2).err
    assert "needs a target" in cli("suggest source.csv -y y", 2).err


@pytest.mark.parametrize("kind", ["-y y", "--kind aligner"])
def test_standards(cli, kind):
    moved = SOURCE.assign(a=2 * SOURCE.a + 10)
    SOURCE[1:6].to_csv("first.csv", index=False)
    moved[1:6].to_csv("second.csv", index=False)
    moved.to_csv("moved.csv", index=False)
    cli(f"fit source.csv {kind} {COLUMNS} --standards first.csv second.csv -o model.vine")
    found = cli("predict model.vine moved.csv").frame().iloc[:, 0]
    assert np.abs(found - SOURCE["y" if kind == "-y y" else "a"]).mean() < 0.25
    wrong = f"fit source.csv {kind} {COLUMNS} --standards first.csv moved.csv -o model.vine"
    assert "row for row" in cli(wrong, 2).err
    moved[1:6][::-1].to_csv("second.csv", index=False)
    assert "in different orders" in cli(wrong.replace("moved.csv", "second.csv"), 2).err


def test_several_responses(cli):
    result = cli("fit source.csv target.csv -y y,b --columns a,wind --labels 20 -o m.vine --json")
    assert list(json.loads(result.out)["validation"]) == ["y", "b"]
    found = cli("predict m.vine target.csv --interval 0.8").frame()
    assert list(found) == [f"{a}_{b}" for a in "yb" for b in ("prediction", "lower", "upper")]
    np.testing.assert_allclose(
        found.b_prediction, vs.load("m.vine").predict(TARGET[["a", "wind"]])[:, 1]
    )
    assert json.loads(cli("evaluate m.vine target.csv --json").out)["responses"]["y"]["r2"] > 0.9
    assert "unlike 'grade'" in cli("fit source.csv -y y,grade -o m.vine", 2).err
    assert "takes one" in cli("shift source.csv target.csv -y y,b", 2).err


@pytest.mark.parametrize("response", ["y", "grade", "y,b"])
def test_reports(cli, response):
    pytest.importorskip("matplotlib")
    cli(f"fit source.csv target.csv -y {response} --columns a,wind -o m.vine --html fit.html")
    cli("evaluate m.vine target.csv --html test.html")
    assert "without its own label" in Path("fit.html").read_text("utf-8")
    assert "given for this report" in Path("test.html").read_text("utf-8")
