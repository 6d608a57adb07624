"""Gradient descent on the priors, through a PyTorch twin of `supervised.weighting.weigh`.

The loss is the log of a case's test error over the unadapted model's, and more where that is harm,
or where the labels alone do better.
"""

from collections import defaultdict
from collections.abc import Callable, Collection

import numpy as np
import torch
from sklearn.linear_model import QuantileRegressor
from torch import Tensor

from vineshift.supervised import weighting
from vineshift.supervised.averaging import CLASS_SOFTNESS
from vineshift.supervised.class_sets import LEAST_IMPURITY, impurity
from vineshift.supervised.priors import Priors

from .cases import Unlabelled, WithLabels

_SETTINGS = 12
_TOLERATED = 0.02  # harm, as a log ratio
_TOLERATED_BEHIND = 0.15  # likewise, against a fit to the labels alone
_HARM = 0.7  # its extra weight
_DECAY = 3e-4
_CAUTION = 0.65  # the quantile of the growth of errors that is expected
_ABSENT = -1e4
_ALONE_BEHIND = 2  # the log weight of "pooled" over that of "target", for classes
_SIZE_OF_SHIFT = "margins", "disagreement"  # the evidence that the settings' weights follow
# How often each number of labels is drawn, and how many cases a step.
_COUNTS = {
    1: (0.3, 32),
    2: (0.3, 32),
    3: (0.4, 32),
    5: (1, 32),
    10: (3, 32),
    20: (1.2, 24),
    40: (3, 16),
    80: (0.9, 6),
    160: (1.5, 4),
    320: (0.25, 2),
}


def _descend(groups: list[dict], loss: Callable[[], Tensor], steps: int) -> None:
    optimiser = torch.optim.Adam(groups, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        optimiser.zero_grad()
        loss().backward()
        torch.nn.utils.clip_grad_norm_([p for group in groups for p in group["params"]], 0.3)
        optimiser.step()
        schedule.step()


def _stacked(values: list) -> Tensor:
    return torch.tensor(np.array(values), dtype=torch.float64)


def unlabelled_ratios(cases: list[Unlabelled], names: list[str]) -> Callable[[Tensor], Tensor]:
    """From hypotheses x evidence, to each case's log ratio. The first hypothesis is the source."""
    errors = [
        np.array([c.errors.get(name, c.errors["source"]).ravel() for name in names]) for c in cases
    ]
    moments = _stacked(
        [e @ e.T / len(c.errors["source"]) + c.floor for c, e in zip(cases, errors, strict=True)]
    )
    absent = _stacked([[0 if name in c.errors else _ABSENT for name in names] for c in cases])
    evidence = _stacked([list(c.evidence.values()) for c in cases])

    def ratios(table: Tensor) -> Tensor:
        weights = torch.softmax(evidence @ table.T + absent, 1)
        return torch.log(torch.einsum("ca,cab,cb->c", weights, moments, weights) / moments[:, 0, 0])

    return ratios


def fit_unlabelled(
    cases: list[Unlabelled], without: Collection[str]
) -> dict[str, dict[str, float]]:
    names = ["source", *sorted({name for c in cases for name in c.errors} - {"source", *without})]
    pieces, ratios = list(cases[0].evidence), unlabelled_ratios(cases, names)
    free = _stacked(
        [
            [name != "source" and piece not in (*without, "serial") for piece in pieces]
            for name in names
        ]
    )
    table, weights = torch.zeros_like(free), _stacked([c.weight for c in cases])
    table[:, 0] = -2
    table.requires_grad_()

    def loss() -> Tensor:
        found = ratios(table * free)
        harm = _HARM * torch.relu(found - _TOLERATED)
        return (weights * (torch.asinh(found) + harm)).mean() + _DECAY * (table[:, 1:] ** 2).sum()

    _descend([{"params": [table], "lr": 0.03}], loss, 1500)
    rows = zip(names, (table * free).tolist(), strict=True)
    return {
        name: {piece: value for piece, value in zip(pieces, row, strict=True) if value}
        for name, row in rows
        if name != "source"
    }


def fit_log_error(cases: list[Unlabelled], priors: Priors) -> dict[str, float]:
    """Of how much larger errors were than the source expected."""
    logs = []
    for case in cases:
        chances = np.exp(weighting.log_priors(list(case.errors), case.evidence, priors))
        errors = np.average(list(case.errors.values()), axis=0, weights=chances)
        if case.spreads is not None:
            logs.append(np.log(np.mean(np.abs(errors[:, 0]) / case.spreads)))
            continue
        errors = errors * case.noise  # positive for the true class alone
        expected = impurity(np.where(errors > 0, 1 - errors, -errors))
        logs.append(np.log((errors.max(1).mean() + LEAST_IMPURITY) / (expected + LEAST_IMPURITY)))
    return _quantile_line([case.left for case in cases], logs, cases)


def fit_log_optimism(cases: list[WithLabels], priors: Priors) -> dict[str, float]:
    """Of how much larger errors on the test rows were than held-out ones."""
    cases, logs = (
        [c for c in cases if 5 <= len(c.problem.weights) <= 160 and not c.problem.atypical],
        [],
    )
    for case in cases:
        found, growth = (
            weighting.weigh(case.problem, priors),
            1 + priors.modulation * (case.noise_sizes - 1),
        )
        change = growth[:, None] * (np.array(list(case.cross_grams.values())) @ found.duals).sum(0)
        errors = np.abs(np.tensordot(found.weights.sum(0), case.errors, 1) - change)[:, 0]
        held_out = np.average(
            np.abs(found.errors[:, 0]) / case.problem.noise_sizes, weights=case.problem.weights
        )
        logs.append(np.log(np.mean(errors / case.noise_sizes) / (held_out + 1e-12)))
    pieces = [
        {
            "constant": 1,
            "serial": c.problem.evidence["serial"],
            "few": len(c.problem.weights) ** -0.5,
        }
        for c in cases
    ]
    return _quantile_line(pieces, logs, cases)


def _quantile_line(
    pieces: list[dict[str, float]], logs: list[float], cases: list
) -> dict[str, float]:
    """A little above the median, since too narrow an interval costs more than too wide a one."""
    line = QuantileRegressor(quantile=_CAUTION, alpha=5e-4, fit_intercept=False)
    line.fit([list(row.values()) for row in pieces], logs, [case.weight for case in cases])
    return dict(zip(pieces[0], line.coef_.tolist(), strict=True))


def _labels_alone(case: WithLabels) -> float:
    """Their log ratio to the unadapted model."""
    if weighting.ALONE not in case.problem.names:
        return np.inf
    losses = (case.errors**2).sum(2).mean(1) + case.floor
    return float(np.log(losses[case.problem.names.index(weighting.ALONE)] / losses[0]))


class Twin:
    """The labelled rule, for batches of cases with as many labels each."""

    def __init__(self, cases: list[WithLabels], classes: bool, without: Collection[str]) -> None:
        self.classes, self.terms = classes, [t for t in cases[0].cross_grams if t not in without]
        self.names = [
            "source",
            *sorted({name for c in cases for name in c.problem.names} - {"source", *without}),
        ]
        self.pieces = [piece for piece in _SIZE_OF_SHIFT if piece not in without]
        torch.manual_seed(0)
        shape, level = (_SETTINGS, len(self.terms)), torch.linspace(-5, 1.5, _SETTINGS)[:, None]
        variances = level + 4 * (torch.rand(shape) - 0.7) - 4 * (torch.rand(shape) < 0.4)
        variances[:, 0] = level[:, 0] + 1 + 4 * torch.rand(_SETTINGS)
        variances[-3:, 1] += 3
        self.tables = {
            "log_variances": variances,
            "signal_powers": 2 * torch.rand(_SETTINGS) - 1,
            "noise_powers": 2 * torch.rand(_SETTINGS) - 1,
            "log_noises": torch.zeros(_SETTINGS),
            "setting_log_weights": torch.zeros(3, _SETTINGS) - torch.tensor([[0], [2], [2]]),
            "setting_slopes": torch.zeros(len(self.pieces), _SETTINGS),
            "labelled_log_weights": torch.zeros(len(self.names), 2),
        }
        starts = {
            "carry_over": 0.5,
            "temper": [-0.5, -0.3, 0],
            "freedom": 1.2,
            "optimism": 0.7,
            "modulation": 0,
            "selection": 1.5,
            "atypical_penalty": 3,
        }
        self.numbers = {name: _stacked(value) for name, value in starts.items()}
        for group in (self.tables, self.numbers):
            group.update({name: value.double().requires_grad_() for name, value in group.items()})

    def values(self) -> dict[str, Tensor]:
        raw = self.tables | self.numbers
        if set(weighting.OWN_UNITS) <= set(self.names):
            # Once the source's units are given up, only the labels say whether its relation holds.
            first, second = map(self.names.index, weighting.OWN_UNITS)
            lines, rows = raw["labelled_log_weights"].clone(), raw["setting_log_weights"]
            lines[second] = lines[first]
            rows = torch.cat([rows[:1], rows[1:].log_softmax(1)])
            raw |= {"labelled_log_weights": lines, "setting_log_weights": rows}
        elif {weighting.ALONE, "pooled"} <= set(self.names):
            # Few simulated shifts of classes need the labels alone, but some real ones do.
            lines, rows = raw["labelled_log_weights"].clone(), raw["setting_log_weights"]
            pooled = raw["labelled_log_weights"][self.names.index("pooled")]
            lines[self.names.index(weighting.ALONE)] = pooled - _stacked([_ALONE_BEHIND, 0])
            raw |= {"labelled_log_weights": lines, "setting_log_weights": rows[[0, 0, 0]]}
        positive = {name: raw[name].exp() for name in ("freedom", "selection", "optimism")}
        return (
            raw
            | positive
            | {
                "modulation": raw["modulation"].sigmoid(),
                **{name: 2 * raw[name].sigmoid() for name in ("signal_powers", "noise_powers")},
            }
        )

    def fitted(self) -> dict[str, object]:
        """As `Priors` names them."""
        values = {name: value.detach().numpy() for name, value in self.values().items()}
        values["log_variances"] = dict(zip(self.terms, values["log_variances"].T, strict=True))
        values["setting_slopes"] = dict(zip(self.pieces, values["setting_slopes"], strict=True))
        by_name = dict(zip(self.names, values["labelled_log_weights"], strict=True))
        # No case has several sources. One of them starts with a little less weight than all.
        # None has a user's model either, beside which our learners start level.
        return values | {
            "labelled_log_weights": by_name
            | {"one source": by_name["source"] - [1, 0], "built in": by_name["source"]}
        }

    def fit(self, cases: list[WithLabels], steps: int) -> None:
        by_count, rng = defaultdict(list), np.random.default_rng(0)
        for case in cases:
            if len(case.problem.weights) in _COUNTS:  # copies among the labels give other counts
                by_count[len(case.problem.weights)].append(case)
        odds = np.array([_COUNTS[count][0] for count in by_count])

        def loss() -> Tensor:
            count = rng.choice(list(by_count), p=odds / odds.sum())
            batch = [
                by_count[count][k]
                for k in rng.integers(len(by_count[count]), size=_COUNTS[count][1])
            ]
            ratios, weights = self.ratios(batch), _stacked([case.weight for case in batch])
            behind = ratios - _stacked([_labels_alone(case) for case in batch])
            harm = torch.relu(ratios - _TOLERATED) + 2 * torch.relu(behind - _TOLERATED_BEHIND)
            decay = (self.tables["setting_slopes"] ** 2).sum()
            return (weights * (ratios + _HARM * harm)).mean() + _DECAY * decay

        _descend(
            [
                {"params": list(self.tables.values()), "lr": 0.07},
                {"params": list(self.numbers.values()), "lr": 0.02},
            ],
            loss,
            steps,
        )

    def ratios(self, batch: list[WithLabels]) -> Tensor:
        m, k = min(len(c.truth) for c in batch), max(c.truth.shape[1] for c in batch)
        places = [
            [c.problem.names.index(name) if name in c.problem.names else 0 for name in self.names]
            for c in batch
        ]

        def padded(arrays: list[np.ndarray]) -> Tensor:
            return _stacked(
                [np.pad(a, [(0, 0)] * (a.ndim - 1) + [(0, k - a.shape[-1])]) for a in arrays]
            )

        residuals = padded([c.problem.residuals[own] for c, own in zip(batch, places, strict=True)])
        errors = padded([c.errors[own, :m] for c, own in zip(batch, places, strict=True)])
        log_priors = _stacked(
            [c.problem.log_priors[own] for c, own in zip(batch, places, strict=True)]
        )
        weights, duals = self.weigh([c.problem for c in batch], residuals, log_priors)
        cross = _stacked([[c.cross_grams[t][:m] for t in self.terms] for c in batch])
        growth = 1 + self.values()["modulation"] * (
            _stacked([c.noise_sizes[:m] for c in batch]) - 1
        )
        left = torch.einsum("ch,chmk->cmk", weights.sum(1), errors) - growth[..., None] * (
            cross @ duals
        ).sum(1)
        if self.classes:
            truth, noise = (
                padded([c.truth[:m] for c in batch]),
                _stacked([c.noise for c in batch])[:, None, None],
            )
            real = padded([np.ones((1, c.truth.shape[1])) for c in batch])
            chances = (
                torch.nn.functional.softplus(
                    ((truth - left) * noise / CLASS_SOFTNESS).clip(min=-30)
                )
                * real
            )
            left = truth - chances / chances.sum(2, keepdim=True) / noise
        floor = m * _stacked([c.floor for c in batch])
        return torch.log(
            ((left**2).sum((1, 2)) + floor) / ((errors[:, 0] ** 2).sum((1, 2)) + floor)
        )

    def weigh(
        self, problems: list[weighting.Problem], residuals: Tensor, log_priors: Tensor
    ) -> tuple[Tensor, Tensor]:
        p, (cases, count, n, k) = self.values(), residuals.shape
        sizes, weights, atypical, signal = (
            _stacked([getattr(q, name) for q in problems])
            for name in ("noise_sizes", "weights", "atypical", "signal")
        )
        signal = (
            signal.clip(*weighting.SIGNAL_RANGE).log()[:, None, None] * p["signal_powers"][:, None]
        )
        variances = (p["log_variances"] + signal).exp().clip(max=weighting.LARGEST_VARIANCE)
        growth = 1 + p["modulation"] * (sizes - 1)
        covariances = torch.einsum(
            "cst,ctij->csij",
            variances,
            _stacked([[q.grams[t] for t in self.terms] for q in problems]),
        )
        bias = (
            p["selection"]
            * atypical[:, None, None]
            * _stacked([q.grams["offset"] + q.grams["gain"] for q in problems])
        )
        bias = bias + _stacked([q.shared_noise + np.zeros((n, n)) for q in problems])
        noise = (
            sizes[:, None] ** p["noise_powers"][:, None] / weights[:, None]
            + variances.sum(2, keepdim=True) / weighting.LARGEST_VARIANCE
        )
        roots = torch.linalg.cholesky(
            covariances * (growth[:, :, None] * growth[:, None])[:, None]
            + bias[:, None]
            + torch.diag_embed(noise)
        )
        flat = residuals.permute(0, 2, 1, 3).reshape(cases, 1, n, -1)
        solved = torch.cholesky_solve(flat, roots)
        squares = (solved * flat).reshape(cases, -1, n, count, k).sum((2, 4))

        if {weighting.ALONE, weighting.RESCALED} <= set(self.names):
            charges = p["optimism"] / n * squares[..., self.names.index(weighting.RESCALED), None]
            squares = squares + torch.where(
                torch.tensor([name == weighting.ALONE for name in self.names]), charges, 0
            )

        at, rescaled = (
            _stacked([1, np.log(n / weighting.REFERENCE_LABELS)]),
            torch.tensor([name in weighting.OWN_UNITS and k == 1 for name in self.names]),
        )
        prior = p["labelled_log_weights"] @ at + p["carry_over"] * log_priors.clip(
            *weighting.CARRIED_RANGE
        )
        prior = prior - rescaled * p["atypical_penalty"] * atypical[:, None]
        prior = prior + _stacked(
            [[0 if name in q.names else _ABSENT for name in self.names] for q in problems]
        )
        own = (
            torch.einsum("chnk,cn->ch", residuals**2, weights / weights.sum(1, keepdim=True))
            + 1e-100
        )
        own = own[:, None] / (1 + variances[:, :, 1:].sum(2, keepdim=True))
        scales = p["freedom"] * torch.where(rescaled, own, p["log_noises"].exp()[:, None])
        logs = (p["freedom"] * scales.log() - (n + p["freedom"]) * (squares + scales).log()) / 2
        logs = logs - roots.diagonal(dim1=2, dim2=3).log().sum(2)[..., None]
        outputs = _stacked([max(q.residuals.shape[2] - 1, 1) for q in problems]).log()
        logs = (
            prior[:, None]
            + p["setting_log_weights"][weighting.setting_rows(self.names)].T
            + (p["temper"][:2] @ at + p["temper"][2] * outputs).exp()[:, None, None] * logs
        )
        evidence = _stacked([[q.evidence[piece] for piece in self.pieces] for q in problems])
        logs = logs + (evidence @ p["setting_slopes"])[..., None]
        posterior = torch.softmax(logs.reshape(cases, -1), 1).reshape(logs.shape)
        duals = torch.einsum(
            "cst,csh,csnhk->ctnk", variances, posterior, solved.reshape(cases, -1, n, count, k)
        )
        return posterior, duals * growth[:, None, :, None]
