#include "kernels/sm100/libraries/cutlass/grouped.h"

using nvfp4 = cutlass::nv_float4_t<cutlass::float_e2m1_t>;

const fp4_cutlass_instance fp4_cutlass_nvfp4[2] = {
    fp4_cutlass_grouped<nvfp4, cutlass::gemm::KernelPtrArrayTmaWarpSpecialized1SmNvf4Sm100,
                        1>::INSTANCE,
    fp4_cutlass_grouped<nvfp4, cutlass::gemm::KernelPtrArrayTmaWarpSpecialized2SmNvf4Sm100,
                        2>::INSTANCE,
};
