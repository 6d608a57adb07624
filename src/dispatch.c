/* An extension holds its module once for each instruction set, and starts the best that runs here.
 *
 * VINESHIFT_INSTRUCTIONS may name a lower one, SSE2 or AVX2, to test or time it. */

#include <Python.h>

PyObject *init_baseline(void), *init_avx2(void), *init_avx512(void);

#define HAS __builtin_cpu_supports

PyMODINIT_FUNC MODULE_INIT(void) {
    const char *most = getenv("VINESHIFT_INSTRUCTIONS");
    int avx2 = HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2");
    int avx512 = HAS("avx512f") && HAS("avx512vl") && HAS("avx512bw") && HAS("avx512dq");
    most = most ? most : "";
    if (!avx2 || !strcmp(most, "SSE2"))
        return init_baseline();
    return avx512 && strcmp(most, "AVX2") ? init_avx512() : init_avx2();
}
