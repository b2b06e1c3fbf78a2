/* Number formats and their conversions, written once for C, CUDA and HIP. Every rounding is to
 * nearest, ties to even. Build without FMA contraction and without fast-math. */
#ifndef FP4_QUANT_NUMBER_H
#define FP4_QUANT_NUMBER_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "quant/types.h"

#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif

#if defined(__CUDACC__) || defined(__HIP__)
#define FP4_HOST_DEVICE static inline __attribute__((always_inline)) __host__ __device__
#else
#define FP4_HOST_DEVICE static inline __attribute__((always_inline))
#endif

/* Far above any real tensor, and low enough that counts of bytes cannot overflow. */
#define FP4_MAX_ELEMENTS (INT64_C(1) << 44)

typedef uint16_t fp4_bf16;

enum {
    FP4_BF16_MAGNITUDE = 0x7FFF, /* magnitudes order as their bits do */
    FP4_BF16_INF = 0x7F80,
    FP4_FP16_INF = 0x7C00,
    FP4_FP32_INF = 0x7F800000,
};

FP4_HOST_DEVICE int64_t fp4_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

FP4_HOST_DEVICE int64_t fp4_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

FP4_HOST_DEVICE int64_t fp4_ceil_div(int64_t a, int64_t b)
{
    return (a + b - 1) / b;
}

FP4_HOST_DEVICE int64_t fp4_round_up(int64_t a, int64_t b)
{
    return fp4_ceil_div(a, b) * b;
}

FP4_HOST_DEVICE uint32_t fp4_bits(float x)
{
    uint32_t bits;
    __builtin_memcpy(&bits, &x, sizeof bits);
    return bits;
}

FP4_HOST_DEVICE float fp4_float(uint32_t bits)
{
    float x;
    __builtin_memcpy(&x, &bits, sizeof x);
    return x;
}

/* a * b + c where the product is exact, so that an FMA, which GPUs have, gives the same bits. */
FP4_HOST_DEVICE float fp4_exact_product_plus(float a, float b, float c)
{
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
    return fmaf(a, b, c);
#else
    return a * b + c;
#endif
}

/* The code of a magnitude, given as fp32 bits, in a format with `fraction` mantissa bits whose
 * smallest normal number is 2^`least`. Adding a power of two whose last place is the format's
 * step makes the adder do the rounding, with no branch. The caller bounds the magnitude. */
FP4_HOST_DEVICE uint32_t fp4_narrow(uint32_t magnitude, int fraction, int least)
{
    const uint32_t floor = (uint32_t)(127 + least) << 23, own = magnitude & FP4_FP32_INF;
    const uint32_t binade = own > floor ? own : floor;
    const uint32_t rounder = binade + ((uint32_t)(23 - fraction) << 23);
    const uint32_t steps = fp4_bits(fp4_float(magnitude) + fp4_float(rounder)) - rounder;
    return steps + ((binade - floor) >> (23 - fraction));
}

/* The inverse of fp4_narrow(). */
FP4_HOST_DEVICE float fp4_widen(uint32_t code, int fraction, int least)
{
    const float subnormal = (float)(int)code * fp4_float((uint32_t)(127 + least - fraction) << 23);
    const float normal = fp4_float((code << (23 - fraction)) + ((uint32_t)(126 + least) << 23));
    return code >> fraction ? normal : subnormal;
}

/* |x| as bits, at most `limit`. */
FP4_HOST_DEVICE uint32_t fp4_magnitude(float x, float limit)
{
    const uint32_t magnitude = fp4_bits(x) & 0x7FFFFFFF;
    return magnitude < fp4_bits(limit) ? magnitude : fp4_bits(limit);
}

FP4_HOST_DEVICE float fp4_from_bf16(uint32_t bits)
{
    return fp4_float(bits << 16);
}

FP4_HOST_DEVICE fp4_bf16 fp4_to_bf16(float x)
{
    const uint32_t bits = fp4_bits(x);
    if ((bits & 0x7FFFFFFF) > FP4_FP32_INF) return (fp4_bf16)(bits >> 16 | 0x40);
    return (fp4_bf16)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

FP4_HOST_DEVICE float fp4_from_fp16(uint32_t bits)
{
    const uint32_t code = bits & 0x7FFF;
    const uint32_t magnitude =
        code >= FP4_FP16_INF ? FP4_FP32_INF | code << 13 : fp4_bits(fp4_widen(code, 10, -14));
    return fp4_float(magnitude | (bits & 0x8000) << 16);
}

FP4_HOST_DEVICE uint16_t fp4_to_fp16(float x)
{
    if ((fp4_bits(x) & 0x7FFFFFFF) > FP4_FP32_INF) return 0x7FFF;
    const uint32_t code = fp4_narrow(fp4_magnitude(x, 65536.0f), 10, -14); /* 2^16 is Inf's code */
    return (uint16_t)(code | (fp4_bits(x) >> 16 & 0x8000));
}

/* E2M1: bit 3 is the sign, and codes 0 to 7 are 0, 0.5, 1, 1.5, 2, 3, 4 and 6. */
FP4_HOST_DEVICE float fp4_from_e2m1(uint32_t code)
{
    return fp4_float(fp4_bits(fp4_widen(code & 7, 1, 0)) | (code & 8) << 28);
}

/* The code of |x|, saturating at 6. */
FP4_HOST_DEVICE uint32_t fp4_to_e2m1_magnitude(float x)
{
    return fp4_narrow(fp4_magnitude(x, 6.0f), 1, 0);
}

/* E4M3, for scales only: neither negative nor NaN. */
FP4_HOST_DEVICE float fp4_from_e4m3(uint32_t byte)
{
    return fp4_widen(byte, 3, -6);
}

FP4_HOST_DEVICE uint32_t fp4_to_e4m3(float x)
{
    return fp4_narrow(fp4_magnitude(x, 448.0f), 3, -6);
}

/* E8M0: 2^(byte - 127). Byte 0 is a subnormal in fp32, not zero. */
FP4_HOST_DEVICE float fp4_from_e8m0(uint32_t byte)
{
    return fp4_float(byte ? byte << 23 : 1U << 22);
}

FP4_HOST_DEVICE int fp4_type_size(fp4_type type)
{
    return type == FP4_FP32 ? 4 : 2;
}

FP4_HOST_DEVICE float fp4_load(const void *array, int64_t index, fp4_type type)
{
    if (type == FP4_FP32) return ((const float *)array)[index];
    const uint16_t bits = ((const uint16_t *)array)[index];
    return type == FP4_BF16 ? fp4_from_bf16(bits) : fp4_from_fp16(bits);
}

FP4_HOST_DEVICE void fp4_store(void *array, int64_t index, fp4_type type, float x)
{
    if (type == FP4_FP32)
        ((float *)array)[index] = x;
    else
        ((uint16_t *)array)[index] = type == FP4_BF16 ? fp4_to_bf16(x) : fp4_to_fp16(x);
}

#endif
