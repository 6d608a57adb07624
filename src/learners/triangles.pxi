# Triangular algebra from SciPy's LAPACK, without the GIL, which its Python wrappers hold.
#
# The pointers come from the table that `cimport scipy.linalg.cython_lapack` would read. Reading it
# on first use keeps SciPy out of the build. Fortran sees each C-ordered matrix transposed.

from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer

ctypedef void (*potrf_routine)(char*, int*, double*, int*, int*) noexcept nogil
ctypedef void (*trtri_routine)(char*, char*, int*, double*, int*, int*) noexcept nogil
ctypedef void (*trmm_routine)(
    char*, char*, char*, char*, int*, int*, double*, double*, int*, double*, int*
) noexcept nogil


cdef void* scipy_routine(object module, str name) except NULL:
    capsule = module.__pyx_capi__[name]
    cdef const char* signature = PyCapsule_GetName(capsule)
    require(b", int *," in <bytes>signature, "SciPy's LAPACK does not take 32-bit sizes")
    return PyCapsule_GetPointer(capsule, signature)


def factorise(double[:, :, ::1] matrices, bint invert):
    """Overwrite each matrix with its lower Cholesky factor, or with that factor's inverse.

    Only lower triangles are read. Returns whether all were positive definite.
    """
    from scipy.linalg import cython_lapack

    cdef potrf_routine potrf = <potrf_routine>scipy_routine(cython_lapack, "dpotrf")
    cdef trtri_routine trtri = <trtri_routine>scipy_routine(cython_lapack, "dtrtri")
    require(
        0 < matrices.shape[1] == matrices.shape[2] < 2**15, "the matrices must be square, and small"
    )
    cdef int n = <int>matrices.shape[1], failed = 0
    cdef Py_ssize_t k, i
    with nogil:
        for k in range(matrices.shape[0]):
            potrf("U", &n, &matrices[k, 0, 0], &n, &failed)
            if invert and not failed:
                trtri("U", "N", &n, &matrices[k, 0, 0], &n, &failed)
            if failed:
                break
            for i in range(n - 1):
                memset(&matrices[k, i, i + 1], 0, (n - 1 - i) * sizeof(double))
    return not failed


def apply_triangle(const double[:, ::1] lower, double[:, ::1] rows):
    """Overwrite each row x with lower @ x, at half the cost of a full product."""
    from scipy.linalg import cython_blas

    cdef trmm_routine trmm = <trmm_routine>scipy_routine(cython_blas, "dtrmm")
    require(0 < lower.shape[0] == lower.shape[1] == rows.shape[1], "the triangle does not fit")
    require(0 < rows.shape[0] * rows.shape[1] < 2**31, "there are no rows, or too many")
    cdef int m = <int>lower.shape[0], n = <int>rows.shape[0]
    cdef double one = 1
    with nogil:
        trmm("L", "U", "T", "N", &m, &n, &one, <double*>&lower[0, 0], &m, &rows[0, 0], &m)
