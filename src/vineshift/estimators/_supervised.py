"""What the regressor and the classifier share."""

import warnings
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.frozen import FrozenEstimator

from .._data import frames
from .._data.domains import Domains, read_domains, read_target
from .._data.labels import Classes, has_several, name_of
from .._data.partitions import sampled
from .._io.records import Record
from .._recipe import recipe_for
from .._runtime.blas import thread_limits
from .._runtime.checks import check_count, check_fraction, check_option, generator
from .._runtime.tasks import by_blocks, thread_map, together
from .._runtime.types import Floats, Longs, Name, Seed
from ..adaptation.sources import SourceRows
from ..adaptation.tracking import Track, read_batch
from ..labelling import Choice, choose_rows
from ..shift.report import ShiftReport
from ..supervised.fit import Settings, SourceFit, labelled_rows, learn_source
from ..supervised.target import ASSUMPTIONS
from ..supervised.validation import Validation
from ._adapting import AdaptationJob, HeldOutLabels, Setup, check_track, report_on, simulated_source
from ._base import VineEstimator
from ._inputs import Inputs, as_table
from ._own import OwnModel


class SupervisedEstimator(VineEstimator):
    """Its `_model` has `models`, by the name of their response, and a `setup`.

    `_source` holds the source's rows and `_track` the target's.
    `_learned`, `_own` and `_checked` are never saved.
    """

    _has_classes: ClassVar[bool] = False
    _learned: list[SourceFit] | None = None  # for each response
    _own: OwnModel | None = None
    _checked: list[HeldOutLabels | None] | None = None

    def __init__(
        self,
        method: str = "auto",
        max_trees: int | None = None,
        alpha: float = 0.05,
        n_threads: int | None = None,
        random_state: Seed = None,
        *,
        assume: str = "auto",
        estimator: Any = None,
    ) -> None:
        super().__init__(method, max_trees, alpha, n_threads, random_state)
        self.assume = assume
        self.estimator = estimator

    @property
    def shift_(self) -> ShiftReport | None:
        return self._fitted.model.shift

    @property
    def validation_(self) -> Any:
        found: dict[str, Validation] = {k: m.validation for k, m in self._fitted.models.items()}
        return found if len(found) > 1 else self._fitted.model.validation

    @property
    def response_name_(self) -> Any:
        names = list(self._fitted.models)
        return names if len(names) > 1 else names[0]

    @property
    def estimator_(self) -> Any:
        if not (self._fitted and self._own and self._own.models):
            raise AttributeError("estimator_ needs a model as estimator")
        return self._own.models[0] if len(self._own.models) == 1 else list(self._own.models)

    def adapt(
        self,
        X_target: Any = None,
        y_target: Any = None,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        standards: Any = None,
    ) -> Self:
        """A new estimator for this target. This one is left as it is, for other targets.

        With the default method nothing is learned from the source again, except once after `load`.
        A classifier's labels must be among `classes_`. The arguments are those of `fit`.
        """
        if self._needs_no_source():
            options = {"sample_weight": sample_weight, "groups": groups, "standards": standards}
            return copy(self)._fit(
                X=None, y=None, domain=None, X_target=X_target, y_target=y_target, **options
            )
        if standards is None and self._inputs.transfer is not None:
            raise ValueError(
                "this model was fitted with standards, and adapt starts afresh: "
                "pass them again, or standards=() for a target that needs none"
            )
        X, y, _, _, by_row = sampled(
            X_target, y_target, None, None, sample_weight=sample_weight, groups=groups
        )
        job = self._job(X, y, by_row["sample_weight"], by_row["groups"], standards)
        return copy(self)._finish(job, self._source)

    def update(self, X: Any, y: Any = None, *, sample_weight: Any = None) -> Self:
        """A new estimator that has also seen this later batch of its target. This one is unchanged.

        Earlier labels are kept, and fade as fast as errors on later batches show that they should.
        When labels come late, pass their rows again with them: they then count for their own batch.
        """
        self._need_auto("update")
        if self._model is None and self._needs_no_source():
            return self.adapt(X, y, sample_weight=sample_weight)
        known, track, inputs = self._known(), self._track, self._inputs
        X, y, _, _, by_row = sampled(X, y, None, None, sample_weight=sample_weight)
        X, sample_weight = as_table(X, "X"), by_row["sample_weight"]
        arguments = self._own_inputs(X), y if known.further else one_column(y), sample_weight
        domains = read_batch(track, self.shift_ is not None, known, *arguments)
        assert domains.target is not None
        table = frames.take_rows(X, domains.target.places)
        new = replace(domains.target, own=inputs.predictions(table) if self._own else None)
        if track is None:
            track = Track.start(replace(domains, target=new))
        else:
            new = replace(new, forecasts=self._forecasts(table).reshape(len(new), -1))
            track = track.adding(domains.schema, new)
        assert track is not None
        job = self._job_for(replace(domains, target=track.target()), None)
        job = replace(job.with_transfer(inputs.transfer), has_source=not self._needs_no_source())
        return copy(self)._finish(job, self._source, track)

    def rows_to_label(self, X_target: Any, n: int, y_target: Any = None) -> Longs:
        """The positions in `X_target` of the `n` rows that are most worth labelling next.

        `y_target` has any labels so far, with NaN for the other rows, which are the ones to choose
        from. The best row comes first. The estimator is left as it is.
        """
        return self._choice(X_target, n, y_target).places

    def label_gains(self, X_target: Any, n: int, y_target: Any = None) -> Floats:
        """Roughly what share of the squared error the first 1, 2, ... `n` of those labels remove.

        For classes the error is the Brier score. It is an expectation over the shifts that are
        still plausible, and sharpens as labels come.
        """
        return self._choice(X_target, n, y_target).gains

    def _settings(self) -> Settings:
        if check_option(self.assume, "assume", ASSUMPTIONS) != "auto" and self.method != "auto":
            raise ValueError(f"assume needs method='auto'; {self.method!r} follows its shift tests")
        if self.estimator is not None:
            self._need_auto("estimator")
        rng = generator(0 if self.random_state is None else self.random_state)
        return Settings(
            alpha=check_fraction(self.alpha, "alpha"),
            assume=self.assume,
            seed=int(rng.integers(2**32)),
            linked=recipe_for(self.method, self.max_trees).max_trees != 0,
        )

    def _need_auto(self, what: str) -> None:
        if self.method != "auto":
            raise ValueError(f"{what} needs method='auto'; got {self.method!r}")

    def _record(self, domains: Domains, models: list[Any], setup: Setup | None) -> Record:
        """What is saved of these fitted models, one for each response."""
        raise NotImplementedError

    def _vine_model(self, domains: Domains, settings: Settings) -> Any:
        """For a method other than "auto"."""
        raise NotImplementedError

    def _fit(
        self, X: Any, y: Any, domain: Any, X_target: Any, y_target: Any, *, standards: Any,
        **arguments: Any,
    ) -> Self:  # fmt: skip
        X, y, X_target, y_target, by_row = sampled(
            X, y, X_target, y_target, sample_domain=domain, **arguments
        )
        domain = by_row.pop("sample_domain")
        job = self._first_job(X, y, domain, X_target, y_target, standards=standards, **by_row)
        return self._finish(*job)

    def _first_job(
        self, X: Any, y: Any, domain: Any, X_target: Any, y_target: Any, *, standards: Any = None,
        guess: bool = False, **arguments: Any,
    ) -> tuple[AdaptationJob, SourceRows]:  # fmt: skip
        """And the source rows to keep. `guess` is as for `simulated_source`."""
        settings, own = self._settings(), OwnModel.of(self.estimator)
        if own is not None:
            X, X_target = as_table(X, "X"), as_table(X_target, "X_target")
            if X_target is None and np.ndim(domain) == 1 and (np.asarray(domain) < 0).all():
                X, y, X_target, y_target = None, None, X, y
            settings = replace(settings, frozen=own.frozen and X is not None)
        if own is not None and X is None:
            if standards is not None:
                raise ValueError("standards need the source's rows as X and y")
            arguments |= {"classes": self._has_classes, "guess": guess}
            domains = simulated_source(own, X_target, one_column(y_target), settings, **arguments)
            with thread_limits(self.n_threads):
                learned = _learn(domains, settings)
            job = AdaptationJob(domains, settings, learned, own, X_target, has_source=False)
            return job, SourceRows.of(domains.schema, domains.source)
        domains = self._read(X, y, domain, X_target, y_target, own, arguments)
        if self.method != "auto":
            if standards is not None or domains.further:
                self._need_auto("a y of several columns" if domains.further else "standards")
            return AdaptationJob(domains, settings, []), SourceRows.of(
                domains.schema, domains.source
            )
        source = labelled_rows(domains.source)
        if own is not None:
            own, predictions = own.fitted(X, replace(domains, source=source))
            source = replace(source, own=predictions)
        labelled, table = replace(domains, source=source), X if X_target is None else X_target
        domains = labelled if own else domains
        tested = domains.target is not None and standards is None
        with thread_limits(self.n_threads):
            learned, report = together(
                lambda: _learn(labelled, settings),
                lambda: report_on(domains, settings) if tested else None,
                worth_it=tested,
            )
            job = AdaptationJob(domains, settings, learned, own, table, report=report)
            job = job.with_standards(standards)
        return job, SourceRows.of(domains.schema, source, len(source))

    def _read(
        self, X: Any, y: Any, domain: Any, X_target: Any, y_target: Any, own: OwnModel | None,
        arguments: dict[str, Any],
    ) -> Domains:  # fmt: skip
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        if own is not None:
            X, X_target = own.inputs(X), own.inputs(X_target, "X_target")
        domains = read_domains(
            X, one_column(y), domain, X_target=X_target,
            y_target=y_target if has_several(y) else one_column(y_target),
            classes=self._has_classes, more_classes=own.classes if own else (),
            several=has_several(y), **arguments,
        )  # fmt: skip
        if not domains.further:
            domains = replace(domains, response_name=name_of(y))
        for part in domains.by_response():
            if np.isnan(np.asarray(part.source.y)).all():
                gaps = "NaN" if domains.classes is None else "NaN or None"
                name = f"y's column {part.response_name!r}" if domains.further else "y"
                raise ValueError(
                    f"{name} is {gaps} on every source row; at least one needs a label"
                )
        return domains

    def _needs_no_source(self) -> bool:
        if self._model is None:
            own = OwnModel.of(self.estimator)
            if own is not None and not own.frozen:
                raise NotFittedError(
                    "call fit first, or wrap a fitted estimator in FrozenEstimator"
                )
            return own is not None
        return self._model.setup is not None and not self._model.setup.has_source

    def _forecasts(self, table: Any) -> Floats:
        """NaN for a response that has had no labels, since those will change its errors."""

        def forecast(model: Any, values: Floats, _: slice, response: int) -> Floats:
            steady = self._track.forecasters[response]
            outputs = by_blocks(steady, values) if steady else model.outputs(values)
            return outputs if model.validation.n_labelled else outputs * np.nan

        return self._by_blocks(forecast, table)

    def _known(self) -> Domains:
        """The fitted source, with no target."""
        (first, *further), rows = self._fitted.models, SourceRows.required(self._source)
        return Domains(rows.schema, rows.rows, None, first, self._classes, (*further,))

    def _own_inputs(self, X: Any) -> Any:
        return self._own.inputs(X, "X_target") if self._own else X

    def _job(self, X: Any, y: Any, weights: Any, groups: Any, standards: Any) -> AdaptationJob:
        """For a new target of the fitted source."""
        domains = self._known()
        if X is None and (standards is None or y is not None):
            raise ValueError("X_target is needed, unless there are only standards")
        if X is not None:
            X, y = as_table(X, "X_target"), y if domains.further else one_column(y)
            domains = read_target(domains, self._own_inputs(X), y, weights, groups)
        if standards is not None:
            self._need_auto("standards")
        with thread_limits(self.n_threads):
            return self._job_for(domains, X).with_standards(standards)

    def _job_for(self, domains: Domains, table: Any) -> AdaptationJob:
        setup, known = self._fitted.setup, self._known()
        settings = replace(self._settings(), frozen=setup is not None and setup.frozen)
        if self.method != "auto":
            return AdaptationJob(domains, settings, [])
        with thread_limits(self.n_threads):
            if not domains.schema.has_levels_of(known.schema):
                return AdaptationJob(domains, settings, _learn(domains, settings), self._own, table)
            if self._learned is None:  # a file holds only the rows
                self._learned = _learn(known, settings)
        return AdaptationJob(domains, settings, self._learned, self._own, table)

    def _finish(self, job: AdaptationJob, source: SourceRows, track: Track | None = None) -> Self:
        with thread_limits(self.n_threads):
            if self.method == "auto":
                models, checked = job.predictors()
                if track := track or job.track():
                    track = track.replace(forecasters=tuple(c and c.steady for c in checked))
            else:
                models, checked = [self._vine_model(job.domains, job.settings)], [None]
        record = self._record(job.domains, models, job.setup())
        learned = job.learned if job.domains.schema.has_levels_of(source.schema) else None
        return self._commit(record, source, track, _learned=learned, _own=job.own, _checked=checked)

    def _commit(self, model: Any, source: Any = None, track: Any = None, **more: Any) -> Self:
        return super()._commit(model, source, track, **({"_learned": None} | more))

    def _choice(self, X: Any, n: int, y: Any) -> Choice:
        n = check_count(n, "n", 1)
        self._need_auto("choosing rows to label")
        if self._needs_no_source():
            job = self._first_job(X=None, y=None, domain=None, X_target=X, y_target=y, guess=True)[
                0
            ]
        else:
            job = self._job(X, y, weights=None, groups=None, standards=None)
            job = job.with_transfer(self._inputs.transfer)
        assert job.domains.target is not None
        with thread_limits(self.n_threads):
            return choose_rows(job.transferred.by_response(), job.weighed(), n)

    @property
    def _classes(self) -> Classes | None:
        return None

    @property
    def _inputs(self) -> Inputs:
        setup, classes = self._fitted.setup, self._classes
        width = len(classes.levels if classes else self._fitted.models)
        return Inputs(self._schema, setup and setup.transfer, self._own, classes, width)

    @property
    def _own_columns(self) -> tuple[Name, ...]:
        """Those that a user's model needs besides the schema's."""
        if self._own is None:
            return ()
        return self._own.columns or tuple(name for _, name in self._schema.ignored)

    def _by_blocks(self, function: Any, X: Any) -> Floats:
        """`function(model, rows, their slice, response)` of each block. Responses go on axis 1."""
        inputs, models = self._inputs, list(self._fitted.models.values())
        table, owner = frames.in_memory(X, "X"), type(self).__name__

        def block(part: Any, rows: slice) -> Floats:
            values, results = inputs.encode(part, owner), []
            plain = inputs.predictions(part) if inputs.own else None
            with thread_limits(self.n_threads):
                for j, model in enumerate(models):
                    given = [inputs.given(part, j, model.sensors, plain)] if inputs.own else []
                    whole = np.hstack([values, *given]) if given else values
                    results.append(function(model, whole, rows, j))
            return results[0] if len(results) == 1 else np.stack(results, axis=1)

        return self._schema.map_parts(block, table)

    def _export(self, keep_source: bool) -> dict[str, Any]:
        has_model = self._own is not None and self._own.models
        if has_model and self._fitted.setup.fingerprint.answers is None:
            raise ValueError(
                "estimator fails on rows made of shuffled cells, so load could not recognise it; "
                "pickle the whole model instead"
            )
        columns = self._own.columns if self._own else None
        bare = copy(self)
        bare.estimator = columns or None
        return VineEstimator._export(bare, keep_source)

    def _take_back(self, estimator: Any) -> None:
        """After `load`, give it the user's model again."""
        setup = self._fitted.setup
        if self._track is not None:
            check_track(self._track, self._fitted.models, self._inputs.width)
        if setup is None or setup.fingerprint is None or setup.fingerprint.answers is None:
            super()._take_back(estimator)
            self._own = OwnModel.of(self.estimator)
            return
        if estimator is None:
            raise ValueError(
                "this model adapts your own, which is not in the file; "
                "use vineshift.load(path, estimator=...)"
            )
        several = isinstance(estimator, list | tuple)
        own = OwnModel.of([_frozen(part) for part in (estimator if several else [estimator])])
        assert own is not None
        own.check_same(setup.fingerprint, self._schema, self._classes)
        self._own, self.estimator = own, list(own.models) if several else own.models[0]


def _learn(domains: Domains, settings: Settings) -> list[SourceFit]:
    parts = list(domains.by_response())
    return list(thread_map(lambda part: learn_source(part, settings), parts, "responses"))


def _frozen(model: Any) -> Any:
    return model if isinstance(model, FrozenEstimator) else FrozenEstimator(model)


def one_column(y: Any) -> Any:
    """A one-column table as a vector, with scikit-learn's warning. Anything else as it is."""
    shape = y.shape if hasattr(y, "shape") else np.asarray(y, dtype=object).shape
    if len(shape) != 2 or shape[1] != 1:
        return y
    warnings.warn(
        "A column-vector y was passed when a 1d array was expected. Pass shape (n,) instead.",
        DataConversionWarning,
        stacklevel=6,
    )
    return y.iloc[:, 0] if hasattr(y, "iloc") else np.asarray(y)[:, 0]
