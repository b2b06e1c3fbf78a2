#include "kernels/sm90/tiles.h"

#include <stdlib.h>

int64_t fp4_sm90_count_tiles(const fp4_sm90_work *work, fp4_sm90_tiling tiling)
{
    int64_t count = 0;
    for (const fp4_group *g = work->groups; g < work->groups + work->group_count; g++)
        count +=
            fp4_ceil_div(g->m, tiling.widest) * fp4_sm90_n_tiles(tiling.tall, g->n, work->sides);
    return count;
}

static fp4_sm90_tile *list_group(const fp4_sm90_work *work, fp4_sm90_tiling tiling, int index,
                                 fp4_sm90_tile *out)
{
    const fp4_group *group = &work->groups[index];
    const int m_tiles = (int)fp4_ceil_div(group->m, tiling.widest);
    for (int top = 0; top < m_tiles; top += FP4_SM90_BAND) {
        const int height = (int)fp4_min(FP4_SM90_BAND, m_tiles - top);
        fp4_sm90_tile band[FP4_SM90_BAND];
        for (int i = 0; i < height; i++) {
            fp4_sm90_share whole = {
                index, .stages = fp4_sm90_stages(work->path, tiling.tall, group->k), .parts = 1};
            fp4_sm90_take_tokens(&whole, (int)group->m, top + i, m_tiles);
            band[i] = (fp4_sm90_tile){whole, fp4_sm90_fetch_ns(work) / height,
                                      fp4_sm90_stage_ns(work->path, tiling.tall, whole.width)};
        }
        for (int n_tile = 0; n_tile < fp4_sm90_n_tiles(tiling.tall, group->n, work->sides);
             n_tile++)
            for (int i = 0; i < height; i++, out++) {
                *out = band[i];
                out->whole.n_tile = n_tile;
            }
    }
    return out;
}

static int more_rows_first(const void *a, const void *b, void *groups)
{
    const int i = *(const int *)a, j = *(const int *)b;
    const int64_t more = ((fp4_group *)groups)[j].m - ((fp4_group *)groups)[i].m;
    return more ? (more > 0) - (more < 0) : i - j;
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
static void interleave(const fp4_sm90_tile *sorted, int64_t count, fp4_sm90_tile *tiles)
{
    int64_t split = count;
    while (split > 0 && slack_ns(&sorted[split - 1]) < 0) split--;
    for (int64_t wide = 0, narrow = 0; wide + narrow < count;) {
        const bool take_wide = wide < split && wide * (count - split) <= narrow * split;
        fp4_sm90_tile *next = &tiles[wide + narrow];
        *next = take_wide ? sorted[wide++] : sorted[split + narrow++];
    }
}

/* Groups with many rows come first, so that cheap tiles can even out the end. */
fp4_sm90_tile *fp4_sm90_list_tiles(const fp4_sm90_work *work, fp4_sm90_tiling tiling)
{
    const int64_t count = fp4_sm90_count_tiles(work, tiling);
    int *order = calloc(work->group_count, sizeof *order);
    fp4_sm90_tile *tiles = order ? calloc(2 * count + 1, sizeof *tiles) : NULL;
    if (tiles) {
        for (int g = 0; g < work->group_count; g++) order[g] = g;
        qsort_r(order, work->group_count, sizeof *order, more_rows_first, (void *)work->groups);
        fp4_sm90_tile *sorted = tiles + count, *next = sorted;
        for (int g = 0; g < work->group_count; g++) next = list_group(work, tiling, order[g], next);
        interleave(sorted, count, tiles);
        add_waits(tiles, count);
    }
    free(order);
    return tiles;
}
