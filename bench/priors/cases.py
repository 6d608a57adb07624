"""Each simulated shift as the pipeline sees it, with what it needs to score any priors."""

import pickle
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vineshift._data.domains import Domains, Rows, read_domains
from vineshift._runtime.blas import thread_limits
from vineshift.shift.detect import shift_report
from vineshift.supervised.averaging import Average, Labelled
from vineshift.supervised.fit import Settings, SourceFit, learn_source
from vineshift.supervised.priors import Priors
from vineshift.supervised.target import Target
from vineshift.supervised.weighting import RESCALED, Problem

from .shifts import Shift, label_sets, simulate

_TEST_ROWS = 128
_INVENTED_WEIGHT = 0.5  # of a shift that was made up rather than found


class Unlabelled(NamedTuple):
    table: str
    weight: float
    evidence: dict[str, float]
    errors: dict[str, np.ndarray]  # of each hypothesis on the test rows, over the source's noise
    floor: float  # a loss too small to matter, likewise
    spreads: np.ndarray | None  # that the source expects of those errors
    noise: float
    left: dict[str, float]  # the evidence once the map of the inputs is allowed for


class WithLabels(NamedTuple):
    table: str
    weight: float
    problem: Problem
    cross_grams: dict[str, np.ndarray]  # test rows x labelled rows
    noise_sizes: np.ndarray
    errors: np.ndarray  # hypotheses x test rows x k, over the source's noise
    truth: np.ndarray  # likewise
    noise: float
    floor: float


class Case:
    def __init__(self, shift: Shift, priors: Priors, cache: Path) -> None:
        """The fitted source is kept at `cache`, so delete that after changing a learner."""
        self.shift, self.priors = shift, priors
        with warnings.catch_warnings(action="ignore"):
            self.domains: Domains = read_domains(
                shift.X_source, shift.y_source, X_target=shift.X_target, classes=shift.classes
            )
            X_test = self.domains.schema.encode(shift.X_test)
        if not cache.exists():
            cache.write_bytes(pickle.dumps(learn_source(self.domains, Settings())))
        self.learned: SourceFit = pickle.loads(cache.read_bytes())
        source, report = self.learned.source, shift_report(self.domains, 0.05)
        self.target = Target.of(source, self.domains.schema, self.domains.target, report, "auto")
        self.prior = Average.without_labels(self.target, priors)
        self.inputs = self.target.to_inputs()(self.target.encoder(X_test))
        self.truth = self._responses(shift.y_test) / source.noise
        invented = (
            "made up" in shift.table
            or "response" in shift.kind
            or shift.kind.startswith("random sensors")
        )
        self.weight = _INVENTED_WEIGHT if invented else 1.0
        self.floor = 0.003 / source.noise**2 if shift.classes else 0.0

    def _responses(self, y: np.ndarray) -> np.ndarray:
        classes = self.domains.classes
        return y[:, None].astype(float) if classes is None else 1.0 * (y[:, None] == classes.levels)

    def unlabelled(self) -> Unlabelled:
        noise, calibration, spreads = self.learned.source.noise, self.learned.calibration, None
        errors = {
            h.name: self.truth - h.function(self.inputs) / noise for h in self.prior.hypotheses
        }
        if calibration is not None:
            scale = calibration.noise.scale
            scale = scale.replace(inputs=self.prior.mapped(scale.inputs))
            covariates = scale.covariates(self.inputs, self.prior.function(self.inputs)[:, 0])
            spreads = scale.spread(*covariates) * calibration.sizes.mean() / noise
        return Unlabelled(
            self.shift.table,
            self.weight,
            self.target.evidence,
            errors,
            self.floor,
            spreads,
            noise,
            self.prior.evidence,
        )

    def with_labels(self, rows: np.ndarray) -> WithLabels:
        Y, noise = self._responses(self.shift.y_target[rows]), self.learned.source.noise
        y = Y.argmax(1).astype(float) if self.shift.classes else Y[:, 0]
        given = Rows(self.domains.target.X[rows], y)
        labelled = Labelled(self.prior, given, self.priors, self.learned.tail)
        Y = labelled.sample.Y
        problem, correction = labelled.problem(labelled.sample.weights), labelled.correction
        inputs, truth = labelled.anchored(self.inputs[:_TEST_ROWS]), self.truth[:_TEST_ROWS]
        predictions = [h.function(inputs) for h in labelled.hypotheses]
        if RESCALED in problem.names:
            predictions.append(np.average(Y, axis=0, weights=problem.weights) + 0 * truth)
        grams = correction.cross_grams(inputs, correction.terms).astype("f4")
        cross = dict(zip(correction.terms, grams, strict=True))
        return WithLabels(
            table=self.shift.table, weight=self.weight, problem=problem, cross_grams=cross,
            noise_sizes=correction.noise_size(inputs)[:, 0],
            errors=truth - np.array(predictions) / noise,
            truth=truth, noise=noise, floor=self.floor,
        )  # fmt: skip


def unlabelled_case(seed: int, classes: bool, priors: Priors, folder: Path) -> list[Unlabelled]:
    with thread_limits(1):
        return [Case(simulate(seed, classes), priors, folder / f"{classes}-{seed}").unlabelled()]


def labelled_cases(seed: int, classes: bool, priors: Priors, folder: Path) -> list[WithLabels]:
    with thread_limits(1):
        case = Case(simulate(seed, classes), priors, folder / f"{classes}-{seed}")
        return [case.with_labels(rows) for rows in label_sets(case.shift, seed)]
