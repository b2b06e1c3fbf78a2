/* The ring of stages in shared memory, and the two threads that fill it. */
#ifndef FP4_KERNELS_SM90_PIPELINE_H
#define FP4_KERNELS_SM90_PIPELINE_H

#include "kernels/sm90/layout.h"
#include "kernels/sm90/ptx.h"

struct fp4_sm90_arguments {
    const fp4_sm90_run *runs; /* runs_per_block for each block */
    const uint8_t *weights, *scratch;
    float4 *partial_sums;
    uint32_t *counters;
    void *output;
    int runs_per_block, slot_vectors;
    int stages, stage_bytes, cluster;
    int sides;
    fp4_activation activation;
    fp4_type output_type;
};

constexpr int FP4_SM90_BARRIER_BYTES = 16 * FP4_SM90_MOST_STAGES;

/* A place in the ring. A stage holds two units of weights, then one or two slabs of tokens. */
template <class Route>
struct fp4_ring {
    static constexpr int UNIT_BYTES = FP4_SM90_UNIT_BYTES(Route::ROUTE);
    static_assert(2 * UNIT_BYTES % 1024 == 0, "swizzled tokens begin on a 1024-byte boundary");
    uint32_t base, slot = 0, phase = 0;

    FP4_DEVICE uint32_t full() const { return base + slot * 16; }
    FP4_DEVICE uint32_t empty() const { return full() + 8; }

    FP4_DEVICE uint32_t unit(const fp4_sm90_arguments &args, int which) const
    {
        return base + FP4_SM90_FRONT_BYTES + slot * args.stage_bytes + which * UNIT_BYTES;
    }

    FP4_DEVICE uint32_t tokens(const fp4_sm90_arguments &args) const { return unit(args, 2); }

    FP4_DEVICE void advance(const fp4_sm90_arguments &args)
    {
        if (++slot == args.stages) slot = 0, phase ^= 1;
    }
};

/* Weights do not depend on the previous kernel, so they stream in while it ends. */
template <class Route, bool TALL>
FP4_DEVICE void fp4_feed_weights(const fp4_sm90_arguments &args, const fp4_sm90_run *run,
                                 fp4_ring<Route> ring)
{
    constexpr int UNIT_BYTES = fp4_ring<Route>::UNIT_BYTES;
    for (; run->stages; run++) {
        const uint8_t *from = args.weights + run->weights;
        const int64_t second_unit = run->second_unit;
#pragma unroll 1
        for (int left = run->stages; left > 0; left--, ring.advance(args)) {
            fp4_mbar_wait(ring.empty(), ring.phase ^ 1);
            fp4_mbar_expect(ring.full(), 2 * UNIT_BYTES);
            fp4_bulk_copy(ring.unit(args, 0), from, (TALL ? 1 : 2) * UNIT_BYTES, ring.full());
            if (TALL)
                fp4_bulk_copy(ring.unit(args, 1), from + second_unit, UNIT_BYTES, ring.full());
            from += (TALL ? 1 : 2) * UNIT_BYTES;
        }
    }
}

/* The blocks of a pair have the same tokens, and each fetches half of them for both. */
template <class Route, bool TALL>
FP4_DEVICE void fp4_feed_tokens(const fp4_sm90_arguments &args, const fp4_sm90_run *run,
                                fp4_ring<Route> ring)
{
    constexpr int SLABS = TALL ? 1 : 2;
    const bool paired = args.cluster == 2;
    fp4_pdl_wait();
    for (; run->stages; run++) {
        const uint32_t slab_bytes = run->width * FP4_SM90_SLAB_BYTES;
        const uint32_t own_bytes = paired ? slab_bytes / 2 : slab_bytes;
        const uint32_t own_start = paired ? blockIdx.x % 2 * own_bytes : 0;
        const uint8_t *from = args.scratch + run->tokens + own_start;
        const int64_t slab_stride = run->slab_stride;
#pragma unroll 1
        for (int left = run->stages; left > 0; left--, ring.advance(args)) {
            fp4_mbar_wait(ring.empty(), ring.phase ^ 1);
            fp4_mbar_expect(ring.full(), SLABS * slab_bytes);
#pragma unroll
            for (int slab = 0; slab < SLABS; slab++, from += slab_stride) {
                const uint32_t to = ring.tokens(args) + slab * slab_bytes + own_start;
                if (paired)
                    fp4_bulk_copy_to_pair(to, from, own_bytes, ring.full());
                else
                    fp4_bulk_copy(to, from, own_bytes, ring.full());
            }
        }
    }
}

#endif
