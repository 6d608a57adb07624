# The links and scales that would otherwise take NumPy a dozen passes.

cdef inline double fast_log1p(double x) noexcept nogil:
    """For finite x >= 0. The second term restores what rounding 1 + x lost."""
    cdef double whole = 1.0 + x
    return fast_log(whole) + (x - (whole - 1.0)) / whole


cdef hot standardise_rows(
    const char* cells, Py_ssize_t row_stride, Py_ssize_t column_stride, Py_ssize_t n, Py_ssize_t d,
    const double* centre, const double* spread, double limit, const int64_t* logged,
    const double* log_centre, const double* log_spread, Py_ssize_t n_logged, doubles_out Z,
) noexcept nogil:
    cdef double[BLOCK] column
    cdef Py_ssize_t i, j, k
    cdef double x
    for i in range(n):
        for j in range(d):
            memcpy(&Z[i * d + j], cells + i * row_stride + j * column_stride, 8)
        for j in range(d):  # in this order of arguments, NaN stays
            x = Z[i * d + j] - centre[j]
            Z[i * d + j] = min(max(x, -limit * spread[j]), limit * spread[j]) / spread[j]
    for k in range(n_logged):
        for i in range(n):
            column[i] = Z[i * d + logged[k]]
        for i in range(n):
            x = copysign(fast_log1p(fabs(column[i])), column[i])
            column[i] = (x - log_centre[k]) / log_spread[k]
        for i in range(n):
            Z[i * d + logged[k]] = column[i]


def standardise(
    const double[:, :] X not None, const double[::1] centre not None,
    const double[::1] spread not None, double limit, const int64_t[::1] logged not None,
    const double[::1] log_centre not None, const double[::1] log_spread not None, int n_threads,
):
    """See `Standardiser` in supervised/preprocessing.py."""
    cdef Py_ssize_t k, block, n = X.shape[0], d = X.shape[1], m = logged.shape[0]
    require(centre.shape[0] == spread.shape[0] == d, "each column needs its scale")
    require(log_centre.shape[0] == log_spread.shape[0] == m, "each logarithm needs its scale")
    for k in range(m):
        require(0 <= logged[k] < d, "no such column")
    result = np.empty((n, d))
    cdef double[:, ::1] Z = result
    cdef Py_ssize_t size = max(16, min(<Py_ssize_t>BLOCK, 16384 // max(d, 1)))
    n_threads = threads_for(n * (d + 3.0 * m), n_threads)
    for block in prange(count_blocks(n, size) if d else 0, nogil=True, num_threads=n_threads):
        standardise_rows(
            <const char*>&X[block * size, 0], X.strides[0], X.strides[1],
            min(size, n - block * size), d, &centre[0], &spread[0], limit,
            &logged[0] if m else NULL, &log_centre[0] if m else NULL,
            &log_spread[0] if m else NULL, m, &Z[block * size, 0],
        )
    return result


cdef hot soft_clip_run(
    const double* x, const double* softness, Py_ssize_t first, Py_ssize_t width, Py_ssize_t n,
    double low, double high, doubles_out out,
) noexcept nogil:
    cdef double[BLOCK] unit, decay
    cdef Py_ssize_t i, row = first // width, left = (row + 1) * width - first
    cdef double end
    cdef int side
    for i in range(n):
        unit[i], left = softness[row], left - 1
        row, left = (row, left) if left else (row + 1, width)
    for i in range(n):
        out[i] = min(max(x[i], low), high)
    for side in range(2):
        end = high if side else low
        if fabs(end) == INFINITY:
            continue
        for i in range(n):
            decay[i] = bounded_exp(max(-700.0, -fabs(x[i] - end) / unit[i]))
        for i in range(n):
            out[i] += (1 - 2 * side) * unit[i] * fast_log1p(decay[i])
    for i in range(n):
        out[i] = min(max(out[i], low), high)


def soft_clip(const double[:, ::1] x not None, double low, double high, const double[::1] softness):
    """Held between two ends, each by a softplus of that row's `softness`."""
    cdef Py_ssize_t block, n = x.shape[0] * x.shape[1]
    require(softness.shape[0] == x.shape[0], "each row needs its softness")
    result = np.empty((x.shape[0], x.shape[1]))
    cdef double[:, ::1] out = result
    with nogil:
        for block in range(count_blocks(n, BLOCK)):
            soft_clip_run(&x[0, 0] + block * BLOCK, &softness[0], block * BLOCK, x.shape[1],
                          min(<Py_ssize_t>BLOCK, n - block * BLOCK), low, high,
                          &out[0, 0] + block * BLOCK)
    return result
