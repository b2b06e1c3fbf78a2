/* The thread that multiplies, and the warps that take its sums. Each function does one tile. */
#ifndef FP4_KERNELS_SM100_MAINLOOP_H
#define FP4_KERNELS_SM100_MAINLOOP_H

#include "kernels/blackwell/epilogue.h"
#include "kernels/sm100/descriptors.h"
#include "kernels/sm100/tcgen05.h"

namespace blackwell
{

/* Tensor memory is | sums: [buffer][token] | the weights' scales | the tokens' scales |. */
constexpr int TENSOR_COLUMNS = 512, ATOM_COLUMNS = 4, SCALE_COLUMNS = 4 * ATOM_COLUMNS;
constexpr int SUM_COLUMNS = TENSOR_COLUMNS - 3 * SCALE_COLUMNS;
static_assert(2 * FP4_SM100_DOUBLE_BUFFERED_WIDTH <= SUM_COLUMNS);

template <fp4_format FORMAT, bool PAIRED>
struct sm100_block : pipeline<FORMAT, PAIRED> {
    using base = pipeline<FORMAT, PAIRED>;
    using base::args, base::stages, base::rank;

    const int width = args.work.tiling.width;
    const int leader = rank & ~1; /* of a pair, which multiplies for both */
    ring buffers = {fp4_shared_address(base::shared.sums),
                    width <= FP4_SM100_DOUBLE_BUFFERED_WIDTH ? 2U : 1U};
    uint32_t tensor = 0;

    FP4_DEVICE uint32_t sums() const { return tensor + buffers.slot * width; }

    /* Each step overwrites the last one's scales. PTX promises only that a product waits for an
     * earlier copy, but CUTLASS too relies on a copy waiting for an earlier product. The atoms of
     * more than 128 tokens lie in twos. */
    FP4_DEVICE void copy_scales(uint32_t to, uint32_t from, int stride) const
    {
#pragma unroll
        for (int atom = 0; atom < fp4_bw_scale_bytes(FORMAT, 1) / FP4_BW_ATOM_BYTES; atom++)
            fp4_tensor_copy_atom<PAIRED>(to + atom * stride, fp4_sm100_atom_descriptor(from) +
                                                                 atom * FP4_BW_ATOM_BYTES / 16);
    }

    /* An atom has a row's scales for one product in NVFP4, and for two in MXFP4. */
    FP4_DEVICE void multiply_step(const tile &own, bool add) const
    {
        const uint32_t of_weights = tensor + SUM_COLUMNS, of_tokens = of_weights + SCALE_COLUMNS;
        const bool wide = PAIRED && own.height > FP4_BW_ROWS;
        const int stride = wide ? 2 * ATOM_COLUMNS : ATOM_COLUMNS;
        copy_scales(of_weights, base::weight_scales(), ATOM_COLUMNS);
        copy_scales(of_tokens, base::token_scales(), stride);
        if (wide)
            copy_scales(of_tokens + ATOM_COLUMNS,
                        base::token_scales() + fp4_bw_scale_bytes(FORMAT, FP4_BW_ROWS), stride);
#pragma unroll
        for (int k = 0; k < FP4_BW_STEP; k += FP4_BW_MMA_K) {
            const int scale = k / fp4_block_size(FORMAT), atom = scale / 4;
            fp4_tensor_mma<PAIRED>(
                FORMAT, sums(), fp4_sm100_codes_descriptor(base::weights()) + k / 32,
                fp4_sm100_codes_descriptor(base::tokens(own)) + k / 32,
                fp4_sm100_instruction(FORMAT, PAIRED, own.height, scale % 4),
                of_weights + atom * ATOM_COLUMNS, of_tokens + atom * stride, add || k > 0);
        }
    }

    /* A stage is free once every pair of the cluster is done with it, since all load for all. */
    FP4_DEVICE void multiply(const tile &own)
    {
        buffers.await_empty();
#pragma unroll 1
        for (int step = 0; step < own.steps; step++, stages.advance()) {
            stages.await_full();
            fp4_tensor_fence_after_sync();
            multiply_step(own, step > 0);
            fp4_tensor_commit<PAIRED>(stages.empty(), base::all_blocks());
        }
        fp4_tensor_commit<PAIRED>(buffers.full(), uint16_t(0b11 << leader));
        buffers.advance();
    }

    /* A copy can signal only the block that it lands in, so the second of a pair passes that on. */
    FP4_DEVICE void tell_leader(const tile &own)
    {
#pragma unroll 1
        for (int step = 0; step < own.steps; step++, stages.advance()) {
            stages.await_full();
            fp4_mbar_arrive_in(leader, stages.full());
        }
    }

    FP4_DEVICE void store(const tile &own, int warp)
    {
        const epilogue<FORMAT> end(args, own, warp);
        buffers.await_full();
        fp4_tensor_fence_after_sync();
#pragma unroll 1
        for (int token = first_token(warp); token < own.rows; token += TURN_STRIDE) {
            turn loaded;
            fp4_tensor_load(sums() + fp4_sm100_tensor_address(warp % QUARTERS * FP4_WARP, token),
                            loaded.at);
            end.take_turn(token, loaded);
        }
        fp4_tensor_fence_before_sync();
        if (PAIRED)
            fp4_mbar_arrive_in(leader, buffers.empty());
        else
            fp4_mbar_arrive(buffers.empty());
        buffers.advance();
        end.finish();
    }
};

} // namespace blackwell

#endif
