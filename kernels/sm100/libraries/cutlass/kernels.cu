/* cutlass_2sm and cutlass_1sm: CUTLASS's grouped kernels as rows. Each kernel takes more than a
 * minute to compile, so there are only four, and they do plain products to bf16. */
#include "kernels/sm100/kernels.h"
#include "kernels/sm100/libraries/row.h"

#include <cuda.h>
#include <stdio.h>

#include "kernels/gpu/runtime.h"
#include "kernels/sm100/libraries/cutlass/instance.h"

namespace
{

constexpr int THREADS = 128;
constexpr int STORE_COLUMNS = 8; /* TMA stores rows that begin at multiples of 16 bytes */
constexpr int MOST_CLUSTER_COLUMNS = 2;

/* A group's place in each buffer. The table begins with these. */
struct place {
    int64_t tokens, token_scales, weights, weight_scales, output, factor;
};

struct addresses {
    const place *places;
    uint8_t *weights, *scratch;
    void *output;
};

/* A plan knows only offsets. The pointers to the weights lie behind those, since a timed GEMM takes
 * several copies in turn, and each run makes the others. */
__global__ __launch_bounds__(THREADS) void point(const addresses run, int groups, int64_t at)
{
    const int g = int(blockIdx.x * THREADS + threadIdx.x);
    if (g >= groups) return;
    const place &own = run.places[g];
    void **pointers = reinterpret_cast<void **>((run.scratch ? run.scratch : run.weights) + at) + g;
    if (!run.scratch) {
        pointers[FP4_CUTLASS_WEIGHTS * groups] = run.weights + own.weights;
        pointers[FP4_CUTLASS_WEIGHT_SCALES * groups] = run.weights + own.weight_scales;
        return;
    }
    pointers[FP4_CUTLASS_TOKENS * groups] = run.scratch + own.tokens;
    pointers[FP4_CUTLASS_TOKEN_SCALES * groups] = run.scratch + own.token_scales;
    pointers[FP4_CUTLASS_OUTPUT * groups] = static_cast<fp4_bf16 *>(run.output) + own.output;
    pointers[FP4_CUTLASS_FACTOR * groups] = run.scratch + own.factor;
}

int64_t padded_tokens(const fp4_problem *problem, int multiple)
{
    int64_t tokens = 0;
    for (int g = 0; g < problem->group_count; g++)
        tokens += fp4_round_up(problem->groups[g].m, multiple);
    return tokens;
}

template <int SMS>
const char *refuses(const fp4_device *device, const fp4_problem *problem)
{
    const char *why = fp4_sm100_refuses(device, problem);
    if (!why && device->capability == 110) return "it is built for sm_100 and sm_103";
    if (why || !problem) return why;
    if (problem->sides != 1) return "it does no dual products";
    if (problem->output_type != FP4_BF16) return "it writes only bf16";
    for (int g = 0; g < problem->group_count; g++)
        if (problem->groups[g].n % STORE_COLUMNS) return "it needs N to be a multiple of 8";
    /* A pair of multiprocessors loads half as much for each product, which pays for some padding.
     */
    if (SMS == 2 && 2 * padded_tokens(problem, 256) > 3 * padded_tokens(problem, 128))
        return "the groups have too few rows for tiles of 256";
    return nullptr;
}

/* Wider clusters load the tokens once for two tiles, but idle beside an odd one. */
int best_cluster_columns(const fp4_sm100_layout &layout, const fp4_cutlass_instance &instance)
{
    for (int i = 0; i < layout.part_count; i++)
        if (fp4_ceil_div(layout.parts[i].group.n, instance.tile_columns) % MOST_CLUSTER_COLUMNS)
            return 1;
    return MOST_CLUSTER_COLUMNS;
}

void write_places(const fp4_sm100_layout &layout, int64_t factors_at, place *places)
{
    for (int i = 0; i < layout.part_count; i++) {
        const fp4_sm100_part &part = layout.parts[i];
        const fp4_sm100_row_block &tokens = layout.inputs.row_blocks[part.tokens];
        const fp4_sm100_row_block &weights = layout.weights.row_blocks[part.weights];
        places[i] = {
            tokens.codes,      tokens.scales,
            weights.codes,     weights.scales,
            part.group.output, factors_at + part.index * int64_t{sizeof(fp4_sm100_factors)}};
    }
}

void fill_plan(fp4_queue *queue, const fp4_sm100_layout &layout, fp4_cutlass_state &state,
               fp4_plan *out)
{
    const fp4_cutlass_instance &instance = *state.instance;
    const int64_t groups = state.groups = layout.part_count;
    state.cluster_columns = out->variant == FP4_BEST_VARIANT
                                ? best_cluster_columns(layout, instance)
                                : out->variant + 1;
    state.shapes_at = groups * int64_t{sizeof(place)};
    state.lists =
        fp4_sm100_start_plan(&layout, state.shapes_at + groups * instance.shape_bytes, out);
    if (out->lacks_memory) return;
    write_places(layout, state.lists.factors_at, static_cast<place *>(out->table));
    instance.describe(queue, &layout, static_cast<char *>(out->table) + state.shapes_at);
    const int64_t pointer_bytes = FP4_CUTLASS_POINTERS * groups * int64_t{sizeof(void *)};
    state.weight_pointers_at = fp4_take_room(&out->weight_bytes, pointer_bytes);
    state.pointers_at = fp4_take_room(&out->scratch_bytes, pointer_bytes);
    state.workspace_at = out->scratch_bytes;
    if (groups > 0) out->scratch_bytes += instance.workspace_bytes(queue->device, out);
    out->variants = MOST_CLUSTER_COLUMNS;
    snprintf(out->tiling, sizeof out->tiling, "%dx%d, clusters of %dx%d", instance.tile_rows,
             instance.tile_columns, instance.tile_rows / 128, state.cluster_columns);
}

template <int SMS>
void plan(fp4_queue *queue, const fp4_problem *problem, fp4_plan *out)
{
    auto *state = fp4_sm100_new_state<fp4_cutlass_state>(out);
    if (!state) return;
    state->instance =
        &(problem->weights.format == FP4_NVFP4 ? fp4_cutlass_nvfp4 : fp4_cutlass_mxfp4)[SMS - 1];
    fp4_sm100_layout layout = fp4_sm100_lay_out(problem);
    fill_plan(queue, layout, *state, out);
    fp4_sm100_layout_free(&layout);
    fp4_sm100_preload_quantizer(queue, problem);
    fp4_gpu_preload(queue, point);
}

void set_pointers(const fp4_call *call)
{
    const auto &state = *static_cast<const fp4_cutlass_state *>(call->plan.state);
    const addresses run = {reinterpret_cast<const place *>(call->table), call->weights,
                           call->scratch, call->output};
    if (state.groups > 0)
        fp4_gpu_launch(call->queue, "setting CUTLASS's pointers", point,
                       unsigned(fp4_ceil_div(state.groups, THREADS)), THREADS, run, state.groups,
                       call->scratch ? state.pointers_at : state.weight_pointers_at);
}

void pack_weights(const fp4_call *call)
{
    set_pointers(call);
    fp4_sm100_pack_weights(call);
}

/* The pointers come first, so that they are set before CUTLASS can start. */
void pack_inputs(const fp4_call *call)
{
    set_pointers(call);
    fp4_sm100_pack_inputs(call);
}

void multiply(const fp4_call *call)
{
    const auto &state = *static_cast<const fp4_cutlass_state *>(call->plan.state);
    if (state.groups > 0) state.instance->multiply(call);
}

} // namespace

/* CuTe calls this one driver function by name, and the module must load where there is no driver.
 */
CUresult cuDriverGetVersion(int *version)
{
    return cudaDriverGetVersion(version) ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
}

const fp4_kernel fp4_cutlass_2sm =
    fp4_sm100_kernel("cutlass_2sm", refuses<2>, plan<2>, multiply, pack_weights, pack_inputs);
const fp4_kernel fp4_cutlass_1sm =
    fp4_sm100_kernel("cutlass_1sm", refuses<1>, plan<1>, multiply, pack_weights, pack_inputs);
