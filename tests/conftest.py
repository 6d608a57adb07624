import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

# VINESHIFT_EXAMPLES=5000 turns the quick, fixed property tests into a long random search.
_examples = int(os.environ.get("VINESHIFT_EXAMPLES", 0))
settings.register_profile(
    "vineshift",
    max_examples=_examples or 25,
    derandomize=not _examples,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("vineshift")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def shared_data():
    """A function that reads one of the real data sets by name."""
    folder = Path(os.environ.get("VINESHIFT_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the real data sets are not here")
    import pandas as pd

    return lambda name: pd.read_csv(folder / f"{name}.csv.gz")


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """A function that saves a source and a target, and reads them as the command line does."""
    from vineshift.cli.account import Account
    from vineshift.cli.arguments import build_parser
    from vineshift.cli.selection import select_domains

    folder = tmp_path_factory.mktemp("files [1] é")

    def read(content, *arguments, target=None):
        paths = []
        for name, data in (("source.CSV", content), ("target.csv", target)):
            if data is not None:
                (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
                paths.append(str(folder / name))
        account = Account()
        sides = select_domains(build_parser().parse_args(["fit", *paths, *arguments]), account)
        return *sides, account

    return read
