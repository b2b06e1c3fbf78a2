#include "kernels/sm90/static_schedule.h"

#include <stdlib.h>

#include "kernels/sm90/tiles.h"

enum { SHORTEST_STREAMED_PART = 3 /* stages */, MOST_PARTS = 16 };

typedef fp4_sm90_tile tile;

typedef struct {
    double ns; /* of the work that it has so far */
    int index;
} block;

typedef struct {
    fp4_sm90_tiling tiling;
    block blocks[FP4_SM90_MOST_BLOCKS]; /* a heap with the least loaded first */
    int block_count;
    fp4_sm90_static_schedule result;
} scheduler;

static bool before(const block *a, const block *b)
{
    return a->ns < b->ns || (a->ns == b->ns && a->index < b->index);
}

static void sift_down(scheduler *self)
{
    const block moved = self->blocks[0];
    int at = 0;
    for (int child; (child = 2 * at + 1) < self->block_count; at = child) {
        if (child + 1 < self->block_count && before(&self->blocks[child + 1], &self->blocks[child]))
            child++;
        if (!before(&self->blocks[child], &moved)) break;
        self->blocks[at] = self->blocks[child];
    }
    self->blocks[at] = moved;
}

/* What the part that ends a tile of this many parts pays for it. */
static double ending_ns(const scheduler *self, const tile *t, int parts)
{
    const bool tall = self->tiling.tall;
    return (parts > 1 ? fp4_sm90_reduce_ns(tall, t->whole.width, parts - 1) : 0) +
           fp4_sm90_store_ns(tall, t->whole.width);
}

static double partial_ns(const scheduler *self, const tile *t)
{
    return fp4_sm90_partial_ns(self->tiling.tall, t->whole.width);
}

static void give(scheduler *self, block *to, const tile *t, int first_stage, int stages)
{
    fp4_sm90_share *share = &self->result.shares[self->result.count++];
    *share = t->whole;
    share->first_stage = first_stage;
    share->stages = stages;
    share->part = first_stage ? share[-1].part + 1 : 0;
    share->block = to->index;
    to->ns += stages * t->stage_ns;
}

/* Tells the shares of the tile that was given last how many they are. */
static int close_tile(scheduler *self)
{
    fp4_sm90_share *shares = self->result.shares;
    const int end = self->result.count, parts = end > 0 ? shares[end - 1].part + 1 : 0;
    for (int i = end - parts; i < end; i++) shares[i].parts = parts;
    return parts;
}

/* Each part goes to the block that has the least work. */
static void split_evenly(scheduler *self, const tile *t)
{
    const int64_t stages = t->whole.stages;
    const int parts = (int)fp4_max(fp4_min(self->tiling.parts, stages), 1);
    for (int part = 0; part < parts; part++) {
        const int first = (int)(stages * part / parts), end = (int)(stages * (part + 1) / parts);
        give(self, &self->blocks[0], t, first, end - first);
        self->blocks[0].ns += part + 1 < parts ? partial_ns(self, t) : ending_ns(self, t, parts);
        sift_down(self);
    }
    close_tile(self);
}

/* The time at which blocks `first` and up would end, if they shared `ns` more work ideally. */
static double common_end(const scheduler *self, int first, double ns, double cut_ns)
{
    for (int b = first; b < self->block_count; b++) ns += self->blocks[b].ns + cut_ns;
    return ns / (self->block_count - first);
}

/* How many of the `left` stages fit before `end_ns`; none where so few would not pay. */
static int stages_that_fit(const scheduler *self, const tile *t, int b, int left, double end_ns)
{
    const bool begins = left == t->whole.stages;
    const double room =
        end_ns - self->blocks[b].ns - (begins ? ending_ns(self, t, 2) : partial_ns(self, t));
    const int take = (int)fmin(left, round(room / t->stage_ns));
    const bool all =
        b == self->block_count - 1 || (take > 0 && left - take < SHORTEST_STREAMED_PART);
    return all ? left : take < fp4_min(left, SHORTEST_STREAMED_PART) ? 0 : take;
}

/* The common end is found anew for each block, so that roundings do not pile up on the last. */
static void stream_k(scheduler *self, const tile *tiles, int64_t count)
{
    double left_ns = 0, end_ns = 0;
    for (const tile *t = tiles; t < tiles + count; t++)
        left_ns += t->whole.stages * t->stage_ns + ending_ns(self, t, 1);
    int b = -1;
    for (const tile *t = tiles; t < tiles + count; t++) {
        const double cut_ns = partial_ns(self, t) + ending_ns(self, t, 2) - ending_ns(self, t, 1);
        block *first = NULL;
        for (int done = 0; done < t->whole.stages;) {
            const int take =
                b < 0 ? 0 : stages_that_fit(self, t, b, t->whole.stages - done, end_ns);
            if (take > 0) give(self, &self->blocks[b], t, done, take);
            if (take > 0 && done == 0) first = &self->blocks[b];
            if (take > 0 && done > 0) self->blocks[b].ns += partial_ns(self, t);
            left_ns -= take * t->stage_ns;
            done += take;
            if (done < t->whole.stages) end_ns = common_end(self, ++b, left_ns, cut_ns);
        }
        const int parts = close_tile(self);
        if (first) first->ns += ending_ns(self, t, parts);
        left_ns -= ending_ns(self, t, 1);
    }
}

static int least_loaded_first(const void *a, const void *b)
{
    return before(b, a) - before(a, b);
}

/* There are fewer tiles than blocks. Tails are short enough for the last of them to be ready when
 * its tile's owner ends, who then need not store partial sums. */
static void split_tails(scheduler *self, const tile *tiles, int count)
{
    const int helpers = self->block_count - count, turns = (int)fp4_ceil_div(count, helpers);
    qsort(self->blocks, self->block_count, sizeof *self->blocks, least_loaded_first);
    for (int i = 0; i < count; i++) {
        const tile *t = &tiles[i];
        block *owner = &self->blocks[i], *helper = &self->blocks[count + i % helpers];
        const int stages = t->whole.stages, turns_left = turns - i / helpers;
        const double room =
            owner->ns + stages * t->stage_ns - helper->ns - turns_left * partial_ns(self, t);
        const int tail = (int)fmin(fmax(room / t->stage_ns / (turns_left + 1), 0), stages - 1);
        give(self, owner, t, 0, stages - tail);
        if (tail > 0) give(self, helper, t, stages - tail, tail);
        if (tail > 0) helper->ns += partial_ns(self, t);
        close_tile(self);
    }
}

/* Advances the clocks of the blocks that have the tile's parts. The last to end adds them up. */
static void play_tile(fp4_sm90_tiling tiling, const fp4_sm90_share *parts, double stage_ns,
                      double *clocks)
{
    const int width = parts->width, count = parts->parts;
    const double own_ns = count > 1 ? fp4_sm90_partial_ns(tiling.tall, width) : 0;
    int last = 0;
    double others_end = 0;
    for (int i = 0; i < count; i++) {
        const double end = clocks[parts[i].block] += parts[i].stages * stage_ns + own_ns;
        if (end > clocks[parts[last].block]) last = i;
        if (i > 0) others_end = fmax(others_end, end);
    }
    double *clock = &clocks[parts[last].block];
    if (fp4_sm90_comes_last(tiling, &parts[last])) *clock = fmax(*clock - own_ns, others_end);
    if (count > 1) *clock += fp4_sm90_reduce_ns(tiling.tall, width, count - 1);
    *clock += fp4_sm90_store_ns(tiling.tall, width);
}

static double play(const fp4_sm90_work *work, fp4_sm90_tiling tiling, const fp4_sm90_share *shares,
                   int count)
{
    enum { WIDTHS = FP4_SM90_WIDEST(FP4_SM90_FP16) / 8 + 1 };
    double stage_ns[WIDTHS], clocks[FP4_SM90_MOST_BLOCKS] = {0}, longest = 0, all = 0,
                             memory_ns = 0;
    for (int i = 0; i < WIDTHS; i++)
        stage_ns[i] = fp4_sm90_stage_ns(work->path, tiling.tall, 8 * i);
    for (const fp4_sm90_share *first = shares; first < shares + count; first += first->parts)
        play_tile(tiling, first, stage_ns[first->width / 8], clocks);
    for (int b = 0; b < work->blocks; b++) longest = fmax(longest, clocks[b]), all += clocks[b];
    /* Blocks that stand at different places in K share fewer of their loads. */
    if (tiling.parts == FP4_SM90_STREAM_K) longest *= 1.03;
    for (int g = 0; g < work->group_count; g++)
        memory_ns += fp4_sm90_memory_ns(work, &work->groups[g]);
    return fp4_sm90_launch_ns(tiling.tall, longest, all / work->blocks, memory_ns);
}

fp4_sm90_static_schedule fp4_sm90_schedule_statically(const fp4_sm90_work *work,
                                                      fp4_sm90_tiling tiling)
{
    scheduler self = {tiling, .block_count = work->blocks};
    for (int b = 0; b < work->blocks; b++) self.blocks[b].index = b;
    const int64_t count = fp4_sm90_count_tiles(work, tiling), rounds = count / work->blocks;
    tile *tiles = fp4_sm90_list_tiles(work, tiling);
    self.result.shares = tiles ? calloc(count + work->blocks, sizeof(fp4_sm90_share)) : NULL;
    if (self.result.shares) {
        int64_t whole = count;
        if (tiling.parts == FP4_SM90_STREAM_K) whole = fp4_max(rounds - 1, 0) * work->blocks;
        if (tiling.parts == FP4_SM90_SPLIT_TAILS) whole = rounds * work->blocks;
        for (int64_t i = 0; i < whole; i++) split_evenly(&self, &tiles[i]);
        if (tiling.parts == FP4_SM90_STREAM_K) stream_k(&self, tiles + whole, count - whole);
        if (tiling.parts == FP4_SM90_SPLIT_TAILS)
            split_tails(&self, tiles + whole, (int)(count - whole));
        self.result.ns = play(work, tiling, self.result.shares, self.result.count);
    }
    free(tiles);
    return self.result;
}

/* Narrower tiles only serve to give every block some, so the list ends once each has several. */
static fp4_sm90_tiling *list_widths(const fp4_sm90_work *work, bool tall, fp4_sm90_tiling *next)
{
    const int64_t blocks = work->blocks;
    int64_t previous = -1, fewest = -1;
    for (int widest = FP4_SM90_WIDEST(work->path); widest > 0; widest -= 8) {
        const int64_t tiles = fp4_sm90_count_tiles(work, (fp4_sm90_tiling){tall, widest});
        if (fewest < 0) fewest = tiles;
        if (tiles > fewest + 2 * blocks) break;
        if (tiles == previous) continue;
        previous = tiles;
        *next++ = (fp4_sm90_tiling){tall, widest, 1};
        if (tiles <= 2 * fewest) *next++ = (fp4_sm90_tiling){tall, widest, FP4_SM90_STREAM_K};
        if (tiles <= 2 * fewest && 3 * (tiles % blocks) > blocks)
            *next++ = (fp4_sm90_tiling){tall, widest, FP4_SM90_SPLIT_TAILS};
        for (int parts = 2; parts <= MOST_PARTS && parts * tiles <= blocks; parts++)
            if (parts <= 4 || parts % 2 == 0 || (parts + 1) * tiles > blocks)
                *next++ = (fp4_sm90_tiling){tall, widest, parts};
    }
    return next;
}

int fp4_sm90_list_tilings(const fp4_sm90_work *work, fp4_sm90_tiling *tilings)
{
    return (int)(list_widths(work, true, list_widths(work, false, tilings)) - tilings);
}
