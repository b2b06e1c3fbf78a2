/* The unit of Blackwell's quantizers: a piece of 32 values in one thread. */
#ifndef FP4_KERNELS_BLACKWELL_PIECE_H
#define FP4_KERNELS_BLACKWELL_PIECE_H

#include "kernels/blackwell/e2m1.h"
#include "kernels/blackwell/layout.h"
#include "kernels/gpu/vector.h"

namespace blackwell
{

constexpr int PIECE = 2 * FP4_BW_PIECE_BYTES, PIECES = FP4_BW_STEP / PIECE; /* of a line */

/* What fp4_encode() rounds. The conversion keeps the sign of -0, which NVFP4 must lose. */
template <fp4_format FORMAT>
FP4_DEVICE void divide(const fp4_vector<FP4_NVFP4_BLOCK> &vector, float step, float *y)
{
    if (FORMAT == FP4_MXFP4) {
#pragma unroll
        for (int i = 0; i < FP4_NVFP4_BLOCK; i++) y[i] = vector[i] * step;
    } else if (fp4_encodes_quickly(FORMAT, step)) {
        const float inverse = 1 / step;
#pragma unroll
        for (int i = 0; i < FP4_NVFP4_BLOCK; i++) {
            /* One correction makes the quotient the correctly rounded one, and -0 into +0. */
            const float guess = vector[i] * inverse;
            y[i] = fmaf(fmaf(-guess, step, vector[i]), inverse, guess);
        }
    } else {
#pragma unroll
        for (int i = 0; i < FP4_NVFP4_BLOCK; i++) y[i] = vector[i] / step + 0.0f;
    }
}

/* Up to two blocks. It starts as zeros, which is what padding holds. */
template <fp4_format FORMAT>
struct piece {
    uint32_t words[PIECE / 8] = {};
    uint32_t scales = 0; /* a byte for each block */
    uint32_t amax = 0;   /* as bf16, if it was quantized here */

    FP4_DEVICE void read(const fp4_matrix &matrix, float tensor_scale, int64_t row, int column)
    {
        if (column >= matrix.k) return;
        if (matrix.codes)
            copy(matrix, row, column);
        else
            quantize(matrix, tensor_scale, row, column);
    }

    FP4_DEVICE void store_codes(uint8_t *to) const
    {
        *reinterpret_cast<uint4 *>(to) = make_uint4(words[0], words[1], words[2], words[3]);
    }

    /* Among the atoms of 128 rows. */
    FP4_DEVICE void store_scales(uint8_t *atoms, int row, int column) const
    {
        uint8_t *to = atoms + fp4_bw_scale_at(row, column / fp4_block_size(FORMAT));
        if (FORMAT == FP4_NVFP4)
            *reinterpret_cast<uint16_t *>(to) = uint16_t(scales);
        else
            *to = uint8_t(scales);
    }

    FP4_DEVICE void quantize(const fp4_matrix &matrix, float tensor_scale, int64_t row, int column)
    {
        constexpr int HALF = FP4_NVFP4_BLOCK;
        fp4_vector<HALF> halves[2];
        uint32_t own[2];
#pragma unroll
        for (int h = 0; h < 2; h++) halves[h].load(matrix, row, column + h * HALF);
#pragma unroll
        for (int h = 0; h < 2; h++) own[h] = halves[h].template block_amax<HALF>();
        amax = max(own[0], own[1]);
#pragma unroll
        for (int h = 0; h < 2; h++) {
            const float largest = fp4_from_bf16(FORMAT == FP4_MXFP4 ? amax : own[h]);
            const uint32_t scale = fp4_block_scale(FORMAT, largest, tensor_scale);
            float y[HALF];
            divide<FORMAT>(halves[h], fp4_block_step(FORMAT, scale, tensor_scale), y);
            words[2 * h] = fp4_to_e2m1x8(y);
            words[2 * h + 1] = fp4_to_e2m1x8(y + 8);
            if (column + h * HALF < matrix.k) scales |= scale << 8 * h;
        }
    }

    FP4_DEVICE void copy(const fp4_matrix &matrix, int64_t row, int column)
    {
        constexpr int BLOCK = fp4_quantized_vector<FORMAT, PIECE>::BLOCK;
#pragma unroll
        for (int b = 0; b < PIECE / BLOCK; b++) {
            const fp4_quantized_vector<FORMAT, BLOCK> block(matrix, row, column + b * BLOCK);
#pragma unroll
            for (int w = 0; w < BLOCK / 8; w++) words[b * BLOCK / 8 + w] = block.words[w];
            scales |= block.scale << 8 * b;
        }
    }
};

} // namespace blackwell

#endif
