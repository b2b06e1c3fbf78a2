/* The CUDA back end's baselines. */
#ifndef FP4_KERNELS_GPU_CUBLAS_H
#define FP4_KERNELS_GPU_CUBLAS_H

#include "kernels/gpu/runtime.h"

/* Every way that cuBLAS offers to do the problem in bf16, then NULL. */
extern const fp4_kernel *const fp4_gpu_baselines[];

/* Takes NULL too. */
void fp4_blas_close(fp4_blas *blas);

#endif
