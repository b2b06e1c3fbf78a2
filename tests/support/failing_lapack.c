/* Preloaded, it makes every Cholesky factorization fail. Damping keeps real ones from that. */
#include <stddef.h>

__attribute__((visibility("default"))) void spotrf_(const char *triangle, const int *n,
                                                    const float *matrix, const int *stride,
                                                    int *info, size_t length)
{
    *info = 1;
}
