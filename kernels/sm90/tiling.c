#include "kernels/sm90/tiling.h"

#include <stdlib.h>

#include "kernels/sm90/cost.h"
#include "quant/alloc.h"

enum {
    /* Tensor cores round their running sum toward zero. Over more slabs than this, data of one
     * sign would come near the error bound, so longer tiles are always cut. */
    LONGEST_RUN_SLABS = 256,
    SHORTEST_POURED_RUN = 3, /* stages */
    BAND_STRIPS = 32,        /* whose weights stay in L2 while a group's tokens go by */
    MOST_PARTS = 16,
};

typedef struct {
    fp4_sm90_share whole;
    double stage_ns;
} tile;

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

static int tile_strips(const fp4_sm90_tiling *tiling)
{
    return fp4_sm90_block_strips(tiling) * tiling->cluster;
}

static int token_tiles(const fp4_sm90_group *group, const fp4_sm90_tiling *tiling)
{
    return (int)fp4_ceil_div(group->padded_tokens, tiling->widest);
}

static int64_t count_tiles(const fp4_sm90_work *work, const fp4_sm90_tiling *tiling)
{
    int64_t count = 0;
    for (const fp4_sm90_group *g = work->groups; g < work->groups + work->group_count; g++)
        count += token_tiles(g, tiling) * fp4_ceil_div(g->strips, tile_strips(tiling));
    return count;
}

/* A group's tokens are cut as evenly as multiples of 8 allow. */
static int first_token(const fp4_sm90_group *group, int64_t index, int count)
{
    return 8 * (int)fp4_ceil_div(index * (group->padded_tokens / 8), count);
}

static tile *list_group(const dealer *d, int index, double busy, tile *out)
{
    const fp4_sm90_group *group = &d->work->groups[index];
    const int across = token_tiles(group, d->tiling);
    fp4_sm90_share share = {.group = index, .parts = 1};
    share.stages = (int)fp4_ceil_div(group->slabs, fp4_sm90_stage_slabs(d->tiling));
    for (int band = 0; band < group->strips; band += BAND_STRIPS)
        for (int t = 0; t < across; t++) {
            share.first_token = first_token(group, t, across);
            share.width = first_token(group, t + 1, across) - share.first_token;
            const double ns = fp4_sm90_stage_ns(d->work, d->tiling, share.width, busy, across);
            const int end = (int)fp4_min(band + BAND_STRIPS, group->strips);
            for (int strip = band; strip < end; strip += tile_strips(d->tiling)) {
                share.first_strip = strip;
                *out++ = (tile){.whole = share, .stage_ns = ns};
            }
        }
    return out;
}

static int costlier_first(const void *a, const void *b)
{
    const worker *x = a, *y = b;
    return x->ns != y->ns ? (x->ns < y->ns) - (x->ns > y->ns) : x->index - y->index;
}

/* Groups with costly tiles come first, so that cheap ones can even out the end. */
static tile *list_tiles(const dealer *d, int64_t count)
{
    const int parts = d->tiling->parts, groups = d->work->group_count;
    const double busy =
        parts == FP4_SM90_POUR ? 1 : fmin(1, (double)count * parts / d->worker_count);
    worker *order = fp4_calloc(groups, sizeof *order);
    for (int g = 0; g < groups; g++) {
        const fp4_sm90_group *group = &d->work->groups[g];
        const double width = group->padded_tokens / fmax(token_tiles(group, d->tiling), 1);
        order[g] = (worker){.ns = width * group->slabs, .index = g};
    }
    qsort(order, groups, sizeof *order, costlier_first);
    tile *tiles = fp4_calloc(count, sizeof *tiles), *next = tiles;
    for (int g = 0; g < groups; g++) next = list_group(d, order[g].index, busy, next);
    free(order);
    return tiles;
}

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

static double overhead_ns(const dealer *d, const tile *t, int parts)
{
    return fp4_sm90_run_ns(d->work, d->tiling, t->whole.width, parts);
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
    fp4_sm90_share *last = &d->deal.shares[d->deal.count - 1];
    for (int i = 0; i <= last->part; i++) last[-i].parts = last->part + 1;
    return last->parts;
}

static void deal_in_parts(dealer *d, const tile *t, int wanted)
{
    const int64_t stages = t->whole.stages;
    const int parts = (int)fp4_max(fp4_min(wanted, stages), fp4_ceil_div(stages, longest_run(d)));
    for (int part = 0; part < parts; part++) {
        const int first = (int)(stages * part / parts), end = (int)(stages * (part + 1) / parts);
        give(d, &d->workers[0], t, first, end - first);
        d->workers[0].ns += overhead_ns(d, t, parts);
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

/* Fills one worker after another up to a common level. The level is found anew for each, so that
 * roundings do not pile up on the last. */
static void pour(dealer *d, const tile *tiles, int64_t count)
{
    double left_ns = 0, end_ns = 0;
    for (int64_t i = 0; i < count; i++) left_ns += tile_ns(d, &tiles[i]);
    int w = -1;
    for (const tile *t = tiles; t < tiles + count; t++) {
        const double cut_ns = overhead_ns(d, t, 2);
        worker *first = NULL;
        for (int done = 0; done < t->whole.stages;) {
            const int left = t->whole.stages - done;
            const double room = w < 0 ? 0 : end_ns - d->workers[w].ns - overhead_ns(d, t, 1);
            int take = (int)fmin(left, round(room / t->stage_ns));
            if (w == d->worker_count - 1 || (take > 0 && left - take < SHORTEST_POURED_RUN))
                take = left;
            if (take < fp4_min(left, SHORTEST_POURED_RUN)) {
                end_ns = level(d, ++w, left_ns, cut_ns - overhead_ns(d, t, 1) / 2);
                continue;
            }
            take = (int)fp4_min(take, longest_run(d));
            give(d, &d->workers[w], t, done, take);
            if (done == 0) first = &d->workers[w];
            if (done > 0) d->workers[w].ns += cut_ns / 2;
            left_ns -= take * t->stage_ns;
            done += take;
        }
        const int parts = close_tile(d);
        if (first) first->ns += overhead_ns(d, t, parts) - (parts == 2 ? cut_ns / 2 : 0);
        left_ns -= overhead_ns(d, t, 1);
    }
}

/* How many tiles are dealt whole before the rest is poured: all but the last one or two rounds. */
static int64_t whole_rounds(const dealer *d, int64_t count)
{
    return fp4_max(count / d->worker_count - 1, 0) * d->worker_count;
}

fp4_sm90_deal fp4_sm90_deal_tiles(const fp4_sm90_work *work, const fp4_sm90_tiling *tiling)
{
    dealer d = {.work = work, .tiling = tiling, .worker_count = work->processors / tiling->cluster};
    d.workers = fp4_calloc(d.worker_count, sizeof *d.workers);
    for (int w = 0; w < d.worker_count; w++) d.workers[w].index = w;
    const int64_t count = count_tiles(work, tiling);
    tile *tiles = list_tiles(&d, count);

    const int64_t dealt = tiling->parts == FP4_SM90_POUR ? whole_rounds(&d, count) : count;
    for (int64_t i = 0; i < dealt; i++) deal_in_parts(&d, &tiles[i], tiling->parts);
    pour(&d, tiles + dealt, count - dealt);

    for (int w = 0; w < d.worker_count; w++) d.deal.ns = fmax(d.deal.ns, d.workers[w].ns);
    d.deal.ns += fp4_sm90_launch_ns(tiling);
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

/* Narrower tiles only serve to give every worker some, so the list ends once each has several. */
static void add_widths(const fp4_sm90_work *work, fp4_sm90_tiling tiling, tiling_list *list)
{
    const int64_t workers = work->processors / tiling.cluster;
    int64_t previous = -1, fewest = -1;
    for (tiling.widest = FP4_SM90_WIDEST(work->route); tiling.widest > 0; tiling.widest -= 8) {
        const int64_t tiles = count_tiles(work, &tiling);
        if (fewest < 0) fewest = tiles;
        if (tiles > 2 * workers && tiles > fewest + 2 * workers) return;
        if (tiles == previous) continue;
        previous = tiles;
        add(list, tiling, 1);
        if (tiles <= 2 * fewest) add(list, tiling, FP4_SM90_POUR);
        for (int parts = 2; parts <= MOST_PARTS && parts * tiles <= workers; parts++)
            if (parts <= 4 || parts % 2 == 0 || (parts + 1) * tiles > workers)
                add(list, tiling, parts);
    }
}

fp4_sm90_tiling *fp4_sm90_tilings(const fp4_sm90_work *work, int *count)
{
    tiling_list list = {0};
    for (int cluster = 1; cluster <= fp4_min(2, work->processors); cluster++)
        for (int tall = 1; tall >= 0; tall--)
            add_widths(work, (fp4_sm90_tiling){.tall = tall, .cluster = cluster}, &list);
    *count = list.count;
    return list.tilings;
}
