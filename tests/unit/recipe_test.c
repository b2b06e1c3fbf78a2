/* The reference quantizer against literal bytes. The conformance test holds every device to it. */
#include <criterion/criterion.h>

#include "quant/quick_encode.h"
#include "quant/random.h"
#include "quant/reference.h"

typedef struct {
    uint8_t codes[16], scales[2];
    double values[32];
} quantized;

static quantized quantize(fp4_format format, const float x[32])
{
    fp4_bf16 row[32];
    quantized out = {0};
    for (int i = 0; i < 32; i++) row[i] = fp4_to_bf16(x[i]);
    const float amax = fp4_reference_amax(row, 32);
    fp4_reference_quantize(format, row, 32, amax, out.codes, out.scales);
    fp4_reference_round(format, row, 32, amax, out.values);
    return out;
}

Test(mxfp4, puts_the_first_value_in_the_low_nibble)
{
    const quantized got = quantize(FP4_MXFP4, (float[32]){0.5f, 1, 1.5f, 2, 3, 4, 6, -6});
    cr_expect_arr_eq(got.codes, ((uint8_t[]){0x21, 0x43, 0x65, 0xF7, 0}), 5);
    cr_expect_eq(got.scales[0], 127);
}

Test(mxfp4, raises_the_scale_at_a_significand_of_1_75)
{
    const quantized below = quantize(FP4_MXFP4, (float[32]){6.5f}),
                    at = quantize(FP4_MXFP4, (float[32]){7});
    cr_expect(below.scales[0] == 127 && below.values[0] == 6);
    cr_expect(at.scales[0] == 128 && at.values[0] == 8);
}

Test(mxfp4, rounds_ties_to_even)
{
    const quantized got =
        quantize(FP4_MXFP4, (float[32]){0.25f, 0.75f, 1.25f, 1.75f, 2.5f, 3.5f, 5});
    cr_expect_arr_eq(got.values, ((double[]){0, 1, 1, 2, 2, 4, 4}), 7 * sizeof(double));
}

Test(mxfp4, gives_a_zero_block_byte_0)
{
    const quantized got = quantize(FP4_MXFP4, (float[32]){0});
    cr_expect(got.scales[0] == 0 && got.values[0] == 0);
}

Test(nvfp4, keeps_a_faint_block_at_the_least_scale)
{
    const quantized got = quantize(FP4_NVFP4, (float[32]){[0] = 2688, [16] = 0x1p-8f});
    cr_expect_arr_eq(got.scales, ((uint8_t[]){0x7E, 0x01}), 2);
    cr_expect(got.values[0] == 2688 && got.values[16] == 0x1p-8);
}

Test(nvfp4, has_a_tensor_scale_of_1_for_zeros)
{
    const quantized got = quantize(FP4_NVFP4, (float[32]){0});
    cr_expect_eq(fp4_tensor_scale(FP4_NVFP4, 0), 1);
    cr_expect(got.scales[0] == 0x38 && got.values[0] == 0);
}

Test(recipes, give_no_nan_for_any_finite_maximum)
{
    for (uint32_t bits = 1; bits < FP4_BF16_INF; bits++)
        for (fp4_format format = 0; format < FP4_FORMAT_COUNT; format++) {
            const float x = fp4_from_bf16(bits);
            const quantized got = quantize(format, (float[32]){[0] = x, [17] = -x / 4096});
            cr_assert_lt(got.scales[0], format == FP4_NVFP4 ? 0x7F : 0xFF);
            cr_assert(isfinite(got.values[17]) && got.values[1] == 0, "maximum %a", x);
            if (x >= 0x1p-126f) cr_assert_float_eq(got.values[0], x, 0.25 * x, "maximum %a", x);
        }
}

/* Values on both sides of each rounding boundary, where a quotient's last place decides. */
static bool quick_codes_agree(fp4_format format, float step, uint64_t signs)
{
    static const float boundaries[] = {0, 0.25f, 0.75f, 1.25f, 1.75f, 2.5f, 3.5f, 5};
    const float inverse = format == FP4_NVFP4 ? 1 / step : step;
    for (int nudge = -1; nudge <= 1; nudge++) {
        uint32_t pairs[4] = {0}, wanted = 0;
        for (int i = 0; i < 8; i++, signs >>= 1) {
            const float x = format == FP4_NVFP4 ? boundaries[i] * step : boundaries[i] / step;
            const uint32_t bits = (uint32_t)fp4_max(fp4_to_bf16(x) + nudge, 0) | (signs & 1) << 15;
            pairs[i / 2] |= bits << i % 2 * 16;
            const uint32_t code = fp4_encode(format, fp4_from_bf16(bits), step);
            const float steps = fp4_quick_steps(format, fp4_from_bf16(bits), step, inverse);
            if (format == FP4_NVFP4 && fp4_quick_value(steps) != fp4_from_e2m1(code & 7))
                return false;
            wanted |= code << 4 * i;
        }
        if (fp4_encode_eight(format, pairs, step, inverse) != wanted) return false;
    }
    return true;
}

Test(recipes, the_quick_encoder_gives_the_same_codes)
{
    int wrong = 0;
    for (uint32_t fraction = 0; fraction < 1U << 23; fraction += 7) {
        const uint64_t drawn = fp4_random_bits(1, fraction);
        const float step = fp4_float((127 - 80 + (uint32_t)(drawn >> 32) % 95) << 23 | fraction);
        wrong +=
            !fp4_encodes_quickly(FP4_NVFP4, step) || !quick_codes_agree(FP4_NVFP4, step, drawn);
    }
    for (uint32_t byte = 0; byte <= 252; byte++)
        wrong += !quick_codes_agree(FP4_MXFP4, fp4_block_step(FP4_MXFP4, byte, 1),
                                    fp4_random_bits(2, byte));
    cr_expect_eq(wrong, 0);
}

Test(reference, activations_have_their_published_values)
{
    cr_expect_float_eq(fp4_reference_gated(FP4_SILU, 1, 1), 0.7310585786300049, 1e-15);
    cr_expect_float_eq(fp4_reference_gated(FP4_GELU_TANH, 1, 1), 0.8411919906082768, 1e-15);
}
