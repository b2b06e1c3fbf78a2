/* The weighted sum of each token's rows. A thread takes four columns of one token. */
#include "kernels/gpu/runtime.h"

namespace
{

constexpr int THREADS = 128, COLUMNS = 4;

FP4_DEVICE void store_four(const fp4_combiner &combiner, int64_t at, const float (&sums)[COLUMNS])
{
    if (combiner.output_type == FP4_FP32) {
        *reinterpret_cast<float4 *>(static_cast<float *>(combiner.output) + at) =
            make_float4(sums[0], sums[1], sums[2], sums[3]);
        return;
    }
    uint32_t bits[COLUMNS];
#pragma unroll
    for (int i = 0; i < COLUMNS; i++)
        bits[i] = combiner.output_type == FP4_BF16 ? fp4_to_bf16(sums[i]) : fp4_to_fp16(sums[i]);
    *reinterpret_cast<uint2 *>(static_cast<uint16_t *>(combiner.output) + at) =
        make_uint2(bits[0] | bits[1] << 16, bits[2] | bits[3] << 16);
}

template <bool BF16>
FP4_DEVICE float4 load_four(const void *rows, int64_t at)
{
    if constexpr (BF16) {
        const uint2 pairs =
            *reinterpret_cast<const uint2 *>(static_cast<const fp4_bf16 *>(rows) + at);
        return make_float4(fp4_float(pairs.x << 16), fp4_float(pairs.x & 0xFFFF0000),
                           fp4_float(pairs.y << 16), fp4_float(pairs.y & 0xFFFF0000));
    }
    return *reinterpret_cast<const float4 *>(static_cast<const float *>(rows) + at);
}

/* The same sums as fp4_combine_at(), with the loads of several slots in flight. */
template <int IN_FLIGHT, bool BF16>
FP4_DEVICE void combine_four(const fp4_combiner &combiner, int64_t token, int64_t column)
{
    float sums[COLUMNS] = {};
    const int64_t end = (token + 1) * combiner.top_k;
    for (int64_t first = token * combiner.top_k; first < end; first += IN_FLIGHT) {
        int32_t rows[IN_FLIGHT];
        float weights[IN_FLIGHT];
        float4 values[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
            rows[i] = first + i < end ? combiner.slot_rows[first + i] : -1;
            weights[i] = first + i < end ? fp4_slot_weight(&combiner, first + i) : 0;
        }
        fp4_pdl_wait();
        fp4_pdl_trigger();
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            if (rows[i] >= 0)
                values[i] = load_four<BF16>(combiner.rows, rows[i] * combiner.columns + column);
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
            if (rows[i] < 0) continue;
            sums[0] += weights[i] * values[i].x, sums[1] += weights[i] * values[i].y;
            sums[2] += weights[i] * values[i].z, sums[3] += weights[i] * values[i].w;
        }
    }
    store_four(combiner, token * combiner.output_stride + column, sums);
}

/* A GEMM or an exchange comes before it, and lets it start only once routing has ended. So the
 * routing is read while that still runs. */
template <int IN_FLIGHT, bool BF16>
__global__ __launch_bounds__(THREADS) void combine(const fp4_combiner combiner, bool aligned)
{
    const int64_t column = (int64_t{blockIdx.x} * THREADS + threadIdx.x) * COLUMNS;
    if (!aligned || column >= combiner.columns) fp4_pdl_wait();
    if (column >= combiner.columns) return;
    for (int64_t token = fp4_per_lane(blockIdx.y); token < combiner.tokens; token += gridDim.y) {
        if (aligned) combine_four<IN_FLIGHT, BF16>(combiner, token, column);
        for (int i = 0; !aligned && i < COLUMNS && column + i < combiner.columns; i++)
            fp4_combine_at(&combiner, token, column + i);
    }
}

} // namespace

bool fp4_gpu_preload_combiner(fp4_queue *queue)
{
    fp4_gpu_preload(queue, combine<4, false>);
    fp4_gpu_preload(queue, combine<8, true>);
#if defined(__HIP__) || defined(FP4_MODEL)
    fp4_gpu_preload(queue, combine<8, false>);
    return false;
#else
    return fp4_gpu_preload(queue, combine<8, false>).ptxVersion >= 90;
#endif
}

void fp4_gpu_combine(fp4_queue *queue, const fp4_combiner *combiner)
{
    constexpr int64_t MOST_GRID_ROWS = 65535;
    if (combiner->tokens * combiner->columns == 0) return;
    const uintptr_t bytes = uintptr_t{COLUMNS} * fp4_type_size(combiner->output_type);
    const bool aligned =
        combiner->columns % COLUMNS == 0 && combiner->output_stride % COLUMNS == 0 &&
        reinterpret_cast<uintptr_t>(combiner->output) % bytes == 0 && combiner->top_k > 0;
    const dim3 grid = {unsigned(fp4_ceil_div(combiner->columns, THREADS * COLUMNS)),
                       unsigned(fp4_min(combiner->tokens, MOST_GRID_ROWS))};
    const auto kernel = combiner->rows_are_bf16 ? combine<8, true>
                        : combiner->top_k > 4   ? combine<8, false>
                                                : combine<4, false>;
    fp4_gpu_launch_pdl(queue, "combining the experts' rows", kernel, {grid, THREADS}, *combiner,
                       aligned);
}
