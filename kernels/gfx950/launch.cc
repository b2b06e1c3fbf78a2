/* The host's side of the gfx950 kernels. */
#include "kernels/gfx950/kernels.h"

#include "kernels/gfx950/tile.h"

namespace gfx950
{
namespace
{

template <fp4_gfx950_path PATH>
struct row {
    static product_kernel kernel(const fp4_plan &plan)
    {
        return (PATH == FP4_GFX950_DIRECT ? direct_kernel : lds_kernel)(schedule_of(plan).tile);
    }

    static const char *refuses(const fp4_device *device, const fp4_problem *problem)
    {
        return fp4_gpu_is(device, "gfx950") ? fp4_gfx950_refuses(PATH, problem)
                                            : "it needs a gfx950: an MI350X or an MI355X";
    }

    static void plan(fp4_queue *queue, const fp4_problem *problem, fp4_plan *out)
    {
        fp4_gfx950_plan(PATH, queue->device, problem, out);
        if (out->lacks_memory) return;
        preload_packer(queue);
        fp4_gpu_preload(queue, kernel(*out));
        fp4_gpu_preload_converter(queue, &problem->inputs);
    }

    static void multiply(const fp4_call *call)
    {
        const fp4_problem &problem = *call->problem;
        const fp4_gfx950_schedule &schedule = schedule_of(call->plan);
        if (schedule.tiles == 0) return;
        auto *groups = reinterpret_cast<fp4_gfx950_group *>(call->table);
        const arguments args = {
            .groups = groups,
            .source = source_of(call),
            .group_count = problem.group_count,
            .sides = problem.sides,
            .activation = problem.activation,
            .output_type = problem.output_type,
            .inputs = call->scratch,
            .weights = call->weights,
            .partial_sums = reinterpret_cast<fp4_f32x4 *>(call->scratch + schedule.partial_sums),
            .arrivals = reinterpret_cast<uint32_t *>(call->scratch + schedule.counters),
            .output = call->output,
        };
        fp4_gpu_launch(call->queue, "gfx950's GEMM", kernel(call->plan),
                       dim3(schedule.tiles, schedule.splits), schedule.threads, args);
    }

    static constexpr fp4_kernel named(const char *name)
    {
        return {.name = name,
                .epsilon = 1e-4,
                .rate = 4,
                .refuses = refuses,
                .plan = plan,
                .pack_weights = pack_weights,
                .pack_inputs = pack_inputs, /* the direct path's plan has none to pack */
                .multiply = multiply,
                .prepare = fp4_scan_only_if_needed,
                .needs_fixed_sizes = true,
                .needs_trial = true};
    }
};

} // namespace
} // namespace gfx950

fp4_kernel fp4_gfx950_direct = gfx950::row<FP4_GFX950_DIRECT>::named("gfx950_direct");
fp4_kernel fp4_gfx950_lds = gfx950::row<FP4_GFX950_LDS>::named("gfx950_lds");
