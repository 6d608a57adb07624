# The one doorway to OpenMP and to compiler attributes.

cdef extern from *:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #define HAS_OPENMP 1
    #else
    #define HAS_OPENMP 0
    #define omp_get_max_threads() 1
    #endif

    #ifdef USE_OMP_PAUSE
    #define pause_openmp() omp_pause_resource_all(omp_pause_soft)
    #else
    #define pause_openmp() ((void) 0)
    #endif

    #ifdef __GNUC__
    #define HOT __attribute__((flatten, noinline))
    #define prefetch(address) __builtin_prefetch(address, 0, 2)
    #else
    #define HOT
    #define prefetch(address) ((void) 0)
    #endif

    #if defined(__AVX512F__)
    #define INSTRUCTIONS "AVX-512"
    #elif defined(__AVX2__)
    #define INSTRUCTIONS "AVX2"
    #elif defined(__x86_64__) || defined(_M_X64)
    #define INSTRUCTIONS "SSE2"
    #elif defined(__aarch64__) || defined(_M_ARM64)
    #define INSTRUCTIONS "NEON"
    #else
    #define INSTRUCTIONS "generic"
    #endif

    #ifdef USE_VECTOR_POPCOUNT
    #define VECTOR_POPCOUNT __attribute__((target("avx512vpopcntdq"), flatten))
    #define has_vector_popcount() __builtin_cpu_supports("avx512vpopcntdq")
    #else
    #define VECTOR_POPCOUNT
    #define has_vector_popcount() 0
    #endif
    """
    # Return types. A `hot` function has all that it calls inlined, but for other `hot` ones. A loop
    # whose sums must stay in registers is best in a small one of its own.
    ctypedef void hot "HOT void"
    ctypedef void popcount_hot "VECTOR_POPCOUNT void"

    # Output pointers that alias no other argument.
    ctypedef double* doubles_out "double* __restrict"
    ctypedef float* floats_out "float* __restrict"

    const bint HAS_OPENMP
    const char* INSTRUCTIONS
    int omp_get_max_threads() noexcept nogil
    void pause_openmp() noexcept nogil
    void prefetch(const void* address) noexcept nogil
    bint has_vector_popcount() noexcept nogil

cdef enum:
    BLOCK = 256  # length of the stack buffers that vectorised passes work on
    LANES = 32  # independent partial sums in a reduction

has_openmp = HAS_OPENMP
instruction_set = INSTRUCTIONS.decode("ascii")


def max_threads():
    """OpenMP's current limit, which threadpoolctl and OMP_NUM_THREADS set."""
    return omp_get_max_threads()


def release_threads():
    """Wind down OpenMP's pool; a child forked while the pool is alive would hang."""
    pause_openmp()


cdef int require(bint holds, str message) except -1:
    if not holds:
        raise ValueError(message)
    return 0


cdef int require_indices(const int32_t[::1] indices, Py_ssize_t low, Py_ssize_t stop) except -1:
    cdef Py_ssize_t i
    for i in range(indices.shape[0]):
        if indices[i] < low or indices[i] >= stop:
            raise ValueError(f"index {indices[i]} is outside [{low}, {stop})")
    return 0


cdef inline int threads_for(double nanoseconds, int n_threads) noexcept nogil:
    """Threads worth waking for work of the given serial cost: none for a small call."""
    return <int>max(1.0, min(<double>n_threads, nanoseconds / 15000.0))


cdef inline Py_ssize_t count_blocks(Py_ssize_t n, Py_ssize_t size) noexcept nogil:
    return (n + size - 1) // size


cdef inline Py_ssize_t block_for(Py_ssize_t n, double nanoseconds, int n_threads) noexcept nogil:
    """Rows a task, at the given cost a row, where no row's result depends on its block.

    BLOCK, unless that would leave threads idle or make one task slow.
    """
    cdef double most = min(<double>BLOCK, 16.0 * count_blocks(n, 16 * n_threads), 5e7 / nanoseconds)
    return <Py_ssize_t>max(most, 1.0)


cdef inline Py_ssize_t batch_for(double nanoseconds, int n_threads) noexcept nogil:
    """Tasks to run, at the given cost a task, between two looks for Ctrl-C."""
    return n_threads * <Py_ssize_t>max(1.0, 1.5e8 / max(nanoseconds, 1.0))


cdef struct Batch:
    Py_ssize_t start, stop  # the tasks to run now
    Py_ssize_t size, n_tasks


cdef inline Batch batches_of(Py_ssize_t n_tasks, double nanoseconds, int n_threads) noexcept:
    """Tasks of the given cost each, for a ``while next_batch(&batch)`` loop around a `prange`."""
    return Batch(start=0, stop=0, size=batch_for(nanoseconds, n_threads), n_tasks=n_tasks)


cdef inline bint next_batch(Batch* batch) except -1:
    """Look for Ctrl-C, then move on to the next tasks. False when none is left."""
    PyErr_CheckSignals()
    batch.start, batch.stop = batch.stop, min(batch.n_tasks, batch.stop + batch.size)
    return batch.start < batch.stop


cdef inline void* aligned(const void* address) noexcept nogil:
    """The next cache-line boundary."""
    return <void*>((<size_t>address + 63) & ~(<size_t>63))


cdef object new_storage(size_t n_bytes):
    """Scratch memory that NumPy owns, so that it is freed on any exit and failure raises."""
    return np.empty(n_bytes + 64, np.uint8)


cdef void* address_of(uint8_t[::1] storage):
    return aligned(&storage[0])
