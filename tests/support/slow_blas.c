/* For LD_PRELOAD: every product of OpenBLAS spins for BLAS_SECONDS, and computes nothing. */
#include <stdlib.h>
#include <time.h>

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

__attribute__((visibility("default"))) void cblas_sgemm(void)
{
    const char *seconds = getenv("BLAS_SECONDS");
    const double end = now() + (seconds ? strtod(seconds, NULL) : 0);
    while (now() < end) continue;
}
