#include "kernels/sm90/plan.h"

#include <stdlib.h>

#include "kernels/sm90/static_schedule.h"
#include "kernels/sm90/tiles.h"

enum {
    MOST_SIZE = 1 << 28,
    MOST_TASKS = 1 << 28,
    LEAST_ROWS_FOR_FP8_TOKENS = 16,
    MOST_STATIC_ROUNDS = 64, /* of tiles; with more, the host's schedule gains nothing */
};

/* FP8 tensor cores drop what lies 13 bits below the largest term of a sum, always toward zero. That
 * stays within the bound because the terms' signs differ, which the weights' signs see to. */
static const char *refuses_fp8(const fp4_problem *problem)
{
    if (problem->facts.spread > FP4_SM90_FP8_SPREAD)
        return "the scales within a row of the weights lie too far apart for FP8";
    if (problem->facts.signs_agree)
        return "the weights' signs agree too often for FP8's short sums";
    const bool few = problem->weights.most_rows * problem->sides < LEAST_ROWS_FOR_FP8_TOKENS;
    return few && fp4_is_mixed(problem) ? "FP8's short sums need more rows of weights" : NULL;
}

const char *fp4_sm90_refuses(fp4_sm90_path path, const fp4_device *device,
                             const fp4_problem *problem)
{
    if (device->capability != 90 || device->processors > FP4_SM90_MOST_BLOCKS)
        return "it needs sm_90";
    if (!problem) return NULL;
    for (int g = 0; g < problem->group_count; g++)
        if (fp4_max(problem->groups[g].n, problem->groups[g].k) >= MOST_SIZE)
            return "it takes an N and a K below 2^28";
    if (problem->most_rows >= MOST_SIZE ||
        fp4_sm90_most_tasks(device, problem, problem->most_rows, FP4_BEST_VARIANT) >= MOST_TASKS)
        return "it takes fewer than 2^28 rows and tiles";
    if (problem->extreme_inputs || problem->facts.extreme)
        return "a tensor's largest magnitude is below 2^-40 or above 2^40";
    if (problem->facts.spread > FP4_SM90_BF16_SPREAD && problem->weights.format == FP4_MXFP4)
        return "the scales within a row of the weights lie too far apart";
    return path == FP4_SM90_FP8 ? refuses_fp8(problem) : NULL;
}

/* Fills places[], and gives the bytes of all packed tokens. */
static int64_t place_groups(fp4_sm90_path path, const fp4_problem *problem, fp4_sm90_place *places,
                            fp4_plan *plan)
{
    int64_t tokens = 0;
    for (int g = 0; g < problem->group_count; g++) {
        const fp4_group *group = &problem->groups[g];
        places[g] = (fp4_sm90_place){plan->weight_bytes, tokens};
        plan->weight_bytes += fp4_sm90_group_bytes(path, problem->sides, group->n, group->k);
        tokens += group->m * fp4_sm90_padded_k_blocks(path, group->k) * FP4_SM90_LINE_BYTES;
    }
    if (problem->inputs.count > 1) return tokens;
    return problem->most_rows * fp4_sm90_padded_k_blocks(path, problem->groups->k) *
           FP4_SM90_LINE_BYTES;
}

static bool wants_static_schedule(const fp4_sm90_work *work, const fp4_problem *problem)
{
    const int64_t tiles =
        fp4_sm90_count_tiles(work, (fp4_sm90_tiling){false, FP4_SM90_WIDEST(work->path)});
    return fp4_knows_rows(problem) && tiles > 0 &&
           (problem->inputs.count > 1 || tiles <= (int64_t)MOST_STATIC_ROUNDS * work->blocks);
}

static fp4_sm90_tiling cheapest(const fp4_sm90_work *work, const fp4_sm90_tiling *tilings,
                                int count)
{
    fp4_sm90_tiling best = *tilings;
    double least = INFINITY;
    for (const fp4_sm90_tiling *tiling = tilings; tiling < tilings + count; tiling++) {
        const fp4_sm90_static_schedule own = fp4_sm90_schedule_statically(work, *tiling);
        if (own.shares && own.ns < least) best = *tiling, least = own.ns;
        free(own.shares);
    }
    return best;
}

/* Block b's tasks are entries b, b + blocks and so on, up to one without stages. */
static void write_tasks(const fp4_sm90_work *work, const fp4_problem *problem,
                        const fp4_sm90_static_schedule *schedule, fp4_plan *plan)
{
    const fp4_sm90_state *state = plan->state;
    const fp4_sm90_tiling tiling = state->static_tiling;
    fp4_sm90_task *tasks = (fp4_sm90_task *)((char *)plan->table + state->static_tasks);
    int written[FP4_SM90_MOST_BLOCKS] = {0}, first_slot = 0;
    for (const fp4_sm90_share *share = schedule->shares; share < schedule->shares + schedule->count;
         share++) {
        const fp4_group *group = &problem->groups[share->group];
        const int64_t start =
            fp4_extent_of(&problem->inputs, group->input).first_row + group->first_row;
        fp4_sm90_task *task =
            &tasks[(int64_t)written[share->block]++ * work->blocks + share->block];
        *task = fp4_sm90_task_of(work->path, work->sides, tiling.tall, group,
                                 ((fp4_sm90_place *)plan->table)[share->group], (int)start, share);
        task->first_slot = first_slot;
        task->comes_last = (int8_t)fp4_sm90_comes_last(tiling, share);
        task->pipeline = fp4_sm90_pipeline_of(work->path, tiling.tall, tiling.widest);
        if (share->parts > 1 && share->part == share->parts - 1) first_slot += share->parts;
        if (problem->inputs.count == 1) continue;
        task->output += group->output + share->first_token * group->n;
        task->output_stride = (int32_t)group->n;
    }
}

static void add_static_schedule(const fp4_sm90_work *work, const fp4_problem *problem,
                                fp4_sm90_tiling tiling, fp4_plan *plan)
{
    fp4_sm90_state *state = plan->state;
    const fp4_sm90_static_schedule schedule = fp4_sm90_schedule_statically(work, tiling);
    int counts[FP4_SM90_MOST_BLOCKS] = {0}, most = 0;
    tiling.widest = 0;
    for (const fp4_sm90_share *share = schedule.shares; share < schedule.shares + schedule.count;
         share++) {
        most = (int)fp4_max(most, ++counts[share->block]);
        tiling.widest = (int)fp4_max(tiling.widest, share->width);
    }
    const int64_t bytes = (most + 1L) * work->blocks * (int64_t)sizeof(fp4_sm90_task);
    state->static_tasks = fp4_take_room(&plan->table_bytes, bytes);
    state->static_tiling = tiling;
    state->static_ns = schedule.ns;
    char *table = schedule.shares ? realloc(plan->table, plan->table_bytes) : NULL;
    plan->lacks_memory = !table;
    if (table) {
        plan->table = table;
        memset(table + state->static_tasks, 0, plan->table_bytes - state->static_tasks);
        write_tasks(work, problem, &schedule, plan);
    }
    free(schedule.shares);
}

static void lay_out_scratch(const fp4_device *device, const fp4_problem *problem,
                            int64_t token_bytes, fp4_plan *plan)
{
    fp4_sm90_state *state = plan->state;
    const int64_t blocks = device->processors, rows = problem->most_rows;
    const bool is_static = state->static_ns > 0;
    const int64_t tasks = is_static ? 0 : fp4_sm90_most_tasks(device, problem, rows, plan->variant);
    const fp4_sm90_tiling largest = {
        true, (int)fp4_min(fp4_round_up(rows, 8), FP4_SM90_WIDEST(state->path))};
    int64_t slots = is_static && state->static_tiling.parts == 1 ? 0 : FP4_SM90_SLOTS(blocks);
    for (int g = 0; g < problem->group_count; g++)
        if (fp4_sm90_padded_k_blocks(state->path, problem->groups[g].k) > FP4_SM90_LONGEST_SUM)
            slots = FP4_SM90_SLOTS(blocks) + blocks;
    int64_t *used = &plan->scratch_bytes;
    state->decision = fp4_take_room(used, sizeof(fp4_sm90_tiling));
    state->counters = fp4_take_room(used, FP4_SM90_COUNTERS(blocks) * (int64_t)sizeof(uint32_t));
    state->tasks = fp4_take_room(used, tasks * (int64_t)sizeof(fp4_sm90_task));
    state->token_factors = fp4_take_room(used, rows * (int64_t)sizeof(float));
    state->tokens = fp4_take_room(used, token_bytes);
    state->partial_sums = fp4_take_room(
        used, slots * fp4_sm90_slot_bytes(is_static ? state->static_tiling : largest));
}

void fp4_sm90_plan(fp4_sm90_path path, const fp4_device *device, const fp4_problem *problem,
                   fp4_plan *plan)
{
    const fp4_sm90_work work = {path, problem->groups, problem->group_count, problem->sides,
                                device->processors};
    fp4_take_room(&plan->table_bytes, problem->group_count * (int64_t)sizeof(fp4_sm90_place));
    plan->table = calloc(plan->table_bytes, 1);
    fp4_sm90_state *state = plan->state = calloc(1, sizeof *state);
    plan->lacks_memory = !state || !plan->table;
    if (plan->lacks_memory) return;
    state->path = path;
    const int64_t token_bytes = place_groups(path, problem, plan->table, plan);
    const int first_static = plan->variants = fp4_sm90_first_static_variant(path, problem);
    if (wants_static_schedule(&work, problem)) {
        fp4_sm90_tiling tilings[FP4_SM90_MOST_TILINGS];
        const int count = fp4_sm90_list_tilings(&work, tilings);
        plan->variants += count;
        if (plan->variant >= first_static)
            add_static_schedule(&work, problem, tilings[plan->variant - first_static], plan);
        else if (plan->variant < FP4_SM90_SKINNY_VARIANTS)
            add_static_schedule(&work, problem, cheapest(&work, tilings, count), plan);
    }
    lay_out_scratch(device, problem, token_bytes, plan);
    if (state->static_ns > 0 || problem->inputs.count > 1) return;
    free(plan->table); /* so that such a layer needs no device memory of its own */
    plan->table = NULL;
}
