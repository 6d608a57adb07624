"""The target as hypotheses and corrections see it, before any of its labels is read."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._data.domains import Rows
from .._data.schema import Schema
from .._runtime.batching import systematic_sample
from .._runtime.types import Floats, Longs
from ..shift.report import ShiftReport
from .evidence import read_evidence, sensor_map
from .learners.ensemble import Ensemble
from .model import Columns, Function, Linear, Mapped, Stack, chain, constant
from .preprocessing import Encoder, Imputer, Standardiser
from .sample import distinct_rows
from .source import Source

ASSUMPTIONS = ("auto", "population", "sensors")
# That outline the margins, and on which the source's learners are run.
_MARGIN_ROWS, _PREDICTED_ROWS = 4096, 512
_HELD_WITHIN = 6.0  # standard deviations, so that a correction cannot run away
_EM_STEPS = 50
OwnPredictions = Callable[[Rows, Mapped | None], Floats]


@dataclass(frozen=True)
class Target:
    """Its *features* are the source's, and then indicators of levels and gaps that are new.

    Hypotheses read *inputs*: the features, the learners' blend after any map of sensors, and then
    each source learner's prediction. The user's own model comes last among those, followed by its
    prediction after that map.
    """

    source: Source
    encoder: Function
    origins: Longs  # the column behind each feature
    features: Floats  # of rows that stand for all
    report: ShiftReport
    assume: str
    rows: Rows  # behind `features`
    own: OwnPredictions | None

    @classmethod
    def of(
        cls, source: Source, schema: Schema, rows: Rows, report: ShiftReport, assume: str,
        own: OwnPredictions | None = None,
    ) -> Target:  # fmt: skip
        rows = rows[systematic_sample(len(rows), _MARGIN_ROWS)]
        rows = rows[np.sort(distinct_rows(rows.X, rows.weights)[0])]
        new = Encoder.fit(schema, rows.X, source.encoder)
        encoder = Stack((source.encoder, new)) if len(new.origins) else source.encoder
        origins = np.r_[source.encoder.origins, new.origins]
        return cls(
            source=source, encoder=encoder, origins=origins, features=encoder(rows.X),
            report=report, assume=assume, rows=rows, own=own,
        )  # fmt: skip

    @property
    def width(self) -> int:
        return self.features.shape[1]

    @cached_property
    def shared(self) -> Function:
        """From features or inputs to the source's features."""
        return Columns(0, self.source.features.shape[1])

    @cached_property
    def shares(self) -> Floats:
        """Of the learners in the source's prediction."""
        shares = self.source.ensemble.shares
        return shares if self.own is None else np.r_[0 * shares, [1, 0] if self.sensors else 1]

    @property
    def given(self) -> int:
        """The number of inputs that come from the user's model."""
        return (len(self.shares) - len(self.source.ensemble.shares)) * self.source.sample.Y.shape[1]

    @property
    def first_learner(self) -> int:
        """Its place among the inputs."""
        return self.width + (self.source.sample.Y.shape[1] if self.sensors else 0)

    def to_inputs(self, mapped: bool = True) -> Function:
        """From the features, followed by what is given. Unless `mapped`, that blend is left 0."""
        ensemble, d = self.source.ensemble, self.width
        blend = constant(np.zeros(self.first_learner - d))
        if self.sensors and mapped:
            blend = self.through(ensemble, self.sensors)
        parts = blend, chain(self.shared, ensemble.each), Columns(d, d + self.given)
        return Stack((Columns(0, d), *parts))

    def inputs_of(self, rows: Rows) -> Floats:
        given = self.own(rows, self.sensors_in_table) if self.own else rows.X[:, :0]
        return self.to_inputs()(np.hstack([self.encoder(rows.X), given]))

    @cached_property
    def inputs(self) -> Floats:
        return self.inputs_of(self.rows[systematic_sample(len(self.rows), _PREDICTED_ROWS)])

    @property
    def sensors_in_table(self) -> Mapped | None:
        """That map as one of the table's columns, for the user's model."""
        if self.own is None or self.sensors is None:
            return None
        return self.sensors.replace(columns=self.origins[self.sensors.columns])

    def blend(self, shares: Floats) -> Function:
        """From inputs to this weighted mean of the source's learners."""
        k = self.source.sample.Y.shape[1]
        mean = Linear(np.kron(shares[:, None], np.eye(k)).astype(float), np.zeros(k))
        return chain(Columns(self.first_learner, self.first_learner + len(shares) * k), mean)

    def learners(self, sensors: Mapped | None) -> Function:
        """From inputs to our learners' blend, with the map of sensors or without."""
        if sensors:
            return Columns(self.width, self.first_learner)
        return self.blend(self.source.ensemble.shares)

    def through(self, ensemble: Ensemble, sensors: Mapped | None = None) -> Function:
        """From inputs to the prediction of learners that read the source's features."""
        return chain(self.shared, sensors, ensemble.blend)

    @cached_property
    def standardised(self) -> Function:
        """From features or inputs to complete features, on the target's own scales."""
        scale = Standardiser.fit(self.features).with_logarithms(self.features).replace(limit=1e3)
        imputer = Imputer.fit(scale(self.features)).replace(limit=_HELD_WITHIN)
        return chain(Columns(0, self.width), scale, imputer)

    @cached_property
    def sensors(self) -> Mapped | None:
        if self.assume == "population":
            return None
        assumed = self.assume == "sensors"
        return sensor_map(self.source, self.shared(self.features), self.report, assumed)

    @cached_property
    def class_shares(self) -> Floats:
        """By EM (Saerens et al. 2002), with one independent row of prior for each class."""
        shares = before = self.source.class_shares
        chances = self.blend(self.shares)(self.inputs) + 1e-12
        prior = len(before) / np.clip(self.report.effective_rows[1], 1, len(chances))
        for _ in range(_EM_STEPS):
            ratios = shares / before
            shares = ratios * (chances.T @ (1 / (chances @ ratios))) / len(chances)
            shares = (shares + prior * before) / (1 + prior)
        return shares

    @cached_property
    def evidence(self) -> dict[str, float]:
        shares = self.class_shares if self.source.classes else None
        features = self.shared(self.features)
        predictions = self.inputs[:, self.first_learner : self.inputs.shape[1] - self.given]
        return read_evidence(self.source, features, predictions, self.report, self.sensors, shares)
