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
    bool has_pdl;          /* the portable kernels, as built for this device, wait as PDL needs */
    struct fp4_blas *blas; /* made when a baseline first needs it */
    struct fp4_solver *solver; /* kept between two fits */
    char architecture[16];     /* HIP's name for the target; empty under CUDA */
};

inline fp4_gpu_stream fp4_stream_of(const fp4_queue *queue)
{
    return static_cast<fp4_gpu_stream>(queue->stream);
}

inline fp4_gpu &fp4_gpu_of(const fp4_device *device)
{
    return *static_cast<fp4_gpu *>(device->state);
}

/* Whether the device is AMD's `architecture`, as in "gfx90a". The capability does not tell. */
inline bool fp4_gpu_is(const fp4_device *device, const char *architecture)
{
    return strcmp(fp4_gpu_of(device).architecture, architecture) == 0;
}

/* Keeps a failure for finish(). True if there was none. */
bool fp4_gpu_check(fp4_queue *queue, fp4_gpu_error result, const char *doing);

/* Queues a kernel with no dynamic shared memory. `name` is for the message if that fails. */
template <class... Parameters, class... Arguments>
void fp4_gpu_launch(fp4_queue *queue, const char *name, void (*kernel)(Parameters...), dim3 grid,
                    int threads, const Arguments &...arguments)
{
#ifdef FP4_MODEL
    fp4_model::launch_kernel(kernel, grid, threads, 0, 1, fp4_stream_of(queue), arguments...);
#else
    kernel<<<grid, threads, 0, fp4_stream_of(queue)>>>(arguments...);
#endif
    queue->launches++;
    fp4_gpu_check(queue, FP4_GPU(GetLastError)(), name);
}

struct fp4_launch_shape {
    dim3 grid;
    unsigned threads, shared_bytes = 0;
    unsigned cluster = 1; /* neighbouring blocks that run together; from sm_90 on */
};

/* Queues a kernel with programmatic dependent launch (PDL), where the device has that: it may start
 * before the previous kernel has ended. Every block must call fp4_pdl_wait(), and do so before it
 * touches anything that earlier work writes or reads. */
template <class... Parameters, class... Arguments>
void fp4_gpu_launch_pdl(fp4_queue *queue, const char *name, void (*kernel)(Parameters...),
                        fp4_launch_shape shape, const Arguments &...arguments)
{
#if defined(FP4_MODEL)
    fp4_model::launch_kernel(kernel, shape.grid, shape.threads, shape.shared_bytes, shape.cluster,
                             fp4_stream_of(queue), arguments...);
    queue->launches++;
    fp4_gpu_check(queue, FP4_GPU(GetLastError)(), name);
#elif defined(__HIP__)
    fp4_gpu_launch(queue, name, kernel, shape.grid, int(shape.threads), arguments...);
#else
    cudaLaunchAttribute wishes[2] = {};
    cudaLaunchConfig_t config = {shape.grid, shape.threads, shape.shared_bytes,
                                 fp4_stream_of(queue), wishes};
    if (fp4_gpu_of(queue->device).has_pdl) {
        wishes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
        wishes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
    }
    if (shape.cluster > 1) {
        wishes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
        wishes[config.numAttrs++].val.clusterDim = {shape.cluster, 1, 1};
    }
    queue->launches++;
    fp4_gpu_check(queue, cudaLaunchKernelEx(&config, kernel, arguments...), name);
#endif
}

/* AMD keeps what all lanes agree on in some 100 scalar registers, which a few matrices' addresses
 * overflow. What is derived from the result of this goes to the vector registers instead. */
template <class Scalar>
FP4_DEVICE Scalar fp4_per_lane(Scalar value)
{
#ifdef __HIP_DEVICE_COMPILE__
    asm("" : "+v"(value));
#endif
    return value;
}

/* Until this returns, the stream's previous kernel may still be running. */
FP4_DEVICE void fp4_pdl_wait()
{
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" : : : "memory");
#elif defined(FP4_MODEL)
    fp4_model::await_previous_launch();
#endif
}

/* Lets the stream's next kernel start, once all blocks have said so, as room comes free. */
FP4_DEVICE void fp4_pdl_trigger()
{
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" : : : "memory");
#endif
}

/* Loads a kernel's code now. The runtime would otherwise do that during its first use, which
 * allocates, may wait, and may be timed. */
template <class Kernel>
FP4_GPU(FuncAttributes)
fp4_gpu_preload(fp4_queue *queue, Kernel kernel)
{
    FP4_GPU(FuncAttributes) attributes = {};
    fp4_gpu_check(queue, FP4_GPU(FuncGetAttributes)(&attributes, (const void *)kernel),
                  "loading a kernel");
    return attributes;
}

/* Loads it too, and lets it have so much dynamic shared memory. Only CUDA has to be asked. */
template <class Kernel>
void fp4_gpu_allow_shared(fp4_queue *queue, Kernel kernel, int bytes)
{
#if !defined(FP4_MODEL) && !defined(__HIP__)
    fp4_gpu_check(queue,
                  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
                  "loading a kernel");
#endif
}

/* A grid with a row of blocks for each of `lists`, whose blocks stride over up to `items`. */
inline dim3 fp4_gpu_grid(const fp4_device *device, int64_t items, int lists)
{
    const int64_t most = fp4_ceil_div(device->processors * int64_t{256}, fp4_max(lists, 1));
    return {unsigned(fp4_max(fp4_min(items, most), 1)), unsigned(fp4_max(lists, 1))};
}

/* Portable kernels call 32 neighbouring threads a warp. On AMD that is half of a wave. */
constexpr int FP4_WARP = 32, FP4_MOST_WARPS = 1024 / FP4_WARP;

/* The value of the lane whose number differs in the bits of `mask`. All 32 must call it. */
template <class T>
FP4_DEVICE T fp4_shuffle_xor(T value, int mask)
{
#ifdef __HIP__
    return __shfl_xor(value, mask, FP4_WARP);
#else
    return __shfl_xor_sync(~0U, value, mask);
#endif
}

/* A bit for each lane of the warp that says yes. All 32 must call it. */
FP4_DEVICE uint32_t fp4_ballot(bool yes)
{
#if defined(FP4_MODEL)
    return fp4_model::ballot(yes);
#elif defined(__HIP__)
    return uint32_t(__ballot(yes) >> (threadIdx.x % warpSize & FP4_WARP));
#else
    return __ballot_sync(~0U, yes);
#endif
}

/* Of all 32 lanes, for all of them. */
template <class T>
FP4_DEVICE T fp4_warp_sum(T value)
{
#pragma unroll
    for (int mask = 1; mask < FP4_WARP; mask *= 2) value += fp4_shuffle_xor(value, mask);
    return value;
}

FP4_DEVICE uint32_t fp4_warp_max(uint32_t value)
{
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    return __reduce_max_sync(~0U, value);
#else
#pragma unroll
    for (int mask = 1; mask < FP4_WARP; mask *= 2) value = max(value, fp4_shuffle_xor(value, mask));
    return value;
#endif
}

FP4_DEVICE uint32_t fp4_warp_or(uint32_t bits)
{
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    return __reduce_or_sync(~0U, bits);
#else
#pragma unroll
    for (int mask = 1; mask < FP4_WARP; mask *= 2) bits |= fp4_shuffle_xor(bits, mask);
    return bits;
#endif
}

FP4_DEVICE void fp4_raise(uint32_t *flags, uint32_t raised)
{
    if (flags && raised) atomicOr(flags, raised);
}

/* The back end's functions, as kernels/backend.h describes them. */
void fp4_gpu_route_and_scan(fp4_queue *queue, const fp4_router *router, const fp4_operand *operand,
                            int hadamard);
void fp4_gpu_reduce_scan(fp4_queue *queue, const fp4_operand *operand, bool sets, uint32_t *flags,
                         uint32_t wanted);
void fp4_gpu_convert(fp4_queue *queue, const fp4_operand *from, const fp4_operand *to,
                     int hadamard);
void fp4_gpu_combine(fp4_queue *queue, const fp4_combiner *combiner);
void fp4_gpu_address(fp4_queue *queue, const fp4_sender *sender);
void fp4_gpu_pack_records(fp4_queue *queue, const fp4_records *records, const fp4_sender *sender);
void fp4_gpu_unpack_records(fp4_queue *queue, const fp4_records *records, int32_t *ids,
                            float *weights);
void fp4_gpu_measure(fp4_queue *queue, const fp4_operand *from, const fp4_operand *to, int hadamard,
                     fp4_errors *rows);
void fp4_gpu_compare(fp4_queue *queue, const float *exact, const void *got, fp4_type type,
                     int64_t count, int64_t columns, fp4_errors *rows);
void fp4_gpu_map(fp4_queue *queue, const fp4_map *map);
fp4_status fp4_gpu_finish(fp4_queue *queue, fp4_error *err);
fp4_status fp4_gpu_time(fp4_queue *queue, const fp4_timed *work, double *samples_us,
                        fp4_error *err);

/* Load the kernels behind those that a layer's run may call. The first says whether they were built
 * with PDL's instructions. */
bool fp4_gpu_preload_combiner(fp4_queue *queue);
void fp4_gpu_preload_scans(fp4_queue *queue);
void fp4_gpu_preload_records(fp4_queue *queue);
void fp4_gpu_preload_converter(fp4_queue *queue, const fp4_operand *converted);

/* Each vendor has its own file for these: the kernels, fastest first, and the sensors. */
extern const fp4_kernel *const fp4_gpu_kernels[];
fp4_reading fp4_gpu_sense(const fp4_device *device);

/* Not const, or HIP would compile them for the device too. */
extern fp4_kernel fp4_gpu_mma, fp4_gpu_fma, fp4_gpu_mixed;

#endif
