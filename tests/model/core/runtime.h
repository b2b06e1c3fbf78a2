/* A stand-in for the part of the CUDA and HIP runtimes that both spell alike. API(name) gives the
 * vendor's prefix. Work is queued, and runs in the model only when the host waits for it. */
#ifndef FP4_TESTS_MODEL_CORE_RUNTIME_H
#define FP4_TESTS_MODEL_CORE_RUNTIME_H

#include "tests/model/core/language.h"

#ifdef __HIP__
#define API(name) hip##name
#else
#define API(name) cuda##name
#endif

namespace fp4_model
{

struct stream;
struct event;
struct graph;

/* What the runtime says of its devices, which are all alike. Tests may change it. */
struct hardware {
    const char *name, *architecture;
    int count, major, minor, processors, wave_width;
    size_t shared_bytes;
    int (*bus_of)(int index); /* if null, the index itself */
};

/* Each model defines this. */
extern hardware installed;

struct uuid {
    char bytes[16];
};

struct properties {
    char name[256], gcnArchName[256];
    fp4_model::uuid uuid;
    size_t totalGlobalMem, sharedMemPerBlock, sharedMemPerBlockOptin;
    int major, minor, multiProcessorCount, l2CacheSize, pciDomainID, pciBusID, pciDeviceID;
};

/* Returns the fault that has poisoned the runtime, or "", and mends it as a new process would. */
std::string take_fault();

/* Queues a launch, or sets the thread's last error. Its arguments are copied. */
void enqueue(stream *queue, const launch &what);

/* kernel<<<grid, block, shared_bytes, queue>>>(arguments...), in clusters of so many blocks. */
template <class... Parameters, class... Arguments>
void launch_kernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, size_t shared_bytes,
                   unsigned cluster, stream *queue, const Arguments &...arguments)
{
    const auto call = [kernel, ... copies = Parameters(arguments)] { kernel(copies...); };
    static_assert(sizeof call <= MOST_ARGUMENT_BYTES);
    const auto enter = [](const void *copy) { (*static_cast<decltype(&call)>(copy))(); };
    enqueue(queue, {grid, block, shared_bytes, installed.wave_width, enter, &call, sizeof call,
                    int(cluster)});
}

} // namespace fp4_model

enum API(Error_t) : uint16_t {
    API(Success) = 0,
    API(ErrorInvalidValue) = 1,
    API(ErrorMemoryAllocation) = 2,
    API(ErrorInvalidConfiguration) = 9,
    API(ErrorNoDevice) = 100,
    API(ErrorInvalidDevice) = 101,
    API(ErrorIllegalState) = 401,
    API(ErrorNotReady) = 600,
    API(ErrorLaunchFailure) = 719,
    API(ErrorStreamCaptureUnsupported) = 900,
};

enum API(MemcpyKind) : uint8_t {
    API(MemcpyHostToDevice) = 1,
    API(MemcpyDeviceToHost) = 2,
    API(MemcpyDeviceToDevice) = 3,
};

enum API(StreamCaptureMode) : uint8_t { API(StreamCaptureModeRelaxed) = 2 };

struct API(FuncAttributes) {
};

using API(Stream_t) = fp4_model::stream *;
using API(Event_t) = fp4_model::event *;
using API(Graph_t) = fp4_model::graph *;
using API(GraphExec_t) = const fp4_model::graph *;

constexpr unsigned API(StreamNonBlocking) = 1;
constexpr fp4_model::stream *API(StreamPerThread) = nullptr;

#define CALL(name, ...) [[nodiscard]] API(Error_t) API(name)(__VA_ARGS__)
const char *API(GetErrorString)(API(Error_t) error);
CALL(GetLastError);
CALL(GetDeviceCount, int *count);
CALL(GetDevice, int *index);
CALL(SetDevice, int index);
CALL(GetDeviceProperties, fp4_model::properties *properties, int index);
CALL(DriverGetVersion, int *version);
CALL(RuntimeGetVersion, int *version);
CALL(FuncGetAttributes, API(FuncAttributes) * attributes, const void *kernel);
CALL(MemGetInfo, size_t *unused, size_t *total);
CALL(Malloc, void **memory, size_t bytes);
CALL(Free, void *memory);
CALL(HostMalloc, void **memory, size_t bytes);
CALL(HostFree, void *memory);
CALL(MemsetAsync, void *memory, int byte, size_t bytes, API(Stream_t) stream);
CALL(MemcpyAsync, void *to, const void *from, size_t bytes, API(MemcpyKind) kind,
     API(Stream_t) stream);
CALL(StreamCreateWithFlags, API(Stream_t) * stream, unsigned flags);
CALL(StreamDestroy, API(Stream_t) stream);
CALL(StreamSynchronize, API(Stream_t) stream);
CALL(StreamBeginCapture, API(Stream_t) stream, API(StreamCaptureMode) mode);
CALL(StreamEndCapture, API(Stream_t) stream, API(Graph_t) * graph);
CALL(GraphInstantiateWithFlags, API(GraphExec_t) * runnable, API(Graph_t) graph,
     unsigned long long flags);
CALL(GraphGetNodes, API(Graph_t) graph, std::nullptr_t nodes, size_t *count);
CALL(GraphLaunch, API(GraphExec_t) runnable, API(Stream_t) stream);
CALL(GraphDestroy, API(Graph_t) graph);
CALL(GraphExecDestroy, API(GraphExec_t) runnable);
CALL(EventCreate, API(Event_t) * event);
CALL(EventRecord, API(Event_t) event, API(Stream_t) stream);
CALL(EventSynchronize, API(Event_t) event);
CALL(EventElapsedTime, float *ms, API(Event_t) start, API(Event_t) stop);
CALL(EventDestroy, API(Event_t) event);
#undef CALL

#endif
