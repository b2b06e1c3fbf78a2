/* The unit of the general GPU quantizers: 32 values in one thread. A team takes 1024 of a row. */
#ifndef FP4_KERNELS_GPU_SPAN_H
#define FP4_KERNELS_GPU_SPAN_H

#include "kernels/converted.h"
#include "kernels/gpu/piece.h"

constexpr int FP4_SPAN_THREADS = 128, FP4_SPAN_TEAMS = FP4_SPAN_THREADS / FP4_TEAM;
constexpr int FP4_TEAM_COLUMNS = FP4_TEAM * FP4_SPAN;

/* Rotates as it loads. All of a team must call it. */
FP4_DEVICE void fp4_load_span(const fp4_matrix &from, int64_t row, int64_t column, int hadamard,
                              float *x)
{
    fp4_piece<FP4_SPAN> piece;
    piece.load(from, row, column);
#pragma unroll
    for (int i = 0; i < FP4_SPAN; i++) x[i] = piece[i];
    if (!hadamard) return;
    fp4_rotation_begin(x, FP4_SPAN, hadamard);
#pragma unroll
    for (int stage = 0; stage < 4; stage++) fp4_butterfly(x, FP4_SPAN, 1 << stage);
    if (hadamard > 16) fp4_butterfly(x, FP4_SPAN, 16);
    for (int mask = 1; mask * FP4_SPAN < hadamard; mask *= 2) {
        const float sign =
            threadIdx.x & mask ? -1 : 1; /* its product is exact, so the FMA is a sum */
#pragma unroll
        for (int i = 0; i < FP4_SPAN; i++) x[i] = fmaf(x[i], sign, fp4_team_swap(x[i], mask));
    }
    fp4_rotation_end(x, FP4_SPAN, hadamard);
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
