/* The GPU back end's devices and memory. */
#include <stdio.h>
#include <stdlib.h>

#include "kernels/gpu/runtime.h"
#ifdef __HIP__
#include "kernels/gpu/hip/device.h"
#include "kernels/gpu/hip/rocblas.h"
#else
#include <nvtx3/nvToolsExt.h>

#include "kernels/gpu/cuda/cublas.h"
#endif
#ifdef FP4_HAVE_CUSOLVER
#include "kernels/gpu/cuda/solver.h"
#endif

namespace
{

fp4_status fail(const fp4_device *device, fp4_gpu_error result, const char *doing, fp4_error *err)
{
    return fp4_fail(err, FP4_ERR_DEVICE, "GPU %d (%s) failed in %s: %s", device->index,
                    device->uuid[0] ? device->uuid : "not yet identified", doing,
                    FP4_GPU(GetErrorString)(result));
}

int select_device(int index)
{
    int before = index;
    if (FP4_GPU(GetDevice)(&before) || FP4_GPU(SetDevice)(index)) (void)FP4_GPU(GetLastError)();
    return before;
}

/* The current device belongs to the thread, and any thread may call in. */
fp4_gpu_error enter(const fp4_device *device)
{
    return FP4_GPU(SetDevice)(device->index);
}

int count_devices(fp4_error *why)
{
    int count = 0;
    const fp4_gpu_error result = FP4_GPU(GetDeviceCount)(&count);
#ifdef __HIP__
    if (!result && !fp4_hip_has_code_for(count, why)) return 0;
#endif
    if (result == FP4_GPU(Success) && count > 0) return count;
    fp4_error_set(why, "%s", result ? FP4_GPU(GetErrorString)(result) : "it has no device");
#ifdef __HIP__
    if (result == hipErrorNoDevice) fp4_error_set(why, "it has no device"); /* plainer than HIP's */
#endif
    return 0;
}

void write_uuid(int index, const fp4_gpu_properties &properties, char *text)
{
#ifdef __HIP__
    fp4_hip_write_uuid(index, properties, text);
#else
    text += sprintf(text, "GPU");
    for (int i = 0; i < 16; i++) {
        const bool dash = i == 0 || (i >= 4 && i <= 10 && i % 2 == 0);
        text += sprintf(text, dash ? "-%02x" : "%02x", uint8_t(properties.uuid.bytes[i]));
    }
#endif
}

void identify(int index, char uuid[48])
{
    fp4_gpu_properties properties;
    uuid[0] = 0;
    if (FP4_GPU(GetDeviceProperties)(&properties, index))
        (void)FP4_GPU(GetLastError)();
    else
        write_uuid(index, properties, uuid);
}

void describe(fp4_queue *queue, const fp4_gpu_properties &properties, fp4_device *device)
{
    int driver = 0, runtime = 0;
    fp4_gpu_check(queue, FP4_GPU(DriverGetVersion)(&driver), "starting");
    fp4_gpu_check(queue, FP4_GPU(RuntimeGetVersion)(&runtime), "starting");
    snprintf(device->name, sizeof device->name, "%.95s", properties.name);
    snprintf(device->pci, sizeof device->pci, "%04x:%02x:%02x.0", properties.pciDomainID,
             properties.pciBusID, properties.pciDeviceID);
    snprintf(device->driver, sizeof device->driver, "%s driver %d, runtime %d", FP4_GPU_BACKEND,
             driver, runtime);
    write_uuid(device->index, properties, device->uuid);
    device->capability = properties.major * 10 + properties.minor;
    device->processors = properties.multiProcessorCount;
    device->memory_bytes = int64_t(properties.totalGlobalMem);
    device->cache_bytes = properties.l2CacheSize;
#ifdef __HIP__
    fp4_hip_describe(properties, device);
#else
    device->shared_bytes = int64_t(properties.sharedMemPerBlockOptin);
#endif
}

fp4_status open_device(int index, int, fp4_device *device, fp4_error *err)
{
    device->state = calloc(1, sizeof(fp4_gpu));
    if (!device->state) return fp4_fail(err, FP4_ERR_MEMORY, "out of host memory");
    fp4_gpu_properties properties;
    fp4_gpu_stream stream = nullptr;
    fp4_gpu_error result = enter(device);
    if (!result) result = FP4_GPU(GetDeviceProperties)(&properties, index);
    if (!result) result = FP4_GPU(StreamCreateWithFlags)(&stream, FP4_GPU(StreamNonBlocking));
    if (result) return fail(device, result, "starting", err);
    fp4_queue queue = {device, device->stream = stream};
    describe(&queue, properties, device);
    fp4_gpu_preload_scans(&queue);
    fp4_gpu_preload_records(&queue);
    fp4_gpu_of(device).has_pdl = fp4_gpu_preload_combiner(&queue);
    return fp4_gpu_finish(&queue, err);
}

void close_device(fp4_device *device)
{
    if (device->state) fp4_blas_close(fp4_gpu_of(device).blas);
#ifdef FP4_HAVE_CUSOLVER
    if (device->state) fp4_solver_close(fp4_gpu_of(device).solver);
#endif
    if (device->stream) (void)FP4_GPU(StreamDestroy)(static_cast<fp4_gpu_stream>(device->stream));
    free(device->state);
}

int64_t free_bytes(const fp4_device *device)
{
    size_t unused = 0, total = 0;
    if (enter(device) || FP4_GPU(MemGetInfo)(&unused, &total)) return device->memory_bytes;
    return int64_t(unused);
}

/* A refusal would linger as the thread's last error, and be blamed on its next launch. */
void *or_null(fp4_gpu_error result, void *const *memory)
{
    if (result) (void)FP4_GPU(GetLastError)();
    return result ? nullptr : *memory;
}

void *alloc(const fp4_device *device, size_t bytes)
{
    void *memory = nullptr;
    return enter(device) ? nullptr : or_null(FP4_GPU(Malloc)(&memory, bytes), &memory);
}

void release(const fp4_device *device, void *memory)
{
    if (!enter(device)) (void)FP4_GPU(Free)(memory);
}

void *alloc_staging(const fp4_device *device, size_t bytes)
{
    void *memory = nullptr;
    return enter(device) ? nullptr : or_null(fp4_gpu_alloc_pinned(&memory, bytes), &memory);
}

void release_staging(const fp4_device *device, void *memory)
{
    if (!enter(device)) (void)fp4_gpu_free_pinned(memory);
}

/* On the calling thread's own stream, so that transfers overlap each other and the queued work. */
template <FP4_GPU(MemcpyKind) KIND>
fp4_status start_transfer(const fp4_device *device, void *to, const void *from, size_t bytes,
                          fp4_error *err)
{
    fp4_gpu_error result = enter(device);
    if (!result) result = FP4_GPU(MemcpyAsync)(to, from, bytes, KIND, FP4_GPU(StreamPerThread));
    return result ? fail(device, result, "a transfer", err) : FP4_OK;
}

fp4_status finish_transfer(const fp4_device *device, fp4_error *err)
{
    const fp4_gpu_error result = FP4_GPU(StreamSynchronize)(FP4_GPU(StreamPerThread));
    return result ? fail(device, result, "a transfer", err) : FP4_OK;
}

template <FP4_GPU(MemcpyKind) KIND>
fp4_status transfer(const fp4_device *device, void *to, const void *from, size_t bytes,
                    fp4_error *err)
{
    if (bytes == 0) return FP4_OK;
    const fp4_status status = start_transfer<KIND>(device, to, from, bytes, err);
    return status ? status : finish_transfer(device, err);
}

/* HIP does not pass over empty work while it captures a graph, so these two do. */
void fill(fp4_queue *queue, void *memory, int byte, size_t bytes)
{
    if (bytes == 0) return;
    fp4_gpu_check(queue, FP4_GPU(MemsetAsync)(memory, byte, bytes, fp4_stream_of(queue)),
                  "filling memory");
}

void copy(fp4_queue *queue, void *to, const void *from, size_t bytes)
{
    if (bytes == 0) return;
    const auto kind = FP4_GPU(MemcpyDeviceToDevice);
    fp4_gpu_check(queue, FP4_GPU(MemcpyAsync)(to, from, bytes, kind, fp4_stream_of(queue)),
                  "copying memory");
}

void begin_range(const char *name)
{
#ifndef __HIP__
    nvtxRangePushA(name);
#endif
}

void end_range()
{
#ifndef __HIP__
    nvtxRangePop();
#endif
}

} // namespace

bool fp4_gpu_check(fp4_queue *queue, fp4_gpu_error result, const char *doing)
{
    if (!result) return true;
    (void)FP4_GPU(GetLastError)(); /* or it would be blamed on the thread's next launch too */
    if (!queue->failure.text[0]) fail(queue->device, result, doing, &queue->failure);
    return false;
}

fp4_status fp4_gpu_finish(fp4_queue *queue, fp4_error *err)
{
    fp4_gpu_check(queue, FP4_GPU(StreamSynchronize)(fp4_stream_of(queue)), "queued work");
    if (!queue->failure.text[0]) return FP4_OK;
    *err = queue->failure;
    queue->failure.text[0] = 0;
    return FP4_ERR_DEVICE;
}

const fp4_backend *fp4_backend_table()
{
    static const fp4_backend table = {
        .abi = FP4_BACKEND_ABI,
        .name = FP4_GPU_BACKEND,
        .kernels = fp4_gpu_kernels,
        .baselines = fp4_gpu_baselines,
        .mixed = &fp4_gpu_mixed,
        .count = count_devices,
        .identify = identify,
        .select = select_device,
        .open = open_device,
        .close = close_device,
        .free_bytes = free_bytes,
        .sense = fp4_gpu_sense,
        .alloc = alloc,
        .release = release,
        .alloc_staging = alloc_staging,
        .release_staging = release_staging,
        .upload = transfer<FP4_GPU(MemcpyHostToDevice)>,
        .download = transfer<FP4_GPU(MemcpyDeviceToHost)>,
        .start_upload = start_transfer<FP4_GPU(MemcpyHostToDevice)>,
        .finish_upload = finish_transfer,
        .fill = fill,
        .copy = copy,
        .route_and_scan = fp4_gpu_route_and_scan,
        .reduce_scan = fp4_gpu_reduce_scan,
        .convert = fp4_gpu_convert,
        .combine = fp4_gpu_combine,
        .address = fp4_gpu_address,
        .pack_records = fp4_gpu_pack_records,
        .unpack_records = fp4_gpu_unpack_records,
        .map = fp4_gpu_map,
        .measure = fp4_gpu_measure,
        .compare = fp4_gpu_compare,
        .finish = fp4_gpu_finish,
        .begin_range = begin_range,
        .end_range = end_range,
        .time = fp4_gpu_time,
#ifdef FP4_HAVE_CUSOLVER
        .fit = fp4_cuda_fit,
#endif
    };
    return &table;
}
