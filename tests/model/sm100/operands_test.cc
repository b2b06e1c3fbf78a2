/* The quantizer's bytes, operands that come quantized, and which devices and problems fit. */
#include "kernels/sm100/libraries/row.h"
#include "tests/model/sm100/support.h"
extern "C" {
#include "quant/reference.h"
}

namespace
{

using bytes = std::vector<uint8_t>;

constexpr fp4_shape SHAPES[] = {{1, 31, 80}, {33, 129, 80}, {0, 5, 80}, {150, 8, 80}};
constexpr fp4_shape MIXED_K[] = {{33, 40, 40}, {5, 130, 300}, {3, 3, 0}, {129, 2, 513}};

/* A matrix's rows as the libraries document them: row-major codes, then 128x4 scales. */
void append_expected(bytes &all, fp4_format format, const fp4_extent &matrix, const fp4_bf16 *host,
                     int64_t first_row, int64_t rows, int row_multiple)
{
    const int64_t k = fp4_round_up(fp4_max(matrix.k, 1), 256), columns = k / fp4_block_size(format);
    const float amax = fp4_reference_amax(host, matrix.rows * matrix.k);
    bytes codes(fp4_round_up(rows, row_multiple) * k / 2),
        scales(fp4_round_up(rows, 128) * columns);
    for (int64_t r = 0; r < rows; r++) {
        bytes own(columns);
        fp4_reference_quantize(format, host + (first_row + r) * matrix.k, matrix.k, amax,
                               &codes[r * k / 2], own.data());
        for (int64_t c = 0; c < columns; c++)
            scales[(r / 128 * (columns / 4) + c / 4) * 512 + r % 32 * 16 + r / 32 % 4 * 4 + c % 4] =
                own[c];
    }
    all.insert(all.end(), codes.begin(), codes.end());
    all.insert(all.end(), scales.begin(), scales.end());
}

/* A row that only quantizes, as the libraries' rows do. */
void plan_row_major(fp4_queue *, const fp4_problem *problem, fp4_plan *plan)
{
    fp4_sm100_layout layout = fp4_sm100_lay_out(problem);
    *fp4_sm100_new_state<fp4_sm100_lists>(plan) = fp4_sm100_start_plan(&layout, 0, plan);
    fp4_sm100_layout_free(&layout);
}

void expect_reference_bytes(const fp4_case &spec, fp4_format format)
{
    open_device device;
    open_case data(device, spec, fp4_rule(format));
    const fp4_kernel row = fp4_sm100_kernel("", nullptr, plan_row_major, [](const fp4_call *) {});
    const open_instance own(device, data, row);
    const fp4_problem &problem = own.gemm.problem;
    bytes inputs, weights;
    for (int g = 0; g < problem.group_count; g++) {
        const fp4_group &group = problem.groups[g];
        append_expected(inputs, format, fp4_extent_of(&problem.inputs, group.input),
                        data.inputs.host[group.input], group.first_row, group.m, 16);
        append_expected(weights, format, fp4_extent_of(&problem.weights, g), data.weights.host[g],
                        0, group.n, 128);
    }
    device.backend->fill(&device.queue, own.args.workspace, 0x7F, own.gemm.workspace_bytes);
    device.backend->fill(&device.queue, own.args.weights, 0xFF, own.gemm.plan.weight_bytes);
    own.run();
    cr_expect(download<uint8_t>(device, own.args.workspace + own.gemm.scratch_at,
                                int64_t(inputs.size())) == inputs,
              "inputs: data %d, format %d", spec.data, format);
    cr_expect(download<uint8_t>(device, own.args.weights, own.gemm.plan.weight_bytes) == weights,
              "weights: data %d, format %d", spec.data, format);
}

std::vector<float> output_of(open_device &device, open_case &data, const fp4_kernel &row)
{
    cr_assert_null(fp4_case_refusal(&data.quantized, &row));
    const open_instance own(device, data, row);
    own.run();
    return download<float>(device, own.args.output, fp4_output_count(&own.gemm.problem));
}

const char *refusal(const fp4_kernel *kernel, const fp4_device *, const void *quantized)
{
    return fp4_case_refusal(static_cast<const fp4_quantized_case *>(quantized), kernel);
}

std::string chosen(int major, int minor, size_t shared_bytes, const fp4_case &spec)
{
    fp4_model::installed.major = major;
    fp4_model::installed.minor = minor;
    fp4_model::installed.shared_bytes = shared_bytes;
    setenv("FP4RUN_TRIAL_SECONDS", "0", 1);
    open_device device;
    const open_case data(device, spec, FP4_RULE_MX);
    const fp4_kernel *kernel = nullptr;
    REQUIRE_OK(fp4_kernel_choose(&device, nullptr, refusal, &data.quantized, &kernel, &err));
    return kernel->name;
}

} // namespace

Test(quantizer, writes_the_reference_bytes_and_all_padding_for_the_libraries)
{
    for (int data = FP4_DATA_GAUSSIAN; data <= FP4_DATA_TENSORS_APART; data++)
        for (const fp4_format format : {FP4_NVFP4, FP4_MXFP4}) {
            fp4_case spec = {
                .group_count = 4, .shapes = MIXED_K, .data = fp4_data(data), .spread = 30};
            expect_reference_bytes(spec, format);
            spec.shapes = SHAPES, spec.shared_input = true;
            expect_reference_bytes(spec, format);
        }
}

Test(quantizer, takes_operands_that_other_recipes_have_converted)
{
    open_device device;
    const fp4_case spec = {
        .group_count = 4, .shapes = MIXED_K, .dual = true, .output_type = FP4_FP32};
    for (const fp4_format format : {FP4_NVFP4, FP4_MXFP4}) {
        open_case data(device, spec, format == FP4_NVFP4 ? FP4_RULE_FOUR : FP4_RULE_CEIL);
        const float maxima[] = {5, 6, 7, 8}; /* which are not the inputs' own */
        data.quantized.spec.input_maxima = maxima;
        const auto got = output_of(device, data, *fp4_backend_table()->kernels[format]);
        const auto wanted = output_of(device, data, fp4_gpu_fma);
        for (size_t i = 0; i < got.size(); i++)
            cr_assert(std::abs(got[i] - wanted[i]) <= 1e-5 * (1 + std::abs(wanted[i])), "%zu", i);
    }
}

/* As a timed run does, to keep them out of the cache. */
Test(plan, follows_the_weights_to_another_copy)
{
    open_device device;
    open_case data(device, {.group_count = 4, .shapes = MIXED_K}, FP4_RULE_NV);
    open_instance own(device, data, fp4_sm100_nvfp4);
    const int64_t size = fp4_output_bytes(&own.gemm.problem);
    own.run();
    const bytes first = download<uint8_t>(device, own.args.output, size);

    device.backend->fill(&device.queue, own.args.weights, 0, own.gemm.plan.weight_bytes);
    device.backend->fill(&device.queue, own.args.output, 0, size);
    own.args.weights =
        static_cast<uint8_t *>(fp4_pool_take(&data.pool, own.gemm.plan.weight_bytes));
    own.run();
    cr_expect(download<uint8_t>(device, own.args.output, size) == first);
}

Test(choice, goes_by_capability_and_shared_memory)
{
    const fp4_case spec = {.group_count = 4, .shapes = SHAPES};
    cr_expect(chosen(10, 0, 232448, spec) == "sm100_mxfp4");
    cr_expect(chosen(10, 3, 232448, spec) == "sm100_mxfp4");
    cr_expect(chosen(10, 0, 101376, spec) == "gpu_mma");
    cr_expect(chosen(11, 0, 232448, spec) == "sm100_mxfp4");
    cr_expect(chosen(12, 0, 101376, spec) == "sm120_mxfp4");
    cr_expect(chosen(12, 1, 101376, spec) == "sm120_mxfp4");
    cr_expect(chosen(9, 0, 232448, spec) == "gpu_mma");
}

Test(choice, leaves_extreme_tensors_and_very_long_sums_to_the_portable_kernel)
{
    constexpr fp4_shape TOO_LONG = {1, 1, 53249};
    const fp4_case extreme = {
        .group_count = 4, .shapes = SHAPES, .data = FP4_DATA_TENSORS_APART, .spread = 50};
    cr_expect(chosen(10, 0, 232448, extreme) == "gpu_mma");
    cr_expect(chosen(10, 0, 232448, {.group_count = 1, .shapes = &TOO_LONG}) == "gpu_mma");
}
