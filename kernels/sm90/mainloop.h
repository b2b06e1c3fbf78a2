/* The main loop of a multiplying warpgroup. The two warpgroups fall into turns by themselves: one
 * decodes while the tensor cores work for the other. Decoding ahead within a warpgroup is no
 * faster, and its longer code costs every launch a fraction of a microsecond. */
#ifndef FP4_KERNELS_SM90_MAINLOOP_H
#define FP4_KERNELS_SM90_MAINLOOP_H

#include "kernels/sm90/pipeline.h"

/* A thread's sums. Every width uses the front of the same registers, so one epilogue serves all.
 * Value 4i + 2r + j of a panel is the thread's row r at token 8i + 2 (thread % 4) + j. */
template <int MOST_TOKENS, bool TALL>
struct fp4_sums {
    static constexpr int PANELS = TALL ? 2 : 1, WIDEST = MOST_TOKENS;
    float panel[PANELS][WIDEST / 2];
};

/* A thread's share of a unit, as it is stored. */
template <class Route>
struct fp4_share {
    uint32_t words[Route::PIECE / 4], scales;

    FP4_DEVICE fp4_share(uint32_t unit, int thread)
    {
        scales = fp4_shared_load2(unit + FP4_SM90_CODE_BYTES(Route::ROUTE) + thread * 2);
#pragma unroll
        for (int i = 0; i < Route::PIECE / 16; i++) {
            const uint4 v = fp4_shared_load16(unit + (i * FP4_SM90_CONSUMERS + thread) * 16);
            words[4 * i] = v.x, words[4 * i + 1] = v.y;
            words[4 * i + 2] = v.z, words[4 * i + 3] = v.w;
        }
    }
};

/* One panel of one slab, as the register operands of four wgmmas. */
template <class Route>
struct fp4_fragments {
    uint32_t step[4][4];

    FP4_DEVICE void decode(const fp4_share<Route> &share)
    {
#pragma unroll
        for (int row = 0; row < 2; row++) {
            uint32_t decoded[8];
            Route::decode(share.words + row * Route::PIECE / 8, share.scales, row, decoded);
#pragma unroll
            for (int i = 0; i < 8; i++) step[i / 2][row + i % 2 * 2] = decoded[i];
        }
    }

    template <int WIDTH, int ADD>
    FP4_DEVICE void multiply(float *sums, uint64_t tokens) const
    {
        fp4_wgmma_fence();
        Route::template wgmma<WIDTH, ADD>(sums, step[0], tokens);
#pragma unroll
        for (int i = 1; i < 4; i++) Route::template wgmma<WIDTH, 1>(sums, step[i], tokens + 2 * i);
        fp4_wgmma_commit();
    }
};

/* A warpgroup's place in the ring. */
template <class Route>
struct fp4_consumer {
    const fp4_sm90_arguments &args;
    fp4_ring<Route> ring;
    int thread;        /* among both warpgroups */
    uint32_t to_block; /* from this block's shared memory to that of the block this lane signals */

    FP4_DEVICE fp4_share<Route> load(int which) const { return {ring.unit(args, which), thread}; }

    /* Waits for the products, and hands the stage back. Lane i tells block i of the cluster, whose
     * loader also writes here. No wgmma stays in flight from one turn of the loop to the next,
     * which would make ptxas serialize them. */
    FP4_DEVICE void end_stage()
    {
        fp4_wgmma_wait<0>();
        fp4_mbar_arrive_if(thread % 32 < args.cluster, ring.empty() + to_block);
        ring.advance(args);
    }
};

template <int COUNT>
FP4_DEVICE void fp4_add_sums(float *sums, float *more)
{
    fp4_pin<COUNT>(more);
#pragma unroll
    for (int i = 0; i < COUNT; i++) sums[i] += more[i];
}

/* On the e4m3 route a sum that ran over all of K would be 5 % off on data of one sign. So the
 * tensor cores sum one slab, or two that are CHAINED, and the rest is plain fp32. */
template <class Route, fp4_sm90_loop LOOP, int WIDTH>
FP4_DEVICE void fp4_multiply_stage(fp4_consumer<Route> &self, float *first, float *second)
{
    constexpr int COUNT = WIDTH / 2, MOST_TO_DECODE_EARLY = 104; /* for want of registers */
    constexpr int SECOND_SLAB = LOOP == FP4_SM90_TALL ? 0 : WIDTH * FP4_SM90_SLAB_BYTES / 16;
    const uint64_t tokens = fp4_wgmma_descriptor(self.ring.tokens(self.args));
    fp4_fragments<Route> even, odd;
    float slab[COUNT];
    fp4_mbar_wait(self.ring.full(), self.ring.phase);
    even.decode(self.load(0));
    const fp4_share<Route> share = self.load(1);
    if constexpr (!Route::TRUNCATES) {
        odd.decode(share);
        fp4_pin<COUNT>(first), fp4_pin<COUNT>(second);
        even.template multiply<WIDTH, 1>(first, tokens);
        odd.template multiply<WIDTH, 1>(second, tokens + SECOND_SLAB);
        self.end_stage();
        fp4_pin<COUNT>(first), fp4_pin<COUNT>(second);
    } else {
        constexpr bool EARLY = LOOP != FP4_SM90_TALL || WIDTH <= MOST_TO_DECODE_EARLY;
        even.template multiply<WIDTH, 0>(slab, tokens);
        if (EARLY) odd.decode(share);
        if (LOOP != FP4_SM90_CHAINED) fp4_wgmma_wait<0>(), fp4_add_sums<COUNT>(first, slab);
        if (!EARLY) odd.decode(share);
        odd.template multiply<WIDTH, LOOP == FP4_SM90_CHAINED>(slab, tokens + SECOND_SLAB);
        self.end_stage();
        fp4_add_sums<COUNT>(second, slab);
    }
}

/* Finds the loop for a width by halving the range of widths, which are multiples of 8. */
template <class Route, fp4_sm90_loop LOOP, int LEAST, int MOST, class Sums>
FP4_DEVICE void fp4_multiply_run(int width, fp4_consumer<Route> &self, int stages, Sums &sums)
{
    constexpr int MIDDLE = (LEAST + MOST) / 16 * 8;
    if constexpr (LEAST == MOST) {
#pragma unroll 1
        do
            fp4_multiply_stage<Route, LOOP, LEAST>(self, sums.panel[0],
                                                   sums.panel[Sums::PANELS - 1]);
        while (--stages > 0);
    } else if (width <= MIDDLE) {
        fp4_multiply_run<Route, LOOP, LEAST, MIDDLE>(width, self, stages, sums);
    } else {
        fp4_multiply_run<Route, LOOP, MIDDLE + 8, MOST>(width, self, stages, sums);
    }
}

#endif
