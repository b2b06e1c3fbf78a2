/* The work on a loaded layer that all its recipes share. */
#ifndef FP4_RUNNER_RUN_PREPARE_H
#define FP4_RUNNER_RUN_PREPARE_H

#include "runner/run/metrics.h"

typedef struct {
    const fp4_loaded *loaded;
    fp4_timing timing;
    fp4_pass exact;      /* unquantized, in fp32; run only if something needs it */
    fp4_group_row whole; /* these two have the figures that no recipe changes */
    fp4_group_row *groups;
    const char *baseline; /* NULL if none was timed */
    double *baseline_us;  /* its samples */
    fp4_arena arena;
} fp4_prepared;

/* Scans the operands, and refuses NaN and Inf. A failure goes into `loaded`. */
void fp4_prepare(fp4_prepared *shared, fp4_loaded *loaded);
void fp4_prepared_close(fp4_prepared *shared);

#endif
