/* The cuda back end's kernels. */
#include "kernels/gpu/runtime.h"
#include "kernels/sm100/kernels.h"
#include "kernels/sm120/kernels.h"
#include "kernels/sm90/kernels.h"

// clang-format off
const fp4_kernel *const fp4_gpu_kernels[] = {
#ifdef FP4_HAVE_BLACKWELL
    &fp4_sm100_nvfp4, &fp4_sm100_mxfp4, &fp4_sm120_nvfp4, &fp4_sm120_mxfp4, &fp4_cublaslt_single,
#ifdef FP4_HAVE_CUTLASS
    &fp4_cutlass_2sm, &fp4_cutlass_1sm,
#endif
    &fp4_cublaslt_loop,
#endif
    FP4_SM90_KERNELS, &fp4_gpu_mma, &fp4_gpu_fma, nullptr,
};
// clang-format on
