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

/* Only the tokens wait for the previous kernel, and every store comes after some tokens. */
template <fp4_format FORMAT>
__global__ __launch_bounds__(THREADS, 1) void gemm(const __grid_constant__ fp4_sm100_arguments args)
{
    const int warp = fp4_uniform(int(threadIdx.x / FP4_WARP));
    fp4_sm100_block<FORMAT> block(args.tiling);
    set_up(args, block, warp);
    if (warp < FP4_SM100_STORE_WARPS) {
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

/* The arguments hold the tensor maps, and are kept from launch to launch. */
struct plan_state {
    fp4_sm100_lists lists;
    fp4_sm100_arguments args;
};

template <fp4_format FORMAT>
const char *refuses(const fp4_device *device, const fp4_problem *problem)
{
    if (const char *why = fp4_sm100_refuses(device, problem)) return why;
    return problem && problem->format != FORMAT ? "it is for the other format" : nullptr;
}

template <fp4_format FORMAT>
void plan(const fp4_device *device, const fp4_problem *problem, int variant, fp4_plan *out)
{
    const fp4_sm100_schedule schedule = fp4_sm100_plan(device, problem, variant, out);
    auto *state = fp4_sm100_new_state<plan_state>(out);
    state->lists = schedule.lists;
    state->args.tile_count = schedule.tiles;
    state->args.tiling = schedule.tiling;
    state->args.dual = problem->sides == 2;
    state->args.activation = problem->activation;
    state->args.output_type = problem->output_type;
    fp4_sm100_preload(device, gemm<FORMAT>);
    fp4_sm100_preload_quantizer(device, FORMAT);
}

/* A map is made when its memory is first seen. Only a timed run has several copies of weights. */
void bind(const fp4_call *call, fp4_sm100_arguments &args)
{
    const int64_t weight_lines = call->plan.weight_bytes / FP4_SM100_LINE_BYTES;
    const int64_t token_lines = call->plan.scratch_bytes / FP4_SM100_LINE_BYTES;
    if (args.weights != call->weights)
        args.weight_map = fp4_sm100_map_lines(call->device, call->weights, weight_lines,
                                              FP4_SM100_ROW_BLOCK_ROWS);
    for (int i = 0; args.tokens != call->scratch && i < FP4_SM100_WIDTHS; i++) {
        const int width = (i + 1) * FP4_SM100_ROW_MULTIPLE;
        if (width <= fp4_min(args.tiling.width, token_lines))
            args.token_maps[i] =
                fp4_sm100_map_lines(call->device, call->scratch, token_lines, width);
    }
    args.weights = call->weights;
    args.tokens = call->scratch;
    args.output = call->output;
    args.tiles = reinterpret_cast<const tile *>(call->table);
}

/* Asking for all of shared memory keeps a second block from waiting for the tensor memory. */
template <fp4_format FORMAT>
void multiply(const fp4_call *call)
{
    fp4_sm100_arguments &args = static_cast<plan_state *>(call->plan.state)->args;
    if (args.tile_count == 0) return;
    bind(call, args);
    const auto blocks = unsigned(fp4_min(args.tile_count, call->device->processors));
    fp4_sm90_launch(call->device, "the sm100 product", {blocks, THREADS, FP4_SM100_SHARED_BYTES},
                    gemm<FORMAT>, args);
}

} // namespace

const fp4_kernel fp4_sm100_nvfp4 =
    fp4_sm100_kernel("sm100_nvfp4", refuses<FP4_NVFP4>, plan<FP4_NVFP4>, multiply<FP4_NVFP4>);
const fp4_kernel fp4_sm100_mxfp4 =
    fp4_sm100_kernel("sm100_mxfp4", refuses<FP4_MXFP4>, plan<FP4_MXFP4>, multiply<FP4_MXFP4>);
