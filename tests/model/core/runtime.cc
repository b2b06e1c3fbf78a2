#include "tests/model/core/runtime.h"

#include <chrono>
#include <mutex>
#include <optional>
#include <set>
#include <utility>
#include <vector>

using namespace fp4_model;
using status = API(Error_t);
using work_list = std::vector<std::function<void()>>;

struct fp4_model::stream {
    work_list queued;
    std::optional<work_list> captured;
};

struct fp4_model::graph {
    work_list nodes;
};

struct fp4_model::event {
    stream *recorded_on;
    std::optional<std::chrono::steady_clock::time_point> reached;
};

namespace
{

constexpr size_t MEMORY_BYTES = size_t{4} << 30;

std::recursive_mutex mutex; /* for everything here, and for the model */
std::string poison;         /* as on a GPU, nothing works after a fault */
std::set<stream *> streams;
std::set<void *> pinned;
thread_local stream own_stream;
thread_local status last_error;

status refuse(status error)
{
    return last_error = error;
}

status require(bool condition, status otherwise = API(ErrorInvalidValue))
{
    if (!poison.empty()) return refuse(API(ErrorLaunchFailure));
    return condition ? API(Success) : refuse(otherwise);
}

status submit(stream *queue, bool valid, std::function<void()> work)
{
    if (const status error = require(valid && (!queue || streams.contains(queue)))) return error;
    stream &to = queue ? *queue : own_stream;
    (to.captured ? *to.captured : to.queued).push_back(std::move(work));
    return API(Success);
}

status drain(stream &queue)
{
    for (const auto &work : std::exchange(queue.queued, {}))
        if (poison.empty()) work();
    return require(true);
}

/* Freeing memory waits for the whole device. */
void drain_all()
{
    for (stream *queue : streams) (void)drain(*queue);
}

bool is_valid(const launch &what)
{
    const uint64_t threads = uint64_t{what.block.x} * what.block.y * what.block.z;
    const index3 grid = what.grid;
    return threads > 0 && threads <= MOST_THREADS && grid.x > 0 && grid.y > 0 && grid.z > 0 &&
           uint64_t{grid.x} * what.block.x <= UINT32_MAX && grid.y <= 65535 && grid.z <= 65535 &&
           what.shared_bytes <= installed.shared_bytes;
}

} // namespace

std::string fp4_model::take_fault()
{
    const std::scoped_lock lock(mutex);
    last_error = API(Success);
    return std::exchange(poison, "");
}

void fp4_model::enqueue(stream *queue, const launch &what)
{
    const std::scoped_lock lock(mutex);
    if (require(is_valid(what), API(ErrorInvalidConfiguration))) return;
    const std::string arguments(static_cast<const char *>(what.arguments), what.argument_bytes);
    (void)submit(queue, true, [copy = what, arguments]() mutable {
        copy.arguments = arguments.data();
        poison = run(copy);
    });
}

const char *API(GetErrorString)(status error)
{
    switch (error) {
    case API(ErrorLaunchFailure): return poison.c_str();
    case API(ErrorNoDevice): return "the stand-in runtime has no device";
    case API(ErrorInvalidConfiguration): return "invalid configuration argument";
    default: return "the stand-in runtime refuses the call";
    }
}

/* Each call holds the lock, and its body is that of a function that returns a status. */
#define CALL(name, parameters, ...)                                                                \
    status API(name) parameters                                                                    \
    {                                                                                              \
        const std::scoped_lock lock(mutex);                                                        \
        __VA_ARGS__                                                                                \
    }

// clang-format off
CALL(GetLastError, (), return std::exchange(last_error, API(Success));)
CALL(GetDeviceCount, (int *count),
     *count = installed.count; return require(*count > 0, API(ErrorNoDevice));)
CALL(SetDevice, (int index),
     return require(index >= 0 && index < installed.count, API(ErrorInvalidDevice));)
CALL(DriverGetVersion, (int *version), *version = 0; return API(Success);)
CALL(RuntimeGetVersion, (int *version), *version = 0; return API(Success);)
CALL(FuncGetAttributes, (API(FuncAttributes) *, const void *kernel), return require(kernel);)
CALL(MemGetInfo, (size_t *unused, size_t *total),
     *unused = *total = MEMORY_BYTES; return require(true);)

CALL(GetDeviceProperties, (properties *out, int index),
     *out = {.totalGlobalMem = MEMORY_BYTES, .sharedMemPerBlock = installed.shared_bytes,
             .sharedMemPerBlockOptin = installed.shared_bytes, .major = installed.major,
             .minor = installed.minor, .multiProcessorCount = installed.processors,
             .l2CacheSize = 1 << 16, .pciBusID = index};
     snprintf(out->name, sizeof out->name, "%s", installed.name);
     snprintf(out->gcnArchName, sizeof out->gcnArchName, "%s", installed.architecture);
     out->uuid.bytes[15] = char(index);
     return API(SetDevice)(index);)

CALL(Malloc, (void **memory, size_t bytes),
     *memory = bytes <= MEMORY_BYTES && poison.empty() ? allocate(bytes) : nullptr;
     return require(*memory, API(ErrorMemoryAllocation));)
CALL(Free, (void *memory), drain_all(); return require(!memory || deallocate(memory));)
CALL(HostMalloc, (void **memory, size_t bytes),
     pinned.insert(*memory = aligned_alloc(4096, (bytes / 4096 + 1) * 4096));
     return require(*memory, API(ErrorMemoryAllocation));)
CALL(HostFree, (void *memory),
     if (memory && !pinned.erase(memory)) return require(false);
     drain_all(); free(memory); return require(true);)

CALL(MemsetAsync, (void *memory, int byte, size_t bytes, stream *queue),
     return submit(queue, !bytes || is_device_memory(memory, bytes),
                   [=] { if (bytes) memset(memory, byte, bytes); });)
CALL(MemcpyAsync, (void *to, const void *from, size_t bytes, API(MemcpyKind) kind, stream *queue),
     const bool fits = is_device_memory(to, bytes) == (kind != API(MemcpyDeviceToHost)) &&
                       is_device_memory(from, bytes) == (kind != API(MemcpyHostToDevice));
     return submit(queue, !bytes || fits, [=] { if (bytes) memcpy(to, from, bytes); });)

CALL(StreamCreateWithFlags, (stream **queue, unsigned flags),
     streams.insert(*queue = new stream); return require(flags == API(StreamNonBlocking));)
CALL(StreamDestroy, (stream *queue),
     if (!streams.erase(queue)) return require(false);
     return drain(*std::unique_ptr<stream>(queue));)
CALL(StreamSynchronize, (stream *queue),
     if (queue && queue->captured) return refuse(API(ErrorStreamCaptureUnsupported));
     return drain(queue ? *queue : own_stream);)

CALL(StreamBeginCapture, (stream *queue, API(StreamCaptureMode)),
     if (const status error = require(!queue->captured, API(ErrorIllegalState))) return error;
     queue->captured.emplace(); return API(Success);)
CALL(StreamEndCapture, (stream *queue, graph **out),
     if (!queue->captured) return refuse(API(ErrorIllegalState));
     *out = new graph{*queue->captured}; queue->captured.reset(); return API(Success);)
CALL(GraphInstantiateWithFlags, (const graph **runnable, graph *from, unsigned long long flags),
     *runnable = new graph(*from); return require(flags == 0);)
CALL(GraphLaunch, (const graph *runnable, stream *queue),
     for (const auto &node : runnable->nodes) (void)submit(queue, true, node);
     return require(true);)
CALL(GraphDestroy, (graph *old), delete old; return require(old);)
CALL(GraphExecDestroy, (const graph *old), delete old; return require(old);)

CALL(EventCreate, (event **mark), *mark = new event(); return API(Success);)
CALL(EventRecord, (event *mark, stream *queue),
     *mark = {queue};
     return submit(queue, queue, [=] { mark->reached = std::chrono::steady_clock::now(); });)
CALL(EventSynchronize, (event *mark),
     return mark->recorded_on ? API(StreamSynchronize)(mark->recorded_on) : require(true);)
CALL(EventElapsedTime, (float *ms, event *start, event *stop),
     if (!start->reached || !stop->reached) return require(false, API(ErrorNotReady));
     *ms = std::chrono::duration<float, std::milli>(*stop->reached - *start->reached).count();
     return API(Success);)
CALL(EventDestroy, (event *mark),
     const status error = API(EventSynchronize)(mark); delete mark; return error;)
// clang-format on
