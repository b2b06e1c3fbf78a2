/* The sm90 planner needs no GPU. Whatever tiling it takes, the shares must cover the work. */
#include <criterion/criterion.h>

#include "kernels/sm90/tiling.h"
#include "quant/alloc.h"
#include "quant/random.h"

enum { GROUPS = 3, MOST_STRIPS = 40, MOST_EIGHTS = 60, CASES = 40 };

/* For each strip and each 8 tokens, the stage up to which shares have covered it. */
typedef int coverage[GROUPS][MOST_STRIPS][MOST_EIGHTS];

static void cover(coverage done, const fp4_sm90_work *work, const fp4_sm90_tiling *tiling,
                  const fp4_sm90_share *share)
{
    const fp4_sm90_group *group = &work->groups[share->group];
    const int end = (int)fp4_min(
        share->first_strip + fp4_sm90_block_strips(tiling) * tiling->cluster, group->strips);
    bool in_order = true;
    for (int strip = share->first_strip; strip < end; strip++)
        for (int token = share->first_token; token < share->first_token + share->width;
             token += 8) {
            int *stage = &done[share->group][strip][token / 8];
            in_order &= *stage == share->first_stage;
            *stage += share->stages;
        }
    const bool fits = share->stages > 0 && share->width <= FP4_SM90_WIDEST(work->route) &&
                      share->worker < work->processors && share->part < share->parts;
    if (!in_order || !fits) cr_assert_fail("a share overlaps another, or does not fit");
}

static void check_tiling(const fp4_sm90_work *work, const fp4_sm90_tiling *tiling)
{
    coverage done = {0};
    const fp4_sm90_deal deal = fp4_sm90_deal_tiles(work, tiling);
    for (int i = 0; i < deal.count; i++) cover(done, work, tiling, &deal.shares[i]);
    free(deal.shares);
    int wrong = 0;
    for (int g = 0; g < GROUPS; g++) {
        const fp4_sm90_group *group = &work->groups[g];
        const int64_t stages = fp4_ceil_div(group->slabs, fp4_sm90_stage_slabs(tiling));
        for (int strip = 0; strip < MOST_STRIPS; strip++)
            for (int eight = 0; eight < MOST_EIGHTS; eight++)
                wrong += done[g][strip][eight] !=
                         (strip < group->strips && 8 * eight < group->padded_tokens ? stages : 0);
    }
    if (wrong) cr_assert_fail("%d places are covered wrongly", wrong);
}

Test(sm90_plan, every_tiling_covers_every_stage_once_and_in_order)
{
    for (uint64_t seed = 0; seed < CASES; seed++) {
        fp4_sm90_group groups[GROUPS];
        for (uint64_t g = 0; g < GROUPS; g++)
            groups[g] = (fp4_sm90_group){
                .strips = 1 + (int)(fp4_random_bits(seed, 3 * g) % (seed % 2 ? MOST_STRIPS : 3)),
                .slabs = 1 + (int)(fp4_random_bits(seed, 3 * g + 1) % (seed % 5 ? 120 : 900)),
                .padded_tokens = 8 * (int)(fp4_random_bits(seed, 3 * g + 2) % MOST_EIGHTS)};
        const fp4_sm90_work work = {seed % 3, groups, GROUPS, 1, seed % 4 ? 132 : 7};
        int count;
        fp4_sm90_tiling *tilings = fp4_sm90_tilings(&work, &count);
        cr_assert_gt(count, 0);
        for (int i = 0; i < count; i++) check_tiling(&work, &tilings[i]);
        free(tilings);
    }
}
