"""Time and peak memory on tables larger than a worker: ``python -m bench beyond_memory FOLDER``.

It writes about 3 GB of files there. Memory is read from Linux's account of each process.
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from distributed import Client

import vineshift as vs
from vineshift import parallel

from .monitoring import chain

_PART_ROWS, _PARTS, _COLUMNS = 250_000, 40, 20
# A child inherits the peak of the process that it was forked from, so it reports its own.
_MEASURED = (
    "import sys; from vineshift.cli import main; main(sys.argv[1:]);"
    "print(*(line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line))"
)


def _peak_megabytes() -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if "VmHWM" in line) / 1024


def shift(folder: Path) -> None:
    for name, link, moved in (("source", 0.7, 0), ("target", 0.69, 0.01)):
        (folder / name).mkdir(exist_ok=True)
        for part in range(_PARTS):
            if not (path := folder / name / f"{part:02}.parquet").exists():
                rows = chain(np.random.default_rng([part, moved > 0]), _PART_ROWS, _COLUMNS, link)
                rows[:, 7] += moved
                pd.DataFrame(rows).add_prefix("x").to_parquet(path, use_dictionary=False)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with Client(n_workers=2, **options) as client:
        began = time.perf_counter()
        report = parallel.detect_shift(*(dd.read_parquet(folder / n) for n in ("source", "target")))
        print(f"{sum(report.sizes):,} x {_COLUMNS} in {time.perf_counter() - began:.1f} s")
        print("changed:", report.changed_margins, report.changed_copulas)
        print("MB a worker:", [round(peak) for peak in client.run(_peak_megabytes).values()])
    print("MB in the client:", round(_peak_megabytes()))


def predict(folder: Path) -> None:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(chain(rng, 2_150_000, 10).round(6)).add_prefix("x")
    table["y"] = (table["x0"] + np.sin(table["x1"]) + 0.3 * rng.normal(size=len(table))).round(4)
    pyarrow.csv.write_csv(pa.table(table), rows := folder / "rows.csv")
    vs.save(vs.VineRegressor().fit(table.iloc[:3000, :-1], table["y"][:3000]), folder / "model")
    output = ["-o", str(folder / "out.csv")]
    for name, more in (
        ("predict", output),
        ("predict", [*output, "--interval=0.9"]),
        ("evaluate", []),
    ):
        before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        command = [sys.executable, "-c", _MEASURED, name, folder / "model", rows, "-q", *more]
        peak = int(subprocess.check_output(command).split()[-1]) / 1024
        used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
        print(
            f"{name} {' '.join(more[2:])} on {rows.stat().st_size / 1e6:.0f} MB: "
            f"{time.perf_counter() - began:.1f} s, {used:.1f} s of CPU, {peak:.0f} MB"
        )


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir(exist_ok=True)
    for part in sys.argv[2:] or ("shift", "predict"):
        {"shift": shift, "predict": predict}[part](folder)
