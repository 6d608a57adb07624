# The estimates that compete for an edge, on its sheared grid and at its probes.
#
# Rows are binned and smoothed at a ladder of bandwidths h, with centres shrunk by sqrt(1 - h^2) so
# that the variance is kept. Several Gaussian copulas compete with those.

cdef enum:
    N_BANDWIDTHS = 6
    N_GAUSSIANS = 6  # the first has the sample's correlation, the last is independence

cdef double[N_BANDWIDTHS] BANDWIDTHS = [0.8, 0.55, 0.36, 0.23, 0.14, 0.075]

ctypedef struct Probes:
    double first[MAX_PROBES]
    double second[MAX_PROBES]
    double r[MAX_PROBES]
    double own_weight[MAX_PROBES]
    double weight[MAX_PROBES]
    double term[MAX_PROBES]
    int32_t cell[MAX_PROBES]
    int32_t row[MAX_PROBES]
    float along[MAX_PROBES]
    float across[MAX_PROBES]
    float per_mass[MAX_PROBES]  # turns a cell's mass into a density in (z1, r)
    float own_density[N_BANDWIDTHS][MAX_PROBES]
    Py_ssize_t n

ctypedef struct PairWork:
    Grid bins
    Grid along
    Grid half_smoothed
    Grid smoothed[N_BANDWIDTHS]
    BuildWork build
    Contest contest
    Probes probes
    Cells cells
    double rho[N_GAUSSIANS]


cdef inline void locate(
    const Frame* frame, const double* first, const double* second, Py_ssize_t n,
    int32_t* cell, int32_t* row, floats_out along, floats_out across,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef Frame f = frame[0]
    cdef double per_sigma = 1.0 / f.sigma, r, t, z
    for i in range(n):
        r = (second[i] - f.rho * first[i]) * per_sigma
        t = clamp(2 * r / (f.spacing + spacing_at(&f, r)) + LAST_CELL // 2, 0.0, LAST_CELL - 0.001)
        z = row_position(first[i], GRID)
        cell[i], row[i] = <int32_t>cell_of(t), <int32_t>cell_of(z)
        along[i], across[i] = <float>(t - cell_of(t)), <float>(z - cell_of(z))


cdef hot bin_rows(const Frame* frame, const Sample* sample, floats_out bins) noexcept nogil:
    cdef double[TABLE] exact  # single precision would stop counting at large n
    cdef int32_t[BLOCK] cell, row
    cdef float[BLOCK] along, across
    cdef double[2] share
    cdef double* corner
    cdef Py_ssize_t block, start, i, j, n
    cdef double upper, lower
    memset(exact, 0, sizeof(exact))
    for block in range(count_blocks(sample.n, BLOCK)):
        start = block * BLOCK
        n = min(<Py_ssize_t>BLOCK, sample.n - start)
        locate(frame, sample.first + start, sample.second + start, n, cell, row, along, across)
        for i in range(n):
            corner = &exact[cell[i] * GRID + row[i]]
            upper = sample.weight[start + i] * along[i]
            lower = sample.weight[start + i] - upper
            share[0], share[1] = 1.0 - across[i], across[i]
            for j in range(2):
                corner[j] += lower * share[j]
            for j in range(2):
                corner[GRID + j] += upper * share[j]
    for i in range(TABLE):
        bins[i] = <float>exact[i] if exact[i] > 1e-14 else <float>0


cdef hot place_probes(const Frame* frame, const Sample* sample, PairWork* work) noexcept nogil:
    cdef Probes* probes = &work.probes
    cdef Py_ssize_t p, i, n_judged = sample.n - sample.judged
    cdef Py_ssize_t n = min(n_judged, max(2048, n_judged // 4), <Py_ssize_t>MAX_PROBES)
    cdef double stride = <double>n_judged / n, whole, reach = residual_at(frame, HALF_SPAN)
    for p in range(n):
        # A varying place within each run, so that no cycle in the rows can fall in step.
        i = <Py_ssize_t>(p * stride + (stride - 1) * (p * 157 % 256) / 256)
        i = sample.judged + min(i, n_judged - 1)
        probes.first[p], probes.second[p] = sample.first[i], sample.second[i]
        probes.own_weight[p] = sample.weight[i]
    probes.n = work.contest.n_probes = n
    locate(frame, probes.first, probes.second, n, probes.cell, probes.row,
           probes.along, probes.across)
    whole = total(probes.own_weight, n)
    for p in range(n):
        probes.r[p] = (probes.second[p] - frame.rho * probes.first[p]) / frame.sigma
        probes.weight[p] = probes.own_weight[p] / whole
        work.contest.weight[p] = <float>probes.weight[p]
        probes.per_mass[p] = <float>(
            (fabs(probes.r[p]) < reach) * (fabs(probes.first[p]) < 4.2)
            / (spacing_at(frame, probes.r[p]) * max(1.0 - probes.own_weight[p], 0.01))
        )


cdef inline bint four_zeros(const float* values) noexcept nogil:
    """In this row and the next."""
    cdef uint64_t[4] bits
    memcpy(bits, values, 16)
    memcpy(&bits[2], values + GRID, 16)
    return (bits[0] | bits[1] | bits[2] | bits[3]) == 0


cdef inline void multiply(const float* left, const float* right, floats_out out) noexcept nogil:
    """A GRID x GRID product, two rows at a time so that the sums stay in registers.

    The zeros at either end of the left rows are skipped.
    """
    cdef float[GRID] upper, lower
    cdef Py_ssize_t i, j, k, start, stop
    for i in range(GRID // 2):
        start, stop = 0, GRID
        while start < stop and four_zeros(left + 2 * i * GRID + start):
            start += 4
        while start < stop and four_zeros(left + 2 * i * GRID + stop - 4):
            stop -= 4
        for j in range(GRID):
            upper[j] = lower[j] = 0
        for k in range(start, stop):
            for j in range(GRID):
                upper[j] += left[2 * i * GRID + k] * right[k * GRID + j]
                lower[j] += left[(2 * i + 1) * GRID + k] * right[k * GRID + j]
        for j in range(GRID):
            out[2 * i * GRID + j], out[(2 * i + 1) * GRID + j] = upper[j], lower[j]


cdef inline float short_bell(float t) noexcept nogil:
    """Cut at six widths, so that products of two stay clear of slow subnormal numbers."""
    cdef float value = fast_expf(<float>-0.5 * t * t)
    return value if value > <float>1e-8 else <float>0


cdef float[N_BANDWIDTHS][GRID][GRID] ACROSS  # the kernels over rows, the same in every frame


cdef void fill_across() noexcept nogil:
    cdef Py_ssize_t c, k, i
    cdef double h, offset
    for c in range(N_BANDWIDTHS):
        h = BANDWIDTHS[c]
        for k in range(GRID):
            for i in range(GRID):
                offset = ROW_STEP * (i - MID_ROW - sqrt(1 - h * h) * (k - MID_ROW))
                ACROSS[c][k][i] = <float>(INV_ROOT_TWO_PI / h) * short_bell(<float>(offset / h))


fill_across()


cdef hot smooth(const Frame* frame, PairWork* work, Py_ssize_t c) noexcept nogil:
    """smoothed = along . bins . across, where along is [to][from] and across is [from][to]."""
    cdef const Cells* cells = &work.cells
    cdef float[GRID] centre, sharpness, sums
    # Detail in z2 that is finer than the rows could not be rescaled to a uniform margin.
    cdef double g = max(BANDWIDTHS[c], ROW_STEP * frame.sigma)
    cdef float at
    cdef Py_ssize_t k, i
    for i in range(GRID):
        centre[i] = <float>(sqrt(1 - g * g) * cells.r[i])
        # Kernels widen away from the ridge, where rows are sparse.
        sharpness[i] = <float>(1.0 / max(g * sqrt(1 + 0.2 * cells.r[i] ** 2), 0.6 * cells.width[i]))
    for k in range(GRID):
        at = <float>cells.r[k]
        for i in range(GRID):
            work.along[k][i] = <float>cells.width[k] * short_bell((at - centre[i]) * sharpness[i])
    sum_cells(&work.along[0][0], sums)
    for i in range(GRID):
        sums[i] = 1 / sums[i]
    for k in range(GRID):
        for i in range(GRID):
            work.along[k][i] *= sums[i]
    multiply(&work.bins[0][0], &ACROSS[c][0][0], &work.half_smoothed[0][0])
    multiply(&work.along[0][0], &work.half_smoothed[0][0], &work.smoothed[c][0][0])


cdef inline void self_terms(const float* kernel, floats_out terms) noexcept nogil:
    """What a row binned between nodes i and i + 1 adds at its own place, as a quadratic."""
    cdef Py_ssize_t i
    cdef float low, cross, high
    for i in range(GRID - 1):
        low, high = kernel[i * GRID + i], kernel[(i + 1) * GRID + i + 1]
        cross = kernel[i * GRID + i + 1] + kernel[(i + 1) * GRID + i]
        terms[i], terms[GRID + i], terms[2 * GRID + i] = low, cross - 2 * low, low - cross + high


cdef hot judge_bandwidth(PairWork* work, Py_ssize_t c) noexcept nogil:
    cdef float[3 * GRID] along, across
    cdef float[MAX_PROBES] density, own
    cdef const Probes* probes = &work.probes
    cdef const float* grid = &work.smoothed[c][0][0]
    cdef Py_ssize_t p
    cdef int32_t k, i, corner
    cdef float s, t, low, high
    self_terms(&work.along[0][0], along)
    self_terms(&ACROSS[c][0][0], across)
    for p in range(probes.n):
        k, i, s, t = probes.cell[p], probes.row[p], probes.along[p], probes.across[p]
        corner = k * GRID + i
        low = grid[corner] + t * (grid[corner + 1] - grid[corner])
        high = grid[corner + GRID] + t * (grid[corner + GRID + 1] - grid[corner + GRID])
        own[p] = (<float>probes.own_weight[p] * probes.per_mass[p]
                  * (along[k] + s * (along[GRID + k] + s * along[2 * GRID + k]))
                  * (across[i] + t * (across[GRID + i] + t * across[2 * GRID + i])))
        density[p] = (low + s * (high - low)) * probes.per_mass[p] - <float>1.00002 * own[p]
        density[p] = max(density[p], <float>0)
    memcpy(work.contest.density[c], density, 4 * probes.n)
    memcpy(work.probes.own_density[c], own, 4 * probes.n)


cdef inline void gaussian_in_frame(
    const Frame* frame, double rho, double* drift, double* sharpness
) noexcept nogil:
    """Under a Gaussian copula, r is normal around drift * z1, with width 1 / sharpness."""
    drift[0], sharpness[0] = (rho - frame.rho) / frame.sigma, frame.sigma / sqrt(1 - rho * rho)


cdef hot judge_gaussians(const Frame* frame, double rho, PairWork* work) noexcept nogil:
    """A few correlations around the frame's stand in for tail dependence and for outliers."""
    cdef const Probes* probes = &work.probes
    cdef double drift = 0, sharpness = 0, t, strength = atanh(fabs(frame.rho))
    cdef Py_ssize_t c, p
    work.rho[0], work.rho[1], work.rho[N_GAUSSIANS - 1] = rho, frame.rho, 0.0
    work.rho[2] = tanh(strength + 0.6) * copysign(1.0, frame.rho)
    work.rho[3] = tanh(strength - 0.9) * copysign(1.0, frame.rho)
    work.rho[4] = tanh(max(strength - 2.2, -0.5)) * copysign(1.0, frame.rho)
    for c in range(N_GAUSSIANS):
        gaussian_in_frame(frame, work.rho[c], &drift, &sharpness)
        for p in range(probes.n):
            t = (probes.r[p] - drift * probes.first[p]) * sharpness
            work.contest.density[N_BANDWIDTHS + c][p] = (
                <float>(sharpness * INV_ROOT_TWO_PI * INV_ROOT_TWO_PI)
                * fast_expf(<float>max(-0.5 * (t * t + probes.first[p] ** 2), -59.0))
            )


cdef hot blend_competitors(const Frame* frame, PairWork* work) noexcept nogil:
    """The stack's masses. Only the Gaussians reach the two tail cells."""
    cdef const Cells* cells = &work.cells
    cdef BuildWork* build = &work.build
    cdef float* mass = &build.mass[0][0]
    cdef float[GRID] centre, height
    cdef double drift = 0, sharpness = 0, edge = residual_at(frame, HALF_SPAN + 0.5), share
    cdef float t, at, width
    cdef Py_ssize_t c, k, i
    memset(mass, 0, sizeof(Grid))
    memset(build.tails, 0, sizeof(build.tails))
    for c in range(N_BANDWIDTHS):
        t = <float>work.contest.share[c]
        for i in range(TABLE if t > 1e-5 else 0):
            mass[i] += t * (&work.smoothed[c][0][0])[i]
    for c in range(N_GAUSSIANS):
        share = work.contest.share[N_BANDWIDTHS + c]
        if share < 1e-5 and c < N_GAUSSIANS - 1:
            continue
        gaussian_in_frame(frame, work.rho[c], &drift, &sharpness)
        for i in range(GRID):
            centre[i] = <float>(drift * cells.z[i] * sharpness)
            height[i] = <float>(share * cells.bell[i])
            build.tails[0][i] += height[i] * <float>normal_cdf(-edge * sharpness - centre[i])
            build.tails[1][i] += height[i] * <float>normal_cdf(-edge * sharpness + centre[i])
        for k in range(1, LAST_CELL):
            at = <float>(cells.r[k] * sharpness)
            width = <float>(cells.width[k] * sharpness * INV_ROOT_TWO_PI)
            for i in range(GRID):
                t = at - centre[i]
                mass[k * GRID + i] += width * height[i] * fast_expf(<float>-0.5 * t * t)
    memcpy(build.mass[0], build.tails[0], 4 * GRID)
    memcpy(build.mass[LAST_CELL], build.tails[1], 4 * GRID)
