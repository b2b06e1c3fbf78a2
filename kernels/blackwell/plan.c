#include "kernels/blackwell/plan.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    /* Tensor cores round each sum of 64 products toward zero, by up to 2^-23 of the running total.
     * Over this K of one sign, that could just reach the bound of 1e-4. */
    LONGEST_K = 53248,
    MOST_ROWS = 1 << 29,
    MOST_TILES = 1 << 30,
    MOST_PARTS = 8,
};

/* Costs are in bytes that a multiprocessor could load meanwhile. These are estimates: no Blackwell
 * has timed them. */
enum {
    TILE_COST = 16 << 10,
    CLUSTER_COST = 2 << 10, /* for each block that must start and end with the first */
    SPLIT_COST = 128 << 10, /* of the counter's trip to L2, and the wait for the slowest part */
    SUM_COST = 4,           /* of each sum that is stored or loaded while no product runs */
    SM120_TOKEN_COST = 512, /* of a step's products; those of sm_100 always outrun the loads */
};

/* The variants are the first so many widths of each way in turn. */
static const int widths[] = {16, 32, 48, 64, 96, 128, 160, 192, 224, 256};
enum { NARROW = 6, ALL = sizeof widths / sizeof *widths };
static const struct {
    int widths, cluster;
    bool splits;
} ways[] = {{NARROW, 1}, {NARROW, 1, true}, {NARROW, 2, true}, {ALL, 2}, {ALL, 4}};

static int variant_count(fp4_bw_chip chip)
{
    if (!chip.has_tensor_memory) return 2 * NARROW;
    return 3 * NARROW + (chip.double_pairs > 0 ? 2 * ALL : ALL);
}

static fp4_bw_tiling tiling_of(fp4_bw_chip chip, fp4_format format, int variant)
{
    int way = 0;
    while (variant >= ways[way].widths) variant -= ways[way++].widths;
    const int shared = chip.has_tensor_memory ? FP4_SM100_SHARED_BYTES : FP4_SM120_SHARED_BYTES;
    const int bytes = fp4_bw_stage_bytes(format, widths[variant], ways[way].cluster);
    return (fp4_bw_tiling){widths[variant], ways[way].cluster, ways[way].splits ? MOST_PARTS : 1,
                           (int)fp4_min((shared - FP4_BW_FRONT_BYTES) / bytes, FP4_BW_MOST_STAGES),
                           bytes};
}

static int resident_clusters(fp4_bw_chip chip, int cluster)
{
    return cluster == 4 ? chip.double_pairs : (int)fp4_max(chip.processors / cluster, 1);
}

/* No run has more, under any tiling. */
static double most_tiles(const fp4_problem *problem)
{
    const double down = (double)problem->most_rows / FP4_BW_TURN + problem->group_count;
    return down * (double)fp4_bw_row_blocks(problem->weights.most_rows, problem->sides);
}

static const char *refuses(const fp4_problem *problem)
{
    if (!problem) return NULL;
    for (int g = 0; g < problem->group_count; g++) {
        const fp4_group *group = &problem->groups[g];
        if (group->k > LONGEST_K) return "its sums would pass the error bound with K above 53248";
    }
    if (fp4_max(problem->most_rows, problem->weights.most_rows) >= MOST_ROWS)
        return "it takes sizes below 2^29";
    if (most_tiles(problem) > MOST_TILES) return "the output has more than 2^30 tiles";
    if (problem->extreme_inputs || problem->facts.extreme)
        return "a tensor's largest magnitude is below 2^-40 or above 2^40";
    return NULL;
}

const char *fp4_sm100_refuses(const fp4_device *device, const fp4_problem *problem)
{
    if (device->capability != 100 && device->capability != 103 && device->capability != 110)
        return "it needs sm_100, sm_103 or sm_110";
    if (device->shared_bytes < FP4_SM100_SHARED_BYTES) return "it needs 227 KiB of shared memory";
    return refuses(problem);
}

const char *fp4_sm120_refuses(const fp4_device *device, const fp4_problem *problem)
{
    if (device->capability / 10 != 12) return "it needs sm_120 or sm_121";
    if (device->shared_bytes < FP4_SM120_SHARED_BYTES) return "it needs 99 KiB of shared memory";
    return refuses(problem);
}

typedef struct {
    fp4_bw_chip chip;
    const fp4_problem *problem;
    fp4_bw_tiling tiling;
    double tiles, steps, loads, tokens; /* over all tiles, for one block of each */
} estimate;

static double step_cost(const estimate *own, int height)
{
    const int cluster = own->tiling.cluster;
    const int bytes = fp4_bw_stage_bytes(own->problem->weights.format, height, cluster);
    if (!own->chip.has_tensor_memory) return fmax(bytes, height * SM120_TOKEN_COST);
    /* Two pairs take in as much as one, but read their tokens from L2 only once. */
    const bool shares =
        cluster == 4 && fp4_bw_row_blocks(own->problem->weights.most_rows, own->problem->sides) > 2;
    return shares ? bytes - height * FP4_BW_LINE_BYTES / 16.0 : bytes;
}

static void add_groups(estimate *own, const fp4_group *group, int64_t m, double count)
{
    const int width = own->tiling.width, last = (int)fp4_round_up(m % width, FP4_BW_TURN);
    const double across = count * fp4_bw_tiles_across(&own->tiling, group->n, own->problem->sides);
    const int down = fp4_bw_tiles_down(&own->tiling, m), steps = fp4_bw_steps(group->k);
    own->tiles += across * down;
    own->steps += across * down * steps;
    own->tokens += across * (double)m;
    own->loads += across * steps *
                  ((down - (last > 0)) * step_cost(own, width) + (last ? step_cost(own, last) : 0));
}

static void add_all_groups(estimate *own, int64_t rows)
{
    const fp4_problem *problem = own->problem;
    const int64_t busy = fp4_min(problem->group_count, rows);
    if (fp4_knows_rows(problem)) {
        for (int g = 0; g < problem->group_count; g++)
            add_groups(own, &problem->groups[g], problem->groups[g].m, 1);
    } else if (busy == 1 || busy == rows) {
        add_groups(own, problem->groups, busy == 1 ? rows : 1, (double)busy);
    } else { /* experts differ in popularity */
        add_groups(own, problem->groups, fp4_ceil_div(rows, 2 * busy), 0.4 * (double)busy);
        add_groups(own, problem->groups, fp4_ceil_div(rows, busy), 0.4 * (double)busy);
        add_groups(own, problem->groups, fp4_ceil_div(2 * rows, busy), 0.2 * (double)busy);
    }
}

/* Of the busiest block. */
static double cost_of(fp4_bw_chip chip, const fp4_problem *problem, int64_t rows, int variant)
{
    estimate own = {chip, problem, tiling_of(chip, problem->weights.format, variant)};
    add_all_groups(&own, rows);
    if (own.tiles == 0) return 0;
    const int clusters = resident_clusters(chip, own.tiling.cluster);
    const double parts =
        fmin(fp4_bw_parts(&own.tiling, (unsigned)ceil(own.tiles), clusters), own.steps / own.tiles);
    const double rounds = ceil(own.tiles / clusters);
    const double sums = SUM_COST * FP4_BW_ROWS * own.tokens / own.tiles;
    const double loads = own.loads / own.tiles;
    /* In a single round no narrow tile makes up for a wide one. */
    const int widest = (int)fp4_min(own.tiling.width, fp4_round_up(rows, FP4_BW_TURN));
    const double longest = own.steps / own.tiles * step_cost(&own, widest);
    const double start = (own.tiling.cluster - 1) * CLUSTER_COST;
    if (parts > 1) return start + longest / parts + TILE_COST + SPLIT_COST + (parts + 2) * sums;
    const bool overlaps =
        chip.has_tensor_memory && own.tiling.width <= FP4_SM100_DOUBLE_BUFFERED_WIDTH;
    return start + longest + (rounds - 1) * loads + rounds * TILE_COST +
           (overlaps ? 1 : rounds) * sums;
}

static int best_variant(fp4_bw_chip chip, const fp4_problem *problem, int64_t rows)
{
    int best = 0;
    double least = INFINITY;
    for (int variant = 0; variant < variant_count(chip); variant++) {
        const double cost = cost_of(chip, problem, rows, variant);
        if (cost < least) best = variant, least = cost;
    }
    return best;
}

/* Gives the bytes of both operands, and fills `places` if there is any. */
static fp4_bw_place place_groups(const fp4_problem *problem, int width, fp4_bw_place *places)
{
    const fp4_format format = problem->weights.format;
    fp4_bw_place end = {0};
    for (int g = 0; g < problem->group_count; g++) {
        const fp4_group *group = &problem->groups[g];
        if (places) places[g] = end;
        end.weights += fp4_bw_weight_bytes(format, group, problem->sides);
        end.tokens += fp4_bw_token_bytes(format, width, group->k, (int)group->m, 1);
    }
    if (!places)
        end.tokens = fp4_bw_token_bytes(format, width, problem->groups->k, (int)problem->most_rows,
                                        problem->group_count);
    return end;
}

/* For every variant that a run may take. */
static void size_memory(const fp4_problem *problem, fp4_bw_state *state, fp4_plan *plan)
{
    const int64_t blocks = fp4_max(state->chip.processors, 2);
    int64_t tokens = 0, split_width = 0;
    for (int variant = 0; variant < plan->variants; variant++) {
        if (state->variant != FP4_BEST_VARIANT && variant != state->variant) continue;
        const fp4_bw_tiling tiling = tiling_of(state->chip, problem->weights.format, variant);
        const fp4_bw_place end = place_groups(problem, tiling.width, plan->table);
        plan->weight_bytes = end.weights;
        tokens = fp4_max(tokens, end.tokens);
        if (tiling.most_parts > 1) split_width = fp4_max(split_width, tiling.width);
    }
    fp4_take_room(&plan->scratch_bytes, tokens);
    state->counters_at =
        fp4_take_room(&plan->scratch_bytes, blocks * FP4_BW_SUM_WARPS * (int64_t)sizeof(uint32_t));
    state->partial_sums_at = fp4_take_room(
        &plan->scratch_bytes, blocks * split_width * FP4_BW_ROWS * (int64_t)sizeof(float));
}

void fp4_bw_plan(fp4_bw_chip chip, const fp4_problem *problem, fp4_plan *plan)
{
    fp4_bw_state *state = plan->state = malloc(sizeof *state);
    if (problem->inputs.count > 1) {
        plan->table_bytes = problem->group_count * (int64_t)sizeof(fp4_bw_place);
        plan->table = malloc(plan->table_bytes);
    }
    plan->lacks_memory = !state || (plan->table_bytes && !plan->table);
    if (!state || plan->lacks_memory) return;
    plan->variants = variant_count(chip);
    plan->needs_moderate_inputs = true;
    *state = (fp4_bw_state){chip, fp4_knows_rows(problem) ? plan->variant : FP4_BEST_VARIANT};
    if (state->variant == FP4_BEST_VARIANT && fp4_knows_rows(problem))
        state->variant = best_variant(chip, problem, problem->most_rows);
    size_memory(problem, state, plan);
}

void fp4_bw_prepare(fp4_call *call)
{
    const fp4_bw_state *state = call->plan.state;
    call->variant = state->variant == FP4_BEST_VARIANT ? call->plan.variant : state->variant;
    if (call->variant == FP4_BEST_VARIANT)
        call->variant = best_variant(state->chip, call->problem, call->groups.rows.count);
    call->skips_scan = call->inputs.format != FP4_NVFP4 || !call->inputs.partials;
}

fp4_bw_work fp4_bw_work_of(const fp4_call *call)
{
    const fp4_bw_state *state = call->plan.state;
    const fp4_format format = call->problem->weights.format;
    return (fp4_bw_work){call->groups, (const fp4_bw_place *)call->table,
                         tiling_of(state->chip, format, call->variant), format,
                         call->problem->sides};
}

int fp4_bw_clusters(const fp4_call *call)
{
    const fp4_bw_state *state = call->plan.state;
    const fp4_bw_work work = fp4_bw_work_of(call);
    const int64_t down =
        fp4_min(work.groups.rows.count, fp4_tile_slots(&work.groups, work.tiling.width));
    const int64_t tiles =
        down * fp4_bw_tiles_across(&work.tiling, call->problem->weights.most_rows, work.sides);
    return (int)fp4_min(tiles * work.tiling.most_parts,
                        resident_clusters(state->chip, work.tiling.cluster));
}

fp4_status fp4_bw_describe(const fp4_call *call, char tiling[48], fp4_error *err)
{
    const fp4_bw_tiling own = fp4_bw_work_of(call).tiling;
    const char *const clusters[] = {"", ", paired", ", 2 pairs"};
    snprintf(tiling, sizeof call->plan.tiling, "%dx%d%s%s, %d stages", own.width,
             FP4_BW_ROWS * own.cluster, clusters[own.cluster / 2],
             own.most_parts > 1 ? ", split" : "", own.stages);
    return call->queue->device->backend->finish(call->queue, err);
}
