#include "kernels/sm90/cost.h"

#include <stdlib.h>

#include "quant/alloc.h"

/* A fixed part, and a part for each token. */
typedef struct {
    double fixed, each;
} line;

/* A stage is bound by one warpgroup's decoding and waiting, or by the tensor cores. */
typedef struct {
    line latency;
    double tensor;
} stage_cost;

/* Fitted to fp4run-calibrate's times on an H100 SXM, by least squares on their logarithms. */
static const struct {
    stage_cost stages[3][3]; /* by route and loop */
    line store, leave, join;
    double launch[3], pairing;
    double paired_gain[3]; /* by route, the share of a stage's time that a pair saves */
    double crowding;       /* and the share that full load adds */
    double bytes_per_ns;
} model = {
    .stages = {[FP4_SM90_F16] = {{{236, 1.72}, 3.76}, {{211, 2.00}, 3.90}},
               [FP4_SM90_E4M3] = {{{320, 2.08}, 4.48}, {{305, 2.63}, 5.50}, {{306, 1.95}, 4.18}},
               [FP4_SM90_BF16] = {{{352, 1.92}, 3.76}, {{334, 2.28}, 4.03}}},
    .store = {440, 9.2},
    .leave = {1100, 6.0},
    .join = {300, 7.5},
    .launch = {2200, 2600, 2300},
    .pairing = 125,
    .paired_gain = {[FP4_SM90_E4M3] = 0.012, [FP4_SM90_BF16] = 0.012},
    .crowding = 0.29,
    .bytes_per_ns = 2800,
};

/* The larger of two bounds, and more where they are close, since they never overlap perfectly. */
static double soft_max(double a, double b)
{
    a *= a, b *= b;
    a *= a, b *= b;
    return sqrt(sqrt(sqrt(a * a + b * b)));
}

static double per_panel(line cost, const fp4_sm90_tiling *tiling, int width)
{
    return (cost.fixed + cost.each * width) * fp4_sm90_block_strips(tiling);
}

double fp4_sm90_stage_ns(const fp4_sm90_work *work, const fp4_sm90_tiling *tiling, int width)
{
    const stage_cost *cost = &model.stages[work->route][tiling->loop];
    const double tensor =
        cost->tensor * width * (1 - model.paired_gain[work->route] * (tiling->cluster - 1));
    return soft_max(cost->latency.fixed + cost->latency.each * width, tensor);
}

double fp4_sm90_fetch_ns(const fp4_sm90_work *work)
{
    const int bytes = 2 * FP4_SM90_UNIT_BYTES(work->route);
    return bytes * work->processors / model.bytes_per_ns / (1 + model.crowding);
}

double fp4_sm90_store_ns(const fp4_sm90_tiling *tiling, int width)
{
    return per_panel(model.store, tiling, width);
}

double fp4_sm90_leave_ns(const fp4_sm90_tiling *tiling, int width)
{
    return model.leave.fixed + model.leave.each * width * fp4_sm90_block_strips(tiling);
}

double fp4_sm90_join_ns(const fp4_sm90_tiling *tiling, int width, int others)
{
    return model.join.fixed + model.join.each * width * fp4_sm90_block_strips(tiling) * others;
}

/* Advances the clocks of the workers that have the tile's parts. The last to end joins them. */
static void play_tile(const fp4_sm90_tiling *tiling, const fp4_sm90_share *parts, double stage_ns,
                      double *clocks)
{
    const int width = parts->width, count = parts->parts;
    const double leave_ns = count > 1 ? fp4_sm90_leave_ns(tiling, width) : 0;
    int last = 0;
    double others_end = 0;
    for (int i = 0; i < count; i++) {
        const double end = clocks[parts[i].worker] += parts[i].stages * stage_ns + leave_ns;
        if (end > clocks[parts[last].worker]) last = i;
        if (i > 0) others_end = fmax(others_end, end);
    }
    double *clock = &clocks[parts[last].worker];
    if (fp4_sm90_comes_last(tiling, &parts[last])) /* it leaves nothing if the others have ended */
        *clock = fmax(*clock - leave_ns, others_end);
    if (count > 1) *clock += fp4_sm90_join_ns(tiling, width, count - 1);
    *clock += fp4_sm90_store_ns(tiling, width);
}

static double memory_ns(const fp4_sm90_work *work)
{
    double bytes = 0;
    for (const fp4_sm90_group *g = work->groups; g < work->groups + work->group_count; g++) {
        const int64_t slab_bytes = (int64_t)g->strips * FP4_SM90_UNIT_BYTES(work->route) +
                                   (int64_t)g->padded_tokens * FP4_SM90_SLAB_BYTES;
        const int strip_columns = FP4_SM90_STRIP / work->sides;
        bytes += (double)slab_bytes * g->slabs + 2.0 * g->padded_tokens * g->strips * strip_columns;
    }
    return bytes / model.bytes_per_ns;
}

double fp4_sm90_deal_ns(const fp4_sm90_work *work, const fp4_sm90_tiling *tiling,
                        const fp4_sm90_deal *deal)
{
    enum { WIDTHS = FP4_SM90_WIDEST(FP4_SM90_F16) / 8 + 1 };
    double stage_ns[WIDTHS], *clocks = fp4_calloc(work->processors, sizeof *clocks);
    for (int i = 0; i < WIDTHS; i++) stage_ns[i] = fp4_sm90_stage_ns(work, tiling, 8 * i);
    for (const fp4_sm90_share *tile = deal->shares; tile < deal->shares + deal->count;
         tile += tile->parts)
        play_tile(tiling, tile, stage_ns[tile->width / 8], clocks);
    double longest = 0, mean = 0;
    for (int w = 0; w < work->processors; w++) {
        longest = fmax(longest, clocks[w]);
        mean += clocks[w] * tiling->cluster / work->processors;
    }
    free(clocks);
    return model.launch[tiling->loop] + model.pairing * (tiling->cluster - 1) +
           soft_max(longest + model.crowding * mean, memory_ns(work));
}
