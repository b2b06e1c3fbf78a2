/* Plans for problems that are too large to run in the model. */
#include "kernels/sm100/plan.h"
#include "tests/model/sm100/support.h"

namespace
{

/* One group on a B200, with no data behind it. */
struct planned {
    fp4_plan plan = {};
    fp4_sm100_schedule schedule;

    planned(int64_t m, int64_t n, int64_t k, int sides, int variant = FP4_BEST_VARIANT,
            fp4_format format = FP4_NVFP4)
    {
        const fp4_device device = {.capability = 100, .processors = 148};
        const fp4_group group = {m, n, k};
        const fp4_problem problem = {
            .group_count = 1, .groups = &group, .sides = sides, .weights = {.format = format}};
        plan.variant = variant;
        schedule = fp4_sm100_plan(&device, &problem, &plan);
    }

    ~planned() { free(plan.table); }
};

} // namespace

Test(plan, tiles_cover_an_output_of_more_than_2_to_the_31_elements)
{
    constexpr int64_t M = 65537, N = 32768;
    const planned large(M, N, 32, 1);
    const auto *tiles = static_cast<const fp4_sm100_tile *>(large.plan.table);
    int64_t covered = 0, last = 0;
    for (const fp4_sm100_tile *tile = tiles; tile < tiles + large.schedule.tiles; tile++) {
        covered += int64_t{tile->rows} * tile->columns;
        last = fp4_max(last, tile->output + (tile->rows - 1) * N + tile->columns);
    }
    cr_expect(covered == M * N && last == M * N);
}

Test(plan, few_tokens_get_narrow_tiles_and_many_get_large_ones)
{
    cr_expect(planned(8, 7168, 7168, 1).schedule.tiling.width == 16);
    const fp4_sm100_tiling large = planned(8192, 8192, 8192, 1).schedule.tiling;
    cr_expect(large.width >= 112 && large.n_blocks == 2);
}

Test(plan, the_contests_dual_products_fill_most_of_one_round)
{
    for (const int m : {256, 512})
        for (const int n : {3072, 4096}) {
            const int64_t tiles = planned(m, n, 7168, 2).schedule.tiles;
            cr_expect(tiles > 110 && tiles <= 148, "%dx%d: %d", m, n, int(tiles));
        }
}

Test(plan, every_ring_has_4_to_11_stages)
{
    for (int variant = 0; variant < 2 * FP4_SM100_WIDTHS; variant++)
        for (const fp4_format format : {FP4_NVFP4, FP4_MXFP4}) {
            const int stages = planned(1, 1, 1, 1, variant, format).schedule.tiling.stages;
            cr_expect(stages >= 4 && stages <= 11, "variant %d: %d", variant, stages);
        }
}
