# Extremely randomised regression trees (Geurts, Ernst and Wehenkel 2006), boosted.
#
# Inputs are float32 rows padded to groups of GROUP columns. A node draws one threshold for each
# column of a group and scores them all in one vector pass over its rows.
#
# A leaf holds a Newton step for every output, and each tree is split on one output in turn.

cdef struct TreeRule:
    Py_ssize_t width  # columns in a row
    Py_ssize_t capacity  # nodes in a tree
    Py_ssize_t outputs
    bint logistic  # softmax loss, or with one output the logistic; otherwise squared error
    int groups_tried
    int max_depth
    float min_weight
    float row_share
    float rate
    float ridge

cdef struct GradientPair:
    float gradient  # minus the loss's
    float weight  # its curvature

cdef struct TreeSplit:
    float gain
    float threshold
    int32_t column
    GradientPair left

cdef struct Branch:  # a node that is still to be split
    Py_ssize_t start
    Py_ssize_t n
    uint32_t place
    int32_t depth
    GradientPair total


cdef inline uint32_t scramble_word(uint32_t x) noexcept nogil:
    """Random bits from a counter, in 32 bits so that a whole group fits one vector."""
    x = (x ^ (x >> 16)) * <uint32_t>0x7feb352dU
    x = (x ^ (x >> 15)) * <uint32_t>0x846ca68bU
    return x ^ (x >> 16)


cdef inline float unit_float(uint32_t key) noexcept nogil:
    return <float><int32_t>(scramble_word(key) >> 8) * <float>(1.0 / 16777216)


cdef inline float kept_if(bint holds, float value) noexcept nogil:
    """Or else 0. As a mask, since gcc would make a slower blend of a choice."""
    cdef int32_t bits = 0
    memcpy(&bits, &value, 4)
    bits &= -holds
    memcpy(&value, &bits, 4)
    return value


cdef inline GradientPair total_of(
    const GradientPair* gradients, const int32_t* rows, Py_ssize_t n
) noexcept nogil:
    cdef GradientPair total = GradientPair(0, 0)
    cdef Py_ssize_t i
    for i in range(n):
        total = GradientPair(
            total.gradient + gradients[rows[i]].gradient, total.weight + gradients[rows[i]].weight
        )
    return total


cdef hot try_group(
    const float* X, Py_ssize_t first, const GradientPair* gradients, const int32_t* rows,
    Py_ssize_t n, GradientPair total, const TreeRule* rule, uint32_t key, TreeSplit* best,
) noexcept nogil:
    """Score one random cut in each of the GROUP columns from `first`; keep the best so far."""
    cdef float[GROUP] low, high, cut, left_gradient, left_weight, gain
    cdef const float* x
    cdef const float* y
    cdef GradientPair p, q
    cdef float right_gradient, right_weight, score, least = rule.min_weight, ridge = rule.ridge
    cdef Py_ssize_t i = 0, width = rule.width
    cdef int32_t j, top = -1, bits = 0
    for j in range(GROUP):
        low[j], high[j] = INFINITY, -INFINITY
    # The range of a few rows follows the bulk of a large node and ignores its outliers.
    while i < n:
        x = X + rows[i] * width + first
        for j in range(GROUP):
            low[j] = x[j] if x[j] < low[j] else low[j]
            high[j] = x[j] if x[j] > high[j] else high[j]
        i += 1 + (n >> 5)
    x, p = X + rows[n - 1] * width + first, gradients[rows[n - 1]] if n % 2 else GradientPair(0, 0)
    for j in range(GROUP):
        cut[j] = low[j] + (high[j] - low[j]) * unit_float(key + j)
        left_gradient[j] = kept_if(x[j] <= cut[j], p.gradient)
        left_weight[j] = kept_if(x[j] <= cut[j], p.weight)
    for i in range(n // 2):  # two rows a step, since the sums wait for each other
        prefetch(X + rows[min(2 * i + 16, n - 2)] * width + first)
        prefetch(X + rows[min(2 * i + 16, n - 2) + 1] * width + first)
        x, p = X + rows[2 * i] * width + first, gradients[rows[2 * i]]
        y, q = X + rows[2 * i + 1] * width + first, gradients[rows[2 * i + 1]]
        for j in range(GROUP):
            left_gradient[j] += (kept_if(x[j] <= cut[j], p.gradient)
                                 + kept_if(y[j] <= cut[j], q.gradient))
            left_weight[j] += kept_if(x[j] <= cut[j], p.weight) + kept_if(y[j] <= cut[j], q.weight)
    for j in range(GROUP):
        right_gradient = total.gradient - left_gradient[j]
        right_weight = total.weight - left_weight[j]
        score = (
            left_gradient[j] * left_gradient[j] / (left_weight[j] + ridge)
            + right_gradient * right_gradient / (right_weight + ridge)
        )
        gain[j] = score if (left_weight[j] >= least) & (right_weight >= least) else <float>-1
        memcpy(&bits, &gain[j], 4)  # positive floats order as their bits do
        top = max(top, (bits & -GROUP) | (GROUP - 1 - j))
    j = GROUP - 1 - (top & (GROUP - 1))
    if top >= 0 and gain[j] > best.gain:
        best[0] = TreeSplit(
            gain[j], cut[j], <int32_t>first + j, GradientPair(left_gradient[j], left_weight[j])
        )


cdef inline Py_ssize_t partition(
    const float* column, float threshold, const int32_t* rows, Py_ssize_t n,
    int32_t* out,
) noexcept nogil:
    """Left rows go to the front of `out` and right ones to its back. Returns how many went left."""
    cdef Py_ssize_t i, n_left = 0
    cdef int32_t row
    for i in range(n):
        row = rows[i]
        out[n_left] = out[n - 1 - i + n_left] = row
        n_left += column[row] <= threshold
    return n_left


cdef hot grow_tree(
    const float* X, const float* by_column, const GradientPair* gradients, int32_t* rows,
    Py_ssize_t stride, Py_ssize_t n, const TreeRule* rule, uint32_t key, Tree tree, int32_t* shape,
) noexcept nogil:
    """Grow a tree on `rows`. Odd depths keep their rows `stride` further on."""
    cdef Branch[DEEPEST_TREE + 2] waiting
    cdef Branch branch = Branch(0, n, 0, 0, total_of(gradients, rows, n))
    cdef Py_ssize_t i, middle
    cdef int top = 0, attempt
    cdef uint32_t used = 1, group, n_groups = <uint32_t>(rule.width // GROUP)
    cdef const int32_t* own
    cdef TreeSplit best
    cdef GradientPair right
    waiting[0], tree.words[0], tree.columns[0], shape[1] = branch, 0, 0, 0
    top = rule.max_depth > 0
    while top:
        top -= 1
        branch, best.gain = waiting[top], -1
        own, key = rows + (branch.depth & 1) * stride + branch.start, scramble_word(key + 1)
        if branch.n < 2 or used + 2 > rule.capacity or branch.total.weight < 2 * rule.min_weight:
            continue
        group = key % n_groups if n_groups > 1 else 0
        for attempt in range(rule.groups_tried):
            key, group = scramble_word(key + 1), group + 1 if group + 1 < n_groups else 0
            try_group(X, group * GROUP, gradients, own, branch.n, branch.total, rule, key, &best)
        if best.gain < 0:
            continue
        tree.words[branch.place] = <uint64_t>used << 32 | <uint32_t>~key_of(best.threshold)
        tree.columns[branch.place] = best.column
        for i in range(used, used + 2):
            tree.words[i], tree.columns[i] = <uint64_t>i << 32, 0
        shape[1] = max(shape[1], branch.depth + 1)
        if branch.depth + 1 < rule.max_depth:
            middle = partition(by_column + best.column * stride, best.threshold, own, branch.n,
                               rows + (~branch.depth & 1) * stride + branch.start)
            right = GradientPair(branch.total.gradient - best.left.gradient,
                                 branch.total.weight - best.left.weight)
            waiting[top] = Branch(branch.start, middle, used, branch.depth + 1, best.left)
            waiting[top + 1] = Branch(branch.start + middle, branch.n - middle, used + 1,
                                      branch.depth + 1, right)
            top += 2
        used += 2
    shape[0] = used


cdef hot differentiate(
    const float* Y, const float* fitted, const float* weight, const uint8_t* in_bag, Py_ssize_t n,
    const TreeRule* rule, float* spare, GradientPair* gradients,
) noexcept nogil:
    """Arrays are outputs x n. Rows outside the bag get zeros."""
    cdef Py_ssize_t i, k
    cdef float p, w
    cdef float* whole = spare + n * rule.outputs
    if not rule.logistic:
        for k in range(rule.outputs):
            for i in range(n):
                w = weight[i] * <float>in_bag[i]
                gradients[k * n + i].gradient = w * (Y[k * n + i] - fitted[k * n + i])
                gradients[k * n + i].weight = w
        return
    for i in range(n * rule.outputs):
        spare[i] = bounded_expf(min(max(fitted[i], <float>-30), <float>30))
    for i in range(n):
        whole[i] = rule.outputs == 1
    for k in range(rule.outputs):
        for i in range(n):
            whole[i] += spare[k * n + i]
    for k in range(rule.outputs):
        for i in range(n):
            p, w = spare[k * n + i] / whole[i], weight[i] * <float>in_bag[i]
            gradients[k * n + i].gradient = w * (Y[k * n + i] - p)
            gradients[k * n + i].weight = w * p * (<float>1 - p)


cdef hot draw_rows(
    const uint8_t* in_bag, Py_ssize_t n, float share, uint32_t key, int32_t* rows, Py_ssize_t* count
) noexcept nogil:
    cdef int32_t i
    cdef Py_ssize_t m = 0
    for i in range(<int32_t>n):
        rows[n + i] = (in_bag[i] != 0) & (unit_float(key + <uint32_t>i) < share)
    for i in range(<int32_t>n):
        rows[m] = i
        m += rows[n + i]
    count[0] = m


cdef hot take_step(
    const GradientPair* gradients, const uint32_t* leaves, Py_ssize_t n, Py_ssize_t size,
    const TreeRule* rule, float* sums, float* values, float* fitted,
) noexcept nogil:
    """Each leaf's damped Newton step for one output."""
    cdef Py_ssize_t i, j
    cdef float[2] both
    memset(sums, 0, 2 * size * sizeof(float))
    for i in range(n):
        both[0], both[1] = gradients[i].gradient, gradients[i].weight
        for j in range(2):
            both[j] += sums[2 * <size_t>leaves[i] + j]
        memcpy(sums + 2 * <size_t>leaves[i], both, 8)
    for i in range(size):
        sums[i] = rule.rate * sums[2 * i] / (sums[2 * i + 1] + rule.ridge)
        values[i * rule.outputs] = sums[i]
    for i in range(n):
        fitted[i] += sums[leaves[i]]


cdef struct Chain:
    # One model in training, on the rows that `in_bag` marks.
    const uint8_t* in_bag
    float* fitted  # outputs x n
    float* scratch  # (3 outputs + 1) n + 2 capacity
    int32_t* rows  # 2 n, and ABREAST more
    Tree tree
    int32_t* shapes
    float* values


cdef void grow_chain(
    const float* X, const float* by_column, const uint32_t* keys, const float* Y,
    const float* weight, Py_ssize_t n, const TreeRule* rule, uint32_t key, Py_ssize_t n_trees,
    Chain chain,
) noexcept nogil:
    cdef Py_ssize_t k, n_rows = 0, outputs = rule.outputs, split = key % outputs
    cdef GradientPair* gradients = <GradientPair*>chain.scratch
    cdef float* spare = chain.scratch + 2 * outputs * n
    cdef uint32_t* leaves = <uint32_t*>chain.rows
    for _tree in range(n_trees):
        key, split = scramble_word(key + 1), (split + 1) % outputs
        differentiate(Y, chain.fitted, weight, chain.in_bag, n, rule, spare, gradients)
        draw_rows(chain.in_bag, n, rule.row_share, key, chain.rows, &n_rows)
        grow_tree(X, by_column, gradients + split * n, chain.rows, n, n_rows, rule, key, chain.tree,
                  chain.shapes)
        descend(chain.tree, chain.shapes, keys, rule.width, n, 0, leaves)
        for k in range(outputs):
            take_step(gradients + k * n, leaves, n, chain.shapes[0], rule, spare, chain.values + k,
                      chain.fitted + k * n)
        chain.tree = Tree(chain.tree.words + chain.shapes[0], chain.tree.columns + chain.shapes[0])
        chain.values += chain.shapes[0] * outputs
        chain.shapes += 2


def grow_trees(
    const float[:, ::1] X, const float[:, ::1] by_column, const uint32_t[:, ::1] keys,
    const float[:, ::1] Y, const float[::1] weight, const uint8_t[:, ::1] in_bag,
    float[:, :, ::1] fitted, Py_ssize_t n_trees, bint logistic, int max_depth, float min_weight,
    int groups_tried, float row_share, float rate, float ridge, uint32_t seed, int n_threads,
):
    """Extend each chain by `n_trees` trees, each a Newton step from ``fitted[chain]`` toward `Y`.

    `Y` is outputs x rows. A chain sees the rows that `in_bag[chain]` marks; `fitted` is updated on
    every row. `keys` are those of `X`. Returns the packed nodes' words, columns and values, and
    each tree's node count and depth.
    Costs O(chains * trees * rows * (depth * groups_tried + outputs)).
    """
    cdef Py_ssize_t n = X.shape[0], outputs = Y.shape[0], n_chains = in_bag.shape[0], c
    require(0 < n < 2**29 and min(n_chains, n_trees, outputs) > 0, "there is nothing to grow")
    require(0 <= max_depth <= DEEPEST_TREE and ridge > 0, "depth is at most 16, and ridge above 0")
    require(0 < X.shape[1] and X.shape[1] % GROUP == 0, "columns must come in groups of 16")
    require(np.shape(keys) == (ABREAST * count_blocks(n, ABREAST), X.shape[1]), "malformed keys")
    require(np.shape(by_column) == (X.shape[1], n), "by_column must be X transposed")
    require(Y.shape[1] == n == weight.shape[0] == in_bag.shape[1], "each row needs its entries")
    require(np.shape(fitted) == (n_chains, outputs, n), "fitted must be chains x outputs x rows")
    cdef TreeRule rule = TreeRule(
        width=X.shape[1], capacity=min(2 * n, <Py_ssize_t>2 << max_depth), outputs=outputs,
        logistic=logistic, groups_tried=groups_tried, max_depth=max_depth, min_weight=min_weight,
        row_share=row_share, rate=rate, ridge=ridge,
    )
    all_words = np.empty((n_chains, n_trees * rule.capacity), np.int64)
    all_columns = np.empty((n_chains, n_trees * rule.capacity), np.int32)
    all_values = np.empty((n_chains, n_trees * rule.capacity, outputs), np.float32)
    all_shapes = np.empty((n_chains, n_trees, 2), np.int32)
    cdef int64_t[:, ::1] words = all_words
    cdef int32_t[:, ::1] columns = all_columns
    cdef int32_t[:, :, ::1] shapes = all_shapes
    cdef float[:, :, ::1] values = all_values
    cdef float[:, ::1] scratch = np.empty(
        (n_chains, (3 * outputs + 1) * n + 2 * rule.capacity), np.float32
    )
    cdef int32_t[:, ::1] rows = np.empty((n_chains, 2 * n + ABREAST), np.int32)
    n_threads = threads_for(3.0 * n * n_chains * n_trees * (max_depth + outputs), n_threads)
    for c in prange(n_chains, nogil=True, schedule="dynamic", num_threads=n_threads):
        grow_chain(
            &X[0, 0], &by_column[0, 0], &keys[0, 0], &Y[0, 0], &weight[0], n, &rule,
            scramble_word(scramble_word(seed) + <uint32_t>c), n_trees,
            Chain(
                &in_bag[c, 0], &fitted[c, 0, 0], &scratch[c, 0], &rows[c, 0],
                Tree(<uint64_t*>&words[c, 0], &columns[c, 0]), &shapes[c, 0, 0], &values[c, 0, 0],
            ),
        )
    sizes = all_shapes[:, :, 0].sum(1).tolist()
    packed = [
        np.concatenate([part[:size] for part, size in zip(whole, sizes)])
        for whole in (all_words, all_columns, all_values)
    ]
    return *packed, all_shapes.reshape(-1, 2)
