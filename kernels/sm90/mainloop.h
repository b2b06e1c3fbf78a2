/* The main loop of a consumer warpgroup. The two warpgroups fall into turns by themselves: one
 * decodes while the tensor cores work for the other. */
#ifndef FP4_KERNELS_SM90_MAINLOOP_H
#define FP4_KERNELS_SM90_MAINLOOP_H

#include "kernels/sm90/fragments.h"
#include "kernels/sm90/pipeline.h"

/* How the FP8 path's sums get to fp32: after each k-block, or after each stage of two. The second
 * is faster, and drops more of what lies far below a sum's largest term. */
enum class fp4_promotion { each_k_block, chained };

/* A warpgroup's place in the ring. */
template <class Path>
struct fp4_consumer {
    const fp4_sm90_arguments &args;
    fp4_ring<Path> ring;
    int thread; /* among both warpgroups */

    FP4_DEVICE fp4_share<Path> load(int which) const
    {
        fp4_share<Path> share;
        share.load(ring.unit(which), thread);
        return share;
    }

    FP4_DEVICE void await_stage() const { fp4_mbar_wait(ring.full(), ring.phase); }

    /* Waits for the products, and hands the stage back. No wgmma stays in flight from one turn of
     * the loop to the next, which would make ptxas serialize them. */
    FP4_DEVICE void end_stage(uint32_t empty)
    {
        fp4_wgmma_wait<0>();
        fp4_mbar_arrive_if(true, empty);
    }
};

/* From a stage's first k-block of tokens to those of its second unit, as descriptors count. */
template <bool TALL, int WIDTH>
constexpr int FP4_SECOND_TOKENS = TALL ? 0 : WIDTH *FP4_SM90_LINE_BYTES / 16;

/* `first` and `second` get the products of the stage's two units. They are the same unless TALL. */
template <class Path, bool TALL, int WIDTH, fp4_promotion PROMOTION>
FP4_DEVICE void fp4_multiply_stage(fp4_consumer<Path> &self, float *first, float *second)
{
    constexpr int COUNT = WIDTH / 2, MOST_TO_DECODE_EARLY = 104; /* for want of registers */
    const uint64_t tokens = fp4_wgmma_descriptor(self.ring.tokens());
    fp4_fragments<Path> even, odd;
    self.await_stage();
    even.decode(self.load(0), self.args.scales);
    const fp4_share<Path> share = self.load(1);
    if constexpr (Path::PATH != FP4_SM90_FP8) {
        odd.decode(share, self.args.scales);
        fp4_pin<COUNT>(first), fp4_pin<COUNT>(second);
        even.template multiply<WIDTH, 1>(first, tokens);
        odd.template multiply<WIDTH, 1>(second, tokens + FP4_SECOND_TOKENS<TALL, WIDTH>);
        self.end_stage(self.ring.empty());
        fp4_pin<COUNT>(first), fp4_pin<COUNT>(second);
    } else {
        constexpr bool EARLY = !TALL || WIDTH <= MOST_TO_DECODE_EARLY;
        constexpr bool CHAINED = PROMOTION == fp4_promotion::chained;
        float k_block[COUNT];
        even.template multiply<WIDTH, 0>(k_block, tokens);
        if (EARLY) odd.decode(share, {});
        if (!CHAINED) fp4_wgmma_wait<0>(), fp4_promote<COUNT>(first, k_block);
        if (!EARLY) odd.decode(share, {});
        odd.template multiply<WIDTH, CHAINED>(k_block, tokens + FP4_SECOND_TOKENS<TALL, WIDTH>);
        self.end_stage(self.ring.empty());
        fp4_promote<COUNT>(second, k_block);
    }
    self.ring.advance();
}

/* Likewise for short tiles in FP8, but every unit is decoded while the one before is multiplied.
 * `even` comes decoded, and leaves as the next stage's if there is `more`. That holds a stage a
 * little longer, which narrow tiles cannot afford, since memory bounds them. */
template <class Path, int WIDTH>
FP4_DEVICE void fp4_multiply_stage_ahead(fp4_consumer<Path> &self, fp4_fragments<Path> &even,
                                         bool more, float *sums)
{
    constexpr int COUNT = WIDTH / 2;
    const uint64_t tokens = fp4_wgmma_descriptor(self.ring.tokens());
    const uint32_t empty = self.ring.empty();
    fp4_fragments<Path> odd;
    float k_block[COUNT];
    even.template multiply<WIDTH, 0>(k_block, tokens);
    odd.decode(self.load(1), {});
    fp4_wgmma_wait<0>(), fp4_promote<COUNT>(sums, k_block);
    odd.template multiply<WIDTH, 0>(k_block, tokens + FP4_SECOND_TOKENS<false, WIDTH>);
    if (more) self.ring.advance();
    self.await_stage();
    even.decode(self.load(0), {});
    fp4_pin_fragments(even.step);
    self.await_stage(); /* again, since ptxas moves nothing across its branch */
    self.end_stage(empty);
    fp4_promote<COUNT>(sums, k_block);
}

template <class Path, bool TALL, int WIDTH, fp4_promotion PROMOTION>
FP4_DEVICE void fp4_multiply_stages(fp4_consumer<Path> &self, int stages, float *first,
                                    float *second)
{
    constexpr int NARROWEST_AHEAD = 64;
    if constexpr (Path::PATH == FP4_SM90_FP8 && !TALL && WIDTH >= NARROWEST_AHEAD &&
                  PROMOTION != fp4_promotion::chained) {
        fp4_fragments<Path> even;
        self.await_stage();
        even.decode(self.load(0), {});
#pragma unroll 1
        do fp4_multiply_stage_ahead<Path, WIDTH>(self, even, stages > 1, first);
        while (--stages > 0);
        self.ring.advance();
    } else {
#pragma unroll 1
        do fp4_multiply_stage<Path, TALL, WIDTH, PROMOTION>(self, first, second);
        while (--stages > 0);
    }
}

/* Finds the loop for a number of tokens by bisecting the widths, which are multiples of 8. */
template <fp4_promotion PROMOTION, int LEAST, int MOST, class Path, class Sums>
FP4_DEVICE void fp4_mainloop(int tokens, fp4_consumer<Path> &self, int stages, Sums &sums)
{
    constexpr int MIDDLE = (LEAST + MOST) / 16 * 8;
    if constexpr (LEAST == MOST)
        fp4_multiply_stages<Path, Sums::PANELS == 2, LEAST, PROMOTION>(
            self, stages, sums.panel[0], sums.panel[Sums::PANELS - 1]);
    else if (tokens <= MIDDLE)
        fp4_mainloop<PROMOTION, LEAST, MIDDLE>(tokens, self, stages, sums);
    else
        fp4_mainloop<PROMOTION, MIDDLE + 8, MOST>(tokens, self, stages, sums);
}

#endif
