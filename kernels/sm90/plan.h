/* Plans a problem for an sm90 route. */
#ifndef FP4_KERNELS_SM90_PLAN_H
#define FP4_KERNELS_SM90_PLAN_H

#include "kernels/backend.h"
#include "kernels/sm90/layout.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A plan's state. Its table begins with an fp4_sm90_group for each group. */
typedef struct {
    int64_t tokens, runs, counters; /* offsets in the table */
    int64_t partial_sums;           /* offset in the scratch */
    int token_count, most_slabs;
    int blocks, runs_per_block, cluster;
    int stages, stage_bytes, slot_bytes;
    fp4_sm90_loop loop;
} fp4_sm90_schedule;

const char *fp4_sm90_refuses(fp4_sm90_route route, const fp4_device *device,
                             const fp4_problem *problem);

void fp4_sm90_plan(fp4_sm90_route route, const fp4_device *device, const fp4_problem *problem,
                   int variant, fp4_plan *plan);

#ifdef __cplusplus
}
#endif
#endif
