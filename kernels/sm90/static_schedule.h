/* The host's scheduler, for groups whose rows are fixed. It gives each block a list of tasks, and
 * plays them through in the cost model to find the best tiling. That takes milliseconds, once. */
#ifndef FP4_KERNELS_SM90_STATIC_SCHEDULE_H
#define FP4_KERNELS_SM90_STATIC_SCHEDULE_H

#include "kernels/sm90/cost.h"

/* Two heights, 20 widths, and 13 ways to cut along K. */
enum { FP4_SM90_MOST_TILINGS = 2 * 20 * 13 };

/* Lists the tilings that suit the work, and gives how many they are: at least one. */
int fp4_sm90_list_tilings(const fp4_sm90_work *work, fp4_sm90_tiling *tilings);

typedef struct {
    /* For free(); NULL if the host lacks memory. A block does its shares in the order in which they
     * are listed, and a tile's parts are neighbours. */
    fp4_sm90_share *shares;
    int count;
    double ns; /* that the launch is expected to take */
} fp4_sm90_static_schedule;

fp4_sm90_static_schedule fp4_sm90_schedule_statically(const fp4_sm90_work *work,
                                                      fp4_sm90_tiling tiling);

/* Whether the share's block will probably find the tile's other parts finished. */
static inline bool fp4_sm90_comes_last(fp4_sm90_tiling tiling, const fp4_sm90_share *share)
{
    return tiling.parts < 1 && share->part == 0;
}

#endif
