"""The numbers that weigh hypotheses and corrections. `python -m bench priors` fits them."""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from .._runtime.types import Floats


class Priors(NamedTuple):
    """For regression or for classes. A *setting* is one choice of how large each change is."""

    # Without labels. By hypothesis: the coefficient of each piece of evidence in its log weight.
    log_weights: dict[str, dict[str, float]]
    log_error: dict[str, float]  # likewise, in the log of the target's error over the source's
    # With labels. By hypothesis: its log weight at 20 labels, and the slope in their log number.
    labelled_log_weights: dict[str, Floats]
    log_optimism: dict[str, float]  # likewise, in the log of new errors over held-out ones
    carry_over: float  # the share of the log weights without labels that is added to those
    temper: Floats  # the log of the likelihood's power, and its slopes in log labels and outputs
    optimism: float  # the labels that a fit to them alone is taken to leave unexplained
    freedom: float  # of the likelihood, a multivariate t
    modulation: float  # how far corrections grow with the size of a row's noise, from 0 to 1
    selection: float  # the variance of the bias that comes from labelling atypical rows
    atypical_penalty: float  # on the log weight of a response in other units
    # By setting.
    log_variances: dict[str, Floats]  # of each term, in units of the noise's
    signal_powers: Floats  # of the ratio of signal to noise, which multiplies those
    noise_powers: Floats  # of a row's size of noise, to give its variance
    log_noises: Floats  # the variance of the target's noise over the source's
    setting_log_weights: Floats  # 3 x settings: for most hypotheses, "rescaled" and "target"
    setting_slopes: dict[str, Floats]  # of those, in each piece of evidence


@cache
def priors_for(classes: bool) -> Priors:
    table = json.loads(files(__package__).joinpath("priors.json").read_text())
    return Priors(**_with_arrays(table["classification" if classes else "regression"]))


def _with_arrays(table: dict) -> dict:
    return {
        key: _with_arrays(value) if isinstance(value, dict) else np.array(value)[()]
        for key, value in table.items()
    }


def linear_in(evidence: dict[str, float], coefficients: Mapping[str, Any]) -> Any:
    return sum(value * evidence[name] for name, value in coefficients.items())
