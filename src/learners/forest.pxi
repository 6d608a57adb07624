# Extremely randomised regression trees (Geurts, Ernst and Wehenkel 2006), boosted.
#
# Inputs are float32 rows padded to groups of GROUP columns. A node draws one threshold for each
# column of a group and scores them all in one vector pass over its rows.
#
# A leaf holds a Newton step for every output, and each tree is split on one output in turn.
#
# A node is three 32-bit words. A leaf is its own child and has an infinite threshold, so a block of
# rows descends a tree without a branch, in as many steps as the tree is deep.

cdef enum:
    GROUP = 16
    DESCENT_ROWS = 128
    DEEPEST_TREE = 16

cdef struct TreeNode:
    int32_t column
    int32_t child  # the right child follows the left
    float threshold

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

cdef struct TreeSplit:
    float gain
    float threshold
    int32_t column


cdef inline uint32_t scramble_word(uint32_t x) noexcept nogil:
    """Random bits from a counter, in 32 bits so that a whole group fits one vector."""
    x = (x ^ (x >> 16)) * <uint32_t>0x7feb352dU
    x = (x ^ (x >> 15)) * <uint32_t>0x846ca68bU
    return x ^ (x >> 16)


cdef inline float unit_float(uint32_t key) noexcept nogil:
    return <float><int32_t>(scramble_word(key) >> 8) * <float>(1.0 / 16777216)


cdef inline void try_group(
    const float* X, Py_ssize_t first, const float* gradient, const float* curvature,
    const int32_t* rows, Py_ssize_t n, float total_gradient, float total_weight,
    const TreeRule* rule, uint32_t key, TreeSplit* best,
) noexcept nogil:
    """Score one random cut in each of the GROUP columns from `first`; keep the best so far."""
    cdef float low[GROUP]
    cdef float high[GROUP]
    cdef float cut[GROUP]
    cdef float left_gradient[GROUP]
    cdef float left_weight[GROUP]
    cdef float gain[GROUP]
    cdef const float* x
    cdef float p, w, inside, right_gradient, right_weight, score
    cdef float least = rule.min_weight, ridge = rule.ridge
    cdef Py_ssize_t i
    cdef int j
    for j in range(GROUP):
        low[j] = INFINITY
        high[j] = -INFINITY
        left_gradient[j] = 0
        left_weight[j] = 0
    # The range of a few dozen rows follows the bulk of a large node and ignores its outliers.
    i = 0
    while i < n:
        x = X + rows[i] * rule.width + first
        for j in range(GROUP):
            low[j] = x[j] if x[j] < low[j] else low[j]
            high[j] = x[j] if x[j] > high[j] else high[j]
        i += 1 + (n >> 6)
    for j in range(GROUP):
        cut[j] = low[j] + (high[j] - low[j]) * unit_float(key + j)
    for i in range(n):
        x = X + rows[i] * rule.width + first
        p = gradient[rows[i]]
        w = curvature[rows[i]]
        for j in range(GROUP):
            inside = <float>1 if x[j] <= cut[j] else <float>0
            left_gradient[j] += inside * p
            left_weight[j] += inside * w
    for j in range(GROUP):
        right_gradient = total_gradient - left_gradient[j]
        right_weight = total_weight - left_weight[j]
        score = (
            left_gradient[j] * left_gradient[j] / (left_weight[j] + ridge)
            + right_gradient * right_gradient / (right_weight + ridge)
        )
        gain[j] = score if (left_weight[j] >= least) & (right_weight >= least) else <float>-1
    for j in range(GROUP):
        if gain[j] > best.gain:
            best.gain = gain[j]
            best.threshold = cut[j]
            best.column = <int32_t>(first + j)


cdef hot grow_tree(
    const float* X, const float* gradient, const float* curvature, int32_t* rows, int32_t* spare,
    Py_ssize_t n, const TreeRule* rule, uint32_t key, TreeNode* nodes, int32_t* shape,
) noexcept nogil:
    """Grow a tree on `rows`, from minus the gradient and the curvature."""
    cdef Py_ssize_t[DEEPEST_TREE + 2] starts, stops
    cdef int32_t[DEEPEST_TREE + 2] places, depths
    cdef Py_ssize_t start, stop, i, n_left, n_right
    cdef int top = 0, depth, attempt
    cdef int32_t used = 1, deepest = 0, place, row, left
    cdef uint32_t group, n_groups = <uint32_t>(rule.width // GROUP)
    cdef float total_gradient, total_weight
    cdef TreeSplit best
    starts[0], stops[0], places[0], depths[0] = 0, n, 0, 0
    while top >= 0:
        start, stop, place, depth = starts[top], stops[top], places[top], depths[top]
        top -= 1
        deepest = max(deepest, depth)
        total_gradient = total_weight = 0
        for i in range(start, stop):
            total_gradient += gradient[rows[i]]
            total_weight += curvature[rows[i]]
        nodes[place] = TreeNode(0, place, INFINITY)
        if (
            depth >= rule.max_depth or stop - start < 2 or used + 2 > rule.capacity
            or total_weight < 2 * rule.min_weight
        ):
            continue
        best.gain = -1
        key = scramble_word(key + 1)
        group = key % n_groups
        for attempt in range(rule.groups_tried):
            key = scramble_word(key + 1)
            try_group(
                X, ((group + attempt) % n_groups) * GROUP, gradient, curvature, rows + start,
                stop - start, total_gradient, total_weight, rule, key, &best,
            )
        if best.gain < 0:
            continue
        n_left = n_right = 0
        for i in range(start, stop):
            row = rows[i]
            left = X[row * rule.width + best.column] <= best.threshold
            rows[start + n_left] = row
            spare[n_right] = row
            n_left += left
            n_right += 1 - left
        for i in range(n_right):
            rows[start + n_left + i] = spare[i]
        nodes[place] = TreeNode(best.column, used, best.threshold)
        for i in range(2):
            top += 1
            starts[top] = start + n_left if i else start
            stops[top] = stop if i else start + n_left
            places[top], depths[top] = used + <int32_t>i, depth + 1
        used += 2
    shape[0], shape[1] = used, deepest


cdef inline void descend(
    const TreeNode* nodes, int depth, const float* X, Py_ssize_t width, Py_ssize_t n,
    int32_t* leaves,
) noexcept nogil:
    """The leaves of n <= DESCENT_ROWS rows."""
    cdef const TreeNode* node
    cdef Py_ssize_t i
    for i in range(n):
        leaves[i] = 0
    for _ in range(depth):
        for i in range(n):
            node = nodes + leaves[i]
            leaves[i] = node.child + (X[i * width + node.column] > node.threshold)


cdef hot differentiate(
    const float* Y, const float* fitted, const float* weight, Py_ssize_t n, const TreeRule* rule,
    floats_out gradient, floats_out curvature,
) noexcept nogil:
    """Minus the loss's gradient, and its curvature. Arrays are outputs x n."""
    cdef Py_ssize_t i, k, size = n * rule.outputs
    cdef float p
    if not rule.logistic:
        for k in range(rule.outputs):
            for i in range(n):
                gradient[k * n + i] = weight[i] * (Y[k * n + i] - fitted[k * n + i])
                curvature[k * n + i] = weight[i]
        return
    for i in range(size):
        gradient[i] = fast_expf(min(max(fitted[i], <float>-30), <float>30))
    for i in range(n):
        curvature[i] = rule.outputs == 1
    for k in range(rule.outputs):
        for i in range(n):
            curvature[i] += gradient[k * n + i]
    for k in range(rule.outputs):
        for i in range(n):
            gradient[k * n + i] /= curvature[i]
    for k in range(rule.outputs):
        for i in range(n):
            p = gradient[k * n + i]
            gradient[k * n + i] = weight[i] * (Y[k * n + i] - p)
            curvature[k * n + i] = weight[i] * p * (1 - p)


cdef struct Chain:
    # One model in training, on the rows that `in_bag` marks.
    const uint8_t* in_bag
    float* fitted  # outputs x n
    float* scratch  # 2 outputs x n, and then 2 capacity
    int32_t* rows  # 3 n
    TreeNode* nodes
    int32_t* shapes
    float* values


cdef void grow_chain(
    const float* X, const float* Y, const float* weight, Py_ssize_t n, const TreeRule* rule,
    uint32_t key, Py_ssize_t n_trees, Chain chain,
) noexcept nogil:
    cdef Py_ssize_t tree, i, k, n_rows, size, outputs = rule.outputs, split = key % outputs
    cdef float* gradient = chain.scratch
    cdef float* curvature = gradient + outputs * n
    cdef float* sums = curvature + outputs * n
    cdef int32_t* leaves = chain.rows + 2 * n
    cdef int32_t row
    for tree in range(n_trees):
        key, split = scramble_word(key + 1), (split + 1) % outputs
        differentiate(Y, chain.fitted, weight, n, rule, gradient, curvature)
        n_rows = 0
        for i in range(n):
            chain.rows[n_rows] = <int32_t>i
            n_rows += (chain.in_bag[i] != 0) & (unit_float(key + <uint32_t>i) < rule.row_share)
        grow_tree(
            X, gradient + split * n, curvature + split * n, chain.rows, chain.rows + n, n_rows,
            rule, key, chain.nodes, chain.shapes,
        )
        for i in range(count_blocks(n, DESCENT_ROWS)):
            descend(
                chain.nodes, chain.shapes[1], X + i * DESCENT_ROWS * rule.width, rule.width,
                min(n - i * DESCENT_ROWS, <Py_ssize_t>DESCENT_ROWS), leaves + i * DESCENT_ROWS,
            )
        size = chain.shapes[0]
        for k in range(outputs):
            memset(sums, 0, 2 * size * sizeof(float))
            for i in range(n):
                row = leaves[i]
                sums[2 * row] += gradient[k * n + i] * chain.in_bag[i]
                sums[2 * row + 1] += curvature[k * n + i] * chain.in_bag[i]
            for i in range(size):
                sums[i] = rule.rate * sums[2 * i] / (sums[2 * i + 1] + rule.ridge)
                chain.values[i * outputs + k] = sums[i]
            for i in range(n):
                chain.fitted[k * n + i] += sums[leaves[i]]
        chain.nodes += rule.capacity
        chain.values += rule.capacity * outputs
        chain.shapes += 2


def grow_trees(
    const float[:, ::1] X, const float[:, ::1] Y, const float[::1] weight,
    const uint8_t[:, ::1] in_bag, float[:, :, ::1] fitted, Py_ssize_t n_trees, bint logistic,
    int max_depth, float min_weight, int groups_tried, float row_share, float rate, float ridge,
    uint32_t seed, int n_threads,
):
    """Extend each chain by `n_trees` trees, each a Newton step from ``fitted[chain]`` toward `Y`.

    `Y` is outputs x rows. A chain sees the rows that `in_bag[chain]` marks; `fitted` is updated on
    every row. Returns, by chain and tree: nodes (node, 3), their values (node, outputs), and the
    tree's node count and depth. Costs O(chains * trees * rows * (depth * groups_tried + outputs)).
    """
    cdef Py_ssize_t n = X.shape[0], outputs = Y.shape[0], n_chains = in_bag.shape[0], c
    require(0 < n < 2**29 and min(n_chains, n_trees, outputs) > 0, "there is nothing to grow")
    require(0 <= max_depth <= DEEPEST_TREE and ridge > 0, "depth is at most 16, and ridge above 0")
    require(X.shape[1] > 0 and X.shape[1] % GROUP == 0, "columns must come in groups of 16")
    require(Y.shape[1] == n == weight.shape[0] == in_bag.shape[1], "each row needs its entries")
    require(np.shape(fitted) == (n_chains, outputs, n), "fitted must be chains x outputs x rows")
    cdef TreeRule rule = TreeRule(
        width=X.shape[1], capacity=min(2 * n, <Py_ssize_t>2 << max_depth), outputs=outputs,
        logistic=logistic, groups_tried=groups_tried, max_depth=max_depth, min_weight=min_weight,
        row_share=row_share, rate=rate, ridge=ridge,
    )
    result = (
        np.empty((n_chains, n_trees, rule.capacity, 3), np.int32),
        np.empty((n_chains, n_trees, rule.capacity, outputs), np.float32),
        np.empty((n_chains, n_trees, 2), np.int32),
    )
    cdef int32_t[:, :, :, ::1] nodes = result[0]
    cdef float[:, :, :, ::1] values = result[1]
    cdef int32_t[:, :, ::1] shapes = result[2]
    cdef float[:, ::1] scratch = np.empty((n_chains, 2 * (outputs * n + rule.capacity)), np.float32)
    cdef int32_t[:, ::1] rows = np.empty((n_chains, 3 * n), np.int32)
    n_threads = threads_for(3.0 * n * n_chains * n_trees * (max_depth + outputs), n_threads)
    for c in prange(n_chains, nogil=True, schedule="dynamic", num_threads=n_threads):
        grow_chain(
            &X[0, 0], &Y[0, 0], &weight[0], n, &rule,
            scramble_word(scramble_word(seed) + <uint32_t>c), n_trees,
            Chain(
                &in_bag[c, 0], &fitted[c, 0, 0], &scratch[c, 0], &rows[c, 0],
                <TreeNode*>&nodes[c, 0, 0, 0], &shapes[c, 0, 0], &values[c, 0, 0, 0],
            ),
        )
    return result


cdef hot sum_tree_block(
    const TreeNode* nodes, const float* values, Py_ssize_t outputs, const int32_t* shapes,
    Py_ssize_t n_trees, const float* X, Py_ssize_t width, Py_ssize_t n, doubles_out out,
) noexcept nogil:
    cdef int32_t leaves[DESCENT_ROWS]
    cdef Py_ssize_t tree, i, k
    for tree in range(n_trees):
        descend(nodes, shapes[2 * tree + 1], X, width, n, leaves)
        if outputs == 1:
            for i in range(n):
                out[i] += values[leaves[i]]
        else:
            for i in range(n):
                for k in range(outputs):
                    out[i * outputs + k] += values[leaves[i] * outputs + k]
        nodes += shapes[2 * tree]
        values += shapes[2 * tree] * outputs


def trees_are_sound(const int32_t[:, ::1] nodes, const int32_t[:, ::1] shapes, Py_ssize_t width):
    """Whether every descent of these packed trees stays within its tree and within a row."""
    cdef Py_ssize_t tree, i, size, first = 0
    cdef const TreeNode* node
    if nodes.shape[1] != 3 or shapes.shape[1] != 2:
        return False
    for tree in range(shapes.shape[0]):
        size = shapes[tree, 0]
        if not (0 < size <= nodes.shape[0] - first and 0 <= shapes[tree, 1] <= DEEPEST_TREE):
            return False
        for i in range(first, first + size):
            node = <const TreeNode*>&nodes[i, 0]
            if not 0 <= node.column < width:
                return False
            if not 0 <= node.child < size - (node.threshold < INFINITY):
                return False
        first += size
    return first == nodes.shape[0]


def sum_trees(
    const int32_t[:, ::1] nodes, const float[:, ::1] values, const int32_t[:, ::1] shapes,
    const float[:, ::1] X, int n_threads
):
    """Each row's sum over packed trees (rows x outputs), which must have passed `trees_are_sound`.

    That pass costs more than a one-row prediction, so it is made when trees are loaded.
    """
    cdef Py_ssize_t block, n = X.shape[0], outputs = values.shape[1]
    require(nodes.shape[0] > 0 and nodes.shape[1] == 3, "a node is three words")
    require(values.shape[0] == nodes.shape[0] and outputs > 0, "each node needs its values")
    require(shapes.shape[1] == 2 and X.shape[1] > 0, "shapes or X is empty")
    result = np.zeros((n, outputs))
    cdef double[:, ::1] out = result
    n_threads = threads_for(5.0 * n * shapes.shape[0], n_threads)
    for block in prange(count_blocks(n, DESCENT_ROWS), nogil=True, num_threads=n_threads):
        sum_tree_block(
            <const TreeNode*>&nodes[0, 0], &values[0, 0], outputs, &shapes[0, 0], shapes.shape[0],
            &X[block * DESCENT_ROWS, 0], X.shape[1],
            min(n - block * DESCENT_ROWS, <Py_ssize_t>DESCENT_ROWS), &out[block * DESCENT_ROWS, 0],
        )
    return result
