# From masses on a sheared grid to a pair's two tables, with uniform margins.
#
# A grid is indexed [cell][row], so that sums along r vectorise across rows. On a sheared grid the
# second margin is not a sum of columns: it is read off the same copula in the mirrored frame, and
# the rescaling is two functions a(z1) b(z2).

cdef enum:
    MAX_REBUILDS = 4

ctypedef float Grid[GRID][GRID]

ctypedef struct Cells:  # the centres and widths of a frame's cells, and of its rows
    double r[GRID]
    double width[GRID]
    double z[GRID]
    float bell[GRID]  # the normal density at z

ctypedef struct BuildWork:
    Grid mass
    Grid mirrored
    Grid other_weight  # each node's other coordinate, as a row and the way to the next
    int32_t other_row[GRID][GRID]
    float tails[2][GRID]


cdef inline void lay_out_cells(const Frame* frame, Cells* cells) noexcept nogil:
    cdef Py_ssize_t k
    cdef double t
    for k in range(GRID):
        t = k - 0.5 * LAST_CELL
        cells.r[k] = residual_at(frame, t)
        cells.width[k] = frame.spacing + 2.0 * frame.widening * fabs(t)
        cells.z[k] = (k - MID_ROW) * ROW_STEP
        cells.bell[k] = <float>normal_pdf(cells.z[k])


cdef inline void sum_cells(const float* mass, floats_out sums) noexcept nogil:
    cdef Py_ssize_t k, i
    for i in range(GRID):
        sums[i] = <float>1e-30
    for k in range(LAST_CELL + 1):
        for i in range(GRID):
            sums[i] += mass[k * GRID + i]


cdef hot tabulate(const float* mass, bint mirrored, floats_out table) noexcept nogil:
    """Spline coefficients from each row's running sums, taken from the nearer end.

    `mirrored` masses are integrals over their cells already, and must not be blurred further.
    """
    cdef Grid cell, above, score
    cdef float[GRID] below, whole, tail, depth
    cdef Py_ssize_t k, i
    cdef float z, before, after, most
    memcpy(cell, mass, sizeof(cell))
    for k in range(2, 0 if mirrored else LAST_CELL - 1):  # from a cell's centre to its integral
        for i in range(GRID):
            cell[k][i] = (<float>22 * mass[k * GRID + i] + mass[(k - 1) * GRID + i]
                          + mass[(k + 1) * GRID + i]) * <float>(1.0 / 24)
    for i in range(GRID):
        below[i], above[LAST_CELL][i] = <float>1e-33, <float>1e-33
    for k in range(LAST_CELL, 0, -1):
        for i in range(GRID):
            above[k - 1][i] = above[k][i] + cell[k][i]
    for i in range(GRID):
        whole[i] = <float>1 / (above[0][i] + cell[0][i])
    for k in range(LAST_CELL):
        for i in range(GRID):
            below[i] += cell[k][i]
            tail[i] = min(below[i], above[k][i]) * whole[i]
            depth[i] = rough_depth(tail[i])
        for i in range(GRID):
            z = tail_quantilef(tail[i], depth[i])
            score[k][i] = -z if below[i] < above[k][i] else z
    memcpy(cell, score, sizeof(cell))
    for k in range(1, LAST_CELL - 1 if mirrored else 0):  # undo the spline's own smoothing
        for i in range(GRID):
            before, after = cell[k][i] - cell[k - 1][i], cell[k + 1][i] - cell[k][i]
            most = <float>0.4 * max(min(before, after), <float>0)
            score[k][i] -= min(max(<float>0.15 * (after - before), -most), most)
    for k in range(1, LAST_CELL):  # steps that single precision can hold
        for i in range(GRID):
            score[k][i] = max(score[k][i], score[k - 1][i] + <float>4e-6)
    for i in range(GRID):
        for k in range(LAST_CELL):
            table[i * GRID + k] = score[k][i]
        table[i * GRID + LAST_CELL] = table[i * GRID + LAST_CELL + 1] = 1e9


cdef hot mirror(
    const Frame* frame, const Cells* cells, const float* table, BuildWork* work
) noexcept nogil:
    """The masses that `table` really gives the cells of the frame with the arguments swapped.

    Each cell takes two points, since it can be wider than the table's finest detail.
    """
    cdef float[BLOCK] given, residual, w, density
    cdef double[4] r, width
    cdef Py_ssize_t k, point, i
    for k in range(1, LAST_CELL, 2):
        for point in range(4):
            r[point] = residual_at(frame, k - 0.5 * LAST_CELL + 0.5 * point - 0.25)
            width[point] = 0.5 * spacing_at(frame, r[point]) * frame.sigma * INV_ROOT_TWO_PI ** 2
            for i in range(GRID):
                given[point * GRID + i] = <float>(frame.rho * cells.z[i] + frame.sigma * r[point])
                residual[point * GRID + i] = <float>(
                    frame.sigma * cells.z[i] - frame.rho * r[point]
                )
        read_spline[float](frame[0], table, given, residual, BLOCK, w, density)
        for i in range(BLOCK):
            density[i] *= fast_expf(<float>-0.5 * (w[i] * w[i] + given[i] * given[i]))
        for point in range(2):
            for i in range(GRID):
                work.mirrored[k + point][i] = (
                    <float>width[2 * point] * density[2 * point * GRID + i]
                    + <float>width[2 * point + 1] * density[(2 * point + 1) * GRID + i]
                )
    memcpy(work.mirrored[0], work.tails[0], 4 * GRID)
    memcpy(work.mirrored[LAST_CELL], work.tails[1], 4 * GRID)


cdef inline void scale_by_other(
    const BuildWork* work, const float* mass, const float* factor, floats_out scaled
) noexcept nogil:
    cdef float[2 * GRID] ends
    cdef Py_ssize_t k, i
    for k in range(GRID):
        for i in range(GRID):
            memcpy(&ends[2 * i], factor + work.other_row[k][i], 8)
        for i in range(GRID):
            scaled[k * GRID + i] = mass[k * GRID + i] * (
                ends[2 * i] + work.other_weight[k][i] * (ends[2 * i + 1] - ends[2 * i])
            )


cdef hot rebalance(
    const Frame* frame, const Cells* cells, BuildWork* work, int n_steps
) noexcept nogil:
    """Sinkhorn steps between the two frames; b(z2) goes into `mass`, whose rows then carry a."""
    cdef Grid scaled
    cdef float[GRID] a, b, start, sums
    cdef Py_ssize_t k, i
    cdef float position
    for k in range(GRID):
        for i in range(GRID):
            position = <float>(frame.rho * cells.z[i] + frame.sigma * cells.r[k])
            position = row_position(position, GRID)
            work.other_row[k][i] = <int32_t>cell_of(position)
            work.other_weight[k][i] = position - cell_of(position)
    sum_cells(&work.mass[0][0], start)
    for i in range(GRID):
        a[i] = 1
    for _step in range(n_steps):
        scale_by_other(work, &work.mirrored[0][0], a, &scaled[0][0])
        sum_cells(&scaled[0][0], sums)
        for i in range(GRID):
            b[i] = min(max(cells.bell[i] / sums[i], <float>1e-2), <float>1e2)
        scale_by_other(work, &work.mass[0][0], b, &scaled[0][0])
        sum_cells(&scaled[0][0], sums)
        for i in range(GRID):
            a[i] = start[i] / sums[i]
    memcpy(work.mass, scaled, sizeof(scaled))


cdef hot build_tables(
    const Frame* frame, const Cells* cells, BuildWork* work, float* tables
) noexcept nogil:
    """Rescale `work.mass` until the finished spline has a uniform second margin."""
    cdef float[GRID] sums
    cdef Py_ssize_t i
    cdef double error
    cdef int attempt
    for attempt in range(MAX_REBUILDS):
        tabulate(&work.mass[0][0], False, tables)
        mirror(frame, cells, tables, work)
        sum_cells(&work.mirrored[0][0], sums)
        error = 0
        for i in range(GRID):  # judged less strictly where there is little mass
            error = max(error, fabs(sums[i] / cells.bell[i] - 1) * min(1.0, 25 * cells.bell[i]))
        if error < 0.004 or attempt == MAX_REBUILDS - 1:
            break
        rebalance(frame, cells, work, 4)
    tabulate(&work.mirrored[0][0], True, tables + TABLE)
