"""Many targets, and tables too large for memory, through joblib and Dask."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from joblib import Parallel, delayed

from ._data.frames import library_of
from ._data.labels import measured, output_names
from ._data.partitions import delayed_parts, in_whole_rows, is_dask, on_one_thread
from ._runtime.checks import generator
from ._runtime.progress import steps
from .shift.partitioned import detect_shift

__all__ = ["adapt_many", "apply", "detect_shift", "score"]

_Task = Callable[[Any, int], Any]  # of a partition's rows, and a number of its own


def adapt_many(model: Any, targets: Any, n_jobs: int | None = None) -> Any:
    """Adapt one fitted source model to each of many targets. `model` is left as it was.

    Parameters
    ----------
    model : fitted estimator
    targets : dict or iterable
        Each target is a table, a tuple ``(X_target, y_target)``, or a function that returns either.
        A function runs in the worker, which can then read its own file.
    n_jobs : int, optional
        As in joblib, whose ``parallel_config`` also chooses the backend: "dask" uses a cluster.

    Returns
    -------
    dict or list
        The adapted models, under the targets' keys or in their order. They keep no source rows,
        so adapt `model`, not them, to a further target.
    """
    if not hasattr(model, "adapt"):
        raise TypeError(f"model must be a fitted vineshift estimator; got {type(model).__name__}")
    if hasattr(targets, "shape") or not isinstance(targets, Iterable):
        raise TypeError("targets must be a list or dict of tables")
    items = list(targets.items() if isinstance(targets, Mapping) else enumerate(targets))
    models = Parallel(n_jobs)(delayed(_adapt)(model, *item) for item in steps(items, "adapting"))
    return dict(zip(targets, models, strict=True)) if isinstance(targets, Mapping) else models


def apply(
    model: Any, table: Any, method: str = "predict", *, n_jobs: int | None = None, **keywords: Any
) -> Any:
    """Call a row-wise method on each partition of a table, lazily.

    Parameters
    ----------
    model : fitted estimator, Pipeline or Vine
    table : Dask data frame, Dask array, or iterable of tables
        A data frame may have other columns besides the model's.
    method : str
        Such as "predict", "predict_interval", "predict_proba", "score_samples" or "transform".
    n_jobs : int, optional
        For an iterable of tables, as in joblib.
    **keywords
        For the method, such as ``coverage=0.8``. From one ``random_state``, each partition gets
        a random stream of its own.

    Returns
    -------
    Dask series, data frame or array
        Partitioned and indexed like `table`. One row is computed at once, to learn the types.
        For an iterable, a generator of the method's results instead.
    """
    if not callable(getattr(model, method, None)):
        raise ValueError(f"method: {type(model).__name__} has no method {method!r}")
    call = _Call(model, method, keywords, _entropy(model, method, keywords))
    if not is_dask(table):
        return _each(call, table, n_jobs)
    import dask

    table = in_whole_rows(table)
    firsts = (dask.delayed(_first_row)(part).compute() for part in delayed_parts(table))
    row = next((row for row in firsts if len(row)), None)
    if row is None:
        raise ValueError("table has no rows")
    # As a task of its own, the model goes to each worker once rather than with each partition.
    shared = dask.delayed(call, traverse=False)
    if hasattr(table, "columns"):
        empty = _on_partition(row, call, None).iloc[:0]
        return table.map_partitions(_on_partition, shared, _Boxed(empty), meta=empty)
    empty = np.asarray(call(row, 0))[:0]
    return table.map_blocks(
        _on_block,
        shared,
        _Boxed(empty),
        chunks=(table.chunks[0], *((size,) for size in empty.shape[1:])),
        drop_axis=[1] if empty.ndim == 1 else [],
        meta=empty,
    )


def score(model: Any, table: Any, response: Any = None, *, n_jobs: int | None = None) -> float:
    """What ``model.score`` gives on the whole table, from one pass over its partitions.

    That is R^2 for a regressor, accuracy for a classifier and the total log-density for a density
    or a vine.

    Parameters
    ----------
    model : fitted estimator, Pipeline or Vine
    table : Dask data frame, Dask array, or iterable of tables
    response : column name, or position in an array
        Needed unless `model` is a density. Rows where it is missing are skipped, and so are those
        where it is a code like -999 that stands far from the rest of its partition.
    n_jobs : int, optional
        For an iterable of tables, as in joblib.
    """
    if hasattr(model, "predict") != (response is not None):
        raise ValueError("response is needed for a regressor or a classifier, and only for those")
    if isinstance(getattr(model, "response_name_", None), list):
        raise ValueError("model has several responses; score takes a model of one")
    tally = _Tally(model, response)
    if is_dask(table):
        import dask

        rows = delayed_parts(in_whole_rows(table))
        shared = dask.delayed(tally, traverse=False)
        task = dask.delayed(on_one_thread)
        parts = dask.compute(*(task(shared, part, number) for number, part in enumerate(rows)))
    else:
        parts = tuple(_each(tally, table, n_jobs))
    counts, totals, means, spreads = np.reshape(parts, (-1, 4)).T
    if not counts.sum():
        raise ValueError("table has no rows to score")
    if response is None:
        return float(totals.sum())
    if hasattr(model, "classes_"):
        return float(totals.sum() / counts.sum())
    spread = spreads.sum() + counts @ (means - np.average(means, weights=counts)) ** 2
    return float(1 - totals.sum() / spread if spread else not totals.sum())


# Both tasks compare by identity, because joblib's Dask backend hashes what it is to call.
@dataclass(frozen=True, eq=False)
class _Call:
    model: Any
    method: str
    keywords: dict[str, Any]
    entropy: int | None = None

    def __call__(self, rows: Any, number: int) -> Any:
        keywords = self.keywords
        if self.entropy is not None:
            seed = np.random.SeedSequence(self.entropy, spawn_key=(number,))
            keywords = keywords | {"random_state": np.random.default_rng(seed)}
        return getattr(self.model, self.method)(_inputs(self.model, rows), **keywords)


@dataclass(frozen=True, eq=False)
class _Tally:
    """Of one partition: its rows, their total score or loss, and y's mean and spread."""

    model: Any
    response: Any

    def __call__(self, rows: Any, number: int) -> tuple[float, float, float, float]:
        if self.response is None:
            method = "logpdf" if hasattr(self.model, "logpdf") else "score_samples"
            logs = _Call(self.model, method, {})(rows, number) if len(rows) else np.empty(0)
            return len(logs), logs.sum(), 0, 0
        X, y = _labelled(rows, self.response)
        if not len(y):
            return 0, 0, 0, 0
        predicted = _Call(self.model, "predict", {})(X, number)
        if hasattr(self.model, "classes_"):
            return len(y), np.sum(predicted == y), 0, 0
        y = measured(y.astype(float), str(self.response))
        predicted, y = predicted[y == y], y[y == y]
        return len(y), np.sum((predicted - y) ** 2), y.mean(), len(y) * y.var()


class _Boxed:
    """Keeps Dask from taking an empty result for a table to align with the partitions."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _adapt(model: Any, key: Any, target: Any) -> Any:
    target = target() if callable(target) else target
    arguments = target if isinstance(target, tuple) else (target,)
    try:
        # A density or an aligner has no use for labels, and would take them for weights.
        adapted = model.adapt(*(arguments if hasattr(model, "predict") else arguments[:1]))
    except ValueError as error:
        raise type(error)(f"target {key!r}: {error}") from error
    # Otherwise each result would carry its own copy of the source back from its worker.
    return adapted._commit(adapted._model)


def _entropy(model: Any, method: str, keywords: dict[str, Any]) -> int | None:
    """A root for the partitions' random streams, if the call has a seed that they would share."""
    parameter = inspect.signature(getattr(model, method)).parameters.get("random_state")
    if parameter is None:
        return None
    seed = keywords.get("random_state", parameter.default)
    if seed is None:
        seed = getattr(model, "random_state", None)
    # No seed stays no seed: `impute` then gives the median rather than a draw.
    return None if seed is None else int(generator(seed).integers(2**63))


def _each(task: _Task, tables: Any, n_jobs: int | None) -> Iterator[Any]:
    if hasattr(tables, "shape") or isinstance(tables, str) or not isinstance(tables, Iterable):
        raise TypeError(
            "table must be a Dask data frame, a Dask array or an iterable of tables; "
            "for one table in memory, call the model itself"
        )
    # joblib would otherwise gather quick tasks into batches, and so read far ahead.
    parallel = Parallel(n_jobs, return_as="generator", batch_size=1)
    numbered = enumerate(steps(tables, "partitions"))
    return parallel(delayed(task)(rows, number) for number, rows in numbered)


def _first_row(rows: Any) -> Any:
    return getattr(rows, "iloc", rows)[:1]


def _on_block(
    rows: np.ndarray, call: _Call, empty: _Boxed, block_id: tuple[int, ...]
) -> np.ndarray:
    return np.asarray(on_one_thread(call, rows, block_id[0])) if len(rows) else empty.value


def _on_partition(
    rows: Any, call: _Call, empty: _Boxed | None, partition_info: dict[str, Any] | None = None
) -> Any:
    import pandas as pd

    if empty is not None and not len(rows):
        return empty.value
    seeded = partition_info is not None and call.entropy is not None
    result = on_one_thread(call, rows, _stream_number(rows, call, partition_info) if seeded else 0)
    if library_of(result) != "numpy":
        frame = result if library_of(result) == "pandas" else result.to_pandas()
        return frame.set_axis(rows.index)
    if result.ndim == 1:
        return pd.Series(result, rows.index, name=call.method)
    names = [str(name) for name in _names(call, result.shape[-1])]
    if isinstance(responses := getattr(call.model, "response_name_", None), list):
        names = output_names(responses, names) if result.ndim == 3 else responses
    return pd.DataFrame(result.reshape(len(result), -1), rows.index, names)


def _stream_number(rows: Any, call: _Call, partition_info: Any) -> int:
    """A number that tells a frame's partition from the others.

    Dask numbers partitions afresh once some are selected, so this comes from their rows and index.
    Only where divisions are unknown can two partitions have the same, and then its number helps.
    """
    from pandas.util import hash_pandas_object

    digest = int(hash_pandas_object(_inputs(call.model, rows)).to_numpy().sum())
    return digest + partition_info["number"] if partition_info["division"] is None else digest


def _names(call: _Call, count: int) -> Iterable[Any]:
    if call.method == "predict_interval":
        return "lower", "upper"
    if call.method == "predict_quantiles":
        return np.ravel(call.keywords["q"])
    if call.method in ("predict_proba", "predict_log_proba", "predict_set"):
        return call.model.classes_
    return call.model.get_feature_names_out() if call.method == "transform" else range(count)


def _as_frame(rows: Any) -> nw.DataFrame[Any] | None:
    """None for an array."""
    if hasattr(rows, "__arrow_c_array__"):  # a record batch, as from a Parquet file's iter_batches
        return nw.from_arrow(rows, backend="pyarrow")
    frame = nw.from_native(rows, eager_only=True, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def _schema_of(model: Any) -> Any:
    """That of the vineshift model which takes the table first, if one does."""
    if hasattr(model, "best_estimator_"):
        return _schema_of(model.best_estimator_)
    if hasattr(model, "steps"):
        return _schema_of(model[0])
    return getattr(model, "schema", None) or getattr(model, "_schema", None)


def _inputs(model: Any, rows: Any) -> Any:
    """A frame less the columns that the model does not know. It reports absent ones itself."""
    if (frame := _as_frame(rows)) is None:
        return rows
    schema = _schema_of(model)
    names = getattr(model, "feature_names_in_", ()) if schema is None else schema.names
    if schema is not None and (more := getattr(model, "_own_columns", ())):
        names = list(dict.fromkeys([*schema.all_names, *more]))
    # Names also match as text: a schema holds a date that way, and Polars and Arrow a number.
    labels = list(enumerate(frame.columns))
    positions = {str(label): j for j, label in labels} | {label: j for j, label in labels}
    chosen = [positions.get(name, positions.get(str(name), -1)) for name in names]
    if not chosen or -1 in chosen:
        return frame.to_native()
    by_position = schema is not None and schema.library == "numpy"
    return frame[:, sorted(chosen) if by_position else chosen].to_native()


def _labelled(rows: Any, response: Any) -> tuple[Any, np.ndarray]:
    if (frame := _as_frame(rows)) is None:
        rows = np.asarray(rows, float)
        known = rows[~np.isnan(rows[:, response])]
        return np.delete(known, response, axis=1), known[:, response]
    if response not in frame.columns:
        raise ValueError(f"response names {response!r}, which table lacks")
    y = frame.get_column(response)
    labelled = np.flatnonzero(~y.is_null().to_numpy())
    values = y[labelled].to_numpy()
    if values.dtype.kind == "f":  # outside pandas, NaN is not null
        labelled, values = labelled[~np.isnan(values)], values[~np.isnan(values)]
    others = [j for j, name in enumerate(frame.columns) if name != response]
    return frame[labelled, others].to_native(), values
