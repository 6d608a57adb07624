# Choosing a margin's mixture.
#
# The adaptive estimate stacks, by leave-one-out likelihood, Gaussian kernels as wide as the
# distance to the k-th nearest value (for several k), two fixed widths, one Gaussian and two
# power-law guards. Sorted values are first pooled into at most MAX_GROUPS groups, so that all but
# one pass costs O(1) in n.

cdef enum:
    MAIN_GROUPS = 180  # and as many probes; the tails add a few dozen of each
    MAX_GROUPS = 320
    N_KNN_WIDTHS = 6
    N_SMOOTHERS = 8  # the nearest-neighbour widths, then the fixed widths
    NORMAL = 8
    LIGHT_GUARD = 9
    HEAVY_GUARD = 10
    MAX_TERMS = MAX_GROUPS * N_SMOOTHERS + 1

cdef extern from *:
    const double SD_PER_RADIUS "0.58"  # about 1 / sqrt(3), as for a uniform window
    const double HEAVY_TAIL_SPREADS "60.0"  # how far out a value must lie to keep the heavy guard

ctypedef struct MarginWork:
    Stacking stacking
    double probe[MAX_PROBES]
    float probe_high[MAX_PROBES]  # see `split_double`
    float probe_low[MAX_PROBES]
    double probe_mass[MAX_PROBES]  # of all copies of the probe's value
    int64_t probe_group[MAX_PROBES]
    int64_t first[MAX_GROUPS + 1]  # a group's first position among the distinct values
    double mean[MAX_GROUPS]
    double variance[MAX_GROUPS]
    double group_mass[MAX_GROUPS]
    double resolution[MAX_GROUPS]
    double centre[MAX_TERMS]
    double sharpness[MAX_TERMS]
    double mass[MAX_TERMS]
    Py_ssize_t n_groups
    char padding[48]  # to whole cache lines


cdef void form_groups(const Distinct* values, MarginWork* work) noexcept nogil:
    """Cut each window of values at its widest gap. Windows shrink to one value in the tails."""
    cdef const double* x = values.x
    cdef Py_ssize_t m = values.size, i, g = 0, start = 1, stop, cut
    cdef Py_ssize_t widest = count_blocks(m, MAIN_GROUPS)
    cdef double mass, moment, square, offset, gap
    work.first[0] = 0
    while start < m and g < MAX_GROUPS - 1:
        stop = min(m, start + min(widest, 1 + min(start, m - start) // 3))
        cut, gap = start, 0.0
        for i in range(start, stop):
            if x[i] - x[i - 1] > gap:  # the margin keeps rounding from choosing among equal gaps
                cut, gap = i, 1.001 * (x[i] - x[i - 1])
        g += 1
        work.first[g], start = cut, stop
    work.n_groups = g + 1
    work.first[g + 1] = m
    for g in range(work.n_groups):
        mass = moment = square = 0
        for i in range(work.first[g], work.first[g + 1]):
            offset = x[i] - x[work.first[g]]
            mass += values.mass[i]
            moment += values.mass[i] * offset
            square += values.mass[i] * offset * offset
        mass = max(mass, TINY)
        work.group_mass[g], work.mean[g] = mass, x[work.first[g]] + moment / mass
        work.variance[g] = max(square / mass - (moment / mass) ** 2, 0.0)


cdef inline void split_double(double x, float* high, float* low) noexcept nogil:
    """As a sum of two, so that close values keep their difference in single precision."""
    x = clamp(x, -1e18, 1e18)
    high[0] = <float>x
    low[0] = <float>(x - high[0])


cdef inline float rough_bell(float t) noexcept nogil:
    """exp(-t^2 / 2) to 0.1% for t from 0 to 4.5, and 0 from 6.5: the 16th power of a cubic."""
    cdef float u = min(t, <float>6.5)
    u *= u
    u = <float>1 + u * (<float>-0.03119587 + u * (<float>4.7269e-4 - u * <float>3.7396e-6))
    u *= u
    u *= u
    u *= u
    return u * u if t < <float>6.5 else <float>0


cdef void choose_probes(const Distinct* values, MarginWork* work) noexcept nogil:
    """The middle value of each window speaks for it; again each tail value speaks for itself."""
    cdef Py_ssize_t m = values.size, p = 0, g = 0, start = 0, stop, middle
    cdef Py_ssize_t widest = count_blocks(m, MAIN_GROUPS)
    while start < m and p < MAX_PROBES:
        stop = min(m, start + min(widest, 1 + min(start, m - start) // 6))
        middle = (start + stop - (p & 1)) // 2
        while work.first[g + 1] <= middle:
            g += 1
        work.probe[p], work.probe_mass[p] = values.x[middle], values.mass[middle]
        work.probe_group[p] = g
        work.stacking.weight[p] = <float>total(values.mass + start, stop - start)
        p, start = p + 1, stop
    work.stacking.n_probes = p
    for p in range(p, RUN * count_blocks(p, RUN)):
        work.probe[p] = work.probe[p - 1]
    for p in range(RUN * count_blocks(work.stacking.n_probes, RUN)):
        split_double(work.probe[p], &work.probe_high[p], &work.probe_low[p])


cdef inline void neighbour_distances(
    const Distinct* values, const MarginWork* work, const int32_t* counts, doubles_out radius,
    doubles_out wider,
) noexcept nogil:
    """For each group, the radii of the narrowest intervals around it with count + 1 and count + 2
    of the values. All groups are bisected in step."""
    cdef const double* x = values.x
    cdef Py_ssize_t[MAX_GROUPS] low, length
    cdef Py_ssize_t g, k, near, half, longest = 0, last = values.size - 1
    cdef double at, below, above
    for g in range(work.n_groups):
        k, near = counts[g], (work.first[g] + work.first[g + 1]) // 2
        low[g] = max(0, min(near - k - 1, last - k))
        length[g] = min(near + k, last - k) - low[g] + 1
        longest = max(longest, length[g])
    while longest > 1:
        for g in range(work.n_groups):
            half, at = length[g] >> 1, work.mean[g]
            near = max(low[g] + half, 1)
            low[g] += half & -<Py_ssize_t>(at - x[near - 1] > x[min(near + counts[g], last)] - at)
            length[g] -= half
        longest -= longest >> 1
    for g in range(work.n_groups):
        at, k = work.mean[g], low[g] + counts[g]
        radius[g] = max(at - x[low[g]], x[k] - at)
        below = at - x[low[g] - 1] if low[g] else INFINITY
        above = x[k + 1] - at if k < last else INFINITY
        wider[g] = max(radius[g], min(below, above)) if counts[g] < last else radius[g]


cdef hot leave_one_out_density(
    MarginWork* work, Py_ssize_t c, const double* radius, const double* widened
) noexcept nogil:
    """Leave-one-out density at the probes.

    A probe within `radius` of a kernel helped to set its width, so it sees `widened` instead.
    """
    cdef Py_ssize_t p, g, n = work.stacking.n_probes, term
    cdef float[MAX_PROBES] own, apart
    cdef float* density = work.stacking.density[c]
    cdef float t, sharp, narrow, wide, reach, mass, high = 0, low = 0
    cdef double centre
    cdef Py_ssize_t[2] band
    cdef Py_ssize_t n_runs = count_blocks(n, RUN)
    band[0] = band[1] = 0
    memset(density, 0, 4 * RUN * n_runs)
    for g in range(work.n_groups):
        term = c * work.n_groups + g
        centre, reach, mass = work.centre[term], <float>radius[g], <float>work.group_mass[g]
        split_double(centre, &high, &low)
        narrow, wide = <float>work.sharpness[term], <float>widened[g]
        move_band(work.probe, n_runs, centre - 4.5 / wide, centre + 4.5 / wide, band)
        for p in range(band[0] * RUN, band[1] * RUN):
            t = fabsf((work.probe_high[p] - high) + (work.probe_low[p] - low))
            sharp = wide if t <= reach else narrow
            density[p] += mass * sharp * rough_bell(t * sharp)
    for p in range(n):
        g = work.probe_group[p]
        centre = fabs(work.probe[p] - work.centre[c * work.n_groups + g])
        own[p] = <float>(
            widened[g] if centre <= radius[g] else work.sharpness[c * work.n_groups + g]
        )
        apart[p] = <float>min(centre, 1e18)
    for p in range(n):
        mass = <float>work.probe_mass[p]
        t = density[p] - own[p] * rough_bell(apart[p] * own[p]) * mass * <float>1.0001
        density[p] = max(t, <float>0) * <float>INV_ROOT_TWO_PI / max(<float>1 - mass, <float>0.01)


cdef void trimmed_moments(const MarginWork* work, double* mean, double* deviation) noexcept nogil:
    cdef double mass = TINY, moment = 0, square = 0
    cdef Py_ssize_t g
    for g in range(work.n_groups):
        if fabs(work.mean[g]) < 8:
            mass += work.group_mass[g]
            moment += work.group_mass[g] * work.mean[g]
            square += work.group_mass[g] * (work.mean[g] ** 2 + work.variance[g])
    mean[0] = moment / mass
    deviation[0] = sqrt(max(square / mass - mean[0] ** 2, 0.01))


cdef hot evaluate_candidates(const Distinct* values, MarginWork* work, bint heavy) noexcept nogil:
    cdef double[MAX_GROUPS] radius, widened, least
    cdef int32_t[MAX_GROUPS] counts
    cdef double* centre
    cdef double* sharpness
    cdef Py_ssize_t c, g, p, k, count, near, n = work.n_groups
    cdef double mean = 0, deviation = 1, width
    # A kernel spans several groups, or a probe would profit from the group built around it.
    cdef double fewest = 3 * max(1.0, <double>values.size / n - 1)
    cdef double ratio = max(0.2 * values.size / fewest, 2.0) ** (1.0 / (N_KNN_WIDTHS - 1))
    trimmed_moments(work, &mean, &deviation)
    for g in range(n):
        least[g] = work.variance[g] + (1e-9 * (fabs(work.mean[g]) + 1e-3)) ** 2
    for c in range(N_SMOOTHERS):
        k = <Py_ssize_t>(fewest * ratio ** c + 0.5) if c < N_KNN_WIDTHS else 0
        width = min(0.9, (0.45 if c == N_KNN_WIDTHS else 1.2) * values.effective ** -0.2)
        centre, sharpness = &work.centre[c * n], &work.sharpness[c * n]
        if k:
            for g in range(n):
                near = (work.first[g] + work.first[g + 1]) // 2
                # Odd rungs narrow toward the extremes, which keeps a hard edge sharp.
                count = min(k, 3 + near, 2 + values.size - near) if c % 2 else k
                counts[g] = <int32_t>min(count, values.size - 1)
            neighbour_distances(values, work, counts, radius, widened)
            for g in range(n):
                centre[g] = work.mean[g]
                sharpness[g] = 1.0 / sqrt((SD_PER_RADIUS * radius[g]) ** 2 + least[g])
                widened[g] = 1.0 / sqrt((SD_PER_RADIUS * widened[g]) ** 2 + least[g])
        else:
            for g in range(n):  # centres move in as the kernel widens, which keeps the variance
                centre[g] = mean + sqrt(1.0 - width * width) * (work.mean[g] - mean)
                sharpness[g] = widened[g] = 1.0 / sqrt((width * deviation) ** 2 + least[g])
                radius[g] = 0.0
        leave_one_out_density(work, c, radius, widened)
    work.centre[NORMAL * n], work.sharpness[NORMAL * n] = mean, 1.0 / deviation
    for p in range(work.stacking.n_probes):
        width = clamp((work.probe[p] - mean) / deviation, -11.0, 11.0)
        work.stacking.density[NORMAL][p] = <float>(normal_pdf(width) / deviation)
        work.stacking.density[LIGHT_GUARD][p] = <float>guard_pdf(work.probe[p], LIGHT_INDEX)
        work.stacking.density[HEAVY_GUARD][p] = <float>guard_pdf(work.probe[p], HEAVY_INDEX)
    work.stacking.n_competitors = HEAVY_GUARD + heavy


cdef Py_ssize_t fit_adaptive_margin(
    const Distinct* values, bint heavy, MarginWork* work, Knot* knots, Ends* ends
) noexcept nogil:
    cdef double[MAX_COMPETITORS] prior
    cdef double* share = work.stacking.share
    cdef Py_ssize_t c, g, size = 0
    cdef double kept = 0
    heavy &= max(-values.x[0], values.x[values.size - 1]) > HEAVY_TAIL_SPREADS
    form_groups(values, work)
    choose_probes(values, work)
    evaluate_candidates(values, work, heavy)
    for c in range(work.stacking.n_competitors):
        prior[c] = (0.1 if c == LIGHT_GUARD else 0.03) / values.effective
    stack(&work.stacking, prior, 5)
    # Drop what costs knots and terms for nothing, and a heavy tail that no value called for.
    if not heavy or share[HEAVY_GUARD] * values.effective < 1.0 or values.size < 20:
        share[HEAVY_GUARD] = 0
    for c in range(HEAVY_GUARD + 1):
        if c < N_SMOOTHERS and share[c] < 0.02:
            share[c] = 0
        kept += share[c]
    for g in range(work.n_groups):
        work.resolution[g] = max(1.0, fabs(work.mean[g]) / 2)
    for c in range(NORMAL + 1):
        for g in range(0 if share[c] == 0 else 1 if c == NORMAL else work.n_groups):
            work.centre[size] = work.centre[c * work.n_groups + g]
            work.sharpness[size] = work.sharpness[c * work.n_groups + g]
            work.mass[size] = share[c] / kept * (1.0 if c == NORMAL else work.group_mass[g])
            if c < NORMAL:
                work.resolution[g] = min(work.resolution[g], 1.0 / work.sharpness[size])
            size += 1
    cdef Mixture mixture = Mixture(&work.centre[0], &work.sharpness[0], &work.mass[0], size,
                                   share[LIGHT_GUARD] / kept, share[HEAVY_GUARD] / kept)
    return tabulate_mixture(&mixture, values, work.mean, work.resolution, work.n_groups,
                            2.0, 1.6, knots, ends)


cdef Py_ssize_t fit_fixed_margin(
    const Distinct* values, double bandwidth, double* spare, Knot* knots, Ends* ends
) noexcept nogil:
    """Every value gets a kernel of the same width. `spare` has room for 2 n numbers."""
    cdef Py_ssize_t i, m = values.size
    bandwidth = clamp(bandwidth / values.spread, 1e-12, 1e100)
    for i in range(m):
        spare[i], spare[m + i] = 1.0 / bandwidth, bandwidth
    cdef Mixture mixture = Mixture(values.x, spare, values.mass, m, 1e-12, 0.0)
    return tabulate_mixture(&mixture, values, values.x, spare + m, m, 0.2, 1.1, knots, ends)


def fit_margins(
    const double[:, ::1] ordered, const double[:, ::1] weights, const double[::1] bandwidths,
    bint heavy_tails, int n_threads,
):
    """(knots, starts, ends) for d sorted columns, with NaN last and `weights` in their order.

    `weights` may be None. Without `bandwidths` the estimate is adaptive.
    """
    cdef Py_ssize_t j, d = ordered.shape[0], n = ordered.shape[1]
    cdef bint weighted = weights is not None, fixed = bandwidths is not None
    require(n > 0 and d > 0, "there is nothing to fit")
    require(not weighted or (weights.shape[0] == d and weights.shape[1] == n), "bad weights")
    require(not fixed or bandwidths.shape[0] == d, "bandwidths must have one entry a column")
    n_threads = min(n_threads, d)
    tables, sizes, all_ends = np.empty((d, MAX_KNOTS, 4)), np.zeros(d + 1, np.int64), open_ends(d)
    cdef double[:, :, ::1] knots = tables
    cdef int64_t[::1] size = sizes
    cdef double[:, ::1] ends = all_ends
    cdef double[:, ::1] spare = np.empty((n_threads, (4 if fixed else 2) * n))
    storage = new_storage(n_threads * sizeof(MarginWork))
    cdef MarginWork* work = <MarginWork*>address_of(storage)
    for j in prange(d, nogil=True, num_threads=n_threads, schedule="dynamic"):
        size[j + 1] = fit_margin(
            &ordered[j, 0], &weights[j, 0] if weighted else NULL, n,
            bandwidths[j] if fixed else 0.0, heavy_tails, &spare[threadid(), 0],
            work + threadid(), <Knot*>&knots[j, 0, 0], <Ends*>&ends[j, 0],
        )
    return packed_margins(tables, sizes, all_ends)


cdef object open_ends(Py_ssize_t d):
    ends = np.zeros((d, N_ENDS))
    ends[:, 5], ends[:, 6] = -np.inf, np.inf
    return ends


cdef tuple packed_margins(object tables, object sizes, object ends):
    knots = np.concatenate([table[:size] for table, size in zip(tables, sizes[1:].tolist())])
    return knots, np.cumsum(sizes), ends


cdef Py_ssize_t fit_margin(
    const double* ordered, const double* weights, Py_ssize_t n, double bandwidth, bint heavy,
    double* spare, MarginWork* work, Knot* knots, Ends* ends,
) noexcept nogil:
    cdef Distinct values
    values.x, values.mass = spare, spare + n
    standardise(ordered, weights, n, &values)
    ends.log_unseen = log(0.5 / values.effective)
    if bandwidth > 0:
        return fit_fixed_margin(&values, bandwidth, spare + 2 * n, knots, ends)
    if values.size < 2:
        return fit_fixed_margin(&values, values.spread, work.mass, knots, ends)
    return fit_adaptive_margin(&values, heavy, work, knots, ends)
