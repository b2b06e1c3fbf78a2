/* How each route stores codes and scales, and turns them into exact wgmma operands.
 *
 * A thread owns PIECE neighbouring values of a slab, in each of two rows. It keeps them as words of
 * eight codes, each bit where decode() needs the fewest instructions. Either route's piece decodes
 * to eight registers. Tokens go through the same functions, so both sides agree on the order of K.
 *
 *   arrange  a canonical word -> the stored word
 *   store_scale  the canonical scale byte -> the stored byte
 *   factor   what the epilogue multiplies a row by
 *   decode   stored words and scale byte -> registers */
#ifndef FP4_KERNELS_SM90_FORMATS_H
#define FP4_KERNELS_SM90_FORMATS_H

#include "kernels/sm90/layout.h"
#include "kernels/sm90/ptx.h"

/* Shifts that are written as products with these, which the compiler cannot see through, go to the
 * multiply pipe. The logic pipe is the one that decoding fills. */
static __constant__ uint32_t FP4_TIMES_16 = 16, FP4_TIMES_128 = 128, FP4_TIMES_256 = 256;

/* NVFP4 through fp16. A code times an E4M3 scale has 6 significant bits, and fits fp16's range. */
struct fp4_route_f16 {
    static constexpr fp4_sm90_route ROUTE = FP4_SM90_F16;
    static constexpr fp4_format FORMAT = FP4_NVFP4;
    static constexpr int PIECE = 16;
    static constexpr bool TRUNCATES = false;

    /* Each byte holds an early code in bits 7 (sign) and 3-1, and a late one in bits 0 and 6-4.
     * Bytes 1, 3, 0, 2 hold codes 0 to 3, and again 4 to 7. */
    static FP4_DEVICE uint32_t arrange(uint32_t word)
    {
        const uint32_t early = fp4_lookup4(word, word >> 4, 0x4501);
        const uint32_t late = fp4_lookup4(word, word >> 4, 0x6723);
        return (early & 0x08080808) << 4 | (early & 0x07070707) << 1 | (late & 0x07070707) << 4 |
               (late >> 3 & 0x01010101);
    }

    /* Bits 14-7 of the scale times 2^7 in fp16, where even the least scale is a normal number. */
    static FP4_DEVICE uint32_t store_scale(uint32_t byte, float)
    {
        return max(int(fp4_bits(fp4_from_e4m3(byte)) >> 20) - ((127 - 15 - 7) << 3), 0);
    }

    static FP4_DEVICE float factor(float tensor_scale, float) { return tensor_scale * 128; }

    /* A code's bits, put at the top of fp16's mantissa, read as its value times 2^-14. */
    static FP4_DEVICE void decode(const uint32_t *words, uint32_t scales, int which, uint32_t *out)
    {
        constexpr uint32_t FIELD = 0x8E008E00;
        const uint32_t scale = fp4_lookup4(scales, 0, 0x4040 + 0x0101 * which) * FP4_TIMES_128;
#pragma unroll
        for (int i = 0; i < 2; i++, out += 4) {
            const uint32_t early = words[i];
            const uint32_t late = fp4_select_bits(0x80808080, early * FP4_TIMES_128, early >> 3);
            out[0] = fp4_mul_f16x2(early & FIELD, scale);
            out[1] = fp4_mul_f16x2(early * FP4_TIMES_256 & FIELD, scale);
            out[2] = fp4_mul_f16x2(late & FIELD, scale);
            out[3] = fp4_mul_f16x2(late * FP4_TIMES_256 & FIELD, scale);
        }
    }

    template <int WIDTH, int ADD>
    static FP4_DEVICE void wgmma(float *d, const uint32_t *a, uint64_t b)
    {
        fp4_wgmma<WIDTH>::template f16<ADD>(d, a, b);
    }
};

/* MXFP4 through e4m3, at twice the rate. A block's exponent, relative to its row's largest, goes
 * into a byte table, which has room for 12 binades. */
struct fp4_route_e4m3 {
    static constexpr fp4_sm90_route ROUTE = FP4_SM90_E4M3;
    static constexpr fp4_format FORMAT = FP4_MXFP4;
    static constexpr int PIECE = 32, TOP_SHIFT = 11;
    static constexpr bool TRUNCATES = true; /* its running sum keeps only about 14 bits */

    /* Magnitudes stay in their nibbles. Byte j has code j's sign in bit 3, and j + 4's in bit 7. */
    static FP4_DEVICE uint32_t arrange(uint32_t word)
    {
        const uint32_t early = fp4_lookup4(word, word >> 4, 0x5140);
        const uint32_t late = fp4_lookup4(word << 4, word, 0x7362);
        return (word & 0x77777777) | (early & 0x08080808) | (late & 0x80808080);
    }

    /* Only a block of zeros can lie where the table does not reach. */
    static FP4_DEVICE uint32_t store_scale(uint32_t byte, float row_amax)
    {
        return min(max(TOP_SHIFT - int(fp4_mxfp4_scale(row_amax) - byte), 0), TOP_SHIFT);
    }

    /* The table gives a code's value times 2^(shift - 5). */
    static FP4_DEVICE float factor(float, float row_amax)
    {
        return fp4_from_e8m0(fp4_mxfp4_scale(row_amax)) * (1.0f / (1 << (TOP_SHIFT - 5)));
    }

    static FP4_DEVICE void decode(const uint32_t *words, uint32_t scales, int which, uint32_t *out)
    {
        const uint32_t shift = fp4_lookup4(scales, 0, 0x4440 + which);
#pragma unroll
        for (int i = 0; i < 4; i++, out += 2) {
            const uint32_t word = words[i], magnitudes = word & 0x77777777;
            out[0] = values(shift, magnitudes) | (word * FP4_TIMES_16 & 0x80808080);
            out[1] = values(shift, magnitudes >> 16) | (word & 0x80808080);
        }
    }

    /* Four magnitudes, one from each of the low nibbles of `codes`. */
    static FP4_DEVICE uint32_t values(uint32_t shift, uint32_t codes)
    {
        return fp4_lookup4(0x14100800 + shift * 0x08080800, 0x24201C18 + shift * 0x08080808, codes);
    }

    template <int WIDTH, int ADD>
    static FP4_DEVICE void wgmma(float *d, const uint32_t *a, uint64_t b)
    {
        fp4_wgmma<WIDTH>::template e4m3<ADD>(d, a, b);
    }
};

/* MXFP4 through bf16, for scales that lie too far apart for e4m3. */
struct fp4_route_bf16 {
    static constexpr fp4_sm90_route ROUTE = FP4_SM90_BF16;
    static constexpr fp4_format FORMAT = FP4_MXFP4;
    static constexpr int PIECE = 16;
    static constexpr bool TRUNCATES = false;

    /* The e4m3 route's words: its byte table serves for bf16's high bytes, and again for the low.
     */
    static FP4_DEVICE uint32_t arrange(uint32_t word) { return fp4_route_e4m3::arrange(word); }
    static FP4_DEVICE uint32_t store_scale(uint32_t byte, float) { return byte; }
    static FP4_DEVICE float factor(float, float) { return 1; }

    static FP4_DEVICE void decode(const uint32_t *words, uint32_t scales, int which, uint32_t *out)
    {
        const uint32_t bytes = fp4_lookup4(scales, 0, 0x4040 + 0x0101 * which);
        const uint32_t scale = max(bytes * FP4_TIMES_128, 0x00400040U); /* byte 0 is 2^-127 */
#pragma unroll
        for (int i = 0; i < 4; i++, out += 2) {
            const uint32_t word = words[i / 2], select = (word & 0x77777777) >> i % 2 * 16;
            const uint32_t signs = (i % 2 ? word : word * FP4_TIMES_16) & 0x80808080;
            const uint32_t high = fp4_lookup4(0x3F3F3F00, 0x40404040, select) | signs;
            const uint32_t low = fp4_lookup4(0xC0800000, 0xC0804000, select);
            out[0] = fp4_mul_bf16x2(fp4_lookup4(low, high, 0x5140), scale);
            out[1] = fp4_mul_bf16x2(fp4_lookup4(low, high, 0x7362), scale);
        }
    }

    template <int WIDTH, int ADD>
    static FP4_DEVICE void wgmma(float *d, const uint32_t *a, uint64_t b)
    {
        fp4_wgmma<WIDTH>::template bf16<ADD>(d, a, b);
    }
};

/* The epilogue gives a thread rows 4c to 4c + 3 of each half of a panel. Packing makes those eight
 * neighbouring columns, or the same four columns of the gate and of the up side. */
FP4_DEVICE int fp4_panel_column(int sides, int row)
{
    return sides == 2 ? row % 32 : row % 32 / 4 * 8 + row / 32 * 4 + row % 4;
}

#endif
