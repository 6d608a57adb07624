"""Load a public data set from a local folder, or else from its home through a cache."""

import os
import sys
from pathlib import Path
from urllib.request import urlopen

import pandas as pd

from bench.files import replacing

from .catalogue import DATASETS, PREPARED, Dataset


def load(name: str, folder: str | Path | None = None) -> pd.DataFrame:
    """Read ``<name>.csv.gz`` from `folder`, which defaults to ``$VINESHIFT_DATA``.

    A set that is not there is downloaded once into ``$VINESHIFT_CACHE`` (by default
    ``~/.cache/vineshift``), in the same form, so a filled cache can serve as a data folder.
    """
    file = f"{name}.csv.gz"
    if folder := folder or os.environ.get("VINESHIFT_DATA"):
        if not Path(folder).is_dir():
            raise FileNotFoundError(f"the data folder {folder} does not exist")
        if (local := Path(folder, file)).exists():
            return pd.read_csv(local)
    if name in PREPARED:
        raise FileNotFoundError(
            f"{file} ({PREPARED[name]}) has no download: put it in the data folder"
        )
    if name not in DATASETS:
        raise ValueError(f"unknown data set {name!r}; choose from {', '.join(DATASETS)}")
    cached = Path(os.environ.get("VINESHIFT_CACHE") or Path.home() / ".cache/vineshift", file)
    if not cached.exists():
        print(f"Downloading {name} ({DATASETS[name].credit})", file=sys.stderr)
        frame = _download(DATASETS[name])
        with replacing(cached) as draft:
            frame.to_csv(draft, index=False, compression="gzip")
    return pd.read_csv(cached)


def _download(dataset: Dataset) -> pd.DataFrame:
    files = []
    for url in dataset.urls:
        try:
            with urlopen(url, timeout=60) as response:
                files.append(response.read())
        except OSError as error:
            raise OSError(
                f"could not download {url} ({error}); "
                "point VINESHIFT_DATA at a folder that holds the set"
            ) from error
    frame = dataset.parse(*files)
    # An error page served with status 200 parses as text, and must not reach the cache.
    if 2 * frame.select_dtypes("number").dropna(axis=1, how="all").shape[1] <= frame.shape[1]:
        raise ValueError(f"{dataset.urls[0]} did not return a table of numbers")
    return frame
