# Running a vine's chains over blocks of rows: density, Rosenblatt transform, and the completion of
# rows that have intervals or gaps.

ctypedef struct Walk:
    const Chain* chains
    Py_ssize_t d
    Py_ssize_t n_slots
    const double* lower  # d x n, by column; NaN is a gap
    const double* upper
    Py_ssize_t n
    double low  # limits on the scores that enter an edge
    double high
    Py_ssize_t particles  # a row
    const uint64_t* keys  # a seed a row; NULL gives every row the same evenly spread draws
    Whitening whitening
    Py_ssize_t max_gaps
    Py_ssize_t keep  # completed rows to record for each row
    bint innovations  # record scores given earlier variables rather than plain scores
    double* recorded  # d x (n keep)
    double* log_density
    double* effective  # the fewest effective particles at any point


cdef inline double uniform_from(uint64_t key) noexcept nogil:
    return ((splitmix64(key) >> 12) + 0.5) * (1.0 / 4503599627370496.0)


cdef void spread_draws(
    const Walk* walk, Py_ssize_t row, Py_ssize_t position, double* u
) noexcept nogil:
    """One draw from each of `particles` equal strata, shuffled: a Latin hypercube."""
    cdef uint64_t key = splitmix64((walk.keys[row] if walk.keys else 0) ^ splitmix64(position))
    cdef double offset = uniform_from(key) if walk.keys else 0.5
    cdef Py_ssize_t k, other
    u[0] = offset / walk.particles
    for k in range(1, walk.particles):
        other = <Py_ssize_t>(((splitmix64(key + k) >> 32) * <uint64_t>(k + 1)) >> 32)
        u[k] = u[other]
        u[other] = (k + offset) / walk.particles


cdef hot pass_column(
    const Walk* walk, Py_ssize_t position, Py_ssize_t start, Py_ssize_t n_rows, double* slots,
    double* record, double* log_weight,
) noexcept nogil:
    """One variable for all particles of the rows. `record` may be NULL."""
    cdef double[BLOCK] lower, upper, u, z, innovation, log_copula, log_factor
    cdef const Chain* chain = walk.chains + position
    cdef const double* first = walk.lower + chain.column * walk.n + start
    cdef const double* last = walk.upper + chain.column * walk.n + start
    cdef Py_ssize_t i, k, size = walk.particles, n = n_rows * walk.particles
    cdef bint wide = False, plain = record and not walk.innovations
    for i in range(n_rows):
        wide |= first[i] != last[i]
    if wide or size > 1:
        for i in range(n_rows):
            for k in range(i * size, i * size + size):
                lower[k] = first[i] if first[i] == first[i] else -FAR
                upper[k] = last[i] if last[i] == last[i] else FAR
        first = lower
    if not wide:
        memset(log_factor, 0, 8 * n)
        follow_chain(chain, first, n, slots, True, walk.low, walk.high,
                     NULL if plain else record, log_factor if walk.log_density else NULL)
    else:
        for i in range(n_rows):
            if i and not walk.keys:
                memcpy(&u[i * size], u, 8 * size)
            else:
                spread_draws(walk, start + i, position, &u[i * size])
        pass_cell(chain, lower, upper, u, n, slots, z,
                  record if record and not plain else &innovation[0], log_copula, log_factor)
        first = z
    if plain:
        memcpy(record, first, 8 * n)
    for i in range(n):
        log_weight[i] += log_factor[i]


cdef void finish_rows(
    const Walk* walk, Py_ssize_t start, Py_ssize_t n_rows, const double* states,
    const double* log_weight,
) noexcept nogil:
    cdef double[BLOCK] weight
    cdef int32_t[BLOCK] picked
    cdef Py_ssize_t i, v, k, size = walk.particles
    cdef double effective = 0
    cdef double* out
    for i in range(n_rows):
        normalise_weights(log_weight + i * size, size, weight, &walk.log_density[start + i],
                          &effective)
        walk.effective[start + i] = min(walk.effective[start + i], effective)
        if not walk.keep:
            continue
        pick_particles(weight, size, uniform_from(walk.keys[start + i]) if walk.keys else 0.5,
                       walk.keep, picked)
        for v in range(walk.d):
            out = walk.recorded + (walk.chains[v].column * walk.n + start + i) * walk.keep
            for k in range(walk.keep):
                out[k] = states[v * BLOCK + i * size + picked[k]]


cdef void walk_rows(
    const Walk* walk, Py_ssize_t start, Py_ssize_t n_rows, double* slots
) noexcept nogil:
    cdef double[BLOCK] log_weight
    cdef double* states = slots + walk.n_slots * BLOCK
    cdef double* record = NULL
    cdef Py_ssize_t v
    memset(log_weight, 0, 8 * n_rows * walk.particles)
    for v in range(walk.d):
        if walk.keep and walk.particles > 1:
            record = states + v * BLOCK
        elif walk.keep:
            record = walk.recorded + walk.chains[v].column * walk.n + start
        pass_column(walk, v, start, n_rows, slots, record, log_weight)
    if walk.particles > 1:
        finish_rows(walk, start, n_rows, states, log_weight)
    elif walk.log_density:
        memcpy(walk.log_density + start, log_weight, 8 * n_rows)


cdef inline Py_ssize_t flag_room(Py_ssize_t n_slots) noexcept nogil:
    """Doubles, in whole cache lines, that hold a byte for each slot and one more."""
    return 8 * count_blocks(n_slots + 1, 64)


cdef Guide prepare_guide(const Walk* walk, Py_ssize_t row, double* memory) noexcept nogil:
    cdef Guide guide
    cdef Py_ssize_t v, cell, most = walk.max_gaps
    cdef double half = 0.5, unused = 0
    guide.draws, guide.factor = memory, memory + most * BLOCK
    guide.shift = guide.factor + most * most
    guide.centre = guide.shift + most
    guide.gap, guide.m = <int32_t*>(guide.centre + walk.d), 0
    for v in range(walk.d):
        cell = walk.chains[v].column * walk.n + row
        guide.centre[v], guide.gap[v] = walk.lower[cell], -1
        if walk.lower[cell] != walk.lower[cell]:
            guide.gap[v] = <int32_t>guide.m
            guide.m += 1
        elif walk.lower[cell] < walk.upper[cell]:
            split_intervals(walk.lower + cell, walk.upper + cell, &half, 1, &unused,
                            guide.centre + v)
        guide.centre[v] = clamp(guide.centre[v], -6.0, 6.0)
    solve_guide(&walk.whitening, walk.d, &guide)
    return guide


cdef hot pass_point(
    const Walk* walk, const Chain* chain, double z, uint8_t* varies, double* slots,
    double* log_weight,
) noexcept nogil:
    """One exact cell. Until its chain meets a slot that `varies`, one particle stands for all."""
    cdef double[BLOCK] scores
    cdef Chain head = Chain(chain.links, 0, chain.column, chain.out)
    cdef Py_ssize_t i, n = walk.particles
    cdef double term = 0
    while head.size < chain.size and not varies[chain.links[head.size].given]:
        head.size += 1
    cdef Chain rest = Chain(chain.links + head.size, chain.size - head.size, chain.column, -1)
    follow_chain(&head, &z, 1, slots, True, walk.low, walk.high, scores, &term)
    mark_slots(&head, varies, False)
    for i in range(n):
        scores[i] = scores[0]
        log_weight[i] += term
    if rest.size:
        widen_given(&rest, n, varies, slots)
        follow_chain(&rest, scores, n, slots, True, walk.low, walk.high, NULL, log_weight)


cdef inline void mark_slots(const Chain* chain, uint8_t* varies, bint value) noexcept nogil:
    """Those that the chain fills. `varies` has a spare place at -1."""
    cdef Py_ssize_t t
    varies[chain.out] = value
    for t in range(chain.size):
        varies[chain.links[t].own_out] = varies[chain.links[t].partner_out] = value


cdef hot widen_given(
    const Chain* chain, Py_ssize_t n, uint8_t* varies, double* slots
) noexcept nogil:
    """Make ready for all n particles to pass through the chain."""
    cdef Py_ssize_t t, i
    cdef double* slot
    for t in range(chain.size):
        if not varies[chain.links[t].given]:
            slot = slots + chain.links[t].given * BLOCK
            for i in range(n):
                slot[i] = slot[0]
    mark_slots(chain, varies, True)


cdef void filter_row(const Walk* walk, Py_ssize_t row, double* slots) noexcept nogil:
    """A particle filter over one row with gaps, resampling by weight times the look-ahead."""
    cdef double[BLOCK] log_weight, log_twist, u, combined, weight
    cdef int32_t[BLOCK] picked
    cdef double* states = slots + walk.n_slots * BLOCK
    cdef uint8_t* varies = <uint8_t*>(states + walk.d * BLOCK) + 1
    cdef Guide guide = prepare_guide(walk, row, states + walk.d * BLOCK + flag_room(walk.n_slots))
    cdef Py_ssize_t v, i, cell, drawn = 0, n = walk.particles
    cdef double log_mean = 0, effective = 0
    memset(log_weight, 0, 8 * n)
    memset(log_twist, 0, 8 * n)
    memset(varies, 0, walk.n_slots)
    for v in range(walk.d):
        cell = walk.chains[v].column * walk.n + row
        if walk.lower[cell] == walk.upper[cell]:
            pass_point(walk, walk.chains + v, walk.lower[cell], varies, slots, log_weight)
            for i in range(n if walk.keep else 0):
                states[v * BLOCK + i] = walk.lower[cell]
        elif guide.gap[v] < 0:
            widen_given(walk.chains + v, n, varies, slots)
            pass_column(walk, v, row, 1, slots, states + v * BLOCK, log_weight)
        else:
            for i in range(n):
                combined[i] = log_weight[i] + log_twist[i]
            normalise_weights(combined, n, weight, &log_mean, &effective)
            walk.effective[row] = min(walk.effective[row], effective)
            if effective < 0.4 * n:
                pick_particles(weight, n, uniform_from((walk.keys[row] if walk.keys else 0) + v),
                               n, picked)
                for i in range(walk.n_slots):
                    reorder_rows(slots + i * BLOCK, varies[i], picked, n)
                reorder_rows(states, v if walk.keep else 0, picked, n)
                reorder_rows(guide.draws, drawn, picked, n)
                reorder_rows(log_twist, 1, picked, n)
                for i in range(n):
                    log_weight[i] = log_mean - log_twist[i]
            spread_draws(walk, row, v, u)
            widen_given(walk.chains + v, n, varies, slots)
            draw_gap(walk.chains + v, &guide, drawn,
                     walk.whitening.values[walk.whitening.starts[v + 1] - 1], u, n, slots,
                     states + v * BLOCK, log_weight, log_twist)
            drawn += 1
        if 0 < drawn < guide.m:
            discount_seen(&walk.whitening, &guide, v, n, log_twist)
    finish_rows(walk, row, 1, states, log_weight)


cdef hot generate_rows(
    const Chain* chains, Py_ssize_t d, double* scores, Py_ssize_t stride, Py_ssize_t n,
    double limit, double* slots,
) noexcept nogil:
    cdef double[BLOCK] innovation, z
    cdef Py_ssize_t v
    for v in range(d):
        normal_quantile_row(scores + chains[v].column * stride, n, innovation)
        invert_chain(chains + v, innovation, n, slots, True, z)
        copy_within(z, n, -limit, limit, scores + chains[v].column * stride)


cdef class Chains:
    """A vine's program, checked once and ready for the kernels.

    A row of `links` is (bank, edge, side, given slot, own slot, partner's slot); a row of `chains`
    is (column, number of links, slot).
    """

    cdef object keep_alive
    cdef Chain* chains
    cdef Py_ssize_t d
    cdef Py_ssize_t n_slots
    cdef double cost

    def __cinit__(
        self, tuple banks not None, const int32_t[:, ::1] chains not None,
        const int32_t[:, ::1] links not None, Py_ssize_t n_slots,
    ):
        cdef Py_ssize_t v, e, j, used = 0
        self.d, self.n_slots, self.cost = chains.shape[0], n_slots, chains.shape[0]
        require(chains.shape[1] == 3 and links.shape[1] == 6 and n_slots >= 0, "malformed vine")
        storage = new_storage(self.d * sizeof(Chain) + links.shape[0] * sizeof(Link))
        self.keep_alive = storage, banks
        self.chains = <Chain*>address_of(storage)
        cdef Link* link = <Link*>(self.chains + self.d)
        for e in range(links.shape[0]):
            require(0 <= links[e, 0] < len(banks) and links[e, 3] >= 0, "malformed vine")
            for j in range(3, 6):
                require(-1 <= links[e, j] < n_slots, "malformed vine")
            link[e] = Link((<Pairs?>banks[links[e, 0]]).get(links[e, 1]), links[e, 2] != 0,
                           links[e, 3], links[e, 4], links[e, 5])
            self.cost += 2 * pair_cost(link[e].pair)
        for v in range(self.d):
            require(0 <= chains[v, 0] < self.d and -1 <= chains[v, 2] < n_slots
                    and 0 <= chains[v, 1] <= links.shape[0] - used, "malformed vine")
            self.chains[v] = Chain(link + used, chains[v, 1], chains[v, 0], chains[v, 2])
            used += chains[v, 1]

    def generate(self, double[:, ::1] scores not None, double limit, int n_threads):
        """Turn d x n independent uniforms, in place, into normal scores within the limit."""
        cdef Py_ssize_t task, start, n = scores.shape[1]
        require(scores.shape[0] == self.d, "there must be a row of uniforms for each column")
        n_threads = threads_for(2 * self.cost * n, n_threads)
        cdef Py_ssize_t size = block_for(n, 2 * self.cost, n_threads)
        cdef double[:, ::1] slots = np.empty((n_threads, self.n_slots * BLOCK + 8))
        cdef Batch batch = batches_of(count_blocks(n, size), 3 * size * self.cost, n_threads)
        while next_batch(&batch):
            for task in prange(batch.start, batch.stop, nogil=True, num_threads=n_threads):
                start = task * size
                generate_rows(self.chains, self.d, &scores[0, start], n, min(size, n - start),
                              limit, <double*>aligned(&slots[threadid(), 0]))

    def walk(
        self, const double[:, ::1] lower not None, const double[:, ::1] upper not None,
        int n_threads, Py_ssize_t particles=1, Py_ssize_t keep=0, bint innovations=False,
        const uint64_t[::1] keys=None, tuple whitening=None, double low=-1e6, double high=1e6,
    ):
        """(log-density, recorded scores, effective particles) for d x n cells.

        The log-density is the copula's, times the margins' probabilities of the cells that are
        intervals. With `whitening`, the sparse (starts, columns, values), gaps get guided draws.
        """
        cdef Py_ssize_t task, start, n = lower.shape[1]
        require(lower.shape[0] == upper.shape[0] == self.d and upper.shape[1] == n and n > 0,
                "there must be a row of cells for each column")
        require(0 <= keep <= particles and 1 <= particles <= BLOCK, "bad number of particles")
        require(keys is None or keys.shape[0] == n, "there must be a key for each row")
        cdef bint guided = whitening is not None
        results = np.empty(n), np.empty((self.d, n * keep)), np.full(n, <double>particles)
        cdef double[::1] log_density = results[0], effective = results[2]
        cdef double[:, ::1] recorded = results[1]
        cdef Walk walk
        memset(&walk, 0, sizeof(walk))
        walk.chains, walk.d, walk.n_slots, walk.n = self.chains, self.d, self.n_slots, n
        walk.lower, walk.upper, walk.low, walk.high = &lower[0, 0], &upper[0, 0], low, high
        walk.particles, walk.keep, walk.innovations = particles, keep, innovations
        if keys is not None:
            walk.keys = &keys[0]
        walk.recorded = &recorded[0, 0] if keep else NULL
        walk.log_density, walk.effective = &log_density[0], &effective[0]
        cdef Py_ssize_t room = self.n_slots * BLOCK + 8
        if guided or (keep and particles > 1):
            room += self.d * BLOCK
        if guided:
            walk.whitening = checked_whitening(self.d, whitening[0], whitening[1], whitening[2])
            walk.max_gaps = np.isnan(lower).sum(axis=0).max()
            room += walk.max_gaps * (walk.max_gaps + BLOCK + 1) + 2 * self.d
            room += flag_room(self.n_slots)
        cdef double cost = self.cost * particles * (3 if particles > 1 else 1)
        n_threads = threads_for(cost * n, n_threads)
        cdef Py_ssize_t size = 1 if guided else min(block_for(n, cost, n_threads),
                                                    BLOCK // particles)
        cdef double[:, ::1] slots = np.empty((n_threads, room))
        cdef Batch batch = batches_of(count_blocks(n, size), size * cost, n_threads)
        while next_batch(&batch):
            for task in prange(batch.start, batch.stop, nogil=True, num_threads=n_threads,
                               schedule="guided"):
                start = task * size
                if guided:
                    filter_row(&walk, start, <double*>aligned(&slots[threadid(), 0]))
                else:
                    walk_rows(&walk, start, min(size, n - start),
                              <double*>aligned(&slots[threadid(), 0]))
        return results


cdef Whitening checked_whitening(
    Py_ssize_t d, const int64_t[::1] starts, const int32_t[::1] columns, const double[::1] values
) except *:
    cdef Py_ssize_t v
    require(starts.shape[0] == d + 1 and starts[0] == 0
            and starts[d] == columns.shape[0] == values.shape[0], "malformed whitening")
    require_indices(columns, 0, d)
    for v in range(d):
        require(starts[v] < starts[v + 1], "malformed whitening")
    return Whitening(&starts[0], &columns[0], &values[0])
