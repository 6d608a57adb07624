"""The commands and their options."""

import re
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from typing import Any, NoReturn

from .. import __version__, has_openmp, instruction_set
from .console import BAD_INPUT, SHIFTED

KINDS = ("regressor", "classifier", "density", "aligner")
PERIODS = {"hour": "h", "day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}
_FORMATS = "CSV, gzipped CSV, Parquet or an Excel workbook"
_LIST: dict[str, Any] = {"action": "append", "default": []}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_INPUT, f"vineshift: error: {message} (see {self.prog} --help)\n")


def build_parser() -> ArgumentParser:
    parser = _Parser(
        prog="vineshift",
        description="Find what changed between two tables, and adapt a model to the change.",
        epilog="Try: vineshift demo",
    )
    build = f"{instruction_set}, {'OpenMP' if has_openmp else 'no OpenMP'}"
    parser.add_argument("--version", action="version", version=f"vineshift {__version__} ({build})")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, parts in (
        ("shift", "report what changed between two tables", (_shift, _domains, _reading)),
        (
            "fit",
            "fit a model, adapted to a target if there is one",
            (_fit, _modelling, _domains, _reading),
        ),
        (
            "suggest",
            "choose the target rows to label next",
            (_suggest, _modelling, _domains, _reading),
        ),
        ("predict", "apply a model to each row of a table", (_applying, _predict, _reading)),
        ("evaluate", "score a model on a table", (_applying, _evaluate, _reading)),
        ("sample", "draw rows from a density model", (_sample,)),
        ("monitor", "follow a stream, one file a run", (_monitor, _periods, _reading)),
        (
            "update",
            "give a model a later batch of its target",
            (_applying, _update, _periods, _reading),
        ),
        ("demo", "adapt a model on data that scikit-learn bundles", ()),
    ):
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for add in (*parts, _general):
            add(command)
    return parser


def _shift(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--html", metavar="FILE", help="also write the report as one page with pictures")
    add("--fail-on-shift", action="store_true", help=f"exit with {SHIFTED} if anything changed")
    add("--min-effect", type=_size, default=0.0, metavar="SIZE", help="ignore smaller changes")
    add("--block-length", type=_count(1), metavar="N", help="1 if the rows' order means nothing")
    add("--fdr", action="store_true", help="--alpha bounds the share of false alarms instead")
    add("--max-trees", type=_count(1), default=1, metavar="N", help="trees to test (default 1)")
    add("--top", type=_count(1), default=10, metavar="N", help="changes to list (default 10)")


def _fit(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="MODEL", help="where to save the model")
    add("--kind", choices=KINDS, help="by default the response decides; without one, a density")
    add("--method", choices=("auto", "paper", "gaussian"), default="auto")
    add(
        "--max-trees",
        type=_count(0),
        metavar="N",
        help="by default trees stop when they stop paying",
    )
    add(
        "--labels",
        type=_count(0),
        metavar="N",
        help="use N random target labels, and score on the rest with and without adaptation",
    )
    add("--seed", type=_count(0), default=0, metavar="N", help="for --labels (default 0)")
    add("--components", type=_components, metavar="N", help="for a mixture of vines; or auto")
    add("--keep-source", action="store_true", help="also save the rows that update needs")
    add(
        "--standards", nargs=2, metavar="FILE", help="the same samples on the source and the target"
    )
    add("--html", metavar="FILE", help="also write a report on the model as one page")


def _suggest(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-n", "--rows", type=_count(1), default=10, metavar="N", help="how many (default 10)")
    _table_output(parser)
    add("--keep", **_LIST, metavar="COLUMNS", help="copy these columns to the output")
    add("--kind", choices=KINDS[:2], help="by default the response decides")


def _modelling(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--predictions",
        **_LIST,
        metavar="COLUMNS",
        help="your own model's, to adapt in place of ours",
    )


def _applying(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="a file from vineshift fit or vineshift.save")
    parser.add_argument("file", help=_FORMATS)


def _predict(parser: ArgumentParser) -> None:
    add = parser.add_argument
    _table_output(parser)
    add("--interval", type=_fraction, metavar="COVERAGE", help="add an interval, such as 0.9")
    add("--quantiles", type=_fractions, default=[], metavar="Q,Q", help="add quantiles")
    add("--keep", **_LIST, metavar="COLUMNS", help="copy these columns to the output")


def _evaluate(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-y", "--response", **_LIST, metavar="COLUMNS", help="if not named as at fitting")
    add("--html", metavar="FILE", help="also write a report on the model as one page")
    add("--interval", type=_fraction, metavar="COVERAGE", help="interval to check (default 0.9)")


def _sample(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a density or a vine, from vineshift fit or vineshift.save")
    add("-n", "--rows", type=_count(1), default=1000, metavar="N", help="default 1000")
    add("--given", **_LIST, type=_setting, metavar="COLUMN=VALUE", help="or =A|B or =LOW..HIGH")
    add("--seed", type=_count(0), metavar="N", help="by default each run draws other rows")
    _table_output(parser)


def _monitor(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="state", help="kept from run to run; the first run sets the reference")
    add("file", help=_FORMATS)
    add("--accept", action="store_true", help="take this file as the new reference")
    add("--html", metavar="FILE", help="also write factors against time as one page")
    add("--top", type=_count(1), default=10, metavar="N", help="changes to list (default 10)")
    add = parser.add_argument_group("set by the first run").add_argument
    add(
        "--reference",
        type=_count(1),
        metavar="N",
        help="with --time, the first periods; the last with --accept",
    )
    add("-y", "--response", **_LIST, metavar="COLUMN", help="also follow its relation to the rest")
    add("--columns", **_LIST, metavar="COLUMNS", help="use only these; * and ? are wildcards")
    add("--text", **_LIST, metavar="COLUMNS", help="take these as categories, exactly as written")
    add("--season", metavar="COLUMN", help="compare rows that have the same value there")
    add("--alpha", type=_fraction, help="chance of any false alarm, ever (default 0.05)")
    add("--min-effect", type=_size, metavar="SIZE", help="ignore smaller changes")
    add("--block-length", type=_count(1), metavar="N", help="1 if the rows' order means nothing")


def _update(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="MODEL", help="by default the model's own file is replaced")
    add("-y", "--response", **_LIST, metavar="COLUMNS", help="if not named as at fitting")


def _periods(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("one file of several periods").add_argument
    add("--time", metavar="COLUMN", help="dates like 2024-12-31 23:00, or numbers")
    add("--every", type=_period, metavar="PERIOD", help=f"{', '.join(PERIODS)}, or a number")


def _table_output(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="FILE", help=".csv, .csv.gz or .parquet (default: print CSV)"
    )


def _domains(parser: ArgumentParser) -> None:
    parser.add_argument("file", help=f"the source: {_FORMATS}")
    parser.add_argument("target_files", nargs="*", metavar="target_file", help="or use --domain")
    add = parser.add_argument_group("source and target").add_argument
    add("--domain", metavar="COLUMN", help="the column that tells source rows from target rows")
    add("--target", **_LIST, metavar="VALUES", help="its values on target rows")
    add("--source", **_LIST, metavar="VALUES", help="its values on source rows (default: the rest)")
    add("-y", "--response", **_LIST, metavar="COLUMNS", help="what to predict; cells may be empty")
    add("--groups", metavar="COLUMN", help="marks rows that belong together, such as a patient's")
    add("--columns", **_LIST, metavar="COLUMNS", help="use only these; * and ? are wildcards")
    add("--text", **_LIST, metavar="COLUMNS", help="take these as categories, exactly as written")
    add("--alpha", type=_fraction, default=0.05, help="chance of any false alarm (default 0.05)")


def _reading(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading tables").add_argument
    add("--drop", **_LIST, metavar="COLUMNS", help="leave these out")
    add("--where", **_LIST, type=_setting, metavar="COLUMN=VALUES", help="use only these rows")
    add("--missing", **_LIST, metavar="CODE", help="a value that means missing, such as -200")
    add("--separator", type=_character, metavar="CHAR", help="by default one of , ; | and tab")
    add("--decimal", choices=(".", ","), metavar="CHAR", help=". or , (by default detected)")
    add("--thousands", type=_character, metavar="CHAR", help="the mark between thousands")
    add("--header-row", type=_count(0), metavar="N", help="the row of column names; 0 for none")
    each = "one for all files, or one for each in their order"
    add(
        "--encoding",
        action="extend",
        type=_names,
        default=[],
        metavar="NAMES",
        help=f"default utf-8; {each}",
    )
    add("--sheet", **_LIST, metavar="NAMES", help=f"of a workbook, by default the first; {each}")


def _general(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("general").add_argument
    add("--json", action="store_true", help="print the result as JSON")
    add("-q", "--quiet", action="store_true", help="no remarks on the input, no progress bars")
    add("--threads", type=_count(1), metavar="N", help="by default all cores")
    add("--traceback", action="store_true", help="show where an error arose")


def _count(low: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if not text.isdecimal() or int(text) < low:
            raise ArgumentTypeError(f"must be a whole number from {low} up; got {text!r}")
        return int(text)

    return count


def _size(text: str) -> float:
    if not re.fullmatch(r"\d+\.?\d*|\.\d+", text):
        raise ArgumentTypeError(f"must be a number from 0 up; got {text!r}")
    return float(text)


def _components(text: str) -> int | str:
    return text if text == "auto" else _count(1)(text)


def _period(text: str) -> str:
    if text not in PERIODS and not (re.fullmatch(r"\d+\.?\d*|\.\d+", text) and float(text)):
        raise ArgumentTypeError(f"must be {', '.join(PERIODS)} or a number above 0; got {text!r}")
    return text


def _fraction(text: str) -> float:
    try:
        if 0 < float(text) < 1:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"must be a number between 0 and 1; got {text!r}")


def _fractions(text: str) -> list[float]:
    return [_fraction(part) for part in text.split(",")]


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _setting(text: str) -> tuple[str, str]:
    column, sign, value = text.partition("=")
    if not sign:
        raise ArgumentTypeError(f"must be a column, = and a value; got {text!r}")
    return column, value


def _character(text: str) -> str:
    character = {"tab": "\t", r"\t": "\t", "space": " "}.get(text, text)
    if len(character) != 1:
        raise ArgumentTypeError(f"must be one character, tab or space; got {text!r}")
    return character
