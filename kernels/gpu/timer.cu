/* Timing by device events. Repeated work is captured as a graph and replayed back to back, so that
 * neither the host's launch cost nor an idle gap, which would hide throttling, is in the figure. */
#include <algorithm>
#include <memory>
#include <new>
#include <unistd.h>

#include "kernels/gpu/runtime.h"

namespace
{

void queue_turns(const fp4_timed *work)
{
    for (int turn = 0; turn < work->turns; turn++) work->run(work->context, turn);
}

/* HIP does not promise to launch an empty graph, and a step that is fused away leaves one. */
bool can_launch(fp4_queue *queue, FP4_GPU(Graph_t) graph)
{
#ifdef __HIP__
    size_t nodes = 1;
    fp4_gpu_check(queue, hipGraphGetNodes(graph, nullptr, &nodes), "capturing a graph");
    return nodes > 0;
#else
    return true;
#endif
}

/* Null after a failure, or if there is nothing to launch. */
FP4_GPU(GraphExec_t) capture(fp4_queue *queue, const fp4_timed *work)
{
    const fp4_gpu_stream stream = fp4_stream_of(queue);
    const char *doing = "capturing a graph";
    FP4_GPU(Graph_t) graph = nullptr;
    FP4_GPU(GraphExec_t) runnable = nullptr;
    const auto mode = FP4_GPU(StreamCaptureModeRelaxed); /* other threads may be copying */
    if (!fp4_gpu_check(queue, FP4_GPU(StreamBeginCapture)(stream, mode), doing)) return nullptr;
    queue_turns(work);
    if (!fp4_gpu_check(queue, FP4_GPU(StreamEndCapture)(stream, &graph), doing)) return nullptr;
    if (can_launch(queue, graph))
        fp4_gpu_check(queue, FP4_GPU(GraphInstantiateWithFlags)(&runnable, graph, 0), doing);
    fp4_gpu_check(queue, FP4_GPU(GraphDestroy)(graph), doing);
    return runnable;
}

/* A GPU lowers its clock after some tens of milliseconds at full power. Without a rest, whatever
 * is timed next would pay for this series, and the order of the measurements would decide. */
void rest_after(const fp4_timed *work, double sample_us)
{
    constexpr double RESTS_PER_RUN = 4, LONGEST_US = 250000;
    const double busy_us = sample_us * work->turns * (work->warmup + work->repeats);
    if (busy_us > 0) usleep(useconds_t(std::min(RESTS_PER_RUN * busy_us, LONGEST_US)));
}

} // namespace

fp4_status fp4_gpu_time(fp4_queue *queue, const fp4_timed *work, double *samples_us, fp4_error *err)
{
    const fp4_gpu_stream stream = fp4_stream_of(queue);
    const auto check = [&](fp4_gpu_error result) { fp4_gpu_check(queue, result, "timing"); };
    const std::unique_ptr<fp4_gpu_event[]> marks(new (std::nothrow)
                                                     fp4_gpu_event[work->repeats + 1]());
    if (!marks) return fp4_fail(err, FP4_ERR_MEMORY, "out of host memory");
    const bool once = work->turns == 1 && work->warmup + work->repeats == 1;
    const auto graph = once ? nullptr : capture(queue, work);
    if (!once && !graph && queue->failure.text[0]) return fp4_gpu_finish(queue, err);

    for (int i = 0; i <= work->repeats; i++) check(FP4_GPU(EventCreate)(&marks[i]));
    for (int sample = -work->warmup; sample < work->repeats; sample++) {
        if (sample >= 0) check(FP4_GPU(EventRecord)(marks[sample], stream));
        if (once)
            queue_turns(work);
        else if (graph)
            check(FP4_GPU(GraphLaunch)(graph, stream));
    }
    check(FP4_GPU(EventRecord)(marks[work->repeats], stream));
    check(FP4_GPU(EventSynchronize)(marks[work->repeats]));
    for (int sample = 0; sample < work->repeats; sample++) {
        float ms = NAN;
        check(FP4_GPU(EventElapsedTime)(&ms, marks[sample], marks[sample + 1]));
        samples_us[sample] = ms * 1e3 / work->turns;
    }
    for (int i = 0; i <= work->repeats; i++) check(FP4_GPU(EventDestroy)(marks[i]));
    if (graph) check(FP4_GPU(GraphExecDestroy)(graph));
    if (graph && !work->sustained) rest_after(work, samples_us[0]);
    return fp4_gpu_finish(queue, err);
}
