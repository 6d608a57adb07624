# Finer tables, for the sharply curved pairs whose many rows outrun the usual grid.
#
# Three narrow kernels on an unsheared grid are stacked with the usual table, by held-out rows.

cdef enum:
    N_NARROW = 3
    FINE_CELLS = FINE_GRID * FINE_GRID
    HALO = 16  # cells past each side of a line, which a kernel may reach
    HELD_OUT = 5  # one row in so many judges the kernels,
    MOST_JUDGES = 4000
    SCALINGS = 30

cdef extern from *:
    const double FINE_STEP "0.03125"
    const double LEAST_FINE_LEAD "0.01"  # held-out nats a row

cdef double[N_NARROW] NARROW_WIDTHS = [0.7, 1.3, 2.5]  # in cells

ctypedef struct FineWork:
    double counts[FINE_CELLS]
    float half_blurred[FINE_CELLS]
    float blurred[FINE_CELLS]
    float masses[FINE_CELLS]
    double first[MOST_JUDGES]
    double second[MOST_JUDGES]
    double weight[MOST_JUDGES]
    Stacking stacking


cdef inline double fine_node(int32_t k) noexcept nogil:
    return (k - 0.5 * (FINE_GRID - 1)) * FINE_STEP


cdef hot bin_finely(
    const double* first, const double* second, const double* weight, Py_ssize_t count, double sign,
    double* counts,
) noexcept nogil:
    cdef int32_t[BLOCK] corner
    cdef double[BLOCK] down, along
    cdef double[2] share
    cdef Py_ssize_t block, start, n, i, j
    cdef double row, column, lower, upper
    for block in range(count_blocks(count, BLOCK)):
        start = block * BLOCK
        n = min(<Py_ssize_t>BLOCK, count - start)
        for i in range(n):
            row = row_position[double](first[start + i], FINE_GRID)
            column = row_position[double](second[start + i], FINE_GRID)
            corner[i] = <int32_t>(FINE_GRID * cell_of(row) + cell_of(column))
            down[i], along[i] = row - cell_of(row), column - cell_of(column)
        for i in range(n):
            lower = sign * weight[start + i] * down[i]
            upper, share[0], share[1] = sign * weight[start + i] - lower, 1.0 - along[i], along[i]
            for j in range(2):
                counts[corner[i] + j] += upper * share[j]
            for j in range(2):
                counts[corner[i] + FINE_GRID + j] += lower * share[j]


cdef inline Py_ssize_t reflected(Py_ssize_t k) noexcept nogil:
    return -1 - k if k < 0 else min(k, 2 * FINE_GRID - 1 - k)


cdef hot convolve(
    const float** lines, const float* taps, Py_ssize_t n_taps, floats_out out
) noexcept nogil:
    cdef float[64] sums
    cdef Py_ssize_t run, k, i
    for run in range(FINE_GRID // 64):
        for i in range(64):
            sums[i] = 0
        for k in range(n_taps):
            for i in range(64):
                sums[i] += taps[k] * lines[k][64 * run + i]
        for i in range(64):
            out[64 * run + i] = sums[i]


cdef hot blur(FineWork* work, double width) noexcept nogil:
    """`blurred` becomes the counts under a Gaussian kernel, reflected at the sides."""
    cdef float[2 * HALO] taps
    cdef float[FINE_GRID + 2 * HALO] line
    cdef const float* lines[2 * HALO]
    cdef Py_ssize_t row, k, reach = <Py_ssize_t>(4 * width + 0.5)
    cdef double whole = 0, count
    for k in range(-reach, reach + 1):
        whole += normal_pdf(k / width)
    for k in range(2 * reach + 1):
        taps[k] = <float>(normal_pdf((k - reach) / width) / whole)
        lines[k] = &line[HALO + k - reach]
    for row in range(FINE_GRID):
        for k in range(FINE_GRID):
            count = work.counts[row * FINE_GRID + k]
            line[HALO + k] = <float>(count if count > 1e-14 else 0.0)
        for k in range(HALO):
            line[HALO - 1 - k] = line[HALO + k]
            line[HALO + FINE_GRID + k] = line[HALO + FINE_GRID - 1 - k]
        convolve(lines, taps, 2 * reach + 1, &work.half_blurred[row * FINE_GRID])
    for row in range(FINE_GRID):
        for k in range(2 * reach + 1):
            lines[k] = &work.half_blurred[reflected(row + k - reach) * FINE_GRID]
        convolve(lines, taps, 2 * reach + 1, &work.blurred[row * FINE_GRID])


cdef hot judge_narrow(
    const Sample* sample, const Pair* usual, FineWork* work, double* lead
) noexcept nogil:
    """Choose the shares, the usual table's last, and leave all rows in `counts`."""
    cdef Stacking* stacking = &work.stacking
    cdef double[N_NARROW + 1] prior
    cdef double[BLOCK] logs
    cdef const float* near
    cdef Py_ssize_t p, i, c, n = min(sample.n // HELD_OUT, <Py_ssize_t>MOST_JUDGES)
    cdef double held, row, column, low, high
    for p in range(n):
        i = probe_row(p, n, sample.n)
        work.first[p], work.second[p] = sample.first[i], sample.second[i]
        work.weight[p] = sample.weight[i]
    held = total(work.weight, n)
    memset(work.counts, 0, sizeof(work.counts))
    bin_finely(sample.first, sample.second, sample.weight, sample.n, 1.0, work.counts)
    bin_finely(work.first, work.second, work.weight, n, -1.0, work.counts)
    for c in range(N_NARROW):
        blur(work, NARROW_WIDTHS[c])
        for p in range(n):
            row = row_position[double](work.first[p], FINE_GRID)
            column = row_position[double](work.second[p], FINE_GRID)
            near = &work.blurred[<int32_t>(FINE_GRID * cell_of(row) + cell_of(column))]
            row, column = row - cell_of(row), column - cell_of(column)
            low = near[0] + column * (near[1] - near[0])
            high = near[FINE_GRID] + column * (near[FINE_GRID + 1] - near[FINE_GRID])
            stacking.density[c][p] = <float>(
                (low + row * (high - low)) / (1 - held) / FINE_STEP ** 2
            )
    bin_finely(work.first, work.second, work.weight, n, 1.0, work.counts)
    for p in range(n):
        if p % BLOCK == 0:
            memset(logs, 0, sizeof(logs))
            pair_conditional(usual, 0, &work.first[p], &work.second[p],
                             min(<Py_ssize_t>BLOCK, n - p), NULL, logs)
        low = logs[p % BLOCK] - 0.5 * (work.first[p] ** 2 + work.second[p] ** 2)
        stacking.density[N_NARROW][p] = bounded_expf(
            <float>clamp(low - 2 * LOG_ROOT_TWO_PI, -60, 60)
        )
        stacking.weight[p] = <float>(work.weight[p] / held)
    stacking.n_probes, stacking.n_competitors = n, N_NARROW + 1
    for c in range(N_NARROW + 1):
        prior[c] = 0.25 * dot(work.weight, work.weight, n) / (held * held)
    stack(stacking, prior, 4)
    for p in range(n):
        work.first[p] = fast_logf(stacking.mixed[p]) - fast_logf(stacking.density[N_NARROW][p])
    lead[0] = dot(work.first, work.weight, n) / held


cdef hot mix_finely(const Pair* usual, FineWork* work) noexcept nogil:
    cdef float[FINE_GRID] given, r, w, slope
    cdef Py_ssize_t row, i, c
    cdef float share, height
    for row in range(FINE_GRID):
        height = <float>(work.stacking.share[N_NARROW] * normal_pdf(fine_node(row))
                         * INV_ROOT_TWO_PI * FINE_STEP ** 2)
        for i in range(FINE_GRID):
            given[i] = <float>fine_node(row)
            r[i] = <float>((fine_node(i) - usual.frame.rho * given[i]) / usual.frame.sigma)
        read_spline[float](usual.frame, usual.table, given, r, FINE_GRID, w, slope)
        for i in range(FINE_GRID):
            work.masses[row * FINE_GRID + i] = <float>1e-25 + height * slope[i] * bounded_expf(
                max(<float>-0.5 * w[i] * w[i], <float>-50)
            )
    for c in range(N_NARROW):
        blur(work, NARROW_WIDTHS[c])
        share = <float>work.stacking.share[c]
        for i in range(FINE_CELLS):
            work.masses[i] += share * work.blurred[i]


cdef hot balance_finely(float* masses) noexcept nogil:
    """To normal margins, by Sinkhorn's method."""
    cdef float[FINE_GRID] bell, by_row, by_column, sums
    cdef Py_ssize_t row, i
    for i in range(FINE_GRID):
        bell[i], by_column[i] = <float>(normal_pdf(fine_node(i)) * FINE_STEP), 1
    for _step in range(SCALINGS):
        memset(sums, 0, sizeof(sums))
        for row in range(FINE_GRID):
            by_row[row] = bell[row] / dot_single(masses + row * FINE_GRID, by_column, FINE_GRID)
            for i in range(FINE_GRID):
                sums[i] += by_row[row] * masses[row * FINE_GRID + i]
        for i in range(FINE_GRID):
            by_column[i] = bell[i] / sums[i]
    for row in range(FINE_GRID):
        for i in range(FINE_GRID):
            masses[row * FINE_GRID + i] *= by_row[row] * by_column[i]


cdef hot tabulate_finely(const float* masses, float* scores) noexcept nogil:
    """Each column's conditional normal scores at the inner nodes, and then the two pads."""
    cdef float[FINE_GRID] below, whole, tail, depth
    cdef float* line
    cdef Py_ssize_t k, i
    cdef float size, before, after
    memset(whole, 0, sizeof(whole))
    for k in range(FINE_GRID - 1, -1, -1):
        for i in range(FINE_GRID):
            scores[k * FINE_GRID + i] = whole[i] + <float>0.5 * masses[k * FINE_GRID + i]
            whole[i] += masses[k * FINE_GRID + i]
    memcpy(below, masses, sizeof(below))
    for k in range(1, FINE_GRID - 1):
        line = scores + (k - 1) * FINE_GRID
        for i in range(FINE_GRID):
            before, after = below[i] + <float>0.5 * masses[k * FINE_GRID + i], line[FINE_GRID + i]
            below[i] += masses[k * FINE_GRID + i]
            tail[i], line[i] = min(before, after) / whole[i], before - after
            depth[i] = rough_depth(tail[i])
        for i in range(FINE_GRID):
            size = tail_quantilef(tail[i], depth[i])
            line[i] = -size if line[i] < <float>0 else size
        for i in range(FINE_GRID if k > 1 else 0):  # steps that single precision can hold
            line[i] = max(line[i], line[i - FINE_GRID] + <float>4e-6)
    for i in range(FINE_CELLS - 2 * FINE_GRID, FINE_CELLS):
        scores[i] = 1e9


cdef void transpose_finely(const float* grid, floats_out out) noexcept nogil:
    cdef Py_ssize_t run, k, i
    for run in range(FINE_GRID // 8):
        for k in range(FINE_GRID):
            for i in range(8 * run, 8 * run + 8):
                out[k * FINE_GRID + i] = grid[i * FINE_GRID + k]


cdef double refine_edge(
    const double* a, const double* b, const double* weights, Py_ssize_t n, Py_ssize_t n_source,
    double source_weight, const Pair* usual, double least_rows, double least_weight, double* spare,
    FineWork* work, float* tables,
) noexcept nogil:
    cdef Sample sample = Sample(spare + n, spare + 2 * n, spare, 0, 0, 0.0)
    cdef double lead = 0
    collect_rows(a, b, weights, n, n_source, source_weight, &sample)
    if sample.n < HELD_OUT or sample.scale <= least_weight:
        return 0
    if least_rows * dot(sample.weight, sample.weight, sample.n) > 1 + 1e-9:
        return 0
    judge_narrow(&sample, usual, work, &lead)
    if not lead >= LEAST_FINE_LEAD:
        return 0
    mix_finely(usual, work)
    balance_finely(work.masses)
    tabulate_finely(work.masses, work.blurred)
    transpose_finely(work.blurred, tables + FINE_CELLS)
    transpose_finely(work.masses, work.half_blurred)
    tabulate_finely(work.half_blurred, work.blurred)
    transpose_finely(work.blurred, tables)
    return lead


def refine_pairs(
    Pairs usual not None, const int32_t[::1] chosen not None, const double[:, ::1] scores not None,
    const int32_t[::1] first not None, const int32_t[::1] second not None,
    const double[::1] weights, Py_ssize_t n_source, const double[::1] source_weight not None,
    double least_rows, const double[::1] least_weight not None, int n_threads,
):
    """(fine tables, their held-out nats a row over the `usual` ones) for the `chosen` edges.

    The lead is 0, and the table not filled, if it is slight, or if the complete rows count for
    fewer than `least_rows` or weigh no more than that edge's `least_weight`.
    """
    cdef Py_ssize_t k, e, n = scores.shape[1], m = chosen.shape[0]
    cdef bint weighted = weights is not None
    check_edges(scores, first, second, weights, source_weight)
    require(first.shape[0] == usual.size and least_weight.shape[0] == m, "edges differ in number")
    for k in range(m):
        require(usual.get(chosen[k]).frame.grid == GRID and usual.get(chosen[k]).kind == TABULATED,
                "only a usual table can be refined")
    result = np.empty((m, 2, FINE_GRID, FINE_GRID), np.float32), np.empty(m)
    cdef float[:, :, :, ::1] tables = result[0]
    cdef double[::1] leads = result[1]
    n_threads = min(n_threads, max(m, 1))
    cdef double[:, ::1] spare = np.empty((n_threads, 3 * n))
    storage = new_storage(n_threads * sizeof(FineWork))
    cdef FineWork* work = <FineWork*>address_of(storage)
    for k in prange(m, nogil=True, num_threads=n_threads, schedule="dynamic"):
        e = chosen[k]
        leads[k] = refine_edge(
            &scores[first[e], 0], &scores[second[e], 0], &weights[0] if weighted else NULL, n,
            n_source, source_weight[e], usual.pairs + e, least_rows, least_weight[k],
            &spare[threadid(), 0], work + threadid(), &tables[k, 0, 0, 0],
        )
    return result
