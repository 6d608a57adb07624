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


cdef inline double row_position(double given, int32_t grid) noexcept nogil:
    return clamp(given * (grid / (GRID * ROW_STEP)) + 0.5 * (grid - 1), 0.0, grid - 1.00001)


cdef inline void blend_rows(
    const float* table, Py_ssize_t grid, const int32_t* corner, const double* across, Py_ssize_t n,
    doubles_out out,
) noexcept nogil:
    """Four neighbouring coefficients a point. Contiguous loads beat gathers."""
    cdef Py_ssize_t i, c
    cdef const float* near
    for i in range(n):
        near = table + corner[i]
        for c in range(4):
            out[4 * i + c] = near[c] + across[i] * (<double>near[grid + c] - near[c])


cdef hot table_conditional(
    const Frame* shared, const float* table, const double* given, const double* own, Py_ssize_t n,
    doubles_out score, doubles_out slope,
) noexcept nogil:
    """w and dw / d own, for n <= BLOCK points."""
    cdef int32_t[BLOCK] corner
    cdef double[BLOCK] across, along, beyond, per_spacing
    cdef double[4 * BLOCK] c
    cdef Frame frame = shared[0]
    cdef double half_span = 0.5 * frame.grid - 2
    cdef double reach = residual_at(&frame, half_span), per_sigma = 1.0 / frame.sigma
    cdef double r, held, root, both, row, position, start, here
    cdef Py_ssize_t i
    for i in range(n):
        r = (own[i] - frame.rho * given[i]) * per_sigma
        held = clamp(r, -reach, reach)
        root = spacing_at(&frame, held)
        both = 1.0 / (root * (root + frame.spacing))
        position = clamp(2.0 * held * root * both + half_span, 0.0, 2 * half_span - 1e-11)
        row = row_position(given[i], frame.grid)
        corner[i] = <int32_t>(frame.grid * cell_of(row) + cell_of(position))
        across[i], along[i] = row - cell_of(row), position - cell_of(position)
        beyond[i], per_spacing[i] = (r - held) * frame.sigma, (root + frame.spacing) * both
    blend_rows(table, frame.grid, corner, across, n, c)
    for i in range(n):
        start = c[4 * i + 1] - c[4 * i]
        here = start + along[i] * (c[4 * i + 2] - c[4 * i + 1] - start)
        score[i] = 0.5 * (c[4 * i] + c[4 * i + 1] + along[i] * (start + here)) + beyond[i]
        slope[i] = here * per_spacing[i] * per_sigma if beyond[i] == 0 else 1.0


cdef hot table_inverse(
    const Frame* shared, const float* table, const double* given, const double* score,
    Py_ssize_t n, doubles_out own,
) noexcept nogil:
    cdef int32_t[BLOCK] corner, row_start
    cdef double[BLOCK] across
    cdef float[BLOCK] rough_across, rough_score
    cdef double[4 * BLOCK] c
    cdef Frame frame = shared[0]
    cdef double row, c0, c1, c2, rise, start, bend, along, t, excess
    cdef float near
    cdef int32_t jump = frame.grid // 2, probe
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
        corner[i] = row_start[i] + min(max(corner[i] - row_start[i] - 1, 0), frame.grid - 6)
    blend_rows(table, frame.grid, corner, across, n, c)
    for i in range(n):
        c0, c1, c2, rise = c[4 * i], c[4 * i + 1], c[4 * i + 2], c[4 * i + 3]
        later = 2.0 * score[i] > c1 + c2
        c0, c1, c2 = c1 if later else c0, c2 if later else c1, rise if later else c2
        start, bend = c1 - c0, c2 - 2.0 * c1 + c0
        rise = clamp(score[i] - 0.5 * (c0 + c1), 0.0, 0.5 * (c2 - c0))
        excess = score[i] - 0.5 * (c0 + c1) - rise
        bend = sqrt(max(start * start + 2.0 * bend * rise, 1e-30))  # now the slope at the root
        along = 2.0 * rise / (start + bend)
        t = corner[i] - row_start[i] + later + along - (0.5 * frame.grid - 2)
        own[i] = frame.rho * given[i] + frame.sigma * residual_at(&frame, t) + excess
