/* Our kernels pass in the model. */
#include "tests/model/sm100/support.h"

namespace
{

using rows = std::vector<const fp4_kernel *>;

rows install(const fp4_model::hardware &chip, int processors)
{
    fp4_model::installed = chip;
    fp4_model::installed.processors = processors;
    return chip.major == 10 ? rows{&fp4_sm100_nvfp4, &fp4_sm100_mxfp4}
                            : rows{&fp4_sm120_nvfp4, &fp4_sm120_mxfp4};
}

void expect_pass(const fp4_model::conformance &what)
{
    const std::string failure = fp4_model::first_failure(what);
    cr_expect(failure.empty(), "seed %d: %s", int(what.seed), failure.c_str());
}

void expect_every_tiling_to_pass(const rows &all, const std::vector<fp4_shape> &shapes, int top_k)
{
    for (int i = 0; i < 2; i++) {
        const fp4_case spec = {.name = "every tiling",
                               .group_count = int(shapes.size()),
                               .shapes = shapes.data(),
                               .dual = i == 1,
                               .shared_input = true,
                               .top_k = top_k,
                               .biases = true,
                               .output_type = fp4_type(i)};
        expect_pass({.rows = all, .variants = LAST_VARIANT + 1, .only = &spec});
    }
}

} // namespace

// clang-format off
Test(small_tier, sm100) { expect_pass({.rows = install(B200, 5), .variants = 1, .seed = 1}); }
Test(small_tier, sm100_with_148_blocks) { expect_pass({.rows = install(B200, 148), .seed = 2}); }
Test(small_tier, sm120) { expect_pass({.rows = install(RTX_5090, 12), .seed = 3}); }
// clang-format on

Test(gemm, every_tiling_over_several_rounds)
{
    const std::vector<fp4_shape> shapes = {{269, 134, 300}, {0, 134, 300}, {7, 134, 300}};
    expect_every_tiling_to_pass(install(B200, 4), shapes, 0);
    expect_every_tiling_to_pass(install(RTX_5090, 2), shapes, 0);
}

Test(gemm, every_tiling_of_routed_tokens_with_blocks_to_spare)
{
    const std::vector<fp4_shape> shapes = {{0, 66, 1100}, {70, 66, 1100}, {3, 66, 1100}};
    expect_every_tiling_to_pass(install(B200, 36), shapes, 2);
    expect_every_tiling_to_pass(install(RTX_5090, 18), shapes, 2);
}

Test(gemm, parts_of_a_long_k_beside_a_short_one)
{
    constexpr fp4_shape SHAPES[] = {{40, 130, 2100}, {9, 20, 300}, {5, 8, 0}};
    const fp4_case spec = {
        .name = "parts", .group_count = 3, .shapes = SHAPES, .output_type = FP4_FP32};
    install(B200, 148);
    for (const int variant : {SPLIT + 2, SPLIT_PAIR})
        expect_pass({.rows = {with_variant<fp4_sm100_nvfp4>(variant)}, .only = &spec});
}

Test(gemm, many_orders_of_warps_and_completions)
{
    for (uint64_t seed = 1; seed <= 12; seed++) {
        install(B200, 4);
        for (const int variant : {SINGLE, PAIR, TWO_PAIRS})
            expect_pass({.rows = {with_variant<fp4_sm100_mxfp4>(variant)},
                         .seed = seed,
                         .only = &long_run});
        expect_pass({.rows = {install(RTX_5090, 1)[0]}, .seed = seed, .only = &long_run});
    }
}

Test(gemm, the_longest_k_of_one_sign_stays_within_the_bound)
{
    constexpr fp4_shape SHAPE = {8, 8, 53248};
    const fp4_case spec = {.name = "longest K",
                           .group_count = 1,
                           .shapes = &SHAPE,
                           .output_type = FP4_FP32,
                           .positive = true};
    expect_pass({.rows = install(B200, 1), .only = &spec});
    expect_pass({.rows = install(RTX_5090, 1), .only = &spec});
}
