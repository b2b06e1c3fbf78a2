/* The hip back end's kernels in the instruction model, against float64. */
#include <criterion/criterion.h>

#include "kernels/gfx950/kernels.h"
#include "kernels/gpu/runtime.h"
#include "tests/model/core/conformance.h"
#include "tests/model/gfx950/node.h"

using namespace fp4_model;

namespace
{

constexpr int ALL_VARIANTS = 16;

void expect_pass(const conformance &what)
{
    const std::string failure = first_failure(what);
    cr_expect(failure.empty(), "%s", failure.c_str());
}

fp4_case case_of(const std::vector<fp4_shape> &shapes, fp4_data data = FP4_DATA_GAUSSIAN,
                 int spread = 0)
{
    return {.name = "its own case",
            .group_count = int(shapes.size()),
            .shapes = shapes.data(),
            .output_type = FP4_FP32,
            .data = data,
            .spread = spread};
}

} // namespace

Test(small_tier, gfx950)
{
    expect_pass({.rows = {&fp4_gfx950_mxfp4}, .variants = 1});
}

Test(small_tier, gfx942)
{
    installed = amd_node("gfx942");
    expect_pass({.rows = {&fp4_gfx942_mxfp4}});
}

Test(small_tier, portable_mfma)
{
    expect_pass({.rows = {&fp4_gpu_mma, &fp4_gpu_mixed}});
}

Test(small_tier, portable_fma)
{
    expect_pass({.rows = {&fp4_gpu_fma}});
}

Test(gfx950, every_tile_and_type_in_several_orders)
{
    const std::vector<fp4_shape> few = {{31, 70, 2400}, {0, 70, 64}, {3, 133, 40}, {40, 16, 520}};
    const std::vector<fp4_shape> many = {{290, 133, 2050}, {0, 9, 32}, {70, 0, 32}, {5, 36, 0}};
    installed.processors = 256; /* so that K is split */
    for (int order = 0; order < 3; order++)
        for (const fp4_kernel *row : {&fp4_gfx950_direct, &fp4_gfx950_lds}) {
            fp4_case spec = case_of(row == &fp4_gfx950_lds ? many : few, FP4_DATA_SPREAD, 4);
            spec.dual = order % 2;
            spec.biases = order > 0;
            spec.activation = order / 2 % 2 ? FP4_SILU : FP4_GELU_TANH;
            spec.output_type = fp4_type(order % 3);
            expect_pass({{row}, ALL_VARIANTS, uint64_t(order), &spec});
        }
}

Test(routed_tokens, in_every_tile_of_both_chips)
{
    const std::vector<fp4_shape> shapes = {{0, 40, 2100}, {70, 40, 2100}, {3, 40, 2100}};
    fp4_case spec = case_of(shapes);
    spec.shared_input = spec.dual = spec.biases = true;
    spec.top_k = 2;
    spec.activation = FP4_SWIGLU_CLAMPED;
    for (const fp4_kernel *row : {&fp4_gfx950_mxfp4, &fp4_gfx942_mxfp4}) {
        installed = amd_node(row == &fp4_gfx942_mxfp4 ? "gfx942" : "gfx950");
        installed.processors = 64;
        expect_pass({{row}, ALL_VARIANTS, 1, &spec});
    }
}

/* Past four tiles down there is a second band, and past eight in all each die has several. */
Test(gfx950, tiles_in_several_bands)
{
    const std::vector<fp4_shape> shapes = {{1100, 300, 40}};
    const fp4_case spec = case_of(shapes);
    expect_pass({{&fp4_gfx950_lds}, ALL_VARIANTS, 1, &spec});
}

/* At 2^125 the inputs reach the top binade, and every weight is subnormal. */
Test(gfx950, scales_at_both_ends_of_the_range)
{
    const std::vector<fp4_shape> shapes = {{9, 40, 256}};
    for (const int spread : {-125, -122, 118, 121, 125}) {
        const fp4_case spec = case_of(shapes, FP4_DATA_TENSORS_APART, spread);
        expect_pass({{&fp4_gfx950_direct, &fp4_gfx950_lds}, 0, 1, &spec});
    }
}

Test(gfx90a, subnormal_operands_keep_off_the_matrix_core)
{
    const std::vector<fp4_shape> shapes = {{9, 40, 256}};
    const fp4_case usual = case_of(shapes), tiny = case_of(shapes, FP4_DATA_TENSORS_APART, 121);
    installed = amd_node("gfx90a");
    expect_pass({.rows = {&fp4_gpu_mma, &fp4_gpu_mixed}, .only = &usual});
    expect_pass({.rows = {&fp4_gpu_mixed}, .only = &tiny});
    cr_expect(first_failure({.rows = {&fp4_gpu_mma}, .only = &tiny}) == "gpu_mma never ran");
}
