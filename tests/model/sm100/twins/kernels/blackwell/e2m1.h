/* In the model this takes the place of kernels/blackwell/e2m1.h, which describes each wrapper. */
#ifndef FP4_KERNELS_BLACKWELL_E2M1_H
#define FP4_KERNELS_BLACKWELL_E2M1_H

#include "kernels/gpu/runtime.h"

uint32_t fp4_to_e2m1x8(const float *y);

#endif
