# Where in its cell a coarse value's normal score lies, given the rest of its row.
#
# Uniform noise would hide most of a flag's dependence from the trees. Gibbs sampling under a
# Gaussian regression on each coarse column's partners keeps it.

cdef enum:
    MAX_PARTNERS = 8
    N_COEFFICIENTS = MAX_PARTNERS + 1  # the last is the residual standard deviation

ctypedef struct Coarse:
    double* scores  # d x n; a gap has 0
    const double* lower  # m x n; NaN at a gap
    const double* upper
    const int32_t* columns
    const int32_t* partners  # m x MAX_PARTNERS, ended by -1
    const uint64_t* keys
    const double* coefficients  # m x N_COEFFICIENTS
    Py_ssize_t m
    Py_ssize_t n


cdef inline Py_ssize_t count_partners(const int32_t* partners) noexcept nogil:
    cdef Py_ssize_t p = 0
    while p < MAX_PARTNERS and partners[p] >= 0:
        p += 1
    return p


cdef hot redraw(
    const Coarse* coarse, Py_ssize_t k, Py_ssize_t sweep, Py_ssize_t start, Py_ssize_t n
) noexcept nogil:
    cdef double[BLOCK] mean, low, high, u, unused, drawn
    cdef const int32_t* partners = coarse.partners + k * MAX_PARTNERS
    cdef const double* beta = coarse.coefficients + k * N_COEFFICIENTS
    cdef const double* lower = coarse.lower + k * coarse.n + start
    cdef const double* upper = coarse.upper + k * coarse.n + start
    cdef double* own = coarse.scores + coarse.columns[k] * coarse.n + start
    cdef double deviation = beta[MAX_PARTNERS], sharpness = 1.0 / deviation, value
    cdef Py_ssize_t a, i
    memset(mean, 0, 8 * n)
    for a in range(count_partners(partners)):
        for i in range(n):
            mean[i] += beta[a] * coarse.scores[partners[a] * coarse.n + start + i]
    for i in range(n):
        low[i], high[i] = (lower[i] - mean[i]) * sharpness, (upper[i] - mean[i]) * sharpness
    uniform_row(splitmix64(coarse.keys[k] ^ splitmix64(sweep)), start, n, u)
    split_intervals(low, high, u, n, unused, drawn)
    for i in range(n):
        value = clamp(mean[i] + deviation * drawn[i], lower[i], upper[i])
        own[i] = value if lower[i] < upper[i] else own[i]


cdef void redraw_block(const Coarse* coarse, int n_sweeps, Py_ssize_t start) noexcept nogil:
    cdef Py_ssize_t sweep, k
    for sweep in range(n_sweeps):
        for k in range(coarse.m):
            redraw(coarse, k, sweep, start, min(<Py_ssize_t>BLOCK, coarse.n - start))


def place_latents(
    double[:, ::1] scores not None, const double[:, ::1] lower not None,
    const double[:, ::1] upper not None, const int32_t[::1] columns not None,
    const int32_t[::1] partners not None, const uint64_t[::1] keys not None,
    const double[:, ::1] coefficients not None, int n_sweeps, int n_threads,
):
    """Gibbs sweeps over the coarse `columns` of `scores`, in place."""
    cdef Py_ssize_t block, m = columns.shape[0], n = scores.shape[1]
    require(m > 0 and n > 0 and lower.shape[0] == upper.shape[0] == keys.shape[0] == m
            and lower.shape[1] == upper.shape[1] == n and partners.shape[0] == m * MAX_PARTNERS
            and coefficients.shape[0] == m and coefficients.shape[1] == N_COEFFICIENTS,
            "shapes do not match")
    require_indices(columns, 0, scores.shape[0])
    require_indices(partners, -1, scores.shape[0])
    cdef Coarse coarse = Coarse(&scores[0, 0], &lower[0, 0], &upper[0, 0], &columns[0],
                                &partners[0], &keys[0], &coefficients[0, 0], m, n)
    n_threads = threads_for(8.0 * n_sweeps * m * n, n_threads)
    cdef Batch batch = batches_of(count_blocks(n, BLOCK), 8.0 * n_sweeps * m * BLOCK, n_threads)
    while next_batch(&batch):
        for block in prange(batch.start, batch.stop, nogil=True, num_threads=n_threads):
            redraw_block(&coarse, n_sweeps, block * BLOCK)
