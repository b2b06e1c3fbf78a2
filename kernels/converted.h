/* A span's way into and out of a converted matrix, for C, CUDA and HIP. */
#ifndef FP4_KERNELS_CONVERTED_H
#define FP4_KERNELS_CONVERTED_H

#include "kernels/matrix.h"
#include "quant/span.h"

/* Stores the codes and the scale of the block that begins at `column`, if the row reaches it. */
FP4_HOST_DEVICE void fp4_store_words(fp4_format format, const fp4_matrix *to, int64_t row,
                                     int64_t column, const uint32_t *words, uint32_t scale)
{
    const int size = fp4_block_size(format);
    if (column >= to->k) return;
    const int64_t block = row * fp4_row_blocks(format, to->k) + column / size;
    uint64_t *codes = (uint64_t *)to->codes + block * (size / 16);
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): under an FP4 rule, `to` has codes
    for (int i = 0; i < size / 16; i++) codes[i] = words[2 * i] | (uint64_t)words[2 * i + 1] << 32;
    to->scales[block] = (uint8_t)scale;
}

FP4_HOST_DEVICE void fp4_store_block(fp4_format format, const fp4_matrix *to, int64_t row,
                                     int64_t column, const float *x, fp4_choice choice)
{
    uint32_t words[FP4_SPAN / 8] = {0};
    fp4_pack_block(x, fp4_block_size(format), choice, words);
    fp4_store_words(format, to, row, column, words, choice.byte);
}

/* Under a rule that is not FP4. */
FP4_HOST_DEVICE void fp4_store_wide(const fp4_matrix *to, int64_t row, int64_t column,
                                    const float *x)
{
    const float scale = fp4_row_factor(to, row);
    for (int i = 0; i < FP4_SPAN; i++)
        if (column + i < to->k)
            to->values[row * to->stride + column + i] = fp4_keep_wide(to->rule, x[i], scale);
}

/* Adds the errors of a span, whose exact values are x. A converted matrix without codes is fp8. */
FP4_HOST_DEVICE void fp4_measure_span(const fp4_matrix *of, int64_t row, int64_t column,
                                      const float *x, fp4_errors *sum)
{
    const int size = of->codes ? fp4_block_size(of->format) : FP4_SPAN;
    const float factor = fp4_row_factor(of, row);
    for (int first = 0; first < FP4_SPAN && column + first < of->k; first += size) {
        const int count = (int)fp4_min(size, of->k - column - first);
        const int64_t block = row * fp4_row_blocks(of->format, of->k) + (column + first) / size;
        float got[FP4_SPAN];
        for (int i = 0; i < count; i++)
            got[i] = of->codes
                         ? fp4_from_e2m1(of->codes[block * (size / 2) + i / 2] >> i % 2 * 4 & 15)
                         : fp4_from_bf16(of->values[row * of->stride + column + first + i]);
        const double scale =
            of->codes ? fp4_early_factor(of->format, of->scales[block], factor) : 1;
        fp4_add_block(sum, x + first, got, count, scale * factor, of->codes ? 6 : 448);
    }
}

/* What the scan takes for a converted block's largest magnitude, as bf16 bits: Inf for a scale that
 * is not a number, and otherwise a value whose plain MXFP4 scale is this block's. Blocks of zeros,
 * and NVFP4's, give 0. */
FP4_HOST_DEVICE uint32_t fp4_stand_in_amax(const fp4_matrix *of, int64_t row, int64_t block)
{
    const int64_t at = row * fp4_row_blocks(of->format, of->k) + block;
    const uint32_t scale = of->scales[at];
    if (scale >= (of->format == FP4_NVFP4 ? 0x7F : 0xFF)) return FP4_BF16_INF;
    if (of->format == FP4_NVFP4) return 0;
    const uint64_t *codes = (const uint64_t *)of->codes + 2 * at;
    const uint32_t bits = (uint32_t)fp4_min((scale + 2) << 7, FP4_BF16_INF - 1);
    return (codes[0] | codes[1]) & 0x7777777777777777 ? bits : 0;
}

/* The flags that a matrix's range calls for. */
FP4_HOST_DEVICE uint32_t fp4_range_flags(fp4_range range)
{
    return (range.not_finite ? FP4_FLAG_NOT_FINITE : 0) |
           (fp4_is_extreme(fp4_from_bf16(range.amax)) ? FP4_FLAG_EXTREME : 0);
}

#endif
