/* How our kernels for Blackwell ("bw") keep their operands: just as a stage in shared memory has
 * them, so that a plain copy loads one.
 *
 * K is padded with zeros to whole steps of 256. One step of one row is a line of 128 bytes, whose
 * 16-byte pieces are swizzled. Scales are in NVIDIA's 512-byte atoms, each with four scales of 128
 * rows.
 *
 * Weights  [group][row block][step][128 lines, then their scales]
 * Tokens   [group][row block][step][scales, then lines]. A row block has up to `width` tokens, and
 *          its height is a multiple of 16. Rows that do not exist are never written. */
#ifndef FP4_KERNELS_BLACKWELL_LAYOUT_H
#define FP4_KERNELS_BLACKWELL_LAYOUT_H

#include "kernels/problem.h"

enum {
    FP4_BW_ROWS = 128, /* of a row block of weights, and of an atom */
    FP4_BW_TURN = 16,  /* tokens that a warp stores at once */
    FP4_BW_STEP = 256,
    FP4_BW_MMA_K = 64,
    FP4_BW_LINE_BYTES = FP4_BW_STEP / 2,
    FP4_BW_PIECE_BYTES = 16,
    FP4_BW_ATOM_BYTES = 512,
    FP4_BW_CODE_BYTES = FP4_BW_ROWS * FP4_BW_LINE_BYTES, /* of one step of weights */
};

/* A K of zero gets a step too, whose sums are the zeros that the output needs. */
FP4_HOST_DEVICE int fp4_bw_steps(int64_t k)
{
    return (int)fp4_max(fp4_ceil_div(k, FP4_BW_STEP), 1);
}

/* Of one step of so many rows. */
FP4_HOST_DEVICE int fp4_bw_scale_bytes(fp4_format format, int rows)
{
    const int each = format == FP4_NVFP4 ? 4 * FP4_BW_ATOM_BYTES : 2 * FP4_BW_ATOM_BYTES;
    return (rows + FP4_BW_ROWS - 1) / FP4_BW_ROWS * each;
}

FP4_HOST_DEVICE int fp4_bw_step_bytes(fp4_format format, int rows)
{
    return rows * FP4_BW_LINE_BYTES + fp4_bw_scale_bytes(format, rows);
}

/* Where a scale is among those of its 128 rows. */
FP4_HOST_DEVICE int fp4_bw_scale_at(int row, int block)
{
    return block / 4 * FP4_BW_ATOM_BYTES + row % 32 * 16 + row / 32 * 4 + block % 4;
}

/* Where a piece is among a step's lines: the tensor cores' 128-byte swizzle. */
FP4_HOST_DEVICE int fp4_bw_piece_at(int row, int piece)
{
    return row * FP4_BW_LINE_BYTES + (piece ^ row % 8) * FP4_BW_PIECE_BYTES;
}

/* A thread gets the sums of four weight rows that lie 8 apart. So the rows are dealt out such that
 * those are neighbours in the output, which it stores at once. In a dual product gate and up take
 * turns, and a row block has 64 of each. This gives a row's place in that order. */
FP4_HOST_DEVICE int fp4_bw_place_of_row(int row)
{
    return row / 32 * 32 + row % 8 * 4 + row % 32 / 8;
}

FP4_HOST_DEVICE int64_t fp4_bw_row_blocks(int64_t n, int sides)
{
    return fp4_ceil_div(n * sides, FP4_BW_ROWS);
}

FP4_HOST_DEVICE int64_t fp4_bw_weight_bytes(fp4_format format, const fp4_group *group, int sides)
{
    return fp4_bw_row_blocks(group->n, sides) * fp4_bw_steps(group->k) *
           fp4_bw_step_bytes(format, FP4_BW_ROWS);
}

/* Room for `rows` tokens in so many groups of one K, however they are shared out. */
FP4_HOST_DEVICE int64_t fp4_bw_token_bytes(fp4_format format, int width, int64_t k, int rows,
                                           int groups)
{
    const int64_t lines = (int64_t)(rows / FP4_BW_TURN + groups) * FP4_BW_TURN;
    return fp4_bw_steps(k) * (lines * FP4_BW_LINE_BYTES +
                              (int64_t)(rows / width + groups) * fp4_bw_scale_bytes(format, width));
}

#endif
