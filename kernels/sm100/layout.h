/* How every Blackwell kernel, ours or a library's, keeps its quantized operands.
 *
 * A matrix is cut into row blocks of up to 128 rows, and its K is padded with zeros to whole steps
 * of 256. One step of one row is a line of 128 bytes. A matrix's codes come first, then its scales.
 *
 * Scales   NVIDIA's 128x4 layout: each row block is a row of 512-byte atoms, each with four scales
 *          of 128 rows. All padding is zero.
 * Codes    row-major for the libraries. For our kernel a row block is [step][row][128 bytes], so
 *          that a load is contiguous, and one tensor map serves all groups whatever their K. */
#ifndef FP4_KERNELS_SM100_LAYOUT_H
#define FP4_KERNELS_SM100_LAYOUT_H

#include "kernels/backend.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    FP4_SM100_ROW_BLOCK_ROWS = 128,
    FP4_SM100_ROW_MULTIPLE = 16, /* to which a row block of tokens is padded */
    FP4_SM100_STEP = 256,
    FP4_SM100_LINE_BYTES = FP4_SM100_STEP / 2,
    FP4_SM100_ATOM_BYTES = 512,
    FP4_SM100_SHARED_BYTES = 227 << 10, /* that a block can have on a B200 or B300 */
    FP4_SM100_ROW_MAJOR = 0,            /* in place of a row block width */
};

/* The scales of one step of a row block. */
FP4_HOST_DEVICE int fp4_sm100_step_scale_bytes(fp4_format format)
{
    return FP4_SM100_ROW_BLOCK_ROWS * FP4_SM100_STEP / fp4_block_size(format);
}

/* Where a scale is among those of its row block. */
FP4_HOST_DEVICE int fp4_sm100_scale_at(int row, int block)
{
    return block / 4 * FP4_SM100_ATOM_BYTES + row % 32 * 16 + row / 32 * 4 + block % 4;
}

/* A K of zero gets a step too, whose sums are the zeros that the output needs. */
static inline int fp4_sm100_steps(int64_t k)
{
    return (int)fp4_max(fp4_ceil_div(k, FP4_SM100_STEP), 1);
}

typedef struct {
    int64_t codes, scales; /* offsets in the operand's memory */
    int64_t first_row;     /* in the matrix */
    int matrix;
    int factors;      /* the group whose factors it sets, or -1 */
    int rows, height; /* without and with padding */
    int steps;
    int row_pitch, step_pitch; /* bytes from a line to the next row's, and to the next step's */
} fp4_sm100_row_block;

/* What each side's sums of a group are multiplied by. The inputs' quantizer finds them. */
typedef struct __attribute__((aligned(16))) {
    float sides[2];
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
    int tokens, weights[2]; /* its first row blocks */
    int index;              /* among all groups */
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

/* Every Blackwell plan's state begins with this. */
typedef struct {
    fp4_sm100_list inputs, weights;
    int64_t factors_at; /* in the scratch, behind the inputs */
} fp4_sm100_lists;

/* The refusals that all Blackwell rows share. */
const char *fp4_sm100_refuses(const fp4_device *device, const fp4_problem *problem);

/* Cuts each group's tokens into row blocks of `width`, or lays both operands out
 * FP4_SM100_ROW_MAJOR. If the host lacks memory for that, `parts` is NULL. */
fp4_sm100_layout fp4_sm100_lay_out(const fp4_problem *problem, int width);

/* Sizes the plan's workspaces, and gives it a table that begins with `own_bytes` of zeros for the
 * caller to fill, unless the plan then lacks memory. */
fp4_sm100_lists fp4_sm100_start_plan(const fp4_sm100_layout *layout, int64_t own_bytes,
                                     fp4_plan *plan);

void fp4_sm100_layout_free(fp4_sm100_layout *layout);

#ifdef __cplusplus
}
#endif
#endif
