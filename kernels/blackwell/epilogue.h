/* From sums to the output: the parts of K are added, scaled, biased, gated, rounded once and
 * stored.
 *
 * Two warps share each 32 rows of weights, and take their tokens in turns of 16. */
#ifndef FP4_KERNELS_BLACKWELL_EPILOGUE_H
#define FP4_KERNELS_BLACKWELL_EPILOGUE_H

#include "kernels/blackwell/pipeline.h"

namespace blackwell
{

constexpr int QUARTERS = FP4_BW_ROWS / FP4_WARP;
constexpr int TURN_STRIDE = FP4_BW_SUM_WARPS / QUARTERS * FP4_BW_TURN;

/* A thread's sums of a turn, as mma.sync has them: in lane 4 r + q, at[i][j][e] is for weight row
 * 16 i + 8 (e / 2) + r and token 8 j + 2 q + e % 2. */
struct turn {
    float at[2][2][4];
};

FP4_DEVICE int first_token(int warp)
{
    return warp / QUARTERS * FP4_BW_TURN;
}

/* Stores the first `count` of COUNT neighbours: at once, if they all exist and are aligned. */
template <int COUNT, class T>
FP4_DEVICE void store_neighbours(T *to, int count, const T (&values)[COUNT])
{
    struct alignas(COUNT * sizeof(T)) vector {
        T at[COUNT];
    } all;
#pragma unroll
    for (int i = 0; i < COUNT; i++) all.at[i] = values[i];
    if (count >= COUNT && reinterpret_cast<uintptr_t>(to) % sizeof all == 0) {
        *reinterpret_cast<vector *>(to) = all;
        return;
    }
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        if (i < count) to[i] = values[i];
}

/* One thread's share of a tile: four places in the order of fp4_bw_place_of_row(). */
template <fp4_format FORMAT>
struct epilogue {
    const arguments &args;
    const tile &own;
    const int warp, lane = int(threadIdx.x % FP4_WARP);
    const int dual = args.work.sides - 1;
    const int column = (warp % QUARTERS * FP4_WARP + lane / 4 * 4) >> dual;
    float input_factor = 1, factors[4] = {1, 1, 1, 1}, biases[4] = {};

    /* The tensor cores apply all of MXFP4's scales. */
    FP4_DEVICE epilogue(const arguments &all, const tile &at, int own_warp)
        : args(all), own(at), warp(own_warp)
    {
        if (FORMAT == FP4_NVFP4) input_factor = args.input_scalings[own.input].factor;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int index = fp4_weight_index(args.work.groups.count, own.group, i & dual);
            const int row = column + (i >> dual);
            if (FORMAT == FP4_NVFP4) factors[i] = args.weight_scalings[index].factor;
            if (!args.biases || row >= own.columns) continue;
            const int64_t first = index ? args.weight_extents[index].first_row : 0;
            biases[i] = args.biases[first + own.first_column + row];
        }
    }

    template <int COUNT>
    FP4_DEVICE void store(int token, const float (&values)[COUNT]) const
    {
        const int64_t at = own.output + token * own.stride + column;
        const int count = own.columns - column;
        if (args.output_type == FP4_FP32)
            return store_neighbours(static_cast<float *>(args.output) + at, count, values);
        uint16_t narrow[COUNT];
#pragma unroll
        for (int i = 0; i < COUNT; i += 2) {
            const uint32_t pair = fp4_pack_pair(args.output_type, values[i], values[i + 1]);
            narrow[i] = uint16_t(pair), narrow[i + 1] = uint16_t(pair >> 16);
        }
        store_neighbours(static_cast<uint16_t *>(args.output) + at, count, narrow);
    }

    FP4_DEVICE float gated(float gate, float up) const
    {
        const fp4_gating terms = fp4_gating_of(args.activation, gate, up);
        return terms.gate * fp4_fast_sigmoid(terms.argument) * terms.up;
    }

    /* The weights' factor is moderate, so it goes first, and nothing leaves fp32's range early. */
    FP4_DEVICE void store_turn(int first, const turn &sums) const
    {
#pragma unroll
        for (int t = 0; t < 4; t++) {
            const int token = first + t / 2 * 8 + lane % 4 * 2 + t % 2;
            if (token >= own.rows) return;
            float v[4];
#pragma unroll
            for (int i = 0; i < 4; i++)
                v[i] = sums.at[i / 2][t / 2][i % 2 * 2 + t % 2] * factors[i] * input_factor +
                       biases[i];
            if (dual)
                store(token, {gated(v[0], v[1]), gated(v[2], v[3])});
            else
                store(token, v);
        }
    }

    /* A tile's parts are with neighbouring clusters. */
    FP4_DEVICE int block_of(int part) const
    {
        return int(blockIdx.x) + (part - own.part) * args.work.tiling.cluster;
    }

    FP4_DEVICE float4 *partial_sums(int part, int token, int vector) const
    {
        const int turns = (block_of(part) * args.work.tiling.width + token) / FP4_BW_TURN;
        return static_cast<float4 *>(args.partial_sums) +
               (((turns * QUARTERS + warp % QUARTERS) * 4 + vector) * FP4_WARP + lane);
    }

    FP4_DEVICE void leave_part(int token, const turn &sums) const
    {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const float *v = sums.at[i / 2][i % 2];
            fp4_store_to_l2(partial_sums(own.part, token, i), make_float4(v[0], v[1], v[2], v[3]));
        }
    }

    FP4_DEVICE bool arrives_last() const
    {
        uint32_t *counter = args.counters + (block_of(0) * FP4_BW_SUM_WARPS + warp);
        fp4_warp_sync();
        const int earlier = fp4_shuffle(lane == 0 ? int(fp4_counter_raise(counter)) : 0, 0);
        fp4_warp_sync();
        if (earlier != own.parts - 1) return false;
        if (lane == 0) *counter = 0; /* for the next launch */
        return true;
    }

    FP4_DEVICE turn add_parts(int token) const
    {
        turn sums = {};
#pragma unroll 2
        for (int part = 0; part < own.parts; part++)
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const float4 more = fp4_load_from_l2(partial_sums(part, token, i));
                float *v = sums.at[i / 2][i % 2];
                v[0] += more.x, v[1] += more.y, v[2] += more.z, v[3] += more.w;
            }
        return sums;
    }

    /* A whole warp calls this for each of its turns, and then finish(). */
    FP4_DEVICE void take_turn(int token, const turn &sums) const
    {
        if (own.parts == 1)
            store_turn(token, sums);
        else
            leave_part(token, sums);
    }

    /* No block waits for another. The last warp to arrive adds the parts, in the order of K. */
    FP4_DEVICE void finish() const
    {
        if (own.parts == 1 || first_token(warp) >= own.rows || !arrives_last()) return;
#pragma unroll 1
        for (int token = first_token(warp); token < own.rows; token += TURN_STRIDE)
            store_turn(token, add_parts(token));
    }
};

} // namespace blackwell

#endif
