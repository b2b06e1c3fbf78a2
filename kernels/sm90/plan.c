#include "kernels/sm90/plan.h"

#include <stdio.h>
#include <stdlib.h>

#include "kernels/sm90/cost.h"
#include "quant/alloc.h"

enum {
    ALIGNMENT = 1024,
    /* The e4m3 route's sums drop what lies far below their largest term. With more binades than
     * this between the two operands' scales together, that could pass its error bound. */
    E4M3_MOST_SPREAD = 11,
    CHAINED_MOST_SPREAD = 6, /* sums over two slabs drop as much at this */
    MOST_SIZE = 1 << 30,
};

static uint32_t widest_spread(const fp4_operand *operand)
{
    uint32_t spread = 0;
    for (int i = 0; i < operand->count; i++)
        if (operand->ranges[i].spread > spread) spread = operand->ranges[i].spread;
    return spread;
}

static uint32_t joint_spread(const fp4_problem *problem)
{
    return widest_spread(&problem->inputs) + widest_spread(&problem->weights);
}

const char *fp4_sm90_refuses(fp4_sm90_route route, const fp4_device *device,
                             const fp4_problem *problem)
{
    if (device->capability != 90) return "it needs sm_90";
    if (!problem) return NULL;
    if (problem->format != (route == FP4_SM90_F16 ? FP4_NVFP4 : FP4_MXFP4))
        return "it is for the other format";
    int64_t rows = 0;
    for (int g = 0; g < problem->group_count; g++) {
        const fp4_group *group = &problem->groups[g];
        rows += group->m;
        if (fp4_max(fp4_max(rows, group->n), group->k) >= MOST_SIZE)
            return "it takes sizes below 2^30";
    }
    if (fp4_is_extreme(&problem->inputs) || fp4_is_extreme(&problem->weights))
        return "a tensor's largest magnitude is below 2^-40 or above 2^40";
    if (route == FP4_SM90_E4M3 && joint_spread(problem) > E4M3_MOST_SPREAD)
        return "the scales within a row lie too far apart for e4m3";
    return NULL;
}

static int64_t reserve(int64_t *used, int64_t bytes)
{
    const int64_t start = *used;
    *used += fp4_round_up(bytes, ALIGNMENT);
    return start;
}

static fp4_sm90_group lay_out(fp4_sm90_route route, int sides, const fp4_group *shape,
                              fp4_plan *plan)
{
    fp4_sm90_group group = {.shape = *shape};
    if (shape->m == 0 || shape->n == 0) return group;
    group.strips = (int32_t)fp4_ceil_div(shape->n * sides, FP4_SM90_STRIP);
    /* With no K at all, one slab of zeros makes the zeros of the output. */
    group.slabs = (int32_t)fp4_max(fp4_ceil_div(shape->k, FP4_SM90_SLAB_K(route)), 1);
    group.padded_slabs = (int32_t)fp4_round_up(group.slabs, 2);
    group.padded_tokens = (int32_t)fp4_round_up(shape->m, 8);
    const int64_t strips = group.strips, slabs = group.padded_slabs, tokens = group.padded_tokens;
    group.weights = reserve(&plan->weight_bytes, strips * slabs * FP4_SM90_UNIT_BYTES(route));
    group.row_factors = reserve(&plan->weight_bytes, (strips + 1) * FP4_SM90_STRIP * 4);
    group.tokens = reserve(&plan->scratch_bytes, slabs * tokens * FP4_SM90_SLAB_BYTES);
    group.token_factors = reserve(&plan->scratch_bytes, tokens * 4);
    return group;
}

static int cheapest(const fp4_sm90_work *work, const fp4_sm90_tiling *tilings, int count)
{
    int best = 0;
    double least_ns = INFINITY;
    for (int i = 0; i < count; i++) {
        const fp4_sm90_deal deal = fp4_sm90_deal_tiles(work, &tilings[i]);
        const double ns = fp4_sm90_deal_ns(work, &tilings[i], &deal);
        free(deal.shares);
        if (ns >= least_ns) continue;
        least_ns = ns;
        best = i;
    }
    return best;
}

/* What block `rank` of its cluster does of a share. Beyond the last strip it multiplies that strip
 * again, and stores nothing. */
static fp4_sm90_run make_run(const fp4_sm90_work *work, const fp4_sm90_tiling *tiling,
                             const fp4_sm90_share *share, int rank)
{
    const fp4_sm90_group *group = &work->groups[share->group];
    const int64_t strip = share->first_strip + rank * fp4_sm90_block_strips(tiling);
    const int64_t read = fp4_min(strip, group->strips - 1);
    const int64_t slab = (int64_t)share->first_stage * fp4_sm90_stage_slabs(tiling);
    const int64_t unit_bytes = FP4_SM90_UNIT_BYTES(work->route), token = share->first_token;
    const int64_t column = strip * FP4_SM90_STRIP / work->sides;
    return (fp4_sm90_run){
        .stages = share->stages,
        .width = share->width,
        .token_count = (int32_t)fp4_min(share->width, group->shape.m - token),
        .column_count = (int32_t)(group->shape.n - column),
        .weights = group->weights + (read * group->padded_slabs + slab) * unit_bytes,
        .second_unit = read + 1 < group->strips ? group->padded_slabs * unit_bytes : 0,
        .tokens = group->tokens + (slab * group->padded_tokens + token) * FP4_SM90_SLAB_BYTES,
        .slab_stride = (int64_t)group->padded_tokens * FP4_SM90_SLAB_BYTES,
        .row_factors = group->row_factors + read * FP4_SM90_STRIP * 4,
        .token_factors = group->token_factors + token * 4,
        .output = group->shape.output + token * group->shape.n + column,
        .output_stride = group->shape.n,
        .input = !work->inputs ? NULL
                               : work->inputs[group->shape.input].values +
                                     (group->shape.first_row + token) * group->shape.k,
        .k = (int32_t)group->shape.k,
        .first_k = (int32_t)slab * FP4_SM90_SLAB_K(work->route),
        .part = share->part,
        .parts = share->parts,
        .comes_last = fp4_sm90_comes_last(tiling, share),
    };
}

/* A launch of its own for the input would cost more than such a product does. */
static bool can_fuse(const fp4_sm90_work *work, const fp4_sm90_deal *deal,
                     const fp4_sm90_schedule *launch)
{
    const bool one_run_each = launch->runs_per_block == 2 && launch->cluster == 1;
    bool fits = work->inputs && work->route == FP4_SM90_E4M3 && launch->loop != FP4_SM90_TALL &&
                one_run_each;
    for (const fp4_sm90_share *share = deal->shares; share < deal->shares + deal->count; share++)
        fits &= 2 * share->stages <= FP4_SM90_FUSED_SLABS &&
                share->width * fp4_sm90_fused_lanes(share->stages) <= FP4_SM90_FUSED_PIECES;
    return fits;
}

/* Sizes the launch, and gives the number of slots for partial sums. */
static int size_launch(const fp4_device *device, fp4_sm90_route route,
                       const fp4_sm90_tiling *tiling, const fp4_sm90_deal *deal,
                       fp4_sm90_schedule *out)
{
    int *runs = fp4_calloc(device->processors, sizeof *runs), widest = 0, slots = 0;
    *out = (fp4_sm90_schedule){.loop = tiling->loop, .cluster = tiling->cluster};
    for (const fp4_sm90_share *share = deal->shares; share < deal->shares + deal->count; share++) {
        out->blocks = (int)fp4_max(out->blocks, (share->worker + 1L) * tiling->cluster);
        out->runs_per_block = (int)fp4_max(out->runs_per_block, ++runs[share->worker] + 1);
        widest = (int)fp4_max(widest, share->width);
        if (share->parts > 1) slots += tiling->cluster;
    }
    free(runs);
    out->slot_bytes = widest * fp4_sm90_block_strips(tiling) * FP4_SM90_STRIP * 4;
    out->stage_bytes = 2 * FP4_SM90_UNIT_BYTES(route) +
                       fp4_sm90_stage_slabs(tiling) * widest * FP4_SM90_SLAB_BYTES;
    const int fitting = (int)(device->shared_bytes - FP4_SM90_FRONT_BYTES) / out->stage_bytes;
    out->stages = (int)fp4_min(fitting, FP4_SM90_DEEPEST(route));
    return slots;
}

static void write_runs(const fp4_sm90_work *work, const fp4_sm90_tiling *tiling,
                       const fp4_sm90_deal *deal, int runs_per_block, fp4_sm90_run *runs)
{
    int *written = fp4_calloc(work->processors, sizeof *written), first_slot = 0;
    for (const fp4_sm90_share *share = deal->shares; share < deal->shares + deal->count; share++) {
        for (int rank = 0; rank < tiling->cluster; rank++) {
            const int block = share->worker * tiling->cluster + rank;
            fp4_sm90_run *run = &runs[(int64_t)block * runs_per_block + written[block]++];
            *run = make_run(work, tiling, share, rank);
            run->first_slot = first_slot + rank * share->parts;
        }
        if (share->parts > 1 && share->part == share->parts - 1)
            first_slot += share->parts * tiling->cluster;
    }
    free(written);
}

static void write_tokens(const fp4_problem *problem, const fp4_sm90_group *groups,
                         fp4_sm90_token *out)
{
    for (const fp4_sm90_group *group = groups; group < groups + problem->group_count; group++) {
        const fp4_group *shape = &group->shape;
        const int64_t beyond = problem->inputs.matrices[shape->input].rows;
        for (int64_t i = 0; i < group->padded_tokens; i++)
            *out++ = (fp4_sm90_token){.row = i < shape->m ? shape->first_row + i : beyond,
                                      .slab_row = group->tokens / FP4_SM90_SLAB_BYTES + i,
                                      .factor = group->token_factors + 4 * i,
                                      .input = shape->input,
                                      .slabs = group->padded_slabs,
                                      .slab_stride = group->padded_tokens};
    }
}

static void describe(const fp4_sm90_tiling *tiling, const fp4_sm90_deal *deal, fp4_plan *plan)
{
    int widest = 0;
    for (int i = 0; i < deal->count; i++) widest = (int)fp4_max(widest, deal->shares[i].width);
    char cut[24] = "";
    const bool fused = ((fp4_sm90_schedule *)plan->state)->loop == FP4_SM90_FUSED;
    if (tiling->parts == FP4_SM90_POUR) snprintf(cut, sizeof cut, " balanced");
    if (tiling->parts == FP4_SM90_HELPED) snprintf(cut, sizeof cut, " helped");
    if (tiling->parts > 1) snprintf(cut, sizeof cut, " split %d", tiling->parts);
    snprintf(plan->tiling, sizeof plan->tiling, "%dx%d%s%s", widest,
             fp4_sm90_block_strips(tiling) * FP4_SM90_STRIP,
             tiling->cluster > 1 ? " paired"
             : fused             ? " fused"
                                 : "",
             cut);
}

static void schedule(const fp4_device *device, const fp4_sm90_work *work,
                     const fp4_sm90_tiling *tiling, fp4_plan *plan)
{
    const fp4_sm90_deal deal = fp4_sm90_deal_tiles(work, tiling);
    fp4_sm90_schedule *out = plan->state = fp4_calloc(1, sizeof *out);
    const int64_t slots = size_launch(device, work->route, tiling, &deal, out);
    if (can_fuse(work, &deal, out)) out->loop = FP4_SM90_FUSED;
    const int64_t group_bytes = work->group_count * (int64_t)sizeof *work->groups;
    const int64_t runs = (int64_t)out->blocks * out->runs_per_block;
    out->partial_sums = reserve(&plan->scratch_bytes, slots * out->slot_bytes);
    reserve(&plan->table_bytes, group_bytes);
    for (int g = 0; g < work->group_count; g++) {
        out->token_count += work->groups[g].padded_tokens;
        out->most_slabs = (int)fp4_max(out->most_slabs, work->groups[g].padded_slabs);
    }
    out->tokens = reserve(&plan->table_bytes, out->token_count * (int64_t)sizeof(fp4_sm90_token));
    out->runs = reserve(&plan->table_bytes, runs * (int64_t)sizeof(fp4_sm90_run));
    out->counters = reserve(&plan->table_bytes, slots * 2 * (int64_t)sizeof(uint32_t));
    plan->table = memcpy(fp4_calloc(plan->table_bytes, 1), work->groups, group_bytes);
    write_runs(work, tiling, &deal, out->runs_per_block,
               (fp4_sm90_run *)((char *)plan->table + out->runs));
    describe(tiling, &deal, plan);
    free(deal.shares);
}

void fp4_sm90_plan(fp4_sm90_route route, const fp4_device *device, const fp4_problem *problem,
                   int variant, fp4_plan *plan)
{
    fp4_sm90_group *groups = fp4_calloc(problem->group_count, sizeof *groups);
    for (int g = 0; g < problem->group_count; g++)
        groups[g] = lay_out(route, problem->sides, &problem->groups[g], plan);
    const fp4_sm90_work work = {
        .route = route,
        .groups = groups,
        .group_count = problem->group_count,
        .sides = problem->sides,
        .processors = device->processors,
        .inputs = fp4_is_converted(&problem->inputs) ? NULL : problem->inputs.matrices,
        .may_chain = route == FP4_SM90_E4M3 && joint_spread(problem) <= CHAINED_MOST_SPREAD};
    fp4_sm90_tiling *tilings = fp4_sm90_tilings(&work, &plan->variants);
    if (variant == FP4_BEST_VARIANT) variant = cheapest(&work, tilings, plan->variants);
    schedule(device, &work, &tilings[variant], plan);
    const fp4_sm90_schedule *made = plan->state;
    write_tokens(problem, groups, (fp4_sm90_token *)((char *)plan->table + made->tokens));
    free(tilings);
    free(groups);
}
