/* How each path stores codes and scales, and turns them into exact wgmma operands.
 *
 * A thread owns VECTOR neighbouring values of a k-block, in each of two rows. It keeps them as
 * words of eight codes, each bit where decode() needs the fewest instructions. Either path's vector
 * decodes to eight registers, in the order of K.
 *
 *   arrange      a canonical word -> the stored word
 *   store_scale  the canonical scale byte -> the stored byte
 *   factor       what the epilogue multiplies a row by
 *   decode       stored words and scale byte -> registers
 *
 * MXFP4's scales are stored relative to their row's largest, `top`. */
#ifndef FP4_KERNELS_SM90_FORMATS_H
#define FP4_KERNELS_SM90_FORMATS_H

#include "kernels/sm90/layout.h"
#include "kernels/sm90/ptx.h"

/* Shifts that are written as products with these, which the compiler cannot see through, go to the
 * multiply pipe. The logic pipe is the one that decoding fills. */
static __constant__ uint32_t FP4_TIMES_4 = 4, FP4_TIMES_8 = 8, FP4_TIMES_16 = 16, FP4_TIMES_66 = 66,
                             FP4_TIMES_128 = 128, FP4_TIMES_256 = 256;

/* From a stored scale, in the low byte of each half, to a pair of bf16: scale * times + plus. */
struct fp4_scale_decoder {
    uint32_t times, plus;
};

/* Codes 2 i and 2 i + 1 of a canonical word, in the lowest bits of each half. */
FP4_DEVICE uint32_t fp4_code_pair(uint32_t word, int i)
{
    return fp4_lookup4(word, word >> 4, i < 2 ? 0x5410 : 0x7632) >> i % 2 * 8;
}

/* NVFP4 through fp16, which takes the fewest instructions. A code's bits, put at the bottom of
 * fp16's exponent, read as its value times 2^-14. A code times an E4M3 scale has 6 significant
 * bits. */
struct fp4_path_fp16 {
    static constexpr fp4_sm90_path PATH = FP4_SM90_FP16;
    static constexpr int VECTOR = 16;
    static constexpr bool HAS_WIDE_TOKENS = false;
    static constexpr uint32_t CODE_BITS = 0x8E008E00;

    static FP4_DEVICE uint32_t token_pair(uint32_t word, int i, uint32_t stored_scale)
    {
        const uint32_t codes = fp4_code_pair(word, i);
        return fp4_mul_fp16x2((codes << 12 & 0x80008000) | (codes << 9 & 0x0E000E00),
                              stored_scale * 0x00800080);
    }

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
    static FP4_DEVICE uint32_t store_scale(fp4_format, uint32_t byte, uint32_t)
    {
        return max(int(fp4_bits(fp4_from_e4m3(byte)) >> 20) - ((127 - 15 - 7) << 3), 0);
    }

    static FP4_DEVICE float factor(fp4_format, float tensor_scale, uint32_t)
    {
        return tensor_scale * 128;
    }

    static FP4_DEVICE void decode(const uint32_t *words, uint32_t scales, int which,
                                  fp4_scale_decoder, uint32_t *out)
    {
        const uint32_t scale = fp4_lookup4(scales, 0, 0x4040 + 0x0101 * which) * FP4_TIMES_128;
#pragma unroll
        for (int i = 0; i < 2; i++, out += 4) {
            const uint32_t early = words[i];
            const uint32_t late = fp4_select_bits(0x80808080, early * FP4_TIMES_128, early >> 3);
            out[0] = fp4_mul_fp16x2(early & CODE_BITS, scale);
            out[1] = fp4_mul_fp16x2(early * FP4_TIMES_256 & CODE_BITS, scale);
            out[2] = fp4_mul_fp16x2(late & CODE_BITS, scale);
            out[3] = fp4_mul_fp16x2(late * FP4_TIMES_256 & CODE_BITS, scale);
        }
    }

    template <int WIDTH, int ADD>
    static FP4_DEVICE void wgmma(float *d, const uint32_t *a, uint64_t b)
    {
        fp4_wgmma<WIDTH>::template fp16<ADD>(d, a, b);
    }
};

/* Either format through bf16, for tokens that need its range. A code times an E4M3 scale has 6
 * significant bits, so it is exact. A code's bits, put at the bottom of bf16's exponent, read as
 * its value times 2^-126. */
struct fp4_path_bf16 {
    static constexpr fp4_sm90_path PATH = FP4_SM90_BF16;
    static constexpr int VECTOR = 16;
    static constexpr bool HAS_WIDE_TOKENS = false;
    static constexpr uint32_t CODE_BITS = 0x81C081C0;

    /* Values 2 i and 2 i + 1 of a token's canonical word of MXFP4. */
    static FP4_DEVICE uint32_t token_pair(uint32_t word, int i, uint32_t stored_scale)
    {
        const uint32_t codes = fp4_code_pair(word, i);
        return fp4_mul_bf16x2((codes << 12 & 0x80008000) | (codes << 6 & 0x01C001C0),
                              stored_scale * 0x00800080);
    }

    /* In each half, the four pairs have their signs in bits 15, 12, 14 and 13, and their magnitudes
     * in bits 8-6, 5-3, 2-0 and 11-9. */
    static FP4_DEVICE uint32_t arrange(uint32_t word)
    {
        const uint32_t early = fp4_lookup4(word, word >> 4, 0x5410);
        const uint32_t late = fp4_lookup4(word, word >> 4, 0x7632);
        return (early << 12 & 0x80008000) | (early << 6 & 0x01C001C0) | (early << 1 & 0x10001000) |
               (early >> 5 & 0x00380038) | (late << 11 & 0x40004000) | (late & 0x00070007) |
               (late << 2 & 0x20002000) | (late << 1 & 0x0E000E00);
    }

    /* NVFP4's is the scale's bits as a float, from the least E4M3 number up, and decodes to it
     * times 2^118. MXFP4's is a bf16's exponent, and decodes to 2^126 for the row's largest. */
    static FP4_DEVICE uint32_t store_scale(fp4_format format, uint32_t byte, uint32_t top)
    {
        if (format == FP4_MXFP4) return min(max(253 - int(top - byte), 0), 253);
        return max(int(fp4_bits(fp4_from_e4m3(byte)) >> 20) - ((127 - 9) << 3), 0);
    }

    static constexpr __host__ __device__ fp4_scale_decoder decoder(fp4_format format)
    {
        return format == FP4_MXFP4 ? fp4_scale_decoder{128, 0}
                                   : fp4_scale_decoder{16, (127 - 9 + 118) * 0x00800080U};
    }

    static FP4_DEVICE float factor(fp4_format format, float tensor_scale, uint32_t top)
    {
        return format == FP4_MXFP4 ? fp4_from_e8m0(top) : tensor_scale * 256;
    }

    static FP4_DEVICE void decode(const uint32_t *words, uint32_t scales, int which,
                                  fp4_scale_decoder how, uint32_t *out)
    {
        const uint32_t scale =
            fp4_lookup4(scales, 0, 0x4040 + 0x0101 * which) * how.times + how.plus;
#pragma unroll
        for (int i = 0; i < 2; i++, out += 4) {
            const uint32_t word = words[i];
            const uint32_t last = fp4_select_bits(0x80008000, word * FP4_TIMES_4, word >> 3);
            out[0] = fp4_mul_bf16x2(word & CODE_BITS, scale);
            out[1] = fp4_mul_bf16x2(word * FP4_TIMES_8 & CODE_BITS, scale);
            out[2] = fp4_mul_bf16x2((word & 0x40074007) * FP4_TIMES_66 & CODE_BITS, scale);
            out[3] = fp4_mul_bf16x2(last & CODE_BITS, scale);
        }
    }

    template <int WIDTH, int ADD>
    static FP4_DEVICE void wgmma(float *d, const uint32_t *a, uint64_t b)
    {
        fp4_wgmma<WIDTH>::template bf16<ADD>(d, a, b);
    }
};

/* MXFP4 through E5M2, at twice the rate. One bit of mantissa holds any code, and a block's exponent
 * goes into a byte table. Tokens are E5M2 too, or E4M3 under an FP8 recipe. */
template <bool E4M3_TOKENS>
struct fp4_path_fp8 {
    static constexpr fp4_sm90_path PATH = FP4_SM90_FP8;
    static constexpr int VECTOR = 32, SPREAD = FP4_SM90_FP8_SPREAD;
    static constexpr bool HAS_WIDE_TOKENS = !E4M3_TOKENS;

    /* Magnitudes stay in their nibbles. Byte j has code j's sign in bit 3, and j + 4's in bit 7. */
    static FP4_DEVICE uint32_t arrange(uint32_t word)
    {
        const uint32_t early = fp4_lookup4(word, word >> 4, 0x5140);
        const uint32_t late = fp4_lookup4(word << 4, word, 0x7362);
        return (word & 0x77777777) | (early & 0x08080808) | (late & 0x80808080);
    }

    /* Only a block of zeros may lie where the table does not reach. */
    static FP4_DEVICE uint32_t store_scale(fp4_format, uint32_t byte, uint32_t top)
    {
        return min(max(SPREAD - int(top - byte), 0), SPREAD);
    }

    /* The table gives a code's value times 2^(stored scale - 13). */
    static FP4_DEVICE float factor(fp4_format, float, uint32_t top)
    {
        return fp4_from_e8m0(top) * (1.0f / (1 << (SPREAD - 13)));
    }

    /* Four magnitudes, one from each of the low nibbles of `codes`. */
    static FP4_DEVICE uint32_t magnitudes(uint32_t shift, uint32_t codes)
    {
        return fp4_lookup4(0x0A080400 + shift * 0x04040400, 0x12100E0C + shift * 0x04040404, codes);
    }

    static FP4_DEVICE void decode(const uint32_t *words, uint32_t scales, int which,
                                  fp4_scale_decoder, uint32_t *out)
    {
        const uint32_t shift = fp4_lookup4(scales, 0, 0x4440 + which);
#pragma unroll
        for (int i = 0; i < 4; i++, out += 2) {
            const uint32_t word = words[i], codes = word & 0x77777777;
            out[0] = magnitudes(shift, codes) | (word * FP4_TIMES_16 & 0x80808080);
            out[1] = magnitudes(shift, codes >> 16) | (word & 0x80808080);
        }
    }

    template <int WIDTH, int ADD>
    static FP4_DEVICE void wgmma(float *d, const uint32_t *a, uint64_t b)
    {
        if constexpr (E4M3_TOKENS)
            fp4_wgmma<WIDTH>::template e5m2_e4m3<ADD>(d, a, b);
        else
            fp4_wgmma<WIDTH>::template e5m2<ADD>(d, a, b);
    }
};

using fp4_path_e5m2 = fp4_path_fp8<false>;
using fp4_path_e4m3 = fp4_path_fp8<true>;

/* A thread's share of a unit, as it is stored: its first row's words, and then its second's. */
template <class Path>
struct fp4_share {
    uint32_t words[Path::VECTOR / 4], scales;

    static FP4_DEVICE int scales_at(int thread)
    {
        return FP4_SM90_CODE_BYTES(Path::PATH) + thread * 2;
    }
    static FP4_DEVICE int words_at(int i, int thread)
    {
        return (i * FP4_SM90_CONSUMERS + thread) * 16;
    }

    FP4_DEVICE void set(int i, uint4 v)
    {
        words[4 * i] = v.x, words[4 * i + 1] = v.y, words[4 * i + 2] = v.z, words[4 * i + 3] = v.w;
    }

    /* From shared memory. */
    FP4_DEVICE void load(uint32_t unit, int thread)
    {
        scales = fp4_shared_load2(unit + scales_at(thread));
#pragma unroll
        for (int i = 0; i < Path::VECTOR / 16; i++)
            set(i, fp4_shared_load16(unit + words_at(i, thread)));
    }

    /* From anywhere. */
    FP4_DEVICE void load(const uint8_t *unit, int thread)
    {
        scales = *reinterpret_cast<const uint16_t *>(unit + scales_at(thread));
#pragma unroll
        for (int i = 0; i < Path::VECTOR / 16; i++)
            set(i, *reinterpret_cast<const uint4 *>(unit + words_at(i, thread)));
    }

    FP4_DEVICE void store(uint8_t *unit, int thread) const
    {
        *reinterpret_cast<uint16_t *>(unit + scales_at(thread)) = uint16_t(scales);
#pragma unroll
        for (int i = 0; i < Path::VECTOR / 16; i++)
            *reinterpret_cast<uint4 *>(unit + words_at(i, thread)) =
                make_uint4(words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]);
    }
};

/* The column, within its n-block's, that the first of a consumer thread's two rows stands for. The
 * second is the next column, or in a dual GEMM the up side of the same one. */
FP4_DEVICE int fp4_own_column(int thread, int sides)
{
    return thread / 4 * (sides == 2 ? 1 : 2);
}

#endif
