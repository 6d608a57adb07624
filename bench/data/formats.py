"""Parsers from the bytes that each data set's home serves to one tidy table."""

import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatch
from io import BytesIO
from pathlib import PurePosixPath
from typing import Any
from zipfile import ZipFile

import numpy as np
import pandas as pd
from scipy.io import loadmat

Parser = Callable[..., pd.DataFrame]  # takes one `bytes` per URL
SPACES = r"\s+"


def numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{i}" for i in range(1, count + 1)]


def text(names: Sequence[str] | None = None, **options: Any) -> Parser:
    """Delimited files with the same columns, joined; `names` if they have no header."""

    def parse(*files: bytes) -> pd.DataFrame:
        frames = [pd.read_csv(BytesIO(file), names=names, **options) for file in files]
        return pd.concat(frames, ignore_index=True)

    return parse


def uncompressed(file: bytes) -> bytes:
    import ncompress  # here, so that the guides need only pandas

    return ncompress.decompress(file)


def members(archive: bytes, pattern: str) -> dict[str, bytes]:
    """A zip's files whose base name matches, sorted by that name."""
    with ZipFile(BytesIO(archive)) as zipped:
        paths = {PurePosixPath(path).name: path for path in zipped.namelist()}
        found = {name: zipped.read(paths[name]) for name in sorted(paths) if fnmatch(name, pattern)}
    if not found:
        raise ValueError(f"the archive holds no file named {pattern}")
    return found


def zipped_csv(pattern: str, **options: Any) -> Parser:
    return lambda archive: text(**options)(*members(archive, pattern).values())


def stacked(parts: dict[Any, pd.DataFrame], column: str) -> pd.DataFrame:
    """Join tables, recording each one's key in a new last column."""
    frames = [
        pd.concat([frame, pd.Series(key, frame.index, name=column)], axis=1)
        for key, frame in sorted(parts.items())
    ]
    return pd.concat(frames, ignore_index=True)


def number_in(name: str) -> int:
    return int(re.sub(r"\D", "", name))


def ranks(file: bytes) -> pd.DataFrame:
    frame = text(sep=SPACES, header=None)(file)
    return frame.set_axis(numbered("u", frame.shape[1]), axis=1).round(7)


def wine(red: bytes, white: bytes) -> pd.DataFrame:
    frame = stacked({"red": text(sep=";")(red), "white": text(sep=";")(white)}, "color")
    return frame.rename(columns=lambda name: name.replace(" ", "_"))


def sarcos(file: bytes) -> pd.DataFrame:
    names = [name for kind in ("pos", "vel", "acc", "torque") for name in numbered(kind, 7)]
    return pd.DataFrame(loadmat(BytesIO(file))["sarcos_inv_test"], columns=names)


def isolet(parts: Sequence[int]) -> Parser:
    """The first file is parts 1 to 4 (1560 rows each, the last two short), the second part 5."""

    def parse(first: bytes, last: bytes) -> pd.DataFrame:
        read = text([*numbered("f", 617), "letter"], dtype=float)
        early, late = read(uncompressed(first)), read(uncompressed(last))
        blocks = dict(list(early.groupby(early.index // 1560 + 1))) | {5: late}
        return stacked({part: blocks[part] for part in parts}, "part")

    return parse


def cloud(file: bytes) -> pd.DataFrame:
    """Two databases of 1024 rows, set among prose and summary statistics."""
    row = re.compile(rb"\s*(-?\d*\.?\d+\s+){9}-?\d*\.?\d+\s*")
    lines = [line for line in file.splitlines() if row.fullmatch(line)]
    if len(lines) != 2048:
        raise ValueError(f"expected 2048 rows of ten numbers, found {len(lines)}")
    frame = text(numbered("x", 10), sep=SPACES)(b"\n".join(lines))
    return frame.assign(db=frame.index // 1024 + 1)


def page_blocks(file: bytes) -> pd.DataFrame:
    names = "height lenght area eccen p_black p_and mean_tr blackpix blackand wb_trans class"
    return text(names.split(), sep=SPACES)(uncompressed(file))


def gas_turbine(archive: bytes) -> pd.DataFrame:
    years = members(archive, "gt_*.csv")
    return stacked({number_in(name): text()(file) for name, file in years.items()}, "year")


def gas_sensor_drift(archive: bytes) -> pd.DataFrame:
    """Lines read ``gas;concentration 1:value ... 128:value``."""
    features = numbered("f", 128)
    read = text(["gas", "concentration", *features], sep=SPACES)
    batches = {
        number_in(name): read(re.sub(rb"\d+:|;", b" ", file))[[*features, "gas", "concentration"]]
        for name, file in members(archive, "batch*.dat").items()
    }
    return stacked(batches, "batch")


def air_quality(archive: bytes) -> pd.DataFrame:
    frame = zipped_csv("AirQualityUCI.csv", sep=";", decimal=",", usecols=range(15))(archive)
    frame = frame.dropna(how="all").rename(columns=lambda c: re.sub(r"\W", "_", c).rstrip("_"))
    return frame.assign(Time=frame["Time"].str.replace(".", ":"))


def bikes(archive: bytes) -> pd.DataFrame:
    frame = zipped_csv("hour.csv")(archive)
    return frame.assign(dteday=frame["dteday"].str.replace("-", "").astype(int))


def _matrices(archive: bytes, name: str) -> Callable[[str], np.ndarray]:
    """Eigenvector's files hold MATLAB objects with the numbers in a `data` field."""
    variables = loadmat(BytesIO(members(archive, name)[name]))
    return lambda variable: np.asarray(variables[variable][0, 0]["data"], float)


def _spectra(values: np.ndarray, first_nm: int, properties: pd.DataFrame) -> pd.DataFrame:
    names = [f"nm{first_nm + 2 * i}" for i in range(values.shape[1])]
    numbered_rows = properties.assign(sample=properties.index + 1)
    return pd.concat([pd.DataFrame(values, columns=names), numbered_rows], axis=1)


def tablets(archive: bytes) -> pd.DataFrame:
    matrix = _matrices(archive, "nir_shootout_2002.mat")
    sets = {"calibrate": "Train", "validate": "Validate", "test": "Test"}
    names = ["weight", "hardness", "assay"]
    properties = pd.concat(
        [pd.DataFrame(matrix(f"{s}_Y"), columns=names).assign(split=sets[s]) for s in sets],
        ignore_index=True,
    ).round(4)
    readings = {i: np.vstack([matrix(f"{s}_{i}") for s in sets]) for i in (1, 2)}
    return stacked({i: _spectra(x, 600, properties) for i, x in readings.items()}, "instrument")


def corn(archive: bytes) -> pd.DataFrame:
    matrix = _matrices(archive, "corn.mat")
    properties = pd.DataFrame(matrix("propvals"), columns=["moisture", "oil", "protein", "starch"])
    readings = {i: _spectra(matrix(f"{i}spec"), 1100, properties) for i in ("m5", "mp5", "mp6")}
    return stacked(readings, "instrument")
