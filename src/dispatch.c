/* An extension holds its module once for each instruction set, and starts the best that runs here.
 *
 * VINESHIFT_INSTRUCTIONS may name a lower one, SSE2 or AVX2, to test or time it. */

#include <Python.h>

#define JOIN(a, b, c) a##b##c
#define NAMED(prefix, module, suffix) JOIN(prefix, module, suffix)
#define INIT(level) NAMED(init, MODULE, _##level)
#define HAS __builtin_cpu_supports

PyObject *INIT(baseline)(void), *INIT(avx2)(void), *INIT(avx512)(void);

PyMODINIT_FUNC NAMED(PyInit_, MODULE, )(void) {
    const char *most = getenv("VINESHIFT_INSTRUCTIONS");
    int avx2 = HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2");
    int avx512 = HAS("avx512f") && HAS("avx512vl") && HAS("avx512bw") && HAS("avx512dq");
    most = most ? most : "";
    if (*most && strcmp(most, "SSE2") && strcmp(most, "AVX2"))
        return PyErr_Format(
            PyExc_ImportError, "VINESHIFT_INSTRUCTIONS must be SSE2 or AVX2, got '%s'", most);
    if (!avx2 || !strcmp(most, "SSE2"))
        return INIT(baseline)();
    return avx512 && !*most ? INIT(avx512)() : INIT(avx2)();
}
