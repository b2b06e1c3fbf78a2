/* The sm90 rows of the table. All share two GEMMs, and differ in their operands and their path. */
#include "kernels/sm90/kernels.h"

#include <stdio.h>

#include "kernels/sm90/launchers.h"
#include "kernels/sm90/tokens.h"

namespace
{

enum class inputs { fp4, fp8, unblocked }; /* the last are bf16 or FP8, and go through bf16 */

struct token_counts {
    int64_t wide, unchained;
};

fp4_status count_marked_tokens(const fp4_call *call, token_counts &counts, fp4_error *err)
{
    constexpr int64_t AT_ONCE = 4096;
    const fp4_device *device = call->queue->device;
    const uint8_t *all = call->scratch + fp4_sm90_state_of(call)->token_factors;
    auto rows = int32_t(call->groups.rows.count);
    fp4_status status = FP4_OK;
    if (const int32_t *offsets = call->groups.rows.offsets)
        status = device->backend->download(device, &rows, offsets + call->groups.count, sizeof rows,
                                           err);
    for (int64_t first = 0; !status && first < rows; first += AT_ONCE) {
        float factors[AT_ONCE];
        const int64_t own = fp4_min(AT_ONCE, rows - first);
        status = device->backend->download(device, factors, all + first * sizeof(float),
                                           own * sizeof(float), err);
        for (int64_t i = 0; !status && i < own; i++) {
            counts.wide += factors[i] < 0;
            counts.unchained += fp4_bits(factors[i]) & FP4_UNCHAINED_MARK;
        }
    }
    return status;
}

/* "balanced" is stream-K, and "helped" split tails; results have these words. */
void write_tiling(fp4_sm90_variant variant, bool chained, int64_t wide, char text[48])
{
    const fp4_sm90_tiling tiling = variant.tiling;
    const char *const kinds[] = {" fused", " queued", ""};
    char cut[16] = "", loop[24] = "";
    if (variant.kind == FP4_SM90_STATIC && tiling.parts < 1)
        snprintf(cut, sizeof cut, tiling.parts == FP4_SM90_STREAM_K ? " balanced" : " helped");
    if (tiling.parts > 1) snprintf(cut, sizeof cut, " split %d", uint8_t(tiling.parts));
    if (chained) snprintf(loop, sizeof loop, " chained");
    if (wide > 0) snprintf(loop, sizeof loop, ", %d wide", int(wide));
    snprintf(text, 48, "%dx%d%s%.10s%.17s", uint8_t(tiling.widest), tiling.tall ? 256 : 128,
             kinds[variant.kind], cut, loop);
}

template <class Path, fp4_format FORMAT, inputs INPUTS>
struct row {
    static constexpr fp4_sm90_path PATH = Path::PATH;

    static const char *refuses(const fp4_device *device, const fp4_problem *problem)
    {
        if (!problem) return fp4_sm90_refuses(PATH, device, nullptr);
        const fp4_rule rule = problem->inputs.rule;
        if (!fp4_rule_is_fp4(problem->weights.rule) || problem->weights.format != FORMAT)
            return "it is for the other format";
        if (INPUTS != inputs::fp4 && fp4_rule_is_fp4(rule)) return "it takes no FP4 inputs";
        if (INPUTS == inputs::fp8 && rule == FP4_RULE_NONE) return "it needs FP8 inputs";
        return fp4_sm90_refuses(PATH, device, problem);
    }

    static void plan(fp4_queue *queue, const fp4_problem *problem, fp4_plan *out)
    {
        fp4_sm90_plan(PATH, queue->device, problem, out);
        fp4_gpu_preload_converter(queue, &problem->inputs);
        fp4_sm90_preload_scheduler(queue);
        fp4_sm90_preload_token_packer(PATH, queue, problem->inputs);
        fp4_sm90_preload_skinny(PATH, queue, problem->inputs.rule);
        fp4_sm90_launcher<Path>::preload(queue);
    }

    static bool is_skinny(const fp4_call *call) { return call->variant < FP4_SM90_SKINNY_VARIANTS; }

    static bool is_empty(const fp4_call *call)
    {
        const fp4_problem &problem = *call->problem;
        const bool lacks_tiles = call->groups.separate && fp4_sm90_state_of(call)->static_ns == 0;
        return call->groups.rows.count == 0 || problem.weights.rows == 0 || lacks_tiles;
    }

    static bool packs_tokens(const fp4_call *call) { return !is_skinny(call) && !is_empty(call); }

    static void prepare(fp4_call *call)
    {
        const fp4_row_map &rows = call->groups.rows;
        call->variant = is_empty(call) ? FP4_SM90_SKINNY_VARIANTS : fp4_sm90_choose(call);
        call->skips_scan =
            call->inputs.rule != FP4_RULE_NV || !call->inputs.partials || is_skinny(call);
        call->can_leave_maxima = call->problem->sides == 2 && packs_tokens(call);
        call->needs_schedule = packs_tokens(call) && fp4_sm90_state_of(call)->static_ns == 0;
        call->schedule_can_route = rows.top_k && !rows.spare_slots &&
                                   rows.count <= FP4_SM90_ROUTED_SLOTS &&
                                   call->groups.count <= FP4_SM90_ROUTED_GROUPS;
        call->routes_itself = is_skinny(call) && rows.top_k;
    }

    static void pack_weights(const fp4_call *call) { fp4_sm90_pack_weights(PATH, call); }

    static void pack_inputs(const fp4_call *call)
    {
        if (packs_tokens(call)) fp4_sm90_pack_tokens(PATH, call);
    }

    static void multiply(const fp4_call *call)
    {
        if (is_empty(call)) return;
        if (is_skinny(call))
            fp4_sm90_multiply_skinny(PATH, call);
        else
            fp4_sm90_launcher<Path>::multiply(call);
    }

    static fp4_status describe(const fp4_call *call, char text[48], fp4_error *err)
    {
        fp4_sm90_variant variant = fp4_sm90_variant_of(call);
        const fp4_device *device = call->queue->device;
        const bool marks = Path::HAS_WIDE_TOKENS && packs_tokens(call);
        token_counts counts = {};
        fp4_status status = fp4_gpu_finish(call->queue, err);
        if (!status && call->needs_schedule)
            status = device->backend->download(device, &variant.tiling,
                                               call->scratch + fp4_sm90_state_of(call)->decision,
                                               sizeof variant.tiling, err);
        if (!status && marks) status = count_marked_tokens(call, counts, err);
        write_tiling(variant, marks && !variant.tiling.tall && counts.unchained == 0, counts.wide,
                     text);
        return status;
    }

    static constexpr fp4_kernel named(const char *name)
    {
        return {.name = name,
                .epsilon = PATH == FP4_SM90_FP8 ? 5e-4 : 1e-4,
                .rate = PATH == FP4_SM90_FP8 ? 2 : 1,
                .refuses = refuses,
                .plan = plan,
                .pack_weights = pack_weights,
                .pack_inputs = pack_inputs,
                .multiply = multiply,
                .prepare = prepare,
                .schedule = fp4_sm90_queue_schedules,
                .describe = describe,
                .takes_mixed = INPUTS != inputs::fp4,
                .reads_partials = true};
    }
};

} // namespace

const fp4_kernel fp4_sm90_nvfp4 = row<fp4_path_fp16, FP4_NVFP4, inputs::fp4>::named("sm90_nvfp4");
const fp4_kernel fp4_sm90_mxfp4 = row<fp4_path_e5m2, FP4_MXFP4, inputs::fp4>::named("sm90_mxfp4");
const fp4_kernel fp4_sm90_mxfp4_bf16 =
    row<fp4_path_bf16, FP4_MXFP4, inputs::fp4>::named("sm90_mxfp4_bf16");
const fp4_kernel fp4_sm90_mxfp4_a8 =
    row<fp4_path_e4m3, FP4_MXFP4, inputs::fp8>::named("sm90_mxfp4_a8");
const fp4_kernel fp4_sm90_nvfp4_a16 =
    row<fp4_path_bf16, FP4_NVFP4, inputs::unblocked>::named("sm90_nvfp4_a16");
const fp4_kernel fp4_sm90_mxfp4_a16 =
    row<fp4_path_bf16, FP4_MXFP4, inputs::unblocked>::named("sm90_mxfp4_a16");
