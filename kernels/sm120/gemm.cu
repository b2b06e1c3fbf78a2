/* sm120_nvfp4 and sm120_mxfp4: plain and dual grouped products on the block-scaled mma.sync.
 *
 * Tile      16 to 128 tokens by 128 weight rows, 256 of K at a time.
 * Blocks    one for each multiprocessor. They take the tiles in turn.
 * Warps     0-7 multiply and store, each 32 weight rows by every other 16 tokens, with the sums in
 *           registers; 8 and 9 load weights and tokens; 10 finds the tiles.
 * Pipeline  2 to 4 stages in 99 KiB, which run on from tile to tile.
 *
 *   global --TMA--> | stages | --full--> ldmatrix, mma --> output
 *   warps 8, 9 ^------ empty ------------- warps 0-7 */
#include "kernels/blackwell/epilogue.h"
#include "kernels/sm120/kernels.h"
#include "kernels/sm120/lanes.h"
#include "kernels/sm120/mma.h"

namespace blackwell
{
namespace
{

constexpr int THREADS = (TILE_WARP + 1) * FP4_WARP, MOST_TURNS = FP4_BW_ROWS / TURN_STRIDE;

/* One product's share of 16 rows. */
struct fragment {
    uint32_t codes[4];
    uint32_t scales[2]; /* of tokens, for each 8 */
};

template <fp4_format FORMAT>
struct sm120_block : pipeline<FORMAT, false> {
    using base = pipeline<FORMAT, false>;
    const int warp, lane = int(threadIdx.x % FP4_WARP);

    static FP4_DEVICE void load_codes(uint32_t lines, int first, fp4_sm120_piece own, int k,
                                      fragment &to)
    {
        fp4_load_matrices(lines + fp4_bw_piece_at(first + own.row, k / 32 + own.piece), to.codes);
    }

    static FP4_DEVICE uint32_t load_scales(uint32_t atoms, int row, int k)
    {
        const int block = k / fp4_block_size(FORMAT);
        return fp4_shared_load4(atoms + fp4_bw_scale_at(row, block / 4 * 4)) >> block % 4 * 8;
    }

    FP4_DEVICE fragment weights_from(int row, int k) const
    {
        fragment own;
        load_codes(base::weights(), row, fp4_sm120_weight_piece(lane), k, own);
        own.scales[0] =
            load_scales(base::weight_scales(), row + fp4_sm120_weight_scale_row(lane), k);
        return own;
    }

    FP4_DEVICE fragment tokens_from(const tile &at, int token, int k) const
    {
        fragment own;
        load_codes(base::tokens(at), token, fp4_sm120_token_piece(lane), k, own);
#pragma unroll
        for (int j = 0; j < 2; j++)
            own.scales[j] = load_scales(base::token_scales(),
                                        token + 8 * j + fp4_sm120_token_scale_row(lane), k);
        return own;
    }

    /* The count of turns is a constant, so that no branch stands between loads and products. */
    template <int TURNS>
    FP4_DEVICE void multiply_step(const tile &at, turn (&sums)[MOST_TURNS]) const
    {
        const int row = warp % QUARTERS * FP4_WARP;
#pragma unroll 2 /* with more, loads run so far ahead that registers spill */
        for (int k = 0; k < FP4_BW_STEP; k += FP4_BW_MMA_K) {
            const fragment w[2] = {weights_from(row, k), weights_from(row + 16, k)};
#pragma unroll
            for (int t = 0; t < TURNS; t++) {
                const fragment x = tokens_from(at, first_token(warp) + t * TURN_STRIDE, k);
#pragma unroll
                for (int n = 0; n < 4; n++)
                    fp4_scaled_mma(FORMAT, sums[t].at[n / 2][n % 2], w[n / 2].codes,
                                   w[n / 2].scales[0], &x.codes[n % 2 ? 2 : 0], x.scales[n % 2]);
            }
        }
    }

    FP4_DEVICE void multiply_and_store(const tile &at)
    {
        const int turns = (at.height - first_token(warp) + TURN_STRIDE - 1) / TURN_STRIDE;
        turn sums[MOST_TURNS] = {};
#pragma unroll 1
        for (int step = 0; step < at.steps; step++, base::stages.advance()) {
            base::stages.await_full();
            fp4_warp_sync();
            if (turns == 1) multiply_step<1>(at, sums);
            if (turns == 2) multiply_step<2>(at, sums);
            if (turns == 3) multiply_step<3>(at, sums);
            if (turns == 4) multiply_step<4>(at, sums);
            fp4_fence_async_proxy();
            fp4_warp_sync();
            if (lane == 0) fp4_mbar_arrive(base::stages.empty());
        }
        const epilogue<FORMAT> end(base::args, at, warp);
#pragma unroll
        for (int t = 0; t < MOST_TURNS; t++)
            if (t < turns) end.take_turn(first_token(warp) + t * TURN_STRIDE, sums[t]);
        end.finish();
    }
};

template <fp4_format FORMAT>
__global__ __launch_bounds__(THREADS, 1) void gemm(const __grid_constant__ arguments args)
{
    constexpr int LOADERS = 2;
    const int warp = fp4_uniform(int(threadIdx.x / FP4_WARP));
    sm120_block<FORMAT> block = {{args}, warp};
    if (warp == WEIGHT_WARP && fp4_elect()) {
        block.stages.init(LOADERS, FP4_BW_SUM_WARPS);
        block.tiles.init(1, SUM_THREADS + LOADERS);
        fp4_mbar_publish();
    }
    fp4_block_sync();
    fp4_pdl_trigger();
    if (warp >= FP4_BW_SUM_WARPS) return block.feed(warp);
    fp4_pdl_wait();
    block.each_tile([&](const tile &own) { block.multiply_and_store(own); });
}

template <fp4_format FORMAT>
void plan(fp4_queue *queue, const fp4_problem *problem, fp4_plan *out)
{
    fp4_gpu_allow_shared(queue, gemm<FORMAT>, FP4_SM120_SHARED_BYTES);
    preload_packer(queue, problem);
    fp4_bw_plan({queue->device->processors}, problem, out);
}

template <fp4_format FORMAT>
void multiply(const fp4_call *call)
{
    const auto blocks = unsigned(fp4_bw_clusters(call));
    if (blocks == 0) return;
    fp4_gpu_launch_pdl(call->queue, "the sm120 GEMM", gemm<FORMAT>,
                       {blocks, THREADS, FP4_SM120_SHARED_BYTES}, arguments_of(call));
}

template <fp4_format FORMAT>
constexpr fp4_kernel named(const char *name)
{
    return row(name, refuses<FORMAT, fp4_sm120_refuses>, plan<FORMAT>, multiply<FORMAT>);
}

} // namespace
} // namespace blackwell

const fp4_kernel fp4_sm120_nvfp4 = blackwell::named<FP4_NVFP4>("sm120_nvfp4");
const fp4_kernel fp4_sm120_mxfp4 = blackwell::named<FP4_MXFP4>("sm120_mxfp4");
