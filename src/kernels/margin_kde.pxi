# The marginal KDE: a mixture of Gaussian kernels and power-law guards, tabulated for
# margin_table.pxi. Work is in standard units, (x - median) / spread.

cdef enum:
    RUN = 16  # points that a kernel visits or skips together

cdef extern from *:
    const double KERNEL_CUTOFF "6.5"  # widths beyond which a kernel is below 1e-9 of its peak
    const double LIGHT_INDEX "4.0"  # a finite variance, so that samples have no wild values
    const double HEAVY_INDEX "1.0"

ctypedef struct Mixture:  # Gaussian terms plus the two guards
    const double* centre
    const double* sharpness  # 1 / standard deviation
    const double* mass
    Py_ssize_t size
    double light
    double heavy

ctypedef struct Distinct:  # a column's distinct values in standard units; masses add up to 1
    double* x
    double* mass
    Py_ssize_t size
    double effective  # number of equally weighted values that would be as informative
    double median
    double spread


cdef inline double guard_tail(double x, double index) noexcept nogil:
    return 0.5 * fast_exp(-index * fast_log(1.0 + fabs(x) / index))


cdef inline double guard_pdf(double x, double index) noexcept nogil:
    return guard_tail(x, index) / (1.0 + fabs(x) / index)


cdef inline void move_band(
    const double* points, Py_ssize_t n_runs, double low, double high, Py_ssize_t* band
) noexcept nogil:
    """Move [band[0], band[1]) to the runs of sorted points that meet [low, high]."""
    while band[0] > 0 and points[band[0] * RUN - 1] >= low:
        band[0] -= 1
    while band[0] < n_runs and points[band[0] * RUN + RUN - 1] < low:
        band[0] += 1
    while band[1] < n_runs and points[band[1] * RUN] <= high:
        band[1] += 1
    while band[1] > 0 and points[band[1] * RUN - RUN] > high:
        band[1] -= 1


cdef hot evaluate_mixture(
    const Mixture* mixture, const double* x, Py_ssize_t n_runs,
    doubles_out below, doubles_out above, doubles_out pdf,
) noexcept nogil:
    """The marginal KDE's cdf, its complement and its density at sorted points, to 1e-5.

    A kernel visits only the points within KERNEL_CUTOFF widths. Its nearer tail is summed apart
    from its whole mass, so that both tails of the mixture keep their relative precision.
    """
    cdef double[MAX_KNOTS] tails, passed
    cdef Py_ssize_t[2] band
    cdef Py_ssize_t j, i, start, stop, n = n_runs * RUN, place = 0
    cdef double centre, sharpness, mass, guard, running = 0
    cdef float[MAX_KNOTS] t, bell
    cdef float size
    band[0] = band[1] = 0
    for i in range(n):
        tails[i] = passed[i] = pdf[i] = above[i] = 0
    for j in range(mixture.size):
        centre, sharpness, mass = mixture.centre[j], mixture.sharpness[j], mixture.mass[j]
        move_band(
            x, n_runs, centre - KERNEL_CUTOFF / sharpness, centre + KERNEL_CUTOFF / sharpness, band
        )
        start, stop = band[0] * RUN, band[1] * RUN
        for i in range(start, stop):  # short loops overlap their iterations better
            t[i] = <float>((x[i] - centre) * sharpness)
            size = min(fabsf(t[i]), <float>11)
            bell[i] = bounded_expf(<float>-0.5 * size * size)
        for i in range(start, stop):
            t[i] = scaled_tailf(min(fabsf(t[i]), <float>11)) * bell[i]
        for i in range(start, stop):
            tails[i] += (mass if x[i] <= centre else -mass) * t[i]
            pdf[i] += mass * sharpness * bell[i]
        while place > 0 and x[place - 1] > centre:
            place -= 1
        while place < n and x[place] <= centre:
            place += 1
        if place < n:
            passed[place] += mass
        if place > 0:
            above[place - 1] += mass
    for i in range(n - 2, -1, -1):
        above[i] += above[i + 1]
    for i in range(n):
        running += passed[i]
        below[i] = running
    for i in range(n):
        guard = (mixture.light * guard_tail(x[i], LIGHT_INDEX)
                 + mixture.heavy * guard_tail(x[i], HEAVY_INDEX))
        mass = mixture.light + mixture.heavy
        below[i] = max(below[i] + tails[i] + (guard if x[i] < 0 else mass - guard), TINY)
        above[i] = max(above[i] - tails[i] + (mass - guard if x[i] < 0 else guard), TINY)
        pdf[i] = (INV_ROOT_TWO_PI * pdf[i] + mixture.light * guard_pdf(x[i], LIGHT_INDEX)
                  + mixture.heavy * guard_pdf(x[i], HEAVY_INDEX))


cdef hot knot_spacing(
    const double* centre, const double* resolution, Py_ssize_t n, double x,
    double fineness, double growth, double* spacing,
) noexcept nogil:
    """Fine near data and geometric away from them."""
    cdef Py_ssize_t j
    cdef double distance, approach = 1.0 - 1.0 / growth
    cdef int64_t least = <int64_t>bits_of(1e300)  # positive doubles order as their bits do
    for j in range(n):
        distance = centre[j] - x
        distance *= approach if distance > 0 else 1.0 - growth
        least = min(least, <int64_t>bits_of(max(fineness * resolution[j], distance)))
    spacing[0] = from_bits(least)


cdef Py_ssize_t tabulate_mixture(
    const Mixture* mixture, const Distinct* values, const double* centre, const double* resolution,
    Py_ssize_t n, double fineness, double growth, Knot* knots, Ends* ends,
) noexcept nogil:
    cdef double[MAX_KNOTS] x, standard, below, above, pdf
    cdef double spacing = 0, start = -4.0, stop = 4.0, at
    cdef Py_ssize_t j, m = 0
    for j in range(mixture.size):
        start = min(start, mixture.centre[j] - 4.0 / mixture.sharpness[j])
        stop = max(stop, mixture.centre[j] + 4.0 / mixture.sharpness[j])
    for _attempt in range(200):
        m, at = 0, start
        for j in range(MAX_KNOTS):
            x[m] = values.median + at * values.spread
            m += m == 0 or x[m] > x[m - 1]  # a large offset can leave no room between knots
            if at >= stop and m > 1:
                break
            knot_spacing(centre, resolution, n, at, fineness, growth, &spacing)
            at += spacing
        else:
            fineness, growth = fineness * 1.5, min(growth * growth, 1e6)
            continue
        break
    if m < 2:
        x[1], m = x[0] + max(fabs(x[0]), values.spread), 2
    for j in range(RUN * count_blocks(m, RUN)):
        standard[j] = (x[min(j, m - 1)] - values.median) / values.spread
    evaluate_mixture(mixture, standard, count_blocks(m, RUN), below, above, pdf)
    ends.tail_index = HEAVY_INDEX if mixture.heavy > 0 else LIGHT_INDEX
    finish_table(x, below, above, pdf, m, values.spread, knots, ends)
    return m


cdef hot standardise(
    const double* ordered, const double* weights, Py_ssize_t n, Distinct* values
) noexcept nogil:
    """Merge ties, drop gaps and weightless rows, and change to standard units."""
    cdef double* x = values.x
    cdef double* mass = values.mass
    cdef Py_ssize_t i, m = 0, quartile = 0
    cdef double w, whole, running = 0, per_spread
    cdef double[3] quartiles
    n = count_present(ordered, n)
    for i in range(n):
        w = weights[i] if weights else 1.0
        if m and ordered[i] == x[m - 1]:
            mass[m - 1] += w
        elif w > 0:
            x[m], mass[m] = ordered[i], w
            m += 1
    if m == 0:
        x[0], mass[0], m = 0.0, 1.0, 1
    whole = total(mass, m)
    for i in range(m):
        mass[i] /= whole
    quartiles[0] = quartiles[1] = quartiles[2] = x[m - 1]
    for i in range(m):
        running += mass[i]
        while quartile < 3 and running > 0.25 * (quartile + 1) - 1e-9:
            quartiles[quartile] = x[i]
            quartile += 1
    values.size, values.median = m, quartiles[1]
    w = max(dot(weights, weights, n), TINY) if weights else whole
    values.effective = max(whole * whole / w, 2.0)
    values.spread = (quartiles[2] - quartiles[0]) / 1.349
    if not values.spread > 0:
        values.spread = (x[m - 1] - x[0]) / 4 if m > 1 else 1e-3 * (fabs(x[0]) or 1.0)
    values.spread = max(values.spread, 1e-100 * (x[m - 1] - x[0]), TINY)
    per_spread = 1.0 / values.spread
    for i in range(m):
        x[i] = (x[i] - values.median) * per_spread
