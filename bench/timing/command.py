"""Time vineshift on two threads. See docs/performance.md.

peers   beside the fastest other library, on the cases whose names hold one of the words
scale   on one thread and two, with peak memory, on large tables; likewise
sweep   every public call as rows, columns, levels and gaps grow, with a plot; words pick calls
builds  beside other builds: each word is SSE2, AVX2, or a folder that tools/platforms made
"""

import argparse
import importlib
import warnings
from collections.abc import Sequence
from pathlib import Path

from threadpoolctl import threadpool_limits

from bench import pages


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m bench speed", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=["peers", "scale", "sweep", "builds"])
    parser.add_argument("words", nargs="*")
    parser.add_argument("--page", type=Path, help="refill its table, and put any plot beside it")
    options = parser.parse_args(arguments)
    if options.page and not options.page.is_file():
        parser.error(f"the page {options.page} does not exist")
    folder = options.page.parent if options.page else Path(__file__).parents[1] / "results"
    part, rows = importlib.import_module(f"bench.timing.{options.part}"), []
    with threadpool_limits(2), warnings.catch_warnings(action="ignore"):
        for row in part.rows(options.words, folder):
            print(pages.line(row), end="", flush=True)
            rows.append(row)
    if options.page:
        pages.fill(options.page, {options.part: pages.table(*rows)})


if __name__ == "__main__":
    main()
