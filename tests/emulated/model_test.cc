/* The emulation passes in the instruction model, so that a failure on a Hopper is not its own. */
#include "tests/model/sm100/support.h"

namespace
{

void expect_pass(const fp4_kernel *row, fp4_shape shape)
{
    const fp4_case spec = {
        .name = "emulated", .group_count = 1, .shapes = &shape, .output_type = FP4_FP32};
    const std::string failure = fp4_model::first_failure({.rows = {row}, .only = &spec});
    cr_expect(failure.empty(), "%s", failure.c_str());
}

} // namespace

Test(emulated, tcgen05)
{
    for (const int variant : {SINGLE, SPLIT + 1, PAIR + 6, TWO_PAIRS + 2}) {
        expect_pass(with_variant<fp4_sm100_nvfp4>(variant), {variant < PAIR ? 20 : 140, 200, 300});
        expect_pass(with_variant<fp4_sm100_mxfp4>(variant), {20, 130, 300});
    }
}

Test(emulated, the_product_of_sm120)
{
    fp4_model::installed = RTX_5090;
    for (const fp4_kernel *row : {&fp4_sm120_nvfp4, &fp4_sm120_mxfp4})
        expect_pass(row, {40, 130, 300});
}
