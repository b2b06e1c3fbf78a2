/* Every built-in recipe's way to choose scales, for C, CUDA and HIP. A new scale rule is a function
 * here and a row in FP4_RECIPES. Each keeps one order of fp32 operations, since the last bit of a
 * quotient can change a code. docs/recipes.md states them in words. */
#ifndef FP4_QUANT_RULES_H
#define FP4_QUANT_RULES_H

#include <float.h>

#include "quant/block.h"

/* Values are multiplied by `decode`. `encode` is about its inverse; libraries derive either first.
 */
typedef struct {
    float decode, encode;
} fp4_tensor_scales;

typedef enum {
    FP4_TO_EVEN,           /* with the sign bit copied */
    FP4_TO_EVEN_PLUS_ZERO, /* likewise, but -0 gets code 0 */
    FP4_TIES_DOWN,         /* ties go toward zero, and any zero gets code 8 */
    FP4_AT_RANDOM,
} fp4_rounding;

/* A block's scale byte, and how a value becomes a code: x / step, or x * step, rounded. */
typedef struct {
    uint32_t byte;
    float step;
    bool divides;
    fp4_rounding rounding;
} fp4_choice;

/* What a rule chooses from: the values of a block or a tile, and their largest magnitude. */
typedef struct {
    const float *x;
    int count;
    float amax;
    fp4_tensor_scales tensor;
} fp4_block;

FP4_HOST_DEVICE fp4_choice fp4_choose(uint32_t byte, float step, bool divides,
                                      fp4_rounding rounding)
{
    const fp4_choice choice = {byte, fminf(step, FLT_MAX), divides, rounding}; /* 0 * Inf is NaN */
    return choice;
}

/* Tensor scales, from the tensor's largest magnitude and what that is to become. */

FP4_HOST_DEVICE fp4_tensor_scales fp4_decode_first(float amax, float top)
{
    const float decode = amax > 0 ? amax / top : 1;
    const fp4_tensor_scales scales = {decode, fminf(1 / decode, FLT_MAX)};
    return scales;
}

FP4_HOST_DEVICE fp4_tensor_scales fp4_encode_first(float amax, float top)
{
    const float encode = amax > 0 ? fminf(top / amax, FLT_MAX) : 1;
    const fp4_tensor_scales scales = {1 / encode, encode};
    return scales;
}

FP4_HOST_DEVICE float fp4_in_bf16(float x)
{
    return fp4_from_bf16(fp4_to_bf16(x));
}

/* As compressed-tensors finds it for a bf16 tensor: by a reciprocal, and 1 if it overflows. */
FP4_HOST_DEVICE fp4_tensor_scales fp4_encode_in_bf16(float amax, float top)
{
    const float wanted = fp4_in_bf16(fp4_in_bf16(1 / fmaxf(amax, FLT_MIN)) * top);
    const float encode = wanted <= FLT_MAX ? wanted : 1;
    const fp4_tensor_scales scales = {1 / encode, encode};
    return scales;
}

FP4_HOST_DEVICE fp4_tensor_scales fp4_unscaled(float amax, float top)
{
    return fp4_decode_first(0, top);
}

/* The block's squared error under a choice, in units of about amax squared so that it cannot
 * overflow. `unit` is what code 2, the value 1, stands for. */
FP4_HOST_DEVICE float fp4_squared_error(fp4_block block, fp4_choice choice, float unit)
{
    const float norm = fp4_from_e8m0(254 - (fp4_bits(block.amax) >> 23));
    float sum = 0;
    unit *= norm;
    for (int i = 0; i < block.count; i++) {
        const float x = fabsf(block.x[i]),
                    y = fminf(choice.divides ? x / choice.step : x * choice.step, 6);
        const float binade = fmaxf(fp4_float(fp4_bits(y) & FP4_FP32_INF), 1);
        const float rounded =
            fp4_exact_product_plus(binade, -0x1p22f, fp4_exact_product_plus(binade, 0x1p22f, y));
        const float error = rounded * unit - x * norm;
        sum += error * error;
    }
    return sum;
}

/* MXFP4 */

FP4_HOST_DEVICE fp4_choice fp4_mx_choice(uint32_t byte, fp4_rounding rounding)
{
    return fp4_choose(byte, fp4_block_step(FP4_MXFP4, byte, 1), false, rounding);
}

/* The exponent goes up by one if adding `bump` to the maximum's bits carries into it. */
FP4_HOST_DEVICE uint32_t fp4_mx_byte(float amax, uint32_t bump)
{
    const uint32_t exponent = (fp4_bits(amax) + bump) >> 23;
    return exponent > 2 ? exponent - 2 : 0;
}

FP4_HOST_DEVICE fp4_choice fp4_mx_even(fp4_block block)
{
    return fp4_mx_choice(fp4_mxfp4_scale(block.amax), FP4_TO_EVEN);
}

FP4_HOST_DEVICE fp4_choice fp4_mx_floor(fp4_block block)
{
    return fp4_mx_choice(fp4_mx_byte(block.amax, 0), FP4_TO_EVEN);
}

FP4_HOST_DEVICE fp4_choice fp4_mx_rceil(fp4_block block)
{
    return fp4_mx_choice(fp4_mx_byte(block.amax, (1U << 22) - 1), FP4_TO_EVEN);
}

FP4_HOST_DEVICE fp4_choice fp4_mx_ceil(fp4_block block)
{
    return fp4_mx_choice(fp4_mx_byte(block.amax, (1U << 23) - 1), FP4_TO_EVEN);
}

FP4_HOST_DEVICE fp4_choice fp4_mx_modelopt(fp4_block block)
{
    return fp4_mx_choice(fp4_mx_rceil(block).byte, FP4_TIES_DOWN);
}

/* torchao's default. It divides by no less than 2^-126, though byte 0 stands for half that. */
FP4_HOST_DEVICE fp4_choice fp4_mx_torchao(fp4_block block)
{
    const fp4_choice choice = fp4_mx_floor(block);
    return fp4_choose(choice.byte, fminf(choice.step, 0x1p126f), false, FP4_TO_EVEN);
}

FP4_HOST_DEVICE fp4_choice fp4_mx_compressed_tensors(fp4_block block)
{
    return fp4_mx_choice(fp4_mxfp4_scale(block.amax), FP4_TO_EVEN_PLUS_ZERO);
}

/* NVFP4 */

FP4_HOST_DEVICE fp4_choice fp4_nv_choice(uint32_t byte, fp4_tensor_scales tensor)
{
    return fp4_choose(byte, fp4_block_step(FP4_NVFP4, byte, tensor.decode), true,
                      FP4_TO_EVEN_PLUS_ZERO);
}

FP4_HOST_DEVICE fp4_choice fp4_nv_modelopt(fp4_block block)
{
    return fp4_nv_choice(fp4_nvfp4_scale(block.amax, block.tensor.decode), block.tensor);
}

FP4_HOST_DEVICE fp4_choice fp4_nv_torchao(fp4_block block)
{
    const uint32_t byte = fp4_to_e4m3(fmaxf(block.amax / 6 / block.tensor.decode, 0x1p-6f));
    return fp4_choose(byte, block.tensor.encode / fp4_from_e4m3(byte), false, FP4_TO_EVEN);
}

FP4_HOST_DEVICE fp4_choice fp4_nv_transformer_engine(fp4_block block)
{
    const uint32_t byte = fp4_to_e4m3(block.amax * (block.tensor.encode * (1.0f / 6)));
    return fp4_choose(byte, 1 / (fp4_from_e4m3(byte) * block.tensor.decode), false, FP4_TO_EVEN);
}

FP4_HOST_DEVICE fp4_choice fp4_nv_compressed_tensors(fp4_block block)
{
    const uint32_t wanted = fp4_to_e4m3(block.tensor.encode * fp4_in_bf16(block.amax / 6));
    const uint32_t byte = wanted ? wanted : 0x20;
    return fp4_choose(byte, fp4_from_e4m3(byte) / block.tensor.encode, true, FP4_TO_EVEN_PLUS_ZERO);
}

FP4_HOST_DEVICE fp4_choice fp4_4over6_candidate(fp4_block block, float wanted, float *error)
{
    const uint32_t byte = fp4_to_e4m3(wanted);
    const float unit = block.tensor.decode * fp4_from_e4m3(byte);
    const fp4_choice choice = fp4_choose(byte, byte ? 1 / unit : 0, false, FP4_TO_EVEN);
    *error = fp4_squared_error(block, choice, unit);
    return choice;
}

/* The block's maximum becomes 6 or, if that is strictly better, 4. */
FP4_HOST_DEVICE fp4_choice fp4_nv_4over6(fp4_block block)
{
    const float wanted = block.amax / 6 * block.tensor.encode;
    float six_error, four_error;
    const fp4_choice six = fp4_4over6_candidate(block, wanted, &six_error);
    const fp4_choice four = fp4_4over6_candidate(block, wanted * 1.5f, &four_error);
    const bool better = four_error < six_error;
    return fp4_choose(better ? four.byte : six.byte, better ? four.step : six.step, false,
                      FP4_TO_EVEN);
}

/* The scale is 17/16 larger, so that its own rounding clips nothing and the mean stays true. */
FP4_HOST_DEVICE fp4_choice fp4_nv_stochastic(fp4_block block)
{
    fp4_choice choice = fp4_nv_choice(
        fp4_nvfp4_scale(block.amax * (17.0f / 16), block.tensor.decode), block.tensor);
    choice.rounding = FP4_AT_RANDOM;
    return choice;
}

/* Searches */

FP4_HOST_DEVICE fp4_choice fp4_choice_of(fp4_format format, uint32_t byte, fp4_tensor_scales tensor)
{
    return format == FP4_NVFP4 ? fp4_nv_choice(byte, tensor) : fp4_mx_choice(byte, FP4_TO_EVEN);
}

FP4_HOST_DEVICE float fp4_error_of(fp4_format format, fp4_block block, int byte)
{
    const float unit = fp4_scale_value(format, byte) * block.tensor.decode;
    return fp4_squared_error(block, fp4_choice_of(format, byte, block.tensor), unit);
}

/* The byte of least error; a tie keeps the base rule's. Under a third of the base scale, clipping
 * the maximum alone costs more than any rounding can, and over twice it no finer grid is lost. */
FP4_HOST_DEVICE fp4_choice fp4_search(fp4_format format, fp4_block block)
{
    const bool nv = format == FP4_NVFP4;
    const int base = (int)fp4_block_scale(format, block.amax, block.tensor.decode);
    const int first = (int)fp4_max(base - (nv ? 16 : 2), nv),
              last = (int)fp4_min(base + (nv ? 8 : 1), nv ? 0x7E : 253);
    int best = base;
    float least = fp4_error_of(format, block, base);
    for (int byte = first; byte <= last; byte++) {
        const float error = fp4_error_of(format, block, byte);
        if (error < least) best = byte, least = error;
    }
    return fp4_choice_of(format, best, block.tensor);
}

FP4_HOST_DEVICE fp4_choice fp4_mx_mse(fp4_block block)
{
    return fp4_search(FP4_MXFP4, block);
}

FP4_HOST_DEVICE fp4_choice fp4_nv_mse(fp4_block block)
{
    return fp4_search(FP4_NVFP4, block);
}

/* The plain recipes come first, in the order of fp4_format. `rows` share a block's scale; since
 * that is for weights only, such a row names another for inputs. */
/* clang-format off */
#define FP4_RECIPES(ROW)                                                                           \
    /*  rule, name, format, rows, rule for inputs, tensor scale and its top, block scale */        \
    ROW(NV, "nvfp4", FP4_NVFP4, 1, NV, fp4_decode_first, 2688, fp4_nv_modelopt)                    \
    ROW(MX, "mxfp4", FP4_MXFP4, 1, MX, fp4_unscaled, 1, fp4_mx_even)                               \
    ROW(FLOOR, "mxfp4-floor", FP4_MXFP4, 1, FLOOR, fp4_unscaled, 1, fp4_mx_floor)                  \
    ROW(RCEIL, "mxfp4-rceil", FP4_MXFP4, 1, RCEIL, fp4_unscaled, 1, fp4_mx_rceil)                  \
    ROW(CEIL, "mxfp4-ceil", FP4_MXFP4, 1, CEIL, fp4_unscaled, 1, fp4_mx_ceil)                      \
    ROW(MX_MSE, "mxfp4-mse", FP4_MXFP4, 1, MX_MSE, fp4_unscaled, 1, fp4_mx_mse)                    \
    ROW(MX_MO, "mxfp4-modelopt", FP4_MXFP4, 1, MX_MO, fp4_unscaled, 1, fp4_mx_modelopt)            \
    ROW(MX_AO, "mxfp4-torchao", FP4_MXFP4, 1, MX_AO, fp4_unscaled, 1, fp4_mx_torchao)              \
    ROW(MX_CT, "mxfp4-compressed-tensors", FP4_MXFP4, 1, MX_CT, fp4_unscaled, 1,                   \
        fp4_mx_compressed_tensors)                                                                 \
    ROW(AO, "nvfp4-torchao", FP4_NVFP4, 1, AO, fp4_decode_first, 2688, fp4_nv_torchao)             \
    ROW(TE, "nvfp4-transformer-engine", FP4_NVFP4, 1, TE, fp4_encode_first, 2688,                  \
        fp4_nv_transformer_engine)                                                                 \
    ROW(CT, "nvfp4-compressed-tensors", FP4_NVFP4, 1, CT, fp4_encode_in_bf16, 2688,                \
        fp4_nv_compressed_tensors)                                                                 \
    ROW(FOUR, "nvfp4-4over6", FP4_NVFP4, 1, FOUR, fp4_encode_first, 1536, fp4_nv_4over6)           \
    ROW(TILE, "nvfp4-2d", FP4_NVFP4, 16, NV, fp4_decode_first, 2688, fp4_nv_modelopt)              \
    ROW(TILE_FOUR, "nvfp4-2d-4over6", FP4_NVFP4, 16, FOUR, fp4_encode_first, 1536, fp4_nv_4over6)  \
    ROW(RANDOM, "nvfp4-stochastic", FP4_NVFP4, 1, RANDOM, fp4_decode_first, 2688 * 16 / 17.0f,     \
        fp4_nv_stochastic)                                                                         \
    ROW(NV_MSE, "nvfp4-mse", FP4_NVFP4, 1, NV_MSE, fp4_decode_first, 2688, fp4_nv_mse)
/* clang-format on */

#define FP4_RULE_NAME(rule, ...) FP4_RULE_##rule,
/* The last three are not FP4: their values are kept as bf16. */
typedef enum {
    FP4_RECIPES(FP4_RULE_NAME) FP4_RULE_FP8,
    FP4_RULE_FP8_TOKEN,
    FP4_RULE_NONE
} fp4_rule;

FP4_HOST_DEVICE bool fp4_rule_is_fp4(fp4_rule rule)
{
    return rule < FP4_RULE_FP8;
}

/* Whether it is its format's plain recipe, for which kernels have their own quantizers. */
FP4_HOST_DEVICE bool fp4_rule_is_plain(fp4_rule rule)
{
    return (int)rule < FP4_FORMAT_COUNT;
}

/* All that follows from a matrix's largest magnitude. */
typedef struct {
    float amax;
    fp4_tensor_scales tensor;
    float factor; /* that sums are multiplied by; see fp4_late_factor() */
} fp4_scaling;

FP4_HOST_DEVICE fp4_scaling fp4_scaling_of(fp4_rule rule, float amax)
{
    fp4_scaling scaling = {amax, fp4_decode_first(rule == FP4_RULE_FP8 ? amax : 0, 448), 0};
    bool is_mxfp4 = false;
#define FP4_SCALING_IF(own, name, format, rows, for_inputs, tensor_scales, top, choose)            \
    if (rule == FP4_RULE_##own)                                                                    \
        scaling.tensor = tensor_scales(amax, top), is_mxfp4 = (format) == FP4_MXFP4;
    FP4_RECIPES(FP4_SCALING_IF)
    scaling.factor = is_mxfp4 ? fp4_late_factor(FP4_MXFP4, amax) : scaling.tensor.decode;
    return scaling;
}

/* The scale of a row under `fp8-token`. */
FP4_HOST_DEVICE float fp4_token_scale(float row_amax)
{
    return fp4_decode_first(row_amax, 448).decode;
}

#endif
