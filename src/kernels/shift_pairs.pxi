# Mean embeddings of a pair copula in two stacked domains, and their sampling error.
#
# A row's features are the 16 products f_i(u) f_j(v), where u and v are its ranks among its own
# domain's complete rows. `tables` is 2 x RANK_BINS x 4: f by bin, and its slope per bin.

cdef enum:
    SIDE = 4
    PRODUCTS = 16


cdef struct PairFeatures:
    float value[RANK_BINS][SIDE]
    float slope[RANK_BINS][SIDE]
    float first[RANK_BINS][PRODUCTS]  # f_i(u) at position 4 i + j
    float second[RANK_BINS][PRODUCTS]  # f_j(v) at position 4 i + j


cdef struct PairRows:
    # A pair's complete rows: the source's `size[0]`, then the target's `size[1]`.
    Py_ssize_t size[2]
    int32_t* row
    int32_t* u
    int32_t* v
    int32_t* spare


cdef int read_pair_input(
    const int32_t[:, ::1] ranks, Py_ssize_t n_source, const int32_t[:, ::1] pairs,
    const float[:, :, ::1] tables, PairFeatures* f
) except -1:
    cdef Py_ssize_t b, k
    require(0 < n_source < ranks.shape[1] < 2**30, "each domain needs rows")
    require(pairs.shape[1] == 2, "pairs must have two columns")
    require_indices(np.ravel(pairs), 0, ranks.shape[0])
    require(np.shape(tables) == (2, RANK_BINS, SIDE), "tables must be 2 x bins x 4")
    for b in range(RANK_BINS):
        for k in range(SIDE):
            f.value[b][k] = tables[0, b, k]
            f.slope[b][k] = tables[1, b, k]
        for k in range(PRODUCTS):
            f.first[b][k] = tables[0, b, k // SIDE]
            f.second[b][k] = tables[0, b, k % SIDE]
    return 0


cdef inline void close_rank_gaps(
    int32_t* ranks, Py_ssize_t kept, Py_ssize_t n, int32_t* below
) noexcept nogil:
    """Renumber `kept` distinct ranks out of n as 0, 1, 2..."""
    cdef Py_ssize_t i
    cdef int32_t count = 0, mark
    memset(below, 0, n * sizeof(int32_t))
    for i in range(kept):
        below[ranks[i]] = 1
    for i in range(n):
        mark = below[i]
        below[i] = count
        count += mark
    for i in range(kept):
        ranks[i] = below[ranks[i]]


cdef inline PairRows complete_rows(
    const int32_t* u, const int32_t* v, Py_ssize_t n, Py_ssize_t n_source, int32_t* scratch
) noexcept nogil:
    """`scratch` holds 4 n. A rank outside its domain's range counts as a gap."""
    cdef PairRows rows
    cdef Py_ssize_t side, i, start, first, kept = 0
    cdef uint32_t size, highest
    rows.row, rows.u, rows.v, rows.spare = scratch, scratch + n, scratch + 2 * n, scratch + 3 * n
    for side in range(2):
        start, first = side * n_source, kept
        size = n - n_source if side else n_source
        highest = 0
        for i in range(start, start + size):
            highest = max(highest, <uint32_t>u[i], <uint32_t>v[i])
        if highest < size:
            memcpy(rows.u + kept, u + start, size * sizeof(int32_t))
            memcpy(rows.v + kept, v + start, size * sizeof(int32_t))
            for i in range(size):
                rows.row[kept + i] = start + i
            kept += size
        else:
            for i in range(start, start + size):
                rows.row[kept], rows.u[kept], rows.v[kept] = i, u[i], v[i]
                kept += (<uint32_t>u[i] < size) & (<uint32_t>v[i] < size)
            close_rank_gaps(rows.u + first, kept - first, size, rows.spare)
            close_rank_gaps(rows.v + first, kept - first, size, rows.spare)
        rows.size[side] = kept - first
    return rows


cdef inline int32_t rank_bin(int32_t rank, double bins_per_rank) noexcept nogil:
    # The nudge settles a rank on the edge of a bin the same way at any rounding.
    return min(<int32_t>((rank + 0.500001) * bins_per_rank), RANK_BINS - 1)


cdef inline void embed_domain(
    const PairFeatures* f, const int32_t* u, const int32_t* v, Py_ssize_t n, double* mean,
    float* by_u, float* by_v
) noexcept nogil:
    """The mean features of n binned rows, and what ranking adds to a row's influence on them.

    Adding a row raises the rank of each row above it, which moves that row along f's slope.
    The influence of a row is f(u) f(v) + by_u[u] + by_v[v].
    """
    cdef double[RANK_BINS][SIDE] partner_of_u
    cdef double[RANK_BINS][SIDE] partner_of_v
    cdef double[PRODUCTS] above_u
    cdef double[PRODUCTS] above_v
    cdef double[PRODUCTS] level
    cdef Py_ssize_t row, b, i, j, k
    cdef double share = 1.0 / max(n, 1), step_u, step_v
    memset(partner_of_u, 0, sizeof(partner_of_u))
    memset(partner_of_v, 0, sizeof(partner_of_v))
    for row in range(n):
        for j in range(SIDE):
            partner_of_u[u[row]][j] += f.value[v[row]][j]
        for j in range(SIDE):
            partner_of_v[v[row]][j] += f.value[u[row]][j]
    for k in range(PRODUCTS):
        mean[k] = above_u[k] = above_v[k] = level[k] = 0
    for b in range(RANK_BINS - 1, -1, -1):
        for i in range(SIDE):
            for j in range(SIDE):
                k = SIDE * i + j
                mean[k] += share * f.value[b][i] * partner_of_u[b][j]
                step_u = share * RANK_BINS * f.slope[b][i] * partner_of_u[b][j]
                step_v = share * RANK_BINS * partner_of_v[b][i] * f.slope[b][j]
                by_u[b * PRODUCTS + k] = above_u[k] + 0.5 * step_u
                by_v[b * PRODUCTS + k] = above_v[k] + 0.5 * step_v
                above_u[k] += step_u
                above_v[k] += step_v
                level[k] += (step_u + step_v) * (b + 0.5) / RANK_BINS
    for b in range(RANK_BINS):
        for k in range(PRODUCTS):
            by_u[b * PRODUCTS + k] -= mean[k] + level[k]


cdef hot pair_influence(
    const PairFeatures* f, const int32_t* u, const int32_t* v, Py_ssize_t n, Py_ssize_t n_source,
    const int32_t* block, int32_t* scratch, int32_t* sizes, doubles_out mean,
    doubles_out squares, doubles_out cubes, doubles_out block_sums
) noexcept nogil:
    cdef float[2][RANK_BINS * PRODUCTS] by_u
    cdef float[2][RANK_BINS * PRODUCTS] by_v
    cdef float[BLOCK][PRODUCTS] by_row
    cdef float[PRODUCTS] direction, lanes
    cdef float along
    cdef PairRows rows = complete_rows(u, v, n, n_source, scratch)
    cdef Py_ssize_t side, first, chunk, start, size, i, j, k, a, b
    cdef double per_rank
    cdef double* sums
    for side in range(2):
        first, sizes[side] = side * rows.size[0], rows.size[side]
        per_rank = <double>RANK_BINS / max(rows.size[side], 1)
        for i in range(first, first + rows.size[side]):
            rows.u[i] = rank_bin(rows.u[i], per_rank)
        for i in range(first, first + rows.size[side]):
            rows.v[i] = rank_bin(rows.v[i], per_rank)
        embed_domain(
            f, rows.u + first, rows.v + first, rows.size[side], mean + side * PRODUCTS,
            by_u[side], by_v[side]
        )
    for side in range(2):
        for chunk in range(count_blocks(rows.size[side], BLOCK)):
            start = side * rows.size[0] + chunk * BLOCK
            size = min(<Py_ssize_t>BLOCK, rows.size[side] - chunk * BLOCK)
            for i in range(size):
                a, b = rows.u[start + i], rows.v[start + i]
                for k in range(PRODUCTS):
                    by_row[i][k] = (
                        f.first[a][k] * f.second[b][k]
                        + by_u[side][a * PRODUCTS + k] + by_v[side][b * PRODUCTS + k]
                    )
            if block:
                for i in range(size):
                    sums = block_sums + block[rows.row[start + i]] * (PRODUCTS + 1)
                    for k in range(PRODUCTS):
                        sums[k] += by_row[i][k]
                    sums[PRODUCTS] += 1
                continue
            add_squares(&by_row[0][0], size, squares)
            for j in range(PRODUCTS):
                direction[j] = <float>(mean[PRODUCTS + j] - mean[j])
            for i in range(size):
                for k in range(PRODUCTS):
                    lanes[k] = direction[k] * by_row[i][k]
                along = fold_sixteen(lanes)
                cubes[0] += along * along * along


cdef hot add_squares(const float* rows, Py_ssize_t n, double* squares) noexcept nogil:
    """The outer products of rows of PRODUCTS values, four lines of the sum at a time."""
    cdef float[PRODUCTS] s0, s1, s2, s3
    cdef const float* row
    cdef Py_ssize_t tile, i, k
    for tile in range(PRODUCTS // 4):
        for k in range(PRODUCTS):
            s0[k] = s1[k] = s2[k] = s3[k] = 0
        for i in range(n):
            row = rows + i * PRODUCTS
            for k in range(PRODUCTS):
                s0[k] += row[4 * tile] * row[k]
                s1[k] += row[4 * tile + 1] * row[k]
                s2[k] += row[4 * tile + 2] * row[k]
                s3[k] += row[4 * tile + 3] * row[k]
        for k in range(PRODUCTS):
            squares[4 * tile * PRODUCTS + k] += s0[k]
            squares[(4 * tile + 1) * PRODUCTS + k] += s1[k]
            squares[(4 * tile + 2) * PRODUCTS + k] += s2[k]
            squares[(4 * tile + 3) * PRODUCTS + k] += s3[k]


def pair_moments(
    const int32_t[:, ::1] ranks, Py_ssize_t n_source, const int32_t[:, ::1] pairs,
    const float[:, :, ::1] tables, int n_threads
):
    """For each of E pairs of rows of `ranks` (d x N, -1 for a gap), in O(N):

    the complete rows in each domain (E x 2); each domain's mean features (E x 2 x 16); the sum
    over rows of their influences' outer products (E x 16 x 16); and the sum of the cubes of their
    projections on the target's mean less the source's (E).
    """
    cdef PairFeatures f
    read_pair_input(ranks, n_source, pairs, tables, &f)
    cdef Py_ssize_t e, count = pairs.shape[0], n = ranks.shape[1]
    n_threads = threads_for(8.0 * n * count, min(n_threads, count))
    cdef int32_t[:, ::1] scratch = np.empty((n_threads, 4 * n), np.int32)
    result = (
        np.empty((count, 2), np.int32),
        np.empty((count, 2, PRODUCTS)),
        np.zeros((count, PRODUCTS, PRODUCTS)),
        np.zeros(count),
    )
    cdef int32_t[:, ::1] sizes = result[0]
    cdef double[:, :, ::1] means = result[1]
    cdef double[:, :, ::1] squares = result[2]
    cdef double[::1] cubes = result[3]
    for e in prange(count, nogil=True, num_threads=n_threads):
        pair_influence(
            &f, &ranks[pairs[e, 0], 0], &ranks[pairs[e, 1], 0], n, n_source, NULL,
            &scratch[threadid(), 0], &sizes[e, 0], &means[e, 0, 0], &squares[e, 0, 0],
            &cubes[e], NULL
        )
    return result


def pair_block_sums(
    const int32_t[:, ::1] ranks, Py_ssize_t n_source, const int32_t[:, ::1] pairs,
    const float[:, :, ::1] tables, const int32_t[::1] block, Py_ssize_t n_blocks, int n_threads
):
    """Each block's summed influences, then its count of complete rows: E x n_blocks x 17."""
    cdef PairFeatures f
    read_pair_input(ranks, n_source, pairs, tables, &f)
    cdef Py_ssize_t e, count = pairs.shape[0], n = ranks.shape[1]
    require(block.shape[0] == n, "each row needs a block")
    require_indices(block, 0, n_blocks)
    n_threads = threads_for(8.0 * n * count, min(n_threads, count))
    cdef int32_t[:, ::1] scratch = np.empty((n_threads, 4 * n), np.int32)
    cdef int32_t[:, ::1] sizes = np.empty((count, 2), np.int32)
    cdef double[:, :, ::1] means = np.empty((count, 2, PRODUCTS))
    result = np.zeros((count, n_blocks, PRODUCTS + 1))
    cdef double[:, :, ::1] sums = result
    for e in prange(count, nogil=True, num_threads=n_threads):
        pair_influence(
            &f, &ranks[pairs[e, 0], 0], &ranks[pairs[e, 1], 0], n, n_source, &block[0],
            &scratch[threadid(), 0], &sizes[e, 0], &means[e, 0, 0], NULL, NULL, &sums[e, 0, 0]
        )
    return result


cdef inline void pool_ranks(int32_t* ranks, Py_ssize_t n, Py_ssize_t m) noexcept nogil:
    """Turn ranks among n rows, then among m more, into ranks of their quantiles among all."""
    cdef Py_ssize_t i
    for i in range(n):
        ranks[i] += ((2 * <int64_t>ranks[i] + 1) * m + n - 1) // (2 * n)
    for i in range(n, n + m):
        ranks[i] += ((2 * <int64_t>ranks[i] + 1) * n + m) // (2 * m)


cdef inline void bin_subset(
    const int32_t* ranks, Py_ssize_t m, int32_t* bins
) noexcept nogil:
    """Bins of m distinct ranks among themselves. m is small, so counting beats sorting."""
    cdef Py_ssize_t i, j
    cdef Py_ssize_t padded = 16 * count_blocks(m, 16)
    for i in range(padded):
        bins[i] = 0
    for j in range(m):
        for i in range(padded):
            bins[i] += ranks[j] < ranks[i]
    for i in range(m):
        bins[i] = rank_bin(bins[i], <double>RANK_BINS / m)


cdef hot resample_pair(
    const PairFeatures* f, const int32_t* u, const int32_t* v, Py_ssize_t n, Py_ssize_t n_source,
    Py_ssize_t draws, int32_t* scratch, floats_out out
) noexcept nogil:
    cdef int32_t[BLOCK] some_u
    cdef int32_t[BLOCK] some_v
    cdef int32_t[BLOCK] bin_u
    cdef int32_t[BLOCK] bin_v
    cdef double[PRODUCTS] pooled
    cdef float[PRODUCTS] sums
    cdef PairRows rows = complete_rows(u, v, n, n_source, scratch)
    cdef Py_ssize_t draw, i, j, k, a, b, both = rows.size[0] + rows.size[1]
    cdef Py_ssize_t m = min(rows.size[0], rows.size[1])
    if not 0 < m <= BLOCK:
        return
    pool_ranks(rows.u, rows.size[0], rows.size[1])
    pool_ranks(rows.v, rows.size[0], rows.size[1])
    memset(pooled, 0, sizeof(pooled))
    memset(some_u, 0, sizeof(some_u))
    memset(some_v, 0, sizeof(some_v))
    for i in range(both):
        a = rank_bin(rows.u[i], <double>RANK_BINS / both)
        b = rank_bin(rows.v[i], <double>RANK_BINS / both)
        for k in range(PRODUCTS):
            pooled[k] += f.first[a][k] * f.second[b][k]
    for k in range(PRODUCTS):
        out[k] = pooled[k] / both
    for draw in range(1, 1 + draws):
        for i in range(m):
            j = i + draw_below(draw * BLOCK + i, both - i)
            some_u[i], some_v[i] = rows.u[j], rows.v[j]
            rows.u[j], rows.v[j] = rows.u[i], rows.v[i]
            rows.u[i], rows.v[i] = some_u[i], some_v[i]
        bin_subset(some_u, m, bin_u)
        bin_subset(some_v, m, bin_v)
        memset(sums, 0, sizeof(sums))
        for i in range(m):
            for k in range(PRODUCTS):
                sums[k] += f.first[bin_u[i]][k] * f.second[bin_v[i]][k]
        for k in range(PRODUCTS):
            out[draw * PRODUCTS + k] = sums[k] / m


def pair_resamples(
    const int32_t[:, ::1] ranks, Py_ssize_t n_source, const int32_t[:, ::1] pairs,
    const float[:, :, ::1] tables, Py_ssize_t draws, int n_threads
):
    """Mean features of all of both domains' rows, then of random subsets: E x (1 + draws) x 16.

    A subset has the smaller domain's size m and is ranked afresh. The result is zero for a pair
    with m over 256. O(N + draws m^2) a pair.
    """
    cdef PairFeatures f
    read_pair_input(ranks, n_source, pairs, tables, &f)
    require(draws > 0, "draws must be positive")
    cdef Py_ssize_t e, count = pairs.shape[0], n = ranks.shape[1]
    n_threads = threads_for(300.0 * draws * count, min(n_threads, count))
    cdef int32_t[:, ::1] scratch = np.empty((n_threads, 4 * n), np.int32)
    result = np.zeros((count, 1 + draws, PRODUCTS), np.float32)
    cdef float[:, :, ::1] out = result
    for e in prange(count, nogil=True, num_threads=n_threads, schedule="dynamic"):
        resample_pair(
            &f, &ranks[pairs[e, 0], 0], &ranks[pairs[e, 1], 0], n, n_source, draws,
            &scratch[threadid(), 0], &out[e, 0, 0]
        )
    return result
