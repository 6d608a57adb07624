# The normal quantile to 1e-11, from a table: a polynomial would need a logarithm, a square root and
# a division first. The nearer tail's exponent and first five bits choose a quintic.

cdef enum:
    PIECES = 32  # for each power of two
    OCTAVES = 53  # from LEAST_TABULATED to 1/2
    PIECE_SHIFT = 47

cdef extern from *:
    const double LEAST_TABULATED "5.551115123125783e-17"

cdef double[6 * (OCTAVES * PIECES + 1)] QUINTICS


cdef void fill_quintics() noexcept nogil:
    """Hermite's interpolants of -Phi^-1, between nodes that Newton's method finds."""
    cdef Py_ssize_t k
    cdef double tail, step, size = 0, previous, slope, bend, rise, gain, turn
    cdef double* c
    for k in range(OCTAVES * PIECES - 1, -1, -1):
        tail = from_bits(bits_of(LEAST_TABULATED) + (<uint64_t>k << PIECE_SHIFT))
        step, previous = from_bits(bits_of(tail) + (1ULL << PIECE_SHIFT)) - tail, size
        for _step in range(4):
            size += (normal_cdf(-size) - tail) / normal_pdf(size)
        c = &QUINTICS[6 * k]
        c[0], c[1] = size, -step / normal_pdf(size)
        c[2], slope = 0.5 * size * c[1] * c[1], -step / normal_pdf(previous)
        bend = 0.5 * previous * slope * slope
        rise, gain, turn = previous - size - c[1] - c[2], slope - c[1] - 2 * c[2], bend - c[2]
        c[3], c[4] = 10 * rise - 4 * gain + turn, 7 * gain - 15 * rise - 2 * turn
        c[5] = 6 * rise - 3 * gain + turn


fill_quintics()


cdef inline double tail_quantile(double p) noexcept nogil:
    """Phi^-1(p) for p near 0 or 1, by Newton steps on log Phi. Finite at 0 and 1."""
    cdef double depth = -log(max(min(p, 1.0 - p), TINY)), tail
    cdef double a = sqrt(2.0 * depth - log(12.566370614359172 * depth))
    cdef int _step
    for _step in range(3):
        tail = scaled_tail(a)
        a += (log(tail) - 0.5 * a * a + depth) * tail / INV_ROOT_TWO_PI
    return copysign(a, p - 0.5) if p == p else p


cdef inline double tabulated_size(double tail) noexcept nogil:
    cdef uint64_t bits = bits_of(tail) - bits_of(LEAST_TABULATED)
    cdef const double* c = &QUINTICS[6 * (bits >> PIECE_SHIFT)]
    cdef double t = <int64_t>(bits & ((1ULL << PIECE_SHIFT) - 1)) * (1.0 / (1ULL << PIECE_SHIFT))
    return c[0] + t * (c[1] + t * (c[2] + t * (c[3] + t * (c[4] + t * c[5]))))


cdef inline double normal_quantile(double p) noexcept nogil:
    cdef double tail = min(p, 1.0 - p)
    return copysign(tabulated_size(tail), p - 0.5) if tail >= LEAST_TABULATED else tail_quantile(p)


cdef hot normal_quantile_row(const double* p, Py_ssize_t n, doubles_out z) noexcept nogil:
    cdef Py_ssize_t i
    cdef int64_t extreme = 0
    for i in range(n):
        z[i] = max(LEAST_TABULATED, min(p[i], 1.0 - p[i]))
        extreme |= z[i] == LEAST_TABULATED
    for i in range(n):
        z[i] = tabulated_size(z[i])
    for i in range(n):
        z[i] = copysign(z[i], p[i] - 0.5)
    for i in range(n if extreme else 0):
        if not min(p[i], 1.0 - p[i]) >= LEAST_TABULATED:
            z[i] = tail_quantile(p[i])


cdef hot normal_cdf_row(const double* z, Py_ssize_t n, doubles_out p) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        p[i] = scaled_tail(fabs(z[i]))
    for i in range(n):
        p[i] *= fast_exp(-0.5 * z[i] * z[i])
        p[i] = p[i] if z[i] < 0 else 1.0 - p[i]


ctypedef void (*row_map)(const double*, Py_ssize_t, double*) noexcept nogil


cdef object map_elements(row_map function, object values, int n_threads):
    source = np.asarray(values, dtype=np.float64)
    if not source.flags.f_contiguous:
        source = np.ascontiguousarray(source)
    result = np.empty_like(source)
    cdef const double[::1] x = source.ravel("K")
    cdef double[::1] out = result.ravel("K")
    cdef Py_ssize_t block, n = x.shape[0]
    n_threads = threads_for(2.0 * n, n_threads)
    for block in prange(count_blocks(n, 4096), nogil=True, num_threads=n_threads):
        function(&x[block * 4096], min(4096, n - block * 4096), &out[block * 4096])
    return result


def ndtr(z, int n_threads=1):
    """The normal cdf of an array of any shape. NaN stays NaN."""
    return map_elements(<row_map>normal_cdf_row, z, n_threads)


def ndtri(p, int n_threads=1):
    """The normal quantile of an array of any shape: -37.05 at 0 and 37.05 at 1. NaN stays NaN."""
    return map_elements(<row_map>normal_quantile_row, p, n_threads)
