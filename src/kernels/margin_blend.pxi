# A changed margin as a mixture of the target's own estimate and moved copies of the source's.
#
# adaptation/blending.py explains the copies. Held-out folds of the target choose the shares.

cdef enum:
    N_COPIES = 5
    SCORE_KNOTS = 41  # from -5 to 5, for the copy that is stretched in its scores
    MAX_BLENDED = 4 * MAX_KNOTS + SCORE_KNOTS
    N_FOLDS = 5
    FOLD_JUDGES = 400  # rows of one fold, at most
    ENOUGH_JUDGES = 600  # after which no further fold is held out

BLEND_FOLDS = N_FOLDS

ctypedef struct Move:  # of a margin, in x and then in its normal scores
    double centre
    double scale
    double mean
    double width

ctypedef struct Copies:
    const MarginView* source
    double centre
    double spread
    Move moves[N_COPIES]

ctypedef struct Sorted:
    double* x
    double* weight
    Py_ssize_t n

ctypedef struct BlendWork:
    MarginWork fit
    Stacking stacking
    Knot knots[MAX_KNOTS]
    double x[MAX_BLENDED]
    double spare[MAX_BLENDED]
    double curve[3][MAX_BLENDED]
    MarginView own
    bint heavy_tails


cdef hot find_place(
    const Sorted* rows, double* spare, double* centre, double* spread
) noexcept nogil:
    """A centre and a spread that the most extreme tenth of the values does not sway."""
    cdef Py_ssize_t i, first = 0, last = rows.n - 1
    cdef double whole = total(rows.weight, rows.n), passed = rows.weight[0], low, high
    while first < last and passed < (0.05 - 1e-12) * whole:
        first += 1
        passed += rows.weight[first]
    passed = rows.weight[last]
    while last > first and passed <= (0.05 + 1e-12) * whole:
        last -= 1
        passed += rows.weight[last]
    low, high = rows.x[first], rows.x[last]
    if low == high:
        low, high = -INFINITY, INFINITY
    for i in range(rows.n):
        spare[i] = clamp(rows.x[i], low, high)
    low = centre[0] = dot(spare, rows.weight, rows.n) / whole
    for i in range(rows.n):
        spare[i] = fabs(spare[i] - low)
    spread[0] = dot(spare, rows.weight, rows.n) / whole or rows.x[rows.n - 1] - rows.x[0]


cdef hot match_moves(Copies* copies, const Sorted* rows, double* spare) noexcept nogil:
    cdef double[BLOCK] upper, unused
    cdef double centre = 0, spread = 0, scale, mean, width, whole = total(rows.weight, rows.n)
    cdef Py_ssize_t i
    find_place(rows, spare, &centre, &spread)
    scale = clamp(spread / copies.spread, 1e-9, 1e9) if spread else 1.0
    for i in range(count_blocks(rows.n, BLOCK)):
        score_points(copies.source, rows.x + i * BLOCK, min(<Py_ssize_t>BLOCK, rows.n - i * BLOCK),
                     spare + i * BLOCK, upper, unused)
    for i in range(rows.n):
        spare[i] = clamp(spare[i], -5.0, 5.0)
    mean = dot(spare, rows.weight, rows.n) / whole
    for i in range(rows.n):
        spare[i] = (spare[i] - mean) ** 2
    width = min(sqrt(dot(spare, rows.weight, rows.n) / whole + 1.0 / rows.n), 2.0)
    copies.moves[0] = Move(copies.centre, 1.0, 0.0, 1.0)
    copies.moves[1], copies.moves[2] = Move(centre, 1.0, 0.0, 1.0), Move(centre, scale, 0.0, 1.0)
    copies.moves[3] = Move(copies.centre, 1.0, mean, 1.0)
    copies.moves[4] = Move(copies.centre, 1.0, mean, width)


cdef hot score_competitors(
    const Copies* copies, const MarginView* own, const double* x, Py_ssize_t n,
    double[N_COPIES + 1][BLOCK] scores, double[N_COPIES + 1][BLOCK] logs,
) noexcept nogil:
    """Normal scores and log-densities at n <= BLOCK values: the copies', and then the target's."""
    cdef double[BLOCK] origin, unused
    cdef Move move
    cdef Py_ssize_t c, i, unmoved
    cdef double before, charge
    for c in range(N_COPIES):
        move, unmoved = copies.moves[c], c if c < 3 else 0  # the last two leave x alone
        if c < 3:
            for i in range(n):
                origin[i] = clamp((x[i] - move.centre) / move.scale + copies.centre, -1e150, 1e150)
            score_points(copies.source, origin, n, scores[c], unused, logs[c])
        charge = log(move.scale * move.width)
        for i in range(n):
            before = scores[unmoved][i]
            scores[c][i] = (before - move.mean) / move.width
            logs[c][i] = logs[unmoved][i] - charge + 0.5 * (before ** 2 - scores[c][i] ** 2)
            logs[c][i] = logs[c][i] if fabs(before) < FAR - 1 else -1e4
    score_points(own, x, n, scores[N_COPIES], unused, logs[N_COPIES])


cdef void fit_own(
    const Sorted* rows, bint weighted, double* spare, BlendWork* work, Ends* ends
) noexcept nogil:
    cdef Py_ssize_t size = fit_margin(
        rows.x, rows.weight if weighted else NULL, rows.n, 0.0, work.heavy_tails, spare, &work.fit,
        work.knots, ends,
    )
    view_margin(work.knots, size, ends, &work.own)


cdef hot judge_fold(const Copies* copies, const Sorted* held, BlendWork* work) noexcept nogil:
    cdef double[N_COPIES + 1][BLOCK] scores, logs
    cdef double[BLOCK] x
    cdef Stacking* stacking = &work.stacking
    cdef Py_ssize_t block, n, i, c, row, count = min(held.n, <Py_ssize_t>FOLD_JUDGES)
    for block in range(count_blocks(count, BLOCK)):
        n = min(<Py_ssize_t>BLOCK, count - block * BLOCK)
        for i in range(n):
            row = probe_row(block * BLOCK + i, count, held.n)
            x[i], work.spare[stacking.n_probes + i] = held.x[row], held.weight[row]
        score_competitors(copies, &work.own, x, n, scores, logs)
        for i in range(n):
            x[i] = -1e300
        for c in range(N_COPIES + 1):
            for i in range(n):
                x[i] = max(x[i], logs[c][i])
        for c in range(N_COPIES + 1):
            for i in range(n):
                stacking.density[c][stacking.n_probes + i] = bounded_expf(
                    <float>clamp(logs[c][i] - x[i], -27.0, 0.0)
                )
        stacking.n_probes += n


cdef Py_ssize_t merge_into(
    double* x, Py_ssize_t n, const double* more, Py_ssize_t m
) noexcept nogil:
    cdef Py_ssize_t i = n, k = m
    cdef bint ours
    while k:
        ours = i > 0 and x[i - 1] > more[k - 1]
        x[i + k - 1] = x[i - 1] if ours else more[k - 1]
        i, k = i - ours, k - 1 + ours
    return n + m


cdef Py_ssize_t place_blended_knots(const Copies* copies, BlendWork* work) noexcept nogil:
    """Those of all competitors, in `work.x`."""
    cdef double[SCORE_KNOTS] scores
    cdef const MarginView* source = copies.source
    cdef Py_ssize_t c, k, n = 0, m, stride = count_blocks(source.size, MAX_KNOTS)
    cdef double previous = -INFINITY, closest = 1e-6 * copies.spread * min(copies.moves[2].scale, 1)
    for c in range(3):
        m = 0
        for k in range(count_blocks(source.size, stride)):
            work.spare[m] = source.knots[k * stride].x
            if c:
                work.spare[m] = (copies.moves[c].centre
                                 + copies.moves[c].scale * (work.spare[m] - copies.centre))
            m += fabs(source.knots[k * stride].z) < 7
        n = merge_into(work.x, n, work.spare, m)
    for k in range(SCORE_KNOTS):
        scores[k] = clamp(copies.moves[4].mean + copies.moves[4].width * (0.25 * k - 5), -6.0, 6.0)
    values_at_scores(source, scores, SCORE_KNOTS, work.spare)
    n = merge_into(work.x, n, work.spare, SCORE_KNOTS)
    for k in range(work.own.size):
        work.spare[k] = work.knots[k].x
    n, m = merge_into(work.x, n, work.spare, work.own.size), 0
    for k in range(n):
        work.x[m] = work.x[k]
        m += work.x[k] - previous > closest + 1e-13 * fabs(work.x[k])
        previous = work.x[k]
    return m


cdef hot mix_curves(
    const Copies* copies, Py_ssize_t m, double scale, BlendWork* work
) noexcept nogil:
    """The mixture's cdf, its complement and its density per `scale`, at the m knots."""
    cdef double[N_COPIES + 1][BLOCK] scores, logs
    cdef double[BLOCK] size, tail
    cdef Py_ssize_t block, start, n, c, i
    cdef double share, log_scale = log(scale)
    for c in range(3):
        for i in range(m):
            work.curve[c][i] = 1e-290
    for block in range(count_blocks(m, BLOCK)):
        start = block * BLOCK
        n = min(<Py_ssize_t>BLOCK, m - start)
        score_competitors(copies, &work.own, &work.x[start], n, scores, logs)
        for c in range(N_COPIES + 1):
            share = work.stacking.share[c]
            for i in range(n):
                size[i] = -min(fabs(scores[c][i]), 36.0)
            normal_cdf_row(size, n, tail)
            for i in range(n):
                work.curve[0][start + i] += share * (tail[i] if scores[c][i] < 0 else 1 - tail[i])
                work.curve[1][start + i] += share * (1 - tail[i] if scores[c][i] < 0 else tail[i])
                work.curve[2][start + i] += share * fast_exp(
                    clamp(logs[c][i] + log_scale, -660, 690)
                )


cdef Py_ssize_t gather_sorted(
    const double* x, const double* weights, const int64_t* order, const int32_t* folds,
    Py_ssize_t n, int32_t fold, bint inside, Sorted* rows,
) noexcept nogil:
    """The values that are present, and inside or outside that fold."""
    cdef Py_ssize_t i, row, m = 0
    for i in range(n):
        row = min(<size_t>order[i], <size_t>(n - 1))
        rows.x[m], rows.weight[m] = x[row], weights[row]
        m += (x[row] == x[row]) & (folds == NULL or (folds[row] == fold) == inside)
    rows.n = m
    return m


cdef Py_ssize_t blend_margin(
    const MarginView* source, const double* old, const int64_t* old_order, Py_ssize_t n_old,
    const double* new, const int64_t* order, Py_ssize_t n, const double* weights, bint weighted,
    const int32_t* folds, const double* belief, double* spare, BlendWork* work, Knot* knots,
    Ends* ends,
) noexcept nogil:
    cdef Py_ssize_t c, m, most = max(n, n_old)
    cdef Sorted rows = Sorted(spare + 2 * most, spare + 3 * most, 0)
    cdef Sorted held = Sorted(spare + 4 * most, spare + 5 * most, 0)
    cdef Stacking* stacking = &work.stacking
    cdef double[N_COPIES + 1] prior
    cdef Copies copies
    cdef double whole, scale
    cdef int32_t fold
    if not gather_sorted(old, weights, old_order, NULL, n_old, 0, False, &rows):
        return 0
    copies.source, weights = source, weights + n_old
    find_place(&rows, spare, &copies.centre, &copies.spread)
    stacking.n_probes, stacking.n_competitors = 0, N_COPIES + 1
    for fold in range(N_FOLDS):
        if (
            stacking.n_probes < ENOUGH_JUDGES
            and gather_sorted(new, weights, order, folds, n, fold, True, &held)
            and gather_sorted(new, weights, order, folds, n, fold, False, &rows)
            and rows.x[0] < rows.x[rows.n - 1]
        ):
            fit_own(&rows, weighted, spare, work, ends)
            match_moves(&copies, &rows, spare)
            judge_fold(&copies, &held, work)
    whole = total(work.spare, stacking.n_probes)
    for c in range(stacking.n_probes):
        stacking.weight[c] = <float>(work.spare[c] / whole)
    for c in range(N_COPIES + 1):
        stacking.share[c] = belief[c] / total(belief, N_COPIES + 1)
        prior[c] = belief[c] * dot(work.spare, work.spare, stacking.n_probes) / max(
            whole ** 2, TINY
        )
    if stacking.n_probes:
        stack(stacking, prior, 6)
    if not gather_sorted(new, weights, order, NULL, n, 0, False, &rows):
        return 0
    fit_own(&rows, weighted, spare, work, ends)
    match_moves(&copies, &rows, spare)
    m, scale = place_blended_knots(&copies, work), copies.spread * copies.moves[2].scale
    if m < 2:
        memcpy(knots, work.knots, work.own.size * sizeof(Knot))
        return work.own.size
    mix_curves(&copies, m, scale, work)
    finish_table(work.x, work.curve[0], work.curve[1], work.curve[2], m, scale, knots, ends)
    return m


def blend_margins(
    Margins source not None, const double[:, ::1] old not None,
    const int64_t[:, ::1] old_order not None, const double[:, ::1] new not None,
    const int64_t[:, ::1] order not None, const double[::1] weights not None,
    const int32_t[::1] folds not None, const double[:, ::1] beliefs not None, bint heavy_tails,
    int n_threads,
):
    """(knots, starts, ends) from the source's margins, and each domain's columns and argsort.

    `weights` are positive, for the source's rows and then the target's. `beliefs` has the rows'
    worth of prior belief in each copy and then in the target's own estimate, for each column.
    """
    cdef Py_ssize_t j, d = source.d, n_old = old.shape[1], n = new.shape[1]
    require(np.shape(old) == np.shape(old_order) == (d, n_old) and n_old > 0
            and np.shape(new) == np.shape(order) == (d, n) and n > 0 and folds.shape[0] == n
            and weights.shape[0] == n_old + n and np.shape(beliefs) == (d, N_COPIES + 1),
            "shapes do not match")
    cdef bint weighted = np.ptp(weights[n_old:]) > 0
    n_threads = min(n_threads, d)
    tables, sizes, all_ends = np.empty((d, MAX_BLENDED, 4)), np.zeros(d + 1, np.int64), open_ends(d)
    cdef double[:, :, ::1] knots = tables
    cdef int64_t[::1] size = sizes
    cdef double[:, ::1] ends = all_ends, spare = np.empty((n_threads, 6 * max(n, n_old)))
    storage = new_storage(n_threads * sizeof(BlendWork))
    cdef BlendWork* work = <BlendWork*>address_of(storage)
    for j in range(n_threads):
        work[j].heavy_tails = heavy_tails
    for j in prange(d, nogil=True, num_threads=n_threads, schedule="dynamic"):
        size[j + 1] = blend_margin(
            &source.views[j], &old[j, 0], &old_order[j, 0], n_old, &new[j, 0], &order[j, 0], n,
            &weights[0], weighted, &folds[0], &beliefs[j, 0], &spare[threadid(), 0],
            work + threadid(), <Knot*>&knots[j, 0, 0], <Ends*>&ends[j, 0],
        )
    require(sizes[1:].all(), "each domain needs a value in each column")
    return packed_margins(tables, sizes, all_ends)
