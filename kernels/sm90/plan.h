/* The host's part in an sm90 GEMM: its memory, its schedule if the groups' rows are fixed, and
 * otherwise each run's choice of a tiling. That takes microseconds, and goes by the shapes and the
 * number of rows alone. */
#ifndef FP4_KERNELS_SM90_PLAN_H
#define FP4_KERNELS_SM90_PLAN_H

#include "kernels/backend.h"
#include "kernels/sm90/task.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    FP4_SM90_SKINNY_VARIANTS = 2, /* tiles of 8 and of 16 tokens */
    FP4_SM90_SKINNY_ROWS = 64,    /* or slots of routed tokens */
    FP4_SM90_SKINNY_FRONT_BYTES = 14 << 10,
    FP4_SM90_ROUTED_GROUPS = 256, /* the most with which the scheduler's launch also routes */
    FP4_SM90_ROUTED_SLOTS = 2048,
};

/* A plan's state. */
typedef struct {
    fp4_sm90_path path;
    /* Where things are in the scratch. The counters are the queue's, and then two for each slot. */
    int64_t decision, counters, tasks, token_factors, tokens, partial_sums;
    /* The host's schedule, if it has made one: its tasks are in the table. */
    int64_t static_tasks;
    fp4_sm90_tiling static_tiling;
    double static_ns; /* 0 without one */
} fp4_sm90_state;

/* Slots for partial sums: a block may have parts of two tiles. Long sums have one more each. */
#define FP4_SM90_SLOTS(blocks) (2 * (blocks))
#define FP4_SM90_COUNTERS(blocks) (1 + 2 * FP4_SM90_SLOTS(blocks))

static inline const fp4_sm90_state *fp4_sm90_state_of(const fp4_call *call)
{
    return (const fp4_sm90_state *)call->plan.state;
}

typedef enum { FP4_SM90_SKINNY, FP4_SM90_DYNAMIC, FP4_SM90_STATIC } fp4_sm90_kind;

/* What a variant of the kernel stands for. */
typedef struct {
    fp4_sm90_kind kind;
    fp4_sm90_tiling tiling; /* of which the skinny kernel has only the width */
} fp4_sm90_variant;

const char *fp4_sm90_refuses(fp4_sm90_path path, const fp4_device *device,
                             const fp4_problem *problem);

void fp4_sm90_plan(fp4_sm90_path path, const fp4_device *device, const fp4_problem *problem,
                   fp4_plan *plan);

/* The number of the variant that a run is to take, and what that stands for. */
int fp4_sm90_choose(const fp4_call *call);
fp4_sm90_variant fp4_sm90_variant_of(const fp4_call *call);

/* Variants are numbered: the skinny kernel's two, the device's tilings, and then the host's. */
int fp4_sm90_first_static_variant(fp4_sm90_path path, const fp4_problem *problem);

/* No run of so many rows has more tiles than this. */
int64_t fp4_sm90_most_tiles(const fp4_problem *problem, int64_t rows, fp4_sm90_tiling tiling);

/* The most tasks that the device's scheduler writes for them, under any tiling that a run takes. */
int64_t fp4_sm90_most_tasks(const fp4_device *device, const fp4_problem *problem, int64_t rows,
                            int variant);

/* The skinny kernel's shared memory behind its front, with no stages if its tokens do not fit. */
typedef struct {
    int pitch; /* tokens in a tile */
    int token_bytes, stages;
} fp4_sm90_skinny_memory;

fp4_sm90_skinny_memory fp4_sm90_skinny_memory_of(const fp4_call *call, int width);

#ifdef __cplusplus
}
#endif
#endif
