/* Times the vendor's unquantized GEMM in the same way as ours. */
#ifndef FP4_RUNNER_MEASURE_BASELINE_H
#define FP4_RUNNER_MEASURE_BASELINE_H

#include "runner/measure/timing.h"

typedef struct {
    const char *name;
    double *samples_us; /* the caller's */
} fp4_baseline;

/* Gives the fastest of the back end's baselines. `spec` has the sides and the groups' rows, and the
 * inputs have those rows in order. */
fp4_status fp4_time_baseline(fp4_queue *queue, fp4_gemm_spec spec, const fp4_operand *weights,
                             const void *inputs, const fp4_timing *timing, fp4_baseline *fastest,
                             fp4_error *err);

#endif
