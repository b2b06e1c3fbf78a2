/* What the warps of a block share, and the three warps that feed the others: one finds the tiles,
 * and one thread each of two more loads their weights and their tokens. */
#ifndef FP4_KERNELS_BLACKWELL_PIPELINE_H
#define FP4_KERNELS_BLACKWELL_PIPELINE_H

#include "kernels/blackwell/ptx.h"
#include "kernels/blackwell/row.h"
#include "kernels/gpu/tile_search.h"

namespace blackwell
{

constexpr int WEIGHT_WARP = FP4_BW_SUM_WARPS, TOKEN_WARP = WEIGHT_WARP + 1;
constexpr int TILE_WARP = TOKEN_WARP + 1, SUM_THREADS = FP4_BW_SUM_WARPS * FP4_WARP;
constexpr int TILE_SLOTS = 4;

using tile = fp4_bw_tile;

/* A slot's producers complete the first, and its consumers the second. */
struct slot_barriers {
    uint64_t full, empty;
};

/* Shared memory begins with this. */
struct front {
    slot_barriers stages[FP4_BW_MOST_STAGES], tiles[TILE_SLOTS], sums[2];
    tile listed[TILE_SLOTS];
    uint32_t tensor; /* where sm100's allocation leaves its address */
};
static_assert(sizeof(front) <= FP4_BW_FRONT_BYTES);

/* One thread's place in a ring of slots. */
struct ring {
    uint32_t barriers, slots;
    uint32_t slot = 0, phase = 0;

    FP4_DEVICE uint32_t full() const { return barriers + slot * sizeof(slot_barriers); }
    FP4_DEVICE uint32_t empty() const { return full() + offsetof(slot_barriers, empty); }
    FP4_DEVICE void await_full() const { fp4_mbar_await(full(), phase); }

    /* In the first round this asks for the phase before the first, which counts as over. */
    FP4_DEVICE void await_empty() const { fp4_mbar_await(empty(), phase ^ 1); }

    FP4_DEVICE void advance()
    {
        if (++slot == slots) slot = 0, phase ^= 1;
    }

    FP4_DEVICE void init(uint32_t producers, uint32_t consumers) const
    {
        for (ring at = *this; at.phase == 0; at.advance()) {
            fp4_mbar_init(at.full(), producers);
            fp4_mbar_init(at.empty(), consumers);
        }
    }
};

/* One thread's view of its block. A stage is | weights | their scales | tokens' scales | tokens |,
 * where a block of a pair has all of those scales, but only its half of the tokens. */
template <fp4_format FORMAT, bool PAIRED>
struct pipeline {
    const arguments &args;
    front &shared = *reinterpret_cast<front *>(fp4_shared_memory());
    const int cluster = PAIRED ? args.work.tiling.cluster : 1, rank = int(blockIdx.x) % cluster;
    ring stages = {fp4_shared_address(shared.stages), uint32_t(args.work.tiling.stages)};
    ring tiles = {fp4_shared_address(shared.tiles), TILE_SLOTS};

    FP4_DEVICE uint32_t weights() const
    {
        return fp4_shared_address(&shared) + FP4_BW_FRONT_BYTES +
               stages.slot * args.work.tiling.stage_bytes;
    }

    FP4_DEVICE uint32_t weight_scales() const { return weights() + FP4_BW_CODE_BYTES; }

    FP4_DEVICE uint32_t token_scales() const
    {
        return weights() + fp4_bw_step_bytes(FORMAT, FP4_BW_ROWS);
    }

    FP4_DEVICE uint32_t tokens(const tile &own) const
    {
        return token_scales() + fp4_bw_scale_bytes(FORMAT, own.height);
    }

    /* Clusters take the tiles in turn. One without steps ends the list. A whole warp calls this. */
    FP4_DEVICE void list_tiles()
    {
        const fp4_bw_work &work = args.work;
        fp4_tile_search search(work.groups.count, [&](int g) {
            const fp4_group group = fp4_group_at(&work.groups, g);
            return unsigned(fp4_bw_tiles_down(&work.tiling, group.m) *
                            fp4_bw_tiles_across(&work.tiling, group.n, work.sides));
        });
        const unsigned clusters = gridDim.x / cluster;
        const int parts = fp4_bw_parts(&work.tiling, search.total, clusters);
        for (unsigned item = blockIdx.x / cluster; item / parts < search.total; item += clusters) {
            if (search.finds(item / parts)) {
                const int number = int(item / parts - search.first);
                publish(fp4_bw_part_of(fp4_bw_tile_at(&work, search.group, number, rank), FORMAT,
                                       int(item % parts), parts));
            }
            fp4_warp_sync();
            tiles.advance();
        }
        if (fp4_elect()) publish({});
    }

    FP4_DEVICE void publish(const tile &next) const
    {
        tiles.await_empty();
        shared.listed[tiles.slot] = next;
        fp4_mbar_arrive(tiles.full());
    }

    /* Each thread that calls this counts as a consumer of the tiles' ring. */
    template <class Work>
    FP4_DEVICE void each_tile(Work work)
    {
#pragma unroll 1
        for (;; tiles.advance()) {
            tiles.await_full();
            const tile own = shared.listed[tiles.slot];
            fp4_mbar_arrive(tiles.empty());
            if (own.steps == 0) return;
            work(own);
        }
    }

    FP4_DEVICE void load_weights(const tile &own)
    {
        const uint64_t policy = fp4_l2_policy(!own.shares_weights);
        const int bytes = fp4_bw_step_bytes(FORMAT, FP4_BW_ROWS);
        const uint8_t *from = args.weights + own.weights;
#pragma unroll 1
        for (int step = 0; step < own.steps; step++, from += bytes, stages.advance()) {
            stages.await_empty();
            fp4_mbar_expect(stages.full(), bytes);
            fp4_copy_bytes(weights(), from, bytes, stages.full(), policy);
        }
    }

    FP4_DEVICE void load_tokens(const tile &own)
    {
        const uint64_t policy = fp4_l2_policy(false);
        const int bytes = fp4_bw_step_bytes(FORMAT, own.height);
        const uint8_t *from = args.tokens + own.tokens;
#pragma unroll 1
        for (int step = 0; step < own.steps; step++, from += bytes, stages.advance()) {
            stages.await_empty();
            if constexpr (PAIRED) {
                share_tokens(own, from);
            } else {
                fp4_mbar_expect(stages.full(), bytes);
                fp4_copy_bytes(token_scales(), from, bytes, stages.full(), policy);
            }
        }
    }

    /* The blocks that need the same bytes each load a share, for all of them. */
    FP4_DEVICE void share_tokens(const tile &own, const uint8_t *from) const
    {
        const int scales = fp4_bw_scale_bytes(FORMAT, own.height);
        const int half = own.height / 2 * FP4_BW_LINE_BYTES, pairs_shift = cluster / 4;
        const int scale_share = scales / 2 >> pairs_shift, share = half >> pairs_shift;
        const int scales_at = rank * scale_share, at = rank / 2 * share;
        fp4_mbar_expect(stages.full(), scales + half);
        fp4_multicast_bytes(token_scales() + scales_at, from + scales_at, scale_share,
                            stages.full(), all_blocks());
        fp4_multicast_bytes(tokens(own) + at, from + (scales + rank % 2 * half + at), share,
                            stages.full(), all_blocks() & 0b0101 << rank % 2);
    }

    FP4_DEVICE uint16_t all_blocks() const
    {
        return uint16_t((1 << cluster) - 1);
    }

    /* The weights do not wait for the previous kernel. */
    FP4_DEVICE void feed(int warp)
    {
        if (warp == TILE_WARP) {
            list_tiles();
        } else if (warp == TOKEN_WARP) {
            fp4_pdl_wait();
            if (fp4_elect()) each_tile([&](const tile &own) { load_tokens(own); });
        } else if (fp4_elect()) {
            each_tile([&](const tile &own) { load_weights(own); });
            /* A block must outlast the arrivals that others have yet to send it. */
            for (uint32_t i = 0; PAIRED && i < stages.slots; i++, stages.advance())
                stages.await_empty();
        }
    }
};

} // namespace blackwell

#endif
