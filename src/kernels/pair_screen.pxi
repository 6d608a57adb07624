# Neyman's smooth test of a Gaussian copula, which spares most conditional pairs the smoothing.
#
# Under that copula the first score and the second's residual are independent normals. Their
# features are orthonormal polynomials of a bounded transform, which no outlier can dominate.

cdef enum:
    DEGREE = 4

cdef float[DEGREE] RECURRENCE  # p[k + 1] = (t p[k] - RECURRENCE[k - 1] p[k - 1]) / RECURRENCE[k]


cdef inline float squashed(float z) noexcept nogil:
    return z / sqrtf(<float>4 + z * z)


cdef void fill_recurrence() noexcept nogil:
    """By Stieltjes's procedure."""
    cdef double[2][GRID] values
    cdef Py_ssize_t k, i
    cdef double z, norm = 0, square
    for i in range(GRID):
        values[0][i], values[1][i] = 0, 1
    for k in range(DEGREE):
        square = 0
        for i in range(GRID):
            z = (i - MID_ROW) / 6
            values[0][i], values[1][i] = (
                values[1][i], squashed(<float>z) * values[1][i] - norm * values[0][i]
            )
            square += values[1][i] ** 2 * normal_pdf(z) / 6
        norm = sqrt(square)
        RECURRENCE[k] = <float>norm
        for i in range(GRID):
            values[1][i] /= norm


fill_recurrence()


cdef inline void fill_polynomials(float[DEGREE][BLOCK] values, Py_ssize_t n) noexcept nogil:
    """Of degrees 1 to DEGREE, at the scores in the first row."""
    cdef Py_ssize_t i, k
    cdef float[BLOCK] t
    cdef float[DEGREE] inverse
    for k in range(DEGREE):
        inverse[k] = <float>1 / RECURRENCE[k]
    for i in range(n):
        t[i] = squashed(values[0][i])
        values[0][i] = t[i] * inverse[0]
        values[1][i] = (t[i] * values[0][i] - RECURRENCE[0]) * inverse[1]
    for k in range(2, DEGREE):
        for i in range(n):
            values[k][i] = (
                t[i] * values[k - 1][i] - RECURRENCE[k - 1] * values[k - 2][i]
            ) * inverse[k]


cdef hot smooth_test(
    const Sample* sample, double rho, double effective, double* statistic
) noexcept nogil:
    """The features' squared correlations, summed with weights that halve with each degree.

    Under the Gaussian copula it has mean 0 and variance 1.
    """
    cdef float[DEGREE][BLOCK] first, second
    cdef float[BLOCK] weight
    cdef double[DEGREE * DEGREE] moments
    cdef double[2][DEGREE] means
    cdef double[4] sums
    cdef double per_sigma = 1.0 / sqrt((1.0 - rho) * (1.0 + rho)), share, variance = 0
    cdef Py_ssize_t block, start, n, padded, i, a, b, k
    memset(moments, 0, sizeof(moments))
    memset(means, 0, sizeof(means))
    for block in range(count_blocks(sample.n, BLOCK)):
        start = block * BLOCK
        n = min(<Py_ssize_t>BLOCK, sample.n - start)
        padded = LANES * count_blocks(n, LANES)
        for i in range(n):
            first[0][i], weight[i] = <float>sample.first[start + i], <float>sample.weight[start + i]
            second[0][i] = <float>(
                (sample.second[start + i] - rho * sample.first[start + i]) * per_sigma
            )
        for i in range(n, padded):
            first[0][i] = second[0][i] = weight[i] = 0
        fill_polynomials(first, padded)
        fill_polynomials(second, padded)
        add_dots(weight, &first[0][0], DEGREE, BLOCK, padded, means[0])
        add_dots(weight, &second[0][0], DEGREE, BLOCK, padded, means[1])
        for a in range(DEGREE):
            for i in range(padded):
                first[a][i] *= weight[i]
        for k in range(DEGREE * DEGREE // 4):
            a, b = 2 * (k // (DEGREE // 2)), 2 * (k % (DEGREE // 2))
            dot_pairs(first[a], first[a + 1], second[b], second[b + 1], padded, sums)
            for i in range(4):
                moments[(a + i // 2) * DEGREE + b + i % 2] += sums[i]
    statistic[0] = 0
    for k in range(1, DEGREE * DEGREE):  # the first is the correlation, which was fitted
        a, b = k // DEGREE, k % DEGREE
        share = 0.5 ** <double>(a + b)
        statistic[0] += share * (effective * (moments[k] - means[0][a] * means[1][b]) ** 2 - 1)
        variance += 2 * share * share
    statistic[0] /= sqrt(variance)
