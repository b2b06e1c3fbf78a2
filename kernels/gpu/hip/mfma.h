/* The 16-bit matrix instruction that gfx90a, gfx942 and gfx950 all have. */
#ifndef FP4_KERNELS_GPU_HIP_MFMA_H
#define FP4_KERNELS_GPU_HIP_MFMA_H

#include "kernels/gpu/hip/vectors.h"

#if defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__) || defined(FP4_MODEL)
#define FP4_HAS_MFMA

/* v_mfma_f32_16x16x16_bf16 (CDNA4 ISA, 7.1.4): sums += a * b^T. Lane 16 q + r gives columns 4 q to
 * 4 q + 3 of row r of each, and has rows 4 q to 4 q + 3 of a by row r of b. */
FP4_DEVICE void fp4_mfma_bf16(fp4_f32x4 &sums, fp4_u32x2 a, fp4_u32x2 b)
{
    sums = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(
        __builtin_bit_cast(fp4_i16x4, a), __builtin_bit_cast(fp4_i16x4, b), sums, 0, 0, 0);
}
#endif

#endif
