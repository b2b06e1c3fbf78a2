/* Numbers all groups' tiles without gaps, although their sizes are only in device memory. Each lane
 * of a warp counts a run of groups, which takes one trip to memory however they are filled. */
#ifndef FP4_KERNELS_GPU_TILE_SEARCH_H
#define FP4_KERNELS_GPU_TILE_SEARCH_H

#include "kernels/gpu/runtime.h"

/* All of a warp must construct it together. tiles_of(g) gives a group's count. */
template <class Count>
struct fp4_tile_search {
    Count tiles_of;
    int group;
    unsigned first = 0, end; /* the first tile of `group`, and the end of this lane's run */
    unsigned total = 0;

    FP4_DEVICE fp4_tile_search(int groups, Count count) : tiles_of(count)
    {
        const int lane = int(threadIdx.x % FP4_WARP), run = (groups + FP4_WARP - 1) / FP4_WARP;
        group = lane * run;
#pragma unroll 4
        for (int g = group; g < min(group + run, groups); g++) total += tiles_of(g);
        end = total;
#pragma unroll
        for (int mask = 1; mask < FP4_WARP; mask *= 2) {
            const unsigned others = fp4_shuffle_xor(total, mask);
            if (lane & mask) first += others, end += others;
            total += others;
        }
    }

    /* True in the one lane that has the tile, which then has its group. Tiles must be asked for in
     * rising order. */
    FP4_DEVICE bool finds(unsigned tile)
    {
        if (tile < first || tile >= end) return false;
        for (unsigned own = tiles_of(group); tile >= first + own; own = tiles_of(++group))
            first += own;
        return true;
    }
};

#endif
