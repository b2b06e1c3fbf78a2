/* The quantizers of our Blackwell kernels. They write what layout.h describes. */
#include "kernels/blackwell/piece.h"
#include "kernels/blackwell/row.h"
#include "kernels/gpu/span.h"

namespace blackwell
{
namespace
{

constexpr int WEIGHT_THREADS = 256;

/* A row of the grid takes one group, and a block one step of a row block at a time. */
template <fp4_format FORMAT>
__global__ __launch_bounds__(WEIGHT_THREADS) void pack_group(const fp4_bw_work work,
                                                             const fp4_operand weights, uint8_t *to)
{
    const int g = int(blockIdx.y), own = int(threadIdx.x % PIECES);
    const fp4_group group = fp4_group_at(&work.groups, g);
    const int steps = fp4_bw_steps(group.k);
    to += fp4_bw_place_of(&work, g, &group).weights;
    for (int row = int(threadIdx.x / PIECES); row < FP4_BW_ROWS; row += WEIGHT_THREADS / PIECES) {
        const int place = fp4_bw_place_of_row(row);
        const fp4_matrix matrix =
            fp4_matrix_at(&weights, fp4_weight_index(work.groups.count, g, place % work.sides));
        for (int64_t item = blockIdx.x; item < fp4_bw_row_blocks(group.n, work.sides) * steps;
             item += gridDim.x) {
            const int64_t from = (item / steps * FP4_BW_ROWS + place) / work.sides;
            piece<FORMAT> values;
            if (from < group.n)
                values.read(matrix, matrix.scaling->tensor.decode, from,
                            int(item % steps) * FP4_BW_STEP + own * PIECE);
            uint8_t *step = to + item * fp4_bw_step_bytes(FORMAT, FP4_BW_ROWS);
            values.store_codes(step + fp4_bw_piece_at(row, own));
            values.store_scales(step + FP4_BW_CODE_BYTES, row, own * PIECE);
        }
    }
}

struct token_arguments {
    fp4_bw_work work;
    fp4_operand inputs;
    const int32_t *row_tokens;
    uint8_t *to;
    uint32_t *flags, *counters;
    int counter_count;
};

/* If there is no static one, a warp finds it from the scan's parts, and leaves it for the GEMM. */
template <fp4_format FORMAT>
FP4_DEVICE float find_tensor_scale(const fp4_operand &inputs, int index, bool keeps)
{
    if (FORMAT == FP4_MXFP4) return 1;
    if (!inputs.partials) return inputs.scalings[index].tensor.decode;
    const fp4_scaling found = fp4_scaling_of(FP4_RULE_NV, fp4_scanned_amax(inputs, index));
    if (keeps) inputs.scalings[index] = found;
    return found.tensor.decode;
}

/* A scale that is NaN makes all of its token's outputs so. Gives the flags. */
template <fp4_format FORMAT>
FP4_DEVICE uint32_t mark(piece<FORMAT> &values)
{
    if (values.amax < FP4_BF16_INF) return fp4_is_huge(values.amax) ? FP4_FLAG_EXTREME : 0;
    values.scales = FORMAT == FP4_NVFP4 ? 0x7F7F : 0xFF;
    return FP4_FLAG_NOT_FINITE;
}

template <fp4_format FORMAT>
FP4_DEVICE void pack_token(const token_arguments &args, int64_t row)
{
    const fp4_bw_work &work = args.work;
    const int g = work.groups.rows.offsets ? work.groups.rows.row_groups[row] : 0;
    const fp4_group group = fp4_group_at(&work.groups, g);
    const fp4_matrix matrix = fp4_matrix_at(&args.inputs, group.input);
    const int index = int(row - fp4_group_start(&work.groups, g)), line = index % work.tiling.width;
    const int64_t from = fp4_source_row(args.row_tokens, group.first_row + index);
    const int first = int(blockIdx.y * FP4_WARP + threadIdx.x % FP4_WARP);
    const float tensor_scale = find_tensor_scale<FORMAT>(
        args.inputs, group.input, first == 0 && group.first_row + index == 0);
    const fp4_bw_tokens tokens = fp4_bw_tokens_of(&work, &group, index / work.tiling.width);
    uint8_t *to = args.to + fp4_bw_place_of(&work, g, &group).tokens + tokens.at;
    uint32_t flags = 0;
    for (int at = first; at < fp4_bw_steps(group.k) * PIECES; at += int(gridDim.y) * FP4_WARP) {
        piece<FORMAT> values;
        values.read(matrix, tensor_scale, from, at * PIECE);
        if (matrix.codes) values.amax = matrix.row_amax[from];
        flags |= mark(values);
        uint8_t *step = to + int64_t{at / PIECES} * fp4_bw_step_bytes(FORMAT, tokens.height);
        values.store_scales(step + fp4_bw_scale_bytes(FORMAT, line - line % FP4_BW_ROWS),
                            line % FP4_BW_ROWS, at % PIECES * PIECE);
        values.store_codes(step + fp4_bw_scale_bytes(FORMAT, tokens.height) +
                           fp4_bw_piece_at(line, at % PIECES));
    }
    fp4_raise(args.flags, flags);
}

/* A warp takes a row at a time, and the rows of the grid share out its K. The GEMM starts only
 * after the wait, and so finds the routing done. */
template <fp4_format FORMAT>
__global__ __launch_bounds__(FP4_SPAN_THREADS) void pack_tokens(const token_arguments args)
{
    fp4_pdl_wait();
    fp4_pdl_trigger();
    if (blockIdx.x + blockIdx.y == 0)
        for (int i = int(threadIdx.x); i < args.counter_count; i += FP4_SPAN_THREADS)
            args.counters[i] = 0;
    const int64_t rows = fp4_group_start(&args.work.groups, args.work.groups.count);
    for (int64_t row = fp4_warp_index(); row < rows; row += fp4_warp_count())
        pack_token<FORMAT>(args, row);
}

auto token_packer(fp4_format format)
{
    return format == FP4_NVFP4 ? pack_tokens<FP4_NVFP4> : pack_tokens<FP4_MXFP4>;
}

int most_steps(const fp4_problem &problem)
{
    int steps = 1;
    for (int i = 0; i < problem.inputs.count; i++)
        steps = max(steps, fp4_bw_steps(problem.groups[i].k));
    return steps;
}

} // namespace

void preload_packer(fp4_queue *queue, const fp4_problem *problem)
{
    fp4_gpu_preload(queue, token_packer(problem->weights.format));
    fp4_gpu_preload_converter(queue, &problem->inputs);
}

void pack_weights(const fp4_call *call)
{
    const fp4_problem &problem = *call->problem;
    const int64_t items =
        fp4_bw_row_blocks(problem.weights.most_rows, problem.sides) * most_steps(problem);
    fp4_gpu_launch(call->queue, "packing weights for Blackwell",
                   problem.weights.format == FP4_NVFP4 ? pack_group<FP4_NVFP4>
                                                       : pack_group<FP4_MXFP4>,
                   fp4_gpu_grid(call->queue->device, items, problem.group_count), WEIGHT_THREADS,
                   fp4_bw_work_of(call), problem.weights, call->weights);
}

void pack_inputs(const fp4_call *call)
{
    constexpr int64_t WARPS_PER_PROCESSOR = 64;
    const int64_t rows = call->groups.rows.count;
    if (rows == 0) return;
    const fp4_device *device = call->queue->device;
    const fp4_bw_work work = fp4_bw_work_of(call);
    dim3 grid = fp4_warp_grid(device, rows, 1);
    grid.y = unsigned(fp4_min(fp4_ceil_div(device->processors * WARPS_PER_PROCESSOR, rows),
                              fp4_ceil_div(most_steps(*call->problem), FP4_WARP / PIECES)));
    const int split_blocks =
        work.tiling.most_parts > 1 ? fp4_bw_clusters(call) * work.tiling.cluster : 0;
    fp4_gpu_launch_pdl(call->queue, "packing tokens for Blackwell", token_packer(work.format),
                       {grid, FP4_SPAN_THREADS},
                       token_arguments{work, call->inputs, fp4_gathered_rows(call), call->scratch,
                                       call->flags, counters_of(call),
                                       split_blocks * FP4_BW_SUM_WARPS});
}

} // namespace blackwell
