/* gfx950's quantizer: bf16, or MXFP4 in the canonical layout, to the packed one of layout.h.
 * A wave takes one packed tile at a time. */
#include "kernels/gfx950/packed_tile.h"
#include "kernels/gfx950/tile.h"

namespace gfx950
{
namespace
{

constexpr int WAVES = 4, THREADS = WAVES * FP4_WAVE;

/* Unused for a target that has no such kernel. */
[[maybe_unused]] FP4_DEVICE void store_packed_tile(uint8_t *out, fp4_packed to, int64_t down,
                                                   int64_t chunk, const packed_tile &own)
{
#pragma unroll
    for (int i = 0; i < 4; i++) {
        uint8_t *fragment = out + fp4_fragment_at(to, 2 * down + i / 2, chunk, i % 2);
        reinterpret_cast<fp4_u32x4 *>(fragment)[lane()] = own.codes[i / 2][i % 2];
    }
    reinterpret_cast<uint32_t *>(out + fp4_packed_tile_scales_at(to, down, chunk))[lane()] =
        own.scales;
}

template <bool WEIGHTS>
FP4_DEVICE fp4_slice rows_of(const work &all, const placed_group &group, int side)
{
    if (!WEIGHTS) return all.inputs_of(group);
    const int index = fp4_weight_index(all.groups.count, group.index, side % all.sides);
    return {fp4_matrix_at(&all.operand, index), 0, group.n};
}

template <bool NATIVE, bool WEIGHTS>
FP4_DEVICE void pack_tile(const work &all, found_item item, uint8_t *out)
{
    const placed_group group = all.at(fp4_per_lane(item.group));
    const fp4_packed to = WEIGHTS ? group.weights : group.inputs;
    const int64_t down = item.within / unsigned(to.chunks),
                  chunk = item.within % unsigned(to.chunks);
    packed_tile own = {};
#pragma unroll
    for (int i = 0; i < 2; i++) {
        const int64_t row_block = WEIGHTS && all.sides == 2 ? down : 2 * down + i;
        read_row_block<NATIVE>(own, i, rows_of<WEIGHTS>(all, group, i),
                               row_block * FP4_ROW_BLOCK_ROWS, chunk);
    }
    store_packed_tile(out, to, down, chunk, own);
    if (!WEIGHTS) fp4_raise(all.flags, flags_of<NATIVE>(own.amax));
}

template <bool NATIVE, bool WEIGHTS>
__global__ __launch_bounds__(THREADS) void pack(const work all, uint8_t *out)
{
    if constexpr (IS_TARGET<NATIVE>) {
        fp4_tile_search search(all.groups.count, [&](int g) {
            const fp4_group group = fp4_group_at(&all.groups, g);
            const fp4_packed own =
                WEIGHTS ? fp4_packed_sides(0, &group, all.sides) : fp4_packed_input(0, &group);
            return unsigned(own.packed_tiles * own.chunks);
        });
        for (unsigned item = blockIdx.x * WAVES + wave(); item < search.total;
             item += gridDim.x * WAVES)
            pack_tile<NATIVE, WEIGHTS>(all, find(search, item), out);
    }
}

template <bool WEIGHTS>
auto packer(bool native)
{
    return native ? pack<true, WEIGHTS> : pack<false, WEIGHTS>;
}

/* A grid for so many bytes at most. */
dim3 grid_for(const fp4_call *call, int64_t bytes)
{
    return fp4_gpu_grid(call->queue->device, fp4_ceil_div(bytes / FP4_PACKED_TILE_BYTES, WAVES), 1);
}

} // namespace

void pack_weights(bool native, const fp4_call *call)
{
    work all = work_of(call);
    all.operand = call->problem->weights;
    fp4_gpu_launch(call->queue, "packing MXFP4 weights", packer<true>(native),
                   grid_for(call, call->plan.weight_bytes), THREADS, all, call->weights);
}

void pack_inputs(bool native, const fp4_call *call)
{
    const fp4_group_list &groups = call->groups;
    const int64_t busy = fp4_min(groups.count, groups.rows.count);
    const int64_t bytes = groups.separate
                              ? call->plan.scratch_bytes
                              : fp4_shared_input_bytes(groups.rows.count, int(busy), groups.k);
    if (busy == 0) return;
    fp4_gpu_launch(call->queue, "packing MXFP4 tokens", packer<false>(native),
                   grid_for(call, bytes), THREADS, work_of(call), call->scratch);
}

void preload_packer(bool native, fp4_queue *queue)
{
    fp4_gpu_preload(queue, packer<false>(native));
}

} // namespace gfx950
