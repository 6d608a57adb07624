"""Protocols, resuming, workers and reports of the benchmark harness."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bench import pages
from bench.accuracy import markdown, protocols, runner, summary
from bench.accuracy.command import main
from bench.accuracy.store import Cell, Store
from bench.accuracy.suites import QUICK
from bench.accuracy.tasks import Domains
from bench.methods import METHODS, Method

DRIFT = ["--suites", "quick-regression"]


def numbered_rows(count, start=0):
    return pd.DataFrame({"row": np.arange(start, start + count), "y": np.arange(count) * 2.0})


def harness(folder, *arguments):
    return main(["--results", str(folder), *arguments])


@pytest.fixture
def add_method(monkeypatch):
    def add(run, **options):
        monkeypatch.setitem(METHODS, run.__name__, Method(run, ("regression",), "Added", **options))
        return runner.plan(["quick-regression"], [METHODS[run.__name__]], repetitions=3)

    return add


def test_only_the_papers_protocol_repeats_training_rows():
    for draw, overlaps in [(protocols.with_replacement, True), (protocols.disjoint, False)]:
        problem = draw(numbered_rows(2000), np.random.default_rng(0))
        assert (len(problem.train), len(problem.test)) == (300, 700)
        assert np.isin(problem.test[:, 0], problem.train[:, 0]).any() == overlaps


def test_dequantising_breaks_ties_and_keeps_the_order():
    rows = pd.DataFrame({"a": np.arange(500) // 100, "b": np.arange(500) // 100 * 7})
    train = protocols.dequantised(rows, np.random.default_rng(0)).train
    assert len(np.unique(train[:, 0])) == len(train)
    assert np.corrcoef(train.T)[0, 1] > 0.9


@pytest.mark.parametrize(("rows", "sizes"), [(5000, (1000, 50, 1000)), (97, (48, 16, 49))])
def test_adaptation_rows_are_disjoint(rows, sizes):
    domains = Domains(numbered_rows(3000, 10_000), numbered_rows(rows))
    trial = protocols.semi_supervised(domains, np.random.default_rng(0))
    problem = trial.given(50)
    assert (len(problem.X_target), problem.labelled.sum(), len(problem.X_test)) == sizes
    assert not np.isin(problem.X_test, problem.X_target).any()
    np.testing.assert_array_equal(trial.y_test, 2 * problem.X_test[:, 0])
    assert trial.score(np.full(sizes[2], trial.y_test.mean()))["score"] == pytest.approx(1)
    with pytest.raises(ValueError, match="one value per test row"):
        trial.score(trial.y_test[:, None])


def test_recorded_rows_keep_their_order_and_labels_are_nested():
    rows = numbered_rows(8000).assign(site=["a", "b", None, "c"] * 2000)[["row", "site", "y"]]
    domains = Domains(rows[:4000], rows[4000:], forward=True)
    trial = protocols.as_recorded(domains, np.random.default_rng(0))
    source, target, test = (table["row"] for table in trial.problem.tables)
    assert (len(source), len(target), len(test)) == (3000, 1500, 1500)
    assert pd.concat([source, target, test]).is_monotonic_increasing
    assert trial.problem.X_test.shape == (1500, 5)
    few, more = (trial.given(count).labelled for count in (10, 40))
    assert (few.sum(), more.sum(), (few & more).sum()) == (10, 40, 10)


def test_classes_are_scored_by_the_brier_score():
    rows = numbered_rows(600).assign(y=["b", "a", "c"] * 200)
    trial = protocols.semi_supervised(Domains(rows, rows, True), np.random.default_rng(0))
    right = np.eye(3)[[1, 0, 2]][trial.problem.X_test[:, 0].astype(int) % 3]
    assert trial.score(right) == {"score": 0, "accuracy": 1}
    assert trial.score(np.full((300, 3), 1 / 3))["score"] == pytest.approx(2 / 3)


def test_floored_rows_are_counted():
    problem = protocols.DensityProblem(np.zeros((1, 1)), np.zeros((4, 1)))
    figures = problem.score(np.array([1, 3, -np.inf, np.nan]))
    assert figures == {"score": -24, "floored_share": 0.5}


def test_an_interrupted_run_resumes_where_it_stopped(tmp_path, add_method):
    calls = []

    def interrupted(problem):
        calls.append(problem.y_source[0])
        if len(calls) == 3:
            raise KeyboardInterrupt
        return problem.X_test[:, 0]

    cells, store = add_method(interrupted), Store(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        runner.run(cells, store)
    assert [cell in store for cell in cells] == [True, True, False]
    assert runner.run(cells, store) == {}
    assert len(calls) == 4
    assert len(set(calls)) == 3


def test_failures_are_reported_and_not_stored(tmp_path, add_method, capsys):
    def broken(problem):
        return np.full(len(problem.X_test), np.nan)

    add_method(broken)
    assert harness(tmp_path, *DRIFT, "--methods", "broken", "linear_source") == 1
    assert "broken failed in 2 cells" in capsys.readouterr().err
    assert set(Store(tmp_path).read()["method"]) == {"linear_source"}


@pytest.mark.parametrize(("labels", "count"), [(True, 50), (False, 0)])
def test_labels_are_hidden_from_unsupervised_methods(add_method, labels, count):
    def counting(problem):
        return problem.X_test[:, 0], {"seen": problem.labelled.sum()}

    cell = add_method(counting, labels=labels)[0]
    assert runner.measure(cell, METHODS["counting"])["seen"] == count


def test_caps_on_repetitions_and_columns(add_method):
    def slow(problem):
        return problem.X_test[:, 0]

    assert len(add_method(slow, repetitions=2, max_columns=4)) == 2
    assert add_method(slow, max_columns=3) == []


def test_rerun_replaces_only_the_chosen_method(tmp_path):
    store = Store(tmp_path)
    for name in ("linear_source", "linear_target"):
        for repetition in (0, 7):
            cell = Cell(name, "quick-regression", "Simulated", 0, repetition)
            store.add(cell, {"score": 99, "seconds": 1})
    assert harness(tmp_path, *DRIFT, "--methods", "linear_source", "--rerun") == 0
    scores = store.read().groupby("method")["score"]
    assert scores.get_group("linear_target").tolist() == [99, 99]
    assert scores.max()["linear_source"] < 1


@pytest.mark.parametrize("workers", [["--jobs", "2"], ["--dask"]])
def test_workers_give_the_same_scores(tmp_path, workers):
    scores = []
    for name, options in [("serial", []), ("spread", workers)]:
        assert (
            harness(tmp_path / name, *DRIFT, "--methods", "daume", "forest_pooled", *options) == 0
        )
        scores.append(Store(tmp_path / name).read()["score"].tolist())
    assert len(scores[0]) == 4
    assert scores[0] == scores[1]


def wine_cells():
    scores = {
        "default": [1.0, 1.0, 4.0],
        "default_unlabelled": [3.0, 3.0, 3.0],
        "nprv": [0.1, 0.1, 0.1],
        "forest_pooled": [2.0, 2.0],
        "gp_source": [2.5, 2.5, 2.5],
    }
    cells = pd.DataFrame(
        Cell(method, "table2", "Wine", 50 * METHODS[method].labels, i)._asdict()
        | {"score": score, "seconds": 0.25}
        for method, values in scores.items()
        for i, score in enumerate(values)
    )
    counted = cells["method"] == "nprv"
    cells.loc[counted, ["changed_margins", "changed_copulas"]] = [[9, 1], [9, 2], [12, 3]]
    return cells


def test_standings_pair_repetitions_and_respect_labels():
    table = summary.standings(wine_cells()).set_index("method")[["rival", "margin"]]
    assert table.loc["default"].tolist() == ["gp_source", 0.8]
    assert table.loc["default_unlabelled"].tolist() == ["gp_source", 1.2]


def test_tables_set_figures_beside_the_papers():
    tables = markdown.tables(wine_cells())
    assert "| GP-Source † | 2.5 (0.86) |" in tables["table2-printed"]
    assert "| its changed margins/copulas | 10/2 (10/5) |" in tables["table2-printed"]
    assert "| 0 | 1.20 | 0 of 1 | 1.20 on Wine (GP-Source) |" in tables["prediction"]
    assert "| Forest, pooled |  | 0.50 |" in tables["table2"]


def test_a_page_keeps_its_prose(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Before\n<!-- table: quick-regression -->\nstale\n<!-- end -->\nAfter\n")
    harness(tmp_path, *DRIFT, "--methods", "linear_source", "default", "--page", str(page))
    text = page.read_text("utf-8")
    assert text.startswith("Before\n") and text.endswith("<!-- end -->\nAfter\n")
    assert "Linear, source only" in text and "stale" not in text
    harness(tmp_path, "--report-only", "--page", str(page))
    assert page.read_text("utf-8") == text


def test_every_marked_table_of_the_manual_has_a_command():
    folder = Path(__file__).parents[1] / "docs"
    text = "".join(page.read_text("utf-8") for page in folder.glob("**/*.md"))
    places = {marks[2] for marks in pages.MARKED.finditer(text)}
    timed = {"peers", "scale", "sweep", "builds"}
    assert places == {"prediction", "density", "table1-printed", "table2-printed", *timed}


def test_quick_mode_runs_every_method_without_data(tmp_path, monkeypatch):
    monkeypatch.setenv("VINESHIFT_DATA", str(tmp_path / "missing"))  # any load would fail
    assert harness(tmp_path, "--quick", "--repetitions", "1") == 0
    table = pd.read_csv(tmp_path / "results.csv").set_index("method")
    assert set(table.index) == {n for n, m in METHODS.items() if not m.needs or find_spec(m.needs)}
    assert set(table["suite"]) == set(QUICK)
    table = table[table["suite"] == "quick-regression"]
    assert table.loc["default", "mean"] < table.loc["linear_source", "mean"]
    assert table.loc["nprv", "changed_margins"] >= 1
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")
