/* The stand-in runtime's queued work: streams, graphs and events. */
#include <chrono>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "tests/model/core/calls.h"

using namespace fp4_model;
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

std::set<stream *> streams;
thread_local stream own_stream;

status submit(stream *queue, bool valid, std::function<void()> work)
{
    const std::scoped_lock lock(runtime_lock);
    if (const status error = require(valid && (!queue || streams.contains(queue)))) return error;
    stream &to = queue ? *queue : own_stream;
    (to.captured ? *to.captured : to.queued).push_back(std::move(work));
    return API(Success);
}

status drain(stream &queue)
{
    const std::scoped_lock lock(runtime_lock);
    for (const auto &work : std::exchange(queue.queued, {}))
        if (poison.empty()) work();
    end_launches();
    return require(true);
}

/* A fill or copy of nothing succeeds, but is not fit to be a node of a graph. */
status submit_nothing(const stream *queue)
{
    return require(!queue || !queue->captured);
}

bool is_valid(const launch &what)
{
    const uint64_t threads = uint64_t{what.block.x} * what.block.y * what.block.z;
    const index3 grid = what.grid;
    return threads > 0 && threads <= 1024 && what.cluster <= MOST_BLOCKS &&
           threads * what.cluster <= MOST_THREADS && grid.x % what.cluster == 0 && grid.x > 0 &&
           grid.y > 0 && grid.z > 0 && uint64_t{grid.x} * what.block.x <= UINT32_MAX &&
           grid.y <= 65535 && grid.z <= 65535 && what.shared_bytes <= installed.shared_bytes;
}

} // namespace

void fp4_model::drain_streams()
{
    for (stream *queue : streams) (void)drain(*queue);
}

void fp4_model::enqueue(stream *queue, const launch &what)
{
    if (require(is_valid(what), API(ErrorInvalidConfiguration))) return;
    const std::string arguments(static_cast<const char *>(what.arguments), what.argument_bytes);
    (void)submit(queue, true, [copy = what, arguments]() mutable {
        copy.arguments = arguments.data();
        poison = run(copy);
    });
}

status API(MemsetAsync)(void *memory, int byte, size_t bytes, stream *queue)
{
    const std::scoped_lock lock(runtime_lock);
    if (bytes == 0) return submit_nothing(queue);
    return submit(queue, is_device_memory(memory, bytes), [=] { memset(memory, byte, bytes); });
}

status API(MemcpyAsync)(void *to, const void *from, size_t bytes, API(MemcpyKind) kind,
                        stream *queue)
{
    const std::scoped_lock lock(runtime_lock);
    if (bytes == 0) return submit_nothing(queue);
    const bool fits = is_device_memory(to, bytes) == (kind != API(MemcpyDeviceToHost)) &&
                      is_device_memory(from, bytes) == (kind != API(MemcpyHostToDevice));
    return submit(queue, fits, [=] { memcpy(to, from, bytes); });
}

status API(StreamCreateWithFlags)(stream **queue, unsigned flags)
{
    const std::scoped_lock lock(runtime_lock);
    streams.insert(*queue = new stream);
    return require(flags == API(StreamNonBlocking));
}

/* Work that is still queued need not run. */
status API(StreamDestroy)(stream *queue)
{
    const std::scoped_lock lock(runtime_lock);
    if (!streams.erase(queue)) return require(false);
    delete queue;
    return API(Success);
}

status API(StreamSynchronize)(stream *queue)
{
    if (queue && queue->captured) return require(false, API(ErrorStreamCaptureUnsupported));
    return drain(queue ? *queue : own_stream);
}

status API(StreamBeginCapture)(stream *queue, API(StreamCaptureMode))
{
    if (const status error = require(!queue->captured, API(ErrorIllegalState))) return error;
    queue->captured.emplace();
    return API(Success);
}

status API(StreamEndCapture)(stream *queue, graph **out)
{
    if (!queue->captured) return require(false, API(ErrorIllegalState));
    *out = new graph{*queue->captured};
    queue->captured.reset();
    return API(Success);
}

status API(GraphGetNodes)(graph *of, std::nullptr_t, size_t *count)
{
    *count = of->nodes.size();
    return API(Success);
}

status API(GraphInstantiateWithFlags)(const graph **runnable, graph *from, unsigned long long flags)
{
    *runnable = new graph(*from);
    return require(flags == 0);
}

status API(GraphLaunch)(const graph *runnable, stream *queue)
{
#ifdef __HIP__
    if (runnable->nodes.empty()) return require(false); /* ROCm's manual does not promise it */
#endif
    for (const auto &node : runnable->nodes)
        if (const status error = submit(queue, true, node)) return error;
    return API(Success);
}

status API(GraphDestroy)(graph *old)
{
    return API(GraphExecDestroy)(old);
}

status API(GraphExecDestroy)(const graph *old)
{
    const status error = require(old);
    delete old;
    return error;
}

status API(EventCreate)(event **mark)
{
    *mark = new event();
    return API(Success);
}

status API(EventRecord)(event *mark, stream *queue)
{
    *mark = {queue};
    return submit(queue, queue, [=] { mark->reached = std::chrono::steady_clock::now(); });
}

status API(EventSynchronize)(event *mark)
{
    return mark->recorded_on ? API(StreamSynchronize)(mark->recorded_on) : require(true);
}

status API(EventElapsedTime)(float *ms, event *start, event *stop)
{
    if (!start->reached || !stop->reached) return require(false, API(ErrorNotReady));
    *ms = std::chrono::duration<float, std::milli>(*stop->reached - *start->reached).count();
    return API(Success);
}

status API(EventDestroy)(event *mark)
{
    const status error = API(EventSynchronize)(mark);
    delete mark;
    return error;
}
