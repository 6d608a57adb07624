"""A shift report as one HTML page that needs no other file, no script and no network."""

from __future__ import annotations

import io
import os
import re
import warnings
from collections.abc import Iterable
from html import escape
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from .._io.atomic import replacing
from .._io.markup import Section, as_html
from ..shift.detect import detect_shift
from ..shift.report import ShiftReport
from .shifts import effects, margins, pairs
from .trees import tree

_MOST_LISTED = 2000
_WIDE = 24  # columns, beyond which the panels show too few of them for an overview
_HEAD = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #202124; background: #fff;
       max-width: 1020px; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.7rem; margin-bottom: .3rem; }
h2 { font-size: 1.2rem; margin: 2.2rem 0 .2rem; padding-top: .8rem; border-top: 1px solid #dadce0; }
p, td { overflow-wrap: break-word; }
.lead { font-size: 1.15rem; }
.aside { color: #5f6368; font-size: .9rem; margin: .2rem 0; }
table { display: block; overflow-x: auto; border-collapse: collapse; font-size: .9rem;
        font-variant-numeric: tabular-nums; }
th, td { text-align: left; padding: .2rem 1.4rem .2rem 0; border-bottom: 1px solid #e8eaed; }
th { color: #5f6368; font-weight: 600; }
figure { margin: .6rem 0; overflow-x: auto; break-inside: avoid; }
svg { max-width: max(100%, 640px); height: auto; }
summary { cursor: pointer; margin: .5rem 0; }
</style>"""


def html_report(
    X_source: Any,
    X_target: Any,
    report: ShiftReport | None = None,
    *,
    path: str | os.PathLike[str] | None = None,
    title: str = "What changed",
    notes: Iterable[str] = (),
) -> str:
    """The report and its pictures as one page. Column names in it are text, and can be searched.

    Parameters
    ----------
    X_source, X_target : array or data frame
        Include the response as a column if the report has one and it should be drawn.
    report : ShiftReport, optional
        By default ``detect_shift(X_source, X_target)``.
    path : path, optional
        Where to write the page.
    title : str
    notes : list of str
        Lines to show under the headline, such as where the rows came from.

    Returns
    -------
    str
        The page.
    """
    report = detect_shift(X_source, X_target) if report is None else report
    headline, *findings = report.sections(10)
    parts = [
        f"{_HEAD}<title>{escape(title)}</title></head><body><h1>{escape(title)}</h1>",
        f'<p class="lead">{escape(headline.text)}</p>',
        *map(_aside, notes),
        as_html(findings),
        _aside(
            "An effect is about a column's move in standard deviations, or a pair's change in "
            "correlation. p-values are adjusted for the number of tests."
        ),
        "<h2>Columns</h2>",
    ]
    if len(report.columns) > _WIDE:
        parts += [
            _aside("Every column, in the table's order."),
            _svg(effects(report, figure=Figure())),
        ]
    parts += [_aside("The largest changes first.")]
    parts += [_svg(margins(X_source, X_target, report, figure=Figure()))]
    if len(report.pairs):
        parts += [
            "<h2>Pairs</h2>",
            _aside(
                "How two columns move together, with each table's own margins taken out. Circles "
                "mean independence, a thin diagonal strong dependence. The contours hold 40%, 75% "
                "and 95% of the rows."
            ),
            _svg(pairs(X_source, X_target, report, figure=Figure())),
            "<h2>The tree</h2>",
            _aside(
                "Each column is joined to those it depends on most; these are the pairs tested. "
                "Widths and numbers on the edges are Kendall's tau."
            ),
            _svg(tree(report, figure=Figure())),
        ]
    parts += ["<h2>Details</h2>", _all_factors(report), "</body></html>\n"]
    page = "\n".join(parts)
    if path is not None:
        with replacing(path) as scratch:
            scratch.write_text(page, encoding="utf-8")
    return page


def _aside(text: str) -> str:
    return f'<p class="aside">{escape(text)}</p>'


def _all_factors(report: ShiftReport) -> str:
    factors = report.factors
    rows = [
        (factor.label, factor.verdict, f"{factor.effect:.2f}", f"{factor.pvalue:.1g}")
        for factor in factors[:_MOST_LISTED]
    ]
    count = f"All {len(rows):,}" if len(rows) == len(factors) else f"The first {len(rows):,}"
    table = as_html([Section("", (("", "verdict", "effect", "p"), *rows))])
    return f"<details><summary>{count} columns and pairs</summary>{table}</details>"


def _svg(figure: Figure) -> str:
    file = io.StringIO()
    # Text stays text, so the browser's fonts draw any script that Matplotlib's lack.
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "vineshift", "text.usetex": False}
    with rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(file, format="svg", metadata=metadata)
    drawing = file.getvalue()
    # Group names such as "axes_1" would repeat from one picture to the next.
    drawing = re.sub(r'<g id="\w+">', "<g>", drawing[drawing.index("<svg") :])
    return f"<figure>{drawing}</figure>"
