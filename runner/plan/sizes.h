/* What a layer will read, compute and hold. Doubles, since sums over a job may be of any size. */
#ifndef FP4_RUNNER_PLAN_SIZES_H
#define FP4_RUNNER_PLAN_SIZES_H

#include "runner/plan/plan.h"

/* A stage as a problem that has no operands yet. */
fp4_problem fp4_stage_problem(const fp4_layer *layer, int stage);

/* Bytes that come from files. */
double fp4_layer_read_bytes(const fp4_layer *layer);

/* An estimate of the device memory that the layer needs when it runs alone. */
double fp4_layer_memory(const fp4_layer *layer);

/* A measure of how long it takes, good enough to start the largest layers first. */
double fp4_layer_effort(const fp4_layer *layer);

#endif
