# Kendall's tau-b by counting: O(n log n) a pair of columns, for long tables and for gaps.

cdef inline Py_ssize_t counter_size(Py_ssize_t n) noexcept nogil:
    return n + n // 15 + 256


cdef inline int64_t count_below(int32_t** levels, int depth, Py_ssize_t rank) noexcept nogil:
    cdef int64_t count = 0
    cdef int level
    for level in range(depth):
        count += levels[level][rank >> (4 * level)]
    return count


cdef inline void count_in(int32_t** levels, int depth, Py_ssize_t rank) noexcept nogil:
    cdef int level
    cdef int32_t j, digit
    cdef int32_t* node
    for level in range(depth):
        node = levels[level] + ((rank >> (4 * level + 4)) << 4)
        digit = (rank >> (4 * level)) & 15
        for j in range(16):
            node[j] += j > digit


cdef inline double count_in_order(
    const int32_t* xs, const int32_t* ys, Py_ssize_t m, int32_t** levels, int depth
) noexcept nogil:
    cdef Py_ssize_t i, start = 0
    cdef int64_t balance = 0, x_untied = 0, y_untied = 0
    for i in range(m + 1):
        if i == m or xs[i] != xs[start]:
            while start < i:
                count_in(levels, depth, ys[start])
                start += 1
        if i < m:
            balance += count_below(levels, depth, ys[i]) - start
            balance += count_below(levels, depth, ys[i] + 1)
            x_untied += start
    for i in range(m):
        y_untied += count_below(levels, depth, ys[i])
    return balance / sqrt(<double>x_untied * y_untied) if x_untied and y_untied else 0.0


cdef hot tau_by_counting_pair(
    const int32_t* x_rank, const int32_t* y_rank, Py_ssize_t n, Py_ssize_t top,
    int32_t* scratch, double* tau,
) noexcept nogil:
    """Visit rows by x while a 16-way tree counts the y ranks so far. A negative rank is a gap.

    Ranks are below `top`, and `scratch` has room for 2 n + counter_size(top) values.
    """
    cdef int32_t* xs = scratch
    cdef int32_t* ys = scratch + n
    cdef int32_t* levels[8]
    cdef Py_ssize_t i, m = 0, used = 0
    cdef int depth = 0
    cdef int32_t* place = scratch + 2 * n  # for a counting sort, before the tree needs the room
    memset(place, 0, 4 * top)
    for i in range(n):
        if (x_rank[i] | y_rank[i]) >= 0:
            place[x_rank[i]] += 1
    for i in range(top):
        place[i], m = <int32_t>m, m + place[i]
    for i in range(n):
        if (x_rank[i] | y_rank[i]) >= 0:
            xs[place[x_rank[i]]], ys[place[x_rank[i]]] = x_rank[i], y_rank[i]
            place[x_rank[i]] += 1
    while depth == 0 or top >> (4 * depth):
        levels[depth] = scratch + 2 * n + used
        used += ((top >> (4 * depth + 4)) + 1) << 4
        depth += 1
    memset(levels[0], 0, 4 * used)
    if depth == 3:  # the usual depths are unrolled
        tau[0] = count_in_order(xs, ys, m, levels, 3)
    elif depth == 4:
        tau[0] = count_in_order(xs, ys, m, levels, 4)
    else:
        tau[0] = count_in_order(xs, ys, m, levels, depth)


def tau_by_counting(
    const int32_t[:, ::1] ranks not None, Py_ssize_t top, const int32_t[::1] first not None,
    const int32_t[::1] second not None, int n_threads,
):
    """Tau-b for the listed pairs of columns, on the rows where both have a rank below `top`."""
    cdef Py_ssize_t e, j, d = ranks.shape[0], n = ranks.shape[1], n_pairs = first.shape[0]
    require(n > 0 and 0 < top < 2**31 and second.shape[0] == n_pairs, "shapes do not match")
    require_indices(first, 0, d)
    require_indices(second, 0, d)
    for j in np.union1d(first, second):
        require_indices(ranks[j], -1, top)
    result = np.empty(n_pairs)
    cdef double[::1] tau = result
    n_threads = min(threads_for(15.0 * n * n_pairs, n_threads), max(n_pairs, 1))
    cdef int32_t[:, ::1] scratch = np.empty((n_threads, 2 * n + counter_size(top)), np.int32)
    for e in prange(n_pairs, nogil=True, num_threads=n_threads, schedule="dynamic"):
        tau_by_counting_pair(&ranks[first[e], 0], &ranks[second[e], 0], n, top,
                             &scratch[threadid(), 0], &tau[e])
    return result


cdef void rank_densely(
    const double* x, const int64_t* order, Py_ssize_t n, int32_t* ranks
) noexcept nogil:
    cdef Py_ssize_t i, row
    cdef int32_t rank = -1
    cdef double previous = NAN
    for i in range(n):
        row = min(<size_t>order[i], <size_t>(n - 1))
        rank += x[row] != previous
        ranks[row], previous = rank if x[row] == x[row] else -1, x[row]


def dense_ranks(
    const double[:, ::1] columns not None, const int64_t[:, ::1] order not None, int n_threads
):
    """From each row's argsort. Equal values share a rank, and a gap has -1."""
    cdef Py_ssize_t j, d = columns.shape[0], n = columns.shape[1]
    require(order.shape[0] == d and 0 < order.shape[1] == n < 2**31, "order must match the columns")
    result = np.empty((d, n), np.int32)
    cdef int32_t[:, ::1] ranks = result
    for j in prange(d, nogil=True, num_threads=threads_for(2.0 * n * d, n_threads)):
        rank_densely(&columns[j, 0], &order[j, 0], n, &ranks[j, 0])
    return result
