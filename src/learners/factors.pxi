# Gaps filled by their means under a few Gaussian factors, with noise of variance 1.

cdef enum:
    FACTORS = 16  # at most; loadings are padded to so many


cdef inline void add_outer(
    const double* loading, double sign, Py_ssize_t rank, double* matrix
) noexcept nogil:
    cdef Py_ssize_t a, b
    for a in range(rank):
        for b in range(FACTORS):
            matrix[a * FACTORS + b] += sign * loading[a] * loading[b]


cdef hot impute_row(
    const double* x, Py_ssize_t d, const double* loadings, const double* whole, Py_ssize_t rank,
    double limit, doubles_out out,
) noexcept nogil:
    cdef double[FACTORS * FACTORS] precision
    cdef double[FACTORS] factors, pivot
    cdef Py_ssize_t j, a, b, k, n_gaps = 0
    cdef double ratio
    for j in range(d):
        n_gaps += x[j] != x[j]
        out[j] = clamp(x[j], -limit, limit) if x[j] == x[j] else 0.0
    if not n_gaps:
        return
    # The precision is built up from the cells present, or down by the gaps, whichever are fewer.
    cdef bint from_whole = 2 * n_gaps < d
    memset(precision, 0, sizeof(precision))
    memset(factors, 0, sizeof(factors))
    for a in range(rank):
        precision[a * FACTORS + a] = 1
        memcpy(&precision[a * FACTORS], whole + a * rank, 8 * rank if from_whole else 0)
    for j in range(d):
        for a in range(FACTORS):
            factors[a] += out[j] * loadings[j * FACTORS + a]
    for j in range(d):
        if (x[j] != x[j]) == from_whole:
            add_outer(loadings + j * FACTORS, -1.0 if from_whole else 1.0, rank, precision)
    for k in range(rank):  # Gauss and Jordan's elimination; no pivot is below 1
        ratio = 1.0 / max(precision[k * FACTORS + k], 1.0)
        for b in range(FACTORS):
            pivot[b] = ratio * precision[k * FACTORS + b]
        factors[k] *= ratio
        for a in range(rank):
            ratio = precision[a * FACTORS + k] if a != k else 0.0
            factors[a] -= ratio * factors[k]
            for b in range(FACTORS):
                precision[a * FACTORS + b] -= ratio * pivot[b]
        memcpy(&precision[k * FACTORS], pivot, sizeof(pivot))
    for j in range(d):
        for a in range(rank if x[j] != x[j] else 0):
            out[j] += factors[a] * loadings[j * FACTORS + a]


def impute(
    const double[:, ::1] X not None, const double[:, ::1] loadings not None,
    const double[:, ::1] precision not None, double limit,
):
    """`X` held within the limit, with its gaps filled. `precision` is I + loadings' loadings."""
    cdef Py_ssize_t i, n = X.shape[0], d = X.shape[1], rank = loadings.shape[1]
    require(0 < d == loadings.shape[0] and rank <= FACTORS and np.shape(precision) == (rank, rank),
            "the factors do not fit the rows")
    all_loadings, result = np.zeros((d, FACTORS)), np.empty((n, d))
    all_loadings[:, :rank] = loadings
    cdef double[:, ::1] padded = all_loadings, out = result
    with nogil:
        for i in range(n):
            impute_row(&X[i, 0], d, &padded[0, 0], &precision[0, 0] if rank else NULL, rank, limit,
                       &out[i, 0])
    return result
