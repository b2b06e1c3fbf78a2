/* A consumer thread's registers: its accumulators, and its weights as wgmma's operands. */
#ifndef FP4_KERNELS_SM90_FRAGMENTS_H
#define FP4_KERNELS_SM90_FRAGMENTS_H

#include "kernels/sm90/formats.h"

/* Every width uses the front of the same registers, so one epilogue serves all. Value 4 i + 2 r + j
 * of a panel is the thread's row r at token 8 i + 2 (thread % 4) + j. */
template <int MOST_TOKENS, bool TALL>
struct fp4_accumulators {
    static constexpr int PANELS = TALL ? 2 : 1, WIDEST = MOST_TOKENS;
    float panel[PANELS][WIDEST / 2];
};

/* One panel of one k-block, as the register operands of four wgmmas. */
template <class Path>
struct fp4_fragments {
    uint32_t step[4][4];

    FP4_DEVICE void decode(const fp4_share<Path> &share, fp4_scale_decoder how)
    {
#pragma unroll
        for (int row = 0; row < 2; row++) {
            uint32_t decoded[8];
            Path::decode(share.words + row * Path::VECTOR / 8, share.scales, row, how, decoded);
#pragma unroll
            for (int i = 0; i < 8; i++) step[i / 2][row + i % 2 * 2] = decoded[i];
        }
    }

    template <int WIDTH, int ADD>
    FP4_DEVICE void multiply(float *sums, uint64_t tokens) const
    {
        fp4_wgmma_fence();
        Path::template wgmma<WIDTH, ADD>(sums, step[0], tokens);
#pragma unroll
        for (int i = 1; i < 4; i++) Path::template wgmma<WIDTH, 1>(sums, step[i], tokens + 2 * i);
        fp4_wgmma_commit();
    }
};

/* FP8 tensor cores keep about 14 bits of their running sum, so over all of K it would be 5 % off on
 * data of one sign. They sum one k-block, and this promotes it to fp32. */
template <int COUNT>
FP4_DEVICE void fp4_promote(float *sums, float *more)
{
    fp4_pin<COUNT>(more);
#pragma unroll
    for (int i = 0; i < COUNT; i++) sums[i] += more[i];
}

#endif
