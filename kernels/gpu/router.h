/* Routing on a GPU. A block takes one group, and counts for itself how many rows come before that
 * group's. So no block waits for another, and nothing has to be zeroed first. */
#ifndef FP4_KERNELS_GPU_ROUTER_H
#define FP4_KERNELS_GPU_ROUTER_H

#include "kernels/gpu/runtime.h"

struct fp4_route_counts {
    int64_t earlier; /* rows of the groups before the block's */
    int64_t own;     /* rows of its group */
};

/* Gives the block's sums. `own_before` gets that of the warps before this one. */
FP4_DEVICE fp4_route_counts fp4_add_up_counts(fp4_route_counts counts, int64_t &own_before)
{
    __shared__ fp4_route_counts warps[FP4_MOST_WARPS];
    const unsigned warp = threadIdx.x / FP4_WARP, lane = threadIdx.x % FP4_WARP;
    counts = {fp4_warp_sum(counts.earlier), fp4_warp_sum(counts.own)};
    if (lane == 0) warps[warp] = counts;
    __syncthreads();
    counts = {};
    if (lane < blockDim.x / FP4_WARP) counts = warps[lane];
    own_before = fp4_warp_sum(lane < warp ? counts.own : 0);
    return {fp4_warp_sum(counts.earlier), fp4_warp_sum(counts.own)};
}

FP4_DEVICE void fp4_store_offsets(const fp4_router &router, int g, int64_t first, int64_t end)
{
    if (threadIdx.x != 0) return;
    router.rows.offsets[g] = int32_t(first);
    if (g == router.group_count - 1) router.rows.offsets[g + 1] = int32_t(end);
}

FP4_DEVICE void fp4_route_by_sizes(const fp4_router &router, int g)
{
    const int64_t size = router.sizes[g];
    int64_t earlier = 0, unused;
    for (int i = int(threadIdx.x); i < g; i += int(blockDim.x))
        earlier += fp4_max(router.sizes[i], 0);
    const int64_t first = fp4_min(fp4_add_up_counts({earlier}, unused).earlier, router.rows.count);
    const int64_t end = fp4_min(first + fp4_max(size, 0), router.rows.count);
    if (threadIdx.x == 0 && end - first != size) fp4_raise(router.flags, FP4_FLAG_BAD_ROUTING);
    fp4_store_offsets(router, g, first, end);
    for (int64_t row = first + threadIdx.x; row < end; row += blockDim.x)
        router.rows.row_groups[row] = g;
}

/* The slots of one warp, which its lanes take in turn. */
template <class Id>
struct fp4_slot_share {
    static constexpr int STEPS = 16; /* whose loads are in flight at once */
    const Id *ids;
    unsigned first, end; /* the first is this lane's */

    FP4_DEVICE explicit fp4_slot_share(const fp4_router &router)
        : ids(static_cast<const Id *>(router.ids))
    {
        const auto slots = unsigned(fp4_slot_count(&router.rows));
        const unsigned share = (slots + blockDim.x - 1) / blockDim.x * FP4_WARP;
        first = threadIdx.x / FP4_WARP * share;
        end = min(first + share, slots);
        first += threadIdx.x % FP4_WARP;
    }

    FP4_DEVICE bool reaches(unsigned slot) const { return slot - threadIdx.x % FP4_WARP < end; }

    /* A bit for each of the lane's next slots that names group g. `earlier` counts lower groups. */
    FP4_DEVICE uint32_t match(unsigned slot, int g, int &earlier) const
    {
        Id loaded[STEPS];
#pragma unroll
        for (int i = 0; i < STEPS; i++)
            loaded[i] = slot + i * FP4_WARP < end ? ids[slot + i * FP4_WARP] : ~Id{};
        uint32_t bits = 0;
#pragma unroll
        for (int i = 0; i < STEPS; i++) {
            earlier += loaded[i] < Id(g);
            bits |= uint32_t{loaded[i] == Id(g)} << i;
        }
        return bits;
    }
};

/* Id is unsigned, so that negative ids lie above all groups. */
template <class Id>
FP4_DEVICE void fp4_route_by_ids(const fp4_router &router, int g)
{
    constexpr int AT_ONCE = fp4_slot_share<Id>::STEPS * FP4_WARP;
    const fp4_slot_share<Id> share(router);
    const fp4_row_map &rows = router.rows;
    int earlier = 0, own = 0;
    uint32_t bits = 0;
    for (unsigned slot = share.first; share.reaches(slot); slot += AT_ONCE)
        own += __popc(bits = share.match(slot, g, earlier));
    int64_t before;
    const fp4_route_counts all = fp4_add_up_counts({earlier, own}, before);
    const int64_t end = all.earlier + all.own;
    if (threadIdx.x == 0 && end > rows.count) fp4_raise(router.flags, FP4_FLAG_BAD_ROUTING);
    fp4_store_offsets(router, g, fp4_min(all.earlier, rows.count), fp4_min(end, rows.count));
    auto next = int32_t(all.earlier + before);
    for (unsigned first = share.first; share.reaches(first); first += AT_ONCE) {
        if (share.reaches(share.first + AT_ONCE)) bits = share.match(first, g, earlier);
        for (uint32_t steps = fp4_warp_or(bits); steps; steps &= steps - 1) {
            const int step = __popc((steps & -steps) - 1);
            const uint32_t chosen = fp4_ballot(bits >> step & 1), slot = first + step * FP4_WARP;
            const int32_t row = next + __popc(chosen & ((1U << threadIdx.x % FP4_WARP) - 1));
            next += __popc(chosen);
            if (!(bits >> step & 1)) continue;
            rows.slot_rows[slot] = row < rows.count ? row : -1;
            if (row >= rows.count) continue;
            rows.row_tokens[row] = int32_t(slot / rows.top_k);
            rows.row_groups[row] = g;
        }
    }
}

enum { FP4_MARKED_AT_ONCE = 8192 };

FP4_DEVICE void fp4_mark_unused_slots(const fp4_router &router, int part)
{
    const auto end =
        unsigned(fp4_min((part + 1L) * FP4_MARKED_AT_ONCE, fp4_slot_count(&router.rows)));
#pragma unroll 4
    for (unsigned slot = part * FP4_MARKED_AT_ONCE + threadIdx.x; slot < end; slot += blockDim.x) {
        const int64_t id = fp4_expert_id(&router, slot);
        if (fp4_is_expert(&router, id)) continue;
        router.rows.slot_rows[slot] = -1;
        if (id != -1) fp4_raise(router.flags, FP4_FLAG_BAD_ROUTING);
    }
}

FP4_HOST_DEVICE int fp4_router_blocks(const fp4_router &router)
{
    const auto slots = unsigned(router.sizes ? 0 : fp4_slot_count(&router.rows));
    return router.group_count + int((slots + FP4_MARKED_AT_ONCE - 1) / FP4_MARKED_AT_ONCE);
}

FP4_DEVICE void fp4_route(const fp4_router &router, int block)
{
    if (router.sizes)
        fp4_route_by_sizes(router, block);
    else if (block >= router.group_count)
        fp4_mark_unused_slots(router, block - router.group_count);
    else if (router.ids_are_int64)
        fp4_route_by_ids<uint64_t>(router, block);
    else
        fp4_route_by_ids<uint32_t>(router, block);
}

#endif
