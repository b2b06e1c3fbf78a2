/* The quantizer of the libraries' rows. A thread takes a piece of a row, and a block one step of
 * 32 rows. It writes every byte of a row block, so nothing stale is left in the padding. */
#include "kernels/blackwell/piece.h"
#include "kernels/sm100/libraries/row.h"

namespace
{

using blackwell::PIECE, blackwell::PIECES;

constexpr int BLOCK_ROWS = 32, THREADS = BLOCK_ROWS * PIECES, QUARTERS = FP4_BW_ROWS / BLOCK_ROWS;

struct arguments {
    const fp4_sm100_row_block *row_blocks;
    fp4_operand operand;
    uint8_t *to;
    /* The rest is for the inputs. */
    const int32_t *row_tokens;
    fp4_sm100_factors *factors;
    const fp4_scaling *weight_scalings;
};

FP4_DEVICE void set_factors(const arguments &args, int group, float input_factor)
{
    if (group < 0 || threadIdx.x != 0 || blockIdx.x % QUARTERS != 0 || blockIdx.y != 0) return;
    args.factors[group].value = input_factor * args.weight_scalings[group].factor;
}

template <fp4_format FORMAT>
__global__ __launch_bounds__(THREADS) void quantize(const arguments args)
{
    fp4_pdl_wait();
    fp4_pdl_trigger();
    const fp4_sm100_row_block row_block = args.row_blocks[blockIdx.x / QUARTERS];
    const fp4_matrix matrix = fp4_matrix_at(&args.operand, row_block.matrix);
    const float tensor_scale = matrix.scaling->tensor.decode;
    const int row = int(blockIdx.x % QUARTERS * BLOCK_ROWS + threadIdx.x / PIECES);
    const int64_t from =
        row < row_block.rows ? fp4_source_row(args.row_tokens, row_block.first_row + row) : 0;
    set_factors(args, row_block.factors, matrix.scaling->factor);
#pragma unroll 1
    for (int step = int(blockIdx.y); step < row_block.steps; step += int(gridDim.y)) {
        const int column = step * FP4_BW_STEP + int(threadIdx.x % PIECES * PIECE);
        blackwell::piece<FORMAT> own;
        if (row < row_block.rows) own.read(matrix, tensor_scale, from, column);
        own.store_scales(args.to + row_block.scales, row, column);
        if (row < row_block.height)
            own.store_codes(args.to + row_block.codes +
                            (row * row_block.steps * FP4_BW_LINE_BYTES + column / 2));
    }
}

auto kernel_for(fp4_format format)
{
    return format == FP4_NVFP4 ? quantize<FP4_NVFP4> : quantize<FP4_MXFP4>;
}

/* Blocks share out the steps only as far as it takes to fill the device. */
void launch(const fp4_call *call, fp4_sm100_list list, arguments args)
{
    constexpr int BLOCKS_PER_PROCESSOR = 32;
    if (list.count == 0) return;
    const int64_t blocks = int64_t{list.count} * QUARTERS;
    const int64_t shares =
        fp4_ceil_div(call->queue->device->processors * BLOCKS_PER_PROCESSOR, blocks);
    const dim3 grid = {unsigned(blocks), unsigned(fp4_min(shares, list.most_steps))};
    args.row_blocks = reinterpret_cast<const fp4_sm100_row_block *>(call->table + list.at);
    fp4_gpu_launch_pdl(call->queue, "the libraries' quantizer", kernel_for(args.operand.format),
                       {grid, THREADS}, args);
}

const fp4_sm100_lists &lists_of(const fp4_call *call)
{
    return *static_cast<const fp4_sm100_lists *>(call->plan.state);
}

} // namespace

void fp4_sm100_preload_quantizer(fp4_queue *queue, const fp4_problem *problem)
{
    fp4_gpu_preload(queue, kernel_for(problem->weights.format));
    fp4_gpu_preload_converter(queue, &problem->inputs);
}

void fp4_sm100_pack_weights(const fp4_call *call)
{
    launch(call, lists_of(call).weights, {.operand = call->problem->weights, .to = call->weights});
}

void fp4_sm100_pack_inputs(const fp4_call *call)
{
    const fp4_problem &problem = *call->problem;
    launch(call, lists_of(call).inputs,
           {nullptr, call->inputs, call->scratch, fp4_gathered_rows(call),
            reinterpret_cast<fp4_sm100_factors *>(call->scratch + lists_of(call).factors_at),
            problem.weights.scalings});
}
