# The estimates that compete for an edge, on its sheared grid and at its probes.
#
# Rows are binned and smoothed at a ladder of bandwidths h, with centres shrunk by sqrt(1 - h^2) so
# that the variance is kept. Several Gaussian copulas compete with those.

cdef enum:
    N_BANDWIDTHS = 6
    PADDED_BANDWIDTHS = 8  # a whole vector
    TILE_ROWS = 4  # of a matrix product, whose sums for one tile stay in registers
    TILE_COLUMNS = 16
    ROW_TILES = 16
    COLUMN_TILES = 4
    N_GAUSSIANS = 6  # the first has the sample's correlation, the last is independence

cdef double[N_BANDWIDTHS] BANDWIDTHS = [0.8, 0.55, 0.36, 0.23, 0.14, 0.075]

ctypedef struct Probes:
    double first[MAX_PROBES]
    double second[MAX_PROBES]
    float z[MAX_PROBES]
    float r[MAX_PROBES]
    double own_weight[MAX_PROBES]
    double weight[MAX_PROBES]
    double term[MAX_PROBES]
    int32_t cell[MAX_PROBES]
    int32_t row[MAX_PROBES]
    float along[MAX_PROBES]
    float across[MAX_PROBES]
    float per_mass[MAX_PROBES]  # turns a cell's mass into a density in (z1, r)
    float own_density[MAX_PROBES][PADDED_BANDWIDTHS]
    Py_ssize_t n
    char padding[56]  # to whole cache lines

ctypedef struct Span:  # outside which some rows or columns of a matrix are zero
    int32_t start
    int32_t stop

ctypedef float SelfTerms[GRID][3 * PADDED_BANDWIDTHS]  # see `self_terms`

ctypedef struct PairWork:
    Grid bins
    Grid along
    Grid half_smoothed
    Grid smoothed[N_BANDWIDTHS]
    SelfTerms own_along
    Span bin_spans[ROW_TILES]
    BuildWork build
    Stacking stacking
    Probes probes
    Cells cells
    double rho[8]  # of each Gaussian, and again padding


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
    cdef double per_whole, per_sigma = 1.0 / frame.sigma
    cdef float reach = <float>residual_at(frame, HALF_SPAN), size, rest
    cdef float square = <float>(frame.spacing ** 2), widening = <float>(4 * frame.widening)
    for p in range(n):
        i = sample.judged + probe_row(p, n, n_judged)
        probes.first[p], probes.second[p] = sample.first[i], sample.second[i]
        probes.own_weight[p] = sample.weight[i]
    probes.n = work.stacking.n_probes = n
    locate(frame, probes.first, probes.second, n, probes.cell, probes.row,
           probes.along, probes.across)
    per_whole = 1.0 / total(probes.own_weight, n)
    for p in range(n):
        probes.z[p] = <float>probes.first[p]
        probes.r[p] = <float>((probes.second[p] - frame.rho * probes.first[p]) * per_sigma)
        probes.weight[p] = probes.own_weight[p] * per_whole
        work.stacking.weight[p] = <float>probes.weight[p]
    for p in range(n):
        size, rest = fabsf(probes.r[p]), max(<float>(1.0 - probes.own_weight[p]), <float>0.01)
        probes.per_mass[p] = (
            <float>((size < reach) & (fabsf(probes.z[p]) < <float>4.2))
            / (sqrtf(square + widening * size) * rest)
        )


cdef inline Span span_of(const float* sums) noexcept nogil:
    cdef Span span = Span(0, GRID)
    while span.start < span.stop and sums[span.start] == 0:
        span.start += 1
    while span.start < span.stop and sums[span.stop - 1] == 0:
        span.stop -= 1
    return span


cdef inline void find_row_spans(const float* matrix, Span* spans) noexcept nogil:
    """For each TILE_ROWS rows of a matrix with no negative entry."""
    cdef float[GRID] sums
    cdef const float* rows
    cdef Py_ssize_t tile, i
    for tile in range(ROW_TILES):
        rows = matrix + tile * TILE_ROWS * GRID
        for i in range(GRID):
            sums[i] = (rows[i] + rows[GRID + i]) + (rows[2 * GRID + i] + rows[3 * GRID + i])
        spans[tile] = span_of(sums)


cdef hot multiply(
    const float* left, const Span* left_spans, const float* right, const Span* right_spans,
    floats_out out,
) noexcept nogil:
    """A GRID x GRID product that skips the zeros outside the spans of each tile."""
    cdef float[TILE_COLUMNS] s0, s1, s2, s3
    cdef const float* rows
    cdef const float* line
    cdef float* corner
    cdef Py_ssize_t a, b, j, k
    for a in range(ROW_TILES):
        rows = left + a * TILE_ROWS * GRID
        for b in range(COLUMN_TILES):
            for j in range(TILE_COLUMNS):
                s0[j] = s1[j] = s2[j] = s3[j] = 0
            for k in range(max(left_spans[a].start, right_spans[b].start),
                           min(left_spans[a].stop, right_spans[b].stop)):
                line = right + k * GRID + b * TILE_COLUMNS
                for j in range(TILE_COLUMNS):
                    s0[j] += rows[k] * line[j]
                    s1[j] += rows[GRID + k] * line[j]
                    s2[j] += rows[2 * GRID + k] * line[j]
                    s3[j] += rows[3 * GRID + k] * line[j]
            corner = out + a * TILE_ROWS * GRID + b * TILE_COLUMNS
            for j in range(TILE_COLUMNS):
                corner[j], corner[GRID + j] = s0[j], s1[j]
                corner[2 * GRID + j], corner[3 * GRID + j] = s2[j], s3[j]


cdef inline void self_terms(const float* kernel, Py_ssize_t c, SelfTerms terms) noexcept nogil:
    """What a row binned between nodes i and i + 1 adds at its own place, as a quadratic."""
    cdef Py_ssize_t i
    cdef float low, cross, high
    for i in range(GRID - 1):
        low, high = kernel[i * GRID + i], kernel[(i + 1) * GRID + i + 1]
        cross = kernel[i * GRID + i + 1] + kernel[(i + 1) * GRID + i]
        terms[i][c], terms[i][PADDED_BANDWIDTHS + c] = low, cross - low - low
        terms[i][2 * PADDED_BANDWIDTHS + c] = low - cross + high


cdef inline float short_bell(float t) noexcept nogil:
    """Cut at six widths, so that products of two stay clear of slow subnormal numbers."""
    cdef float exponent = <float>-0.5 * t * t, value = bounded_expf(exponent)
    return value if exponent > <float>-18.4 else <float>0


cdef float[N_BANDWIDTHS][GRID][GRID] ACROSS  # the kernels over rows, the same in every frame
cdef Span[N_BANDWIDTHS][COLUMN_TILES] ACROSS_SPANS
cdef SelfTerms OWN_ACROSS


cdef void fill_across() noexcept nogil:
    cdef Py_ssize_t c, k, i
    cdef double h, offset
    cdef float[COLUMN_TILES][GRID] sums
    for c in range(N_BANDWIDTHS):
        h = BANDWIDTHS[c]
        memset(sums, 0, sizeof(sums))
        for k in range(GRID):
            for i in range(GRID):
                offset = ROW_STEP * (i - MID_ROW - sqrt(1 - h * h) * (k - MID_ROW))
                ACROSS[c][k][i] = <float>(INV_ROOT_TWO_PI / h) * short_bell(<float>(offset / h))
                sums[i // TILE_COLUMNS][k] += ACROSS[c][k][i]
        for i in range(COLUMN_TILES):
            ACROSS_SPANS[c][i] = span_of(sums[i])
        self_terms(&ACROSS[c][0][0], c, OWN_ACROSS)


fill_across()


cdef hot fill_along(const Frame* frame, PairWork* work, Py_ssize_t c) noexcept nogil:
    """The kernels over cells, [to][from], each of mass 1."""
    cdef const Cells* cells = &work.cells
    cdef float[GRID] centre, sharpness
    cdef float[TILE_COLUMNS] column_sums
    # Detail in z2 that is finer than the rows could not be rescaled to a uniform margin.
    cdef double g = max(BANDWIDTHS[c], ROW_STEP * frame.sigma)
    cdef Span reached
    cdef float* line
    cdef float at, width, low, high
    cdef Py_ssize_t tile, start, k, i
    for i in range(GRID):
        centre[i] = <float>(sqrt(1 - g * g) * cells.r[i])
        # Kernels widen away from the ridge, where rows are sparse.
        sharpness[i] = <float>(1.0 / max(g * sqrt(1 + 0.2 * cells.r[i] ** 2), 0.6 * cells.width[i]))
    memset(work.along, 0, sizeof(Grid))
    for tile in range(COLUMN_TILES):
        start, low, high = tile * TILE_COLUMNS, INFINITY, -INFINITY
        for i in range(start, start + TILE_COLUMNS):
            width = <float>6.1 / sharpness[i]
            low, high = min(low, centre[i] - width), max(high, centre[i] + width)
        reached = Span(0, GRID)
        while cells.r[reached.start] < low:
            reached.start += 1
        while cells.r[reached.stop - 1] > high:
            reached.stop -= 1
        for i in range(TILE_COLUMNS):
            column_sums[i] = <float>1e-30
        for k in range(reached.start, reached.stop):
            at, width, line = <float>cells.r[k], <float>cells.width[k], &work.along[k][start]
            for i in range(TILE_COLUMNS):
                line[i] = width * short_bell((at - centre[start + i]) * sharpness[start + i])
            for i in range(TILE_COLUMNS if k <= LAST_CELL else 0):
                column_sums[i] += line[i]
        for i in range(TILE_COLUMNS):
            column_sums[i] = <float>1 / column_sums[i]
        for k in range(reached.start, reached.stop):
            line = &work.along[k][start]
            for i in range(TILE_COLUMNS):
                line[i] *= column_sums[i]


cdef hot smooth(const Frame* frame, PairWork* work, Py_ssize_t c) noexcept nogil:
    """smoothed = along . bins . across, where across is [from][to]."""
    cdef Span[ROW_TILES] along_spans
    cdef Span[COLUMN_TILES] occupied
    cdef Py_ssize_t k, i
    fill_along(frame, work, c)
    self_terms(&work.along[0][0], c, work.own_along)
    find_row_spans(&work.along[0][0], along_spans)
    for i in range(COLUMN_TILES):
        occupied[i] = Span(GRID, 0)
        for k in range(ROW_TILES):
            if (max(work.bin_spans[k].start, ACROSS_SPANS[c][i].start)
                    < min(work.bin_spans[k].stop, ACROSS_SPANS[c][i].stop)):
                occupied[i] = Span(min(occupied[i].start, k * TILE_ROWS), (k + 1) * TILE_ROWS)
    multiply(&work.bins[0][0], work.bin_spans, &ACROSS[c][0][0], ACROSS_SPANS[c],
             &work.half_smoothed[0][0])
    multiply(&work.along[0][0], along_spans, &work.half_smoothed[0][0], occupied,
             &work.smoothed[c][0][0])


cdef hot find_own_densities(PairWork* work) noexcept nogil:
    """What each probe adds at its own place, under all bandwidths at once."""
    cdef Probes* probes = &work.probes
    cdef float[PADDED_BANDWIDTHS] own
    cdef const float* along
    cdef const float* across
    cdef Py_ssize_t p, c, step = PADDED_BANDWIDTHS
    cdef float s, t, scale
    for p in range(probes.n):
        along, across = work.own_along[probes.cell[p]], OWN_ACROSS[probes.row[p]]
        s, t = probes.along[p], probes.across[p]
        scale = <float>probes.own_weight[p] * probes.per_mass[p]
        for c in range(PADDED_BANDWIDTHS):
            own[c] = (scale * (along[c] + s * (along[step + c] + s * along[2 * step + c]))
                      * (across[c] + t * (across[step + c] + t * across[2 * step + c])))
        memcpy(probes.own_density[p], own, sizeof(own))


cdef hot judge_bandwidth(PairWork* work, Py_ssize_t c) noexcept nogil:
    cdef float[2 * BLOCK] near, far
    cdef float[BLOCK] own, density
    cdef const Probes* probes = &work.probes
    cdef const float* corner
    cdef Py_ssize_t block, start, i, n
    cdef float t, low, high
    for block in range(count_blocks(probes.n, BLOCK)):
        start = block * BLOCK
        n = min(<Py_ssize_t>BLOCK, probes.n - start)
        for i in range(n):
            corner = &work.smoothed[c][probes.cell[start + i]][probes.row[start + i]]
            memcpy(&near[2 * i], corner, 8)
            memcpy(&far[2 * i], corner + GRID, 8)
            own[i] = probes.own_density[start + i][c]
        for i in range(n):
            t = probes.across[start + i]
            low = near[2 * i] + t * (near[2 * i + 1] - near[2 * i])
            high = far[2 * i] + t * (far[2 * i + 1] - far[2 * i])
            low = (low + probes.along[start + i] * (high - low)) * probes.per_mass[start + i]
            density[i] = max(low - <float>1.00002 * own[i], <float>0)
        memcpy(&work.stacking.density[c][start], density, 4 * n)


cdef inline void gaussian_in_frame(
    const Frame* frame, double rho, double* drift, double* sharpness
) noexcept nogil:
    """Under a Gaussian copula, r is normal around drift * z1, with width 1 / sharpness."""
    drift[0], sharpness[0] = (rho - frame.rho) / frame.sigma, frame.sigma / sqrt(1 - rho * rho)


cdef hot judge_gaussians(const Frame* frame, double rho, PairWork* work) noexcept nogil:
    """A few correlations around the frame's stand in for tail dependence and for outliers."""
    cdef const Probes* probes = &work.probes
    cdef double drift = 0, sharpness = 0, strength = atanh(fabs(frame.rho))
    cdef float t, height
    cdef Py_ssize_t c, p
    work.rho[0], work.rho[1], work.rho[N_GAUSSIANS - 1] = rho, frame.rho, 0.0
    work.rho[2] = tanh(strength + 0.6) * copysign(1.0, frame.rho)
    work.rho[3] = tanh(strength - 0.9) * copysign(1.0, frame.rho)
    work.rho[4] = tanh(max(strength - 2.2, -0.5)) * copysign(1.0, frame.rho)
    for c in range(N_GAUSSIANS):
        gaussian_in_frame(frame, work.rho[c], &drift, &sharpness)
        height = <float>(sharpness * INV_ROOT_TWO_PI * INV_ROOT_TWO_PI)
        for p in range(probes.n):
            t = (probes.r[p] - <float>drift * probes.z[p]) * <float>sharpness
            t = max(<float>-0.5 * (t * t + probes.z[p] * probes.z[p]), <float>-59)
            work.stacking.density[N_BANDWIDTHS + c][p] = height * bounded_expf(t)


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
        t = <float>work.stacking.share[c]
        for i in range(TABLE if t > 1e-5 else 0):
            mass[i] += t * (&work.smoothed[c][0][0])[i]
    for c in range(N_GAUSSIANS):
        share = work.stacking.share[N_BANDWIDTHS + c]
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
