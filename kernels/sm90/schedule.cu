/* The device's scheduler, a layer's first kernel. It sees each run's own routing, and lists every
 * GEMM's tiles group by group, a thread for each. Tiles that are alike are dealt out in turn.
 * Others go to the GEMM's blocks as those come free, so no cost has to be foreseen. Only the last
 * tiles are cut along K, to even out the end. A tile's sums do not depend on the block that gets
 * it, so runs repeat bit for bit.
 *
 * Every instruction here delays the weights, and comes from a cold cache, so it is kept short. If
 * routing is quick it runs in this launch, and the scheduler's blocks count rows for themselves. */
#include "kernels/gpu/router.h"
#include "kernels/sm90/launchers.h"

namespace
{

constexpr int THREADS = FP4_SM90_ROUTED_GROUPS, WARPS = THREADS / FP4_WARP;

struct gemm {
    fp4_sm90_path path;
    fp4_sm90_tiling tiling;
    int sides, n, k, n_tiles, stages;
    int schedulers; /* blocks of this kernel */
    fp4_sm90_task *tasks;
    fp4_sm90_tiling *decision;
};

struct arguments {
    gemm gemms[2];
    fp4_router router;
    int group_count, groups_for_a_thread;
    int blocks; /* of a GEMM */
    bool routes;
};

/* What comes before a group. */
struct prefix {
    int rows, m_tiles;

    FP4_DEVICE void operator+=(prefix more) { rows += more.rows, m_tiles += more.m_tiles; }
};

struct shared_state {
    unsigned counts[THREADS]; /* of each group's rows, if this launch routes */
    prefix before[THREADS];   /* each thread's groups */
    prefix warps[WARPS];
    unsigned widest[WARPS];
};

struct scheduler {
    const arguments &args;
    const gemm &own;
    shared_state &shared;

    FP4_DEVICE void count_rows() const
    {
        constexpr int IN_FLIGHT = 4;
        const int slots = int(args.router.rows.count);
        shared.counts[threadIdx.x] = 0;
        __syncthreads();
#pragma unroll 1
        for (int first = int(threadIdx.x); first < slots; first += IN_FLIGHT * THREADS) {
            int64_t ids[IN_FLIGHT];
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++)
                ids[i] = fp4_expert_id(&args.router, min(first + i * THREADS, slots - 1));
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++)
                if (first + i * THREADS < slots && fp4_is_expert(&args.router, ids[i]))
                    atomicAdd(&shared.counts[ids[i]], 1U);
        }
        __syncthreads();
    }

    FP4_DEVICE prefix size_of(int g) const
    {
        const fp4_row_map &map = args.router.rows;
        const int rows = args.routes   ? int(shared.counts[g])
                         : map.offsets ? map.offsets[g + 1] - map.offsets[g]
                                       : int(map.count);
        return {rows, int(unsigned(rows + own.tiling.widest - 1) / unsigned(own.tiling.widest))};
    }

    /* Gives the tiles down all groups, and in `widest` the most tokens that one may have. */
    FP4_DEVICE int number_groups(int &widest) const
    {
        const int first = int(threadIdx.x) * args.groups_for_a_thread,
                  warp = int(threadIdx.x / FP4_WARP);
        prefix sum = {}, before = {}, all = {};
#pragma unroll 1
        for (int g = first; g < min(first + args.groups_for_a_thread, args.group_count); g++)
            sum += size_of(g);
        const uint32_t most = fp4_warp_max(sum.rows);
#pragma unroll
        for (int mask = 1; mask < FP4_WARP; mask *= 2) {
            const prefix other = {fp4_shuffle_xor(sum.rows, mask),
                                  fp4_shuffle_xor(sum.m_tiles, mask)};
            if (threadIdx.x & mask) before += other;
            sum += other;
        }
        if (threadIdx.x % FP4_WARP == 0) shared.warps[warp] = sum, shared.widest[warp] = most;
        __syncthreads();
#pragma unroll
        for (int i = 0; i < WARPS; i++) {
            if (i == warp) before += all;
            all += shared.warps[i];
        }
        shared.before[threadIdx.x] = before;
        widest =
            min(int(fp4_warp_max(shared.widest[threadIdx.x % WARPS]) + 7) & ~7, own.tiling.widest);
        __syncthreads();
        return all.m_tiles;
    }

    /* Finds the tile's group, and its place in that. */
    FP4_DEVICE fp4_group locate(int tile, fp4_sm90_share &share) const
    {
        const unsigned across = own.n_tiles;
        const int m_tile = int(tile / across);
        int thread = 0;
#pragma unroll
        for (int step = THREADS / 2; step > 0; step /= 2)
            if (shared.before[thread + step].m_tiles <= m_tile) thread += step;
        prefix before = shared.before[thread], size;
#pragma unroll 1
        for (share.group = thread * args.groups_for_a_thread;; share.group++, before += size) {
            size = size_of(share.group);
            if (before.m_tiles + size.m_tiles > m_tile) break;
        }
        const int top = (m_tile - before.m_tiles) & -FP4_SM90_BAND;
        const unsigned height = min(int{FP4_SM90_BAND}, size.m_tiles - top);
        const unsigned in_band = tile - (before.m_tiles + top) * across;
        share.n_tile = int(in_band / height);
        fp4_sm90_take_tokens(&share, size.rows, top + int(in_band - share.n_tile * height),
                             size.m_tiles);
        return {size.rows, own.n, own.k, 0, before.rows};
    }

    /* The tail's parts follow the `whole` tiles. */
    FP4_DEVICE fp4_sm90_task make_task(int index, int whole, int parts) const
    {
        fp4_sm90_share share = {.stages = own.stages, .parts = 1};
        int tile = index;
        if (index >= whole) {
            tile = whole + int(unsigned(index - whole) / unsigned(parts));
            share.parts = parts, share.part = index - whole - (tile - whole) * parts;
            const int each = int(unsigned(own.stages) / unsigned(parts)),
                      longer = own.stages - each * parts;
            share.first_stage = share.part * each + min(share.part, longer);
            share.stages = each + (share.part < longer);
        }
        const fp4_group group = locate(tile, share);
        fp4_sm90_task task =
            fp4_sm90_task_of(own.path, own.sides, own.tiling.tall, &group,
                             fp4_sm90_place_of(own.path, own.sides, share.group, &group),
                             int(group.first_row), &share);
        task.first_slot = index - whole - share.part;
        return task;
    }

    /* Drawing a task from the queue takes some 3 us. Where tasks are hardly longer, most are dealt
     * out in turn, and the queue only evens out what that leaves. */
    FP4_DEVICE int dealt_rounds(int tiles) const
    {
        constexpr int LONGEST_DEALT = 16; /* stages */
        return own.stages > LONGEST_DEALT ? 1 : max(int(2U * tiles / (3U * args.blocks)), 1);
    }

    /* Every block of the GEMM ends at one of the empty tasks that follow the others. */
    FP4_DEVICE void write_tasks(int block) const
    {
        constexpr int WIDEST_ALIKE = 48; /* memory bounds all such tiles */
        int widest;
        const int tiles = number_groups(widest) * own.n_tiles;
        const bool alike = args.group_count == 1 || widest <= WIDEST_ALIKE;
        const fp4_sm90_tail tail = fp4_sm90_tail_of(tiles, args.blocks, own.tiling.parts, alike);
        const int whole = tiles - tail.tiles, count = whole + tail.tiles * tail.parts;
        const int dealt =
            alike || count <= args.blocks ? count + args.blocks : dealt_rounds(whole) * args.blocks;
#pragma unroll 1
        for (int index = block * THREADS + int(threadIdx.x); index < count + args.blocks;
             index += own.schedulers * THREADS) {
            fp4_sm90_task task =
                index < count ? make_task(index, whole, tail.parts) : fp4_sm90_task{};
            task.tickets = index + args.blocks < dealt ? 0 : count + args.blocks - dealt;
            task.pipeline = fp4_sm90_pipeline_of(own.path, own.tiling.tall, widest);
            fp4_pdl_wait();
            own.tasks[index] = task;
        }
        if (block == 0 && threadIdx.x == 0)
            *own.decision = {own.tiling.tall, widest, tail.tiles ? tail.parts : 1};
    }
};

/* With one group and no routing, all but the writing overlaps the previous kernel. */
__global__ __launch_bounds__(THREADS) void schedule(const __grid_constant__ arguments args)
{
    __shared__ shared_state shared;
    if (args.router.rows.offsets) fp4_pdl_wait();
    fp4_pdl_trigger();
    const int block = int(blockIdx.x), first = args.gemms[0].schedulers, second = block >= first;
    const int routing = block - first - args.gemms[1].schedulers;
    if (routing >= 0) return fp4_route(args.router, routing);
    const scheduler self = {args, args.gemms[second], shared};
    if (args.routes) self.count_rows();
    self.write_tasks(block - second * first);
}

gemm gemm_of(const fp4_call *call)
{
    const fp4_sm90_state &state = *fp4_sm90_state_of(call);
    const fp4_sm90_tiling tiling = fp4_sm90_variant_of(call).tiling;
    const int blocks = call->queue->device->processors, sides = call->problem->sides;
    const int64_t tasks = fp4_sm90_most_tiles(call->problem, call->groups.rows.count, tiling) +
                          FP4_SM90_SLOTS(blocks) + blocks;
    return {.path = state.path,
            .tiling = tiling,
            .sides = sides,
            .n = int(call->groups.n),
            .k = int(call->groups.k),
            .n_tiles = fp4_sm90_n_tiles(tiling.tall, call->groups.n, sides),
            .stages = fp4_sm90_stages(state.path, tiling.tall, call->groups.k),
            .schedulers = int(fp4_min(fp4_ceil_div(tasks, THREADS), blocks)),
            .tasks = reinterpret_cast<fp4_sm90_task *>(call->scratch + state.tasks),
            .decision = reinterpret_cast<fp4_sm90_tiling *>(call->scratch + state.decision)};
}

} // namespace

void fp4_sm90_preload_scheduler(fp4_queue *queue)
{
    fp4_gpu_preload(queue, schedule);
}

void fp4_sm90_queue_schedules(const fp4_call *const *calls, int count, bool routes)
{
    const fp4_call *first = calls[0];
    const int groups = first->groups.count;
    const arguments args = {{gemm_of(first), count > 1 ? gemm_of(calls[1]) : gemm{}},
                            first->router,
                            groups,
                            int(fp4_ceil_div(groups, THREADS)),
                            first->queue->device->processors,
                            routes};
    const int blocks = args.gemms[0].schedulers + args.gemms[1].schedulers +
                       (routes ? fp4_router_blocks(args.router) : 0);
    fp4_gpu_launch_pdl(first->queue, "scheduling", schedule, {unsigned(blocks), THREADS}, args);
}
