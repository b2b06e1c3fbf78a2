/* The hip back end's kernels. */
#include "kernels/gfx950/kernels.h"
#include "kernels/gpu/runtime.h"

const fp4_kernel *const fp4_gpu_kernels[] = {
    &fp4_gfx950_mxfp4, &fp4_gfx950_lds, &fp4_gfx950_direct, &fp4_gfx942_mxfp4, &fp4_gpu_mma,
    &fp4_gpu_fma,      nullptr,
};
