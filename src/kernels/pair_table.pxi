# A pair copula as a table of its conditional normal score: O(1) a value.
#
# The table holds w = Phi^-1(P(own | given)) over `given` and the sheared residual
# r = (own - rho given) / sigma, so that the grid follows the ridge however strong the dependence.
# Along r, w is a quadratic B-spline with increasing coefficients; across rows they are
# interpolated linearly. The density is w's own derivative and the inverse solves w's own quadratic,
# so the three agree exactly. Past the grid, w stays as it is in `given`, and follows `own` one for
# one, as under independence: steeper would all but rule out a row, flatter would give wild samples.

cdef enum:
    GRID = 64  # rows, and the stride of a row: 62 coefficients and two pads
    TABLE = GRID * GRID
    FINE_GRID = 256  # likewise for a fine table, whose rows are four times as close
    LAST_CELL = 62  # cells lie between coefficients; the first and last hold the tails

cdef extern from *:
    const double ROW_STEP "0.125"
    const double MID_ROW "31.5"
    const double HALF_SPAN "30.0"  # the spline has 60 segments

ctypedef struct Frame:  # grid position t is at r = spacing t + widening t |t|
    double rho
    double sigma
    double spacing
    double widening
    int32_t grid


cdef inline double residual_at(const Frame* frame, double t) noexcept nogil:
    return t * (frame.spacing + frame.widening * fabs(t))


cdef inline double spacing_at(const Frame* frame, double r) noexcept nogil:
    """dr / dt."""
    return sqrt(frame.spacing * frame.spacing + 4.0 * frame.widening * fabs(r))


cdef inline floating row_position(floating given, int32_t grid) noexcept nogil:
    given = given * <floating>(grid / (GRID * ROW_STEP)) + <floating>(0.5 * (grid - 1))
    return min(<floating>(grid - 1.00001), max(<floating>0, given))


cdef inline void blend_rows(
    const float* table, Py_ssize_t grid, const int32_t* corner, const floating* across,
    Py_ssize_t n, floating* out,
) noexcept nogil:
    """Four neighbouring coefficients a point. Contiguous loads beat gathers."""
    cdef Py_ssize_t i, c
    cdef const float* near
    for i in range(n):
        near = table + corner[i]
        for c in range(4):
            out[4 * i + c] = near[c] + across[i] * (<floating>near[grid + c] - near[c])


cdef inline void read_spline(
    Frame frame, const float* table, const floating* given, const floating* r, Py_ssize_t n,
    floating* score, floating* slope,
) noexcept nogil:
    """w and dw / d own, for n <= BLOCK points. Single precision serves the fit alone."""
    cdef int32_t[BLOCK] corner
    cdef floating[BLOCK] across, along, beyond, stretch
    cdef floating[4 * BLOCK] c
    cdef floating half_span = frame.grid // 2 - 2, reach = residual_at(&frame, half_span)
    cdef floating sigma = frame.sigma, per_sigma = 1 / sigma, last = 2 * half_span - 1
    cdef floating spacing = frame.spacing, widening = 4 * frame.widening
    cdef floating held, root, both, row, position, cell, start, here
    cdef Py_ssize_t i
    for i in range(n):
        held = min(reach, max(-reach, r[i]))
        if floating is float:
            root = sqrtf(spacing * spacing + widening * fabsf(held))
        else:
            root = sqrt(spacing * spacing + widening * fabs(held))
        both = <floating>1 / (root * (root + spacing))
        along[i] = (held + held) * root * both + half_span
        beyond[i], stretch[i] = (r[i] - held) * sigma, (root + spacing) * both * per_sigma
    for i in range(n):  # short loops overlap their iterations better than one long one
        position, row = max(<floating>0, along[i]), row_position(given[i], frame.grid)
        cell = min(last, cell_of(position))
        corner[i] = <int32_t>(frame.grid * cell_of(row) + cell)
        across[i], along[i] = row - cell_of(row), position - cell
    blend_rows(table, frame.grid, corner, &across[0], n, &c[0])
    for i in range(n):
        start = c[4 * i + 1] - c[4 * i]
        here = start + along[i] * (c[4 * i + 2] - c[4 * i + 1] - start)
        start = c[4 * i] + c[4 * i + 1] + along[i] * (start + here)
        score[i] = <floating>0.5 * start + beyond[i]
        slope[i] = here * stretch[i] if beyond[i] == <floating>0 else <floating>1


cdef hot table_conditional(
    const Frame* frame, const float* table, const double* given, const double* own, Py_ssize_t n,
    doubles_out score, doubles_out slope,
) noexcept nogil:
    cdef double[BLOCK] r
    cdef double rho = frame.rho, per_sigma = 1.0 / frame.sigma
    cdef Py_ssize_t i
    for i in range(n):
        r[i] = (own[i] - rho * given[i]) * per_sigma
    read_spline[double](frame[0], table, given, r, n, score, slope)


cdef hot table_inverse(
    const Frame* shared, const float* table, const double* given, const double* score,
    Py_ssize_t n, doubles_out own,
) noexcept nogil:
    cdef int32_t[BLOCK] corner, row_start
    cdef double[BLOCK] across, start, rises, squared_slope
    cdef float[BLOCK] rough_across, rough_score
    cdef double[4 * BLOCK] c
    cdef Frame frame = shared[0]
    cdef double row, c0, c1, c2, rise, t
    cdef float near
    cdef int32_t jump = frame.grid // 2, last = frame.grid - 6, probe
    cdef Py_ssize_t i
    cdef bint later
    for i in range(n):
        row = row_position(given[i], frame.grid)
        corner[i] = row_start[i] = <int32_t>(frame.grid * cell_of(row))
        across[i] = row - cell_of(row)
        rough_across[i], rough_score[i] = <float>across[i], <float>score[i]
    while jump:  # the last coefficient below the score; its two segments bracket the root
        for i in range(n):
            probe = corner[i] + jump
            near = table[probe]
            near += rough_across[i] * (table[probe + frame.grid] - near)
            corner[i] += jump * (near <= rough_score[i])
        jump //= 2
    for i in range(n):
        probe = corner[i] - row_start[i] - 1
        corner[i] = row_start[i] + min(max(probe, <int32_t>0), last)
    blend_rows[double](table, frame.grid, corner, across, n, c)
    for i in range(n):
        c0, c1, c2, rise = c[4 * i], c[4 * i + 1], c[4 * i + 2], c[4 * i + 3]
        later = 2.0 * score[i] > c1 + c2
        c0, c1, c2 = c1 if later else c0, c2 if later else c1, rise if later else c2
        start[i], rises[i] = c1 - c0, clamp(score[i] - 0.5 * (c0 + c1), 0.0, 0.5 * (c2 - c0))
        own[i] = frame.rho * given[i] + (score[i] - 0.5 * (c0 + c1) - rises[i])
        squared_slope[i] = max(start[i] * start[i] + 2.0 * (c2 - c1 - start[i]) * rises[i], 1e-30)
        across[i] = corner[i] - row_start[i] + (1.0 if later else 0.0) - (0.5 * frame.grid - 2)
    for i in range(n):
        t = across[i] + 2.0 * rises[i] / (start[i] + sqrt(squared_slope[i]))
        own[i] += frame.sigma * residual_at(&frame, t)
