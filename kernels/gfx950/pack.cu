/* gfx950's quantizer: bf16, or MXFP4 in the canonical layout, to the packed one of layout.h.
 * A row of the grid takes one group, and a wave takes one packed tile at a time. */
#include "kernels/gfx950/packed_tile.h"
#include "kernels/gfx950/tile.h"

namespace gfx950
{
namespace
{

constexpr int WAVES = 4, THREADS = WAVES * FP4_WAVE;

FP4_DEVICE void store_packed_tile(uint8_t *out, fp4_packed to, int64_t down, int64_t chunk,
                                  const packed_tile &own)
{
#pragma unroll
    for (int i = 0; i < 4; i++) {
        uint8_t *fragment = out + fp4_fragment_at(to, 2 * down + i / 2, chunk, i % 2);
        reinterpret_cast<fp4_u32x4 *>(fragment)[lane()] = own.codes[i / 2][i % 2];
    }
    reinterpret_cast<uint32_t *>(out + fp4_packed_tile_scales_at(to, down, chunk))[lane()] =
        own.scales;
}

/* `sides` is 0 for the inputs. */
FP4_DEVICE fp4_slice rows_of(const unpacked &source, const fp4_gfx950_group &group, int sides,
                             int side)
{
    if (sides == 0) return source.inputs_of(group);
    const int index = fp4_weight_index(int(gridDim.y), int(blockIdx.y), side % sides);
    return {fp4_matrix_at(&source.operand, fp4_per_lane(index)), 0, group.n};
}

__global__ __launch_bounds__(THREADS) void pack(const fp4_gfx950_group *groups,
                                                const unpacked source, int sides, uint8_t *out)
{
    if constexpr (!IS_TARGET) return;
    const fp4_gfx950_group &group = groups[blockIdx.y];
    const fp4_packed to = sides ? group.weights : group.inputs;
    const fp4_slice from[2] = {rows_of(source, group, sides, 0), rows_of(source, group, sides, 1)};
    for (int64_t item = blockIdx.x * WAVES + wave(); item < to.packed_tiles * to.chunks;
         item += gridDim.x * WAVES) {
        const int64_t down = item / to.chunks, chunk = item % to.chunks;
        packed_tile own = {};
#pragma unroll
        for (int row_block = 0; row_block < 2; row_block++)
            read_row_block(own, row_block, from[row_block],
                           (sides == 2 ? down : 2 * down + row_block) * FP4_ROW_BLOCK_ROWS, chunk);
        store_packed_tile(out, to, down, chunk, own);
    }
}

void launch(const fp4_call *call, const unpacked &source, int sides, int64_t most_packed_tiles,
            uint8_t *out)
{
    if (most_packed_tiles == 0) return;
    const dim3 grid = fp4_gpu_grid(call->queue->device, fp4_ceil_div(most_packed_tiles, WAVES),
                                   call->problem->group_count);
    fp4_gpu_launch(call->queue, "gfx950's quantizer", pack, grid, THREADS,
                   reinterpret_cast<const fp4_gfx950_group *>(call->table), source, sides, out);
}

} // namespace

void pack_weights(const fp4_call *call)
{
    launch(call, {call->problem->weights}, call->problem->sides,
           schedule_of(call->plan).most_weight_packed_tiles, call->weights);
}

void pack_inputs(const fp4_call *call)
{
    const fp4_gfx950_schedule &schedule = schedule_of(call->plan);
    call->queue->device->backend->fill(call->queue, call->scratch + schedule.counters, 0,
                                       call->plan.scratch_bytes - schedule.counters);
    launch(call, source_of(call), 0, schedule.most_input_packed_tiles, call->scratch);
}

void preload_packer(fp4_queue *queue)
{
    fp4_gpu_preload(queue, pack);
}

} // namespace gfx950
