#include "kernels/sm100/libraries/layout.h"

#include <stdlib.h>

enum { TOKEN_MULTIPLE = 16 };

/* Rows of a matrix, and how to cut them. */
typedef struct {
    int matrix;
    int64_t first_row, rows, k;
    int multiple; /* to which a row block is padded */
} cut;

/* Gives the first row block's number. */
static int add_row_blocks(fp4_sm100_store *store, fp4_format format, cut rows)
{
    const int first = store->count, steps = fp4_bw_steps(rows.k);
    for (int64_t row = 0; row < rows.rows; row += FP4_BW_ROWS) {
        const int own = (int)fp4_min(rows.rows - row, FP4_BW_ROWS);
        const int height = (int)fp4_round_up(own, rows.multiple);
        store->row_blocks[store->count++] = (fp4_sm100_row_block){.codes = store->bytes,
                                                                  .first_row = rows.first_row + row,
                                                                  .matrix = rows.matrix,
                                                                  .factors = -1,
                                                                  .rows = own,
                                                                  .height = height,
                                                                  .steps = steps};
        store->bytes += (int64_t)height * steps * FP4_BW_LINE_BYTES;
    }
    for (int i = first; i < store->count; i++) {
        store->row_blocks[i].scales = store->bytes;
        store->bytes += (int64_t)steps * fp4_bw_scale_bytes(format, FP4_BW_ROWS);
    }
    store->most_steps = (int)fp4_max(store->most_steps, steps);
    return first;
}

static fp4_sm100_part add_group(fp4_sm100_layout *layout, const fp4_problem *problem, int g)
{
    const fp4_format format = problem->weights.format;
    const fp4_group *group = &problem->groups[g];
    const cut tokens = {group->input, group->first_row, group->m, group->k, TOKEN_MULTIPLE},
              weights = {g, 0, group->n, group->k, FP4_BW_ROWS};
    const fp4_sm100_part part = {*group, add_row_blocks(&layout->inputs, format, tokens),
                                 add_row_blocks(&layout->weights, format, weights), g};
    if (group->m > 0) layout->inputs.row_blocks[part.tokens].factors = g;
    return part;
}

fp4_sm100_layout fp4_sm100_lay_out(const fp4_problem *problem)
{
    int64_t inputs = 1, weights = 1;
    for (const fp4_group *group = problem->groups; group < problem->groups + problem->group_count;
         group++) {
        inputs += fp4_ceil_div(group->m, FP4_BW_ROWS);
        weights += fp4_ceil_div(group->n, FP4_BW_ROWS);
    }
    fp4_sm100_layout layout = {{malloc(inputs * sizeof(fp4_sm100_row_block))},
                               {malloc(weights * sizeof(fp4_sm100_row_block))},
                               .group_count = problem->group_count};
    if (layout.inputs.row_blocks && layout.weights.row_blocks)
        layout.parts = malloc(problem->group_count * sizeof *layout.parts);
    for (int g = 0; layout.parts && g < problem->group_count; g++) {
        const fp4_sm100_part part = add_group(&layout, problem, g);
        if (part.group.m > 0 && part.group.n > 0) layout.parts[layout.part_count++] = part;
    }
    return layout;
}

static fp4_sm100_list append(fp4_plan *plan, const fp4_sm100_store *store)
{
    const fp4_sm100_list list = {plan->table_bytes, store->count, store->most_steps};
    const size_t bytes = store->count * sizeof *store->row_blocks;
    if (bytes > 0) memcpy((char *)plan->table + list.at, store->row_blocks, bytes);
    plan->table_bytes += (int64_t)bytes;
    return list;
}

fp4_sm100_lists fp4_sm100_start_plan(const fp4_sm100_layout *layout, int64_t own_bytes,
                                     fp4_plan *plan)
{
    const size_t row_blocks = (size_t)layout->inputs.count + layout->weights.count;
    plan->weight_bytes = layout->weights.bytes;
    plan->scratch_bytes = layout->inputs.bytes;
    const int64_t factors_at = fp4_take_room(
        &plan->scratch_bytes, layout->group_count * (int64_t)sizeof(fp4_sm100_factors));
    plan->table_bytes = fp4_round_up(own_bytes, _Alignof(fp4_sm100_row_block));
    plan->table = calloc(plan->table_bytes + row_blocks * sizeof(fp4_sm100_row_block) + 1, 1);
    plan->lacks_memory |= !plan->table || !layout->parts;
    plan->needs_moderate_inputs = true;
    if (plan->lacks_memory) return (fp4_sm100_lists){0};
    const fp4_sm100_list inputs = append(plan, &layout->inputs);
    return (fp4_sm100_lists){inputs, append(plan, &layout->weights), factors_at};
}

void fp4_sm100_layout_free(fp4_sm100_layout *layout)
{
    free(layout->inputs.row_blocks);
    free(layout->weights.row_blocks);
    free(layout->parts);
}
