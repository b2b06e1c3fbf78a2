/* The host's side of the sm90 kernels. */
#ifndef FP4_KERNELS_SM90_LAUNCH_H
#define FP4_KERNELS_SM90_LAUNCH_H

#include "kernels/gpu/runtime.h"

template <class Route>
struct fp4_sm90_packers {
    static void preload(const fp4_device *device, const fp4_problem *problem);
    static void weights(const fp4_call *call);
    static void tokens(const fp4_call *call);
};

struct fp4_sm90_shape {
    dim3 grid;
    unsigned threads, shared_bytes = 0, cluster = 1;
};

/* Queues a kernel that may start before the previous one has ended. It must call
 * fp4_pdl_wait() before it touches anything that an earlier kernel writes or reads. */
template <class... Parameters, class... Arguments>
void fp4_sm90_launch(const fp4_device *device, const char *doing, fp4_sm90_shape shape,
                     void (*kernel)(Parameters...), Arguments... arguments)
{
    cudaLaunchAttribute attributes[2] = {};
    attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[0].val.programmaticStreamSerializationAllowed = 1;
    attributes[1].id = cudaLaunchAttributeClusterDimension;
    attributes[1].val.clusterDim = {shape.cluster, 1, 1};
    const cudaLaunchConfig_t config = {shape.grid,         shape.threads,
                                       shape.shared_bytes, fp4_gpu_of(device).stream,
                                       attributes,         shape.cluster > 1 ? 2U : 1U};
    fp4_gpu_check(device, cudaLaunchKernelEx(&config, kernel, arguments...), doing);
}

#endif
