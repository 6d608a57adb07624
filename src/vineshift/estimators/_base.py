"""What the estimators share."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from .._data.schema import Schema
from .._io.records import Record
from .._runtime.types import Seed
from ..adaptation.tracking import Track


class VineEstimator(BaseEstimator):
    """Holds the parameters and one fitted record, `_model`, which has a `schema`.

    Fitted attributes are properties over `_model`. `fit` ends with `_commit`, so a failed or
    interrupted fit changes nothing. `_source` and `_track` are what only `adapt` and `update` need,
    and `save` drops them by default.
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"sample_domain": True}
    _model_type: ClassVar[type[Record]] = Record
    _model: Any = None
    _source: Any = None
    _track: Any = None

    def __init__(
        self,
        method: str = "auto",
        max_trees: int | None = None,
        alpha: float = 0.05,
        n_threads: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.method = method
        self.max_trees = max_trees
        self.alpha = alpha
        self.n_threads = n_threads
        self.random_state = random_state

    def _commit(self, model: Any, source: Any = None, track: Any = None, **more: Any) -> Self:
        self.__dict__.update(_model=model, _source=source, _track=track, **more)
        return self

    def _export(self, keep_source: bool) -> dict[str, Any]:
        """What `save` writes. A generator as `random_state` has been used up, and becomes None."""
        parameters = {name: _portable(value) for name, value in self.get_params(False).items()}
        kept = {"source": self._source, "track": self._track} if keep_source else {"source": None}
        output = getattr(self, "_sklearn_output_config", {}).get("transform")
        return {"parameters": parameters, "model": self._fitted, "output": output, **kept}

    @classmethod
    def _restore(cls, state: dict[str, Any]) -> Self:
        model, source, track = state["model"], state["source"], state.get("track")
        known = isinstance(source, Record | None) and isinstance(track, Track | None)
        if not (isinstance(model, cls._model_type) and known):
            raise ValueError(f"it does not hold a fitted {cls.__name__}")
        estimator = cls(
            **{name: _usable(state["parameters"][name]) for name in state["parameters"]}
        )
        if state["output"] is not None and hasattr(estimator, "set_output"):
            estimator.set_output(transform=state["output"])
        return estimator._commit(model, source, track)

    def _take_back(self, estimator: Any) -> None:
        if estimator is not None:
            raise ValueError("estimator is given, but this model does not adapt one of yours")

    @property
    def _fitted(self) -> Any:
        if self._model is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit first")
        return self._model

    @property
    def _schema(self) -> Schema:
        return self._fitted.schema

    @property
    def n_features_in_(self) -> int:
        return len(self._schema.all_names)

    @property
    def feature_names_in_(self) -> np.ndarray:
        if not all(isinstance(name, str) for name in self._schema.all_names):
            raise AttributeError("feature_names_in_ needs a data frame with text column names")
        return np.array(self._schema.all_names, dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return self._model is not None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def _portable(value: Any) -> Any:
    """A parameter in the terms that a model file can hold, whose dicts have only text keys."""
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return None
    if isinstance(value, Mapping):
        return {"items": [[key, _portable(item)] for key, item in value.items()]}
    if hasattr(value, "pair"):  # an edge of another vine, as part of `structure`
        return [*value.pair, value.given]
    if np.iterable(value) and not isinstance(value, str):
        return [_portable(item) for item in value]
    return value


def _usable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _usable(item) for key, item in value["items"]}
    return [_usable(item) for item in value] if isinstance(value, tuple) else value
