/* A lane's share of a packed tile (layout.h): how it is quantized, and how two are multiplied. */
#ifndef FP4_KERNELS_GFX950_PACKED_TILE_H
#define FP4_KERNELS_GFX950_PACKED_TILE_H

#include "kernels/gfx950/decode.h"
#include "kernels/gpu/vector.h"

namespace gfx950
{

struct packed_tile {
    fp4_u32x4 codes[2][2]; /* by row block, and by half of the chunk */
    uint32_t scales;
    uint32_t amax; /* as bf16, of what was read to make it */
};

/* Decoding can overflow where the scaled MFMA does not. */
template <bool NATIVE>
FP4_DEVICE uint32_t flags_of(uint32_t amax)
{
    if (amax >= FP4_BF16_INF) return FP4_FLAG_NOT_FINITE;
    return !NATIVE && fp4_is_huge(amax) ? FP4_FLAG_EXTREME : 0;
}

using block_values = fp4_vector<FP4_MXFP4_BLOCK>;

/* One byte of each word in turn, so that one gap serves them all. */
template <int BYTE>
FP4_DEVICE void encode_bytes(uint32_t (&words)[4], const block_values &values, uint32_t scale)
{
#pragma unroll
    for (int i = 0; i < 4; i++) encode_pair<BYTE>(words[i], values.pairs[4 * i + BYTE], scale);
    leave_gap(words);
}

/* Gives the block's scale. */
FP4_DEVICE uint32_t convert_block(block_values values, uint32_t amax, fp4_u32x4 &codes)
{
    /* Under a smaller scale a subnormal bf16 has a code other than zero, and AMD does not say how
     * the conversion treats those. Such a block is first made exactly 2^LIFT times as large. */
    constexpr uint32_t LEAST_SCALE = 3, LIFT = 64;
    const uint32_t scale = fp4_mxfp4_scale(fp4_from_bf16(amax));
    if (scale < LEAST_SCALE && amax != 0) {
        const float factor = fp4_from_e8m0(127 + LIFT);
#pragma unroll
        for (int i = 0; i < FP4_MXFP4_BLOCK / 2; i++)
            values.pairs[i] =
                fp4_bits(values[2 * i] * factor) >> 16 | fp4_bits(values[2 * i + 1] * factor);
    }
    const uint32_t applied = scale < LEAST_SCALE ? scale + LIFT : scale;
    uint32_t words[4] = {};
    encode_bytes<0>(words, values, applied);
    encode_bytes<1>(words, values, applied);
    encode_bytes<2>(words, values, applied);
    encode_bytes<3>(words, values, applied);
#pragma unroll
    for (int i = 0; i < 4; i++) codes[i] = words[i];
    return scale;
}

/* The same without the instruction. */
FP4_DEVICE uint32_t encode_block(const block_values &values, uint32_t amax, fp4_u32x4 &codes)
{
    const uint32_t scale = fp4_mxfp4_scale(fp4_from_bf16(amax));
    const float step = fp4_block_step(FP4_MXFP4, scale, 1);
#pragma unroll
    for (int i = 0; i < 4; i++)
        codes[i] = fp4_encode_eight(FP4_MXFP4, &values.pairs[4 * i], step, step);
    return scale;
}

/* A scale that is NaN makes all of its token's outputs so. */
FP4_DEVICE void set_scale(packed_tile &to, int row_block, int half, uint32_t scale, uint32_t amax)
{
    to.scales |= (amax < FP4_BF16_INF ? scale : 0xFF) << 8 * (2 * half + row_block);
    to.amax = max(to.amax, amax);
}

/* Where a lane's two blocks of a chunk begin. Rows past the end repeat the last, which spares a
 * branch; their sums are dropped. */
FP4_DEVICE int64_t own_row(const fp4_slice &rows, int64_t first_row)
{
    return fp4_slice_row(&rows, fp4_min(first_row + lane() % FP4_ROW_BLOCK_ROWS, rows.rows - 1));
}

FP4_DEVICE int64_t own_column(int64_t chunk, int half)
{
    return chunk * FP4_CHUNK_K + half * (FP4_CHUNK_K / 2) +
           int64_t{lane() / FP4_ROW_BLOCK_ROWS} * FP4_MXFP4_BLOCK;
}

template <bool NATIVE>
FP4_DEVICE void quantize_row_block(packed_tile &to, int row_block, const block_values (&values)[2])
{
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const uint32_t amax = values[half].block_amax<FP4_MXFP4_BLOCK>();
        fp4_u32x4 &codes = to.codes[row_block][half];
        set_scale(to, row_block, half,
                  NATIVE ? convert_block(values[half], amax, codes)
                         : encode_block(values[half], amax, codes),
                  amax);
    }
}

/* Fills a row block of a packed tile that began as zeros, from bf16 or from a converted matrix.
 * Columns past K are zeros. */
template <bool NATIVE>
FP4_DEVICE void read_row_block(packed_tile &to, int row_block, const fp4_slice &rows,
                               int64_t first_row, int64_t chunk)
{
    const fp4_matrix &from = rows.matrix;
    const int64_t row = own_row(rows, first_row);
    const int64_t columns[2] = {own_column(chunk, 0), own_column(chunk, 1)};
    if (from.codes) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const fp4_quantized_vector<FP4_MXFP4, FP4_MXFP4_BLOCK> given(from, row, columns[half]);
            to.codes[row_block][half] = __builtin_bit_cast(fp4_u32x4, given.words);
            set_scale(to, row_block, half, given.scale, from.row_amax[row]);
        }
        return;
    }
    block_values values[2];
#pragma unroll
    for (int half = 0; half < 2; half++) values[half].load(from, row, columns[half]);
    quantize_row_block<NATIVE>(to, row_block, values);
}

/* How many of its chunks are whole, aligned and bf16. */
FP4_DEVICE int plain_chunks(const fp4_matrix &of)
{
    const uintptr_t bits = reinterpret_cast<uintptr_t>(of.values) | of.stride * sizeof(fp4_bf16);
    return of.codes || bits % sizeof(uint4) ? 0 : int(of.k / FP4_CHUNK_K);
}

/* As read_row_block(), for neighbouring row blocks. Each branch round a load ends in a wait for
 * memory, so a plain chunk takes a path that has none. */
template <bool NATIVE, int ROW_BLOCKS>
FP4_DEVICE void read_row_blocks(packed_tile &to, const fp4_slice &rows, int64_t first_row,
                                const int64_t (&own_rows)[ROW_BLOCKS], int64_t chunk, bool plain)
{
    const fp4_matrix &from = rows.matrix;
    if (!plain) {
#pragma unroll
        for (int i = 0; i < ROW_BLOCKS; i++)
            read_row_block<NATIVE>(to, i, rows, first_row + int64_t{i} * FP4_ROW_BLOCK_ROWS, chunk);
        return;
    }
    fp4_u32x4 loaded[ROW_BLOCKS][2][4];
#pragma unroll
    for (int i = 0; i < 8 * ROW_BLOCKS; i++) {
        const fp4_bf16 *block =
            from.values + own_rows[i / 8] * from.stride + own_column(chunk, i / 4 % 2);
        loaded[i / 8][i / 4 % 2][i % 4] = reinterpret_cast<const fp4_u32x4 *>(block)[i % 4];
    }
#pragma unroll
    for (int i = 0; i < ROW_BLOCKS; i++) {
        hold(loaded[i][0]), hold(loaded[i][1]);
        quantize_row_block<NATIVE>(to, i,
                                   {__builtin_bit_cast(block_values, loaded[i][0]),
                                    __builtin_bit_cast(block_values, loaded[i][1])});
    }
}

/* A wave's sums, by row blocks of tokens and of weights. Lane 16 q + r has token r of its row
 * block, and weight rows 4 q to 4 q + 3, which are neighbours in the output. */
template <bool NATIVE, int TOKEN_ROW_BLOCKS, int WEIGHT_ROW_BLOCKS>
struct wave_sums {
    fp4_f32x4 at[TOKEN_ROW_BLOCKS][WEIGHT_ROW_BLOCKS];

    template <class Visit>
    FP4_DEVICE void for_each(Visit visit)
    {
#pragma unroll
        for (int i = 0; i < TOKEN_ROW_BLOCKS * WEIGHT_ROW_BLOCKS; i++)
            visit(at[i / WEIGHT_ROW_BLOCKS][i % WEIGHT_ROW_BLOCKS], i);
    }

    /* Adds a chunk's products for the i-th packed tile of tokens and the j-th of weights. */
    FP4_DEVICE void add(int i, int j, const packed_tile &tokens, const packed_tile &weights)
    {
        add_half<0>(i, j, tokens, weights);
        add_half<1>(i, j, tokens, weights);
    }

    template <int HALF>
    FP4_DEVICE void add_half(int i, int j, const packed_tile &tokens, const packed_tile &weights)
    {
        add_row_block<HALF, 0>(&at[2 * i][2 * j], tokens, weights);
        if constexpr (TOKEN_ROW_BLOCKS > 1)
            add_row_block<HALF, 1>(&at[2 * i + 1][2 * j], tokens, weights);
    }

    template <int HALF, int ROW_BLOCK>
    static FP4_DEVICE void add_row_block(fp4_f32x4 *sums, const packed_tile &x,
                                         const packed_tile &w)
    {
        constexpr int BYTE = 2 * HALF;
        if constexpr (NATIVE) {
            multiply_fragments<BYTE, BYTE + ROW_BLOCK>(sums[0], w.codes[0][HALF], w.scales,
                                                       x.codes[ROW_BLOCK][HALF], x.scales);
            multiply_fragments<BYTE + 1, BYTE + ROW_BLOCK>(sums[1], w.codes[1][HALF], w.scales,
                                                           x.codes[ROW_BLOCK][HALF], x.scales);
        } else {
            const auto block = [](const packed_tile &of, int i) {
                return decoder(of.codes[i][HALF], of.scales >> 8 * (BYTE + i) & 0xFF);
            };
            multiply_decoded(sums[0], block(w, 0), block(x, ROW_BLOCK));
            multiply_decoded(sums[1], block(w, 1), block(x, ROW_BLOCK));
        }
    }
};

} // namespace gfx950

#endif
