# Extremely randomised regression trees (Geurts, Ernst and Wehenkel 2006), boosted.
#
# Inputs are float32 rows padded to groups of GROUP columns. A node draws one threshold for each
# column of a group and scores them all in one vector pass over its rows.
#
# A node is four 32-bit words. A leaf is its own child and has an infinite threshold, so a block of
# rows descends a tree without a branch, in as many steps as the tree is deep.

cdef enum:
    GROUP = 16
    DESCENT_ROWS = 128
    DEEPEST_TREE = 16

cdef struct TreeNode:
    int32_t column
    int32_t child  # the right child follows the left
    float threshold
    float value

cdef struct TreeRule:
    Py_ssize_t width  # columns in a row
    Py_ssize_t capacity  # nodes in a tree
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
    const float* X, Py_ssize_t first, const float* pull, const float* weight,
    const int32_t* rows, Py_ssize_t n, float total_pull, float total_weight,
    const TreeRule* rule, uint32_t key, TreeSplit* best,
) noexcept nogil:
    """Score one random cut in each of the GROUP columns from `first`; keep the best so far."""
    cdef float low[GROUP]
    cdef float high[GROUP]
    cdef float cut[GROUP]
    cdef float left_pull[GROUP]
    cdef float left_weight[GROUP]
    cdef float gain[GROUP]
    cdef const float* x
    cdef float p, w, inside, right_pull, right_weight, score
    cdef float least = rule.min_weight, ridge = rule.ridge
    cdef Py_ssize_t i
    cdef int j
    for j in range(GROUP):
        low[j] = INFINITY
        high[j] = -INFINITY
        left_pull[j] = 0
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
        p = pull[rows[i]]
        w = weight[rows[i]]
        for j in range(GROUP):
            inside = <float>1 if x[j] <= cut[j] else <float>0
            left_pull[j] += inside * p
            left_weight[j] += inside * w
    for j in range(GROUP):
        right_pull = total_pull - left_pull[j]
        right_weight = total_weight - left_weight[j]
        score = (
            left_pull[j] * left_pull[j] / (left_weight[j] + ridge)
            + right_pull * right_pull / (right_weight + ridge)
        )
        gain[j] = score if (left_weight[j] >= least) & (right_weight >= least) else <float>-1
    for j in range(GROUP):
        if gain[j] > best.gain:
            best.gain = gain[j]
            best.threshold = cut[j]
            best.column = <int32_t>(first + j)


cdef hot grow_tree(
    const float* X, const float* pull, const float* weight, int32_t* rows, int32_t* spare,
    Py_ssize_t n, const TreeRule* rule, uint32_t key, TreeNode* nodes, int32_t* shape,
) noexcept nogil:
    """Grow one tree on `rows`, where pull = weight * residual. Writes (nodes, depth) to `shape`."""
    cdef Py_ssize_t[DEEPEST_TREE + 2] starts, stops
    cdef int32_t[DEEPEST_TREE + 2] places, depths
    cdef Py_ssize_t start, stop, i, n_left, n_right
    cdef int top = 0, depth, attempt
    cdef int32_t used = 1, deepest = 0, place, row, left
    cdef uint32_t group, n_groups = <uint32_t>(rule.width // GROUP)
    cdef float total_pull, total_weight
    cdef TreeSplit best
    starts[0], stops[0], places[0], depths[0] = 0, n, 0, 0
    while top >= 0:
        start, stop, place, depth = starts[top], stops[top], places[top], depths[top]
        top -= 1
        deepest = max(deepest, depth)
        total_pull = total_weight = 0
        for i in range(start, stop):
            total_pull += pull[rows[i]]
            total_weight += weight[rows[i]]
        nodes[place] = TreeNode(
            0, place, INFINITY, rule.rate * total_pull / (total_weight + rule.ridge)
        )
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
                X, ((group + attempt) % n_groups) * GROUP, pull, weight, rows + start,
                stop - start, total_pull, total_weight, rule, key, &best,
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
        nodes[place] = TreeNode(best.column, used, best.threshold, nodes[place].value)
        for i in range(2):
            top += 1
            starts[top] = start + n_left if i else start
            stops[top] = stop if i else start + n_left
            places[top], depths[top] = used + <int32_t>i, depth + 1
        used += 2
    shape[0], shape[1] = used, deepest


cdef inline void descend(
    const TreeNode* nodes, int depth, const float* X, Py_ssize_t width, Py_ssize_t n, double* out,
) noexcept nogil:
    """Add one tree's value to out[:n], for n <= DESCENT_ROWS."""
    cdef int32_t at[DESCENT_ROWS]
    cdef const TreeNode* node
    cdef Py_ssize_t i
    for i in range(n):
        at[i] = 0
    for _ in range(depth):
        for i in range(n):
            node = nodes + at[i]
            at[i] = node.child + (X[i * width + node.column] > node.threshold)
    for i in range(n):
        out[i] += nodes[at[i]].value


cdef void grow_chain(
    const float* X, const float* y, const float* weight, const uint8_t* in_bag, Py_ssize_t n,
    const TreeRule* rule, uint32_t key, Py_ssize_t n_trees, double* fitted,
    float* pull, int32_t* rows, TreeNode* nodes, int32_t* shapes,
) noexcept nogil:
    cdef Py_ssize_t tree, i, n_rows
    for tree in range(n_trees):
        key = scramble_word(key + 1)
        n_rows = 0
        for i in range(n):
            pull[i] = weight[i] * <float>(y[i] - fitted[i])
            rows[n_rows] = <int32_t>i
            n_rows += (in_bag[i] != 0) & (unit_float(key + <uint32_t>i) < rule.row_share)
        grow_tree(X, pull, weight, rows, rows + n, n_rows, rule, key, nodes, shapes + 2 * tree)
        i = 0
        while i < n:
            descend(
                nodes, shapes[2 * tree + 1], X + i * rule.width, rule.width,
                min(n - i, <Py_ssize_t>DESCENT_ROWS), fitted + i,
            )
            i += DESCENT_ROWS
        nodes += rule.capacity


def grow_trees(
    const float[:, ::1] X, const float[::1] y, const float[::1] weight,
    const uint8_t[:, ::1] in_bag, double[:, ::1] fitted, Py_ssize_t n_trees,
    int max_depth, float min_weight, int groups_tried, float row_share,
    float rate, float ridge, uint32_t seed, int n_threads,
):
    """Extend each chain by `n_trees` trees, each fitted to the residual y - fitted[chain].

    A chain sees the rows that `in_bag[chain]` marks; `fitted` is updated on every row. Returns
    nodes (chain, tree, node, 4) and shapes (chain, tree, 2), the latter holding each tree's node
    count and depth. Costs O(chains * trees * rows * depth * groups_tried).
    """
    cdef Py_ssize_t n = X.shape[0], n_chains = in_bag.shape[0], chain
    require(0 < n < 2**30 and n_chains > 0 and n_trees > 0, "there are no rows, chains or trees")
    require(0 <= max_depth <= DEEPEST_TREE, "trees are at most 16 deep")
    require(X.shape[1] > 0 and X.shape[1] % GROUP == 0, "columns must come in groups of 16")
    require(y.shape[0] == n and weight.shape[0] == n, "y and weight need an entry a row")
    require(in_bag.shape[1] == n and fitted.shape[1] == n, "in_bag and fitted need a cell a row")
    require(fitted.shape[0] == n_chains, "fitted needs a row a chain")
    cdef TreeRule rule = TreeRule(
        X.shape[1], min(2 * n, <Py_ssize_t>2 << max_depth), groups_tried, max_depth,
        min_weight, row_share, rate, ridge,
    )
    grown = np.empty((n_chains, n_trees, rule.capacity, 4), np.int32)
    sizes = np.empty((n_chains, n_trees, 2), np.int32)
    cdef int32_t[:, :, :, ::1] nodes = grown
    cdef int32_t[:, :, ::1] shapes = sizes
    cdef float[:, ::1] pull = np.empty((n_chains, n), np.float32)
    cdef int32_t[:, ::1] rows = np.empty((n_chains, 2 * n), np.int32)
    n_threads = threads_for(3.0 * n * n_chains * n_trees * max_depth, n_threads)
    for chain in prange(n_chains, nogil=True, schedule="dynamic", num_threads=n_threads):
        grow_chain(
            &X[0, 0], &y[0], &weight[0], &in_bag[chain, 0], n, &rule,
            scramble_word(scramble_word(seed) + <uint32_t>chain), n_trees, &fitted[chain, 0],
            &pull[chain, 0], &rows[chain, 0], <TreeNode*>&nodes[chain, 0, 0, 0],
            &shapes[chain, 0, 0],
        )
    return grown, sizes


cdef void sum_tree_block(
    const TreeNode* nodes, const int32_t* shapes, Py_ssize_t n_trees, const float* X,
    Py_ssize_t width, Py_ssize_t n, double* out,
) noexcept nogil:
    cdef Py_ssize_t tree
    for tree in range(n_trees):
        descend(nodes, shapes[2 * tree + 1], X, width, n, out)
        nodes += shapes[2 * tree]


def trees_are_sound(const int32_t[:, ::1] nodes, const int32_t[:, ::1] shapes, Py_ssize_t width):
    """Whether every descent of these packed trees stays within its tree and within a row."""
    cdef Py_ssize_t tree, i, size, first = 0
    cdef const TreeNode* node
    if nodes.shape[1] != 4 or shapes.shape[1] != 2:
        return False
    for tree in range(shapes.shape[0]):
        size = shapes[tree, 0]
        if not (0 < size <= nodes.shape[0] - first and 0 <= shapes[tree, 1] <= DEEPEST_TREE):
            return False
        for i in range(first, first + size):
            node = <const TreeNode*>&nodes[i, 0]
            if not (0 <= node.column < width and fabs(node.value) < INFINITY):
                return False
            if not 0 <= node.child < size - (node.threshold < INFINITY):
                return False
        first += size
    return first == nodes.shape[0]


def sum_trees(
    const int32_t[:, ::1] nodes, const int32_t[:, ::1] shapes, const float[:, ::1] X, int n_threads
):
    """Each row's sum over packed trees, which must have passed `trees_are_sound`.

    That pass costs more than a one-row prediction, so it is made when trees are loaded.
    """
    cdef Py_ssize_t block, n = X.shape[0]
    require(nodes.shape[0] > 0 and nodes.shape[1] == 4, "a node is four words")
    require(shapes.shape[1] == 2 and X.shape[1] > 0, "shapes or X is empty")
    result = np.zeros(n)
    cdef double[::1] out = result
    n_threads = threads_for(5.0 * n * shapes.shape[0], n_threads)
    for block in prange(count_blocks(n, DESCENT_ROWS), nogil=True, num_threads=n_threads):
        sum_tree_block(
            <const TreeNode*>&nodes[0, 0], &shapes[0, 0], shapes.shape[0],
            &X[block * DESCENT_ROWS, 0], X.shape[1],
            min(n - block * DESCENT_ROWS, <Py_ssize_t>DESCENT_ROWS), &out[block * DESCENT_ROWS],
        )
    return result
