"""python -m bench priors: fit the table of priors, and judge it on tables that it did not see."""

import argparse
import json
import pickle
import zlib
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from vineshift.supervised.priors import Priors, priors_for
from vineshift.supervised.weighting import weigh

from . import descent
from .cases import WithLabels, labelled_cases, unlabelled_case

_TABLE = Path(__file__).parents[2] / "src/vineshift/supervised/priors.json"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["regression", "classification"])
    parser.add_argument(
        "folder", type=Path, help="keeps fitted sources and cases; delete what a change outdates"
    )
    parser.add_argument("--shifts", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument(
        "--without",
        nargs="*",
        help="fit without these terms, hypotheses or pieces of evidence, "
        "and judge on a quarter of the tables that is held back; write nothing",
    )
    options = parser.parse_args()
    torch.set_num_threads(options.workers)
    options.folder.mkdir(parents=True, exist_ok=True)
    classes, without = options.kind == "classification", options.without or ()
    priors = priors_for(classes)

    def held_back(case: object) -> bool:
        return options.without is not None and zlib.crc32(case.table.encode()) % 4 == 1

    cases = _cases(unlabelled_case, priors, options)
    fitted = [case for case in cases if not held_back(case)]
    priors = priors._replace(log_weights=descent.fit_unlabelled(fitted, without))
    rows = [{}, *priors.log_weights.values()]
    table = torch.tensor(
        [[row.get(piece, 0) for piece in cases[0].evidence] for row in rows], dtype=torch.float64
    )
    ratios = descent.unlabelled_ratios(cases, ["source", *priors.log_weights])(table).tolist()
    results = [
        (0, held_back(case), case.weight, ratio) for case, ratio in zip(cases, ratios, strict=True)
    ]
    priors = priors._replace(log_error=descent.fit_log_error(fitted, priors))

    cases = _cases(labelled_cases, priors, options)
    twin = descent.Twin(cases, classes, without)
    twin.fit([case for case in cases if not held_back(case)], options.steps)
    priors = priors._replace(**twin.fitted())
    with torch.no_grad():
        results += [
            (len(c.problem.weights), held_back(c), c.weight, twin.ratios([c]).item()) for c in cases
        ]
    _print(pd.DataFrame(results, columns=["labels", "held back", "weight", "ratio"]))
    if options.without is None:
        _check_twin(twin, priors, cases)
        priors = priors._replace(
            log_optimism={} if classes else descent.fit_log_optimism(cases, priors)
        )
        rounded = json.loads(
            json.dumps(priors._asdict(), default=np.ndarray.tolist),
            parse_float=lambda x: round(float(x), 3),
        )
        _write(json.loads(_TABLE.read_text()) | {options.kind: rounded})


def _cases(make: Callable[..., list], priors: Priors, options: argparse.Namespace) -> list:
    path = options.folder / f"{options.kind}-{make.__name__}"
    if not path.exists():
        work = partial(
            make, classes=options.kind == "classification", priors=priors, folder=options.folder
        )
        with ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
            cases = [case for some in pool.map(work, range(options.shifts)) for case in some]
        path.write_bytes(pickle.dumps(cases))
    return pickle.loads(path.read_bytes())


def _print(results: pd.DataFrame) -> None:
    natural = results[(results["weight"] == 1) & results["labels"].isin([0, 10, 40, 160])]
    ratios = natural.groupby(["held back", "labels"])["ratio"]
    summary = {
        "error over unadapted": np.exp(ratios.mean()),
        "share over 1.1": ratios.agg(lambda r: np.mean(r > np.log(1.1))),
    }
    print(pd.concat(summary, axis=1).unstack().round(3).to_string())


def _check_twin(twin: descent.Twin, priors: Priors, cases: list[WithLabels]) -> None:
    """The library and the twin must give the same weights."""
    for problem in (case.problem for case in cases[:30]):
        places = [problem.names.index(name) if name in problem.names else 0 for name in twin.names]
        parts = (
            torch.tensor(part[places][None]) for part in (problem.residuals, problem.log_priors)
        )
        theirs = twin.weigh([problem], *parts)[0][0].detach().numpy()
        order = [twin.names.index(name) for name in problem.names]
        np.testing.assert_allclose(weigh(problem, priors).weights, theirs[:, order], atol=1e-4)


def _write(tables: dict) -> None:
    """One line for each list or innermost table."""

    def lines(value: object, indent: str) -> str:
        if isinstance(value, dict) and any(
            isinstance(item, dict | list) for item in value.values()
        ):
            inner = (
                f"{indent}  {json.dumps(key)}: {lines(item, indent + '  ')}"
                for key, item in value.items()
            )
            return "{\n" + ",\n".join(inner) + f"\n{indent}}}"
        return json.dumps(value)

    _TABLE.write_text(lines(tables, "") + "\n")


if __name__ == "__main__":
    main()
