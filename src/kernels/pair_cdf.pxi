# A pair copula's cdf from a table of log(C / (u1 u2)), so that small values keep their precision.
#
# Rows are evenly spaced in z2. Along a row z1 = rho z2 + sigma sinh(t), for evenly spaced t, which
# follows the ridge however strong the dependence. pairs/cumulative.py fills the table.

ctypedef struct CdfTable:
    const double* logs
    Py_ssize_t size  # rows, and columns
    double rho
    double sigma
    double row_step
    double column_step


cdef inline void cubic_weights(double t, double* weight) noexcept nogil:
    """Lagrange's, for nodes at -1, 0, 1 and 2."""
    cdef double outer = t * (t - 1.0) * (1.0 / 6), inner = 0.5 * (t + 1.0) * (t - 2.0)
    weight[0], weight[1] = outer * (2.0 - t), inner * (t - 1.0)
    weight[2], weight[3] = -inner * t, outer * (t + 1.0)


cdef hot read_cdf(
    const CdfTable* table, const char* u, Py_ssize_t row_stride, Py_ssize_t column_stride,
    Py_ssize_t n, doubles_out out,
) noexcept nogil:
    cdef double[2][BLOCK] p, z
    cdef double[BLOCK] held
    cdef double[4] down, along, line
    cdef const double* near
    cdef Py_ssize_t i, j, row, column, size = table.size
    cdef double r, middle = 0.5 * (size - 1)
    for j in range(2):
        for i in range(n):
            memcpy(&p[j][i], u + i * row_stride + j * column_stride, 8)
            held[i] = clamp(p[j][i], 1.2e-16, 1.0 - 1.2e-16)
        normal_quantile_row(held, n, z[j])
    for i in range(n):
        r = (z[0][i] - table.rho * z[1][i]) / table.sigma
        r = copysign(fast_log(fabs(r) + sqrt(r * r + 1.0)), r)
        z[0][i] = clamp(middle + r / table.column_step, 1.0, size - 2.000001)
        z[1][i] = clamp(middle + z[1][i] / table.row_step, 1.0, size - 2.000001)
    for i in range(n):
        row, column = <Py_ssize_t>z[1][i], <Py_ssize_t>z[0][i]
        cubic_weights(z[1][i] - row, down)
        cubic_weights(z[0][i] - column, along)
        near = table.logs + (row - 1) * size + column - 1
        for j in range(4):
            line[j] = along[j] * (down[0] * near[j] + down[1] * near[size + j]
                                  + down[2] * near[2 * size + j] + down[3] * near[3 * size + j])
        out[i] = (line[0] + line[1]) + (line[2] + line[3])
    for i in range(n):  # within Frechet's bounds
        r = p[0][i] * fast_exp(out[i]) * p[1][i]
        out[i] = min(max(r, p[0][i] + p[1][i] - 1.0), min(p[0][i], p[1][i]))


def pair_cdf(
    const double[:, ::1] logs not None, double rho, double sigma, double row_step,
    double column_step, const double[:, :] u not None, int n_threads,
):
    """At n x 2 points of the unit square. Both axes of the square table are centred on 0."""
    cdef Py_ssize_t block, start, n = u.shape[0]
    require(logs.shape[0] == logs.shape[1] > 3 and u.shape[1] == 2, "malformed table or points")
    cdef CdfTable table = CdfTable(&logs[0, 0], logs.shape[0], rho, sigma, row_step, column_step)
    result = np.empty(n)
    cdef double[::1] out = result
    n_threads = threads_for(20.0 * n, n_threads)
    cdef Batch batch = batches_of(count_blocks(n, BLOCK), 20.0 * BLOCK, n_threads)
    while next_batch(&batch):
        for block in prange(batch.start, batch.stop, nogil=True, num_threads=n_threads):
            start = block * BLOCK
            read_cdf(&table, <const char*>&u[start, 0], u.strides[0], u.strides[1],
                     min(<Py_ssize_t>BLOCK, n - start), &out[start])
    return result
