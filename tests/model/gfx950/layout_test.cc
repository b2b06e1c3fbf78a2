/* The model and the quantizer against what others have published, and the rule for tiles. */
#include <criterion/criterion.h>
#include <hip/hip_runtime.h>
#include <vector>

#include "kernels/gfx950/kernels.h"
#include "kernels/gfx950/plan.h"
extern "C" {
#include "kernels/check/instance.h"
#include "kernels/device.h"
#include "quant/reference.h"
}

namespace
{

/* The two offsets are AITER's, from shuffle_weight() and e8m0_shuffle() in aiter/ops/shuffle.py. */
int64_t aiter_code_offset(int64_t n, int64_t b, int64_t row_bytes)
{
    return n / 16 * 16 * row_bytes + b / 16 * 256 + n % 16 * 16 + b % 16;
}

int64_t aiter_scale_offset(int64_t r, int64_t c, int64_t columns)
{
    return (r / 32 * (columns / 8) + c / 8) * 256 + c % 4 * 64 + r % 16 * 4 + c / 4 % 2 * 2 +
           r / 16 % 2;
}

void expect_shuffled(const uint8_t *packed, const fp4_bf16 *values, int64_t rows, int64_t k)
{
    const int64_t padded = fp4_round_up(k, 256), blocks = padded / 32;
    const uint8_t *packed_scales = packed + fp4_round_up(rows, 32) * padded / 2;
    for (int64_t row = 0; row < rows; row++) {
        std::vector<uint8_t> codes(padded / 2), scales(blocks);
        fp4_reference_quantize(FP4_MXFP4, values + row * k, k, 0, codes.data(), scales.data());
        int wrong = 0;
        for (int64_t b = 0; b < padded / 2; b++)
            wrong += packed[aiter_code_offset(row, b, padded / 2)] != codes[b];
        for (int64_t c = 0; c < blocks; c++)
            wrong += packed_scales[aiter_scale_offset(row, c, blocks)] != scales[c];
        cr_assert_eq(wrong, 0, "row %d of %d", int(row), int(rows));
    }
}

using filler = fp4_bf16 (*)(int64_t row, int64_t column);

/* The model's device memory is the host's, so the test writes and reads it in place. */
void expect_packed_by(const fp4_kernel &row, int variant, fp4_shape shape, filler weight)
{
    const fp4_case spec = {.group_count = 1, .shapes = &shape, .data = FP4_DATA_ALL_CODES};
    fp4_device device;
    fp4_case_data data;
    fp4_quantized_case quantized;
    fp4_instance own;
    fp4_error err;
    cr_assert(!fp4_device_open(fp4_backend_table(), 0, 1, &device, &err));
    fp4_queue queue = fp4_device_queue(&device);
    cr_assert(!fp4_case_open(&data, &device, &spec, &err));
    auto *weights = reinterpret_cast<fp4_bf16 *>(data.weights.operand.data);
    for (int64_t i = 0; i < shape.n * shape.k; i++) weights[i] = weight(i / shape.k, i % shape.k);
    cr_assert(!fp4_quantized_case_open(&quantized, &queue, &data, FP4_RULE_MX, FP4_RULE_MX, &err));
    cr_assert(!fp4_instance_open(&own, &queue, &quantized, &row, variant, &err));
    const fp4_gemm_run run = fp4_gemm_bind(&own.gemm, &own.args);
    fp4_gemm_pack_weights(&own.gemm, &queue, own.args.weights);
    fp4_gemm_quantize(&run, FP4_ALL_PENDING);
    cr_assert(!device.backend->finish(&queue, &err), "%s", err.text);
    expect_shuffled(run.call.weights, weights, shape.n, shape.k);
    expect_shuffled(run.call.scratch, data.inputs.host[0], shape.m, shape.k);
    fp4_instance_close(&own);
    fp4_quantized_case_close(&quantized);
    fp4_case_close(&data);
    fp4_device_close(&device);
}

/* By the instruction and in software, each for its first tile that needs packed inputs. */
void expect_packed(fp4_shape shape, filler weight)
{
    expect_packed_by(fp4_gfx950_lds, 0, shape, weight);
    expect_packed_by(fp4_gfx942_mxfp4, 8, shape, weight);
}

std::string choice_on_an_mi355x(fp4_shape shape)
{
    fp4_backend backend = {};
    backend.finish = [](fp4_queue *, fp4_error *) { return FP4_OK; };
    const fp4_device device = {.backend = &backend, .processors = 256};
    fp4_queue queue = {&device};
    const fp4_group group = {0, shape.n, shape.k};
    const fp4_problem problem = {.group_count = 1,
                                 .groups = &group,
                                 .most_rows = shape.m,
                                 .sides = 1,
                                 .inputs = {.count = 1},
                                 .weights = {.format = FP4_MXFP4}};
    if (const char *why = fp4_gfx950_refuses(FP4_GFX950_ALL, &problem)) return why;
    fp4_call call = {&queue, &problem, {.variant = FP4_BEST_VARIANT}, {1, {shape.m}}};
    char tiling[48];
    fp4_gfx950_plan(FP4_GFX950_ALL, &device, &problem, &call.plan);
    fp4_gfx950_prepare(&call);
    fp4_gfx950_describe(&call, tiling, nullptr);
    free(call.plan.state);
    return tiling;
}

} // namespace

/* ROCm/aiter, issue 974: what an MI355's conversion gives under scale 126. -0.625 is a tie, and
 * -0.0499 keeps its sign. It was given fp32; cutting that to bf16 crosses no boundary. */
Test(conversion, gives_the_bytes_that_a_device_gave)
{
    const float values[] = {0.3463,  -0.0499, 0.3794,  -2.3764, 0.3960, 0.5989,  -0.6250, -0.4239,
                            -0.6192, 0.2761,  -0.3746, 0.1462,  0.5216, -0.5194, -0.8497, -0.8237,
                            0.5145,  0.3508,  0.0298,  -0.3462, 0.3917, 0.1096,  1.4494,  1.7009,
                            -0.5473, -2.0851, 1.8099,  0.3587,  1.4622, -2.3143, 0.3412,  -0.8931};
    const uint32_t bytes[] = {129, 226, 34, 170, 26,  25, 162, 187,
                              18,  144, 2,  85,  234, 22, 229, 193};
    for (int i = 0; i < 16; i++) {
        /* Towards zero: to nearest, -0.3746 would become the tie -0.375. */
        const uint32_t pair =
            fp4_bits(values[2 * i]) >> 16 | (fp4_bits(values[2 * i + 1]) & ~0xFFFFU);
        cr_expect_eq(__builtin_amdgcn_cvt_scalef32_pk_fp4_bf16(0, pair, 0.5f, 0), bytes[i], "%d",
                     i);
    }
}

Test(quantizer, writes_the_references_bytes_in_aiters_order)
{
    expect_packed({37, 75, 600}, [](int64_t row, int64_t column) {
        return fp4_to_bf16(ldexpf(sinf(float(row * 600 + column)), int((row + column / 32) % 40)));
    });
}

/* Each row has every finite bf16 of one binade, with both signs, in blocks that are led by a
 * maximum from 0 to 7 binades higher. */
Test(quantizer, is_exact_for_every_value_under_every_scale_that_matters)
{
    expect_packed({1, 255, 8 * 512}, [](int64_t row, int64_t column) {
        const int64_t value = column / 2 % 256, above = fp4_min(row + column / 512, 254);
        return fp4_bf16(column % 2 ? value / 128 << 15 | row << 7 | value % 128 : above << 7);
    });
}

Test(plan, chooses_by_shape)
{
    const std::pair<fp4_shape, const char *> choices[] = {
        {{4, 2880, 512}, "direct 16x32"},
        {{16, 2112, 7168}, "direct 16x64, K in 7"},
        {{32, 4096, 512}, "direct 16x32"},
        {{16, 16384, 4096}, "direct 16x64"},
        {{32, 16384, 4096}, "direct 32x64"},
        {{64, 7168, 2048}, "direct 32x64"},
        {{64, 2048, 16384}, "direct 32x128, K in 8"},
        {{256, 3072, 1536}, "direct 32x128"},
        {{1024, 4096, 4096}, "lds 128x128"},
        {{4096, 4096, 4096}, "lds 256x256"},
        {{1 << 20, 1 << 20, 1}, "the output has more tiles than one launch can have"},
    };
    for (const auto &[shape, wanted] : choices) {
        const std::string got = choice_on_an_mi355x(shape);
        cr_expect_str_eq(got.c_str(), wanted);
    }
}
