# The Matern 3/2 kernel, from inner products that BLAS has made.

cdef hot distance_row(
    const double* products, double norm, const double* norms, Py_ssize_t m, double most, double* r
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(m):
        r[j] = sqrt(clamp(norm + norms[j] - 2.0 * products[j], 0.0, most * most))


cdef hot matern_row(
    double* products, double norm, const double* norms, Py_ssize_t m, double trend, double constant,
    double* decays,
) noexcept nogil:
    cdef double[BLOCK] r, decay
    cdef Py_ssize_t block, start, n, j
    for block in range(count_blocks(m, BLOCK)):
        start = block * BLOCK
        n = min(<Py_ssize_t>BLOCK, m - start)
        distance_row(products + start, norm, norms + start, n, 100.0, r)
        for j in range(n):
            decay[j] = bounded_exp(-r[j])
        for j in range(n):
            products[start + j] = (1.0 + r[j]) * decay[j] + trend * products[start + j] + constant
        if decays:
            memcpy(decays + start, decay, 8 * n)


def distances(double[:, ::1] products, const double[::1] left, const double[::1] right):
    """Overwrite each inner product with the distance, given the squared norms."""
    cdef Py_ssize_t i, n = products.shape[0], m = products.shape[1]
    require(left.shape[0] == n and right.shape[0] == m, "norms do not fit the products")
    with nogil:
        for i in range(n if m else 0):
            distance_row(&products[i, 0], left[i], &right[0], m, INFINITY, &products[i, 0])


cdef hot nearest_in_row(
    const double* products, double norm, const double* norms, Py_ssize_t m, double* distance
) noexcept nogil:
    cdef Py_ssize_t j
    cdef int64_t least = <int64_t>bits_of(INFINITY)  # positive doubles order as their bits do
    for j in range(m):
        least = min(least, <int64_t>bits_of(max(0.0, norm + norms[j] - 2.0 * products[j])))
    distance[0] = sqrt(from_bits(least))


def nearest(const double[:, ::1] products, const double[::1] left, const double[::1] right):
    """The least of each row's `distances`."""
    cdef Py_ssize_t i, n = products.shape[0], m = products.shape[1]
    require(left.shape[0] == n and right.shape[0] == m > 0, "norms do not fit the products")
    result = np.empty(n)
    cdef double[::1] out = result
    with nogil:
        for i in range(n):
            nearest_in_row(&products[i, 0], left[i], &right[0], m, &out[i])
    return result


def matern(
    double[:, ::1] products, const double[::1] left, const double[::1] right, double trend,
    double constant, int n_threads, double[:, ::1] decays=None,
):
    """Overwrite each inner product p with (1 + r) exp(-r) + trend p + constant.

    `left` and `right` are the squared norms. The distance r is held below 100, which keeps slow
    subnormals out of later products. `decays` gets exp(-r).
    """
    cdef Py_ssize_t i, n = products.shape[0], m = products.shape[1]
    require(left.shape[0] == n and right.shape[0] == m and m > 0, "norms do not fit the products")
    cdef bint wanted = decays is not None
    require(not wanted or np.shape(decays) == (n, m), "decays do not fit the products")
    for i in prange(n, nogil=True, num_threads=threads_for(2.0 * n * m, n_threads)):
        matern_row(&products[i, 0], left[i], &right[0], m, trend, constant,
                   &decays[i, 0] if wanted else NULL)
