"""The examples in the README, the manual and the docstrings run."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest

import vineshift as vs
from tools.guides import BLOCK, run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MODULES = [
    m.name for m in pkgutil.walk_packages(vs.__path__, "vineshift.") if "__main__" not in m.name
]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch, request):
    if "from bench.data import load" in page.read_text("utf-8"):
        monkeypatch.setattr("bench.data.load", request.getfixturevalue("shared_data"))
    run(page, tmp_path)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_docstring_examples():
    results = [
        doctest.testmod(importlib.import_module(name), extraglobs={"np": np}) for name in MODULES
    ]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 10


def test_the_reference_is_up_to_date():
    from tools import reference

    assert (ROOT / "docs" / "reference.md").read_text("utf-8") == reference.page(), (
        "run python -m tools.reference"
    )
