/* Repeats a product for a set time, and records its speed and the device's sensors meanwhile. */
#ifndef FP4_RUNNER_RUN_SUSTAIN_H
#define FP4_RUNNER_RUN_SUSTAIN_H

#include "io/result/tables.h"
#include "kernels/timing.h"

/* A layer's products share its duration and its trace. Set the first three fields. */
typedef struct {
    double seconds; /* for each product */
    int points;     /* likewise */
    fp4_trace_row *trace;
    int products;            /* that have run */
    int64_t unequal_repeats; /* times that the output was looked at, and differed from the first */
} fp4_sustained_run;

/* After fp4_time_product(), whose samples it replaces by as many from all over the duration.
 * FP4_STOPPED if the run is asked to stop meanwhile. */
fp4_status fp4_sustain(const fp4_product *product, const fp4_timing *timing, fp4_sustained_run *run,
                       double *samples_us, fp4_error *err);

/* Puts the sensors' summary into the row. */
void fp4_record_sustained_run(const fp4_sustained_run *run, fp4_result_row *row);

#endif
