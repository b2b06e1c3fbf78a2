/* The quantizer's bytes, operands that come quantized, and which devices and problems fit. */
#include "kernels/gpu/runtime.h"
#include "kernels/sm100/layout.h"
#include "tests/model/sm100/support.h"
extern "C" {
#include "kernels/conversion.h"
#include "kernels/operand.h"
#include "kernels/product.h"
#include "quant/reference.h"
}

namespace
{

using bytes = std::vector<uint8_t>;

constexpr fp4_shape SHAPES[] = {{1, 31, 80}, {33, 129, 80}, {0, 5, 80}, {150, 8, 80}};
constexpr fp4_shape MIXED_K[] = {{33, 40, 40}, {5, 130, 300}, {3, 3, 0}, {129, 2, 513}};

/* A matrix's rows as the libraries document them: row-major codes, then 128x4 scales. */
void append_expected(bytes &all, fp4_format format, const fp4_matrix &matrix, const fp4_bf16 *host,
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
void plan_row_major(const fp4_device *, const fp4_problem *problem, int, fp4_plan *plan)
{
    fp4_sm100_layout layout = fp4_sm100_lay_out(problem, FP4_SM100_ROW_MAJOR);
    *fp4_sm100_new_state<fp4_sm100_lists>(plan) = fp4_sm100_start_plan(&layout, 0, plan);
    fp4_sm100_layout_free(&layout);
}

void expect_reference_bytes(const fp4_case &spec, fp4_format format)
{
    const open_device device;
    const open_case data(device, spec, format);
    const fp4_problem &problem = data.problem;
    bytes inputs, weights;
    for (int g = 0; g < problem.group_count; g++) {
        const fp4_group &group = problem.groups[g];
        append_expected(inputs, format, problem.inputs.matrices[group.input],
                        data.inputs[group.input], group.first_row, group.m, 16);
        append_expected(weights, format, problem.weights.matrices[g], data.weights[g], 0, group.n,
                        128);
    }
    const fp4_kernel row = fp4_sm100_kernel("", nullptr, plan_row_major, [](const fp4_call *) {});
    fp4_product product;
    REQUIRE_OK(fp4_product_open(&product, &device, &row, &problem, 0, nullptr, &err));
    const fp4_call &call = product.call;
    device.backend->fill(&device, call.scratch, 0x7F, call.plan.scratch_bytes);
    device.backend->fill(&device, call.weights, 0xFF, call.plan.weight_bytes);
    REQUIRE_OK(fp4_product_run(&product, &err));
    cr_expect(download<uint8_t>(device, call.scratch, call.plan.scratch_bytes) == inputs,
              "inputs: data %d, format %d", spec.data, format);
    cr_expect(download<uint8_t>(device, call.weights, call.plan.weight_bytes) == weights,
              "weights: data %d, format %d", spec.data, format);
    fp4_product_close(&product);
}

std::vector<float> output_of(const fp4_device &device, const fp4_kernel &row,
                             const fp4_problem &problem, fp4_pool &pool)
{
    fp4_product product;
    void *output = fp4_pool_take(&pool, fp4_output_bytes(&problem));
    cr_assert_null(row.refuses(&device, &problem));
    REQUIRE_OK(fp4_product_open(&product, &device, &row, &problem, FP4_BEST_VARIANT, output, &err));
    REQUIRE_OK(fp4_product_run(&product, &err));
    fp4_product_close(&product);
    return download<float>(device, output, fp4_output_count(&problem));
}

/* With a tensor scale that is not the one of the operand's own maximum. */
fp4_operand converted(const fp4_operand &source, const char *recipe, fp4_pool &pool)
{
    std::vector<float> amax(source.count);
    for (int i = 0; i < source.count; i++) amax[i] = 1.7f * fp4_from_bf16(source.ranges[i].amax);
    fp4_conversion conversion = {&source, fp4_recipe_find(recipe), 0, amax.data()};
    REQUIRE_OK(fp4_convert(&conversion, &pool, &err));
    return conversion.result;
}

std::string chosen(int major, int minor, size_t shared_bytes, const fp4_case &spec)
{
    fp4_model::installed.major = major;
    fp4_model::installed.minor = minor;
    fp4_model::installed.shared_bytes = shared_bytes;
    setenv("FP4RUN_TRIAL_SECONDS", "0", 1);
    const open_device device;
    const open_case data(device, spec, FP4_MXFP4);
    const fp4_kernel *kernel = nullptr;
    REQUIRE_OK(fp4_kernel_choose(&device, &data.problem, nullptr, &kernel, &err));
    return kernel->name;
}

} // namespace

Test(quantizer, writes_the_reference_bytes_and_all_padding)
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
    const open_device device;
    const fp4_case spec = {
        .group_count = 4, .shapes = MIXED_K, .dual = true, .output_type = FP4_FP32};
    for (const fp4_format format : {FP4_NVFP4, FP4_MXFP4}) {
        open_case data(device, spec, format);
        const char *recipe = format == FP4_NVFP4 ? "nvfp4-4over6" : "mxfp4-ceil";
        fp4_problem problem = data.problem;
        problem.inputs = converted(data.problem.inputs, recipe, data.pool);
        problem.weights = converted(data.problem.weights, recipe, data.pool);
        const auto got =
            output_of(device, *fp4_backend_table()->kernels[format], problem, data.pool);
        const auto wanted = output_of(device, fp4_gpu_fma, problem, data.pool);
        for (size_t i = 0; i < got.size(); i++)
            cr_assert(std::abs(got[i] - wanted[i]) <= 1e-5 * (1 + std::abs(wanted[i])), "%zu", i);
        fp4_operand_free(&problem.inputs);
        fp4_operand_free(&problem.weights);
    }
}

/* As a timed run does, to keep them out of the cache. */
Test(tensor_maps, follow_the_weights_to_another_copy)
{
    const open_device device;
    open_case data(device, {.group_count = 4, .shapes = MIXED_K}, FP4_NVFP4);
    const int64_t size = fp4_output_bytes(&data.problem);
    fp4_product product;
    void *output = fp4_pool_take(&data.pool, size);
    REQUIRE_OK(fp4_product_open(&product, &device, &fp4_sm100_nvfp4, &data.problem,
                                FP4_BEST_VARIANT, output, &err));
    REQUIRE_OK(fp4_product_run(&product, &err));
    const bytes first = download<uint8_t>(device, output, size);

    fp4_call &call = product.call;
    device.backend->fill(&device, call.weights, 0, call.plan.weight_bytes);
    device.backend->fill(&device, output, 0, size);
    call.weights = static_cast<uint8_t *>(fp4_pool_take(&data.pool, call.plan.weight_bytes));
    REQUIRE_OK(fp4_product_run(&product, &err));
    cr_expect(download<uint8_t>(device, output, size) == first);
    fp4_product_close(&product);
}

Test(choice, goes_by_capability_and_shared_memory)
{
    const fp4_case spec = {.group_count = 4, .shapes = SHAPES};
    cr_expect(chosen(10, 0, 232448, spec) == "sm100_mxfp4");
    cr_expect(chosen(10, 3, 232448, spec) == "sm100_mxfp4");
    cr_expect(chosen(10, 0, 101376, spec) == "gpu_mma");
    cr_expect(chosen(12, 0, 101376, spec) == "gpu_mma");
    cr_expect(chosen(12, 0, 232448, spec) == "gpu_mma");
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
