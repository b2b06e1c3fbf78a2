/* In the model this takes the place of kernels/sm120/mma.h, which describes each wrapper. */
#ifndef FP4_KERNELS_SM120_MMA_H
#define FP4_KERNELS_SM120_MMA_H

#include "kernels/gpu/runtime.h"

void fp4_scaled_mma(fp4_format format, float (&sums)[4], const uint32_t (&a)[4], uint32_t a_scales,
                    const uint32_t *b, uint32_t b_scales);

#endif
