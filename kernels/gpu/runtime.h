/* One spelling for the CUDA and HIP runtimes, and the state that the GPU back end's files share. */
#ifndef FP4_KERNELS_GPU_RUNTIME_H
#define FP4_KERNELS_GPU_RUNTIME_H

#ifdef __HIP__
#include <hip/hip_runtime.h>
#define FP4_GPU(name) hip##name
#define FP4_GPU_BACKEND "hip"
#define fp4_gpu_alloc_pinned hipHostMalloc
#define fp4_gpu_free_pinned hipHostFree
using fp4_gpu_properties = hipDeviceProp_t;
#else
#include <cuda_runtime.h>
#define FP4_GPU(name) cuda##name
#define FP4_GPU_BACKEND "cuda"
#define fp4_gpu_alloc_pinned cudaMallocHost
#define fp4_gpu_free_pinned cudaFreeHost
using fp4_gpu_properties = cudaDeviceProp;
#endif

#include "kernels/backend.h"

#define FP4_DEVICE __device__ __forceinline__

using fp4_gpu_error = FP4_GPU(Error_t);
using fp4_gpu_stream = FP4_GPU(Stream_t);
using fp4_gpu_event = FP4_GPU(Event_t);

struct fp4_gpu {
    int index;
    fp4_gpu_stream stream; /* all queued work goes here */
    fp4_error failure;     /* the first since the last finish(); empty if there was none */
    struct fp4_blas *blas; /* made when a baseline first needs it */
    char architecture[16]; /* HIP's name for the target; empty under CUDA */
};

inline fp4_gpu &fp4_gpu_of(const fp4_device *device)
{
    return *static_cast<fp4_gpu *>(device->state);
}

/* Whether the device is AMD's `architecture`, as in "gfx90a". The capability does not tell. */
inline bool fp4_gpu_is(const fp4_device *device, const char *architecture)
{
    return strcmp(fp4_gpu_of(device).architecture, architecture) == 0;
}

/* Remembers a failure for finish(). True if there was none. */
bool fp4_gpu_check(const fp4_device *device, fp4_gpu_error result, const char *doing);

/* Checks the launch that was just made. */
inline void fp4_gpu_launched(const fp4_device *device, const char *kernel)
{
    fp4_gpu_check(device, FP4_GPU(GetLastError)(), kernel);
}

/* Queues a kernel with no dynamic shared memory. `name` is for the message if that fails. */
template <class... Parameters, class... Arguments>
void fp4_gpu_launch(const fp4_device *device, const char *name, void (*kernel)(Parameters...),
                    dim3 grid, int threads, const Arguments &...arguments)
{
    const fp4_gpu_stream stream = fp4_gpu_of(device).stream;
#ifdef FP4_MODEL
    fp4_model::launch_kernel(kernel, grid, threads, 0, stream, arguments...);
#else
    kernel<<<grid, threads, 0, stream>>>(arguments...);
#endif
    fp4_gpu_launched(device, name);
}

/* Loads a kernel's code now, which the runtime would otherwise do during its first, timed, use. */
template <class Kernel>
void fp4_gpu_preload(const fp4_device *device, Kernel kernel)
{
    FP4_GPU(FuncAttributes) attributes;
    fp4_gpu_check(device, FP4_GPU(FuncGetAttributes)(&attributes, (const void *)kernel),
                  "loading a kernel");
}

/* A grid with a row of blocks for each of `lists`, whose blocks stride over up to `items`. */
inline dim3 fp4_gpu_grid(const fp4_device *device, int64_t items, int lists)
{
    const int64_t most = fp4_ceil_div(device->processors * int64_t{256}, fp4_max(lists, 1));
    return {unsigned(fp4_max(fp4_min(items, most), 1)), unsigned(fp4_max(lists, 1))};
}

/* Portable kernels call 32 neighbouring threads a warp. On AMD that is half of a wave. */
constexpr int FP4_WARP = 32;

/* The value of the lanes whose number differs in the bits of `mask`. All 32 must call it. */
template <class T>
FP4_DEVICE T fp4_shuffle_xor(T value, int mask)
{
#ifdef __HIP__
    return __shfl_xor(value, mask, FP4_WARP);
#else
    return __shfl_xor_sync(~0U, value, mask);
#endif
}

void fp4_gpu_preload_quantizers(const fp4_device *device);
void fp4_gpu_scan(const fp4_device *device, const fp4_operand *operand);
void fp4_gpu_quantize(const fp4_device *device, const fp4_operand *operand, fp4_format format,
                      uint8_t *out);
void fp4_gpu_scan_rotated(const fp4_device *device, const fp4_operand *operand, int hadamard,
                          fp4_range *ranges);
void fp4_gpu_convert(const fp4_device *device, const fp4_operand *from, const fp4_operand *to,
                     fp4_rule rule, int hadamard);
void fp4_gpu_measure(const fp4_device *device, const fp4_operand *from, const fp4_operand *to,
                     int hadamard, fp4_errors *rows);
void fp4_gpu_compare(const fp4_device *device, const float *exact, const void *got, fp4_type type,
                     int64_t count, int64_t columns, fp4_errors *rows);
void fp4_gpu_map(const fp4_device *device, const fp4_step *step);
fp4_status fp4_gpu_finish(const fp4_device *device, fp4_error *err);
fp4_status fp4_gpu_time(const fp4_device *device, const fp4_timed *work, double *samples_us,
                        fp4_error *err);

/* Each vendor has its own file for these: the kernels, fastest first, and the sensors. */
extern const fp4_kernel *const fp4_gpu_kernels[];
fp4_reading fp4_gpu_sense(const fp4_device *device);

/* Not const, or HIP would compile them for the device too. */
extern fp4_kernel fp4_gpu_mma, fp4_gpu_fma, fp4_gpu_mixed;

#endif
