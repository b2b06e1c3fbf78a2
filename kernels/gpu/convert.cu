/* The quantizer for any recipe, with the rotation fused in. A row of the grid takes one matrix. */
#include "kernels/gpu/span.h"

namespace
{

/* Calls visit(row, column) for each span of this thread's, in step with the rest of its warp. */
template <class Visit>
FP4_DEVICE void for_each_span(int64_t rows, int64_t k, Visit visit)
{
    const int64_t across = fp4_ceil_div(k, FP4_WARP_COLUMNS);
    for (int64_t item = fp4_warp_index(); item < rows * across; item += fp4_warp_count())
        visit(item / across, item % across * FP4_WARP_COLUMNS + threadIdx.x % FP4_WARP * FP4_SPAN);
}

/* ROWS neighbouring rows share their scales, and one thread takes a span of each. */
template <fp4_format FORMAT, int ROWS, class Rule>
__global__ __launch_bounds__(FP4_SPAN_THREADS) void convert(const fp4_operand source,
                                                            const fp4_operand result, int hadamard)
{
    constexpr int SIZE = FORMAT == FP4_NVFP4 ? FP4_NVFP4_BLOCK : FP4_MXFP4_BLOCK,
                  BLOCKS = FP4_SPAN / SIZE;
    const fp4_matrix from = fp4_matrix_at(&source, blockIdx.y);
    const fp4_matrix to = fp4_matrix_at(&result, blockIdx.y);
    const fp4_tensor_scales tensor = to.scaling->tensor;
    for_each_span(fp4_ceil_div(to.rows, ROWS), to.k, [&](int64_t band, int64_t column) {
        float tiles[BLOCKS][ROWS * SIZE];
#pragma unroll 1
        for (int r = 0; r < ROWS; r++) {
            float x[FP4_SPAN];
            fp4_unpack(fp4_load_span(from, band * ROWS + r, column, hadamard), x);
#pragma unroll
            for (int i = 0; i < FP4_SPAN; i++)
                tiles[i / SIZE][(ROWS > 1 ? r * SIZE : 0) + i % SIZE] = x[i];
        }
#pragma unroll
        for (int b = 0; b < BLOCKS; b++) {
            const fp4_choice choice =
                Rule::choose({tiles[b], ROWS * SIZE, fp4_largest(tiles[b], ROWS * SIZE), tensor});
#pragma unroll 1
            for (int r = 0; r < ROWS && band * ROWS + r < to.rows; r++)
                fp4_store_block(FORMAT, &to, band * ROWS + r, column + b * SIZE,
                                &tiles[b][ROWS > 1 ? r * SIZE : 0], choice);
        }
    });
}

/* The plain recipes have a quicker encoder. */
template <fp4_format FORMAT>
__global__ __launch_bounds__(FP4_SPAN_THREADS) void convert_plainly(const fp4_operand source,
                                                                    const fp4_operand result,
                                                                    int hadamard)
{
    constexpr int SIZE = FORMAT == FP4_NVFP4 ? FP4_NVFP4_BLOCK : FP4_MXFP4_BLOCK;
    const fp4_matrix from = fp4_matrix_at(&source, blockIdx.y);
    const fp4_matrix to = fp4_matrix_at(&result, blockIdx.y);
    const float tensor_scale = to.scaling->tensor.decode;
    for_each_span(to.rows, to.k, [&](int64_t row, int64_t column) {
        const fp4_span_vector span = fp4_load_span(from, row, column, hadamard);
#pragma unroll
        for (int first = 0; first < FP4_SPAN; first += SIZE) {
            fp4_vector<SIZE> block;
#pragma unroll
            for (int i = 0; i < SIZE / 2; i++) block.pairs[i] = span.pairs[first / 2 + i];
            const fp4_quantized_vector<FORMAT, SIZE> quantized(block, tensor_scale);
            fp4_store_words(FORMAT, &to, row, column + first, quantized.words, quantized.scale);
        }
    });
}

__global__ __launch_bounds__(FP4_SPAN_THREADS) void keep_wide(const fp4_operand source,
                                                              const fp4_operand result,
                                                              int hadamard)
{
    const fp4_matrix from = fp4_matrix_at(&source, blockIdx.y);
    const fp4_matrix to = fp4_matrix_at(&result, blockIdx.y);
    for_each_span(to.rows, to.k, [&](int64_t row, int64_t column) {
        float x[FP4_SPAN];
        fp4_unpack(fp4_load_span(from, row, column, hadamard), x);
        fp4_store_wide(&to, row, column, x);
    });
}

#define RULE(rule, name, format, rows, for_inputs, tensor, top, function)                          \
    struct rule_##rule {                                                                           \
        static FP4_DEVICE fp4_choice choose(fp4_block block) { return function(block); }           \
    };
FP4_RECIPES(RULE)

auto kernel_for(fp4_rule rule)
{
#define KERNEL(rule, name, format, rows, ...) convert<format, rows, rule_##rule>,
    /* NOLINTNEXTLINE(misc-const-correctness): it asks for const functions */
    void (*kernels[])(fp4_operand, fp4_operand, int) = {FP4_RECIPES(KERNEL)};
    kernels[FP4_RULE_NV] = convert_plainly<FP4_NVFP4>;
    kernels[FP4_RULE_MX] = convert_plainly<FP4_MXFP4>;
    return fp4_rule_is_fp4(rule) ? kernels[rule] : keep_wide;
}

} // namespace

void fp4_gpu_preload_converter(fp4_queue *queue, const fp4_operand *converted)
{
    if (converted->converted) fp4_gpu_preload(queue, kernel_for(converted->rule));
}

void fp4_gpu_convert(fp4_queue *queue, const fp4_operand *from, const fp4_operand *to, int hadamard)
{
    int64_t most = 0;
    for (int i = 0; i < to->count; i++) {
        const fp4_extent extent = fp4_extent_of(to, i);
        most = fp4_max(most, extent.rows * fp4_ceil_div(extent.k, FP4_WARP_COLUMNS));
    }
    fp4_gpu_launch(queue, "the recipe's quantizer", kernel_for(to->rule),
                   fp4_warp_grid(queue->device, most, to->count), FP4_SPAN_THREADS, *from, *to,
                   hadamard);
}
