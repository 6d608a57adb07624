"""A vine's cdf, as the share of a quasi-random sample that lies below the point."""

import numpy as np
from numpy.typing import NDArray

from .. import _kernels
from .._runtime.threads import thread_count
from .._runtime.types import Floats
from .program import Program

_MOST_CELLS = 2**23
_STEPS = 2000  # a unit of normal score; rounding to them moves a probability by under 1e-4


def reference_sample(program: Program) -> NDArray[np.int16]:
    """32,768 Sobol points, or fewer for a wide vine, laid out as the kernel reads them."""
    from scipy.stats import qmc

    d = len(program.chains)
    power = int(np.clip(np.log2(_MOST_CELLS / d), 11, 15))
    scores = np.empty((d, 2**power))
    scores[program.order] = qmc.Sobol(d, rng=0).random_base2(power).T.clip(1e-12)
    program.kernel.generate(scores, 7, thread_count())
    return _rounded(scores.reshape(d, -1, 256).transpose(1, 0, 2))


def share_below(sample: NDArray[np.int16], corners: Floats) -> Floats:
    """For d x n scores, where NaN sets no limit."""
    return _kernels.dominated_share(
        sample, _rounded(np.fmin(corners, 8).clip(-8).T), thread_count()
    )


def _rounded(scores: Floats) -> NDArray[np.int16]:
    return np.rint(scores * _STEPS).astype(np.int16, order="C")
