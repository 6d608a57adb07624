"""Ridge regression, with the penalty chosen by exact held-out error."""

from typing import NamedTuple

import numpy as np

from .._runtime.types import Flags, Floats, Longs
from .algebra import over_rows, principal_axes

_PENALTIES = 3 * np.logspace(-7, 2, 19)  # in units of the mean eigenvalue
_CAUTION = 6  # the log of what a held-out loss is multiplied by, if it rests on one residual
_FOLD_PENALTIES = 4  # tried with folds: leave-one-out's choice, and larger ones


class Line(NamedTuple):
    intercept: Floats  # outputs
    slopes: Floats  # d x outputs
    held_out: Floats  # n x outputs
    penalty: float
    freedom: float  # the trace of the hat matrix


class Ridge:
    """One eigendecomposition of a weighted design, which serves any response and penalty."""

    def __init__(self, Z: Floats, weights: Floats | None = None) -> None:
        weights = np.ones(len(Z)) if weights is None else weights
        self._roots, self._shares = np.sqrt(weights)[:, None], weights / weights.sum()
        self.centre = self._shares @ Z
        design, varies = np.empty(Z.shape), np.zeros(Z.shape[1], bool)

        def weigh(rows: slice) -> Flags:
            np.subtract(Z[rows], self.centre, out=design[rows])
            design[rows] *= self._roots[rows]
            return np.asarray(design[rows].any(0))

        def rotate(rows: slice) -> None:  # in place, to touch no new memory
            self._scores[rows] = design[rows] @ self.axes

        varies = sum(over_rows(weigh, *Z.shape), varies)
        self.spectrum, self.axes = principal_axes(design)
        self._scores = design[:, : len(self.spectrum)]
        list(over_rows(rotate, *Z.shape))
        rank = max(min(len(Z), int(np.count_nonzero(varies))), 1)
        self._penalties = _PENALTIES * (self.spectrum.sum() / rank or 1.0)

    def fit(self, Y: Floats, folds: Longs | None = None) -> Line:
        """Rows are held out by `folds`, or one at a time. All outputs share one penalty."""
        level = self._shares @ Y
        response = (Y - level) * self._roots
        along = self._scores.T @ response
        damping = 1 / (self.spectrum[:, None] + self._penalties)
        freedom = np.empty((len(Y), len(self._penalties)))

        def residuals(k: int) -> Floats:
            return response - self._scores @ (along * damping[:, k, None])

        def held_out_losses(rows: slice) -> Floats:
            scores = self._scores[rows]
            freedom[rows] = np.maximum(1 - self._shares[rows, None] - scores**2 @ damping, 1e-12)
            errors = (
                (y[:, None] - scores @ (a[:, None] * damping)) / freedom[rows]
                for y, a in zip(response[rows].T, along.T, strict=True)
            )
            return np.sum([(own**2).sum(0) for own in errors], axis=0)

        losses = sum(over_rows(held_out_losses, *self._scores.shape))
        # Near interpolation, all held-out errors follow a few residuals, and may be small by luck.
        left, null = damping * self._penalties, max(len(Y) - 1 - len(damping), 0)
        residual_count = ((left**2).sum(0) + null) ** 2 / ((left**4).sum(0) + null + 1e-300)
        losses = losses * np.exp(_CAUTION / np.maximum(residual_count, 1))
        best = int(np.argmin(losses)) if len(Y) > 2 else len(self._penalties) - 1
        errors = residuals(best) / freedom[:, best, None]
        if folds is not None:
            tried = range(best, len(self._penalties), 2)[:_FOLD_PENALTIES]
            by_penalty = self._without_folds([residuals(k) for k in tried], tried, folds)
            choice = int(np.argmin((by_penalty**2).sum((1, 2))))
            best, errors = tried[choice], by_penalty[choice]
        slopes = self.axes @ (along * damping[:, best, None])
        held_out = Y - errors / self._roots
        penalty, trace = float(self._penalties[best]), float(self.spectrum @ damping[:, best])
        return Line(level - self.centre @ slopes, slopes, held_out, penalty, trace)

    def slopes(self, Y: Floats, penalty: float) -> Floats:
        along = self._scores.T @ (Y * self._roots)
        return self.axes @ (along / (self.spectrum + penalty)[:, None])

    def weights_at(self, point: Floats, penalty: float) -> Floats:
        """Each row's weight in the prediction at `point`. They add up to 1."""
        along = (point - self.centre) @ self.axes / (self.spectrum + penalty)
        return self._shares + self._roots[:, 0] * (self._scores @ along)

    def _without_folds(self, residuals: list[Floats], tried: range, folds: Longs) -> Floats:
        """Each penalty's residuals with a fold left out: (I - H_ff)^-1 r_f, or by Woodbury."""
        errors = np.array(residuals)
        for fold in np.unique(folds):
            rows = np.flatnonzero(folds == fold)
            part = np.column_stack([self._scores[rows], np.sqrt(self._shares[rows])])
            gram = part.T @ part if part.shape[1] < len(rows) else None
            for own, k in zip(errors, tried, strict=True):
                scales = np.r_[self.spectrum + self._penalties[k], 1] * (1 + 1e-10)
                if gram is None:
                    own[rows] = np.linalg.solve(
                        np.eye(len(rows)) - part / scales @ part.T, own[rows]
                    )
                else:
                    own[rows] += part @ np.linalg.solve(np.diag(scales) - gram, part.T @ own[rows])
        return errors
