# Trees as they are stored, and the descent of rows through them.
#
# Values are compared as keys: unsigned numbers that order as the floats do. A node has a column,
# and a word with its left child above the complement of its threshold's key. Adding a row's key to
# it carries into the child just when the row goes right. A leaf is its own child and never
# carries, so rows descend without a branch, in as many steps as the tree is deep.

cdef enum:
    GROUP = 16  # columns that a node scores at once; rows are padded to a multiple
    DEEPEST_TREE = 16
    ABREAST = 8  # rows that descend together, each in a register
    TILE_BYTES = 262144  # of rows that pass through all trees together
    MOST_TILE_ROWS = 4096

cdef struct Tree:
    uint64_t* words
    int32_t* columns


cdef inline uint32_t key_of(float x) noexcept nogil:
    cdef uint32_t bits = 0
    x += <float>0  # makes -0.0 equal to 0.0
    memcpy(&bits, &x, 4)
    return bits ^ (<uint32_t>(<int32_t>bits >> 31) | 0x80000000U)


cdef hot fill_keys(
    const double* X, Py_ssize_t stride, const int64_t* columns, Py_ssize_t width, Py_ssize_t n,
    uint32_t* keys,
) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(n):
        for j in range(width):
            keys[i * width + j] = key_of(<float>X[i * stride + columns[j]])


def tree_keys(const double[:, ::1] X not None, const int64_t[::1] columns not None):
    """The columns' keys in single precision, with rows padded to a multiple of ABREAST."""
    cdef Py_ssize_t j, n = X.shape[0], width = columns.shape[0]
    for j in range(width):
        require(0 <= columns[j] < X.shape[1], "no such column")
    result = np.empty((ABREAST * count_blocks(n, ABREAST), width), np.uint32)
    result[n:] = 0
    cdef uint32_t[:, ::1] keys = result
    if n and width:
        with nogil:
            fill_keys(&X[0, 0], X.shape[1], &columns[0], width, n, &keys[0, 0])
    return result


cdef inline void descend_rows(
    Tree tree, int depth, const uint32_t* keys, Py_ssize_t width, Py_ssize_t n, Py_ssize_t size,
    Py_ssize_t ahead, uint32_t* leaves,
) noexcept nogil:
    cdef uint64_t[ABREAST] at
    cdef Py_ssize_t group, j
    for group in range(count_blocks(n, ABREAST)):
        if 16 * group < ahead:
            prefetch(tree.words + size + 16 * group)
            prefetch(tree.words + size + 16 * group + 8)
            prefetch(tree.columns + size + 16 * group)
        for j in range(ABREAST):
            at[j] = 0
        for _level in range(depth):
            for j in range(ABREAST):
                at[j] = (tree.words[at[j]] + keys[j * width + tree.columns[at[j]]]) >> 32
        for j in range(ABREAST):
            leaves[ABREAST * group + j] = <uint32_t>at[j]
        keys += ABREAST * width


cdef hot descend(
    Tree tree, const int32_t* shape, const uint32_t* keys, Py_ssize_t width, Py_ssize_t n,
    Py_ssize_t ahead, uint32_t* leaves,
) noexcept nogil:
    """The leaves of n rows, rounded up to ABREAST. Meanwhile the nodes `ahead` are fetched."""
    if width == GROUP:  # a width that the compiler knows frees seven registers
        descend_rows(tree, shape[1], keys, GROUP, n, shape[0], ahead, leaves)
    else:
        descend_rows(tree, shape[1], keys, width, n, shape[0], ahead, leaves)


cdef hot sum_tree_tile(
    Tree tree, const float* values, Py_ssize_t outputs, const int32_t* shapes, Py_ssize_t n_trees,
    const uint32_t* keys, Py_ssize_t width, Py_ssize_t n, doubles_out out,
) noexcept nogil:
    cdef uint32_t[MOST_TILE_ROWS] leaves
    cdef Py_ssize_t t, i, k, size
    for t in range(n_trees):
        size = shapes[2 * t]
        for i in range(min(size * outputs // 16, n // ABREAST - 1)):
            prefetch(values + 16 * i)
        descend(tree, shapes + 2 * t, keys, width, n, shapes[2 * t + 2] if t + 1 < n_trees else 0,
                leaves)
        if outputs == 1:
            for i in range(n):
                out[i] += values[leaves[i]]
        else:
            for i in range(n):
                for k in range(outputs):
                    out[i * outputs + k] += values[leaves[i] * outputs + k]
        tree = Tree(tree.words + size, tree.columns + size)
        values += size * outputs


def trees_are_sound(
    const int64_t[::1] words, const int32_t[::1] columns, const int32_t[:, ::1] shapes,
    Py_ssize_t width,
):
    """Whether every descent of these packed trees stays within its tree and within a row."""
    cdef Py_ssize_t t, i, size, first = 0
    if words.shape[0] != columns.shape[0] or shapes.shape[1] != 2:
        return False
    for t in range(shapes.shape[0]):
        size = shapes[t, 0]
        if not (0 < size <= words.shape[0] - first and 0 <= shapes[t, 1] <= DEEPEST_TREE):
            return False
        for i in range(first, first + size):
            if not (0 <= columns[i] < width and 0 <= words[i] <= <int64_t>(size - 1) << 32):
                return False
        first += size
    return first == words.shape[0]


def sum_trees(
    const int64_t[::1] words, const int32_t[::1] columns, const float[:, ::1] values,
    const int32_t[:, ::1] shapes, const uint32_t[:, ::1] keys, int n_threads,
):
    """Each row's sum over packed trees (rows x outputs), which must have passed `trees_are_sound`.

    That pass costs more than a one-row prediction, so it is made when trees are loaded.
    """
    cdef Py_ssize_t tile, n = keys.shape[0], width = keys.shape[1], outputs = values.shape[1]
    require(0 < words.shape[0] == columns.shape[0] == values.shape[0] and outputs > 0,
            "each node needs its column and values")
    require(shapes.shape[1] == 2 and width > 0 and n % ABREAST == 0, "malformed shapes or keys")
    result = np.zeros((n, outputs))
    cdef double[:, ::1] out = result
    n_threads = threads_for(5.0 * n * shapes.shape[0], n_threads)
    cdef Py_ssize_t size = min(TILE_BYTES // (4 * max(width, GROUP)), count_blocks(n, n_threads))
    size = ABREAST * max(1, count_blocks(size, ABREAST))
    for tile in prange(count_blocks(n, size), nogil=True, num_threads=n_threads):
        sum_tree_tile(
            Tree(<uint64_t*>&words[0], <int32_t*>&columns[0]), &values[0, 0], outputs,
            &shapes[0, 0], shapes.shape[0], &keys[tile * size, 0], width,
            min(n - tile * size, size), &out[tile * size, 0],
        )
    return result
