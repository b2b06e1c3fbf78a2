/* Which tile, and how many parts of K, the gfx950 kernels take for a problem. */
#ifndef FP4_KERNELS_GFX950_PLAN_H
#define FP4_KERNELS_GFX950_PLAN_H

#include "kernels/backend.h"
#include "kernels/gfx950/layout.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { FP4_GFX950_DIRECT, FP4_GFX950_LDS } fp4_gfx950_path;

/* Each path's tiles, largest first: tokens, packed weight rows, and waves along each of the two. */
#define FP4_GFX950_DIRECT_TILES(X) X(32, 64, 1, 1) X(16, 64, 1, 1) X(16, 32, 1, 1)
#define FP4_GFX950_LDS_TILES(X) X(256, 256, 2, 4) X(128, 128, 2, 2) X(64, 64, 2, 2)

/* In a block. On the direct path they share the tile's K. */
enum { FP4_GFX950_MOST_WAVES = 8, FP4_GFX950_MOST_THREADS = FP4_GFX950_MOST_WAVES * (int)FP4_WAVE };

typedef struct {
    int64_t first_tile;
    int64_t m, n, output;
    fp4_packed inputs, weights;
    int64_t first_row; /* of its input matrix */
    int input;
} fp4_gfx950_group;

/* A plan's state. Its table is the groups. */
typedef struct {
    int tile; /* in the path's list */
    int threads, splits;
    int64_t tiles;
    /* Where these are in the scratch, after any packed inputs. Each wave that stores sums has a
     * counter, and those end the scratch. */
    int64_t partial_sums, counters;
    int64_t most_input_packed_tiles,
        most_weight_packed_tiles; /* that a group has, down times along */
} fp4_gfx950_schedule;

/* As a row's own, for a device that is a gfx950. */
const char *fp4_gfx950_refuses(fp4_gfx950_path path, const fp4_problem *problem);
void fp4_gfx950_plan(fp4_gfx950_path path, const fp4_device *device, const fp4_problem *problem,
                     fp4_plan *plan);

#ifdef __cplusplus
}
#endif
#endif
