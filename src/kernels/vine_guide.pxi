# Proposals for missing cells, from the Gaussian vine with the same partial correlations.
#
# The vine draws a variable given earlier ones only. The Gaussian stand-in also sees the observed
# cells that come later, so it steers the draws, and tells a particle filter which to keep.

ctypedef struct Whitening:  # innovations = W scores, in sampling order; sparse, diagonal last
    const int64_t* starts
    const int32_t* columns
    const double* values

ctypedef struct Guide:  # for one row with m gaps: U gaps = shift + standard normal noise
    double* factor  # U, lower triangular, m x m
    double* shift
    double* centre  # each observed cell's score, or its interval's median
    int32_t* gap  # each variable's number among the gaps, or -1
    double* draws  # m x BLOCK: the particles' values for the gaps
    Py_ssize_t m


cdef hot solve_guide(const Whitening* whitening, Py_ssize_t d, Guide* guide) noexcept nogil:
    cdef Py_ssize_t v, a, b, s, t, m = guide.m
    cdef double known, pivot, entry
    cdef double* row
    memset(guide.factor, 0, 8 * m * m)
    memset(guide.shift, 0, 8 * m)
    for v in range(d):
        known = 0
        for a in range(whitening.starts[v], whitening.starts[v + 1]):
            if guide.gap[whitening.columns[a]] < 0:
                known += whitening.values[a] * guide.centre[whitening.columns[a]]
        for a in range(whitening.starts[v], whitening.starts[v + 1]):
            t = guide.gap[whitening.columns[a]]
            if t < 0:
                continue
            guide.shift[t] -= whitening.values[a] * known
            for b in range(whitening.starts[v], a + 1):
                s = guide.gap[whitening.columns[b]]
                if s >= 0:
                    guide.factor[t * m + s] += whitening.values[a] * whitening.values[b]
    for t in range(m - 1, -1, -1):  # eliminating from the end leaves each gap given earlier ones
        row = guide.factor + t * m
        pivot = row[t] = sqrt(max(row[t], 1.0))
        guide.shift[t] /= pivot
        for s in range(t):
            row[s] /= pivot
        for s in range(t):
            entry = row[s]
            if fabs(entry) > 1e-12:
                guide.shift[s] -= entry * guide.shift[t]
                for a in range(s + 1):
                    guide.factor[s * m + a] -= entry * row[a]


cdef inline void guided_mean(
    const Guide* guide, Py_ssize_t t, Py_ssize_t n, doubles_out mean
) noexcept nogil:
    cdef const double* row = guide.factor + t * guide.m
    cdef Py_ssize_t s, i
    for i in range(n):
        mean[i] = guide.shift[t]
    for s in range(t):
        for i in range(n if fabs(row[s]) > 1e-12 else 0):
            mean[i] -= row[s] * guide.draws[s * BLOCK + i]
    for i in range(n):
        mean[i] = clamp(mean[i] / row[t], -8.0, 8.0)


cdef hot draw_gap(
    const Chain* chain, const Guide* guide, Py_ssize_t t, double own_sharpness, const double* u,
    Py_ssize_t n, double* slots, double* z, doubles_out log_weight, doubles_out log_twist,
) noexcept nogil:
    """Draw from a mix of the vine's conditional and the guide's: the vine's alone, and so exactly,
    if later cells say nothing."""
    cdef double[BLOCK] mean, rescaled, innovation, log_copula, ratio
    cdef double sharpness = guide.factor[t * guide.m + t], steered
    cdef double share = clamp((own_sharpness / sharpness) ** 4 + 1e-6, 0.12, 1.0)
    cdef Py_ssize_t i
    guided_mean(guide, t, n, mean)
    for i in range(n):
        rescaled[i] = u[i] / share if u[i] < share else (u[i] - share) / (1.0 - share + TINY)
        rescaled[i] = clamp(rescaled[i], 1e-16, 1.0 - 1e-16)
    normal_quantile_row(rescaled, n, innovation)
    invert_chain(chain, innovation, n, slots, False, z)
    for i in range(n):
        z[i] = clamp(z[i], -FAR, FAR) if u[i] < share else mean[i] + innovation[i] / sharpness
    memset(log_copula, 0, 8 * n)
    follow_chain(chain, z, n, slots, True, -MAX_SCORE, MAX_SCORE, NULL, log_copula)
    for i in range(n):
        steered = -0.5 * ((z[i] - mean[i]) * sharpness) ** 2
        ratio[i] = sharpness * fast_exp(min(steered + 0.5 * z[i] * z[i] - log_copula[i], 600.0))
        log_twist[i] += steered
    for i in range(n):
        log_weight[i] -= fast_log(share + (1.0 - share) * ratio[i])
    memcpy(guide.draws + t * BLOCK, z, 8 * n)


cdef hot discount_seen(
    const Whitening* whitening, const Guide* guide, Py_ssize_t v, Py_ssize_t n,
    doubles_out log_twist,
) noexcept nogil:
    """Take variable v's Gaussian factor out of the look-ahead, now that its true one is in."""
    cdef double[BLOCK] innovation
    cdef Py_ssize_t a, i, t
    cdef double known = 0, value
    memset(innovation, 0, 8 * n)
    for a in range(whitening.starts[v], whitening.starts[v + 1]):
        t, value = guide.gap[whitening.columns[a]], whitening.values[a]
        if t < 0:
            known += value * guide.centre[whitening.columns[a]]
        for i in range(n if t >= 0 else 0):
            innovation[i] += value * guide.draws[t * BLOCK + i]
    for i in range(n):
        log_twist[i] += 0.5 * (innovation[i] + known) ** 2


cdef hot normalise_weights(
    const double* log_weight, Py_ssize_t n, doubles_out weight, double* log_mean, double* effective
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double top = -1e300, whole
    for i in range(n):
        top = max(top, log_weight[i])
    for i in range(n):
        weight[i] = fast_exp(max(log_weight[i] - top, -300.0))
    whole = total(weight, n)
    for i in range(n):
        weight[i] /= whole
    log_mean[0], effective[0] = top + fast_log(whole / n), 1.0 / dot(weight, weight, n)


cdef void pick_particles(
    const double* weight, Py_ssize_t n, double u, Py_ssize_t count, int32_t* picked
) noexcept nogil:
    """Systematic resampling."""
    cdef Py_ssize_t k, i = 0
    cdef double reached = weight[0]
    for k in range(count):
        while i < n - 1 and reached * count < k + u:
            i += 1
            reached += weight[i]
        picked[k] = <int32_t>i


cdef void reorder_rows(
    double* rows, Py_ssize_t n_rows, const int32_t* picked, Py_ssize_t n
) noexcept nogil:
    cdef double[BLOCK] before
    cdef Py_ssize_t row, i
    for row in range(n_rows):
        memcpy(before, rows + row * BLOCK, 8 * n)
        for i in range(n):
            rows[row * BLOCK + i] = before[picked[i]]
