# The share of a sample below a corner, which is a Monte Carlo cdf. Scores are 16-bit integers.

cdef enum:
    CORNERS = 16  # share a pass over the sample, so that each block of it stays in cache


cdef hot count_dominated(
    const int16_t* sample, Py_ssize_t d, Py_ssize_t n_blocks, const int16_t* corners,
    Py_ssize_t n_corners, doubles_out share,
) noexcept nogil:
    cdef int16_t[CORNERS][BLOCK] counts
    cdef int16_t[BLOCK] above
    cdef Py_ssize_t block, c, j, i
    cdef int16_t limit
    cdef int32_t count
    memset(counts, 0, sizeof(counts))
    for block in range(n_blocks):
        for c in range(n_corners):
            for i in range(BLOCK):
                above[i] = 0
            for j in range(d):
                limit = corners[c * d + j]
                for i in range(BLOCK):  # the sign bit says which is greater
                    above[i] |= limit - sample[(block * d + j) * BLOCK + i]
            for i in range(BLOCK):
                counts[c][i] += above[i] >= 0
    for c in range(n_corners):
        count = 0
        for i in range(BLOCK):
            count += counts[c][i]
        share[c] = <double>count / (n_blocks * BLOCK)


def dominated_share(
    const int16_t[:, :, ::1] sample not None, const int16_t[:, ::1] corners not None, int n_threads
):
    """For a blocks x d x 256 sample and n x d corners, all below 2^14 in size."""
    cdef Py_ssize_t task, n = corners.shape[0], d = corners.shape[1]
    require(0 < sample.shape[0] < 32768 and sample.shape[1] == d > 0 and sample.shape[2] == BLOCK,
            "malformed sample")
    result = np.empty(n)
    cdef double[::1] share = result
    cdef double cost = 4.0 * sample.shape[0] * d
    n_threads = threads_for(cost * n, n_threads)
    cdef Batch batch = batches_of(count_blocks(n, CORNERS), CORNERS * cost, n_threads)
    while next_batch(&batch):
        for task in prange(batch.start, batch.stop, nogil=True, num_threads=n_threads):
            count_dominated(&sample[0, 0, 0], d, sample.shape[0], &corners[task * CORNERS, 0],
                            min(<Py_ssize_t>CORNERS, n - task * CORNERS), &share[task * CORNERS])
    return result
