# cython: language_level=3, wraparound=False, cdivision=True, cpow=True, auto_pickle=False
# cython: initializedcheck=False
"""Typed, GIL-free loops behind vineshift. Each included file has one job.

Every output has one owner and a fixed order of summation, so results do not depend on the
number of threads. Each ``def`` checks its shapes before it enters an unchecked loop.
"""

from cython cimport floating
from cython.parallel cimport prange, threadid
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport (
    INFINITY, NAN, atanh, copysign, expm1, fabs, fabsf, log, rint, sqrt, sqrtf, tanh
)
from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t
)
from libc.stdlib cimport qsort
from libc.string cimport memcpy, memset

import numpy as np

include "kernels/runtime.pxi"
include "kernels/special.pxi"
include "kernels/quantile.pxi"
include "kernels/columns.pxi"
include "kernels/tau_planes.pxi"
include "kernels/tau_counting.pxi"
include "kernels/spanning.pxi"
include "kernels/stacking.pxi"
include "kernels/margin_table.pxi"
include "kernels/margin_kde.pxi"
include "kernels/margin_fit.pxi"
include "kernels/margin_blend.pxi"
include "kernels/pair_kde.pxi"
include "kernels/pair_table.pxi"
include "kernels/pair_bank.pxi"
include "kernels/pair_build.pxi"
include "kernels/pair_sample.pxi"
include "kernels/pair_smooth.pxi"
include "kernels/pair_screen.pxi"
include "kernels/pair_fit.pxi"
include "kernels/pair_fine.pxi"
include "kernels/pair_cdf.pxi"
include "kernels/vine_chain.pxi"
include "kernels/vine_guide.pxi"
include "kernels/vine_walk.pxi"
include "kernels/latent.pxi"
include "kernels/dominance.pxi"
include "kernels/mmd.pxi"
include "kernels/shift_columns.pxi"
include "kernels/shift_pairs.pxi"
include "kernels/streaming.pxi"
include "kernels/embedding.pxi"
