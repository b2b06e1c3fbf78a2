/* The hip back end's baseline. */
#ifndef FP4_KERNELS_GPU_HIP_ROCBLAS_H
#define FP4_KERNELS_GPU_HIP_ROCBLAS_H

#include "kernels/gpu/runtime.h"

/* The problem in bf16 by rocBLAS, then NULL. */
extern const fp4_kernel *const fp4_gpu_baselines[];

/* Takes NULL too. */
void fp4_blas_close(fp4_blas *blas);

#endif
