/* Conversions, against the formats' definitions worked out in float64. */
#include <criterion/criterion.h>

#include "io/source.h"
#include "quant/random.h"

static const double E2M1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};

static double e4m3_value(int byte)
{
    return byte < 8 ? ldexp(byte, -9) : ldexp(8 + byte % 8, byte / 8 - 10);
}

static double e2m1_value(int code)
{
    return E2M1[code];
}

static double fp16_value(int bits)
{
    return bits < 1024 ? ldexp(bits, -24) : ldexp(1024 + bits % 1024, bits / 1024 - 25);
}

static uint32_t to_fp16(float x)
{
    return fp4_to_fp16(x);
}

/* Each value, the tie above it, and the floats on both sides of the tie. */
static void check_rounding(double (*value)(int), uint32_t (*round_to)(float), uint32_t top)
{
    for (uint32_t code = 0; code < top; code++) {
        const float tie = (float)((value((int)code) + value((int)code + 1)) / 2);
        cr_assert_eq(round_to((float)value((int)code)), code);
        cr_assert_eq(round_to(nextafterf(tie, 0)), code);
        cr_assert_eq(round_to(tie), code + code % 2, "the tie above code %u", code);
        cr_assert_eq(round_to(nextafterf(tie, INFINITY)), code + 1);
    }
}

Test(numbers, e2m1_rounds_to_even_and_saturates)
{
    check_rounding(e2m1_value, fp4_to_e2m1_magnitude, 7);
    cr_expect_eq(fp4_to_e2m1_magnitude(-1e30f), 7);
    for (int code = 0; code < 16; code++) {
        cr_expect_eq(fabsf(fp4_from_e2m1(code)), E2M1[code % 8]);
        cr_expect_eq(signbit(fp4_from_e2m1(code)) != 0, code >= 8);
    }
}

Test(numbers, e4m3_rounds_to_even_and_never_gives_nan)
{
    check_rounding(e4m3_value, fp4_to_e4m3, 0x7E);
    cr_expect_eq(fp4_to_e4m3(INFINITY), 0x7E);
    for (int byte = 0; byte <= 0x7E; byte++) cr_expect_eq(fp4_from_e4m3(byte), e4m3_value(byte));
}

Test(numbers, fp16_rounds_to_even_and_overflows)
{
    check_rounding(fp16_value, to_fp16, FP4_FP16_INF);
    cr_expect_eq(fp4_to_fp16(-1e6f), 0xFC00);
    for (int bits = 0; bits < FP4_FP16_INF; bits++)
        cr_assert_eq(fp4_from_fp16(bits), fp16_value(bits));
    cr_expect(isnan(fp4_from_fp16(fp4_to_fp16(NAN))));
}

Test(numbers, e8m0_is_a_power_of_two_down_to_byte_0)
{
    for (int byte = 0; byte < 255; byte++) cr_expect_eq(fp4_from_e8m0(byte), ldexp(1, byte - 127));
}

Test(numbers, fp64_is_rounded_to_bf16_once)
{
    /* The third is just above a tie, and would be the tie itself after rounding to fp32. */
    double values[] = {1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-8 + 0x1p-40, -1e300};
    const fp4_bf16 wanted[] = {0x3F80, 0x3F82, 0x3F81, 0xFF80};
    fp4_bf16 got[4];
    fp4_stored_to_bf16(&(fp4_tensor){.stored = FP4_STORED_FP64}, values, 4, got);
    cr_expect_arr_eq(got, wanted, sizeof got);
}

Test(random, has_gaussian_moments_and_any_part_can_be_drawn_alone)
{
    enum { COUNT = 1 << 18, FIRST = 1001 };
    static fp4_bf16 all[COUNT];
    fp4_bf16 part[77];
    double moments[5] = {0};
    fp4_random_normal(7, 0, COUNT, all);
    fp4_random_normal(7, FIRST, 77, part);
    cr_expect_arr_eq(part, all + FIRST, sizeof part);
    for (int i = 0; i < COUNT; i++)
        for (int power = 1; power <= 4; power++)
            moments[power] += pow(fp4_from_bf16(all[i]), power) / COUNT;
    cr_expect_float_eq(moments[1], 0, 0.01);
    cr_expect_float_eq(moments[2], 1, 0.015);
    cr_expect_float_eq(moments[4], 3, 0.1);
}
