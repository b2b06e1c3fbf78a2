/* The cuda back end's kernels. */
#include "kernels/gpu/runtime.h"
#include "kernels/sm90/rows.h"

const fp4_kernel *const fp4_gpu_rows[] = {
    &fp4_sm90_nvfp4, &fp4_sm90_mxfp4, &fp4_sm90_mxfp4_bf16, &fp4_gpu_mma, &fp4_gpu_fma, nullptr,
};
