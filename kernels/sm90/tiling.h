/* Cuts a problem into tiles, and shares them out among the multiprocessors. */
#ifndef FP4_KERNELS_SM90_TILING_H
#define FP4_KERNELS_SM90_TILING_H

#include "kernels/sm90/layout.h"

/* In place of a number of parts: whole tiles first, then the rest cut so that all end together. */
enum { FP4_SM90_POUR = 0 };

typedef struct {
    bool tall;   /* two strips for each block, or one */
    int cluster; /* blocks that share a tile's tokens: 1 or 2 */
    int widest;  /* tokens */
    int parts;   /* that every tile is cut into along K, or FP4_SM90_POUR */
} fp4_sm90_tiling;

typedef struct {
    fp4_sm90_route route;
    const fp4_sm90_group *groups;
    int group_count, sides, processors;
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
    double ns; /* what the cost model expects */
} fp4_sm90_deal;

/* The tilings that suit the work, for free(). There is at least one. */
fp4_sm90_tiling *fp4_sm90_tilings(const fp4_sm90_work *work, int *count);

/* A worker does its shares in the order in which they are listed. */
fp4_sm90_deal fp4_sm90_deal_tiles(const fp4_sm90_work *work, const fp4_sm90_tiling *tiling);

static inline int fp4_sm90_block_strips(const fp4_sm90_tiling *tiling)
{
    return tiling->tall ? 2 : 1;
}

static inline int fp4_sm90_stage_slabs(const fp4_sm90_tiling *tiling)
{
    return tiling->tall ? 1 : 2;
}

#endif
