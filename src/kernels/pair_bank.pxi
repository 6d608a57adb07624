# One interface over the kinds of pair copula, in normal scores.
#
# Side 0 conditions the second argument on the first (hfunc1); side 1 is the other way round.

cdef enum:
    INDEPENDENT = 0
    GAUSSIAN = 1
    TABULATED = 2
    EXACT_KDE = 3
    FINE = 4  # in a bank; a Pair takes it as TABULATED, with a larger grid
    N_PARAMETERS = 4  # the correlation, then (rho, spacing, widening) or the kernel's covariance

cdef extern from *:
    const double MAX_SCORE "1e6"  # keeps a long chain of steep edges finite

ctypedef struct Pair:
    int kind
    Frame frame
    const float* table
    Kde kde[2]


cdef inline Frame make_frame(double rho, double spacing, double widening) noexcept nogil:
    return Frame(rho, sqrt((1.0 - rho) * (1.0 + rho)), spacing, widening, GRID)


cdef inline const float* table_of(const Pair* pair, int side) noexcept nogil:
    return pair.table + side * pair.frame.grid * pair.frame.grid


cdef hot pair_conditional(
    const Pair* pair, int side, const double* given, const double* own, Py_ssize_t n,
    doubles_out score, doubles_out log_density,
) noexcept nogil:
    """Own's normal score given the other, for n <= BLOCK points, and log c added to `log_density`.

    Either output may be NULL.
    """
    cdef double[BLOCK] w, slope
    cdef double rho = pair.frame.rho, per_sigma = 1.0 / pair.frame.sigma, term = 0
    cdef Py_ssize_t i
    if pair.kind == INDEPENDENT:
        memcpy(w, own, 8 * n)
    elif pair.kind == GAUSSIAN:
        for i in range(n):
            w[i] = (own[i] - rho * given[i]) * per_sigma
        if log_density:
            term = fast_log(per_sigma)
            for i in range(n):
                log_density[i] += term + 0.5 * (own[i] * own[i] - w[i] * w[i])
    elif pair.kind == TABULATED:
        table_conditional(&pair.frame, table_of(pair, side), given, own, n, w, slope)
        if log_density:
            for i in range(n):
                log_density[i] += fast_log(slope[i]) + 0.5 * (own[i] * own[i] - w[i] * w[i])
    else:
        exact_conditional(&pair.kde[side], given, own, n, &w[0] if score else NULL, log_density)
    if score:
        for i in range(n):
            score[i] = clamp(w[i], -MAX_SCORE, MAX_SCORE)


cdef void exact_conditional(
    const Kde* kde, const double* given, const double* own, Py_ssize_t n,
    double* score, double* log_density,
) noexcept nogil:
    cdef double value = 0
    cdef Py_ssize_t i
    for i in range(n):
        if score:
            kde_conditional(kde, given[i], own[i], &value, NULL)
            score[i] = normal_quantile(value)
        if log_density:
            kde_log_copula(kde, given[i], own[i], &value)
            log_density[i] += value


cdef hot pair_inverse(
    const Pair* pair, int side, const double* given, const double* score, Py_ssize_t n, double* own
) noexcept nogil:
    cdef Py_ssize_t i
    if pair.kind == TABULATED:
        table_inverse(&pair.frame, table_of(pair, side), given, score, n, own)
    elif pair.kind == EXACT_KDE:
        for i in range(n):
            own[i] = kde_inverse(&pair.kde[side], given[i], score[i])
    else:
        for i in range(n):
            own[i] = pair.frame.rho * given[i] + pair.frame.sigma * score[i]


cdef inline double pair_cost(const Pair* pair) noexcept nogil:
    """Nanoseconds a value, roughly."""
    return 1.5 * pair.kde[0].n if pair.kind == EXACT_KDE else 4.0 if pair.kind == TABULATED else 0.5


cdef enum:
    LOG_PDF = 0
    PDF = 1
    HFUNC = 2
    HINV = 3


cdef hot evaluate_pair_block(
    const Pair* pair, int side, int quantity, const char* u, Py_ssize_t row_stride,
    Py_ssize_t column_stride, Py_ssize_t n, bint scores, doubles_out out, int64_t* invalid,
) noexcept nogil:
    cdef double[2][BLOCK] z
    cdef double[BLOCK] values
    cdef Py_ssize_t i, j
    cdef int64_t wrong = 0
    for j in range(2):
        for i in range(n):
            memcpy(&values[i], u + i * row_stride + j * column_stride, 8)
        if scores:
            memcpy(z[j], values, 8 * n)
            continue
        for i in range(n):  # the corners are held as near as 1 - u can come
            wrong |= 1 - ((values[i] >= 0.0) & (values[i] <= 1.0))
            values[i] = clamp(values[i], 1.2e-16, 1.0 - 1.2e-16)
        normal_quantile_row(values, n, z[j])
    if wrong:
        invalid[0] = 1
    if quantity == HFUNC:
        pair_conditional(pair, side, z[side], z[1 - side], n, values, NULL)
    elif quantity == HINV:
        pair_inverse(pair, side, z[side], z[1 - side], n, values)
    elif quantity == PDF and pair.kind == TABULATED:  # with no logarithm to take and undo
        table_conditional(&pair.frame, table_of(pair, side), z[side], z[1 - side], n,
                          values, out)
        for i in range(n):
            out[i] *= fast_exp(0.5 * (z[1 - side][i] ** 2 - values[i] ** 2))
        return
    else:
        memset(values, 0, 8 * n)
        pair_conditional(pair, side, z[side], z[1 - side], n, NULL, values)
    if quantity == PDF:
        for i in range(n):
            out[i] = fast_exp(values[i])
    elif quantity == LOG_PDF or scores:
        memcpy(out, values, 8 * n)
    else:
        normal_cdf_row(values, n, out)


cdef hot leave_own_kernel_out(
    const double* given, const double* weight, double influence, double drift, Py_ssize_t n,
    doubles_out score,
) noexcept nogil:
    """Take a training row's own kernel out of its conditional score.

    Otherwise residuals look tamer than new rows' will, and the next tree overfits. The kernel's
    height over `given` is influence * exp(-(drift given)^2 / 2) for unit weight.
    """
    cdef float[BLOCK] size, tail, ratio
    cdef Py_ssize_t i
    cdef float g, slope = <float>drift, growth = <float>(0.5 * (1.0 - drift * drift))
    for i in range(n):
        size[i], g = <float>min(fabs(score[i]), 5.0), <float>clamp(given[i], -4.0, 4.0)
        ratio[i] = <float>max(influence * weight[i], 1e-20) * fast_expf(growth * g * g)
    for i in range(n):
        tail[i] = normal_tailf(size[i])
    for i in range(n):
        g = tail[i] + ratio[i] * (tail[i] - normal_tailf(slope * size[i]))
        tail[i] = max(g, <float>0.25 * tail[i])
    for i in range(n):
        ratio[i] = rough_depth(tail[i])
    for i in range(n):
        score[i] = copysign(
            fabs(score[i]) + (tail_quantilef(tail[i], ratio[i]) - size[i]), score[i]
        )


cdef hot transform_block(
    const Pair* pair, int side, const double* given, const double* own, Py_ssize_t n,
    const double* weights, Py_ssize_t n_source, double source_weight, const double* influence,
    double low, double high, doubles_out out,
) noexcept nogil:
    cdef double[BLOCK] weight
    cdef Py_ssize_t i
    pair_conditional(pair, side, given, own, n, out, NULL)
    if pair.kind == INDEPENDENT:  # a gap in the other column costs nothing
        given = own
    elif influence and influence[0] > 1e-4:
        for i in range(n):
            weight[i] = (weights[i] if weights else 1.0) * (source_weight if i < n_source else 1.0)
        leave_own_kernel_out(given, weight, influence[0], influence[1], n, out)
    for i in range(n):
        out[i] = clamp(out[i], low, high) if given[i] + own[i] == given[i] + own[i] else NAN


cdef class Pairs:
    """A bank's arrays, checked once and ready for the kernels."""

    cdef object arrays
    cdef Pair* pairs
    cdef Py_ssize_t size

    def __cinit__(
        self, const int8_t[::1] kinds not None, const double[:, ::1] parameters not None,
        const float[:, :, :, ::1] tables not None, const double[:, ::1] points not None,
        const int64_t[::1] starts not None, const float[:, :, :, ::1] fine not None,
    ):
        cdef Py_ssize_t e, n, n_tables = 0, n_fine = 0
        cdef const double* p
        cdef const double* a
        cdef const double* b
        self.size = kinds.shape[0]
        require(parameters.shape[0] == self.size == starts.shape[0] - 1
                and parameters.shape[1] == N_PARAMETERS and points.shape[0] == 3
                and tables.shape[1] == 2 and tables.shape[2] == tables.shape[3] == GRID
                and fine.shape[1] == 2 and fine.shape[2] == fine.shape[3] == FINE_GRID,
                "malformed pair copulas")
        storage = new_storage(self.size * sizeof(Pair))
        self.arrays = storage, tables, points, fine
        self.pairs = <Pair*>address_of(storage)
        for e in range(self.size):
            p = &parameters[e, 0]
            require(INDEPENDENT <= kinds[e] <= FINE, "unknown kind of pair copula")
            self.pairs[e].kind = kinds[e]
            self.pairs[e].frame = make_frame(p[0] if kinds[e] == GAUSSIAN else 0.0, 0.0, 0.0)
            if kinds[e] == TABULATED:
                require(n_tables < tables.shape[0], "a pair copula lacks its table")
                self.pairs[e].frame = make_frame(p[1], p[2], p[3])
                self.pairs[e].table = &tables[n_tables, 0, 0, 0]
                n_tables += 1
            elif kinds[e] == FINE:
                require(n_fine < fine.shape[0], "a pair copula lacks its table")
                self.pairs[e].kind, self.pairs[e].table = TABULATED, &fine[n_fine, 0, 0, 0]
                self.pairs[e].frame = Frame(0.0, 1.0, ROW_STEP * GRID / FINE_GRID, 0.0, FINE_GRID)
                n_fine += 1
            elif kinds[e] == EXACT_KDE:
                require(0 <= starts[e] < starts[e + 1] <= points.shape[1], "malformed KDE")
                a, b, n = &points[0, starts[e]], &points[1, starts[e]], starts[e + 1] - starts[e]
                self.pairs[e].kde[0] = kde_view(a, b, &points[2, starts[e]], n, p[1], p[2], p[3])
                self.pairs[e].kde[1] = kde_view(b, a, &points[2, starts[e]], n, p[3], p[2], p[1])

    cdef const Pair* get(self, Py_ssize_t index) except NULL:
        require(0 <= index < self.size, "no such pair copula")
        return self.pairs + index

    def evaluate(
        self, Py_ssize_t index, bint side, int quantity, const double[:, :] u not None,
        bint scores, int n_threads,
    ):
        """Log-density (0), density (1), h (2) or its inverse (3) at n x 2 points.

        With `scores`, inputs and h values are normal scores.
        """
        cdef const Pair* pair = self.get(index)
        cdef Py_ssize_t task, start, n = u.shape[0]
        cdef int64_t invalid = 0
        cdef int64_t* flag = &invalid
        require(u.shape[1] == 2, "u must have two columns")
        result = np.empty(n)
        cdef double[::1] out = result
        cdef double cost = 4.0 + pair_cost(pair) * (6 if quantity == HINV else 1)
        n_threads = threads_for(n * cost, n_threads)
        cdef Py_ssize_t size = block_for(n, cost, n_threads)
        cdef Batch batch = batches_of(count_blocks(n, size), size * cost, n_threads)
        while next_batch(&batch):
            for task in prange(batch.start, batch.stop, nogil=True, num_threads=n_threads):
                start = task * size
                evaluate_pair_block(pair, side, quantity, <const char*>&u[start, 0], u.strides[0],
                                    u.strides[1], min(size, n - start), scores, &out[start], flag)
            require(not invalid, "u must lie in [0, 1], with no NaN")
        return result

    def transform(
        self, const double[:, ::1] scores not None, const int32_t[::1] first not None,
        const int32_t[::1] second not None, const int32_t[::1] wanted not None,
        const double[:, ::1] influence, const double[::1] weights, Py_ssize_t n_source,
        const double[::1] source_weight not None, double low, double high, int n_threads,
    ):
        """The next tree's scores: row 2e is edge e's first given its second, 2e + 1 the reverse.

        Only the `wanted` rows are filled. With `influence`, from `fit_pairs` on these rows and
        weights, the scores are leave-one-out.
        """
        cdef Py_ssize_t task, e, slot, start, n = scores.shape[1]
        cdef bint weighted = weights is not None, left_out = influence is not None
        check_edges(scores, first, second, weights, source_weight)
        require(first.shape[0] == self.size, "there must be an edge for each copula")
        require(not left_out or (influence.shape[0] == self.size and influence.shape[1] == 2),
                "influence must have two values an edge")
        require_indices(wanted, 0, 2 * self.size)
        result = np.zeros((2 * self.size, n))  # callers compute on unwanted rows too
        cdef double[:, ::1] out = result
        cdef double cost = 4.0
        for e in range(self.size):
            cost = max(cost, pair_cost(self.pairs + e))
        n_threads = threads_for(n * cost * wanted.shape[0], n_threads)
        cdef Py_ssize_t size = block_for(n, cost, 1), n_blocks = count_blocks(n, size)
        cdef Batch batch = batches_of(n_blocks * wanted.shape[0], size * cost, n_threads)
        while next_batch(&batch):
            for task in prange(batch.start, batch.stop, nogil=True, num_threads=n_threads,
                               schedule="guided"):
                slot, start = wanted[task // n_blocks], task % n_blocks * size
                e = slot // 2
                transform_block(
                    self.pairs + e, 1 - slot % 2,
                    &scores[first[e] if slot % 2 else second[e], start],
                    &scores[second[e] if slot % 2 else first[e], start], min(size, n - start),
                    &weights[start] if weighted else NULL, n_source - start, source_weight[e],
                    &influence[e, 0] if left_out else NULL, low, high, &out[slot, start],
                )
        return result


cdef int check_edges(
    const double[:, ::1] scores, const int32_t[::1] first, const int32_t[::1] second,
    const double[::1] weights, const double[::1] source_weight,
) except -1:
    require(scores.shape[1] > 0, "there are no rows")
    require(first.shape[0] == second.shape[0] == source_weight.shape[0], "edges differ in number")
    require(weights is None or weights.shape[0] == scores.shape[1], "weights must match the rows")
    require_indices(first, 0, scores.shape[0])
    return require_indices(second, 0, scores.shape[0])
