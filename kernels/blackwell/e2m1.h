/* The conversion to E2M1, which all Blackwell chips have. */
#ifndef FP4_KERNELS_BLACKWELL_E2M1_H
#define FP4_KERNELS_BLACKWELL_E2M1_H

#include "kernels/gpu/runtime.h"

/* Eight E2M1 codes, the first in the lowest nibble: to nearest even, at most 6, with every sign. */
FP4_DEVICE uint32_t fp4_to_e2m1x8(const float *y)
{
    uint32_t word;
    asm("{.reg .b8 b<4>;"
        "cvt.rn.satfinite.e2m1x2.f32 b0, %2, %1; cvt.rn.satfinite.e2m1x2.f32 b1, %4, %3;"
        "cvt.rn.satfinite.e2m1x2.f32 b2, %6, %5; cvt.rn.satfinite.e2m1x2.f32 b3, %8, %7;"
        "mov.b32 %0, {b0, b1, b2, b3};}"
        : "=r"(word)
        : "f"(y[0]), "f"(y[1]), "f"(y[2]), "f"(y[3]), "f"(y[4]), "f"(y[5]), "f"(y[6]), "f"(y[7]));
    return word;
}

#endif
