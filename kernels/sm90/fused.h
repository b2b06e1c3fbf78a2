/* The fused loop's quantizer. A block has one run, whose stages all fit in the ring, and its
 * multiplying warpgroups put the tokens there themselves. */
#ifndef FP4_KERNELS_SM90_FUSED_H
#define FP4_KERNELS_SM90_FUSED_H

#include "kernels/sm90/epilogue_smem.h"
#include "kernels/sm90/stored.h"

template <class Route>
FP4_DEVICE void fp4_quantize_own_tokens(const fp4_sm90_arguments &args, const fp4_sm90_run &run,
                                        int thread, uint8_t *ring, fp4_desk *desks)
{
    const fp4_matrix matrix = {.values = run.input, .rows = run.token_count, .k = run.k};
    const int lanes = fp4_sm90_fused_lanes(run.stages), lane = thread & (lanes - 1),
              slab = lane / 4;
    const int shift = __ffs(lanes) - 1, step = FP4_SM90_CONSUMERS >> shift, width = run.width;
    uint8_t *to = ring + slab / 2 * args.stage_bytes + 2 * FP4_SM90_UNIT_BYTES(Route::ROUTE) +
                  slab % 2 * width * FP4_SM90_SLAB_BYTES;
    const int column = slab < 2 * run.stages ? run.first_k + lane * Route::PIECE : run.k;
    fp4_vector<Route::PIECE> piece, next;
    next.load(matrix, thread >> shift, column);
#pragma unroll 1
    for (int token = thread >> shift; token < width; token += step) {
        piece = next;
        if (token + step < width) next.load(matrix, token + step, column);
        uint32_t bits = piece.template block_amax<Route::PIECE>();
#pragma unroll
        for (int mask = 1; mask < 32; mask *= 2)
            bits = max(bits, fp4_shuffle_xor(bits, mask & (lanes - 1)));
        const float amax = fp4_from_bf16(bits);
        if (lane < 2) desks[lane].token_factors[token] = Route::factor(1, amax);
        fp4_write_token<Route>({piece, 1, amax}, slab < 2 * run.stages,
                               to + token * FP4_SM90_SLAB_BYTES, token % 8);
    }
    fp4_publish_to_wgmma();
    fp4_consumers_sync();
}

/* Each part of a tile finds its own maxima, so its factors must go in before the parts are joined.
 */
template <class Sums>
FP4_DEVICE void fp4_apply_token_factors(const fp4_desk &desk, int thread, Sums &sums)
{
#pragma unroll
    for (int i = 0; i < Sums::WIDEST / 2; i++)
        sums.panel[0][i] *= desk.token_factors[i / 4 * 8 + thread % 4 * 2 + i % 2];
}

#endif
