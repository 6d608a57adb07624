"""One adaptation of a learned source: with standards, a user's model and several responses."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from .._data import frames
from .._data.domains import Domains, Rows, read_domains
from .._data.labels import has_several
from .._data.schema import Schema
from .._io.records import Record, expect
from .._numerics.robust import NORMAL_MAD
from .._runtime.batching import systematic_sample
from .._runtime.types import Floats
from ..adaptation.standards import Transfer, fit_transfer, held_out_transfers, read_standards
from ..adaptation.tracking import Track
from ..shift.detect import shift_report
from ..shift.report import ShiftReport
from ..supervised.averaging import Average, Corrected
from ..supervised.fit import (
    Settings,
    SourceFit,
    adapted_predictor,
    plain_predictor,
    steady_forecaster,
    weigh_target,
)
from ..supervised.hypotheses import FEWEST_LABELS, KINDS, SENSORS, TARGET_ONLY
from ..supervised.model import Function, Mapped
from ..supervised.predictive import Conditional, Predictor
from ..supervised.source import Source
from ..supervised.support import ResponseSupport
from ..supervised.validation import Validation
from ._inputs import Inputs, as_table
from ._own import Fingerprint, OwnModel

_SIMULATED_ROWS = 1500


class Setup(Record, tag="setup"):
    """What stands between a user's table and the predictors, if anything does."""

    transfer: Transfer | None
    fingerprint: Fingerprint | None
    frozen: bool
    has_source: bool


def check_setup(setup: Setup | None, model: Any, schema: Schema, k: int) -> None:
    """Within `Record.check`: that a model of `k` outputs gets the columns that it reads."""
    d, known = len(schema.names), setup.fingerprint if setup else None
    mapped = getattr(model, "sensors", None) is not None
    expect(getattr(model, "given", 0) == (0 if known is None else 2 * k if mapped else k), "inputs")
    expect(known is None or known.rows.shape[1] == d, "probes")
    expect(setup is None or setup.transfer is None or setup.transfer.columns < d, "transfer")


def check_track(track: Track, models: dict[str, Any], width: int) -> None:
    """That a file's kept rows and forecasters suit its models."""
    expect(len(track.forecasters) == len(models) and track.forecasts.shape[1] == width, "track")
    for model, steady in zip(models.values(), track.forecasters, strict=True):
        expect(isinstance(steady, Function | None), "forecaster")
        if isinstance(steady, Function):
            expect(steady.width(model.n_inputs + model.given) * len(models) == width, "forecaster")


class HeldOutLabels(NamedTuple):
    """The target's labels with their held-out predictions, for a report."""

    Y: Floats
    predicted: Floats
    conditional: Conditional | None
    steady: Function | None = None  # see `steady_forecaster`


@dataclass(frozen=True)
class AdaptationJob:
    domains: Domains
    settings: Settings
    learned: list[SourceFit]
    own: OwnModel | None = None
    table: Any = None  # that holds the target's rows, as the user gave it
    transfer: Transfer | None = None
    has_source: bool = True
    readings: tuple[Floats, Floats] | None = None  # of the standards: the source's, and held out
    report: ShiftReport | None = None  # on the domains, if it is known and they have no transfer

    def with_standards(self, standards: Any) -> AdaptationJob:
        """Without other target rows, the standards are the target."""
        if standards is None or (isinstance(standards, tuple) and not standards):
            return self
        if self.own is not None and self.own.columns:
            raise ValueError("standards need a model as estimator, not columns of predictions")
        domains, job = self.domains, self
        old, new = read_standards(domains.schema, standards)
        if domains.target is None:
            unknown = np.full((len(new), *np.asarray(domains.source.y).shape[1:]), np.nan)
            target = Rows(new, unknown, places=np.arange(len(new)))
            table = as_table(standards[1], "standards[1]")
            job = replace(self, domains=replace(domains, target=target), table=table)
        arguments = domains.schema, domains.source.X, old, new
        transfer, moved = fit_transfer(*arguments), held_out_transfers(*arguments)
        return replace(job, readings=(old, moved)).with_transfer(transfer)

    def with_transfer(self, transfer: Transfer | None) -> AdaptationJob:
        if transfer is None:
            return self
        # The standards have shown how the sensors differ, so the margins are not mapped again.
        return replace(
            self, transfer=transfer, settings=replace(self.settings, assume="population")
        )

    @cached_property
    def transferred(self) -> Domains:
        domains, target = self.domains, self.domains.target
        if self.transfer is None or target is None:
            return domains
        return replace(domains, target=replace(target, X=self.transfer(target.X)))

    @property
    def _inputs(self) -> Inputs:
        domains = self.domains
        return Inputs(domains.schema, self.transfer, self.own, domains.classes, domains.width)

    def track(self) -> Track | None:
        """With the target as its first batch."""
        if self.own is None:
            return Track.start(self.domains)
        return Track.start(
            self.domains, lambda rows: self._inputs.predictions(frames.take_rows(self.table, rows))
        )

    def weighed(self) -> list[tuple[Average, Corrected | None]]:
        domains, settings = self.transferred, self.settings
        report = self.report or report_on(domains, settings)
        if self.own and self.table is None:  # the model cannot be asked about earlier batches again
            settings = replace(settings, assume="population")

        def given(j: int, rows: Rows, sensors: Mapped | None) -> Floats:
            if rows.own is not None:
                return rows.own
            return self._inputs.given(frames.take_rows(self.table, rows.places), j, sensors)

        return [
            weigh_target(part, settings, learned, report, partial(given, j) if self.own else None)
            for j, (part, learned) in enumerate(
                zip(domains.by_response(), self.learned, strict=True)
            )
        ]

    def predictors(self) -> tuple[list[Predictor], list[HeldOutLabels | None]]:
        parts = list(zip(self.transferred.by_response(), self.learned, strict=True))
        if self.domains.target is None:
            return [plain_predictor(*part) for part in parts], [None] * len(parts)
        weighed, models, checked = self.weighed(), list[Predictor](), list[HeldOutLabels | None]()
        report = weighed[0][0].target.report
        if self.transfer:
            report = report_on(self.domains, self.settings)
        for (domains, learned), (prior, corrected) in zip(parts, weighed, strict=True):
            added = _log_growth(learned.source, *self.readings) if self.readings else 0.0
            model = adapted_predictor(domains, self.settings, learned, prior, corrected, added)
            if self.transfer is not None:
                model = model.replace(validation=_after_standards(model.validation))
            models.append(model.replace(shift=report if self.has_source and not models else None))
            steady = steady_forecaster(domains, corrected)
            checked.append(
                _checked(model, corrected)._replace(steady=steady) if corrected else None
            )
        return models, checked

    def setup(self) -> Setup | None:
        if self.own is None and self.transfer is None:
            return None
        return Setup(
            transfer=self.transfer,
            fingerprint=self.own.fingerprint(self.domains) if self.own else None,
            frozen=self.settings.frozen,
            has_source=self.has_source,
        )


def report_on(domains: Domains, settings: Settings) -> ShiftReport:
    """Several responses share the tests of the inputs."""
    return shift_report(domains.inputs_alone() if domains.further else domains, settings.alpha)


def _after_standards(found: Validation) -> Validation:
    """Standards map the inputs under every hypothesis that draws on the source."""
    alone = found.hypotheses[TARGET_ONLY]
    weights = dict.fromkeys(KINDS, 0.0) | {SENSORS: 1 - alone, TARGET_ONLY: alone}
    return found.replace(hypotheses=weights, assumed=max(weights, key=weights.__getitem__))


def _log_growth(source: Source, old: Floats, moved: Floats) -> float:
    """Of the error, from how far a transfer leaves the standards' predictions from the source's."""
    before, after = (source.ensemble.blend(source.encoder(rows)) for rows in (old, moved))
    return float(np.log1p((((after - before) / source.noise) ** 2).sum(1).mean()) / 2)


def _checked(model: Predictor, corrected: Corrected) -> HeldOutLabels:
    Y, predicted, noise = corrected.labelled.sample.Y, corrected.held_out, model.noise
    if noise is None:
        return HeldOutLabels(Y, predicted, None)
    mean = predicted[:, 0].clip(noise.support.low, noise.support.high)
    spread = noise.scale.spread(*noise.scale.covariates(corrected.labelled.sample.X, mean))
    return HeldOutLabels(
        Y, mean[:, None], Conditional(mean, spread, noise.residuals, noise.support)
    )


def simulated_source(
    own: OwnModel, table: Any, y: Any, settings: Settings, *, classes: bool, guess: bool,
    sample_weight: Any = None, groups: Any = None,
) -> Domains:  # fmt: skip
    """For a model without its source: the target's rows, with responses as if the model were right.

    The labels show how large its noise is. Only with `guess` may there be too few of them.
    """
    if not own.frozen or table is None:
        raise ValueError("without X, give X_target and a FrozenEstimator that is already fitted")
    if classes and y is None and not own.classes:
        raise ValueError("without source rows, y_target must show which classes there are")
    several = not classes and y is not None and has_several(y)
    rows = read_domains(
        own.inputs(table, "X_target"), np.full(len(table), np.nan) if y is None else y,
        sample_weight=sample_weight, groups=groups, classes=classes, more_classes=own.classes,
        several=several, as_target=True, names=("X_target", "y_target"),
    )  # fmt: skip
    target, rng = rows.source, np.random.default_rng(settings.seed)
    predicted = own.predict(frames.take_rows(table, target.places), rows.width, rows.classes)
    if classes:
        chances = predicted.cumsum(1) / predicted.sum(1, keepdims=True)
        imagined = (chances[:, :-1] < rng.random((len(predicted), 1))).sum(1).astype(float)
    else:
        parts = zip(rows.by_response(), predicted.T, strict=True)
        imagined = np.column_stack([_noisy(*part, settings, guess, rng) for part in parts])
        imagined = imagined if several else imagined[:, 0]
    source = Rows(target.X, imagined, own=predicted)[
        systematic_sample(len(target), _SIMULATED_ROWS)
    ]
    return replace(rows, source=source, target=target)


def _noisy(
    labelled: Domains, mean: Floats, settings: Settings, guess: bool, rng: np.random.Generator
) -> Floats:
    y = np.asarray(labelled.source.y)
    known = y == y
    if known.sum() >= FEWEST_LABELS:
        errors = (y - mean)[known]
        errors = np.abs(errors - np.median(errors))
        size = np.quantile(errors, 1 / 2 + 1 / len(errors)) / NORMAL_MAD or errors.max()
    elif guess:
        size = mean.std() / 2
    else:
        raise ValueError(
            f"without source rows, y_target needs {FEWEST_LABELS} labels of "
            f"{labelled.response_name!r} to show how large the model's errors are"
        )
    latent, support = mean + size * rng.standard_normal(len(mean)), ResponseSupport()
    if known.any():
        support = ResponseSupport.find(
            y[known], labelled.response_name, settings.kind, settings.bounds
        )
    return support.values(latent, np.full(len(mean), size))
