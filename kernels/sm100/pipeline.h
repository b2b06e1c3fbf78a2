/* What the warps of a block share: the arguments, the barriers, and the two rings. */
#ifndef FP4_KERNELS_SM100_PIPELINE_H
#define FP4_KERNELS_SM100_PIPELINE_H

#include "kernels/sm100/descriptors.h"
#include "kernels/sm100/plan.h"
#include "kernels/sm100/ptx.h"

struct fp4_sm100_arguments {
    fp4_tensor_map weight_map;
    fp4_tensor_map token_maps[FP4_SM100_WIDTHS]; /* a box is a row block's step, by width */
    const uint8_t *weights, *tokens;
    const fp4_sm100_factors *factors;
    void *output;
    const fp4_sm100_tile *tiles;
    int64_t tile_count;
    fp4_sm100_tiling tiling;
    bool dual;
    fp4_activation activation;
    fp4_type output_type;
};

/* A place in a ring whose slots each have two barriers: one that their producer completes, and one
 * that their consumer does. */
struct fp4_sm100_ring {
    static constexpr int SLOT_BYTES = 16;
    uint32_t barriers, slots;
    uint32_t slot = 0, phase = 0;

    FP4_DEVICE uint32_t full() const { return barriers + slot * SLOT_BYTES; }
    FP4_DEVICE uint32_t empty() const { return full() + 8; }
    FP4_DEVICE void await_full() const { fp4_mbar_await(full(), phase); }

    /* In the first round this asks for the phase before the first, which counts as over. */
    FP4_DEVICE void await_empty() const { fp4_mbar_await(empty(), phase ^ 1); }

    FP4_DEVICE void advance()
    {
        if (++slot == slots) slot = 0, phase ^= 1;
    }

    FP4_DEVICE void init(uint32_t producers, uint32_t consumers) const
    {
        for (fp4_sm100_ring at = *this; at.phase == 0; at.advance()) {
            fp4_mbar_init(at.full(), producers);
            fp4_mbar_init(at.empty(), consumers);
        }
    }
};

/* One thread's view of its block's memories. Row blocks are numbered: 0 the tokens, then the
 * n-blocks.
 *
 * Shared   | barriers | stage | ..., each | tokens | n-blocks | each row block's scales |
 * Tensor   | accumulators: [buffer][n-block][token] | each row block's scales | */
template <fp4_format FORMAT>
struct fp4_sm100_block {
    static constexpr int SCALE_BYTES = FORMAT == FP4_NVFP4 ? 2048 : 1024; /* of one step */
    static constexpr int STAGE_BARRIER_BYTES = FP4_SM100_MOST_STAGES * fp4_sm100_ring::SLOT_BYTES;
    static constexpr int BARRIER_BYTES = STAGE_BARRIER_BYTES + 2 * fp4_sm100_ring::SLOT_BYTES;
    static_assert(BARRIER_BYTES + 4 <= FP4_SM100_FRONT_BYTES);
    static_assert(FP4_SM100_ROW_MULTIPLE * FP4_SM100_LINE_BYTES % FP4_SM100_SWIZZLE_BYTES == 0 &&
                      SCALE_BYTES % FP4_SM100_SWIZZLE_BYTES == 0,
                  "every row block of every stage begins where the swizzle does");

    fp4_sm100_tiling tiling;
    uint32_t shared, tensor = 0;
    fp4_sm100_ring stages, buffers;

    FP4_DEVICE explicit fp4_sm100_block(const fp4_sm100_tiling &own)
        : tiling(own), shared(uint32_t(fp4_round_up(fp4_shared_start(), FP4_SM100_SWIZZLE_BYTES))),
          stages{shared, uint32_t(own.stages)}, buffers{shared + STAGE_BARRIER_BYTES,
                                                        uint32_t(own.buffers)}
    {
    }

    /* Where the allocation leaves the address of the tensor memory. */
    FP4_DEVICE uint32_t mailbox() const { return shared + BARRIER_BYTES; }

    FP4_DEVICE uint32_t codes(int row_block) const
    {
        const uint32_t stage = shared + FP4_SM100_FRONT_BYTES + stages.slot * tiling.stage_bytes;
        if (row_block == 0) return stage;
        return stage + tiling.width * FP4_SM100_LINE_BYTES +
               (row_block - 1) * FP4_SM100_N_BLOCK_BYTES;
    }

    FP4_DEVICE uint32_t scales(int row_block) const
    {
        return codes(1 + tiling.n_blocks) + row_block * SCALE_BYTES;
    }

    FP4_DEVICE uint32_t scale_columns(int row_block) const
    {
        return tensor + FP4_SM100_SUM_COLUMNS + row_block * FP4_SM100_SCALE_COLUMNS;
    }

    FP4_DEVICE uint32_t sums(int n_block) const
    {
        return tensor + (buffers.slot * tiling.n_blocks + n_block) * tiling.width;
    }
};

/* Calls work(tile) for each of this block's tiles, and fetches each while the last is at work. */
template <class Work>
FP4_DEVICE void fp4_sm100_each_tile(const fp4_sm100_arguments &args, Work work)
{
    fp4_sm100_tile next = args.tiles[blockIdx.x];
#pragma unroll 1
    for (int64_t index = blockIdx.x; index < args.tile_count; index += gridDim.x) {
        const fp4_sm100_tile tile = next;
        if (index + gridDim.x < args.tile_count) next = args.tiles[index + gridDim.x];
        work(tile);
    }
}

#endif
