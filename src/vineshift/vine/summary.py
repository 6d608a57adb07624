"""A vine's edges as a table."""

from collections.abc import Sequence
from typing import Any

from .._io.markup import Section
from .._runtime.checks import check_count
from .._runtime.types import Name


def edge_rows(trees: Sequence[Sequence[Any]], names: Sequence[Name]) -> list[dict[str, Any]]:
    return [
        {
            "tree": depth,
            "first": names[edge.pair[0]],
            "second": names[edge.pair[1]],
            "given": tuple(names[j] for j in edge.given),
            "family": edge.copula.family,
            "tau": edge.copula.tau,
            "gain": edge.copula.gain,
        }
        for depth, tree in enumerate(trees, 1)
        for edge in tree
    ]


def vine_sections(rows: list[dict[str, Any]], n_columns: int, top: int) -> list[Section]:
    dependent = [row for row in rows if row["family"] != "independence"]
    text = (
        f"A vine on {n_columns} columns, with {len(dependent)} dependent edges in "
        f"{max((row['tree'] for row in rows), default=0)} trees. Over independent columns, it "
        f"gains {sum(row['gain'] for row in rows):.2f} nats a row."
    )
    largest = sorted(dependent, key=lambda row: -row["gain"])[: check_count(top, "top", 1)]
    if len(largest) < len(dependent):
        text += f" The {len(largest)} edges that gain most:"
    table = [
        (
            str(row["tree"]), f"{row['first']} ~ {row['second']}",
            ", ".join(map(str, row["given"])), row["family"],
            f"{row['tau']:.2f}", f"{row['gain']:.3f}",
        )
        for row in sorted(largest, key=lambda row: row["tree"])
    ]  # fmt: skip
    header = "tree", "pair", "given", "family", "tau", "gain"
    return [Section(text, (header, *table) if table else ())]
