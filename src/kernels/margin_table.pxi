# A margin as a monotone map from x to the normal score z: O(log knots) a value.
#
# Each knot is (x, z, slope at the start, slope at the end) of the segment that it opens, the
# slopes as multiples of the segment's chord. Segments are rational quadratics, which are monotone
# for any positive slopes and invert in closed form. A segment of no width is an atom, and one of
# no height is a gap. Past an open end, z^2 grows like 2 index log(distance): a power-law tail.

cdef extern from *:
    const double FAR "40.0"  # a normal score that stands for infinity

ctypedef struct Knot:
    double x
    double z
    double left
    double right

ctypedef struct Ends:  # the fields of a row of MarginBank.ends
    double low_scale  # of the tail; negative where the support is closed
    double high_scale
    double tail_index
    double log_unseen  # log-probability charged for a value in a gap or past a closed end
    double step  # 1 for whole numbers, which stand for the cell around them; otherwise 0
    double low_bound  # the user's; the density is zero outside
    double high_bound

cdef enum:
    N_ENDS = 7
    MAX_KNOTS = 512
    BUCKETS = 512


cdef hot finish_table(
    const double* x, const double* below, const double* above, const double* pdf, Py_ssize_t m,
    double scale, Knot* knots, Ends* ends,
) noexcept nogil:
    """Knots from the cdf, its complement and the density (per `scale` units of x) at m points."""
    cdef Py_ssize_t k
    cdef double tail, z, slope, previous = 0, chord, reach
    for k in range(m):
        tail = min(below[k], above[k])
        z = FAR if tail <= 0 else -normal_quantile(tail)
        z = -z if below[k] < above[k] else z
        if k and (pdf[k] > 0 or z < knots[k - 1].z):
            z = max(z, knots[k - 1].z + 1e-13)
        knots[k].x, knots[k].z = x[k], z
    for k in range(m):
        knots[k].left, knots[k].right = pdf[k] / normal_pdf(knots[k].z), 1.0
    for k in range(m):
        tail, z, slope, knots[k].left = min(below[k], above[k]), knots[k].z, knots[k].left, 1.0
        if k and x[k] > x[k - 1] and z > knots[k - 1].z:
            chord = (z - knots[k - 1].z) / ((x[k] - x[k - 1]) / scale)
            knots[k - 1].left = clamp(previous / chord, 1e-6, 1e6)
            knots[k - 1].right = clamp(slope / chord, 1e-6, 1e6)
        if k == 0 or k == m - 1:
            reach = clamp(scale * ends.tail_index / (fabs(z) * slope), TINY, 1e300)
            reach = reach if tail > 0 else -scale
            if k == 0:
                ends.low_scale = reach
            else:
                ends.high_scale = reach
        previous = slope


def margin_table(const double[:, ::1] curve, double scale, double[::1] ends):
    """Knots for the rows (x, cdf, 1 - cdf, scale * pdf) of `curve`. Sets the tails in `ends`."""
    cdef Py_ssize_t m = curve.shape[1]
    require(curve.shape[0] == 4 and m > 1 and ends.shape[0] == N_ENDS, "malformed curve")
    result = np.empty((m, 4))
    cdef double[:, ::1] knots = result
    finish_table(&curve[0, 0], &curve[1, 0], &curve[2, 0], &curve[3, 0], m, scale,
                 <Knot*>&knots[0, 0], <Ends*>&ends[0])
    return result


ctypedef struct Index:  # narrows the search among the knots' x or z to a few
    double centre
    double per_spread
    int32_t first[BUCKETS + 2]  # the last segment that starts before the bucket

ctypedef struct MarginView:
    const Knot* knots
    const Ends* ends
    Py_ssize_t size
    Index by_x
    Index by_z


cdef inline int32_t bucket_of(double centre, double per_spread, double value) noexcept nogil:
    """Never falls as the value rises, however each step is rounded."""
    cdef double share = BUCKETS // 2 / (1.0 + fabs((value - centre) * per_spread))
    return <int32_t>clamp(share if value < centre else BUCKETS - share, 0.0, BUCKETS)


cdef void build_index(const double* field, Py_ssize_t size, Index* index) noexcept nogil:
    cdef Py_ssize_t k, bucket, reached = 0
    index.centre = field[4 * (size // 2)]
    index.per_spread = 2.0 / max(1e-200, field[4 * (3 * size // 4)] - field[4 * (size // 4)])
    for k in range(1, size):
        bucket = bucket_of(index.centre, index.per_spread, field[4 * k])
        while reached <= (BUCKETS + 1 if k == size - 1 else bucket):
            index.first[reached] = <int32_t>(k - 1)
            reached += 1


cdef void view_margin(
    const Knot* knots, Py_ssize_t size, const Ends* ends, MarginView* view
) noexcept nogil:
    view.knots, view.size, view.ends = knots, size, ends
    build_index(&knots.x, size, &view.by_x)
    build_index(&knots.z, size, &view.by_z)


cdef inline void find_segments(
    const double* field, const Index* index, const double* values, Py_ssize_t n, int32_t* segment
) noexcept nogil:
    """The last segment that starts below each value. Those in doubt are bisected in step."""
    cdef int32_t[BLOCK] last, unsure
    cdef Py_ssize_t i, k, count = 0
    cdef int32_t low, high, middle, below
    cdef double centre = index.centre, per_spread = index.per_spread
    for i in range(n):
        segment[i] = bucket_of(centre, per_spread, values[i])
    for i in range(n):
        low, high = index.first[segment[i]], index.first[segment[i] + 1]
        segment[i] = low + ((low < high) & (field[4 * <Py_ssize_t>low + 4] < values[i]))
        last[i], unsure[count] = high, <int32_t>i
        count += low + 1 < high
    while count:
        n, count = count, 0
        for k in range(n):
            i = unsure[k]
            low, high = segment[i], last[i]
            middle = (low + high + 1) >> 1
            below = -<int32_t>(field[4 * <Py_ssize_t>middle] < values[i])
            low += (middle - low) & below
            high += (middle - 1 - high) & ~below
            segment[i], last[i], unsure[count] = low, high, <int32_t>i
            count += low < high


cdef inline double tail_score(
    const MarginView* margin, double x, bint high, double* log_density
) noexcept nogil:
    cdef const Knot* end = margin.knots + (margin.size - 1 if high else 0)
    cdef double scale = margin.ends.high_scale if high else margin.ends.low_scale
    cdef double index = margin.ends.tail_index, reach = fabs(x - end.x) + fabs(scale)
    cdef double growth = log(reach) - log(fabs(scale)), z
    if scale < 0:  # just past the outermost level, and ever less likely
        log_density[0] = margin.ends.log_unseen - 2 * growth
        return clamp((end - 1).z, 2.0, 8.0) if high else clamp((end + 1).z, -8.0, -2.0)
    z = sqrt(end.z * end.z + 2 * index * growth)
    log_density[0] = log(index / z) - log(reach) - 0.5 * z * z - LOG_ROOT_TWO_PI
    return z if high else -z


cdef hot score_points(
    const MarginView* margin, const double* x, Py_ssize_t n,
    doubles_out lower, doubles_out upper, doubles_out log_density,
) noexcept nogil:
    """For n <= BLOCK values. An atom gets an interval and a gap cell NaN, both with no density."""
    cdef int32_t[BLOCK] segment
    cdef int64_t[BLOCK] irregular
    cdef double[BLOCK] x0, x1, z0, z1, left, right
    cdef const double* field = <const double*>margin.knots
    cdef const Knot* knot
    cdef const Knot* last = margin.knots + margin.size - 1
    cdef Py_ssize_t i
    cdef int64_t remaining = 0
    cdef double t, s, per_width, damping, slope
    find_segments(field, &margin.by_x, x, n, segment)
    for i in range(n):
        knot = margin.knots + segment[i]
        x0[i], z0[i], left[i], right[i] = knot.x, knot.z, knot.left, knot.right
        x1[i], z1[i] = knot[1].x, knot[1].z
    for i in range(n):
        log_density[i] = 1.0 / max(x1[i] - x0[i], 1e-305)
        upper[i] = clamp((x[i] - x0[i]) * log_density[i], 0.0, 1.0)
    for i in range(n):  # short loops overlap their iterations better than one long one
        per_width, t, s = log_density[i], upper[i], 1.0 - upper[i]
        damping = 1.0 / (1.0 + (left[i] + right[i] - 2.0) * t * s)
        slope = (right[i] * t * t + 2.0 * t * s + left[i] * s * s) * damping * damping
        log_density[i] = clamp(slope * (z1[i] - z0[i]) * per_width, TINY, 1e307)
        lower[i] = z0[i] + (z1[i] - z0[i]) * t * (t + left[i] * s) * damping
        upper[i] = lower[i]
    for i in range(n):
        log_density[i] = fast_log(log_density[i]) - 0.5 * lower[i] * lower[i] - LOG_ROOT_TWO_PI
    for i in range(n):
        irregular[i] = 1 - ((x0[i] < x[i]) & (x[i] < x1[i]) & (z0[i] < z1[i]))
        remaining += irregular[i]
    for i in range(n):
        if not remaining:
            return
        if not irregular[i]:
            continue
        remaining -= 1
        knot = margin.knots + segment[i] + (x[i] > x0[i])
        if knot.x != x[i] and knot > margin.knots and x[i] - (knot - 1).x < knot.x - x[i]:
            knot -= 1
        knot -= knot > margin.knots and (knot - 1).x == knot.x
        if x[i] != x[i]:
            lower[i], upper[i], log_density[i] = NAN, NAN, 0.0
        elif knot < last and knot[1].x == knot.x and fabs(x[i] - knot.x) <= 1e-7 * fabs(x[i]):
            # An atom, even after a trip through single precision.
            lower[i], upper[i], log_density[i] = knot.z, knot[1].z, 0.0
        elif x[i] < x0[i] or x[i] > x1[i]:
            lower[i] = tail_score(margin, x[i], x[i] > x1[i], &log_density[i])
            upper[i] = lower[i]
            if x[i] < margin.ends.low_bound or x[i] > margin.ends.high_bound:
                log_density[i] = -INFINITY
        elif z0[i] == z1[i]:
            log_density[i] = margin.ends.log_unseen


cdef hot score_cells(
    const MarginView* margin, const double* x, Py_ssize_t n,
    doubles_out lower, doubles_out upper, doubles_out log_density,
) noexcept nogil:
    """As `score_points`, where each value stands for the cell of width `step` around it."""
    cdef double[BLOCK] edge, unused
    cdef const Ends* ends = margin.ends
    cdef double start = margin.knots.x if ends.low_scale < 0 else -INFINITY
    cdef double stop = margin.knots[margin.size - 1].x if ends.high_scale < 0 else INFINITY
    cdef Py_ssize_t i
    for i in range(n):
        edge[i] = clamp(x[i] - 0.5 * ends.step, start, stop)
    score_points(margin, edge, n, lower, unused, log_density)
    for i in range(n):
        edge[i] = clamp(x[i] + 0.5 * ends.step, start, stop)
    score_points(margin, edge, n, unused, upper, log_density)
    for i in range(n):
        if start <= x[i] <= stop and upper[i] - lower[i] > 1e-9:
            log_density[i] = 0.0
        else:  # a gap, outside the support, or a cell too thin to tell from a point
            score_points(margin, x + i, 1, lower + i, upper + i, log_density + i)


cdef hot values_at_scores(
    const MarginView* margin, const double* z, Py_ssize_t n, doubles_out x
) noexcept nogil:
    cdef int32_t[BLOCK] segment
    cdef double[BLOCK] x0, x1, z0, z1, left, right
    cdef const double* field = <const double*>margin.knots
    cdef const Knot* knot
    cdef Py_ssize_t i
    cdef int64_t outside = 0
    cdef double y, b, t, scale, growth
    find_segments(field + 1, &margin.by_z, z, n, segment)
    for i in range(n):
        knot = margin.knots + segment[i]
        x0[i], z0[i], left[i], right[i] = knot.x, knot.z, knot.left, knot.right
        x1[i], z1[i] = knot[1].x, knot[1].z
    for i in range(n):
        y = clamp((z[i] - z0[i]) / max(z1[i] - z0[i], TINY), 0.0, 1.0)
        b = left[i] - y * (left[i] + right[i] - 2.0)
        t = 2.0 * y / (b + sqrt(max(b * b + 4.0 * (1.0 - b) * y, 0.0)))
        x[i] = min(x0[i] + clamp(t, 0.0, 1.0) * (x1[i] - x0[i]), x1[i])
        outside |= 1 - ((z0[i] <= z[i]) & (z[i] <= z1[i]))
    if outside:
        for i in range(n):
            if z0[i] <= z[i] <= z1[i]:
                continue
            scale = margin.ends.high_scale if z[i] > z1[i] else margin.ends.low_scale
            y = z1[i] if z[i] > z1[i] else z0[i]
            growth = min((z[i] * z[i] - y * y) / (2 * margin.ends.tail_index), 300.0)
            x[i] = clamp(x[i] + copysign(max(scale, 0.0) * expm1(growth), z[i]), -1e150, 1e150)
            x[i] = x[i] if z[i] == z[i] else NAN
    if margin.ends.step > 0:
        for i in range(n):
            x[i] = rint(x[i]) + 0.0


cdef hot score_column(
    const MarginView* margin, const char* cells, Py_ssize_t stride, Py_ssize_t count,
    double* lower, double* upper, double* log_density,
) noexcept nogil:
    """`upper` may be NULL. Adds to `log_density`."""
    cdef double[BLOCK] x, spare, terms
    cdef Py_ssize_t block, start, i, n
    for block in range(count_blocks(count, BLOCK)):
        start = block * BLOCK
        n = min(<Py_ssize_t>BLOCK, count - start)
        for i in range(n):
            memcpy(&x[i], cells + (start + i) * stride, 8)
        if margin.ends.step > 0:
            score_cells(margin, x, n, lower + start, upper + start if upper else &spare[0], terms)
        else:
            score_points(margin, x, n, lower + start, upper + start if upper else &spare[0], terms)
        for i in range(n):
            log_density[start + i] += terms[i]


cdef void invert_column(
    const MarginView* margin, const double* z, Py_ssize_t count, double* out, Py_ssize_t stride
) noexcept nogil:
    cdef double[BLOCK] x
    cdef Py_ssize_t block, start, i, n
    for block in range(count_blocks(count, BLOCK)):
        start = block * BLOCK
        n = min(<Py_ssize_t>BLOCK, count - start)
        values_at_scores(margin, z + start, n, x)
        for i in range(n):
            out[(start + i) * stride] = x[i]


cdef class Margins:
    """A bank's arrays, checked once and ready for the kernels."""

    cdef const double[:, ::1] knots
    cdef const double[:, ::1] ends
    cdef object storage
    cdef MarginView* views
    cdef Py_ssize_t d

    def __cinit__(self, knots not None, const int64_t[::1] starts, ends not None):
        self.knots, self.ends = knots, ends
        self.d = self.ends.shape[0]
        require(self.knots.shape[1] == 4 and self.ends.shape[1] == N_ENDS, "malformed margins")
        require(starts.shape[0] == self.d + 1 and starts[0] == 0, "malformed margins")
        self.storage = new_storage(self.d * sizeof(MarginView))
        self.views = <MarginView*>address_of(self.storage)
        cdef Py_ssize_t j
        for j in range(self.d):
            require(starts[j] + 2 <= starts[j + 1] <= self.knots.shape[0], "malformed margins")
            view_margin(<const Knot*>&self.knots[starts[j], 0], starts[j + 1] - starts[j],
                        <const Ends*>&self.ends[j, 0], &self.views[j])

    cdef Py_ssize_t rows_per_task(self, Py_ssize_t n, int n_threads) noexcept:
        """Several blocks, since a wide table's knots are out of the cache at each first one."""
        return max(1, count_blocks(n, n_threads * max(1, count_blocks(n, 4 * BLOCK * n_threads))))

    def scores(self, const double[:, :] X, bint intervals, int n_threads):
        """(lower, upper, log-density summed over point cells); scores are d x n.

        Without `intervals`, upper is lower.
        """
        cdef Py_ssize_t block, start, j, n = X.shape[0]
        require(X.shape[1] == self.d, "X must have a column for each margin")
        lower = np.empty((self.d, n))
        upper = np.empty((self.d, n)) if intervals else lower
        log_density = np.zeros(n)
        cdef double[:, ::1] low = lower, high = upper
        cdef double[::1] terms = log_density
        n_threads = threads_for(6.0 * n * self.d, n_threads)
        cdef Py_ssize_t size = self.rows_per_task(n, n_threads)
        cdef Batch batch = batches_of(count_blocks(n, size), 6.0 * size * self.d, n_threads)
        while next_batch(&batch):
            for block in prange(batch.start, batch.stop, nogil=True, num_threads=n_threads):
                start = block * size
                for j in range(self.d):
                    score_column(&self.views[j], <const char*>&X[start, j], X.strides[0],
                                 min(size, n - start), &low[j, start],
                                 &high[j, start] if intervals else NULL, &terms[start])
        return lower, upper, log_density

    def values(self, const double[:, ::1] scores, int n_threads):
        """The n x d values at d x n normal scores."""
        cdef Py_ssize_t block, start, j, n = scores.shape[1]
        require(scores.shape[0] == self.d, "scores must have a row for each margin")
        result = np.empty((n, self.d))
        cdef double[:, ::1] X = result
        n_threads = threads_for(6.0 * n * self.d, n_threads)
        cdef Py_ssize_t size = self.rows_per_task(n, n_threads)
        for block in prange(count_blocks(n, size), nogil=True, num_threads=n_threads):
            start = block * size
            for j in range(self.d):
                invert_column(&self.views[j], &scores[j, start], min(size, n - start),
                              &X[start, j], self.d)
        return result
