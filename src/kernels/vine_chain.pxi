# A vine as a program. Variables are taken in sampling order; each passes through a chain of edges
# that conditions it on earlier ones. Every edge is in exactly one chain, so the density, the
# Rosenblatt transform and the sampler describe one distribution, of mass exactly 1.
#
# A slot holds one conditional score for a block of rows until its last reader is done.

cdef extern from *:
    const double MAX_GIVEN "4.0"

ctypedef struct Link:
    const Pair* pair
    int side
    Py_ssize_t given  # the slot of the partner's score
    Py_ssize_t own_out  # slots for the two conditional scores, or -1 if no later edge needs them
    Py_ssize_t partner_out

ctypedef struct Chain:
    const Link* links
    Py_ssize_t size
    Py_ssize_t column
    Py_ssize_t out  # the slot for the variable's plain score, or -1


cdef inline void copy_within(
    const double* z, Py_ssize_t n, double low, double high, double* out
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = clamp(z[i], low, high)


cdef inline void publish_link(
    const Link* link, const double* before, const double* after, Py_ssize_t n, double* slots,
    double low, double high,
) noexcept nogil:
    """Fill the link's slots, from our score before and after it.

    Holding a conditional score that later variables are given costs no mass, and stops one wild
    row from growing wilder tree by tree.
    """
    cdef double[BLOCK] partner
    low, high = max(low, -MAX_GIVEN), min(high, MAX_GIVEN)
    if link.own_out >= 0:
        copy_within(after, n, low, high, slots + link.own_out * BLOCK)
    if link.partner_out >= 0:
        pair_conditional(link.pair, 1 - link.side, before, slots + link.given * BLOCK, n,
                         partner, NULL)
        copy_within(partner, n, low, high, slots + link.partner_out * BLOCK)


cdef hot follow_chain(
    const Chain* chain, const double* z, Py_ssize_t n, double* slots, bint publish,
    double low, double high, double* innovation, double* log_density,
) noexcept nogil:
    """From a variable's score to its score given all earlier variables.

    Fills the chain's slots if `publish`. `innovation` and `log_density` may be NULL.
    """
    cdef double[2][BLOCK] scores
    cdef const Link* link
    cdef Py_ssize_t t
    cdef bint wanted
    copy_within(z, n, low, high, scores[0])
    if publish and chain.out >= 0:
        memcpy(slots + chain.out * BLOCK, scores[0], 8 * n)
    for t in range(chain.size):
        link = chain.links + t
        wanted = t < chain.size - 1 or innovation != NULL or link.own_out >= 0
        pair_conditional(link.pair, link.side, slots + link.given * BLOCK, scores[t % 2], n,
                         &scores[1 - t % 2][0] if wanted else NULL, log_density)
        if wanted and high < MAX_SCORE:
            copy_within(scores[1 - t % 2], n, low, high, scores[1 - t % 2])
        if publish:
            publish_link(link, scores[t % 2], scores[1 - t % 2], n, slots, low, high)
    if innovation:
        memcpy(innovation, scores[chain.size % 2], 8 * n)


cdef hot invert_chain(
    const Chain* chain, const double* innovation, Py_ssize_t n, double* slots, bint publish,
    double* z,
) noexcept nogil:
    cdef double[2][BLOCK] scores
    cdef const Link* link
    cdef Py_ssize_t t
    for t in range(chain.size - 1, -1, -1):
        link = chain.links + t
        pair_inverse(link.pair, link.side, slots + link.given * BLOCK, innovation, n, scores[t % 2])
        if publish:
            publish_link(link, scores[t % 2], innovation, n, slots, -MAX_SCORE, MAX_SCORE)
        innovation = scores[t % 2]
    memcpy(z, innovation, 8 * n)
    if publish and chain.out >= 0:
        memcpy(slots + chain.out * BLOCK, innovation, 8 * n)


cdef hot split_intervals(
    const double* lower, const double* upper, const double* u, Py_ssize_t n,
    doubles_out log_mass, doubles_out inside,
) noexcept nogil:
    """The normal probability of n <= BLOCK intervals, and the point a share `u` through each."""
    cdef double[BLOCK] far, near, start, mass, is_thin
    cdef Py_ssize_t i
    cdef double sign, thin
    for i in range(n):
        sign = -1.0 if lower[i] + upper[i] > 0 else 1.0  # the left tail keeps its precision
        far[i] = min(sign * lower[i], sign * upper[i])
        near[i] = max(sign * lower[i], sign * upper[i])
    normal_cdf_row(far, n, start)
    normal_cdf_row(near, n, mass)
    for i in range(n):
        mass[i] -= start[i]
        thin = clamp(min(near[i] - far[i], -1.0 / near[i]), 1e-20, 1.0)
        is_thin[i] = 0.0 if mass[i] > max(1e-9 * start[i], 1e-280) else 1.0
        log_mass[i] = thin if is_thin[i] > 0 else mass[i]
        start[i] += mass[i] * (1.0 - u[i] if lower[i] + upper[i] > 0 else u[i])
    normal_quantile_row(start, n, inside)
    for i in range(n):
        inside[i] = clamp(-inside[i] if lower[i] + upper[i] > 0 else inside[i], lower[i], upper[i])
        log_mass[i] = fast_log(log_mass[i])
        log_mass[i] -= is_thin[i] * (0.5 * near[i] * near[i] + LOG_ROOT_TWO_PI)


def split_normal_intervals(
    const double[::1] lower not None, const double[::1] upper not None, const double[::1] u not None
):
    """(log-probability, a point inside) for intervals of a standard normal variable."""
    cdef Py_ssize_t block, i, n = lower.shape[0]
    require(upper.shape[0] == n and u.shape[0] == n, "the three arrays must have one length")
    result = np.empty((2, n))
    cdef double[:, ::1] out = result
    with nogil:
        for block in range(count_blocks(n, BLOCK)):
            i = block * BLOCK
            split_intervals(&lower[i], &upper[i], &u[i], min(<Py_ssize_t>BLOCK, n - i), &out[0, i],
                            &out[1, i])
    return result


cdef hot pass_cell(
    const Chain* chain, const double* lower, const double* upper, const double* u, Py_ssize_t n,
    double* slots, double* z, double* innovation, double* log_copula, double* log_factor,
) noexcept nogil:
    """One variable whose cells may be intervals: weigh each, then draw a point inside it.

    `log_factor` is an interval's conditional probability, or a point's copula density. Summed
    over a column's intervals these telescope, so the model has mass 1 whatever the draws.
    """
    cdef double[BLOCK] start, stop
    cdef Py_ssize_t i
    cdef int64_t bounded_below = 0, bounded_above = 0
    for i in range(n):
        bounded_below |= (-FAR < lower[i]) & (lower[i] < upper[i])
        bounded_above |= (lower[i] < upper[i]) & (upper[i] < FAR)
    if bounded_below:
        follow_chain(chain, lower, n, slots, False, -MAX_SCORE, MAX_SCORE, start, NULL)
    if bounded_above:
        follow_chain(chain, upper, n, slots, False, -MAX_SCORE, MAX_SCORE, stop, NULL)
    for i in range(n):
        start[i] = start[i] if (bounded_below != 0) & (lower[i] > -FAR) else -MAX_SCORE
        stop[i] = stop[i] if (bounded_above != 0) & (upper[i] < FAR) else MAX_SCORE
    split_intervals(start, stop, u, n, log_factor, innovation)
    invert_chain(chain, innovation, n, slots, False, z)
    for i in range(n):
        z[i] = clamp(z[i], lower[i], upper[i])
    memset(log_copula, 0, 8 * n)
    follow_chain(chain, z, n, slots, True, -MAX_SCORE, MAX_SCORE, innovation, log_copula)
    for i in range(n):
        log_factor[i] = log_factor[i] if lower[i] < upper[i] else log_copula[i]
