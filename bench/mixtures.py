"""`VineMixture` beside one vine, ours and pyvinecopulib's: ``python -m bench.mixtures``.

Prints held-out nats a row over our single vine, and times on two threads. pyvinecopulib gets our
margins' probabilities, and their cost is not charged to it. The last table is the error on one
sharply curved pair, as its rows grow.
"""

from __future__ import annotations

from functools import partial

import numpy as np
import pyvinecopulib as pv
from scipy import special, stats

import vineshift as vs

from .harness.data import load
from .timing import best_seconds, duration, header, row

TABLES = "magic", "gas_turbine", "wine_quality", "california_housing"
ROWS, COLUMNS, HELD = 4000, 10, 2400
THREADS = 2


def compare(name: str, size: int | str) -> None:
    rows = (
        load(name).select_dtypes("number").dropna().drop_duplicates().sample(frac=1, random_state=0)
    )
    X, held = np.split(rows.to_numpy(float)[: ROWS + HELD, :COLUMNS], [ROWS])
    vine, mixture = vs.Vine.from_data(X), vs.VineMixture.from_data(X, size)
    u, v = (special.ndtr(vine.bank.cells(part)[1].T.clip(-5, 5)) for part in (X, held))
    controls = pv.FitControlsVinecop(family_set=[pv.BicopFamily.tll], num_threads=THREADS)
    fit_peer = partial(pv.Vinecop.from_data, u, controls=controls)
    fits = partial(vs.VineMixture.from_data, X, size), fit_peer
    scores = partial(mixture.logpdf, held), partial(fit_peer().pdf, v, num_threads=THREADS)
    lead = np.mean(mixture.logpdf(held) - vine.logpdf(held))
    times = [best_seconds(work, 0.3) for work in fits]
    times += [best_seconds(work, 0.1) / len(held) for work in scores]
    row(name, size, len(mixture.weights), f"{lead:.2f}", *map(duration, times))


def sharp_pair(n: int) -> float:
    x, noise = np.random.default_rng(0).normal(size=(2, n + 20_000))
    X = np.c_[x, np.sin(2 * x) + 0.2 * noise]
    exact = stats.norm.logpdf(x) + stats.norm.logpdf(noise) + np.log(5)
    return float(np.mean(exact[n:] - vs.Vine.from_data(X[:n]).logpdf(X[n:])))


if __name__ == "__main__":
    with vs.threads(THREADS):
        header("table", "n_components", "vines", "nats", "fit", "peer's", "a row", "peer's")
        for table in TABLES:
            for size in ("auto", 4):
                compare(table, size)
    print({n: round(sharp_pair(n), 3) for n in (3000, 30_000, 300_000, 1_000_000)})
