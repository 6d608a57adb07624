# Passes over a training table: layout, ties, fingerprints and reproducible noise.

def transposed(const double[:, :] X, int n_threads):
    """A new d x n array, so that each column of `X` is contiguous."""
    cdef Py_ssize_t block, i, j, n = X.shape[0], d = X.shape[1]
    result = np.empty((d, n))
    cdef double[:, ::1] out = result
    n_threads = threads_for(1.0 * n * d, n_threads)
    for block in prange(count_blocks(n, 64), nogil=True, num_threads=n_threads):
        for j in range(d):
            for i in range(block * 64, min(n, block * 64 + 64)):
                out[j, i] = X[i, j]
    return result


cdef inline Py_ssize_t count_present(const double* ordered, Py_ssize_t n) noexcept nogil:
    """Sorting puts NaN last."""
    while n > 0 and ordered[n - 1] != ordered[n - 1]:
        n -= 1
    return n


cdef hot profile_column(const double* x, Py_ssize_t n, int64_t* profile) noexcept nogil:
    cdef Py_ssize_t i, run = 1, longest = 1, m = count_present(x, n)
    cdef int64_t ties = 0, fractional = 0
    for i in range(m):
        # Adding 1.5 * 2^52 rounds to a whole number.
        fractional |= (fabs(x[i]) > 1e15) | (
            (x[i] + 6755399441055744.0) - 6755399441055744.0 != x[i]
        )
    for i in range(1, m):
        ties += x[i] == x[i - 1]
    if ties:
        for i in range(1, m):
            run = run + 1 if x[i] == x[i - 1] else 1
            longest = max(longest, run)
    profile[0], profile[1], profile[2], profile[3] = m, m - ties, longest, not fractional


def profile_columns(const double[:, ::1] ordered, int n_threads):
    """Per sorted column: cells present, distinct values, longest tie, and if all are whole."""
    cdef Py_ssize_t j, d = ordered.shape[0], n = ordered.shape[1]
    require(n > 0, "the columns are empty")
    result = np.empty((d, 4), np.int64)
    cdef int64_t[:, ::1] profile = result
    for j in prange(d, nogil=True, num_threads=threads_for(0.5 * n * d, n_threads)):
        profile_column(&ordered[j, 0], n, &profile[j, 0])
    return result


cdef hot hash_ups_and_downs(const double* x, Py_ssize_t n, uint64_t* key) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint64_t state = 0
    for i in range(1, n):
        state += splitmix64(4 * i + (x[i] > x[i - 1]) + 2 * (x[i] < x[i - 1]))
    key[0] = state


def column_keys(const double[:, ::1] columns, int n_threads):
    """A fingerprint per column that depends on neither its units nor its position."""
    cdef Py_ssize_t j, d = columns.shape[0], n = columns.shape[1]
    require(n > 0, "the columns are empty")
    result = np.empty(d, np.uint64)
    cdef uint64_t[::1] keys = result
    for j in prange(d, nogil=True, num_threads=threads_for(0.5 * n * d, n_threads)):
        hash_ups_and_downs(&columns[j, 0], n, &keys[j])
    return result


cdef hot hash_cells(const double* x, Py_ssize_t n, uint64_t* keys) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):  # adding zero makes -0.0 equal to 0.0
        keys[i] = splitmix64(keys[i] ^ (bits_of(x[i] + 0.0) if x[i] == x[i] else 1))


def row_keys(const double[:, ::1] columns, int n_threads):
    """A fingerprint per row, the same for equal rows."""
    cdef Py_ssize_t block, j, d = columns.shape[0], n = columns.shape[1]
    result = np.zeros(n, np.uint64)
    cdef uint64_t[::1] keys = result
    n_threads = threads_for(0.5 * n * d, n_threads)
    for block in prange(count_blocks(n, 1024), nogil=True, num_threads=n_threads):
        for j in range(d):
            hash_cells(&columns[j, block * 1024], min(1024, n - block * 1024), &keys[block * 1024])
    return result


cdef hot uniform_row(uint64_t key, Py_ssize_t start, Py_ssize_t n, doubles_out u) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):  # 52 random bits under the exponent of 1.0, moved into the open interval
        u[i] = from_bits((splitmix64(key + start + i) >> 12) | 0x3FF0000000000000ULL)
        u[i] -= 0.99999999999999989


def uniforms(const uint64_t[::1] keys, Py_ssize_t n, int n_threads):
    """A row of n uniform numbers in (0, 1) for each key."""
    cdef Py_ssize_t task, start, j, n_blocks = count_blocks(n, 4096), d = keys.shape[0]
    result = np.empty((d, n))
    cdef double[:, ::1] u = result
    for task in prange(d * n_blocks, nogil=True, num_threads=threads_for(1.0 * n * d, n_threads)):
        j, start = task // n_blocks, task % n_blocks * 4096
        uniform_row(splitmix64(keys[j]), start, min(4096, n - start), &u[j, start])
    return result


cdef hot survey_run(const double* x, Py_ssize_t n, double limit, uint8_t* found) noexcept nogil:
    cdef Py_ssize_t i
    cdef int64_t seen = 0
    for i in range(n):
        seen |= (fabs(x[i]) > limit) + 2 * (x[i] != x[i])
    found[0] = <uint8_t>seen


def survey(const double[::1] values not None, double limit, int n_threads):
    """(whether any value is beyond the limit, whether any is NaN)."""
    cdef Py_ssize_t run, n = values.shape[0], n_runs = min(256, count_blocks(n, 8192))
    cdef Py_ssize_t size = count_blocks(n, max(n_runs, 1))
    cdef uint8_t[256] found
    cdef uint8_t seen = 0
    for run in prange(n_runs, nogil=True, num_threads=threads_for(0.2 * n, n_threads)):
        survey_run(&values[run * size], min(size, n - run * size), limit, &found[run])
    for run in range(n_runs):
        seen |= found[run]
    return bool(seen & 1), bool(seen & 2)


def take_rows(
    const double[:, ::1] columns not None, const int32_t[::1] rows not None, int n_threads
):
    """The listed observations of d x n columns."""
    cdef Py_ssize_t j, i, d = columns.shape[0], n = rows.shape[0]
    require_indices(rows, 0, columns.shape[1])
    result = np.empty((d, n))
    cdef double[:, ::1] out = result
    for j in prange(d, nogil=True, num_threads=threads_for(2.0 * n * d, n_threads)):
        for i in range(n):
            out[j, i] = columns[j, rows[i]]
    return result


def cells_outside(
    const double[:, ::1] X not None, const double[::1] low not None, const double[::1] high not None
):
    """The flat positions of the cells that lie outside their column's range."""
    cdef Py_ssize_t i, j, count = 0, n = X.shape[0], d = X.shape[1]
    require(low.shape[0] == high.shape[0] == d, "each column needs its range")
    result = np.empty(n * d + 1, np.int64)
    cdef int64_t[::1] found = result
    with nogil:
        for i in range(n):
            for j in range(d):
                if X[i, j] < low[j] or X[i, j] > high[j]:
                    found[count] = i * d + j
                    count += 1
    return result[:count]
