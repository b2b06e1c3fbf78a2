/* The sm90 kernels pass in the model, whatever the scheduler makes of the groups. */
#include <criterion/criterion.h>

#include "kernels/sm90/kernels.h"
#include "tests/model/core/conformance.h"
#include "tests/model/core/runtime.h"
extern "C" {
#include "quant/random.h"
}

namespace
{

void expect_pass(const fp4_model::conformance &what)
{
    const std::string failure = fp4_model::first_failure(what);
    cr_expect(failure.empty(), "seed %d: %s", int(what.seed), failure.c_str());
}

} // namespace

Test(small_tier, w4a4)
{
    expect_pass({{&fp4_sm90_nvfp4, &fp4_sm90_mxfp4, &fp4_sm90_mxfp4_bf16}, 1});
}
Test(small_tier, w4a8)
{
    expect_pass({{&fp4_sm90_mxfp4_a8}, 1});
}
Test(small_tier, w4a16)
{
    expect_pass({{&fp4_sm90_nvfp4_a16, &fp4_sm90_mxfp4_a16}});
}

/* The output is poisoned first, so a stage that no task covers shows, as does one that two do. */
Test(scheduler, covers_skewed_groups_on_any_number_of_workers)
{
    for (uint64_t seed = 0; seed < 16; seed++) {
        const auto draw = [&](uint64_t index, uint64_t below) {
            return int64_t(fp4_random_bits(seed, index) % below);
        };
        std::vector<fp4_shape> shapes(1 + draw(0, seed % 2 ? 40 : 5));
        for (size_t g = 0; g < shapes.size(); g++)
            shapes[g] = {draw(4 + g, 400) >> draw(100 + g, 8), 8 + draw(1, 300), 1 + draw(2, 900)};
        const fp4_case spec = {.name = "skewed groups",
                               .group_count = int(shapes.size()),
                               .shapes = shapes.data(),
                               .dual = seed % 3 == 0,
                               .shared_input = true,
                               .top_k = int(seed % 4),
                               .output_type = FP4_FP32,
                               .seed = seed};
        fp4_model::installed.processors = int(1 + draw(3, seed % 4 == 3 ? 132 : 14));
        expect_pass({{seed % 2 ? &fp4_sm90_nvfp4 : &fp4_sm90_mxfp4}, 3, seed, &spec});
    }
}
