/* From accumulators to the output. A thread has one output column, so a warp stores neighbours,
 * whatever the alignment of the rows. */
#ifndef FP4_KERNELS_SM100_EPILOGUE_H
#define FP4_KERNELS_SM100_EPILOGUE_H

#include "kernels/sm100/pipeline.h"

/* Two warps reach each quarter of the lanes, and take its tokens in turns of 16. */
constexpr int FP4_SM100_STORE_WARPS = 8, FP4_SM100_TURN = 16;
static_assert(FP4_SM100_ROW_MULTIPLE % FP4_SM100_TURN == 0, "a turn lies within the accumulator");

/* A turn's values go down a column, of which only the first `rows` exist. */
template <fp4_type TYPE>
FP4_DEVICE void fp4_sm100_store_turn(void *output, int64_t at, int64_t pitch, int rows,
                                     const float *values)
{
#pragma unroll
    for (int i = 0; i < FP4_SM100_TURN; i++, at += pitch) {
        if (i >= rows) continue;
        if (TYPE == FP4_FP32)
            static_cast<float *>(output)[at] = values[i];
        else
            static_cast<uint16_t *>(output)[at] = uint16_t(fp4_pack_pair(TYPE, values[i], 0));
    }
}

FP4_DEVICE void fp4_sm100_read_turn(uint32_t sums, float factor, float *values)
{
    fp4_tensor_load16(sums, values);
#pragma unroll
    for (int i = 0; i < FP4_SM100_TURN; i++) values[i] *= factor;
}

FP4_DEVICE void fp4_sm100_gate_turn(fp4_activation activation, float *gate, const float *up)
{
#pragma unroll
    for (int i = 0; i < FP4_SM100_TURN; i++)
        gate[i] = gate[i] * fp4_fast_sigmoid(fp4_sigmoid_argument(activation, gate[i])) * up[i];
}

/* This warp's share of the 128 output columns that an n-block gives, or in a dual product both do.
 */
template <fp4_format FORMAT>
FP4_DEVICE void fp4_sm100_store_n_block(const fp4_sm100_arguments &args,
                                        const fp4_sm100_block<FORMAT> &block,
                                        const fp4_sm100_tile &tile, int warp, int n_block)
{
    const fp4_sm100_factors factors = args.factors[tile.group];
    const int first_lane = warp % 4 * FP4_WARP;
    const int column =
        n_block * FP4_SM100_ROW_BLOCK_ROWS + first_lane + int(threadIdx.x % FP4_WARP);
#pragma unroll 1
    for (int row = warp / 4 * FP4_SM100_TURN; row < tile.rows;
         row += FP4_SM100_STORE_WARPS / 4 * FP4_SM100_TURN) {
        const uint32_t within = fp4_sm100_tensor_address(first_lane, row);
        float values[FP4_SM100_TURN], up[FP4_SM100_TURN];
        fp4_sm100_read_turn(block.sums(n_block) + within, factors.sides[0], values);
        if (args.dual) {
            fp4_sm100_read_turn(block.sums(1) + within, factors.sides[1], up);
            fp4_sm100_gate_turn(args.activation, values, up);
        }
        const int64_t at = tile.output + int64_t{row} * tile.n + column;
        const int rows = column < tile.columns ? tile.rows - row : 0;
        if (args.output_type == FP4_BF16)
            fp4_sm100_store_turn<FP4_BF16>(args.output, at, tile.n, rows, values);
        else if (args.output_type == FP4_FP16)
            fp4_sm100_store_turn<FP4_FP16>(args.output, at, tile.n, rows, values);
        else
            fp4_sm100_store_turn<FP4_FP32>(args.output, at, tile.n, rows, values);
    }
}

template <fp4_format FORMAT>
FP4_DEVICE void fp4_sm100_store_tile(const fp4_sm100_arguments &args,
                                     fp4_sm100_block<FORMAT> &block, const fp4_sm100_tile &tile,
                                     int warp)
{
    block.buffers.await_full();
    fp4_tensor_fence_after_sync();
#pragma unroll 1
    for (int n_block = 0; n_block < (args.dual ? 1 : tile.n_blocks); n_block++)
        fp4_sm100_store_n_block(args, block, tile, warp, n_block);
    fp4_tensor_fence_before_sync();
    fp4_mbar_arrive(block.buffers.empty());
    block.buffers.advance();
}

#endif
