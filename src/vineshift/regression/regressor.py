"""Fitting a regressor by any method, and adapting a fitted one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._data.domains import Domains, Rows
from .._data.schema import Schema
from .._io.records import Record, expect
from .._recipe import Recipe
from ..adaptation.sources import SourceRows
from ..shift.detect import shift_report
from .fitting import adapted, plain
from .joint import Joint
from .mixture import Mixture
from .source import Source, fit_source
from .summary import thinned

_MOST_TARGET_ROWS = 20_000  # unlabelled; more would not sharpen a margin


class Regression(Record, tag="regression"):
    schema: Schema
    response_name: str
    model: Mixture | Joint

    def check(self) -> None:
        expect(self.model.n_inputs == len(self.schema.names), "columns")


@dataclass(frozen=True)
class Settings:
    recipe: Recipe
    alpha: float
    assume: str
    seed: int
    response_name: str


def fit_regression(
    domains: Domains, settings: Settings, source: Source | None = None
) -> tuple[Regression, Source | SourceRows]:
    """The model, and what adapting it to another target needs. A fitted `source` is reused."""
    schema, target, name = domains.schema, domains.target, settings.response_name
    if settings.recipe.method != "auto":
        joint = Joint.fit(domains, settings.recipe, settings.alpha)
        return Regression(schema, name, joint), SourceRows.of(schema, domains.source)
    linked = settings.recipe.max_trees != 0
    if target is not None:
        target, labelled = thinned_target(target, settings.seed)
    if source is None:
        source = fit_source(
            schema, thinned_source(domains.source, settings.seed), target, settings.seed
        )
    if target is None:
        return Regression(schema, name, plain(source, linked)), source
    report = shift_report(domains, settings.alpha)
    model = adapted(source, target, labelled, report, settings.assume, linked)
    return Regression(schema, name, model), source


def thinned_source(rows: Rows, seed: int) -> Rows:
    """The labelled rows that the summaries will use."""
    assert rows.y is not None
    known = np.flatnonzero(~np.isnan(rows.y))
    return rows[thinned(known, rows.X.shape[1], np.random.default_rng(seed))]


def thinned_target(rows: Rows, seed: int) -> tuple[Rows, Rows]:
    """The rows that will outline the target, and those of them that have a label."""
    assert rows.y is not None
    rng, known = np.random.default_rng(seed), ~np.isnan(rows.y)
    places, d = np.arange(len(rows)), rows.X.shape[1]
    labelled = thinned(places[known], d, rng)
    others = thinned(places[~known], d, rng, _MOST_TARGET_ROWS)
    return rows[np.sort(np.r_[labelled, others])], rows[labelled]
