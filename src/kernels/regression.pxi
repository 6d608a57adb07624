# Passes over matrices that the regression summaries make between calls to BLAS.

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


cdef inline double broken_line(
    double x, const double* knots, const double* values, Py_ssize_t k, double slope
) noexcept nogil:
    cdef Py_ssize_t j, passed = 0
    for j in range(k):
        passed += knots[j] <= x
    if passed == 0:
        return values[0] + slope * (x - knots[0])
    j = passed - 1
    if passed == k:
        return values[j] + slope * (x - knots[j])
    return values[j] + (values[j + 1] - values[j]) * (x - knots[j]) / (knots[j + 1] - knots[j])


def broken_lines(
    const double[:, :] X, const double[:, ::1] knots, const double[:, ::1] values,
    const double[::1] slopes, int n_threads,
):
    """Send column j through the points (knots[j], values[j]), and on with slopes[j] beyond them.

    Knots are sorted and may repeat. NaN stays NaN.
    """
    cdef Py_ssize_t i, j, n = X.shape[0], d = X.shape[1], k = knots.shape[1]
    require(knots.shape[0] == d and slopes.shape[0] == d and k > 0, "knots do not fit the columns")
    require(values.shape[0] == d and values.shape[1] == k, "values do not fit the knots")
    result = np.empty((n, d))
    cdef double[:, ::1] out = result
    for i in prange(n, nogil=True, num_threads=threads_for(1.0 * n * d * k, n_threads)):
        for j in range(d):
            out[i, j] = broken_line(X[i, j], &knots[j, 0], &values[j, 0], k, slopes[j])
    return result
