/* fp4_encode() for eight values at once, in a third of the instructions and to the same codes. It
 * is for devices with FMA; a test on the host holds the two together. */
#ifndef FP4_QUANT_QUICK_ENCODE_H
#define FP4_QUANT_QUICK_ENCODE_H

#include "quant/block.h"

/* Within these steps no remainder that matters, and no quotient of a non-zero value, underflows. */
FP4_HOST_DEVICE bool fp4_encodes_quickly(fp4_format format, float step)
{
    return format == FP4_MXFP4 || (step >= 0x1p-80f && step <= 0x1p15f);
}

/* Its last place is 1, so a sum with it is rounded to a whole number, which its low bits hold. */
#define FP4_ROUNDER 0x1.8p23f

/* |x| in steps, up to 7. One correction makes NVFP4's the correctly rounded quotient. */
FP4_HOST_DEVICE float fp4_quick_steps(fp4_format format, float x, float step, float inverse)
{
    const float y = fabsf(x) * inverse;
    return format == FP4_NVFP4 ? fminf(fmaf(fmaf(-y, step, fabsf(x)), inverse, y), 6) : y;
}

/* The E2M1 number nearest to `steps`, which is 0 to 6. A sum with `binade` times half of
 * FP4_ROUNDER has E2M1's last place. */
FP4_HOST_DEVICE float fp4_quick_value(float steps)
{
    const float binade = fmaxf(fp4_float(fp4_bits(steps) & 0x7F800000), 1);
    return fmaf(binade, -FP4_ROUNDER / 2, fmaf(binade, FP4_ROUNDER / 2, steps));
}

/* The bits of FP4_ROUNDER plus the code of |x|. E2M1's grid has three even stretches, so the code
 * is the least of three rounded lines. */
FP4_HOST_DEVICE uint32_t fp4_quick_magnitude(fp4_format format, float x, float step, float inverse)
{
    const float y = fp4_quick_steps(format, x, step, inverse);
    const uint32_t low = fp4_bits(fmaf(y, 2, FP4_ROUNDER)),
                   middle = fp4_bits(y + (FP4_ROUNDER + 2));
    const uint32_t high = fp4_bits(fmaf(y, 0.5f, FP4_ROUNDER + 4));
    const uint32_t lower = low < middle ? low : middle;
    return lower < high ? lower : high;
}

/* Four pairs of bf16, each with its first value in the low half, give a word whose lowest nibble is
 * the first code. `inverse` is 1 / step for NVFP4, and the step itself for MXFP4. */
FP4_HOST_DEVICE uint32_t fp4_encode_eight(fp4_format format, const uint32_t *pairs, float step,
                                          float inverse)
{
    uint32_t word = -fp4_bits(FP4_ROUNDER) * 0x11111111U, signs[2] = {0};
    for (int i = 0; i < 4; i++) {
        const uint32_t pair = pairs[i];
        word += fp4_quick_magnitude(format, fp4_float(pair << 16), step, inverse) << 8 * i;
        word += fp4_quick_magnitude(format, fp4_float(pair & 0xFFFF0000), step, inverse)
                << (8 * i + 4);
        const uint32_t not_zero = format == FP4_NVFP4 ? (pair & 0x7FFF7FFF) + 0x7FFF7FFF : ~0U;
        signs[i / 2] |= (pair & not_zero & 0x80008000) >> (i % 2 ? 0 : 8);
    }
    /* Each half of `signs` has its even values' in bits 7 and 15, and its odd ones' in 23 and 31.
     */
    const uint32_t even = (signs[0] & 0xFFFF) | signs[1] << 16;
    const uint32_t odd = signs[0] >> 16 | (signs[1] & 0xFFFF0000);
    return word | even >> 4 | odd;
}

#endif
