/* How NVIDIA's libraries want their operands. A matrix's K is padded with zeros to whole steps. Its
 * codes come first, row-major, and then its scales: each row block of 128 is a row of atoms. All
 * padding is zero. */
#ifndef FP4_KERNELS_SM100_LIBRARIES_LAYOUT_H
#define FP4_KERNELS_SM100_LIBRARIES_LAYOUT_H

#include "kernels/blackwell/plan.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    int64_t codes, scales; /* offsets in the operand's memory */
    int64_t first_row;     /* in the matrix */
    int matrix;
    int factors;      /* the group whose factors it sets, or -1 */
    int rows, height; /* without and with padding */
    int steps;
} fp4_sm100_row_block;

/* What a group's sums are multiplied by. The inputs' quantizer finds it. */
typedef struct __attribute__((aligned(16))) {
    float value;
} fp4_sm100_factors;

/* One operand. */
typedef struct {
    fp4_sm100_row_block *row_blocks;
    int count, most_steps;
    int64_t bytes;
} fp4_sm100_store;

/* A group that has outputs. */
typedef struct {
    fp4_group group;
    int tokens, weights; /* its first row blocks */
    int index;           /* among all groups */
} fp4_sm100_part;

typedef struct {
    fp4_sm100_store inputs, weights;
    fp4_sm100_part *parts;
    int part_count, group_count;
} fp4_sm100_layout;

/* Where the quantizer finds an operand's row blocks in a plan's table. */
typedef struct {
    int64_t at;
    int count, most_steps;
} fp4_sm100_list;

/* Every such plan's state begins with this. */
typedef struct {
    fp4_sm100_list inputs, weights;
    int64_t factors_at; /* in the scratch, behind the inputs */
} fp4_sm100_lists;

/* For plain products. If the host lacks memory for it, `parts` is NULL. */
fp4_sm100_layout fp4_sm100_lay_out(const fp4_problem *problem);

/* Sizes the plan's workspaces, and gives it a table that begins with `own_bytes` of zeros for the
 * caller to fill, unless the plan then lacks memory. */
fp4_sm100_lists fp4_sm100_start_plan(const fp4_sm100_layout *layout, int64_t own_bytes,
                                     fp4_plan *plan);

void fp4_sm100_layout_free(fp4_sm100_layout *layout);

#ifdef __cplusplus
}
#endif
#endif
