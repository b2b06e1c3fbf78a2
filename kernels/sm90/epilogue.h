/* Scales, gates, rounds and stores a tile. wgmma leaves a thread with two columns of many tokens,
 * so the sums pass through shared memory, 32 tokens at a time, and come out as eight columns of one
 * token. What follows is then one short loop, with wide stores, for every width and type. */
#ifndef FP4_KERNELS_SM90_EPILOGUE_H
#define FP4_KERNELS_SM90_EPILOGUE_H

#include "kernels/sm90/epilogue_smem.h"
#include "kernels/sm90/mainloop.h"

/* Registers have no run-time index, so each batch has its own few stores. */
template <class Sums>
FP4_DEVICE void fp4_stage_batch(const Sums &sums, int panel, int first_token, int thread,
                                fp4_desk &desk)
{
    float *own = &desk.staging[thread % 4 * 2][thread % 128 / 32 * 16 + thread % 32 / 4];
#pragma unroll
    for (int p = 0; p < Sums::PANELS; p++)
#pragma unroll
        for (int first = 0; first < Sums::WIDEST; first += FP4_BATCH) {
            if (p != panel || first != first_token) continue;
#pragma unroll
            for (int i = 0; i < FP4_BATCH / 2; i++)
                own[(i / 4 * 8 + i % 2) * (FP4_SM90_PANEL + 4) + i / 2 % 2 * 8] =
                    sums.panel[p][first / 2 + i];
        }
}

/* A thread's eight of a panel's 64 values: four from each half. */
FP4_DEVICE void fp4_load_own_eight(const float *panel, int thread, float (&out)[8])
{
    const float4 *vectors = reinterpret_cast<const float4 *>(panel) + thread % 8;
    const float4 low = vectors[0], high = vectors[8];
    out[0] = low.x, out[1] = low.y, out[2] = low.z, out[3] = low.w;
    out[4] = high.x, out[5] = high.y, out[6] = high.z, out[7] = high.w;
}

template <int COUNT>
FP4_DEVICE void fp4_store_columns(void *output, int64_t at, fp4_type type, const float *v, int left)
{
    char *to = static_cast<char *>(output) + at * fp4_type_size(type);
    if (left >= COUNT && type != FP4_FP32 && reinterpret_cast<uintptr_t>(to) % (2 * COUNT) == 0) {
        uint32_t pairs[4];
#pragma unroll
        for (int i = 0; i < COUNT / 2; i++) pairs[i] = fp4_pack_pair(type, v[2 * i], v[2 * i + 1]);
        if (COUNT == 8)
            *reinterpret_cast<uint4 *>(to) = make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]);
        else
            *reinterpret_cast<uint2 *>(to) = make_uint2(pairs[0], pairs[1]);
    } else if (left >= COUNT && type == FP4_FP32 && reinterpret_cast<uintptr_t>(to) % 16 == 0) {
#pragma unroll
        for (int i = 0; i < COUNT; i += 4)
            reinterpret_cast<float4 *>(to)[i / 4] = make_float4(v[i], v[i + 1], v[i + 2], v[i + 3]);
    } else {
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            if (i >= left) break;
            if (type == FP4_FP32)
                reinterpret_cast<float *>(to)[i] = v[i];
            else
                reinterpret_cast<uint16_t *>(to)[i] = uint16_t(fp4_pack_pair(type, v[i], 0));
        }
    }
}

FP4_DEVICE void fp4_finish_eight(const fp4_sm90_arguments &args, float (&v)[8], int64_t at,
                                 int left)
{
    if (args.sides == 1) return fp4_store_columns<8>(args.output, at, args.output_type, v, left);
#pragma unroll
    for (int i = 0; i < 4; i++)
        v[i] = v[i] * fp4_fast_sigmoid(fp4_sigmoid_argument(args.activation, v[i])) * v[i + 4];
    fp4_store_columns<4>(args.output, at, args.output_type, v, left);
}

template <bool SCALES_TOKENS, class Sums>
FP4_DEVICE void fp4_store_tile(const fp4_sm90_arguments &args, const fp4_sm90_run &run, int thread,
                               const Sums &sums, fp4_desk &desk)
{
    const int warpgroup = fp4_uniform(thread / 128);
    const int own_token = thread % 128 / 8, shift = args.sides - 1;
    const int tokens = fp4_uniform(run.token_count), columns = fp4_uniform(run.column_count);
    const int64_t output = run.output, stride = run.output_stride;
#pragma unroll 1
    for (int panel = 0; panel < Sums::PANELS; panel++) {
        const int first_row = panel * FP4_SM90_STRIP + warpgroup * FP4_SM90_PANEL;
        if (first_row >> shift >= columns) return;
        const int column = (first_row + thread % 8 * 8) >> shift;
        float row_factor[8];
        fp4_load_own_eight(desk.row_factors[panel], thread, row_factor);
#pragma unroll 1
        for (int first = 0; first < tokens; first += FP4_BATCH) {
            float token_factor[2], v[2][8];
#pragma unroll
            for (int j = 0; j < 2; j++)
                token_factor[j] =
                    SCALES_TOKENS ? desk.token_factors[first + 16 * j + own_token] : 1;
            fp4_stage_batch(sums, panel, first, thread, desk);
            fp4_warpgroup_sync(warpgroup);
#pragma unroll
            for (int j = 0; j < 2; j++)
                fp4_load_own_eight(desk.staging[16 * j + own_token], thread, v[j]);
            fp4_warpgroup_sync(warpgroup);
#pragma unroll
            for (int j = 0; j < 2; j++) {
                const int token = first + 16 * j + own_token;
#pragma unroll
                for (int i = 0; i < 8; i++) v[j][i] *= row_factor[i] * token_factor[j];
                if (token < tokens)
                    fp4_finish_eight(args, v[j], output + token * stride + column,
                                     columns - column);
            }
        }
    }
}

#endif
