/* What the general quantizers do to a span of 32 neighbouring values, for C, CUDA and HIP. */
#ifndef FP4_QUANT_SPAN_H
#define FP4_QUANT_SPAN_H

#include "quant/metrics.h"
#include "quant/rules.h"

enum { FP4_SPAN = 32, FP4_MOST_HADAMARD = 128, FP4_TILE_ROWS = 16 };

/* The rotation by Sylvester's H / sqrt(h) is: begin, which has the butterfly for bit 1; one for
 * each further bit below h; end. Dividing by h first is exact, and keeps the sums finite. */
FP4_HOST_DEVICE void fp4_rotation_begin(float *x, int count, int h)
{
    const float part = 1 / (float)h;
    for (int i = 0; i < count; i += 2) {
        const float b = x[i + 1] * part;
        x[i + 1] = fp4_exact_product_plus(x[i], part, -b);
        x[i] = fp4_exact_product_plus(x[i], part, b);
    }
}

FP4_HOST_DEVICE void fp4_butterfly(float *x, int count, int bit)
{
    for (int i = 0; i < count; i++) {
        if (i & bit) continue;
        const float a = x[i], b = x[i + bit];
        x[i] = a + b;
        x[i + bit] = a - b;
    }
}

FP4_HOST_DEVICE void fp4_rotation_end(float *x, int count, int h)
{
    const float root = sqrtf((float)h), largest = fp4_from_bf16(FP4_BF16_INF - 1);
    for (int i = 0; i < count; i++) {
        const uint32_t bits = fp4_bits(fmaxf(fminf(x[i] * root, largest), -largest));
        x[i] = fp4_float((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000);
    }
}

FP4_HOST_DEVICE float fp4_largest(const float *x, int count)
{
    float amax = 0;
    for (int i = 0; i < count; i++) amax = fmaxf(amax, fabsf(x[i]));
    return amax;
}

FP4_HOST_DEVICE uint32_t fp4_stir(uint32_t state, uint32_t value)
{
    state = (state ^ value ^ state >> 16) * 0x7FEB352DU;
    state = (state ^ state >> 15) * 0x846CA68BU;
    return state ^ state >> 16;
}

FP4_HOST_DEVICE uint32_t fp4_round_code(float y, fp4_rounding rounding, uint32_t chance)
{
    const float size = fminf(fabsf(y), 6);
    /* E2M1's grid has three even stretches, so the code, before rounding, is the least of three
     * lines. */
    if (rounding == FP4_TO_EVEN || rounding == FP4_TO_EVEN_PLUS_ZERO) {
        const float code =
            fminf(fminf(fp4_exact_product_plus(size, 2, 0x1.8p23f), size + (0x1.8p23f + 2)),
                  fp4_exact_product_plus(size, 0.5f, 0x1.8p23f + 4));
        return (fp4_bits(code) & 7) | (rounding == FP4_TO_EVEN ? fp4_bits(y) >> 31 : y < 0) << 3;
    }
    const uint32_t below = (uint32_t)(size < 2   ? 2 * size
                                      : size < 4 ? floorf(size) + 2
                                      : size < 6 ? 6
                                                 : 7);
    const float low = fp4_from_e2m1(below), gap = below < 4 ? 0.5f : below < 6 ? 1 : 2;
    const float needed = rounding == FP4_TIES_DOWN ? 0.5f : (float)(chance >> 8) * 0x1p-24f;
    return (below + (size - low > needed * gap)) | (rounding == FP4_TIES_DOWN ? !(y > 0) : y < 0)
                                                       << 3;
}

/* Packs a block's codes, eight to a word. Chances come from the block's own values, so a row gets
 * the same codes wherever it stands. */
FP4_HOST_DEVICE void fp4_pack_block(const float *x, int count, fp4_choice choice, uint32_t *words)
{
    uint32_t state = 1;
    for (int i = 0; choice.rounding == FP4_AT_RANDOM && i < count; i++)
        state = fp4_stir(state, fp4_bits(x[i]));
    for (int i = 0; i < count; i++) {
        const float y = choice.divides ? x[i] / choice.step : x[i] * choice.step;
        const uint32_t code = fp4_round_code(y, choice.rounding, fp4_stir(state, i));
        words[i / 8] = (i % 8 ? words[i / 8] : 0) | code << i % 8 * 4;
    }
}

/* What a recipe that is not FP4 keeps of a value, before its scale. It is exact in bf16. */
FP4_HOST_DEVICE fp4_bf16 fp4_keep_wide(fp4_rule rule, float x, float scale)
{
    const float kept =
        rule == FP4_RULE_NONE ? x : copysignf(fp4_from_e4m3(fp4_to_e4m3(x / scale)), x);
    return (fp4_bf16)(fp4_bits(kept) >> 16);
}

/* Adds a block, whose quantized values are got[i] * unit, and can reach top * unit. */
FP4_HOST_DEVICE void fp4_add_block(fp4_errors *sum, const float *x, const float *got, int count,
                                   double unit, float top)
{
    bool had_any = false, has_any = false;
    for (int i = 0; i < count; i++) {
        fp4_errors_add(sum, x[i], got[i] * unit);
        sum->clipped +=
            fabsf(x[i]) > top * unit * (1 + 0x1p-20); /* past the scale's own rounding */
        had_any |= x[i] != 0;
        has_any |= got[i] * unit != 0;
    }
    sum->blocks++;
    sum->flushed += had_any && !has_any;
}

#endif
