/* Sums for the error figures: a warp for each row, and a fixed order within it. */
#include "kernels/gpu/span.h"

namespace
{

FP4_DEVICE void store_warp_sum(fp4_errors own, fp4_errors *out)
{
    constexpr int FIELDS = sizeof own / sizeof(double);
    for (int mask = 1; mask < FP4_WARP; mask *= 2) {
        double fields[FIELDS];
        fp4_errors other;
        __builtin_memcpy(fields, &own, sizeof own);
        for (double &field : fields) field = fp4_shuffle_xor(field, mask);
        __builtin_memcpy(&other, fields, sizeof other);
        fp4_errors_merge(&own, &other);
    }
    if (threadIdx.x % FP4_WARP == 0) *out = own;
}

__global__ __launch_bounds__(FP4_SPAN_THREADS) void measure(const fp4_operand source,
                                                            const fp4_operand result, int hadamard,
                                                            fp4_errors *rows)
{
    const int index = fp4_per_lane(int(blockIdx.y));
    const fp4_matrix from = fp4_matrix_at(&source, index), to = fp4_matrix_at(&result, index);
    for (int64_t row = fp4_warp_index(); row < to.rows; row += fp4_warp_count()) {
        fp4_errors sum = {};
        for (int64_t first = 0; first < to.k; first += FP4_WARP_COLUMNS) {
            const int64_t column = first + threadIdx.x % FP4_WARP * FP4_SPAN;
            float x[FP4_SPAN];
            fp4_unpack(fp4_load_span(from, row, column, hadamard), x);
            fp4_measure_span(&to, row, column, x, &sum);
        }
        store_warp_sum(sum, rows + to.first_row + row);
    }
}

__global__ __launch_bounds__(FP4_SPAN_THREADS) void compare(const float *exact, const void *got,
                                                            fp4_type type, int64_t count,
                                                            int64_t columns, fp4_errors *rows)
{
    for (int64_t row = fp4_warp_index(); row < count; row += fp4_warp_count()) {
        fp4_errors sum = {};
        for (int64_t i = row * columns + threadIdx.x % FP4_WARP; i < (row + 1) * columns;
             i += FP4_WARP)
            fp4_errors_add(&sum, exact[i], fp4_load(got, i, type));
        store_warp_sum(sum, rows + row);
    }
}

} // namespace

void fp4_gpu_measure(fp4_queue *queue, const fp4_operand *from, const fp4_operand *to, int hadamard,
                     fp4_errors *rows)
{
    const dim3 grid = fp4_warp_grid(queue->device, to->most_rows, to->count);
    fp4_gpu_launch(queue, "measuring an operand's error", measure, grid, FP4_SPAN_THREADS, *from,
                   *to, hadamard, rows);
}

void fp4_gpu_compare(fp4_queue *queue, const float *exact, const void *got, fp4_type type,
                     int64_t count, int64_t columns, fp4_errors *rows)
{
    fp4_gpu_launch(queue, "measuring the output's error", compare,
                   fp4_warp_grid(queue->device, count, 1), FP4_SPAN_THREADS, exact, got, type,
                   count, columns, rows);
}
