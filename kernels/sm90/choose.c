/* Each run's choice among the skinny kernel, the host's schedule, and the device's tilings. */
#include "kernels/sm90/cost.h"
#include "kernels/sm90/plan.h"

enum {
    NARROWEST_FOR_MANY_TILES = 32,
    MOST_PARTS = 16,
    LONGEST_FOR_FEW_BLOCKS = 4096,
    WIDEST_BOUND_BY_MEMORY = 64,
    WIDEST_BOUND_BY_DECODING = 32,
    SPARE_ROUNDS = 8, /* of tiles, which narrower ones may add */
    SHARED_BYTES_FOR_TWO_BLOCKS = 113 << 10,
};

int fp4_sm90_first_static_variant(fp4_sm90_path path, const fp4_problem *problem)
{
    const int64_t widths = fp4_min(fp4_ceil_div(problem->most_rows, 8), FP4_SM90_WIDEST(path) / 8);
    return FP4_SM90_SKINNY_VARIANTS + (problem->inputs.count > 1 ? 0 : 2 * (int)fp4_max(widths, 1));
}

static int number_of(fp4_sm90_tiling tiling)
{
    return FP4_SM90_SKINNY_VARIANTS + (tiling.widest / 8 - 1) * 2 + tiling.tall;
}

static fp4_sm90_tiling tiling_of(int number)
{
    return (fp4_sm90_tiling){(number - FP4_SM90_SKINNY_VARIANTS) % 2,
                             8 + (number - FP4_SM90_SKINNY_VARIANTS) / 2 * 8};
}

int64_t fp4_sm90_most_tiles(const fp4_problem *problem, int64_t rows, fp4_sm90_tiling tiling)
{
    const int64_t m_tiles = rows / tiling.widest + fp4_min(problem->group_count, rows);
    return m_tiles * fp4_sm90_n_tiles(tiling.tall, problem->weights.most_rows, problem->sides);
}

/* It goes by a run's own rows, so that its bits do not depend on the most that its layer takes. */
static int64_t room_for_tiles(const fp4_device *device, const fp4_problem *problem, int64_t rows)
{
    const fp4_sm90_tiling narrow = {false, NARROWEST_FOR_MANY_TILES};
    return fp4_sm90_most_tiles(problem, rows, narrow) + (int64_t)SPARE_ROUNDS * device->processors;
}

int64_t fp4_sm90_most_tasks(const fp4_device *device, const fp4_problem *problem, int64_t rows,
                            int variant)
{
    const int64_t forced = variant < FP4_SM90_SKINNY_VARIANTS
                               ? 0
                               : fp4_sm90_most_tiles(problem, rows, tiling_of(variant));
    return fp4_max(room_for_tiles(device, problem, rows), forced) +
           FP4_SM90_SLOTS(device->processors) + device->processors;
}

static fp4_sm90_work work_of(const fp4_call *call)
{
    return (fp4_sm90_work){fp4_sm90_state_of(call)->path, .sides = call->problem->sides,
                           .blocks = call->queue->device->processors};
}

/* No group has more, unless a token names one expert twice. That costs speed only. */
static int64_t most_group_rows(const fp4_call *call)
{
    const fp4_row_map *rows = &call->groups.rows;
    return fp4_min(fp4_slot_count(rows) / fp4_max(rows->top_k, 1), rows->count);
}

/* The host does not know how the rows fall to the groups, and supposes them to fall at random. */
static double expected_busy_groups(const fp4_call *call)
{
    const double groups = call->groups.count, tokens = (double)most_group_rows(call);
    const double chance = fmin((double)call->groups.rows.count / fmax(tokens, 1) / groups, 1);
    return fmax(groups * (1 - pow(1 - chance, tokens)), 1);
}

/* A mean group that has rows, cut into tiles. */
typedef struct {
    fp4_group group;
    double groups;
    int m_tiles, width;
    double sum_ns; /* of one tile, without its store */
} expectation;

static expectation expect(const fp4_call *call, double groups, fp4_sm90_tiling tiling)
{
    const fp4_sm90_path path = fp4_sm90_state_of(call)->path;
    const int64_t rows = (int64_t)ceil((double)call->groups.rows.count / groups);
    expectation mean = {{fp4_max(rows, 1), call->groups.n, call->groups.k}, groups};
    mean.m_tiles = (int)fp4_ceil_div(mean.group.m, tiling.widest);
    mean.width = (int)fp4_round_up(fp4_ceil_div(mean.group.m, mean.m_tiles), 8);
    mean.sum_ns = fp4_sm90_stages(path, tiling.tall, call->groups.k) *
                  fp4_sm90_stage_ns(path, tiling.tall, mean.width);
    return mean;
}

static double part_ns(bool tall, const expectation *mean, int parts)
{
    if (parts == 1) return mean->sum_ns;
    return mean->sum_ns / parts + fp4_sm90_partial_ns(tall, mean->width) +
           fp4_sm90_reduce_ns(tall, mean->width, parts - 1);
}

/* As long as another part makes a tile end clearly sooner. */
static int worthwhile_parts(const fp4_call *call, bool tall, const expectation *mean)
{
    const int stages = fp4_sm90_stages(fp4_sm90_state_of(call)->path, tall, call->groups.k);
    int parts = 1;
    while (parts < fp4_min(MOST_PARTS, stages) &&
           part_ns(tall, mean, parts + 1) < 0.95 * part_ns(tall, mean, parts))
        parts++;
    return parts;
}

static double dynamic_ns(const fp4_call *call, double groups, fp4_sm90_tiling tiling)
{
    const fp4_sm90_work work = work_of(call);
    const expectation mean = expect(call, groups, tiling);
    const int tiles = (int)ceil(groups * mean.m_tiles) *
                      fp4_sm90_n_tiles(tiling.tall, call->groups.n, work.sides);
    const fp4_sm90_tail tail =
        fp4_sm90_tail_of(tiles, work.blocks, worthwhile_parts(call, tiling.tall, &mean), true);
    const double store_ns = fp4_sm90_store_ns(tiling.tall, mean.width),
                 tile_ns = mean.sum_ns + store_ns;
    const double even_ns = tiles * tile_ns / work.blocks;
    const double last_rounds = (double)fp4_ceil_div((int64_t)tail.tiles * tail.parts, work.blocks);
    const double last_ns = tail.tiles ? part_ns(tiling.tall, &mean, tail.parts) + store_ns : 0;
    double longest = (tiles - tail.tiles) * tile_ns / work.blocks + last_rounds * last_ns;
    /* Groups of unknown sizes do not end in rounds. */
    if (call->groups.count > 1 && tiles > work.blocks)
        longest = even_ns + fmin(tile_ns, 0.5 * tile_ns + 2000);
    return fp4_sm90_launch_ns(tiling.tall, longest, even_ns,
                              groups * fp4_sm90_memory_ns(&work, &mean.group));
}

static double rounds_of(const fp4_call *call, const expectation *mean, bool tall)
{
    const int across = fp4_sm90_n_tiles(tall, call->groups.n, call->problem->sides);
    return mean->groups * mean->m_tiles * across / call->queue->device->processors;
}

/* Where memory bounds tiles of unlike widths, the last blocks get the bandwidth of those that have
 * ended. Cutting their tiles then costs more than it evens out. */
static bool ends_evenly(const fp4_call *call, const expectation *mean, fp4_sm90_tiling tiling)
{
    return call->groups.count > 1 && tiling.widest > WIDEST_BOUND_BY_MEMORY &&
           mean->group.m <= WIDEST_BOUND_BY_MEMORY && rounds_of(call, mean, tiling.tall) >= 2;
}

fp4_sm90_variant fp4_sm90_variant_of(const fp4_call *call)
{
    const fp4_sm90_state *state = fp4_sm90_state_of(call);
    if (call->variant < FP4_SM90_SKINNY_VARIANTS)
        return (fp4_sm90_variant){FP4_SM90_SKINNY, {.widest = 8 << call->variant}};
    if (state->static_ns > 0) return (fp4_sm90_variant){FP4_SM90_STATIC, state->static_tiling};
    fp4_sm90_tiling tiling = tiling_of(call->variant);
    const expectation mean = expect(call, expected_busy_groups(call), tiling);
    tiling.parts =
        ends_evenly(call, &mean, tiling) ? 1 : worthwhile_parts(call, tiling.tall, &mean);
    return (fp4_sm90_variant){FP4_SM90_DYNAMIC, tiling};
}

typedef struct {
    int variant;
    double ns;
} choice;

static void offer(choice *best, int variant, double ns)
{
    if (ns < best->ns) *best = (choice){variant, ns};
}

/* Narrower tiles only serve to give every block some, so the search ends once each has several. Of
 * tilings that cut the mean group alike the widest wins, since any group may be larger. */
static void offer_widths(const fp4_call *call, double groups, bool tall, choice *best)
{
    const fp4_sm90_work work = work_of(call);
    const int64_t rows = call->groups.rows.count,
                  room = room_for_tiles(call->queue->device, call->problem, rows);
    fp4_sm90_tiling tiling = {
        tall, (int)fp4_min(fp4_round_up(most_group_rows(call), 8), FP4_SM90_WIDEST(work.path))};
    const double across = groups * fp4_sm90_n_tiles(tall, call->groups.n, work.sides);
    for (int previous = 0; tiling.widest > 0; tiling.widest -= 8) {
        const int m_tiles = (int)fp4_ceil_div((int64_t)ceil((double)rows / groups), tiling.widest);
        if (m_tiles == previous) continue;
        if (previous && (m_tiles * across > 4 * work.blocks ||
                         fp4_sm90_most_tiles(call->problem, rows, tiling) > room))
            return;
        previous = m_tiles;
        offer(best, number_of(tiling), dynamic_ns(call, groups, tiling));
    }
}

fp4_sm90_skinny_memory fp4_sm90_skinny_memory_of(const fp4_call *call, int width)
{
    const fp4_sm90_path path = fp4_sm90_state_of(call)->path;
    const int pitch = (int)fp4_min(most_group_rows(call), width);
    const int64_t k_blocks = fp4_sm90_padded_k_blocks(path, call->groups.k);
    const int64_t token_bytes = fp4_round_up(k_blocks * pitch * FP4_SM90_LINE_BYTES, 1024);
    const int64_t room = SHARED_BYTES_FOR_TWO_BLOCKS - FP4_SM90_SKINNY_FRONT_BYTES - token_bytes;
    const int64_t fitting = room / (2L * FP4_SM90_UNIT_BYTES(path));
    const int64_t stages =
        fp4_min(fp4_min(fitting, k_blocks / 2), fp4_sm90_pipeline_of(path, false, 8).stages);
    if (fitting < fp4_min(k_blocks / 2, path == FP4_SM90_FP8 ? 3 : 5))
        return (fp4_sm90_skinny_memory){0};
    return (fp4_sm90_skinny_memory){pitch, (int)token_bytes, (int)stages};
}

static bool has_skinny_kernel(const fp4_call *call, int width)
{
    const fp4_row_map *rows = &call->groups.rows;
    return rows->count > 0 && rows->count <= FP4_SM90_SKINNY_ROWS && !rows->spare_slots &&
           (!rows->offsets || (rows->top_k && width == 8)) && !call->inputs.converted &&
           (fp4_sm90_state_of(call)->path != FP4_SM90_BF16 || call->inputs.rule == FP4_RULE_NONE) &&
           fp4_sm90_skinny_memory_of(call, width).stages > 0;
}

static bool scans_for_scale(const fp4_call *call)
{
    return call->inputs.rule == FP4_RULE_NV && call->inputs.partials;
}

static double skinny_ns(const fp4_call *call, double groups, int width)
{
    const fp4_sm90_work work = work_of(call);
    const int64_t rows = call->groups.rows.count;
    const bool routed = call->groups.rows.top_k;
    const expectation mean = expect(call, groups, (fp4_sm90_tiling){false, width});
    const double n_blocks = fp4_sm90_n_blocks(call->groups.n, work.sides);
    const double busy = groups * mean.m_tiles * n_blocks,
                 idle = routed ? (double)rows * n_blocks - busy : 0;
    /* A second wave of blocks would leave memory idle while it quantizes. */
    if (routed && busy + idle > 2 * work.blocks) return INFINITY;
    /* It cannot split K, and its short ring keeps too little in flight for a few blocks to stream
     * long rows. */
    if (busy < work.blocks && call->groups.k > LONGEST_FOR_FEW_BLOCKS) return INFINITY;
    const double segments =
        ceil(fp4_sm90_padded_k_blocks(work.path, call->groups.k) / 8.0); /* of a warp */
    const double passes = ceil((double)fp4_min(mean.group.m, width) * segments / 8);
    const double scanned =
        scans_for_scale(call) ? ceil((double)call->inputs.rows * segments / 8) : 0;
    const double own_ns =
        250 * scanned + passes * (call->inputs.rule == FP4_RULE_NONE ? 400 : 800) + mean.sum_ns;
    const double longest = own_ns * (busy > work.blocks ? 0.7 * ceil(busy / work.blocks) : 1) +
                           600 * idle / work.blocks;
    return fp4_sm90_launch_ns(false, longest, 0, groups * fp4_sm90_memory_ns(&work, &mean.group));
}

/* What the other kernel's launches for the scan, the tokens and the schedule add. */
static double preparing_ns(const fp4_call *call)
{
    return (scans_for_scale(call) ? 4500 : 2000) +
           (fp4_sm90_state_of(call)->static_ns > 0 ? 0 : 3000);
}

/* Decoding narrow tiles to 16 bits only just keeps up with memory, and does so better in tall ones.
 * The model sees a tie there, which is true only if they are few. */
static bool needs_tall_tiles(const fp4_call *call, double groups)
{
    const expectation mean =
        expect(call, groups, (fp4_sm90_tiling){true, WIDEST_BOUND_BY_DECODING});
    return fp4_sm90_state_of(call)->path != FP4_SM90_FP8 && mean.m_tiles == 1 &&
           rounds_of(call, &mean, true) >= 2;
}

int fp4_sm90_choose(const fp4_call *call)
{
    const int forced = call->plan.variant;
    if (forced >= FP4_SM90_SKINNY_VARIANTS || (forced >= 0 && has_skinny_kernel(call, 8 << forced)))
        return forced;
    const double static_ns = fp4_sm90_state_of(call)->static_ns,
                 groups = expected_busy_groups(call);
    choice best = {FP4_SM90_SKINNY_VARIANTS, static_ns > 0 ? static_ns : INFINITY};
    if (call->groups.rows.count == 0 || call->problem->weights.rows == 0) return best.variant;
    for (int tall = needs_tall_tiles(call, groups); tall < 2 && static_ns == 0; tall++)
        offer_widths(call, groups, tall, &best);
    best.ns += preparing_ns(call);
    for (int number = 0; number < FP4_SM90_SKINNY_VARIANTS; number++)
        if (has_skinny_kernel(call, 8 << number))
            offer(&best, number, skinny_ns(call, groups, 8 << number));
    return best.variant;
}
