/* The unit of the general GPU quantizers: 32 values in one thread. A team takes 1024 of a row. */
#ifndef FP4_KERNELS_GPU_SPAN_H
#define FP4_KERNELS_GPU_SPAN_H

#include "kernels/converted.h"
#include "kernels/gpu/piece.h"

constexpr int FP4_SPAN_THREADS = 128, FP4_SPAN_TEAMS = FP4_SPAN_THREADS / FP4_TEAM;
constexpr int FP4_TEAM_COLUMNS = FP4_TEAM * FP4_SPAN;

using fp4_span_piece = fp4_piece<FP4_SPAN>;

FP4_DEVICE void fp4_unpack(const fp4_span_piece &piece, float *x)
{
#pragma unroll
    for (int i = 0; i < FP4_SPAN; i++) x[i] = piece[i];
}

/* All of the rotation but its end. All of a team must call it. */
FP4_DEVICE void fp4_rotation_sums(const fp4_span_piece &piece, int hadamard, float *x)
{
    fp4_unpack(piece, x);
    fp4_rotation_begin(x, FP4_SPAN, hadamard);
#pragma unroll
    for (int stage = 1; stage < 4; stage++) fp4_butterfly(x, FP4_SPAN, 1 << stage);
    if (hadamard > 16) fp4_butterfly(x, FP4_SPAN, 16);
    for (int mask = 1; mask * FP4_SPAN < hadamard; mask *= 2) {
        const float sign = threadIdx.x & mask ? -1 : 1;
#pragma unroll
        for (int i = 0; i < FP4_SPAN; i++)
            x[i] = fp4_exact_product_plus(x[i], sign, fp4_team_swap(x[i], mask));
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

/* Rotates as it loads. All of a team must call it. */
FP4_DEVICE fp4_span_piece fp4_load_span(const fp4_matrix &from, int64_t row, int64_t column,
                                        int hadamard)
{
    fp4_span_piece piece;
    piece.load(from, row, column);
    if (!hadamard) return piece;
    float x[FP4_SPAN];
    fp4_rotation_sums(piece, hadamard, x);
#pragma unroll
    for (int i = 0; i < FP4_SPAN / 2; i++)
        piece.pairs[i] = fp4_rotation_end_pair(x + 2 * i, hadamard);
    return piece;
}

/* This team's number among those of its row of the grid, and how many those are. */
FP4_DEVICE int64_t fp4_team_index()
{
    return int64_t{blockIdx.x} * FP4_SPAN_TEAMS + threadIdx.x / FP4_TEAM;
}

FP4_DEVICE int64_t fp4_team_count()
{
    return int64_t{gridDim.x} * FP4_SPAN_TEAMS;
}

/* A grid with a team for each of `rows`, as far as that is worth it. */
inline dim3 fp4_team_grid(const fp4_device *device, int64_t rows, int lists)
{
    return fp4_gpu_grid(device, fp4_ceil_div(rows, FP4_SPAN_TEAMS), lists);
}

#endif
