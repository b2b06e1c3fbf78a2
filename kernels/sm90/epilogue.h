/* Scales a tile, adds its biases, gates, rounds and stores it, 32 tokens at a time. The weights'
 * rows are packed so that a thread has two neighbouring columns, or the gate and up side of one. */
#ifndef FP4_KERNELS_SM90_EPILOGUE_H
#define FP4_KERNELS_SM90_EPILOGUE_H

#include "kernels/sm90/formats.h"

constexpr int FP4_BATCH = 32, FP4_BATCH_SUMS = FP4_BATCH / 2;

struct fp4_sm90_output {
    void *data;
    int sides;
    fp4_activation activation;
    fp4_type type;
    bool aligned; /* every row begins on a 16-byte boundary, and has a multiple of 8 columns */
};

/* In shared memory, since each load from global memory would stall the tensor cores for half a
 * microsecond. */
struct fp4_tile_factors {
    float4 parameters[2][FP4_SM90_N_BLOCK / 2]; /* of each n-block: two rows' factors, and biases */
    float tokens[FP4_SM90_WIDEST(FP4_SM90_BF16)]; /* NaN for those that do not exist */
};

/* A consumer warpgroup's own shared memory. */
struct fp4_staging {
    uint4 batches[2][FP4_BATCH][5]; /* in turn; the fifth chunk avoids bank conflicts */
};

/* The part of the output that a tile covers. */
struct fp4_output_tile {
    int64_t first; /* element */
    int stride, tokens, columns;
};

/* Registers have no run-time index, so each batch has its own few instructions. */
template <int INDEX = 0, int COUNT, class Sums>
FP4_DEVICE void fp4_take_batch(const Sums &sums, int index, float4 parameters, float (&v)[COUNT])
{
    constexpr int BATCHES = (Sums::WIDEST + FP4_BATCH - 1) / FP4_BATCH;
    constexpr int FIRST = INDEX % BATCHES * COUNT;
    if (INDEX == Sums::PANELS * BATCHES - 1 || index == INDEX) {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            v[i] = fp4_pinned_product(sums.panel[INDEX / BATCHES][(FIRST + i) % (Sums::WIDEST / 2)],
                                      i & 2 ? parameters.y : parameters.x);
    } else if constexpr (INDEX < Sums::PANELS * BATCHES - 1) {
        fp4_take_batch<INDEX + 1>(sums, index, parameters, v);
    }
}

/* Leaves act(gate) * up in the gate's place. A NaN stays one, so that maxima pass it over. */
FP4_DEVICE void fp4_gate_batch(fp4_activation activation, float (&v)[FP4_BATCH_SUMS])
{
    const auto for_each = [&](auto visit) {
#pragma unroll
        for (int i = 0; i < FP4_BATCH_SUMS; i++)
            if (!(i & 2)) visit(v[i], v[i + 2]);
    };
    if (activation == FP4_SILU) {
        for_each([](float &gate, float up) { gate = gate * fp4_fast_sigmoid(gate) * up; });
    } else if (activation == FP4_GELU_TANH) {
        for_each([](float &gate, float up) {
            gate = gate * fp4_fast_sigmoid(fp4_sigmoid_argument(FP4_GELU_TANH, gate)) * up;
        });
    } else {
        for_each([](float &gate, float up) {
            gate = gate > 7 ? 7 : gate;
            gate = gate * fp4_fast_sigmoid(1.702f * gate) * (fminf(fmaxf(up, -7), 7) + 1);
        });
    }
}

/* One thread's view of a batch. */
struct fp4_batch {
    const fp4_sm90_output &output;
    fp4_output_tile tile; /* from the batch's first token and its panel's first column */
    int thread;           /* in its warpgroup */

    FP4_DEVICE int token_of(int i) const { return i / 4 * 8 + thread % 4 * 2 + i % 2; }

    /* A warp writes whole sectors of four tokens at a time, straight from its registers. */
    template <class Pair, class Pack>
    FP4_DEVICE void store_pairs(const float (&v)[FP4_BATCH_SUMS], Pack pack) const
    {
        const int column = fp4_own_column(thread, 1), left = tile.tokens - token_of(0);
        if (column >= tile.columns) return;
        Pair *to = static_cast<Pair *>(output.data) +
                   (tile.first + int64_t{token_of(0)} * tile.stride + column) / 2;
#pragma unroll
        for (int i = 0; i < FP4_BATCH_SUMS; i++) {
            const int token = i / 4 * 8 + i % 2;
            if (!(i & 2) && token < left)
                to[int64_t{token} * (tile.stride / 2)] = pack(v[i], v[i + 2]);
        }
    }

    /* A warp has only 16 bytes of each token, so the warpgroup gathers its 64 in shared memory. */
    FP4_DEVICE void store_gated(const float (&v)[FP4_BATCH_SUMS], uint4 (&staging)[FP4_BATCH][5],
                                int warpgroup) const
    {
        uint32_t pairs[4];
#pragma unroll
        for (int i = 0; i < 4; i++) pairs[i] = fp4_pack_pair(output.type, v[4 * i], v[4 * i + 1]);
        fp4_store_transposed(&staging[thread % 32][thread / 32], pairs);
        fp4_warpgroup_sync(warpgroup);
        const int token = thread / 4, column = thread % 4 * 8;
        if (token >= tile.tokens || column >= tile.columns) return;
        auto *to = static_cast<uint16_t *>(output.data) + tile.first + int64_t{token} * tile.stride;
        *reinterpret_cast<uint4 *>(to + column) = staging[token][thread % 4];
    }

    FP4_DEVICE void store_singly(const float (&v)[FP4_BATCH_SUMS]) const
    {
#pragma unroll
        for (int i = 0; i < FP4_BATCH_SUMS; i++) {
            const int token = token_of(i),
                      column = fp4_own_column(thread, output.sides) + i / 2 % 2;
            if (token >= tile.tokens || column >= tile.columns || (i & 2 && output.sides == 2))
                continue;
            const int64_t at = tile.first + int64_t{token} * tile.stride + column;
            if (output.type == FP4_FP32)
                static_cast<float *>(output.data)[at] = v[i];
            else
                static_cast<uint16_t *>(output.data)[at] =
                    uint16_t(fp4_pack_pair(output.type, v[i], 0));
        }
    }

    FP4_DEVICE void store(const float (&v)[FP4_BATCH_SUMS], uint4 (&staging)[FP4_BATCH][5],
                          int warpgroup) const
    {
        if (!output.aligned || (output.sides == 2 && output.type == FP4_FP32))
            store_singly(v);
        else if (output.sides == 2)
            store_gated(v, staging, warpgroup);
        else if (output.type == FP4_FP32)
            store_pairs<float2>(v, [](float a, float b) { return make_float2(a, b); });
        else if (output.type == FP4_BF16)
            store_pairs<uint32_t>(v,
                                  [](float a, float b) { return fp4_pack_pair(FP4_BF16, a, b); });
        else
            store_pairs<uint32_t>(v,
                                  [](float a, float b) { return fp4_pack_pair(FP4_FP16, a, b); });
    }
};

/* `thread` counts both warpgroups. `turn` starts as 0, and goes on from tile to tile. Gives
 * the largest magnitude of the thread's gated outputs. */
template <class Sums>
FP4_DEVICE float fp4_store_tile(const fp4_sm90_output &output, fp4_output_tile tile, int thread,
                                const Sums &sums, const fp4_tile_factors &all, fp4_staging &staging,
                                int &turn)
{
    constexpr int BATCHES = (Sums::WIDEST + FP4_BATCH - 1) / FP4_BATCH;
    const int warpgroup = fp4_uniform(thread / 128), own = thread % 128;
    float amax = 0;
#pragma unroll 1
    for (int panel = 0; panel < Sums::PANELS; panel++) {
        const int column = (2 * panel + warpgroup) * FP4_SM90_PANEL >> (output.sides - 1);
        if (column >= tile.columns) break;
#pragma unroll 1
        for (int first = 0; first < tile.tokens; first += FP4_BATCH, turn ^= 1) {
            /* Loaded each time, or the products of all batches would be hoisted, and spill. */
            const float4 parameters = all.parameters[panel][thread / 4];
            float v[FP4_BATCH_SUMS];
            float2 factors[FP4_BATCH / 8];
#pragma unroll
            for (int i = 0; i < FP4_BATCH / 8; i++)
                factors[i] = reinterpret_cast<const float2 *>(all.tokens + first)[4 * i + own % 4];
            fp4_take_batch(sums, panel * BATCHES + first / FP4_BATCH, parameters, v);
#pragma unroll
            for (int i = 0; i < FP4_BATCH_SUMS; i++)
                v[i] = fmaf(v[i], i % 2 ? factors[i / 4].y : factors[i / 4].x,
                            i & 2 ? parameters.w : parameters.z);
            if (output.sides == 2) {
                fp4_gate_batch(output.activation, v);
#pragma unroll
                for (int i = 0; i < FP4_BATCH_SUMS; i += 4)
                    amax = fmaxf(amax, fmaxf(fabsf(v[i]), fabsf(v[i + 1])));
            }
            const fp4_output_tile rest = {tile.first + int64_t{first} * tile.stride + column,
                                          tile.stride, tile.tokens - first, tile.columns - column};
            fp4_batch{output, rest, own}.store(v, staging.batches[turn], warpgroup);
        }
    }
    return amax;
}

#endif
