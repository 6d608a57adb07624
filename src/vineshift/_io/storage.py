"""Model files: a zip of ``model.json`` and ``.npy`` arrays. docs/files.md has the format."""

import json
import math
import os
import tokenize
import zipfile
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from .._runtime.limits import MAX_JSON_BYTES, MAX_MODEL_BYTES
from .atomic import replacing
from .codec import build, decode, encode, rewrite
from .migrations import migrated
from .records import Record

FORMAT_VERSION = 2
_INDEX = "model.json"
_ESTIMATORS = ("Monitor", "VineAligner", "VineClassifier", "VineDensity", "VineRegressor")
# What a file that is not as `save` wrote it can make zipfile, json, NumPy or a check raise.
_DAMAGE = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    tokenize.TokenError,
    zipfile.BadZipFile,
)


def save(model: Any, path: str | os.PathLike[str], *, keep_source: bool = False) -> None:
    """Write a fitted object to a file. An earlier file is replaced only once this one is whole.

    Parameters
    ----------
    model : fitted estimator, Vine, VineMixture, Margin, PairCopula or ShiftReport
    path : path
    keep_source : bool
        Also keep the source rows that an estimator's ``adapt`` needs. By default the file holds
        only what prediction needs.
    """
    arrays: dict[int, tuple[int, np.ndarray]] = {}
    if isinstance(model, Record):
        estimator, state = None, model
    elif type(model).__name__ in _ESTIMATORS and hasattr(model, "_export"):
        estimator, state = type(model).__name__, model._export(keep_source)
    else:
        raise TypeError(f"model must be a fitted vineshift object; got {type(model).__name__}")
    header = {"format": "vineshift", "version": FORMAT_VERSION, "estimator": estimator}
    index = json.dumps(header | {"state": encode(state, arrays)}, separators=(",", ":"))
    size = sum(array.nbytes + 256 for _, array in arrays.values()) + len(index)
    if size > MAX_MODEL_BYTES or len(index) > MAX_JSON_BYTES:
        raise ValueError(
            f"model would take {size / 2**30:.1f} GiB, more than a model file may; "
            "lower max_trees or use fewer rows"
        )
    # Members are stored, not deflated: tables hardly shrink, and a file's size then bounds the
    # memory that loading it takes. ZipInfo's fixed date makes equal models equal files.
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_INDEX), index)
        for number, array in arrays.values():
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)


def load(path: str | os.PathLike[str], *, estimator: Any = None) -> Any:
    """Read what `save` wrote. No code in the file is run, and every size and index is checked.

    Parameters
    ----------
    path : path
    estimator : fitted model, optional
        Your own model, if the saved one adapts it. It must give the answers that it gave then.

    Raises
    ------
    ValueError
        If the file is damaged, is not a model, or comes from a newer vineshift.
    """
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        try:
            with zipfile.ZipFile(file) as archive, np.errstate(all="ignore"):
                model = _read(archive, size)
            if estimator is None and not isinstance(model, Record):
                model._take_back(None)  # so any fault that it finds is the file's
        except _DAMAGE as error:
            raise ValueError(f"cannot load {os.fspath(path)} as a model: {error}") from None
    if estimator is not None:
        if isinstance(model, Record):
            raise ValueError(f"estimator is given, but {os.fspath(path)} holds no estimator")
        model._take_back(estimator)
    return model


def _read(archive: zipfile.ZipFile, size: int) -> Any:
    members = archive.infolist()
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise ValueError("it was repacked with compression")
    unpacked = sum(member.file_size for member in members)
    if unpacked > min(size, MAX_MODEL_BYTES) or archive.getinfo(_INDEX).file_size > MAX_JSON_BYTES:
        raise ValueError("it claims to be larger than it is, or than a model file may be")
    index = json.loads(archive.read(_INDEX))
    if not isinstance(index, dict) or index.get("format") != "vineshift":
        raise ValueError("it is not a vineshift file")
    if index["version"] not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"it has format version {index['version']!r} and this vineshift reads up to "
            f"version {FORMAT_VERSION}; upgrade vineshift"
        )
    name = index["estimator"]
    if name is not None and name not in _ESTIMATORS:
        raise ValueError(f"it holds an unknown estimator, {name!r}")
    # Importing an estimator registers the records that it is made of.
    estimator = name and getattr(import_module("vineshift"), name)
    state = decode(
        index["state"], cache(lambda k: _read_array(archive, archive.getinfo(f"{k}.npy")))
    )
    state = rewrite(migrated(state, int(index["version"])), build)
    if estimator:
        return estimator._restore(state)
    if not isinstance(state, Record):
        raise ValueError("it holds no model")
    return state


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(member) as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        expected = math.prod(shape) * dtype.itemsize
        if dtype.kind not in "biuf" or file.tell() + expected != member.file_size:
            raise ValueError(f"{member.filename} is not the array that its header describes")
        file.seek(0)
        array = np.lib.format.read_array(file, allow_pickle=False)
    return array.astype(dtype.newbyteorder("="), copy=False)
