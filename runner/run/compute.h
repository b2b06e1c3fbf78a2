/* Computes one item on the device, with its figures. */
#ifndef FP4_RUNNER_RUN_COMPUTE_H
#define FP4_RUNNER_RUN_COMPUTE_H

#include "kernels/roofline.h"
#include "runner/ranks/rank_context.h"
#include "runner/run/outcome.h"
#include "runner/run/prepare.h"

/* Start one as {.station = station}. */
typedef struct {
    const fp4_station *station;
    bool has_roofline; /* it is measured for the first layer that has `timing` */
    fp4_roofline roofline;
} fp4_computer;

/* The outcome's row is done, or failed. The layer's `first` accounts for reading it. */
fp4_outcome *fp4_compute(fp4_computer *computer, const fp4_prepared *shared, const fp4_item *item,
                         bool first);

#endif
