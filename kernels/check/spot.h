/* A check that is cheap at any size, for results that were timed. */
#ifndef FP4_KERNELS_CHECK_SPOT_H
#define FP4_KERNELS_CHECK_SPOT_H

#include "kernels/gemm.h"

/* A GEMM with fixed sizes that has finished. Its weights still have their source. Operands that are
 * not plain have been converted. */
typedef struct {
    const fp4_gemm *gemm;
    const fp4_conversion *inputs;
    const int64_t *row_tokens; /* on the host, if the inputs are gathered */
    const void *output;
} fp4_spot;

/* Holds a grid of outputs, from corner to corner of each of several groups, against float64. */
fp4_status fp4_spot_check(const fp4_spot *spot, fp4_error *err);

#endif
