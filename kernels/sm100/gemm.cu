/* sm100_nvfp4 and sm100_mxfp4: plain and dual grouped products on the FP4 tensor cores.
 *
 * Tile      16 to 256 tokens by 128 weight rows for each block, 256 of K at a time. Weights are
 *           tcgen05.mma's A and tokens its B, which can be narrow, so few tokens cost little.
 * Blocks    one for each multiprocessor: alone, in pairs that share each product, or in two pairs
 *           that also share the loads of their tokens. Clusters take the tiles in turn.
 * Warps     0-7 store; 8 and 9 load weights and tokens; 10 finds the tiles; 11 multiplies.
 * Pipeline  5 to 11 stages, which run on from tile to tile. Two sets of sums let one tile be stored
 *           while the next is multiplied; 256 tokens leave room for just one.
 *
 *   global --TMA--> | stages | --full--> scales to tensor memory, mma --> | sums | --full--> output
 *   warps 8, 9 ^------ empty ----------------- warp 11 ^------------------- empty ---- warps 0-7 */
#include "kernels/sm100/kernels.h"
#include "kernels/sm100/mainloop.h"

namespace blackwell
{
namespace
{

constexpr int MMA_WARP = TILE_WARP + 1, THREADS = (MMA_WARP + 1) * FP4_WARP;

template <bool CLUSTER>
FP4_DEVICE void meet()
{
    fp4_tensor_fence_before_sync();
    if (CLUSTER)
        fp4_cluster_sync();
    else
        fp4_block_sync();
    fp4_tensor_fence_after_sync();
}

template <fp4_format FORMAT, bool PAIRED>
FP4_DEVICE void set_up(sm100_block<FORMAT, PAIRED> &block, int warp)
{
    constexpr int LOADERS = 2;
    const bool leads = block.rank == block.leader;
    if (warp == WEIGHT_WARP && fp4_elect()) {
        block.stages.init(LOADERS + (PAIRED && leads), PAIRED ? block.cluster / 2 : 1);
        block.tiles.init(1, SUM_THREADS + LOADERS + (leads ? FP4_TENSOR_THREADS : 1));
        block.buffers.init(1, PAIRED ? 2 * SUM_THREADS : SUM_THREADS);
        fp4_mbar_publish();
    }
    if (PAIRED) fp4_cluster_sync(); /* both blocks must have started before either allocates */
    if (warp == MMA_WARP)
        fp4_tensor_alloc<PAIRED>(fp4_shared_address(&block.shared.tensor), TENSOR_COLUMNS);
    meet<false>();
    block.tensor = uint32_t(fp4_uniform(int(block.shared.tensor)));
    fp4_pdl_trigger();
}

template <fp4_format FORMAT, bool PAIRED>
__global__ __launch_bounds__(THREADS, 1) void gemm(const __grid_constant__ arguments args)
{
    const int warp = fp4_uniform(int(threadIdx.x / FP4_WARP));
    sm100_block<FORMAT, PAIRED> block = {{args}};
    set_up(block, warp);
    if (warp < FP4_BW_SUM_WARPS) {
        fp4_pdl_wait();
        block.each_tile([&](const tile &own) { block.store(own, warp); });
    } else if (warp < MMA_WARP) {
        block.feed(warp);
    } else if (block.rank == block.leader) {
        if (fp4_tensor_elect()) block.each_tile([&](const tile &own) { block.multiply(own); });
    } else if (fp4_elect()) {
        block.each_tile([&](const tile &own) { block.tell_leader(own); });
    }
    meet<PAIRED>();
    if (warp == MMA_WARP) fp4_tensor_free<PAIRED>(block.tensor, TENSOR_COLUMNS);
}

/* Asking for all of shared memory keeps a second block from waiting for the tensor memory. */
fp4_launch_shape shape_of(int clusters, int cluster)
{
    return {unsigned(clusters * cluster), THREADS, FP4_SM100_SHARED_BYTES, unsigned(cluster)};
}

template <fp4_format FORMAT>
void plan(fp4_queue *queue, const fp4_problem *problem, fp4_plan *out)
{
    fp4_gpu_allow_shared(queue, gemm<FORMAT, false>, FP4_SM100_SHARED_BYTES);
    fp4_gpu_allow_shared(queue, gemm<FORMAT, true>, FP4_SM100_SHARED_BYTES);
    preload_packer(queue, problem);
    const int double_pairs = fp4_resident_clusters(queue, gemm<FORMAT, true>, shape_of(1, 4));
    fp4_bw_plan({queue->device->processors, true, double_pairs}, problem, out);
}

template <fp4_format FORMAT>
void multiply(const fp4_call *call)
{
    const arguments args = arguments_of(call);
    const int clusters = fp4_bw_clusters(call), cluster = args.work.tiling.cluster;
    if (clusters == 0) return;
    fp4_gpu_launch_pdl(call->queue, "the sm100 GEMM",
                       cluster > 1 ? gemm<FORMAT, true> : gemm<FORMAT, false>,
                       shape_of(clusters, cluster), args);
}

template <fp4_format FORMAT>
constexpr fp4_kernel named(const char *name)
{
    return row(name, refuses<FORMAT, fp4_sm100_refuses>, plan<FORMAT>, multiply<FORMAT>);
}

} // namespace
} // namespace blackwell

const fp4_kernel fp4_sm100_nvfp4 = blackwell::named<FP4_NVFP4>("sm100_nvfp4");
const fp4_kernel fp4_sm100_mxfp4 = blackwell::named<FP4_MXFP4>("sm100_mxfp4");
