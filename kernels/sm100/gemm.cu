/* sm100_nvfp4 and sm100_mxfp4: plain and dual grouped products on the FP4 tensor cores.
 *
 * Tile      16 to 128 tokens by one or two n-blocks of 128 weight rows, 256 of K at a time. Weights
 *           are tcgen05.mma's A and tokens its B, which can be narrow, so few tokens cost little.
 * Blocks    one for each multiprocessor. They take the plan's tiles in turn.
 * Warps     0-7 store; one thread each of 8, 9 and 10 loads weights, loads tokens, and multiplies.
 * Pipeline  4 to 11 stages, which run on from tile to tile. Two sets of accumulators let one tile
 *           be stored while the next is multiplied; only 128 tokens by two n-blocks have room for
 *           just one set.
 *
 *   global --TMA--> | stages | --full--> scales to tensor memory, mma --> | sums | --full--> output
 *   warps 8, 9 ^------ empty ----------------- warp 10 ^------------------- empty ---- warps 0-7 */
#include "kernels/sm100/epilogue.h"
#include "kernels/sm100/kernels.h"
#include "kernels/sm100/launch.h"
#include "kernels/sm100/mainloop.h"

namespace
{

constexpr int WEIGHT_WARP = FP4_SM100_STORE_WARPS, TOKEN_WARP = WEIGHT_WARP + 1;
constexpr int MMA_WARP = TOKEN_WARP + 1, THREADS = (MMA_WARP + 1) * FP4_WARP;

using tile = fp4_sm100_tile;

FP4_DEVICE void meet()
{
    fp4_tensor_fence_before_sync();
    fp4_block_sync();
    fp4_tensor_fence_after_sync();
}

template <fp4_format FORMAT>
FP4_DEVICE void set_up(const fp4_sm100_arguments &args, fp4_sm100_block<FORMAT> &block, int warp)
{
    if (warp == MMA_WARP) fp4_tensor_alloc(block.mailbox(), FP4_SM100_COLUMNS);
    if (warp == WEIGHT_WARP && fp4_elect()) {
        fp4_prefetch_map(&args.weight_map);
        block.stages.init(2, 1);
        block.buffers.init(1, FP4_SM100_STORE_WARPS * FP4_WARP);
        fp4_mbar_publish();
    }
    meet();
    block.tensor = uint32_t(fp4_uniform(int(fp4_shared_load4(block.mailbox()))));
    fp4_pdl_trigger();
}

/* The weights do not wait for the previous kernel. */
template <fp4_format FORMAT>
__global__ __launch_bounds__(THREADS, 1) void gemm(const __grid_constant__ fp4_sm100_arguments args)
{
    const int warp = fp4_uniform(int(threadIdx.x / FP4_WARP));
    fp4_sm100_block<FORMAT> block(args.tiling);
    set_up(args, block, warp);
    if (warp < FP4_SM100_STORE_WARPS) {
        fp4_pdl_wait();
        fp4_sm100_each_tile(args,
                            [&](const tile &t) { fp4_sm100_store_tile(args, block, t, warp); });
    } else if (warp == WEIGHT_WARP) {
        if (fp4_elect())
            fp4_sm100_each_tile(args,
                                [&](const tile &t) { fp4_sm100_load_weights(args, block, t); });
    } else if (warp == TOKEN_WARP) {
        fp4_pdl_wait();
        if (fp4_elect())
            fp4_sm100_each_tile(args,
                                [&](const tile &t) { fp4_sm100_load_tokens(args, block, t); });
    } else if (fp4_elect()) {
        fp4_sm100_each_tile(args, [&](const tile &t) { fp4_sm100_multiply(block, t); });
    }
    meet();
    if (warp == MMA_WARP) fp4_tensor_free(block.tensor, FP4_SM100_COLUMNS);
}

struct plan_state {
    fp4_sm100_lists lists;
    int64_t tiles;
    fp4_sm100_tiling tiling;
};

template <fp4_format FORMAT>
const char *refuses(const fp4_device *device, const fp4_problem *problem)
{
    if (const char *why = fp4_sm100_refuses(device, problem)) return why;
    return problem && problem->weights.format != FORMAT ? "it is for the other format" : nullptr;
}

template <fp4_format FORMAT>
void plan(fp4_queue *queue, const fp4_problem *problem, fp4_plan *out)
{
    const fp4_sm100_schedule schedule = fp4_sm100_plan(queue->device, problem, out);
    if (auto *state = fp4_sm100_new_state<plan_state>(out))
        *state = {schedule.lists, schedule.tiles, schedule.tiling};
    fp4_sm100_preload(queue, gemm<FORMAT>);
    fp4_sm100_preload_quantizer(queue, problem);
}

fp4_sm100_arguments arguments_for(const fp4_call *call, const plan_state &state)
{
    const fp4_problem &problem = *call->problem;
    const int64_t weight_lines = call->plan.weight_bytes / FP4_SM100_LINE_BYTES;
    const int64_t token_lines = state.lists.factors_at / FP4_SM100_LINE_BYTES;
    fp4_sm100_arguments args = {
        .weight_map =
            fp4_sm100_map_lines(call->queue, call->weights, weight_lines, FP4_SM100_ROW_BLOCK_ROWS),
        .weights = call->weights,
        .tokens = call->scratch,
        .factors =
            reinterpret_cast<const fp4_sm100_factors *>(call->scratch + state.lists.factors_at),
        .output = call->output,
        .tiles = reinterpret_cast<const tile *>(call->table),
        .tile_count = state.tiles,
        .tiling = state.tiling,
        .dual = problem.sides == 2,
        .activation = problem.activation,
        .output_type = problem.output_type};
    for (int i = 0; i < FP4_SM100_WIDTHS; i++) {
        const int width = (i + 1) * FP4_SM100_ROW_MULTIPLE;
        if (width <= fp4_min(state.tiling.width, token_lines))
            args.token_maps[i] =
                fp4_sm100_map_lines(call->queue, call->scratch, token_lines, width);
    }
    return args;
}

/* Asking for all of shared memory keeps a second block from waiting for the tensor memory. */
template <fp4_format FORMAT>
void multiply(const fp4_call *call)
{
    const auto &state = *static_cast<const plan_state *>(call->plan.state);
    if (state.tiles == 0) return;
    const auto blocks = unsigned(fp4_min(state.tiles, call->queue->device->processors));
    fp4_gpu_launch_pdl(call->queue, "the sm100 GEMM", gemm<FORMAT>,
                       {blocks, THREADS, FP4_SM100_SHARED_BYTES}, arguments_for(call, state));
}

} // namespace

const fp4_kernel fp4_sm100_nvfp4 =
    fp4_sm100_kernel("sm100_nvfp4", refuses<FP4_NVFP4>, plan<FP4_NVFP4>, multiply<FP4_NVFP4>);
const fp4_kernel fp4_sm100_mxfp4 =
    fp4_sm100_kernel("sm100_mxfp4", refuses<FP4_MXFP4>, plan<FP4_MXFP4>, multiply<FP4_MXFP4>);
