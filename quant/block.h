/* The arithmetic of one block. Every quantizer on every device calls these functions, which is
 * why they all give the same bytes. docs/recipes.md states the same rules in words. */
#ifndef FP4_QUANT_BLOCK_H
#define FP4_QUANT_BLOCK_H

#include "quant/number.h"

/* Part of every fingerprint. Raise it when the same input would give other bytes. */
#define FP4_ARITHMETIC_VERSION 1

typedef enum { FP4_NVFP4, FP4_MXFP4, FP4_FORMAT_COUNT } fp4_format;

enum { FP4_NVFP4_BLOCK = 16, FP4_MXFP4_BLOCK = 32 };

FP4_HOST_DEVICE int fp4_block_size(fp4_format format)
{
    return format == FP4_NVFP4 ? FP4_NVFP4_BLOCK : FP4_MXFP4_BLOCK;
}

FP4_HOST_DEVICE int64_t fp4_row_blocks(fp4_format format, int64_t k)
{
    return fp4_ceil_div(k, fp4_block_size(format));
}

/* What every value of a tensor is multiplied by, given the tensor's largest magnitude. */
FP4_HOST_DEVICE float fp4_tensor_scale(fp4_format format, float amax)
{
    return format == FP4_NVFP4 && amax > 0 ? amax / (6.0f * 448.0f) : 1.0f;
}

/* ModelOpt's rule. The floor of 2^-9 keeps a faint block from getting a scale of zero. */
FP4_HOST_DEVICE uint32_t fp4_nvfp4_scale(float amax, float tensor_scale)
{
    const float wanted = amax / (6.0f * tensor_scale);
    const uint32_t byte = fp4_to_e4m3(wanted);
    return wanted == 0 ? 0x38 : byte + (byte == 0);
}

/* The "even" rule: the exponent goes up once the maximum's significand reaches 1.75. */
FP4_HOST_DEVICE uint32_t fp4_mxfp4_scale(float amax)
{
    const uint32_t exponent = (fp4_bits(amax) + (1U << 21)) >> 23;
    return exponent > 2 ? exponent - 2 : 0;
}

/* The scale byte of a block whose largest magnitude is `amax`. */
FP4_HOST_DEVICE uint32_t fp4_block_scale(fp4_format format, float amax, float tensor_scale)
{
    return format == FP4_NVFP4 ? fp4_nvfp4_scale(amax, tensor_scale) : fp4_mxfp4_scale(amax);
}

FP4_HOST_DEVICE float fp4_scale_value(fp4_format format, uint32_t byte)
{
    return format == FP4_NVFP4 ? fp4_from_e4m3(byte) : fp4_from_e8m0(byte);
}

/* What fp4_encode() needs of a block: NVFP4's divisor, or MXFP4's exact multiplier. */
FP4_HOST_DEVICE float fp4_block_step(fp4_format format, uint32_t byte, float tensor_scale)
{
    return format == FP4_NVFP4 ? fp4_from_e4m3(byte) * tensor_scale : fp4_from_e8m0(254 - byte);
}

/* An element's code. The formats differ at -0: NVFP4 gives it code 0, and MXFP4 code 8. */
FP4_HOST_DEVICE uint32_t fp4_encode(fp4_format format, float x, float step)
{
    const float y = format == FP4_NVFP4 ? x / step : x * step;
    const uint32_t sign = format == FP4_NVFP4 ? (uint32_t)(y < 0) : fp4_bits(y) >> 31;
    return sign << 3 | fp4_to_e2m1_magnitude(y);
}

/* The value that a code stands for, exactly. */
FP4_HOST_DEVICE double fp4_decode(fp4_format format, uint32_t code, uint32_t byte,
                                  float tensor_scale)
{
    return (double)fp4_from_e2m1(code) * fp4_scale_value(format, byte) * tensor_scale;
}

/* How many binades lie between the MXFP4 scales of two block maxima, given as bf16 bits. */
FP4_HOST_DEVICE uint32_t fp4_spread(uint32_t largest, uint32_t least)
{
    if (least > largest) return 0; /* no block counted */
    return fp4_mxfp4_scale(fp4_from_bf16(largest)) - fp4_mxfp4_scale(fp4_from_bf16(least));
}

/* Kernels multiply code times block scale, and leave this factor for after the sum. It is the
 * tensor scale, except that MXFP4's top binade is halved: it can round up to 2^128. */
FP4_HOST_DEVICE float fp4_late_factor(fp4_format format, float amax)
{
    return format == FP4_MXFP4 && amax >= 0x1p127f ? 2.0f : fp4_tensor_scale(format, amax);
}

/* The block scale that goes with fp4_late_factor(). Times any code it is exact in bf16. */
FP4_HOST_DEVICE float fp4_early_factor(fp4_format format, uint32_t byte, float late_factor)
{
    const float scale = fp4_scale_value(format, byte);
    return format == FP4_MXFP4 && late_factor > 1 ? 0.5f * scale : scale;
}

#endif
