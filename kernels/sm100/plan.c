#include "kernels/sm100/plan.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    BAND = 32, /* row blocks of tokens that stay in L2 while all weights pass */
    /* Costs are in bytes that a multiprocessor could load meanwhile. These are estimates: no
     * Blackwell has timed them. */
    TILE_COST = 16 << 10,
    OUTPUT_COST = 4, /* of each sum that no product overlaps */
};

static int stage_bytes(fp4_format format, int width, int n_blocks)
{
    return n_blocks * FP4_SM100_N_BLOCK_BYTES + width * FP4_SM100_LINE_BYTES +
           (n_blocks + 1) * fp4_sm100_step_scale_bytes(format);
}

/* The variants are every width, and for a plain product each with one n-block and with two. */
static int variant_count(const fp4_problem *problem)
{
    return FP4_SM100_WIDTHS * (problem->sides == 2 ? 1 : 2);
}

static fp4_sm100_tiling tiling_of(const fp4_problem *problem, int variant)
{
    const int room = FP4_SM100_SHARED_BYTES - FP4_SM100_SWIZZLE_BYTES - FP4_SM100_FRONT_BYTES;
    fp4_sm100_tiling tiling = {.width = (variant % FP4_SM100_WIDTHS + 1) * FP4_SM100_ROW_MULTIPLE,
                               .n_blocks = problem->sides + variant / FP4_SM100_WIDTHS};
    tiling.stage_bytes = stage_bytes(problem->weights.format, tiling.width, tiling.n_blocks);
    tiling.stages = (int)fp4_min(room / tiling.stage_bytes, FP4_SM100_MOST_STAGES);
    tiling.buffers = 2 * tiling.n_blocks * tiling.width <= FP4_SM100_SUM_COLUMNS ? 2 : 1;
    return tiling;
}

static int tile_columns(const fp4_problem *problem, fp4_sm100_tiling tiling)
{
    return FP4_SM100_ROW_BLOCK_ROWS * tiling.n_blocks / problem->sides;
}

static int64_t tile_count(const fp4_problem *problem, fp4_sm100_tiling tiling,
                          const fp4_group *group)
{
    return fp4_ceil_div(group->m, tiling.width) *
           fp4_ceil_div(group->n, tile_columns(problem, tiling));
}

/* The FP4 tensor cores outrun L2 at all of these shapes, so the busiest block's loads decide. */
static double cost_of(const fp4_device *device, const fp4_problem *problem, fp4_sm100_tiling tiling)
{
    int64_t tiles = 0;
    double loads = 0;
    for (int g = 0; g < problem->group_count; g++) {
        const fp4_group *group = &problem->groups[g];
        const int64_t own = tile_count(problem, tiling, group);
        if (own == 0) continue;
        const int64_t mean_width =
            fp4_round_up(group->m, FP4_SM100_ROW_MULTIPLE) / fp4_ceil_div(group->m, tiling.width);
        tiles += own;
        loads += (double)own * fp4_sm100_steps(group->k) *
                 stage_bytes(problem->weights.format, (int)mean_width, tiling.n_blocks);
    }
    if (tiles == 0) return 0;
    const double rounds = (double)fp4_ceil_div(tiles, device->processors);
    const double store = OUTPUT_COST * tiling.width * tiling.n_blocks * FP4_SM100_ROW_BLOCK_ROWS;
    return rounds * (loads / (double)tiles + TILE_COST) +
           (tiling.buffers == 1 ? rounds : 1) * store;
}

static fp4_sm100_tiling best_tiling(const fp4_device *device, const fp4_problem *problem)
{
    fp4_sm100_tiling best = tiling_of(problem, 0);
    for (int variant = 1; variant < variant_count(problem); variant++) {
        const fp4_sm100_tiling other = tiling_of(problem, variant);
        if (cost_of(device, problem, other) < cost_of(device, problem, best)) best = other;
    }
    return best;
}

static fp4_sm100_lines lines_of(const fp4_sm100_row_block *row_block)
{
    return (fp4_sm100_lines){(int)(row_block->codes / FP4_SM100_LINE_BYTES),
                             (int)(row_block->scales / FP4_SM100_LINE_BYTES)};
}

typedef struct {
    const fp4_problem *problem;
    const fp4_sm100_layout *layout;
    fp4_sm100_tiling tiling;
    fp4_sm100_tile *next;
} lister;

static void add_tile(lister *list, const fp4_sm100_part *part, int64_t row_block, int64_t column)
{
    const fp4_group *group = &part->group;
    const fp4_sm100_row_block *tokens = &list->layout->inputs.row_blocks[part->tokens + row_block];
    const bool dual = list->problem->sides == 2;
    const int columns = (int)fp4_min(group->n - column, tile_columns(list->problem, list->tiling));
    fp4_sm100_tile tile = {.output =
                               group->output + row_block * list->tiling.width * group->n + column,
                           .n = (int)group->n,
                           .rows = tokens->rows,
                           .columns = columns,
                           .width = tokens->height,
                           .steps = tokens->steps,
                           .n_blocks = dual || columns > FP4_SM100_ROW_BLOCK_ROWS ? 2 : 1,
                           .tokens = lines_of(tokens),
                           .group = part->index,
                           .shares_weights = group->m > tokens->rows};
    for (int n_block = 0; n_block < tile.n_blocks; n_block++) {
        const int first = dual ? part->weights[n_block] : part->weights[0] + n_block;
        tile.weights[n_block] =
            lines_of(&list->layout->weights.row_blocks[first + column / FP4_SM100_ROW_BLOCK_ROWS]);
    }
    *list->next++ = tile;
}

/* Neighbours in the list run at the same time, and share their weights through L2. */
static void add_tiles(lister *list, const fp4_sm100_part *part)
{
    const int64_t row_blocks = fp4_ceil_div(part->group.m, list->tiling.width);
    const int columns = tile_columns(list->problem, list->tiling);
    for (int64_t band = 0; band < row_blocks; band += BAND)
        for (int64_t column = 0; column < part->group.n; column += columns)
            for (int64_t row_block = band; row_block < fp4_min(band + BAND, row_blocks);
                 row_block++)
                add_tile(list, part, row_block, column);
}

/* Blocks take tiles in turn, so the short ones go last, where they even out the ends. */
static int longest_first(const void *a, const void *b)
{
    const fp4_sm100_part *x = a, *y = b;
    if (x->group.k != y->group.k) return x->group.k > y->group.k ? -1 : 1;
    return x->tokens - y->tokens;
}

fp4_sm100_schedule fp4_sm100_plan(const fp4_device *device, const fp4_problem *problem,
                                  fp4_plan *plan)
{
    const int variant = plan->variant;
    const fp4_sm100_tiling tiling =
        variant == FP4_BEST_VARIANT ? best_tiling(device, problem) : tiling_of(problem, variant);
    fp4_sm100_schedule schedule = {.tiling = tiling};
    for (int g = 0; g < problem->group_count; g++)
        schedule.tiles += tile_count(problem, tiling, &problem->groups[g]);

    fp4_sm100_layout layout = fp4_sm100_lay_out(problem, tiling.width);
    schedule.lists =
        fp4_sm100_start_plan(&layout, schedule.tiles * (int64_t)sizeof(fp4_sm100_tile), plan);
    if (!plan->lacks_memory)
        qsort(layout.parts, layout.part_count, sizeof *layout.parts, longest_first);
    lister list = {problem, &layout, tiling, plan->table};
    for (int i = 0; !plan->lacks_memory && i < layout.part_count; i++)
        add_tiles(&list, &layout.parts[i]);
    fp4_sm100_layout_free(&layout);

    plan->variants = variant_count(problem);
    snprintf(plan->tiling, sizeof plan->tiling, "%dx%d, %d stages", tiling.width,
             tile_columns(problem, tiling), tiling.stages);
    return schedule;
}
