/* Times a layer of libfp4run, as a whole and some steps at a time. */
#ifndef FP4_RUNNER_MEASURE_LAYER_TIMER_H
#define FP4_RUNNER_MEASURE_LAYER_TIMER_H

#include "layers/steps.h"
#include "runner/measure/sustain.h"

/* What the runs of an item have taken, added up. Set the first four fields. */
typedef struct {
    const fp4_timing *timing;
    double *layer_us, *gemm_us;                   /* samples */
    fp4_sustained_run sustained;                  /* zeroed without a `duration` */
    double weight_quantize_us, input_quantize_us; /* with the scans for the maxima */
    double input_and_gemm_us;
    double flops, bytes;
    int64_t launches, gemms;
    const fp4_kernel *kernel; /* of the first */
    char tiling[48];
} fp4_timing_totals;

/* Runs the layer once, and times that as it happens. */
fp4_status fp4_time_once(const fp4_run *run, fp4_timing_totals *totals, fp4_error *err);

/* After that, replaces the times by those of many repeats, and holds what the timed launches have
 * computed against float64. `inputs` has a conversion for each GEMM, and `row_tokens` is on the
 * host. */
fp4_status fp4_time_repeats(const fp4_run *run, const fp4_conversion *inputs,
                            const int64_t *row_tokens, fp4_timing_totals *totals, fp4_error *err);

/* The last step of that: the samples of the whole layer, and the check. */
fp4_status fp4_time_checked(const fp4_run *run, const fp4_conversion *inputs,
                            const int64_t *row_tokens, const fp4_timing *timing, double *samples_us,
                            fp4_error *err);

#endif
