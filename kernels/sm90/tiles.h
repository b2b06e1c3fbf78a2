/* Lists the tiles of groups with fixed rows, in the order in which they should start. */
#ifndef FP4_KERNELS_SM90_TILES_H
#define FP4_KERNELS_SM90_TILES_H

#include "kernels/sm90/cost.h"

typedef struct {
    fp4_sm90_share whole;
    double fetch_ns; /* of a stage's weights, which the tiles of a band share */
    double stage_ns; /* with the wait for memory that is to be expected */
} fp4_sm90_tile;

int64_t fp4_sm90_count_tiles(const fp4_sm90_work *work, fp4_sm90_tiling tiling);

/* That many tiles, for free(); NULL if the host lacks memory. */
fp4_sm90_tile *fp4_sm90_list_tiles(const fp4_sm90_work *work, fp4_sm90_tiling tiling);

#endif
