/* The kernels for H100 and H200, fastest first. */
#ifndef FP4_KERNELS_SM90_KERNELS_H
#define FP4_KERNELS_SM90_KERNELS_H

#include "kernels/backend.h"

extern const fp4_kernel fp4_sm90_nvfp4, fp4_sm90_mxfp4, fp4_sm90_mxfp4_bf16;
extern const fp4_kernel fp4_sm90_mxfp4_a8, fp4_sm90_nvfp4_a16, fp4_sm90_mxfp4_a16;

/* Fastest first. */
#define FP4_SM90_KERNELS                                                                           \
    &fp4_sm90_nvfp4, &fp4_sm90_mxfp4, &fp4_sm90_mxfp4_bf16, &fp4_sm90_mxfp4_a8,                    \
        &fp4_sm90_nvfp4_a16, &fp4_sm90_mxfp4_a16

#endif
