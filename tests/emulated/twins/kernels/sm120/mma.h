/* On an H100 this takes the place of kernels/sm120/mma.h. Each lane fetches the two rows of each
 * operand that its four sums need. */
#ifndef FP4_KERNELS_SM120_MMA_H
#define FP4_KERNELS_SM120_MMA_H

#include "tests/emulated/rows.h"

inline namespace emulated
{

/* A row is with four neighbouring lanes, as one word from each half of K. */
FP4_DEVICE decoded_row fetch_row(fp4_format format, int first_lane, uint32_t low, uint32_t high,
                                 uint32_t scales, int scale_lane)
{
    uint32_t codes[8];
    for (int q = 0; q < 4; q++) {
        codes[q] = fp4_shuffle(low, first_lane + q);
        codes[4 + q] = fp4_shuffle(high, first_lane + q);
    }
    return decode_row(format, codes, fp4_shuffle(scales, scale_lane));
}

inline __device__ __noinline__ void fp4_scaled_mma(fp4_format format, float (&sums)[4],
                                                   const uint32_t (&a)[4], uint32_t a_scales,
                                                   const uint32_t *b, uint32_t b_scales)
{
    const int lane = int(threadIdx.x % FP4_WARP), own = lane / 4 * 4;
    decoded_row rows[2], columns[2];
    for (int i = 0; i < 2; i++) {
        const int theirs = (lane % 4 * 2 + i) * 4;
        rows[i] = fetch_row(format, own, a[i], a[2 + i], a_scales, own + i);
        columns[i] = fetch_row(format, theirs, b[0], b[1], b_scales, theirs);
    }
    for (int e = 0; e < 4; e++) sums[e] = add_product(sums[e], rows[e / 2], columns[e % 2]);
}

} // namespace emulated

#endif
