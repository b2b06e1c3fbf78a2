/* The model catches a kernel's mistakes. This is linked with the copy that flaws.h tells of. */
#include <criterion/criterion.h>

#include "kernels/gfx950/kernels.h"
#include "tests/model/core/conformance.h"

namespace
{

/* In each of several orders, the failure names `symptom`; or, if that is "", there is none. */
void expect_symptom(const char *flaw, const std::string &symptom)
{
    const fp4_shape shape = {64, 64, 1024};
    const fp4_case spec = {
        .name = "flawed", .group_count = 1, .shapes = &shape, .output_type = FP4_FP32};
    setenv("MODEL_FLAW", flaw, 1);
    for (uint64_t order = 0; order < 4; order++) {
        const std::string failure = fp4_model::first_failure({{&fp4_gfx950_lds}, 0, order, &spec});
        cr_expect(failure.empty() == symptom.empty() && failure.find(symptom) != std::string::npos,
                  "order %d: '%s'", int(order), failure.c_str());
    }
}

} // namespace

Test(flaws, without_one_the_copy_passes)
{
    expect_symptom("none", "");
}

Test(flaws, a_dropped_barrier)
{
    expect_symptom("barrier", "missing barrier");
}

Test(flaws, a_dropped_wait_for_the_copies)
{
    expect_symptom("wait", "missing barrier");
}

Test(flaws, a_swapped_lane_map)
{
    expect_symptom("lanes", "float64");
}

Test(flaws, a_wrong_scale_byte)
{
    expect_symptom("scale", "float64");
}

Test(flaws, a_copy_from_past_the_last_chunk)
{
    expect_symptom("chunk", "out of range");
}
