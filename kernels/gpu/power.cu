/* Sums of squares for the error figures: a block for each part, and a fixed order within it. */
#include "kernels/gpu/piece.h"

namespace
{

constexpr int THREADS = 256;

FP4_DEVICE void store_block_sum(fp4_power own, fp4_power *out)
{
    __shared__ fp4_power sums[THREADS];
    sums[threadIdx.x] = own;
    for (unsigned half = THREADS / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) fp4_power_merge(&sums[threadIdx.x], sums[threadIdx.x + half]);
    }
    if (threadIdx.x == 0) *out = sums[0];
}

template <fp4_format FORMAT>
__global__ __launch_bounds__(THREADS) void operand_power(const fp4_matrix *matrices,
                                                         fp4_power *parts)
{
    constexpr int COUNT = 16;
    const fp4_matrix matrix = matrices[blockIdx.y];
    const float tensor_scale = fp4_tensor_scale(FORMAT, fp4_matrix_amax(matrix));
    fp4_power sum = {};
    for (int64_t row = blockIdx.x; row < matrix.rows; row += FP4_POWER_PARTS)
        for (int64_t first = 0; first < matrix.k; first += THREADS * COUNT) {
            fp4_piece<COUNT> piece;
            piece.load(matrix, row, first + threadIdx.x * COUNT);
            const fp4_quantized_piece<FORMAT, COUNT> quantized(piece, tensor_scale);
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                fp4_power_add(&sum, piece[i],
                              fp4_decode(FORMAT, quantized.code(i), quantized.scale, tensor_scale));
        }
    store_block_sum(sum, parts + blockIdx.y * FP4_POWER_PARTS + blockIdx.x);
}

__global__ __launch_bounds__(THREADS) void output_power(const float *exact, const void *got,
                                                        fp4_type type, int64_t count,
                                                        fp4_power *parts)
{
    fp4_power sum = {};
    for (int64_t i = blockIdx.x * THREADS + threadIdx.x; i < count; i += FP4_POWER_PARTS * THREADS)
        fp4_power_add(&sum, exact[i], fp4_load(got, i, type));
    store_block_sum(sum, parts + blockIdx.x);
}

} // namespace

void fp4_gpu_operand_power(const fp4_device *device, const fp4_operand *operand, fp4_format format,
                           fp4_power *parts)
{
    if (operand->count == 0) return;
    const auto kernel = format == FP4_NVFP4 ? operand_power<FP4_NVFP4> : operand_power<FP4_MXFP4>;
    const dim3 grid(FP4_POWER_PARTS, operand->count);
    kernel<<<grid, THREADS, 0, fp4_gpu_of(device).stream>>>(operand->on_device, parts);
    fp4_gpu_launched(device, "measuring an operand's error");
}

void fp4_gpu_output_power(const fp4_device *device, const float *exact, const void *got,
                          fp4_type type, int64_t count, fp4_power *parts)
{
    const fp4_gpu_stream stream = fp4_gpu_of(device).stream;
    output_power<<<FP4_POWER_PARTS, THREADS, 0, stream>>>(exact, got, type, count, parts);
    fp4_gpu_launched(device, "measuring the output's error");
}
