/* What the kernels share: their arguments, and which tile and part of K a block takes. */
#ifndef FP4_KERNELS_GFX950_TILE_H
#define FP4_KERNELS_GFX950_TILE_H

#include "kernels/gfx950/instructions.h"
#include "kernels/gfx950/plan.h"
#include "kernels/gpu/tile_search.h"

namespace gfx950
{

struct placed_group : fp4_group {
    int index;
    fp4_packed inputs, weights;

    /* All but what the loads of weights need, for a kernel that is short of scalar registers. */
    FP4_DEVICE void keep_per_lane()
    {
        m = fp4_per_lane(m), n = fp4_per_lane(n), first_row = fp4_per_lane(first_row);
        output = fp4_per_lane(output), index = fp4_per_lane(index);
    }
};

/* Likewise. */
FP4_DEVICE fp4_slice per_lane(fp4_slice rows)
{
    fp4_matrix &own = rows.matrix;
    own.rows = fp4_per_lane(own.rows), own.k = fp4_per_lane(own.k);
    own.scales = fp4_per_lane(own.scales), own.row_amax = fp4_per_lane(own.row_amax);
    rows.row_tokens = fp4_per_lane(rows.row_tokens);
    return rows;
}

/* A run's groups, and an operand of theirs before it is packed. */
struct work {
    fp4_group_list groups;
    const fp4_gfx950_place *places;
    int sides;
    fp4_operand operand;
    const int32_t *row_tokens;
    uint32_t *flags;

    FP4_DEVICE placed_group at(int g) const
    {
        const fp4_group own = fp4_group_at(&groups, g);
        fp4_gfx950_place place = {fp4_shared_input_bytes(own.first_row, g, own.k),
                                  g * fp4_packed_bytes(fp4_packed_sides(0, &own, sides))};
        if (groups.separate) place = places[g];
        return {own, g, fp4_packed_input(place.inputs, &own),
                fp4_packed_sides(place.weights, &own, sides)};
    }

    FP4_DEVICE fp4_slice inputs_of(const fp4_group &group) const
    {
        return {fp4_matrix_at(&operand, group.input), group.first_row, group.m, row_tokens};
    }
};

inline work work_of(const fp4_call *call)
{
    return {call->groups,
            reinterpret_cast<const fp4_gfx950_place *>(call->table),
            call->problem->sides,
            call->inputs,
            fp4_gathered_rows(call),
            call->flags};
}

/* The grid is tiles by parts of K. */
struct arguments {
    work source;
    fp4_activation activation;
    fp4_type output_type;
    const uint8_t *inputs, *weights; /* packed */
    const float *biases;
    const fp4_extent *weight_extents;
    fp4_f32x4 *partial_sums;
    uint32_t *arrivals;
    void *output;
};

using product_kernel = void (*)(arguments);

/* By their place in their path's list; null for one that the chip has no room for. */
product_kernel direct_kernel(bool native, int tile), lds_kernel(bool native, int tile);

/* Queue the quantizer, which writes the packed layout. */
void pack_weights(bool native, const fp4_call *call),
    pack_inputs(bool native, const fp4_call *call);
void preload_packer(bool native, fp4_queue *queue);

struct found_item {
    int group;
    unsigned within;
};

/* For the whole wave, whose halves search alike. */
template <class Search>
FP4_DEVICE found_item find(Search &search, unsigned number)
{
    const bool has = search.finds(number);
    return {uniform(int(fp4_warp_or(has ? search.group : 0))),
            number - uniform(int(fp4_warp_or(has ? search.first : 0)))};
}

struct tile {
    bool exists;
    placed_group group;
    int64_t token, packed_tile; /* the first of the inputs, and of the weights */
    int64_t first_chunk, end_chunk;
};

/* Blocks are dealt to the eight dies in turn, and each die has its own L2 cache. This gives each
 * die neighbouring tiles. */
FP4_DEVICE unsigned tile_number(unsigned tiles)
{
    constexpr unsigned DIES = 8;
    const unsigned die = blockIdx.x % DIES;
    return die * (tiles / DIES) + min(die, tiles % DIES) + blockIdx.x / DIES;
}

/* A group's tiles are in bands, and go down a band before they go along it, so that those that run
 * together share both tokens and weights. */
template <int TOKENS, int ROWS>
FP4_DEVICE tile find_tile(const work &all)
{
    constexpr unsigned BAND = 4, PACKED_TILES = ROWS / FP4_PACKED_TILE_ROWS;
    const auto down = [](const fp4_group &group) {
        return (unsigned(group.m) + TOKENS - 1) / TOKENS;
    };
    const auto across = [&](const fp4_group &group) {
        const auto packed_tiles = unsigned(fp4_packed_sides(0, &group, all.sides).packed_tiles);
        return (packed_tiles + PACKED_TILES - 1) / PACKED_TILES;
    };
    found_item item = {0, tile_number(gridDim.x)};
    if (all.groups.rows.offsets) {
        fp4_tile_search search(all.groups.count, [&](int g) {
            const fp4_group group = fp4_group_at(&all.groups, g);
            return down(group) * across(group);
        });
        const auto tiles = unsigned(uniform(int(search.total)));
        if (blockIdx.x >= tiles) return {};
        item = find(search, tile_number(tiles));
    }
    const placed_group group = all.at(item.group);
    const unsigned top = item.within / (BAND * across(group)) * BAND;
    const unsigned height = min(BAND, down(group) - top),
                   in_band = item.within - top * across(group);
    const int64_t part = (unsigned(group.weights.chunks) + gridDim.y - 1) / gridDim.y;
    return {true,
            group,
            int64_t{top + in_band % height} * TOKENS,
            int64_t{in_band / height} * PACKED_TILES,
            blockIdx.y * part,
            fp4_min((blockIdx.y + 1) * part, group.weights.chunks)};
}

} // namespace gfx950

#endif
