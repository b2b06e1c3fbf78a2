/* The work on a loaded layer that all its recipes share. */
#ifndef FP4_RUNNER_WORK_PREPARE_H
#define FP4_RUNNER_WORK_PREPARE_H

#include "kernels/timing.h"
#include "runner/work/load.h"

typedef struct {
    const fp4_loaded *loaded;
    fp4_timing timing;
    float *exact;         /* the unquantized output, on the device; NULL without `accuracy` */
    const char *baseline; /* NULL if none was timed */
    double *baseline_us;  /* its samples, for free() */
} fp4_prepared;

/* Scans the operands, and refuses NaN and Inf. A failure goes into `loaded`. */
fp4_prepared fp4_prepare(fp4_loaded *loaded);

#endif
