#include "runner/plan/shares.h"

#include "io/slice.h"
#include "runner/plan/expert_placement.h"

static int32_t *find_slot_experts(const fp4_layer_plan *layer, fp4_arena *arena)
{
    const fp4_routing_plan *routing = &layer->routing;
    const int64_t slots = routing->tokens * routing->slots;
    int32_t *experts = fp4_arena_array(arena, slots, sizeof *experts);
    fp4_write_slot_experts(layer, experts);
    return experts;
}

static void count_traffic(fp4_expert_spread *spread)
{
    const int64_t slots = spread->layer->routing.slots;
    int64_t *counted = fp4_calloc(spread->ranks, sizeof *counted); /* the latest token, plus 1 */
    for (int from = 0; from < spread->ranks; from++)
        for (int64_t slot = fp4_first_token(spread, from) * slots;
             slot < fp4_first_token(spread, from + 1) * slots; slot++) {
            if (spread->slot_experts[slot] < 0) continue;
            const int to = spread->expert_ranks[spread->slot_experts[slot]];
            spread->traffic[(int64_t)from * spread->ranks + to] += counted[to] <= slot / slots;
            counted[to] = slot / slots + 1;
            spread->rows[to]++;
        }
    free(counted);
}

fp4_expert_spread fp4_plan_spread(const fp4_layer_plan *layer, int ranks, fp4_arena *arena)
{
    fp4_expert_spread spread = {layer,
                                ranks,
                                fp4_arena_array(arena, layer->group_count, sizeof(int32_t)),
                                find_slot_experts(layer, arena),
                                fp4_arena_array(arena, (size_t)ranks * ranks, sizeof(int64_t)),
                                fp4_arena_array(arena, ranks, sizeof(int64_t))};
    if (layer->settings->placement == FP4_BALANCED)
        fp4_place_balanced(layer->gemms->groups, layer->group_count, ranks, spread.expert_ranks);
    else
        fp4_place_contiguously(layer->group_count, ranks, spread.expert_ranks);
    count_traffic(&spread);
    for (int rank = 0; rank < ranks; rank++)
        if (spread.rows[rank] > spread.rows[spread.busiest]) spread.busiest = rank;
    return spread;
}

static void start_argument(fp4_argument *argument, int count, fp4_arena *arena)
{
    argument->count = count;
    argument->stacked = 0;
    argument->tensors = fp4_arena_array(arena, count, sizeof *argument->tensors);
    argument->references = fp4_arena_array(arena, count, sizeof *argument->references);
}

static void take_tokens(fp4_share_plan *share, const fp4_argument *whole, fp4_arena *arena)
{
    fp4_argument *own = &share->layer.arguments[FP4_INPUT];
    const int64_t k = fp4_dims_columns(&whole->tensors->dims), first = share->first_token;
    start_argument(own, 1, arena);
    *own->tensors =
        fp4_slice_of(whole->tensors, first * k, (fp4_dims){2, {share->tokens, k}}, arena);
    own->tensors->hashed_by_rows = true;
    *own->references = *whole->references;
}

static void take_weights(fp4_share_plan *share, fp4_role role, const fp4_argument *whole,
                         fp4_arena *arena)
{
    fp4_argument *own = &share->layer.arguments[role];
    const fp4_dims *all = &whole->tensors->dims;
    const fp4_dims dims = {2, {all->size[all->rank - 2], all->size[all->rank - 1]}};
    start_argument(own, share->layer.group_count, arena);
    own->per_group = true;
    *own->tensors = fp4_zeros(dims);
    *own->references = *whole->references;
    for (int i = 0; i < share->expert_count; i++) {
        const int g = share->experts[i];
        own->tensors[i] = whole->stacked
                              ? fp4_slice_of(whole->tensors, g * fp4_dims_count(&dims), dims, arena)
                              : whole->tensors[g];
        own->references[i] = whole->references[whole->stacked ? 0 : g];
    }
}

static void take_groups(fp4_share_plan *share, const fp4_layer_plan *whole, fp4_arena *arena)
{
    for (int s = 0; s < whole->gemm_count; s++) {
        const fp4_group *all = whole->gemms[s].groups;
        fp4_group *own = fp4_arena_array(arena, share->layer.group_count, sizeof *own);
        int64_t row = 0;
        *own = (fp4_group){0, all->n, all->k};
        for (int i = 0; i < share->expert_count; row += own[i++].m)
            own[i] = (fp4_group){all[share->experts[i]].m, all->n, all->k, 0, row, row * all->n};
        share->layer.gemms[s].groups = own;
    }
}

static bool is_on(const fp4_expert_spread *spread, int64_t slot, int rank)
{
    const int expert = spread->slot_experts[slot];
    return expert >= 0 && spread->expert_ranks[expert] == rank;
}

/* One rank alone runs the plain layer, on all tokens. */
static bool receives(const fp4_expert_spread *spread, int64_t token, int rank)
{
    const int64_t slots = spread->layer->routing.slots;
    bool any = spread->ranks == 1;
    for (int64_t i = 0; i < slots; i++) any |= is_on(spread, token * slots + i, rank);
    return any;
}

/* Tokens arrive in their order, so each expert has its rows in the order of the whole layer. */
static void take_routing(fp4_share_plan *share, const fp4_expert_spread *spread, fp4_arena *arena)
{
    const fp4_routing_plan *whole = &spread->layer->routing;
    const fp4_group *all = spread->layer->gemms->groups, *own = share->layer.gemms->groups;
    fp4_routing_plan routing = {.slots = whole->slots, .rows = spread->rows[share->rank]};
    int64_t *shifts = fp4_calloc(spread->layer->group_count, sizeof *shifts), count = 0;
    for (int i = 0; i < share->expert_count; i++)
        shifts[share->experts[i]] = own[i].first_row - all[share->experts[i]].first_row;
    for (int64_t t = 0; t < whole->tokens; t++) count += receives(spread, t, share->rank);
    int64_t *slot_rows = fp4_arena_array(arena, count * whole->slots, sizeof *slot_rows),
            *row_tokens = fp4_arena_array(arena, routing.rows, sizeof *row_tokens);
    routing.slot_rows = slot_rows;
    routing.row_tokens = row_tokens;
    for (int64_t t = 0; t < whole->tokens; t++) {
        if (!receives(spread, t, share->rank)) continue;
        for (int64_t slot = t * whole->slots; slot < (t + 1) * whole->slots; slot++, slot_rows++) {
            *slot_rows = -1;
            if (!is_on(spread, slot, share->rank)) continue;
            *slot_rows = whole->slot_rows[slot] + shifts[spread->slot_experts[slot]];
            row_tokens[*slot_rows] = routing.tokens;
        }
        routing.tokens++;
        routing.leading_tokens += t < whole->leading_tokens;
    }
    free(shifts);
    share->layer.routing = routing;
}

fp4_share_plan fp4_plan_share(const fp4_expert_spread *spread, int rank, fp4_arena *arena)
{
    const fp4_layer_plan *whole = spread->layer;
    const int64_t first = fp4_first_token(spread, rank);
    fp4_share_plan share = {*whole, rank, .first_token = first,
                            .tokens = fp4_first_token(spread, rank + 1) - first};
    share.experts = fp4_arena_array(arena, whole->group_count, sizeof *share.experts);
    for (int g = 0; g < whole->group_count; g++)
        if (spread->expert_ranks[g] == rank) share.experts[share.expert_count++] = g;
    share.layer.ranks = 0;
    share.layer.group_count = (int)fp4_max(share.expert_count, 1);
    take_tokens(&share, &whole->arguments[FP4_INPUT], arena);
    for (fp4_role role = FP4_GATE; role <= FP4_DOWN; role++)
        if (whole->arguments[role].count)
            take_weights(&share, role, &whole->arguments[role], arena);
    for (fp4_role role = FP4_CALIBRATION; role < FP4_ROLE_COUNT; role++)
        share.layer.arguments[role] = (fp4_argument){0};
    take_groups(&share, whole, arena);
    take_routing(&share, spread, arena);
    return share;
}

fp4_layer_plan fp4_plan_common(const fp4_layer_plan *layer)
{
    fp4_layer_plan common = *layer;
    common.ranks = 0;
    for (fp4_role role = FP4_INPUT; role <= FP4_DOWN; role++)
        common.arguments[role].count = common.arguments[role].stacked = 0;
    return common;
}
