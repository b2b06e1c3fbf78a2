/* Small pure functions of the runner. */
#include <criterion/criterion.h>

#include "runner/job/template.h"
#include "runner/measure/timing.h"
#include "runner/plan/planner.h"
#include "runner/say.h"

Test(templates, a_value_with_braces_is_not_filled_again)
{
    const fp4_variables variables = {1, {"i"}, {"{g}"}};
    fp4_error err;
    char *first = fp4_template_fill("{i}/{{g}/{g}", &variables, true, &err);
    char *second = fp4_template_fill_g(first, 12);
    cr_expect_str_eq(second, "{g}/{g}/12");
    cr_expect(fp4_template_has_g(first));
    cr_expect_not(fp4_template_has_g("{{g}"));
    free(first);
    free(second);
}

static int descending(const void *a, const void *b)
{
    return (int)(*(const int64_t *)b - *(const int64_t *)a);
}

Test(rows, follow_zipf)
{
    int64_t counts[4];
    const int64_t wanted[] = {48000, 24000, 16000, 12000}; /* 1 : 1/2 : 1/3 : 1/4 */
    fp4_draw_group_sizes(1, 1.0, 100000, 4, counts);
    qsort(counts, 4, sizeof *counts, descending);
    for (int g = 0; g < 4; g++) cr_expect_lt(llabs(counts[g] - wanted[g]), 700);
    cr_expect_eq(counts[0] + counts[1] + counts[2] + counts[3], 100000);
}

Test(rows, add_up_even_where_they_are_drawn_several_at_a_time)
{
    int64_t counts[2];
    fp4_draw_group_sizes(1, 0, 10000000019, 2, counts);
    cr_expect_eq(counts[0] + counts[1], 10000000019);
}

Test(timing, percentiles_are_those_of_numpy)
{
    const fp4_summary summary = fp4_summarize((double[]){40, 10, 30, 20}, 4);
    cr_expect_float_eq(summary.median, 25, 1e-12);
    cr_expect_float_eq(summary.p5, 11.5, 1e-12);
    cr_expect_float_eq(summary.p95, 38.5, 1e-12);
}

Test(text, keeps_characters_and_loses_controls_and_broken_bytes)
{
    char text[] = "\xC3\xA9\033[2J\xFF\xED\xA0\x80\xF0\x9F\x99\x82\xC3";
    cr_expect_str_eq(fp4_make_printable(text), "\xC3\xA9?[2J????\xF0\x9F\x99\x82?");
}
