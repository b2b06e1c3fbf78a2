/* Our kernels pass in the model, and fail in it once a mistake is planted. */
#include "kernels/sm100/plan.h"
#include "tests/model/core/runtime.h"
#include "tests/model/sm100/mistake.h"
#include "tests/model/sm100/support.h"

using fp4_model::sm100::mistake;
using fp4_model::sm100::product;

namespace
{

const std::vector<const fp4_kernel *> ROWS = {&fp4_sm100_nvfp4, &fp4_sm100_mxfp4};

void expect_pass(const fp4_model::conformance &what)
{
    const std::string failure = fp4_model::first_failure(what);
    cr_expect(failure.empty(), "seed %d: %s", int(what.seed), failure.c_str());
}

/* One block goes round both of its rings several times. */
constexpr fp4_shape LONG_RUN[] = {{20, 600, 1500}, {9, 140, 300}};
const fp4_case long_run = {
    .name = "a long run", .group_count = 2, .shapes = LONG_RUN, .output_type = FP4_FP32};

/* The failure must contain one of the words, whatever the order of the warps. */
void expect_caught(const mistake &planted, const std::vector<const char *> &words,
                   const fp4_kernel &row = fp4_sm100_nvfp4)
{
    fp4_model::installed.processors = 1;
    fp4_model::sm100::planted = planted;
    for (uint64_t seed = 1; seed <= 3; seed++) {
        const std::string failure =
            fp4_model::first_failure({.rows = {&row}, .seed = seed, .only = &long_run});
        const auto is_said = [&](const char *word) { return strstr(failure.c_str(), word); };
        cr_expect(std::ranges::any_of(words, is_said), "seed %d: \"%s\"", int(seed),
                  failure.c_str());
    }
}

/* The kernel's five waits, by the warp and by the barrier's place in its slot. */
constexpr int STORE = 0, WEIGHTS = 8, TOKENS = 9, MMA = 10, FULL = 0, EMPTY = 8;

template <int WARP, int BARRIER, bool DROPPED>
void expect_bad_wait_caught()
{
    const auto wait = [](uint32_t bar, uint32_t &parity) {
        if (fp4_model::wave() != WARP || bar % 16 != BARRIER) return true;
        parity ^= 1;
        return !DROPPED;
    };
    expect_caught({.wait = wait}, {"missing barrier", "deadlock", "more arrivals"});
}

template <bool DROPPED>
void expect_bad_waits_caught()
{
    expect_bad_wait_caught<WEIGHTS, EMPTY, DROPPED>();
    expect_bad_wait_caught<TOKENS, EMPTY, DROPPED>();
    expect_bad_wait_caught<MMA, FULL, DROPPED>();
    expect_bad_wait_caught<MMA, EMPTY, DROPPED>();
    expect_bad_wait_caught<STORE, FULL, DROPPED>();
}

const std::vector<const char *> WRONG_RESULT = {"float64"};

} // namespace

// clang-format off
Test(small_tier, seed_1) { expect_pass({.rows = ROWS, .variants = 1, .seed = 1}); }
Test(small_tier, seed_2) { expect_pass({.rows = ROWS, .seed = 2}); }
// clang-format on

Test(small_tier, seed_3_as_sm_103_with_148_multiprocessors)
{
    fp4_model::installed.minor = 3;
    fp4_model::installed.processors = 148;
    expect_pass({.rows = ROWS, .seed = 3});
}

Test(gemm, every_tiling_and_output_type)
{
    constexpr fp4_shape SHAPES[] = {{141, 390, 1100}, {0, 390, 1100}, {7, 390, 1100}};
    fp4_model::installed.processors = 2;
    for (int i = 0; i < 2; i++) {
        const fp4_case spec = {.name = "every tiling",
                               .group_count = 3,
                               .shapes = SHAPES,
                               .dual = i == 1,
                               .shared_input = true,
                               .output_type = fp4_type(i)};
        expect_pass({.rows = ROWS, .variants = 2 * FP4_SM100_WIDTHS, .only = &spec});
    }
}

Test(gemm, many_orders_of_warps_and_completions)
{
    for (uint64_t seed = 1; seed <= 24; seed++) {
        fp4_model::installed.processors = 1 + int(seed % 2);
        expect_pass({.rows = ROWS, .seed = seed, .only = &long_run});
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
    expect_pass({.rows = ROWS, .only = &spec});
}

Test(mistakes, a_dropped_wait)
{
    expect_bad_waits_caught<true>();
}

Test(mistakes, a_wrong_phase)
{
    expect_bad_waits_caught<false>();
}

Test(mistakes, a_dropped_fence)
{
    expect_caught({.drops_fence_before = true}, {"no fence"});
    expect_caught({.drops_fence_after = true}, {"missing barrier"});
}

Test(mistakes, a_wrong_count_of_bytes)
{
    expect_caught({.expect = [](uint32_t &bytes) { bytes += 16; }}, {"deadlock"});
    expect_caught({.expect = [](uint32_t &bytes) { bytes -= 2048; }},
                  {"missing barrier", "deadlock"});
}

Test(mistakes, a_wrong_scale_column)
{
    expect_caught({.multiply = [](product &p) { p.a_scales ^= 4; }}, WRONG_RESULT);
    expect_caught({.multiply = [](product &p) { p.b_scales ^= 4; }}, WRONG_RESULT);
    expect_caught({.multiply = [](product &p) { p.b_scales = p.sums; }}, {"holds no scales"});
    expect_caught({.multiply = [](product &p) { p.instruction &= ~(3U << 29); }}, WRONG_RESULT,
                  fp4_sm100_mxfp4);
}

Test(mistakes, a_wrong_descriptor)
{
    expect_caught({.multiply = [](product &p) { p.a &= ~(7ULL << 61); }}, WRONG_RESULT);
    expect_caught({.multiply = [](product &p) { p.b -= 64ULL << 32; }}, WRONG_RESULT);
    expect_caught({.multiply = [](product &p) { p.a &= ~(1ULL << 46); }},
                  {"bad matrix descriptor"});
    expect_caught({.multiply = [](product &p) { p.b += 8; }}, {"misaligned"});
    expect_caught({.multiply = [](product &p) { p.instruction |= 1U << 23; }}, WRONG_RESULT);
    expect_caught({.multiply = [](product &p) { p.instruction |= 1U << 9; }}, {"bad instruction"});
    expect_caught({.multiply = [](product &p) { p.sums += 512; }}, {"out of range"});
}
