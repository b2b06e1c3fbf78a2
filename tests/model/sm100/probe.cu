#include "tests/model/sm100/probe.h"

#include "kernels/sm100/launch.h"

namespace
{

constexpr uint32_t LINE = FP4_SM100_LINE_BYTES;

struct arguments {
    fp4_tensor_map tall, low; /* boxes of 128 and of 16 lines */
    const uint8_t *lines;
    fp4_probe_report *report;
};

struct prober {
    const arguments &args;
    uint32_t bar, data;
    int asked = 0;

    FP4_DEVICE void ask()
    {
        for (uint32_t parity = 0; parity < 2; parity++)
            args.report->answers[asked][parity] = fp4_mbar_try(bar, parity);
        asked++;
    }

    /* A phase needs all of its arrivals. */
    FP4_DEVICE void arrivals_alone()
    {
        ask();
        for (int i = 0; i < 4; i++) fp4_mbar_arrive(bar), ask();
    }

    /* And all of its bytes. */
    FP4_DEVICE void arrivals_first()
    {
        fp4_mbar_expect(bar, 128 * LINE), ask();
        fp4_mbar_expect(bar, 16 * LINE), ask();
        fp4_copy_box(data, &args.tall, 0, 5, bar, fp4_cache_policy(false)), ask();
        fp4_copy_bytes(data + 128 * LINE, args.lines + 48, 16 * LINE, bar, fp4_cache_policy(true));
        fp4_mbar_await(bar, 0), ask();
    }

    /* Bytes may come before they are expected. The boxes cross the map's ends, and two of them
     * begin in the middle of the swizzle's pattern. */
    FP4_DEVICE void bytes_first()
    {
        const uint64_t policy = fp4_cache_policy(true);
        fp4_copy_box(data + 144 * LINE, &args.low, 0, FP4_PROBE_LINES - 7, bar, policy);
        fp4_copy_bytes(data + 160 * LINE, args.lines, 3 * LINE, bar, policy);
        fp4_copy_box(data + 163 * LINE, &args.low, 32, 40, bar, policy);
        fp4_copy_box(data + 179 * LINE, &args.low, 0, -3, bar, policy);
        fp4_copy_bytes(data + 195 * LINE, args.lines + 16, 13 * LINE, bar, policy), ask();
        fp4_mbar_expect(bar, 64 * LINE), ask();
        fp4_mbar_arrive(bar);
        fp4_mbar_await(bar, 1), ask();
    }
};

__global__ void probe(const __grid_constant__ arguments args)
{
    const auto start = uint32_t(fp4_round_up(fp4_shared_start(), 1024));
    prober own = {args, start, start + 1024};
    if (!fp4_elect()) return;
    fp4_prefetch_map(&args.tall);
    fp4_mbar_init(own.bar, 2);
    fp4_mbar_publish();
    own.arrivals_alone();
    own.arrivals_first();
    own.bytes_first();
    for (uint32_t i = 0; i < FP4_PROBE_COPIED_LINES * LINE / 4; i++)
        args.report->shared[i] = fp4_shared_load4(own.data + 4 * i);
}

} // namespace

void fp4_probe(fp4_queue *queue, void *lines, fp4_probe_report *report)
{
    const arguments args = {fp4_sm100_map_lines(queue, lines, FP4_PROBE_LINES, 128),
                            fp4_sm100_map_lines(queue, lines, FP4_PROBE_LINES, 16),
                            static_cast<uint8_t *>(lines), report};
    fp4_sm100_preload(queue, probe);
    fp4_gpu_launch_pdl(queue, "the probe", probe, {1, FP4_WARP, FP4_SM100_SHARED_BYTES}, args);
}

#ifndef FP4_MODEL
/* The back end's own is not exported. */
bool fp4_gpu_check(fp4_queue *queue, fp4_gpu_error result, const char *doing)
{
    if (result) fp4_error_set(&queue->failure, "%s: %s", doing, cudaGetErrorString(result));
    return !result;
}
#endif
