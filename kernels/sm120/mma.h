/* The one instruction that only sm_120 has. tests/model/sm100/ has a host twin of it, and
 * tests/emulated/ one for an H100. */
#ifndef FP4_KERNELS_SM120_MMA_H
#define FP4_KERNELS_SM120_MMA_H

#include "kernels/gpu/runtime.h"

#define FP4_SCALED_MMA(scales, type)                                                               \
    asm volatile("mma.sync.aligned.kind::mxf4nvf4.block_scale.scale_vec::" scales                  \
                 ".m16n8k64.row.col.f32.e2m1.e2m1.f32." type " {%0, %1, %2, %3},"                  \
                 "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}, {%10}, {0, 0}, {%11}, {0, 0};"     \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                      \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]),               \
                   "r"(a_scales), "r"(b_scales))

/* sums += a * b^T, with the lanes as in lanes.h. A row's scales are the lowest bytes of a word:
 * four in NVFP4, and two in MXFP4. The whole warp must call it. */
FP4_DEVICE void fp4_scaled_mma(fp4_format format, float (&sums)[4], const uint32_t (&a)[4],
                               uint32_t a_scales, const uint32_t *b, uint32_t b_scales)
{
    if (format == FP4_NVFP4)
        FP4_SCALED_MMA("4X", "ue4m3");
    else
        FP4_SCALED_MMA("2X", "ue8m0");
}

#undef FP4_SCALED_MMA

#endif
