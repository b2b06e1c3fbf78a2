/* The three threads that load and multiply. Each of these functions does one tile. */
#ifndef FP4_KERNELS_SM100_MAINLOOP_H
#define FP4_KERNELS_SM100_MAINLOOP_H

#include "kernels/sm100/pipeline.h"

/* A row block in device memory. */
struct fp4_sm100_source {
    const fp4_tensor_map *map;
    const uint8_t *operand;
    fp4_sm100_lines first;
    int height;
    uint64_t policy;
};

template <fp4_format FORMAT>
FP4_DEVICE void fp4_sm100_load_step(const fp4_sm100_block<FORMAT> &block, int row_block,
                                    const fp4_sm100_source &from, int step)
{
    constexpr int SCALE_BYTES = fp4_sm100_block<FORMAT>::SCALE_BYTES;
    const uint32_t full = block.stages.full();
    const uint8_t *scales = from.operand + int64_t{from.first.scales} * FP4_SM100_LINE_BYTES;
    fp4_copy_box(block.codes(row_block), from.map, 0, from.first.codes + step * from.height, full,
                 from.policy);
    fp4_copy_bytes(block.scales(row_block), scales + step * SCALE_BYTES, SCALE_BYTES, full,
                   from.policy);
}

template <fp4_format FORMAT>
FP4_DEVICE void fp4_sm100_load_tokens(const fp4_sm100_arguments &args,
                                      fp4_sm100_block<FORMAT> &block, const fp4_sm100_tile &tile)
{
    const fp4_sm100_source from = {&args.token_maps[tile.width / FP4_SM100_ROW_MULTIPLE - 1],
                                   args.tokens, tile.tokens, tile.width, fp4_cache_policy(true)};
#pragma unroll 1
    for (int step = 0; step < tile.steps; step++, block.stages.advance()) {
        block.stages.await_empty();
        fp4_mbar_expect(block.stages.full(), tile.width * FP4_SM100_LINE_BYTES + block.SCALE_BYTES);
        fp4_sm100_load_step(block, 0, from, step);
    }
}

template <fp4_format FORMAT>
FP4_DEVICE void fp4_sm100_load_weights(const fp4_sm100_arguments &args,
                                       fp4_sm100_block<FORMAT> &block, const fp4_sm100_tile &tile)
{
    const uint64_t policy = fp4_cache_policy(tile.shares_weights);
#pragma unroll 1
    for (int step = 0; step < tile.steps; step++, block.stages.advance()) {
        block.stages.await_empty();
        fp4_mbar_expect(block.stages.full(),
                        tile.n_blocks * (FP4_SM100_N_BLOCK_BYTES + block.SCALE_BYTES));
#pragma unroll
        for (int n_block = 0; n_block < 2; n_block++)
            if (n_block < tile.n_blocks)
                fp4_sm100_load_step(block, 1 + n_block,
                                    {&args.weight_map, args.weights, tile.weights[n_block],
                                     FP4_SM100_ROW_BLOCK_ROWS, policy},
                                    step);
    }
}

/* Each step overwrites the last one's scales. PTX promises only that a product waits for an earlier
 * copy, but CUTLASS too relies on a copy waiting for an earlier product. */
template <fp4_format FORMAT>
FP4_DEVICE void fp4_sm100_copy_scales(const fp4_sm100_block<FORMAT> &block, int row_block)
{
    const uint64_t first = fp4_sm100_atom_descriptor(block.scales(row_block));
#pragma unroll
    for (int atom = 0; atom < block.SCALE_BYTES / FP4_SM100_ATOM_BYTES; atom++)
        fp4_tensor_copy_atom(block.scale_columns(row_block) + 4 * atom,
                             first + atom * FP4_SM100_ATOM_BYTES / 16);
}

/* An atom has a row's scales for one product in NVFP4, and for two in MXFP4. */
template <fp4_format FORMAT>
FP4_DEVICE void fp4_sm100_multiply_step(const fp4_sm100_block<FORMAT> &block, int n_block,
                                        int width, bool add)
{
#pragma unroll
    for (int k = 0; k < FP4_SM100_STEP; k += FP4_SM100_MMA_K) {
        const int scale = k / fp4_block_size(FORMAT), column = scale / 4 * 4, byte = scale % 4;
        fp4_tensor_mma(FORMAT, block.sums(n_block),
                       fp4_sm100_codes_descriptor(block.codes(1 + n_block)) + k / 32,
                       fp4_sm100_codes_descriptor(block.codes(0)) + k / 32,
                       fp4_sm100_instruction(FORMAT, width, byte),
                       block.scale_columns(1 + n_block) + column, block.scale_columns(0) + column,
                       add || k > 0);
    }
}

template <fp4_format FORMAT>
FP4_DEVICE void fp4_sm100_multiply(fp4_sm100_block<FORMAT> &block, const fp4_sm100_tile &tile)
{
    block.buffers.await_empty();
#pragma unroll 1
    for (int step = 0; step < tile.steps; step++, block.stages.advance()) {
        block.stages.await_full();
        fp4_tensor_fence_after_sync();
#pragma unroll
        for (int row_block = 0; row_block <= 2; row_block++)
            if (row_block <= tile.n_blocks) fp4_sm100_copy_scales(block, row_block);
#pragma unroll
        for (int n_block = 0; n_block < 2; n_block++)
            if (n_block < tile.n_blocks)
                fp4_sm100_multiply_step(block, n_block, tile.width, step > 0);
        fp4_tensor_commit(block.stages.empty());
    }
    fp4_tensor_commit(block.buffers.full());
    block.buffers.advance();
}

#endif
