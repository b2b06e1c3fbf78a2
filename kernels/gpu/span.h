/* The unit of the general GPU quantizers: 32 values in one thread. A warp takes 1024 of a row. */
#ifndef FP4_KERNELS_GPU_SPAN_H
#define FP4_KERNELS_GPU_SPAN_H

#include "kernels/converted.h"
#include "kernels/gpu/vector.h"

constexpr int FP4_SPAN_THREADS = 128, FP4_SPAN_WARPS = FP4_SPAN_THREADS / FP4_WARP;
constexpr int FP4_WARP_COLUMNS = FP4_WARP * FP4_SPAN;

using fp4_span_vector = fp4_vector<FP4_SPAN>;

FP4_DEVICE void fp4_unpack(const fp4_span_vector &vector, float *x)
{
#pragma unroll
    for (int i = 0; i < FP4_SPAN; i++) x[i] = vector[i];
}

/* All of the rotation but its end. All of a warp must call it. */
FP4_DEVICE void fp4_rotation_sums(const fp4_span_vector &vector, int hadamard, float *x)
{
    fp4_unpack(vector, x);
    fp4_rotation_begin(x, FP4_SPAN, hadamard);
#pragma unroll
    for (int stage = 1; stage < 4; stage++) fp4_butterfly(x, FP4_SPAN, 1 << stage);
    if (hadamard > 16) fp4_butterfly(x, FP4_SPAN, 16);
    for (int mask = 1; mask * FP4_SPAN < hadamard; mask *= 2) {
        const float sign = threadIdx.x & mask ? -1 : 1;
#pragma unroll
        for (int i = 0; i < FP4_SPAN; i++)
            x[i] = fp4_exact_product_plus(x[i], sign, fp4_shuffle_xor(x[i], mask));
    }
}

/* fp4_rotation_end() for two values, which it packs. */
FP4_DEVICE uint32_t fp4_rotation_end_pair(float *x, int hadamard)
{
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    const float root = sqrtf(float(hadamard));
    uint32_t pair;
    asm("cvt.rn.satfinite.bf16x2.f32 %0, %1, %2;"
        : "=r"(pair)
        : "f"(x[1] * root), "f"(x[0] * root));
    return pair;
#else
    fp4_rotation_end(x, 2, hadamard);
    return fp4_bits(x[0]) >> 16 | fp4_bits(x[1]);
#endif
}

/* All of a warp must call these two. */
FP4_DEVICE fp4_span_vector fp4_rotated(fp4_span_vector vector, int hadamard)
{
    float x[FP4_SPAN];
    fp4_rotation_sums(vector, hadamard, x);
#pragma unroll
    for (int i = 0; i < FP4_SPAN / 2; i++)
        vector.pairs[i] = fp4_rotation_end_pair(x + 2 * i, hadamard);
    return vector;
}

FP4_DEVICE fp4_span_vector fp4_load_span(const fp4_matrix &from, int64_t row, int64_t column,
                                         int hadamard)
{
    fp4_span_vector vector;
    vector.load(from, row, column);
    return hadamard ? fp4_rotated(vector, hadamard) : vector;
}

/* This warp's number among those of its row of the grid, and how many those are. */
FP4_DEVICE int64_t fp4_warp_index()
{
    return int64_t{blockIdx.x} * FP4_SPAN_WARPS + threadIdx.x / FP4_WARP;
}

FP4_DEVICE int64_t fp4_warp_count()
{
    return int64_t{gridDim.x} * FP4_SPAN_WARPS;
}

/* A grid with a warp for each of `rows`, as far as that is worth it. */
inline dim3 fp4_warp_grid(const fp4_device *device, int64_t rows, int lists)
{
    return fp4_gpu_grid(device, fp4_ceil_div(rows, FP4_SPAN_WARPS), lists);
}

#endif
