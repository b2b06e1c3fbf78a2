/* The scan, and the quantizer into the canonical layout. A row of the grid takes one matrix, and a
 * block takes one of its rows at a time. */
#include "kernels/converted.h"
#include "kernels/gpu/vector.h"

namespace
{

constexpr int THREADS = 128, WARPS = THREADS / FP4_WARP;

/* The largest block maximum, and the least that is not zero. */
struct extremes {
    uint32_t largest, least_less_one; /* a zero wraps round, and never wins */

    static FP4_DEVICE extremes none() { return {0, UINT32_MAX - 1}; }

    FP4_DEVICE void add(extremes other)
    {
        largest = max(largest, other.largest);
        least_less_one = min(least_less_one, other.least_less_one);
    }
};

FP4_DEVICE extremes scan_own_share(const fp4_matrix &matrix, int64_t row)
{
    constexpr int COUNT = 16, IN_FLIGHT = 4, STRIDE = THREADS * COUNT;
    extremes found = extremes::none();
    for (int64_t first = 0; first < matrix.k; first += IN_FLIGHT * STRIDE) {
        fp4_vector<COUNT> vectors[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            vectors[i].load(matrix, row, first + i * STRIDE + threadIdx.x * COUNT);
#pragma unroll
        for (const auto &vector : vectors) {
            const uint32_t amax = vector.block_amax<FP4_MXFP4_BLOCK>();
            found.add({amax, amax - 1});
        }
    }
    return found;
}

FP4_DEVICE extremes over_block(extremes own)
{
    __shared__ extremes warps[WARPS];
    for (int mask = 2; mask < FP4_WARP; mask *= 2) /* neighbours already agree */
        own.add({fp4_shuffle_xor(own.largest, mask), fp4_shuffle_xor(own.least_less_one, mask)});
    __syncthreads();
    if (threadIdx.x % FP4_WARP == 0) warps[threadIdx.x / FP4_WARP] = own;
    __syncthreads();
    for (const extremes &warp : warps) own.add(warp);
    return own;
}

/* A warp takes one row at a time. */
__global__ __launch_bounds__(THREADS) void scan_converted(const fp4_matrix *matrices)
{
    const fp4_matrix matrix = matrices[blockIdx.y];
    const int64_t blocks = fp4_row_blocks(FP4_MXFP4, matrix.k), lane = threadIdx.x % FP4_WARP;
    for (int64_t row = blockIdx.x * WARPS + threadIdx.x / FP4_WARP; row < matrix.rows;
         row += gridDim.x * WARPS) {
        extremes found = extremes::none();
#pragma unroll 8
        for (int64_t block = lane; block < blocks; block += FP4_WARP) {
            const uint32_t amax = fp4_stand_in_amax(&matrix, row, block);
            found.add({amax, amax - 1});
        }
        for (int mask = 1; mask < FP4_WARP; mask *= 2)
            found.add({fp4_shuffle_xor(found.largest, mask),
                       fp4_shuffle_xor(found.least_less_one, mask)});
        if (lane != 0) continue;
        matrix.row_amax[row] = fp4_bf16(found.largest);
        const uint32_t spread = fp4_spread(found.largest, found.least_less_one + 1);
        if (found.largest > matrix.range->amax) atomicMax(&matrix.range->amax, found.largest);
        if (spread > matrix.range->spread) atomicMax(&matrix.range->spread, spread);
    }
}

__global__ __launch_bounds__(THREADS) void scan(const fp4_matrix *matrices)
{
    const fp4_matrix matrix = matrices[blockIdx.y];
    fp4_range range = {};
    for (int64_t row = blockIdx.x; row < matrix.rows; row += gridDim.x) {
        const extremes found = over_block(scan_own_share(matrix, row));
        if (threadIdx.x == 0) matrix.row_amax[row] = fp4_bf16(found.largest);
        range.amax = max(range.amax, found.largest);
        range.spread = max(range.spread, fp4_spread(found.largest, found.least_less_one + 1));
    }
    if (threadIdx.x != 0 || range.amax == 0) return;
    atomicMax(&matrix.range->amax, range.amax);
    atomicMax(&matrix.range->spread, range.spread);
}

template <fp4_format FORMAT>
__global__ __launch_bounds__(THREADS) void quantize(fp4_operand operand, uint8_t *out)
{
    constexpr int COUNT = 16, BLOCK = fp4_quantized_vector<FORMAT, COUNT>::BLOCK;
    const fp4_matrix matrix = operand.on_device[blockIdx.y];
    const float tensor_scale = fp4_tensor_scale(FORMAT, fp4_matrix_amax(matrix));
    const int64_t padded = fp4_round_up(matrix.k, BLOCK);
    for (int64_t row = blockIdx.x; row < matrix.rows; row += gridDim.x) {
        uint2 *codes = reinterpret_cast<uint2 *>(out + fp4_codes_at(FORMAT, &matrix, row));
        uint8_t *scales = out + fp4_scales_at(FORMAT, &operand, &matrix, row);
        for (int64_t first = 0; first < padded; first += THREADS * COUNT) {
            const int64_t column = first + threadIdx.x * COUNT;
            fp4_vector<COUNT> vector;
            vector.load(matrix, row, column);
            const fp4_quantized_vector<FORMAT, COUNT> quantized(vector, tensor_scale);
            if (column >= padded) continue;
            codes[column / COUNT] = make_uint2(quantized.words[0], quantized.words[1]);
            if (column % BLOCK == 0) scales[column / BLOCK] = uint8_t(quantized.scale);
        }
    }
}

} // namespace

void fp4_gpu_preload_quantizers(const fp4_device *device)
{
    fp4_gpu_preload(device, scan);
    fp4_gpu_preload(device, quantize<FP4_NVFP4>);
    fp4_gpu_preload(device, quantize<FP4_MXFP4>);
}

void fp4_gpu_scan(const fp4_device *device, const fp4_operand *operand)
{
    if (operand->count == 0) return;
    const bool converted = fp4_is_converted(operand);
    const dim3 grid = fp4_gpu_grid(device, fp4_ceil_div(operand->most_rows, converted ? WARPS : 1),
                                   operand->count);
    const auto kernel = converted ? scan_converted : scan;
    fp4_gpu_launch(device, "the scan", kernel, grid, THREADS, operand->on_device);
}

void fp4_gpu_quantize(const fp4_device *device, const fp4_operand *operand, fp4_format format,
                      uint8_t *out)
{
    if (operand->count == 0) return;
    const dim3 grid = fp4_gpu_grid(device, operand->most_rows, operand->count);
    const auto kernel = format == FP4_NVFP4 ? quantize<FP4_NVFP4> : quantize<FP4_MXFP4>;
    fp4_gpu_launch(device, "the quantizer", kernel, grid, THREADS, *operand, out);
}
