/* The kernels for RTX 50, RTX PRO and GB10. */
#ifndef FP4_KERNELS_SM120_KERNELS_H
#define FP4_KERNELS_SM120_KERNELS_H

#include "kernels/backend.h"

extern const fp4_kernel fp4_sm120_nvfp4, fp4_sm120_mxfp4;

#endif
