/* The host's side of the gfx950 kernels. */
#include "kernels/gfx950/kernels.h"

#include "kernels/gfx950/tile.h"

namespace gfx950
{
namespace
{

template <bool NATIVE, unsigned TILES>
struct row {
    static product_kernel kernel(int tile)
    {
        return tile < FP4_GFX950_DIRECT_TILES ? direct_kernel(NATIVE, tile)
                                              : lds_kernel(NATIVE, tile - FP4_GFX950_DIRECT_TILES);
    }

    static const char *refuses(const fp4_device *device, const fp4_problem *problem)
    {
        if (!fp4_gpu_is(device, NATIVE ? "gfx950" : "gfx942"))
            return NATIVE ? "it needs a gfx950: an MI350X or an MI355X"
                          : "it needs a gfx942: an MI300A, MI300X or MI325X";
        if (!NATIVE && problem && (problem->extreme_inputs || problem->facts.extreme))
            return "a tensor's largest magnitude is below 2^-40 or above 2^40";
        return fp4_gfx950_refuses(TILES, problem);
    }

    static void plan(fp4_queue *queue, const fp4_problem *problem, fp4_plan *out)
    {
        fp4_gfx950_plan(TILES, queue->device, problem, out);
        out->needs_moderate_inputs = !NATIVE;
        preload_packer(NATIVE, queue);
        for (int tile = 0; TILES >> tile; tile++)
            if (TILES >> tile & 1) fp4_gpu_preload(queue, kernel(tile));
        fp4_gpu_preload_converter(queue, &problem->inputs);
    }

    static const fp4_gfx950_state &state_of(const fp4_call *call)
    {
        return *static_cast<const fp4_gfx950_state *>(call->plan.state);
    }

    static void quantize(const fp4_call *call)
    {
        const fp4_gfx950_launch own = fp4_gfx950_launch_of(call);
        call->queue->device->backend->fill(call->queue, call->scratch + state_of(call).counters_at,
                                           0, own.counters * sizeof(uint32_t));
        if (own.tile >= FP4_GFX950_DIRECT_TILES) pack_inputs(NATIVE, call);
    }

    static void multiply(const fp4_call *call)
    {
        const fp4_problem &problem = *call->problem;
        const fp4_gfx950_launch own = fp4_gfx950_launch_of(call);
        if (own.blocks == 0) return;
        const arguments args = {
            .source = work_of(call),
            .activation = problem.activation,
            .output_type = problem.output_type,
            .inputs = call->scratch,
            .weights = call->weights,
            .biases = problem.biases,
            .weight_extents = problem.weights.device_extents,
            .partial_sums =
                reinterpret_cast<fp4_f32x4 *>(call->scratch + state_of(call).partial_sums_at),
            .arrivals = reinterpret_cast<uint32_t *>(call->scratch + state_of(call).counters_at),
            .output = call->output,
        };
        fp4_gpu_launch(call->queue, "the MXFP4 GEMM", kernel(own.tile),
                       dim3(own.blocks, own.splits), own.threads, args);
    }

    static constexpr fp4_kernel named(const char *name)
    {
        return {.name = name,
                .epsilon = 1e-4,
                .rate = NATIVE ? 4 : 1,
                .refuses = refuses,
                .plan = plan,
                .pack_weights = [](const fp4_call *call) { pack_weights(NATIVE, call); },
                .pack_inputs = quantize,
                .multiply = multiply,
                .prepare = fp4_gfx950_prepare,
                .describe = fp4_gfx950_describe,
                .needs_trial = true};
    }
};

} // namespace
} // namespace gfx950

fp4_kernel fp4_gfx950_mxfp4 = gfx950::row<true, FP4_GFX950_ALL>::named("gfx950_mxfp4");
fp4_kernel fp4_gfx950_direct = gfx950::row<true, FP4_GFX950_DIRECT>::named("gfx950_direct");
fp4_kernel fp4_gfx950_lds = gfx950::row<true, FP4_GFX950_LDS>::named("gfx950_lds");
fp4_kernel fp4_gfx942_mxfp4 = gfx950::row<false, FP4_GFX950_SMALL>::named("gfx942_mxfp4");
