/* Cuts a problem into tiles, and shares them out among the multiprocessors. */
#ifndef FP4_KERNELS_SM90_TILING_H
#define FP4_KERNELS_SM90_TILING_H

#include "kernels/sm90/layout.h"

/* In place of a number of parts. Both deal whole tiles first, and even out the rest. POUR fills one
 * worker after another. HELPED gives each tile an owner, and its tail to a worker that has none. */
enum { FP4_SM90_POUR = 0, FP4_SM90_HELPED = -1 };

typedef struct {
    fp4_sm90_loop loop;
    int cluster; /* blocks that share a tile's tokens: 1 or 2 */
    int widest;  /* tokens */
    int parts;   /* that every tile is cut into along K */
} fp4_sm90_tiling;

typedef struct {
    fp4_sm90_route route;
    const fp4_sm90_group *groups;
    int group_count, sides, processors;
    bool may_chain;
    const fp4_matrix *inputs; /* NULL if they are quantized already */
} fp4_sm90_work;

/* Consecutive stages of one tile. A worker is a cluster. */
typedef struct {
    int group, first_strip, first_token, width;
    int first_stage, stages;
    int part, parts;
    int worker;
} fp4_sm90_share;

typedef struct {
    fp4_sm90_share *shares; /* for free(); a tile's parts are neighbours, in order */
    int count;
} fp4_sm90_deal;

/* The tilings that suit the work, for free(). There is at least one. */
fp4_sm90_tiling *fp4_sm90_tilings(const fp4_sm90_work *work, int *count);

/* A worker does its shares in the order in which they are listed. */
fp4_sm90_deal fp4_sm90_deal_tiles(const fp4_sm90_work *work, const fp4_sm90_tiling *tiling);

static inline int fp4_sm90_block_strips(const fp4_sm90_tiling *tiling)
{
    return tiling->loop == FP4_SM90_TALL ? 2 : 1;
}

static inline int fp4_sm90_stage_slabs(const fp4_sm90_tiling *tiling)
{
    return tiling->loop == FP4_SM90_TALL ? 1 : 2;
}

static inline bool fp4_sm90_comes_last(const fp4_sm90_tiling *tiling, const fp4_sm90_share *share)
{
    return tiling->parts < 1 && share->part == 0;
}

#endif
