/* The quantizer of all Blackwell rows. A thread takes 32 values of a row, and a block one step of
 * 32 rows. It writes every byte of a row block, so nothing stale is left in the padding. */
#include "kernels/gpu/vector.h"
#include "kernels/sm100/kernels.h"
#include "kernels/sm100/launch.h"

namespace
{

constexpr int SPAN = 32, SPANS = FP4_SM100_STEP / SPAN; /* of a line */
constexpr int BLOCK_ROWS = 32, THREADS = BLOCK_ROWS * SPANS;
constexpr int QUARTERS = FP4_SM100_ROW_BLOCK_ROWS / BLOCK_ROWS;

/* Up to two blocks. Start it zeroed, which is what padding holds. */
struct span {
    uint32_t words[SPAN / 8];
    uint32_t scales; /* a byte for each block */
};

/* What fp4_encode() rounds. The conversion keeps the sign of -0, which NVFP4 must lose. */
template <fp4_format FORMAT>
FP4_DEVICE void divide(const fp4_vector<FP4_NVFP4_BLOCK> &vector, float step, float *y)
{
    if (FORMAT == FP4_MXFP4) {
#pragma unroll
        for (int i = 0; i < FP4_NVFP4_BLOCK; i++) y[i] = vector[i] * step;
    } else if (fp4_encodes_quickly(FORMAT, step)) {
        const float inverse = 1 / step;
#pragma unroll
        for (int i = 0; i < FP4_NVFP4_BLOCK; i++) {
            /* One correction makes the quotient the correctly rounded one, and -0 into +0. */
            const float guess = vector[i] * inverse;
            y[i] = fmaf(fmaf(-guess, step, vector[i]), inverse, guess);
        }
    } else {
#pragma unroll
        for (int i = 0; i < FP4_NVFP4_BLOCK; i++) y[i] = vector[i] / step + 0.0f;
    }
}

template <fp4_format FORMAT>
FP4_DEVICE span quantize_span(const fp4_matrix &matrix, float tensor_scale, int64_t row, int column)
{
    constexpr int HALF = FP4_NVFP4_BLOCK;
    fp4_vector<HALF> halves[2];
    uint32_t amax[2];
#pragma unroll
    for (int h = 0; h < 2; h++) halves[h].load(matrix, row, column + h * HALF);
#pragma unroll
    for (int h = 0; h < 2; h++) amax[h] = halves[h].template block_amax<HALF>();
    if (FORMAT == FP4_MXFP4) amax[0] = amax[1] = max(amax[0], amax[1]);

    span out = {};
#pragma unroll
    for (int h = 0; h < 2; h++) {
        const uint32_t scale = fp4_block_scale(FORMAT, fp4_from_bf16(amax[h]), tensor_scale);
        float y[HALF];
        divide<FORMAT>(halves[h], fp4_block_step(FORMAT, scale, tensor_scale), y);
        out.words[2 * h] = fp4_to_e2m1x8(y);
        out.words[2 * h + 1] = fp4_to_e2m1x8(y + 8);
        if (column + h * HALF < matrix.k) out.scales |= scale << 8 * h;
    }
    return out;
}

template <fp4_format FORMAT>
FP4_DEVICE span copy_span(const fp4_matrix &matrix, int64_t row, int column)
{
    constexpr int BLOCK = fp4_quantized_vector<FORMAT, SPAN>::BLOCK;
    span out = {};
#pragma unroll
    for (int b = 0; b < SPAN / BLOCK; b++) {
        const fp4_quantized_vector<FORMAT, BLOCK> block(matrix, row, column + b * BLOCK);
#pragma unroll
        for (int w = 0; w < BLOCK / 8; w++) out.words[b * BLOCK / 8 + w] = block.words[w];
        out.scales |= block.scale << 8 * b;
    }
    return out;
}

template <fp4_format FORMAT>
FP4_DEVICE void store_span(const fp4_sm100_row_block &row_block, uint8_t *to, int row, int column,
                           const span &own)
{
    uint8_t *scales =
        to + row_block.scales + fp4_sm100_scale_at(row, column / fp4_block_size(FORMAT));
    if (FORMAT == FP4_NVFP4)
        *reinterpret_cast<uint16_t *>(scales) = uint16_t(own.scales);
    else
        *scales = uint8_t(own.scales);
    if (row >= row_block.height) return;
    const int line = row * row_block.row_pitch + column / FP4_SM100_STEP * row_block.step_pitch;
    *reinterpret_cast<uint4 *>(to + row_block.codes + line + column % FP4_SM100_STEP / 2) =
        make_uint4(own.words[0], own.words[1], own.words[2], own.words[3]);
}

struct arguments {
    const fp4_sm100_row_block *row_blocks;
    fp4_operand operand;
    uint8_t *to;
    /* The rest is for the inputs. */
    const int32_t *row_tokens;
    fp4_sm100_factors *factors;
    const fp4_scaling *weight_scalings;
    int group_count, sides;
};

FP4_DEVICE void set_factors(const arguments &args, int group, float input_factor)
{
    const int side = int(threadIdx.x);
    if (group < 0 || side >= 2 || blockIdx.x % QUARTERS != 0 || blockIdx.y != 0) return;
    const int index = fp4_weight_index(args.group_count, group, side % args.sides);
    args.factors[group].sides[side] = input_factor * args.weight_scalings[index].factor;
}

template <fp4_format FORMAT>
__global__ __launch_bounds__(THREADS) void quantize(const arguments args)
{
    fp4_pdl_wait();
    fp4_pdl_trigger();
    const fp4_sm100_row_block row_block = args.row_blocks[blockIdx.x / QUARTERS];
    const fp4_matrix matrix = fp4_matrix_at(&args.operand, row_block.matrix);
    const float tensor_scale = matrix.scaling->tensor.decode;
    const int row = int(blockIdx.x % QUARTERS * BLOCK_ROWS + threadIdx.x / SPANS);
    const int64_t from =
        row < row_block.rows ? fp4_source_row(args.row_tokens, row_block.first_row + row) : 0;
    set_factors(args, row_block.factors, matrix.scaling->factor);
#pragma unroll 1
    for (int step = int(blockIdx.y); step < row_block.steps; step += int(gridDim.y)) {
        const int column = step * FP4_SM100_STEP + int(threadIdx.x % SPANS * SPAN);
        span own = {};
        if (row < row_block.rows && column < matrix.k)
            own = matrix.codes ? copy_span<FORMAT>(matrix, from, column)
                               : quantize_span<FORMAT>(matrix, tensor_scale, from, column);
        store_span<FORMAT>(row_block, args.to, row, column, own);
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
    fp4_gpu_launch_pdl(call->queue, "the sm100 quantizer", kernel_for(args.operand.format),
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
            problem.weights.scalings, problem.group_count, problem.sides});
}
