/* Which tile, and how many parts of K, the gfx950 kernels take for a run. */
#ifndef FP4_KERNELS_GFX950_PLAN_H
#define FP4_KERNELS_GFX950_PLAN_H

#include "kernels/backend.h"
#include "kernels/gfx950/layout.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Each path's tiles: tokens, packed weight rows, and waves along each of the two. They are numbered
 * in this order, and gfx942's 64 KiB of LDS hold only the SMALL ones. */
#define FP4_GFX950_SMALL_DIRECT_TILES(X)                                                           \
    X(16, 32, 1, 1) X(16, 64, 1, 1) X(32, 32, 1, 1) X(32, 64, 1, 1)
#define FP4_GFX950_LARGE_DIRECT_TILES(X) X(32, 128, 1, 1)
#define FP4_GFX950_SMALL_LDS_TILES(X) X(64, 64, 2, 2)
#define FP4_GFX950_LARGE_LDS_TILES(X) X(128, 128, 2, 2) X(256, 256, 2, 4)

/* Sets of tiles, with a bit for each. */
enum {
    FP4_GFX950_DIRECT_TILES = 5,
    FP4_GFX950_DIRECT = 0x1F,
    FP4_GFX950_LDS = 0xE0,
    FP4_GFX950_SMALL = 0x2F,
    FP4_GFX950_ALL = FP4_GFX950_DIRECT | FP4_GFX950_LDS,
};

/* In a block. On the direct path they share the tile's K. */
enum { FP4_GFX950_MOST_WAVES = 8, FP4_GFX950_MOST_THREADS = FP4_GFX950_MOST_WAVES * (int)FP4_WAVE };

/* Where a group's packed operands begin. If each group has its own input, these are the table. */
typedef struct {
    int64_t inputs, weights;
} fp4_gfx950_place;

/* A plan's state. Its scratch is the packed inputs, the parts' sums, and counters. */
typedef struct {
    unsigned tiles;
    int processors;
    int variant; /* or FP4_BEST_VARIANT, if each run chooses */
    int64_t partial_sums_at, counters_at;
} fp4_gfx950_state;

typedef struct {
    int tile, tokens, rows;
    int threads, splits;
    int64_t blocks;   /* no routing gives more tiles */
    int64_t counters; /* one for each wave that stores sums, if K is split */
} fp4_gfx950_launch;

const char *fp4_gfx950_refuses(unsigned tiles, const fp4_problem *problem);
void fp4_gfx950_plan(unsigned tiles, const fp4_device *device, const fp4_problem *problem,
                     fp4_plan *plan);

/* A row's prepare() and describe(). */
void fp4_gfx950_prepare(fp4_call *call);
fp4_status fp4_gfx950_describe(const fp4_call *call, char tiling[48], fp4_error *err);

/* For a call that has been prepared. */
fp4_gfx950_launch fp4_gfx950_launch_of(const fp4_call *call);

#ifdef __cplusplus
}
#endif
#endif
