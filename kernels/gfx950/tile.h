/* What both products share: their arguments, and which tile and part of K a block takes. */
#ifndef FP4_KERNELS_GFX950_TILE_H
#define FP4_KERNELS_GFX950_TILE_H

#include "kernels/gfx950/groups.h"
#include "kernels/gfx950/instructions.h"
#include "kernels/gfx950/plan.h"

namespace gfx950
{

/* An operand before it is packed. */
struct unpacked {
    fp4_operand operand;
    const int32_t *row_tokens;

    FP4_DEVICE fp4_slice inputs_of(const fp4_gfx950_group &group) const
    {
        return {fp4_matrix_at(&operand, group.input), group.first_row, group.m, row_tokens};
    }
};

inline unpacked source_of(const fp4_call *call)
{
    return {call->inputs, fp4_gathered_rows(call)};
}

/* The grid is tiles by parts of K. */
struct arguments {
    const fp4_gfx950_group *groups;
    unpacked source; /* of the inputs */
    int group_count, sides;
    fp4_activation activation;
    fp4_type output_type;
    const uint8_t *inputs, *weights; /* packed */
    fp4_f32x4 *partial_sums;
    uint32_t *arrivals;
    void *output;
};

using product_kernel = void (*)(arguments);

/* By their place in plan.h's lists. */
product_kernel direct_kernel(int tile), lds_kernel(int tile);

/* Queue the quantizer, which writes the packed layout. */
void pack_weights(const fp4_call *call), pack_inputs(const fp4_call *call);
void preload_packer(fp4_queue *queue);

inline const fp4_gfx950_schedule &schedule_of(const fp4_plan &plan)
{
    return *static_cast<const fp4_gfx950_schedule *>(plan.state);
}

struct tile {
    fp4_gfx950_group group;
    int64_t token, packed_tile; /* the first of the inputs, and of the weights */
    int64_t first_chunk, end_chunk;
};

/* Blocks are dealt to the eight dies in turn, and each die has its own L2 cache. This gives each
 * die neighbouring tiles. */
FP4_DEVICE int64_t tile_number()
{
    constexpr unsigned DIES = 8;
    const unsigned die = blockIdx.x % DIES;
    return die * (gridDim.x / DIES) + min(die, gridDim.x % DIES) + blockIdx.x / DIES;
}

/* A group's tiles are in bands, and go down a band before they go along it, so that those that run
 * together share both tokens and weights. */
template <int TOKENS, int ROWS>
FP4_DEVICE tile find_tile(const arguments &args)
{
    constexpr unsigned BAND = 4, PACKED_TILES = ROWS / FP4_PACKED_TILE_ROWS;
    const int64_t number = tile_number();
    const fp4_gfx950_group &group =
        args.groups[fp4_group_of_tile(args.groups, args.group_count, number)];
    const auto within = unsigned(number - group.first_tile);
    const auto down = unsigned(fp4_ceil_div(group.m, TOKENS));
    const auto across = unsigned(fp4_ceil_div(group.weights.packed_tiles, PACKED_TILES));
    const unsigned top = within / (BAND * across) * BAND, height = min(BAND, down - top);
    const unsigned in_band = within - top * across;
    const int64_t part = (unsigned(group.weights.chunks) + gridDim.y - 1) / gridDim.y;
    return {group, int64_t{top + in_band % height} * TOKENS,
            int64_t{in_band / height} * PACKED_TILES, blockIdx.y * part,
            fp4_min((blockIdx.y + 1) * part, group.weights.chunks)};
}

} // namespace gfx950

#endif
