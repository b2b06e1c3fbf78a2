/* In the model this takes the place of kernels/sm100/launch.h. */
#ifndef FP4_KERNELS_SM100_LAUNCH_H
#define FP4_KERNELS_SM100_LAUNCH_H

#include "kernels/sm100/layout.h"
#include "kernels/sm100/ptx.h"

struct fp4_sm90_shape {
    dim3 grid;
    unsigned threads, shared_bytes = 0;
};

template <class Kernel, class... Arguments>
void fp4_sm90_launch(const fp4_device *device, const char *doing, fp4_sm90_shape shape,
                     Kernel kernel, const Arguments &...arguments)
{
    fp4_model::launch_kernel(kernel, shape.grid, shape.threads, shape.shared_bytes,
                             fp4_gpu_of(device).stream, arguments...);
    fp4_gpu_launched(device, doing);
}

template <class Kernel>
void fp4_sm100_preload(const fp4_device *, Kernel)
{
}

fp4_tensor_map fp4_sm100_map_lines(const fp4_device *device, void *memory, int64_t lines,
                                   int box_lines);

#endif
