/* The scaled MFMA for gfx942, which has no FP4: a lane decodes its block exactly to bf16, and the
 * 16-bit MFMA multiplies four values of it at a time. */
#ifndef FP4_KERNELS_GFX950_DECODE_H
#define FP4_KERNELS_GFX950_DECODE_H

#include "kernels/gfx950/instructions.h"

namespace gfx950
{

/* A block, with tables of the low and high bytes of its eight magnitudes. */
struct decoder {
    fp4_u32x4 codes;
    uint32_t low[2], high[2];

    FP4_DEVICE decoder(fp4_u32x4 block, uint32_t byte) : codes(block)
    {
        const float scale = byte == 0xFF ? NAN : fp4_from_e8m0(byte);
        const auto pair = [&](uint32_t code) {
            return pick_bytes(fp4_bits(fp4_from_e2m1(code + 1) * scale),
                              fp4_bits(fp4_from_e2m1(code) * scale), 0x07030602);
        };
#pragma unroll
        for (int i = 0; i < 2; i++) {
            low[i] = pick_bytes(pair(4 * i + 2), pair(4 * i), 0x05040100);
            high[i] = pick_bytes(pair(4 * i + 2), pair(4 * i), 0x07060302);
        }
    }

    /* The even or the odd codes of a word. Any order of K will do, if both operands have it. */
    FP4_DEVICE fp4_u32x2 four(int part) const
    {
        const uint32_t nibbles = codes[part / 2] >> part % 2 * 4, which = nibbles & 0x07070707;
        const uint32_t lows = pick_bytes(low[1], low[0], which);
        const uint32_t highs = pick_bytes(high[1], high[0], which) | (nibbles << 4 & 0x80808080);
        return fp4_u32x2{pick_bytes(highs, lows, 0x05010400), pick_bytes(highs, lows, 0x07030602)};
    }
};

/* As multiply_fragments(). Each fragment is summed alone, so that a long K has few roundings. */
FP4_DEVICE void multiply_decoded(fp4_f32x4 &sums, const decoder &a, const decoder &b)
{
    fp4_f32x4 own = {};
#pragma unroll
    for (int part = 0; part < 8; part++) multiply_bf16(own, a.four(part), b.four(part));
    sums += own;
}

} // namespace gfx950

#endif
