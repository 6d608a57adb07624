"""From least-squares scores of the classes to their probabilities."""

import numpy as np

from ..._runtime.batching import systematic_sample
from ..._runtime.types import Floats
from ..model import Softmax

_SOFTNESSES = (0.01, 0.05, 0.25)
POWERS = 2.0 ** np.arange(-2, 5, 0.25)
_JUDGED_CELLS = 8000


def best_link(
    scores: Floats, Y: Floats, weights: Floats, softnesses: tuple[float, ...] = _SOFTNESSES
) -> Softmax:
    """The link with the least log loss on held-out `scores`."""
    rows = systematic_sample(len(scores), 1 + _JUDGED_CELLS // scores.shape[1])
    scores, Y, weights = scores[rows], Y[rows], weights[rows]
    losses = {}
    for softness in softnesses:
        logs = np.log(Softmax(softness, floor=0)(scores))
        logs -= logs.max(1, keepdims=True)
        powered = POWERS[:, None, None] * logs
        chances = np.exp(powered.clip(-50))
        # A pseudo-row keeps a few rows that happen to be separated from giving certainty.
        right = (chances * Y).sum(2) / chances.sum(2)
        wrong = (POWERS[:, None] * logs.mean(1)).clip(-50).mean(1)
        by_power = -np.log(right + Softmax.floor) @ weights - wrong / 2
        losses[softness, float(POWERS[by_power.argmin()])] = by_power.min()
    return Softmax(*min(losses, key=losses.__getitem__))
