# Mixing weights for competing density estimates, from their leave-one-out values.

cdef enum:
    MAX_PROBES = 8192  # observations that judge the competitors
    PROBE_STRIDE = MAX_PROBES + 80  # so that the competitors use different cache sets
    MAX_COMPETITORS = 12

ctypedef struct Stacking:
    float density[MAX_COMPETITORS][PROBE_STRIDE]
    float weight[MAX_PROBES]
    float mixed[MAX_PROBES]
    double share[MAX_COMPETITORS]
    Py_ssize_t n_probes
    Py_ssize_t n_competitors
    char padding[16]  # to whole cache lines


cdef inline Py_ssize_t probe_row(Py_ssize_t p, Py_ssize_t n, Py_ssize_t n_rows) noexcept nogil:
    """One in each of n runs, at a varying place, so that no cycle in the rows can fall in step."""
    cdef double stride = <double>n_rows / n
    if n == n_rows:
        return p
    return min(<Py_ssize_t>(p * stride + (stride - 1) * (p * 157 % 256) / 256), n_rows - 1)


cdef hot dot_pairs(
    const float* a, const float* b, const float* x, const float* y, Py_ssize_t n, double* sums
) noexcept nogil:
    """a.x, a.y, b.x and b.y. n is a multiple of 16."""
    cdef float[16] ax, ay, bx, by
    cdef Py_ssize_t block, i, j
    for j in range(16):
        ax[j] = ay[j] = bx[j] = by[j] = 0
    for block in range(n // 16):
        for j in range(16):
            i = 16 * block + j
            ax[j] += a[i] * x[i]
            ay[j] += a[i] * y[i]
            bx[j] += b[i] * x[i]
            by[j] += b[i] * y[i]
    sums[0], sums[1] = fold_sixteen(ax), fold_sixteen(ay)
    sums[2], sums[3] = fold_sixteen(bx), fold_sixteen(by)


cdef hot add_dots(
    const float* x, const float* rows, Py_ssize_t count, Py_ssize_t stride, Py_ssize_t n,
    double* sums,
) noexcept nogil:
    cdef Py_ssize_t c
    for c in range(count):
        sums[c] += dot_single(x, rows + c * stride, n)


cdef hot mix_competitors(Stacking* stacking, Py_ssize_t start, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t c, block, j
    cdef float[LANES] lanes
    cdef float[MAX_COMPETITORS] share
    for c in range(stacking.n_competitors):
        share[c] = <float>stacking.share[c]
    for block in range(n // LANES):
        for j in range(LANES):
            lanes[j] = <float>1e-30
        for c in range(stacking.n_competitors):
            for j in range(LANES):
                lanes[j] += share[c] * stacking.density[c][start + block * LANES + j]
        for j in range(LANES):
            stacking.mixed[start + block * LANES + j] = lanes[j]


cdef inline void solve_positive(double* matrix, double* vector, Py_ssize_t n) noexcept nogil:
    """Solve in place, from a positive definite lower triangle of stride MAX_COMPETITORS."""
    cdef Py_ssize_t i, j, k
    cdef double ratio
    for k in range(n):
        matrix[k * MAX_COMPETITORS + k] = max(matrix[k * MAX_COMPETITORS + k], 1e-30)
        for i in range(k + 1, n):
            ratio = matrix[i * MAX_COMPETITORS + k] / matrix[k * MAX_COMPETITORS + k]
            vector[i] -= ratio * vector[k]
            for j in range(k + 1, i + 1):
                matrix[i * MAX_COMPETITORS + j] -= ratio * matrix[j * MAX_COMPETITORS + k]
    for k in range(n - 1, -1, -1):
        for i in range(k + 1, n):
            vector[k] -= matrix[i * MAX_COMPETITORS + k] * vector[i]
        vector[k] /= matrix[k * MAX_COMPETITORS + k]


cdef inline void add_derivatives(
    Stacking* stacking, Py_ssize_t start, Py_ssize_t n, double* gradient, double* curvature
) noexcept nogil:
    """Of n <= BLOCK probes' log-likelihood, by the shares. `curvature` may be NULL."""
    cdef float[BLOCK] inverse, pull
    cdef float[2][BLOCK] scaled
    cdef double[4] sums
    cdef Py_ssize_t m = stacking.n_competitors, c, other, i, k
    cdef const float* density
    cdef float own
    mix_competitors(stacking, start, n)
    for i in range(n):
        inverse[i] = <float>1 / stacking.mixed[start + i]
        pull[i] = stacking.weight[start + i] * inverse[i]
    add_dots(pull, &stacking.density[0][start], m, PROBE_STRIDE, n, gradient)
    for c in range(count_blocks(m, 2) if curvature else 0):  # two against two, to save loads
        for k in range(2):
            own = <float>stacking.share[min(2 * c + k, m - 1)]
            density = &stacking.density[min(2 * c + k, m - 1)][start]
            for i in range(n):
                scaled[k][i] = own * density[i] * pull[i] * inverse[i]
        for other in range(c + 1):
            dot_pairs(scaled[0], scaled[1], &stacking.density[2 * other][start],
                      &stacking.density[min(2 * other + 1, m - 1)][start], n, sums)
            for k in range(4):
                curvature[(2 * c + k // 2) * MAX_COMPETITORS + 2 * other + k % 2] += sums[k]


cdef inline void newton_direction(
    const Stacking* stacking, const double* prior, double* curvature, double* change
) noexcept nogil:
    """Turn the gradient in log shares into Newton's relative changes."""
    cdef Py_ssize_t c, other, diagonal
    for c in range(stacking.n_competitors):
        for other in range(c + 1):
            curvature[c * MAX_COMPETITORS + other] *= stacking.share[other]
        # A share on its way to zero is held back by its own gradient, as in primal-dual methods.
        diagonal = c * MAX_COMPETITORS + c
        curvature[diagonal] *= 1.00001
        curvature[diagonal] += prior[c] + max(-change[c], 0.0) + 0.1 * fabs(change[c])
    solve_positive(curvature, change, stacking.n_competitors)


cdef hot stack(Stacking* stacking, const double* prior, int n_newton) noexcept nogil:
    """Maximise sum_i weight_i log(sum_c share_c density_ci) + sum_c prior_c log(share_c).

    The weights add up to 1 and the priors are positive. EM is safe but crawls among competitors
    that are nearly alike, so it only starts and ends a run of Newton steps. Leaves the mixture's
    values in `mixed`.
    """
    cdef Py_ssize_t c, i, m = stacking.n_competitors
    cdef Py_ssize_t n = LANES * count_blocks(stacking.n_probes, LANES)
    cdef double* share = stacking.share
    cdef double[MAX_COMPETITORS] change
    cdef double mass, whole = 1.0 + total(prior, m)
    cdef double[MAX_COMPETITORS * MAX_COMPETITORS] curvature
    cdef int step
    cdef bint newton
    for i in range(stacking.n_probes, n):
        stacking.weight[i] = 0
        for c in range(m):
            stacking.density[c][i] = 1
    for c in range(m):
        share[c] = 1.0 / m
    for step in range(n_newton + 3):
        newton = 2 <= step < n_newton + 2
        memset(change, 0, sizeof(change))
        memset(curvature, 0, sizeof(curvature))
        for i in range(count_blocks(n, BLOCK)):
            add_derivatives(stacking, i * BLOCK, min(<Py_ssize_t>BLOCK, n - i * BLOCK), change,
                            &curvature[0] if newton else NULL)
        for c in range(m):
            change[c] = share[c] * (change[c] - whole) + prior[c]
        if newton:
            newton_direction(stacking, prior, curvature, change)
            for c in range(m):
                share[c] = max(share[c] * (1 + clamp(change[c], -0.9, 4.0)), prior[c] / whole)
        else:
            for c in range(m):
                share[c] += change[c] / whole
        mass = total(share, m)
        for c in range(m):
            share[c] /= mass
    mix_competitors(stacking, 0, n)
