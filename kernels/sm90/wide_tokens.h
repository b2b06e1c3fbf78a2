/* A wide token is one whose MXFP4 scales span more binades than E5M2 has. No real activation has
 * been seen to, but the result must be exact all the same. Its line holds codes in place of values,
 * so what the tensor cores make of it is dropped, and its sums are done again here in integers.
 * That slows its own tile, and no other. */
#ifndef FP4_KERNELS_SM90_WIDE_TOKENS_H
#define FP4_KERNELS_SM90_WIDE_TOKENS_H

#include "kernels/sm90/tokens.h"

/* What a task multiplies, wherever that is. */
struct fp4_task_operands {
    const uint8_t *weights, *tokens;
    int64_t second_unit, k_block_bytes; /* to the second panel's weights, and to the next tokens */
    int phase_step;                     /* by which those are swizzled further */
    int k_blocks, token_count;
};

/* Four times the sum over eight pairs of codes, in the words that the FP8 path stores. */
FP4_DEVICE int fp4_dot_codes(uint32_t a, uint32_t b)
{
    uint32_t all = 0, negative = 0;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const uint32_t x = fp4_lookup4(0x03020100, 0x0C080604, (a & 0x77777777) >> 16 * half);
        const uint32_t y = fp4_lookup4(0x03020100, 0x0C080604, (b & 0x77777777) >> 16 * half);
        const uint32_t signs = fp4_lookup4((a ^ b) << (half ? 0 : 4), 0, 0xBA98);
        all = fp4_dot4(x, y, all);
        negative = fp4_dot4(x & signs, y, negative);
    }
    return int(all) - 2 * int(negative);
}

/* The sums of a thread's two rows of a panel, over the token's factor. */
FP4_DEVICE float2 fp4_sum_wide_token(const fp4_task_operands &task, int panel, int token,
                                     int thread)
{
    const uint8_t *unit = task.weights + panel * task.second_unit;
    const uint8_t *line = task.tokens + token * FP4_SM90_LINE_BYTES + thread % 4 * 4;
    int phase = token;
    const auto word = [&](int i) {
        return *reinterpret_cast<const uint32_t *>(line + (i ^ phase % 8) * 16);
    };
    float sums[2] = {};
#pragma unroll 1
    for (int k = 0; k < task.k_blocks; k++) {
        fp4_share<fp4_path_e5m2> share;
        share.load(unit, thread);
        int dots[2] = {};
#pragma unroll
        for (int i = 0; i < 8; i++) dots[i / 4] += fp4_dot_codes(word(i % 4), share.words[i]);
#pragma unroll
        for (int r = 0; r < 2; r++) {
            const float weight_scale = fp4_from_e8m0(127 - 13 + (share.scales >> 8 * r & 0xFF));
            sums[r] += float(dots[r]) * (0.25f / FP4_WIDE_TOKEN_FACTOR) * weight_scale *
                       fp4_from_e8m0(word(4));
        }
        unit += FP4_SM90_UNIT_BYTES(FP4_SM90_FP8), line += task.k_block_bytes,
            phase += task.phase_step;
    }
#pragma unroll
    for (int i = 0; i < 4; i++) sums[i % 2] += fp4_shuffle_xor(sums[i % 2], 1 + i / 2);
    return make_float2(sums[0], sums[1]);
}

template <class Sums>
FP4_DEVICE void fp4_redo_wide_tokens(const fp4_task_operands &task, const float *factors,
                                     int thread, Sums &sums)
{
#pragma unroll 1
    for (int item = 0; item < task.token_count * Sums::PANELS; item++) {
        const int token = item / Sums::PANELS, panel = item % Sums::PANELS;
        if (!(factors[token] < 0)) continue;
        const float2 own = fp4_sum_wide_token(task, panel, token, thread);
        const int place = panel * Sums::WIDEST + token - thread % 4 * 2;
#pragma unroll
        for (int p = 0; p < Sums::PANELS; p++)
#pragma unroll
            for (int i = 0; i < Sums::WIDEST / 2; i++)
                fp4_set_if(place == p * Sums::WIDEST + i / 4 * 8 + i % 2, sums.panel[p][i],
                           i & 2 ? own.y : own.x);
    }
}

#endif
