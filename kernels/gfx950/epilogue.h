/* From a wave's sums to the output: the parts of K are added, biased, gated, rounded once and
 * stored. */
#ifndef FP4_KERNELS_GFX950_EPILOGUE_H
#define FP4_KERNELS_GFX950_EPILOGUE_H

#include "kernels/gfx950/packed_tile.h"
#include "kernels/gfx950/tile.h"

namespace gfx950
{

/* Of the waves that split the sums numbered `share` between them, the last to arrive gets the total
 * and `true`. It adds the parts in the order of K, whatever the order of arrival; none waits. */
template <class Sums>
FP4_DEVICE bool join_parts(const arguments &args, int64_t share, Sums &sums)
{
    constexpr int64_t SIZE = sizeof sums / sizeof(fp4_f32x4) * FP4_WAVE;
    const unsigned splits = gridDim.y;
    if (splits == 1) return true;
    fp4_f32x4 *parts = args.partial_sums + share * splits * SIZE + lane();
    sums.for_each([&](fp4_f32x4 &sum, int i) { parts[blockIdx.y * SIZE + i * FP4_WAVE] = sum; });
    __threadfence();
    const unsigned earlier = lane() == 0 ? atomicAdd(&args.arrivals[share], 1U) : 0;
    if (unsigned(uniform(int(earlier))) != splits - 1) return false;
    __threadfence();
    if (lane() == 0) args.arrivals[share] = 0; /* for the next launch */
    sums = {};
    for (unsigned part = 0; part < splits; part++, parts += SIZE)
        sums.for_each([&](fp4_f32x4 &sum, int i) { sum += parts[i * FP4_WAVE]; });
    return true;
}

FP4_DEVICE uint32_t narrow_pair(fp4_type type, float low, float high)
{
    return type == FP4_BF16 ? fp4_to_bf16(low) | uint32_t{fp4_to_bf16(high)} << 16
                            : fp4_to_fp16(low) | uint32_t{fp4_to_fp16(high)} << 16;
}

/* Stores the first `count` of four neighbours, at element `at`; count may lie outside 0 to 4. */
FP4_DEVICE void store_four(const arguments &args, int64_t at, int64_t count, fp4_f32x4 values)
{
    const bool whole =
        count >= 4 &&
        (at + reinterpret_cast<uintptr_t>(args.output) / fp4_type_size(args.output_type)) % 4 == 0;
    if (args.output_type == FP4_FP32) {
        float *to = static_cast<float *>(args.output) + at;
        if (whole) *reinterpret_cast<fp4_f32x4 *>(to) = values;
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (!whole && i < count) to[i] = values[i];
        return;
    }
    uint16_t *to = static_cast<uint16_t *>(args.output) + at;
    const fp4_u32x2 pairs = {narrow_pair(args.output_type, values[0], values[1]),
                             narrow_pair(args.output_type, values[2], values[3])};
    if (whole) *reinterpret_cast<fp4_u32x2 *>(to) = pairs;
#pragma unroll
    for (int i = 0; i < 4; i++)
        if (!whole && i < count) to[i] = uint16_t(pairs[i / 2] >> i % 2 * 16);
}

/* Of four neighbouring columns on one side; those past the end repeat the last. */
FP4_DEVICE fp4_f32x4 biases_from(const arguments &args, const placed_group &group, int side,
                                 int64_t column)
{
    fp4_f32x4 biases = {};
    if (!args.biases) return biases;
    const int index = fp4_weight_index(args.source.groups.count, group.index, side);
    const float *own = args.biases + (index ? args.weight_extents[index].first_row : 0);
#pragma unroll
    for (int e = 0; e < 4; e++) biases[e] = own[fp4_min(column + e, group.n - 1)];
    return biases;
}

/* The sums are for the tokens from `token` and the weights' packed tiles from `packed_tile`. Whole
 * scales have been applied, so no factor is left over. */
template <bool NATIVE, int TOKEN_ROW_BLOCKS, int WEIGHT_ROW_BLOCKS>
FP4_DEVICE void store_sums(const arguments &args, const placed_group &group, int64_t token,
                           int64_t packed_tile,
                           const wave_sums<NATIVE, TOKEN_ROW_BLOCKS, WEIGHT_ROW_BLOCKS> &sums)
{
    const bool dual = args.source.sides == 2;
    const int64_t stride = fp4_output_stride(&args.source.groups, &group);
#pragma unroll
    for (int j = 0; j < WEIGHT_ROW_BLOCKS; j++) {
        if (dual && j % 2) continue;
        const int64_t row_block = (2 * packed_tile + j) >> int{dual};
        const int64_t column = row_block * FP4_ROW_BLOCK_ROWS + lane() / FP4_ROW_BLOCK_ROWS * 4;
        const fp4_f32x4 biases[2] = {biases_from(args, group, 0, column),
                                     biases_from(args, group, dual, column)};
#pragma unroll
        for (int i = 0; i < TOKEN_ROW_BLOCKS; i++) {
            const int64_t row = token + i * FP4_ROW_BLOCK_ROWS + lane() % FP4_ROW_BLOCK_ROWS;
            if (row >= group.m) break;
            fp4_f32x4 values = sums.at[i][j] + biases[0];
            const fp4_f32x4 up = sums.at[i][j | 1] + biases[1];
#pragma unroll
            for (int e = 0; e < 4; e++)
                if (dual) values[e] = fp4_gated(args.activation, values[e], up[e]);
            store_four(args, group.output + row * stride + column, group.n - column, values);
        }
    }
}

} // namespace gfx950

#endif
