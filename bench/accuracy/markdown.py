"""The results as tables in Markdown."""

import pandas as pd
from scipy.stats import gmean

from bench import pages
from bench.methods import METHODS

from .printed import CHANGES
from .suites import SUITES, Suite
from .summary import DEFAULTS, pairings, standings, summarise


def _margin(suite: Suite, margins: pd.Series) -> str:
    return f"{margins.median():+.2f}" if suite.density else f"{gmean(margins):.2f}"


def _standings(table: pd.DataFrame, covered: pd.Series, density: bool) -> str:
    rows = []
    for name, suite in SUITES.items():
        own = table[(table["suite"] == name) & (suite.density == density)]
        for position, ((labels, method), group) in enumerate(own.groupby(["labels", "method"])):
            worst = group.nsmallest(1, "lead")
            task, rival = worst[["task", "rival"]].iloc[0]
            row = [
                "" if position else suite.title,
                METHODS[method].title if suite.kind == "density" else labels,
                _margin(suite, group["margin"]),
                f"{sum(group['lead'] >= 0)} of {len(group)}",
                f"{_margin(suite, worst['margin'])} on {task} ({METHODS[rival].title})",
            ]
            share = covered.get((name, labels, method))
            rows.append(row if density else [*row, "" if pd.isna(share) else f"{share:.2f}"])
    first = ["model, or target rows", "lead in nats"] if density else ["labels", "error ratio"]
    header = ["suite", *first, "ahead on", "worst task (best rival there)"]
    return pages.table(header if density else [*header, "90% covers"], *rows) if rows else ""


def _rivals(suite: Suite, pairs: pd.DataFrame) -> str:
    margins = pairs.groupby(["rival", "labels", "method"])["margin"]
    table = margins.agg(lambda group: _margin(suite, group)).unstack(["labels", "method"])
    table = table.sort_index(axis=1).fillna("")
    columns = [f"{METHODS[m].title}, {n} labels" if suite.labels else m for n, m in table.columns]
    rows = ([METHODS[rival].title, *row] for rival, row in table.iterrows())
    heading = (
        "vineshift's lead in nats over" if suite.density else "vineshift's error divided by that of"
    )
    return pages.table([heading, *columns], *rows)


def _beside_printed(suite: Suite, summary: pd.DataFrame) -> str:
    """The paper's methods and our defaults. Errors span decades, so they keep three digits."""
    form, rows = "{:.2f}" if suite.density else "{:.3g}", []
    for name in [*dict.fromkeys(method for method, _ in suite.printed), *DEFAULTS]:
        if name in summary.index.unique("method"):
            own, method = summary.xs(name, level="method").droplevel("labels"), METHODS[name]
            cells = own["mean"].map(form.format)
            cells += own["paper"].map(lambda p: "" if pd.isna(p) else f" ({p.split('±')[0]})")
            title = method.title if method.labels else f"{method.title} †"
            rows.append([title, *cells.reindex(list(suite.tasks), fill_value="")])
            if name == "nprv":
                counts = own[["changed_margins", "changed_copulas"]].itertuples()
                found = {task: f"{a:.0f}/{b:.0f} ({CHANGES[name, task]})" for task, a, b in counts}
                rows.append(
                    ["its changed margins/copulas", *(found.get(t, "") for t in suite.tasks)]
                )
    return pages.table(["method", *suite.tasks], *rows)


def tables(cells: pd.DataFrame) -> dict[str, str]:
    """Every table that has results, by the name that marks its place in a page."""
    summary, best = summarise(cells), standings(cells)
    intervals = cells.reindex(columns=["suite", "labels", "method", "covered"])
    covered = intervals.groupby(["suite", "labels", "method"])["covered"].mean()
    found = {
        "prediction": _standings(best, covered, density=False),
        "density": _standings(best, covered, density=True),
    }
    for name, pairs in pairings(cells).groupby("suite"):
        found[name] = _rivals(SUITES[name], pairs)
    for name, suite in SUITES.items():
        if suite.printed and name in summary.index:
            found[f"{name}-printed"] = _beside_printed(suite, summary.loc[name])
    return {name: table for name, table in found.items() if table}
