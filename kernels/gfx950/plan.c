/* The thresholds here come from AMD's published sizes and rates, not from timings. */
#include "kernels/gfx950/plan.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    int tokens, rows, waves_down, waves_across;
} tile_shape;

#define SHAPE(...) {__VA_ARGS__},
enum { TILE_SHAPES = 3 };
static const tile_shape shapes[][TILE_SHAPES] = {
    [FP4_GFX950_DIRECT] = {FP4_GFX950_DIRECT_TILES(SHAPE)},
    [FP4_GFX950_LDS] = {FP4_GFX950_LDS_TILES(SHAPE)},
};

enum {
    FEW_TOKENS = 32, /* beyond them, quantizing the input for every tile outlasts the weights */
    CHUNKS_PER_SPLIT = 8, /* fewer would not pay for the fences and the partial sums */
    MOST_SPLITS = 16,
    VARIANT_SPLITS = 3,
    MOST_TILES = UINT32_MAX / FP4_GFX950_MOST_THREADS, /* HIP counts them in 32 bits */
};

static int64_t weight_rows(const fp4_problem *problem, const fp4_group *group)
{
    return fp4_round_up(fp4_round_up(group->n, FP4_ROW_BLOCK_ROWS) * problem->sides,
                        FP4_PACKED_TILE_ROWS);
}

static int64_t group_tiles(const fp4_problem *problem, const fp4_group *group, tile_shape shape)
{
    return fp4_ceil_div(group->m, shape.tokens) *
           fp4_ceil_div(weight_rows(problem, group), shape.rows);
}

static int64_t count_tiles(const fp4_problem *problem, tile_shape shape)
{
    int64_t tiles = 0;
    for (int g = 0; g < problem->group_count; g++)
        tiles += group_tiles(problem, &problem->groups[g], shape);
    return tiles;
}

static bool has_few_tokens(const fp4_problem *problem)
{
    int64_t tokens = 0, busy_groups = 0;
    for (int g = 0; g < problem->group_count; g++) {
        tokens += problem->groups[g].m;
        busy_groups += problem->groups[g].m > 0;
    }
    return tokens <= FEW_TOKENS * busy_groups;
}

const char *fp4_gfx950_refuses(fp4_gfx950_path path, const fp4_problem *problem)
{
    if (!problem) return NULL;
    if (problem->weights.format != FP4_MXFP4) return "it multiplies only MXFP4";
    if (path == FP4_GFX950_DIRECT && !has_few_tokens(problem))
        return "it is for groups of at most 32 rows on average";
    if (count_tiles(problem, shapes[path][TILE_SHAPES - 1]) > MOST_TILES)
        return "the output has more tiles than one launch can have";
    return NULL;
}

/* The largest tile that keeps 3 in 4 compute units busy, and covers at most a quarter more than
 * the smallest does. */
static int choose_tile(const tile_shape *list, const fp4_device *device, const fp4_problem *problem)
{
    const tile_shape least = list[TILE_SHAPES - 1];
    const int64_t least_area = count_tiles(problem, least) * least.tokens * least.rows;
    for (int i = 0; i < TILE_SHAPES - 1; i++) {
        const int64_t tiles = count_tiles(problem, list[i]);
        if (4 * tiles >= 3 * device->processors &&
            4 * tiles * list[i].tokens * list[i].rows <= 5 * least_area)
            return i;
    }
    return TILE_SHAPES - 1;
}

/* As many as leave no compute unit idle, if K is long enough. */
static int choose_splits(const fp4_device *device, int64_t tiles, int64_t chunks)
{
    const int64_t wanted = (device->processors + tiles / 2) / fp4_max(tiles, 1);
    const int64_t worthwhile = fp4_min(fp4_ceil_div(chunks, CHUNKS_PER_SPLIT), MOST_SPLITS);
    return (int)fp4_max(fp4_min(wanted, worthwhile), 1);
}

static fp4_gfx950_schedule choose(fp4_gfx950_path path, const fp4_device *device,
                                  const fp4_problem *problem, int variant)
{
    int64_t chunks = 1;
    for (const fp4_group *g = problem->groups; g < problem->groups + problem->group_count; g++)
        if (g->m > 0) chunks = fp4_max(chunks, fp4_ceil_div(g->k, FP4_CHUNK_K));
    const bool best = variant == FP4_BEST_VARIANT;
    fp4_gfx950_schedule chosen = {.tile = best ? choose_tile(shapes[path], device, problem)
                                               : variant / 2};
    const tile_shape shape = shapes[path][chosen.tile];
    chosen.tiles = count_tiles(problem, shape);
    chosen.splits = best ? choose_splits(device, chosen.tiles, chunks) : 1;
    if (!best && variant % 2) chosen.splits = VARIANT_SPLITS;
    const int64_t waves = path == FP4_GFX950_LDS
                              ? shape.waves_down * shape.waves_across
                              : fp4_min(fp4_ceil_div(chunks, chosen.splits), FP4_GFX950_MOST_WAVES);
    chosen.threads = (int)waves * FP4_WAVE;
    return chosen;
}

/* Takes room from the end of a workspace. */
static fp4_packed place(int64_t rows, int64_t k, int64_t *workspace, int64_t *most_packed_tiles)
{
    const fp4_packed packed = {*workspace, fp4_ceil_div(rows, FP4_PACKED_TILE_ROWS),
                               fp4_ceil_div(k, FP4_CHUNK_K)};
    *workspace += fp4_packed_bytes(packed);
    *most_packed_tiles = fp4_max(*most_packed_tiles, packed.packed_tiles * packed.chunks);
    return packed;
}

static void fill_groups(fp4_gfx950_path path, const fp4_problem *problem, fp4_plan *plan)
{
    fp4_gfx950_schedule *schedule = plan->state;
    int64_t tiles = 0;
    for (int g = 0; g < problem->group_count; g++) {
        const fp4_group *from = &problem->groups[g];
        fp4_gfx950_group *to = (fp4_gfx950_group *)plan->table + g;
        *to = (fp4_gfx950_group){tiles,
                                 from->m,
                                 from->n,
                                 from->output,
                                 .first_row = from->first_row,
                                 .input = from->input};
        to->weights = place(weight_rows(problem, from), from->k, &plan->weight_bytes,
                            &schedule->most_weight_packed_tiles);
        if (path == FP4_GFX950_LDS)
            to->inputs =
                place(from->m, from->k, &plan->scratch_bytes, &schedule->most_input_packed_tiles);
        tiles += group_tiles(problem, from, shapes[path][schedule->tile]);
    }
}

void fp4_gfx950_plan(fp4_gfx950_path path, const fp4_device *device, const fp4_problem *problem,
                     fp4_plan *plan)
{
    plan->table_bytes = problem->group_count * (int64_t)sizeof(fp4_gfx950_group);
    plan->table = malloc(plan->table_bytes);
    fp4_gfx950_schedule *schedule = plan->state = malloc(sizeof *schedule);
    plan->lacks_memory = !plan->table || !schedule;
    if (plan->lacks_memory) return;
    *schedule = choose(path, device, problem, plan->variant);
    const tile_shape shape = shapes[path][schedule->tile];
    const int64_t split_tiles = schedule->splits > 1 ? schedule->tiles : 0;
    fill_groups(path, problem, plan);
    schedule->partial_sums = plan->scratch_bytes;
    schedule->counters = schedule->partial_sums + split_tiles * schedule->splits * shape.tokens *
                                                      shape.rows * (int64_t)sizeof(float);
    plan->scratch_bytes = schedule->counters + split_tiles * shape.waves_down * shape.waves_across *
                                                   (int64_t)sizeof(uint32_t);
    plan->variants = 2 * TILE_SHAPES;
    snprintf(plan->tiling, sizeof plan->tiling, schedule->splits > 1 ? "%dx%d, K in %d" : "%dx%d",
             shape.tokens, shape.rows, schedule->splits);
}
