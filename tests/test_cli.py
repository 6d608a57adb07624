"""Each command gives what the library gives, and fails in one line."""

import io
import json
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

pd = pytest.importorskip("pandas")
pytest.importorskip("pyarrow")

import vineshift as vs  # noqa: E402
from vineshift.cli import fitting, main  # noqa: E402

INPUTS = ["a", "b", "wind"]


class Result(NamedTuple):
    code: int
    out: str
    err: str

    def frame(self, **options):
        return pd.read_csv(io.StringIO(self.out), **options)


def table(seed, moved):
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, 200))
    frame = pd.DataFrame({"id": [f"{i:04}" for i in range(200)], "a": a, "b": a + b + 3 * moved})
    frame["wind"] = rng.choice(["N", "S", "W"], 200)
    frame["y"] = a + (frame["wind"] == "N") + 0.2 * noise + 4 * moved
    frame["grade"] = np.where(a + 0.2 * noise > 0, "good", "bad")
    frame.loc[::17, "b"] = np.nan
    return frame


SOURCE, TARGET = table(0, False), table(1, True)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    SOURCE.to_csv("source.csv", index=False)
    TARGET.to_csv("target.csv", index=False)
    pd.concat([SOURCE.assign(site=1), TARGET.assign(site=2)]).to_csv("both.csv.gz", index=False)

    def run(command, expect=0):
        try:
            code = main(command.split())
        except SystemExit as stop:
            code = stop.code
        result = Result(code, *capsys.readouterr())
        assert result.code == expect, result.err
        return result

    return run


def test_a_model_remembers_its_missing_codes(run):
    SOURCE[["a", "b"]].fillna(-200).to_csv("coded.csv", index=False)
    run("fit coded.csv --missing -200 -o model.vine")
    result = run("predict model.vine coded.csv")
    expected = vs.load("model.vine").score_samples(SOURCE[["a", "b"]])
    np.testing.assert_allclose(result.frame()["log_density"], expected)
    assert "took -200 as missing" in result.err
    assert "12 missing cells" in run("evaluate model.vine coded.csv").err


def test_shift_from_two_files_or_one(run):
    expected = vs.detect_shift(SOURCE[INPUTS], TARGET[INPUTS], y_source=SOURCE.y, y_target=TARGET.y)
    result = run("shift source.csv target.csv -y y --drop id,grade")
    assert result.out == f"{expected}\n"
    assert "source: 200 rows of source.csv, 200 with y, 12 missing cells" in result.err
    assert "3 columns: a, b, wind" in result.err
    result = run("shift both.csv.gz --domain site --target 2 -y y --columns a,b,w* --json -q")
    assert not result.err
    assert (
        json.loads(result.out)["factors"] == json.loads(json.dumps(expected.to_dict()))["factors"]
    )


def test_a_shift_has_its_own_exit_code(run, tmp_path):
    run("shift source.csv target.csv --fail-on-shift --html report.html", expect=3)
    assert "200 rows of target.csv" in (tmp_path / "report.html").read_text()
    run("shift source.csv target.csv --fail-on-shift --drop b,y")


def test_regressor(run):
    TARGET[:20].to_csv("labelled.csv", index=False)
    TARGET[20:].drop(columns="y").to_csv("rest.csv", index=False)
    run("fit source.csv labelled.csv rest.csv -y y --drop id,grade -o m.vine")
    labels = TARGET.y.where(TARGET.index < 20)
    model = vs.VineRegressor().fit(
        SOURCE[INPUTS], SOURCE.y, X_target=TARGET[INPUTS], y_target=labels
    )
    X = TARGET[INPUTS]
    result = run("predict m.vine target.csv --keep id --interval 0.8 --quantiles 0.5")
    frame = result.frame(dtype={"id": str})
    assert frame["id"].tolist() == TARGET["id"].tolist()
    np.testing.assert_allclose(frame["prediction"], model.predict(X))
    np.testing.assert_allclose(frame[["lower", "upper"]], model.predict_interval(X, 0.8))
    np.testing.assert_allclose(frame[["q0.5"]], model.predict_quantiles(X, [0.5]))
    for name, read in (("p.parquet", pd.read_parquet), ("p.csv.gz", pd.read_csv)):
        run(f"predict m.vine target.csv -o {name}")
        np.testing.assert_allclose(read(name)["prediction"], frame["prediction"])
    records = json.loads(run("predict m.vine target.csv --json").out)["records"]
    np.testing.assert_allclose([row["prediction"] for row in records], frame["prediction"])
    scores = json.loads(run("evaluate m.vine both.csv.gz --where site=2 --json").out)
    assert scores["r2"] == pytest.approx(model.score(X, TARGET.y))
    assert scores["rows"] == 200


def test_held_out_labels_are_hidden_from_the_fit(run, monkeypatch):
    seen, fitted = [], fitting._fitted

    def spy(kind, source, target, options):
        seen.append(target)
        return fitted(kind, source, target, options)

    monkeypatch.setattr(fitting, "_fitted", spy)
    command = "fit source.csv target.csv -y y --drop id,grade --labels 20 --json"
    scores = json.loads(run(command).out)["held_out"]
    assert seen[0].y.count() == 20 and scores["rows"] == 180
    assert scores["adapted"]["rmse"] < scores["source only"]["rmse"] / 3
    scores = json.loads(run(f"{command} --groups wind").out)["held_out"]
    (group,) = set(TARGET.wind[seen[2].y.notna()])
    assert scores["rows"] == (TARGET.wind != group).sum()


@pytest.mark.parametrize("classes", [("bad", "good"), (False, True), (-1, 1)])
def test_classifier(run, classes):
    for name, frame in (("source", SOURCE), ("target", TARGET)):
        grade = frame.grade.map(dict(zip(("bad", "good"), classes, strict=True)))
        frame.assign(grade=grade).to_csv(f"{name}.csv", index=False)
    kind = "--kind classifier" * (-1 in classes)
    result = run(f"fit source.csv target.csv -y grade --drop id,y --labels 30 -o m.vine {kind}")
    assert "adapted" in result.out
    frame = run("predict m.vine target.csv").frame()
    assert list(frame) == ["prediction", *(f"p_{label}" for label in classes)]
    accuracy = np.mean(frame["prediction"] == grade)
    assert json.loads(run("evaluate m.vine target.csv --json").out)["accuracy"] == accuracy > 0.8


def test_density(run):
    run("fit source.csv --columns a,b,wind -o m.vine")
    model = vs.VineDensity().fit(SOURCE[INPUTS])
    logs = model.score_samples(TARGET[INPUTS])
    np.testing.assert_allclose(run("predict m.vine target.csv").frame()["log_density"], logs)
    scores = json.loads(run("evaluate m.vine target.csv --json").out)
    assert scores["log_density"] == pytest.approx(logs.mean())
    drawn = run("sample m.vine -n 30 --seed 4 --given wind=S --given a=-1").frame()
    pd.testing.assert_frame_equal(drawn, model.sample(30, 4, {"wind": "S", "a": -1}))
    drawn = run("sample m.vine -n 30 --seed 4 --given wind=S|W --given a=..-1").frame()
    pd.testing.assert_frame_equal(drawn, model.sample(30, 4, {"wind": {"S", "W"}, "a": (None, -1)}))


def test_mixture(run):
    run("fit source.csv target.csv --columns a,b,wind --components 2 -o m.vine")
    model = vs.VineDensity(n_components=2).fit(SOURCE[INPUTS], X_target=TARGET[INPUTS])
    found = run("predict m.vine target.csv").frame()["log_density"]
    np.testing.assert_allclose(found, model.score_samples(TARGET[INPUTS]))
    vs.save(model.mixture_, "bare.vine")
    pd.testing.assert_frame_equal(run("sample bare.vine -n 9 --seed 1").frame(), model.sample(9, 1))
    assert "density" in run("fit source.csv -y y --components 2 -o m.vine", 2).err


def test_aligner(run):
    run("fit source.csv target.csv --kind aligner --columns a,b -o m.vine")
    assert abs(run("predict m.vine target.csv").frame()["b"].mean() - SOURCE.b.mean()) < 0.3


def test_models_saved_from_python(run):
    X = SOURCE[["a", "y"]].to_numpy()
    vs.save(vine := vs.Vine.from_data(X), "m.vine")
    frame = run("predict m.vine source.csv --drop id,b,wind,grade").frame()
    np.testing.assert_allclose(frame["log_density"], vine.logpdf(X))
    assert "2 unnamed columns" in run("predict m.vine source.csv", expect=2).err


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "COMMAND"),
        ("shift nowhere.csv target.csv", "nowhere.csv: No such file"),
        ("shift . target.csv", "directory"),
        ("shift source.csv", "second file"),
        ("shift source.csv target.csv --alpha 2", "--alpha"),
        ("shift source.csv target.csv --min-effect -1", "--min-effect"),
        ("shift source.csv target.csv -y z", "no column 'z'; it has 'id', 'a'"),
        ("shift source.csv target.csv --html ./target.csv", "is an input"),
        ("fit source.csv --output m --html ./m", "the same file"),
        ("shift both.csv.gz --domain site", "site has '1', '2'"),
        ("shift both.csv.gz --domain site --target 1,2", "no source"),
        ("fit source.csv -y y", "--output"),
        ("fit source.csv -o source.csv", "is an input"),
        ("fit source.csv -o no/m.vine", "no folder"),
        ("fit source.csv -y grade --kind regressor -o m.vine", "numeric response"),
        ("fit source.csv -y y --kind classifier -o m.vine", "has fractions"),
        ("fit source.csv target.csv -y y --labels 200", "leaves none"),
        ("predict source.csv source.csv", "cannot load source.csv"),
        ("predict d.vine source.csv -o d.vine", "is an input"),
        ("predict d.vine source.csv -o out.xlsx", ".parquet"),
        ("predict d.vine source.csv --interval 0.9", "need a regressor"),
        ("predict d.vine source.csv --drop a", "needs 'a'"),
        ("sample d.vine --given wind=E", "no level 'E'"),
        ("sample d.vine --given a=x", "needs a number"),
    ],
)
def test_errors_are_one_line_and_change_no_file(run, tmp_path, command, cause):
    vs.save(vs.Vine.from_data(SOURCE[INPUTS]), "d.vine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = run(f"{command} -q", expect=2)
    assert result.err.startswith("vineshift: error: ") and result.err.count("\n") == 1
    assert cause in result.err and not result.out
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_interrupted_write_leaves_the_old_output(run, tmp_path, monkeypatch):
    run("fit source.csv --columns a -o m.vine")
    run("sample m.vine -o out.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def interrupted(frame, file):
        file.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr("vineshift.cli.writing._write_csv", interrupted)
    run("sample m.vine -o out.csv", expect=130)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_names_cannot_steer_the_terminal(run):
    SOURCE.rename(columns={"a": "\x1b[2Ja"}).to_csv("source.csv", index=False)
    result = run("shift source.csv source.csv")
    assert "\x1b" not in result.out + result.err and r"\x1b[2Ja" in result.err


def test_bars_show_only_on_a_terminal(run, monkeypatch):
    run("fit source.csv --columns a -o m.vine")
    labels = []
    monkeypatch.setattr("tqdm.auto.tqdm", lambda items, desc, **_: labels.append(desc) or items)
    run("predict m.vine source.csv")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    run("predict m.vine source.csv --quiet")
    assert not labels
    run("predict m.vine source.csv")
    assert "predicting" in labels


def test_a_closed_pipe_ends_quietly(run):
    run("fit source.csv --columns a -o m.vine")
    command = [sys.executable, "-m", "vineshift", "sample", "m.vine", "-n", "600000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"a\n"
        process.stdout.close()
        assert process.stderr.read() == b""


PLAIN_INSTALL = """
import sys
from importlib.machinery import PathFinder

find, extras = PathFinder.find_spec, {"pandas", "pyarrow", "polars", "tqdm", "matplotlib"}
PathFinder.find_spec = lambda name, *rest: None if name in extras else find(name, *rest)
from vineshift.cli import main

sys.exit(main())
"""


def without_extras(*arguments):
    command = [sys.executable, "-c", PLAIN_INSTALL, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_plain_install_runs_the_demo_and_says_what_the_rest_needs():
    demo = without_extras("demo", "--json")
    assert not demo.stderr
    result = json.loads(demo.stdout)
    assert "mean radius" in result["shift"]["changed_margins"]
    errors = {name: scores["rmse"] for name, scores in result["held_out"].items()}
    assert errors["adapted"] < 0.8 * errors["source only"]
    refusal = without_extras("shift", "a.csv", "b.csv")
    assert refusal.returncode == 2
    assert refusal.stderr.count("\n") == 1 and 'pip install "vineshift[cli]"' in refusal.stderr


def test_a_changed_relation_fails_the_job_and_rows_are_named(run):
    SOURCE.assign(y=SOURCE.y + 0.2).to_csv("offset.csv", index=False)
    result = run("shift source.csv offset.csv -y y --columns a,wind --fail-on-shift", 3)
    unwrapped = " ".join(result.out.split())
    assert "0 of 3 columns and 0 of 2 pairs" in unwrapped and "no longer explain y" in unwrapped
    SOURCE.assign(a=SOURCE.a + 50 * (SOURCE.index >= 150)).to_csv("step.csv", index=False)
    result = run("shift source.csv step.csv --columns a --fail-on-shift", 3)
    assert "from row 150" in result.out and "row 150 is row 152 of step.csv" in result.out


def test_text_keeps_a_column_that_seldom_repeats(run):
    run("fit source.csv --columns id,a --text id -o model.vine")
    assert vs.load("model.vine").vine_.columns == ("id", "a")
