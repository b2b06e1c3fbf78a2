/* The sm90 product: Y[m][n] = X[m][k] * W[n][k]^T on exact FP4 operands, with fp32 sums.
 *
 * Operands  swapped. W is wgmma's register operand: 4 bits in memory, decoded in registers. X is
 *           stored decoded, and is wgmma's narrow side, so a group of 72 tokens costs 72, not 128.
 * Tile      128 (short) or 256 (tall) weight rows, by 8 to 160 tokens.
 * Warps     0 loads weights and 1 loads tokens; 4-7 and 8-11 each multiply one panel of a strip.
 * Blocks    one for each multiprocessor, each with a list of runs from the planner. Two may form
 *           a cluster, which has twice the rows and fetches its tokens from L2 once.
 *
 *   global --bulk copies--> | unit | unit | tokens | --full--> decode -> wgmma -> join -> store
 *      warps 0 and 1 ^------------------ empty ------------------------' warps 4-11
 *
 * layout.h has the memory layouts, formats.h the decoding, and plan.h the choice of tiles. */
#ifndef FP4_KERNELS_SM90_GEMM_H
#define FP4_KERNELS_SM90_GEMM_H

#include "kernels/sm90/epilogue.h"
#include "kernels/sm90/fused.h"
#include "kernels/sm90/kernels.h"
#include "kernels/sm90/launch.h"
#include "kernels/sm90/plan.h"
#include "kernels/sm90/split_k.h"

constexpr int FP4_SM90_THREADS = 128 + FP4_SM90_CONSUMERS;

/* Registers for each thread at launch. Short tiles leave some over, so that the input's quantizer
 * can share a multiprocessor with them, and one's start hides behind the other's work. */
template <fp4_sm90_loop LOOP>
constexpr int FP4_SM90_REGISTERS = LOOP == FP4_SM90_TALL ? 168 : 152;
constexpr int FP4_SM90_LOADER_REGISTERS = 24;

template <class Route, fp4_sm90_loop LOOP>
FP4_DEVICE void fp4_consume(const fp4_sm90_arguments &args, const fp4_sm90_run *runs,
                            fp4_ring<Route> ring, uint8_t *shared)
{
    constexpr int WIDEST =
        LOOP == FP4_SM90_FUSED ? FP4_SM90_FUSED_WIDEST : FP4_SM90_WIDEST(Route::ROUTE);
    const uint32_t to_block =
        fp4_cluster_address(ring.base, threadIdx.x % args.cluster) - ring.base;
    fp4_consumer<Route> self = {args, ring, int(threadIdx.x) - 128, to_block};
    auto *desks = reinterpret_cast<fp4_desk *>(shared + FP4_SM90_BARRIER_BYTES);
    fp4_desk &desk = desks[fp4_uniform(self.thread / 128)];
    fp4_desk_fetch(desk.runs, runs, sizeof *runs, self.thread, 0);
    fp4_desk_await(self.thread);
    fp4_pdl_wait();
    for (int index = 0, stages; (stages = fp4_uniform(desk.runs[index % 3].stages)); index++) {
        const fp4_sm90_run &run = desk.runs[index % 3];
        fp4_desk_fetch(&desk.runs[(index + 1) % 3], runs + index + 1, sizeof run, self.thread, 0);
        fp4_desk_fetch_factors<LOOP>(desk, args, run, self.thread);
        if constexpr (LOOP == FP4_SM90_FUSED)
            fp4_quantize_own_tokens<Route>(args, run, self.thread, shared + FP4_SM90_FRONT_BYTES,
                                           desks);
        fp4_sums<WIDEST, LOOP == FP4_SM90_TALL> sums = {};
        fp4_multiply_run<Route, LOOP, 8, WIDEST>(fp4_uniform(run.width), self, stages, sums);

        const int thread = fp4_fresh_thread_index() - 128;
        fp4_desk_await(thread);
        if constexpr (LOOP == FP4_SM90_FUSED) fp4_apply_token_factors(desk, thread, sums);
        if (fp4_uniform(run.parts) == 1 || fp4_join_parts(args, run, thread, sums))
            fp4_store_tile<LOOP != FP4_SM90_FUSED>(args, run, thread, sums, desk);
    }
}

template <class Route, fp4_sm90_loop LOOP>
__global__ __maxnreg__(FP4_SM90_REGISTERS<LOOP>) void fp4_sm90_gemm(
    const __grid_constant__ fp4_sm90_arguments args)
{
    constexpr bool TALL = LOOP == FP4_SM90_TALL;
    extern __shared__ __align__(1024) uint8_t shared[];
    const fp4_ring<Route> ring = {uint32_t(__cvta_generic_to_shared(shared))};
    const fp4_sm90_run *runs = args.runs + int64_t{blockIdx.x} * args.runs_per_block;
    fp4_prefetch(reinterpret_cast<const char *>(runs) + threadIdx.x % 4 * 32);
    fp4_pdl_trigger();
    if (threadIdx.x < args.stages) {
        const fp4_ring<Route> stage = {ring.base, threadIdx.x};
        fp4_mbar_init(stage.full(), LOOP == FP4_SM90_FUSED ? 1 : 2);
        fp4_mbar_init(stage.empty(), FP4_SM90_CONSUMERS / 32 * args.cluster);
        fp4_mbar_publish();
    }
    __syncthreads();
    if (args.cluster > 1) fp4_cluster_arrive(), fp4_cluster_wait();

    if (fp4_uniform(threadIdx.x / 128) == 0) {
        fp4_give_up_registers<FP4_SM90_LOADER_REGISTERS>();
        if (threadIdx.x == 0) fp4_feed_weights<Route, TALL>(args, runs, ring);
        if (threadIdx.x == 32 && LOOP != FP4_SM90_FUSED)
            fp4_feed_tokens<Route, TALL>(args, runs, ring);
    } else {
        fp4_take_registers<(3 * FP4_SM90_REGISTERS<LOOP> - FP4_SM90_LOADER_REGISTERS) / 2>();
        fp4_consume<Route, LOOP>(args, runs, ring, shared);
    }
    /* The other block of a pair may still signal this one's barriers. */
    if (args.cluster > 1) fp4_cluster_arrive(), fp4_cluster_wait();
}

/* The functions of a route's row in the table of kernels. */
template <class Route>
struct fp4_sm90_row {
    static auto kernel(const fp4_sm90_schedule &schedule)
    {
        if constexpr (Route::ROUTE == FP4_SM90_E4M3) {
            if (schedule.loop == FP4_SM90_CHAINED) return fp4_sm90_gemm<Route, FP4_SM90_CHAINED>;
            if (schedule.loop == FP4_SM90_FUSED) return fp4_sm90_gemm<Route, FP4_SM90_FUSED>;
        }
        return schedule.loop == FP4_SM90_TALL ? fp4_sm90_gemm<Route, FP4_SM90_TALL>
                                              : fp4_sm90_gemm<Route, FP4_SM90_SHORT>;
    }

    static const char *refuses(const fp4_device *device, const fp4_problem *problem)
    {
        return fp4_sm90_refuses(Route::ROUTE, device, problem);
    }

    static void plan(const fp4_device *device, const fp4_problem *problem, int variant,
                     fp4_plan *out)
    {
        fp4_sm90_plan(Route::ROUTE, device, problem, variant, out);
        fp4_sm90_packers<Route>::preload(device, problem);
        fp4_gpu_check(device,
                      cudaFuncSetAttribute(kernel(*static_cast<fp4_sm90_schedule *>(out->state)),
                                           cudaFuncAttributeMaxDynamicSharedMemorySize,
                                           int(device->shared_bytes)),
                      "loading the sm90 product");
    }

    static void multiply(const fp4_call *call)
    {
        const auto &schedule = *static_cast<const fp4_sm90_schedule *>(call->plan.state);
        if (schedule.blocks == 0) return;
        const fp4_sm90_arguments args = {
            .runs = reinterpret_cast<const fp4_sm90_run *>(call->table + schedule.runs),
            .weights = call->weights,
            .scratch = call->scratch,
            .partial_sums = reinterpret_cast<float4 *>(call->scratch + schedule.partial_sums),
            .counters = reinterpret_cast<uint32_t *>(call->table + schedule.counters),
            .output = call->output,
            .runs_per_block = schedule.runs_per_block,
            .slot_vectors = schedule.slot_bytes / int(sizeof(float4)),
            .stages = schedule.stages,
            .stage_bytes = schedule.stage_bytes,
            .cluster = schedule.cluster,
            .sides = call->problem->sides,
            .activation = call->problem->activation,
            .output_type = call->problem->output_type,
        };
        const unsigned shared_bytes = FP4_SM90_FRONT_BYTES + args.stages * args.stage_bytes;
        fp4_sm90_launch(
            call->device, "the sm90 product",
            {dim3(schedule.blocks), FP4_SM90_THREADS, shared_bytes, unsigned(args.cluster)},
            kernel(schedule), args);
    }

    static constexpr fp4_kernel row(const char *name, double epsilon, int rate)
    {
        using packers = fp4_sm90_packers<Route>;
        return {name,
                epsilon,
                rate,
                refuses,
                plan,
                packers::weights,
                packers::tokens,
                multiply,
                Route::FORMAT == FP4_MXFP4};
    }
};

#endif
