/* The CPU's router and combiner. */
#include "kernels/cpu/cpu.h"

static void offsets_from_sizes(const fp4_router *router)
{
    int32_t *offsets = router->rows.offsets;
    offsets[0] = 0;
    for (int g = 0; g < router->group_count; g++) {
        const int64_t size = fp4_min(fp4_max(router->sizes[g], 0), router->rows.count - offsets[g]);
        if (size != router->sizes[g]) fp4_cpu_raise(router->flags, FP4_FLAG_BAD_ROUTING);
        offsets[g + 1] = offsets[g] + (int32_t)size;
    }
}

/* A counting sort. While the slots are placed, offsets[g + 1] is group g's next row, so that it
 * ends as the first row of the next group. */
static void sort_slots(const fp4_router *router)
{
    const fp4_row_map *rows = &router->rows;
    int32_t *next = rows->offsets + 1;
    memset(rows->offsets, 0, (router->group_count + 1) * sizeof *next);
    for (int64_t slot = 0; slot < fp4_slot_count(rows); slot++) {
        const int64_t id = fp4_expert_id(router, slot);
        if (fp4_is_expert(router, id))
            next[id]++;
        else if (id != -1)
            fp4_cpu_raise(router->flags, FP4_FLAG_BAD_ROUTING);
    }
    for (int32_t g = 0, first = 0; g < router->group_count; g++) {
        first += next[g];
        next[g] = first - next[g];
    }
    for (int64_t slot = 0; slot < fp4_slot_count(rows); slot++) {
        const int64_t id = fp4_expert_id(router, slot);
        const int32_t row = fp4_is_expert(router, id) ? next[id]++ : -1;
        rows->slot_rows[slot] = row < rows->count ? row : -1;
        if (rows->slot_rows[slot] >= 0) rows->row_tokens[row] = (int32_t)(slot / rows->top_k);
    }
    for (int g = router->group_count - 1; g >= 0 && next[g] > rows->count; g--) {
        next[g] = (int32_t)rows->count;
        fp4_cpu_raise(router->flags, FP4_FLAG_BAD_ROUTING);
    }
}

void fp4_cpu_route(const fp4_router *router)
{
    const fp4_row_map *rows = &router->rows;
    (router->sizes ? offsets_from_sizes : sort_slots)(router);
    for (int g = 0; g < router->group_count; g++)
        for (int32_t row = rows->offsets[g]; row < rows->offsets[g + 1]; row++)
            rows->row_groups[row] = g;
}

void fp4_cpu_combine(fp4_queue *queue, const fp4_combiner *combiner)
{
    queue->launches++;
#pragma omp parallel for num_threads(fp4_cpu_threads(queue, combiner->tokens * combiner->columns))
    for (int64_t token = 0; token < combiner->tokens; token++)
        for (int64_t column = 0; column < combiner->columns; column++)
            fp4_combine_at(combiner, token, column);
}
