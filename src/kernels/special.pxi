# Branch-free elementary functions. Unlike libm's, they vectorise when inlined in a loop.
# tools/coefficients.py derives the fitted polynomials; exp and log use their Taylor series.

cdef extern from *:
    const double LOG_ROOT_TWO_PI "0.91893853320467274178"
    const double INV_ROOT_TWO_PI "0.39894228040143267794"
    const double LOG_TWO "0.69314718055994530942"
    const double TINY "1e-300"


cdef inline uint64_t bits_of(double x) noexcept nogil:
    cdef uint64_t bits = 0
    memcpy(&bits, &x, 8)
    return bits


cdef inline double from_bits(uint64_t bits) noexcept nogil:
    cdef double x = 0
    memcpy(&x, &bits, 8)
    return x


cdef inline double clamp(double x, double low, double high) noexcept nogil:
    """NaN becomes `low`, so a clamped value is always safe to index with."""
    x = x if x > low else low
    return x if x < high else high


cdef inline double cell_of(double x) noexcept nogil:
    """A whole number from x - 1 to x, for x >= 0. gcc vectorises this, but not a cast and back."""
    return ((x - 0.5) + 6755399441055744.0) - 6755399441055744.0


cdef inline double fast_exp(double x) noexcept nogil:
    """exp to 1e-15 relative, with the argument held to [-708, 708]."""
    x = clamp(x, -708.0, 708.0)
    # Adding 1.5 * 2^52 rounds to an integer and leaves it in the low bits.
    cdef double rounded = x * 1.4426950408889634 + 6755399441055744.0
    cdef double k = rounded - 6755399441055744.0
    cdef double r = (x - k * 0.6931471803691238) - k * 1.9082149292705877e-10
    cdef double p = 1.0 / 39916800 + r * (1.0 / 479001600)
    p = 1.0 / 40320 + r * (1.0 / 362880 + r * (1.0 / 3628800 + r * p))
    p = 1.0 / 120 + r * (1.0 / 720 + r * (1.0 / 5040 + r * p))
    p = 1.0 + r * (1.0 + r * (0.5 + r * (1.0 / 6 + r * (1.0 / 24 + r * p))))
    return p * from_bits((bits_of(rounded) + 1023) << 52)


cdef inline float fast_expf(float x) noexcept nogil:
    """exp to 1e-5 relative. Below -60 it is 0, which keeps slow subnormals out of later sums."""
    cdef float held = min(max(x, <float>-60), <float>80)
    cdef float rounded = held * <float>1.442695041 + <float>12582912
    cdef float r = held - (rounded - <float>12582912) * <float>0.6931471806
    cdef float p = <float>(1.0 / 24) + r * (<float>(1.0 / 120) + r * <float>(1.0 / 720))
    p = <float>1 + r * (<float>1 + r * (<float>0.5 + r * (<float>(1.0 / 6) + r * p)))
    cdef uint32_t bits = 0
    memcpy(&bits, &rounded, 4)
    bits = (bits + 127) << 23
    memcpy(&rounded, &bits, 4)
    return p * rounded if x > <float>-60 else <float>0


cdef inline double fast_log(double x) noexcept nogil:
    """log of a positive, normal, finite number, to 1e-15."""
    # Split x into 2^k m with m in [sqrt(1/2), sqrt(2)).
    cdef uint64_t shifted = bits_of(x) + 0x00095F619980C433ULL
    cdef double k = from_bits((shifted >> 52) | 0x4330000000000000ULL) - 4503599627371519.0
    cdef double m = from_bits((shifted & 0x000FFFFFFFFFFFFFULL) + 0x3FE6A09E667F3BCDULL)
    cdef double s = (m - 1.0) / (m + 1.0), t = s * s
    cdef double p = 2.0 / 11 + t * (2.0 / 13 + t * (2.0 / 15 + t * (2.0 / 17)))
    p = 2.0 + t * (2.0 / 3 + t * (0.4 + t * (2.0 / 7 + t * (2.0 / 9 + t * p))))
    return k * LOG_TWO + s * p


cdef inline double scaled_tail(double a) noexcept nogil:
    """Phi(-a) exp(a^2 / 2) for a >= 0: a Chebyshev fit in 4 / (4 + a), good to 3e-15."""
    cdef double t = 4.0 / (4.0 + a), x = 2.0 * t - 1.0, y = x * x
    cdef double even = -1.4154745790122871e-08 + y * 1.6896247309169096e-09
    cdef double odd = -4.852575341222416e-09 + y * 3.118101720544098e-10
    even = -1.5000437772071203e-07 + y * (5.8725664265334134e-08 + y * even)
    odd = -2.5663007093870757e-07 + y * (4.046713959436675e-08 + y * odd)
    even = -4.75763118693067e-07 + y * (1.753014502067027e-07 + y * even)
    odd = -8.78635543679683e-06 + y * (1.480632481599462e-06 + y * odd)
    even = -0.0008699230578927994 + y * (3.333580345673323e-05 + y * even)
    odd = -0.0004077046187199162 + y * (5.777377036357227e-05 + y * odd)
    even = 0.18882128260393766 + y * (0.09678435018560745 + y * (0.015099143720573234 + y * even))
    odd = 0.15197416049297305 + y * (0.04663046448990782 + y * (0.0018850472419480878 + y * odd))
    return t * (even + x * odd)


cdef inline float scaled_tailf(float a) noexcept nogil:
    """`scaled_tail` to 5e-6 for a up to 6.5."""
    cdef float t = <float>4 / (<float>4 + a), x = t - 1
    cdef float p = <float>0.0671273327 + x * (<float>-0.209270347 + x * <float>-0.0930959637)
    p = <float>1.09577283 + x * (<float>1.30848853 + x * (<float>0.797559919 + x * p))
    return t * (<float>0.5 + x * p)


cdef inline double normal_pdf(double z) noexcept nogil:
    return INV_ROOT_TWO_PI * fast_exp(-0.5 * z * z)


cdef inline double normal_cdf(double z) noexcept nogil:
    cdef double tail = scaled_tail(fabs(z)) * fast_exp(-0.5 * z * z)
    return tail if z < 0 else 1.0 - tail


cdef inline double quantile_depth(double p) noexcept nogil:
    return 9.0 - fast_log(max(4.0 * p * (1.0 - p), 1.13e-7))


cdef inline double central_quantile(double p, double depth) noexcept nogil:
    """Phi^-1(p) to 1e-11 for p in [3e-8, 1 - 3e-8]; flat beyond.

    A Chebyshev fit of z / ((2p - 1) s) in 1 / s, where s^2 = depth = 9 - log(4p(1 - p)).
    """
    cdef double s = sqrt(depth), x = s * (15.0 / depth) - 4.0, y = x * x
    cdef double even = 9.663862516548164e-05 - y * 1.3629425195561488e-05
    cdef double odd = -1.1534937642345253e-05 + y * 3.262797770069858e-07
    even = 0.0006391059836878716 + y * (-0.00031991816364901386 + y * even)
    odd = -0.0004154937100134801 + y * (9.289110441450889e-05 + y * odd)
    even = -0.00040578944279237936 + y * (-0.0007080808735158789 + y * even)
    odd = -0.0032546299919846977 + y * (0.0013123459317091034 + y * odd)
    even = -0.016161394637960413 + y * (0.004757045499228194 + y * even)
    odd = -0.010191424050045984 + y * (0.006559866379101288 + y * odd)
    even = 0.7893728368523655 + y * (-0.064434304805937 + y * (0.0390906122269119 + y * even))
    odd = -0.3669173693039892 + y * (0.03105025026882315 + y * (0.007633029294010277 + y * odd))
    return (2.0 * p - 1.0) * s * (even + x * odd)


cdef inline double tail_quantile(double p) noexcept nogil:
    """Phi^-1(p) for p near 0 or 1, by Newton steps on log Phi. Finite at 0 and 1."""
    cdef double depth = -log(max(min(p, 1.0 - p), TINY)), tail
    cdef double a = sqrt(2.0 * depth - log(12.566370614359172 * depth))
    cdef int _step
    for _step in range(3):
        tail = scaled_tail(a)
        a += (log(tail) - 0.5 * a * a + depth) * tail / INV_ROOT_TWO_PI
    return copysign(a, p - 0.5)


cdef inline double normal_quantile(double p) noexcept nogil:
    if fabs(p - 0.5) < 0.5 - 3e-8:
        return central_quantile(p, quantile_depth(p))
    return tail_quantile(p)


cdef inline double rough_quantile(double p) noexcept nogil:
    """Phi^-1(p) to 5e-6 relative, down to p = 1e-31 and without a branch. As `central_quantile`."""
    cdef double s = sqrt(4.0 - fast_log(clamp(4.0 * p * (1.0 - p), 5.4e-32, 1.0)))
    cdef double x = 5.190866431897928 / s - 1.595433215948964, y = x * x
    cdef double even = 0.1517736230883368 + y * (-0.07916951829809422 + y * 0.01848227819911293)
    cdef double odd = 0.11795602286662565 + y * (-0.06940483688476497 + y * 0.017101611418453698)
    even = 0.16496403620385738 + y * (-0.18276948044053726 + y * even)
    odd = 0.03122713975742397 + y * (-0.10508730275707105 + y * odd)
    even = 1.0437087398998035 + y * (-0.12508943065339548 + y * even)
    odd = -0.45451197864439247 + y * (0.097478722683948 + y * odd)
    return (2.0 * clamp(p, 0.0, 1.0) - 1.0) * s * (even + x * odd)


cdef hot normal_quantile_row(const double* p, Py_ssize_t n, doubles_out z) noexcept nogil:
    cdef Py_ssize_t i
    cdef int64_t extreme = 0
    for i in range(n):  # two short loops overlap their iterations better than one long one
        z[i] = quantile_depth(p[i])
        extreme |= fabs(p[i] - 0.5) > 0.5 - 3e-8
    for i in range(n):
        z[i] = central_quantile(p[i], z[i])
    if extreme:
        for i in range(n):
            if fabs(p[i] - 0.5) > 0.5 - 3e-8:
                z[i] = tail_quantile(p[i])


cdef hot normal_cdf_row(const double* z, Py_ssize_t n, doubles_out p) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        p[i] = scaled_tail(fabs(z[i]))
    for i in range(n):
        p[i] *= fast_exp(-0.5 * z[i] * z[i])
        p[i] = p[i] if z[i] < 0 else 1.0 - p[i]


cdef inline double dot(const double* x, const double* y, Py_ssize_t n) noexcept nogil:
    """Sum of x[i] y[i], in lanes: a plain running sum cannot vectorise without -ffast-math."""
    cdef double[LANES] lanes
    cdef Py_ssize_t block, j, whole = n // LANES
    for j in range(LANES):
        lanes[j] = 0
    for block in range(whole):
        for j in range(LANES):
            lanes[j] += x[block * LANES + j] * y[block * LANES + j]
    for j in range(n - whole * LANES):
        lanes[j] += x[whole * LANES + j] * y[whole * LANES + j]
    return fold_lanes(lanes)


cdef inline double fold_lanes(double* lanes) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(8):
        lanes[j] = (lanes[j] + lanes[j + 8]) + (lanes[j + 16] + lanes[j + 24])
    for j in range(4):
        lanes[j] += lanes[j + 4]
    return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3])


cdef inline double total(const double* x, Py_ssize_t n) noexcept nogil:
    cdef double[LANES] lanes
    cdef Py_ssize_t block, j, whole = n // LANES
    for j in range(LANES):
        lanes[j] = 0
    for block in range(whole):
        for j in range(LANES):
            lanes[j] += x[block * LANES + j]
    for j in range(n - whole * LANES):
        lanes[j] += x[whole * LANES + j]
    return fold_lanes(lanes)


cdef inline uint64_t scramble(uint64_t x) noexcept nogil:
    """SplitMix64: random bits from a counter, so no generator is shared between threads."""
    x = (x + 1) * 0x9E3779B97F4A7C15ULL
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)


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
