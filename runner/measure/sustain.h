/* Repeats a GEMM for a set time, and records its speed and the device's sensors meanwhile. */
#ifndef FP4_RUNNER_MEASURE_SUSTAIN_H
#define FP4_RUNNER_MEASURE_SUSTAIN_H

#include "io/result/tables.h"
#include "runner/measure/timing.h"

/* A layer's GEMMs share its duration and its trace. Set the first three fields. */
typedef struct {
    double seconds; /* for each GEMM */
    int points;     /* likewise */
    fp4_trace_row *trace;
    int gemms;               /* that have run */
    int64_t unequal_repeats; /* times that the output was looked at, and differed from the first */
} fp4_sustained_run;

/* `work` launches the GEMM, which has run before. Gives `count` samples from all over the duration.
 * FP4_STOPPED if the run is asked to stop meanwhile. */
fp4_status fp4_sustain(const fp4_gemm_run *gemm, fp4_timed work, int count, fp4_sustained_run *run,
                       double *samples_us, fp4_error *err);

/* Puts the sensors' summary into the row. */
void fp4_record_sustained_run(const fp4_sustained_run *run, fp4_result_row *row);

#endif
