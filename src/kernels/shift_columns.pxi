# One column of two stacked domains at a time: ranks, serial dependence and sums by block.
# Rows before `n_source` are the source's, the rest the target's.

cdef enum:
    RANK_BINS = 128  # ranks are binned this finely; a gap gets the bin after the last

rank_bins = RANK_BINS


cdef inline Py_ssize_t draw_below(uint64_t counter, Py_ssize_t stop) noexcept nogil:
    return <Py_ssize_t>(((splitmix64(counter) >> 32) * <uint64_t>stop) >> 32)


cdef hot rank_two_domains(
    const double* x, const int64_t* order, Py_ssize_t n, Py_ssize_t n_source, int32_t* run,
    int32_t* ranks, int32_t* tied, uint8_t* bins, int32_t* counts, double* quartiles,
    double* medians
) noexcept nogil:
    cdef Py_ssize_t i, j, k, row, side, pooled_bin, start = 0, present = n
    cdef Py_ssize_t[2] seen
    cdef Py_ssize_t[2] below
    cdef uint64_t seed = 0
    cdef double place
    seen[0] = seen[1] = 0
    while present > 0 and x[order[present - 1]] != x[order[present - 1]]:
        present -= 1
        row = order[present]
        ranks[row] = tied[row] = -1
        bins[row] = RANK_BINS
        counts[(row >= n_source) * (RANK_BINS + 1) + RANK_BINS] += 1
    # Seeded by the column's own order, so that ties break differently in different columns
    # whatever their positions and units.
    for i in range(present):
        seed += <uint64_t>order[i] * <uint64_t>(i * i + 1)
    seed = splitmix64(seed)
    cdef double bins_per_rank = 0.5 * RANK_BINS / max(present, 1)
    while start < present:
        k = 1
        run[start] = order[start]
        while start + k < present and x[order[start + k]] == x[order[start]]:
            j = start + draw_below(seed + start + k, k + 1)
            run[start + k] = run[j]
            run[j] = order[start + k]
            k += 1
        pooled_bin = <Py_ssize_t>((2 * start + k) * bins_per_rank)
        below[0], below[1] = seen[0], seen[1]
        for j in range(start, start + k):
            row = run[j]
            side = row >= n_source
            ranks[row], tied[row] = seen[side], below[side]
            seen[side] += 1
            bins[row] = pooled_bin
            counts[side * (RANK_BINS + 1) + pooled_bin] += 1
        start += k
    # `run` now lists each domain's rows in order, one domain after the other.
    for i in range(n):
        if ranks[i] >= 0:
            run[ranks[i] + (seen[0] if i >= n_source else 0)] = i
    for side in range(2):
        for k in range(5 if seen[side] else 0):
            place = 0.25 * k * (seen[side] - 1)
            i = <Py_ssize_t>place
            j = side * seen[0] + i
            quartiles[5 * side + k] = x[run[j]]
            if place > i:
                quartiles[5 * side + k] += (place - i) * (x[run[j + 1]] - x[run[j]])
        start = side * seen[0]
        for k in range(RANK_BINS):
            j = counts[side * (RANK_BINS + 1) + k]
            medians[side * RANK_BINS + k] = x[run[start + j // 2]] if j else NAN
            start += j


cdef bint is_permutation(const int64_t* order, Py_ssize_t n, uint8_t* seen) noexcept nogil:
    cdef Py_ssize_t i
    memset(seen, 0, n)
    for i in range(n):
        if not 0 <= order[i] < n or seen[order[i]]:
            return False
        seen[order[i]] = 1
    return True


def rank_domains(
    const double[:, ::1] values, const int64_t[:, ::1] order, Py_ssize_t n_source, int n_threads
):
    """Rank d columns of N stacked rows (`values` is d x N), given their argsort. O(d N).

    Returns ranks within each domain, ties broken at random and -1 for a gap (d x N); the same with
    ties left equal; bins of the pooled mid-ranks (d x N); each domain's count in each bin
    (d x 2 x bins + 1); its minimum, quartiles and maximum (d x 2 x 5, NaN with no values); and its
    median in each bin (d x 2 x bins, likewise).
    """
    cdef Py_ssize_t j, d = values.shape[0], n = values.shape[1]
    require(0 < n_source < n < 2**31, "each domain needs rows")
    require(order.shape[0] == d > 0 and order.shape[1] == n, "order must match the values")
    n_threads = threads_for(5.0 * n * d, n_threads)
    cdef int32_t[:, ::1] runs = np.zeros((min(n_threads, max(d, 1)), n), np.int32)
    result = (
        np.empty((d, n), np.int32),
        np.empty((d, n), np.int32),
        np.empty((d, n), np.uint8),
        np.zeros((d, 2, RANK_BINS + 1), np.int32),
        np.full((d, 2, 5), np.nan),
        np.empty((d, 2, RANK_BINS)),
    )
    cdef int32_t[:, ::1] ranks = result[0]
    cdef int32_t[:, ::1] tied = result[1]
    cdef uint8_t[:, ::1] bins = result[2]
    cdef int32_t[:, :, ::1] counts = result[3]
    cdef double[:, :, ::1] quartiles = result[4]
    cdef double[:, :, ::1] medians = result[5]
    cdef int invalid = 0
    for j in prange(d, nogil=True, num_threads=runs.shape[0]):
        if not is_permutation(&order[j, 0], n, &bins[j, 0]):
            invalid += 1
            continue
        rank_two_domains(
            &values[j, 0], &order[j, 0], n, n_source, &runs[threadid(), 0], &ranks[j, 0],
            &tied[j, 0], &bins[j, 0], &counts[j, 0, 0], &quartiles[j, 0, 0], &medians[j, 0, 0]
        )
    require(invalid == 0, "each row of order must be a permutation")
    return result


cdef hot correlate_blocks(
    const uint8_t* bins, Py_ssize_t n, const double* feature, Py_ssize_t scales, double* series,
    double* out
) noexcept nogil:
    cdef Py_ssize_t i, scale, present = 0
    for i in range(n):
        series[i] = feature[bins[i]]
        present += bins[i] < RANK_BINS
    cdef double mean = total(series, n) / max(present, 1), power
    for i in range(n):
        series[i] -= mean if bins[i] < RANK_BINS else 0.0
    for scale in range(scales):
        power = dot(series, series, n)
        if n < 8 or power < 1e-9:
            return
        out[scale] = dot(series, series + 1, n - 1) / power + 1.0 / n
        out[scale] *= sqrt(<double>min(n, present))
        n //= 2
        for i in range(n):
            series[i] = series[2 * i] + series[2 * i + 1]


def serial_scores(
    const uint8_t[:, ::1] bins, Py_ssize_t start, Py_ssize_t stop, const double[:, ::1] features,
    Py_ssize_t scales, int n_threads
):
    """How strongly neighbouring blocks of 1, 2, 4... rows correlate, in standard errors.

    Over rows start to stop of `bins` (d x N), for each row of `features` (k x 256, by bin; zero
    for a gap). Returns d x k x scales, zero where under eight blocks remain. O(d k N).
    """
    cdef Py_ssize_t j, k, d = bins.shape[0], n = stop - start
    require(0 <= start < stop <= bins.shape[1], "start and stop must lie within the rows")
    require(features.shape[1] == 256 and scales > 0, "features need a value for every byte")
    n_threads = threads_for(2.0 * n * d * features.shape[0], min(n_threads, d))
    cdef double[:, ::1] series = np.empty((n_threads, n))
    result = np.zeros((d, features.shape[0], scales))
    cdef double[:, :, ::1] out = result
    for j in prange(d, nogil=True, num_threads=n_threads):
        for k in range(features.shape[0]):
            correlate_blocks(
                &bins[j, start], n, &features[k, 0], scales, &series[threadid(), 0], &out[j, k, 0]
            )
    return result


cdef hot add_by_block(
    const uint8_t* bins, const int32_t* block, Py_ssize_t n, const double* features,
    Py_ssize_t width, doubles_out sums
) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef const double* row
    for i in range(n):
        row = features + min(bins[i], RANK_BINS) * width
        for k in range(width):
            sums[block[i] * width + k] += row[k]


def margin_block_sums(
    const uint8_t[:, ::1] bins, const double[:, :, ::1] features, const int32_t[::1] block,
    Py_ssize_t n_blocks, int n_threads
):
    """Sums of ``features[j, bins[j, i]]`` over the rows i of each block: d x n_blocks x k."""
    cdef Py_ssize_t j, d = bins.shape[0], n = bins.shape[1], width = features.shape[2]
    require(features.shape[0] == d and features.shape[1] == RANK_BINS + 1, "features per bin")
    require(block.shape[0] == n and n > 0 and width > 0, "each row needs a block")
    require_indices(block, 0, n_blocks)
    result = np.zeros((d, n_blocks, width))
    cdef double[:, :, ::1] sums = result
    n_threads = threads_for(3.0 * n * d, n_threads)
    for j in prange(d, nogil=True, num_threads=n_threads):
        add_by_block(&bins[j, 0], &block[0], n, &features[j, 0, 0], width, &sums[j, 0, 0])
    return result


cdef hot scan_series(
    const uint8_t* bins, Py_ssize_t n, const double* scores, Py_ssize_t scales, double* running,
    doubles_out sums, int32_t* count
) noexcept nogil:
    cdef Py_ssize_t i, scale, length, stop, present = 0
    cdef double score, low, high, total = 0
    running[0] = 0
    for i in range(n):
        score = scores[min(bins[i], RANK_BINS)]
        total += score if score == score else 0.0
        present += score == score
        running[present] = total
    count[0] = present
    for scale in range(scales):
        length = present >> scale
        low = high = 0
        stop = present
        while stop >= length > 0:
            score = running[stop] - running[stop - length]
            low, high = min(low, score), max(high, score)
            stop -= 1 + length // 8
        sums[scale] = high if high >= -low else low


def scan_stretches(
    const uint8_t[:, ::1] bins, Py_ssize_t start, const double[:, :, ::1] scores,
    Py_ssize_t scales, int n_threads
):
    """The sum of largest size over a stretch of all, half, a quarter... of the rows from `start`.

    A row of column j counts ``scores[j, k, bins[j, i]]``, or is skipped if that is NaN. Stretches
    end at the last row, or a multiple of about an eighth of their length before it. Returns the
    sums (d x k x scales) and the number of rows not skipped (d x k). O(d k N).
    """
    cdef Py_ssize_t j, k, d = bins.shape[0], n = bins.shape[1] - start
    require(start >= 0 and n > 0 and 0 < scales < 32, "start must lie within the rows")
    require(scores.shape[0] == d > 0 and scores.shape[2] == RANK_BINS + 1, "scores per bin")
    n_threads = threads_for(4.0 * n * d * scores.shape[1], min(n_threads, d))
    cdef double[:, ::1] running = np.empty((n_threads, n + 1))
    result = np.empty((d, scores.shape[1], scales)), np.empty((d, scores.shape[1]), np.int32)
    cdef double[:, :, ::1] sums = result[0]
    cdef int32_t[:, ::1] counts = result[1]
    for j in prange(d, nogil=True, num_threads=n_threads):
        for k in range(scores.shape[1]):
            scan_series(
                &bins[j, start], n, &scores[j, k, 0], scales, &running[threadid(), 0],
                &sums[j, k, 0], &counts[j, k]
            )
    return result


cdef hot best_end(
    const double* running, Py_ssize_t fixed, Py_ssize_t first, Py_ssize_t stop, double* fits,
    Py_ssize_t* best,
) noexcept nogil:
    """The other end, from `first` to before `stop`, of the best stretch with one end `fixed`."""
    cdef int32_t i
    cdef int64_t most = 0  # positive doubles order as their bits do
    for i in range(<int32_t>first, <int32_t>stop):
        fits[i] = (running[i] - running[fixed]) ** 2 / fabs(i - <double>fixed)
        most = max(most, <int64_t>bits_of(fits[i]))
    best[0] = first
    while best[0] < stop - 1 and <int64_t>bits_of(fits[best[0]]) != most:
        best[0] += 1


def best_interval(const double[::1] running not None):
    """From running sums that start at 0: (start, stop) of the stretch with the largest squared sum
    over its length. It is found on a grid, and then refined."""
    cdef Py_ssize_t m = running.shape[0] - 1, length = m, start = 0, stop = m
    require(1 < m < 2**31, "there must be two rows or more")
    cdef double[::1] fits = np.empty(m + 1)
    cdef double fit, most = -1
    with nogil:
        while length > 1:
            stop = m
            while stop >= length:
                fit = (running[stop] - running[stop - length]) ** 2 / length
                if fit > most:
                    most, start = fit, stop - length
                stop -= 1 + length // 8
            length >>= 1
        for _round in range(3):
            best_end(&running[0], start, start + 1, m + 1, &fits[0], &stop)
            best_end(&running[0], stop, 0, stop, &fits[0], &start)
    return start, stop
