/* Which lane gives what to the block-scaled mma.sync of 16 rows by 8 by 64 of K. */
#ifndef FP4_KERNELS_SM120_LANES_H
#define FP4_KERNELS_SM120_LANES_H

#include "quant/number.h"

/* What a lane points ldmatrix to: a row among 16, and one of the product's two pieces of K. */
struct fp4_sm120_piece {
    int row, piece;
};

/* The four words are then those of operand a. */
FP4_HOST_DEVICE fp4_sm120_piece fp4_sm120_weight_piece(int lane)
{
    return {lane % 16, lane / 16};
}

/* The first two words are then operand b for tokens 0 to 7, and the others for 8 to 15. */
FP4_HOST_DEVICE fp4_sm120_piece fp4_sm120_token_piece(int lane)
{
    return {lane % 8 + lane / 16 * 8, lane / 8 % 2};
}

/* The rows whose scales a lane holds. */
FP4_HOST_DEVICE int fp4_sm120_weight_scale_row(int lane)
{
    return lane % 2 * 8 + lane / 4;
}

FP4_HOST_DEVICE int fp4_sm120_token_scale_row(int lane)
{
    return lane / 4;
}

#endif
