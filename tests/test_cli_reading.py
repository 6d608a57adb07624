"""Files as people save them give the clean file's table, or a message that names the cause."""

import csv
import gzip
import io
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

pd = pytest.importorskip("pandas")
pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
pytest.importorskip("openpyxl")

from vineshift.cli.writing import write_table  # noqa: E402

from .saved_files import CLEAN, COMMAS, SEMICOLONS, cells, parquet, workbook  # noqa: E402


def test_clean_file(read):
    X = read(CLEAN)[0].X
    assert X["site"].tolist() == ["Köln", "Bonn", "Köln", "Ulm"]
    np.testing.assert_array_equal(X["temp"], [12.5, -3.25, np.nan, 7])
    assert X["price"].tolist() == [1234.56, 0.5, 22.125, 19999.9]
    assert X["count"].dtype == np.int64
    assert X["open"].tolist() == [True, False, True, False]


SAME = {
    "workbook": (workbook(cells(CLEAN)),),
    "workbook with a title, a margin and a total": (
        workbook([[None, *row] for row in cells(f"Report\n\n{CLEAN}\nTotal,16.25")]),
    ),
    "workbook of text": (workbook(csv.reader(io.StringIO(COMMAS), delimiter=";")),),
    "first visible sheet": (workbook(hidden=["a"], a=[["x"], [1]], b=cells(CLEAN), c=[]),),
    "chosen sheet": (workbook(**{"a": [], "May, June": cells(CLEAN)}), "--sheet", "may, june"),
    "padding after quotes": (CLEAN.replace("Ulm,", '"Ulm" ,'),),
    "gzip": (gzip.compress(CLEAN.encode()),),
    "parquet": (parquet(pd.read_csv(io.StringIO(CLEAN))),),
    "parquet with categories and an index": (
        parquet(pd.read_csv(io.StringIO(CLEAN), dtype={"site": "category"}).set_axis([7, 1, 5, 2])),
    ),
    "byte-order mark": ("\ufeff" + CLEAN,),
    "semicolons": (SEMICOLONS,),
    "tabs": (CLEAN.replace(",", "\t"),),
    "spaces": (CLEAN.replace(",", " "), "--separator", "space"),
    "decimal commas": (COMMAS,),
    "quoted decimal commas": (re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),),
    "windows line ends": (CLEAN.replace("\n", "\r\n"),),
    "old mac line ends": (CLEAN.replace("\n", "\r"),),
    "no last line end": (CLEAN.rstrip(),),
    "title": ("Report, spring\n\n" + CLEAN,),
    "padded title": ("Report,,,,\n,,,,\nWhere,Values,,,\n" + CLEAN,),
    "comments": ("# Exported: 2016-02-16\n# by: me\n" + CLEAN,),
    "separator line": ("sep=;\n" + SEMICOLONS,),
    "empty rows": (CLEAN.replace("\nBonn", "\n\n  \n,,,,\nBonn") + "\n,,,,\n",),
    "total": (CLEAN + "Total,16.25,21257.085,68,\n",),
    "padding": (CLEAN.replace(",", " , "),),
    "trailing separator": (CLEAN.replace("\n", ",\n"),),
    "row index": (pd.read_csv(io.StringIO(CLEAN)).to_csv(),),
    "other spellings": (
        CLEAN.replace("-3", "\u22123").replace("true", "TRUE").replace(",,", ",NA,"),
    ),
    "decomposed accents": (CLEAN.replace("ö", "o\u0308", 1),),
    "missing code": (CLEAN.replace(",,", ",-200.0,"), "--missing", "-200"),
    "missing word": (CLEAN.replace(",,", ",?,"), "--missing", "?"),
    "thousands": (COMMAS.replace("1234", "1.234").replace("19999", "19.999"), "--thousands", "."),
    "cp1252": (CLEAN.encode("cp1252"), "--encoding", "cp1252"),
    "utf-16": (CLEAN.encode("utf-16"), "--encoding", "utf-16"),
}


@pytest.mark.parametrize("name", SAME)
def test_same_table(read, name):
    pd.testing.assert_frame_equal(read(*SAME[name])[0].X, read(CLEAN)[0].X)


REFUSED = {
    r"row 3: column 'temp' .* 'about 3'": CLEAN.replace("-3.25", "about 3"),
    r"row 5: column 'temp' .* '#DIV/0!'": CLEAN.replace("-3.25", "#DIV/0!").replace("Bo", "\n\nBo"),
    r"row 3: column 'temp' .* 'inf'": CLEAN.replace("-3.25", "inf"),
    r"column 'b' .* '1 kg' \(and 2 more\)": "a,b\n1,1 kg\n2,2 kg\n3,3 kg\n",
    r"column 'b' .* '\$1'": "a,b\n1,$1\n2,$2\n",
    r"column 'b' .* '\?'": "a,b\n" + "1,?\n" * 9 + "2,1\n3,2\n",
    r"'1,234'.*--decimal , or --thousands ,": "a;b\n1;1,234\n2;5,678\n",
    r"row 3: .*'1.200'.*--decimal \. or --thousands \.": "a,b\n1,950\n2,1.200\n",
    r"'5.678'.*--decimal \. or --thousands \.": "a;b\n1;5.678\n2;1.200\n",
    r"'1.234,56'.*--thousands \"\.\"": COMMAS.replace("1234", "1.234"),
    r"'12.5'.*decimal mark": COMMAS.replace("12,5", "12.5"),
    r"row 6 has 2 cells but the header in row 1 has 5": CLEAN + "Bonn,1",
    r"row 3 has 6 cells": CLEAN.replace("0.5", "0,5"),
    r"--header-row 0": CLEAN.split("\n", 1)[1].replace("true", "1"),
    r"--separator": "a b\n1 2\n3 4\n",
    r"more than one column named 'temp'": CLEAN.replace("price", "temp"),
    r"--encoding": CLEAN.encode("cp1252"),
    r"no rows": CLEAN.split("\n")[0],
    r"is empty": "",
    r"row 3: column 'temp' .* '#DIV/0!'.": workbook(cells(CLEAN.replace("-3.25", "#DIV/0!"))),
    r"--sheet 'notes'.*no rows": workbook(notes=[["Read me"]], data=cells(CLEAN)),
    r"--sheet 'blank', it is empty": workbook(blank=[], data=cells(CLEAN)),
    r"workbook": b"PK\x03\x04",
    r"cannot read .*source.CSV: Compressed file ended": gzip.compress(CLEAN.encode())[:-12],
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusal_names_the_cause(read, message):
    with pytest.raises(ValueError, match=message):
        read(REFUSED[message])


def test_options_settle_what_is_ambiguous(read):
    content = "a;b\n1;1,234\n2;5,678\n"
    assert read(content, "--decimal", ",")[0].X["b"].tolist() == [1.234, 5.678]
    assert read(content, "--thousands", ",")[0].X["b"].tolist() == [1234, 5678]
    points = "a;b\n1;950\n2;1.200\n"
    assert read(points, "--thousands", ".")[0].X["b"].tolist() == [950, 1200]
    assert read(points, "--decimal", ".")[0].X["b"].tolist() == [950, 1.2]
    assert read(points + "0.5;3\n")[0].X["b"].tolist() == [950, 1.2, 3]
    assert read(content, "--text", "b")[0].X["b"].tolist() == ["1,234", "5,678"]
    assert list(read(content, "--drop", "b")[0].X) == ["a"]
    assert read("600,602\n1,2\n", "--header-row", "1")[0].X.to_dict("list") == {
        "600": [1],
        "602": [2],
    }
    assert read("600,602\n1,2\n", "--header-row", "0")[0].X["x2"].tolist() == [602, 2]


def test_target_is_matched_to_the_source(read):
    target = "Extra,TEMP,Site,open,count,price\nx,1,KÖLN.,false,2,3\n"
    source, target, account = read(CLEAN, target=target)
    assert list(target.X) == list(source.X)
    assert target.X.iloc[0].tolist() == ["Köln", 1, 3, 2, False]
    assert account.left_out == {"Extra": "not in the source"}
    assert "site: took 'KÖLN.' as 'Köln'" in account.notes
    with pytest.raises(ValueError, match=r"target\.csv lacks 'price'"):
        read(CLEAN, target=CLEAN.replace("price", "cost"))


def test_text_keeps_spellings_apart(read):
    content = "gene\nAa\nAA\nAA\n"
    assert read(content, "--text", "gene")[0].X["gene"].tolist() == ["Aa", "AA", "AA"]


def test_account_says_what_was_left_out_and_what_is_suspect(read):
    rows = (f"{i},2024-01-{i % 28 + 1:02},n{i}x,{-200 if i % 7 else i / 9},,1st" for i in range(40))
    source, _, account = read("no,day,name,level,nothing,place\n" + "\n".join(rows))
    assert list(source.X) == ["no", "level", "place"]
    assert list(account.left_out) == ["day", "name", "nothing"]
    assert "no seems to count the rows" in str(account)
    assert "pass --missing -200" in str(account)


def test_rows_and_columns_are_chosen(read):
    content = "year,a1,a2,b,y\n2011,1,1,1,1\n2012,2,2,0,2\n2013.0,3,3,1,\n,4,4,1,4\n2012,5,5,1,5\n"
    common = ("--domain", "year", "--target", "2013", "-y", "y")
    source, target, account = read(content, *common, "--columns", "a*", "--where", "b=1")
    assert source.X.to_dict("list") == {"a1": [1, 5], "a2": [1, 5]}
    assert target.X["a1"].tolist() == [3] and target.y.isna().all()
    assert account.notes == ["left out 1 row with no year"]
    assert read(content, *common, "--source", "2012")[0].y.tolist() == [2, 5]
    with pytest.raises(ValueError, match=r"no row .* has year = '2020'; it has '2011', '2012'"):
        read(content, *common, "--source", "2011,2020")


def test_written_text_cannot_run_as_a_formula_and_reads_back(read, tmp_path):
    frame = pd.DataFrame({"=name": ["=1+1", "@x", "-", "a;=b"], "value": [-1.5, 2, 3, 4]})
    write_table([frame], str(tmp_path / "out.csv"))
    cells = pd.read_csv(tmp_path / "out.csv")
    assert cells["'=name"].tolist() == ["'=1+1", "'@x", "'-", "a;=b"]
    assert '"a;=b"' in (tmp_path / "out.csv").read_text()
    pd.testing.assert_frame_equal(read((tmp_path / "out.csv").read_bytes())[0].X, frame)


@given(st.lists(st.floats(-1e100, 1e100), min_size=1, max_size=20), st.sampled_from(",;\t|"))
def test_numbers_come_back_exactly(read, values, separator):
    content = pd.DataFrame({"a": values, "b": 1}).to_csv(sep=separator, index=False)
    assert read(content)[0].X["a"].tolist() == values


@given(st.text('ab1.,;"\n\r\t -e', max_size=60))
def test_any_text_is_a_table_or_a_value_error(read, content):
    try:
        assert len(read(content)[0].X)
    except ValueError as error:
        assert "source.CSV" in str(error)
