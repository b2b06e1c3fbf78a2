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

__global__ __launch_bounds__(FP4_SPAN_THREADS) void scan_rotated(const fp4_matrix *matrices,
                                                                 int hadamard, fp4_range *ranges)
{
    const fp4_matrix matrix = matrices[blockIdx.y];
    float amax = 0;
    for_each_span(matrix.rows, matrix.k, [&](int64_t row, int64_t column) {
        float x[FP4_SPAN];
        fp4_span_vector vector;
        vector.load(matrix, row, column);
        fp4_rotation_sums(vector, hadamard, x);
        amax = fmaxf(amax, fp4_largest(x, FP4_SPAN));
    });
    for (int mask = 1; mask < FP4_WARP; mask *= 2) amax = fmaxf(amax, fp4_shuffle_xor(amax, mask));
    fp4_rotation_end(&amax, 1, hadamard); /* it keeps the order, so once will do */
    uint32_t *largest = &ranges[blockIdx.y].amax, own = fp4_bits(amax) >> 16;
    if (threadIdx.x % FP4_WARP == 0 && own > *largest) atomicMax(largest, own);
}

/* ROWS neighbouring rows share their scales, and one thread takes a span of each. */
template <fp4_format FORMAT, int ROWS, class Rule>
__global__ __launch_bounds__(FP4_SPAN_THREADS) void convert(const fp4_matrix *sources,
                                                            const fp4_matrix *results, int hadamard)
{
    constexpr int SIZE = FORMAT == FP4_NVFP4 ? FP4_NVFP4_BLOCK : FP4_MXFP4_BLOCK,
                  BLOCKS = FP4_SPAN / SIZE;
    const fp4_matrix from = sources[blockIdx.y], to = results[blockIdx.y];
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
            const fp4_choice choice = Rule::choose(
                {tiles[b], ROWS * SIZE, fp4_largest(tiles[b], ROWS * SIZE), to.tensor});
#pragma unroll 1
            for (int r = 0; r < ROWS && band * ROWS + r < to.rows; r++)
                fp4_store_block(FORMAT, &to, band * ROWS + r, column + b * SIZE,
                                &tiles[b][ROWS > 1 ? r * SIZE : 0], choice);
        }
    });
}

/* The plain recipes have a quicker encoder. */
template <fp4_format FORMAT>
__global__ __launch_bounds__(FP4_SPAN_THREADS) void convert_plainly(const fp4_matrix *sources,
                                                                    const fp4_matrix *results,
                                                                    int hadamard)
{
    constexpr int SIZE = FORMAT == FP4_NVFP4 ? FP4_NVFP4_BLOCK : FP4_MXFP4_BLOCK;
    const fp4_matrix from = sources[blockIdx.y], to = results[blockIdx.y];
    for_each_span(to.rows, to.k, [&](int64_t row, int64_t column) {
        const fp4_span_vector span = fp4_load_span(from, row, column, hadamard);
#pragma unroll
        for (int first = 0; first < FP4_SPAN; first += SIZE) {
            fp4_vector<SIZE> block;
#pragma unroll
            for (int i = 0; i < SIZE / 2; i++) block.pairs[i] = span.pairs[first / 2 + i];
            const fp4_quantized_vector<FORMAT, SIZE> quantized(block, to.tensor.decode);
            fp4_store_words(FORMAT, &to, row, column + first, quantized.words, quantized.scale);
        }
    });
}

__global__ __launch_bounds__(FP4_SPAN_THREADS) void keep_wide(const fp4_matrix *sources,
                                                              const fp4_matrix *results,
                                                              int hadamard, fp4_rule rule)
{
    const fp4_matrix from = sources[blockIdx.y], to = results[blockIdx.y];
    for_each_span(to.rows, to.k, [&](int64_t row, int64_t column) {
        float x[FP4_SPAN];
        fp4_unpack(fp4_load_span(from, row, column, hadamard), x);
        fp4_store_wide(rule, &to, row, column, x);
    });
}

#define RULE(rule, name, format, rows, for_inputs, tensor, top, function)                          \
    struct rule_##rule {                                                                           \
        static FP4_DEVICE fp4_choice choose(fp4_block block) { return function(block); }           \
    };
FP4_RECIPES(RULE)

dim3 grid_for(const fp4_device *device, const fp4_operand *operand)
{
    int64_t most = 0;
    for (const fp4_matrix *m = operand->matrices; m < operand->matrices + operand->count; m++)
        most = fp4_max(most, m->rows * fp4_ceil_div(m->k, FP4_WARP_COLUMNS));
    return fp4_warp_grid(device, most, operand->count);
}

} // namespace

void fp4_gpu_scan_rotated(const fp4_device *device, const fp4_operand *operand, int hadamard,
                          fp4_range *ranges)
{
    fp4_gpu_launch(device, "the rotated scan", scan_rotated, grid_for(device, operand),
                   FP4_SPAN_THREADS, operand->on_device, hadamard, ranges);
}

void fp4_gpu_convert(const fp4_device *device, const fp4_operand *from, const fp4_operand *to,
                     fp4_rule rule, int hadamard)
{
#define KERNEL(rule, name, format, rows, ...) convert<format, rows, rule_##rule>,
    void (*kernels[])(const fp4_matrix *, const fp4_matrix *, int) = {FP4_RECIPES(KERNEL)};
    kernels[FP4_RULE_NV] = convert_plainly<FP4_NVFP4>;
    kernels[FP4_RULE_MX] = convert_plainly<FP4_MXFP4>;
    const char *name = "the recipe's quantizer";
    const dim3 grid = grid_for(device, to);
    if (rule < FP4_RULE_FP8)
        fp4_gpu_launch(device, name, kernels[rule], grid, FP4_SPAN_THREADS, from->on_device,
                       to->on_device, hadamard);
    else
        fp4_gpu_launch(device, name, keep_wide, grid, FP4_SPAN_THREADS, from->on_device,
                       to->on_device, hadamard, rule);
}
