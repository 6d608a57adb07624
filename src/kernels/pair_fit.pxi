# Fitting pair copulas: O(n + grid) an edge.
#
# The competitors of pair_smooth.pxi are stacked by leave-one-out likelihood. The stack is kept only
# if, after its margins are made uniform, it still beats the plain Gaussian copula, which in turn
# must beat independence.

cdef enum:
    GAUSSIAN_ONLY = 0
    GAIN_ONLY = 1
    FULL_FIT = 2

cdef extern from *:
    const double STRONG_RHO "0.6"
    const double KERNEL_FLATTENING "0.7"  # of its peak, by binning and the spline


cdef hot lead_of_stack(PairWork* work, double* lead) noexcept nogil:
    """The stack's leave-one-out log-likelihood less the Gaussian's, before rescaling."""
    cdef Py_ssize_t p
    for p in range(work.probes.n):
        work.probes.term[p] = (fast_logf(work.stacking.mixed[p])
                               - fast_logf(work.stacking.density[N_BANDWIDTHS][p]))
    lead[0] = dot(work.probes.term, work.probes.weight, work.probes.n)


cdef hot lead_of_table(const Pair* pair, double rho, PairWork* work, double* lead) noexcept nogil:
    """The same for the finished table, with each probe's own share taken out."""
    cdef Probes* probes = &work.probes
    cdef Pair plain
    cdef double[BLOCK] own
    cdef float[BLOCK] mixed
    cdef float[N_BANDWIDTHS] share
    cdef Py_ssize_t block, start, n, c, p
    for c in range(N_BANDWIDTHS):
        share[c] = <float>work.stacking.share[c]
    plain.kind, plain.frame = GAUSSIAN, make_frame(rho, 0.0, 0.0)
    for block in range(count_blocks(probes.n, BLOCK)):
        start = block * BLOCK
        n = min(<Py_ssize_t>BLOCK, probes.n - start)
        for p in range(n):
            mixed[p] = 0
            for c in range(N_BANDWIDTHS):
                mixed[p] += share[c] * probes.own_density[start + p][c]
        for p in range(n):
            own[p] = fast_logf(<float>1 + mixed[p] / work.stacking.mixed[start + p])
        pair_conditional(&plain, 0, probes.first + start, probes.second + start, n, NULL, own)
        for p in range(n):
            probes.term[start + p] = -own[p]
        pair_conditional(pair, 0, probes.first + start, probes.second + start, n, NULL,
                         probes.term + start)
    lead[0] = dot(probes.term, probes.weight, probes.n)


ctypedef struct Fitted:  # where one edge's results go
    int8_t* kind
    double* parameters
    double* gain  # held-out nats a complete row
    double* influence
    float* tables


cdef void fit_pair(
    const Sample* sample, int mode, double screen, PairWork* work, Fitted out
) noexcept nogil:
    cdef Moments moments, judged
    cdef double[MAX_COMPETITORS] prior
    cdef Pair pair
    cdef Py_ssize_t c
    cdef double lead = 0, departure = 0, h
    if sample.n < 4:
        return
    measure(sample, 0, &moments)
    judged = moments
    if sample.judged:
        measure(sample, sample.judged, &judged)
    cdef double rho = correlation(moments.sum_square, moments.difference_square)
    cdef double evidence = -moments.effective * log(1 - rho * rho)  # chi-squared if independent
    cdef double plain = gaussian_gain(&judged, rho) - 1.0 / moments.effective
    if evidence > 2 and moments.effective > 3:
        out.kind[0], out.gain[0] = GAUSSIAN, plain
        out.parameters[0] = rho * (1 - (1 - rho * rho) / evidence)  # James-Stein shrinkage
    if mode == GAUSSIAN_ONLY or moments.effective < 3.5:
        return
    # A strong Gaussian edge would all but rule out a row off its ridge; the stack guards that.
    cdef bint guarded = fabs(rho) > STRONG_RHO
    if screen > -INFINITY and not guarded:
        smooth_test(sample, rho, moments.effective, &departure)
        if departure < screen:
            return
    pair.kind, pair.frame, pair.table = TABULATED, choose_frame(&moments, rho), out.tables
    lay_out_cells(&pair.frame, &work.cells)
    bin_rows(&pair.frame, sample, &work.bins[0][0])
    place_probes(&pair.frame, sample, work)
    find_row_spans(&work.bins[0][0], work.bin_spans)
    memset(work.own_along, 0, sizeof(SelfTerms))
    for c in range(N_BANDWIDTHS):
        if mode == FULL_FIT or c % 2 == 0:  # half the ladder ranks edges as well
            smooth(&pair.frame, work, c)
    find_own_densities(work)
    for c in range(N_BANDWIDTHS):
        if mode == FULL_FIT or c % 2 == 0:
            judge_bandwidth(work, c)
        else:
            memset(work.stacking.density[c], 0, 4 * work.probes.n)
    judge_gaussians(&pair.frame, rho, work)
    work.stacking.n_competitors = N_BANDWIDTHS + N_GAUSSIANS
    for c in range(N_BANDWIDTHS + N_GAUSSIANS):
        prior[c] = 0.05 / judged.effective
    # Independence always keeps a share: it guards the corners, where no row has been seen.
    prior[N_BANDWIDTHS + N_GAUSSIANS - 1] = 0.3 / moments.effective + 2e-4
    stack(&work.stacking, prior, 4 if mode == FULL_FIT else 1)
    cdef double needed = out.gain[0] - plain
    cdef double one_nat = dot(work.probes.weight, work.probes.weight, work.probes.n)
    lead_of_stack(work, &lead)
    if lead < needed + 1.5 * one_nat - 1 / judged.effective and not guarded:
        return
    if mode == GAIN_ONLY:
        out.gain[0] = plain + lead
        return
    blend_competitors(&pair.frame, work)
    build_tables(&pair.frame, &work.cells, &work.build, out.tables)
    lead_of_table(&pair, rho, work, &lead)
    # The rescaling sees each probe's own kernel, which understates the lead by a few nats in all.
    if not lead > needed + one_nat - 4 / judged.effective and not guarded:
        return
    out.kind[0], out.gain[0] = TABULATED, plain + lead
    out.parameters[0], out.parameters[1] = rho, pair.frame.rho
    out.parameters[2], out.parameters[3] = pair.frame.spacing, pair.frame.widening
    for c in range(N_BANDWIDTHS):
        h = BANDWIDTHS[c]
        out.influence[0] += work.stacking.share[c] / h
        out.influence[1] += work.stacking.share[c] * (1 - sqrt(1 - h * h)) / (h * h)
    out.influence[1] /= out.influence[0]
    out.influence[0] *= KERNEL_FLATTENING / sample.scale


cdef void fit_edge(
    const double* a, const double* b, const double* weights, Py_ssize_t n, Py_ssize_t n_source,
    double source_weight, int mode, double screen, double* spare, PairWork* work,
    int8_t* kind, double* parameters, double* gain, double* influence, float* tables,
) noexcept nogil:
    cdef Sample sample = Sample(spare + n, spare + 2 * n, spare, 0, 0, 0.0)
    collect_rows(a, b, weights, n, n_source, source_weight, &sample)
    fit_pair(&sample, mode, screen, work, Fitted(kind, parameters, gain, influence, tables))


def fit_pairs(
    const double[:, ::1] scores not None, const int32_t[::1] first not None,
    const int32_t[::1] second not None, const double[::1] weights, Py_ssize_t n_source,
    const double[::1] source_weight not None, int mode, double screen, int n_threads,
):
    """(kinds, parameters, tables, gains, influence) for edges between rows of `scores`.

    The first `n_source` observations count `source_weight[e]` times their weight, and only the
    rest judge the fit. `mode` is 0 for Gaussian copulas alone, 1 for rough gains alone, else 2.
    A weak pair whose `smooth_test` is below `screen` is not smoothed.
    """
    cdef Py_ssize_t e, n = scores.shape[1], m = first.shape[0]
    cdef bint weighted = weights is not None
    check_edges(scores, first, second, weights, source_weight)
    require(0 <= n_source <= n and GAUSSIAN_ONLY <= mode <= FULL_FIT, "bad n_source or mode")
    all_kinds, all_parameters = np.zeros(m, np.int8), np.zeros((m, N_PARAMETERS))
    all_gains, all_influence = np.zeros(m), np.zeros((m, 2))
    all_tables = np.empty((m if mode == FULL_FIT else 0, 2, GRID, GRID), np.float32)
    cdef int8_t[::1] kinds = all_kinds
    cdef double[:, ::1] parameters = all_parameters, influence = all_influence
    cdef double[::1] gains = all_gains
    cdef float[:, :, :, ::1] tables = all_tables
    cdef double cost = 4.0 * n + (0 if mode == GAUSSIAN_ONLY else 2e5)
    n_threads = min(threads_for(cost * m, n_threads), max(m, 1))
    cdef double[:, ::1] spare = np.empty((n_threads, 3 * n))
    storage = new_storage(n_threads * sizeof(PairWork))
    cdef PairWork* work = <PairWork*>address_of(storage)
    cdef Batch batch = batches_of(m, cost, n_threads)
    while next_batch(&batch):
        for e in prange(batch.start, batch.stop, nogil=True, num_threads=n_threads,
                        schedule="dynamic"):
            fit_edge(
                &scores[first[e], 0], &scores[second[e], 0], &weights[0] if weighted else NULL, n,
                n_source, source_weight[e], mode, screen, &spare[threadid(), 0],
                work + threadid(), &kinds[e], &parameters[e, 0], &gains[e], &influence[e, 0],
                &tables[e, 0, 0, 0] if mode == FULL_FIT else <float*>NULL,
            )
    cdef Py_ssize_t n_tables = 0
    for e in range(tables.shape[0]):
        if kinds[e] == TABULATED:
            if n_tables < e:
                memcpy(&tables[n_tables, 0, 0, 0], &tables[e, 0, 0, 0], 2 * sizeof(Grid))
            n_tables += 1
    tables = None
    all_tables.resize((n_tables, 2, GRID, GRID), refcheck=False)
    return all_kinds, all_parameters, all_tables, all_gains, all_influence
