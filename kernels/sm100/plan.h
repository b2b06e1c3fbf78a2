/* The plan of our own Blackwell kernel: the shape of its tiles, and their list. */
#ifndef FP4_KERNELS_SM100_PLAN_H
#define FP4_KERNELS_SM100_PLAN_H

#include "kernels/sm100/layout.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    FP4_SM100_WIDTHS = FP4_SM100_ROW_BLOCK_ROWS / FP4_SM100_ROW_MULTIPLE,
    FP4_SM100_MOST_STAGES = 12,
    FP4_SM100_SWIZZLE_BYTES = 1024, /* after which the pattern repeats; a stage is aligned to it */
    FP4_SM100_FRONT_BYTES = 1024,   /* of shared memory, for barriers */
    FP4_SM100_N_BLOCK_BYTES = FP4_SM100_ROW_BLOCK_ROWS * FP4_SM100_LINE_BYTES,
    FP4_SM100_COLUMNS = 512,      /* of tensor memory */
    FP4_SM100_SCALE_COLUMNS = 16, /* for one step of a row block */
    FP4_SM100_SUM_COLUMNS = FP4_SM100_COLUMNS - 3 * FP4_SM100_SCALE_COLUMNS,
};

/* A row block as the loaders see it, in lines from the start of its operand. */
typedef struct {
    int codes, scales;
} fp4_sm100_lines;

/* A row block of tokens times one or two row blocks of weights, which are called n-blocks. In a
 * dual product they are the gate and the up side; otherwise they lie side by side. */
typedef struct {
    int64_t output; /* of its first element */
    int n;          /* of its group */
    int rows, columns;
    int width; /* its rows with their padding */
    int steps, n_blocks;
    fp4_sm100_lines tokens, weights[2];
    int group;
    bool shares_weights; /* with other tiles, so L2 should keep them */
} fp4_sm100_tile;

/* What all tiles of a launch have room for. */
typedef struct {
    int width, n_blocks;
    int stages, stage_bytes; /* the ring in shared memory */
    int buffers;             /* sets of accumulators */
} fp4_sm100_tiling;

typedef struct {
    fp4_sm100_tiling tiling;
    int64_t tiles; /* with which the table begins */
    fp4_sm100_lists lists;
} fp4_sm100_schedule;

/* Fills all of the plan but its state. */
fp4_sm100_schedule fp4_sm100_plan(const fp4_device *device, const fp4_problem *problem,
                                  fp4_plan *plan);

#ifdef __cplusplus
}
#endif
#endif
