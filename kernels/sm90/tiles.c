#include "kernels/sm90/tiles.h"

#include <stdlib.h>

#include "kernels/sm90/cost.h"
#include "quant/alloc.h"

enum { BAND = 8 }; /* tiles' worth of tokens, which stay in L2 while a group's weights go by */

static int tile_strips(const fp4_sm90_tiling *tiling)
{
    return fp4_sm90_block_strips(tiling) * tiling->cluster;
}

static int token_tiles(const fp4_sm90_group *group, const fp4_sm90_tiling *tiling)
{
    return (int)fp4_ceil_div(group->padded_tokens, tiling->widest);
}

int64_t fp4_sm90_count_tiles(const fp4_sm90_work *work, const fp4_sm90_tiling *tiling)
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

static fp4_sm90_tile *list_group(const fp4_sm90_work *work, const fp4_sm90_tiling *tiling,
                                 int index, fp4_sm90_tile *out)
{
    const fp4_sm90_group *group = &work->groups[index];
    const int across = token_tiles(group, tiling);
    for (int band = 0; band < across; band += BAND) {
        const int count = (int)fp4_min(BAND, across - band);
        fp4_sm90_tile row[BAND];
        for (int t = 0; t < count; t++) {
            const int first = first_token(group, band + t, across);
            const int width = first_token(group, band + t + 1, across) - first;
            row[t] = (fp4_sm90_tile){
                .whole = {.group = index,
                          .first_token = first,
                          .width = width,
                          .parts = 1,
                          .stages = (int)fp4_ceil_div(group->slabs, fp4_sm90_stage_slabs(tiling))},
                .fetch_ns = fp4_sm90_fetch_ns(work) / count,
                .stage_ns = fp4_sm90_stage_ns(work, tiling, width)};
        }
        for (int strip = 0; strip < group->strips; strip += tile_strips(tiling))
            for (int t = 0; t < count; t++, out++) {
                *out = row[t];
                out->whole.first_strip = strip;
            }
    }
    return out;
}

static int more_tokens_first(const void *a, const void *b, void *groups)
{
    const int i = *(const int *)a, j = *(const int *)b;
    const int more =
        ((fp4_sm90_group *)groups)[j].padded_tokens - ((fp4_sm90_group *)groups)[i].padded_tokens;
    return more ? more : i - j;
}

/* Positive where the tensor cores bound the tile, and negative where memory does. */
static double slack_ns(const fp4_sm90_tile *tile)
{
    return (tile->stage_ns - tile->fetch_ns) * tile->whole.stages;
}

/* Where memory bounds the whole, the tiles that it bounds share the wait for it. */
static void add_waits(fp4_sm90_tile *tiles, int64_t count)
{
    double spare = 0, wanted = 0;
    for (int64_t i = 0; i < count; i++) {
        spare += fmax(slack_ns(&tiles[i]), 0);
        wanted += fmax(-slack_ns(&tiles[i]), 0);
    }
    for (int64_t i = 0; i < count && wanted > spare; i++)
        tiles[i].stage_ns += (1 - spare / wanted) * fmax(tiles[i].fetch_ns - tiles[i].stage_ns, 0);
}

/* Spreads the tiles that memory bounds, which come last, evenly among the others. Then neither
 * memory nor the tensor cores idle. */
static fp4_sm90_tile *interleave(const fp4_sm90_tile *sorted, int64_t count)
{
    int64_t split = count;
    while (split > 0 && slack_ns(&sorted[split - 1]) < 0) split--;
    fp4_sm90_tile *tiles = fp4_calloc(count, sizeof *tiles);
    for (int64_t wide = 0, narrow = 0; wide + narrow < count;) {
        const bool take_wide = wide < split && wide * (count - split) <= narrow * split;
        fp4_sm90_tile *next = &tiles[wide + narrow];
        *next = take_wide ? sorted[wide++] : sorted[split + narrow++];
    }
    return tiles;
}

/* Groups with many tokens come first, so that cheap tiles can even out the end. */
fp4_sm90_tile *fp4_sm90_list_tiles(const fp4_sm90_work *work, const fp4_sm90_tiling *tiling)
{
    const int64_t count = fp4_sm90_count_tiles(work, tiling);
    int *order = fp4_calloc(work->group_count, sizeof *order);
    for (int g = 0; g < work->group_count; g++) order[g] = g;
    qsort_r(order, work->group_count, sizeof *order, more_tokens_first, (void *)work->groups);
    fp4_sm90_tile *sorted = fp4_calloc(count, sizeof *sorted), *next = sorted;
    for (int g = 0; g < work->group_count; g++) next = list_group(work, tiling, order[g], next);
    free(order);
    fp4_sm90_tile *tiles = interleave(sorted, count);
    free(sorted);
    add_waits(tiles, count);
    return tiles;
}
