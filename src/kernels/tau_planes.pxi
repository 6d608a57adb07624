# Kendall's tau-b from bit planes. One bit for each pair of rows says which is greater, and a second
# whether they differ. Two columns then need only XOR and a count of bits: O(n^2 / 64).

cdef enum:
    TILE = 4  # columns a side, whose planes stay in the nearest cache together
    PLANE_ROWS = 1008  # rows a pass, whose bits can be counted in 16
    RUN_WORDS = 240  # that adders count together: 15 times 16
    OPPOSED = 0
    UNTIED = 1
    UNTIED_AND_OPPOSED = 2


cdef inline uint64_t nibble_counts(uint64_t x) noexcept nogil:
    x -= (x >> 1) & 0x5555555555555555ULL
    return (x & 0x3333333333333333ULL) + ((x >> 2) & 0x3333333333333333ULL)


cdef inline uint64_t popcount(uint64_t x) noexcept nogil:
    # Compilers recognise this form and emit the instruction where there is one.
    x = nibble_counts(x)
    return (((x + (x >> 4)) & 0x0F0F0F0F0F0F0F0FULL) * 0x0101010101010101ULL) >> 56


cdef hot narrow(const double* x, Py_ssize_t n, Py_ssize_t length, float* single) noexcept nogil:
    """Repeated up to that length, so that no comparison needs to wrap."""
    cdef Py_ssize_t i
    for i in range(n):
        single[i] = <float>x[i]
    for i in range(n, length):
        single[i] = single[i - n]


cdef hot compare_rows(
    const float* x, const int32_t* shifts, Py_ssize_t n_shifts, uint32_t* greater, uint32_t* differ
) noexcept nogil:
    """A word for each of 16 rows, whose lowest bit is for the last shift."""
    cdef uint32_t[16] above, below
    cdef const float* y
    cdef Py_ssize_t b, i
    for i in range(16):
        above[i] = below[i] = 0
    for b in range(n_shifts):
        y = x + shifts[b]
        for i in range(16):
            above[i] += above[i] + (x[i] > y[i])
            below[i] += below[i] + (x[i] < y[i])
    for i in range(16):
        greater[i], differ[i] = above[i], above[i] | below[i]


cdef inline Py_ssize_t rows_compared(Py_ssize_t n, Py_ssize_t shift) noexcept nogil:
    """Half way round, the pairs that wrap would repeat the others."""
    return n if 2 * shift != n else shift


cdef hot fill_planes(
    const float* x, Py_ssize_t n, Py_ssize_t start, Py_ssize_t size, const int32_t* shifts,
    Py_ssize_t n_shifts, uint64_t* greater, uint64_t* differ, int64_t* n_differ,
) noexcept nogil:
    """One bit compares each of `size` rows from `start` with the row shifts[b] on, circularly.

    NaN counts as a tie.
    """
    cdef Py_ssize_t half, run, b, i, used, place, n_runs = count_blocks(size, 16)
    cdef int64_t count = 0
    cdef uint32_t* above = <uint32_t*>greater
    cdef uint32_t* untied = <uint32_t*>differ
    for half in range(2):
        used, place = max(0, min(32, n_shifts - 32 * half)), 16 * n_runs * half
        for run in range(n_runs):
            compare_rows(x + start + 16 * run, shifts + 32 * half, used, above + place + 16 * run,
                         untied + place + 16 * run)
        for i in range(size, 16 * n_runs):
            above[place + i] = untied[place + i] = 0
        for b in range(used):
            for i in range(max(0, rows_compared(n, shifts[32 * half + b]) - start), size):
                above[place + i] &= ~(1U << (used - 1 - b))
                untied[place + i] &= ~(1U << (used - 1 - b))
    for i in range(16 * n_runs):
        count += popcount(differ[i])
    n_differ[0] = count


ctypedef struct Planes:
    const uint64_t* greater
    const uint64_t* differ
    const int64_t* n_differ
    Py_ssize_t n_words
    Py_ssize_t stride
    int64_t n_pairs

ctypedef struct Counted:  # two columns' planes
    const uint64_t* left
    const uint64_t* right
    const uint64_t* left_differ
    const uint64_t* right_differ


cdef inline uint64_t counted_word(const Counted* c, int wanted, Py_ssize_t i) noexcept nogil:
    if wanted == OPPOSED:
        return c.left[i] ^ c.right[i]
    if wanted == UNTIED:
        return c.left_differ[i] & c.right_differ[i]
    return c.left_differ[i] & c.right_differ[i] & (c.left[i] ^ c.right[i])


cdef inline uint64_t add_bits(uint64_t* total, uint64_t a, uint64_t b) noexcept nogil:
    """A full adder on each bit. Returns the carries."""
    cdef uint64_t odd = a ^ b, carry = (a & b) | (odd & total[0])
    total[0] ^= odd
    return carry


cdef inline uint64_t add_two(
    const Counted* c, int wanted, Py_ssize_t i, Py_ssize_t step, uint64_t* ones
) noexcept nogil:
    return add_bits(ones, counted_word(c, wanted, i), counted_word(c, wanted, i + step))


cdef inline uint64_t add_four(
    const Counted* c, int wanted, Py_ssize_t i, Py_ssize_t step, uint64_t* ones, uint64_t* twos
) noexcept nogil:
    cdef uint64_t first = add_two(c, wanted, i, step, ones)
    return add_bits(twos, first, add_two(c, wanted, i + 2 * step, step, ones))


cdef inline uint64_t byte_counts(uint64_t ones, uint64_t twos) noexcept nogil:
    ones, twos = nibble_counts(ones), nibble_counts(twos)
    ones += twos + twos
    return (ones & 0x0F0F0F0F0F0F0F0FULL) + ((ones >> 4) & 0x0F0F0F0F0F0F0F0FULL)


cdef inline int64_t count_by_adders(const Counted* c, int wanted, Py_ssize_t n_runs) noexcept nogil:
    """Harley and Seal's count, which vectorises: carry-save adders turn 15 words into 4."""
    cdef Py_ssize_t run, i, step = RUN_WORDS // 15
    cdef uint64_t ones, twos, fours, eights, count = 0
    for run in range(n_runs):
        for i in range(run * RUN_WORDS, run * RUN_WORDS + step):
            ones = counted_word(c, wanted, i)
            twos = add_two(c, wanted, i + step, step, &ones)
            fours = add_four(c, wanted, i + 3 * step, step, &ones, &twos)
            eights = add_four(c, wanted, i + 7 * step, step, &ones, &twos)
            eights = add_bits(
                &fours, eights, add_four(c, wanted, i + 11 * step, step, &ones, &twos)
            )
            ones = byte_counts(ones, twos) + (byte_counts(fours, eights) << 2)
            count += (ones + (ones >> 8)) & 0x00FF00FF00FF00FFULL
    return (count * 0x0001000100010001ULL) >> 48


cdef inline int64_t count_bits(
    const Counted* c, int wanted, Py_ssize_t n, bint by_instruction
) noexcept nogil:
    cdef Py_ssize_t i, n_runs = 0 if by_instruction else n // RUN_WORDS
    cdef int64_t count = count_by_adders(c, wanted, n_runs)
    for i in range(n_runs * RUN_WORDS, n):
        count += popcount(counted_word(c, wanted, i))
    return count


cdef inline void concordance_tile(
    const Planes* planes, Py_ssize_t row, Py_ssize_t column, Py_ssize_t stop, bint by_instruction,
    int64_t* balance,
) noexcept nogil:
    """Concordant minus discordant pairs of rows, for TILE x TILE pairs of columns before `stop`."""
    cdef Py_ssize_t a, b, stride = planes.stride, n = planes.n_words
    cdef int64_t untied, opposed
    cdef Counted c
    for a in range(row, min(row + TILE, stop)):
        for b in range(max(column, a), min(column + TILE, stop)):
            c = Counted(planes.greater + a * stride, planes.greater + b * stride,
                        planes.differ + a * stride, planes.differ + b * stride)
            if a == b:
                untied, opposed = planes.n_differ[a], 0
            elif planes.n_differ[a] == planes.n_differ[b] == planes.n_pairs:
                untied, opposed = planes.n_pairs, count_bits(&c, OPPOSED, n, by_instruction)
            else:
                untied = count_bits(&c, UNTIED, n, by_instruction)
                opposed = count_bits(&c, UNTIED_AND_OPPOSED, n, by_instruction)
            balance[(a - row) * TILE + b - column] = untied - 2 * opposed


cdef hot concordance_by_adders(
    const Planes* planes, Py_ssize_t row, Py_ssize_t column, Py_ssize_t stop, int64_t* balance
) noexcept nogil:
    concordance_tile(planes, row, column, stop, False, balance)


cdef popcount_hot concordance_by_instruction(
    const Planes* planes, Py_ssize_t row, Py_ssize_t column, Py_ssize_t stop, int64_t* balance
) noexcept nogil:
    concordance_tile(planes, row, column, stop, True, balance)


cdef void add_concordance(
    const Planes* planes, Py_ssize_t start, Py_ssize_t size, Py_ssize_t row, double* matrix
) noexcept nogil:
    """Add to TILE rows of one group's upper triangle. Its diagonal collects the untied pairs."""
    cdef int64_t[TILE * TILE] balance
    cdef Py_ssize_t a, b, column = row
    while column < size:
        if has_vector_popcount():
            concordance_by_instruction(planes, start + row, start + column, start + size, balance)
        else:
            concordance_by_adders(planes, start + row, start + column, start + size, balance)
        for a in range(min(<Py_ssize_t>TILE, size - row)):
            for b in range(max(0, row + a - column), min(<Py_ssize_t>TILE, size - column)):
                matrix[(row + a) * size + column + b] += balance[a * TILE + b]
        column += TILE


cdef void normalise_concordance(double* matrix, Py_ssize_t size, Py_ssize_t a) noexcept nogil:
    cdef Py_ssize_t b
    cdef double scale
    for b in range(a + 1, size):
        scale = sqrt(matrix[a * size + a] * matrix[b * size + b])
        matrix[a * size + b] = matrix[a * size + b] / scale if scale > 0 else 0.0
        matrix[b * size + a] = matrix[a * size + b]


cdef object square_offsets(const int32_t[::1] sizes):
    """Where each group's members, and its square matrix, start in their flat arrays."""
    require_indices(sizes, 1, 2**20)
    offsets = np.zeros((2, sizes.shape[0] + 1), np.int64)
    cdef int64_t[:, ::1] view = offsets
    cdef Py_ssize_t group
    for group in range(sizes.shape[0]):
        view[0, group + 1] = view[0, group] + sizes[group]
        view[1, group + 1] = view[1, group] + <int64_t>sizes[group] * sizes[group]
    return offsets


def tau_by_planes(
    const double[:, ::1] columns, const int32_t[::1] members, const int32_t[::1] sizes,
    const int32_t[::1] shifts, int n_threads,
):
    """Tau-b among the rows of `columns` within each group, as flattened square matrices.

    `members` lists the groups one after another. Observations are compared at the given
    circular distances: all of 1 .. n // 2 gives the exact value, fewer an estimate. They are
    compared in single precision, so pass ranks for the exact value.
    """
    cdef const int64_t[:, ::1] offsets = square_offsets(sizes)
    cdef Py_ssize_t n = columns.shape[1], m = members.shape[0], n_groups = sizes.shape[0]
    require(m > 0 and offsets[0, n_groups] == m, "sizes must add up to the number of members")
    require_indices(members, 0, columns.shape[0])
    require_indices(shifts, 1, n // 2 + 1)
    result = np.zeros(offsets[1, n_groups])
    cdef double[::1] tau = result
    cdef const int64_t[::1] group_of = np.repeat(np.arange(n_groups, dtype=np.int64), sizes)
    cdef Planes planes
    # Whole cache lines, in different sets.
    planes.stride = 8 * (count_blocks(min(n + 16, <Py_ssize_t>PLANE_ROWS), 8) | 1)
    cdef uint64_t[::1] storage = np.empty(2 * m * planes.stride + 8, np.uint64)
    cdef uint64_t* greater = <uint64_t*>aligned(&storage[0])
    cdef uint64_t* differ = greater + m * planes.stride
    cdef int64_t[::1] n_differ = np.zeros(m, np.int64)
    cdef float[:, ::1] single = np.empty((m, n + n // 2 + 16), np.float32)
    planes.greater, planes.differ, planes.n_differ = greater, differ, &n_differ[0]
    cdef Py_ssize_t j, b, batch, start, first, count, size, group, row
    cdef Py_ssize_t n_passes = count_blocks(n, PLANE_ROWS)
    n_threads = threads_for(planes.stride * (8.0 * m + 0.02 * tau.shape[0]), n_threads)
    cdef Py_ssize_t slab, stop, slab_size = batch_for(100.0 * m, n_threads)
    for j in prange(m, nogil=True, num_threads=n_threads):
        narrow(&columns[members[j], 0], n, single.shape[1], &single[j, 0])
    for batch in range(count_blocks(shifts.shape[0], 64) * n_passes):
        first, start = batch // n_passes * 64, batch % n_passes * PLANE_ROWS
        count, size = min(64, shifts.shape[0] - first), min(<Py_ssize_t>PLANE_ROWS, n - start)
        planes.n_words, planes.n_pairs = 16 * count_blocks(size, 16), 0
        for b in range(first, first + count):
            planes.n_pairs += max(0, min(size, rows_compared(n, shifts[b]) - start))
        for j in prange(m, nogil=True, num_threads=n_threads):
            fill_planes(&single[j, 0], n, start, size, &shifts[first], count,
                        greater + j * planes.stride, differ + j * planes.stride, &n_differ[j])
        for slab in range(count_blocks(m, slab_size)):
            stop = min(m, (slab + 1) * slab_size)
            for j in prange(slab * slab_size, stop, nogil=True, num_threads=n_threads,
                            schedule="dynamic", chunksize=4):
                group = group_of[j]
                row = j - offsets[0, group]
                if row % TILE == 0:
                    add_concordance(&planes, offsets[0, group], sizes[group], row,
                                    &tau[offsets[1, group]])
            PyErr_CheckSignals()
    for j in prange(m, nogil=True, num_threads=n_threads, schedule="static", chunksize=16):
        group = group_of[j]
        normalise_concordance(&tau[offsets[1, group]], sizes[group], j - offsets[0, group])
    for j in range(m):
        group = group_of[j]
        tau[offsets[1, group] + (j - offsets[0, group]) * (sizes[group] + 1)] = 1.0
    return result
