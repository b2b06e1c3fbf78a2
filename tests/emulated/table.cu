/* A cuda back end whose kernels are ours for Blackwell, on a Hopper. */
#include "kernels/gpu/runtime.h"
#include "kernels/sm100/kernels.h"
#include "kernels/sm120/kernels.h"

namespace
{

template <const fp4_kernel &ROW, int CAPABILITY>
const fp4_kernel *on_hopper()
{
    static fp4_kernel row = ROW;
    row.needs_trial = false;
    row.refuses = [](const fp4_device *device, const fp4_problem *problem) {
        fp4_device pretended = *device;
        pretended.capability = CAPABILITY;
        return device->capability == 90 ? ROW.refuses(&pretended, problem) : "it is for sm_90";
    };
    return &row;
}

} // namespace

const fp4_kernel *const fp4_gpu_kernels[] = {on_hopper<fp4_sm100_nvfp4, 100>(),
                                             on_hopper<fp4_sm100_mxfp4, 100>(),
                                             on_hopper<fp4_sm120_nvfp4, 120>(),
                                             on_hopper<fp4_sm120_mxfp4, 120>(),
                                             &fp4_gpu_mma,
                                             nullptr};
