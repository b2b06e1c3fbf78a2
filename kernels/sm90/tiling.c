#include "kernels/sm90/tiling.h"

#include <stdlib.h>

#include "kernels/sm90/cost.h"
#include "kernels/sm90/tiles.h"
#include "quant/alloc.h"

enum {
    /* Tensor cores round their running sum toward zero. Over more slabs than this, data of one
     * sign would come near the error bound, so longer tiles are always cut. */
    LONGEST_RUN_SLABS = 256,
    SHORTEST_POURED_RUN = 3, /* stages */
    MOST_PARTS = 16,
};

typedef fp4_sm90_tile tile;

typedef struct {
    double ns;
    int index;
} worker;

typedef struct {
    const fp4_sm90_work *work;
    const fp4_sm90_tiling *tiling;
    worker *workers; /* a heap with the least loaded first */
    int worker_count;
    fp4_sm90_deal deal;
} dealer;

static bool before(const worker *a, const worker *b)
{
    return a->ns < b->ns || (a->ns == b->ns && a->index < b->index);
}

static void sift_down(dealer *d)
{
    const worker moved = d->workers[0];
    int at = 0;
    for (int child; (child = 2 * at + 1) < d->worker_count; at = child) {
        if (child + 1 < d->worker_count && before(&d->workers[child + 1], &d->workers[child]))
            child++;
        if (!before(&d->workers[child], &moved)) break;
        d->workers[at] = d->workers[child];
    }
    d->workers[at] = moved;
}

static int longest_run(const dealer *d)
{
    return LONGEST_RUN_SLABS / fp4_sm90_stage_slabs(d->tiling);
}

/* What the part that ends a tile of this many parts pays for it. */
static double overhead_ns(const dealer *d, const tile *t, int parts)
{
    const double join_ns = parts > 1 ? fp4_sm90_join_ns(d->tiling, t->whole.width, parts - 1) : 0;
    return join_ns + fp4_sm90_store_ns(d->tiling, t->whole.width);
}

static double leave_ns(const dealer *d, const tile *t)
{
    return fp4_sm90_leave_ns(d->tiling, t->whole.width);
}

static void give(dealer *d, worker *to, const tile *t, int first_stage, int stages)
{
    fp4_sm90_deal *deal = &d->deal;
    deal->shares = fp4_grow(deal->shares, deal->count, sizeof *deal->shares);
    fp4_sm90_share *share = &deal->shares[deal->count++];
    *share = t->whole;
    share->first_stage = first_stage;
    share->stages = stages;
    share->part = first_stage ? share[-1].part + 1 : 0;
    share->worker = to->index;
    to->ns += stages * t->stage_ns;
}

/* Tells the shares of the tile that was given last how many they are. */
static int close_tile(dealer *d)
{
    fp4_sm90_share *shares = d->deal.shares;
    const int end = d->deal.count, parts = end > 0 ? shares[end - 1].part + 1 : 0;
    for (int i = end - parts; i < end; i++) shares[i].parts = parts;
    return parts;
}

static void deal_in_parts(dealer *d, const tile *t, int wanted)
{
    const int64_t stages = t->whole.stages;
    const int parts = (int)fp4_max(fp4_min(wanted, stages), fp4_ceil_div(stages, longest_run(d)));
    for (int part = 0; part < parts; part++) {
        const int first = (int)(stages * part / parts), end = (int)(stages * (part + 1) / parts);
        give(d, &d->workers[0], t, first, end - first);
        d->workers[0].ns += part + 1 < parts ? leave_ns(d, t) : overhead_ns(d, t, parts);
        sift_down(d);
    }
    close_tile(d);
}

static double tile_ns(const dealer *d, const tile *t)
{
    return t->whole.stages * t->stage_ns + overhead_ns(d, t, 1);
}

/* The time at which workers `first` and up would end, if they shared `ns` more work ideally. */
static double level(const dealer *d, int first, double ns, double cut_ns)
{
    for (int w = first; w < d->worker_count; w++) ns += d->workers[w].ns + cut_ns;
    return ns / (d->worker_count - first);
}

/* How many of the `left` stages fit before `end_ns`; none where so few would not pay. */
static int stages_to_pour(const dealer *d, const tile *t, int w, int left, double end_ns)
{
    const bool begins = left == t->whole.stages;
    const double room =
        end_ns - d->workers[w].ns - (begins ? overhead_ns(d, t, 2) : leave_ns(d, t));
    const int take = (int)fmin(left, round(room / t->stage_ns));
    const bool all = w == d->worker_count - 1 || (take > 0 && left - take < SHORTEST_POURED_RUN);
    return all ? left : take < fp4_min(left, SHORTEST_POURED_RUN) ? 0 : take;
}

/* Fills one worker after another up to a common level. The level is found anew for each, so that
 * roundings do not pile up on the last. */
static void pour(dealer *d, const tile *tiles, int64_t count)
{
    double left_ns = 0, end_ns = 0;
    for (int64_t i = 0; i < count; i++) left_ns += tile_ns(d, &tiles[i]);
    int w = -1;
    for (const tile *t = tiles; t < tiles + count; t++) {
        const double cut_ns = leave_ns(d, t) + overhead_ns(d, t, 2) - overhead_ns(d, t, 1);
        worker *first = NULL;
        for (int done = 0; done < t->whole.stages;) {
            const int take =
                w < 0 ? 0
                      : (int)fp4_min(stages_to_pour(d, t, w, t->whole.stages - done, end_ns),
                                     longest_run(d));
            if (take == 0) {
                end_ns = level(d, ++w, left_ns, cut_ns);
                continue;
            }
            give(d, &d->workers[w], t, done, take);
            if (done == 0) first = &d->workers[w];
            if (done > 0) d->workers[w].ns += leave_ns(d, t);
            left_ns -= take * t->stage_ns;
            done += take;
        }
        const int parts = close_tile(d);
        if (first) first->ns += overhead_ns(d, t, parts);
        left_ns -= overhead_ns(d, t, 1);
    }
}

static int least_loaded_first(const void *a, const void *b)
{
    return before(b, a) - before(a, b);
}

/* There are fewer tiles than workers. Tails are short enough for the last of them to be ready when
 * its owner ends, who then need not leave its own sums. */
static void help(dealer *d, const tile *tiles, int count)
{
    const int helpers = d->worker_count - count, turns = (int)fp4_ceil_div(count, helpers);
    qsort(d->workers, d->worker_count, sizeof *d->workers, least_loaded_first);
    for (int i = 0; i < count; i++) {
        const tile *t = &tiles[i];
        worker *owner = &d->workers[i], *helper = &d->workers[count + i % helpers];
        const int stages = t->whole.stages, turns_left = turns - i / helpers;
        const double room =
            owner->ns + stages * t->stage_ns - helper->ns - turns_left * leave_ns(d, t);
        const int tail = (int)fmin(fmax(room / t->stage_ns / (turns_left + 1), 0), stages - 1);
        give(d, owner, t, 0, stages - tail);
        if (tail > 0) give(d, helper, t, stages - tail, tail);
        if (tail > 0) helper->ns += leave_ns(d, t);
        close_tile(d);
    }
}

fp4_sm90_deal fp4_sm90_deal_tiles(const fp4_sm90_work *work, const fp4_sm90_tiling *tiling)
{
    dealer d = {.work = work, .tiling = tiling, .worker_count = work->processors / tiling->cluster};
    d.workers = fp4_calloc(d.worker_count, sizeof *d.workers);
    for (int w = 0; w < d.worker_count; w++) d.workers[w].index = w;
    const int64_t count = fp4_sm90_count_tiles(work, tiling), rounds = count / d.worker_count;
    tile *tiles = fp4_sm90_list_tiles(work, tiling);

    int64_t dealt = count;
    if (tiling->parts == FP4_SM90_POUR) dealt = fp4_max(rounds - 1, 0) * d.worker_count;
    if (tiling->parts == FP4_SM90_HELPED) dealt = rounds * d.worker_count;
    for (int64_t i = 0; i < dealt; i++) deal_in_parts(&d, &tiles[i], tiling->parts);
    if (tiling->parts == FP4_SM90_POUR) pour(&d, tiles + dealt, count - dealt);
    if (tiling->parts == FP4_SM90_HELPED) help(&d, tiles + dealt, (int)(count - dealt));
    free(tiles);
    free(d.workers);
    return d.deal;
}

typedef struct {
    fp4_sm90_tiling *tilings;
    int count;
} tiling_list;

static void add(tiling_list *list, fp4_sm90_tiling tiling, int parts)
{
    tiling.parts = parts;
    list->tilings = fp4_grow(list->tilings, list->count, sizeof tiling);
    list->tilings[list->count++] = tiling;
}

static bool has_long_tiles(const fp4_sm90_work *work)
{
    for (int g = 0; g < work->group_count; g++)
        if (work->groups[g].slabs > LONGEST_RUN_SLABS) return true;
    return false;
}

/* Narrower tiles only serve to give every worker some, so the list ends once each has several. */
static void add_widths(const fp4_sm90_work *work, fp4_sm90_tiling tiling, tiling_list *list)
{
    const int64_t workers = work->processors / tiling.cluster;
    int64_t previous = -1, fewest = -1;
    for (tiling.widest = FP4_SM90_WIDEST(work->route); tiling.widest > 0; tiling.widest -= 8) {
        const int64_t tiles = fp4_sm90_count_tiles(work, &tiling);
        if (fewest < 0) fewest = tiles;
        if (tiles > 2 * workers && tiles > fewest + 2 * workers) return;
        if (tiles == previous) continue;
        previous = tiles;
        add(list, tiling, 1);
        if (tiles <= 2 * fewest) add(list, tiling, FP4_SM90_POUR);
        if (tiles <= 2 * fewest && 3 * (tiles % workers) > workers && !has_long_tiles(work))
            add(list, tiling, FP4_SM90_HELPED);
        for (int parts = 2; parts <= MOST_PARTS && parts * tiles <= workers; parts++)
            if (parts <= 4 || parts % 2 == 0 || (parts + 1) * tiles > workers)
                add(list, tiling, parts);
    }
}

fp4_sm90_tiling *fp4_sm90_tilings(const fp4_sm90_work *work, int *count)
{
    tiling_list list = {0};
    const fp4_sm90_loop loops[] = {work->may_chain ? FP4_SM90_CHAINED : FP4_SM90_SHORT,
                                   FP4_SM90_TALL};
    for (int cluster = 1; cluster <= fp4_min(2, work->processors); cluster++)
        for (int i = 0; i < FP4_COUNT(loops); i++)
            add_widths(work, (fp4_sm90_tiling){.loop = loops[i], .cluster = cluster}, &list);
    *count = list.count;
    return list.tilings;
}
