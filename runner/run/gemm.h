/* One product of a layer, from its two converted operands to its rows of output. */
#ifndef FP4_RUNNER_RUN_GEMM_H
#define FP4_RUNNER_RUN_GEMM_H

#include "runner/run/operands.h"
#include "runner/run/sustain.h"

/* What the products of a pass have taken, added up. Set the first five fields. */
typedef struct {
    const fp4_timing *timing; /* NULL: they run without being timed */
    const char *wanted;       /* kernel, or NULL */
    bool may_substitute;      /* another, if the data turns out not to suit it */
    double *samples_us;
    fp4_sustained_run sustained; /* zeroed without a `duration` */
    fp4_times times;             /* its gemm_us is left to the caller */
    double flops, bytes;
    int64_t products;
    const fp4_kernel *kernel; /* of the first */
    char tiling[48];
} fp4_timing_totals;

/* Gives device memory with each group's rows in turn. */
fp4_status fp4_run_gemm(const fp4_quant_context *quant, int gemm, fp4_conversion *inputs,
                        fp4_conversion *weights, fp4_type type, fp4_timing_totals *totals,
                        void **output, fp4_error *err);

#endif
