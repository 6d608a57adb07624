"""Run the benchmark, or report on stored results. See docs/benchmark.md."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from joblib import parallel_config

from bench import pages
from bench.methods import METHODS

from . import markdown, plot, runner
from .store import Store
from .suites import QUICK, STANDARD, SUITES
from .summary import summarise

GROUPS = {
    "ours": [name for name, method in METHODS.items() if method.ours],
    "comparators": [name for name, method in METHODS.items() if not method.ours],
}


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench accuracy", description=__doc__)
    add = parser.add_argument

    def add_names(option: str, names: Sequence[str], default: Sequence[str] | None) -> None:
        add(
            option, nargs="+", choices=names, default=default, metavar="NAME", help=", ".join(names)
        )

    add_names("--suites", list(SUITES), list(STANDARD))
    add_names("--tasks", sorted({task for suite in SUITES.values() for task in suite.tasks}), None)
    add_names("--methods", [*GROUPS, *METHODS], list(GROUPS))
    add("--repetitions", type=_positive, help="instead of each suite's own number")
    add("--quick", action="store_true", help="run afresh on small simulated tasks, with no data")
    add("--rerun", action="store_true", help="first discard the selected methods' stored cells")
    add("--report-only", action="store_true", help="compute nothing")
    add("--page", type=Path, help="refill this page's tables, and put the CSV and plot beside it")
    add("--data", help="a folder of NAME.csv.gz files (default: $VINESHIFT_DATA, else download)")
    add("--results", type=Path, help="default: bench/results, or bench/results/quick")
    add("--jobs", type=_positive, default=1, help="worker processes")
    add("--dask", nargs="?", const="local", metavar="SCHEDULER", help="use Dask's workers")
    return parser


@contextmanager
def _workers(jobs: int, scheduler: str | None) -> Iterator[None]:
    if scheduler is None:
        with parallel_config(n_jobs=jobs):
            yield
        return
    from distributed import Client

    # CPU time is per process, so a worker must run one cell at a time.
    local = {"n_workers": jobs, "threads_per_worker": 1, "dashboard_address": None}
    client = Client(**local) if scheduler == "local" else Client(scheduler)
    with client, parallel_config("dask", n_jobs=-1):
        yield


def _compute(options: argparse.Namespace, store: Store) -> bool:
    """Returns whether every cell succeeded."""
    names = {name for choice in options.methods for name in GROUPS.get(choice, [choice])}
    methods = [method for name, method in METHODS.items() if name in names]
    if absent := [m for m in methods if m.needs and not find_spec(m.needs)]:
        packages = ", ".join(sorted({method.needs for method in absent}))
        if not options.quick:
            raise ValueError(f"install {packages}, or choose other --methods")
        print(f"Left out: the methods that need {packages}", file=sys.stderr)
        methods = [method for method in methods if method not in absent]
    suites = list(QUICK) if options.quick else list(dict.fromkeys(options.suites))
    cells = runner.plan(suites, methods, options.data, options.tasks, options.repetitions)
    if not cells:
        raise ValueError("none of these methods applies to these suites and tasks")
    if options.rerun or options.quick:
        for method, suite, task in {cell[:3] for cell in cells}:
            store.discard(method, suite, task)
    with _workers(options.jobs, options.dask):
        failures = runner.run(cells, store, options.data)
    for cell, trace in {cell.method: (cell, trace) for cell, trace in failures.items()}.values():
        count = sum(failed.method == cell.method for failed in failures)
        print(f"{cell.method} failed in {count} cells, such as {cell}:\n{trace}", file=sys.stderr)
    return not failures


def _report(store: Store, page: Path | None) -> None:
    cells = store.read()
    cells = cells[cells["method"].isin(METHODS) & cells["suite"].isin(SUITES)]
    tables, summary = markdown.tables(cells), summarise(cells)
    if page:
        pages.fill(page, tables)
    else:
        page = store.folder / "results.md"
        text = "\n".join(f"## {name}\n\n{table}" for name, table in tables.items())
        page.write_text(text, "utf-8")
    summary.to_csv(page.with_suffix(".csv"), float_format="%.4g")
    plot.save(cells, page.with_suffix(".png"))
    print(f"Wrote {page}, with .csv and .png beside it")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.page and not options.page.is_file():
        parser.error(f"the page {options.page} does not exist")
    default = Path(__file__).parents[1] / "results" / ("quick" if options.quick else "")
    store = Store(options.results or default)
    try:
        complete = options.report_only or _compute(options, store)
        _report(store, options.page if complete else None)  # a failure must not just drop out
    except (OSError, ValueError) as error:
        parser.exit(2, f"error: {error}\n")
    return 0 if complete else 1


if __name__ == "__main__":
    sys.exit(main())
