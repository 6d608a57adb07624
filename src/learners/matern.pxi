# The Matern 3/2 kernel, from inner products that BLAS has made.

cdef hot matern_row(
    doubles_out products, double norm, const double* norms, Py_ssize_t m, double trend,
    double constant,
) noexcept nogil:
    cdef Py_ssize_t j
    cdef double r
    for j in range(m):
        r = sqrt(clamp(norm + norms[j] - 2.0 * products[j], 0.0, 10000.0))
        products[j] = (1.0 + r) * fast_exp(-r) + trend * products[j] + constant


def matern(
    double[:, ::1] products, const double[::1] left, const double[::1] right, double trend,
    double constant, int n_threads,
):
    """Overwrite each inner product p with (1 + r) exp(-r) + trend p + constant.

    `left` and `right` are the squared norms. The distance r is held below 100, which keeps slow
    subnormals out of later products.
    """
    cdef Py_ssize_t i, n = products.shape[0], m = products.shape[1]
    require(left.shape[0] == n and right.shape[0] == m and m > 0, "norms do not fit the products")
    for i in prange(n, nogil=True, num_threads=threads_for(1.0 * n * m, n_threads)):
        matern_row(&products[i, 0], left[i], &right[0], m, trend, constant)
