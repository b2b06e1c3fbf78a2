/* The GEMM's arguments, its two rings in shared memory, and the four warps that fill them. One ring
 * has stages of operands, and the other has tasks with their factors. Every thread that touches a
 * slot also waits and arrives itself, since racecheck does not follow an order that another thread
 * passes on. That costs no time. */
#ifndef FP4_KERNELS_SM90_PIPELINE_H
#define FP4_KERNELS_SM90_PIPELINE_H

#include "kernels/sm90/epilogue.h"
#include "kernels/sm90/task.h"
#include "kernels/sm90/tokens.h"

struct fp4_sm90_arguments {
    const fp4_sm90_task *tasks;
    const uint8_t *weights, *tokens;
    const float *token_factors;
    float4 *partial_sums;
    uint32_t *counters; /* the queue's, and then those of split tiles */
    fp4_range *output_partials;
    fp4_sm90_output output;
    fp4_scale_decoder scales;
    int slot_vectors, output_stride;
    bool streams; /* weights that only one tile needs make room in L2 first */
};

struct fp4_task_slot {
    fp4_sm90_task task;
    uint64_t has_task, has_factors, empty; /* barriers */
    int may_chain, has_wide_tokens;
    fp4_tile_factors factors;
};

constexpr int FP4_TASK_SLOTS = 4;

/* Shared memory in front of the stages. */
struct fp4_sm90_front {
    uint64_t stage_barriers[FP4_SM90_MOST_STAGES][2]; /* full, and empty */
    uint64_t wants_task;
    uint32_t amax; /* of the outputs so far, as fp32 bits */
    fp4_task_slot slots[FP4_TASK_SLOTS];
    fp4_staging staging[2];
};
static_assert(sizeof(fp4_sm90_front) <= FP4_SM90_FRONT_BYTES);

FP4_DEVICE fp4_sm90_front &fp4_front()
{
    return *reinterpret_cast<fp4_sm90_front *>(fp4_shared_memory());
}

/* A place in the ring of stages, which hold two units of weights, then one or two k-blocks of
 * tokens. */
template <class Path>
struct fp4_ring {
    static constexpr int UNIT_BYTES = FP4_SM90_UNIT_BYTES(Path::PATH);
    static_assert(2 * UNIT_BYTES % 1024 == 0, "swizzled tokens begin on a 1024-byte boundary");
    uint32_t base, stages, stage_bytes, slot = 0, phase = 0;

    FP4_DEVICE uint32_t full() const { return base + slot * 16; }
    FP4_DEVICE uint32_t empty() const { return full() + 8; }
    FP4_DEVICE uint32_t tokens() const { return unit(2); }

    FP4_DEVICE uint32_t unit(int which) const
    {
        return base + FP4_SM90_FRONT_BYTES + slot * stage_bytes + which * UNIT_BYTES;
    }

    FP4_DEVICE void advance()
    {
        if (++slot == stages) slot = 0, phase ^= 1;
    }
};

/* Once the first task has come. */
template <class Path>
FP4_DEVICE fp4_ring<Path> fp4_first_stage()
{
    const fp4_sm90_pipeline pipeline = fp4_front().slots[0].task.pipeline;
    return {fp4_shared_address(fp4_shared_memory()), pipeline.stages,
            uint32_t{pipeline.stage_kib} << 10};
}

/* A place in the ring of tasks. */
struct fp4_task_cursor {
    uint32_t index = 0, phase = 0;

    FP4_DEVICE fp4_task_slot &slot() const { return fp4_front().slots[index]; }
    FP4_DEVICE void await_factors() const
    {
        fp4_mbar_wait(fp4_shared_address(&slot().has_factors), phase);
    }

    /* Gives its stages. */
    FP4_DEVICE int await_task() const
    {
        fp4_mbar_wait(fp4_shared_address(&slot().has_task), phase);
        return slot().task.stages;
    }

    FP4_DEVICE void await_empty() const
    {
        fp4_mbar_wait(fp4_shared_address(&slot().empty), phase ^ 1);
    }

    FP4_DEVICE void fetch(const fp4_sm90_task *task) const
    {
        const uint32_t barrier = fp4_shared_address(&slot().has_task);
        fp4_mbar_expect(barrier, sizeof *task);
        fp4_bulk_copy(fp4_shared_address(&slot().task), task, sizeof *task, barrier);
    }

    FP4_DEVICE void advance()
    {
        if (++index == FP4_TASK_SLOTS) index = 0, phase ^= 1;
    }
};

/* The previous kernel starts this one only once the scheduler has ended. Packed weights never
 * change. So tasks and weights come in while that kernel still packs the tokens. */
FP4_DEVICE void fp4_start_barriers(const fp4_sm90_arguments &args)
{
    fp4_sm90_front &front = fp4_front();
    const unsigned thread = threadIdx.x;
    if (thread - 64 < FP4_TASK_SLOTS) {
        fp4_task_slot &slot = front.slots[thread - 64];
        fp4_mbar_init(fp4_shared_address(&slot.has_task), 1);
        fp4_mbar_init(fp4_shared_address(&slot.has_factors), FP4_WARP + 1);
        fp4_mbar_init(fp4_shared_address(&slot.empty), FP4_SM90_CONSUMERS);
        fp4_mbar_publish();
    } else if (thread < FP4_SM90_MOST_STAGES) {
        fp4_mbar_init(fp4_shared_address(&front.stage_barriers[thread][0]), 2);
        fp4_mbar_init(fp4_shared_address(&front.stage_barriers[thread][1]), FP4_SM90_CONSUMERS);
        if (thread == 0) fp4_mbar_init(fp4_shared_address(&front.wants_task), 1), front.amax = 0;
        fp4_mbar_publish();
    }
    fp4_warp_sync();
    if (thread == 64) fp4_task_cursor().fetch(args.tasks + blockIdx.x);
    __syncthreads();
}

/* The queue's tickets begin again at 0 with the last, for the next launch. */
FP4_DEVICE void fp4_load_tasks(const fp4_sm90_arguments &args)
{
    fp4_task_cursor cursor;
    for (uint32_t round_start = gridDim.x, turn = 0; cursor.await_task();) {
        uint32_t index = round_start;
        if (const uint32_t tickets = cursor.slot().task.tickets) {
            fp4_mbar_wait(fp4_shared_address(&fp4_front().wants_task), turn);
            fp4_pdl_wait();
            index += fp4_take_ticket(args.counters, tickets - 1), turn ^= 1;
        } else {
            index += blockIdx.x, round_start += gridDim.x;
        }
        cursor.advance();
        cursor.await_empty();
        cursor.fetch(args.tasks + index);
    }
}

/* It asks for the next task as late as that can come in time, so that blocks end together. */
template <class Path, bool TALL>
FP4_DEVICE void fp4_load_weights(const fp4_sm90_arguments &args)
{
    constexpr int UNIT_BYTES = fp4_ring<Path>::UNIT_BYTES, LEAD = 8; /* stages */
    fp4_task_cursor cursor;
    int left = cursor.await_task();
    for (auto ring = fp4_first_stage<Path>(); left > 0;
         cursor.advance(), left = cursor.await_task()) {
        const uint8_t *from = args.weights + cursor.slot().task.weights;
        const int64_t second_unit = cursor.slot().task.second_unit;
        const int asks_at = cursor.slot().task.tickets ? min(left, LEAD) : 0;
        const uint64_t policy = fp4_l2_policy(args.streams && cursor.slot().task.token_count ==
                                                                  cursor.slot().task.group_rows);
#pragma unroll 1
        for (; left > 0; left--, ring.advance()) {
            fp4_mbar_arrive_if(left == asks_at, fp4_shared_address(&fp4_front().wants_task));
            fp4_mbar_wait(ring.empty(), ring.phase ^ 1);
            fp4_mbar_expect(ring.full(), 2 * UNIT_BYTES);
            const bool apart = TALL || (left == 1 && second_unit == 0);
            fp4_bulk_copy(ring.unit(0), from, (apart ? 1 : 2) * UNIT_BYTES, ring.full(), policy);
            if (apart)
                fp4_bulk_copy(ring.unit(1), from + second_unit, UNIT_BYTES, ring.full(), policy);
            from += (TALL ? 1 : 2) * UNIT_BYTES;
        }
    }
}

/* Only tokens that exist are copied: what else the tile has goes into sums that are dropped. */
template <class Path, bool TALL>
FP4_DEVICE void fp4_load_tokens(const fp4_sm90_arguments &args)
{
    constexpr int K_BLOCKS = TALL ? 1 : 2;
    fp4_task_cursor cursor;
    int left = cursor.await_task();
    for (auto ring = fp4_first_stage<Path>(); left > 0;
         cursor.advance(), left = cursor.await_task()) {
        const fp4_sm90_task &task = cursor.slot().task;
        const uint32_t bytes = task.token_count * FP4_SM90_LINE_BYTES;
        const uint8_t *from = args.tokens + task.tokens;
        const int group_rows = task.group_rows;
        fp4_pdl_wait();
#pragma unroll 1
        for (; left > 0; left--, ring.advance()) {
            fp4_mbar_wait(ring.empty(), ring.phase ^ 1);
            fp4_mbar_expect(ring.full(), K_BLOCKS * bytes);
#pragma unroll
            for (int i = 0; i < K_BLOCKS; i++, from += int64_t{group_rows} * FP4_SM90_LINE_BYTES)
                fp4_bulk_copy(ring.tokens() + i * ((bytes + 1023) & ~1023), from, bytes,
                              ring.full());
        }
    }
}

/* A whole warp runs this. */
template <class Path, bool TALL>
FP4_DEVICE void fp4_load_factors(const fp4_sm90_arguments &args)
{
    constexpr int EACH = FP4_SM90_WIDEST(Path::PATH) / FP4_WARP,
                  BYTES = (TALL ? 2 : 1) * FP4_SM90_PARAMETER_BYTES;
    constexpr uint32_t MARK = Path::HAS_WIDE_TOKENS ? FP4_UNCHAINED_MARK : 0;
    const int lane = int(threadIdx.x % FP4_WARP);
    for (fp4_task_cursor cursor; cursor.await_task(); cursor.advance()) {
        fp4_task_slot &slot = cursor.slot();
        const uint32_t barrier = fp4_shared_address(&slot.has_factors);
        if (lane == 0) {
            fp4_mbar_expect(barrier, BYTES);
            fp4_bulk_copy(fp4_shared_address(slot.factors.parameters),
                          args.weights + slot.task.parameters, BYTES, barrier);
        }
        const float *from = args.token_factors + slot.task.first_row + lane;
        const int count = slot.task.token_count - lane;
        uint32_t bits[EACH], all = 0;
        cursor.await_empty();
        fp4_pdl_wait();
#pragma unroll
        for (int i = 0; i < EACH; i++)
            bits[i] = i * FP4_WARP < count ? fp4_bits(from[i * FP4_WARP]) : 0x7FC00000;
#pragma unroll
        for (int i = 0; i < EACH; i++)
            slot.factors.tokens[i * FP4_WARP + lane] = fp4_float(bits[i] & ~MARK), all |= bits[i];
        if (MARK) all = fp4_warp_or(all);
        if (MARK && lane == 0)
            slot.may_chain = !(all & MARK), slot.has_wide_tokens = int(all >> 31);
        fp4_mbar_arrive_if(true, barrier);
    }
}

#endif
