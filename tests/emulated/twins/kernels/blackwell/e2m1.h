/* On an H100 this takes the place of kernels/blackwell/e2m1.h. */
#ifndef FP4_KERNELS_BLACKWELL_E2M1_H
#define FP4_KERNELS_BLACKWELL_E2M1_H

#include "kernels/gpu/runtime.h"

inline namespace emulated
{

FP4_DEVICE uint32_t fp4_to_e2m1x8(const float *y)
{
    uint32_t word = 0;
    for (int i = 0; i < 8; i++) word |= fp4_encode(FP4_MXFP4, y[i], 1) << 4 * i;
    return word;
}

} // namespace emulated

#endif
