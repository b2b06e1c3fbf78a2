#include "kernels/sm100/libraries/cutlass/grouped.h"

using mxfp4 = cutlass::mx_float4_t<cutlass::float_e2m1_t>;

const fp4_cutlass_instance fp4_cutlass_mxfp4[2] = {
    fp4_cutlass_grouped<mxfp4, cutlass::gemm::KernelPtrArrayTmaWarpSpecialized1SmMxf4Sm100,
                        1>::INSTANCE,
    fp4_cutlass_grouped<mxfp4, cutlass::gemm::KernelPtrArrayTmaWarpSpecialized2SmMxf4Sm100,
                        2>::INSTANCE,
};
