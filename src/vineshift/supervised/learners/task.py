"""What a learner is given, and what it gives back."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._runtime.types import Floats, Longs
from ..model import Function


@dataclass(frozen=True)
class Task:
    Z: Floats  # complete, standardised features
    Y: Floats  # a standardised response, n x 1, or the indicators of classes
    weights: Floats
    folds: Longs
    classes: bool
    grouped: bool = False  # whether rows of a fold depend on each other
    seed: int = 0

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)


class Fit(NamedTuple):
    function: Function  # from features to the mean of `Y`
    held_out: Floats  # each row's prediction by a fit without it
