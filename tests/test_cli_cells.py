"""Stray quotes, summary rows, encodings and sheets lose no row and change no cell."""

import csv
import datetime
import io
import json
from decimal import Decimal

import numpy as np
import pytest

pd = pytest.importorskip("pandas")
pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
pytest.importorskip("openpyxl")

import vineshift as vs  # noqa: E402
from vineshift.cli import main  # noqa: E402
from vineshift.cli.writing import write_table  # noqa: E402

from .saved_files import CLEAN, cells, workbook  # noqa: E402


def readings(n=40):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"site": rng.choice(["north", "south"], n)})
    table[["load", "heat"]] = rng.normal(50, 9, (n, 2)).round(2)
    return table.assign(note="ok")


def with_cells(table, changes, separator=","):
    """The table as CSV, with the cell at each (row of the file, column) replaced as given."""
    rows = [list(table), *table.astype(str).to_numpy().tolist()]
    for (row, column), text in changes.items():
        rows[row - 1][column] = text
    return "".join(separator.join(row) + "\n" for row in rows)


STRAY_QUOTES = {
    "in the last column": {(9, 3): '"checked'},
    "in the first column": {(9, 0): '"north'},
    "in the header": {(1, 1): '"load'},
    "in the first row": {(2, 0): '"north'},
    "in the last row": {(41, 3): '"cut o'},
    "two that open": {(9, 3): '"checked', (30, 3): '"again'},
    "one that opens and one that closes": {(9, 3): '"checked', (30, 3): '5 inch"'},
    "ditto marks in neighbouring rows": {(9, 0): '"', (10, 0): '"'},
    "in two columns": {(9, 0): '"north', (12, 3): 'ok"'},
    "before a sound cell": {(9, 3): '"checked', (20, 3): '"one, two"'},
    "after a cell of two lines": {(9, 3): '"checked', (4, 3): '"one\ntwo"'},
}


@pytest.mark.parametrize(("separator", "line_end"), [(",", "\n"), (";", "\r\n"), ("\t", "\r")])
@pytest.mark.parametrize("name", STRAY_QUOTES)
def test_a_stray_quote_is_refused_with_its_row(read, name, separator, line_end):
    changes = STRAY_QUOTES[name]
    content = with_cells(readings(), changes, separator).replace("\n", line_end)
    with pytest.raises(ValueError, match=f"row {next(iter(changes))[0]} has a quote"):
        read(content)


def test_a_stray_quote_among_decimal_commas(read):
    content = with_cells(readings()[["load", "note", "heat"]], {(3, 1): '"ok'}, ";")
    with pytest.raises(ValueError, match="row 3 has a quote"):
        read(content.replace(".", ","))


def test_stray_quotes_in_a_wide_file_and_in_one_of_text(read):
    wide = pd.DataFrame(np.full((150, 300), 1.2345)).add_prefix("c")
    with pytest.raises(ValueError, match="row 3 has a quote that is never closed"):
        read(with_cells(wide, {(3, 1): '"1'}))
    with pytest.raises(ValueError, match="row 3 has a quote that swallows"):
        read(with_cells(readings()[["site", "note"]], {(3, 1): '"', (9, 1): '"'}))


@pytest.mark.parametrize("order", [["load", "note"], ["note", "load"], ["load", "note", "heat"]])
@pytest.mark.parametrize(
    "note", ["Main St\nUlm, DE", "Dear Sir,\nthanks", 'a, b\nc, "d", e\n\n1, 2', "1\n2\n3"]
)
def test_cells_of_several_lines_are_read(read, order, note):
    table = readings()[order]
    table.loc[[0, 1, 39], "note"] = note
    source, _, account = read(table.to_csv(index=False), "--text", "note")
    assert source.X.to_dict("list") == table.to_dict("list")
    assert "read 3 quoted cells of several lines, the first in row 2" in account.notes[0]


def test_a_quote_inside_a_cell_is_text(read):
    content = with_cells(readings(), {(3, 3): 'pipe 5"', (9, 3): 'pipe 6"'})
    assert read(content)[0].X["note"][[1, 7, 39]].tolist() == ['pipe 5"', 'pipe 6"', "ok"]


def summary(table, label):
    """A line of CSV that holds the statistic in its label, or else numbers that mean nothing."""
    name = {"Total": "sum", "Sum": "sum", "Subtotal": "sum", "Average": "mean", "Mean": "mean"}
    name |= {"Min": "min", "Max": "max", "Count": "count", "SD": "std", "Mean value": "mean"}
    if label not in name:
        return f"{label}\n"
    return "{},{:.2f},{:.2f},\n".format(label, *table[["load", "heat"]].agg(name[label]))


@pytest.mark.parametrize("form", [str, lambda text: workbook(cells(text))], ids=["csv", "xlsx"])
@pytest.mark.parametrize("gap", ["", ",,,\n"])
@pytest.mark.parametrize(
    "labels",
    [
        ["Total", "Average"],
        ["Average", "Total"],
        ["Mean"],
        ["Mean value"],
        ["Subtotal", "Sum"],
        ["Count", "Min", "Max", "SD"],
        ["AVERAGE:,1,2,ok", "Grand total,3,4,ok"],
        ["Average,1,2,"],
        ["Total", "", "Average", "Source: our own,,,"],
        ["", "Source: our own,,,"],
    ],
    ids="+".join,
)
def test_summary_rows_are_left_out(read, labels, gap, form):
    table = readings()
    footer = gap + "".join(summary(table, label) for label in labels)
    source, _, account = read(form(table.to_csv(index=False) + footer))
    assert source.X.to_dict("list") == table.to_dict("list")
    assert "left out row" in account.notes[0]


@pytest.mark.parametrize("footer", [[], ["Total"], ["Average"], ["Average", "Total"]], ids=str)
@pytest.mark.parametrize(
    ("level", "rows"),
    [("Average", [3, 39]), ("Average", [39]), ("Total", [37, 38, 39]), ("Max", [39]), ("SD", [39])],
)
def test_a_level_that_sounds_like_a_summary_is_data(read, level, rows, footer):
    table = readings()
    table.loc[rows, "site"] = level
    content = table.to_csv(index=False) + "".join(summary(table, label) for label in footer)
    assert read(content)[0].X.to_dict("list") == table.to_dict("list")


def test_summaries_in_a_column_with_no_name_or_with_no_label(read):
    table = readings()[["load", "heat"]]
    content = pd.concat([table, table.agg(["mean", "sum"])]).to_csv()
    pd.testing.assert_frame_equal(read(content)[0].X, table)
    source, _, account = read(pd.concat([table, table.agg(["sum"])]).to_csv(index=False))
    pd.testing.assert_frame_equal(source.X, table)
    assert account.notes[0].endswith("left out row 42, which holds the sums of the rows above")


def test_a_grade_that_equals_the_average_is_data(read):
    content = "grade,stars\n" + "Good,4\nPoor,2\nAverage,3\n" * 9
    assert len(read(content)[0].X) == 27


def test_summaries_among_numbers_and_with_decimal_commas(read):
    table = readings()[["load", "heat"]]
    footer = f"Average;{table.heat.mean():.1f}\nTotal;{table.heat.sum():.1f}\n".replace(".", ",")
    source = read(table.to_csv(index=False, sep=";", decimal=",") + footer)[0]
    pd.testing.assert_frame_equal(source.X, table)


@pytest.mark.parametrize("label", ["Subtotal", "{} Total"])
def test_subtotals_between_the_rows_are_left_out(read, label):
    table, content = readings().sort_values("site"), "site,load,heat,note\n"
    for site, part in table.groupby("site"):
        content += part.to_csv(index=False, header=False)
        content += summary(part, "Sum").replace("Sum", label.format(site))
    source = read(content + summary(table, "Total"))[0]
    assert source.X.to_dict("list") == table.to_dict("list")
    table["site"] = np.resize(["Subtotal", "Total", "Partial"], 40)  # kinds of surgery
    assert len(read(table.to_csv(index=False))[0].X) == 40


def test_each_file_has_its_own_encoding(read):
    old = CLEAN.encode("cp1252")
    for options in (["--encoding", "cp1252,utf-8"], ["--encoding=cp1252", "--encoding=utf-8"]):
        source, target, _ = read(old, *options, target=CLEAN)
        assert source.X["site"][0] == target.X["site"][0] == "Köln"
    for other in (old, CLEAN.replace("Köln", "Bonn"), workbook(cells(CLEAN))):
        assert read(other, "--encoding", "cp1252", target=old)[1].X["site"][0] == "Köln"
    assert read(CLEAN, "--encoding", "utf-8-sig", target=CLEAN)[1].X["site"][0] == "Köln"
    with pytest.raises(ValueError, match=r"target\.csv: it is UTF-8 .* for each file"):
        read(old, "--encoding", "cp1252", target=CLEAN)
    with pytest.raises(ValueError, match=r"source\.CSV: it is not utf-8 .* for each file"):
        read(old, target=CLEAN)
    with pytest.raises(ValueError, match="--encoding has 3 values for 2 files"):
        read(old, "--encoding", "cp1252,utf-8,utf-8", target=CLEAN)


def test_each_file_has_its_own_sheet(read):
    book = workbook(old=[["x"], [1]], new=[["x"], [2]])
    for options, expected in [
        ([], (1, 1)),
        (["--sheet", "new"], (2, 2)),
        (["--sheet", "old,new"], (1, 2)),
        (["--sheet", "new", "--sheet", "old"], (2, 1)),
    ]:
        source, target, account = read(book, *options, target=book)
        assert (source.X["x"][0], target.X["x"][0]) == expected
    assert account.tables["target"]["from"].endswith("target.csv (--sheet 'old')")
    with pytest.raises(ValueError, match=r"no sheet 'May'; .* 'old', 'new'"):
        read(book, "--sheet", "May")
    with pytest.raises(ValueError, match=r"lacks 'x', which .* \(--sheet 'old'\) has"):
        read(book, target=CLEAN)


def test_a_workbooks_numbers_are_never_ambiguous(read):
    rows = [["a", "b"], [950, 1.234], [1.234, "NA"], [5.678, 950]]
    expected = {"a": [950, 1.234, 5.678], "b": [1.234, -1, 950]}
    for options in ([], ["--decimal", ","], ["--thousands", "."]):
        assert read(workbook(rows), *options)[0].X.fillna(-1).to_dict("list") == expected
    assert read(workbook([*rows, ["2,5", 0.5]]))[0].X["a"].tolist() == [950, 1.234, 5.678, 2.5]
    with pytest.raises(ValueError, match=r"row 5: .*'1.200'.*--decimal"):
        read(workbook([*rows, ["1.200", 0.5]]))


def test_a_workbooks_dates_and_times_are_left_out(read):
    moment = datetime.datetime(2024, 1, 2, 3, 4)
    row = [1, moment, moment.date(), moment.time(), datetime.timedelta(hours=30)]
    account = read(workbook([list("abcde"), row, row]))[2]
    assert account.left_out == dict.fromkeys("bcde", "dates or times")


REGIONS = "region,year,x\nNA,2011,1\nEU,2011,2\nnull,NA,3\n,2012,4\nAS,2012,5\n"


@pytest.mark.parametrize("form", [str, lambda text: workbook(cells(text))], ids=["csv", "xlsx"])
def test_text_keeps_words_that_otherwise_mean_missing(read, form):
    def regions(*options):
        source, target, _ = read(form(REGIONS), *options, target=form(REGIONS))
        assert source.table.equals(target.table)
        return source.table["region"].fillna("-").tolist()

    assert regions() == ["-", "EU", "-", "-", "AS"]
    assert regions("--text", "reg*") == ["NA", "EU", "null", "-", "AS"]
    assert regions("--text", "region", "-y", "region") == ["NA", "EU", "null", "-", "AS"]
    assert regions("--text", "region", "--missing", "null") == ["NA", "EU", "-", "-", "AS"]


def test_text_keeps_the_gaps_of_parquet_numbers(read):
    file = io.BytesIO()
    pq.write_table(pa.table({"code": [1, np.nan, None, 2]}), file)
    assert read(file.getvalue(), "--text", "code")[0].X["code"].isna().tolist() == [0, 1, 1, 0]


def test_na_names_a_domain_or_a_group_but_is_no_year(read):
    def x(*options):
        return [side.X["x"].tolist() for side in read(REGIONS, *options)[:2] if side]

    assert x("--domain", "region", "--target", "EU") == [[1, 3, 5], [2]]
    assert x("--domain", "region", "--target", "NA") == [[2, 3, 5], [1]]
    assert x("--domain", "region", "--target", "EU", "--missing", "NA") == [[3, 5], [2]]
    assert x("--domain", "year", "--target", "2012") == [[1, 2], [4, 5]]
    assert x("--domain", "year", "--target", "2012", "--text", "year") == [[1, 2, 3], [4, 5]]
    assert x("--where", "region=NA,AS") == [[1, 5]]
    source = read(REGIONS, "--groups", "region", "--where", "year=2011")[0]
    assert source.groups.tolist() == ["NA", "EU"]
    with pytest.raises(ValueError, match="'year' is empty in row 4"):
        read(REGIONS, "--groups", "year")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(command):
        code, output = main(command.split()), capsys.readouterr()
        assert code == 0, output.err
        return output.out

    return run


def test_a_model_keeps_the_level_na_only_if_it_has_one(run, rng):
    table = pd.DataFrame({"region": rng.choice(["NA", "EU"], 80), "x": rng.normal(size=80)})
    table["sign"] = np.where(table["region"] == "NA", "null", "plus")
    table.loc[0, "region"] = None
    table.to_csv("a.csv", index=False)
    table.fillna("n/a").to_csv("b.csv", index=False)
    run("fit a.csv -y sign --text region,sign -o model.vine")
    model = vs.load("model.vine")
    assert model.classes_.tolist() == ["null", "plus"]
    result = json.loads(run("predict model.vine b.csv --json"))
    expected = model.predict_proba(table[["region", "x"]])[:, 0]
    np.testing.assert_allclose([row["p_null"] for row in result["records"]], expected)
    assert result["data"]["tables"]["input"]["missing_cells"] == 1
    scores = json.loads(run("evaluate model.vine b.csv --json"))
    assert scores["rows"] == 80 and scores["accuracy"] > 0.95


def test_kept_cells_are_exact(run, tmp_path):
    vs.save(vs.Vine.from_data(readings()[["load"]]), "model.vine")
    kept = {
        "id": pa.array([None, 2**60 + 1, -(2**60) - 1]),
        "hash": pa.array([2**64 - 1, None, 1], pa.uint64()),
        "code": pa.array([" 007 ", None, ""]),
        "price": pa.array([Decimal("12345678901234567.89"), None, Decimal("0.10")]),
        "day": pa.array([datetime.date(2024, 1, 2), None, None]),
        "open": pa.array([True, None, False]),
        "parts": pa.array([[2**60 + 1, None], None, []]),
    }
    pq.write_table(pa.table({"load": [40, 50, 60], **kept}), "a.parquet")
    command = f"predict model.vine a.parquet --keep {','.join(kept)}"
    run(f"{command} -o out.parquet")
    written = pq.read_table("out.parquet", columns=list(kept))
    assert written.to_pydict() == pa.table(kept).to_pydict()
    assert pd.read_parquet("out.parquet")["id"][1] == 2**60 + 1
    first, second, _ = csv.DictReader(io.StringIO(run(command)))
    assert (first["id"], second["id"], first["hash"]) == ("", str(2**60 + 1), str(2**64 - 1))
    assert (first["price"], first["code"]) == ("12345678901234567.89", " 007 ")
    first, second, _ = json.loads(run(f"{command} --json"))["records"]
    assert (first["id"], second["id"], first["parts"]) == (None, 2**60 + 1, [2**60 + 1, None])
    assert (first["price"], first["day"]) == ("12345678901234567.89", "2024-01-02")
    only = json.loads(run("predict model.vine a.parquet --keep id --where load=50 --json"))
    assert [row["id"] for row in only["records"]] == [2**60 + 1]

    ids = ["1234567890123456", "", "1234567890123450000", "0.25"]
    content = "id,load\n" + "".join(f"{cell},50\n" for cell in ids)
    (tmp_path / "a.csv").write_text(content)
    (tmp_path / "a.xlsx").write_bytes(workbook(cells(content)))
    for name in ("a.csv", "a.xlsx"):
        rows = csv.DictReader(io.StringIO(run(f"predict model.vine {name} --keep id")))
        assert [row["id"] for row in rows] == ids


def test_floats_are_written_as_python_writes_them(tmp_path, rng):
    sizes = 10.0 ** rng.integers(-9, 19, 500)
    values = np.r_[
        rng.normal(size=500) * sizes, 0.0, -0.0, 3.0, 1e-4, 1700228820641.0, np.inf, np.nan
    ]
    table = pd.DataFrame({"self": values, "rows": values[::-1]})
    write_table([table], str(tmp_path / "out.csv"))
    assert (tmp_path / "out.csv").read_text() == table.to_csv(index=False, lineterminator="\n")
    assert table["self"].dtype.kind == "f"
