# Gaussian-kernel sums for the maximum mean discrepancy, and random splits for its null.

cdef hot gaussian_row_sum(
    const double* point, Py_ssize_t point_stride, const double* y, Py_ssize_t m,
    Py_ssize_t y_stride, Py_ssize_t d, double scale, doubles_out out
) noexcept nogil:
    """Sum over j < m of exp(-|scale (point - y_j)|^2); coordinates lie a stride apart."""
    cdef double[BLOCK] exponent
    cdef double[BLOCK] sums
    cdef Py_ssize_t block, size, j, k
    cdef const double* column
    cdef double centre, step
    for j in range(BLOCK):
        sums[j] = 0
    for block in range(count_blocks(m, BLOCK)):
        size = min(<Py_ssize_t>BLOCK, m - block * BLOCK)
        for j in range(size):
            exponent[j] = 0
        for k in range(d):
            centre = point[k * point_stride]
            column = y + k * y_stride + block * BLOCK
            for j in range(size):
                step = (column[j] - centre) * scale
                exponent[j] -= step * step
        for j in range(size):
            sums[j] += fast_exp(exponent[j])
    out[0] = total(sums, BLOCK)


cdef double mmd2_sum(
    const double* x, Py_ssize_t n, const double* y, Py_ssize_t m, Py_ssize_t d, double bandwidth
) noexcept nogil:
    """Unbiased MMD^2 of column-major x (n x d) and y (m x d), on the calling thread.

    Needs n, m >= 2. O((n + m)^2 d), with no allocation.
    """
    cdef double scale = sqrt(0.5) / bandwidth, row = 0, xx = 0, yy = 0, xy = 0
    cdef Py_ssize_t i
    for i in range(n):
        gaussian_row_sum(x + i, n, x, i, n, d, scale, &row)
        xx += row
        gaussian_row_sum(x + i, n, y, m, m, d, scale, &row)
        xy += row
    for i in range(m):
        gaussian_row_sum(y + i, m, y, i, m, d, scale, &row)
        yy += row
    return 2 * (xx / n / (n - 1) + yy / m / (m - 1) - xy / n / m)


def gaussian_row_sums(
    const double[:, ::1] x, const double[:, ::1] y, double bandwidth, Py_ssize_t start,
    Py_ssize_t stop, bint earlier_only, int n_threads
):
    """For points start <= i < stop of x (d x n), the sum of k(x_i, y_j) over y (d x m).

    With `earlier_only`, over j < i. O((stop - start) m d).
    """
    cdef Py_ssize_t i, d = x.shape[0], n = x.shape[1], m = y.shape[1]
    require(d == y.shape[0] and d > 0 and m > 0, "x and y need the same coordinates")
    require(0 <= start <= stop <= n, "start and stop must lie within x")
    result = np.empty(stop - start)
    cdef double[::1] out = result
    cdef double scale = sqrt(0.5) / bandwidth
    n_threads = threads_for((0.4 + 0.05 * d) * m * (stop - start), n_threads)
    for i in prange(
        start, stop, nogil=True, num_threads=n_threads, schedule="static", chunksize=8
    ):
        gaussian_row_sum(
            &x[0, i], n, &y[0, 0], min(i, m) if earlier_only else m, m, d, scale, &out[i - start]
        )
    return result


cdef hot multiscale_gaussian_row(
    const float* squares, Py_ssize_t n, float rate, Py_ssize_t n_bandwidths, Py_ssize_t stride,
    floats_out out
) noexcept nogil:
    cdef Py_ssize_t halvings, j
    for halvings in range(n_bandwidths):
        for j in range(n):
            out[halvings * stride + j] = fast_expf(-rate * max(squares[j], <float>0))
        rate *= 4


def multiscale_gaussian(
    const float[:, ::1] squares, double bandwidth, Py_ssize_t n_bandwidths, int n_threads
):
    """exp(-squares / (2 h^2)) for h = bandwidth, its half, its quarter...: n_bandwidths x r x n."""
    cdef Py_ssize_t i, r = squares.shape[0], n = squares.shape[1]
    require(n_bandwidths > 0 and n > 0, "nothing to compute")
    result = np.empty((n_bandwidths, r, n), np.float32)
    cdef float[:, :, ::1] out = result
    cdef float rate = 0.5 / (bandwidth * bandwidth)
    n_threads = threads_for(0.05 * n_bandwidths * r * n, n_threads)
    for i in prange(r, nogil=True, num_threads=n_threads):
        multiscale_gaussian_row(&squares[i, 0], n, rate, n_bandwidths, r * n, &out[0, i, 0])
    return result


cdef hot deal_rows(
    int32_t* wanted, Py_ssize_t splits, Py_ssize_t n, Py_ssize_t left, uint64_t seed,
    floats_out out
) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef uint32_t key, bits
    cdef int32_t taken
    for i in range(n):
        key = <uint32_t>splitmix64(seed + <uint64_t>(left - i))
        for j in range(splits):
            # A 32-bit hash, so that a vector register serves sixteen splits.
            bits = (key + <uint32_t>j * 0x9E3779B9U) * 0x21F0AAADU
            bits = (bits ^ (bits >> 15)) * 0x735A2D97U
            bits = (bits ^ (bits >> 15)) * 0x21F0AAADU
            taken = <int32_t>((<uint64_t>bits * <uint32_t>(left - i)) >> 32) < wanted[j]
            wanted[j] -= taken
            out[i * splits + j] = taken


def random_splits(int32_t[::1] wanted, Py_ssize_t n, Py_ssize_t left, uint64_t seed):
    """The next n rows of uniformly random subsets, as 0 or 1: n x len(wanted).

    Subset j still needs ``wanted[j]`` of the `left` remaining rows; `wanted` is updated.
    """
    require(0 < n <= left < 2**31 and wanted.shape[0] > 0, "too few rows are left")
    result = np.empty((n, wanted.shape[0]), np.float32)
    cdef float[:, ::1] out = result
    with nogil:
        deal_rows(&wanted[0], wanted.shape[0], n, left, splitmix64(seed), &out[0, 0])
    return result
