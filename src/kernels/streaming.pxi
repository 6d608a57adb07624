# What is summed over rows that arrive in parts: fixed bins, and ranks within short blocks.

cdef enum:
    LONGEST_BLOCK = 64


cdef hot bin_values(
    const double* x, Py_ssize_t n, const double* edges, uint8_t* out
) noexcept nogil:
    """A binary search without branches, a step at a time for all rows so that they overlap."""
    cdef int32_t[BLOCK] below
    cdef Py_ssize_t i
    cdef int32_t step = RANK_BINS // 2
    for i in range(n):
        below[i] = 0
    while step:
        for i in range(n):
            below[i] += step * (edges[below[i] + step - 1] < x[i])
        step //= 2
    for i in range(n):
        out[i] = below[i] if x[i] == x[i] else RANK_BINS


def bin_columns(const double[:, ::1] values, const double[:, ::1] edges, int n_threads):
    """How many of its column's rising `edges` (d x bins - 1) lie below each of d x n values.

    A gap gets the bin after the last.
    """
    cdef Py_ssize_t task, j, start, d = values.shape[0], n = values.shape[1]
    cdef Py_ssize_t blocks = count_blocks(n, BLOCK)
    require(np.shape(edges) == (d, RANK_BINS - 1), "each column needs its edges")
    result = np.empty((d, n), np.uint8)
    cdef uint8_t[:, ::1] out = result
    for task in prange(d * blocks, nogil=True, num_threads=threads_for(4.0 * n * d, n_threads)):
        j, start = task // blocks, task % blocks * BLOCK
        bin_values(
            &values[j, start], min(n - start, <Py_ssize_t>BLOCK), &edges[j, 0], &out[j, start]
        )
    return result


cdef inline void score_block(
    const double* x, Py_ssize_t n, const double* table, double* first, double* second
) noexcept nogil:
    """Both features of each value's mid-rank, with mean 0 and length 1, or else NaN."""
    cdef Py_ssize_t i, j, k
    cdef int64_t twice
    cdef double mean, size
    cdef double* scores
    for i in range(n):
        twice = 0
        for j in range(n):
            twice += (x[j] < x[i]) + (x[j] <= x[i])
        j = twice * RANK_BINS // (2 * n)
        first[i], second[i] = table[j], table[RANK_BINS + j]
    for k in range(2):
        scores = second if k else first
        mean = total(scores, n) / n
        for i in range(n):
            scores[i] -= mean
        size = dot(scores, scores, n)
        size = 1 / sqrt(size) if size > 1e-9 else NAN
        for i in range(n):
            scores[i] *= size


cdef hot correlate_block(
    const double* x, const double* y, Py_ssize_t length, Py_ssize_t fewest, const double* table,
    doubles_out out,
) noexcept nogil:
    cdef double[2][LONGEST_BLOCK] complete
    cdef double[4][LONGEST_BLOCK] scores
    cdef Py_ssize_t i, k, n = 0
    for i in range(length):
        complete[0][n], complete[1][n] = x[i], y[i]
        n += (x[i] == x[i]) & (y[i] == y[i])
    if n < fewest:
        return
    for k in range(2):
        score_block(complete[k], n, table, scores[2 * k], scores[2 * k + 1])
    for k in range(4):
        out[k] = dot(scores[k // 2], scores[2 + k % 2], n)


def block_correlations(
    const double[:, ::1] values, const int32_t[:, ::1] pairs, const int32_t[::1] fewest,
    Py_ssize_t length, const double[:, ::1] table, int n_threads,
):
    """For each pair of rows of `values` (d x n) and each whole block of `length` <= 64 columns:

    the correlations of two features (`table`, 2 x bins) of one's ranks with those of the other's,
    E x blocks x 4. Ranks are among the block's complete rows, and with under `fewest` of those, or
    a constant feature, the result is NaN. O(E n length).
    """
    require(0 < length <= LONGEST_BLOCK and pairs.shape[1] == 2, "blocks or pairs are misshapen")
    require(np.shape(table) == (2, RANK_BINS), "table must be 2 x bins")
    require(fewest.shape[0] == pairs.shape[0], "each pair needs its fewest rows")
    require_indices(np.ravel(pairs), 0, values.shape[0])
    require_indices(fewest, 1, LONGEST_BLOCK + 1)
    cdef Py_ssize_t task, e, start, count = pairs.shape[0], blocks = values.shape[1] // length
    result = np.full((count, blocks, 4), np.nan)
    cdef double[:, :, ::1] out = result
    n_threads = threads_for(1.0 * count * blocks * length * length, n_threads)
    for task in prange(count * blocks, nogil=True, num_threads=n_threads):
        e, start = task // blocks, task % blocks * length
        correlate_block(
            &values[pairs[e, 0], start], &values[pairs[e, 1], start], length, fewest[e],
            &table[0, 0], &out[e, task % blocks, 0]
        )
    return result
