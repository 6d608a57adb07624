# cython: language_level=3, wraparound=False, cdivision=True, cpow=True, auto_pickle=False
# cython: initializedcheck=False
"""The loops of the supervised learners: boosted trees, Matern kernels and triangular algebra.

They follow the rules of ``_kernels.pyx``, and share only its runtime and elementary functions.
"""

from cython cimport floating
from cython.parallel cimport prange
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, copysign, fabs, sqrt, sqrtf
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

import numpy as np

include "kernels/runtime.pxi"
include "kernels/special.pxi"
include "learners/descent.pxi"
include "learners/forest.pxi"
include "learners/matern.pxi"
include "learners/elementwise.pxi"
include "learners/factors.pxi"
include "learners/triangles.pxi"
