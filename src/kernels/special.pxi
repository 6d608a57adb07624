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


cdef inline floating cell_of(floating x) noexcept nogil:
    """A whole number from x - 1 to x, for x >= 0. gcc vectorises this, but not a cast and back."""
    cdef floating rounder = 12582912.0 if floating is float else 6755399441055744.0
    return ((x - <floating>0.5) + rounder) - rounder


cdef inline double fast_exp(double x) noexcept nogil:
    return bounded_exp(clamp(x, -708.0, 708.0))


cdef inline double bounded_exp(double x) noexcept nogil:
    """exp to 1e-15 relative, for x within 708 of 0."""
    # Adding 1.5 * 2^52 rounds to an integer and leaves it in the low bits.
    cdef double rounded = x * 1.4426950408889634 + 6755399441055744.0
    cdef double k = rounded - 6755399441055744.0
    cdef double r = (x - k * 0.6931471803691238) - k * 1.9082149292705877e-10
    cdef double y = r * r  # two short chains of products wait less than one long one
    cdef double even = 1.0 / 40320 + y * (1.0 / 3628800 + y * (1.0 / 479001600))
    cdef double odd = 1.0 / 5040 + y * (1.0 / 362880 + y * (1.0 / 39916800))
    even = 1.0 + y * (0.5 + y * (1.0 / 24 + y * (1.0 / 720 + y * even)))
    odd = 1.0 + y * (1.0 / 6 + y * (1.0 / 120 + y * odd))
    return (even + r * odd) * from_bits((bits_of(rounded) + 1023) << 52)


cdef inline float bounded_expf(float x) noexcept nogil:
    """exp to 1e-5 relative, for x within 80 of 0."""
    cdef float rounded = x * <float>1.442695041 + <float>12583039  # 1.5 * 2^23, and the bias
    cdef float r = x - (rounded - <float>12583039) * <float>0.6931471806
    cdef float p = <float>(1.0 / 6) + r * (<float>(1.0 / 24) + r * <float>(1.0 / 120))
    p = <float>1 + r * (<float>1 + r * (<float>0.5 + r * p))
    cdef uint32_t bits = 0
    memcpy(&bits, &rounded, 4)
    bits <<= 23
    memcpy(&rounded, &bits, 4)
    return p * rounded


cdef inline float fast_expf(float x) noexcept nogil:
    """For x up to 80. Below -60 it is 0, which keeps slow subnormals out of later sums."""
    cdef float value = bounded_expf(x)
    return value if x > <float>-60 else <float>0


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


cdef inline float fast_logf(float x) noexcept nogil:
    """As `fast_log`, to 1e-7."""
    cdef uint32_t bits = 0
    cdef float m = 0
    memcpy(&bits, &x, 4)
    bits += 0x004AFB0DU
    cdef float k = <float>(<int32_t>(bits >> 23) - 127)
    bits = (bits & 0x007FFFFFU) + 0x3F3504F3U
    memcpy(&m, &bits, 4)
    cdef float s = (m - <float>1) / (m + <float>1), t = s * s
    cdef float p = <float>(2.0 / 3) + t * (<float>0.4 + t * <float>(2.0 / 7))
    return k * <float>LOG_TWO + s * (<float>2 + t * p)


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
    cdef float t = <float>4 / (<float>4 + a), x = t - <float>1
    cdef float p = <float>0.0671273327 + x * (<float>-0.209270347 + x * <float>-0.0930959637)
    p = <float>1.09577283 + x * (<float>1.30848853 + x * (<float>0.797559919 + x * p))
    return t * (<float>0.5 + x * p)


cdef inline float normal_tailf(float a) noexcept nogil:
    """Phi(-a) for a from 0 to 6.5."""
    return scaled_tailf(a) * fast_expf(<float>-0.5 * a * a)


cdef inline double normal_pdf(double z) noexcept nogil:
    return INV_ROOT_TWO_PI * fast_exp(-0.5 * z * z)


cdef inline double normal_cdf(double z) noexcept nogil:
    cdef double tail = scaled_tail(fabs(z)) * fast_exp(-0.5 * z * z)
    return tail if z < 0 else 1.0 - tail


cdef inline float rough_depth(float tail) noexcept nogil:
    return sqrtf(<float>4 - fast_logf(max(<float>5.4e-32, <float>4 * tail * (<float>1 - tail))))


cdef inline float tail_quantilef(float tail, float s) noexcept nogil:
    """-Phi^-1(tail) to 5e-6 relative from 1e-31 to 1/2, given s = `rough_depth(tail)`.

    A Chebyshev fit of z / ((2 tail - 1) s) in 1 / s.
    """
    cdef float x = <float>5.190866431897928 / s - <float>1.595433215948964, y = x * x
    cdef float even = <float>-0.07916951829809422 + y * <float>0.01848227819911293
    cdef float odd = <float>-0.06940483688476497 + y * <float>0.017101611418453698
    even = <float>-0.18276948044053726 + y * (<float>0.1517736230883368 + y * even)
    odd = <float>-0.10508730275707105 + y * (<float>0.11795602286662565 + y * odd)
    even = <float>-0.12508943065339548 + y * (<float>0.16496403620385738 + y * even)
    odd = <float>0.097478722683948 + y * (<float>0.03122713975742397 + y * odd)
    even = <float>1.0437087398998035 + y * even
    odd = <float>-0.45451197864439247 + y * odd
    return (<float>1 - <float>2 * tail) * s * (even + x * odd)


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


cdef inline float fold_sixteen(const float* lanes) noexcept nogil:
    cdef float[4] sums
    cdef Py_ssize_t j
    for j in range(4):
        sums[j] = (lanes[j] + lanes[j + 8]) + (lanes[j + 4] + lanes[j + 12])
    return (sums[0] + sums[2]) + (sums[1] + sums[3])


cdef inline float dot_single(const float* x, const float* y, Py_ssize_t n) noexcept nogil:
    """n is a multiple of LANES."""
    cdef float[LANES] lanes
    cdef Py_ssize_t block, j
    for j in range(LANES):
        lanes[j] = 0
    for block in range(n // LANES):
        for j in range(LANES):
            lanes[j] += x[block * LANES + j] * y[block * LANES + j]
    for j in range(16):
        lanes[j] += lanes[j + 16]
    return fold_sixteen(lanes)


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


cdef inline uint64_t splitmix64(uint64_t x) noexcept nogil:
    """SplitMix64: random bits from a counter, so no generator is shared between threads."""
    x = (x + 1) * 0x9E3779B97F4A7C15ULL
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)
