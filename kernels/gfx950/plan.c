#include "kernels/gfx950/plan.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    int tokens, rows, waves_down, waves_across;
} tile_shape;

#define SHAPE(...) {__VA_ARGS__},
// clang-format off
static const tile_shape shapes[] = {
    FP4_GFX950_SMALL_DIRECT_TILES(SHAPE) FP4_GFX950_LARGE_DIRECT_TILES(SHAPE)
    FP4_GFX950_SMALL_LDS_TILES(SHAPE) FP4_GFX950_LARGE_LDS_TILES(SHAPE)};
// clang-format on

enum {
    MOST_SPLITS = 16,
    CHUNKS_PER_SPLIT = 4,
    SPLIT_SUMS = 1 << 14, /* for each compute unit, that all parts together may have */
    MOST_TILES = UINT32_MAX / FP4_GFX950_MOST_THREADS, /* HIP counts them in 32 bits */
};

/* Costs are in bytes that a compute unit could load meanwhile. They come from AMD's published sizes
 * and rates, not from timings. */
enum { TILE_COST = 32 << 10, SPLIT_COST = 128 << 10, PACKING_COST = 384 << 10 };

/* The variants are each of the row's tiles: with K whole, and then split if units would be idle. */
static int variant_count(unsigned tiles)
{
    return 2 * __builtin_popcount(tiles);
}

static int tile_of(unsigned tiles, int variant)
{
    for (int i = 0; i < variant / 2; i++) tiles &= tiles - 1;
    return __builtin_ctz(tiles);
}

static int64_t tiles_across(const fp4_problem *problem, const fp4_group *group, tile_shape shape)
{
    return fp4_ceil_div(fp4_packed_sides(0, group, problem->sides).packed_tiles,
                        shape.rows / FP4_PACKED_TILE_ROWS);
}

/* With rows that are shared out evenly, or else in the worst way. */
static int64_t count_tiles(const fp4_problem *problem, int64_t rows, tile_shape shape, bool evenly)
{
    const int64_t busy = fp4_min(problem->group_count, rows);
    int64_t tiles = 0;
    for (int g = 0; fp4_knows_rows(problem) && g < problem->group_count; g++)
        tiles += fp4_ceil_div(problem->groups[g].m, shape.tokens) *
                 tiles_across(problem, &problem->groups[g], shape);
    if (fp4_knows_rows(problem) || busy == 0) return tiles;
    const int64_t down = evenly ? busy * fp4_ceil_div(rows, busy * shape.tokens)
                                : busy + (rows - busy) / shape.tokens;
    return down * tiles_across(problem, problem->groups, shape);
}

static int64_t most_chunks(const fp4_problem *problem)
{
    int64_t chunks = 1;
    for (int g = 0; g < problem->inputs.count; g++)
        chunks = fp4_max(chunks, fp4_ceil_div(problem->groups[g].k, FP4_CHUNK_K));
    return chunks;
}

static fp4_gfx950_launch launch_of(const fp4_gfx950_state *state, const fp4_problem *problem,
                                   int64_t rows, int variant)
{
    const int tile = tile_of(state->tiles, variant);
    const tile_shape shape = shapes[tile];
    const int64_t blocks = count_tiles(problem, rows, shape, false), chunks = most_chunks(problem);
    const int waves = shape.waves_down * shape.waves_across;
    int64_t splits = 1;
    if (variant % 2 && blocks > 0) {
        const int64_t room = state->processors * (int64_t)SPLIT_SUMS / shape.tokens / shape.rows;
        splits =
            fp4_min(state->processors / count_tiles(problem, rows, shape, true), room / blocks);
        splits = fp4_max(fp4_min(splits, fp4_min(chunks / CHUNKS_PER_SPLIT, MOST_SPLITS)), 1);
    }
    const int64_t along_k = fp4_min(fp4_ceil_div(chunks, splits), FP4_GFX950_MOST_WAVES);
    return (fp4_gfx950_launch){.tile = tile,
                               .tokens = shape.tokens,
                               .rows = shape.rows,
                               .threads = (tile < FP4_GFX950_DIRECT_TILES ? (int)along_k : waves) *
                                          FP4_WAVE,
                               .splits = (int)splits,
                               .blocks = blocks,
                               .counters = splits > 1 ? blocks * waves : 0};
}

/* Of the busiest compute unit. The direct path reads its tokens as bf16, for every tile anew. */
static double cost_of(const fp4_gfx950_state *state, const fp4_problem *problem, int64_t rows,
                      int variant)
{
    const fp4_gfx950_launch own = launch_of(state, problem, rows, variant);
    if (own.blocks > MOST_TILES) return INFINITY;
    const bool direct = own.tile < FP4_GFX950_DIRECT_TILES;
    const int64_t packed = FP4_PACKED_TILE_BYTES / FP4_PACKED_TILE_ROWS; /* of a row's chunk */
    const int64_t chunk = own.rows * packed + own.tokens * (direct ? 2 * FP4_CHUNK_K : packed);
    const int64_t tiles = count_tiles(problem, rows, shapes[own.tile], true);
    const int64_t each = fp4_ceil_div(most_chunks(problem), own.splits) * chunk + TILE_COST;
    return (double)fp4_ceil_div(tiles * own.splits, state->processors) * (double)each +
           (own.splits > 1 ? SPLIT_COST : 0) + (direct ? 0 : PACKING_COST);
}

static int best_variant(const fp4_gfx950_state *state, const fp4_problem *problem, int64_t rows)
{
    int best = 0;
    double least = INFINITY;
    for (int variant = 0; variant < variant_count(state->tiles); variant++) {
        const double cost = cost_of(state, problem, rows, variant);
        if (cost < least) best = variant, least = cost;
    }
    return best;
}

const char *fp4_gfx950_refuses(unsigned tiles, const fp4_problem *problem)
{
    if (!problem) return NULL;
    if (problem->weights.format != FP4_MXFP4) return "it multiplies only MXFP4";
    const tile_shape largest = shapes[tile_of(tiles, variant_count(tiles) - 1)];
    if (count_tiles(problem, problem->most_rows, largest, false) > MOST_TILES)
        return "the output has more tiles than one launch can have";
    return NULL;
}

/* Gives the bytes of both operands, and fills `places` if there is any. */
static fp4_gfx950_place place_groups(const fp4_problem *problem, fp4_gfx950_place *places)
{
    fp4_gfx950_place end = {0};
    for (int g = 0; g < problem->group_count; g++) {
        const fp4_group *group = &problem->groups[g];
        if (places) places[g] = end;
        end.inputs += fp4_packed_bytes(fp4_packed_input(0, group));
        end.weights += fp4_packed_bytes(fp4_packed_sides(0, group, problem->sides));
    }
    if (!places)
        end.inputs =
            fp4_shared_input_bytes(problem->most_rows, problem->group_count, problem->groups->k);
    return end;
}

static void size_memory(const fp4_problem *problem, fp4_gfx950_state *state, fp4_plan *plan)
{
    const fp4_gfx950_place end = place_groups(problem, plan->table);
    const bool chosen = state->variant != FP4_BEST_VARIANT;
    const unsigned tiles = chosen ? 1U << tile_of(state->tiles, state->variant) : state->tiles;
    const int64_t sums = !chosen || state->variant % 2 ? state->processors * SPLIT_SUMS : 0;
    plan->weight_bytes = end.weights;
    fp4_take_room(&plan->scratch_bytes, tiles & FP4_GFX950_LDS ? end.inputs : 0);
    state->partial_sums_at = fp4_take_room(&plan->scratch_bytes, sums * (int64_t)sizeof(float));
    /* No wave has fewer sums than that of the first tile. */
    state->counters_at = fp4_take_room(&plan->scratch_bytes, sums / shapes->tokens / shapes->rows *
                                                                 (int64_t)sizeof(uint32_t));
}

void fp4_gfx950_plan(unsigned tiles, const fp4_device *device, const fp4_problem *problem,
                     fp4_plan *plan)
{
    fp4_gfx950_state *state = plan->state = malloc(sizeof *state);
    if (problem->inputs.count > 1) {
        plan->table_bytes = problem->group_count * (int64_t)sizeof(fp4_gfx950_place);
        plan->table = malloc(plan->table_bytes);
    }
    plan->lacks_memory = !state || (plan->table_bytes && !plan->table);
    if (!state || plan->lacks_memory) return;
    plan->variants = variant_count(tiles);
    *state = (fp4_gfx950_state){tiles, device->processors, FP4_BEST_VARIANT};
    if (fp4_knows_rows(problem))
        state->variant = plan->variant == FP4_BEST_VARIANT
                             ? best_variant(state, problem, problem->most_rows)
                             : plan->variant;
    size_memory(problem, state, plan);
}

void fp4_gfx950_prepare(fp4_call *call)
{
    const fp4_gfx950_state *state = call->plan.state;
    call->variant = state->variant == FP4_BEST_VARIANT ? call->plan.variant : state->variant;
    /* A small tile, if it was asked for, may need more blocks than a launch has. */
    if (call->variant == FP4_BEST_VARIANT ||
        (state->variant == FP4_BEST_VARIANT && fp4_gfx950_launch_of(call).blocks > MOST_TILES))
        call->variant = best_variant(state, call->problem, call->groups.rows.count);
    call->skips_scan = true;
}

fp4_gfx950_launch fp4_gfx950_launch_of(const fp4_call *call)
{
    return launch_of(call->plan.state, call->problem, call->groups.rows.count, call->variant);
}

fp4_status fp4_gfx950_describe(const fp4_call *call, char tiling[48], fp4_error *err)
{
    const fp4_gfx950_launch own = fp4_gfx950_launch_of(call);
    snprintf(tiling, sizeof call->plan.tiling, own.splits > 1 ? "%s %dx%d, K in %d" : "%s %dx%d",
             own.tile < FP4_GFX950_DIRECT_TILES ? "direct" : "lds", own.tokens, own.rows,
             own.splits);
    return call->queue->device->backend->finish(call->queue, err);
}
