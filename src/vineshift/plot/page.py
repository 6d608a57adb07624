"""A shift report as one HTML page."""

import os
from collections.abc import Iterable
from typing import Any

from matplotlib.figure import Figure

from .._io.markup import Section, as_html
from ..shift.detect import detect_shift
from ..shift.report import ShiftReport
from ._html import aside, lead, page, svg
from .shifts import margins, overview, pairs, shows_spectra
from .trees import tree

_MOST_LISTED = 2000
_WIDE = 24  # columns, beyond which the panels show too few of them for an overview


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
        lead(headline.text),
        *map(aside, notes),
        as_html(findings),
        aside(
            "An effect is about a column's move in standard deviations, or a pair's change in "
            "correlation. p-values are adjusted for the number of tests."
        ),
        "<h2>Columns</h2>",
    ]
    if len(report.columns) > _WIDE:
        parts += [
            aside("Every column, in the table's order."),
            svg(overview(report, figure=Figure())),
        ]
    # On spectra, the panels of neighbouring wavelengths would all look alike.
    if not shows_spectra(report):
        parts += [aside("The largest changes first.")]
        parts += [svg(margins(X_source, X_target, report, figure=Figure()))]
    if len(report.pairs) and not shows_spectra(report):
        parts += [
            "<h2>Pairs</h2>",
            aside(
                "How two columns move together, with each table's own margins taken out. Circles "
                "mean independence, a thin diagonal strong dependence. The contours hold 40%, 75% "
                "and 95% of the rows."
            ),
            svg(pairs(X_source, X_target, report, figure=Figure())),
            "<h2>The tree</h2>",
            aside(
                "Each column is joined to those it depends on most; these are the pairs tested. "
                "Widths and numbers on the edges are Kendall's tau."
            ),
            svg(tree(report, figure=Figure())),
        ]
    return page(title, [*parts, "<h2>Details</h2>", _all_factors(report)], path)


def _all_factors(report: ShiftReport) -> str:
    factors = report.factors
    rows = [
        (factor.label, factor.verdict, f"{factor.effect:.2f}", f"{factor.pvalue:.1g}")
        for factor in factors[:_MOST_LISTED]
    ]
    count = f"All {len(rows):,}" if len(rows) == len(factors) else f"The first {len(rows):,}"
    table = as_html([Section("", (("", "verdict", "effect", "p"), *rows))])
    return f"<details><summary>{count} columns and pairs</summary>{table}</details>"
