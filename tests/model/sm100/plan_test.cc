/* Plans for problems that are too large to run in the model. */
#include <numeric>

#include "kernels/blackwell/plan.h"
#include "tests/model/sm100/support.h"

namespace
{

constexpr fp4_bw_chip WHOLE_B200 = {148, true, 33}, WHOLE_RTX_5090 = {170};

/* Groups of one input in NVFP4, with no data behind them. */
struct planned {
    std::vector<fp4_group> groups;
    std::vector<int32_t> offsets = {0};
    fp4_problem problem;
    fp4_call call = {.problem = &problem};
    fp4_bw_work work;

    planned(const std::vector<int> &rows, int64_t n, int64_t k, int sides,
            fp4_bw_chip chip = WHOLE_B200, int variant = FP4_BEST_VARIANT, bool routed = false)
    {
        for (const int m : rows) groups.push_back({m, n, k}), offsets.push_back(offsets.back() + m);
        problem = {.group_count = int(rows.size()),
                   .groups = groups.data(),
                   .sizes_fixed = true,
                   .routed = routed,
                   .most_rows = offsets.back(),
                   .sides = sides,
                   .weights = {.most_rows = n, .format = FP4_NVFP4}};
        call.plan.variant = variant;
        call.groups = {problem.group_count, {problem.most_rows, offsets.data()}, nullptr, n, k, n};
        fp4_bw_plan(chip, &problem, &call.plan);
        fp4_bw_prepare(&call);
        work = fp4_bw_work_of(&call);
    }

    ~planned() { free(call.plan.state); }

    /* Calls visit(block, tile) as the kernel deals them out. */
    template <class Visit>
    void each_tile(Visit visit) const
    {
        const fp4_bw_tiling &tiling = work.tiling;
        std::vector<int> counts;
        counts.reserve(groups.size());
        for (const fp4_group &group : groups)
            counts.push_back(fp4_bw_tiles_down(&tiling, group.m) *
                             fp4_bw_tiles_across(&tiling, group.n, work.sides));
        const int clusters = fp4_bw_clusters(&call);
        const int parts =
            fp4_bw_parts(&tiling, std::reduce(counts.begin(), counts.end()), clusters);
        for (int g = 0, item = 0; g < problem.group_count; g++)
            for (int i = 0; i < counts[g] * parts; i++, item++)
                for (int rank = 0; rank < tiling.cluster; rank++)
                    visit(item % clusters * tiling.cluster + rank,
                          fp4_bw_part_of(fp4_bw_tile_at(&work, g, i / parts, rank), work.format,
                                         i % parts, parts));
    }

    /* What each block takes in. */
    std::vector<int64_t> loads() const
    {
        std::vector<int64_t> bytes(size_t(fp4_bw_clusters(&call)) * work.tiling.cluster);
        each_tile([&](int block, const fp4_bw_tile &tile) {
            bytes[block] += tile.steps * int64_t{fp4_bw_stage_bytes(work.format, tile.height,
                                                                    work.tiling.cluster)};
        });
        return bytes;
    }

    int64_t busy_blocks() const
    {
        return std::ranges::count_if(loads(), [](int64_t bytes) { return bytes > 0; });
    }
};

/* A tile of the contests' entries, which a pair of multiprocessors may share. Each of them takes in
 * its part of both operands' codes, and atoms for each of its products. */
struct their_tile {
    int tokens, columns, processors, atoms;

    int64_t busiest(const planned &own) const
    {
        const fp4_group &first = own.groups[0];
        int64_t tiles = 0;
        for (const fp4_group &group : own.groups)
            tiles += fp4_ceil_div(group.m, tokens) * fp4_ceil_div(group.n, columns);
        const int64_t step = (tokens + own.work.sides * columns) / processors * 128 + atoms * 512;
        return fp4_ceil_div(tiles, 148 / processors) * (first.k / 256) * step;
    }
};

void expect_no_more_loads(const planned &own, const std::vector<their_tile> &theirs)
{
    const int64_t busiest = std::ranges::max(own.loads());
    int64_t least = INT64_MAX;
    for (const their_tile &tile : theirs) least = fp4_min(least, tile.busiest(own));
    cr_log_info("%d rows, N %d, K %d: %d by %d takes in %.0f KB, and theirs %.0f",
                int(own.problem.most_rows), int(own.groups[0].n), int(own.groups[0].k),
                own.work.tiling.width, 128 * own.work.tiling.cluster, double(busiest) / 1e3,
                double(least) / 1e3);
    cr_expect(busiest <= least);
}

} // namespace

Test(plan, the_busiest_block_loads_no_more_than_under_the_tiles_of_the_contests_entries)
{
    const std::vector<their_tile> grouped = {{128, 128, 1, 8}, {256, 256, 2, 12}, {256, 128, 2, 8}};
    expect_no_more_loads({{80, 176, 128, 72, 64, 248, 96, 160}, 4096, 7168, 1}, grouped);
    expect_no_more_loads({{40, 76, 168, 72, 164, 148, 196, 160}, 7168, 2048, 1}, grouped);
    expect_no_more_loads({{192, 320}, 3072, 4096, 1}, grouped);
    expect_no_more_loads({{128, 384}, 4096, 1536, 1}, grouped);
    for (const auto &[m, n, k] : std::vector<fp4_shape>{
             {256, 4096, 7168}, {512, 4096, 7168}, {256, 3072, 4096}, {512, 3072, 7168}})
        expect_no_more_loads({{int(m)}, n, k, 2}, {{128, 64, 1, 12}});
}

Test(plan, tiles_cover_an_output_of_more_than_2_to_the_31_elements)
{
    constexpr int64_t M = 65537, N = 32768;
    int64_t covered = 0, last = 0;
    planned({M}, N, 32, 1).each_tile([&](int, const fp4_bw_tile &tile) {
        covered += int64_t{tile.rows} * tile.columns;
        last = fp4_max(last, tile.output + (tile.rows - 1) * N + tile.columns);
    });
    cr_expect(covered == M * N && last == M * N);
}

Test(plan, few_tokens_get_narrow_tiles_and_many_get_large_ones)
{
    for (const fp4_bw_chip chip : {WHOLE_B200, WHOLE_RTX_5090}) {
        const std::vector<int> decode(32, 2);
        cr_expect(planned(decode, 4096, 7168, 1, chip, FP4_BEST_VARIANT, true).work.tiling.width ==
                  16);
        const fp4_bw_tiling large = planned({8192}, 8192, 8192, 1, chip).work.tiling;
        cr_expect(large.width >= (chip.has_tensor_memory ? 224 : 96), "%d", large.width);
    }
}

Test(plan, no_block_joins_a_cluster_for_nothing)
{
    cr_expect(planned({8}, 64, 256, 1).work.tiling.cluster == 1);
    cr_expect(planned({128}, 256, 1024, 1).work.tiling.cluster < 4);
}

Test(plan, few_tiles_are_split_to_keep_most_blocks_busy)
{
    cr_expect(planned({1}, 2048, 7168, 2).busy_blocks() >= 128);
    cr_expect(planned({1}, 2048, 7168, 2, WHOLE_RTX_5090).busy_blocks() >= 128);
}

Test(plan, every_ring_has_enough_stages)
{
    for (int variant = 0; variant <= LAST_VARIANT; variant++) {
        cr_expect(planned({1}, 1, 1, 1, WHOLE_B200, variant).work.tiling.stages >= 5);
        if (variant >= SPLIT_PAIR) continue;
        cr_expect(planned({1}, 1, 1, 1, WHOLE_RTX_5090, variant).work.tiling.stages >= 2);
    }
}
