"""Version 1's regressors and classifiers, rewritten as the functions of `supervised/model.py`.

The numbers here are the constants that shaped its predictions and that its files did not hold.
Nothing is imported from the present models, so that no change to them can alter these.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np

from .._kernels import ndtri
from .codec import Node

_Fields = dict[str, Any]
_FAR = 1e9
_SMOOTHEST = 0.2


def _node(tag: str, **fields: Any) -> Node:
    return Node(tag, fields)


def _of(node: Node) -> Any:
    return SimpleNamespace(**node.fields)


def _chain(*steps: Any) -> Node:
    return _node("chain", steps=tuple(step for step in steps if step is not None))


def _sum(parts: list[Any], weights: Any = None) -> Node:
    weights = np.ones(len(parts)) if weights is None else np.array(weights, float)
    return _node("sum", parts=tuple(parts), weights=weights)


def _linear(slopes: Any, intercept: Any) -> Node:
    intercept = np.atleast_1d(np.array(intercept, float))
    return _node("linear", slopes=np.reshape(slopes, (-1, len(intercept))), intercept=intercept)


def _kernels(expansion: Node, coefficients: np.ndarray) -> Node:
    old = _of(expansion)
    coefficients = coefficients.reshape(len(coefficients), -1)
    return _node(
        "kernels", inverse_lengths=old.relevance, centres=old.centres, coefficients=coefficients
    )


def _softmax(softness: float, power: float, floor: float) -> Node:
    return _node("softmax", softness=softness, power=power, floor=floor)


def _encoder(fields: _Fields) -> Node:
    added = {
        "incomplete": fields.pop("gappy"),
        "looked_up": np.empty(0, np.int64),
        "tables": np.empty((0, 1)),
    }
    return Node("encoder", fields | added)


def _standardiser(fields: _Fields) -> Node:
    added = {"logged": fields.pop("bent"), "limit": _FAR}
    return Node("standardiser", fields | added)


def _trees(fields: _Fields) -> Node:
    """A node was four words: its column, its child, its threshold and its value."""
    nodes = fields.pop("nodes")
    bits, threshold = nodes.view(np.uint32)[:, 2], nodes.view(np.float32)[:, 2]
    complement = np.where(bits > 2**31, bits, ~(bits | 2**31)) * (threshold < np.inf)
    words, values = nodes[:, 1].astype(np.int64) << 32 | complement, nodes[:, 3:].copy()
    added = {"words": words, "splits": nodes[:, 0].copy(), "values": values.view(np.float32)}
    return Node("trees", fields | added)


def _broken_margins(points: np.ndarray) -> Node:
    d, k = len(points), max(points.shape[1], 2)
    knots = np.ones((d, k, 4))
    knots[:, :, 0], knots[:, :, 1] = points, np.linspace(-1, 1, k)
    ends, starts = (
        np.tile([1, 1, 1, 0, 0, -np.inf, np.inf], (d, 1)),
        k * np.arange(d + 1, dtype=np.int64),
    )
    return _node(
        "margin_bank", knots=knots.reshape(-1, 4), starts=starts, ends=ends, widest=np.zeros(d)
    )


def _column_map(fields: _Fields) -> Node:
    """Its broken lines become two margins that have the same scores at their knots."""
    source, target = (_broken_margins(fields[name]) for name in ("values", "knots"))
    margins = _node("margin-map", source=source, target=target, reach=1.0, slopes=fields["slopes"])
    mapped = _node(
        "mapped", columns=np.arange(len(fields["slopes"]), dtype=np.int64), margins=margins
    )
    return _chain(mapped, _node("clip", low=-_FAR, high=_FAR, softness=0.0))


def _candidate(view: Any, candidate: Any) -> Node:
    """From standardised inputs to the response's mean."""
    formula, output = _of(candidate.formula), _of(view.output)
    parts = [_linear(formula.slopes, formula.intercept)]
    if len(formula.coefficients):
        parts.append(_kernels(view.expansion, formula.coefficients))
    parts += [
        _kernels(*local) for local in zip(formula.local, formula.local_coefficients, strict=True)
    ]
    if formula.tree_share and view.trees is not None:
        parts.append(_sum([view.trees], [formula.tree_share]))
    restore = _linear(output.spread, output.centre)
    if len(output.logged):
        centre, spread = float(output.log_centre[0]), float(output.log_spread[0])
        ceiling = float(np.clip(centre + candidate.ceiling * spread, 0, 30))
        growth = _node("exp", noise=candidate.noise * spread, ceiling=ceiling)
        restore = _chain(
            _linear(spread, centre), growth, _linear(output.spread, output.centre - output.spread)
        )
    return _chain(candidate.column_map, view.filler, _sum(parts), restore)


def _scorer(view: Any, scorer: Any) -> Node:
    """From standardised inputs to the classes' probabilities."""
    parts, line, link = (
        [_linear(scorer.slopes, scorer.intercepts)],
        _of(scorer.discriminant),
        _of(scorer.link),
    )
    if scorer.discriminant_share:
        discriminant = _chain(_linear(line.slopes, line.intercepts), _softmax(0.0, 1.0, 0.0))
        parts.append(_sum([discriminant], [scorer.discriminant_share]))
    if len(scorer.coefficients):
        parts.append(_kernels(view.expansion, scorer.coefficients))
    if scorer.local is not None:
        parts.append(_kernels(scorer.local, scorer.local_coefficients))
    return _chain(
        scorer.column_map, view.filler, _sum(parts), _softmax(link.softness, link.power, 1e-5)
    )


def _weighted(views: Any, groups: Any, weights: Any, convert: Any) -> Node:
    parts = [
        _chain(view.inputs, _sum([convert(view, _of(member)) for member in group], shares))
        for view, group, shares in zip(map(_of, views), groups, weights, strict=True)
        if group
    ]
    return _sum(parts)


def _gap_draws(view: Any, encoder: Any) -> Node:
    loadings = _of(view.filler).loadings
    scores, d = ndtri((np.arange(12) + 0.5) / 12), len(loadings)
    noise = np.random.default_rng(0).permuted(np.tile(scores, (sum(loadings.shape), 1)), axis=1)
    draws = (noise[:d] + loadings @ noise[d:]).T
    origins = np.r_[encoder.numeric, encoder.level_columns, encoder.incomplete]
    columns = np.flatnonzero(~np.isin(origins, encoder.incomplete))
    return _node(
        "gap-draws",
        standardiser=view.inputs,
        imputer=view.filler,
        draws=draws / draws.std(0),
        columns=columns,
    )


def _regressor(fields: _Fields) -> Node:
    old = SimpleNamespace(**fields)
    blend, around = _of(old.blend), _of(old.surroundings)
    view, level = _of(blend.views[0]), _of(around.level)
    expansion = _of(view.expansion)
    centres = np.r_[expansion.centres, around.labelled]
    scale = _node(
        "scale-model",
        inputs=_chain(view.inputs, around.column_map, view.filler),
        level=_node("log", lowest=level.lowest, offset=level.knee),
        roughness=_chain(around.roughness, _node("log", lowest=_SMOOTHEST - 1, offset=_SMOOTHEST)),
        novelty=_node(
            "nearest-distance",
            inverse_lengths=expansion.relevance,
            centres=centres,
            usual=around.usual,
        ),
        coefficients=old.spread + np.array([old.spread[2] * np.log(_SMOOTHEST), 0, 0]),
        growth=0.25,
        gaps=_gap_draws(view, _of(old.encoder)),
    )
    axes = {"knot_scores": (2.5, 41), "grid": (2.5, 81), "nodes": (6, 193)}
    residuals = old.response.fields | {
        name: np.linspace(-end, end, n) for name, (end, n) in axes.items()
    }
    line = -np.inf, np.inf
    support = _node(
        "response-support",
        low=line[0],
        high=line[1],
        softness=0.0,
        whole=False,
        levels=None,
        bounds=line,
        log_unseen=-7.0,
    )
    noise = _node("noise", scale=scale, residuals=Node("residuals", residuals), support=support)
    return _predictor(
        old, _weighted(blend.views, blend.candidates, blend.weights, _candidate), noise
    )


def _classifier(fields: _Fields) -> Node:
    old = SimpleNamespace(**fields)
    return _predictor(old, _weighted(old.views, old.scorers, old.weights, _scorer), None)


def _predictor(old: Any, function: Node, noise: Node | None) -> Node:
    return _node(
        "predictor",
        encoder=old.encoder,
        function=function,
        noise=noise,
        validation=old.validation,
        shift=old.shift,
        thresholds=None,
        given=0,
        sensors=None,
    )


# Records that are not named here are read by those that hold them. A kept source keeps its rows.
STEPS: dict[str, Any] = {
    "regression.encoder": _encoder,
    "regression.scale": _standardiser,
    "regression.filler": lambda fields: Node("imputer", fields | {"limit": 1e4}),
    "regression.trees": _trees,
    "regression.column-map": _column_map,
    "regression.validation": lambda fields: Node("validation", fields | {"typical": True}),
    "regression.joint": lambda fields: Node("vine-regression", fields),
    "regression.mixture": _regressor,
    "classes.mixture": _classifier,
    "regression.source": lambda fields: fields["kept"],
    "classes.source": lambda fields: fields["kept"],
}
