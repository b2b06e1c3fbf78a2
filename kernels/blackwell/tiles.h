/* Which tiles a run has, and where their operands are. The kernels ask this, and so can the host.
 */
#ifndef FP4_KERNELS_BLACKWELL_TILES_H
#define FP4_KERNELS_BLACKWELL_TILES_H

#include "kernels/blackwell/layout.h"

enum {
    FP4_BW_MOST_STAGES = 12,
    FP4_BW_FRONT_BYTES =
        1024,             /* of shared memory, before the stages; the swizzle repeats after it */
    FP4_BW_SUM_WARPS = 8, /* that end up with the sums */
    FP4_BW_BAND = 16,     /* row blocks of tokens that stay in L2 while all weights pass */
};

/* A cluster's tile is a row block of tokens, by a row block of weights for each of its blocks. */
typedef struct {
    int width;
    int cluster;             /* 1 block, a pair, or two pairs. A pair's blocks halve the tokens. */
    int most_parts;          /* into which K is cut if blocks would be idle */
    int stages, stage_bytes; /* the ring in shared memory */
} fp4_bw_tiling;

/* Where a group's packed operands begin. */
typedef struct {
    int64_t weights, tokens;
} fp4_bw_place;

typedef struct {
    fp4_group_list groups;
    const fp4_bw_place *places; /* for groups that each have their own input */
    fp4_bw_tiling tiling;
    fp4_format format;
    int sides;
} fp4_bw_work;

FP4_HOST_DEVICE fp4_bw_place fp4_bw_place_of(const fp4_bw_work *work, int g, const fp4_group *group)
{
    if (work->groups.separate) return work->places[g];
    const fp4_bw_place place = {
        g * fp4_bw_weight_bytes(work->format, group, work->sides),
        fp4_bw_token_bytes(work->format, work->tiling.width, group->k, (int)group->first_row, g)};
    return place;
}

/* A row block of tokens. */
typedef struct {
    int64_t at; /* from its group's place */
    int rows, height;
} fp4_bw_tokens;

FP4_HOST_DEVICE fp4_bw_tokens fp4_bw_tokens_of(const fp4_bw_work *work, const fp4_group *group,
                                               int row_block)
{
    const int width = work->tiling.width;
    const int rows = (int)fp4_min(group->m - (int64_t)row_block * width, width);
    const fp4_bw_tokens tokens = {(int64_t)row_block * fp4_bw_steps(group->k) *
                                      fp4_bw_step_bytes(work->format, width),
                                  rows, (int)fp4_round_up(rows, FP4_BW_TURN)};
    return tokens;
}

FP4_HOST_DEVICE int fp4_bw_tiles_down(const fp4_bw_tiling *tiling, int64_t m)
{
    return ((int)m + tiling->width - 1) / tiling->width;
}

FP4_HOST_DEVICE int fp4_bw_tiles_across(const fp4_bw_tiling *tiling, int64_t n, int sides)
{
    return ((int)fp4_bw_row_blocks(n, sides) + tiling->cluster - 1) / tiling->cluster;
}

/* With more than one, no cluster has more than one part of one tile. */
FP4_HOST_DEVICE int fp4_bw_parts(const fp4_bw_tiling *tiling, unsigned tiles, unsigned clusters)
{
    return tiles ? (int)fp4_max(fp4_min(clusters / tiles, tiling->most_parts), 1) : 1;
}

/* One block's share of one part of a tile. */
typedef struct {
    int64_t weights, tokens; /* where its first step is */
    int64_t output, stride;  /* in elements: its first, and from row to row */
    int rows, height;
    int first_column, columns; /* a block past the last column has none, and only keeps step */
    int steps;                 /* 0 if there is no such tile */
    int part, parts;
    int group, input;
    bool shares_weights; /* with other tiles, so L2 should keep them */
} fp4_bw_tile;

/* Tiles go down a band before they go along it, so that neighbours share their weights. */
FP4_HOST_DEVICE fp4_bw_tile fp4_bw_tile_at(const fp4_bw_work *work, int g, int number, int rank)
{
    const fp4_group group = fp4_group_at(&work->groups, g);
    const int down = fp4_bw_tiles_down(&work->tiling, group.m);
    const int across = fp4_bw_tiles_across(&work->tiling, group.n, work->sides);
    const int top = number / across / FP4_BW_BAND * FP4_BW_BAND, within = number - top * across;
    const int band = (int)fp4_min(down - top, FP4_BW_BAND), row_block = top + within % band;
    const int wanted = within / band * work->tiling.cluster + rank;
    const int64_t loaded = fp4_min(wanted, fp4_bw_row_blocks(group.n, work->sides) - 1);
    const int steps = fp4_bw_steps(group.k), column = wanted * (FP4_BW_ROWS / work->sides);
    const int64_t stride = fp4_output_stride(&work->groups, &group);
    const fp4_bw_place place = fp4_bw_place_of(work, g, &group);
    const fp4_bw_tokens tokens = fp4_bw_tokens_of(work, &group, row_block);
    const fp4_bw_tile tile = {
        .weights = place.weights + loaded * steps * fp4_bw_step_bytes(work->format, FP4_BW_ROWS),
        .tokens = place.tokens + tokens.at,
        .output = group.output + (int64_t)row_block * work->tiling.width * stride + column,
        .stride = stride,
        .rows = tokens.rows,
        .height = tokens.height,
        .first_column = column,
        .columns = (int)fp4_max(fp4_min(group.n - column, FP4_BW_ROWS / work->sides), 0),
        .steps = steps,
        .parts = 1,
        .group = g,
        .input = group.input,
        .shares_weights = down > 1};
    return tile;
}

/* A short K may have fewer parts than were asked for. */
FP4_HOST_DEVICE fp4_bw_tile fp4_bw_part_of(fp4_bw_tile tile, fp4_format format, int part, int parts)
{
    tile.part = part;
    tile.parts = (int)fp4_min(parts, tile.steps);
    const int first = tile.steps * part / tile.parts;
    tile.steps = part < tile.parts ? tile.steps * (part + 1) / tile.parts - first : 0;
    tile.weights += (int64_t)first * fp4_bw_step_bytes(format, FP4_BW_ROWS);
    tile.tokens += (int64_t)first * fp4_bw_step_bytes(format, tile.height);
    return tile;
}

/* What one block takes in for each step. */
FP4_HOST_DEVICE int fp4_bw_stage_bytes(fp4_format format, int height, int cluster)
{
    return fp4_bw_step_bytes(format, FP4_BW_ROWS) + fp4_bw_scale_bytes(format, height) +
           height * FP4_BW_LINE_BYTES / (cluster > 1 ? 2 : 1);
}

#endif
