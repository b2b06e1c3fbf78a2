/* The judge of the conformance test must itself be able to say no. */
#include <criterion/criterion.h>

#include "kernels/check/judge.h"

enum { COUNT = 10000 };

static fp4_status verdict(double relative_error, double last)
{
    const fp4_problem problem = {.sides = 1, .output_type = FP4_FP32};
    fp4_judge judge = {.problem = &problem, .epsilon = 1e-4};
    const fp4_dot product = {.value = 1, .magnitude = 2};
    fp4_error err;
    for (int i = 0; i < COUNT; i++)
        fp4_judge_add(&judge, &product, i + 1 < COUNT ? 1 + relative_error : last, i, 0);
    return fp4_judge_verdict(&judge, 0, &err);
}

Test(judge, draws_the_line_at_epsilon)
{
    cr_expect_eq(verdict(0.95e-4, 1), FP4_OK);
    cr_expect_eq(verdict(1.1e-4, 1), FP4_ERR_DEVICE);
}

Test(judge, sees_one_bad_element)
{
    cr_expect_eq(verdict(0, 0), FP4_ERR_DEVICE);
    cr_expect_eq(verdict(0, NAN), FP4_ERR_DEVICE);
}
