/* From a token's values to what wgmma reads, a thread's vector at a time.
 *
 * Most sources take two passes over a row. The first finds its extremes, and the second encodes it
 * relative to them. What the tensor cores leave out is in the token's factor, which the epilogue
 * applies. A factor of NaN marks a token with NaN or Inf, and a negative one a wide token
 * (wide_tokens.h). Sources that need no first pass give such a token's vector NaN instead. */
#ifndef FP4_KERNELS_SM90_TOKENS_H
#define FP4_KERNELS_SM90_TOKENS_H

#include "kernels/converted.h"
#include "kernels/gpu/vector.h"
#include "kernels/sm90/formats.h"

enum class fp4_token_source {
    nvfp4, /* bf16, to be quantized by the plain recipe */
    mxfp4,
    fp8_token,
    values, /* bf16 to be taken as it is, also where a converter has made it of FP8 */
    nvfp4_codes,
    mxfp4_codes,
};

constexpr float FP4_WIDE_TOKEN_FACTOR = -0x1p16f;

/* MXFP4's factor is a power of two. This bit of it marks a token whose sums must not be chained. */
constexpr uint32_t FP4_UNCHAINED_MARK = 1;

/* What the first pass has found, and what follows from it. */
struct fp4_token_row {
    uint32_t top; /* MXFP4's largest scale byte */
    float scale;  /* NVFP4's tensor scale, or FP8's for the row */
    float factor;
    uint32_t flags;
};

/* fp4_quick_magnitude() for a pair of bf16, whose rounder is 128. Each code is in a low byte. */
FP4_DEVICE uint32_t fp4_mxfp4_magnitudes(uint32_t pair, uint32_t steps)
{
    const uint32_t y = fp4_mul_bf16x2(pair & 0x7FFF7FFF, steps);
    return fp4_min3_u16x2(fp4_fma_bf16x2(y, 0x40004000, 0x43004300),
                          fp4_fma_bf16x2(y, 0x3F803F80, 0x43024302),
                          fp4_fma_bf16x2(y, 0x3F003F00, 0x43044304));
}

/* Out of line, since only rows of extreme size need a true division. */
inline __device__ __noinline__ float fp4_divide_slowly(float x, float scale)
{
    return x / scale;
}

template <class Path, fp4_token_source SOURCE>
struct fp4_token_vector {
    using from = fp4_token_source;
    static constexpr int VECTOR = Path::VECTOR;
    static constexpr bool IS_CODES = SOURCE == from::nvfp4_codes || SOURCE == from::mxfp4_codes;
    static constexpr bool IS_NVFP4 = SOURCE == from::nvfp4 || SOURCE == from::nvfp4_codes;
    static constexpr bool IS_MXFP4 = SOURCE == from::mxfp4 || SOURCE == from::mxfp4_codes;
    static constexpr fp4_format FORMAT = IS_NVFP4 ? FP4_NVFP4 : FP4_MXFP4;
    static constexpr bool MAY_BE_WIDE = IS_MXFP4 && Path::PATH == FP4_SM90_FP8;

    static constexpr bool NEEDS_ROW = IS_MXFP4 || SOURCE == from::fp8_token;

    fp4_vector<VECTOR> values; /* or, of codes, their words and then their scale */

    FP4_DEVICE void load(const fp4_matrix &matrix, int64_t row, int64_t column)
    {
        if constexpr (IS_CODES) {
            const fp4_quantized_vector<FORMAT, VECTOR> own(matrix, row, column);
#pragma unroll
            for (int i = 0; i < VECTOR / 8; i++) values.pairs[i] = own.words[i];
            values.pairs[VECTOR / 8] = own.scale;
        } else {
            values.load(matrix, row, column);
        }
    }

    /* Its block's largest magnitude, as bf16 bits. All of a warp must call this, and encode(). */
    FP4_DEVICE uint32_t amax() const
    {
        if constexpr (!IS_CODES)
            return values.template block_amax < IS_MXFP4 ? FP4_MXFP4_BLOCK : VECTOR > ();
        uint32_t any = 0;
#pragma unroll
        for (int i = 0; i < VECTOR / 8; i++) any |= values.pairs[i] & 0x77777777;
        return any ? min((values.pairs[VECTOR / 8] + 2) << 7, uint32_t{FP4_BF16_INF - 1}) : 0;
    }

    /* `factor` is the row's if a converter has seen it, and otherwise NVFP4's tensor scale or 1. */
    static FP4_DEVICE fp4_token_row conclude(fp4_extremes found, float factor)
    {
        const float amax = fp4_from_bf16(found.largest);
        fp4_token_row row = {fp4_mxfp4_scale(amax), factor, factor};
        const bool wide = MAY_BE_WIDE && found.range().spread > FP4_SM90_FP8_SPREAD;
        if (SOURCE == from::fp8_token) row.factor = row.scale = fp4_token_scale(amax);
        if (IS_NVFP4 || IS_MXFP4) row.factor = Path::factor(FORMAT, factor, row.top);
        if (wide) row.factor = FP4_WIDE_TOKEN_FACTOR;
        /* These two keep their own size in the sums, where fp32's range must hold them. */
        if ((SOURCE == from::values || wide) && amax != 0 && !(amax > 0x1p-100f && amax < 0x1p100f))
            row.flags = FP4_FLAG_EXTREME;
        if (found.largest >= FP4_BF16_INF || isnan(factor))
            row.factor = NAN, row.flags = FP4_FLAG_NOT_FINITE;
        return row;
    }

    FP4_DEVICE fp4_quantized_vector<FORMAT, VECTOR> quantized(const fp4_token_row &row) const
    {
        if constexpr (IS_CODES)
            return {values.pairs, values.pairs[VECTOR / 8]};
        else
            return {values, row.scale};
    }

    FP4_DEVICE void encode(const fp4_token_row &row, uint32_t (&out)[8]) const
    {
        if constexpr (!IS_NVFP4 && !IS_MXFP4)
            encode_unblocked(row, out);
        else if constexpr (SOURCE == from::nvfp4)
            encode_as_fp16(row, out);
        else if constexpr (Path::PATH != FP4_SM90_FP8)
            encode_in_16_bits(row, out);
        else if (row.factor < 0)
            keep_codes(row, out);
        else
            encode_as_e5m2(row, out);
    }

    /* For a source that needs no first pass. It gives the flags, and the row's factor. */
    FP4_DEVICE fp4_token_row encode_alone(float factor, uint32_t (&out)[8]) const
    {
        fp4_extremes own;
        own.add(amax());
        fp4_token_row row = conclude(own, factor);
        encode(row, out);
        if (isnan(row.factor)) out[0] = 0x7FFF7FFF; /* NaN in all four types */
        row.factor = IS_NVFP4 ? Path::factor(FORMAT, factor, 0) : factor;
        return row;
    }

    FP4_DEVICE void encode_in_16_bits(const fp4_token_row &row, uint32_t (&out)[8]) const
    {
        const auto own = quantized(row);
        const uint32_t scale = Path::store_scale(FORMAT, own.scale, row.top);
#pragma unroll
        for (int i = 0; i < 8; i++) out[i] = Path::token_pair(own.words[i / 4], i % 4, scale);
    }

    /* The same values as encode_in_16_bits() gives, in two thirds of the instructions. */
    FP4_DEVICE void encode_as_fp16(const fp4_token_row &row, uint32_t (&out)[8]) const
    {
        const uint32_t byte = fp4_nvfp4_scale(fp4_from_bf16(amax()), row.scale);
        const float step = fp4_block_step(FORMAT, byte, row.scale), inverse = 1 / step;
        const float scale = fp4_from_e4m3(byte) / Path::factor(FORMAT, 1, 0);
        if (!fp4_encodes_quickly(FORMAT, step)) return encode_in_16_bits(row, out);
        const auto value = [&](int i) {
            return fp4_quick_value(fp4_quick_steps(FORMAT, values[i], step, inverse));
        };
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const uint32_t pair = fp4_pack_pair(FP4_FP16, value(2 * i), value(2 * i + 1));
            out[i] = fp4_mul_fp16x2(pair | (values.pairs[i] & 0x80008000),
                                    fp4_pack_pair(FP4_FP16, scale, scale));
        }
    }

    /* From bf16, the codes are not packed on the way: small GEMMs wait for this. */
    FP4_DEVICE void encode_as_e5m2(const fp4_token_row &row, uint32_t (&out)[8]) const
    {
        const uint32_t byte = IS_CODES ? values.pairs[4] : fp4_mxfp4_scale(fp4_from_bf16(amax()));
        const uint32_t shift = Path::store_scale(FORMAT, byte, row.top);
        if constexpr (IS_CODES) {
            uint32_t words[4];
#pragma unroll
            for (int i = 0; i < 4; i++) words[i] = Path::arrange(values.pairs[i]);
            return Path::decode(words, shift, 0, {}, out);
        }
        const uint32_t steps = (fp4_bits(fp4_block_step(FP4_MXFP4, byte, 1)) >> 16) * 0x10001;
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const uint32_t a = values.pairs[2 * i], b = values.pairs[2 * i + 1];
            const uint32_t codes =
                fp4_lookup4(fp4_mxfp4_magnitudes(a, steps), fp4_mxfp4_magnitudes(b, steps), 0x6240);
            out[i] = Path::magnitudes(shift, codes | codes >> 12) |
                     (fp4_lookup4(a, b, 0x7531) & 0x80808080);
        }
    }

    /* A wide token has its block's stored words and its scale byte in place of values. */
    FP4_DEVICE void keep_codes(const fp4_token_row &row, uint32_t (&out)[8]) const
    {
        const auto own = quantized(row);
#pragma unroll
        for (int i = 0; i < 4; i++) out[i] = Path::arrange(own.words[i]), out[4 + i] = own.scale;
    }

    FP4_DEVICE void encode_unblocked(const fp4_token_row &row, uint32_t (&out)[8]) const
    {
        if constexpr (Path::PATH == FP4_SM90_BF16 && SOURCE == from::values) {
#pragma unroll
            for (int i = 0; i < 8; i++) out[i] = values.pairs[i];
            return;
        }
        const float inverse = 1 / row.scale;
        const bool quick = row.scale >= 0x1p-80f && row.scale <= 0x1p80f;
#pragma unroll
        for (int i = 0; i < VECTOR / 4; i++) {
            float y[4];
#pragma unroll
            for (int j = 0; j < 4; j++) {
                /* One correction makes the quotient the correctly rounded one. */
                const float x = values[4 * i + j], guess = x * inverse;
                y[j] =
                    SOURCE == from::values ? x : fmaf(fmaf(-guess, row.scale, x), inverse, guess);
            }
            if (SOURCE != from::values && !quick)
#pragma unroll
                for (int j = 0; j < 4; j++) y[j] = fp4_divide_slowly(values[4 * i + j], row.scale);
            store_e4m3(y, i, out);
        }
    }

    /* E4M3's bits, put at the bottom of bf16's exponent, read as its value times 2^-120. */
    static FP4_DEVICE void store_e4m3(const float *y, int i, uint32_t (&out)[8])
    {
        const uint32_t bytes = fp4_to_e4m3x4(y);
        if constexpr (Path::PATH == FP4_SM90_FP8) {
            out[i] = bytes;
        } else {
#pragma unroll
            for (int half = 0; half < 2; half++) {
                const uint32_t pair = fp4_lookup4(bytes, 0, half ? 0x4342 : 0x4140);
                out[2 * i + half] =
                    fp4_mul_bf16x2((pair << 8 & 0x80008000) | (pair << 4 & 0x07F007F0), 0x7B807B80);
            }
        }
    }
};

/* One token's line of one k-block, which four neighbouring threads hold. wgmma wants register i of
 * thread q as word q of the line's 16-byte chunk i. */
struct fp4_token_line {
    uint32_t registers[8];

    /* Two rounds of swaps leave thread q with chunks q and q + 4. All of a warp must call it. */
    FP4_DEVICE void transpose()
    {
#pragma unroll
        for (int mask = 1; mask <= 2; mask *= 2) {
            const bool second = threadIdx.x & mask;
#pragma unroll
            for (int i = 0; i < 8; i++) {
                if (i & mask) continue;
                uint32_t &low = registers[i], &high = registers[i + mask];
                const uint32_t got = fp4_shuffle_xor(second ? low : high, mask);
                low = second ? got : low;
                high = second ? high : got;
            }
        }
    }

    /* `phase` is the token's place in its tile, modulo 8, by which the chunks are swizzled. */
    FP4_DEVICE void store(uint8_t *line, int phase) const
    {
        const uint32_t *r = registers;
        auto *chunks = reinterpret_cast<uint4 *>(line);
        chunks[threadIdx.x % 4 ^ phase] = make_uint4(r[0], r[1], r[2], r[3]);
        chunks[threadIdx.x % 4 ^ phase ^ 4] = make_uint4(r[4], r[5], r[6], r[7]);
    }
};

#endif
