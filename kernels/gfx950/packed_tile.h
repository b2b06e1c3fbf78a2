/* A lane's share of a packed tile (layout.h): how it is quantized, and how two are multiplied. */
#ifndef FP4_KERNELS_GFX950_PACKED_TILE_H
#define FP4_KERNELS_GFX950_PACKED_TILE_H

#include "kernels/gfx950/instructions.h"
#include "kernels/gpu/vector.h"

namespace gfx950
{

struct packed_tile {
    fp4_u32x4 codes[2][2]; /* by row block, and by half of the chunk */
    uint32_t scales;
};

using block_values = fp4_vector<FP4_MXFP4_BLOCK>;

/* One byte of each word in turn, since section 7.3 wants a gap between conversions into one
 * register. */
template <int BYTE>
FP4_DEVICE void encode_bytes(uint32_t (&words)[4], const block_values &values, uint32_t scale)
{
#pragma unroll
    for (int i = 0; i < 4; i++) encode_pair<BYTE>(words[i], values.pairs[4 * i + BYTE], scale);
}

/* Gives the block's scale. */
FP4_DEVICE uint32_t quantize_block(block_values values, fp4_u32x4 &codes)
{
    /* Under a smaller scale a subnormal bf16 has a code other than zero, and AMD does not say how
     * the conversion treats those. Such a block is first made exactly 2^LIFT times as large. */
    constexpr uint32_t LEAST_SCALE = 3, LIFT = 64;
    const uint32_t amax = values.block_amax<FP4_MXFP4_BLOCK>();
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

/* Fills a row block of a packed tile that began as zeros, from bf16 or from a converted matrix.
 * Columns past K are zeros. Rows past the end repeat the last, which spares a branch; their sums
 * are dropped. */
FP4_DEVICE void read_row_block(packed_tile &to, int row_block, const fp4_slice &rows,
                               int64_t first_row, int64_t chunk)
{
    const fp4_matrix &from = rows.matrix;
    const int64_t row =
        fp4_slice_row(&rows, fp4_min(first_row + lane() % FP4_ROW_BLOCK_ROWS, rows.rows - 1));
    const int64_t column = chunk * FP4_CHUNK_K + lane() / FP4_ROW_BLOCK_ROWS * FP4_MXFP4_BLOCK;
    const int64_t columns[2] = {column, column + FP4_CHUNK_K / 2};
    if (from.codes) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const fp4_quantized_vector<FP4_MXFP4, FP4_MXFP4_BLOCK> given(from, row, columns[half]);
            to.codes[row_block][half] = __builtin_bit_cast(fp4_u32x4, given.words);
            to.scales |= given.scale << 8 * (2 * half + row_block);
        }
        return;
    }
    block_values values[2];
#pragma unroll
    for (int half = 0; half < 2; half++) values[half].load(from, row, columns[half]);
#pragma unroll
    for (int half = 0; half < 2; half++)
        to.scales |= quantize_block(values[half], to.codes[row_block][half])
                     << 8 * (2 * half + row_block);
}

/* A wave's sums, by row blocks of tokens and of weights. Lane 16 q + r has token r of its row
 * block, and weight rows 4 q to 4 q + 3, which are neighbours in the output. */
template <int TOKEN_ROW_BLOCKS, int WEIGHT_ROW_BLOCKS>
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
        multiply_fragments<BYTE, BYTE + ROW_BLOCK>(sums[0], w.codes[0][HALF], w.scales,
                                                   x.codes[ROW_BLOCK][HALF], x.scales);
        multiply_fragments<BYTE + 1, BYTE + ROW_BLOCK>(sums[1], w.codes[1][HALF], w.scales,
                                                       x.codes[ROW_BLOCK][HALF], x.scales);
    }
};

} // namespace gfx950

#endif
