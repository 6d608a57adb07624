"""Unordered levels as indicators, or in an order in which a copula can see their dependence."""

from dataclasses import replace

import numpy as np

from .._runtime.batching import systematic_sample
from .._runtime.types import Floats
from .domains import Domains
from .schema import Schema

_MOST_ROWS = 20_000
_INDICATORS = 6  # commonest levels of another category column that serve as features
_LEAST_ROWS = 5  # a rarer level's own rows would decide its place, and then vouch for it


def commonest(codes: Floats, most: int, weights: Floats | None = None) -> Floats:
    """The codes of up to `most` levels that occur, the commonest first."""
    present = codes == codes
    counts = np.bincount(
        codes[present].astype(np.int64), None if weights is None else weights[present]
    )
    return np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts))].astype(float)


def indicators(codes: Floats, levels: Floats) -> Floats:
    """One-hot rows: n x levels. A gap or another level has none set."""
    return (codes[:, None] == levels).astype(float)


def order_levels(values: Floats, schema: Schema, weights: Floats | None) -> tuple[Floats, Schema]:
    """Recode unordered levels along the main direction in which other columns separate them."""
    nominal = [c for c in schema.categories if not c.ordered and len(c.levels) > 2]
    if not nominal or len(schema.names) == 1:
        return values, schema
    rows = np.arange(len(values)) if weights is None else np.flatnonzero(weights)
    rows = rows[systematic_sample(len(rows), _MOST_ROWS)]
    sample, weights = values[rows], np.ones(len(rows)) if weights is None else weights[rows]
    weights = weights / max(weights.min(), weights.mean() / 4)  # in units of about one row
    owners, features = _features(sample, schema, weights)
    values, categories = np.array(values), dict(schema.category_of)
    for category in nominal:
        j, k = category.column, len(category.levels)
        codes = np.nan_to_num(sample[:, j], nan=k).astype(int)
        order = np.argsort(_places(codes, k, features[owners != j], weights), kind="stable")
        recode = np.append(np.argsort(order), np.nan)
        values[:, j] = recode[np.nan_to_num(values[:, j], nan=k).astype(int)]
        categories[j] = category.replace(levels=tuple(category.levels[i] for i in order))
    return values, schema.replace(categories=tuple(categories.values()))


def with_ordered_levels(domains: Domains) -> Domains:
    """`order_levels` on both domains pooled, so that the order favours neither in a shift test."""
    if not domains.schema.categories:
        return domains
    sides = [side for side in (domains.source, domains.target) if side is not None]
    weights = np.concatenate([np.ones(len(s)) if s.weights is None else s.weights for s in sides])
    values, schema = order_levels(np.concatenate([s.X for s in sides]), domains.schema, weights)
    n = len(domains.source)
    target = None if domains.target is None else replace(domains.target, X=values[n:])
    return replace(
        domains, schema=schema, source=replace(domains.source, X=values[:n]), target=target
    )


def _features(sample: Floats, schema: Schema, weights: Floats) -> tuple[np.ndarray, Floats]:
    """(column of origin, standardised values) for each feature; a gap is 0."""
    owners, features = [], []
    for j, x in enumerate(sample.T):
        present, category = ~np.isnan(x), schema.category_of.get(j)
        if not weights[present].any():
            continue
        raw = [x[present]]
        if category and not category.ordered:
            raw = list(indicators(x[present], commonest(x, _INDICATORS, weights)).T)
        for feature in raw:
            centred = feature - np.average(feature, weights=weights[present])
            spread = np.average(np.abs(centred), weights=weights[present]) or 1.0
            features.append(np.zeros(len(x)))
            features[-1][present] = np.clip(centred / spread, -4, 4)
            owners.append(j)
    return np.array(owners), np.array(features).reshape(len(owners), len(sample))


def _places(codes: np.ndarray, k: int, features: Floats, weights: Floats) -> Floats:
    mass = np.bincount(codes, weights, k + 1)[:k]
    sums = np.array([np.bincount(codes, weights * x, k + 1)[:k] for x in features]).reshape(-1, k)
    common = mass > _LEAST_ROWS
    contrasts = np.where(common, sums / np.sqrt(mass.clip(1e-300)), 0)
    contrasts = contrasts[(contrasts**2).sum(axis=1) > 4 * common.sum()]
    if not len(contrasts):
        return np.zeros(k)
    places = np.linalg.svd(contrasts, full_matrices=False)[2][0] / np.sqrt(mass.clip(1e-12))
    places = np.where(common, places, 0)
    return np.round(places / places[np.abs(places).argmax()], 9)
