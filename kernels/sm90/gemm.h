/* The sm90 GEMM: Y[m][n] = X[m][k] * W[n][k]^T on exact operands, with fp32 sums.
 *
 * Operands  swapped. W is wgmma's register operand: 4 bits in memory, decoded in registers. X is
 *           stored decoded, and is wgmma's narrow side, so a group of 72 tokens costs 72, not 128.
 * Tile      128 (short) or 256 (tall) weight rows, by 8 to 160 tokens.
 * Warps     0 loads weights, 1 tokens, 2 tasks and 3 their factors; 4-7 and 8-11 each multiply one
 *           panel of an n-block.
 * Blocks    one for each multiprocessor. Each has a list of tasks, and may then draw on one queue.
 *
 *   global --bulk copies--> | unit | unit | tokens | --full--> decode -> wgmma -> reduce -> store
 *      warps 0 and 1 ^------------------ empty ------------------------' warps 4-11
 *
 * layout.h has the memory layouts, formats.h the decoding, and task.h the tasks. */
#ifndef FP4_KERNELS_SM90_GEMM_H
#define FP4_KERNELS_SM90_GEMM_H

#include "kernels/sm90/launchers.h"
#include "kernels/sm90/split_k.h"
#include "kernels/sm90/wide_tokens.h"

constexpr int FP4_SM90_THREADS = 128 + FP4_SM90_CONSUMERS;

/* Registers for each thread at launch. Short tiles leave some over, so that the next kernel can
 * share a multiprocessor with them, and one's start hides behind the other's work. */
template <bool TALL>
constexpr int FP4_SM90_REGISTERS = TALL ? 168 : 136;
constexpr int FP4_SM90_LOADER_REGISTERS = 24;

template <class Path, class Sums>
FP4_DEVICE void fp4_sum_in_fp8(const fp4_task_slot &slot, fp4_consumer<Path> &self, Sums &sums)
{
    const int tokens = fp4_uniform(slot.task.token_count), stages = fp4_uniform(slot.task.stages);
    sums = {};
    if constexpr (Path::HAS_WIDE_TOKENS && Sums::PANELS == 1)
        if (fp4_uniform(slot.may_chain))
            return fp4_mainloop<fp4_promotion::chained, 8, Sums::WIDEST>(tokens, self, stages,
                                                                         sums);
    fp4_mainloop<fp4_promotion::each_k_block, 8, Sums::WIDEST>(tokens, self, stages, sums);
}

/* A sum that would grow too long is set aside in the block's own slot, and added at the end. */
template <class Path, class Sums>
FP4_DEVICE void fp4_sum_in_16_bits(const fp4_sm90_task &task, fp4_consumer<Path> &self, Sums &sums)
{
    constexpr int LONGEST = FP4_SM90_LONGEST_SUM * Sums::PANELS / 2;
    const fp4_sm90_arguments &args = self.args;
#pragma unroll 1
    for (int done = 0;; done += LONGEST) {
        const int tokens = fp4_uniform(task.token_count), stages = fp4_uniform(task.stages) - done;
        sums = {};
        fp4_mainloop<fp4_promotion::each_k_block, 8, Sums::WIDEST>(tokens, self,
                                                                   min(stages, LONGEST), sums);
        const bool ends = fp4_uniform(task.stages) - done <= LONGEST;
        if (ends && done == 0) return;
        float4 *slot = args.partial_sums +
                       int64_t{FP4_SM90_SLOTS(gridDim.x) + blockIdx.x} * args.slot_vectors +
                       (fp4_fresh_thread_index() - 128);
        if (done > 0) fp4_add_all_parts(sums, task.token_count, slot, 0, 1, -1);
        if (ends) return;
        fp4_store_partial(sums, task.token_count, slot);
    }
}

template <class Path, class Sums>
FP4_DEVICE void fp4_finish_task(const fp4_sm90_arguments &args, const fp4_task_slot &slot,
                                int thread, Sums &sums, int &turn)
{
    const fp4_sm90_task &task = slot.task;
    const int tokens = fp4_uniform(task.token_count);
    if constexpr (Path::HAS_WIDE_TOKENS)
        if (fp4_uniform(slot.has_wide_tokens))
            fp4_redo_wide_tokens({args.weights + task.weights, args.tokens + task.tokens,
                                  task.second_unit, int64_t{task.group_rows} * FP4_SM90_LINE_BYTES,
                                  0, task.stages * 2 / Sums::PANELS, tokens},
                                 slot.factors.tokens, thread, sums);
    if (fp4_uniform(task.parts) > 1 && !fp4_reduce_partials(args, task, thread, sums)) return;
    const int own_stride = fp4_uniform(task.output_stride);
    const fp4_output_tile tile = {
        task.output + (own_stride ? 0 : int64_t{task.first_row} * args.output_stride),
        own_stride ? own_stride : args.output_stride, tokens, fp4_uniform(task.column_count)};
    const float amax = fp4_store_tile(args.output, tile, thread, sums, slot.factors,
                                      fp4_front().staging[fp4_uniform(thread / 128)], turn);
    if (!args.output_partials) return;
    const uint32_t bits = fp4_warp_max(fp4_to_bf16(amax) < FP4_BF16_INF ? fp4_bits(amax) : 0);
    if (thread % FP4_WARP == 0) atomicMax(&fp4_front().amax, bits);
}

/* Its tokens come only after their loader's wait for the previous kernel, but it stores too. */
template <class Path, bool TALL>
FP4_DEVICE void fp4_consume(const fp4_sm90_arguments &args)
{
    fp4_task_cursor cursor;
    bool more = fp4_uniform(cursor.await_task());
    fp4_consumer<Path> self = {args, fp4_first_stage<Path>(), int(threadIdx.x) - 128};
    self.ring.stages = fp4_uniform(self.ring.stages),
    self.ring.stage_bytes = fp4_uniform(self.ring.stage_bytes);
    fp4_pdl_wait();
    fp4_pdl_trigger();
    for (int turn = 0; more; more = fp4_uniform(cursor.await_task())) {
        fp4_accumulators<FP4_SM90_WIDEST(Path::PATH), TALL> sums;
        if (Path::HAS_WIDE_TOKENS) cursor.await_factors();
        if constexpr (Path::PATH == FP4_SM90_FP8)
            fp4_sum_in_fp8(cursor.slot(), self, sums);
        else
            fp4_sum_in_16_bits(cursor.slot().task, self, sums);
        const int thread = fp4_fresh_thread_index() - 128;
        if (!Path::HAS_WIDE_TOKENS) cursor.await_factors();
        fp4_finish_task<Path>(args, cursor.slot(), thread, sums, turn);
        fp4_mbar_arrive_if(true, fp4_shared_address(&cursor.slot().empty));
        cursor.advance();
    }
    if (!args.output_partials) return;
    fp4_consumers_sync();
    if (self.thread == 0)
        args.output_partials[blockIdx.x] = {fp4_to_bf16(fp4_float(fp4_front().amax))};
}

/* It triggers the next kernel only after its wait, so that one may take all earlier as ended. */
template <class Path, bool TALL>
__global__ __maxnreg__(FP4_SM90_REGISTERS<TALL>) void fp4_sm90_gemm(
    const __grid_constant__ fp4_sm90_arguments args)
{
    fp4_start_barriers(args);
    if (fp4_uniform(int(threadIdx.x / 128)) == 0) {
        fp4_give_up_registers<FP4_SM90_LOADER_REGISTERS>();
        if (threadIdx.x == 0) fp4_load_weights<Path, TALL>(args);
        if (threadIdx.x == 32) fp4_load_tokens<Path, TALL>(args);
        if (threadIdx.x == 64) fp4_load_tasks(args);
        if (threadIdx.x >= 96) fp4_load_factors<Path, TALL>(args);
    } else {
        fp4_take_registers<(3 * FP4_SM90_REGISTERS<TALL> - FP4_SM90_LOADER_REGISTERS) / 2>();
        fp4_consume<Path, TALL>(args);
    }
}

template <class Path>
auto fp4_sm90_gemm_for(bool tall)
{
    return tall ? fp4_sm90_gemm<Path, true> : fp4_sm90_gemm<Path, false>;
}

template <class Path>
void fp4_sm90_launcher<Path>::preload(fp4_queue *queue)
{
    for (const bool tall : {false, true})
        fp4_gpu_allow_shared(queue, fp4_sm90_gemm_for<Path>(tall), FP4_SM90_SHARED_BYTES);
}

template <class Path>
void fp4_sm90_launcher<Path>::multiply(const fp4_call *call)
{
    const fp4_sm90_state &at = *fp4_sm90_state_of(call);
    const auto [kind, tiling] = fp4_sm90_variant_of(call);
    const bool is_static = kind == FP4_SM90_STATIC;
    const fp4_sm90_arguments args = {
        .tasks = reinterpret_cast<const fp4_sm90_task *>(is_static ? call->table + at.static_tasks
                                                                   : call->scratch + at.tasks),
        .weights = call->weights,
        .tokens = call->scratch + at.tokens,
        .token_factors = reinterpret_cast<const float *>(call->scratch + at.token_factors),
        .partial_sums = reinterpret_cast<float4 *>(call->scratch + at.partial_sums),
        .counters = reinterpret_cast<uint32_t *>(call->scratch + at.counters),
        .output_partials = call->output_partials,
        .output = fp4_sm90_output_of(call),
        .scales = fp4_path_bf16::decoder(call->problem->weights.format),
        .slot_vectors = fp4_sm90_slot_bytes(tiling) / int(sizeof(float4)),
        .output_stride = int(call->groups.output_stride),
        .streams = !is_static,
    };
    /* The device's scheduler may find narrower tiles, and give the ring more stages. */
    const fp4_sm90_pipeline ring = {
        fp4_sm90_pipeline_of(Path::PATH, tiling.tall, 8).stages,
        fp4_sm90_pipeline_of(Path::PATH, tiling.tall, tiling.widest).stage_kib};
    const auto shared_bytes = unsigned(fp4_min(
        FP4_SM90_FRONT_BYTES + (ring.stages * ring.stage_kib << 10), FP4_SM90_SHARED_BYTES));
    const fp4_launch_shape shape = {unsigned(call->queue->device->processors), FP4_SM90_THREADS,
                                    shared_bytes};
    fp4_gpu_launch_pdl(call->queue, "the sm90 GEMM", fp4_sm90_gemm_for<Path>(tiling.tall), shape,
                       args);
}

#endif
