/* The main loop of a multiplying warpgroup. While the tensor cores work on one unit, the warpgroup
 * decodes the next into a second set of registers. */
#ifndef FP4_KERNELS_SM90_MAINLOOP_H
#define FP4_KERNELS_SM90_MAINLOOP_H

#include "kernels/sm90/ring.h"

/* A thread's sums. Every width uses the front of the same registers, so one epilogue serves all.
 * Value 4i + 2r + j of a panel is the thread's row r at token 8i + 2 (thread % 4) + j. */
template <class Route, bool TALL>
struct fp4_sums {
    static constexpr int PANELS = TALL ? 2 : 1, WIDEST = FP4_SM90_WIDEST(Route::ROUTE);
    float panel[PANELS][WIDEST / 2];
};

/* One panel of one slab, as the register operands of four wgmmas. */
template <class Route>
struct fp4_fragments {
    uint32_t step[4][4];

    FP4_DEVICE void decode(uint32_t unit, int thread)
    {
        const uint32_t scales =
            fp4_shared_load2(unit + FP4_SM90_CODE_BYTES(Route::ROUTE) + thread * 2);
        const uint4 a = fp4_shared_load16(unit + thread * 16);
        uint4 b = {};
        if (Route::PIECE == 32) b = fp4_shared_load16(unit + (FP4_SM90_CONSUMERS + thread) * 16);
        const uint32_t words[8] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
#pragma unroll
        for (int row = 0; row < 2; row++) {
            uint32_t decoded[8];
            Route::decode(words + row * Route::PIECE / 8, scales, row, decoded);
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

    FP4_DEVICE void decode(fp4_fragments<Route> &into, int which) const
    {
        into.decode(ring.unit(args, which), thread);
    }

    /* Moves on, and gives the barrier that hands the stage behind back. */
    FP4_DEVICE uint32_t advance()
    {
        const uint32_t empty = ring.empty();
        ring.advance(args);
        return empty;
    }

    FP4_DEVICE void await_stage() const { fp4_mbar_wait(ring.full(), ring.phase); }

    /* Lane i tells block i of the cluster, whose loader also writes here, that its warp is done. */
    FP4_DEVICE void release(uint32_t empty) const
    {
        fp4_mbar_arrive_if(thread % 32 < args.cluster, empty + to_block);
    }
};

template <int COUNT>
FP4_DEVICE void fp4_add_when_ready(float *sums, float *slab_sums)
{
    fp4_wgmma_wait<0>();
    fp4_pin<COUNT>(slab_sums);
#pragma unroll
    for (int i = 0; i < COUNT; i++) sums[i] += slab_sums[i];
}

/* No wgmma stays in flight from one turn to the next, which would make ptxas serialize them. The
 * last turn decodes whatever the next slot holds, and nothing uses it. */
template <class Route, bool TALL, int WIDTH>
FP4_DEVICE void fp4_multiply_run(fp4_consumer<Route> &self, int stages, fp4_sums<Route, TALL> &sums)
{
    constexpr int COUNT = WIDTH / 2, SECOND_SLAB = TALL ? 0 : WIDTH * FP4_SM90_SLAB_BYTES / 16;
    float *const first = sums.panel[0], *const second = sums.panel[TALL ? 1 : 0];
    fp4_fragments<Route> even, odd;
    self.await_stage();
    self.decode(even, 0);
#pragma unroll 1
    for (; stages > 0; stages--) {
        const uint64_t tokens = fp4_wgmma_descriptor(self.ring.tokens(self.args));
        if constexpr (Route::TRUNCATES) {
            /* Left to run over all of K, the sum would be 5 % off on data of one sign. */
            float slab[COUNT];
            even.template multiply<WIDTH, 0>(slab, tokens);
            self.decode(odd, 1);
            fp4_add_when_ready<COUNT>(first, slab);
            odd.template multiply<WIDTH, 0>(slab, tokens + SECOND_SLAB);
            const uint32_t empty = self.advance();
            if (stages > 1) self.await_stage(), self.decode(even, 0);
            fp4_add_when_ready<COUNT>(second, slab);
            self.release(empty);
        } else {
            fp4_pin<COUNT>(first), fp4_pin<COUNT>(second);
            even.template multiply<WIDTH, 1>(first, tokens);
            self.decode(odd, 1);
            odd.template multiply<WIDTH, 1>(second, tokens + SECOND_SLAB);
            const uint32_t empty = self.advance();
            if (stages > 1) self.await_stage(), fp4_wgmma_wait<1>(), self.decode(even, 0);
            fp4_wgmma_wait<0>();
            fp4_pin<COUNT>(first), fp4_pin<COUNT>(second);
            self.release(empty);
        }
    }
}

/* Finds the loop for a width by halving the range of widths, which are multiples of 8. */
template <class Route, bool TALL, int LEAST = 8, int MOST = FP4_SM90_WIDEST(Route::ROUTE)>
FP4_DEVICE void fp4_multiply_at_width(int width, fp4_consumer<Route> &self, int stages,
                                      fp4_sums<Route, TALL> &sums)
{
    constexpr int MIDDLE = (LEAST + MOST) / 16 * 8;
    if constexpr (LEAST == MOST)
        fp4_multiply_run<Route, TALL, LEAST>(self, stages, sums);
    else if (width <= MIDDLE)
        fp4_multiply_at_width<Route, TALL, LEAST, MIDDLE>(width, self, stages, sums);
    else
        fp4_multiply_at_width<Route, TALL, MIDDLE + 8, MOST>(width, self, stages, sums);
}

#endif
